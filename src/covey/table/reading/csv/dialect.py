"""Split text into records, and detect the separator from the first records.

`csv.Sniffer` is not used: it fails on a title, a ragged row or aligned columns, and mistakes the
decimal commas in "1,5;2,5", or the spaces around an apostrophe, for the separator.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO, TextIOWrapper
from itertools import dropwhile, islice

from covey.table.reading import limits
from covey.table.reading.errors import ReadError
from covey.table.reading.inference.patterns import is_literal
from covey.table.reading.layout.records import RawRecord, sample_first_records
from covey.table.reading.options import WHITESPACE_SEPARATOR

# On a tie, the separator that is rarer inside a cell wins.
_CANDIDATE_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE_SEPARATOR)
_MAX_COMPARED_CELLS = 2_000
_PREFIX_BYTES = 1 << 22
_DIGIT = re.compile("[0-9]")


def parse_records(
    data: bytes, separator: str, first_line: int, n_lines_before: int = 0
) -> Iterator[RawRecord]:
    """Lazily split UTF-8 `data` into records from `first_line` on. This is the lenient slow path.

    Line numbers refer to the file, which has `n_lines_before` lines before `data`.
    """
    csv.field_size_limit(2**31 - 1)
    n_skipped = first_line - 1 - n_lines_before
    lines: Iterable[str] = islice(TextIOWrapper(BytesIO(data), "utf-8"), n_skipped, None)
    if separator == WHITESPACE_SEPARATOR:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    consumed: list[str] = []

    def record_consumed_lines() -> Iterator[str]:
        try:
            for line in lines:
                consumed.append(line)
                yield line if line.endswith("\n") else line + "\n"
        except UnicodeDecodeError:
            raise ReadError(f"The file ends inside a character, on line {line_number:,}.") from None

    line_number = first_line
    for cells in csv.reader(record_consumed_lines(), delimiter=separator, skipinitialspace=True):
        if len(consumed) > 1 or (cells and cells[-1].endswith("\n")):
            _check_quotes(consumed, separator, line_number)
        yield RawRecord(line_number, cells)
        line_number += len(consumed)
        consumed.clear()


def _check_quotes(lines: list[str], separator: str, line_number: int) -> None:
    """Raise ReadError, citing `line_number`, if the record in `lines` fails strict CSV parsing."""
    # Tolerating one unclosed quote would merge the following rows into its cell.
    try:
        next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise ReadError(
            f"Line {line_number:,} opens a quotation mark that is not closed."
        ) from None


def detect_separator(data: bytes, first_line: int) -> tuple[str | None, float]:
    """Return the separator that gives the most rows the same width, and their fraction.

    The separator is None for a single column.
    """
    prefix = data[:_PREFIX_BYTES]
    candidates = [
        separator
        for separator in _CANDIDATE_SEPARATORS
        if separator.encode() in prefix or separator == WHITESPACE_SEPARATOR
    ]
    samples = {candidate: _sample_rows(data, candidate, first_line) for candidate in candidates}
    scores = {candidate: _score_separator(rows, candidate) for candidate, rows in samples.items()}
    if scores.get("\t") and _has_header_above_full_rows(samples["\t"]):
        del (
            candidates[-1],
            scores[WHITESPACE_SEPARATOR],
        )  # Else a title with as many words matches as the header.
    if not (best_score := max(scores.values())):
        # A file of only separators has no non-blank rows under the correct one.
        return next((candidate for candidate, rows in samples.items() if not rows), None), 0
    tied = [candidate for candidate in candidates if scores[candidate] == best_score]
    if len(tied) > 1:
        tied.sort(key=lambda candidate: _compute_unparsed_digit_fraction(samples[candidate]))
    return tied[0], best_score


def find_modal_width(rows: Iterable[list[str]]) -> int:
    """Return the most common cell count, ignoring single-cell rows, which may be titles.

    Return 1 if no row is wider. Raise ReadError if the count exceeds the column limit.
    """
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    width = widths.most_common(1)[0][0] if widths else 1
    limits.check_column_count(width)
    return width


def _sample_rows(data: bytes, separator: str, first_line: int) -> list[list[str]]:
    """Return the cells of the non-blank leading records of `data`, up to any parse error.

    Comments are excluded, unless fewer than two other rows would remain.
    """

    def iterate_until_error() -> Iterator[RawRecord]:
        # A quoting error under a wrong candidate separator is not an error in the file.
        with suppress(ReadError):
            yield from parse_records(data, separator, first_line)

    sample = [
        record for record in sample_first_records(iterate_until_error()) if not record.is_blank
    ]
    uncommented = [record for record in sample if not record.is_comment]
    return [record.cells for record in (uncommented if len(uncommented) > 1 else sample)]


def _score_separator(rows: list[list[str]], separator: str) -> float:
    """Return the fraction of `rows` with the modal width, or 0 if `separator` is implausible."""
    split_rows = [cells for cells in rows if len(cells) > 1]
    if not split_rows:
        return 0
    width = Counter(map(len, split_rows)).most_common(1)[0][0]
    matching_rows = [cells for cells in split_rows if len(cells) == width]
    fraction = len(matching_rows) / len(rows)
    is_minority = 2 * len(split_rows) <= len(rows)
    if is_minority and (len(matching_rows) < 2 or matching_rows != rows[-len(matching_rows) :]):
        return 0
    if separator in (",", WHITESPACE_SEPARATOR) and len(rows[0]) == 1:
        # One name above "1,5" or "31 Jan 2024" indicates a single column.
        joined_lines = [separator.join(cells).strip() for cells in split_rows]
        if all(map(is_literal, joined_lines)) and all(
            map(is_literal, (row[0] for row in rows[1:2]))
        ):
            return 0
    if separator == WHITESPACE_SEPARATOR and all(
        not set(cells).isdisjoint(_CANDIDATE_SEPARATORS) for cells in matching_rows
    ):
        return 0  # The spaces only pad another separator.
    if separator == WHITESPACE_SEPARATOR and fraction < 1:
        # Prose also splits at spaces, so require a column of numbers, dates or booleans.
        columns = islice(
            zip(*matching_rows[len(matching_rows) // 2 :], strict=True), _MAX_COMPARED_CELLS
        )
        if not any(2 * sum(map(is_literal, column)) > len(column) for column in columns):
            return 0
    return fraction


def _has_header_above_full_rows(rows: list[list[str]]) -> bool:
    """Return whether the first multi-cell row is as wide as all later rows, and looks like names.

    It looks like names if none of its cells starts with a digit.
    """
    names, *below = dropwhile(lambda cells: len(cells) == 1, rows)
    has_digits = any(map(_DIGIT.match, names))
    return not has_digits and all(len(cells) == len(names) for cells in below)


def _compute_unparsed_digit_fraction(rows: list[list[str]]) -> float:
    """Return the fraction of digits in cells that are not literals, such as "5;2" or "1.5,"."""
    cells = islice((cell.strip() for row in reversed(rows) for cell in row), _MAX_COMPARED_CELLS)
    digits = [(len(_DIGIT.findall(cell)), is_literal(cell)) for cell in cells]
    total = sum(count for count, _ in digits)
    return round(sum(count for count, is_parsable in digits if not is_parsable) / max(total, 1), 1)
