"""Read JSON Lines, or a JSON array of records."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from covey._text import deduplicate_names
from covey.table.reading import limits
from covey.table.reading.errors import ReadError, format_cause
from covey.table.reading.inference.columns import ColumnTypeInferrer
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import ReadResult
from covey.table.reading.stored import build_stored_result

# These modules import this package.
lazy from covey.table.dataframes import convert_column
lazy from covey.table.originals import restore_original

_EXPECTED_SHAPE = (
    "A table in JSON is one object per line, or an array of objects, as from pandas' "
    "to_json(orient='records')."
)
_PEAK_BYTES_PER_BYTE = 8


def read_json(data: bytes, name: str, options: ReadOptions) -> ReadResult:
    """Read the UTF-8 `data`. The fields of a nested object become columns named parent.child."""
    limits.check_read_memory(_PEAK_BYTES_PER_BYTE * len(data))
    fields = list(_split_fields(_decode_records(data), ""))
    limits.check_column_count(len(fields))
    names = deduplicate_names([field_name for field_name, _ in fields], "{}_{}")
    stored = pl.DataFrame({key: column for key, (_, column) in zip(names, fields, strict=True)})
    return _parse_strings(build_stored_result(stored, name, options, has_header=True), options)


def _decode_records(data: bytes) -> list[dict[str, Any]]:
    """Return the objects in `data`, or raise ReadError if it is not a sequence of records."""
    # polars rejects the NaN that Python writes, and changes values in a column of mixed types.
    is_array = data.lstrip().startswith(b"[")
    records: list[Any] = []
    for index, text in enumerate([data] if is_array else data.splitlines()):
        try:
            if text.strip():
                records += json.loads(text) if is_array else [json.loads(text)]
        except json.JSONDecodeError as error:
            raise ReadError(
                f"Line {index + error.lineno:,} is not valid JSON ({error.msg}). {_EXPECTED_SHAPE}"
            ) from None
        except (RecursionError, ValueError) as error:
            raise ReadError(f"The JSON cannot be read ({format_cause(error)}).") from None
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise ReadError(f"Record {index + 1:,} is not an object. {_EXPECTED_SHAPE}")
    if not is_array and len(records) == 1 and _is_container(records[0]):
        raise ReadError(f"The JSON is one object that holds lists or objects. {_EXPECTED_SHAPE}")
    return records


def _is_container(record: dict[str, Any]) -> bool:
    """Whether the only `record` wraps a table, as {"data": [{...}]} or {"x": {...}} does."""
    return all(isinstance(value, list | dict) for value in record.values()) or any(
        isinstance(value, list) and value and isinstance(value[0], list | dict)
        for value in record.values()
    )


def _split_fields(records: list[Any], prefix: str) -> Iterator[tuple[str, pl.Series]]:
    """Yield the name and column of each key in `records`, which are objects or None."""
    keys = dict.fromkeys(key for record in records if record for key in record)
    limits.check_column_count(len(keys))
    limits.check_read_memory(8 * len(keys) * len(records))
    for key in keys:
        values = [record.get(key) if record else None for record in records]
        types = set(map(type, values)) - {type(None)}
        if types == {dict} and any(values):
            yield from _split_fields(values, f"{prefix}{key}.")
        else:
            yield prefix + key, _build_column(values, types)


def _build_column(values: list[Any], types: set[type]) -> pl.Series:
    """Return `values` in the dtype that their `types` share, or else as JSON text."""
    if types == {list}:
        with suppress(TypeError, OverflowError, pl.exceptions.PolarsError):
            if (lists := pl.Series(values, strict=False)).to_list() == values:
                return lists
    if not (types <= {int, float} or types == {bool}):
        values = [_format_value(value) for value in values]
    objects = np.array(values, dtype=object)
    try:
        return restore_original(objects, pl.Series(convert_column(objects), nan_to_null=True))
    except UnicodeEncodeError:
        raise ReadError("The JSON has a string with half of a surrogate pair.") from None


def _format_value(value: Any) -> str | None:
    """Return a string unchanged, None for null and NaN, and any other `value` as JSON."""
    if value is None or value != value:
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parse_strings(result: ReadResult, options: ReadOptions) -> ReadResult:
    """Infer the types of string columns, since JSON has no dates and exporters quote numbers."""
    inferrer = ColumnTypeInferrer(options, ",", lambda _, row: f"Record {row + 1:,}")
    text_columns = options.find_text_columns(result.table.columns)
    strings = [
        column
        for column in result.table
        if column.dtype == pl.String and column.name != result.row_names
    ]
    parsed = {
        column.values.name: column.values
        for column in inferrer.parse_columns(strings, {}, text_columns)
    }
    return replace(
        result,
        table=pl.DataFrame(result.table.to_dict() | parsed),
        notes=(*result.notes, *inferrer.format_notes()),
        ambiguous_dates=tuple(inferrer.ambiguous_dates),
        decimal=inferrer.decimal,
    )
