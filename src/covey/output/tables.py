"""Writers for CSV, XLSX and Parquet tables that preserve the original values."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from pathlib import Path

import polars as pl
lazy import pyarrow.parquet as pq

from covey.analysis.streaming_inputs import LabeledPartition
from covey.dataset.partitions import Partitions
from covey.output.directory import FileContent
from covey.output.worksheet import MAX_COLUMNS, MAX_ROWS, WorksheetColumn, write_worksheet
from covey.table.arrow_types import restore_arrow_type
from covey.table.reading import ReadResult
from covey.table.reading.carried_columns import (
    CarriedColumns,
    carry_columns,
    replace_leading_columns,
)
from covey.table.text import format_column

FORMATS = ("csv", "xlsx", "parquet")

_FORMULA_PATTERN = r"^(?:\s*[=+\-@]|[\t\r])"
# Signed numbers and dashes match the formula pattern, but contain nothing executable.
_SAFE_PATTERN = r"^ *(?:[+-]\p{Sc}?[\d.,' \u00a0\u202f]*(?:[eE][+-]?\d+)? ?[%\p{Sc}]?|-+) *$"


def create_table_writer(
    table: pl.DataFrame,
    format: str = "csv",
    source: ReadResult | None = None,
    carried_names: Sequence[str] | None = None,
) -> FileContent:
    """Return a function that writes `table` to a path in `format`.

    The leading columns of `table` are the `carried_names` columns of `source` (by default all), and
    are written with their original values. `source` also decides whether a CSV file has a BOM.
    """
    check_format(format, *table.shape)
    return partial(
        _write_table, table, format, source or ReadResult(table, "", (), table.clone), carried_names
    )


def create_parquet_directory_writer(partitions: Partitions[LabeledPartition]) -> FileContent:
    """Return a function that writes a directory with one Parquet file per non-empty partition.

    Each file is written by the worker that holds the partition.
    """

    def write(directory: Path) -> None:
        directory.mkdir()
        digit_count = max(5, len(str(len(partitions.sizes))))  # File names must sort in row order.
        paths = {
            index: directory.absolute() / f"part-{index:0{digit_count}}.parquet"
            for index, size in enumerate(partitions.sizes)
            if size
        }
        partitions.map_selected(_write_partition, paths)

    return write


def _write_partition(partition: LabeledPartition, path: Path) -> None:
    """Write the rows of `partition` as Parquet. Raise OSError if `path` has no parent directory."""
    if not path.parent.is_dir():
        raise OSError("a worker cannot access this directory. Use a shared file system")
    _write_table(partition.rows, "parquet", partition.source, None, path)


def check_format(format: str, n_rows: int, n_columns: int) -> None:
    """Raise ValueError if `format` is unknown or cannot store a table of this shape."""
    if format not in FORMATS:
        raise ValueError(f"format={format!r}, but it must be one of {', '.join(FORMATS)}.")
    if format == "xlsx" and (n_rows > MAX_ROWS or n_columns > MAX_COLUMNS):
        raise ValueError(
            f"A worksheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, but this "
            f"table has {n_rows:,} and {n_columns:,}. Choose the csv or parquet format."
        )


def _write_table(
    table: pl.DataFrame, format: str, source: ReadResult, names: Sequence[str] | None, path: Path
) -> None:
    """Write `table` to `path` in `format`, converting polars errors to OSError.

    Its leading columns are the columns `names` of `source`, or all of them if `names` is None.
    """
    write = {"csv": _write_csv, "xlsx": _write_xlsx, "parquet": _write_parquet}[format]
    try:
        write(table, source, source.table.columns if names is None else names, path)
    except pl.exceptions.PolarsError as error:
        raise OSError(f"{path.name} could not be written: {error}") from error


def _restore_raw_columns(
    table: pl.DataFrame, source: ReadResult, names: Sequence[str]
) -> pl.DataFrame:
    """Replace the leading columns of `table` with the unparsed columns `names` of `source`."""
    raw_table = source.as_typed()
    return replace_leading_columns(table, [raw_table.get_column(name) for name in names])


def _write_csv(table: pl.DataFrame, source: ReadResult, names: Sequence[str], path: Path) -> None:
    """Write the raw text of the carried columns `names`, and escape formulas in text cells."""
    columns = []
    for parsed, cells in zip(table, _restore_raw_columns(table, source, names), strict=True):
        is_complete_numeric = parsed.dtype.is_numeric() and not parsed.has_nulls()
        is_number_text = is_complete_numeric and cells.dtype == pl.String
        if cells.dtype.is_temporal():  # Such as -00:00:01, which holds nothing to run.
            cells = format_column(cells).alias(cells.name)
        elif not (is_number_text or cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            cells = _escape_formulas(format_column(cells)).alias(cells.name)
        columns.append(cells)
    with path.open("wb") as file:
        header = _escape_formulas(pl.Series(table.columns)).to_frame().transpose()
        header.write_csv(file, include_header=False, include_bom=source.needs_bom)
        pl.DataFrame(columns).write_csv(file, include_header=False)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate as a formula."""
    is_formula = cells.str.contains(_FORMULA_PATTERN)
    if not is_formula.any():
        return cells
    is_formula &= ~cells.str.contains(_SAFE_PATTERN)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)


def _write_parquet(
    table: pl.DataFrame, source: ReadResult, names: Sequence[str], path: Path
) -> None:
    """Write `table`, restoring the original Arrow types of the carried columns `names`."""
    table = carry_columns(table, source, names)
    # Write to memory first: polars would hide the OS error, such as a full disk.
    buffer = BytesIO()
    if source.arrow_types.keys().isdisjoint(names):
        table.write_parquet(buffer)
    else:
        arrow_table = table.to_arrow()
        for index, name in enumerate(names):
            if name in source.arrow_types:
                column = restore_arrow_type(table.to_series(index), source.arrow_types[name])
                arrow_table = arrow_table.set_column(index, table.columns[index], column)
        pq.write_table(arrow_table, buffer, compression="zstd")
    path.write_bytes(buffer.getvalue())


def _write_xlsx(table: pl.DataFrame, source: ReadResult, names: Sequence[str], path: Path) -> None:
    """Write `table` as a worksheet, with the original values of the carried columns `names`."""
    carried = CarriedColumns(source)
    candidates = carried.map_columns(carried.get_worksheet_values, names)
    candidates += [[column] for column in table.get_columns()[len(names) :]]
    raw_table = _restore_raw_columns(table, source, names)
    columns = map(WorksheetColumn, raw_table, candidates, strict=True)
    write_worksheet(dict(zip(table.columns, columns, strict=True)), path)
