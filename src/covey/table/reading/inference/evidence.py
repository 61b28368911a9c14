"""The observations about a column's cells that determine its parser and its notes."""

from dataclasses import dataclass

from covey.table.reading.inference.dates import DateOrder
from covey.table.reading.inference.numbers import NumberFormatting
from covey.table.reading.notes import NoteCode


@dataclass(frozen=True)
class NoteEvidence:
    """The cells caused a note with `code`."""

    code: NoteCode
    token: str | None = None  # The missing value that the note quotes, if any.


@dataclass(frozen=True)
class MissingValueEvidence:
    """Some cell contains the missing-value `token`."""

    token: str


@dataclass(frozen=True)
class DateOrderEvidence:
    """The orders of day and month that are valid for every cell."""

    orders: frozenset[DateOrder]


type TypeEvidence = NoteEvidence | MissingValueEvidence | DateOrderEvidence | NumberFormatting
