"""Distances from dense rows to every center, accumulated in the precision of the rows.

With u = 2^-24, the relative error of a float32 distance is at most 28 u: 1 for the differences, 16
for a chunk of 32 squares, 2 for adding the chunks, 1 for the square root and 8 for rounding the
center. A (row, center) pair is recomputed in float64 if it is too close for the last term to hold,
or if its squares are outside the float32 range. The test is per pair, so a row's distances do not
depend on other rows. Missing values are skipped, as in `float64.py`.
"""

from typing import NamedTuple, Self

import numpy as np

from covey.dataset.array import Dataset
from covey.distance.kernels import pack_panels
from covey.kmeans.kernels.centers import NonFiniteError
from covey.kmeans.kernels.float32 import MIN_RELIABLE_SQUARE
from covey.kmeans.kernels.float64 import add_square, compute_squared_distance, is_all_missing
from covey.runtime.arrays import FloatArray, allocate_aligned, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.permute import get_prefetch_row_count
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    convert,
    count_trailing_zeros,
    load,
    pack_mask,
    prefetch,
    round_up,
    splat,
    splat_like,
    sqrt,
    store,
    store_partial,
    where,
)

_TILE_ROWS = 6  # the maximum whose float64 sums fit in the AVX2 registers
_BATCH_ROWS = 4 * _TILE_ROWS  # rows processed against a panel while it is in cache
_CHUNK_COLUMNS = 32
_CENTER_ERROR = 8 * 2.0**-24  # relative to a distance
_MAX_RECOMPUTED_FRACTION = 1 / 16  # of the pairs; above this, float64 throughout is faster
# With well-separated clusters each row recomputes one pair, so float32 is slower below this work.
_MIN_FLOAT32_WORK = 240  # multiply-adds per row
_SQRT_WORK = 8


