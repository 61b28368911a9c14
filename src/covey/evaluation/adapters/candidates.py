"""A clustering problem, and the immutable fits of its estimator over a range of k."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from covey.evaluation.metric_space import EstimatorInput, MetricSpace
from covey.numerics.canonical_order import CanonicalOrder
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray


class ClusteringProblem(NamedTuple):
    """An estimator and its input. `order` indexes the rows and columns of the caller's X."""

    estimator: BaseEstimator
    X: EstimatorInput
    space: MetricSpace
    order: CanonicalOrder


@dataclass(frozen=True, eq=False)
class CandidateFit[State = Any]:
    """The fit at one k."""

    codes: IntArray  # of the `row_indices` of its `CandidateFits`
    sizes: FloatArray  # (k,) total weight per cluster
    state: State  # what the adapter needs to refit, or to build a fitted estimator
    sse: float | None = None  # if the method computes it
    bic: float | None = None  # if the method has a likelihood; NaN where it is undefined
    # A random init would miss a small, far cluster, so the model must keep its centers as `init`.
    has_fixed_init: bool = False
    # Its extra clusters fit chance clumps, so the valleys around them are no evidence.
    is_overfitted: bool = False


@dataclass(frozen=True, eq=False)
class CandidateFits[State = Any](Mapping[int, CandidateFit[State]]):
    """The fits by ascending k. Any of `ks` above the number of distinct rows is omitted."""

    problem: ClusteringProblem
    ks: tuple[int, ...]  # as requested
    fits: frozendict[int, CandidateFit[State]]
    row_indices: IntArray  # the fitted rows of `problem`: all, unless `is_sampled`
    weights: FloatArray | None  # of those rows; excluded outliers may have zero weight

    def __getitem__(self, k: int) -> CandidateFit[State]:
        return self.fits[k]

    def __iter__(self) -> Iterator[int]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    @property
    def space(self) -> MetricSpace:
        return self.problem.space

    @property
    def is_sampled(self) -> bool:
        return len(self.row_indices) < self.space.n_rows

    @property
    def finest_codes(self) -> IntArray:
        """The codes at the largest k."""
        return self[max(self)].codes

    def replace_fit(self, k: int, fit: CandidateFit[State]) -> Self:
        """Return a copy that has `fit` at `k`."""
        return replace(self, fits=self.fits | {k: fit})

    def count_assigned_rows(self) -> int:
        """Count the rows of positive weight that are assigned to a cluster at the largest k."""
        is_assigned = self.finest_codes != NOISE
        return int(
            np.count_nonzero(is_assigned if self.weights is None else is_assigned * self.weights)
        )
