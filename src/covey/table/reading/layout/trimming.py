"""Find the rows and columns of a `RawTable` that are not part of its table."""

from collections.abc import Collection
from itertools import islice

import polars as pl

from covey.table.reading.layout.raw_table import RawTable, SkippedRows
from covey.table.reading.layout.records import (
    MAX_FOOTER_ROWS,
    MAX_SUMMARY_ROWS,
    build_footer_note,
    is_footer,
)
from covey.table.reading.layout.second_table import check_single_table
from covey.table.reading.layout.summary_rows import OtherPartitions, find_trailing_summary


def find_non_empty_columns(raw_table: RawTable) -> list[int]:
    """Return the columns with a name or a value, excluding margins and trailing separators."""
    return [
        index
        for index, column in enumerate(raw_table.cells)
        if (raw_table.header and raw_table.header[index]) or not _mark_blank_cells(column).all()
    ]


def find_rows_to_drop(
    raw_table: RawTable, outer_rows: Collection[int]
) -> tuple[list[int], SkippedRows]:
    """Return the blank rows, repeated headers and `outer_rows`, and counts for the notes.

    Raise ReadError if a row starts a second table.
    """
    cells, skipped, blank_rows = raw_table.cells, SkippedRows(), _find_blank_rows(raw_table)
    check_single_table(raw_table, blank_rows)
    dropped = {*blank_rows, *outer_rows}
    skipped.counts["empty row", ""] = len(dropped) - len(outer_rows)
    if raw_table.header and sum(map(bool, raw_table.header)) > 1:
        repeated_headers = _find_matching_rows(cells, raw_table.header)
        # A survey's checkbox columns contain their names, so a fully checked row equals the header.
        if repeated_headers and (
            len(repeated_headers) + len(blank_rows) == cells.height
            or any(column.filter(~_mark_blank_cells(column)).n_unique() > 1 for column in cells)
        ):
            skipped.counts["repeat", " of the header among the rows"] = len(repeated_headers)
            dropped.update(repeated_headers)
    return sorted(dropped), skipped


def find_footer_rows(
    raw_table: RawTable, earlier_partitions: OtherPartitions | None = None
) -> tuple[range, list[str]]:
    """Return the summary, footnote and blank rows below the table, and notes on them."""
    cells, blank_rows, notes = raw_table.cells, set(_find_blank_rows(raw_table)), []

    def find_last_non_blank_rows(end: int) -> list[int]:
        rows = (row for row in reversed(range(end)) if row not in blank_rows)
        return sorted(islice(rows, MAX_SUMMARY_ROWS))

    def find_content_end(end: int) -> int:
        return max(find_last_non_blank_rows(end), default=-1) + 1

    end = find_content_end(cells.height)
    if cells.width > 2 and cells.dtypes[0] == pl.String:
        for blank_row in sorted(blank_rows.intersection(range(end - MAX_FOOTER_ROWS, end))):
            tail = [raw_table.get_record(row) for row in range(blank_row + 1, end)]
            if all(record.n_non_empty <= 1 for record in tail) and is_footer(
                tail, follows_blank_line=True
            ):
                notes.append(build_footer_note(tail))
                end = blank_row
                break
    first_summary_row, summary_notes = find_trailing_summary(
        raw_table, find_last_non_blank_rows(end), earlier_partitions
    )
    end = find_content_end(end if first_summary_row is None else first_summary_row)
    return range(end, cells.height), notes + summary_notes


def _find_blank_rows(raw_table: RawTable) -> list[int]:
    """Return the indices of the all-blank rows. A row of missing-value tokens is not blank."""
    blank_rows = _find_matching_rows(raw_table.cells, None)
    if blank_rows and any(native.missing_token for native in raw_table.native_columns.values()):
        return _find_matching_rows(
            raw_table.get_raw_text(), None
        )  # NA,NA,NA parses as nulls, but is data.
    return blank_rows


def _mark_blank_cells(column: pl.Series) -> pl.Series:
    """Return a mask of the cells of `column` that are null or only whitespace."""
    if column.dtype != pl.String:
        return column.is_null()
    return (column.str.strip_chars() == "").fill_null(True)


def _find_matching_rows(cells: pl.DataFrame, expected: list[str] | None) -> list[int]:
    """Return the rows that equal `expected`, or are blank if it is None.

    Filters column by column, since the first column excludes nearly all rows.
    """
    rows = None
    for index in range(cells.width):
        column = cells.to_series(index) if rows is None else cells.to_series(index).gather(rows)
        if expected is None or not expected[index]:
            matches = _mark_blank_cells(column)
        elif column.dtype == pl.String:
            matches = column.str.strip_chars() == expected[index]
        else:
            return []
        rows = matches.arg_true() if rows is None else rows.filter(matches)
        if rows.is_empty():
            return []
    return [] if rows is None else rows.to_list()
