"""Extract the table from a `RawTable`: name its columns, drop non-data rows and parse it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from covey._text import format_quoted_list, quote_text
from covey.table.reading.declarations import name_declarations
from covey.table.reading.errors import ReadError
from covey.table.reading.inference.columns import ColumnTypeInferrer
from covey.table.reading.layout.names import ROW_NAME_COLUMN, build_column_names, is_index_name
from covey.table.reading.layout.raw_table import NativeNumericColumn, RawTable, SkippedRows
from covey.table.reading.layout.summary_rows import find_leading_summary
from covey.table.reading.layout.trimming import (
    find_footer_rows,
    find_non_empty_columns,
    find_rows_to_drop,
)
from covey.table.reading.notes import Note, NoteCode
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import ReadResult


@dataclass(frozen=True)
class ColumnUsage:
    """Evidence for deciding on unnamed columns, as column indices. `|` merges two partitions."""

    non_empty: frozenset[int]  # Columns with a name or a value.
    with_decimals: frozenset[int]  # An unnamed first column with decimals is data, not row names.

    def __or__(self, other: ColumnUsage) -> ColumnUsage:
        return ColumnUsage(
            self.non_empty | other.non_empty, self.with_decimals | other.with_decimals
        )


def find_column_usage(raw_table: RawTable) -> ColumnUsage:
    """Find the non-empty columns, and whether an unnamed first one contains decimals."""
    non_empty = find_non_empty_columns(raw_table)
    with_decimals = []
    if non_empty and raw_table.header and is_index_name(raw_table.header[non_empty[0]]):
        first_column = raw_table.cells.to_series(non_empty[0]).cast(pl.String)
        with_decimals = (
            non_empty[:1] if first_column.str.contains(r"^ *-?[0-9]*[.,][0-9]+ *$").any() else []
        )
    return ColumnUsage(frozenset(non_empty), frozenset(with_decimals))


@dataclass(frozen=True)
class ColumnNames:
    """The resolved column names, and the columns that must stay text."""

    indices: dict[str, int]  # Column name -> column index in the raw table.
    text_columns: frozenset[str]
    row_names: str | None
    notes: tuple[str, ...]


def resolve_column_names(
    header: Sequence[str] | None, usage: ColumnUsage, options: ReadOptions
) -> ColumnNames:
    """Select and name the columns, and detect a leading column of row names."""
    used_indices = sorted(usage.non_empty)
    if not used_indices:
        raise ReadError("The table has no rows.")
    if not header:
        # Unnamed columns are identified by position, so an empty interior column must stay.
        used_indices = list(range(used_indices[0], used_indices[-1] + 1))
    cells = [header[index] if header else "" for index in used_indices]
    has_row_names = bool(header) and len(used_indices) > 1 and is_index_name(cells[0])
    if has_row_names := has_row_names and used_indices[0] not in usage.with_decimals:
        cells[0] = cells[0] or ROW_NAME_COLUMN
    names, notes = build_column_names(cells, options.names)
    text_columns = options.find_text_columns(names)
    if unknown_names := sorted(text_columns.difference(names)):
        message = (
            f"The table has no column {format_quoted_list(unknown_names)}, which `text` lists."
        )
        notes.append(Note(NoteCode.UNKNOWN_TEXT_COLUMN, message))
    if has_row_names:
        # Each pandas round trip through CSV adds another index column.
        text_columns.add(names[0])
        text_columns.update(name for name in names if is_index_name(name))
        message = (
            f"Took the unnamed first column for row names, and kept it as {quote_text(names[0])}."
        )
        notes.append(Note(NoteCode.ROW_NAMES, message))
    indices = dict(zip(names, used_indices, strict=True))
    return ColumnNames(
        indices, frozenset(text_columns), names[0] if has_row_names else None, tuple(notes)
    )


@dataclass(frozen=True)
class TrimmedTable:
    """The named columns and data rows of a `RawTable`, before type inference."""

    columns: list[pl.Series]  # Text, except for `native_columns`.
    native_columns: dict[str, NativeNumericColumn]
    get_raw_text: Callable[[], pl.DataFrame]
    locate_row: Callable[[int], str]
    skipped: SkippedRows
    get_text_mask: Callable[[], pl.DataFrame] | None

    def get_columns_with_raw_text(self, names: Collection[str]) -> list[pl.Series]:
        """Return the columns, with those in `names` as raw text even if parsed natively."""
        if not (names := self.native_columns.keys() & names):
            return self.columns
        pairs = zip(self.columns, self.get_raw_text(), strict=True)
        return [raw_column if column.name in names else column for column, raw_column in pairs]


def trim_table(
    raw_table: RawTable, column_names: ColumnNames, outer_rows: Collection[int]
) -> TrimmedTable:
    """Select the named columns and data rows. `outer_rows` lie above or below the table."""
    dropped_rows, skipped = find_rows_to_drop(raw_table, outer_rows)
    rows = pl.int_range(raw_table.cells.height, eager=True)
    data_rows = rows.filter(~rows.is_in(dropped_rows)) if dropped_rows else None
    # Capture only these members: a reference to `raw_table` would retain a second table.
    select, get_raw_text, locate_row = (
        partial(_select_cells, column_names, data_rows),
        raw_table.get_raw_text,
        raw_table.locate_row,
    )
    get_text_mask = raw_table.get_text_mask
    return TrimmedTable(
        select(raw_table.cells).get_columns(),
        {
            name: raw_table.native_columns[index]
            for name, index in column_names.indices.items()
            if index in raw_table.native_columns
        },
        lambda: select(get_raw_text()),
        lambda row: locate_row(row if data_rows is None else data_rows[row]),
        raw_table.skipped + skipped,
        None if get_text_mask is None else lambda: select(get_text_mask()),
    )


def _select_cells(
    column_names: ColumnNames, rows: pl.Series | None, cells: pl.DataFrame
) -> pl.DataFrame:
    """Return the `rows` of `cells` (all if None) in the columns of `column_names`, so named."""
    # Select by index, since polars treats a name such as "^a$" or "*" as a pattern.
    columns = cells.get_columns()
    table = pl.DataFrame([columns[index] for index in column_names.indices.values()])
    table = table if rows is None else table[rows]
    table.columns = list(column_names.indices)
    return table


def extract_table(raw_table: RawTable, name: str, options: ReadOptions) -> ReadResult:
    """Trim `raw_table` and parse its columns."""
    footer_rows, footer_notes = find_footer_rows(raw_table)
    leading_rows, leading_notes = find_leading_summary(raw_table)
    column_names = resolve_column_names(raw_table.header, find_column_usage(raw_table), options)
    trimmed = trim_table(raw_table, column_names, [*leading_rows, *footer_rows])
    if trimmed.columns[0].is_empty():
        raise ReadError("The table has no rows.")
    skipped = trimmed.skipped + SkippedRows(leading_notes + footer_notes)
    inferrer = ColumnTypeInferrer(
        options, raw_table.separator, lambda _, row: trimmed.locate_row(row)
    )
    parsed_columns = inferrer.parse_columns(
        trimmed.get_columns_with_raw_text(column_names.text_columns),
        trimmed.native_columns,
        column_names.text_columns,
    )
    return ReadResult(
        pl.DataFrame([parsed.values for parsed in parsed_columns]),
        name,
        (*skipped.format_notes(), *column_names.notes, *inferrer.format_notes()),
        trimmed.get_raw_text,
        has_header=raw_table.header is not None,
        row_names=column_names.row_names,
        ambiguous_dates=tuple(inferrer.ambiguous_dates),
        decimal=inferrer.decimal,
        is_parsed_from_text=True,
        get_text_mask=trimmed.get_text_mask,
        declarations=name_declarations(raw_table.declarations, column_names.indices),
    )
