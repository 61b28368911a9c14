"""PCA and LDA. Eigenvalues are checked against an independent float64 computation."""

from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import threadpool_limits

import covey
from benchmarks.data import make_table
from benchmarks.workload import Workload, require

N_CLASSES = 10


def make_sparse_table(distribution, n_rows=100_000, n_columns=20_000, density=0.002):
    """Return a document-term matrix in which each class has its own Zipf-distributed columns.

    "uniform" has uniformly random entries instead. Its flat spectrum is the hardest to truncate.
    """
    rng = np.random.default_rng(0)
    if distribution == "uniform":
        return sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=rng)
    n_entries, frequencies = round(n_rows * n_columns * density), 1 / (50 + np.arange(n_columns))
    rows = rng.integers(n_rows, size=n_entries)
    ranks = rng.choice(n_columns, n_entries, p=frequencies / frequencies.sum())
    orders = rng.permuted(np.tile(np.arange(n_columns), (N_CLASSES, 1)), axis=1)
    labels = rng.choice(N_CLASSES, n_rows, p=rng.dirichlet(np.full(N_CLASSES, 3.0)))
    values = np.abs(make_table(distribution, n_entries // 4 + 1, 4).ravel()[:n_entries])
    indices = rows.astype(np.int32), orders[labels[rows], ranks].astype(np.int32)
    return sparse.csr_array((values, indices), shape=(n_rows, n_columns))


def make_labeled_table(distribution, n_rows, n_columns, n_classes=N_CLASSES):
    """Return X and labels: the nearest of `n_classes` random rows, with noise for overlap."""
    X, rng = make_table(distribution, n_rows, n_columns), np.random.default_rng(1)
    centers = X[rng.choice(n_rows, n_classes, replace=False)]
    class_scores = X @ centers.T - (centers**2).sum(axis=1) / 2
    class_scores -= class_scores.mean(axis=0)
    return X, (class_scores + rng.normal(0, class_scores.std() / 2, class_scores.shape)).argmax(
        axis=1
    )


def compute_reference_variances(X, n_components):
    n_rows, n_columns = X.shape
    if sparse.issparse(X):
        mean = X.mean(axis=0)
        matvec = lambda v: X.T @ (X @ v) - n_rows * mean * (mean @ v)  # noqa: E731
        operator = LinearOperator((n_columns, n_columns), matvec, dtype=float)
        eigenvalues = eigsh(operator, n_components, tol=1e-10, return_eigenvectors=False)
    else:
        centered = X - X.mean(axis=0, dtype=np.float64)
        eigenvalues = linalg.eigvalsh(
            centered.T @ centered if n_rows > n_columns else centered @ centered.T
        )
    return np.sort(eigenvalues)[::-1][:n_components] / (n_rows - 1)


def check_variances(tolerance, X, model, peer_results):
    expected = compute_reference_variances(X, len(model.explained_variance_))
    errors = [
        np.abs(pca.explained_variance_ / expected - 1).max()
        for pca in (model, *peer_results.values())
    ]
    require(errors[0] <= tolerance, f"an eigenvalue is off by {errors[0]:.0e}")
    return f"eigenvalues to {errors[0]:.0e}; best peer {min(errors[1:]):.0e}"


def check_standardized_scores(X, scores, peer_results):
    expected = compute_reference_variances(
        X / X.std(axis=0, ddof=1, dtype=np.float64), scores.shape[1]
    )
    covariance = np.cov(scores.T, dtype=np.float64)
    error = np.abs(covariance / np.sqrt(np.outer(expected, expected)) - np.eye(len(expected))).max()
    require(error <= 1e-4, f"the scores' covariance is off by {error:.0e}")
    return f"scores' covariance to {error:.0e}"


def check_scores(inputs, scores, peer_results):
    X, model, _ = inputs
    step = max(1, len(X) // 10_000)
    expected = (X[::step] - model.mean_) @ model.components_.T
    error = np.abs(scores[::step] - expected).max() / np.abs(expected).max()
    require(error <= 100 * np.finfo(X.dtype).eps, f"a score is off by {error:.0e}")
    return f"scores to {error:.0e}"


def check_posteriors(inputs, model, peer_results):
    X = inputs[0][:20_000]
    error = np.abs(model.predict_proba(X) - peer_results["scikit-learn"].predict_proba(X)).max()
    require(error <= 1e-7, f"a posterior is off by {error:.0e}")
    return f"posteriors to {error:.0e}"


def fit_sklearn_pca(n_components, X):
    from sklearn.decomposition import PCA

    return PCA(n_components, random_state=0).fit(X)


def fit_sklearn_pca_single_threaded(n_components, X):
    """ARPACK's small products run faster without BLAS threads."""
    with threadpool_limits(1):
        return fit_sklearn_pca(n_components, X)


def fit_intelex_pca(n_components, X):
    from sklearnex.decomposition import PCA

    return PCA(n_components, random_state=0).fit(X)


def run_sklearn_pipeline(X):
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), PCA(10)).fit_transform(X)


def fit_sklearn_lda(inputs):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    return LinearDiscriminantAnalysis(solver="eigen").fit(*inputs)


def make_dense_factory(n_rows, n_columns, dtype):
    return partial(make_table, n_rows=n_rows, n_columns=n_columns, dtype=dtype)


# intelex forms the whole covariance, so it is a peer on tall tables only.
TALL_PEERS = {"scikit-learn": fit_sklearn_pca, "intelex": fit_intelex_pca}
WIDE_PEERS = {"scikit-learn": fit_sklearn_pca}
SPARSE_PEERS = {**WIDE_PEERS, "scikit-learn on one thread": fit_sklearn_pca_single_threaded}


def make_fit_workload(name, make_input, n_components, tolerance, target, peers=TALL_PEERS):
    peers = {library: partial(peer, n_components) for library, peer in peers.items()}
    fit = lambda X: covey.PCA(n_components).fit(X)  # noqa: E731
    return Workload(name, make_input, fit, partial(check_variances, tolerance), peers, target)


def make_transform_workload(name, make_matrix, n_components):
    def make_input(distribution):
        X = make_matrix(distribution)
        return X, covey.PCA(n_components).fit(X), fit_sklearn_pca(n_components, X)

    peers = {"scikit-learn": lambda inputs: inputs[2].transform(inputs[0])}
    return Workload(
        name, make_input, lambda inputs: inputs[1].transform(inputs[0]), check_scores, peers, 1
    )


def make_lda_workload(name, n_rows, n_columns, n_classes, target):
    return Workload(
        name,
        partial(make_labeled_table, n_rows=n_rows, n_columns=n_columns, n_classes=n_classes),
        lambda inputs: covey.LinearDiscriminantAnalysis().fit(*inputs),
        check_posteriors,
        {"scikit-learn": fit_sklearn_lda},
        target,
    )


WORKLOADS = [
    make_fit_workload(
        "PCA 2M x 16, float64", make_dense_factory(2_000_000, 16, "f8"), None, 1e-8, 3
    ),
    make_fit_workload(
        "PCA 1M x 100, float32", make_dense_factory(1_000_000, 100, "f4"), None, 1e-4, 2.5
    ),
    make_fit_workload(
        "PCA 60k x 784, float32, top 50", make_dense_factory(60_000, 784, "f4"), 50, 1e-4, 1.3
    ),
    Workload(
        "PCA standardised scores, 1M x 100, float32, top 10",
        make_dense_factory(1_000_000, 100, "f4"),
        lambda X: covey.PCA(10, standardize=True).fit_transform(X),
        check_standardized_scores,
        {"scikit-learn": run_sklearn_pipeline},
        6,
    ),
    make_fit_workload(
        "PCA 2k x 20k, top 20", make_dense_factory(2000, 20_000, "f8"), 20, 1e-6, 3, WIDE_PEERS
    ),
    make_fit_workload(
        "PCA 20k x 4k, float32, top 50",
        make_dense_factory(20_000, 4000, "f4"),
        50,
        1e-4,
        2,
        WIDE_PEERS,
    ),
    make_fit_workload(
        "PCA sparse 100k x 20k, top 50", make_sparse_table, 50, 1e-6, 2, SPARSE_PEERS
    ),
    make_fit_workload("PCA 150 x 4", make_dense_factory(150, 4, "f8"), None, 1e-8, 1),
    make_transform_workload(
        "PCA transform 2M x 16, float64, top 2", make_dense_factory(2_000_000, 16, "f8"), 2
    ),
    make_transform_workload(
        "PCA transform 1M x 100, float32, top 10", make_dense_factory(1_000_000, 100, "f4"), 10
    ),
    make_transform_workload(
        "PCA transform 60k x 784, float32, top 50", make_dense_factory(60_000, 784, "f4"), 50
    ),
    make_transform_workload("PCA transform 150 x 4", make_dense_factory(150, 4, "f8"), 2),
    make_lda_workload("LDA 1M x 100, 10 classes", 1_000_000, 100, N_CLASSES, 15),
    make_lda_workload("LDA 150 x 4, 3 classes", 150, 4, 3, 1),
]
