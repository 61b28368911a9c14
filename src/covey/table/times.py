"""Conversion of dates and durations between the ranges of NumPy, polars and Python."""

from typing import Any

import numpy as np
import polars as pl

from covey.runtime.arrays import Array

_MAX_DAY = 90_000_000  # From 1970. Databases store an infinite date as a far later one.
_PYTHON_DAY_RANGE = -719_161, 2_932_895  # the years 1 to 9999, less a day for any time zone
_TICKS_PER_DAY = {"Y": 1 / 366, "M": 1 / 31, "W": 1 / 7, "D": 1, "h": 24, "m": 1440, "s": 86_400}
_TICKS_PER_DAY |= {
    unit: 86_400 * 1000**power for power, unit in enumerate(("ms", "us", "ns", "ps", "fs", "as"), 1)
}


def convert_to_microseconds(times: Array) -> Array:
    """Convert NumPy `times` to microseconds for polars. Values beyond `_MAX_DAY` become NaT."""
    unit, count = np.datetime_data(times.dtype)
    ticks, target_dtype = times.astype(np.int64), f"{times.dtype.kind}8[us]"
    ticks_per_day = _TICKS_PER_DAY.get(unit, 1)
    is_missing = np.isnat(times) | (np.abs(ticks * (count / ticks_per_day)) > _MAX_DAY)
    ticks[is_missing] = 0
    if ticks_per_microsecond := int(ticks_per_day // _TICKS_PER_DAY["us"]):
        # NumPy's unit conversion overflows near the earliest time, which is pandas.Timestamp.min.
        quotient, remainder = np.divmod(ticks, ticks_per_microsecond)
        converted = (quotient * count + remainder * count // ticks_per_microsecond).view(
            target_dtype
        )
    else:
        converted = ticks.view(times.dtype.newbyteorder("=")).astype(target_dtype)
    converted[is_missing] = "NaT"
    return converted


def _find_out_of_range_dates(column: pl.Series, first_day: int, last_day: int) -> pl.Series | None:
    """Return a mask of the dates outside [first_day, last_day], or None if there are none."""
    if column.dtype not in (pl.Date, pl.Datetime):
        return None
    ticks_per_day = _TICKS_PER_DAY[getattr(column.dtype, "time_unit", "D")]
    is_outside = ~(column.to_physical() // ticks_per_day).is_between(first_day, last_day)
    return is_outside.fill_null(False) if is_outside.any() else None


def mask_infinite_dates(column: pl.Series) -> pl.Series:
    """Return `column` with null for dates over `_MAX_DAY` days from 1970. Other dtypes pass."""
    is_infinite = _find_out_of_range_dates(column, -_MAX_DAY, _MAX_DAY)
    return column if is_infinite is None else column.set(is_infinite, None)


def format_durations(column: pl.Series) -> pl.Series:
    """Return text such as 30:00:00 and -00:00:01.250, as a spreadsheet shows elapsed time."""
    assert isinstance(column.dtype, pl.Duration)
    digit_count = {"ms": 3, "us": 6, "ns": 9}[column.dtype.time_unit]
    ticks = pl.first().to_physical()
    seconds, fraction = ticks.abs() // 10**digit_count, ticks.abs() % 10**digit_count
    fields = seconds // 3600, seconds // 60 % 60, seconds % 60
    text = pl.format(
        "{}{}:{}:{}.{}",
        pl.when(ticks < 0).then(pl.lit("-")).otherwise(pl.lit("")),
        *(field.cast(pl.String).str.zfill(2) for field in fields),
        fraction.cast(pl.String).str.zfill(digit_count),
    )
    return column.to_frame().select(text.str.replace(r"\.0+$", "").alias(column.name)).to_series()


def parse_durations(values: pl.Series) -> pl.Series:
    """Invert `format_durations`, to the millisecond. Other text becomes null."""
    captures = values.str.extract_groups(r"^(-?)([0-9]+):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)$")
    sign, *fields = captures.struct.unnest()
    hours, minutes, seconds = (field.cast(pl.Float64) for field in fields)
    milliseconds = (1000 * (3600 * hours + 60 * minutes + seconds)).round().cast(pl.Int64)
    return (-milliseconds).zip_with(sign == "-", milliseconds).cast(pl.Duration("ms"))


def to_python_values(column: pl.Series) -> list[Any]:
    """Return the values as Python objects, with text for dates outside Python's range."""
    is_out_of_range = _find_out_of_range_dates(column, *_PYTHON_DAY_RANGE)
    if is_out_of_range is None:
        return column.to_list()
    values = column.set(is_out_of_range, None).to_list()
    for row, text in zip(
        is_out_of_range.arg_true(), column.filter(is_out_of_range).cast(pl.String), strict=True
    ):
        values[row] = text
    return values
