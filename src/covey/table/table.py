"""An in-memory table of named columns, converted from any supported library."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from operator import is_
from typing import Any, Self

import numpy as np

from covey._text import format_quoted_list
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.threads import parallel_map
from covey.table.column import ColumnValues
from covey.table.dataframes import ColumnArray, NamedColumns, to_named_columns

_MIN_PARALLEL_ROWS = 10_000


class TableHeader:
    """A table's column names."""

    names: list[str]
    has_names: bool  # False if the names x0, x1, ... were generated

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def resolve_name(self, key: Any, option: str) -> str:
        """Return the column name for `key`, a name or else an index. Errors name `option`."""
        if str(key) in self._column_indices:
            return str(key)
        if isinstance(key, Integral) and -len(self.names) <= int(key) < len(self.names):
            return self.names[int(key)]
        raise ValueError(
            f"{option} names {key!r}, which is not a column. "
            f"{_format_name_hint(str(key), self.names)}"
        )

    def match_columns(self, names: Sequence[str]) -> Sequence[str]:
        """Return the columns that match `names`: by name, or by position if a side is unnamed."""
        absent = [name for name in names if name not in self._column_indices]
        if not absent:
            return names
        are_generated = list(names) == [f"x{index}" for index in range(len(names))]
        if len(names) == len(self.names) and (are_generated or not self.has_names):
            return self.names
        if not self.has_names:
            raise ValueError(
                f"The array has {len(self.names)} columns, but {len(names)} are needed: "
                f"{format_quoted_list(names, 12)}."
            )
        requested = set(names)
        others = [name for name in self.names if name not in requested]
        raise ValueError(
            f"The table lacks {'columns' if absent[1:] else 'column'} "
            f"{format_quoted_list(absent, 12)}. "
            f"{_format_name_hint(absent[0], others or self.names)}"
        )


class Table(TableHeader):
    """Columns by name. Pass this on instead of the input, so that no column is converted twice.

    `start` is the row offset of a partition. `PartitionedTable` is the out-of-core counterpart, and
    shares `column_stats`, `positive_weight_stats`, `reduce` and `map_rows`.
    """

    def __init__(self, table: Any, start: int = 0) -> None:
        columns, self.has_names, self.matrix = (
            table if isinstance(table, NamedColumns) else to_named_columns(table)
        )
        self.column_values = {
            name: ColumnValues(name, values, start) for name, values in columns.items()
        }
        self.names, self.start = list(columns), start
        self.n_rows = len(next(iter(columns.values())))
        self.weights: FloatArray | None = None

    def with_weights(self, weights: FloatArray | None) -> Self:
        """Return a shallow copy with `weights`, sharing the columns. None removes the weights."""
        table = copy(self)
        table.weights = weights
        with suppress(AttributeError):  # Raised if the property is not cached.
            del table.positive_weight_stats
        return table

    def with_computed_weights(self, compute_weights: Callable[[Table], FloatArray]) -> Self:
        """Return a shallow copy whose weights are `compute_weights(self)`."""
        return self.with_weights(compute_weights(self))

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None

    @cached_property
    def column_stats(self) -> dict[str, ColumnValues]:
        # One scan of the matrix is far faster than a strided scan of each column.
        if self.matrix is not None and not np.isnan(self.matrix.min()):
            for column in self.column_values.values():
                column.n_missing = 0
        return self.column_values

    @cached_property
    def positive_weight_stats(self) -> dict[str, ColumnValues]:
        """The column statistics of the rows of positive weight."""
        if self.weights is None or self.weights.all():
            return self.column_values
        return self.take(np.flatnonzero(self.weights)).column_values

    def reduce[Result](self, summarize: Callable[[Table], Result], merge: Any) -> Result:
        """Return `summarize(self)`. `merge` is unused, since there is only one partition."""
        return summarize(self)

    def map_rows(
        self, function: Callable[[Table], Array], dtype: Any, n_outputs: int | None = None
    ) -> Any:
        """Return `function(self)`. `dtype` and `n_outputs` matter only to `PartitionedTable`."""
        return function(self)

    def map_columns[Item, Result](
        self, function: Callable[[Item], Result], columns: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to each item of `columns`, on threads if the table is long enough."""
        should_parallelize = self.n_rows >= _MIN_PARALLEL_ROWS
        return (
            parallel_map(function, columns)
            if should_parallelize
            else [function(column) for column in columns]
        )

    def get_named_columns(self) -> NamedColumns:
        columns = {name: column.values for name, column in self.column_values.items()}
        return NamedColumns(columns, self.has_names, self.matrix)

    def take(self, row_indices: IntArray) -> Table:
        """Return a new table of the rows at `row_indices`, without the weights or row offset."""
        if self.matrix is not None:
            matrix = self.matrix[row_indices]
            by_name: dict[str, ColumnArray] = dict(zip(self.names, matrix.T, strict=True))
            return Table(NamedColumns(by_name, self.has_names, matrix))
        columns = {name: column.values[row_indices] for name, column in self.column_values.items()}
        return Table(NamedColumns(columns, self.has_names))

    def rename_columns(self, names: Sequence[str]) -> Table:
        """Return a table with its columns renamed to `names`, keeping the offset and weights."""
        columns = {
            name: column.values
            for name, column in zip(names, self.column_values.values(), strict=True)
        }
        return Table(NamedColumns(columns, True, self.matrix), self.start).with_weights(
            self.weights
        )

    def get_source_matrix(self, columns: Sequence[Array]) -> Array | None:
        """Return the source array if `columns` are exactly its columns, in order, else None."""
        table_columns = [column.values for column in self.column_values.values()]
        return (
            self.matrix
            if len(table_columns) == len(columns)
            and all(map(is_, table_columns, columns, strict=True))
            else None
        )

    def select_columns(self, names: Sequence[str]) -> list[ColumnValues]:
        """Return the columns for `names`, matched by name or position as in `match_columns`."""
        return [self.column_values[name] for name in self.match_columns(names)]


def to_table(table: Any) -> Table:
    return table if isinstance(table, Table) else Table(table)


def _format_name_hint(name: str, names: Sequence[str]) -> str:
    """Return a sentence that suggests the closest of `names` to `name`, or else lists them."""
    folded = {other.casefold(): other for other in names}
    matches = get_close_matches(name.casefold(), folded, n=1)
    return (
        f"Did you mean {folded[matches[0]]!r}?"
        if matches
        else f"It has {format_quoted_list(names, 12)}."
    )
