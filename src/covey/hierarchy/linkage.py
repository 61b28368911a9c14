"""`linkage`: hierarchical clustering that returns SciPy's linkage matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey.dataset.parameter_validation import check_choice
from covey.distance.base import DistanceProvider
from covey.distance.pairwise import create_distance_provider
from covey.hierarchy.agglomerative.lance_williams import GEOMETRIC_METHODS, METHODS
from covey.hierarchy.agglomerative.plan import run_agglomerative
from covey.hierarchy.divisive.diana import compute_diana_linkage
from covey.hierarchy.tree.leaf_order import check_leaf_order_memory, reorder_optimally
from covey.runtime.arrays import FloatArray
from covey.table.array_validation import validate_weights

__all__ = ["METHODS", "compute_agglomerative_linkage", "linkage"]

_ALL_METHODS = (*METHODS, "diana")


def linkage(
    X: Any,
    method: str = "single",
    metric: str | Callable[..., float] = "euclidean",
    optimal_ordering: bool = False,
    *,
    sample_weight: Any = None,
    kinds: Any = None,
    column_weights: Any = None,
) -> FloatArray:
    """Build a tree of the rows.

    Parameters
    ----------
    X : array or dataframe of shape (n_rows, n_columns), or distances
        Rows, with NaN for a missing value. A 1-D X is a condensed matrix of distances, as from
        `covey.distances`. A square matrix of distances needs `metric="precomputed"`.
    method : str
        "single", "complete", "average", "weighted", "centroid", "median" or "ward", which merge
        from the bottom up, or "diana", which splits from the top down.
    metric : str or callable
        Any metric of `covey.distances`. Ward, centroid and median take only Euclidean distances.
    optimal_ordering : bool
        Swap children to minimize the sum of the distances between adjacent leaves.
    sample_weight : array of shape (n_rows,), optional
        Frequencies: heights are those of repeated rows. A row of weight zero joins its nearest
        weighted row at height 0.
    kinds, column_weights : optional
        As in `covey.distances`.

    Returns
    -------
    ndarray of shape (n_rows - 1, 4)
        Row i merges clusters `Z[i, 0]` and `Z[i, 1]` at height `Z[i, 2]` into cluster `n_rows + i`,
        which has `Z[i, 3]` rows.
    """
    check_choice("method", method, _ALL_METHODS)
    if (len(X.shape) if hasattr(X, "shape") else np.ndim(X)) == 1:
        metric = "precomputed"
    distances = create_distance_provider(X, metric, kinds=kinds, column_weights=column_weights)
    weights = validate_weights(sample_weight, distances.n_rows)
    if optimal_ordering:
        check_leaf_order_memory(distances.n_rows)
    if method == "diana":
        matrix = compute_diana_linkage(distances, weights)
    else:
        matrix = compute_agglomerative_linkage(distances, method, weights)
    return reorder_optimally(matrix, distances) if optimal_ordering else matrix


def compute_agglomerative_linkage(
    distances: DistanceProvider, method: str, weights: FloatArray | None = None
) -> FloatArray:
    """Return the linkage matrix of `distances`. `method` and `weights` must be validated."""
    method_code = METHODS.index(method)
    if method_code in GEOMETRIC_METHODS and distances.metric not in ("euclidean", "precomputed"):
        raise ValueError(
            f"{method.capitalize()} linkage is defined for Euclidean distances only, but "
            f"metric={distances.metric!r}. Use average or complete linkage with this metric."
        )
    return run_agglomerative(distances, method_code, weights)
