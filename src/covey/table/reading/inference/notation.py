"""Determine whether the values parsed from a text column preserve all of its information."""

from dataclasses import dataclass
from decimal import Decimal
from sys import float_info, maxsize

import polars as pl

from covey.table.decimals import MAX_EXACT_INTEGER
from covey.table.reading.inference.dates import DateParser, is_date_like
from covey.table.reading.inference.parsing import strip_cells
from covey.table.reading.inference.patterns import (
    DATE_PATTERN,
    LITERAL_MISSING_TOKENS,
    MISSING_TOKENS,
)

# Tokens such as "unknown", and Stata's .a, carry more information than a null.
_NULL_TOKENS = sorted(
    MISSING_TOKENS
    | {"", "-nan", "nat", "n.a"}
    | {token for token in LITERAL_MISSING_TOKENS if not any(map(str.isalpha, token))}
)
_UNFORMATTED_NUMBER = r"^-?[0-9]*(?:[.,][0-9]*)?$"
# A plus sign, a leading zero, or a code such as 12E3.
_CODE = r"^(?:\+|-?0[0-9]|[0-9]+[eE][0-9]+$)"
_GROUPED_DIGITS = r"^[0-9]{1,3}(?:(?: [0-9]{3})+|(?:\.[0-9]{3}){2,})$"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})"
_IP_ADDRESS = rf"^{_OCTET}(?:\.{_OCTET}){{3}}$"
_SERIAL_DATE = r"^\s*[1-6][0-9]{4}\s*$"
_INTEGER_PART = "-?(?:0|[1-9][0-9]*)"
_SAMPLE_SIZE = 64


@dataclass(frozen=True)
class ColumnNotation:
    """How the cells of a column are written. `|` merges the results for two sets of rows."""

    has_unparsed_cells: bool = False  # Such as <0.5 among numbers.
    has_lossy_cells: bool = False  # Such as +49, 038.9, or a time with an offset.
    min_decimal_places: int = maxsize
    max_padded_decimal_places: int = 0  # The most decimal places of a cell whose last decimal is 0.
    is_verbatim: bool = False  # The parsed column is text, and equals the cells.
    has_long_integers: bool = False  # Exact as integers, but another partition may hold floats.
    has_grouped_digits: bool = False  # 123 456 789 may be an amount or an identifier.
    has_ip_addresses: bool = False  # 192.168.100.200 also parses as grouped digits.
    has_serial_dates: bool = False  # 45322 may be a date or the key of a date table.

    def __or__(self, other: ColumnNotation) -> ColumnNotation:
        return ColumnNotation(
            self.has_unparsed_cells or other.has_unparsed_cells,
            self.has_lossy_cells or other.has_lossy_cells,
            min(self.min_decimal_places, other.min_decimal_places),
            max(self.max_padded_decimal_places, other.max_padded_decimal_places),
            self.is_verbatim and other.is_verbatim,
            self.has_long_integers or other.has_long_integers,
            self.has_grouped_digits or other.has_grouped_digits,
            self.has_ip_addresses or other.has_ip_addresses,
            self.has_serial_dates or other.has_serial_dates,
        )

    @property
    def has_uneven_zeros(self) -> bool:
        """Whether trailing zeros may be significant: uniform zero padding distinguishes nothing."""
        return self.max_padded_decimal_places > self.min_decimal_places

    def is_code(self, dtype: pl.DataType) -> bool:
        """Whether parsing to `dtype` drops part of a cell, or could merge 250.00 with 250.0."""
        return self.has_lossy_cells or (
            dtype.is_float() and (self.has_uneven_zeros or self.has_long_integers)
        )


