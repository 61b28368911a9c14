"""Parse dates and times in the formats that spreadsheets and databases export."""

import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

from covey._text import quote_text
from covey.table.reading.inference.numbers import NumberParser
from covey.table.reading.inference.patterns import DATE_PATTERN, MONTHS

DateOrder = Literal["day first", "month first"]

_COMMON_FORMAT = re.compile(
    r"(?:(?P<iso>[0-9]{4}-[0-9]{2}-[0-9]{2})|[0-9]{1,2}(?P<gap>[-/.])[0-9]{1,2}(?P=gap)[0-9]{4})"
    r"(?:(?P<before_time>[ T])[0-9]{1,2}:[0-9]{2}(?P<seconds>:[0-9]{2}(?:\.[0-9]+)?)?)?"
)
_DATE_COLUMN_NAME = re.compile(r"(?<![a-zA-Z])(?i:date|datum|dob)(?![a-z])|[a-z]Date(?![a-z])")
_SERIAL_DATE_RANGE = (10_000, 60_000)  # From 1927 to 2064.
_DAYS_BEFORE_1970 = 25_569
_FIRST, _SECOND, _THIRD = pl.col("first"), pl.col("second"), pl.col("third")
_YEAR_FIRST = _FIRST.str.contains("^[0-9]{4}$")
_MONTH_NAMED_FIRST = _FIRST.str.contains("^[^0-9]")
_MONTH_NAMED_SECOND = _SECOND.str.contains("^[^0-9]")
_IS_ORDER_AMBIGUOUS = ~(_YEAR_FIRST | _MONTH_NAMED_FIRST | _MONTH_NAMED_SECOND)
CENTURY_PIVOT = 69  # POSIX: 69 is 1969, and 68 is 2068.


@dataclass(frozen=True)
class DateParser:
    format: str | None = None  # None splits each cell into components, so formats may be mixed.
    order: DateOrder = "day first"
    has_time: bool = True

    def parse(self, cells: pl.Series) -> pl.Series:
        """Parse `cells`, with null for invalid dates. A time with an offset is converted to UTC."""
        if self.format:
            values = cells.str.to_datetime(self.format, time_unit="us", strict=False)
            # %Y would parse the 24 of 01/02/24 as a year in the first century.
            values = values.dt.replace_time_zone(None)
            values = values.set(values.dt.year() < 100, None)
        else:
            components = split_dates(cells)
            values = cells.replace_strict(
                components["cell"], _build_datetimes(components, self.order), default=None
            ).cast(pl.Datetime("us"))
        return values if self.has_time else values.dt.date()


@dataclass(frozen=True)
class SerialDateParser:
    """Converts spreadsheet serial dates: days since 1899-12-30."""

    number_parser: NumberParser

    def to_dates(self, serial_days: pl.Series) -> pl.Series:
        return (serial_days.cast(pl.Int32) - _DAYS_BEFORE_1970).cast(pl.Date)


def convert_to_serial_days(dates: pl.Series) -> pl.Series:
    """Invert `SerialDateParser.to_dates`."""
    return dates.cast(pl.Int64) + _DAYS_BEFORE_1970


