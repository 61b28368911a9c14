"""The adapter of `GaussianMixture`: an independent fit per k."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, clone

from covey.dataset.array import ArrayDataset
from covey.evaluation.adapters.base import BaseAdapter
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.generic import count_distinct_rows
from covey.evaluation.adapters.protocol import MethodTraits
from covey.evaluation.cluster_means import compute_cluster_means
from covey.evaluation.estimators import clone_with_k
from covey.evaluation.labels import compute_cluster_sizes, compute_min_jaccard, match_cluster_ids
from covey.evaluation.metric_space import EstimatorInput, NumericSpace
from covey.evaluation.resample import Resample
from covey.hierarchy.tree.tree import Tree
from covey.mixture.gaussian.estimator import GaussianMixture
from covey.mixture.gaussian.fit import GaussianFit
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_columns

_NO_INITIAL_VALUES = dict.fromkeys(("weights_init", "means_init", "precisions_init"))


class GaussianMixtureAdapter(BaseAdapter[GaussianFit]):
    traits = MethodTraits()

    def clone_for_problem(
        self, estimator: BaseEstimator, problem: ClusteringProblem
    ) -> BaseEstimator:
        """Clone `estimator`, permuting its initial values to the column order of `problem`."""
        return _select_columns(super().clone_for_problem(estimator, problem), problem.order.columns)

    def fit_resample(
        self, estimator: BaseEstimator, X: EstimatorInput, resample: Resample
    ) -> IntArray:
        """Return the labels of `X`, fitted without the columns that the resample never observes."""
        values = np.asarray(X)
        if not (is_observed := ~np.isnan(values).all(axis=0)).all():
            values = values[:, is_observed]
            estimator = _select_columns(estimator, np.flatnonzero(is_observed))
        return estimator._fit_without_warning(values, resample.weights).labels_

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[GaussianFit]:
        """Fit each of `ks`, up to the number of distinct rows. Initial values suit only one k."""
        estimator = clone(problem.estimator).set_params(**_NO_INITIAL_VALUES)
        return _fit_k_range(problem._replace(estimator=estimator), tuple(ks), problem.space.weights)

    def exclude_outliers(
        self, candidates: CandidateFits[GaussianFit], outliers: IntArray, min_row_count: int
    ) -> CandidateFits[GaussianFit] | None:
        """Refit at every k with zero weight for `outliers`, unless a column would have no value."""
        n_rows = len(candidates.row_indices)
        weights = np.ones(n_rows) if candidates.weights is None else candidates.weights.copy()
        weights[outliers] = 0
        if np.isnan(_get_values(candidates.problem))[weights > 0].all(axis=0).any():
            return None
        return _fit_k_range(candidates.problem, candidates.ks, weights)

    def restart_fit(
        self,
        candidates: CandidateFits[GaussianFit],
        k: int,
        row_indices: IntArray,
        labels: IntArray,
    ) -> CandidateFit[GaussianFit] | None:
        """Rerun EM from the means of `labels`; return None unless it matches them better."""
        problem = candidates.problem
        values = ArrayDataset(_get_values(problem)).take(row_indices).values
        means = compute_cluster_means(values, labels, None, k)
        estimator = clone_with_k(problem.estimator, k).set_params(means_init=means)
        fit = _fit_components(estimator, problem, candidates.weights)
        previous_jaccard = compute_min_jaccard(candidates[k].codes[row_indices], labels)
        if not compute_min_jaccard(fit.codes[row_indices], labels) > previous_jaccard:
            return None
        return replace(fit, has_fixed_init=True)

    def build_model(
        self,
        fit: CandidateFit[GaussianFit],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> GaussianMixture:
        """Return a fitted `GaussianMixture`, in the caller's column order and label numbering."""
        k, columns = len(fit.sizes), np.argsort(fitted.order.columns)
        cluster_ids = match_cluster_ids(fit.codes, labels[fitted.order.rows], k)
        cluster_ids[compute_cluster_sizes(fit.codes, None, k) == 0] = k  # Empty ones come last.
        model = fit.state.model.reorder_components(np.argsort(cluster_ids, stable=True))
        result = replace(
            fit.state,
            model=model.reorder_columns(columns),
            limits=fit.state.limits.reorder_columns(columns),
        )
        estimator: GaussianMixture = clone_with_k(fitted.estimator, k)
        if fit.has_fixed_init:
            estimator.set_params(means_init=result.model.means)
        validate_columns(estimator, original.X, reset=True)
        return estimator._set_fit_result(result, labels)


def _select_columns(estimator: BaseEstimator, columns: IntArray) -> BaseEstimator:
    """Restrict the initial values of `estimator` to `columns`, in that order, and return it."""
    if estimator.means_init is not None:
        estimator.means_init = np.asarray(estimator.means_init)[:, columns]
    if estimator.precisions_init is not None and estimator.covariance_type != "spherical":
        precisions = np.asarray(estimator.precisions_init)[..., columns]
        is_diagonal = estimator.covariance_type == "diag"
        estimator.precisions_init = precisions if is_diagonal else precisions[..., columns, :]
    return estimator


def _get_values(problem: ClusteringProblem) -> FloatArray:
    assert isinstance(problem.space, NumericSpace)
    return problem.space.values


def _fit_k_range(
    problem: ClusteringProblem, ks: tuple[int, ...], weights: FloatArray | None
) -> CandidateFits[GaussianFit]:
    """Fit `problem` at each feasible k of `ks`, with `weights` in place of the problem's own."""
    row_indices = np.arange(problem.space.n_rows)
    fitted_rows = row_indices if weights is None else np.flatnonzero(weights)
    max_k = count_distinct_rows(problem.space, fitted_rows)
    fits = {
        k: _fit_components(clone_with_k(problem.estimator, k), problem, weights)
        for k in ks
        if k <= max_k
    }
    return CandidateFits(problem, ks, _mark_overfitted(fits), row_indices, weights)


def _mark_overfitted(
    fits: Mapping[int, CandidateFit[GaussianFit]],
) -> frozendict[int, CandidateFit[GaussianFit]]:
    """Mark each of the ascending `fits` that is no better than a smaller one, by a lenient BIC.

    A component is charged for its weight, mean and one scale. The charge for a full covariance
    would also reject real clusters when there are many columns.
    """
    marked, best_score = {}, -np.inf
    for k, fit in fits.items():
        model, log_likelihood = fit.state.model, fit.state.search_result.log_likelihood
        n_parameters = k * (model.means.shape[1] + 2)
        score = log_likelihood - n_parameters * np.log(max(fit.state.n_observations, 1)) / 2
        marked[k] = replace(fit, is_overfitted=bool(score <= best_score))
        best_score = max(best_score, score)
    return frozendict(marked)


def _fit_components(
    estimator: GaussianMixture, problem: ClusteringProblem, weights: FloatArray | None
) -> CandidateFit[GaussianFit]:
    """Fit `estimator`, and return its labels, sizes and BIC."""
    codes = estimator._fit_without_warning(_get_values(problem), weights).labels_
    sizes = compute_cluster_sizes(codes, weights, estimator.n_components)
    return CandidateFit(codes, sizes, estimator._fit_result, bic=estimator.bic_)
