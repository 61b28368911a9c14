"""One raw row of a CSV file or a worksheet, and the detection of comment and footer rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, groupby, islice
from typing import NamedTuple

from covey._text import format_count, quote_text
from covey.table.reading.inference.patterns import is_literal
from covey.table.reading.notes import NoteCode, build_row_note

MAX_FOOTER_ROWS = 30
MAX_SUMMARY_ROWS = 8
COMMENT_PATTERN = re.compile(r"#(?: |#|$)|```|\(\d+ rows?( affected)?\)$")
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
_MIN_SAMPLE_ROWS = 12


class RawRecord(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))

    @property
    def is_comment(self) -> bool:
        """Whether the first cell starts with "#" or a Markdown code fence."""
        return bool(self.cells) and self.cells[0].startswith(("#", "```"))

    @property
    def n_non_empty(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def preview(self) -> str:
        """The non-blank cells, joined by spaces and quoted for a message."""
        return quote_text(" ".join(filter(None, map(str.strip, self.cells))))


def collapse_blank_records(records: Iterable[RawRecord]) -> Iterator[RawRecord]:
    """Keep only the first of each run of blank records."""
    for is_blank, run in groupby(records, lambda record: record.is_blank):
        yield from islice(run, 1 if is_blank else None)


def sample_first_records(records: Iterable[RawRecord]) -> list[RawRecord]:
    """Return the first `_SAMPLE_ROWS` data records (fewer if wide), and comments among them."""
    sample: list[RawRecord] = []
    n_rows = n_cells = 0
    for record in dropwhile(lambda candidate: candidate.is_blank, collapse_blank_records(records)):
        sample.append(record)
        if not record.is_blank and not (record.cells[0][:1] == "#" and len(sample) < 10_000):
            n_rows += 1
            n_cells += len(record.cells)
        if n_rows >= _SAMPLE_ROWS or (n_rows >= _MIN_SAMPLE_ROWS and n_cells >= _SAMPLE_CELLS):
            break
    return sample


def is_ragged_comment(row: RawRecord, width: int) -> bool:
    """Whether `row` is a comment. One with `width` cells may be data, such as "# 5"."""
    return len(row.cells) not in (0, width) and bool(COMMENT_PATTERN.match(row.cells[0]))


def is_footer(tail: Sequence[RawRecord], follows_blank_line: bool) -> bool:
    """Whether `tail`, the last records of a file, consists of footnotes rather than data."""
    for record in tail:
        if record.is_blank:
            follows_blank_line = True
            continue
        first_cell = record.cells[0].strip()
        is_prose = not is_literal(first_cell) and (
            ": " in first_cell or (first_cell.count(" ") > 1 and record.n_non_empty == 1)
        )
        if not (follows_blank_line and is_prose) and not (
            COMMENT_PATTERN.match(first_cell) and record.n_non_empty == 1
        ):
            return False
    return True


def build_footer_note(tail: Sequence[RawRecord]) -> str:
    """Return a note that counts the non-blank records of `tail`, and quotes the first."""
    lines = [record for record in tail if not record.is_blank]
    template = f"Skipped {format_count(len(lines), 'line')} below the table, starting with {{}}."
    return build_row_note(NoteCode.SKIPPED_FOOTER, template, lines[0].preview)
