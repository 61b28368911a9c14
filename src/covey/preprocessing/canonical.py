"""A table with its rows and columns in an order that depends on its values alone."""

import numpy as np

from covey.numerics.canonical_order import CanonicalOrder, find_canonical_order
from covey.preprocessing.encoding import Encoding, fit_encoding
from covey.runtime.arrays import FloatArray
from covey.table.dataframes import NamedColumns
from covey.table.partitioned import AnyTable
from covey.table.schema import Kind, Schema
from covey.table.table import Table

_MAX_ALWAYS_SORTED_ROW_COUNT = 100_000
_PROBE_ROW_COUNT = 2000


def canonicalize_table(
    table: Table, schema: Schema, weights: FloatArray | None
) -> tuple[Table, CanonicalOrder]:
    """Return the columns of `schema` in canonical order, unweighted, and that order."""
    order = find_canonical_order(schema.encode(table).values, weights)
    names = [schema.names[index] for index in order.columns]
    columns = table.map_columns(lambda name: table.column_values[name].values[order.rows], names)
    return Table(NamedColumns(dict(zip(names, columns, strict=True)), table.has_names)), order


def fit_canonical_encoding(table: AnyTable, schema: Schema, scaling: str) -> Encoding:
    """Fit an encoding that breaks ties the same way for every row order of a table in memory.

    The order of a sum changes its last bit, and that bit decides between tied distances. A large
    table with a continuous column has no such ties, so it is not worth sorting.
    """
    if not isinstance(table, Table) or (
        table.n_rows > _MAX_ALWAYS_SORTED_ROW_COUNT and _has_continuous_column(table, schema)
    ):
        return fit_encoding(table, schema, scaling)
    reordered, order = canonicalize_table(table, schema, table.weights)
    weights = None if table.weights is None else table.weights[order.rows]
    return fit_encoding(reordered, schema, scaling, weights)


def _has_continuous_column(table: Table, schema: Schema) -> bool:
    """Return whether over half of the first values of any numeric column are distinct."""
    names = (column.name for column in schema.columns if column.kind == Kind.NUMERIC)
    probes = (table.column_values[name].numbers[:_PROBE_ROW_COUNT] for name in names)
    return any(2 * len(np.unique(probe)) > len(probe) for probe in probes)
