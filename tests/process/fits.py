"""One fit of each estimator, on enough rows to use the thread pool."""

import hashlib

import numpy as np

import covey

_rng = np.random.default_rng(0)
CLASSES = _rng.integers(0, 3, 70_000)
X = _rng.normal(size=(len(CLASSES), 4)) + 5 * np.eye(4)[CLASSES]

# (parameters, row count) by estimator. Classes are looked up lazily, so that imports can race too.
_FIT_SPECS = {
    "KMeans": ({"n_clusters": 3}, len(X)),
    "AgglomerativeClustering": ({"n_clusters": 3}, 3000),
    "DivisiveClustering": ({"n_clusters": 3}, 1000),
    "LatentClasses": ({"n_classes": 3}, 5000),
    "GaussianMixture": ({"n_components": 3}, 5000),
    "HDBSCAN": ({"min_cluster_size": 50}, 3000),
    "KMedoids": ({"n_clusters": 3}, 1000),
    "PCA": ({"n_components": 2}, len(X)),
    "LinearDiscriminantAnalysis": ({}, len(X)),
    "TableEncoder": ({}, len(X)),
}
ESTIMATORS = list(_FIT_SPECS)


def fit_estimator(name):
    params, n_rows = _FIT_SPECS[name]
    return getattr(covey, name)(**params).fit(X[:n_rows], CLASSES[:n_rows])


def hash_predictions(estimator):
    """Return the SHA-256 of the fitted estimator's output on the last 500 rows of X."""
    method = next(
        name for name in ("predict_proba", "transform", "predict") if hasattr(estimator, name)
    )
    return hashlib.sha256(getattr(estimator, method)(X[-500:]).tobytes()).hexdigest()


def fit_and_hash(name):
    return hash_predictions(fit_estimator(name))
