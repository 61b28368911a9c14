"""Select and validate the columns that a figure draws."""

from collections.abc import Sequence

import numpy as np

from covey._text import format_count
from covey.runtime.arrays import FloatArray
from covey.table.column import ColumnValues
from covey.table.schema import check_no_infinity
from covey.table.table import Table

type ColumnKeys = Sequence[str | int] | None  # names or indices


def select_columns(table: Table, columns: ColumnKeys) -> list[ColumnValues]:
    """Return the `columns` of `table`, by name or index, or all if None. Raise if it is empty."""
    if columns is None:
        return list(table.column_values.values())
    keys = [columns] if isinstance(columns, str) else list(columns)
    if not keys:
        raise ValueError("columns is empty. Pass at least one column, or None for the default.")
    return [table.column_values[table.resolve_name(key, "columns")] for key in keys]


def select_numeric_columns(
    table: Table, columns: ColumnKeys, *, min_columns: int
) -> tuple[list[ColumnValues], str]:
    """Return `columns` (default: all numeric and boolean ones), and a note on those omitted."""
    selected = candidates = select_columns(table, columns)
    if columns is None:
        selected = [column for column in candidates if column.is_number or column.is_boolean]
    if len(selected) < min_columns:
        raise ValueError(
            f"This figure needs {min_columns} or more numeric columns, but got {len(selected)}. "
            "covey.TableEncoder turns categories into numbers."
        )
    return selected, format_omitted_note(len(candidates) - len(selected), "not numeric")


def to_checked_floats(column: ColumnValues) -> FloatArray:
    """Return `column` as contiguous float64. Raise if a value is infinite or too large."""
    values = np.ascontiguousarray(column.numbers, np.float64)
    if is_too_large(values):
        check_no_infinity(column.name, values)
        raise ValueError(
            f"Column {column.name!r} reaches {np.nanmax(np.abs(values)):g}, which is too large to "
            "square. Rescale it."
        )
    return values


def is_too_large(values: FloatArray) -> bool:
    """Return whether any magnitude in `values` exceeds 1e140. NaN is ignored."""
    return bool(np.fmax.reduce(np.abs(values), axis=None) > 1e140)


def stack_columns(columns: Sequence[ColumnValues]) -> FloatArray:
    """Return an (n_rows, n_columns) array in Fortran order."""
    return np.array([to_checked_floats(column) for column in columns]).T


def format_omitted_note(count: float, reason: str, noun: str = "column") -> str:
    """Return a note that `count` of `noun` are omitted for `reason`, or "" if `count` is 0."""
    return f"Left out: {format_count(count, noun)} ({reason})." if count else ""


def format_subset_note(count: int, total: int, criterion: str, noun: str = "columns") -> str:
    """Return a note that `count` of `total` are shown, by `criterion`, or "" if all are."""
    return f"Showing {count:,} of {total:,} {noun}: {criterion}." if count < total else ""
