"""Selects the dtype of a decimal column for analysis: float, unless that would round its ids."""

from dataclasses import dataclass

import polars as pl

MAX_EXACT_INTEGER = 2**53
_FRACTION = r"\.[0-9]*[1-9]"


@dataclass(frozen=True)
class DecimalRange:
    """The range of a decimal column. `|` merges the ranges of two sets of rows."""

    is_integer: bool = True
    max_magnitude: int = 0  # Only computed if `is_integer`.

    def __or__(self, other: DecimalRange) -> DecimalRange:
        return DecimalRange(
            self.is_integer and other.is_integer, max(self.max_magnitude, other.max_magnitude)
        )

    @property
    def dtype(self) -> pl.DataType:
        """Float64, or for large integers Int64 and then String, as in a text file."""
        if not self.is_integer or self.max_magnitude <= MAX_EXACT_INTEGER:
            return pl.Float64()
        return pl.Int64() if self.max_magnitude < 2**63 else pl.String()


def is_decimal_type(data_type: object) -> bool:
    """Return whether the polars or pyarrow `data_type` is a decimal type."""
    return hasattr(data_type, "precision")


def compute_decimal_range(column: pl.Series) -> DecimalRange:
    """Return the range of `column`, which holds decimals or their text without an exponent."""
    column = column.alias("")  # polars would treat a name such as "^a$" as a pattern.
    if any(
        values.cast(pl.String).str.contains(_FRACTION).any() for values in (column[:100], column)
    ):
        return DecimalRange(is_integer=False)
    digits = _format_integers(column).drop_nulls().str.strip_prefix("-")
    lengths = digits.str.len_bytes()
    return DecimalRange(True, int(str(digits.filter(lengths == (lengths.max() or 0)).max() or 0)))


def convert_decimals(column: pl.Series, dtype: pl.DataType | None = None) -> pl.Series:
    """Cast `column` to `dtype`, which defaults to the dtype of its `DecimalRange`."""
    if dtype is None:
        dtype = compute_decimal_range(column).dtype
    values = column if dtype.is_float() else _format_integers(column.alias(""))
    return values.cast(dtype).alias(column.name)


def _format_integers(column: pl.Series) -> pl.Series:
    """Return `column` as text, without a trailing decimal point and zeros: 7.00 becomes 7."""
    return column.cast(pl.String).str.replace(r"\.0*$", "")
