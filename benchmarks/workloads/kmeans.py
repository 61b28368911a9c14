"""k-means: Lloyd iterations from fixed centers, the default fit, and scoring of new rows."""

from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances_argmin

from benchmarks.data import make_table
from benchmarks.workload import Workload, require

N_ITERATIONS = 30
LIBRARIES = {"scikit-learn": "sklearn.cluster", "intelex": "sklearnex.cluster"}


class KMeansProblem(NamedTuple):
    X: Any
    initial_centers: np.ndarray  # distinct rows of X, one for each cluster
    weights: np.ndarray | None = None


def make_problem(n_rows, n_columns, k, dtype, distribution, weighted=False):
    X = make_table(distribution, n_rows, n_columns, k, dtype)
    rng = np.random.default_rng(1)
    distinct = np.unique(X[rng.choice(n_rows, min(n_rows, 20 * k), replace=False)], axis=0)
    weights = rng.gamma(2, size=n_rows) if weighted else None
    return KMeansProblem(X, rng.permutation(distinct)[:k], weights)


def make_documents(n_rows, n_columns, k, distribution, n_words=50):
    """Return L2-normalized word counts. Half of a row's words are common, half topic-specific."""
    rng = np.random.default_rng(0)
    ranks = (n_columns ** rng.random((n_rows, n_words))).astype(np.int64) - 1  # Zipf's law
    topics = rng.integers(1 if distribution == "uniform" else k, size=(n_rows, 1))
    offsets = np.sort(topics, axis=0) if distribution == "sorted" else topics
    words = (ranks + offsets * (n_columns // k) * (np.arange(n_words) % 2)) % n_columns
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), n_words)
    X = sparse.csr_array((np.ones(words.size), (rows, words.ravel().astype(np.int32))))
    X = sparse.csr_array(sparse.diags_array(1 / sparse.linalg.norm(X, axis=1)) @ X)
    X.sort_indices()
    # Means of 50 rows: with single rows as centers, most rows are equidistant from all of them.
    return KMeansProblem(
        X, np.stack([X[rows].mean(axis=0) for rows in rng.integers(n_rows, size=(k, 50))])
    )


def compute_sse(problem, centers):
    """Return the SSE of `centers` in float64, computed without covey."""
    X, centers = problem.X.astype(np.float64), np.asarray(centers, np.float64)
    labels = pairwise_distances_argmin(X, centers)
    if sparse.issparse(X):
        dot_products = (X @ centers.T)[np.arange(len(labels)), labels]
        squared_distances = (
            X.multiply(X).sum(axis=1) - 2 * dot_products + (centers**2).sum(axis=1)[labels]
        )
    else:
        X -= centers[labels]
        squared_distances = np.einsum("ij,ij->i", X, X)
    return float(
        squared_distances.sum() if problem.weights is None else squared_distances @ problem.weights
    )


def fit_model(module, problem, **settings):
    model = import_module(module).KMeans(len(problem.initial_centers), **settings)
    return model.fit(problem.X, sample_weight=problem.weights)


def run_lloyd(module, problem):
    return fit_model(
        module, problem, init=problem.initial_centers, n_init=1, max_iter=N_ITERATIONS, tol=0
    )


def run_faiss(problem):
    import faiss

    k, n_columns = problem.initial_centers.shape
    model = faiss.Kmeans(n_columns, k, niter=N_ITERATIONS, max_points_per_centroid=len(problem.X))
    model.train(problem.X, init_centroids=problem.initial_centers)
    return model.centroids


def run_superkmeans(problem):
    from superkmeans import SuperKMeans

    return SuperKMeans(
        *problem.initial_centers.shape,
        hierarchical=False,
        iters=N_ITERATIONS,
        sampling_fraction=1.0,
        max_points_per_cluster=len(problem.X),
        early_termination=False,
    ).train(problem.X)


def assign_reference_labels(X, centers):
    """Return labels, with ties to the lowest index. Moves empty `centers` to far rows in place."""
    while True:
        blocks = (cdist(block, centers, "sqeuclidean") for block in np.array_split(X, 200))
        labels, squared_distances = np.hstack(
            [(block.argmin(axis=1), block.min(axis=1)) for block in blocks]
        )
        empty = np.setdiff1d(np.arange(len(centers)), labels)
        if not len(empty):
            return labels.astype(int)
        centers[empty] = X[np.unique(squared_distances, return_index=True)[1][::-1][: len(empty)]]


