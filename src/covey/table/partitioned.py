"""An out-of-core table of mixed columns, with the interface of `Table`."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any, Self

import numpy as np
import polars as pl

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.dataset.dask_collections import get_empty_partition, is_lazy, partition_collection
from covey.dataset.partitioned import PartitionedDataset
from covey.dataset.partitions import Partitions
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.table.column import ColumnValues
from covey.table.column_stats import MAX_USABLE_LEVELS, StepCounts, get_sample_indices
from covey.table.dataframes import ColumnArray, check_column_count
from covey.table.table import Table, TableHeader, to_table


@dataclass
class MergedColumnStats:
    """The `ColumnStats` of one or more consecutive partitions of a column."""

    name: str
    n_rows: int
    is_number: bool
    is_date: bool
    is_boolean: bool
    is_nested: bool
    ordered_levels: tuple[str, ...] | None
    n_missing: int
    is_integer: bool
    value_range: tuple[float, float]
    step_counts: StepCounts
    sample: ColumnArray
    counts: dict[str, int] | None

    @classmethod
    def from_column(cls, column: ColumnValues, sample_indices: IntArray) -> Self:
        """Compute the statistics of one partition's `column`, sampled at its `sample_indices`."""
        is_integer = column.is_number and column.is_integer
        return cls(
            column.name,
            column.n_rows,
            column.is_number,
            column.is_date,
            column.is_boolean,
            column.is_nested,
            column.ordered_levels,
            column.n_missing,
            is_integer,
            column.value_range if column.is_number else (math.nan, math.nan),
            column.step_counts if is_integer else StepCounts.from_numbers(np.empty(0)),
            np.empty(0) if column.is_nested else column.take_non_missing(sample_indices),
            None if column.is_nested else column.count_values(MAX_USABLE_LEVELS),
        )

    def count_values(self, max_distinct: int) -> dict[str, int] | None:
        """Return each value's count, or None if over `max_distinct` or `counts` is None."""
        return None if self.counts is None or len(self.counts) > max_distinct else self.counts

    def merge(self, following: Self) -> Self:
        """Merge with the statistics of the partitions that immediately follow."""
        n_rows, n_missing = self.n_rows + following.n_rows, self.n_missing + following.n_missing
        # The dtype of an all-missing partition is unreliable.
        for candidate, other in (following, self), (self, following):
            if candidate.n_missing == candidate.n_rows:
                return replace(other, n_rows=n_rows, n_missing=n_missing)
        if self._describe_dtype() != following._describe_dtype():
            raise ValueError(
                f"Column {self.name!r} holds {self._describe_dtype()} in some rows and "
                f"{following._describe_dtype()} in later ones. Use one dtype for all partitions."
            )
        counts = None
        if self.counts is not None and following.counts is not None:
            counts = Counter(self.counts) + Counter(following.counts)
        return replace(
            self,
            n_rows=n_rows,
            n_missing=n_missing,
            is_integer=self.is_integer and following.is_integer,
            value_range=(
                min(self.value_range[0], following.value_range[0]),
                max(self.value_range[1], following.value_range[1]),
            ),
            step_counts=self.step_counts.merge(following.step_counts),
            sample=_concatenate_values(self.sample, following.sample),
            counts=counts if counts is not None and len(counts) <= MAX_USABLE_LEVELS else None,
        )

    def _describe_dtype(self) -> str:
        if self.ordered_levels is not None:
            return f"the ordered levels {list(self.ordered_levels)}"
        dtype_flags = {
            "numbers": self.is_number,
            "dates": self.is_date,
            "booleans": self.is_boolean,
            "lists or objects": self.is_nested,
        }
        return next(
            (description for description, is_match in dtype_flags.items() if is_match), "text"
        )


def _concatenate_values(left: ColumnArray, right: ColumnArray) -> ColumnArray:
    if isinstance(left, pl.Series) and isinstance(right, pl.Series):
        return pl.concat([left, right])
    return np.concatenate([left, right])


# The statistics of all rows, and of the rows of positive weight if there are any.
type _TableStats = tuple[list[MergedColumnStats], list[MergedColumnStats] | None]


