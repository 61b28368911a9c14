"""Read delimited text into a `RawTable`.

A regular file is parsed directly by polars. Any other is first rewritten, record by record, as
regular TSV; that pass also finds the line number of an error.
"""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from io import BytesIO, TextIOWrapper
from itertools import islice

import numpy as np
import polars as pl

from covey._text import format_count
from covey.table.reading import limits
from covey.table.reading.csv.dialect import detect_separator, find_modal_width, parse_records
from covey.table.reading.csv.fast_path import RegularCsv, infer_native_format
from covey.table.reading.csv.line_breaks import restore_line_breaks
from covey.table.reading.errors import RaggedRowError, ReadError
from covey.table.reading.layout.detection import TableLayout, detect_layout
from covey.table.reading.layout.raw_table import NativeNumericColumn, RawTable, SkippedRows
from covey.table.reading.layout.records import (
    MAX_FOOTER_ROWS,
    MAX_SUMMARY_ROWS,
    RawRecord,
    build_footer_note,
    collapse_blank_records,
    is_footer,
    is_ragged_comment,
    sample_first_records,
)
from covey.table.reading.options import WHITESPACE_SEPARATOR, ReadOptions

_NO_SEPARATOR = "\x1f"  # ASCII's unit separator, so that no line is split.
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\n])"?[,;\t]*\n')
_MARKUP = re.compile(rb"\s*<(?:!doctype|html|\?xml|table)\b", re.IGNORECASE)
_COMMON_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe"}


@dataclass(frozen=True)
class CsvDialect:
    """The separator and layout of a file, detected from its prefix."""

    separator: str
    layout: TableLayout
    normalize: Callable[[bytes], bytes] | None  # Introduces `separator`, preserving the lines.


@dataclass(frozen=True)
class _CsvText:
    """Complete records from `first_line` on. The file has `n_lines_before` lines before `data`."""

    data: bytes
    separator: str
    first_line: int
    n_lines_before: int

    def iterate_records(self) -> Iterator[RawRecord]:
        return parse_records(self.data, self.separator, self.first_line, self.n_lines_before)


def read_csv(data: bytes, options: ReadOptions) -> RawTable:
    """Detect the dialect of the UTF-8 text `data`, and read its rows."""
    original, data = data, normalize_line_endings(data)
    try:
        dialect = detect_dialect(data, options)
        raw_table = read_rows(data, original, dialect, options)
    except RaggedRowError as error:
        if (separator := _find_working_separator(data, original, options)) is None:
            raise
        message = f"{str(error).removesuffix('.')}, or set `separator` to {separator}."
        raise ReadError(message, option="separator") from None
    return replace(raw_table, skipped=SkippedRows(dialect.layout.notes) + raw_table.skipped)


def _find_working_separator(data: bytes, original: bytes, options: ReadOptions) -> str | None:
    """Return the name of a separator that splits every row into the same columns, or None."""
    for separator, name in _COMMON_SEPARATORS.items():
        candidate = replace(options, separator=separator)
        with suppress(ReadError):
            if (dialect := detect_dialect(data, candidate)).layout.width > 1:
                read_rows(data, original, dialect, candidate)
                return name
    return None


def normalize_line_endings(data: bytes) -> bytes:
    """Convert line endings to LF, and remove byte-order marks and a trailing Ctrl-Z."""
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
        data = data.replace(b"\r", b"\n") if b"\r" in data else data
    # Concatenated files contain interior byte-order marks, and on Windows end with Ctrl-Z.
    if BOM_UTF8[:1] in data:
        data = data.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
    return data.removesuffix(b"\x1a")


def detect_dialect(data: bytes, options: ReadOptions) -> CsvDialect:
    """Detect the separator and layout that `options` leaves unset. Reject HTML and XML."""
    if _MARKUP.match(data):
        raise ReadError("The file is HTML or XML, not a table. Save it as CSV, XLSX or Parquet.")
    separator, first_line, normalize = options.separator, options.header_line or 1, None
    if declared := _SEPARATOR_LINE.match(data):
        separator, first_line = separator or declared[1].decode(), max(first_line, 2)
    if separator is None:
        separator, normalize = _detect_separator_and_normalizer(data, first_line)
    sample = sample_first_records(
        parse_records(normalize(data) if normalize else data, separator, first_line)
    )
    rows = [record for record in sample if not record.is_blank]
    width = find_modal_width(
        [row.cells for row in rows if not row.is_comment] or [row.cells for row in rows]
    )
    return CsvDialect(separator, detect_layout(sample, width, options), normalize)


