"""Size limits that reject a file before its memory is allocated."""

import re

from covey.runtime.memory import get_available_bytes, require_memory
from covey.table.reading.errors import ReadError

MAX_COLUMNS = 200_000
MAX_DECOMPRESSED_BYTES = 4_000_000_000
MAX_SHEET_CELLS = 100_000_000
MAX_RECORD_BYTES = 64_000_000  # For one row of a streamed file.
MEMORY_CHECK_THRESHOLD_BYTES = 1 << 23  # Inputs up to this size skip the memory estimate.
STREAMING_HINT = "Save the table as Parquet, or as plain CSV in UTF-8, which can be read in pieces."
_CELL_END = re.compile(rb"[,;|\t\n]| +")
_SHEET_BYTES_PER_CELL = 80


def estimate_table_bytes(prefix: bytes, size: int) -> int:
    """Estimate the memory for `size` bytes of CSV: 8 per cell, but at least the text's size."""
    prefix = prefix[: 1 << 16]
    return round(size * max(8 * len(_CELL_END.findall(prefix)) / max(len(prefix), 1), 1))


def check_read_memory(n_bytes: float) -> None:
    """Raise MemoryError, with a hint to stream the file, unless `n_bytes` are available."""
    require_memory(n_bytes, "Reading this table whole", STREAMING_HINT)


def check_column_count(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ReadError(
            f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Are rows and columns swapped?"
        )


def check_decompressed_size(n_bytes: int) -> None:
    if n_bytes > MAX_DECOMPRESSED_BYTES:
        raise ReadError(
            f"The file unpacks to more than the limit of {MAX_DECOMPRESSED_BYTES / 1e9:g} GB. "
            + STREAMING_HINT
        )


def is_sheet_within_limits(n_rows: int, n_columns: int) -> bool:
    """Return whether a sheet of this shape fits both the cell limit and the available memory."""
    return n_rows * n_columns <= min(MAX_SHEET_CELLS, get_available_bytes() / _SHEET_BYTES_PER_CELL)


def check_sheet_size(n_rows: int, n_columns: int) -> None:
    """Raise if a sheet of this shape exceeds the cell limit or the available memory."""
    if n_rows * n_columns > MAX_SHEET_CELLS:
        raise ReadError(
            f"A sheet spans {n_rows:,} rows by {n_columns:,} columns, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete the cells far from the table, or save it as CSV."
        )
    check_read_memory(n_rows * n_columns * _SHEET_BYTES_PER_CELL)
