"""Detect the header of a second table among a table's rows."""

import polars as pl

from covey.table.reading.errors import ReadError
from covey.table.reading.layout.raw_table import RawTable

_MAX_TITLE_ROWS = 3
_MAX_PREFILTER_COLUMNS = 4


def check_single_table(raw_table: RawTable, blank_rows: list[int]) -> None:
    """Raise ReadError on a second header: one that follows a blank row, or reuses the names.

    The latter results from concatenating two files whose columns are in different orders.
    """
    literal_columns = [
        raw_table.cells.to_series(index) for index in raw_table.column_types.literal_columns
    ]
    if (
        not raw_table.header
        or len(literal_columns) < 2
        or any(column.dtype != pl.String for column in literal_columns)
    ):
        return
    literal_columns = literal_columns[:_MAX_PREFILTER_COLUMNS]
    blank_indices = pl.Series(blank_rows, dtype=pl.get_index_type())
    rows_after_blank = [blank_indices + distance for distance in range(1, _MAX_TITLE_ROWS + 2)]
    names = set(filter(None, raw_table.header))
    rows = pl.concat(
        [*rows_after_blank, *(column.is_in(list(names)).arg_true() for column in literal_columns)]
    )
    rows = rows.filter(rows < raw_table.cells.height - 1).unique().sort()
    for column in literal_columns:
        rows = rows.filter(column.gather(rows).str.contains(r"\p{L}"))
    for row in rows:
        record = raw_table.get_record(row)
        if record.cells == raw_table.header or not raw_table.column_types.is_complete_header(
            record
        ):
            continue
        is_separated = row > 0 and raw_table.get_record(row - 1).n_non_empty <= 1
        if is_separated or sum(cell in names for cell in record.cells) > 1:
            raise ReadError(
                f"{raw_table.locate_row(row)} ({record.preview}) starts a second table. Keep one "
                "table to a file or sheet, or set `header` to that line to read from there.",
                option="header",
            )
