"""The adapter of `HDBSCAN`: cuts of one tree, which is fitted to a sample of a large table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.base import BaseEstimator, clone

from covey.evaluation.adapters.base import BaseAdapter
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.protocol import MethodTraits
from covey.evaluation.estimators import clone_with_k, fit_labels
from covey.evaluation.labels import compute_cluster_sizes
from covey.evaluation.metric_space import EstimatorInput
from covey.evaluation.resample import Resample, scale_min_row_count
from covey.hierarchy.density.estimator import HDBSCAN
from covey.hierarchy.tree.layout import renumber_clusters_by_size
from covey.hierarchy.tree.tree import Tree
from covey.numerics.labels import NOISE
from covey.runtime.arrays import IntArray

MAX_FITTED_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class DensityFit:
    """The fit that all k share. `model.labels_` are HDBSCAN's own clusters, with noise."""

    model: HDBSCAN
    X: EstimatorInput  # all rows, of which `model` may have seen a sample

    @cached_property
    def nearest_rows(self) -> IntArray:
        """The nearest fitted row to each row of `X`, or -1."""
        return self.model._find_nearest_rows(self.X)


class HDBSCANAdapter(BaseAdapter[DensityFit]):
    traits = MethodTraits()

    def fit_resample(
        self, estimator: BaseEstimator, X: EstimatorInput, resample: Resample
    ) -> IntArray:
        """Fit `estimator` with its sizes scaled to `resample`, in as many clusters as it allows."""
        k, min_size = estimator.n_clusters, estimator.min_cluster_size
        if (resample.codes != NOISE).any():
            min_size = scale_min_row_count(min_size, resample)
        total_weight = len(resample.codes) if resample.weights is None else resample.weights.sum()
        estimator.set_params(
            n_clusters=k and 1,
            min_cluster_size=min_size,
            min_samples=max(1, min(estimator.min_samples or min_size, int(total_weight / 4))),
            store_centers=None,
        )
        labels = fit_labels(estimator, X, resample.weights)
        # One dissolved cluster must not reduce the scores of the others to zero.
        return estimator._cut_tree(k) if k else labels

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[DensityFit]:
        """Fit once, and cut at each of `ks` that the density allows."""
        space, X = problem.space, problem.X
        model = clone(problem.estimator).set_params(n_clusters=None, store_centers=None)
        row_indices = np.arange(space.n_rows)
        if space.n_rows > MAX_FITTED_ROWS and model.metric != "precomputed":
            row_indices = row_indices if space.weights is None else np.flatnonzero(space.weights)
            fraction = min(1, MAX_FITTED_ROWS / len(row_indices))
            row_indices = np.sort(rng.permutation(row_indices)[:MAX_FITTED_ROWS])
            model.set_params(min_cluster_size=max(2, round(fraction * model.min_cluster_size)))
            X = space.take(row_indices)
        weights = space.get_weights(row_indices)
        state = DensityFit(model.fit(X, sample_weight=weights), problem.X)
        max_k = model._get_max_cluster_count()
        fits = frozendict({k: _cut_density_fit(state, k) for k in ks if k <= max_k})
        return CandidateFits(problem, tuple(ks), fits, row_indices, weights)

    def fit_all_rows(
        self, candidates: CandidateFits[DensityFit], k: int
    ) -> CandidateFit[DensityFit]:
        """Return the cut at `k`. An unsampled row follows its nearest sampled row."""
        fit = candidates[k]
        if not candidates.is_sampled:
            return fit
        weights = candidates.space.weights
        codes = np.append(fit.codes, NOISE)[fit.state.nearest_rows]
        codes[candidates.row_indices] = fit.codes
        codes = renumber_clusters_by_size(codes, weights)
        return replace(fit, codes=codes, sizes=compute_cluster_sizes(codes, weights, k))

    def build_model(
        self,
        fit: CandidateFit[DensityFit],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> BaseEstimator:
        """Return an estimator of all rows that has `labels`, which a sample or ties may alter."""
        model = clone_with_k(original.estimator, 1).fit(
            original.X, sample_weight=original.space.weights
        )
        return model.set_params(n_clusters=len(fit.sizes))._set_cut(original.X, labels)


def _cut_density_fit(state: DensityFit, k: int) -> CandidateFit[DensityFit]:
    """Return the fitted rows' clusters at `k`."""
    codes = state.model._cut_tree(k)
    return CandidateFit(codes, compute_cluster_sizes(codes, state.model._sample_weight, k), state)
