"""Every public method of `KMeans`, against scikit-learn's."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import cluster
from sklearn.preprocessing import normalize

import covey
from benchmarks.case import Case
from benchmarks.workload import require
from benchmarks.workloads.kmeans import KMeansProblem, compute_sse

K = 7
# The peer is timed with one initialization, so its SSE is only an upper bound.
MAX_SSE_RATIO = 1.01


def make_rows(spec, n_columns=11):
    return spec.make_table(n_columns)


def make_weights(X):
    return np.arange(1.0, X.shape[0] + 1) % 5 + 0.5


def make_sparse_rows(spec):
    X = spec.make_table(90)
    return sparse.csr_array(np.where(np.quantile(X, 0.9) < X, X, 0))


def make_rows_with_missing(spec):
    X = make_rows(spec)
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def fit_kmeans(estimator_class, X, weighted=False, k=K, **settings):
    model = estimator_class(k, random_state=0, **settings)
    return model.fit(X, sample_weight=make_weights(X) if weighted else None)


def check_fit(X, model, peer_results, weighted=False, max_ratio=MAX_SSE_RATIO):
    problem = KMeansProblem(
        X if sparse.issparse(X) else np.asarray(X), None, make_weights(X) if weighted else None
    )
    covey_sse = compute_sse(problem, model.cluster_centers_)
    require(np.isclose(model.inertia_, covey_sse, 1e-9, 0), "inertia_ is off")
    sse_ratio = covey_sse / compute_sse(problem, peer_results["scikit-learn"].cluster_centers_)
    require(sse_ratio < max_ratio, f"SSE is {sse_ratio - 1:.1%} above scikit-learn's")


def make_fit_case(name, base_row_count, make_input=make_rows, *, weighted=False, k=K, **options):
    run_covey, run_peer = (
        partial(fit_kmeans, estimator_class, weighted=weighted, k=k)
        for estimator_class in (covey.KMeans, cluster.KMeans)
    )
    check = partial(check_fit, weighted=weighted)
    return Case(
        name, base_row_count, make_input, run_covey, check, {"scikit-learn": run_peer}, **options
    )


def make_restarts_case():
    run_covey = partial(fit_kmeans, covey.KMeans, n_init=3, refine=False)
    run_peer = partial(fit_kmeans, cluster.KMeans, n_init=3)
    check = partial(check_fit, max_ratio=1.1)  # Both depend on the initialization.
    return Case(
        "KMeans.fit, 3 restarts", 10_000, make_rows, run_covey, check, {"scikit-learn": run_peer}
    )


def check_cosine(X, model, peer_results):
    def sum_distances(centers):
        return (1 - (normalize(X) @ normalize(centers).T).max(axis=1)).sum()

    require(
        np.isclose(model.inertia_, sum_distances(model.cluster_centers_), 1e-7), "inertia_ is off"
    )
    peer_distance = sum_distances(peer_results["scikit-learn"].cluster_centers_)
    require(model.inertia_ < MAX_SSE_RATIO * peer_distance, "the distance is above scikit-learn's")


def check_fit_with_missing(X, model, _):
    expected_sse = np.nansum((X - model.cluster_centers_[model.labels_]) ** 2)
    require(np.isclose(model.inertia_, expected_sse, 1e-9), "inertia_ is off")


def call_fit_method(method, estimator_class, X):
    model = estimator_class(K, random_state=0)
    return model, getattr(model, method)(X)


def make_fit_method_case(method, reference_method):
    def check(X, result, _):
        model, output = result
        require(
            np.array_equal(output, getattr(model, reference_method)(X)),
            f"it differs from {reference_method}",
        )

    run_covey, run_peer = (
        partial(call_fit_method, method, estimator_class)
        for estimator_class in (covey.KMeans, cluster.KMeans)
    )
    return Case(f"KMeans.{method}", 20_000, make_rows, run_covey, check, {"scikit-learn": run_peer})


def make_fitted_models(spec):
    """Return X, and a model from each library with the same centers."""
    X = make_rows(spec)
    covey_model, peer_model = (
        fit_kmeans(covey.KMeans, X),
        fit_kmeans(cluster.KMeans, X, max_iter=1, init="random", n_init=1),
    )
    peer_model.cluster_centers_ = covey_model.cluster_centers_
    return X, covey_model, peer_model


def make_scoring_case(method):
    def check(_, result, peers):
        require(np.allclose(result, peers["scikit-learn"], 1e-6, 1e-4), "scikit-learn's differs")

    peers = {"scikit-learn": lambda inputs: getattr(inputs[2], method)(inputs[0])}
    run_covey = lambda inputs: getattr(inputs[1], method)(inputs[0])  # noqa: E731
    return Case(f"KMeans.{method}", 50_000, make_fitted_models, run_covey, check, peers)


CASES = [
    make_fit_case("KMeans.fit", 20_000),
    make_fit_case("KMeans.fit, weighted", 20_000, weighted=True),
    make_fit_case("KMeans.fit, 1 column, k=2", 20_000, partial(make_rows, n_columns=1), k=2),
    make_fit_case("KMeans.fit, 200 columns, k=40", 2000, partial(make_rows, n_columns=200), k=40),
    make_fit_case("KMeans.fit, sparse", 5000, make_sparse_rows, containers=()),
    make_restarts_case(),
    Case(
        "KMeans.fit, cosine",
        5000,
        partial(make_rows, n_columns=70),
        partial(fit_kmeans, covey.KMeans, metric="cosine"),
        check_cosine,
        {"scikit-learn": lambda X: fit_kmeans(cluster.KMeans, normalize(X))},
    ),
    Case(
        "KMeans.fit, missing cells",
        20_000,
        make_rows_with_missing,
        partial(fit_kmeans, covey.KMeans),
        check_fit_with_missing,
        containers=(),
    ),
    make_fit_method_case("fit_predict", "predict"),
    make_fit_method_case("fit_transform", "transform"),
    *map(make_scoring_case, ("predict", "transform", "score")),
]
