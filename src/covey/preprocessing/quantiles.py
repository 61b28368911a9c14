"""Exact order statistics for balanced scaling.

A short column is sorted. A long or partitioned one is counted into bins, whose edges come from a
sample, and each bin represents its rows as one weighted value. Bins that contain a quantile are
then replaced by their distinct values, so the sample affects only how much data is collected.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from covey.preprocessing.distant_clusters import has_long_tail
from covey.preprocessing.histogram import ValueBins, collect_values_in_bins, compute_histogram
from covey.runtime.arrays import Array, FloatArray
from covey.table.column import ColumnValues
from covey.table.dataframes import NamedColumns
from covey.table.partitioned import AnyTable, PartitionedTable
from covey.table.schema import ColumnSchema, Kind, Schema, check_no_infinity
from covey.table.table import Table

MAX_DISCRETE_VALUES = 10

_TRIM_FRACTION = 0.01
_MIN_ROWS_TO_TRIM = 8
_MAX_ROWS_TO_SORT = 20_000
_MAX_EDGES = 4096
_ROUNDING_TOLERANCE = 4 * float(np.finfo(np.float64).eps)
# The relative error allowed when a cumulative weight is compared with a rank.
_RANK_TOLERANCE = 1e-10


class Quantiles(NamedTuple):
    n_distinct: int  # capped at MAX_DISCRETE_VALUES + 1
    minimum: float
    maximum: float  # exact only to its bin, unless the column is discrete
    low: float  # the range after trimming 1% of the rows, rounded up, from each end
    high: float
    positive_median: float  # only if the column may be skewed; else NaN
    median_below: float  # if low equals high, the medians of the values beyond; else low and high
    median_above: float
    has_long_tail: bool  # approximate for a column that is counted into bins


def compute_quantiles(table: AnyTable, numeric_schema: Schema) -> list[Quantiles | None]:
    """Return the quantiles of each column of `numeric_schema`, or None if it is all missing."""
    if isinstance(table, PartitionedTable):
        return _compute_binned_quantiles(table, numeric_schema) if numeric_schema.columns else []

    def compute_column_quantiles(item: tuple[str, Array]) -> Quantiles | None:
        name, numbers = item
        if table.n_rows <= _MAX_ROWS_TO_SORT:
            sorted_values, weights = _sort_column(name, numbers, table)
            return _compute_sorted_quantiles(
                sorted_values, weights, len(sorted_values), sorted_values
            )
        column = NamedColumns({name: np.ascontiguousarray(numbers, np.float64)}, has_names=True)
        column_table = Table(column, table.start).with_weights(table.weights)
        return _compute_binned_quantiles(column_table, Schema((ColumnSchema(name, Kind.NUMERIC),)))[
            0
        ]

    return table.map_columns(
        compute_column_quantiles,
        list(zip(numeric_schema.names, numeric_schema.encode_columns(table)[0], strict=True)),
    )


def is_equal_within_rounding(minimum: float, maximum: float) -> bool:
    """Return whether the two differ only by rounding error, as 0.3 and 0.1 + 0.2 do."""
    return maximum - minimum <= _ROUNDING_TOLERANCE * max(abs(minimum), abs(maximum))


def _sort_column(name: str, numbers: Array, table: Table) -> tuple[FloatArray, FloatArray | None]:
    """Return the non-missing values of positive weight in ascending order, with their weights."""
    weights = table.weights
    if weights is None:
        sorted_values = numbers.astype(np.float64)
        sorted_values.sort()
    else:
        values = np.ascontiguousarray(numbers, np.float64)
        order = np.flatnonzero((weights > 0) & (values == values))
        order = order[values[order].argsort()]
        sorted_values, weights = values[order], weights[order]
    sorted_values = sorted_values[: sorted_values.searchsorted(np.nan)]
    if len(sorted_values) and (sorted_values[0] == -math.inf or sorted_values[-1] == math.inf):
        check_no_infinity(name, numbers, table.start)
    return sorted_values, weights


def _compute_sorted_quantiles(
    sorted_values: FloatArray, weights: FloatArray | None, n_rows: int, bin_maximums: FloatArray
) -> Quantiles | None:
    """Return the `Quantiles` of ascending `sorted_values`, or None if `n_rows` is 0.

    For bins, `sorted_values` holds their minimums. For rows, it equals `bin_maximums`.
    """
    if not n_rows:
        return None
    first, last = _find_trim_indices(weights, n_rows)
    low, high = float(sorted_values[first]), float(sorted_values[last])
    positive_median, median_below, median_above = math.nan, low, high
    if is_equal_within_rounding(low, high):
        if n_below := int(sorted_values.searchsorted(low)):
            median_below = _compute_lower_median(sorted_values, weights, slice(n_below))
        if (n_up_to := int(sorted_values.searchsorted(high, "right"))) < len(sorted_values):
            median_above = _compute_lower_median(sorted_values, weights, slice(n_up_to, None))
    elif low >= 0 and high >= 10 * low:
        positive_median = _compute_lower_median(
            sorted_values, weights, slice(sorted_values.searchsorted(0, "right"), None)
        )
    n_distinct = min(
        1 + int(np.count_nonzero(sorted_values[1:] != sorted_values[:-1])), MAX_DISCRETE_VALUES + 1
    )
    minimum, maximum = float(sorted_values[0]), float(sorted_values[-1])
    is_long_tailed = has_long_tail(sorted_values, weights, minimum, float(bin_maximums[-1]))
    return Quantiles(
        n_distinct,
        minimum,
        maximum,
        low,
        high,
        positive_median,
        median_below,
        median_above,
        is_long_tailed,
    )


def _find_trim_indices(weights: FloatArray | None, n_rows: int) -> tuple[int, int]:
    """Return the indices of `low` and `high` in the sorted column."""
    total = n_rows if weights is None else float(weights.sum())
    # Normalized weights would otherwise look like a table too small to trim.
    effective_count = max(total, n_rows)
    may_trim = effective_count * (1 + _RANK_TOLERANCE) >= _MIN_ROWS_TO_TRIM
    trim_count = (
        math.ceil(_TRIM_FRACTION * effective_count * (1 - _RANK_TOLERANCE)) if may_trim else 0
    )
    if weights is None:
        return trim_count, n_rows - 1 - trim_count
    trim_weight = trim_count * total / effective_count * (1 + _RANK_TOLERANCE)
    first, from_end = (
        ordered_weights.cumsum().searchsorted(trim_weight, "right")
        for ordered_weights in (weights, weights[::-1])
    )
    return int(first), len(weights) - 1 - int(from_end)


def _compute_lower_median(
    sorted_values: FloatArray, weights: FloatArray | None, row_slice: slice
) -> float:
    """Return the weighted lower median of `sorted_values[row_slice]`."""
    sorted_values = sorted_values[row_slice]
    if weights is None:
        return float(sorted_values[(len(sorted_values) - 1) // 2])
    # np.quantile has no rank tolerance, so rescaling the weights could change its result.
    cumulative_weights = weights[row_slice].cumsum()
    return float(
        sorted_values[
            cumulative_weights.searchsorted(cumulative_weights[-1] / 2 * (1 - _RANK_TOLERANCE))
        ]
    )


def _compute_binned_quantiles(table: AnyTable, numeric_schema: Schema) -> list[Quantiles | None]:
    """Compute quantiles from histograms, refining bins in further passes until they are exact."""
    edges = [_choose_edges(table, column) for column in numeric_schema.columns]
    histograms = table.reduce(
        partial(_compute_histograms, numeric_schema, edges),
        partial(_merge_column_bins, ValueBins.add_bins),
    )
    columns = [bins.select_bins(bins.weights > 0) for bins in histograms]
    while True:
        quantiles = [
            _compute_sorted_quantiles(bins.minimums, bins.weights, bins.n_rows, bins.maximums)
            for bins in columns
        ]
        refine_masks = list(map(_find_bins_to_refine, columns, quantiles, strict=True))
        if not any(refine_mask.any() for refine_mask in refine_masks):
            return quantiles
        collect_values = partial(
            _collect_bin_values,
            numeric_schema,
            list(map(ValueBins.select_bins, columns, refine_masks, strict=True)),
        )
        refined_bins = table.reduce(
            collect_values, partial(_merge_column_bins, ValueBins.concatenate_bins)
        )
        unchanged_bins = list(
            map(ValueBins.select_bins, columns, map(np.invert, refine_masks), strict=True)
        )
        columns = _merge_column_bins(ValueBins.concatenate_bins, unchanged_bins, refined_bins)


def _choose_edges(table: AnyTable, column: ColumnSchema) -> FloatArray:
    """Return histogram edges for `column`: its level codes, or zero and some sampled values."""
    if column.kind != Kind.NUMERIC:
        return np.arange(len(column.levels), dtype=np.float64)
    sample: Array = np.empty(0)
    with suppress(ValueError):  # The pass raises the same error, with the correct row.
        sample = ColumnValues(column.name, table.column_stats[column.name].sample).numbers
    n_edges = min(math.isqrt(table.n_rows) // 2 + 1, _MAX_EDGES)
    subsample = sample[:: max(1, -(-len(sample) // n_edges))]
    return np.union1d(subsample[np.isfinite(subsample)], [0.0])


def _compute_histograms(
    numeric_schema: Schema, edges: Sequence[FloatArray], table: Table
) -> list[ValueBins]:
    """Return each column's histogram over its `edges`. An infinite value is an error."""
    histograms = []
    for name, numbers, column_edges in zip(
        numeric_schema.names, numeric_schema.encode_columns(table)[0], edges, strict=True
    ):
        histograms.append(bins := compute_histogram(numbers, table.weights, column_edges))
        if bins.minimums[0] == -math.inf or bins.maximums[-1] == math.inf:
            check_no_infinity(name, numbers, table.start)
    return histograms


