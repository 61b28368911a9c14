"""Formats a column of any dtype as text from which its values can be recovered."""

import polars as pl

from covey.table.times import format_durations, mask_infinite_dates


def format_column(column: pl.Series) -> pl.Series:
    """Return `column` of any dtype as text, keeping nulls.

    The result is unnamed, because polars would treat a name such as "^a$" as a pattern.
    """
    column = column.alias("")
    dtype = column.dtype
    if isinstance(dtype, pl.BaseExtension):
        return format_column(column.ext.storage())
    if dtype.is_nested() or dtype == pl.Object:
        texts = [None if value is None else str(value) for value in column.to_list()]
        return pl.Series(texts, dtype=pl.String)
    if dtype == pl.Binary:
        return _format_bytes(column)
    if dtype == pl.Duration:
        return format_durations(column)
    if (finite := mask_infinite_dates(column)).count() < column.count():
        infinities = (column.to_physical() > 0).replace_strict(
            {True: "infinity", False: "-infinity"}, default=None
        )
        return format_column(finite).zip_with(finite.is_not_null(), infinities)
    if dtype in (pl.Datetime, pl.Time):
        return column.dt.to_string().str.replace(r"\.0+([+-]|$)", "$1")
    return column.cast(pl.String)


def _format_bytes(column: pl.Series) -> pl.Series:
    """Decode `column` as UTF-8 if every value is printable, else format all as 0x hexadecimal.

    Older writers store text as plain bytes.
    """
    values = column.to_list()
    texts = [None if value is None else value.decode(errors="surrogateescape") for value in values]
    if all(text is None or text.isprintable() for text in texts):
        return pl.Series(texts, dtype=pl.String)
    return "0x" + column.bin.encode("hex")
