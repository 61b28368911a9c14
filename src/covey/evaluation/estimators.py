"""Cloning and fitting any scikit-learn clustering estimator."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from covey.evaluation.metric_space import EstimatorInput
from covey.hierarchy.tree.outlier_clusters import StrayRowsWarning
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.thread_warnings import suppress_warning

_K_PARAMETERS = ("n_clusters", "n_classes", "n_components")
_COLUMN_PARAMETERS = ("kinds", "column_weights", "shared_columns")


def _get_k_parameter_name(estimator: BaseEstimator) -> str | None:
    """Return the first of `_K_PARAMETERS` that `estimator` has, or None."""
    return next((name for name in _K_PARAMETERS if hasattr(estimator, name)), None)


def get_cluster_count(estimator: BaseEstimator) -> int:
    """Return the number of clusters that `estimator` is set to find, or 0 if it is not set."""
    return getattr(estimator, _get_k_parameter_name(estimator) or "", 0) or 0


def get_column_params(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the parameters of `estimator` that are set and refer to columns of X."""
    params = {name: getattr(estimator, name, None) for name in _COLUMN_PARAMETERS}
    return {name: value for name, value in params.items() if value is not None}


def check_clusterer(estimator: BaseEstimator) -> None:
    """Raise TypeError unless `estimator` has `fit_predict`."""
    if not hasattr(estimator, "fit_predict"):
        raise TypeError(
            f"estimator={estimator!r}, but it must have fit_predict, as covey.KMeans() has."
        )


def clone_with_k(estimator: BaseEstimator, k: int) -> BaseEstimator:
    """Return an unfitted clone of `estimator` with `k` clusters, or raise TypeError.

    The clone drops a `distance_threshold`, and an array `init` becomes "k-means++".
    """
    name = _get_k_parameter_name(estimator)
    if name is None or not hasattr(estimator, "fit_predict"):
        raise TypeError(
            f"estimator={estimator!r}, but it must be a clustering estimator with a parameter "
            "n_clusters or n_classes, such as covey.KMeans()."
        )
    cloned = clone(estimator).set_params(**{name: k})
    if getattr(estimator, "distance_threshold", None) is not None:
        cloned.set_params(distance_threshold=None)
    if isinstance(getattr(estimator, "init", None), np.ndarray | list):
        cloned.set_params(init="k-means++")
    return cloned


def fit_labels(estimator: BaseEstimator, X: EstimatorInput, weights: FloatArray | None) -> IntArray:
    """Return `fit_predict(X)`. `weights` is passed only if set, as some estimators reject it."""
    fit_params = {} if weights is None else {"sample_weight": weights}
    with suppress_warning(StrayRowsWarning):
        return np.asarray(estimator.fit_predict(X, **fit_params))
