"""Weighted histograms that record the extremes of each bin, to find quantiles without sorting."""

from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import Array, FloatArray, IntArray, as_read_only
from covey.runtime.jit import kernel

_BATCH_SIZE = 256
_NO_WEIGHTS = np.empty(0)


class ValueBins(NamedTuple):
    """Ascending value ranges of one column, excluding missing values and rows of zero weight."""

    minimums: FloatArray
    maximums: FloatArray
    weights: FloatArray
    n_rows: int

    def select_bins(self, mask: Array) -> ValueBins:
        """Return the bins that the boolean `mask` selects."""
        return ValueBins(self.minimums[mask], self.maximums[mask], self.weights[mask], self.n_rows)

    def add_bins(self, other: ValueBins) -> ValueBins:
        """Add a histogram that has the same edges."""
        return ValueBins(
            np.minimum(self.minimums, other.minimums),
            np.maximum(self.maximums, other.maximums),
            self.weights + other.weights,
            self.n_rows + other.n_rows,
        )

    def concatenate_bins(self, *others: ValueBins) -> ValueBins:
        """Join disjoint bins in ascending order, summing the weights of bins of the same value."""
        minimums, maximums, weights = (
            np.concatenate([bins[field] for bins in (self, *others)]) for field in range(3)
        )
        minimums, first_indices, inverse = np.unique(
            minimums, return_index=True, return_inverse=True
        )
        total_weights = np.bincount(inverse, weights).astype(np.float64)
        return ValueBins(minimums, maximums[first_indices], total_weights, self.n_rows)


def compute_histogram(numbers: Array, weights: FloatArray | None, edges: FloatArray) -> ValueBins:
    """Count `numbers` into a bin for each edge, and one for each open interval around them."""
    padded_edges = np.full(1 << len(edges).bit_length(), np.inf)
    padded_edges[: len(edges)] = edges
    bins = np.tile([np.inf, -np.inf, 0.0], (2 * len(edges) + 2, 1))
    values = as_read_only(np.ascontiguousarray(numbers, np.float64))
    weight_array = as_read_only(np.ascontiguousarray(_NO_WEIGHTS if weights is None else weights))
    n_rows = _accumulate_bins(
        values, weight_array, padded_edges, np.empty(_BATCH_SIZE, np.uint32), bins
    )
    return ValueBins(bins[:, 0], bins[:, 1], bins[:, 2], n_rows)


@kernel
def _accumulate_bins(
    values: FloatArray,
    weights: FloatArray,
    edges: FloatArray,
    edge_indices: IntArray,
    bins: FloatArray,
) -> int:
    """Update the minimum, maximum and weight in each row of `bins`, and return the value count.

    `edges` is padded with infinity to a power of two. `edge_indices` is a scratch buffer whose
    length is the batch size. Empty `weights` means unit weights.
    """
    value_count = 0
    for batch_start in range(0, len(values), len(edge_indices)):
        batch = values[batch_start : batch_start + len(edge_indices)]
        for row in range(len(batch)):
            edge_indices[row] = 0
        # Interleaving the binary searches of a batch hides the latency of each load.
        step = len(edges) // 2
        while step:
            for row in range(len(batch)):
                # A conditional addition of `step` would compile to an unpredictable branch.
                doubled = 2 * np.int64(edge_indices[row])
                edge_indices[row] = doubled + (
                    edges[np.uintp((doubled + 1) * step - 1)] < batch[row]
                )
            step //= 2
        for row in range(len(batch)):
            value, weight = batch[row], weights[batch_start + row] if len(weights) else 1.0
            if value == value and weight > 0:
                bin_index = np.uintp(
                    2 * np.int64(edge_indices[row]) + (edges[edge_indices[row]] == value)
                )
                bins[bin_index, 0] = min(bins[bin_index, 0], value)
                bins[bin_index, 1] = max(bins[bin_index, 1], value)
                bins[bin_index, 2] += weight
                value_count += 1
    return value_count


def collect_values_in_bins(
    numbers: Array, weights: FloatArray | None, requested_bins: ValueBins
) -> ValueBins:
    """Return one bin for each distinct value of `numbers` that lies in `requested_bins`."""
    values = np.ascontiguousarray(numbers, np.float64)
    is_within = np.zeros(len(values), bool)
    for minimum, maximum in zip(requested_bins.minimums, requested_bins.maximums, strict=True):
        is_within |= (values >= minimum) & (values <= maximum)
    if weights is not None:
        is_within &= weights > 0
    values = values[is_within]
    value_weights = np.ones(len(values)) if weights is None else weights[is_within]
    return ValueBins(values, values, value_weights, requested_bins.n_rows).concatenate_bins()