def read_rows(
    data: bytes,
    original: bytes,
    dialect: CsvDialect,
    options: ReadOptions,
    n_lines_before: int = 0,
    is_last: bool = True,
) -> RawTable:
    """Read the rows of a file, or of a partition that follows `n_lines_before` lines.

    `data` is `original` with normalized line endings. A footer is accepted only if `is_last`.
    """
    layout, skipped = dialect.layout, SkippedRows()
    text = _CsvText(
        dialect.normalize(data) if dialect.normalize else data,
        dialect.separator,
        max(layout.first_line, n_lines_before + 1),
        n_lines_before,
    )
    native_columns = _infer_native_columns(
        sample_first_records(text.iterate_records()), layout, options
    )
    if not (parsed := _try_read_directly(text, layout.width, native_columns)):
        rewritten = RegularCsv(
            _rewrite_as_tsv(text, layout, skipped, is_last), "\t", 0, layout.width
        )
        parsed = rewritten, rewritten.read(native_columns)
    regular_csv, cells = parsed
    native_columns = {
        index: native
        for index, native in native_columns.items()
        if cells.to_series(index).dtype != pl.String
    }

    def iterate_records() -> Iterator[RawRecord]:
        return (
            record
            for record in text.iterate_records()
            if not is_ragged_comment(record, layout.width)
        )

    def locate_row(row: int) -> str:
        return f"Line {next(islice(iterate_records(), row, None)).line:,}"

    get_raw_text = cache(lambda: regular_csv.parse({})) if native_columns else lambda: cells
    raw_table = RawTable(
        cells,
        layout.header,
        layout.column_types,
        get_raw_text,
        locate_row,
        dialect.separator,
        skipped,
        native_columns,
        declarations=layout.declarations,
    )
    return restore_line_breaks(raw_table, original, iterate_records, n_lines_before)


def _detect_separator_and_normalizer(
    data: bytes, first_line: int
) -> tuple[str, Callable[[bytes], bytes] | None]:
    """Return the separator, and the function, if any, that must be applied to the text first."""
    separator, score = detect_separator(data, first_line)
    prefix = data if len(data) < 1 << 20 else data[: 1 << 20].rpartition(b"\n")[0]
    if separator is None and data.startswith(b'"') and data[:4096].count(b'"\n"') > 1:
        # A spreadsheet that opened a file as one column saves each line as one quoted cell.
        inner_separator, inner_score = detect_separator(_unquote_lines(prefix), first_line)
        if inner_separator not in (None, WHITESPACE_SEPARATOR) and inner_score == 1:
            return inner_separator, _unquote_lines
    if separator in (None, WHITESPACE_SEPARATOR) and score < 1:
        # Aligned columns whose names or cells have single spaces inside them.
        inner_separator, inner_score = detect_separator(
            _replace_space_runs_with_tabs(prefix), first_line
        )
        if inner_separator == "\t" and inner_score > score:
            return inner_separator, _replace_space_runs_with_tabs
    return separator or _NO_SEPARATOR, None


def _unquote_lines(data: bytes) -> bytes:
    """Remove the quotes that enclose a whole line of `data`, and unescape doubled quotes."""
    return re.sub(rb'(?m)^"(.*)"$', rb"\1", data).replace(b'""', b'"')


def _replace_space_runs_with_tabs(data: bytes) -> bytes:
    """Strip each line of `data`, and replace each run of two or more spaces or tabs with a tab."""
    return re.sub(rb"[ \t]{2,}", b"\t", b"\n".join(map(bytes.strip, data.split(b"\n"))))


