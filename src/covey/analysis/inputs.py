"""Conversion of a file, an in-memory table or a bundled example to a `ReadResult`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeIs

import numpy as np
import polars as pl
lazy from sklearn import datasets

from covey.dataset.parameter_validation import check_choice
from covey.table.arrow_types import is_read_as_text
from covey.table.dataframes import convert_columns, get_arrow_array, split_columns, to_polars_frame
from covey.table.originals import restore_original
from covey.table.pandas_index import extract_index_levels
from covey.table.reading import ReadResult, read_source
from covey.table.reading.declarations import ColumnDeclaration
from covey.table.reading.options import validate_read_options
from covey.table.reading.transposition import transpose_source
from covey.table.schema import Kind, Schema

# Each example's column of known classes.
EXAMPLE_LABELS = {"iris": "species", "wine": "cultivar"}


# A path, a `ReadResult`, or a dataframe, mapping or array of any library.
type TableInput = object


def is_path(data: TableInput) -> TypeIs[str | os.PathLike[str]]:
    return isinstance(data, str | os.PathLike)


def read_input(data: TableInput, read_options: Mapping[str, Any]) -> ReadResult:
    """Read `data` with `read_options` if it is a path, or else wrap the in-memory table."""
    if is_path(data):
        return read_source(data, **read_options)
    check_in_memory_options(read_options)
    options = validate_read_options(**read_options)
    source = data if isinstance(data, ReadResult) else wrap_table(data)
    if options.transpose and not source.options.transpose:
        return transpose_source(source, options)
    return source


def check_in_memory_options(read_options: Mapping[str, Any]) -> None:
    """Raise TypeError if `read_options` has an option that applies only to a file."""
    for name in read_options:
        if name != "transpose":
            raise TypeError(f"{name}= is not an option here: only a file takes it.")


def wrap_table(data: object, *, is_partition: bool = False) -> ReadResult:
    """Convert an in-memory table, retaining its original values and Arrow types for the output.

    A pandas index becomes the last columns, so that the others keep their positions.
    """
    raw = split_columns(data)
    levels = extract_index_levels(data, is_partition=is_partition)
    appended = [level for level in levels if level.values is not None]
    if appended and not isinstance(raw, np.ndarray) and raw[0]:
        raw = (
            [*raw[0], *(level.name for level in appended)],
            [*raw[1], *(level.values for level in appended)],
        )
    named_columns = convert_columns(raw)
    table = to_polars_frame(named_columns.columns)
    raw_columns = raw.T if isinstance(raw, np.ndarray) else raw[1]
    originals, arrow_types = {}, {}
    for raw_column, column in zip(raw_columns, table, strict=True):
        originals[column.name] = restore_original(raw_column, column)
        if (array := get_arrow_array(raw_column)) is not None and is_read_as_text(array.type):
            arrow_types[column.name] = array.type
    as_typed = pl.DataFrame(originals).clone
    return ReadResult(
        table,
        "the table",
        (),
        as_typed,
        named_columns.has_names,
        row_names=next((level.name for level in levels if level.values is None), None),
        arrow_types=arrow_types,
        declarations={level.name: ColumnDeclaration(role=level.role) for level in appended},
    )


def load_example(name: str) -> ReadResult:
    """Load scikit-learn's dataset `name`, with its class names as the last column."""
    label = EXAMPLE_LABELS[check_choice("example", name, EXAMPLE_LABELS)]
    dataset = getattr(datasets, f"load_{name}")()
    table = pl.DataFrame(dataset.data, schema=list(dataset.feature_names), orient="row")
    classes = pl.Series(label, dataset.target_names[dataset.target].tolist())
    table = table.with_columns(classes)
    return ReadResult(table, name, (), table.clone)


def mark_numeric_columns(source: ReadResult, schema: Schema) -> ReadResult:
    """Return `source` with the numeric columns of `schema` marked to stay numeric on output."""
    names = frozenset(column.name for column in schema.columns if column.kind == Kind.NUMERIC)
    return replace(source, amount_columns=names)


def add_input_suffix(name: str) -> str:
    """Return the output name of an input column that collides with a result column."""
    return name + "_input"


def append_result_columns(table: pl.DataFrame, result_table: pl.DataFrame) -> pl.DataFrame:
    """Append result columns. An input column of the same name is kept as `name_input`."""
    used_names, columns = {*table.columns, *result_table.columns}, []
    for column in table:
        name = column.name
        while column.name in result_table.columns and name in used_names:
            name = add_input_suffix(name)
        used_names.add(name)
        columns.append(column.alias(name))
    return pl.DataFrame([*columns, *result_table])
