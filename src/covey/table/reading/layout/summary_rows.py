"""Detect summary rows. A label such as Total is optional, but the numbers must match."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice, product
from typing import NamedTuple, Protocol

import polars as pl

from covey._text import format_count, quote_text
from covey.table.reading.errors import ReadError
from covey.table.reading.inference.numbers import NumberParser
from covey.table.reading.inference.patterns import classify_literal, is_literal
from covey.table.reading.layout.raw_table import RawTable
from covey.table.reading.layout.records import RawRecord
from covey.table.reading.notes import NoteCode, build_row_note

_TOTAL = r"(?:grand |overall )?totals?|totale|totaal|sum|summe|gesamt(?:ergebnis)?|合計|合计|итого"
_MEAN = r"average|avg|mean|overall|mittelwert|moyenne"
_SUMMARY = re.compile(rf"(?:{_TOTAL}|{_MEAN})(?: ?\(.*\))?[:.]?", re.IGNORECASE)
_STATISTIC = re.compile(
    r"(?:median|mode|min(?:imum)?|max(?:imum)?|range|count|n|s[de]m?|var(?:iance)?"
    r"|st(?:d|andard)?\.? ?(?:dev(?:iation)?|err(?:or)?)?)[:.]?",
    re.IGNORECASE,
)
_MAX_SUMMED_COLUMNS = 20
_MAX_NEIGHBOR_ROWS = 50
_MIN_SUMMANDS = 3

# (column index, decimal separator) -> the sum and the count of the column's numbers.
ColumnSums = Mapping[tuple[int, str], tuple[float, int]]


class OtherPartitions(Protocol):
    """Applies a picklable function to the cells of each other partition of a streamed file."""

    def __call__[T](self, function: Callable[[pl.DataFrame], T], /) -> Iterable[T]: ...


class _SummaryCandidate(NamedTuple):
    """A number in a possible summary row, with the sum and count of its column's other rows."""

    column_index: int
    value: float
    total: float
    n_values: int

    def is_near(self, expected: float) -> bool:
        """Whether `value` is within 0.5% of `expected`."""
        return abs(self.value - expected) <= 0.005 * abs(expected)  # Saved values may be rounded.

    def is_sum_or_mean(self) -> bool:
        """Whether `value` is near the total or mean, or is at least 10 and the rounded mean."""
        mean = self.total / self.n_values
        is_rounded_mean = self.value >= 10 and abs(self.value - mean) <= 0.5
        return self.is_near(self.total) or self.is_near(mean) or is_rounded_mean

    def is_exact_sum(self, multiple: int = 1) -> bool:
        """Whether `multiple * value` equals `total`, to within both 0.5 and 0.1%."""
        return abs(multiple * self.value - self.total) <= min(0.5, 0.001 * abs(self.total))

    def is_total_of_subtotals(self) -> bool:
        """Whether `total` is 2 or 3 times `value`: each level of subtotals adds it once more."""
        return self.is_exact_sum(2) or self.is_exact_sum(3)


def find_trailing_summary(
    raw_table: RawTable, last_rows: Sequence[int], other_partitions: OtherPartitions | None
) -> tuple[int | None, list[str]]:
    """Return the index of a summary row followed only by statistics and footnotes, and notes."""
    tail: list[RawRecord] = []
    for record in map(raw_table.get_record, reversed(last_rows)):
        tail.insert(0, record)
        label = _get_label(record)
        is_footnote = record.n_non_empty == 1 and label
        if not (_SUMMARY.fullmatch(label) or _STATISTIC.fullmatch(label) or is_footnote):
            break
    notes: list[str] = []
    for index, record in enumerate(tail):
        above = raw_table.cells.head(record.line)
        is_level = _is_recurring_summary_label(raw_table, record, other_partitions)
        if _is_summary_row(
            raw_table, record, above, above.tail(_MAX_NEIGHBOR_ROWS), other_partitions, is_level
        ):
            n_below = len(tail) - index - 1
            below = f", and {format_count(n_below, 'row')} below it" if n_below else ""
            note = build_row_note(
                NoteCode.SKIPPED_SUMMARY_ROW,
                f"Skipped the row {{}}, which sums up the rows above it{below}.",
                record.preview,
            )
            return record.line, [*notes, note]
        if _SUMMARY.fullmatch(label := _get_label(record)):
            reason = "other rows have that value" if is_level else "it does not sum up the others"
            notes.append(
                build_row_note(
                    NoteCode.KEPT_SUMMARY_ROW,
                    f"Kept the row labelled {{}} at the end: {reason}.",
                    quote_text(label),
                )
            )
    return None, notes


def find_leading_summary(
    raw_table: RawTable, other_partitions: OtherPartitions | None = None
) -> tuple[range, list[str]]:
    """Return the first row if it summarizes the others, as in official statistics, and notes."""
    if raw_table.cells.is_empty():
        return range(0), []
    record, below = raw_table.get_record(0), raw_table.cells.slice(1)
    is_level = _is_recurring_summary_label(raw_table, record, other_partitions)
    neighbors = below.head(_MAX_NEIGHBOR_ROWS)
    if _get_label(record) and _is_summary_row(
        raw_table, record, below, neighbors, other_partitions, is_level
    ):
        return range(1), [
            build_row_note(
                NoteCode.SKIPPED_SUMMARY_ROW,
                "Skipped the row {}, which sums up the rows below it.",
                record.preview,
            )
        ]
    return range(0), []