def is_date_like(cells: pl.Series) -> bool:
    """Whether a text column is mostly dates, such as one whose day-month order is ambiguous."""
    sample = cells.drop_nulls().gather_every(max(len(cells) // 200, 1))
    return 2 * sample.str.contains(DATE_PATTERN).sum() > len(sample)


def find_candidate_formats(sample: pl.Series) -> list[str]:
    """Return the formats that parse all of `sample`, if its first cell has a common format."""
    if not (match := _COMMON_FORMAT.fullmatch(sample[0])):
        return []
    orders = [("%d", "%m", "%Y")] + [("%m", "%d", "%Y")] * (match["gap"] != ".")
    date_formats = ["%Y-%m-%d"] if match["iso"] else [match["gap"].join(order) for order in orders]
    time_format = f"{match['before_time']}%H:%M" if match["before_time"] else ""
    formats = [
        day_format + time_format + (":%S%.f" if match["seconds"] else "")
        for day_format in date_formats
    ]
    return [
        date_format
        for date_format in formats
        if not DateParser(date_format).parse(sample).has_nulls()
    ]


def parse_dates(cells: pl.Series, name: str) -> pl.Series:
    """Parse one column, with null for invalid dates. Raise if the day-month order is ambiguous."""
    if len(formats := find_candidate_formats(cells.drop_nulls())) == 1:
        return DateParser(formats[0]).parse(cells)
    components = split_dates(cells)
    orders = find_valid_orders(components)
    if ambiguity := describe_order_ambiguity(components, orders):
        raise ValueError(
            f"The dates in {quote_text(name)} cannot be read: {ambiguity}. Convert the column to "
            "a date dtype or, for a text file, set `date_format`."
        )
    return DateParser(order=min(orders, default="day first")).parse(cells)


def are_serial_dates(values: pl.Series) -> bool:
    """Whether `values` has a date-like name and only integers in `_SERIAL_DATE_RANGE`."""
    return (
        bool(_DATE_COLUMN_NAME.search(values.name))
        and not re.search("(?i)to.?date|days|since", values.name)  # As in "sales to date".
        and values.dtype == pl.Int64
        and values.is_between(*_SERIAL_DATE_RANGE).all()
    )


def split_dates(cells: pl.Series) -> pl.DataFrame:
    """Return one row of components for each distinct cell that matches the date pattern."""
    distinct = cells.drop_nulls().unique(maintain_order=True)
    components = (
        distinct.str.extract_groups(DATE_PATTERN).struct.unnest().with_columns(cell=distinct)
    )
    year_digits = _THIRD.str.len_bytes()
    # 1.2.10 is a version, and 1 2 10 a list.
    is_padded = (_FIRST + _SECOND).str.len_bytes() == 4
    has_two_digit_year = (year_digits == 2) & (
        ~_IS_ORDER_AMBIGUOUS | (pl.col("gap") == "/") | (is_padded & (pl.col("gap") != " "))
    )
    return components.filter(_YEAR_FIRST | (year_digits == 4) | has_two_digit_year)


def find_valid_orders(components: pl.DataFrame) -> set[DateOrder]:
    """Return the orders that no cell excludes: both for 01/02/2024, neither if cells conflict."""
    ambiguous = components.filter(_IS_ORDER_AMBIGUOUS)
    is_valid_day_first = _build_datetimes(ambiguous, "day first").is_not_null()
    is_valid_month_first = _build_datetimes(ambiguous, "month first").is_not_null()
    orders: set[DateOrder] = set()
    if not (is_valid_month_first & ~is_valid_day_first).any():
        orders.add("day first")
    # Dot-separated dates are day first by convention.
    if not (
        is_valid_day_first & (~is_valid_month_first | ambiguous["gap"].str.starts_with("."))
    ).any():
        orders.add("month first")
    return orders


def get_format_orders(date_format: str | None) -> set[DateOrder]:
    """Return the order in `date_format`, if any. It also applies to columns that add a time."""
    match re.findall("%-?([dmYy])", date_format or "")[:2]:
        case ["d", "m"]:
            return {"day first"}
        case ["m", "d"]:
            return {"month first"}
    return set()


def describe_order_ambiguity(components: pl.DataFrame, orders: set[DateOrder]) -> str | None:
    """Return why `orders` leaves some date ambiguous, or None if it does not."""
    differs = _FIRST.cast(pl.Int32, strict=False) != _SECOND.cast(pl.Int32, strict=False)
    if (
        len(orders) == 1
        or (ambiguous := components.filter(_IS_ORDER_AMBIGUOUS & differs)).is_empty()
    ):
        return None
    if not orders:
        return "some have the day first, and some the month"
    return f"{quote_text(ambiguous['cell'][0])} could have the day or the month first"


def has_two_digit_years(components: pl.DataFrame) -> bool:
    return not components.filter(~_YEAR_FIRST & (_THIRD.str.len_bytes() == 2)).is_empty()


def _build_datetimes(components: pl.DataFrame, order: DateOrder) -> pl.Series:
    """Build a datetime from each row of `components`, with `order` for the ambiguous ones."""

    def to_integer(component: pl.Expr) -> pl.Expr:
        return component.cast(pl.Int64, strict=False)

    month_first = _MONTH_NAMED_FIRST | (_IS_ORDER_AMBIGUOUS & (order == "month first"))
    year = to_integer(pl.when(_YEAR_FIRST).then(_FIRST).otherwise(_THIRD))
    year += pl.when(year < CENTURY_PIVOT).then(2000).when(year < 100).then(1900).otherwise(0)
    month = pl.when(month_first).then(_FIRST).otherwise(_SECOND).str.head(3).str.to_lowercase()
    month = month.replace(MONTHS, [str(index + 1) for index in range(12)])
    day = pl.when(_YEAR_FIRST).then(_THIRD).when(month_first).then(_SECOND).otherwise(_FIRST)

    hour, meridiem = to_integer(pl.col("hour")).fill_null(0), pl.col("half").str.to_lowercase()
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    minute, seconds = pl.col("minute").fill_null("00"), pl.col("seconds").fill_null("00")
    local_time = pl.format(
        "{}-{}-{} {}:{}:{}", year, month, day, hour, minute, seconds
    ).str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    zone = pl.col("zone")
    offset = 60 * to_integer(zone.str.slice(1)) + to_integer(pl.col("zone_minutes")).fill_null(0)
    offset = pl.when(zone.str.starts_with("-")).then(-offset).otherwise(offset).fill_null(0)
    return components.select(local_time - pl.duration(minutes=offset)).to_series()
