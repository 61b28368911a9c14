"""Read a worksheet into a `RawTable` of text, so that the CSV inference applies to it too."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import fastexcel
import numpy as np
import polars as pl

from covey._text import format_quoted_list, quote_text
from covey.table.reading.errors import ReadError, format_cause
from covey.table.reading.excel_xml import (
    MergedRange,
    check_formula_values,
    check_sheet_extents,
    find_duration_cells,
    find_vertical_merges,
)
from covey.table.reading.inference.patterns import AMBIGUOUS_NUMBER_PATTERN
from covey.table.reading.layout.detection import detect_layout
from covey.table.reading.layout.raw_table import RawTable, SkippedRows
from covey.table.reading.layout.records import RawRecord, sample_first_records
from covey.table.reading.options import ReadOptions
from covey.table.times import format_durations

_DATA_SHEET_SIZE_RATIO = 5  # A sheet with this many times the cells of every other is the data.


def read_workbook(data: bytes, options: ReadOptions) -> RawTable:
    """Read `options.sheet`, or else the only data sheet, from the workbook `data`."""
    if is_zipped := data.startswith(b"PK"):
        check_sheet_extents(data)
    try:
        book = fastexcel.read_excel(data)
        name, formatted, notes = _select_sheet(book, options.sheet)
        numbers = _load_sheet(book, name, "float")
        first_column = numbers.selected_columns[0].absolute_index if numbers.width else 0
        exact = _restore_precision(formatted, numbers.to_polars())
        if is_zipped and (duration_cells := find_duration_cells(data, name)):
            durations = _load_sheet(book, name, "duration").to_polars()
            exact = _replace_durations(exact, durations, duration_cells, first_column)
        cells = _disambiguate_numeric_cells(exact, book, name, options)
    except fastexcel.FastExcelError as error:
        raise ReadError(
            f"The workbook is broken or has a password ({format_cause(error)})."
        ) from None

    # A merged range stores its value in the top-left cell, and leaves the others empty.
    has_blanks = any(column.has_nulls() for column in exact)
    merges = find_vertical_merges(data, name) if is_zipped and has_blanks else set()
    if merges:
        formatted, exact, cells = (
            _fill_merged_cells(frame, merges, first_column) for frame in (formatted, exact, cells)
        )
        notes.append("Gave each row of a merged cell that cell's value.")

    def iterate_records() -> Iterator[RawRecord]:
        start_line = options.header_line or 1
        for line, row in enumerate(exact.slice(start_line - 1).iter_rows(), start_line):
            yield RawRecord(line, [cell or "" for cell in row])

    layout = detect_layout(sample_first_records(iterate_records()), exact.width, options)
    first_line = layout.first_line
    top_row_number = first_line - (layout.header is not None)
    if is_zipped and (total_rows := check_formula_values(data, name, top_row_number)):
        is_total = pl.int_range(exact.height, eager=True).is_in(total_rows)
        formatted, exact, cells = (
            pl.DataFrame([column.set(is_total, None) for column in frame])
            for frame in (formatted, exact, cells)
        )
        notes.append("Skipped column totals below the table, whose formulas have no saved value.")

    @cache
    def get_text_mask() -> pl.DataFrame:
        return _fill_merged_cells(_find_text_cells(data, name), merges, first_column).slice(
            first_line - 1
        )

    def get_raw_text() -> pl.DataFrame:
        """Return the raw text. Text cells that resemble a datetime or number are unchanged."""
        if exact.equals(formatted):
            return exact.slice(first_line - 1)
        columns = zip(
            formatted.slice(first_line - 1),
            get_text_mask(),
            exact.slice(first_line - 1),
            strict=True,
        )
        return pl.DataFrame([text.zip_with(is_text, cell) for text, is_text, cell in columns])

    return RawTable(
        cells.slice(first_line - 1),
        layout.header,
        layout.column_types,
        get_raw_text,
        lambda row: f"Row {first_line + row:,} of sheet {quote_text(name)}",
        None,
        SkippedRows(notes + layout.notes),
        get_text_mask=get_text_mask,
        declarations=layout.declarations,
    )


def _find_text_cells(data: bytes, name: str) -> pl.DataFrame:
    """Return true for text and blanks: the cells that convert to neither boolean nor duration."""
    book = fastexcel.read_excel(data)
    booleans = _load_sheet(book, name, "boolean").to_polars()
    durations = _load_sheet(book, name, "duration").to_polars()
    pairs = zip(booleans, durations, strict=True)
    return pl.DataFrame([boolean.is_null() & duration.is_null() for boolean, duration in pairs])


def _replace_durations(
    cells: pl.DataFrame, durations: pl.DataFrame, rows: dict[int, list[int]], first_column: int
) -> pl.DataFrame:
    """Format the cells in `rows` as durations: fastexcel reads 30 hours as 1900-01-01 06:00."""
    columns, row_indices = cells.get_columns(), pl.int_range(cells.height, eager=True)
    for index, duration in enumerate(durations):
        if duration_rows := rows.get(first_column + index):
            is_duration = row_indices.is_in(duration_rows) & duration.is_not_null()
            columns[index] = format_durations(duration).zip_with(is_duration, columns[index])
    return pl.DataFrame(columns)


def _load_sheet(
    book: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType
) -> fastexcel.ExcelSheet:
    """Load the sheet `name` from its first row, without a header, with all columns as `dtype`."""
    # Without skip_rows=0, leading empty rows are dropped, which shifts the row numbers.
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _select_sheet(
    book: fastexcel.ExcelReader, requested_sheet: str | int | None
) -> tuple[str, pl.DataFrame, list[str]]:
    """Return the name and text of `requested_sheet`, or of the dominant sheet, and notes."""
    names = book.sheet_names
    if requested_sheet is not None:
        # Names take precedence over positions, so that a sheet named "2" can be selected.
        choices = {str(index + 1): name for index, name in enumerate(names)}
        choices |= {name.casefold(): name for name in names}
        if (name := choices.get(str(requested_sheet).casefold())) is None:
            raise ReadError(
                f"There is no sheet {requested_sheet!r}. Set `sheet` to one of "
                f"{format_quoted_list(names, 20)}.",
                option="sheet",
            )
        return name, _load_sheet(book, name, "string").to_polars(), []

    sheets = [_load_sheet(book, name, "string") for name in names]
    sheets = [sheet for sheet in sheets if sheet.width and sheet.height]
    sheets = [sheet for sheet in sheets if sheet.visible == "visible"] or sheets
    if not sheets:
        raise ReadError("The workbook is empty.")
    frames = {sheet.name: sheet.to_polars() for sheet in sheets}
    sizes = {name: sum(frame.count().row(0)) for name, frame in frames.items()}
    tables = [name for name, frame in frames.items() if min(frame.shape) > 1] or list(frames)
    name = max(tables, key=sizes.__getitem__)
    if any(
        _DATA_SHEET_SIZE_RATIO * sizes[other] > sizes[name] for other in tables if other != name
    ):
        raise ReadError(
            "The workbook has several tables. Set `sheet` to one of "
            f"{format_quoted_list(tables, 20)}.",
            option="sheet",
        )
    others = [other for other in frames if other != name]
    note = (
        f"Read sheet {quote_text(name)}. "
        f"To read {format_quoted_list(others or [''])} instead, set `sheet`."
    )
    return name, frames[name], [note] if others else []


def _fill_merged_cells(
    cells: pl.DataFrame, merges: set[MergedRange], first_column: int
) -> pl.DataFrame:
    """Copy the top value of each of `merges` to its other rows."""
    source_rows: dict[int, np.ndarray] = defaultdict(lambda: np.arange(cells.height))
    for column, rows in merges:
        source_rows[column - first_column][rows.start : rows.stop] = rows.start
    columns = enumerate(cells)
    return pl.DataFrame(
        [
            series.gather(source_rows[index]) if index in source_rows else series
            for index, series in columns
        ]
    )


def _restore_precision(formatted: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Undo fastexcel's formatting: nine decimals and no exponent, and midnight on dates."""
    columns = []
    for text, number in zip(formatted, numbers, strict=True):
        is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        is_rounded &= number.is_finite().fill_null(False)
        # A long id stored as text is almost never the exact decimal expansion of a float.
        for row in (number.abs() >= 2.0**63).arg_true():
            if text[row] == f"{number[row]:.0f}":
                is_rounded[row] = True
        exact = number.cast(pl.String).zip_with(is_rounded, text) if is_rounded.any() else text
        if exact.str.contains(":", literal=True).any():
            exact = exact.str.replace(r"^1899-12-31 |^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
        columns.append(exact.alias(text.name))
    return pl.DataFrame(columns)


def _disambiguate_numeric_cells(
    cells: pl.DataFrame, book: fastexcel.ExcelReader, name: str, options: ReadOptions
) -> pl.DataFrame:
    """Format the number 1.234 as 1.2340 if decimal commas in text cells make it ambiguous."""
    decimal_comma_pattern = r"[0-9],[0-9]|[0-9]\.[0-9]{3}\.[0-9]"
    expects_comma = "," in (options.decimal, options.usual_decimal)
    if not expects_comma and not any(
        column.str.contains(decimal_comma_pattern).any() for column in cells
    ):
        return cells
    # With a boolean dtype, fastexcel converts numbers and leaves text null.
    booleans = _load_sheet(book, name, "boolean").to_polars()
    return pl.DataFrame(
        [
            (text + "0").zip_with(
                boolean.is_not_null()
                & text.str.contains(f"^-?{AMBIGUOUS_NUMBER_PATTERN}$").fill_null(False),
                text,
            )
            for text, boolean in zip(cells, booleans, strict=True)
        ]
    )