def run_first_iteration(problem):
    """Return the centers after the first iteration, in which ties and empty clusters are common.

    scikit-learn breaks ties by rounding, and relocates empty clusters differently.
    """
    labels = assign_reference_labels(problem.X, problem.initial_centers.astype(np.float64))
    weights = np.ones(len(labels)) if problem.weights is None else problem.weights
    membership = sparse.csr_array((weights, (labels, np.arange(len(labels)))))
    centers = membership @ problem.X / membership.sum(axis=1)[:, None]
    assign_reference_labels(
        problem.X, centers
    )  # Relocates the clusters that the update has emptied.
    return centers


def check_lloyd(problem, model, peer_results):
    require(
        abs(model.inertia_ / compute_sse(problem, model.cluster_centers_) - 1) < 1e-9,
        "inertia_ is off",
    )
    problem = problem._replace(X=problem.X.astype(np.float64))
    initial_centers, n_remaining = (
        (problem.initial_centers, N_ITERATIONS)
        if sparse.issparse(problem.X)
        else (run_first_iteration(problem), N_ITERATIONS - 1)
    )
    reference = fit_model(
        "sklearn.cluster", problem, init=initial_centers, n_init=1, max_iter=n_remaining, tol=0
    )
    error = model.inertia_ / reference.inertia_ - 1
    require(abs(error) < 1e-7, f"SSE differs by {error:.1e}")
    return (
        f"SSE within {max(abs(error), 1e-16):.0e} of float64 scikit-learn's, {model.n_iter_} passes"
    )


def check_default_fit(problem, model, peer_results):
    covey_sse = compute_sse(problem, model.cluster_centers_)
    require(abs(model.inertia_ / covey_sse - 1) < 1e-9, "inertia_ is off")
    best_sse = compute_sse(
        problem, fit_model("sklearn.cluster", problem, n_init=10, random_state=0).cluster_centers_
    )
    require(
        covey_sse <= 1.002 * best_sse,
        f"SSE is {covey_sse / best_sse - 1:.2%} above the best of ten",
    )
    return f"SSE {covey_sse / best_sse - 1:+.2%} on the best of ten"


def format_shape(n_rows, n_columns, k, dtype):
    count = f"{n_rows // 10**6}M" if n_rows >= 10**6 else f"{n_rows / 1000:g}k"
    return f"{count if n_rows >= 1000 else n_rows} x {n_columns}, k={k}, {np.dtype(dtype)}"


def make_lloyd_workload(name, make_input, target, libraries=LIBRARIES, **extra_peers):
    peers = {peer: partial(run_lloyd, LIBRARIES[peer]) for peer in libraries} | extra_peers
    name = f"k-means, {N_ITERATIONS} passes, {name}"
    return Workload(name, make_input, partial(run_lloyd, "covey"), check_lloyd, peers, target)


def make_dense_lloyd_workload(*shape, target):
    extra_peers = {"faiss": run_faiss} if shape[3] == "f4" else {}
    if shape[2] > 256:  # Its pruning is off for fewer clusters.
        extra_peers["superkmeans"] = run_superkmeans
    return make_lloyd_workload(
        format_shape(*shape), partial(make_problem, *shape), target, **extra_peers
    )


def make_default_workload(name, make_input, target, libraries=LIBRARIES, n_init=1):
    peers = {
        peer: partial(fit_model, LIBRARIES[peer], n_init=n_init, random_state=0)
        for peer in libraries
    }
    name = f"k-means, default against {'one start' if n_init == 1 else f'{n_init} starts'}, {name}"
    return Workload(name, make_input, partial(fit_model, "covey"), check_default_fit, peers, target)


def make_dense_default_workload(*shape, target, **options):
    return make_default_workload(
        format_shape(*shape), partial(make_problem, *shape), target, **options
    )


