"""Column values as an earlier release parsed them, for saved models that were fitted to those."""

from datetime import datetime, timedelta

import polars as pl

from covey.table.decimals import MAX_EXACT_INTEGER
from covey.table.levels import format_level
from covey.table.reading import ReadResult
from covey.table.schema import ColumnSchema, Kind
from covey.table.times import parse_durations

_DAY_ZERO = datetime(1899, 12, 31)
_MISSING_LEAP_DAY = 60  # Spreadsheets count a 29 February 1900.


def convert_to_legacy_values(
    values: pl.Series, column: ColumnSchema, source: ReadResult
) -> pl.Series:
    """Return `values` unchanged, unless the model's `column` was fitted with the legacy parsing."""
    has_date_levels = any(level.startswith(("1899-", "1900-")) for level in column.levels)
    if source.get_text_mask is not None and values.dtype == pl.String:
        if has_date_levels or column.kind == Kind.NUMERIC:
            return _convert_durations_to_dates(values)
    elif _has_rounded_levels(column) and values.dtype in (pl.Int64, pl.String):
        originals = source.as_typed().get_column(values.name)
        if originals.dtype.is_decimal() and not values.cast(pl.String).is_in(column.levels).all():
            return originals.cast(pl.Float64).set(values.is_null(), None)
    return values


def _has_rounded_levels(column: ColumnSchema) -> bool:
    """Return whether the levels are large integers that were all formatted from floats."""
    levels = column.levels
    return (
        all(level.isdecimal() and level == format_level(float(level)) for level in levels)
        and max(map(int, levels), default=0) > MAX_EXACT_INTEGER
    )


def _convert_durations_to_dates(values: pl.Series) -> pl.Series:
    """Replace duration strings with the spreadsheet date that far from `_DAY_ZERO`.

    Other strings, and durations of 0 to 24 hours, are unchanged.
    """
    distinct = values.unique()
    dates = {}
    for value, duration in zip(distinct, parse_durations(distinct), strict=True):
        if duration is not None and duration.days != 0:
            timestamp = _DAY_ZERO + duration - timedelta(days=duration.days >= _MISSING_LEAP_DAY)
            text = timestamp.isoformat(" ", "milliseconds").removesuffix(".000")
            dates[value] = text.removesuffix(" 00:00:00")
    return values.replace(dates)
