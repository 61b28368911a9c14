"""The adapter of `LatentClasses`: an independent fit per k, on a sample if the table is large."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from covey.dataset.dask_collections import check_not_lazy
from covey.evaluation.adapters.base import BaseAdapter
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.generic import count_distinct_rows
from covey.evaluation.adapters.protocol import MethodTraits
from covey.evaluation.estimators import clone_with_k, fit_labels
from covey.evaluation.labels import compute_cluster_sizes, restore_row_order
from covey.evaluation.metric_space import EstimatorInput, GowerSpace
from covey.hierarchy.tree.tree import Tree
from covey.mixture.estimator import LatentClasses
from covey.mixture.fit import MixtureFit
from covey.mixture.sparse_levels import MAX_SELECTION_ROWS
from covey.preprocessing.validation import validate_training_table
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.column_selection import assign_roles, build_used_schema
from covey.table.schema import Schema
from covey.table.table import to_table


class LatentClassAdapter(BaseAdapter[MixtureFit]):
    traits = MethodTraits(selects_by_likelihood=True)

    def create_space(
        self, estimator: BaseEstimator, X: EstimatorInput, sample_weight: ArrayLike | None
    ) -> GowerSpace:
        """Return a Gower space over the usable columns of `X`, given `estimator.kinds`."""
        check_not_lazy(X, "Cluster evaluation")
        table = to_table(X)
        schema = build_used_schema(assign_roles(table, kinds=estimator.kinds))
        return GowerSpace(table, schema, sample_weight)

    def get_fit_schema(self, estimator: BaseEstimator, space: GowerSpace) -> Schema:
        return validate_training_table(copy(estimator), space.table, space.weights).schema

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[MixtureFit]:
        """Fit each feasible k of `ks`, on a sample if there are over `MAX_SELECTION_ROWS` rows."""
        space, X, row_indices = problem.space, problem.X, np.arange(problem.space.n_rows)
        if space.n_rows > MAX_SELECTION_ROWS:
            row_indices = np.sort(rng.choice(space.n_rows, MAX_SELECTION_ROWS, replace=False))
            X = space.take(row_indices)
        weights, max_k = space.get_weights(row_indices), count_distinct_rows(space, row_indices)
        fits = {k: _fit_classes(problem.estimator, k, X, weights) for k in ks if k <= max_k}
        return CandidateFits(problem, tuple(ks), frozendict(fits), row_indices, weights)

    def fit_all_rows(
        self, candidates: CandidateFits[MixtureFit], k: int
    ) -> CandidateFit[MixtureFit]:
        """Return `candidates[k]`, or a new fit to all rows if it was fitted to a sample."""
        if not candidates.is_sampled:
            return candidates[k]
        estimator, X, space, _ = candidates.problem
        return _fit_classes(estimator, k, X, space.weights)

    def restore_labels(
        self, fit: CandidateFit[MixtureFit], row_order: IntArray, weights: FloatArray | None
    ) -> IntArray:
        """Return `fit.codes` in the caller's row order, without renumbering."""
        return restore_row_order(fit.codes, row_order)  # Classes stay ordered by `shares_`.

    def build_model(
        self,
        fit: CandidateFit[MixtureFit],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> LatentClasses:
        """Return a `LatentClasses` of `original` that holds the result in `fit` and `labels`."""
        model: LatentClasses = clone_with_k(original.estimator, len(fit.sizes))
        return model._fit_from_result(
            original.X, replace(fit.state, labels=labels), original.space.weights
        )


def _fit_classes(
    estimator: BaseEstimator, k: int, X: EstimatorInput, weights: FloatArray | None
) -> CandidateFit[MixtureFit]:
    """Fit a clone of `estimator` with `k` classes; return its labels, sizes and BIC."""
    model: LatentClasses = clone_with_k(estimator, k)
    codes = fit_labels(model, X, weights)
    sizes = compute_cluster_sizes(codes, weights, k)
    return CandidateFit(codes, sizes, model._fit_result, bic=model.bic_)