def make_models(shape, distribution):
    """Return X, and a model from each library, all with the same centers."""
    problem = make_problem(*shape, distribution)
    initial_centers = fit_model(
        "covey", problem, init=problem.initial_centers, max_iter=3
    ).cluster_centers_.astype(problem.X.dtype)
    modules = "covey", "sklearn.cluster"
    return problem.X, {
        module: fit_model(
            module, KMeansProblem(initial_centers, initial_centers), init=initial_centers
        )
        for module in modules
    }


def call_method(method, module, inputs):
    X, models = inputs
    return getattr(models[module], method)(X)


def compute_exact_distances(inputs):
    X, models = inputs
    centers = models["covey"].cluster_centers_
    return np.stack([np.linalg.norm(X[:20_000] - center, axis=1) for center in centers], axis=1)


def check_predict(inputs, labels, peer_results):
    exact = compute_exact_distances(inputs)
    assigned_distances = exact[np.arange(len(exact)), labels[: len(exact)]]
    require(
        (assigned_distances <= exact.min(axis=1) * (1 + 1e-14)).all(),
        "a label is not the nearest centre",
    )
    agreement = (labels == peer_results["scikit-learn"]).mean()
    require(agreement > 0.999, f"only {agreement:.2%} of labels are scikit-learn's")
    return f"{agreement:.3%} of labels agree"


def check_transform(inputs, distances, peer_results):
    exact = compute_exact_distances(inputs)
    tolerance = 16 * np.finfo(distances.dtype).eps
    require(np.allclose(distances[: len(exact)], exact, tolerance, 0), "a distance is off")
    return "distances right to rounding"


def make_scoring_workload(method, check, *shape):
    return Workload(
        f"k-means, {method}, {format_shape(*shape)}",
        partial(make_models, shape),
        partial(call_method, method, "covey"),
        check,
        {"scikit-learn": partial(call_method, method, "sklearn.cluster")},
        target=2,
    )


NARROW = 1_000_000, 3, 16, "f4"
TALL = 1_000_000, 16, 10, "f8"
MEDIUM = 200_000, 32, 100, "f4"
WIDE = 60_000, 784, 10, "f4"
LARGE_K = 100_000, 128, 1000, "f4"
SCIKIT_LEARN = ["scikit-learn"]
make_sparse_problem = partial(make_documents, 100_000, 20_000, 20)
make_weighted_problem = partial(make_problem, *TALL, weighted=True)

WORKLOADS = [
    make_dense_lloyd_workload(*NARROW, target=6),
    make_dense_lloyd_workload(*TALL, target=3),
    make_dense_lloyd_workload(*MEDIUM, target=3),
    make_dense_lloyd_workload(*WIDE, target=2),
    make_dense_lloyd_workload(*LARGE_K, target=2),
    make_lloyd_workload("sparse 100k x 20k, k=20", make_sparse_problem, 2, SCIKIT_LEARN),
    make_lloyd_workload(f"weighted {format_shape(*TALL)}", make_weighted_problem, 2, SCIKIT_LEARN),
    make_dense_default_workload(*NARROW, target=8),
    make_dense_default_workload(*TALL, target=5),
    make_dense_default_workload(*MEDIUM, target=8),
    make_dense_default_workload(*WIDE, target=3),
    make_default_workload("sparse 100k x 20k, k=20", make_sparse_problem, 2, SCIKIT_LEARN),
    make_default_workload(
        f"weighted {format_shape(*TALL)}", make_weighted_problem, 2, SCIKIT_LEARN
    ),
    make_dense_default_workload(150, 4, 3, "f8", target=1, libraries=SCIKIT_LEARN),
    *(
        make_dense_default_workload(*shape, "f8", target=5, libraries=SCIKIT_LEARN, n_init=10)
        for shape in [(150, 4, 3), (1000, 10, 5), (5000, 2, 15), (2000, 64, 10), (9000, 16, 30)]
    ),
    *(
        make_scoring_workload("predict", check_predict, *shape)
        for shape in (NARROW, TALL, MEDIUM, WIDE)
    ),
    *(
        make_scoring_workload("transform", check_transform, *shape)
        for shape in (TALL, MEDIUM, WIDE)
    ),
]
