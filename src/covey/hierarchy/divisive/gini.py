"""One-hot encoding of categories, whose sum of squared errors equals their Gini impurity."""

from typing import Any

import numpy as np

from covey.runtime.arrays import FloatArray
from covey.runtime.memory import require_memory
from covey.table.schema import Kind, Kinds, Schema, resolve_kinds
from covey.table.table import Table

_MAX_NUMERIC_LEVELS = 50


def infer_categorical_kinds(table: Table, kinds: Kinds) -> dict[str, Any]:
    """Return the kind "nominal" for every column.

    Raise ValueError for a numeric column, unless its kind is inferred and it has few integer codes.
    """
    schema, explicit_kinds = Schema.infer(table, kinds), resolve_kinds(table, kinds)
    for column in schema.columns:
        if column.kind != Kind.NUMERIC:
            continue
        numbers = table.column_values[column.name].numbers
        levels = np.unique(numbers[~np.isnan(numbers)])
        are_codes = len(levels) <= _MAX_NUMERIC_LEVELS and (levels == np.round(levels)).all()
        if column.name in explicit_kinds or not are_codes:
            raise ValueError(
                f"method='gini' requires categories, but column {column.name!r} is numeric. "
                "Remove it, bin it, set its kind to 'nominal', or use method='diana' with "
                "metric='gower'."
            )
    return dict.fromkeys(schema.names, Kind.NOMINAL)


def encode_indicators(codes: FloatArray, column_weights: FloatArray) -> FloatArray:
    """Return an indicator column per level, scaled by the root of its weight; NaN where missing.

    The SSE of a column's indicators is n (1 - sum of squared proportions), over n present values.
    """
    level_counts = np.fmax.reduce(codes, initial=0).astype(np.int64) + 1
    require_memory(
        9 * len(codes) * level_counts.sum(),
        f"A Gini split of {len(codes):,} rows with {level_counts.sum():,} levels in all",
        "Remove id columns and merge rare levels, or use method='diana' with metric='gower'.",
    )
    indicators = np.repeat(codes, level_counts, axis=1)
    levels = np.concatenate([np.arange(n_levels) for n_levels in level_counts])
    np.equal(indicators, levels, out=indicators, where=~np.isnan(indicators))
    indicators *= np.repeat(np.sqrt(column_weights), level_counts)
    return indicators
