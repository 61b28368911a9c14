"""The adapter of `KMedoids`: searches at all k that share one sample and its distances."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from covey.dataset.parameter_validation import get_rng
from covey.evaluation.adapters.base import BaseAdapter
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.protocol import MethodTraits
from covey.evaluation.estimators import clone_with_k, fit_labels
from covey.evaluation.labels import compute_cluster_sizes, restore_row_order
from covey.evaluation.metric_space import EstimatorInput
from covey.evaluation.resample import Resample
from covey.hierarchy.tree.tree import Tree
from covey.kmedoids.estimator import KMedoids
from covey.kmedoids.fit import (
    MAX_IN_MEMORY_ROWS,
    KMedoidsFit,
    MedoidSearch,
    TooFewDistinctRowsError,
    build_fit,
)
from covey.runtime.arrays import FloatArray, IntArray

_MAX_SELECTION_ROWS = 4000


class MedoidCandidate(NamedTuple):
    fit: KMedoidsFit
    is_final: bool  # False if the estimator would search more rows


class KMedoidsAdapter(BaseAdapter[MedoidCandidate]):
    traits = MethodTraits(max_resample_rows=MAX_IN_MEMORY_ROWS)

    def fit_resample(
        self, estimator: BaseEstimator, X: EstimatorInput, resample: Resample
    ) -> IntArray:
        """Return the labels of `X`, with fewer clusters if the metric tells too few rows apart."""
        try:
            return fit_labels(estimator, X, resample.weights)
        except TooFewDistinctRowsError as error:
            return fit_labels(clone_with_k(estimator, error.args[1]), X, resample.weights)

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[MedoidCandidate]:
        """Choose the medoids at each feasible k on a bounded sample, and assign all rows."""
        return _fit_k_range(problem, tuple(ks), problem.space.weights, _MAX_SELECTION_ROWS)

    def exclude_outliers(
        self, candidates: CandidateFits[MedoidCandidate], outliers: IntArray, min_row_count: int
    ) -> CandidateFits[MedoidCandidate]:
        """Refit at every k, with zero weight for `outliers`."""
        n_rows = len(candidates.row_indices)
        weights = np.ones(n_rows) if candidates.weights is None else candidates.weights.copy()
        weights[outliers] = 0
        return _fit_k_range(candidates.problem, candidates.ks, weights, _MAX_SELECTION_ROWS)

    def fit_all_rows(
        self, candidates: CandidateFits[MedoidCandidate], k: int
    ) -> CandidateFit[MedoidCandidate]:
        """Return `candidates[k]`, fitted again if the estimator's `max_samples` is larger."""
        if candidates[k].state.is_final:
            return candidates[k]
        return _fit_k_range(candidates.problem, (k,), candidates.weights, None)[k]

    def restore_labels(
        self, fit: CandidateFit[MedoidCandidate], row_order: IntArray, weights: FloatArray | None
    ) -> IntArray:
        """Return `fit.codes` in the caller's row order. Renumbering would change tie-breaking."""
        return restore_row_order(fit.codes, row_order)

    def build_model(
        self,
        fit: CandidateFit[MedoidCandidate],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> KMedoids:
        """Return a fitted `KMedoids` whose medoids index the caller's rows."""
        model: KMedoids = clone_with_k(original.estimator, len(fit.sizes))
        medoid_indices = fitted.order.rows[fit.state.fit.medoid_indices]
        result = replace(fit.state.fit, medoid_indices=medoid_indices, labels=labels)
        return model._set_fit_result(
            original.X, model._create_distance_provider(original.X), result
        )


def _fit_k_range(
    problem: ClusteringProblem,
    ks: tuple[int, ...],
    weights: FloatArray | None,
    max_rows: int | None,
) -> CandidateFits[MedoidCandidate]:
    """Fit the feasible `ks` with `weights`, on a sample of at most `max_rows` distinct rows."""
    estimator, space = problem.estimator, problem.space
    settings, rng = estimator._validate_settings(ks[-1]), get_rng(estimator.random_state)
    is_limited = max_rows is not None and ks[-1] < max_rows < (settings.max_samples or np.inf)
    if is_limited:
        settings = settings._replace(max_samples=max_rows)
    distances = estimator._create_distance_provider(problem.X)
    search = MedoidSearch.from_distances(distances, weights, ks[-1], settings, rng)
    is_final, fits = not is_limited or search.sample_size is None, {}
    for k in ks:
        try:
            # The numbering counts the outliers, which have zero weight in `weights`.
            fit = build_fit(
                distances, space.weights, search.find_medoids(k, rng), search.sample_size
            )
        except TooFewDistinctRowsError:
            break
        sizes = compute_cluster_sizes(fit.labels, weights, k)
        fits[k] = CandidateFit(fit.labels, sizes, MedoidCandidate(fit, is_final))
    return CandidateFits(problem, ks, frozendict(fits), np.arange(space.n_rows), weights)
