"""Medians under frequency weights, ignoring NaN.

With scipy.stats.quantile, which sorts all values, a weighted profile takes about 3 times as long.
"""

import numpy as np

from covey.evaluation.labels import argsort_by_cluster
from covey.profiling.segments import ClusterSegments
from covey.runtime.arrays import FloatArray, IntArray

_MIN_MEAN_SEGMENT_LENGTH = 300  # Below this, one global sort beats a selection per cluster.
_FRACTION_TOLERANCE = 1e-9  # as a fraction of the total weight
_PILOT_SAMPLE_SIZE, _BRACKET_QUANTILES = 4096, np.array([0.46, 0.54])


def compute_cluster_medians(values: FloatArray, segments: ClusterSegments) -> FloatArray:
    """Return each cluster's median of `values`, which are in the order of `segments`."""
    weights = segments.weights
    if len(values) >= _MIN_MEAN_SEGMENT_LENGTH * len(segments.lengths):
        return np.array(
            [
                compute_weighted_median(
                    values[segment], None if weights is None else weights[segment]
                )
                for segment in segments.slices
            ]
        )
    order = np.argsort(values)
    order = order[argsort_by_cluster(segments.codes[order])]
    sorted_values = values[order]
    valid_weights = ~np.isnan(sorted_values) * (1.0 if weights is None else weights[order])
    cluster_weights = segments.sum_by_cluster(valid_weights)
    cumulative_weights = np.cumsum(
        valid_weights / np.where(cluster_weights > 0, cluster_weights, 1).repeat(segments.lengths)
    )
    targets = np.append(0, cumulative_weights)[segments.offsets[:-1]] + 0.5
    return np.where(
        cluster_weights > 0,
        _find_weighted_quantiles(sorted_values, cumulative_weights, targets),
        np.nan,
    )


def compute_weighted_median(values: FloatArray, weights: FloatArray | None) -> float:
    """Return the median of the non-NaN `values`, or NaN if there are none."""
    if len(values) and np.isnan(values.min()):
        is_present = ~np.isnan(values)
        values, weights = values[is_present], None if weights is None else weights[is_present]
    if not len(values):
        return np.nan
    if weights is None:
        middle_index, is_odd = divmod(len(values), 2)
        partitioned = np.partition(values, middle_index)
        return float(
            partitioned[middle_index]
            if is_odd
            else (partitioned[:middle_index].max() + partitioned[middle_index]) / 2
        )
    normalized_weights = weights / weights.sum()
    bracket, weight_below = _bracket_median(values, normalized_weights)
    values, normalized_weights = values[bracket], normalized_weights[bracket]
    order = np.argsort(values)
    return float(
        _find_weighted_quantiles(
            values[order], weight_below + np.cumsum(normalized_weights[order]), np.array([0.5])
        )[0]
    )


def _find_weighted_quantiles(
    sorted_values: FloatArray, cumulative_weights: FloatArray, targets: FloatArray
) -> FloatArray:
    """Return the values where `cumulative_weights` reaches `targets`, averaging two at a tie."""
    lower, upper = (
        cumulative_weights.searchsorted(targets + tolerance)
        for tolerance in (-_FRACTION_TOLERANCE, _FRACTION_TOLERANCE)
    )
    return (sorted_values.take(lower, mode="clip") + sorted_values.take(upper, mode="clip")) / 2


def _bracket_median(
    values: FloatArray, normalized_weights: FloatArray
) -> tuple[IntArray | slice, float]:
    """Return the indices of a narrow value range containing the median, and the weight below it.

    The range is all of `values` if there are too few for a pilot sample, or if the pilot's range
    misses the median.
    """
    stride = len(values) // _PILOT_SAMPLE_SIZE
    if stride >= 2:
        order = np.argsort(values[::stride]) * stride
        cumulative_weights = np.cumsum(normalized_weights[order])
        low, high = values[
            order[cumulative_weights.searchsorted(cumulative_weights[-1] * _BRACKET_QUANTILES)]
        ]
        is_below = values < low
        bracket = np.flatnonzero(~is_below & (values <= high))
        weight_below = float(normalized_weights @ is_below)
        weight_up_to_high = weight_below + float(normalized_weights[bracket].sum())
        if min(0.5 - weight_below, weight_up_to_high - 0.5) > 2 * _FRACTION_TOLERANCE:
            return bracket, weight_below
    return slice(None), 0
