"""The values of one column, as numbers or as category codes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.error_context import InvalidRowError
from covey.table.column_stats import StepCounts, get_sample_indices
from covey.table.dataframes import ColumnArray
from covey.table.levels import format_level
from covey.table.reading.inference.dates import is_date_like, parse_dates
from covey.table.times import to_python_values

_MICROSECONDS_PER_DAY = 86_400e6
# Integers within this range index a lookup table, which is faster than sorting them.
_MAX_LOOKUP_RANGE = 1024


class Factorization(NamedTuple):
    """The distinct values of a column as text, before equivalent names are merged into levels."""

    names: list[str]
    counts: IntArray  # (n_names,)
    codes: IntArray  # (n_rows,) index into `names`; n_names for a missing value


class ColumnValues:
    """One in-memory column, which implements `ColumnStats`. Each conversion is cached."""

    def __init__(self, name: str, values: ColumnArray, start: int = 0) -> None:
        self.name, self.values, self.n_rows = name, values, len(values)
        self.start = start  # the row offset, if this is a partition of a longer column
        self.ordered_levels: tuple[str, ...] | None = None  # set if the dtype is ordered
        if isinstance(values, pl.Series):
            self.is_number = values.dtype.is_numeric() or values.dtype in (pl.Null, pl.Duration)
            self.is_date = values.dtype in (pl.Date, pl.Datetime, pl.Time)
            self.is_boolean = values.dtype == pl.Boolean
            self.is_nested = values.dtype.is_nested() or isinstance(
                values.dtype, pl.Object | pl.Binary | pl.BaseExtension
            )
            if isinstance(values.dtype, pl.Enum):
                self.ordered_levels = tuple(values.dtype.categories)
        else:
            self.is_boolean = values.dtype.kind == "b"
            self.is_number = not self.is_boolean
            self.is_date = self.is_nested = False

    @cached_property
    def n_missing(self) -> int:
        values = self.values
        if isinstance(values, pl.Series):
            return values.null_count() + (
                int(values.is_nan().sum()) if values.dtype.is_float() else 0
            )
        return int(np.count_nonzero(np.isnan(values))) if values.dtype.kind == "f" else 0

    @cached_property
    def numbers(self) -> Array:
        """The values as numbers of any dtype, with NaN for missing. Dates are days since 1970."""
        values = self.values
        if not isinstance(values, pl.Series):
            return values
        self._check_not_nested()
        if not (self.is_number or self.is_date or self.is_boolean):
            values = self._parse_text(values.cast(pl.String).str.strip_chars().replace("", None))
        if values.dtype.is_temporal():
            return _convert_to_days(values)
        is_numpy_dtype = values.dtype.is_float() or _is_numpy_integer(values)
        return (values if is_numpy_dtype else values.cast(float)).to_numpy()

    @cached_property
    def factorization(self) -> Factorization:
        values = self.values
        if not isinstance(values, pl.Series):
            return _factorize_numbers(values)
        if values.dtype.is_float() or _is_numpy_integer(values):
            return _factorize_numbers(values.to_numpy())
        self._check_not_nested()
        is_text = values.dtype in (pl.String, pl.Enum, pl.Categorical)
        distinct = values.unique().drop_nulls().sort()
        if is_text:
            names = distinct.cast(pl.String).to_list()
            codes = values.cast(pl.Enum(names)).to_physical().cast(pl.Int32)
        else:
            names = [format_level(value) for value in to_python_values(distinct)]
            codes = values.rank("dense").cast(pl.Int32) - 1 if names else values.cast(pl.Int32)
        filled_codes = codes.fill_null(len(names)).to_numpy()
        return Factorization(
            names, np.bincount(filled_codes, minlength=len(names) + 1)[:-1], filled_codes
        )

    @cached_property
    def value_range(self) -> tuple[float, float]:
        return float(np.fmin.reduce(self.numbers)), float(np.fmax.reduce(self.numbers))

    @cached_property
    def is_integer(self) -> bool:
        """Whether every non-missing number is a finite integer, whatever the dtype."""
        if not all(map(float.is_integer, map(float, self._leading_distinct_numbers))):
            return False
        numbers = self.numbers
        if numbers.dtype.kind != "f":
            return True
        return not ((np.floor(numbers) < numbers) | np.isinf(numbers)).any()

    @cached_property
    def _leading_distinct_numbers(self) -> tuple[float, ...]:
        """The distinct numbers in the first rows, which allow early exits on continuous data."""
        return tuple({number for number in self.numbers[:16].tolist() if number == number})

    @cached_property
    def step_counts(self) -> StepCounts:
        """The counts of steps of +1 and -1 between consecutive non-missing numbers."""
        numbers = self.numbers.astype(np.float64)
        return StepCounts.from_numbers(numbers[numbers == numbers] if self.n_missing else numbers)

    @cached_property
    def sample(self) -> ColumnArray:
        """The non-missing values at `get_sample_indices`, as numbers or as text."""
        return self.take_non_missing(get_sample_indices(self.n_rows))

    def take_non_missing(self, row_indices: IntArray) -> ColumnArray:
        """Return the non-missing values at the ascending `row_indices`, as numbers or as text."""
        values = self.numbers if self.is_number or self.is_date or self.is_boolean else self.values
        values = values if len(row_indices) == self.n_rows else values[row_indices]
        if isinstance(values, pl.Series):
            return values.drop_nulls().cast(pl.String)
        return values[values == values]

    def count_values(self, max_distinct: int) -> dict[str, int] | None:
        """Return the count of each distinct value, or None if there are over `max_distinct`."""
        self._check_not_nested()
        if self.is_number and len(self._leading_distinct_numbers) > max_distinct:
            return None
        is_factorized = "factorization" in vars(self)
        if self.n_rows > max_distinct and not is_factorized:
            # Factorizing a high-cardinality column is far slower than rejecting it on a sample.
            if _count_distinct(self.values[: 2 * max_distinct + 32]) > max_distinct:
                return None
            if (
                len(get_sample_indices(self.n_rows)) < self.n_rows
                and _count_distinct(self.sample) > max_distinct
            ):
                return None
        names, counts, _ = self.factorization
        return (
            dict(zip(names, counts.tolist(), strict=True)) if len(names) <= max_distinct else None
        )

    def _parse_text(self, text: pl.Series) -> pl.Series:
        """Parse `text` as numbers or else as dates. Raise `InvalidRowError` if a value fails."""
        parsed = text.cast(pl.Float64, strict=False)
        if parsed.null_count() > text.null_count() and is_date_like(text):
            parsed = parse_dates(text, self.name)
        if parsed.null_count() > text.null_count():
            row = int((parsed.is_null() & text.is_not_null()).arg_true()[0])
            raise InvalidRowError(
                f"Column {self.name!r} should hold numbers, but row {self.start + row} is "
                f"{text[row]!r}. Correct it or, if it stands for no value, list it in `missing` "
                "when the file is read."
            )
        return parsed

    def _check_not_nested(self) -> None:
        if self.is_nested:
            raise ValueError(
                f"Column {self.name!r} holds {self.values.dtype} values, which are neither numbers "
                "nor categories. Exclude it, or split it into scalar columns."
            )


def _count_distinct(values: ColumnArray) -> int:
    """Return the number of distinct `values`, excluding null and NaN."""
    if isinstance(values, pl.Series) and not values.dtype.is_float():
        return values.drop_nulls().n_unique()
    numbers = values.to_numpy() if isinstance(values, pl.Series) else values
    sorted_numbers = np.sort(numbers[numbers == numbers])
    return len(sorted_numbers) - int(np.count_nonzero(sorted_numbers[1:] == sorted_numbers[:-1]))


def _is_numpy_integer(values: pl.Series) -> bool:
    """Return whether `values` converts to a NumPy integer array."""
    is_supported = values.dtype.is_integer() and values.dtype not in (pl.Int128, pl.UInt128)
    return is_supported and not values.null_count()


def _convert_to_days(values: pl.Series) -> FloatArray:
    """Return dates as float days since 1970, and times and durations as their length in days."""
    if values.dtype == pl.Date:
        return values.to_physical().cast(float).to_numpy()
    is_duration = values.dtype in (pl.Time, pl.Duration)
    ticks = values.cast(pl.Duration("us")).to_physical() if is_duration else values.dt.epoch("us")
    return ticks.cast(float).to_numpy() / _MICROSECONDS_PER_DAY


def _factorize_numbers(values: Array) -> Factorization:
    """Return the sorted distinct `values` as text, with counts and codes. NaN is missing."""
    values = np.ascontiguousarray(values)
    scalar_type = bool if values.dtype.kind == "b" else int
    minimum, maximum = np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
    if maximum - minimum < _MAX_LOOKUP_RANGE and abs(minimum) < 2**52:
        offsets = _compute_integer_offsets(
            values, minimum, missing_offset=int(maximum - minimum) + 1
        )
        if offsets is not None:
            counts = np.bincount(offsets)[: int(maximum - minimum) + 1]
            (present_offsets,) = counts.nonzero()
            lookup = np.full(len(counts) + 1, len(present_offsets), np.int16)
            lookup[present_offsets] = np.arange(len(present_offsets))
            names = [str(scalar_type(minimum + offset)) for offset in present_offsets.tolist()]
            return Factorization(names, counts[present_offsets], lookup.take(offsets))
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    n_names = len(distinct) - int(distinct[-1] != distinct[-1])  # NaN sorts last.
    return Factorization(
        [format_level(value) for value in distinct[:n_names]], counts[:n_names], codes
    )


def _compute_integer_offsets(values: Array, minimum: float, missing_offset: int) -> IntArray | None:
    """Return `values - minimum` with `missing_offset` for NaN, or None for non-integer values."""
    if values.dtype.kind != "f":
        return np.subtract(values, minimum, dtype=np.intp, casting="unsafe")
    if not float(minimum).is_integer():
        return None
    filled = np.fmin(values, np.float64(minimum + missing_offset))
    integers = filled.astype(np.intp)
    return integers - int(minimum) if (integers == filled).all() else None