def _infer_native_columns(
    rows: Sequence[RawRecord], layout: TableLayout, options: ReadOptions
) -> dict[int, NativeNumericColumn]:
    """Return, by index, the columns that polars may parse as numbers, based on sample `rows`."""
    full_rows = [
        record.cells for record in rows if len(record.cells) == layout.width and not record.is_blank
    ]
    # The last rows may be totals or means, which must not turn an integer column into floats.
    columns = zip(*(full_rows[:-MAX_SUMMARY_ROWS] or full_rows[:1]), strict=True)
    native_columns = {
        index: native
        for index, column in enumerate(columns)
        if (native := infer_native_format(column))
    }
    if layout.header and not layout.header[0]:
        native_columns.pop(0, None)  # Row names.
    # A `date_format` such as %Y%m%d may apply to integer columns.
    return {
        index: native
        for index, native in native_columns.items()
        if native.decimal or not options.date_format
    }


def _try_read_directly(
    text: _CsvText, width: int, native_columns: dict[int, NativeNumericColumn]
) -> tuple[RegularCsv, pl.DataFrame] | None:
    """Parse `text` without rewriting it. Return None if its quoting or row widths are irregular."""
    # Collapsing spaces would also change quoted cells.
    if not text.separator.isascii() or (
        text.separator == WHITESPACE_SEPARATOR and b'"' in text.data
    ):
        return None
    single_spaced = (
        _collapse_spaces(text.data) if text.separator == WHITESPACE_SEPARATOR else text.data
    )
    n_lines_above = text.first_line - 1 - text.n_lines_before
    regular_csv = RegularCsv(single_spaced, text.separator, n_lines_above, width)
    with suppress(pl.exceptions.PolarsError):
        if regular_csv.has_valid_quoting() and regular_csv.has_full_rows(
            cells := regular_csv.read(native_columns)
        ):
            return regular_csv, cells
    return None


def _collapse_spaces(data: bytes) -> bytes:
    """Leave one space between aligned cells, and none at either end of a line."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    is_redundant = codes == ord(" ")
    is_redundant[1:] &= (codes[:-1] == ord(" ")) | (codes[:-1] == ord("\n"))
    return codes[~is_redundant].tobytes().replace(b" \n", b"\n").removesuffix(b" ")


def _rewrite_as_tsv(
    text: _CsvText, layout: TableLayout, skipped: SkippedRows, is_last: bool
) -> bytes:
    """Return the rows as regular TSV, and record the comment and footer lines in `skipped`.

    Raise ReadError on a ragged row, unless it starts a footer and `is_last` is true.
    """
    width = layout.width
    # A row may omit the unnamed columns that trailing separators add to the header.
    min_width = width
    while layout.header and min_width > 1 and not layout.header[min_width - 1]:
        min_width -= 1
    output = TextIOWrapper(BytesIO(), "utf-8", newline="")
    write_row = csv.writer(output, delimiter="\t", lineterminator="\n").writerow
    remaining, previous = text.iterate_records(), None
    for record in remaining:
        cells = record.cells
        if len(cells) == width:
            write_row(cells)
        elif is_ragged_comment(record, width):
            skipped.counts["comment line", " among the rows"] += 1
        elif record.is_blank or (len(cells) >= min_width and not "".join(cells[width:]).strip()):
            write_row(cells[:width] + [""] * (width - len(cells)))
        else:
            limits.check_column_count(len(cells))
            tail = [record, *islice(collapse_blank_records(remaining), MAX_FOOTER_ROWS)]
            follows_blank_line = previous is not None and previous.is_blank
            if (
                not is_last
                or len(tail) > MAX_FOOTER_ROWS
                or not is_footer(tail, follows_blank_line)
            ):
                raise _build_ragged_row_error(record, width)
            skipped.messages.append(build_footer_note(tail))
        previous = record
    return output.detach().getvalue()


def _build_ragged_row_error(record: RawRecord, width: int) -> ReadError:
    return RaggedRowError(
        f"Line {record.line:,} ({record.preview}) has {format_count(len(record.cells), 'cell')}, "
        f"but the table has {format_count(width, 'column')}. Correct that line."
    )
