"""Parsing of text cells that hold a number with marks: `<0.01`, `12.3 p`, `24.6*` or `12 kg`."""

import polars as pl

from covey.table.reading.inference.numbers import NumberParser
from covey.table.reading.inference.patterns import CURRENCY_PATTERN
from covey.table.text import format_column

BELOW_SIGNS = ("<", "<=", "≤")
_EUROSTAT_FLAG = "[bcdefnprsuz]{1,3}"
# Footnote signs, Eurostat's and laboratories' status letters, and a note in brackets.
FLAG_PATTERN = rf"[*†‡]{{1,3}}| (?:{_EUROSTAT_FLAG}|[BEHJLU]{{1,2}})| ?[(\[][a-zA-Z0-9]{{1,2}}[)\]]"

_NUMBER = (
    rf"(?:{CURRENCY_PATTERN} ?)?[-+\u2212]?(?:[0-9]+(?:[.,' ][0-9]+)*|[.,][0-9]+)"
    r"(?:[eE][+-]?[0-9]+)?(?: ?%)?"
)
_MARKED_NUMBER = rf"^(?P<sign>[<>]=?|[≤≥]|) ?(?P<number>{_NUMBER})(?P<suffix>.*)$"
# Eurostat omits the space after a long number. After a short one, a letter makes a code: 12b.
_ATTACHED_FLAG = rf"([0-9]{{6}})({_EUROSTAT_FLAG})$"


def normalize_cells(values: pl.Series) -> pl.Series:
    """Return `values` as text with single spaces, null if blank, and no spreadsheet escape."""
    text = format_column(values.fill_nan(None) if values.dtype.is_float() else values)
    text = text.str.replace_all(r"\s+", " ").str.strip_chars().str.replace("^'([-+=@])", "$1")
    return text.replace("", None)


def split_marked_numbers(text: pl.Series) -> pl.DataFrame:
    """Return each cell's `sign`, `number` and `suffix` as text, or nulls if it has no number."""
    spaced = text.str.replace(_ATTACHED_FLAG, "$1 $2")
    return spaced.str.extract_groups(_MARKED_NUMBER).struct.unnest()


def normalize_units(suffixes: pl.Series) -> pl.Series:
    """Return `suffixes` without padding, footnote signs or a plural ending."""
    return suffixes.str.strip_chars(" *†‡").str.replace("^([a-zA-Z]{2,})s$", "$1")


def parse_marked_numbers(text: pl.Series, decimal: str, unit: str) -> pl.Series:
    """Parse `text` as floats, with null where the suffix is neither a flag, "+" nor `unit`.

    A value below a positive limit is half of that limit. Any other censored value is its limit.
    """
    signs, digits, suffixes = split_marked_numbers(text)
    numbers = NumberParser(is_canonical=False, decimal=decimal).parse(digits)
    is_valid = suffixes.str.contains(rf"^(?:{FLAG_PATTERN}|\+|)$") | (
        normalize_units(suffixes) == unit
    )
    is_halved = signs.is_in(BELOW_SIGNS) & (numbers > 0)
    values = (numbers / 2).zip_with(is_halved.fill_null(False), numbers)
    return values.set(~is_valid.fill_null(False), None)
