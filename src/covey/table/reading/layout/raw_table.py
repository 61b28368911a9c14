"""The cells below a header before type inference, common to CSV files and worksheets."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from covey._text import format_count
from covey.table.reading.declarations import ColumnDeclaration
from covey.table.reading.layout.header import ColumnTypeSample
from covey.table.reading.layout.records import RawRecord


class NativeNumericColumn(NamedTuple):
    """The format of a column of unformatted numbers, which polars can parse natively."""

    decimal: str | None  # None for integers.
    missing_token: str | None  # The column's only missing-value token, other than a blank.


@dataclass
class SkippedRows:
    """Notes on the rows that were excluded. `+` merges two partitions."""

    messages: list[str] = field(default_factory=list)
    # (noun, end of the sentence) -> row count.
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __add__(self, other: SkippedRows) -> SkippedRows:
        return SkippedRows(self.messages + other.messages, self.counts + other.counts)

    def format_notes(self) -> list[str]:
        """Return `messages`, followed by a "Skipped ..." sentence for each positive count."""
        counts = sorted((+self.counts).items())
        return self.messages + [
            f"Skipped {format_count(count, noun)}{suffix}." for (noun, suffix), count in counts
        ]


@dataclass(frozen=True)
class RawTable:
    """The rows below the header, which may still include blank, summary and footer rows."""

    cells: pl.DataFrame  # Text, except for `native_columns`.
    header: list[str] | None
    column_types: ColumnTypeSample
    get_raw_text: Callable[[], pl.DataFrame]  # The same shape, all text.
    locate_row: Callable[[int], str]  # Row index -> text such as "Line 12". May be slow.
    separator: str | None  # None for a sheet.
    skipped: SkippedRows
    native_columns: Mapping[int, NativeNumericColumn] = field(
        default_factory=dict
    )  # Already parsed, by index.
    get_text_mask: Callable[[], pl.DataFrame] | None = None  # For a sheet, in the same shape.
    declarations: Mapping[int, ColumnDeclaration] = field(default_factory=dict)

    def get_record(self, row: int) -> RawRecord:
        """Return `row` as stripped text with "" for null. The record's `line` is the row index."""
        cells = self.cells.row(row)
        return RawRecord(row, ["" if cell is None else str(cell).strip() for cell in cells])
