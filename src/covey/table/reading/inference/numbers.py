"""Parse formatted numbers: 1,234.5 and 1.234,5, $12, 7%, (300) and 300-."""

from dataclasses import dataclass

import polars as pl

from covey.table.reading.inference.patterns import (
    AMBIGUOUS_NUMBER_PATTERN,
    CURRENCY_PATTERN,
    DECIMAL_COMMA_PATTERN,
    DECIMAL_POINT_PATTERN,
)

_CELL = pl.col("cell")
_DIGITS = "[0-9.,][0-9.,' ]*(?:[eE][+-]?[0-9]+)?"
_SIGNED_DIGITS = rf"^(?:[+-]?{_DIGITS}|\({_DIGITS}\)|{_DIGITS}-)$"


@dataclass(frozen=True)
class NumberParser:
    """Parses each cell in its only valid way. `decimal` resolves ambiguous cells like 1.234."""

    is_canonical: bool = True  # Only digits, a sign, a decimal point and an exponent.
    is_integer: bool = False
    decimal: str = "."
    all_percent: bool = False  # A bare 15 among percentages means 15%.

    @property
    def dtype(self) -> pl.DataType:
        return pl.Int64() if self.is_integer else pl.Float64()

    def parse(self, cells: pl.Series) -> pl.Series:
        """Parse the text `cells` as `dtype`, with null for each cell that is not a number."""
        if not self.is_canonical:
            cells = self.to_canonical(split_numbers(cells)).alias(cells.name)
        values = cells.cast(self.dtype, strict=False)
        return values if self.is_integer else values.fill_nan(None)

    def to_canonical(self, components: pl.DataFrame) -> pl.Series:
        """Format the `components` from `split_numbers` as text that polars can cast."""
        digits, point, comma = pl.col("digits"), pl.col("point"), pl.col("comma")
        uses_decimal_comma = comma if self.decimal == "," else comma & ~point
        unformatted = (
            pl.when(uses_decimal_comma)
            .then(digits.str.replace_many([".", " ", "'", ","], ["", "", "", "."]))
            .when(point)
            .then(digits.str.replace_many([",", " ", "'"], [""] * 3))
        )
        sign = pl.when("negative").then(pl.lit("-")).otherwise(pl.lit(""))
        # An exponent, not a division, so that 12.3% gives exactly the same float as 0.123.
        is_percent = pl.col("percent") | self.all_percent
        scale = pl.when(is_percent).then(pl.lit("e-2")).otherwise(pl.lit(""))
        return components.select(pl.coalesce(sign + unformatted + scale, "infinity")).to_series()


def split_numbers(cells: pl.Series) -> pl.DataFrame:
    """Split each cell into digits, sign and percent, and flag its valid decimal separators."""
    frame = cells.to_frame("cell").lazy()
    if cells.str.len_bytes().sum() != cells.str.len_chars().sum():
        # NFKC handles full-width digits and no-break spaces, but would turn 10² into 102.
        normalized = _CELL.str.normalize("NFKC").str.replace_many(
            ["\u2212", "\u2013", "\u2019"], ["-", "-", "'"]
        )
        frame = frame.select(pl.when(~_CELL.str.contains(r"\p{No}")).then(normalized).alias("cell"))
    stripped, digits = pl.col("bare"), pl.col("digits")
    return (
        frame.with_columns(
            # Accounting formats write a zero as a currency sign and a dash.
            bare=_CELL.str.replace(
                f"^(?:{CURRENCY_PATTERN} *-|- *{CURRENCY_PATTERN})$", "0"
            ).str.replace(f" *(?:{CURRENCY_PATTERN}|%) *", ""),
            percent=_CELL.str.contains("%", literal=True),
            infinity=pl.when(_CELL.str.contains("^(?i)[+-]?inf(inity)?$")).then(_CELL),
        )
        .with_columns(
            digits=pl.when(stripped.str.contains(_SIGNED_DIGITS)).then(
                stripped.str.strip_chars("+-() ")
            ),
            negative=stripped.str.contains("^[-(]|-$"),
        )
        .with_columns(
            point=digits.str.contains(f"^{DECIMAL_POINT_PATTERN}$").fill_null(False),
            comma=digits.str.contains(f"^{DECIMAL_COMMA_PATTERN}$").fill_null(False),
        )
        .drop("bare")
        .collect()
    )


@dataclass(frozen=True)
class NumberFormatting:
    """The separators, currencies and percent signs observed in a numeric column."""

    decimals: frozenset[str]  # The decimal separators that some cell requires.
    has_multiple_separators: bool  # In one cell, as in 1,234.5 or 1,234,567.
    ambiguous_row: int | None  # The first cell like 1.234.
    currencies: tuple[str, ...]
    has_percent: bool
    all_percent: bool
    has_trailing_zero: bool  # In a cell like 1.200.
    has_hundreds: bool  # A cell like 950, with no separator.

    @property
    def suggests_thousands(self) -> bool:
        """Whether 1.200 probably means 1200. Next to 950, a decimal would be written 1.2."""
        return (self.has_trailing_zero and self.has_hundreds) or "€" in self.currencies


def detect_formatting(components: pl.DataFrame) -> NumberFormatting:
    """Summarize the `components` from `split_numbers`."""
    numbers = components.with_row_index().filter(pl.col("point") | pl.col("comma"))
    point, comma, percent = numbers["point"], numbers["comma"], numbers["percent"]
    digits = numbers["digits"]
    is_ambiguous = digits.str.contains(f"^{AMBIGUOUS_NUMBER_PATTERN}$")
    ambiguous_rows = numbers["index"].filter(is_ambiguous)
    with_currency = numbers["cell"].filter(numbers["cell"].str.contains(CURRENCY_PATTERN))
    non_percent_digits = digits.filter(~percent)
    return NumberFormatting(
        frozenset(
            separator
            for separator, is_required in ((".", ~comma), (",", ~point))
            if is_required.any()
        ),
        digits.str.contains("[.,].*[.,]").any(),
        ambiguous_rows[0] if len(ambiguous_rows) else None,
        tuple(sorted(with_currency.str.extract(CURRENCY_PATTERN, 0).unique())),
        percent.any(),
        percent.any() and non_percent_digits.str.contains("^[1-9]").any(),
        digits.filter(is_ambiguous).str.ends_with("0").any(),
        digits.str.contains("^[1-9][0-9]{1,2}$").any(),
    )


def is_multi_select(cells: pl.Series) -> bool:
    """Whether some cell is a multi-select survey answer, such as "1,3,4"."""
    return cells.str.contains("^[0-9]{1,2}(,[0-9]{1,2}){2,}$").any()


def can_be_multi_select(cells: pl.Series) -> bool:
    """Whether every comma is between ascending digits, as in "1,3", which is rare in decimals."""
    pairs = cells.filter(cells.str.contains(",", literal=True))
    is_ascending = pairs.str.contains("^[1-9],[1-9]$") & (pairs.str.head(1) < pairs.str.tail(1))
    return len(pairs) > 0 and is_ascending.all()


def has_unambiguous_decimal_point(canonical: pl.Series) -> bool:
    """Whether some `canonical` number has a point that cannot be a thousands separator."""
    has_point = canonical.str.contains(".", literal=True)
    return (has_point & ~canonical.str.contains(f"^[+-]?{AMBIGUOUS_NUMBER_PATTERN}$")).any()
