"""The test of whether a column's levels are bands: consecutive intervals of another column."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from covey.runtime.arrays import BoolArray, FloatArray, IntArray

# Far below a significance level, because correlated columns are in order more often than
# independent ones. Two equal bands need 55 rows, and five need 30.
MAX_LOG_CHANCE = math.log(1e-15)

# Outside the largest level. A few flagged rows are often the extremes of a correlated column.
_MIN_MINORITY_ROWS = 20
_PREFILTER_ROWS_PER_LEVEL = 12
_MAX_UNEXPLAINED_FRACTION = 0.05
_MAX_SPLIT_TIE_FRACTION = 0.2
_MAX_QUANTILE_IMBALANCE = 1.25
_MAX_BOUNDARY_SPACING = 1.5


def find_ordered_sources(levels: FloatArray, columns: FloatArray, sources: IntArray) -> IntArray:
    """Return those `sources` in which the intervals of the `levels` share at most end points.

    `levels` is (n_rows,), and `sources` are indices into `columns` (n_columns, n_rows).
    """
    order = np.argsort(levels, stable=True)[: np.count_nonzero(levels == levels)]
    _, starts, counts = np.unique(levels[order], return_index=True, return_counts=True)
    # A few rows of each level reject nearly every source.
    is_leading = np.arange(len(order)) - np.repeat(starts, counts) < _PREFILTER_ROWS_PER_LEVEL
    for row_indices in order[is_leading], order:
        _, starts = np.unique(levels[row_indices], return_index=True)
        lows, highs, _ = _compute_intervals(columns[np.ix_(sources, row_indices)], starts)
        sources = sources[~(highs[:, :-1] > lows[:, 1:]).any(axis=1)]
        if not len(sources):
            break
    return sources


def _compute_intervals(
    values: FloatArray, starts: IntArray
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the minimum, maximum and index of each run of the last axis, by ascending interval.

    The runs begin at `starts`. A run of NaN comes last.
    """
    lows, highs = np.fmin.reduceat(values, starts, -1), np.fmax.reduceat(values, starts, -1)
    order = np.lexsort((highs, lows))
    return np.take_along_axis(lows, order, -1), np.take_along_axis(highs, order, -1), order


def is_banding(levels: FloatArray, values: FloatArray, get_counts: Callable[[], list[int]]) -> bool:
    """Return whether `levels` were cut from `values`, given that their intervals do not overlap.

    `get_counts` returns the row count of each level in the full table.
    """
    is_complete = (levels == levels) & (values == values)
    if not _explains_rows(levels, is_complete):
        return False
    order = np.flatnonzero(is_complete)[np.argsort(levels[is_complete], stable=True)]
    _, starts, counts = np.unique(levels[order], return_index=True, return_counts=True)
    sorted_values = np.sort(values[order])
    minority_count = len(order) - counts.max(initial=0)
    if minority_count < _MIN_MINORITY_ROWS or len(counts) >= len(np.unique(sorted_values)):
        return False
    lows, highs, level_order = _compute_intervals(values[order], starts)
    is_tied = highs[:-1] == lows[1:]
    if np.isin(sorted_values, lows[1:][is_tied]).mean() > _MAX_SPLIT_TIE_FRACTION:
        # Only ranking splits large ties. It makes equal bands, and a tie spills into a wider one.
        # Otherwise this is a category with an amount that is zero for most of its levels.
        has_width, full_counts = lows < highs, get_counts()
        is_balanced = max(full_counts) <= _MAX_QUANTILE_IMBALANCE * min(full_counts)
        if not (is_balanced and (is_tied & (has_width[:-1] | has_width[1:])).any()):
            return False
    return bool(
        _compute_log_chance(levels[order], values[order]) < MAX_LOG_CHANCE
        and _mark_valleys(sorted_values, counts[level_order]).mean() <= 0.5
    )


def _explains_rows(levels: FloatArray, is_complete: BoolArray) -> bool:
    """Return whether few rows have a level but no value. One level may stand for "unknown"."""
    unexplained = levels[(levels == levels) & ~is_complete]
    unknown_levels = np.setdiff1d(unexplained, levels[is_complete])[:1]
    unexplained_count = np.count_nonzero(~np.isin(unexplained, unknown_levels))
    return bool(unexplained_count <= _MAX_UNEXPLAINED_FRACTION * np.count_nonzero(is_complete))


def _compute_log_chance(levels: FloatArray, values: FloatArray) -> float:
    """Return the log probability that shuffled `levels` form such intervals, in any order.

    That is the hypergeometric probability of the contingency table, times the number of orders.
    """
    level_counts, value_counts, cell_counts = (
        np.unique_counts(keys).counts for keys in (levels, values, levels + 1j * values)
    )
    numerator = np.concatenate([level_counts, value_counts, [len(level_counts)]])
    return float(
        gammaln(numerator + 1).sum() - gammaln(np.append(cell_counts, len(levels)) + 1).sum()
    )


def _mark_valleys(sorted_values: FloatArray, counts: IntArray) -> BoolArray:
    """Mark each boundary between bands of `counts` rows where values are sparser than beside it.

    Bands cut a continuum. Levels that meet in valleys are real classes, such as species.
    """
    boundaries = np.cumsum(counts)[:-1]
    window = np.maximum(np.minimum(counts[:-1], counts[1:]) // 5, 1)
    edges = boundaries + np.outer([-3, -1, 1, 3], window) - np.array([[0], [0], [1], [1]])
    left, center, right = np.diff(sorted_values.take(edges, mode="clip"), axis=0)
    resolution = np.diff(np.unique(sorted_values)).min()
    return center > _MAX_BOUNDARY_SPACING * (np.maximum(left, right) + resolution)