def _find_bins_to_refine(bins: ValueBins, quantiles: Quantiles | None) -> Array:
    """Return a mask of the multi-value bins that hold a quantile (all, if possibly discrete)."""
    has_multiple_values = bins.minimums < bins.maximums
    if quantiles is None or quantiles.n_distinct <= MAX_DISCRETE_VALUES:
        return has_multiple_values
    order_statistics = (
        quantiles.low,
        quantiles.high,
        quantiles.positive_median,
        quantiles.median_below,
        quantiles.median_above,
    )
    return has_multiple_values & (bins.minimums[:, None] == order_statistics).any(axis=1)


def _collect_bin_values(
    numeric_schema: Schema, requested_bins: Sequence[ValueBins], table: Table
) -> list[ValueBins]:
    """Return each column's distinct values within its `requested_bins`, one per weighted bin."""
    columns = zip(numeric_schema.encode_columns(table)[0], requested_bins, strict=True)
    return [collect_values_in_bins(numbers, table.weights, bins) for numbers, bins in columns]


def _merge_column_bins(
    merge: Callable[[ValueBins, ValueBins], ValueBins],
    left: list[ValueBins],
    right: list[ValueBins],
) -> list[ValueBins]:
    """Return `merge` of each column's bins in `left` and `right`."""
    return list(map(merge, left, right, strict=True))