def compute_column_sums(cells: pl.DataFrame, column_indices: list[int]) -> ColumnSums:
    """Sum and count each column in `column_indices`, under both decimal separators."""
    sums = {}
    for column_index, decimal in product(column_indices, ".,"):
        values = _parse_numbers(cells.to_series(column_index), decimal)
        sums[column_index, decimal] = (float(values.sum()), values.count())
    return sums


def _get_label(record: RawRecord) -> str:
    """Return the first non-empty cell of `record` that is not a number, date or boolean, or ""."""
    return next((cell for cell in record.cells if cell and not is_literal(cell)), "")


def _is_recurring_summary_label(
    raw_table: RawTable, record: RawRecord, other_partitions: OtherPartitions | None
) -> bool:
    """Whether the label of `record` is a word such as Average that recurs in its column."""
    if not _SUMMARY.fullmatch(label := _get_label(record)):
        return False
    count_label = partial(_count_label, column_index=record.cells.index(label), label=label)
    return count_label(raw_table.cells) > 1 or (
        other_partitions is not None and sum(other_partitions(count_label)) > 0
    )


def _count_label(cells: pl.DataFrame, column_index: int, label: str) -> int:
    """Count the cells of column `column_index` that equal `label`, ignoring case and padding."""
    column = cells.to_series(column_index).cast(pl.String)
    return int((column.str.strip_chars().str.to_lowercase() == label.lower()).sum())


def _is_summary_row(
    raw_table: RawTable,
    record: RawRecord,
    other_rows: pl.DataFrame,
    neighbors: pl.DataFrame,
    other_partitions: OtherPartitions | None,
    is_level: bool,
) -> bool:
    """Whether `record` contains the sums or means of `other_rows`, the nearest being `neighbors`.

    If its label is also a category (`is_level`), only exact sums count, since data rows often lie
    near the mean. Raises ReadError if the sums show that the table contains subtotals.
    """
    is_labeled = bool(_SUMMARY.fullmatch(_get_label(record)))
    numeric_indices = (
        index for index, cell in enumerate(record.cells) if classify_literal(cell) == "number"
    )
    column_indices, row = (
        list(islice(numeric_indices, _MAX_SUMMED_COLUMNS)),
        raw_table.cells.slice(record.line, 1),
    )
    if not column_indices or not (is_labeled or _exceeds_neighbors(row, neighbors, column_indices)):
        return False
    partial_sums = [
        compute_column_sums(other_rows, column_indices),
        *(
            other_partitions(partial(compute_column_sums, column_indices=column_indices))
            if other_partitions
            else ()
        ),
    ]
    candidates = []
    for key, (value, _) in compute_column_sums(row, column_indices).items():
        total, count = (
            sum(sums[key][0] for sums in partial_sums),
            sum(sums[key][1] for sums in partial_sums),
        )
        if value and count > 1:
            candidates.append(_SummaryCandidate(key[0], value, total, count))

    def is_majority(predicate: Callable[[_SummaryCandidate], bool], min_count: int = 1) -> bool:
        n_matching = len(
            {candidate.column_index for candidate in candidates if predicate(candidate)}
        )
        return n_matching >= max(
            min_count, len({candidate.column_index for candidate in candidates}) / 2
        )

    if is_labeled and not is_level:
        if is_majority(_SummaryCandidate.is_sum_or_mean):
            return True
    elif _exceeds_neighbors(row, neighbors, column_indices):
        # One matching sum may be coincidence, unless a cell is blank or the label says total.
        has_blank_cell = any(
            not record.cells[index]
            for index in (
                *raw_table.column_types.text_columns,
                *raw_table.column_types.literal_columns,
            )
        )
        is_hinted = has_blank_cell or re.search(rf"(?i)\b(?:{_TOTAL})\b", _get_label(record))
        if is_majority(_SummaryCandidate.is_exact_sum, 1 if is_hinted else 2):
            return True
    if re.fullmatch(_TOTAL, _get_label(record), re.IGNORECASE) and is_majority(
        _SummaryCandidate.is_total_of_subtotals
    ):
        raise ReadError(
            f"{raw_table.locate_row(record.line)} ({record.preview}) shows that subtotals stand "
            "among the rows, which add up to a multiple of it. Save the table without them."
        )
    return False


def _exceeds_neighbors(
    row: pl.DataFrame, neighbors: pl.DataFrame, column_indices: list[int]
) -> bool:
    """Whether half the numbers in `row` exceed all `neighbors`. Avoids summing most tables."""
    columns = [
        pl.concat([row.to_series(index), neighbors.to_series(index)]) for index in column_indices
    ]
    cells = pl.concat([column.cast(pl.String) for column in columns])
    values = cells.cast(pl.Float64, strict=False)
    if values.count() < cells.count():
        values = _parse_numbers(cells, ".")
    magnitudes = values.abs().fill_null(0).to_numpy().reshape(len(column_indices), -1)
    is_larger = magnitudes[:, 0] > magnitudes[:, 1:].max(axis=1, initial=0)
    has_enough = (magnitudes[:, 1:] > 0).sum(axis=1) >= _MIN_SUMMANDS
    return bool(2 * (is_larger & has_enough).sum() >= len(column_indices))


def _parse_numbers(column: pl.Series, decimal: str) -> pl.Series:
    """Return `column` as Float64, parsing text as formatted numbers with `decimal`."""
    if column.dtype == pl.String:
        column = NumberParser(is_canonical=False, decimal=decimal).parse(column.str.strip_chars())
    return column.cast(pl.Float64)
