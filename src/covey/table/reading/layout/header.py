"""Distinguish a header row from a data row by comparing it with the rows below."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from covey.table.reading.inference.patterns import classify_literal, is_literal, is_missing
from covey.table.reading.layout.records import RawRecord

_MAX_SAMPLED_COLUMNS = 300
_RULER = re.compile(r"[-=:+\u2013\u2014 ]*")
_UNIT = re.compile(r"[(\[].*[)\]]|-?")


class ColumnTypeSample:
    """Column types, inferred from sample rows that are far enough down to exclude a header."""

    def __init__(self, rows: Sequence[RawRecord], width: int) -> None:
        full_rows = [row.cells for row in rows if len(row.cells) == width]
        data_rows = full_rows[min(len(full_rows) // 2, 20) :]
        self.width = width
        self.n_non_empty = sum(map(any, zip(*data_rows, strict=True)))
        self.literal_columns: dict[int, str] = {}  # Index -> "number", "date" or "boolean".
        self.text_columns: list[int] = []
        for index in range(min(width, _MAX_SAMPLED_COLUMNS)):
            non_missing = [cells[index] for cells in data_rows if not is_missing(cells[index])][
                -20:
            ]
            kinds = Counter(filter(None, map(classify_literal, non_missing)))
            if kinds and 2 * kinds.total() >= len(non_missing):
                self.literal_columns[index] = kinds.most_common(1)[0][0]
            elif non_missing:
                self.text_columns.append(index)

    def split_by_type_match(self, row: RawRecord) -> tuple[list[str], list[str]]:
        """Split the cells of `row` in `literal_columns` into type mismatches and matches."""
        mismatches: list[str] = []
        matches: list[str] = []
        for index, kind in self.literal_columns.items():
            if index < len(row.cells) and not is_missing(cell := row.cells[index]):
                (matches if classify_literal(cell) == kind else mismatches).append(cell)
        return mismatches, matches

    def is_complete_header(self, row: RawRecord) -> bool:
        """Whether `row` has distinct names, and a type mismatch in every literal column."""
        mismatches, _ = self.split_by_type_match(row)
        return (
            self.matches_width(row)
            and len(mismatches) == len(self.literal_columns) > 0
            and len(set(row.cells)) >= row.n_non_empty
            and not all(map(_UNIT.fullmatch, row.cells))
        )

    def matches_width(self, row: RawRecord) -> bool:
        """Whether `row` is at most one cell short of `width`, with only empty cells beyond it."""
        return len(row.cells) >= self.width - 1 and not any(row.cells[self.width :])

    def is_header(self, row: RawRecord, rows_below: Sequence[RawRecord]) -> bool | None:
        """Whether `row` is a header, or None if the evidence conflicts."""
        mismatches, matches = self.split_by_type_match(row)
        if len(mismatches) > len(matches) or _is_matrix_header(row, rows_below, self.width):
            return True
        if mismatches:
            is_short = len(row.cells) == self.width - 1
            return True if is_short or _is_ascending(_parse_floats(matches)) else None
        if matches:
            return self._is_numeric_header(row, _parse_floats(matches), rows_below)
        n_recurring, n_tested = self._count_recurring(row, rows_below)
        if self.literal_columns and len(row.cells) == self.width:
            # All literal columns are missing in `row`. A header has only its first cell blank.
            return list(self.literal_columns) == [0] and not row.cells[0] and not n_recurring
        return n_recurring == 0 or (n_tested > 2 and 2 * n_recurring <= n_tested)

    def is_certain_header(self, row: RawRecord, rows_below: Sequence[RawRecord]) -> bool:
        """Whether a header needs no note: it mismatches the types, or is above repeated text."""
        if self.literal_columns:
            mismatches, matches = self.split_by_type_match(row)
            return len(mismatches) > len(matches)
        columns = zip(
            *(other_row.cells for other_row in rows_below if len(other_row.cells) == self.width),
            strict=True,
        )
        return any(len(set(column)) < len(column) for column in columns)

    def _count_recurring(self, row: RawRecord, rows_below: Sequence[RawRecord]) -> tuple[int, int]:
        """Return the number of text columns in which the cell of `row` recurs, and that tested.

        A category recurs in the rows below, and a column name does not.
        """
        other_rows = [
            other_row.cells for other_row in rows_below if len(other_row.cells) == len(row.cells)
        ]
        if len(set(row.cells)) == len(row.cells) > 2:
            other_rows = [cells for cells in other_rows if cells != row.cells]
        recurrences = []
        for index in (index for index in self.text_columns if index < len(row.cells)):
            cell, column = row.cells[index], {cells[index] for cells in other_rows}
            # A survey's checkbox column contains its own name, or a blank.
            if cell and column != {cell, ""}:
                recurrences.append(cell in column)
        return sum(recurrences), len(recurrences)

    def _is_numeric_header(
        self, row: RawRecord, numbers: list[float], rows_below: Sequence[RawRecord]
    ) -> bool | None:
        """Detect a header of years, doses or wavelengths: it is the only monotonic row."""
        if not _is_monotonic(numbers) or not rows_below:
            return False
        rows = [_parse_floats(self.split_by_type_match(other_row)[1]) for other_row in rows_below]
        if all(map(_is_year, numbers)):
            return not any(map(_is_year, rows[0]))
        diagonal = [
            other_row[index : index + 1] for index, other_row in enumerate([numbers, *rows[:3]])
        ]
        if diagonal == [[0]] * len(diagonal) or self._count_recurring(row, rows_below)[0]:
            return False
        if len(numbers) > 2 and numbers == list(range(len(numbers))):
            return len(numbers) > 6 or not any(number.is_integer() for number in rows[0])
        if len(numbers) < 4 or any(
            len(other_row) == len(numbers) and _is_monotonic(other_row) for other_row in rows
        ):
            return False
        # A random row is sorted with probability 1/n!, and is the only such row more rarely.
        if math.factorial(len(numbers)) > 1000 or len(rows) >= 100:
            return True
        has_label = bool(row.cells[0]) and not is_literal(row.cells[0])
        return None if has_label and _is_ascending(numbers) else False

    def is_subheading(self, row: RawRecord) -> bool:
        """Whether a row under the header is a ruler, the units, or the questions of a survey."""
        if is_ruler(row):
            return self.width > 1 or len(row.cells[0]) > 2
        mismatches, matches = self.split_by_type_match(row)
        if matches or not mismatches or len(row.cells) != self.width:
            return False
        if all(map(_UNIT.fullmatch, row.cells)):
            return True
        has_text_labels = not all(_UNIT.fullmatch(row.cells[index]) for index in self.text_columns)
        return len(set(mismatches)) >= 3 if has_text_labels else len(mismatches) >= 2


def is_ruler(row: RawRecord) -> bool:
    """Return whether every cell of `row` has only dashes, spaces and the characters = : +."""
    return all(map(_RULER.fullmatch, row.cells))


def _is_matrix_header(row: RawRecord, rows_below: Sequence[RawRecord], width: int) -> bool:
    """Detect the header of a distance matrix, or pandas' 0 1 2, by its blank first cell."""
    cells = ["", *row.cells] if len(row.cells) == width - 1 else row.cells
    names, row_names = cells[1:], [other_row.cells[0] for other_row in rows_below]
    if cells[0] or not names or not rows_below or not all(row_names):
        return False
    is_square = len(names) > 1 and all(a == b for a, b in zip(names, row_names, strict=False))
    return is_square or names == [str(index) for index in range(len(names))]


def _parse_floats(cells: Sequence[str]) -> list[float]:
    """Parse `cells` with either decimal separator. Return an empty list if any fails."""
    with suppress(ValueError):
        return [float(cell.replace(",", ".")) for cell in cells]
    return []


def _is_ascending(numbers: Sequence[float]) -> bool:
    """Return whether there are at least two `numbers`, and they strictly increase."""
    return len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))


def _is_monotonic(numbers: Sequence[float]) -> bool:
    """Return whether there are at least two `numbers`, and they strictly increase or decrease."""
    return _is_ascending(numbers) or _is_ascending(numbers[::-1])


def _is_year(number: float) -> bool:
    """Return whether `number` is an integer from 1900 to 2100."""
    return number.is_integer() and 1900 <= number <= 2100
