"""Input validation for estimators that take tables of mixed columns."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from covey._text import format_count, format_list
from covey.table.array_validation import partition_weights, validate_weights
from covey.table.column_selection import Role, build_used_schema, find_role
from covey.table.identifiers import Reason
from covey.table.partitioned import AnyTable, to_any_table
from covey.table.schema import Schema, UnseenLevels, resolve_kinds
from covey.table.table import Table


class TrainingTable(NamedTuple):
    table: AnyTable  # with its weights
    schema: Schema
    roles: tuple[Role, ...]


def validate_training_table(
    estimator: Any, X: Any, sample_weight: Any, *, keep_numeric: bool = False
) -> TrainingTable:
    """Record the columns of X on `estimator`, and select those to fit on, using its `kinds`.

    With `keep_numeric`, no numeric column is excluded.
    """
    table = attach_weights(to_any_table(X, sample_weight), sample_weight)
    estimator.n_features_in_ = len(table.names)
    vars(estimator).pop("feature_names_in_", None)
    if table.has_names:
        estimator.feature_names_in_ = np.array(table.names, object)
    specified_kinds = resolve_kinds(table, estimator.kinds)
    stats, positive_weight_stats = table.column_stats, table.positive_weight_stats
    # An array without names implies that the caller has already selected the columns.
    is_numeric_requested = keep_numeric or not table.has_names

    def find_column_role(name: str) -> Role:
        is_number = stats[name].is_number
        is_requested = is_numeric_requested and is_number
        role = find_role(
            stats[name],
            specified_kinds.get(name),
            positive_weight_stats[name],
            is_requested=is_requested,
        )
        if role.reason == Reason.NUMBERS_AS_TEXT:
            raise ValueError(f"Column {name!r} holds numbers stored as text. {role.notes[0]}")
        is_restored = keep_numeric and is_number and not role.used
        return replace(role, used=True, reason=None) if is_restored else role

    roles = tuple(table.map_columns(find_column_role, table.names))
    if positive_weight_stats[table.names[0]].n_rows == 1 and not any(role.used for role in roles):
        raise ValueError("The table has 1 sample, and a fit needs rows that differ.")
    return TrainingTable(table, build_used_schema(roles), roles)


def attach_weights(table: AnyTable, sample_weight: Any) -> AnyTable:
    """Return `table` with the validated `sample_weight`, or unchanged if that is None."""
    if sample_weight is None:
        return table
    if isinstance(table, Table):
        return table.with_weights(validate_weights(sample_weight, table.n_rows))
    return table.with_weights(partition_weights(table.tables, sample_weight))


def match_fitted_columns(
    estimator: Any, X: Any, schema: Schema, sample_weight: Any = None
) -> AnyTable:
    """Return X as a table with the column names of the fit. Raise if the columns do not match.

    Columns match by name if both have names, and otherwise by position. `schema` has the used ones.
    """
    table = to_any_table(X, sample_weight)
    names = getattr(estimator, "feature_names_in_", None)
    if names is not None and table.has_names:
        table.match_columns(
            schema.names
        )  # A lazy table should fail now, and not when it is computed.
        return table
    if len(table.names) != estimator.n_features_in_:
        raise ValueError(
            f"X has {len(table.names)} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    if names is None and table.has_names:
        names = [f"x{index}" for index in range(len(table.names))]
    return table if names is None else table.rename_columns(names)


def warn_unseen_levels(unseen: UnseenLevels) -> None:
    """Issue one warning that lists the levels in `unseen` with their counts, if there are any."""
    if unseen:
        descriptions = [
            f"{level!r} in column {name!r} ({format_count(count, 'cell')})"
            for name, counts in unseen.items()
            for level, count in counts.items()
        ]
        warnings.warn(
            f"Levels not seen during fit are treated as missing: {format_list(descriptions, 5)}.",
            stacklevel=2,
        )
