"""The adapter of any scikit-learn clusterer: an independent fit per k."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from covey.evaluation.adapters.base import BaseAdapter
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.protocol import MethodTraits
from covey.evaluation.estimators import clone_with_k, fit_labels
from covey.evaluation.labels import compute_cluster_sizes
from covey.evaluation.metric_space import MetricSpace
from covey.hierarchy.tree.tree import Tree
from covey.numerics.unique import find_unique_rows
from covey.runtime.arrays import FloatArray, IntArray


class GenericFit(NamedTuple):
    estimator: BaseEstimator
    labels: IntArray  # in the caller's order, with the estimator's own numbering


class GenericAdapter(BaseAdapter[GenericFit]):
    # An unknown estimator's fitted attributes cannot be permuted back.
    traits = MethodTraits(can_restore_order=False)

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[GenericFit]:
        """Fit a clone of the estimator at each of `ks`, up to the number of distinct rows."""
        row_indices, weights = np.arange(problem.space.n_rows), problem.space.weights

        def fit_candidate(k: int) -> CandidateFit[GenericFit]:
            estimator = clone_with_k(problem.estimator, k)
            labels = fit_labels(estimator, problem.X, weights)
            sizes = compute_cluster_sizes(labels, weights, k)
            return CandidateFit(labels, sizes, GenericFit(estimator, labels))

        max_k = count_distinct_rows(problem.space, row_indices)
        fits = frozendict({k: fit_candidate(k) for k in ks if k <= max_k})
        return CandidateFits(problem, tuple(ks), fits, row_indices, weights)

    def restore_labels(
        self, fit: CandidateFit[GenericFit], row_order: IntArray, weights: FloatArray | None
    ) -> IntArray:
        """Return the estimator's own labels, which are already in the caller's order."""
        return fit.state.labels

    def build_model(
        self,
        fit: CandidateFit[GenericFit],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> BaseEstimator:
        """Return the fitted estimator that `fit` stores."""
        return fit.state.estimator


def count_distinct_rows(space: MetricSpace, row_indices: IntArray) -> int:
    """Count the distinct rows of positive weight among `row_indices`."""
    if (weights := space.get_weights(row_indices)) is not None:
        row_indices = row_indices[weights > 0]
    return len(find_unique_rows(space.compute_coordinates(row_indices)).first_indices)
