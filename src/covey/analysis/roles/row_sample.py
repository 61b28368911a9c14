"""A sample of whole rows, which is the same for an in-memory and a partitioned table."""

from functools import partial

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.table.column_stats import get_sample_indices
from covey.table.dataframes import ColumnArray, NamedColumns
from covey.table.partitioned import AnyTable, PartitionedTable
from covey.table.schema import Schema
from covey.table.table import Table

_MIN_ROWS, _MAX_ROWS, _MAX_ELEMENTS = 200, 4000, 4_000_000


def sample_encoded_columns(table: AnyTable, schema: Schema) -> FloatArray:
    """Return (n_columns, n_sampled_rows) numbers and level codes, with NaN for missing values."""
    row_indices = get_sample_indices(table.n_rows)
    size = min(len(row_indices), _MAX_ROWS, max(_MIN_ROWS, _MAX_ELEMENTS // len(schema.columns)))
    positions = np.sort(np.random.default_rng(0).choice(len(row_indices), size, replace=False))
    stats = table.column_stats
    if isinstance(table, PartitionedTable) and not any(
        stats[name].n_missing for name in schema.names
    ):  # The samples of complete columns are aligned, which saves a pass.
        return _encode_rows(schema, {name: stats[name].sample for name in schema.names}, positions)
    return table.reduce(partial(_sample_partition, schema, row_indices[positions]), _join_samples)


def _sample_partition(schema: Schema, row_indices: IntArray, table: Table) -> FloatArray:
    """Encode the rows of the partition `table` that are among the full table's `row_indices`."""
    start, stop = np.searchsorted(row_indices, [table.start, table.start + table.n_rows])
    if start == stop:
        return np.empty((len(schema.columns), 0))
    columns = {
        name: column.values
        for name, column in zip(schema.names, table.select_columns(schema.names), strict=True)
    }
    return _encode_rows(schema, columns, row_indices[start:stop] - table.start)


def _encode_rows(
    schema: Schema, columns: dict[str, ColumnArray], row_indices: IntArray
) -> FloatArray:
    """Return the rows of `columns` at the distinct, ascending `row_indices`, encoded by column."""
    selected = {
        name: values if len(values) == len(row_indices) else values[row_indices]
        for name, values in columns.items()
    }
    return np.array(schema.encode_columns(Table(NamedColumns(selected, True)))[0], np.float64)


def _join_samples(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.hstack([left, right])
