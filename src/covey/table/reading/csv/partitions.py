"""Split a CSV file into byte ranges of complete records, and read each as a partition."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from covey.table.reading import files, limits
from covey.table.reading.csv.decoding import transcode_to_utf8
from covey.table.reading.csv.reader import (
    CsvDialect,
    detect_dialect,
    normalize_line_endings,
    read_rows,
)
from covey.table.reading.declarations import name_declarations
from covey.table.reading.errors import ReadError, prefix_errors
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.inference.notation import ColumnNotation
from covey.table.reading.inference.parsing import ColumnParser, matches_native_parse, parse_column
from covey.table.reading.layout.extract import ColumnNames, trim_table
from covey.table.reading.layout.raw_table import RawTable
from covey.table.reading.layout.records import MAX_FOOTER_ROWS, MAX_SUMMARY_ROWS
from covey.table.reading.limits import estimate_table_bytes
from covey.table.reading.options import WHITESPACE_SEPARATOR, ReadOptions
from covey.table.reading.result import ReadResult

_BLANK_BYTES = b"\r\n \t,;|"
_LINE_END = re.compile(rb"\r\n?|\n")
# The last partition must contain any footer and summary rows, and some data rows above them.
_MIN_LAST_PARTITION_LINES = MAX_FOOTER_ROWS + 2 * MAX_SUMMARY_ROWS


@dataclass(frozen=True)
class ByteRange:
    start: int
    stop: int
    n_lines_before: int


def find_offset_after_lines(data: bytes, line_count: int) -> int:
    """Return the byte offset after the first `line_count` lines of `data`."""
    ends = zip(range(line_count), _LINE_END.finditer(data), strict=False)
    return max((match.end() for _, match in ends), default=0)


def split_byte_range(
    file: IO[bytes], data_range: ByteRange, separator: str, target_bytes: int
) -> list[ByteRange]:
    """Split `data_range` of `file` at record boundaries into ranges of about `target_bytes`."""
    byte_ranges: list[ByteRange] = []
    content_line_counts: list[int] = []  # Per range, excluding trailing blank lines.
    start, n_lines = data_range.start, data_range.n_lines_before
    while (remaining_bytes := data_range.stop - start) > 0:
        size = -(-remaining_bytes // max(round(remaining_bytes / target_bytes), 1))
        while True:
            file.seek(start)
            block = file.read(size)
            if (
                end := len(block)
                if size >= remaining_bytes
                else _find_last_record_end(block, separator)
            ):
                break
            if size > limits.MAX_RECORD_BYTES:
                raise ReadError(
                    f"Line {n_lines + 1:,} opens a quotation mark that is not closed, or is longer "
                    f"than the limit of {limits.MAX_RECORD_BYTES / 1e6:g} MB."
                )
            size *= 2
        byte_ranges.append(ByteRange(start, start + end, n_lines))
        block_line_count = _count_lines(block, 0, end)
        content_line_counts.append(
            block_line_count - _count_lines(block, _find_content_end(block, end), end)
        )
        start, n_lines = start + end, n_lines + block_line_count
    while len(byte_ranges) > 1 and content_line_counts[-1] < _MIN_LAST_PARTITION_LINES:
        content_line_counts[-2:] = [sum(content_line_counts[-2:])]
        byte_ranges[-2:] = [
            ByteRange(byte_ranges[-2].start, data_range.stop, byte_ranges[-2].n_lines_before)
        ]
    return byte_ranges


def _count_lines(block: bytes, start: int, stop: int) -> int:
    """Count the LF, CR and CRLF line endings in `block[start:stop]`."""
    codes = np.frombuffer(block, np.uint8)[start:stop]
    is_end = codes == ord("\n")
    if b"\r" in block:
        is_return = codes == ord("\r")
        is_end[1:] &= ~is_return[:-1]
        is_end |= is_return
    return int(np.count_nonzero(is_end))


def _find_content_end(block: bytes, stop: int) -> int:
    """Return the offset after the last byte before `stop` that is not in `_BLANK_BYTES`."""
    start = max(stop - 4096, 0)
    if content := block[start:stop].rstrip(_BLANK_BYTES):
        return start + len(content)
    return len(block[:start].rstrip(_BLANK_BYTES))


def _find_last_record_end(block: bytes, separator: str) -> int:
    """Return the end of the last complete record in `block`, which starts with a record, or 0."""
    block = block.removesuffix(b"\r")  # Its line feed may be in the next block.
    separators = b" \t" if separator == WHITESPACE_SEPARATOR else separator.encode()
    escaped = re.escape(separators)
    cell = rb' *+(?:"[^"]*+(?:""[^"]*+)*+"|(?!"))[^%b\r\n]*+' % escaped
    records = re.compile(rb"(?:%b(?:[%b]%b)*+(?:\r\n?|\n))*+" % (cell, escaped, cell))
    # Every line feed before the first quote ends a record, so matching can start after the last.
    start = block.partition(b'"')[0].rfind(b"\n") + 1
    end = records_match.end() if (records_match := records.match(block, start)) else start
    # Blank rows stay with the following row, since they may separate it as a second table.
    content_end = _find_content_end(block, end)
    match = _LINE_END.search(block, content_end, end) if content_end else None
    return match.end() if match else end


_PREFIX_BYTES = 1 << 24


@dataclass(frozen=True)
class CsvFile:
    """A CSV file with its dialect. `size` is in bytes, and detects a concurrent modification."""

    path: Path
    size: int
    dialect: CsvDialect
    options: ReadOptions

    def read_range(self, byte_range: ByteRange) -> RawTable:
        """Read and decode `byte_range` as rows. Raise ReadError if the file's size has changed."""
        files.check_unchanged(self.path, self.size)
        with files.wrap_os_errors(self.path), self.path.open("rb") as file:
            file.seek(byte_range.start)
            data = _decode_lines(
                file.read(byte_range.stop - byte_range.start),
                self.options,
                byte_range.n_lines_before,
            )
        is_last = byte_range.stop == self.size
        return read_rows(
            normalize_line_endings(data),
            data,
            self.dialect,
            self.options,
            byte_range.n_lines_before,
            is_last,
        )


