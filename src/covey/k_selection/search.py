"""The search over widening ranges of k, and the evaluation of clusters in canonical order."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.metric_space import EstimatorInput
from covey.evaluation.silhouette_values import compute_exact_silhouettes, find_comparable_rows
from covey.evaluation.stability import Stability, stability
from covey.hierarchy.tree.outlier_clusters import StrayRowsWarning
from covey.k_selection.choose_k import Choice, choose_k
from covey.k_selection.range_probe import estimate_large_k
from covey.k_selection.thresholds import THRESHOLDS
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.error_context import map_row_numbers
from covey.runtime.thread_warnings import suppress_warning

# Maps (X, cluster centers), both in the same column order, to the X that is resampled.
type CenterTransform = Callable[[FloatArray, FloatArray], FloatArray]

INITIAL_MAX_K, _MAX_K_LIMIT = 10, 160
_MAX_SILHOUETTE_ROWS = 3000


class SilhouetteSample(NamedTuple):
    labels: IntArray
    silhouette_values: FloatArray
    weights: FloatArray | None


def search_k(
    X: EstimatorInput,
    estimator: BaseEstimator,
    *,
    sample_weight: FloatArray | None,
    max_k: int,
    required_ks: Iterable[int],
    may_widen: bool,
    seed: int,
    may_probe: bool = True,
) -> Choice:
    """Run `choose_k` on 1 to `max_k` and `required_ks`.

    If `may_widen`, double `max_k` while the estimated k is near it; latent classes never widen.
    The first range is also probed for dozens of clusters, unless the caller has specified the
    clusters: by `required_ks`, or otherwise (a cut height) and says so with `may_probe=False`.
    """
    required_ks = set(required_ks)
    may_widen = may_widen and not get_adapter(estimator).traits.selects_by_likelihood
    may_probe = may_probe and not required_ks
    while True:
        ks = {*range(1, max_k + 1), *required_ks}
        choice = choose_k(
            X, ks, estimator=estimator, sample_weight=sample_weight, random_state=seed
        )
        if not (may_widen and max_k in choice.ks and max_k < _MAX_K_LIMIT):
            return choice
        estimated_k = choice.k
        if may_probe:
            candidates, rng = choice._candidates.candidates, np.random.default_rng(seed)
            large_k = estimate_large_k(candidates.space, candidates[max_k].codes, rng)
            estimated_k, may_probe = max(estimated_k, large_k), False
        if estimated_k < THRESHOLDS.near_max_k_fraction * max_k:
            return choice
        while estimated_k >= THRESHOLDS.near_max_k_fraction * max_k and max_k < _MAX_K_LIMIT:
            max_k *= 2


def evaluate_stability(
    choice: Choice,
    fitted_estimator: BaseEstimator,
    labels: IntArray,
    sample_weight: FloatArray | None,
    seed: int,
    transform: CenterTransform | None = None,
) -> Stability:
    """Resample in canonical order, so that the table's own order cannot change the verdict.

    `labels` and `sample_weight` are in the caller's order. `transform(X, centers)` returns the
    matrix to resample; it requires an estimator with `cluster_centers_`.
    """
    canonical = choice._candidates.canonical
    (row_indices, columns), X = canonical.order, canonical.X
    estimator = get_adapter(fitted_estimator).clone_for_problem(fitted_estimator, canonical)
    if transform is not None:
        X = transform(np.asarray(X), fitted_estimator.cluster_centers_[:, columns])
    weights = None if sample_weight is None else sample_weight[row_indices]
    with map_row_numbers(row_indices):
        result = stability(
            estimator, X, labels=labels[row_indices], sample_weight=weights, random_state=seed
        )
    return replace(result, labels=labels)


def sample_assigned_rows(
    labels: IntArray, weights: FloatArray | None, size: int, seed: int
) -> IntArray:
    """Return the sorted indices of up to `size` assigned rows of positive weight."""
    is_assigned = labels != NOISE
    row_indices = np.flatnonzero(is_assigned if weights is None else is_assigned & (weights > 0))
    if len(row_indices) <= size:
        return row_indices
    return np.sort(np.random.default_rng(seed).choice(row_indices, size, replace=False))


def sample_silhouettes(
    choice: Choice, labels: IntArray, sample_weight: FloatArray | None, seed: int
) -> SilhouetteSample | None:
    """Return the silhouette values of a row sample, or None if it has under two clusters."""
    canonical = choice._candidates.canonical
    order = canonical.order.rows
    labels, all_weights = labels[order], None if sample_weight is None else sample_weight[order]
    row_indices = sample_assigned_rows(labels, all_weights, _MAX_SILHOUETTE_ROWS, seed)
    distances = canonical.space.get_distances(row_indices)
    comparable_indices = find_comparable_rows(distances)
    distances, row_indices = distances.take(comparable_indices), row_indices[comparable_indices]
    sampled_clusters, codes = np.unique(labels[row_indices], return_inverse=True)
    if len(sampled_clusters) < 2:
        return None
    weights = None if all_weights is None else all_weights[row_indices]
    silhouette_values = compute_exact_silhouettes(distances, codes[None], weights)[0]
    return SilhouetteSample(labels[row_indices], silhouette_values, weights)


def cut_tree_model(
    choice: Choice, n_clusters: int | None, height: float | None, min_cluster_size: float
) -> tuple[IntArray, BaseEstimator]:
    """Cut the tree of `choice` at `n_clusters` or `height`. Return the labels and a new estimator.

    Unlike `choice.labels_at`, the cut ignores the outliers that `choose_k` labels as noise.
    """
    model = choice.model  # A new estimator on each access.
    labels = model.tree_.cut(n_clusters, height=height, min_cluster_size=min_cluster_size)
    k = int(labels.max()) + 1
    if not k:
        raise ValueError("No branch below that height has the minimum size. Increase height.")
    model.set_params(n_clusters=k, min_cluster_size=min_cluster_size)
    with suppress_warning(StrayRowsWarning):
        return labels, model._set_fit_result(labels, model.tree_.sample_weight)
