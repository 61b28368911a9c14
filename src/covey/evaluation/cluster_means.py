"""Weighted means by cluster."""

import numpy as np
from scipy import sparse

from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray


def compute_cluster_means(
    values: FloatArray | sparse.csr_array,
    codes: IntArray,
    weights: FloatArray | None,
    n_clusters: int = 1,
) -> FloatArray:
    """Return the mean of each cluster's rows of `values`, for at least `n_clusters` clusters.

    Noise rows and missing values are ignored. The mean of no observed value is 0.
    """
    sums, sizes = sum_by_cluster(values, codes, weights, max(n_clusters, int(codes.max()) + 1))
    return sums / np.where(sizes > 0, sizes, 1)


def sum_by_cluster(
    values: FloatArray | sparse.csr_array,
    codes: IntArray,
    weights: FloatArray | None,
    n_clusters: int,
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted sums of the observed values, and their total weights.

    Both have shape (n_clusters, n_columns). Noise rows are ignored.
    """
    row_weights = (codes != NOISE) * (1.0 if weights is None else weights)
    membership = sparse.csc_array(
        (row_weights, np.maximum(codes, 0), np.arange(len(codes) + 1)), (n_clusters, len(codes))
    )
    if not isinstance(values, np.ndarray):
        sums = (membership @ values).toarray()
    elif (is_missing := np.isnan(values)).any():
        return membership @ np.where(is_missing, 0, values), membership @ ~is_missing
    else:
        sums = membership @ values
    sizes = np.bincount(membership.indices, row_weights, n_clusters)
    return sums, np.broadcast_to(sizes[:, None], sums.shape)