@dataclass(frozen=True)
class CsvSchema:
    """The column names and parsers that are resolved for all partitions of a file."""

    file: CsvFile
    column_names: ColumnNames
    parsers: dict[str, ColumnParser | None]
    ambiguous_dates: tuple[str, ...]
    decimal: str | None
    notations: dict[str, ColumnNotation]


@dataclass(frozen=True)
class CsvPartition:
    """A picklable callable that reads and parses one byte range."""

    schema: CsvSchema
    byte_range: ByteRange
    outer_rows: tuple[int, ...]  # Summary and footer rows, in the first or last partition.

    def __call__(self) -> ReadResult:
        file, column_names, parsers = (
            self.schema.file,
            self.schema.column_names,
            self.schema.parsers,
        )
        with prefix_errors(file.path.name):
            raw_table = file.read_range(self.byte_range)
        trimmed = trim_table(raw_table, column_names, self.outer_rows)
        reparsed_names = {
            name
            for name, column in trimmed.native_columns.items()
            if not matches_native_parse(parsers[name], column)
        }
        missing = MissingTokens.from_option(file.options.missing)
        columns = [
            parse_column(column, parsers[column.name], missing)
            for column in trimmed.get_columns_with_raw_text(reparsed_names)
        ]
        return ReadResult(
            pl.DataFrame(columns),
            file.path.name,
            (),
            trimmed.get_raw_text,
            raw_table.header is not None,
            column_names.row_names,
            self.schema.ambiguous_dates,
            file.path,
            file.options,
            self.schema.decimal,
            is_parsed_from_text=True,
            notations=self.schema.notations,
            declarations=name_declarations(raw_table.declarations, column_names.indices),
        )


def split_csv_file(
    path: Path, options: ReadOptions, partition_bytes: int
) -> tuple[CsvFile, list[ByteRange]]:
    """Detect the dialect from the file's prefix, and split its data rows into byte ranges.

    `partition_bytes` is the target size of a partition in memory, not in the file.
    """
    prefix = files.read_prefix(path, _PREFIX_BYTES)
    size = files.get_file_size(path)
    if len(prefix) < size:
        prefix = prefix[: max(prefix.rfind(b"\n"), prefix.rfind(b"\r")) + 1]
        if not prefix:
            raise ReadError("Line 1 is too long for the file to be read in pieces.")
    dialect = detect_dialect(normalize_line_endings(_decode_lines(prefix, options, 0)), options)
    n_lines_above = dialect.layout.first_line - 1
    data_range = ByteRange(find_offset_after_lines(prefix, n_lines_above), size, n_lines_above)
    target_bytes = max(partition_bytes * size // estimate_table_bytes(prefix, size), 1)
    with path.open("rb") as file:
        byte_ranges = split_byte_range(file, data_range, dialect.separator, target_bytes)
    return CsvFile(path, size, dialect, options), byte_ranges


def _decode_lines(data: bytes, options: ReadOptions, n_lines_before: int) -> bytes:
    """Return `data` as UTF-8, from `options.encoding` if set. Raise ReadError on invalid bytes.

    `n_lines_before` offsets the line number in the error.
    """
    if options.encoding or not data.isascii():
        data = transcode_to_utf8(data, options.encoding or "utf-8", n_lines_before)
    return data
