"""Jitter for columns whose density gaps are artifacts: categories, rounding and point masses."""

from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import BoolArray, FloatArray, IntArray

_MAX_CATEGORY_LEVELS = 3
MAX_DISCRETE_LEVELS = 12
# A discrete variable is dropped from a pair's test if it contributes more than these fractions.
_MAX_CATEGORY_CONTRIBUTION = 0.3
_MAX_MULTIMODAL_CONTRIBUTION = 0.55  # few levels, with rare ones in the middle
_MAX_DISCRETE_CONTRIBUTION = 0.9
_MAX_DIP_RATIO = 0.7
_MAX_POINT_MASS_CONTRIBUTION = 0.7
_MIN_POINT_MASS_FRACTION = 0.08  # of the rows
_POINT_MASS_STEP_FACTOR = 1.5  # times the median distance to the other values
_MIN_ROWS_PER_VALUE = 5  # With fewer, rounding has no detectable effect on the density.
_MAX_SPACING_RATIO = 3.0  # On a log scale, 100 to 200 is 2.4 times as wide as 300 to 400.
_MIN_SPIKE_COUNT = 2
_MIN_SPIKE_RATIO = 2.5
_MIN_SPIKE_Z = 2.5
_MAX_CANDIDATE_SETS = 128  # bounds the search for an indicator's category in a very wide table


class JitteredColumn(NamedTuple):
    values: FloatArray
    max_contribution: float  # the largest fraction of a pair's separation allowed from this column
    step: float  # the width of a density gap that jitter has not filled, or 0
    is_indicator: bool = False


def jitter_columns(values: FloatArray, rng: np.random.Generator) -> dict[int, JitteredColumn]:
    """Jitter each column in which a value occurs three times or more. Keys are column indices."""
    columns = values.T.copy()
    sorted_columns = np.sort(columns)
    has_ties = (sorted_columns[:, 2:] == sorted_columns[:, :-2]).any(axis=1)
    return {
        index: _jitter_column(columns[index], rng) for index in np.flatnonzero(has_ties).tolist()
    }


def _jitter_column(values: FloatArray, rng: np.random.Generator) -> JitteredColumn:
    """Spread tied `values` uniformly over their rounding intervals. NaN is preserved."""
    observed_indices = np.flatnonzero(~np.isnan(values))
    levels, codes, counts = np.unique(
        values[observed_indices], return_inverse=True, return_counts=True
    )
    if len(levels) == 2:
        return JitteredColumn(
            values, _MAX_CATEGORY_CONTRIBUTION, float(levels[1] - levels[0]), is_indicator=True
        )
    if len(levels) < 2:
        return JitteredColumn(values, np.inf, 0.0)

    lower_bounds, upper_bounds = _compute_bin_bounds(levels)
    if len(levels) > MAX_DISCRETE_LEVELS:
        # With many levels, an isolated wide interval is real and not due to rounding.
        lower_bounds, upper_bounds = _compute_rounding_intervals(levels)
        if len(observed_indices) < _MIN_ROWS_PER_VALUE * len(levels):
            lower_bounds = upper_bounds = levels
    jittered = values.copy()
    jittered[observed_indices] = rng.uniform(lower_bounds[codes], upper_bounds[codes])
    if len(levels) <= MAX_DISCRETE_LEVELS:
        if len(levels) <= _MAX_CATEGORY_LEVELS:
            return JitteredColumn(jittered, _MAX_CATEGORY_CONTRIBUTION, 0.0)
        has_dip = _has_dip(counts, upper_bounds - lower_bounds)
        return JitteredColumn(
            jittered, _MAX_MULTIMODAL_CONTRIBUTION if has_dip else _MAX_DISCRETE_CONTRIBUTION, 0.0
        )

    is_spike = _find_rounding_spikes(counts)
    if is_spike.sum() >= _MIN_SPIKE_COUNT:
        lower_bounds, upper_bounds = _compute_bin_bounds(levels[is_spike])
        widths = np.interp(values[observed_indices], levels[is_spike], upper_bounds - lower_bounds)
        periods = np.maximum(widths, _estimate_spike_period(levels[is_spike], counts[is_spike]))
        jittered[observed_indices] += periods * rng.uniform(-0.5, 0.5, len(observed_indices))
        return JitteredColumn(jittered, np.inf, 0.0)
    has_point_mass = (
        counts.max() >= _MIN_POINT_MASS_FRACTION * len(observed_indices)
        and is_spike[counts.argmax()]
    )
    if not has_point_mass:
        return JitteredColumn(jittered, np.inf, 0.0)
    distances = np.abs(levels - levels[counts.argmax()])[codes]
    return JitteredColumn(
        jittered,
        _MAX_POINT_MASS_CONTRIBUTION,
        _POINT_MASS_STEP_FACTOR * float(np.median(distances[distances > 0])),
    )


