"""Read NumPy's NPY format."""

import sys
from io import BytesIO
from tokenize import TokenError

import numpy as np
import polars as pl

from covey.table.reading import limits
from covey.table.reading.errors import ReadError, format_cause
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import ReadResult
from covey.table.reading.stored import build_stored_result
from covey.table.times import convert_to_microseconds

_BLOCK_ELEMENTS, _MIN_BLOCK_ROWS = 1 << 15, 64
_FIRST_SURROGATE = 0xD800


def read_npy(data: bytes, name: str, options: ReadOptions) -> ReadResult:
    """Read a 1-D, 2-D or structured array from `data`. `name` is the file name."""
    try:
        array = np.load(BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError) as error:
        raise ReadError(
            f"The NPY file is broken, or holds objects ({format_cause(error)})."
        ) from None
    fields = array.dtype.names
    if array.ndim not in ((1,) if fields else (1, 2)):
        raise ReadError(f"The array has shape {array.shape}, but a table has rows and columns.")
    if fields:
        columns = {field: array[field] for field in fields}
    else:
        matrix = array[:, None] if array.ndim == 1 else array
        limits.check_column_count(matrix.shape[1])
        columns = {
            f"column_{index + 1}": column
            for index, column in enumerate(_transpose_in_blocks(matrix))
        }
    stored = pl.DataFrame([_to_series(*column) for column in columns.items()])
    return build_stored_result(stored, name, options, has_header=bool(fields))


def _transpose_in_blocks(matrix: np.ndarray) -> np.ndarray:
    """Transpose `matrix` in cache-sized blocks. Copying by column would scan all rows each time."""
    if matrix.flags.f_contiguous:
        return matrix.T
    columns = np.empty(matrix.shape[::-1], matrix.dtype)
    block_rows = max(_BLOCK_ELEMENTS // matrix.shape[1], _MIN_BLOCK_ROWS)
    for start in range(0, len(matrix), block_rows):
        columns[:, start : start + block_rows] = matrix[start : start + block_rows].T
    return columns


def _to_series(name: str, column: np.ndarray) -> pl.Series:
    """Convert a 1-D array to a Series, or raise ReadError if its dtype is unsupported."""
    dtype = column.dtype.newbyteorder("=")
    if dtype.kind not in "biufUSM" or column.ndim != 1:
        raise ReadError(f"The array holds {dtype}, not real numbers, booleans, dates or text.")
    if dtype.kind == "S":
        return pl.Series(name, np.strings.decode(column, "utf-8", "replace"))
    if dtype.kind == "U":
        code_points = np.ascontiguousarray(column, dtype).view(np.uint32)
        if np.any((code_points > sys.maxunicode) | (code_points >> 11 == _FIRST_SURROGATE >> 11)):
            raise ReadError("The NPY file is broken: its text is not Unicode.")
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        dtype = np.dtype(np.float64)
    elif dtype.kind == "M" and dtype != "M8[D]":
        return pl.Series(name, convert_to_microseconds(column))
    return pl.Series(name, np.ascontiguousarray(column, dtype))