def measure_notation(cells: pl.Series, values: pl.Series) -> ColumnNotation:
    """Compare the text `cells` with the `values` that were parsed from them."""
    # polars would treat a name such as "^a$" as a pattern.
    cells, values, is_verbatim = cells.alias(""), values.alias(""), False
    if values.dtype == pl.String:
        is_verbatim = cells.equals(values)
        # Other partitions may resolve this column as numbers or dates.
        values = DateParser().parse(strip_cells(cells)) if is_date_like(values) else values
    if values.dtype == pl.String:
        return ColumnNotation(_has_content(cells), is_verbatim=is_verbatim)
    values = restore_missing_codes(cells, values)
    unparsed = ColumnNotation(is_verbatim=is_verbatim)
    if values.has_nulls():
        unparsed = ColumnNotation(
            _has_content(cells.filter(values.is_null())), is_verbatim=is_verbatim
        )
        cells, values = cells.filter(values.is_not_null()), values.drop_nulls()
    if values.is_empty() or values.dtype == pl.Boolean:
        return unparsed
    if values.dtype.is_temporal():
        return unparsed | ColumnNotation(
            has_lossy_cells=_has_lossy_dates(cells),
            is_verbatim=True,
            has_serial_dates=cells.str.contains(_SERIAL_DATE).all(),
        )
    numbers = _match_uniform_format(cells) or _measure_number_notation(strip_cells(cells), values)
    has_long_integers = (
        values.dtype.is_integer()
        and not values.is_between(-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER).all()
    )
    digits = ColumnNotation(
        has_lossy_cells=_has_lost_digits(cells, values) or _exceeds_float_range(cells, values),
        has_long_integers=has_long_integers,
    )
    return unparsed | numbers | digits


def restore_missing_codes(cells: pl.Series, values: pl.Series) -> pl.Series:
    """Restore numbers such as -99, which the `missing` option replaced with null."""
    if not values.dtype.is_numeric() or values.count() == cells.count():
        return values
    rows = values.is_null().arg_true()
    codes = strip_cells(cells.alias("").gather(rows)).cast(values.dtype, strict=False)
    return values.clone().scatter(rows, codes.fill_nan(None) if codes.dtype.is_float() else codes)


def _has_content(cells: pl.Series) -> bool:
    """Return whether some cell, stripped and lowercased, is neither blank nor a null token."""
    return any(
        not strip_cells(subset.unique()).str.to_lowercase().is_in(_NULL_TOKENS).all()
        for subset in (cells.head(_SAMPLE_SIZE), cells)
    )


def _has_lossy_dates(cells: pl.Series) -> bool:
    """Whether some date has a two-digit year, an offset from UTC, or nanoseconds."""
    if not cells.str.contains("[0-9]{4}").all():
        return True
    if cells.str.contains(r":[0-9]{2}\.[0-9]{6}0*[1-9]").any():
        return True
    zoned = strip_cells(cells.filter(cells.str.contains(":.*[+-]")))
    return not zoned.is_empty() and zoned.str.contains(DATE_PATTERN).any()


def _match_uniform_format(cells: pl.Series) -> ColumnNotation | None:
    """Return the notation if all `cells` match the number format of the first ones, else None.

    This fast path is one search of the whole column.
    """
    fractions = [cell.partition(".")[2] for cell in cells.head(_SAMPLE_SIZE).to_list()]
    is_padded = any(digits.endswith("0") and digits.isdigit() for digits in fractions)
    decimal_places = min(map(len, fractions))
    if not is_padded and len(cells) > _SAMPLE_SIZE:
        decimal_places = min(decimal_places, 1)
    fraction = (
        rf"\.[0-9]{{{decimal_places}}}(?:[0-9]*[1-9])?" if decimal_places else r"(?:\.[0-9]*[1-9])?"
    )
    number = rf"(?:{_INTEGER_PART}{fraction}|-?[0-9](?:\.[0-9]+)?[eE][+-][0-9]+)"
    if not cells.str.join("\n").str.contains(rf"^(?:{number}\n)*{number}$").item():
        return None
    is_padded = is_padded or (decimal_places == 1 and cells.str.ends_with(".0").any())
    return ColumnNotation(
        min_decimal_places=decimal_places,
        max_padded_decimal_places=decimal_places if is_padded else 0,
    )


