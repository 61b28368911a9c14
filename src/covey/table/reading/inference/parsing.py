"""Apply a parser to a column of text cells, after stripping them and nulling missing values."""

from dataclasses import dataclass

import polars as pl

from covey.table.reading.inference.dates import DateParser, SerialDateParser
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.inference.numbers import NumberParser
from covey.table.reading.layout.raw_table import NativeNumericColumn

SAMPLE_SIZE = 500
PADDING_CHARACTERS = " \t\n\x00\xa0\u2009\u200b\u202f\u3000\ufeff"


@dataclass(frozen=True)
class BooleanParser:
    def parse(self, cells: pl.Series) -> pl.Series:
        """Parse "true" and "false" in any case, with null for all other `cells`."""
        booleans = {"true": True, "false": False}
        return cells.str.to_lowercase().replace_strict(
            booleans, default=None, return_dtype=pl.Boolean
        )


ColumnParser = NumberParser | DateParser | SerialDateParser | BooleanParser


def strip_cells(cells: pl.Series) -> pl.Series:
    """Strip padding from `cells`, and replace empty strings with null."""
    cells = cells.str.strip_chars(PADDING_CHARACTERS)
    is_blank = cells == ""
    return cells.set(is_blank, None) if is_blank.any() else cells


def normalize_text(column: pl.Series, missing: MissingTokens) -> tuple[pl.Series, list[str]]:
    """Return `column` stripped, NFC-normalized and with nulls, and the missing tokens in it."""
    # Most text columns are categorical, so normalize each distinct cell once.
    is_low_cardinality = column.head(SAMPLE_SIZE).n_unique() < SAMPLE_SIZE // 2
    raw_cells = column.unique() if is_low_cardinality else column
    text, missing_tokens = missing.mask_tokens(strip_cells(raw_cells), in_literal_column=False)
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")
    if not is_low_cardinality:
        return text, missing_tokens
    is_changed = text.ne_missing(raw_cells)
    if is_changed.any():
        column = column.replace(raw_cells.filter(is_changed), text.filter(is_changed))
    return column, missing_tokens


def matches_native_parse(parser: ColumnParser | None, native: NativeNumericColumn) -> bool:
    """Whether `parser` would produce the values that polars parsed for a `native` column."""
    if isinstance(parser, SerialDateParser):
        return native.decimal is None
    return (
        isinstance(parser, NumberParser)
        and not parser.all_percent
        and native.decimal in (None, parser.decimal)
    )


def parse_column(
    column: pl.Series, parser: ColumnParser | None, missing: MissingTokens
) -> pl.Series:
    """Parse `column` with a resolved `parser`, where None means text.

    A column that is already numeric must satisfy `matches_native_parse`.
    """
    if parser is None:
        return normalize_text(column, missing)[0]
    base_parser = parser.number_parser if isinstance(parser, SerialDateParser) else parser
    if column.dtype == pl.String:
        column = base_parser.parse(
            missing.mask_tokens(strip_cells(column), in_literal_column=True)[0]
        )
    elif isinstance(base_parser, NumberParser):
        column = column.cast(base_parser.dtype)
    values = missing.mask_codes(column)[0]
    return parser.to_dates(values) if isinstance(parser, SerialDateParser) else values
