"""A resample, and the scaling of parameters that are sizes in the full table.

A resample has fewer rows, so the same `min_cluster_size`, or the same threshold on a sum of
squares, would be a different criterion in it.
"""

from typing import NamedTuple

import numpy as np

from covey.evaluation.labels import compute_cluster_sizes
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray


class Resample(NamedTuple):
    """Each field has one element per sampled row."""

    row_indices: IntArray  # in the full table
    weights: FloatArray | None  # for the fit
    codes: IntArray  # the clusters under evaluation
    # The weight that a row represents in the full table. A cluster's sum is its full size.
    represented_weights: FloatArray

    def take(self, indices: IntArray) -> Resample:
        weights = None if self.weights is None else self.weights[indices]
        return Resample(
            self.row_indices[indices],
            weights,
            self.codes[indices],
            self.represented_weights[indices],
        )


def compute_represented_weights(
    codes: IntArray,
    resample_weights: FloatArray | None,
    row_weights: FloatArray,
    full_sizes: FloatArray,
) -> FloatArray:
    """Scale the weights of each cluster's sampled rows to sum to its entry of `full_sizes`.

    A noise row keeps its entry of `row_weights`: scaled up, one outlier could reach
    `min_cluster_size`.
    """
    sampled_sizes = compute_cluster_sizes(codes, resample_weights, len(full_sizes))
    factors = full_sizes / np.where(sampled_sizes > 0, sampled_sizes, 1)
    scaled = factors[codes] * (1 if resample_weights is None else resample_weights)
    return np.where(codes == NOISE, row_weights, scaled)


def scale_weights_to_full_table(resample: Resample) -> FloatArray:
    """Multiply all weights by one factor, so that sums of squares match the full table's."""
    weights = np.ones(len(resample.row_indices)) if resample.weights is None else resample.weights
    is_clustered = resample.codes != NOISE
    if not is_clustered.any():
        return weights
    factor = resample.represented_weights[is_clustered].sum() / weights[is_clustered].sum()
    return weights * factor


def scale_min_row_count(min_row_count: int, resample: Resample) -> int:
    """Scale `min_row_count`, as in HDBSCAN, by the lowest sampling fraction of any cluster."""
    sampled_counts = compute_cluster_sizes(resample.codes, None)
    full_sizes = compute_cluster_sizes(resample.codes, resample.represented_weights)
    sampling_fraction = (sampled_counts[full_sizes > 0] / full_sizes[full_sizes > 0]).min()
    return min(min_row_count, max(2, int(min_row_count * sampling_fraction)))
