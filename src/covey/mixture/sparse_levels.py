"""Categorical columns with too many levels to estimate separate probabilities per class."""

import math

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.table.column_stats import get_sample_indices
from covey.table.schema import Kind, Schema
from covey.table.table import Table

MAX_SELECTION_ROWS = 10_000  # n_classes is selected on at most this many rows.

_MAX_DENSE_LEVELS = 10
_MAX_PENALTY_PER_ROW = 0.02  # BIC penalty of one column, for each added class
_QUARTILES = (0.25, 0.5, 0.75)
_MIN_ASSOCIATION_Z = 5.0


def has_sparse_levels(level_count: int, row_count: int) -> bool:
    """Return whether the BIC penalty for `level_count` levels per class could mask a class."""
    row_count = min(row_count, MAX_SELECTION_ROWS)
    penalty = (level_count - 1) * math.log(row_count)
    return level_count > _MAX_DENSE_LEVELS and penalty > _MAX_PENALTY_PER_ROW * row_count


def find_unrelated_columns(
    table: Table, schema: Schema, weights: FloatArray | None
) -> tuple[str, ...]:
    """Return the sparse categorical columns with no detectable association to other columns."""
    row_indices = np.arange(table.n_rows) if weights is None else np.flatnonzero(weights)
    sparse_indices = [
        index
        for index, column in enumerate(schema.columns)
        if has_sparse_levels(len(column.levels), len(row_indices))
    ]
    if not sparse_indices:
        return ()
    row_indices = row_indices[get_sample_indices(len(row_indices))]
    sample_weights = np.ones(len(row_indices)) if weights is None else weights[row_indices]
    codes = [
        _discretize(np.asarray(values, np.float64), column.kind)
        for column, values in zip(
            schema.columns, schema.encode_columns(table.take(row_indices))[0], strict=True
        )
    ]
    return tuple(
        schema.names[index]
        for index in sparse_indices
        if not _is_related(codes[index], codes[:index] + codes[index + 1 :], sample_weights)
    )


def _discretize(values: FloatArray, kind: Kind) -> IntArray:
    """Return the level codes, or the quartile of each numeric value; -1 for missing values."""
    is_present = ~np.isnan(values)
    if kind == Kind.NUMERIC and is_present.any():
        edges = np.unique(np.quantile(values[is_present], _QUARTILES, method="lower"))
        values = edges.searchsorted(values).astype(np.float64)
    return np.where(is_present, values, -1).astype(np.intp)


def _is_related(codes: IntArray, other_columns: list[IntArray], weights: FloatArray) -> bool:
    """Return whether `codes` is significantly associated with any of `other_columns`, or all.

    The chi-squared excess and its z are tested per column, and then combined over the columns.
    """
    # By Akaike's criterion, estimates predict new rows only if chi-squared is twice its mean.
    min_excess = len(np.unique(codes[codes >= 0])) - 1
    z_sum = excess_sum = 0.0
    for other_codes in other_columns:
        excess, z = _measure_association(codes, other_codes, weights)
        if excess >= min_excess and z >= _MIN_ASSOCIATION_Z:
            return True
        excess_sum, z_sum = excess_sum + excess, z_sum + z
    # Two sparse columns share few pairs of levels, so several may be needed to show a relation.
    count = max(len(other_columns), 1)
    return excess_sum / count >= min_excess and z_sum / math.sqrt(count) >= _MIN_ASSOCIATION_Z


def _measure_association(a: IntArray, b: IntArray, weights: FloatArray) -> tuple[float, float]:
    """Return the excess of Pearson's chi-squared over its mean under independence, and its z.

    The sum is over pairs of different rows, which keeps it valid for sparse and weighted tables.
    """
    is_present = (a >= 0) & (b >= 0)
    a, b, weights = a[is_present], b[is_present], weights[is_present]
    degrees_of_freedom = max(len(np.unique(a)) - 1, 0) * max(len(np.unique(b)) - 1, 0)
    fractions = weights / weights.sum()
    square_sum = float(np.square(fractions).sum())
    if not degrees_of_freedom or square_sum >= 1:
        return 0.0, 0.0
    a_marginals, b_marginals = np.bincount(a, fractions)[a], np.bincount(b, fractions)[b]
    joint_codes = np.unique(a * (b.max() + 1) + b, return_inverse=True)[1]
    a_sum = (fractions * (1 - fractions / a_marginals)).sum()
    b_sum = (fractions * (1 - fractions / b_marginals)).sum()
    joint_sum = (
        fractions
        * (np.bincount(joint_codes, fractions)[joint_codes] - fractions)
        / a_marginals
        / b_marginals
    ).sum()
    excess = float(joint_sum - a_sum * b_sum / (1 - square_sum)) / square_sum
    return excess, excess / math.sqrt(2 * degrees_of_freedom)
