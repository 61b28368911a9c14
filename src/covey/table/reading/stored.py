"""The application of read options to formats that store their dtypes."""

import math
from collections.abc import Mapping

import polars as pl
lazy import pyarrow as pa

from covey._text import format_quoted_list
from covey.table.decimals import MAX_EXACT_INTEGER, convert_decimals, is_decimal_type
from covey.table.reading.errors import ReadError
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.layout.names import build_column_names, is_index_name
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import ReadResult
from covey.table.text import format_column
from covey.table.times import mask_infinite_dates


def build_stored_result(
    stored: pl.DataFrame,
    name: str,
    options: ReadOptions,
    has_header: bool,
    arrow_types: Mapping[str, pa.DataType] | None = None,
    decimal_dtypes: Mapping[str, pl.DataType] | None = None,
) -> ReadResult:
    """Apply `options` to the `stored` columns of a file.

    `decimal_dtypes` fixes the dtypes of decimal columns, so that all partitions of a table agree.
    """
    if stored.is_empty():
        raise ReadError("The table has no rows." if stored.width else "The table has no columns.")
    stored = stored.clone()
    row_name_index = next(
        (
            column_index
            for column_index, column_name in enumerate(stored.columns)
            if column_name and is_index_name(column_name)
        ),
        None,
    )
    stored_names, arrow_types, decimal_dtypes = (
        stored.columns,
        arrow_types or {},
        decimal_dtypes or {},
    )
    if options.names is not None:
        stored.columns = build_column_names(stored.columns, options.names)[0]
    row_names = None if row_name_index is None else stored.columns[row_name_index]
    missing = MissingTokens.from_option(options.missing)
    text_columns = {row_names, *options.find_text_columns(stored.columns)}
    columns, columns_with_missing = [], []
    renamed_types = {}
    for stored_name, column in zip(stored_names, map(mask_infinite_dates, stored), strict=True):
        if (arrow_type := arrow_types.get(stored_name)) is not None:
            renamed_types[column.name] = arrow_type
        if column.dtype.is_float() and math.isnan(column.sum()):
            column = column.fill_nan(None)
        if column.name in text_columns and not column.dtype.is_nested():
            # Saved models store the levels of a timestamp column in the format of this cast.
            is_timestamp = column.dtype in (pl.Datetime, pl.Time)
            text = column.cast(pl.String) if is_timestamp else format_column(column)
            column = text.alias(column.name)
        elif is_decimal_type(column.dtype) or is_decimal_type(arrow_type):
            column = convert_decimals(column, decimal_dtypes.get(stored_name))
        # These formats have real nulls, so "NA" is text unless `missing` lists it.
        if options.missing:
            n_present = column.count()
            column = missing.mask_codes(column)[0]
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column = _mask_levels(column, options.missing)
            if column.count() < n_present:
                columns_with_missing.append(column.name)
        columns.append(column)
    notes = (
        (f"Found values listed in `missing` in {format_quoted_list(columns_with_missing)}.",)
        if columns_with_missing
        else ()
    )
    return ReadResult(
        pl.DataFrame(columns),
        name,
        notes,
        stored.clone,
        has_header,
        row_names,
        arrow_types=renamed_types,
    )


def _mask_levels(column: pl.Series, tokens: tuple[str, ...]) -> pl.Series:
    """Replace `tokens` with null in a text column. An Enum also loses them as levels."""
    text = column.cast(pl.String)
    text = text.set(text.is_in(tokens).fill_null(False), None)
    if isinstance(column.dtype, pl.Enum):
        return text.cast(
            pl.Enum([level for level in column.dtype.categories if level not in tokens])
        )
    return text.cast(column.dtype)


def narrow_to_integers(values: pl.Series) -> pl.Series:
    """Return floats as Int64 if all are exact integers, for a format that stores only floats."""
    is_integer = (
        values.dtype.is_float() and ((values % 1 == 0) & (values.abs() <= MAX_EXACT_INTEGER)).all()
    )
    return values.cast(pl.Int64) if is_integer else values