def _compute_bin_bounds(levels: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds of the interval nearest to each of the sorted `levels`."""
    midpoints = (levels[:-1] + levels[1:]) / 2
    edges = np.concatenate(
        ([2 * levels[0] - midpoints[0]], midpoints, [2 * levels[-1] - midpoints[-1]])
    )
    return edges[:-1], edges[1:]


def _compute_rounding_intervals(levels: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the bounds of the interval that each of the sorted `levels` was rounded from.

    A spacing is due to rounding if the next two on either side are about as wide. Rounding to
    significant digits has such a step at each power of ten: 90, 100, 200, 300.
    """
    spacings = np.pad(np.diff(levels), 3, mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(spacings, 5)  # centered on each spacing
    centers = windows[:, 2]
    adjacent = np.maximum(windows[:, :2].min(axis=1), windows[:, 3:].min(axis=1))
    is_regular = centers <= _MAX_SPACING_RATIO * adjacent
    narrower = np.minimum(centers[:-1], centers[1:])
    below = np.where(is_regular[:-1], centers[:-1], narrower)
    above = np.where(is_regular[1:], centers[1:], narrower)
    return levels - below / 2, levels + above / 2


def _has_dip(counts: IntArray, widths: FloatArray) -> bool:
    """Return whether a level's density is under `_MAX_DIP_RATIO` of the peak on each side."""
    densities = counts / widths
    prefix_max, suffix_max = (
        np.maximum.accumulate(densities),
        np.maximum.accumulate(densities[::-1]),
    )
    return bool((densities < _MAX_DIP_RATIO * np.minimum(prefix_max, suffix_max[::-1])).any())


def _find_rounding_spikes(counts: IntArray) -> BoolArray:
    """Return a mask of the `counts` that far exceed both of their neighbors."""
    padded = np.concatenate((counts[1:2], counts, counts[-2:-1]))
    neighbor_counts = np.maximum(padded[:-2], padded[2:])
    z = np.sqrt(2) * (np.sqrt(counts) - np.sqrt(neighbor_counts))
    return (counts >= _MIN_SPIKE_RATIO * neighbor_counts) & (z >= _MIN_SPIKE_Z)


def _estimate_spike_period(levels: FloatArray, counts: IntArray) -> float:
    """Return the median spacing of the spikes that stand out among the spikes, or 0."""
    is_major_spike = _find_rounding_spikes(counts)
    return (
        float(np.median(np.diff(levels[is_major_spike])))
        if is_major_spike.sum() >= _MIN_SPIKE_COUNT
        else 0.0
    )


def group_indicator_columns(indicators: BoolArray) -> IntArray:
    """Return a set id for each column, grouping mutually exclusive (one-hot) `indicators`.

    The id is the set's lowest column index. The columns need not be adjacent.
    """
    column_count = indicators.shape[1]
    bitsets = np.packbits(np.ascontiguousarray(indicators.T), axis=1)
    covered, set_ids, set_count = np.zeros_like(bitsets), np.empty(column_count, np.intp), 0
    # Frequent levels go first, since a rare one may be disjoint from another set by chance.
    for column in np.argsort(-indicators.sum(axis=0), kind="stable"):
        start = max(set_count - _MAX_CANDIDATE_SETS, 0)
        overlaps = (covered[start : set_count + 1] & bitsets[column]).any(axis=1)
        set_id = set_ids[column] = start + overlaps.argmin()
        covered[set_id] |= bitsets[column]
        set_count = max(set_count, set_id + 1)
    return np.unique(set_ids, return_index=True)[1][set_ids]