class CenterPanels(NamedTuple):
    """Centers packed one per SIMD lane. The dtype of `panels` is that of the arithmetic."""

    positions: FloatArray  # (n_centers, n_columns), float64 in C order
    panels: FloatArray  # (n_panels, n_columns, LANES)
    min_reliable_squares: (
        FloatArray  # per pair of a batch, padded; smaller squared distances are recomputed
    )

    @classmethod
    def create_for_dataset(cls, positions: FloatArray, dataset: Dataset) -> Self:
        """Pack `positions` in float32 if that is faster for `dataset`, and else in float64.

        No row is read, so the precision is the same for every batch.
        """
        work = len(positions) * (dataset.n_columns + _SQRT_WORK)
        if dataset.dtype == np.float32 and work >= _MIN_FLOAT32_WORK:
            rounded = cls.pack_float32(positions)
            if rounded.can_resolve_centers():
                return rounded
        return cls.pack_float64(positions)

    @classmethod
    def pack_float64(cls, positions: FloatArray) -> Self:
        """Pack `positions` in float64, with zero recomputation thresholds."""
        return cls(
            positions, pack_panels(positions), np.zeros(round_up(_BATCH_ROWS * len(positions)))
        )

    @classmethod
    def pack_float32(cls, positions: FloatArray) -> Self:
        """Round `positions` to float32, and derive the recomputation thresholds from the error."""
        n_pairs = _BATCH_ROWS * len(positions)
        min_reliable_squares = np.zeros(round_up(n_pairs), np.float32)
        with np.errstate(over="ignore"):  # Pairs with an out-of-range center are recomputed.
            rounded = positions.astype(np.float32)
            errors = positions - rounded
            thresholds = np.vecdot(errors, errors) / _CENTER_ERROR**2 + MIN_RELIABLE_SQUARE
            min_reliable_squares[:n_pairs].reshape(_BATCH_ROWS, -1)[:] = thresholds
        return cls(positions, pack_panels(rounded, np.float32), min_reliable_squares)

    def can_resolve_centers(self) -> bool:
        """Return whether probe rows located at centers need few recomputations beyond one each."""
        n_centers = len(self.positions)
        panels, lanes = np.divmod(np.arange(_TILE_ROWS) * n_centers // _TILE_ROWS, LANES)
        probes = as_read_only(np.ascontiguousarray(self.panels[panels, :, lanes]))
        n_recomputed = self._run_kernel(
            probes, False, np.empty((_TILE_ROWS, n_centers), np.float32)
        )
        return 0 <= n_recomputed <= _TILE_ROWS * (1 + _MAX_RECOMPUTED_FRACTION * n_centers)

    def write_distances(self, values: FloatArray, is_cosine: bool, out: FloatArray) -> None:
        """Write `out`, (n_rows, n_centers). If `is_cosine`, rows and centers have unit norm."""
        if 0 < len(values) < _TILE_ROWS:
            padded_out = np.empty((_TILE_ROWS, out.shape[1]), out.dtype)
            repeated = values.take(np.arange(_TILE_ROWS), axis=0, mode="clip")
            self.write_distances(as_read_only(repeated), is_cosine, padded_out)
            out[:] = padded_out[: len(out)]
        elif self._run_kernel(values, is_cosine, out) < 0:
            raise NonFiniteError

    def _run_kernel(self, values: FloatArray, is_cosine: bool, out: FloatArray) -> int:
        """Write the distances to `out`. Return the recomputed pair count, or -1 on infinity."""
        size = _TILE_ROWS * LANES
        buffer = allocate_aligned(size + self.min_reliable_squares.size, dtype=self.panels.dtype)
        return _write_distances(values, *self, is_cosine, buffer[:size], buffer[size:], out)


@kernel(inner="inline")
def _add_squared_difference(
    total: Vector, centers: Vector, flat_values: FloatArray, offset: int, is_complete: bool
) -> Vector:
    """Return `total + (centers - flat_values[offset])**2`, skipping NaN unless `is_complete`."""
    return add_square(
        total, centers - splat_like(centers, flat_values[np.uint64(offset)]), is_complete
    )


@kernel(inner="inline")
def _add_compensated(totals: FloatArray, tile_row: int, partial_sum: Vector) -> Vector:
    """Add `partial_sum` to a row's total, and return the compensation term (Kahan, 1965)."""
    before = load(totals, tile_row * LANES)
    after = before + partial_sum
    store(totals, tile_row * LANES, after)
    compensation = partial_sum - (after - before)
    return where(
        abs(compensation) < after, compensation, after
    )  # An infinite total must not become NaN.


@kernel(inner="inline")
def _sum_tile(
    values: FloatArray,
    row: int,
    panels: FloatArray,
    panel: int,
    prefetch_distance: int,
    is_complete: bool,
    totals: FloatArray,
) -> tuple[Vector, ...]:
    """Return each row's sum over the last column chunk. Add earlier chunks to `totals`."""
    flat_values, n_columns = values.reshape(values.size), values.shape[1]
    start, column = row * n_columns, 0
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = convert(splat(0.0), panels.dtype)
    # `while` loops, because `range` setup costs more than the arithmetic of a narrow row.
    while True:
        stop = min(column + _CHUNK_COLUMNS, n_columns)
        while True:
            prefetch(values, start + prefetch_distance + column * _TILE_ROWS)
            centers, offset = load(panels, (panel * n_columns + column) * LANES), start + column
            sum0 = _add_squared_difference(sum0, centers, flat_values, offset, is_complete)
            sum1 = _add_squared_difference(
                sum1, centers, flat_values, offset + n_columns, is_complete
            )
            sum2 = _add_squared_difference(
                sum2, centers, flat_values, offset + 2 * n_columns, is_complete
            )
            sum3 = _add_squared_difference(
                sum3, centers, flat_values, offset + 3 * n_columns, is_complete
            )
            sum4 = _add_squared_difference(
                sum4, centers, flat_values, offset + 4 * n_columns, is_complete
            )
            sum5 = _add_squared_difference(
                sum5, centers, flat_values, offset + 5 * n_columns, is_complete
            )
            column += 1
            if column == stop:
                break
        if column == n_columns:
            return sum0, sum1, sum2, sum3, sum4, sum5
        sum0, sum1, sum2 = (
            _add_compensated(totals, 0, sum0),
            _add_compensated(totals, 1, sum1),
            _add_compensated(totals, 2, sum2),
        )
        sum3, sum4, sum5 = (
            _add_compensated(totals, 3, sum3),
            _add_compensated(totals, 4, sum4),
            _add_compensated(totals, 5, sum5),
        )


@kernel(inner="inline")
def _sum_batch(
    values: FloatArray,
    first: int,
    count: int,
    panels: FloatArray,
    is_complete: bool,
    totals: FloatArray,
    squared_distances: FloatArray,
    out: FloatArray,
) -> bool:
    """Write the squared distances of `count` >= _TILE_ROWS rows. Return False if any is NaN."""
    n_columns, n_centers = values.shape[1], out.shape[1]
    prefetch_distance, has_chunks = (
        (_TILE_ROWS + get_prefetch_row_count(n_columns)) * n_columns,
        n_columns > _CHUNK_COLUMNS,
    )
    checksum = zero = convert(splat(0.0), panels.dtype)
    for panel in range(len(panels)):
        tile_start = 0
        while tile_start < count:
            tile_start = min(
                tile_start, count - _TILE_ROWS
            )  # The last tile overlaps the previous one.
            for tile_row in range(_TILE_ROWS if has_chunks else 0):
                store(totals, tile_row * LANES, zero)
            sums = _sum_tile(
                values, first + tile_start, panels, panel, prefetch_distance, is_complete, totals
            )
            for tile_row in range(_TILE_ROWS):
                squared_distance = (
                    sums[tile_row] + load(totals, tile_row * LANES)
                    if has_chunks
                    else sums[tile_row]
                )
                pair = (tile_start + tile_row) * n_centers + panel * LANES
                store_partial(squared_distances, pair, squared_distance, n_centers - panel * LANES)
                prefetch(out, first * n_centers + pair)
                checksum += squared_distance
            tile_start += _TILE_ROWS
    return not pack_mask(checksum != checksum)


@kernel
def _write_distances(
    values: FloatArray,
    positions: FloatArray,
    panels: FloatArray,
    min_reliable_squares: FloatArray,
    is_cosine: bool,
    totals: FloatArray,
    squared_distances: FloatArray,
    out: FloatArray,
) -> int:
    """Write `out`, and return the number of recomputed pairs, or -1 on float64 infinity.

    Scratch arrays: `totals` has one vector per tile row, and `squared_distances` has the length of
    `min_reliable_squares`.
    """
    n_rows, n_centers = out.shape
    half, infinity = (
        convert(splat(0.5), squared_distances.dtype),
        convert(splat(np.inf), squared_distances.dtype),
    )
    is_complete = True  # Until a NaN appears: the masked loop is slower and gives the same sums.
    n_recomputed = 0
    for batch_start in range(0, n_rows, _BATCH_ROWS):
        first = min(batch_start, n_rows - _TILE_ROWS)
        count = min(_BATCH_ROWS, n_rows - first)
        if is_complete:
            is_complete = _sum_batch(
                values, first, count, panels, True, totals, squared_distances, out
            )
        if not is_complete:
            _sum_batch(values, first, count, panels, False, totals, squared_distances, out)
            for batch_row in range(count):
                if squared_distances[batch_row * n_centers] == 0 and is_all_missing(
                    values, first + batch_row
                ):
                    for center in range(n_centers):
                        squared_distances[batch_row * n_centers + center] = np.nan
        # A batch's distances are contiguous, so all lanes are used even with few centers.
        start, n_pairs, pair = first * n_centers, count * n_centers, 0
        while pair < n_pairs:
            squared_distance = load(squared_distances, pair)
            distances = squared_distance * half if is_cosine else sqrt(squared_distance)
            store_partial(out, start + pair, convert(distances, out.dtype), n_pairs - pair)
            unreliable_mask = pack_mask(
                (squared_distance < load(min_reliable_squares, pair))
                | (squared_distance == infinity)
            )
            while unreliable_mask and pair + count_trailing_zeros(unreliable_mask) < n_pairs:
                row, center = divmod(
                    start + pair + count_trailing_zeros(unreliable_mask), n_centers
                )
                exact = compute_squared_distance(values, row, positions, center, row)
                if exact == np.inf:
                    return -1
                out[row, center] = exact / 2 if is_cosine else np.sqrt(exact)
                unreliable_mask &= unreliable_mask - 1
                n_recomputed += 1
            pair += LANES
    return n_recomputed
