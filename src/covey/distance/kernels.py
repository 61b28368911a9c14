"""SIMD distance kernels on rows packed into panels.

A panel is LANES rows stored by column, so one vector contains one column of all of them. Each
subclass of `MetricPanels` defines a column's contribution to the distance. All use direct float64
differences in column order, so a pair's distance is bitwise identical in either order and any tile.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned
from covey.runtime.jit import kernel
from covey.runtime.simd.masked import store_lane_range
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    fma,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from covey.runtime.static_dispatch import make_static_method_getter

_CACHED_VECTORS = 1536 // LANES  # Panels that are reused across rows should fit in the L1 cache.

_get_compare = make_static_method_getter("compare")


def pack_panels(values: FloatArray, dtype: DTypeLike = np.float64) -> FloatArray:
    """Pack (n_rows, n_columns) `values` as (n_panels, n_columns, LANES), padded with zeros."""
    n_rows, n_columns = values.shape
    n_full, n_remaining = divmod(n_rows, LANES)
    panels = allocate_aligned(n_full + bool(n_remaining), n_columns, LANES, dtype=dtype)
    panels[:n_full] = values[: n_full * LANES].reshape(n_full, LANES, n_columns).transpose(0, 2, 1)
    if n_remaining:
        panels[-1] = 0
        panels[-1, :, :n_remaining] = values[-n_remaining:].T
    return panels


@kernel(inner="inline")
def _accumulate_column(
    panels: MetricPanels,
    skips_missing: bool | None,
    column: int,
    a: Vector,
    b: Vector,
    sums: Vector,
) -> Vector:
    """Add `column` to `sums`, a pair of the running total and the weight of shared columns."""
    total, shared_weight = sums
    new_total, weight = _get_compare(panels)(panels, column, a, b, total)
    if skips_missing is None:
        return new_total, shared_weight
    is_present = a - b == a - b
    return where(is_present, new_total, total), where(
        is_present, shared_weight + weight, shared_weight
    )


@kernel(inner="inline")
def _finalize_distances(panels: MetricPanels, skips_missing: bool | None, sums: Vector) -> Vector:
    """Convert the accumulated `sums` to distances."""
    total, shared_weight = sums
    if skips_missing is None:
        if panels.is_mean:
            total = total / splat(panels.total_weight)
    elif panels.is_mean:
        total = total / shared_weight
    else:
        # As in R, scale the sum up in proportion to the missing weight. 0 * inf gives NaN.
        full_weight = splat(panels.total_weight) if panels.is_sum else shared_weight
        total = total * (full_weight / shared_weight)
    if panels.takes_root:
        total = sqrt(total)
    return total * splat(panels.factor)


@kernel(inner="inline")
def _store_lanes(out: FloatArray, offset: int, value: Vector, first: int, stop: int) -> None:
    """Store each lane i of `value` in first:stop at flat index `offset + i` of `out`."""
    if first <= 0 and stop >= LANES:
        store(out, offset, value)
    else:
        store_lane_range(out, offset, value, first, stop)


@kernel(inner="inline")
def _store_tile_row(
    panels: MetricPanels,
    sums: Vector,
    row: int,
    lane_offset: int,
    height: int,
    width: int,
    out: FloatArray,
) -> None:
    """Store one row's distances to a panel that starts `lane_offset` columns before the tile."""
    if 0 <= row < height:
        _store_lanes(
            out,
            row * out.shape[1] - lane_offset,
            _finalize_distances(panels, panels.skips_missing, sums),
            lane_offset,
            lane_offset + width,
        )


