"""Transposition of rows into tiles with one row per SIMD lane, for the prefilter."""

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.permute import repeat_vector, transpose_vectors
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    convert,
    fma,
    get_elements_per_prefetch,
    increment_opaque,
    load_partial,
    prefetch,
    splat,
    store,
)

TILE_ROWS = 2 * LANES
_NARROW_COLUMNS = 4


@kernel(inner="inline")
def prefetch_rows(
    values: FloatArray, row_indices: IntArray, prefetch_range: tuple[int, int], column: int
) -> None:
    """Prefetch `column` of a range of `row_indices`, to overlap loads with arithmetic."""
    index, stop = prefetch_range
    while index < stop:
        prefetch(values, row_indices[np.uint64(index)] * values.shape[1] + column)
        index = increment_opaque(index)


@kernel(inner="inline")
def _store_columns(
    tile: FloatArray, offset: int, row_vectors: tuple[Vector, ...], count: int
) -> Vector:
    """Store the first `count` columns of `row_vectors` in `tile`, and return their sum of squares.

    LLVM eliminates the shuffles of the remaining columns.
    """
    columns, sum_of_squares = transpose_vectors(row_vectors), splat(np.float32(0))
    for column in range(count):
        store(tile, offset + column * TILE_ROWS, columns[0])
        sum_of_squares = fma(columns[0], columns[0], sum_of_squares)
        columns = columns[1:] + columns[:1]  # A variable index would compile to a jump table.
    return sum_of_squares


@kernel(inner="inline")
def pack_tile(
    values: FloatArray,
    origin: FloatArray | None,
    scale: float,
    row_indices: IntArray,
    first: int,
    prefetch_range: tuple[int, int],
    tile: FloatArray,
) -> tuple[Vector, Vector]:
    """Write `tile`, (n_columns, TILE_ROWS), from `row_indices[first:]`, padded with the last row.

    Returns the squared row norms of each half of the tile. They are meaningless for quantized rows.
    """
    n_columns, last = values.shape[1], len(row_indices) - 1
    scale_vector, zero = convert(splat(scale), values.dtype), splat(np.float32(0))
    squared_norm = other_squared_norm = zero
    for column in range(0, n_columns, LANES):
        if column % get_elements_per_prefetch(values) == 0:
            prefetch_rows(values, row_indices, prefetch_range, column)
        width = n_columns - column
        if origin is not None:
            shift = -load_partial(origin, column, width) * scale_vector
        for half in range(0, TILE_ROWS, LANES):
            row_vectors = repeat_vector(zero)
            for lane in range(LANES):
                row = row_indices[np.uint64(min(first + half + lane, last))]
                row_values = load_partial(values, row * n_columns + column, width)
                if origin is not None:
                    row_values = fma(
                        row_values, scale_vector, shift
                    )  # Scaling by a power of two is exact.
                row_vectors = row_vectors[1:] + (convert(row_values, np.float32),)  # noqa: RUF005
            if width <= _NARROW_COLUMNS:
                squared_norm += _store_columns(
                    tile, column * TILE_ROWS + half, row_vectors, _NARROW_COLUMNS
                )
            else:
                squared_norm += _store_columns(tile, column * TILE_ROWS + half, row_vectors, LANES)
            squared_norm, other_squared_norm = other_squared_norm, squared_norm
    return squared_norm, other_squared_norm
