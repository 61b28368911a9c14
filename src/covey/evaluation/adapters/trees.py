"""The adapter of the hierarchical estimators: cuts of one tree."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from covey.dataset.dask_collections import check_not_lazy
from covey.evaluation.adapters.base import BaseAdapter
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.protocol import MethodTraits
from covey.evaluation.estimators import clone_with_k, fit_labels
from covey.evaluation.labels import compute_cluster_sizes
from covey.evaluation.metric_space import EstimatorInput, MetricSpace, create_space_for_metric
from covey.evaluation.resample import Resample, scale_weights_to_full_table
from covey.hierarchy.divisive.gini import infer_categorical_kinds
from covey.hierarchy.tree.outlier_clusters import StrayRowsWarning
from covey.hierarchy.tree.tree import InfeasibleCutError, Tree
from covey.numerics.labels import NOISE
from covey.runtime.arrays import IntArray
from covey.runtime.thread_warnings import suppress_warning
from covey.table.table import to_table

_SUM_OF_SQUARES_METHODS = ("ward", "sse", "gini")


class TreeFit(NamedTuple):
    tree: Tree
    has_model: bool  # False if the caller passed a tree without its fitted estimator


class TreeAdapter(BaseAdapter[TreeFit]):
    traits = MethodTraits(accepts_tree=True, labels_outliers_as_noise=True)

    def create_space(
        self, estimator: BaseEstimator, X: EstimatorInput, sample_weight: ArrayLike | None
    ) -> MetricSpace:
        """Return the space of the estimator's metric, or a categorical Gower space for Gini."""
        if estimator._get_method() != "gini":
            return super().create_space(estimator, X, sample_weight)
        check_not_lazy(X, "Cluster evaluation")
        table = to_table(X)
        kinds = infer_categorical_kinds(table, estimator.kinds)
        return create_space_for_metric(
            table, "gower", sample_weight, kinds=kinds, column_weights=estimator.column_weights
        )

    def fit_resample(
        self, estimator: BaseEstimator, X: EstimatorInput, resample: Resample
    ) -> IntArray:
        """Fit a tree to `X` and return its labels, cut using cluster sizes in the full table."""
        weights = resample.weights
        has_threshold = estimator.distance_threshold is not None
        if has_threshold and estimator._get_method() in _SUM_OF_SQUARES_METHODS:
            weights = scale_weights_to_full_table(resample)
        if estimator.min_cluster_size <= 1:
            return fit_labels(estimator, X, weights)

        uncut = copy(estimator)
        uncut.set_params(n_clusters=1, distance_threshold=None, min_cluster_size=1)
        is_empty = fit_labels(uncut, X, weights) == NOISE
        tree = Tree(uncut.tree_, np.where(is_empty, 0, resample.represented_weights))
        try:
            labels = estimator.cut_tree(tree)
        except InfeasibleCutError as error:
            if not error.max_cluster_count:
                return np.full(tree.n_rows, NOISE)
            # One dissolved cluster must not reduce the scores of the others to zero.
            labels = estimator.set_params(n_clusters=error.max_cluster_count).cut_tree(tree)
        return np.where(is_empty, NOISE, labels)

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[TreeFit]:
        """Cut `tree`, or a newly fitted tree if it is None, at each feasible k of `ks`."""
        estimator, X, space, _ = problem
        has_model = tree is None or hasattr(estimator, "labels_")
        if tree is None:
            model = clone_with_k(estimator, 1)
            fit_labels(model, X, space.weights)
            tree = model.tree_
        elif tree.n_rows == space.n_rows:
            tree = _renumber_leaves(tree, np.argsort(problem.order.rows))
        if tree.n_rows != space.n_rows:
            raise ValueError(f"The tree has {tree.n_rows} rows, but X has {space.n_rows}.")
        if tree.sample_weight is None:
            tree = Tree(tree, space.weights)
        return _cut_at_each_k(problem, tuple(ks), TreeFit(tree, has_model))

    def exclude_outliers(
        self, candidates: CandidateFits[TreeFit], outliers: IntArray, min_row_count: int
    ) -> CandidateFits[TreeFit]:
        """Cut the same tree again, with `min_cluster_size` raised to `min_row_count` rows."""
        problem, weights = candidates.problem, candidates.weights
        mean_weight = 1.0 if weights is None else float(weights[weights > 0].mean())
        min_size = max(problem.estimator.min_cluster_size, min_row_count * mean_weight)
        estimator = clone(problem.estimator).set_params(min_cluster_size=min_size)
        state = candidates[min(candidates)].state
        return _cut_at_each_k(problem._replace(estimator=estimator), candidates.ks, state)

    def build_model(
        self,
        fit: CandidateFit[TreeFit],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> BaseEstimator | None:
        """Return a fitted estimator with the tree in the caller's order, or None if it had none."""
        if not fit.state.has_model:
            return None
        model = clone_with_k(original.estimator, len(fit.sizes))
        model.set_params(min_cluster_size=fitted.estimator.min_cluster_size)
        tree = _renumber_leaves(fit.state.tree, fitted.order.rows)
        with suppress_warning(StrayRowsWarning):
            return model._fit_from_tree(original.X, tree, labels, original.space.weights)


def _cut_at_each_k(
    problem: ClusteringProblem, ks: tuple[int, ...], state: TreeFit
) -> CandidateFits[TreeFit]:
    """Cut `state.tree` at each of `ks`, stopping at the first infeasible k."""
    tree, weights, fits = state.tree, problem.space.weights, {}
    n_distinct = 1 + np.count_nonzero(tree.heights)
    for k in (k for k in ks if k <= n_distinct):
        try:
            codes = tree.cut(k, min_cluster_size=problem.estimator.min_cluster_size)
        except InfeasibleCutError:
            break
        fits[k] = CandidateFit(codes, compute_cluster_sizes(codes, weights, k), state)
    return CandidateFits(problem, ks, frozendict(fits), np.arange(tree.n_rows), weights)


def _renumber_leaves(tree: Tree, new_indices: IntArray) -> Tree:
    """Return `tree` with leaf i renamed `new_indices[i]`."""
    matrix = np.array(tree.matrix)
    children = tree.layout.children
    renamed = np.append(new_indices, np.arange(tree.n_rows, 2 * tree.n_rows - 1))[children]
    # SciPy lists the lower index first. A tree that does not has had its leaves ordered.
    is_sorted = (children[:, 0] < children[:, 1]).all()
    matrix[:, :2] = np.sort(renamed) if is_sorted else renamed
    weights = tree.sample_weight
    return Tree(matrix, None if weights is None else weights[np.argsort(new_indices)])