def _measure_number_notation(cells: pl.Series, values: pl.Series) -> ColumnNotation:
    """Detect code-like cells, and measure the decimal places and zero padding of the others."""
    if cells.str.contains(_CODE).any():
        return ColumnNotation(has_lossy_cells=True)
    # A currency, percent sign or thousands separator marks a quantity, whose zeros are padding.
    is_unformatted = cells.str.contains(_UNFORMATTED_NUMBER)
    grouped_cells = cells.filter(cells.str.contains(_GROUPED_DIGITS))
    cells, values = cells.filter(is_unformatted), values.filter(is_unformatted)
    separator_index = cells.str.find("[.,]")
    decimal_places = (cells.str.len_bytes() - separator_index - 1).fill_null(0)
    is_grouped = (values.abs() >= 1000) & (separator_index <= 3 + (values < 0).cast(pl.UInt32))
    is_included = ~is_grouped.fill_null(False)
    padded_decimal_places = decimal_places.filter(is_included & cells.str.ends_with("0")).to_numpy()
    return ColumnNotation(
        min_decimal_places=int(
            decimal_places.filter(is_included).cast(pl.Int64).to_numpy().min(initial=maxsize)
        ),
        max_padded_decimal_places=int(padded_decimal_places.max(initial=0)),
        has_grouped_digits=not grouped_cells.is_empty(),
        has_ip_addresses=grouped_cells.str.contains(_IP_ADDRESS).any(),
    )


def _has_lost_digits(cells: pl.Series, values: pl.Series) -> bool:
    """Whether a cell has digits that its float lacks.

    A cell that is the shortest spelling of its float passes. Many other cells mean a fixed format
    such as %.18e, which is checked for merged values, and on a sample for digits.
    """
    if not values.dtype.is_float():
        return False
    lengths = cells.str.len_bytes()
    long_rows = (lengths > float_info.dig).arg_true()
    if long_rows.is_empty():
        return False
    cells, values = cells.gather(long_rows), values.gather(long_rows)
    needs_check = (cells != values.cast(pl.String)) | (values.abs() > MAX_EXACT_INTEGER)
    cells, values = cells.filter(needs_check), values.filter(needs_check)
    if cells.is_empty():
        return False
    if len(cells) > _SAMPLE_SIZE and values.n_unique() < strip_cells(cells).n_unique():
        return True
    rows = [
        *range(0, len(cells), len(cells) // _SAMPLE_SIZE + 1),
        cells.str.len_bytes().arg_max() or 0,
        values.abs().arg_max() or 0,
    ]
    pairs = zip(cells.gather(rows).to_list(), values.gather(rows).to_list(), strict=True)
    return not all(_has_same_digits(cell, value) for cell, value in pairs)


def _exceeds_float_range(cells: pl.Series, values: pl.Series) -> bool:
    """Whether a cell underflows or overflows a float, as 1e-999 and 1e999 do."""
    if not values.dtype.is_float():
        return False
    rows = (~values.abs().is_between(float_info.min, float_info.max)).arg_true()
    rows = rows.gather(cells.gather(rows).arg_unique())
    return not all(map(_has_same_digits, cells.gather(rows), values.gather(rows), strict=True))


def _has_same_digits(cell: str, value: float) -> bool:
    """Return whether the float `value` reproduces the significant digits of the text `cell`."""
    if abs(value) > MAX_EXACT_INTEGER and "e" not in cell.lower():
        return "inf" in cell.lower()  # Any other is an id, which a float prints differently.
    digits = "".join(filter(str.isdecimal, cell.lower().partition("e")[0])).strip("0")
    representations = repr(value), f"{value:.{max(len(digits) - 1, 0)}e}"
    return any(
        digits == "".join(map(str, Decimal(representation).as_tuple().digits)).strip("0")
        for representation in representations
    )
