"""Precomputed distance matrices, square or condensed, read without copying."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from covey.distance.rowwise import fill_tile_by_rows
from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.runtime.error_context import InvalidRowError
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, convert, load_partial, store_partial
from covey.runtime.threads import parallel_map
from covey.table.array_validation import validate_matrix

_RANGE_CHECK_BLOCK_SIZE = 1 << 16  # Small enough that the second pass over a block hits the cache.
_SYMMETRY_TILE_SIZE = 256


@kernel(inner="inline")
def get_condensed_offset(n_rows: Any, row: Any) -> Any:
    """Return the offset such that pair (`row`, j), j > `row`, has condensed index offset + j."""
    return row * (2 * n_rows - row - 3) // 2 - 1


def unravel_condensed_index(n_rows: int, index: int) -> tuple[int, int]:
    """Return the two rows whose distance is at `index` in a condensed matrix."""
    n_later_pairs = n_rows * (n_rows - 1) // 2 - 1 - index
    row = n_rows - 2 - (math.isqrt(8 * n_later_pairs + 1) - 1) // 2
    return row, index - get_condensed_offset(n_rows, row)


@kernel(inner=True)
def _fill_row(
    rows: PrecomputedMatrix,
    row: int,
    others: PrecomputedMatrix,
    start: int,
    stop: int,
    out: FloatArray,
) -> None:
    """Set `out[j - start]` to the distance from `row` to each row j of `others` in start:stop."""
    matrix_row, values, n_rows = rows.row_indices[row], rows.values, rows.n_rows
    offset = matrix_row * n_rows if rows.is_square else get_condensed_offset(n_rows, matrix_row)
    if others.is_identity_order:  # From `contiguous_start` on, the distances are contiguous.
        contiguous_start = start if rows.is_square else min(max(start, matrix_row + 1), stop)
        for index in range(contiguous_start, stop, LANES):
            distances = convert(load_partial(values, offset + index, stop - index), np.float64)
            store_partial(out, index - start, distances, stop - index)
        stop = contiguous_start
    for position in range(start, stop):
        other = others.row_indices[position]
        if other > matrix_row or rows.is_square:
            out[position - start] = values[offset + other]
        elif other < matrix_row:
            out[position - start] = values[get_condensed_offset(n_rows, other) + matrix_row]
        else:
            out[position - start] = 0


@kernel(inner=True)
def _copy_row(
    source: PrecomputedMatrix, row: int, target: PrecomputedMatrix, target_row: int
) -> None:
    """Make `target_row` of `target` refer to the same matrix row as `row` of `source`."""
    target.row_indices[target_row] = source.row_indices[row]


class PrecomputedMatrix(NamedTuple):
    """A distance matrix and a selection of its rows, in the form that kernels accept."""

    values: FloatArray  # flat and read-only; float32 or float64
    n_rows: int  # of the full matrix
    is_square: bool
    row_indices: IntArray
    is_identity_order: bool  # whether `row_indices` is 0, 1, 2, ...

    fill_row = staticmethod(_fill_row)  # type: ignore[misc]
    fill_tile = staticmethod(fill_tile_by_rows)  # type: ignore[misc]
    copy_row = staticmethod(_copy_row)  # type: ignore[misc]

    def copy(self) -> PrecomputedMatrix:
        """Return a copy with its own `row_indices`. The distances are shared."""
        return self.take(np.arange(len(self.row_indices)))

    def take(self, row_indices: IntArray) -> PrecomputedMatrix:
        """Return a selection of the current rows at `row_indices`, without copying distances."""
        return self._replace(row_indices=self.row_indices[row_indices], is_identity_order=False)


def from_square(matrix: FloatArray) -> PrecomputedMatrix:
    """Wrap the square distance `matrix`, unvalidated, with all its rows selected."""
    return from_condensed(matrix.ravel(), len(matrix))._replace(is_square=True)


def from_condensed(values: FloatArray, n_rows: int) -> PrecomputedMatrix:
    """Wrap the condensed distances `values`, unvalidated, with all `n_rows` rows selected."""
    return PrecomputedMatrix._make(
        (as_read_only(values), n_rows, False, np.arange(n_rows, dtype=np.int64), True)
    )


def validate_precomputed(distances: Any) -> tuple[PrecomputedMatrix, bool]:
    """Validate a condensed or square matrix. Return it, and whether any distance is NaN."""
    is_square = np.ndim(distances) != 1
    values = validate_matrix(distances) if is_square else np.asarray(distances)
    values = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)
    n_rows = len(values) if is_square else (1 + math.isqrt(8 * len(values) + 1)) // 2
    if is_square and values.shape[1] != n_rows:
        raise ValueError(
            f"With metric='precomputed', X must be a square or condensed matrix of distances, but "
            f"its shape is {values.shape}. If X contains observations, set metric accordingly."
        )
    if not is_square and len(values) != n_rows * (n_rows - 1) // 2:
        raise ValueError(
            f"A condensed matrix has n (n - 1) / 2 distances, but X has {len(values):,}. "
            "If X is a single column, reshape it with X.reshape(-1, 1)."
        )
    precomputed = from_square(values) if is_square else from_condensed(values, n_rows)
    has_nan = _check_value_range(precomputed)
    if is_square and not _validate_symmetry(values):
        precomputed = from_condensed(squareform(values, checks=False), n_rows)
    return precomputed, has_nan


def _check_value_range(precomputed: PrecomputedMatrix) -> bool:
    """Raise ValueError on a negative or infinite distance. Return whether any is NaN."""

    def check_blocks(start: int) -> bool:
        has_nan = False
        for block_start in range(
            start,
            min(start + 16 * _RANGE_CHECK_BLOCK_SIZE, len(precomputed.values)),
            _RANGE_CHECK_BLOCK_SIZE,
        ):
            block = precomputed.values[block_start : block_start + _RANGE_CHECK_BLOCK_SIZE]
            if block.min() >= 0 and block.max() < np.inf:
                continue
            has_nan = True
            if (is_invalid := (block < 0) | (block == np.inf)).any():
                index = block_start + int(is_invalid.argmax())
                pair = (
                    divmod(index, precomputed.n_rows)
                    if precomputed.is_square
                    else unravel_condensed_index(precomputed.n_rows, index)
                )
                raise InvalidRowError(
                    f"The distance between rows {pair[0]} and {pair[1]} is "
                    f"{precomputed.values[index]:g}. Distances must be finite and not negative."
                )
        return has_nan

    starts = range(0, len(precomputed.values), 16 * _RANGE_CHECK_BLOCK_SIZE)
    return check_blocks(0) if len(starts) == 1 else any(parallel_map(check_blocks, starts))


def _validate_symmetry(matrix: FloatArray) -> bool:
    """Return whether `matrix` is exactly symmetric with a zero diagonal.

    Raise ValueError if it deviates by more than rounding error.
    """
    tolerance = 1e-5 if matrix.dtype == np.float32 else 1e-7

    def check_within_tolerance(differences: FloatArray, row_start: int, column_start: int) -> None:
        is_invalid = ~(differences <= tolerance * np.fmax.reduce(matrix[row_start], initial=0))
        for row, other in np.argwhere(is_invalid)[:1] + np.array([row_start, column_start]):
            raise InvalidRowError(
                f"The distance from row {row} to row {other} is {matrix[row, other]:g}, but the "
                f"reverse is {matrix[other, row]:g}. Make X symmetric, for example with (X + X.T) "
                "/ 2."
            )

    def check_row_range(row_start: int) -> bool:
        is_exact = True
        for column_start in range(row_start, len(matrix), _SYMMETRY_TILE_SIZE):
            upper = matrix[
                row_start : row_start + _SYMMETRY_TILE_SIZE,
                column_start : column_start + _SYMMETRY_TILE_SIZE,
            ]
            lower = matrix[
                column_start : column_start + _SYMMETRY_TILE_SIZE,
                row_start : row_start + _SYMMETRY_TILE_SIZE,
            ].T
            if not np.array_equal(upper, lower):
                is_exact = False
                both_nan = np.isnan(upper) & np.isnan(lower)
                check_within_tolerance(
                    np.where(both_nan, 0, abs(upper - lower)), row_start, column_start
                )
        return is_exact

    diagonal = matrix.diagonal()
    row = int(diagonal.argmax())
    if not diagonal[row] <= tolerance * np.fmax.reduce(matrix[row], initial=0):
        raise InvalidRowError(
            f"Row {row} is at distance {diagonal[row]:g} from itself, where 0 is expected. If X "
            "contains similarities, convert them to distances, for example with 1 - X."
        )
    return (
        all(parallel_map(check_row_range, range(0, len(matrix), _SYMMETRY_TILE_SIZE)))
        and not diagonal[row]
    )


def check_not_distance_matrix(X: FloatArray) -> None:
    """Raise ValueError if X is square, symmetric and non-negative with a zero diagonal."""
    if X.shape[0] != X.shape[1] or X.diagonal().any() or not np.array_equal(X[0], X[:, 0]):
        return
    if X.min() >= 0 and X.any() and np.allclose(X, X.T, rtol=1e-7, atol=0):
        raise ValueError(
            "X is square, symmetric and zero on its diagonal, like a matrix of distances. If it is "
            "one, pass metric='precomputed'. If it contains observations, reorder its columns, "
            "for example with X[:, ::-1], which changes no distance."
        )
