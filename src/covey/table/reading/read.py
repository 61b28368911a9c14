"""Read a table into memory."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from covey.table.reading import files, statistical
from covey.table.reading.arff import read_arff
from covey.table.reading.arrow_ipc import read_arrow
from covey.table.reading.csv.decoding import convert_to_utf8
from covey.table.reading.csv.reader import read_csv
from covey.table.reading.errors import prefix_errors
from covey.table.reading.excel import read_workbook
from covey.table.reading.expected_columns import ExpectedColumns
from covey.table.reading.json_records import read_json
from covey.table.reading.layout.extract import extract_table
from covey.table.reading.npy import read_npy
from covey.table.reading.options import ReadOptions, validate_read_options
from covey.table.reading.parquet import read_parquet, read_parquet_path
from covey.table.reading.result import ReadResult
from covey.table.reading.transposition import transpose_source


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | int | None = None,
    names: Iterable[str] | None = None,
    sheet: str | int | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    text: str | Iterable[str] | None = None,
    transpose: bool = False,
) -> pl.DataFrame:
    """Read a table from text, a workbook, SPSS, Stata, SAS, JSON, ARFF, Parquet, Arrow or NPY.

    Options that are None are detected from the file. `read_source` also reports those decisions.

    Parameters
    ----------
    path : str or path
        A local file, which may be gzipped or zipped, a directory of Parquet files, or "-" for
        standard input.
    separator : str, optional
        One character, or "tab". A space, or "space", stands for any run of spaces and tabs.
    decimal : {".", ","}, optional
        The decimal separator, which resolves ambiguous numbers such as 1,234.
    header : bool or int, optional
        Whether the file names its columns, or the line on which it does, counting from 1.
    names : list of str, optional
        A name for every column, which overrides the header.
    sheet : str or int, optional
        A workbook's sheet, by name or counting from 1.
    missing : list of str or numbers, optional
        Additional missing-value tokens. If "" is among them, they replace the defaults in text
        columns, so that `missing=""` keeps "NA" as Namibia, and SPSS's declared missing codes.
    encoding : str, optional
        The name of a Python codec.
    date_format : str, optional
        A strftime pattern, such as "%d/%m/%Y", for the columns that match it.
    text : list of str, optional
        Columns to keep as text, without type inference.
    transpose : bool
        Swap rows and columns, for a file that has one column per sample.

    Returns
    -------
    polars.DataFrame
        Integers, floats, booleans, dates, text and ordered Enums, with nulls for missing values.

    Raises
    ------
    ReadError
        A ValueError whose single line states the cause, and any option that would resolve it.
    OSError
        If the file cannot be opened.
    """
    return read_source(
        path,
        separator=separator,
        decimal=decimal,
        header=header,
        names=names,
        sheet=sheet,
        missing=missing,
        encoding=encoding,
        date_format=date_format,
        text=text,
        transpose=transpose,
    ).table


def read_source(path: str | os.PathLike[str], **options: Any) -> ReadResult:
    """Read a file with the options of `read_table`, and also return the notes and the raw text.

    The additional option `usual_decimal` takes the `decimal` of an earlier result. It resolves
    ambiguous numbers such as 1.234, unless this file's cells do. `expected_columns` takes the
    `ExpectedColumns` of an earlier table, which identify the header and the text columns.
    """
    read_options = validate_read_options(**options)
    path = os.fspath(path)
    resolved_path = files.resolve_path(path)
    name = "standard input" if resolved_path is None else resolved_path.name
    # The names in these two options are those of the transposed table.
    file_options = (
        replace(read_options, text=(), expected_columns=ExpectedColumns())
        if read_options.transpose
        else read_options
    )
    with prefix_errors(name):
        if (
            resolved_path is not None
            and resolved_path.exists()
            and files.detect_path_format(resolved_path) == "parquet"
        ):
            result = read_parquet_path(resolved_path, file_options)
        else:
            result = _read_bytes(files.load_bytes(path), name, file_options)
        if read_options.transpose:
            result = transpose_source(result, read_options)
    return replace(result, path=resolved_path, options=read_options)


def _read_bytes(data: bytes, name: str, options: ReadOptions) -> ReadResult:
    """Decompress `data`, and dispatch on its format. `name` is the file name."""
    file_format, data = files.decompress(data)
    if file_format == "parquet":
        return read_parquet(data, name, options)
    if file_format == "npy":
        return read_npy(data, name, options)
    if file_format == "arrow":
        return read_arrow(data, name, options)
    if file_format in statistical.FORMATS:
        result = statistical.read_statistical_file(data, file_format, name, options)
        return replace(result, needs_bom=not _is_ascii(result.table))
    if file_format == "workbook":
        result = extract_table(read_workbook(data, options), name, options)
        return replace(result, needs_bom=not _is_ascii(result.table))
    text, notes = convert_to_utf8(data, options.encoding)
    needs_bom, data = text != data or data.startswith(BOM_UTF8), text
    # Detected again, since UTF-16 hides a signature.
    match files.detect_format(data):
        case "json":
            result = read_json(data.removeprefix(BOM_UTF8), name, options)
        case "arff":
            result = read_arff(data.removeprefix(BOM_UTF8), name, options)
        case _:
            result = extract_table(read_csv(data, options), name, options)
    return replace(result, notes=(*notes, *result.notes), needs_bom=needs_bom)


def _is_ascii(table: pl.DataFrame) -> bool:
    """Return whether the column names and all String cells of `table` are ASCII."""
    columns = [pl.Series(table.columns), *(column for column in table if column.dtype == pl.String)]
    return all(column.str.len_bytes().sum() == column.str.len_chars().sum() for column in columns)
