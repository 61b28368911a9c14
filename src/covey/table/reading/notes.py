"""Reader notes with a code, and the data that an analysis needs to redact the values they quote.

A note that quotes a cell, or that a caller selects, must be a `Note`: a plain string has no code,
and `redact_notes` passes it through.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from covey._text import format_quoted_list, quote_text


class NoteCode(Enum):
    """What a note reports, independent of its wording."""

    AMBIGUOUS_DATES = auto()
    COMMA_SEPARATED_LISTS = auto()
    DECIMAL_COMMA = auto()
    DECLARED_KIND = auto()
    KEPT_SUMMARY_ROW = auto()
    MISSING_VALUE = auto()
    MIXED_CURRENCIES = auto()
    MULTILINE_HEADER = auto()
    PERCENTAGES = auto()
    ROW_NAMES = auto()
    SERIAL_DATES = auto()
    SKIPPED_FOOTER = auto()
    SKIPPED_PREAMBLE = auto()
    SKIPPED_SUMMARY_ROW = auto()
    THOUSANDS_COMMA = auto()
    TWO_DIGIT_YEARS = auto()
    UNKNOWN_TEXT_COLUMN = auto()
    UNPARSED_CELLS = auto()


@dataclass(frozen=True)
class _ColumnRedaction:
    column: str

    def redact(self, text: str, hidden_columns: Set[str]) -> str | None:
        """Return `text`, or None to drop the note if `column` is in `hidden_columns`."""
        return None if self.column in hidden_columns else text


@dataclass(frozen=True)
class _ColumnListRedaction:
    prefix: str
    columns: tuple[str, ...]
    suffix: str

    def format_text(self, columns: Sequence[str]) -> str:
        """Return the note that lists the quoted `columns` between `prefix` and `suffix`."""
        return f"{self.prefix} {format_quoted_list(columns)}.{self.suffix}"

    def redact(self, text: str, hidden_columns: Set[str]) -> str | None:
        """Rebuild the note without `hidden_columns`, or return None if no column remains."""
        columns = [name for name in self.columns if name not in hidden_columns]
        return self.format_text(columns) if columns else None


@dataclass(frozen=True)
class _RowRedaction:
    template: str

    def redact(self, text: str, hidden_columns: Set[str]) -> str | None:
        """Return the note with "..." for the quoted row if any column is hidden, else `text`."""
        return self.template.format(quote_text("...")) if hidden_columns else text


type _Redaction = _ColumnRedaction | _ColumnListRedaction | _RowRedaction


class Note(str):
    """A note's text and `code`. It is a `str` because `ReadResult.notes` has that type."""

    code: NoteCode
    redaction: _Redaction | None

    def __new__(cls, code: NoteCode, text: str, redaction: _Redaction | None = None) -> Self:
        note = super().__new__(cls, text)
        note.code, note.redaction = code, redaction
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[NoteCode, str, _Redaction | None]]:
        return type(self), (self.code, str(self), self.redaction)


def build_column_note(code: NoteCode, column: str, text: str) -> Note:
    """Return `text` as a note that may quote values of `column`."""
    return Note(code, text, _ColumnRedaction(column))


def build_shared_note(code: NoteCode, prefix: str, columns: Sequence[str], suffix: str) -> Note:
    """Return a note that lists `columns` between `prefix` and `suffix`."""
    redaction = _ColumnListRedaction(prefix, tuple(columns), suffix)
    return Note(code, redaction.format_text(columns), redaction)


def build_row_note(code: NoteCode, template: str, quoted_row: str) -> Note:
    """Return a note with `quoted_row`, which may hold values of any column, in place of `{}`."""
    return Note(code, template.format(quoted_row), _RowRedaction(template))


def exclude_notes(notes: Iterable[str], code: NoteCode) -> list[str]:
    """Return the notes that do not have `code`."""
    return [note for note in notes if not (isinstance(note, Note) and note.code is code)]


def omit_columns(note: Note, names: Set[str]) -> Note | None:
    """Return `note` without the columns `names`, or None if it concerns no other column."""
    redaction = note.redaction
    if isinstance(redaction, _ColumnListRedaction):
        columns = [name for name in redaction.columns if name not in names]
        if not columns:
            return None
        return build_shared_note(note.code, redaction.prefix, columns, redaction.suffix)
    return None if isinstance(redaction, _ColumnRedaction) and redaction.column in names else note


def redact_notes(notes: Iterable[str], hidden_columns: Set[str]) -> tuple[str, ...]:
    """Return the notes as plain strings, without any value of `hidden_columns`."""
    redacted = (
        note.redaction.redact(note, hidden_columns)
        if isinstance(note, Note) and note.redaction
        else note
        for note in notes
    )
    return tuple(str(text) for text in redacted if text is not None)
