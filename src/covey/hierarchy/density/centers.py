"""The centroids and medoids of density clusters, weighted by membership strength."""

from functools import partial

import numpy as np

from covey.distance.base import TILE_HEIGHT, DistanceProvider
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.slices import split_by_length


def compute_centroid(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted mean of each column's observed `values`, or NaN if there are none."""
    means = np.ma.average(np.ma.masked_invalid(values), axis=0, weights=weights)
    return np.asarray(np.ma.filled(means, np.nan))


def find_medoid(distances: DistanceProvider, row_indices: IntArray, weights: FloatArray) -> int:
    """Return the one of `row_indices` with the least weighted sum of distances to the others."""
    members = distances.take(row_indices)
    sums = members.map_tasks(
        partial(_sum_distances, members, weights), split_by_length(len(weights), TILE_HEIGHT)
    )
    return int(row_indices[np.concatenate(sums).argmin()])


def _sum_distances(distances: DistanceProvider, weights: FloatArray, rows: slice) -> FloatArray:
    """Return the weighted sum of the distances from each of `rows` to all rows."""
    tile = np.empty((rows.stop - rows.start, len(weights)))
    distances.fill_distances(rows.start, rows.stop, 0, len(weights), tile)
    return np.asarray(np.einsum("ij,j->i", tile, weights))
