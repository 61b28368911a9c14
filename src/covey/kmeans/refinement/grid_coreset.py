"""A coreset of a low-dimensional sample, with one weighted row per voxel of a fine grid.

With few columns and thousands of rows per cluster, rows are much closer together than centers are.
The voxel means rank local optima as the rows would, and are much cheaper to search.
"""

from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.kmeans.data import KMeansData

_VOXELS_PER_CLUSTER = 700  # for a cubic cluster of uniform density
_MAX_RESIDUAL_FRACTION = 0.1  # of the final SSE; above this, the grid was too coarse
_MIN_REDUCTION_RATIO = 2
_KEY_BITS = 60


class GridCoreset(NamedTuple):
    data: KMeansData
    residual_sse: float  # within-voxel SSE, by which the coreset underestimates that of the rows

    def has_sufficient_resolution(self, sse: float) -> bool:
        """Return whether `sse` is finite and `residual_sse` is a small fraction of it."""
        return self.residual_sse <= _MAX_RESIDUAL_FRACTION * sse < np.inf


def build_grid_coreset(
    sample: KMeansData, n_clusters: int, estimated_sse: float
) -> GridCoreset | None:
    """Return the coreset of a dense Euclidean `sample`, or None if it would merge too few rows."""
    dataset = sample.dataset
    values, weights, *_ = dataset.take_all()
    weights = np.ones(dataset.n_rows) if weights is None else weights
    columns = np.subtract(values.T, sample.origin[:, None], order="C")
    with np.errstate(all="ignore"):
        cube_side = np.sqrt(12 * estimated_sse / (weights.sum() * dataset.n_columns))
        voxel_side = cube_side / _VOXELS_PER_CLUSTER ** (1 / dataset.n_columns)
        grid_coordinates = np.floor((columns - columns.min(axis=1, keepdims=True)) / voxel_side)
    n_bits = min(_KEY_BITS // dataset.n_columns, 52)
    if not grid_coordinates.max() < 2**n_bits:  # Also true for a missing value.
        return None
    keys = (1 << n_bits * np.arange(dataset.n_columns)) @ grid_coordinates.astype(np.int64)
    unique_keys, voxel_indices = np.unique(keys, return_inverse=True)
    if _MIN_REDUCTION_RATIO * len(unique_keys) > dataset.n_rows:
        return None
    sizes = np.bincount(voxel_indices, weights)
    sums = np.array([np.bincount(voxel_indices, weights * column) for column in columns])
    means = sums / np.where(sizes > 0, sizes, 1)
    residual_sse = np.square(columns - means.take(voxel_indices, axis=1)).sum(axis=0) @ weights
    merged = np.ascontiguousarray(means.T[sizes > 0] + sample.origin)
    return GridCoreset(
        sample.with_block(Block(merged, sizes[sizes > 0]), n_clusters), float(residual_sse)
    )
