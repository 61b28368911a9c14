"""XLSX writer that stores a value natively if that is exact, and otherwise as text."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from sys import float_info
from typing import NamedTuple

import polars as pl
lazy from xlsxwriter import Workbook
lazy from xlsxwriter.exceptions import FileCreateError
lazy from xlsxwriter.worksheet import Worksheet

from covey.table.text import format_column
from covey.table.times import mask_infinite_dates

MAX_ROWS, MAX_COLUMNS = 1_048_575, 16_384
_MAX_TEXT_LENGTH = 32_767
_BATCH_CELLS, _MIN_BATCH_ROWS = 200_000, 512
_NUMBER_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[hh]:mm:ss",
}

type _CellValue = str | float | bool | date | time | timedelta | None


class WorksheetColumn(NamedTuple):
    """A cell is the first non-null exact value in `candidates`, or else `original` as text."""

    original: pl.Series
    candidates: Sequence[pl.Series]


class _ExactFloat(float):
    """XlsxWriter formats a number to 16 digits, but a float can need 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0")


def write_worksheet(columns: dict[str, WorksheetColumn], path: Path) -> None:
    """Write `columns` to a single-sheet workbook at `path`, with a bold, frozen header row."""
    options = {"constant_memory": True, "remove_timezone": True, "tmpdir": path.parent}
    try:
        with Workbook(path, options) as workbook:
            sheet = workbook.add_worksheet(path.stem)
            formats = {
                cell_type: workbook.add_format({"num_format": number_format})
                for cell_type, number_format in _NUMBER_FORMATS.items()
            }
            sheet.set_row(0, None, workbook.add_format({"bold": True}))
            sheet.freeze_panes(1, 0)
            for column, name in enumerate(columns):
                sheet.set_column(column, column, min(max(len(name) + 2, 12), 40))
                _write_text(sheet, 0, column, name)
            for row, cells in enumerate(_iterate_rows(list(columns.values())), 1):
                for column, cell in enumerate(cells):
                    if isinstance(cell, str):
                        _write_text(sheet, row, column, cell)
                    elif isinstance(cell, bool):
                        sheet.write_boolean(row, column, cell)
                    elif isinstance(cell, int | float):
                        sheet.write_number(row, column, _ExactFloat(cell))
                    elif cell is not None:
                        sheet.write_datetime(row, column, cell, formats[type(cell)])
    except FileCreateError as error:
        raise OSError(f"{path.name} could not be written: {error}") from error


def _iterate_rows(columns: Sequence[WorksheetColumn]) -> Iterator[tuple[_CellValue, ...]]:
    """Yield each row's cells: the first exact candidate of each column, or else its text."""
    batch_rows = max(_BATCH_CELLS // len(columns), _MIN_BATCH_ROWS)
    texts = [format_column(column.original) for column in columns]
    candidates = [list(map(_mask_inexact_values, column.candidates)) for column in columns]
    for start in range(0, len(texts[0]), batch_rows):
        rows = slice(start, start + batch_rows)
        batch = (
            _coalesce_candidates([*values, text], rows)
            for values, text in zip(candidates, texts, strict=True)
        )
        yield from zip(*batch, strict=True)


def _coalesce_candidates(candidates: Sequence[pl.Series], rows: slice) -> list[_CellValue]:
    """Return, for each of `rows`, the first non-null value in `candidates`."""
    cells: list[_CellValue] = candidates[0][rows].to_list()
    for candidate in candidates[1:]:
        if None in cells:
            pairs = zip(cells, candidate[rows].to_list(), strict=True)
            cells = [fallback if cell is None else cell for cell, fallback in pairs]
    return cells


def _mask_inexact_values(values: pl.Series) -> pl.Series:
    """Replace with null whatever a worksheet would round or reject."""
    values, dtype = mask_infinite_dates(values.alias("")), values.dtype
    if dtype == pl.Boolean:
        return values
    if dtype.is_float():
        is_exact = values.is_finite()
    elif dtype.is_numeric():
        text, values = values.cast(pl.String), values.cast(pl.Float64)
        digits = text.str.replace(r"(\.[0-9]*?)0*$", "$1").str.replace_all(r"^[-0.]+|\.", "")
        is_exact = digits.str.len_bytes() <= float_info.dig
    elif dtype.is_temporal() and getattr(dtype, "time_zone", None) in (None, "UTC"):
        is_exact = _mark_exact_times(values)
    else:
        return pl.Series(dtype=pl.Null).extend_constant(None, len(values))
    return pl.select(pl.when(is_exact).then(values)).to_series()


def _mark_exact_times(values: pl.Series) -> pl.Series:
    """Return a mask that is true where a worksheet stores the temporal `values` exactly.

    That requires whole milliseconds, years 1901 to 9999, and non-negative durations.
    """
    if values.dtype == pl.Date:
        return values.is_between(date(1901, 1, 1), date.max)
    ticks = values.to_physical()
    ticks_per_millisecond = {"ms": 1, "us": 1000}.get(getattr(values.dtype, "time_unit", ""), 10**6)
    is_exact = ticks % ticks_per_millisecond == 0
    if values.dtype == pl.Datetime:
        return is_exact & _mark_exact_times(values.dt.date())
    return is_exact & (ticks >= 0) & (ticks // ticks_per_millisecond < 10**14)


def _write_text(sheet: Worksheet, row: int, column: int, text: str) -> None:
    """Write `text` to a cell literally, never as a formula or markup. Raise if it is too long."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise ValueError(
            f"Column {column + 1} has a cell of {len(text):,} characters on line {row + 1}, and a "
            f"worksheet's cells hold {_MAX_TEXT_LENGTH:,}. Choose the csv or parquet format."
        )
    # XlsxWriter passes a string of this shape through as rich-text markup.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)  # `write` would create formulas and links.
