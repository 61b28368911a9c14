"""The CSV fast path: polars splits the records and parses unformatted numbers natively.

The first rows suggest the native columns. Whatever polars would accept but the general path would
not (007, a short row, an unescaped quote) is then ruled out for the entire file.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from covey.table.reading.inference.patterns import AMBIGUOUS_NUMBER_PATTERN, is_missing
from covey.table.reading.layout.raw_table import NativeNumericColumn

_INTEGERS = re.compile(r"(?:-?(?:0|[1-9][0-9]{0,17})\n)+")
_FLOATS = {
    decimal: re.compile(
        rf"(?:-?(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?\n)+"
    )
    for decimal in ".,"
}
_AMBIGUOUS_NUMBER = re.compile(f"-?{AMBIGUOUS_NUMBER_PATTERN}")
_THOUSANDS_POINT = re.compile(rb"\.[0-9]{3}(?![0-9])")
_BLOCK_BYTES = 1 << 18  # Small enough for NumPy to scan within the CPU cache.


def infer_native_format(cells: Sequence[str]) -> NativeNumericColumn | None:
    """Return the format of the sample `cells` if they are unambiguous numbers, else None."""
    missing_tokens = {cell for cell in cells if not cell[-1:].isdigit() and is_missing(cell)}
    numbers = [cell for cell in cells if cell not in missing_tokens]
    missing_tokens.discard("")
    if len(missing_tokens) > 1:
        return None
    lines, missing = "\n".join(numbers) + "\n", next(iter(missing_tokens), None)
    if _INTEGERS.fullmatch(lines):
        return NativeNumericColumn(None, missing)
    for decimal, pattern in _FLOATS.items():
        if pattern.fullmatch(lines) and any(
            decimal in cell and not _AMBIGUOUS_NUMBER.fullmatch(cell) for cell in numbers
        ):
            return NativeNumericColumn(decimal, missing)
    return None


def _find_valid_quotes(
    codes: np.ndarray, separators: bytes, starts_in_quotes: bool
) -> np.ndarray | None:
    """Return the offsets of the quotes in `codes`, or None if one is inside a cell, as in 5".

    `codes` is a uint8 array with one byte of context at each end, which the offsets exclude.
    """
    offsets = np.flatnonzero(codes[1:-1] == ord('"'))
    is_valid_neighbor = np.zeros(256, bool)
    is_valid_neighbor[list(separators + b'"\r\n')] = True
    before_open_quote = codes[offsets[int(starts_in_quotes) :: 2]]
    after_close_quote = codes[2:][offsets[int(not starts_in_quotes) :: 2]]
    return (
        offsets
        if is_valid_neighbor[before_open_quote].all() and is_valid_neighbor[after_close_quote].all()
        else None
    )


@dataclass(frozen=True)
class RegularCsv:
    """Text in which every record is expected to have `width` cells and RFC 4180 quoting."""

    data: bytes
    separator: str
    n_lines_above: int
    width: int

    def read(self, native_columns: Mapping[int, NativeNumericColumn]) -> pl.DataFrame:
        """Parse as numbers those `native_columns` that succeed, and the others as text."""
        native_columns = self._select_safe_columns(native_columns)
        try:
            cells = self.parse(native_columns)
            columns = cells.get_columns()
            failed = {index for index in native_columns if _has_nan(columns[index])}
        except pl.exceptions.ComputeError:
            if not native_columns:
                raise
            columns = self.parse(native_columns, ignore_errors=True).get_columns()
            failed = {
                index
                for index in native_columns
                if columns[index].has_nulls() or _has_nan(columns[index])
            }
            if not failed:
                raise
        if failed:
            return self.parse(
                {index: native for index, native in native_columns.items() if index not in failed}
            )
        return cells

    def parse(
        self, native_columns: Mapping[int, NativeNumericColumn], *, ignore_errors: bool = False
    ) -> pl.DataFrame:
        """Call polars, with numeric dtypes for `native_columns` and String for the others."""
        schema: dict[str, type[pl.DataType]] = {
            str(index): pl.String for index in range(self.width)
        }
        schema |= {
            str(index): pl.Float64 if native.decimal else pl.Int64
            for index, native in native_columns.items()
        }
        return pl.read_csv(
            self.data,
            has_header=False,
            separator=self.separator,
            skip_lines=self.n_lines_above,
            schema=schema,
            null_values={
                str(index): native.missing_token
                for index, native in native_columns.items()
                if native.missing_token
            }
            or None,
            decimal_comma=any(native.decimal == "," for native in native_columns.values()),
            ignore_errors=ignore_errors,
            raise_if_empty=False,
        )

    def has_valid_quoting(self) -> bool:
        """Return whether all quotes are balanced, and either delimit a cell or are escaped.

        An unescaped quote would make polars merge rows, or keep a cell's enclosing quotes.
        """
        n_quotes = 0
        for block in self._iterate_blocks() if b'"' in self.data else ():
            offsets = _find_valid_quotes(
                block, self.separator.encode(), starts_in_quotes=n_quotes % 2 == 1
            )
            if offsets is None:
                return False
            n_quotes += len(offsets)
        return n_quotes % 2 == 0

    def has_full_rows(self, cells: pl.DataFrame) -> bool:
        """Return whether a separator count rules out short rows, which `cells` pads with nulls."""
        if self.width == 1 or not cells.to_series(-1).has_nulls():
            return True
        quotable = cells.select(pl.col(pl.String)) if b'"' in self.data else pl.DataFrame()
        n_separators = sum(
            int(np.count_nonzero(block[1:-1] == ord(self.separator)))
            for block in self._iterate_blocks()
        )
        for column in quotable:
            n_separators -= int(column.str.count_matches(self.separator, literal=True).sum())
        n_rows = cells.height
        if n_separators < (self.width - 1) * n_rows:
            if any(column.str.contains("\n\n", literal=True).any() for column in quotable):
                return False  # A blank line may be inside a quoted cell.
            for block in self._iterate_blocks():
                is_line_end = block == ord("\n")
                n_rows -= int(np.count_nonzero(is_line_end[:-2] & is_line_end[1:-1]))
        return n_separators == (self.width - 1) * n_rows

    def _select_safe_columns(
        self, native_columns: Mapping[int, NativeNumericColumn]
    ) -> Mapping[int, NativeNumericColumn]:
        """Exclude the columns that polars could misparse without raising."""
        decimals, unsafe = {native.decimal for native in native_columns.values()}, set[str | None]()
        if None in decimals and self._has_padded_numbers():
            unsafe.add(None)
        # With `decimal_comma`, polars accepts both separators as decimal, in every column.
        if "," in decimals and (
            "." in decimals
            or self.separator == ","
            or (b"." in self.data and _THOUSANDS_POINT.search(self.data))
        ):
            unsafe.add(",")
        return {
            index: native
            for index, native in native_columns.items()
            if native.decimal not in unsafe
        }

    def _has_padded_numbers(self) -> bool:
        """Whether some cell may be zero-padded, like 007, which would be parsed as 7."""
        for block in self._iterate_blocks():
            before = block[:-2]
            starts_cell = (before <= ord('"')) | (before == ord(self.separator))
            if np.any(starts_cell & (block[1:-1] == ord("0")) & (block[2:] - ord("0") < 10)):
                return True
        return False

    def _iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield the data rows as uint8 blocks, each with one byte of context at both ends."""
        start = 0
        for _ in range(self.n_lines_above):
            start = self.data.index(b"\n", start) + 1
        body = np.frombuffer(self.data, np.uint8)[start:]
        line_feed = np.array([ord("\n")], np.uint8)
        for block_start in range(0, len(body), _BLOCK_BYTES):
            block = body[max(block_start - 1, 0) : block_start + _BLOCK_BYTES + 1]
            if block_start == 0:
                block = np.concatenate([line_feed, block])
            yield (
                np.concatenate([block, line_feed])
                if block_start + _BLOCK_BYTES >= len(body)
                else block
            )


def _has_nan(column: pl.Series) -> bool:
    """Return whether the sum of `column` is NaN. The notes must quote a NaN token's raw text."""
    total = column.sum()
    return total != total
