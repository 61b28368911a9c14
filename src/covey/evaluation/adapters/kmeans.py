"""The adapter of `KMeans`: one joint search over all k."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from covey.dataset.array import ArrayDataset
from covey.dataset.parameter_validation import check_choice, get_rng
from covey.evaluation.adapters.base import BaseAdapter
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.protocol import MethodTraits
from covey.evaluation.cluster_means import compute_cluster_means
from covey.evaluation.estimators import clone_with_k
from covey.evaluation.labels import compute_cluster_sizes, compute_min_jaccard, match_cluster_ids
from covey.evaluation.metric_space import NumericSpace
from covey.hierarchy.tree.tree import Tree
from covey.kmeans.data import METRICS
from covey.kmeans.estimator import KMeans
from covey.kmeans.fit import KMeansFit, KMeansSettings, fit_kmeans
from covey.kmeans.multi_k import fit_kmeans_k_range
from covey.kmeans.predict import predict_labels
from covey.numerics.cluster_order import sort_clusters_by_size
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_columns


class KMeansAdapter(BaseAdapter[KMeansFit]):
    traits = MethodTraits(max_resample_rows=8000, can_restart=True)

    def clone_for_problem(
        self, estimator: BaseEstimator, problem: ClusteringProblem
    ) -> BaseEstimator:
        """Clone `estimator`, permuting an array `init` to the column order of `problem`."""
        cloned = super().clone_for_problem(estimator, problem)
        if isinstance(cloned.init, np.ndarray):
            cloned.set_params(init=cloned.init[:, problem.order.columns])
        return cloned

    def fit_candidates(
        self,
        problem: ClusteringProblem,
        ks: Sequence[int],
        tree: Tree | None,
        rng: np.random.Generator,
    ) -> CandidateFits[KMeansFit]:
        """Validate the metric, and fit k-means at all `ks` in one joint search."""
        check_choice("metric", problem.estimator.metric, METRICS)
        return _fit_k_range(problem, tuple(ks), problem.space.weights)

    def exclude_outliers(
        self, candidates: CandidateFits[KMeansFit], outliers: IntArray, min_row_count: int
    ) -> CandidateFits[KMeansFit]:
        """Refit at every k, with zero weight for `outliers`."""
        n_rows = len(candidates.row_indices)
        weights = np.ones(n_rows) if candidates.weights is None else candidates.weights.copy()
        weights[outliers] = 0
        return _fit_k_range(candidates.problem, candidates.ks, weights)

    def restart_fit(
        self, candidates: CandidateFits[KMeansFit], k: int, row_indices: IntArray, labels: IntArray
    ) -> CandidateFit[KMeansFit] | None:
        """Rerun k-means from the means of `labels`; return None unless it matches them better."""
        problem, weights = candidates.problem, candidates.weights
        dataset, metric = _create_dataset(problem, weights), problem.estimator.metric

        def fit_from_centers(centers: FloatArray) -> KMeansFit:
            settings = KMeansSettings(k, centers, refine=False, metric=metric)
            return fit_kmeans(dataset, settings, get_rng(0))

        values = dataset.take(row_indices).values
        fit = fit_from_centers(compute_cluster_means(values, labels, None, k))
        previous_jaccard = compute_min_jaccard(candidates[k].codes[row_indices], labels)
        if not compute_min_jaccard(fit.labels[row_indices], labels) > previous_jaccard:
            return None
        # Tie-breaking depends on the center order, so Lloyd must rerun after sorting.
        fit = fit_from_centers(fit.centers[np.argsort(-fit.sizes, kind="stable")])
        return _make_candidate(fit, problem, dataset, weights)

    def build_model(
        self,
        fit: CandidateFit[KMeansFit],
        labels: IntArray,
        fitted: ClusteringProblem,
        original: ClusteringProblem,
    ) -> KMeans:
        """Return a fitted `KMeans` from `fit`, in the caller's column order and label numbering."""
        result, k = fit.state, len(fit.sizes)
        clusters = np.argsort(match_cluster_ids(fit.codes, labels[fitted.order.rows], k))
        centers = result.centers[np.ix_(clusters, np.argsort(fitted.order.columns))]
        model: KMeans = clone_with_k(original.estimator, k)
        if fit.has_fixed_init:
            model.set_params(init=centers)
        validate_columns(model, original.X, reset=True)
        sizes, sse = result.sizes[clusters], result.cluster_sse[clusters]
        model._set_fit_result(
            replace(result, centers=centers, labels=labels, sizes=sizes, cluster_sse=sse)
        )
        return model


def _create_dataset(problem: ClusteringProblem, weights: FloatArray | None) -> ArrayDataset:
    assert isinstance(problem.space, NumericSpace)
    return ArrayDataset(problem.space.values, weights)


def _fit_k_range(
    problem: ClusteringProblem, ks: tuple[int, ...], weights: FloatArray | None
) -> CandidateFits[KMeansFit]:
    """Fit k-means to `problem` at all `ks`, with `weights` in place of the problem's own."""
    estimator, dataset = problem.estimator, _create_dataset(problem, weights)
    results = fit_kmeans_k_range(dataset, ks, get_rng(estimator.random_state), estimator.metric)
    fits = {k: _make_candidate(fit, problem, dataset, weights) for k, fit in results.items()}
    return CandidateFits(problem, ks, frozendict(fits), np.arange(problem.space.n_rows), weights)


def _make_candidate(
    fit: KMeansFit, problem: ClusteringProblem, dataset: ArrayDataset, weights: FloatArray | None
) -> CandidateFit[KMeansFit]:
    """Return `fit` as a `CandidateFit` with its SSE, and its clusters sorted by size.

    That size includes outliers, which have zero weight in `weights`.
    """
    metric = problem.estimator.metric

    def get_sizes(fit: KMeansFit) -> FloatArray:
        return compute_cluster_sizes(fit.labels, problem.space.weights, len(fit.centers))

    def reorder_clusters(fit: KMeansFit, order: IntArray) -> KMeansFit:
        centers = fit.centers[order]
        labels = predict_labels(dataset, centers, metric)
        sizes = compute_cluster_sizes(labels, weights, len(centers))
        return replace(
            fit, centers=centers, labels=labels, sizes=sizes, cluster_sse=fit.cluster_sse[order]
        )

    fit = sort_clusters_by_size(fit, get_sizes, reorder_clusters)
    # On the unit sphere a squared distance is twice the cosine distance.
    factor = 2 if metric == "cosine" else 1
    return CandidateFit(fit.labels, fit.sizes, fit, sse=factor * fit.inertia)
