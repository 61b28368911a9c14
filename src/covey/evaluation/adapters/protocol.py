"""The protocol through which a family of estimators is evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.metric_space import EstimatorInput, GowerSpace, MetricSpace
from covey.evaluation.resample import Resample
from covey.hierarchy.tree.tree import Tree
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import Schema


@dataclass(frozen=True)
class MethodTraits:
    """The properties of a family that callers branch on."""

    max_resample_rows: int = 3000
    accepts_tree: bool = False  # whether `fit_candidates` can cut a prebuilt tree
    # Whether a fit in canonical order can be permuted back. If not, it runs in the caller's order.
    can_restore_order: bool = True
    can_restart: bool = False  # whether a fit depends on an init that `restart_fit` can choose
    labels_outliers_as_noise: bool = False  # instead of assigning them at zero weight
    selects_by_likelihood: bool = False  # instead of by valleys; the range of k is never widened


class EstimatorAdapter[State = Any](Protocol):
    """Stateless. No method modifies its arguments, except the estimator of `fit_resample`."""

    traits: MethodTraits

    def create_space(
        self, estimator: BaseEstimator, X: EstimatorInput, sample_weight: ArrayLike | None
    ) -> MetricSpace:
        """Interpret `X` with the metric, column kinds and column weights of `estimator`."""

    def get_fit_schema(self, estimator: BaseEstimator, space: GowerSpace) -> Schema:
        """Return the columns of `space.table` that a fit of `estimator` reads."""

    def clone_for_problem(
        self, estimator: BaseEstimator, problem: ClusteringProblem
    ) -> BaseEstimator:
        """Clone `estimator`, with its column parameters in the column order of `problem`."""

    def fit_resample(
        self, estimator: BaseEstimator, X: EstimatorInput, resample: Resample
    ) -> IntArray:
        """Return the labels of `X`, the rows of `resample`."""

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[State]:
        """Fit `problem` at each of the ascending `ks`, sharing work where the method allows."""

    def exclude_outliers(
        self, candidates: CandidateFits[State], outliers: IntArray, min_row_count: int
    ) -> CandidateFits[State] | None:
        """Refit so that `outliers`, in clusters under `min_row_count` rows, form no cluster.

        Return None if the method cannot.
        """

    def restart_fit(
        self, candidates: CandidateFits[State], k: int, row_indices: IntArray, labels: IntArray
    ) -> CandidateFit[State] | None:
        """Return a fit at `k` that matches `labels` on `row_indices` better, or None."""

    def fit_all_rows(self, candidates: CandidateFits[State], k: int) -> CandidateFit[State]:
        """Return `candidates[k]`, refitted to all rows if `candidates.is_sampled`."""

    def restore_labels(
        self, fit: CandidateFit[State], row_order: IntArray, weights: FloatArray | None
    ) -> IntArray:
        """Return the labels of `fit` for the caller's rows, whose weights are `weights`."""

    def build_model(
        self,
        fit: CandidateFit[State],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> BaseEstimator | None:
        """Return `fit`, of `fitted`, as an estimator of `original` that has `labels`."""
