"""Read the columns of one Parquet file, including the types that polars alone misreads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import accumulate, pairwise
from pathlib import Path

import polars as pl
lazy import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from covey.table.arrow_types import (
    MAX_DECIMAL_DIGITS,
    convert_to_text,
    format_uuids,
    is_uuid,
)

_JSON = pl.Extension("arrow.json", pl.String, "")
_SATURATED = 2**63 - 1  # polars reads an INT96 that overflows nanoseconds as this.


@dataclass(frozen=True)
class ParquetColumnTypes:
    """The columns of a file that need more than a default scan. Usually there are none."""

    scan_dtypes: dict[str, pl.DataType] = field(default_factory=dict)  # For INT96 timestamps.
    # UUID, JSON and decimal256, which are restored on output.
    arrow_types: dict[str, pa.DataType] = field(default_factory=dict)
    # Ordered categoricals, which polars reads as unordered unless it wrote them.
    enums: dict[str, pl.Enum] = field(default_factory=dict)

    def convert_schema(self, stored: pl.Schema) -> pl.Schema:
        """Return the schema that `read_columns` produces if `scan_file` reports `stored`."""
        converted = {
            name: _JSON if _is_json(arrow_type) else pl.String()
            for name, arrow_type in self.arrow_types.items()
        }
        return pl.Schema({**stored, **self.scan_dtypes, **converted, **self.enums})


def scan_file(file: Path | bytes, schema: pl.Schema | None = None) -> pl.LazyFrame:
    """Scan one Parquet `file` lazily, without glob expansion or Hive partitioning."""
    return pl.scan_parquet(file, glob=False, hive_partitioning=False, schema=schema)


def find_column_types(file: Path | bytes, schema: pl.Schema) -> ParquetColumnTypes:
    """Find the UUID, JSON, wide decimal, INT96 and ordered columns of `file`.

    `schema` is that of `scan_file`. Only pyarrow reports the physical and logical types.
    """
    candidates = {name: dtype for name, dtype in schema.items() if _needs_arrow_schema(dtype)}
    if not candidates:
        return ParquetColumnTypes()
    with _open_file(file, "us") as microsecond_file, _open_file(file, "ns") as nanosecond_file:
        microsecond_schema, nanosecond_schema = (
            microsecond_file.schema_arrow,
            nanosecond_file.schema_arrow,
        )
    types = ParquetColumnTypes()
    for name, dtype in candidates.items():
        arrow_type = microsecond_schema.field(name).type
        is_int96 = arrow_type != nanosecond_schema.field(name).type
        if is_uuid(arrow_type) or _is_json(arrow_type) or _is_wide_decimal(dtype):
            types.arrow_types[name] = arrow_type
        elif dtype == pl.Categorical and getattr(arrow_type, "ordered", False):
            types.enums[name] = _read_ordered_levels(file, name)
        elif is_int96 and (
            dtype.is_nested() or _has_timestamp_overflow(file, schema.names().index(name))
        ):
            types.scan_dtypes[name] = pl.Series(pa.array([], arrow_type)).dtype
    return types


def _read_ordered_levels(file: Path | bytes, name: str) -> pl.Enum:
    """Return the levels of the dictionary column `name`, in their stored order."""
    levels: dict[str, None] = {}
    with _open_file(file, "us") as parquet:
        for batch in parquet.iter_batches(columns=[name]):
            levels |= dict.fromkeys(batch.column(name).dictionary.drop_null().to_pylist())
    return pl.Enum(list(levels))


def read_columns(
    file: Path | bytes, types: ParquetColumnTypes, indices: Sequence[int] | None, rows: range
) -> pl.DataFrame:
    """Read `rows` of the columns at `indices`, or of all."""
    scan = scan_file(file)
    if not (types.scan_dtypes or types.arrow_types or types.enums):
        scan = scan if indices is None else scan.select(pl.nth(indices))
        return scan.slice(rows.start, len(rows)).collect()
    schema = scan.collect_schema()
    if types.scan_dtypes:
        scan = scan_file(file, pl.Schema({**schema, **types.scan_dtypes}))
    names = schema.names()
    selected = {names[index]: index for index in indices or range(len(names))}
    native = [index for name, index in selected.items() if not _is_wide_decimal(schema[name])]
    columns = scan.select(pl.nth(native)).slice(rows.start, len(rows)).collect().to_dict()
    for name in selected.keys() & types.arrow_types.keys():
        if name not in columns:
            columns[name] = pl.concat(_read_wide_decimals(file, name, rows))
        elif is_uuid(types.arrow_types[name]):
            columns[name] = format_uuids(columns[name])
        elif columns[name].dtype == pl.Binary:
            columns[name] = columns[name].cast(pl.String).ext.to(_JSON)
    for name in selected.keys() & types.enums.keys():
        columns[name] = columns[name].cast(pl.String).cast(types.enums[name])
    return pl.DataFrame({name: columns[name] for name in selected})


def _read_wide_decimals(file: Path | bytes, name: str, rows: range) -> Iterator[pl.Series]:
    """Yield an empty Series, then `rows` of the column `name` as text, one row group at a time."""
    yield pl.Series(dtype=pl.String)
    with _open_file(file, "us") as parquet:
        sizes = (parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups))
        for index, (start, stop) in enumerate(pairwise(accumulate(sizes, initial=0))):
            if start < rows.stop and rows.start < stop:
                column = parquet.read_row_group(index, [name]).column(name)
                yield convert_to_text(column[max(rows.start - start, 0) : rows.stop - start])


def _open_file(file: Path | bytes, int96_unit: str) -> ParquetFile:
    """Open `file` with pyarrow, with extension types, and INT96 timestamps in `int96_unit`."""
    return ParquetFile(
        BytesIO(file) if isinstance(file, bytes) else file,
        coerce_int96_timestamp_unit=int96_unit,
        arrow_extensions_enabled=True,
    )


def _has_timestamp_overflow(file: Path | bytes, index: int) -> bool:
    """Scan the column at `index`, and return whether a timestamp overflows 64-bit nanoseconds."""
    is_saturated = (pl.nth(index).to_physical() == _SATURATED).any()
    return bool(scan_file(file).select(is_saturated).collect(engine="streaming").item())


def _is_json(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, pa.JsonType)


def _needs_arrow_schema(dtype: pl.DataType) -> bool:
    """Return whether `dtype` contains a wide decimal, binary, JSON, categories or nanoseconds.

    For these, only pyarrow can tell the stored type.
    """
    return _is_wide_decimal(dtype) or any(
        leaf in (pl.Binary, _JSON, pl.Categorical) or getattr(leaf, "time_unit", None) == "ns"
        for leaf in _list_leaves(dtype)
    )


def _is_wide_decimal(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is or contains a decimal of over `MAX_DECIMAL_DIGITS` digits."""
    return any(getattr(leaf, "precision", 0) > MAX_DECIMAL_DIGITS for leaf in _list_leaves(dtype))


def _list_leaves(dtype: object) -> list[object]:
    """Return the non-nested dtypes inside `dtype`, or `dtype` itself if it is not nested."""
    match dtype:
        case pl.Struct():
            return [leaf for child in dtype.fields for leaf in _list_leaves(child.dtype)]
        case pl.Map():
            return _list_leaves(dtype.key) + _list_leaves(dtype.value)
        case pl.List() | pl.Array():
            return _list_leaves(dtype.inner)
    return [dtype]
