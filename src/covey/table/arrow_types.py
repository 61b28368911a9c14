"""The Arrow types that polars lacks, UUID and decimal256, as text and back."""

from decimal import Decimal

import polars as pl
lazy import pyarrow as pa

MAX_DECIMAL_DIGITS = 38  # In polars.


def is_read_as_text(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is UUID or contains decimal256, the types that polars lacks."""
    return is_uuid(arrow_type) or contains_decimal256(arrow_type)


def is_uuid(arrow_type: pa.DataType) -> bool:
    return bool(arrow_type == pa.uuid())


def contains_decimal256(arrow_type: pa.DataType) -> bool:
    children = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return pa.types.is_decimal256(arrow_type) or any(map(contains_decimal256, children))


def format_uuids(column: pl.Series) -> pl.Series:
    """Return the binary UUIDs of `column` as unnamed, hyphenated hexadecimal text."""
    pattern = "^(.{8})(.{4})(.{4})(.{4})"
    return column.alias("").bin.encode("hex").str.replace(pattern, "${1}-${2}-${3}-${4}-")


def format_decimal(value: Decimal) -> str:
    """Return every digit of `value`, with no exponent and no trailing zeros."""
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def convert_to_text(column: pa.Array | pa.ChunkedArray) -> pl.Series:
    """Convert a column whose type `is_read_as_text`."""
    if is_uuid(column.type):
        return format_uuids(pl.Series(column))
    format_value = format_decimal if pa.types.is_decimal(column.type) else str
    values = [None if value is None else format_value(value) for value in column.to_pylist()]
    return pl.Series(values, dtype=pl.String)


def restore_arrow_type(column: pl.Series, arrow_type: pa.DataType) -> pa.Array:
    """Invert `convert_to_text`. A nested column stays text, and JSON keeps its own dtype."""
    if is_uuid(arrow_type):
        storage = column.alias("").str.replace_all("-", "").str.decode("hex").to_arrow()
        return pa.ExtensionArray.from_storage(arrow_type, storage.cast(arrow_type.storage_type))
    return (
        column.to_arrow().cast(arrow_type) if pa.types.is_decimal(arrow_type) else column.to_arrow()
    )
