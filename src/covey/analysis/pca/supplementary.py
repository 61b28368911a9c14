"""Supplementary categories: located on the components, which they had no part in."""

from dataclasses import dataclass

import numpy as np

from covey.analysis.preprocess import PreprocessedTable
from covey.runtime.arrays import FloatArray
from covey.table.column_selection import Reason, Role
from covey.table.schema import ColumnSchema, Schema


@dataclass(frozen=True)
class SupplementaryLevel:
    level: str
    n_rows: int
    mean_scores: list[float]  # on each component


@dataclass(frozen=True)
class SupplementaryCategory:
    column: str
    eta_squared: list[float]  # the fraction of each component's variance between the levels
    chance_eta_squared: float  # its expectation if levels were assigned at random
    levels: list[SupplementaryLevel]


def describe_supplementary_categories(
    preprocessed: PreprocessedTable, scores: FloatArray
) -> list[SupplementaryCategory]:
    """Describe each supplementary column by `scores` (n_rows, n_components), NaN if unscored."""
    categories = (
        _describe_category(preprocessed, role, scores)
        for role in preprocessed.roles
        if role.reason == Reason.SUPPLEMENTARY
    )
    return [category for category in categories if category is not None]


def _describe_category(
    preprocessed: PreprocessedTable, role: Role, scores: FloatArray
) -> SupplementaryCategory | None:
    """Describe one column over the scored rows that have a level, or None if there are none."""
    schema = Schema((ColumnSchema(role.name, role.kind, role.levels),))
    (codes,), _ = schema.encode_columns(preprocessed.table)
    weights = np.ones(len(codes)) if preprocessed.weights is None else preprocessed.weights
    is_included = ~np.isnan(codes) & ~np.isnan(scores[:, 0]) & (weights > 0)
    if not is_included.any():
        return None
    scores, weights = scores[is_included], weights[is_included]
    level_codes, codes, counts = np.unique(
        codes[is_included].astype(int), return_inverse=True, return_counts=True
    )
    level_weights = np.bincount(codes, weights)
    means = np.array([np.bincount(codes, weights * column) for column in scores.T]) / level_weights
    overall_means = np.average(scores, axis=0, weights=weights)
    between = (means - overall_means[:, None]) ** 2 @ level_weights
    total = weights @ (scores - overall_means) ** 2
    # The expected sums of squares of independent scores of unit variance.
    mean_term = weights @ weights / weights.sum()
    expected_between = (np.bincount(codes, weights**2) / level_weights).sum() - mean_term
    return SupplementaryCategory(
        role.name,
        np.divide(between, total, out=np.zeros_like(total), where=total > 0).tolist(),
        float(expected_between / ((weights.sum() - mean_term) or 1)),
        [
            SupplementaryLevel(role.levels[code], int(count), level_means.tolist())
            for code, count, level_means in zip(level_codes, counts, means.T, strict=True)
        ],
    )
