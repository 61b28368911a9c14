"""The reader's options and their validation."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from covey._text import format_quoted_list
from covey.table.reading.errors import ReadError
from covey.table.reading.expected_columns import ExpectedColumns, match_names

WHITESPACE_SEPARATOR = " "  # As a separator: any run of spaces and tabs.
_SEPARATOR_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "space": WHITESPACE_SEPARATOR,
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}


@dataclass(frozen=True)
class ReadOptions:
    """Validated read options. None means that the value is detected from the file."""

    separator: str | None = None
    decimal: str | None = None
    has_header: bool | None = None
    header_line: int | None = None
    names: tuple[str, ...] | None = None
    sheet: str | int | None = None
    missing: tuple[str, ...] | None = None
    encoding: str | None = None
    date_format: str | None = None
    text: tuple[str, ...] = ()
    usual_decimal: str | None = None  # Resolves 1.234 only if no cell of the file does.
    expected_columns: ExpectedColumns = field(default_factory=ExpectedColumns)
    transpose: bool = False

    def find_text_columns(self, names: Sequence[str]) -> set[str]:
        """Return `text`, and those of the file's column `names` that are expected to be text."""
        return {*self.text, *match_names(names, self.expected_columns.text).values()}


def validate_read_options(
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | int | None = None,
    names: Iterable[str] | None = None,
    sheet: str | int | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    text: str | Iterable[str] | None = None,
    transpose: bool | None = None,
    usual_decimal: str | None = None,
    expected_columns: ExpectedColumns | None = None,
) -> ReadOptions:
    """Validate and normalize the keyword arguments of `read_source`, or raise ReadError."""
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator, separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise ReadError(
                f"`separator` must be one character, 'tab' or 'space': {separator!r}.",
                option="separator",
            )
    for decimal_separator in (decimal, usual_decimal):
        if decimal_separator not in (None, ".", ","):
            raise ReadError(
                f"`decimal` must be '.' or ',', not {decimal_separator!r}.", option="decimal"
            )
    if header is not None and (not isinstance(header, int) or (header < 1 and header is not False)):
        raise ReadError(
            f"`header` must be true, false or a line number from 1, not {header!r}.",
            option="header",
        )
    if encoding is not None:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ReadError(
                f"`encoding` is {encoding!r}, which is not a known one.", option="encoding"
            ) from None
    if transpose not in (None, True, False):
        raise ReadError(
            f"`transpose` must be true or false, not {transpose!r}.", option="transpose"
        )
    if date_format is not None:
        _check_date_format(date_format)
    if isinstance(missing, Mapping):
        raise ReadError(
            "`missing` takes values for all columns here. Pass values by column to covey.explore "
            "or Model.apply.",
            option="missing",
        )
    user_names = _to_string_tuple(names)
    if repeated := [name for name, count in Counter(user_names or ()).items() if count > 1]:
        raise ReadError(
            f"`names` holds {format_quoted_list(repeated)} more than once.", option="names"
        )
    return ReadOptions(
        separator=separator,
        decimal=decimal,
        has_header=None if header is None else bool(header),
        header_line=None if isinstance(header, bool) else header,
        names=user_names,
        sheet=sheet,
        missing=_to_string_tuple(missing),
        encoding=encoding,
        date_format=date_format,
        text=_to_string_tuple(text) or (),
        usual_decimal=usual_decimal,
        expected_columns=expected_columns or ExpectedColumns(),
        transpose=bool(transpose),
    )


def _to_string_tuple(value: str | float | Iterable[str | float] | None) -> tuple[str, ...] | None:
    """Return a scalar or iterable `value` as a tuple of strings, or None for None."""
    if value is None:
        return None
    return (str(value),) if isinstance(value, str | int | float) else tuple(map(str, value))


def _check_date_format(date_format: str) -> None:
    """Raise ReadError unless `date_format` contains "%" and polars accepts it as a pattern."""
    message = f"`date_format` must be a pattern such as '%d/%m/%Y', not {date_format!r}."
    if "%" not in date_format:
        raise ReadError(message, option="date_format")
    try:
        pl.Series([""]).str.to_datetime(date_format, strict=False)
    except pl.exceptions.PolarsError:
        raise ReadError(message, option="date_format") from None
