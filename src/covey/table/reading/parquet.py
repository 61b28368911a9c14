"""Read a Parquet file or a directory of them, in memory or in partitions."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from sys import float_info

import polars as pl
lazy import pyarrow as pa
lazy from pyarrow.parquet import read_metadata

from covey._text import format_quoted_list, quote_text
from covey.table.decimals import DecimalRange, compute_decimal_range, is_decimal_type
from covey.table.reading import files, limits
from covey.table.reading.errors import ReadError, format_cause, prefix_errors
from covey.table.reading.options import ReadOptions
from covey.table.reading.parquet_columns import (
    ParquetColumnTypes,
    find_column_types,
    read_columns,
    scan_file,
)
from covey.table.reading.parquet_directory import list_parquet_files, parse_partition_keys
from covey.table.reading.result import PartitionPlan, ReadResult
from covey.table.reading.stored import build_stored_result

_SAMPLE_CELLS = 50_000
_SAMPLED_FILES = 5
_TEXT_CELL_BYTES = 16  # polars stores this per text cell, and omits it from its size estimate.
_DEFAULT_PAGE_ROWS = 1 << 17  # pyarrow's default, since polars does not report page sizes.
_MAX_FETCH_BYTES = 32_000_000


@dataclass(frozen=True)
class _FileSlice:
    """Consecutive rows of one file."""

    path: Path
    file_bytes: int
    row_group_bytes: int
    partition_keys: dict[str, object]  # The columns that its directories encode.
    file_row_count: int
    start: int
    row_count: int
    types: ParquetColumnTypes

    def read(self, names: Collection[str] | None = None) -> pl.DataFrame:
        """Read the columns `names`, or all, in batches: polars may fetch the entire row group."""
        # pyarrow's iter_batches cannot seek in a row group: twice the time at five partitions each.
        rows = range(self.start, self.start + self.row_count)
        n_reads = math.ceil(self.row_group_bytes / _MAX_FETCH_BYTES)
        if names is None and (n_reads == 1 or self.row_count == self.file_row_count):
            return read_columns(self.path, self.types, None, rows)
        stored_names = scan_file(self.path).collect_schema().names()
        indices = [i for i, name in enumerate(stored_names) if names is None or name in names]
        batches = batched(indices, max(len(stored_names) // n_reads, 1), strict=False)
        frames = [read_columns(self.path, self.types, batch, rows) for batch in batches]
        return pl.DataFrame([column for frame in frames for column in frame])


@dataclass(frozen=True)
class _ParquetTable:
    path: Path
    schema: pl.Schema
    arrow_types: dict[str, pa.DataType]

    def read(self, slices: list[_FileSlice]) -> pl.DataFrame:
        """Read and concatenate `slices`, with their partition keys and in the table's schema."""
        return pl.concat([self._read_slice(file_slice) for file_slice in slices], rechunk=False)

    def _read_slice(self, file_slice: _FileSlice) -> pl.DataFrame:
        """Read `file_slice`, add its partition keys, and cast it to the table's schema."""
        with _wrap_parquet_errors(file_slice.path, self.path):
            files.check_unchanged(file_slice.path, file_slice.file_bytes)
            stored = file_slice.read()
            if stored.schema == self.schema:
                return stored
            # One Series at a time, since polars would treat a name such as "^a$" as a pattern.
            columns = {
                key: pl.Series(key, [value], self.schema[key]).new_from_index(0, stored.height)
                for key, value in file_slice.partition_keys.items()
            } | stored.to_dict()
            return pl.DataFrame(
                [_cast_exactly(columns[name], dtype) for name, dtype in self.schema.items()]
            )

    def find_decimal_dtypes(self, slices: list[_FileSlice]) -> dict[str, pl.DataType]:
        """Resolve each decimal column's dtype over all `slices`, so that partitions agree."""
        types = {**self.schema, **self.arrow_types}
        ranges = {name: DecimalRange() for name, dtype in types.items() if is_decimal_type(dtype)}
        for file_slice in slices:
            names = {
                name
                for name, decimals in ranges.items()
                if decimals.is_integer
                and types[name].precision - types[name].scale > float_info.dig
            }
            if not names:
                break
            with _wrap_parquet_errors(file_slice.path, self.path):
                for column in file_slice.read(names):
                    ranges[column.name] |= compute_decimal_range(column)
        return {name: decimals.dtype for name, decimals in ranges.items()}

    def estimate_bytes_per_row(self, slices: list[_FileSlice]) -> float:
        """Estimate a row's size in memory by reading the first rows of a few of `slices`."""
        n_rows = max(_SAMPLE_CELLS // len(self.schema), 1)
        sampled_slices = slices[:: -(-len(slices) // _SAMPLED_FILES)]
        sample = self.read(
            [
                replace(file_slice, row_count=min(file_slice.row_count, n_rows))
                for file_slice in sampled_slices
            ]
        )
        n_text = sum(dtype in (pl.String, pl.Binary) for dtype in sample.dtypes)
        return max(sample.estimated_size() / sample.height + _TEXT_CELL_BYTES * n_text, 1)

    def estimate_bytes(self, slices: list[_FileSlice]) -> int:
        """Estimate the size in memory of all rows of `slices`, by reading a sample."""
        return round(
            self.estimate_bytes_per_row(slices) * sum(file_slice.row_count for file_slice in slices)
        )


@dataclass(frozen=True)
class _ParquetPartition:
    """A picklable callable that reads one partition."""

    table: _ParquetTable
    slices: list[_FileSlice]
    options: ReadOptions
    decimal_dtypes: dict[str, pl.DataType]

    def __call__(self) -> ReadResult:
        path = self.table.path
        with prefix_errors(path.name):
            source = build_stored_result(
                self.table.read(self.slices),
                path.name,
                self.options,
                True,
                self.table.arrow_types,
                self.decimal_dtypes,
            )
        return replace(source, path=path, options=self.options)


def read_parquet(data: bytes, name: str, options: ReadOptions) -> ReadResult:
    """Read Parquet `data` that came from an archive or a pipe."""
    with _wrap_parquet_errors():
        scan = scan_file(data)
        limits.check_column_count(len(schema := scan.collect_schema()))
        types = find_column_types(data, schema)
        stored = read_columns(data, types, None, range(scan.select(pl.len()).collect().item()))
    return build_stored_result(
        stored, name, options, has_header=True, arrow_types=types.arrow_types
    )


def read_parquet_path(path: Path, options: ReadOptions) -> ReadResult:
    """Read the file or directory at `path` into memory, if it fits."""
    table, slices, notes = _open_table(path)
    if (
        8 * sum(file_slice.row_count for file_slice in slices) * len(table.schema)
        > limits.MEMORY_CHECK_THRESHOLD_BYTES
    ):
        limits.check_read_memory(table.estimate_bytes(slices))
    source = build_stored_result(
        table.read(slices), path.name, options, has_header=True, arrow_types=table.arrow_types
    )
    return replace(source, notes=(*notes, *source.notes))


def estimate_parquet_bytes(path: Path) -> int:
    """Estimate the size in memory of the file or directory at `path`, by reading a sample."""
    table, slices, _ = _open_table(path)
    return table.estimate_bytes(slices)


def partition_parquet(path: Path, options: ReadOptions, partition_bytes: int) -> PartitionPlan:
    """Split or combine the files at `path` into partitions of at most about `partition_bytes`."""
    table, slices, notes = _open_table(path)
    max_rows = max(int(partition_bytes / table.estimate_bytes_per_row(slices)), 1)
    partitions: list[list[_FileSlice]] = []
    sizes: list[int] = []
    for file_slice in slices:
        step = -(
            -file_slice.row_count // -(-file_slice.row_count // max_rows)
        )  # The minimum number of equal slices.
        for start in range(0, file_slice.row_count, step):
            row_slice = replace(
                file_slice, start=start, row_count=min(step, file_slice.row_count - start)
            )
            if not partitions or sizes[-1] + row_slice.row_count > max_rows:
                partitions.append([])
                sizes.append(0)
            partitions[-1].append(row_slice)
            sizes[-1] += row_slice.row_count
    # Each partition fetches at least one column of its row group, and decompresses entire pages.
    column_bytes = max(file_slice.row_group_bytes for file_slice in slices) // len(table.schema)
    extra_bytes = max(column_bytes - _MAX_FETCH_BYTES, 0)
    is_slow = extra_bytes > 0 or 2 * max_rows < min(
        _DEFAULT_PAGE_ROWS, max(item.row_count for item in slices)
    )
    decimal_dtypes = table.find_decimal_dtypes(
        [row_slice for partition in partitions for row_slice in partition]
    )
    return PartitionPlan(
        [_ParquetPartition(table, item, options, decimal_dtypes) for item in partitions],
        sizes,
        notes,
        is_slow,
        extra_bytes,
    )


def _open_table(path: Path) -> tuple[_ParquetTable, list[_FileSlice], list[str]]:
    """Read the metadata at `path`. Return the table, one slice per non-empty file, and notes."""
    # One scan_parquet of the directory would not name a corrupt or mistyped file in its error,
    # and would parse the keys 1.10 and 007 as 1.1 and 7.
    paths, notes = list_parquet_files(path) if path.is_dir() else ([path], [])
    keys = parse_partition_keys(path, paths) if path.is_dir() else None
    schema, slices = pl.Schema(), list[_FileSlice]()
    for index, file in enumerate(paths):
        size = files.get_file_size(file)
        with _wrap_parquet_errors(file, path):
            scan = scan_file(file)
            file_schema = scan.collect_schema()
            limits.check_column_count(len(file_schema))
            n_rows = scan.select(pl.len()).collect().item()
            row_group_bytes = _estimate_row_group_bytes(file, size) if n_rows else 0
            types = find_column_types(file, file_schema)
            file_schema = types.convert_schema(file_schema)
        # Ignore an empty file: pandas assigns arbitrary dtypes to its columns.
        if n_rows and file_schema:
            schema = (
                _merge_schemas(schema, file_schema, path, slices[0].path, file)
                if slices
                else file_schema
            )
            file_keys = {} if keys is None else keys.row(index, named=True)
            slices.append(
                _FileSlice(file, size, row_group_bytes, file_keys, n_rows, 0, n_rows, types)
            )
    if not slices:
        raise ReadError("The table has no rows.")
    if keys is not None:
        # A partition key that is also stored as a column is read from the files.
        slices = [
            replace(
                file_slice,
                partition_keys={
                    key: file_slice.partition_keys[key]
                    for key in file_slice.partition_keys
                    if key not in schema
                },
            )
            for file_slice in slices
        ]
        schema = pl.Schema(
            {**schema, **{key: keys.schema[key] for key in slices[0].partition_keys}}
        )
    # A type is restored on output only if every file has it.
    arrow_types = {
        name: arrow_type
        for name, arrow_type in slices[0].types.arrow_types.items()
        if all(file_slice.types.arrow_types.get(name) == arrow_type for file_slice in slices)
    }
    return _ParquetTable(path, schema, arrow_types), slices, notes


def _estimate_row_group_bytes(path: Path, size: int) -> int:
    """Estimate the size of the largest row group, which polars does not report."""
    if size <= _MAX_FETCH_BYTES:
        return size
    footer = read_metadata(path)
    max_rows = max(footer.row_group(index).num_rows for index in range(footer.num_row_groups))
    return int(size * max_rows // footer.num_rows)


def _cast_exactly(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `column` to `dtype`. Raise ReadError if a cast to float would round an integer."""
    converted = column.cast(dtype)
    if column.dtype.is_integer() and dtype.is_float():
        rounded = column.filter(converted.cast(column.dtype, strict=False).ne_missing(column))
        if len(rounded):
            raise ReadError(
                f"{quote_text(column.name)} is {dtype} in some files, which cannot hold the "
                f"{rounded[0]} of another. Use one type for the column in all the files."
            )
    return converted


def _merge_schemas(
    schema: pl.Schema, file_schema: pl.Schema, directory: Path, first_file: Path, file: Path
) -> pl.Schema:
    """Return the common supertypes of `schema` and `file_schema`, or raise ReadError."""
    if file_schema == schema:
        return schema
    file_name, first_name = (repr(str(path.relative_to(directory))) for path in (file, first_file))
    hint = "The files of a directory must form one table."
    absent_names = [name for name in schema if name not in file_schema]
    if mismatched_names := absent_names or [name for name in file_schema if name not in schema]:
        with_column, without_column = (
            (first_name, file_name) if absent_names else (file_name, first_name)
        )
        raise ReadError(
            f"{with_column} has {format_quoted_list(mismatched_names)}, but {without_column} has "
            f"not. {hint}"
        )
    common = {name: _find_common_dtype(dtype, file_schema[name]) for name, dtype in schema.items()}
    for name, dtype in common.items():
        if dtype is None:
            raise ReadError(
                f"{quote_text(name)} is {file_schema[name]} in {file_name}, but {schema[name]} in "
                f"the files before it. {hint}"
            )
    return pl.Schema({name: dtype for name, dtype in common.items() if dtype is not None})


def _find_common_dtype(first: pl.DataType, second: pl.DataType) -> pl.DataType | None:
    """Return the supertype of two text, numeric or datetime dtypes, or None if there is none."""
    pair = (first, second)
    if first == second or pl.Null in pair:
        return second if first == pl.Null else first
    if all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in pair):
        return pl.String()
    zones = {dtype.time_zone for dtype in pair if isinstance(dtype, pl.Datetime)}
    are_datetimes = all(dtype == pl.Datetime for dtype in pair) and len(zones) == 1
    if are_datetimes or all(dtype.is_numeric() for dtype in pair):
        frames = [pl.DataFrame(schema={"column": dtype}) for dtype in pair]
        return pl.concat(frames, how="vertical_relaxed").dtypes[0]
    return None


@contextmanager
def _wrap_parquet_errors(file: Path | None = None, directory: Path | None = None) -> Iterator[None]:
    """Convert the errors and panics of a corrupt `file` to ReadError."""
    try:
        yield
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        pa.ArrowException,
        OSError,
    ) as error:
        file_label = (
            f" {str(file.relative_to(directory))!r}"
            if file and directory and file != directory
            else ""
        )
        raise ReadError(
            f"The Parquet file{file_label} is broken or cut short ({format_cause(error)})."
        ) from None