@kernel(inner=True)
def _fill_row(
    rows: MetricPanels, row: int, others: MetricPanels, start: int, stop: int, out: FloatArray
) -> None:
    """Set `out[j - start]` to the distance from `row` to each row j of `others` in start:stop."""
    n_columns, zero = rows.packed_values.shape[1], splat(0.0)
    for panel in range(start // LANES, (stop + LANES - 1) // LANES):
        sums = zero, zero
        for column in range(n_columns):
            a = splat(rows.packed_values[np.uintp(row // LANES), column, np.uintp(row % LANES)])
            b = load(others.packed_values, (panel * n_columns + column) * LANES)
            sums = _accumulate_column(others, others.skips_missing, column, a, b, sums)
        lane_offset = start - panel * LANES
        _store_lanes(
            out,
            -lane_offset,
            _finalize_distances(others, others.skips_missing, sums),
            lane_offset,
            stop - panel * LANES,
        )


@kernel(inner=True)
def _fill_tile(
    rows: MetricPanels,
    row_start: int,
    row_stop: int,
    others: MetricPanels,
    start: int,
    stop: int,
    out: FloatArray,
) -> None:
    """Set `out[i - row_start, j - start]` to the distance from row i to row j of `others`.

    Each panel is compared with four rows at a time, to saturate the arithmetic units.
    """
    values, skips_missing, zero = rows.packed_values, others.skips_missing, splat(0.0)
    n_columns, height, width = values.shape[1], row_stop - row_start, stop - start
    panel_stop = (stop + LANES - 1) // LANES
    n_cached = _CACHED_VECTORS // n_columns + 1
    # Software pipelining: one panel's sums are finalized, a row at a time, during the next panel,
    # so that the square roots overlap with the additions.
    pending0 = pending1 = pending2 = pending3 = zero, zero
    pending_row, lane_offset = height, 0
    for first_panel in range(start // LANES, panel_stop, n_cached):
        # Four aligned rows never span two panels. Rows outside the tile are computed and discarded.
        for row in range(row_start // 4 * 4, row_stop, 4):
            row_panel, lane = np.uintp(row // LANES), row & (LANES - 1)
            for panel in range(first_panel, min(first_panel + n_cached, panel_stop)):
                sums0 = sums1 = sums2 = sums3 = zero, zero
                for quarter in range(4):
                    _store_tile_row(
                        others, pending0, pending_row + quarter, lane_offset, height, width, out
                    )
                    pending0, pending1, pending2 = pending1, pending2, pending3
                    for column in range(quarter * n_columns >> 2, (quarter + 1) * n_columns >> 2):
                        b = load(others.packed_values, (panel * n_columns + column) * LANES)
                        a = values[row_panel, np.uintp(column)]
                        sums0 = _accumulate_column(
                            others, skips_missing, column, splat(a[lane]), b, sums0
                        )
                        sums1 = _accumulate_column(
                            others, skips_missing, column, splat(a[lane + 1]), b, sums1
                        )
                        sums2 = _accumulate_column(
                            others, skips_missing, column, splat(a[lane + 2]), b, sums2
                        )
                        sums3 = _accumulate_column(
                            others, skips_missing, column, splat(a[lane + 3]), b, sums3
                        )
                pending0, pending1, pending2, pending3 = sums0, sums1, sums2, sums3
                pending_row, lane_offset = row - row_start, start - panel * LANES
    for quarter in range(4):
        _store_tile_row(others, pending0, pending_row + quarter, lane_offset, height, width, out)
        pending0, pending1, pending2 = pending1, pending2, pending3


@kernel(inner=True)
def _copy_row(source: MetricPanels, row: int, target: MetricPanels, target_row: int) -> None:
    """Copy the packed values of `row` of `source` to `target_row` of `target`."""
    for column in range(source.packed_values.shape[1]):
        value = source.packed_values[np.uintp(row // LANES), column, np.uintp(row % LANES)]
        target.packed_values[
            np.uintp(target_row // LANES), column, np.uintp(target_row % LANES)
        ] = value


class MetricPanels(NamedTuple):
    """Packed rows and the parameters of their metric, in the form that kernels accept."""

    packed_values: FloatArray  # (n_panels, n_columns, LANES)
    column_params: FloatArray  # (n_columns, 4), indexed by WEIGHT, SLOPE, CAP and ABSENT_CODE
    # None rather than False when no column is skipped, so that Numba removes the branch.
    skips_missing: bool | None
    total_weight: float
    is_sum: bool = False
    is_mean: bool = False
    takes_root: bool = False
    factor: float = 1.0

    fill_row = staticmethod(_fill_row)  # type: ignore[misc]
    fill_tile = staticmethod(_fill_tile)  # type: ignore[misc]
    copy_row = staticmethod(_copy_row)  # type: ignore[misc]

    def copy(self) -> MetricPanels:
        """Return a copy with its own `packed_values`. The metric's parameters are shared."""
        values = allocate_aligned(*self.packed_values.shape)
        values[:] = self.packed_values
        return self._replace(packed_values=values)


WEIGHT, SLOPE, CAP, ABSENT_CODE = range(4)


class SquaredEuclidean(MetricPanels):
    """The sum of squared differences: Euclidean, and cosine or correlation on normalized rows."""

    @staticmethod
    @kernel(inner="inline")
    def compare(
        panels: MetricPanels, column: int, a: Vector, b: Vector, total: Vector
    ) -> tuple[Vector, Vector]:
        """Return `total` plus the contribution of `column`, and the weight of that column."""
        return fma(a - b, a - b, total), splat(panels.column_params[column, WEIGHT])


class Manhattan(MetricPanels):
    """The weighted sum of absolute differences."""

    @staticmethod
    @kernel(inner="inline")
    def compare(
        panels: MetricPanels, column: int, a: Vector, b: Vector, total: Vector
    ) -> tuple[Vector, Vector]:
        """Return `total` plus the weighted |a - b|, and the weight of `column`."""
        weight = splat(panels.column_params[column, WEIGHT])
        return fma(abs(a - b), weight, total), weight


class Chebyshev(MetricPanels):
    """The maximum absolute difference."""

    @staticmethod
    @kernel(inner="inline")
    def compare(
        panels: MetricPanels, column: int, a: Vector, b: Vector, total: Vector
    ) -> tuple[Vector, Vector]:
        """Return the larger of `total` and the unweighted |a - b|, and the weight of `column`."""
        return maximum(abs(a - b), total), splat(panels.column_params[column, WEIGHT])


class Hamming(MetricPanels):
    """The summed weight of the columns that differ."""

    @staticmethod
    @kernel(inner="inline")
    def compare(
        panels: MetricPanels, column: int, a: Vector, b: Vector, total: Vector
    ) -> tuple[Vector, Vector]:
        """Return `total` plus the weight of `column` where `a != b`, and that weight."""
        weight = splat(panels.column_params[column, WEIGHT])
        return where(a != b, total + weight, total), weight


class Jaccard(MetricPanels):
    """Jaccard distance on values encoded as the column weight if present, or nearly 0 if absent."""

    @staticmethod
    @kernel(inner="inline")
    def compare(
        panels: MetricPanels, column: int, a: Vector, b: Vector, total: Vector
    ) -> tuple[Vector, Vector]:
        """Return `total` plus |a - b|, and max(a, b) as the column's share of the denominator."""
        return total + abs(a - b), maximum(a, b)


class Gower(MetricPanels):
    """Gower distance. CAP makes all unequal codes equidistant; ABSENT_CODE skips joint absences."""

    @staticmethod
    @kernel(inner="inline")
    def compare(
        panels: MetricPanels, column: int, a: Vector, b: Vector, total: Vector
    ) -> tuple[Vector, Vector]:
        """Return `total` plus the scaled, capped |a - b|, and the weight (0 if jointly absent)."""
        params = panels.column_params[column]
        term = minimum(abs(a - b) * splat(params[SLOPE]), splat(params[CAP]))
        return total + term, where(
            a + b > splat(params[ABSENT_CODE]), splat(params[WEIGHT]), splat(0.0)
        )


@kernel
def fill_pairs(
    metric: MetricPanels,
    values: FloatArray,
    first: IntArray,
    second: IntArray,
    buffer: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out[i]` to the distance between rows `first[i]` and `second[i]` of `values`.

    `buffer` is scratch space of shape (n_columns, 2, LANES).
    """
    for start in range(0, len(out), LANES):
        count = min(LANES, len(out) - start)
        for lane in range(count):
            a, b = values[first[start + lane]], values[second[start + lane]]
            for column in range(len(a)):
                buffer[column, 0, lane], buffer[column, 1, lane] = a[column], b[column]
        sums = splat(0.0), splat(0.0)
        for column in range(values.shape[1]):
            left, right = load(buffer, 2 * column * LANES), load(buffer, (2 * column + 1) * LANES)
            sums = _accumulate_column(metric, metric.skips_missing, column, left, right, sums)
        _store_lanes(out, start, _finalize_distances(metric, metric.skips_missing, sums), 0, count)
