"""Partial encoding, for methods that handle categorical columns natively."""

import numpy as np

from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import FloatArray
from covey.table.dataframes import NamedColumns
from covey.table.schema import Kind
from covey.table.table import Table


def encode_numeric_columns(table: Table, encoding: Encoding, values: FloatArray) -> Table:
    """Replace the numeric columns with the encoded `values`, so that no outlier forms a cluster."""
    feature_indices = {source: index for index, source in enumerate(encoding.sources)}
    columns = {
        column.name: np.ascontiguousarray(values[:, feature_indices[column.name]])
        if column.kind == Kind.NUMERIC
        else table.column_values[column.name].values
        for column in encoding.schema.columns
    }
    return Table(NamedColumns(columns, True))
