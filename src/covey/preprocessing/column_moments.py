"""One pass for the moments of transformed numeric columns, and the weights of levels."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from covey.numerics.pooling import pool_means
from covey.preprocessing.histogram import ValueBins, compute_histogram
from covey.runtime.arrays import Array, FloatArray, as_read_only
from covey.runtime.jit import kernel
from covey.table.partitioned import AnyTable
from covey.table.schema import Schema, check_no_infinity
from covey.table.table import Table
from covey.table.tiles import gather_tile, map_tiles

_TINY = float(np.finfo(np.float64).tiny)


class ColumnScale(NamedTuple):
    """Clip to [low, high], take log(x + log_shift), subtract center, and divide by scale."""

    low: float | None = None
    high: float | None = None
    log_shift: float | None = None
    center: float | None = None  # None until the center and scale are fitted
    scale: float = 1.0


class StandardizedMoments(NamedTuple):
    """Moments of the non-missing values. Unlike power sums, these neither overflow nor cancel."""

    weight: float
    mean: float
    std: float  # ddof=0
    skew: float


class ColumnSummaries(NamedTuple):
    moments: list[StandardizedMoments]  # one per transform
    level_weights: list[FloatArray]  # one per categorical column
    histograms: list[ValueBins]  # for each item of `bin_edges`


# Like `ColumnSummaries`, but the moments are an array with one row per field.
_PartialSummaries = tuple[FloatArray, list[FloatArray], list[ValueBins]]


def summarize_columns(
    table: AnyTable,
    numeric_schema: Schema,
    transforms: Sequence[tuple[int, ColumnScale]],
    categorical_schema: Schema,
    bin_edges: Sequence[tuple[int, FloatArray]] = (),
) -> ColumnSummaries:
    """Summarize the columns of `table` in one pass.

    An item of `transforms` is an index into `numeric_schema`, with how to clip and log that column.
    An item of `bin_edges` is such an index, with histogram edges for the untransformed column.
    """
    column_indices = [column_index for column_index, _ in transforms]
    limits = (
        np.array([scale[:3] for _, scale in transforms], np.float64).reshape(-1, 3).T[:, :, None]
    )
    function = partial(
        _summarize_partition, numeric_schema, column_indices, limits, categorical_schema, bin_edges
    )
    moments, level_weights, histograms = table.reduce(function, _merge_summaries)
    if not (is_finite := np.isfinite(moments).all(axis=0)).all():
        name = numeric_schema.columns[column_indices[is_finite.argmin()]].name
        raise ValueError(f"Column {name!r} has numbers too large to add up. Rescale it.")
    return ColumnSummaries(
        list(map(StandardizedMoments._make, moments.T.tolist())), level_weights, histograms
    )


def _summarize_partition(
    numeric_schema: Schema,
    column_indices: list[int],
    limits: FloatArray,
    categorical_schema: Schema,
    bin_edges: Sequence[tuple[int, FloatArray]],
    table: Table,
) -> _PartialSummaries:
    """Return the numeric moments, level weights and histograms of `table`, as mergeable values.

    Moments are taken after the clipping and log in `limits`. An infinite value that reaches them is
    an error.
    """

    def sum_level_weights(column_index: int) -> FloatArray:
        column = categorical_schema.columns[column_index]
        (codes,), _ = Schema((column,)).encode_columns(table)
        filled_codes = np.fmin(codes, len(column.levels)).astype(np.intp)
        return np.bincount(filled_codes, table.weights, len(column.levels) + 1)[:-1].astype(
            np.float64
        )

    level_weights = table.map_columns(sum_level_weights, range(len(categorical_schema.columns)))
    if not column_indices:
        return np.empty((len(StandardizedMoments._fields), 0)), level_weights, []
    columns = numeric_schema.encode_columns(table)[0]
    function = partial(
        _compute_tile_moments, [columns[index] for index in column_indices], limits, table.weights
    )
    moments = np.hstack(
        list(map(_pool_moments, map_tiles(table.n_rows, len(column_indices), function)))
    )
    for transform_index in np.flatnonzero(~np.isfinite(moments).all(axis=0)):
        column_index = column_indices[transform_index]
        check_no_infinity(
            numeric_schema.columns[column_index].name, columns[column_index], table.start
        )

    def compute_column_histogram(item: tuple[int, FloatArray]) -> ValueBins:
        return compute_histogram(columns[item[0]], table.weights, item[1])

    return moments, level_weights, table.map_columns(compute_column_histogram, bin_edges)


def _merge_summaries(left: _PartialSummaries, right: _PartialSummaries) -> _PartialSummaries:
    """Pool the moments, and add the level weights and histograms, of two partitions."""
    return (
        _pool_moments([left[0], right[0]]),
        list(map(np.add, left[1], right[1], strict=True)),
        list(map(ValueBins.add_bins, left[2], right[2], strict=True)),
    )


def _compute_tile_moments(
    columns: Sequence[Array],
    limits: FloatArray,
    weights: FloatArray | None,
    row_slice: slice,
    column_slice: slice,
) -> FloatArray:
    """Return the (4, n_columns) moments of one tile, after the clipping and log in `limits`."""
    tile, (low, high, shifts) = (
        gather_tile(columns, row_slice, column_slice),
        limits[:, column_slice],
    )
    if (low == low).any():
        tile.clip(np.fmax(low, -np.inf), np.fmin(high, np.inf), out=tile)
        for column in np.flatnonzero(shifts == shifts):
            np.log(tile[column] + shifts[column], out=tile[column])
    moments = np.zeros((len(StandardizedMoments._fields), len(tile)))
    _accumulate_moments(
        tile,
        as_read_only(np.ones(tile.shape[1]) if weights is None else weights[row_slice]),
        moments,
    )
    return moments


@kernel(reassociate=True)
def _accumulate_moments(tile: FloatArray, weights: FloatArray, moments: FloatArray) -> None:
    """Write the moments of `tile` (n_columns, n_rows) to `moments` (4, n_columns)."""
    for column in range(len(tile)):
        # Deltas from a data value are exactly zero in a constant column, and survive an offset.
        origin = 0.0
        for row in range(len(weights)):
            if weights[row] > 0 and tile[column, row] == tile[column, row]:
                origin = tile[column, row]
                break
        total_weight = delta_sum = absolute_delta_sum = 0.0
        for row in range(len(weights)):
            delta = tile[column, row] - origin
            is_valid = (weights[row] > 0) & (tile[column, row] == tile[column, row])
            weight, delta = (weights[row], delta) if is_valid else (0.0, 0.0)
            total_weight += weight
            delta_sum += weight * delta
            absolute_delta_sum += weight * abs(delta)
        if total_weight == 0:
            continue
        moments[0, column], moments[1, column] = total_weight, origin + delta_sum / total_weight
        mean, scale = moments[1, column], max(absolute_delta_sum / total_weight, _TINY)
        inverse_scale, sum_of_squares, sum_of_cubes = 1 / scale, 0.0, 0.0
        for row in range(len(weights)):
            is_valid = (weights[row] > 0) & (tile[column, row] == tile[column, row])
            delta = (
                _normalize_deviation(tile[column, row], mean, inverse_scale) if is_valid else 0.0
            )
            sum_of_squares += weights[row] * delta * delta
            sum_of_cubes += weights[row] * delta * delta * delta
        if sum_of_squares != 0:
            std = math.sqrt(sum_of_squares / total_weight)
            moments[2, column], moments[3, column] = (
                scale * std,
                sum_of_cubes / sum_of_squares / std,
            )


@kernel(inner=True)
def _normalize_deviation(value: float, mean: float, inverse_scale: float) -> float:
    """Return `(value - mean) * inverse_scale`.

    This is a separate kernel, since reassociating it with its powers would overflow.
    """
    return (value - mean) * inverse_scale


@np.errstate(over="ignore", invalid="ignore")
def _pool_moments(partial_moments: Sequence[FloatArray]) -> FloatArray:
    """Combine the (4, n_columns) moments of disjoint sets of rows."""
    if len(partial_moments) == 1:
        return partial_moments[0]
    weights, means, stds, skews = np.stack(partial_moments, axis=1)
    weight, mean, fractions, deltas = pool_means(weights, means)
    scale = np.maximum(np.abs(deltas), stds).max(axis=0, initial=_TINY)
    deltas, stds = deltas / scale, stds / scale
    variance = (fractions * (stds**2 + deltas**2)).sum(axis=0)
    third_moment = (fractions * (skews * stds**3 + 3 * deltas * stds**2 + deltas**3)).sum(axis=0)
    skew = third_moment / np.maximum(variance**1.5, _TINY)
    return np.array([weight, mean, scale * np.sqrt(variance), skew])
