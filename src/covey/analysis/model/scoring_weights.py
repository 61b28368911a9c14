"""The weight column of a scored table, and each cluster's fraction of the total weight."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from covey.analysis.model.column_matching import InputLayout, find_fitted_column
from covey.analysis.summary.decisions import Decision
from covey.analysis.weighting import read_weights
from covey.evaluation.labels import compute_cluster_sizes
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.reading import ReadResult
from covey.table.table import Table

# A column name or zero-based index. None is the model's weight column; False disables weights.
type WeightOption = str | int | Literal[False] | None


class ClusterFractions(NamedTuple):
    fractions: list[float]  # of the assigned rows, or of their weight
    weight: str | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ScoringWeights:
    column: str | None
    is_requested: bool  # An unusable column is then an error. Otherwise it never stops the scoring.
    fitted_column: str | None
    row_count: int  # of the full table

    def sum_by_cluster(
        self, partition: ReadResult, start: int, labels: IntArray, k: int
    ) -> FloatArray:
        """Return each cluster's weight in `partition`, divided by `row_count`.

        Without a column it is NaN. An invalid weight raises if `is_requested`, and else gives NaN.
        """
        if self.column is None:
            return np.full(k, np.nan)
        table = Table({self.column: partition.table.get_column(self.column)}, start)
        try:
            weights = read_weights(self.column, table)
        except ValueError:
            if self.is_requested:
                raise
            return np.full(k, np.nan)
        return compute_cluster_sizes(
            labels, weights / self.row_count, k
        )  # Dividing prevents overflow.

    def compute_fractions(
        self, row_counts: FloatArray, weight_sums: FloatArray
    ) -> ClusterFractions:
        """Return each cluster's fraction of `weight_sums` if usable, or else of `row_counts`."""
        if weight_sums.sum() > 0:
            return ClusterFractions((weight_sums / weight_sums.sum()).tolist(), self.column, ())
        fractions = (row_counts / (row_counts.sum() or 1)).tolist()
        if not row_counts.any():
            return ClusterFractions(fractions, None, ())
        if self.is_requested and self.column is not None:
            raise ValueError(f"The weight {self.column!r} is 0 in every row that has a cluster.")
        if self.is_requested or self.fitted_column is None:
            return ClusterFractions(fractions, None, ())
        if self.column is None:
            cause = f"The table lacks the model's weight, {self.fitted_column}"
        elif np.isnan(weight_sums).any():
            cause = f"The weight {self.column} is not a number of 0 or more in every row"
        else:
            cause = f"The weight {self.column} is 0 in every row that has a group"
        warning = f"{cause}, so these shares count rows, while the fitted ones are by weight."
        return ClusterFractions(fractions, None, (warning,))


def resolve_scoring_weights(
    source: ReadResult, layout: InputLayout, weight: WeightOption, row_count: int
) -> ScoringWeights:
    """Resolve the `weight` option to a column of `source`, or to no column."""
    column = None
    if weight is None:
        if layout.weight is not None:
            column = find_fitted_column(source, layout, layout.weight)
    elif weight is not False:
        column = Table(source.table.head(1)).resolve_name(weight, "weight")
    return ScoringWeights(column, weight is not None, layout.weight, row_count)


def list_weight_decisions(weight: str | None, fitted_weight: str | None) -> list[Decision]:
    """Return the decision on how shares are weighted, or [] if both arguments are None."""
    if weight is not None:
        return [Decision("Weights", f"Shares count rows by {weight}.", "--weight, --no-weight")]
    if fitted_weight is not None:
        text = f"Shares count each row once. The fitted ones count rows by {fitted_weight}."
        return [Decision("Weights", text, "--weight")]
    return []
