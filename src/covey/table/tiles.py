"""Processes separate column arrays as cache-sized tiles, which keeps the call count low."""

from collections.abc import Callable, Sequence
from itertools import chain, starmap

import numpy as np

from covey.runtime.arrays import Array, FloatArray
from covey.runtime.slices import split_by_length, split_rows
from covey.runtime.threads import parallel_map

_TILE_ELEMENTS = 1 << 17
_TILE_COLUMNS = 64
_MIN_BATCH_COUNT, _MAX_TILES_PER_BATCH = 16, 8


def map_tiles[Result](
    n_rows: int, n_columns: int, function: Callable[[slice, slice], Result]
) -> list[list[Result]]:
    """Return `function(row_slice, column_slice)` for each tile, indexed by column slice first."""
    row_slices = split_rows(n_rows, min(n_columns, _TILE_COLUMNS), _TILE_ELEMENTS)
    column_slices = split_by_length(n_columns, _TILE_COLUMNS)
    tiles = [
        (row_slice, column_slice) for row_slice in row_slices for column_slice in column_slices
    ]
    if len(tiles) == 1:
        return [[function(*tiles[0])]]
    # Threads that filled neighboring tiles of a new array would both zero the same huge page.
    batch_size = min(-(-len(tiles) // _MIN_BATCH_COUNT), _MAX_TILES_PER_BATCH)
    batches = [tiles[batch] for batch in split_by_length(len(tiles), batch_size)]
    results = list(chain(*parallel_map(lambda batch: list(starmap(function, batch)), batches)))
    return [
        results[column_slice :: len(column_slices)] for column_slice in range(len(column_slices))
    ]


def gather_tile(columns: Sequence[Array], row_slice: slice, column_slice: slice) -> FloatArray:
    """Return a tile: a float64 copy of shape (n_columns, n_rows)."""
    return np.array([column[row_slice] for column in columns[column_slice]], np.float64)


def stack_columns(columns: Sequence[Array], matrix: Array | None = None) -> FloatArray:
    """Stack `columns` into a C-ordered matrix by tiles, to avoid a cache miss per element.

    `matrix` may hold the same columns already, and the result may then be a view of it.
    """
    if matrix is not None and matrix.flags.c_contiguous:
        return np.ascontiguousarray(matrix, np.float64)
    values = np.empty((len(columns[0]), len(columns)))

    def fill_tile(row_slice: slice, column_slice: slice) -> None:
        values[row_slice, column_slice] = gather_tile(columns, row_slice, column_slice).T

    map_tiles(*values.shape, fill_tile)
    return values
