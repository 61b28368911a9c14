"""The parameters of a fitted latent class model, and row scoring."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, starmap
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from covey.dataset.array import Block, compute_block_edges
from covey.mixture.expectation import run_e_step
from covey.mixture.family import RowPosteriors
from covey.mixture.parameter_layout import ParameterLayout
from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.runtime.error_context import InvalidRowError
from covey.runtime.threads import parallel_map
from covey.table.schema import Kind, Schema, UnseenLevels
from covey.table.table import Table, to_table


class LatentClassScores(NamedTuple):
    labels: IntArray  # (n_rows,) the most probable class; -1 if all values are missing
    probabilities: FloatArray  # (n_rows, n_classes)
    log_likelihoods: FloatArray  # (n_rows,)
    unseen: UnseenLevels


class LikelihoodTotals(NamedTuple):
    """Weighted sums over rows."""

    weight: float
    n_observations: float  # total weight of the rows with at least one observed value
    log_likelihood: float

    def merge(self, other: LikelihoodTotals) -> LikelihoodTotals:
        return LikelihoodTotals._make(map(add, self, other, strict=True))


def compute_likelihood_totals(
    scores: LatentClassScores | RowPosteriors, weights: FloatArray | None
) -> LikelihoodTotals:
    """Return the total weight, and the weight and log-likelihood of rows with observed values."""
    weights = np.ones(len(scores.labels)) if weights is None else weights
    observed_weights = np.where(scores.labels < 0, 0, weights)
    terms = weights, observed_weights, observed_weights * scores.log_likelihoods
    return LikelihoodTotals._make(float(term.sum()) for term in terms)


@dataclass(frozen=True)
class LatentClassModel:
    """A mixture whose columns are independent given the class: Gaussian or categorical."""

    schema: Schema
    shares: FloatArray  # (n_classes,)
    probabilities: dict[str, FloatArray]  # categorical column -> (n_classes, n_levels)
    means: dict[str, FloatArray]  # numeric column -> (n_classes,)
    deviations: dict[str, FloatArray]  # numeric column -> (n_classes,) standard deviations
    shared_columns: tuple[str, ...] = ()  # categorical columns with class-independent probabilities

    @classmethod
    def from_parameters(cls, layout: ParameterLayout, parameters: FloatArray) -> Self:
        """Build a model from `parameters` of shape (n_classes, layout.size)."""
        columns, edges = layout.schema.columns, layout.level_edges.tolist()
        numeric = [column.name for column in columns if column.kind == Kind.NUMERIC]
        categorical = [column.name for column in columns if column.kind != Kind.NUMERIC]
        return cls(
            layout.schema,
            parameters[:, 0].copy(),
            {
                name: parameters[:, edges[i] : edges[i + 1]].copy()
                for i, name in enumerate(categorical)
            },
            dict(zip(numeric, parameters[:, layout.mean_slice].T.copy(), strict=True)),
            dict(zip(numeric, parameters[:, layout.std_slice].T.copy(), strict=True)),
        )

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, counting those of shared columns once."""
        counts = {
            column.name: 2 if column.kind == Kind.NUMERIC else len(column.levels) - 1
            for column in self.schema.columns
        }
        shared_count = sum(counts.pop(name) for name in self.shared_columns)
        return len(self.shares) * (1 + sum(counts.values())) - 1 + shared_count

    def score(self, table: Any) -> LatentClassScores:
        """Score each row of `table` on its non-missing values. Columns are matched by name."""
        posteriors, unseen = self._score_rows(to_table(table), len(self.shares))
        return LatentClassScores(*posteriors, unseen)

    def classify(self, table: Any) -> tuple[IntArray, UnseenLevels]:
        """Return only the labels and unseen levels, which is faster than `score`."""
        posteriors, unseen = self._score_rows(to_table(table), 0)
        return posteriors.labels, unseen

    def _score_rows(self, table: Table, n_probabilities: int) -> tuple[RowPosteriors, UnseenLevels]:
        """Return the posteriors and unseen levels of `table`; labels only if no probabilities."""
        parameters = self.to_parameters(self._layout)
        packed, unseen = self._layout.pack_rows(table)
        return score_packed_rows(
            packed, self._layout, parameters, n_probabilities, table.start
        ), unseen

    @cached_property
    def _layout(self) -> ParameterLayout:
        return ParameterLayout.from_schema(
            self.schema, allows_missing=[True] * len(self.schema.columns)
        )

    def to_parameters(self, layout: ParameterLayout) -> FloatArray:
        """Return the validated parameters as an (n_classes, layout.size) array."""
        tables, means, deviations = (
            [by_column[name] for name in self.schema.names if name in by_column]
            for by_column in (self.probabilities, self.means, self.deviations)
        )
        parameter_rows = [self.shares, *chain(*map(np.transpose, tables)), *means, *deviations]
        parameters = np.ascontiguousarray(np.array(parameter_rows, np.float64).T)
        is_valid = parameters > 0
        is_valid[:, layout.mean_slice] = True
        if len(parameter_rows) != layout.size or not is_valid.all():
            raise ValueError(
                "The model does not match its schema. Each level needs a positive probability, "
                "and each numeric column a mean and a positive standard deviation."
            )
        return parameters


def score_packed_rows(
    packed: FloatArray,
    layout: ParameterLayout,
    parameters: FloatArray,
    n_probabilities: int,
    row_offset: int = 0,
) -> RowPosteriors:
    """Return the posteriors of the `packed` rows under (n_classes, layout.size) `parameters`.

    `n_probabilities` is n_classes, or 0 for labels only. `row_offset` is for error messages.
    """
    posteriors = RowPosteriors.allocate(len(packed), n_probabilities)

    def score_block(row_slice: slice) -> None:
        block_posteriors = RowPosteriors._make(field[row_slice] for field in posteriors)
        run_e_step(
            layout, parameters[None], Block(as_read_only(packed[row_slice])), block_posteriors
        )

    row_slices = list(starmap(slice, pairwise(compute_block_edges(*packed.shape))))
    if len(row_slices) == 1:
        score_block(row_slices[0])
    else:
        parallel_map(score_block, row_slices)
    if not (is_in_range := posteriors.log_likelihoods > -1e299).all():
        raise InvalidRowError(
            f"Row {row_offset + is_in_range.argmin()} holds a number too far from every class to "
            "score. Correct it, or mark it as missing."
        )
    return posteriors