class PartitionedTable(TableHeader):
    """Partitions that are tables of any supported type, each with the columns `names`."""

    def __init__(
        self, partitions: Partitions[Any], names: Sequence[str], *, has_names: bool = True
    ) -> None:
        check_column_count(len(names))
        self.names, self.has_names, self.n_rows = list(names), has_names, partitions.n_rows
        self.tables: Partitions[Table] = partitions.map(_create_partition_table, partitions.starts)
        self.is_weighted = False

    def with_weights(self, weights: Partitions[FloatArray] | None) -> Self:
        """Return a copy with `weights` attached to its partitions, or `self` if they are None."""
        if weights is None:
            return self
        result = self._replace_tables(self.tables.zip(weights).map(_attach_partition_weights))
        result.is_weighted = True
        return result

    def with_computed_weights(self, compute_weights: Callable[[Table], FloatArray]) -> Self:
        """Return a copy weighted by `compute_weights` of each partition, with no second read."""
        result = self._replace_tables(
            self.tables.map(methodcaller("with_computed_weights", compute_weights))
        )
        result.is_weighted = True
        return result

    def rename_columns(self, names: Sequence[str]) -> Self:
        return self.map_partitions(methodcaller("rename_columns", names), names)

    def map_partitions(self, transform: Callable[[Table], Table], names: Sequence[str]) -> Self:
        """Apply `transform`, which returns columns `names` and keeps rows, start and weights."""
        result = self._replace_tables(self.tables.map(transform))
        result.names, result.has_names = list(names), True
        return result

    def _replace_tables(self, tables: Partitions[Table]) -> Self:
        """Return a shallow copy with the partitions `tables`, and without cached values."""
        result = copy(self)
        result.tables = tables
        with suppress(AttributeError):
            del result._table_stats
        with suppress(AttributeError):
            del result._column_indices
        return result

    @property
    def column_stats(self) -> dict[str, MergedColumnStats]:
        """Statistics by column name. The first use of this or `positive_weight_stats` is a pass."""
        return self._table_stats[0]

    @property
    def positive_weight_stats(self) -> dict[str, MergedColumnStats]:
        return self._table_stats[1]

    @cached_property
    def _table_stats(self) -> list[dict[str, MergedColumnStats]]:
        table_stats = self.reduce(
            partial(_compute_partition_stats, self.names, self.n_rows), _merge_table_stats
        )
        return [
            dict(zip(self.names, stats or table_stats[0], strict=True)) for stats in table_stats
        ]

    def reduce[Result](
        self, summarize: Callable[[Table], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Apply `summarize` to each partition, and combine the results with `merge`."""
        return self.tables.reduce(summarize, merge)

    def map_rows(
        self, function: Callable[[Table], Array], dtype: Any, n_outputs: int | None = None
    ) -> Any:
        """Return a lazy array of the results of `function` on each partition."""
        return self.tables.map(function).as_array(dtype, n_outputs)

    def map_columns[Item, Result](
        self, function: Callable[[Item], Result], columns: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to each item of `columns` serially, without reading the partitions."""
        return [function(column) for column in columns]


type AnyTable = Table | PartitionedTable


def to_any_table(table: Any, sample_weight: Any = None) -> AnyTable:
    """Wrap `table`. `sample_weight` is not applied, but a lazy one may be computed with it."""
    if is_lazy(table):
        partitions, metadata = (
            partition_collection(table, sample_weight=sample_weight),
            get_empty_partition(table),
        )
        if hasattr(metadata, "columns"):
            return PartitionedTable(partitions, list(map(str, metadata.columns)))
        return PartitionedTable(
            partitions, [f"x{index}" for index in range(metadata.shape[1])], has_names=False
        )
    return table if isinstance(table, PartitionedTable) else to_table(table)


def convert_to_dataset(
    table: AnyTable, convert: Callable[[Table], FloatArray], n_columns: int
) -> Dataset:
    """Return the float64 matrix that `convert` produces from `table`, with the table's weights."""
    if isinstance(table, Table):
        return ArrayDataset(convert(table), table.weights)
    return PartitionedDataset(
        table.tables.map(partial(_convert_to_block, convert)), n_columns, np.float64
    )


def _convert_to_block(convert: Callable[[Table], FloatArray], table: Table) -> Block:
    """Return a block of `convert(table)` and the weights of `table`."""
    return Block(convert(table), table.weights)


def _create_partition_table(partition: Any, start: int) -> Table:
    """Return `partition` as a new, unweighted `Table` with the row offset `start`."""
    return Table(
        partition.get_named_columns() if isinstance(partition, Table) else partition, start
    )


def _attach_partition_weights(pair: tuple[Table, FloatArray]) -> Table:
    return pair[0].with_weights(pair[1])


def _compute_partition_stats(names: Sequence[str], n_rows: int, table: Table) -> _TableStats:
    """Return the statistics of the columns `names` for all rows, and for rows of positive weight.

    `table` is one partition of `n_rows` rows in total. The second is None if all weights are zero.
    """
    global_indices = get_sample_indices(n_rows)
    start, stop = np.searchsorted(global_indices, [table.start, table.start + table.n_rows])
    sample_indices, matched_names = (
        global_indices[start:stop] - table.start,
        table.match_columns(names),
    )
    stats = [
        MergedColumnStats.from_column(table.column_values[name], sample_indices)
        for name in matched_names
    ]
    if table.weights is None or table.weights.all():
        return stats, stats
    if not table.weights.any():
        return stats, None
    return stats, [
        MergedColumnStats.from_column(table.positive_weight_stats[name], sample_indices[:0])
        for name in matched_names
    ]


def _merge_table_stats(left: _TableStats, right: _TableStats) -> _TableStats:
    """Merge consecutive partitions' statistics, for all rows and for rows of positive weight."""
    stats = list(map(MergedColumnStats.merge, left[0], right[0], strict=True))
    if left[1] is left[0] and right[1] is right[0]:
        return stats, stats
    if left[1] is None or right[1] is None:
        return stats, left[1] or right[1]
    return stats, list(map(MergedColumnStats.merge, left[1], right[1], strict=True))
