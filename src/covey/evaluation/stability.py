"""Cluster-wise stability by Hennig's (2007) bootstrap."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from covey.dataset.parameter_validation import check_count, get_rng
from covey.distance.base import IncomparableRowsError
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.estimators import check_clusterer, fit_labels, get_cluster_count
from covey.evaluation.labels import (
    compute_best_jaccard,
    compute_cluster_sizes,
    encode_cluster_labels,
)
from covey.evaluation.metric_space import EstimatorInput, MetricSpace
from covey.evaluation.resample import Resample, compute_represented_weights
from covey.evaluation.silhouette_values import find_comparable_rows
from covey.evaluation.stratified_sampling import StratifiedSampler
from covey.hierarchy.incomparable_rows import IncomparableRowsWarning
from covey.numerics.labels import NOISE
from covey.numerics.unique import find_unique_rows
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.error_context import map_row_numbers
from covey.runtime.thread_warnings import suppress_warning

MIN_STABLE_JACCARD, MIN_DOUBTFUL_JACCARD = 0.85, 0.6
_MAX_DISSOLVED_JACCARD = 0.5
_INCLUSION_PROBABILITY = 1 - np.exp(-1)  # of a row in a bootstrap sample


@dataclass(frozen=True, eq=False)
class Stability:
    """The result of `stability`.

    Attributes
    ----------
    clusters : polars.DataFrame
        One row per `cluster`: its `size`, its mean `jaccard` and that mean's `standard_error`,
        the fraction of resamples in which it `dissolved` (Jaccard of 0.5 or less), and a
        `verdict`: "stable" from 0.85, "doubtful" from 0.6, and otherwise "unstable".
    labels : ndarray of shape (n_rows,)
        The labels that were evaluated.
    n_resamples : int
    notes : tuple of str
    """

    clusters: pl.DataFrame
    labels: Array
    n_resamples: int
    notes: tuple[str, ...]

    @property
    def jaccard(self) -> FloatArray:
        """Each cluster's mean Jaccard similarity."""
        return self.clusters["jaccard"].to_numpy()

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.jaccard))

    def __repr__(self) -> str:
        rows = self.clusters.select("cluster", "jaccard", "verdict").iter_rows()
        lines = [f"  {label}: {jaccard:.2f} ({verdict})" for label, jaccard, verdict in rows]
        return "\n".join([f"Stability over {self.n_resamples} resamples", *lines, *self.notes])


@limit_blas_threads()
def stability(
    estimator: BaseEstimator,
    X: EstimatorInput,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    n_resamples: int = 20,
    random_state: Any = 0,
) -> Stability:
    """Refit on resamples of the rows, and measure how well each cluster is recovered.

    A cluster's score is its Jaccard similarity to the most similar cluster of each refit. A
    partition of noise can be stable too, so this is no evidence of natural clusters.
    `min_cluster_size` and `distance_threshold` refer to the full table, not to the resample.

    Parameters
    ----------
    estimator : clustering estimator
        It is cloned, and never modified.
    X : array or dataframe
    labels : array of shape (n_rows,), optional
        The clusters to evaluate. By default, those of a fit to all rows.
    sample_weight : array of shape (n_rows,), optional
        Frequency weights.
    n_resamples : int
    random_state : int, generator or None
    """
    check_count("n_resamples", n_resamples, 2)
    check_clusterer(estimator)
    adapter = get_adapter(estimator)
    space = adapter.create_space(estimator, X, sample_weight)
    if labels is None:
        labels = fit_labels(clone(estimator), X, space.weights)
    codes, cluster_labels = encode_cluster_labels(labels, space.n_rows)
    if not len(cluster_labels):
        raise ValueError("No row is in a cluster: every label is -1.")
    max_rows = adapter.traits.max_resample_rows
    rng = get_rng(random_state)
    score_iterator = iter_resampled_jaccard(
        estimator,
        space,
        ReferenceClustering(np.arange(len(codes)), codes, space.weights),
        max_rows,
        rng,
    )
    scores = np.ma.masked_invalid([next(score_iterator) for _ in range(n_resamples)])

    means = scores.mean(axis=0).filled(np.nan)
    verdicts = np.select(
        [means >= MIN_STABLE_JACCARD, means >= MIN_DOUBTFUL_JACCARD, means >= 0],
        ["stable", "doubtful", "unstable"],
        "never drawn",
    )
    clusters = pl.DataFrame(
        {
            "cluster": cluster_labels,
            "size": compute_cluster_sizes(codes, space.weights),
            "jaccard": means,
            "standard_error": (scores.std(axis=0, ddof=1) / np.sqrt(scores.count(axis=0))).filled(
                np.nan
            ),
            "dissolved": (scores <= _MAX_DISSOLVED_JACCARD).mean(axis=0).filled(np.nan),
            "verdict": verdicts,
        }
    )
    notes: tuple[str, ...] = ()
    if _INCLUSION_PROBABILITY * space.n_rows > max_rows:
        notes = (
            f"Each resample holds about {max_rows:,} of the {space.n_rows:,} rows, so the "
            "clusters are if anything more stable than shown.",
        )
    return Stability(clusters, np.asarray(labels), n_resamples, notes)


class ReferenceClustering(NamedTuple):
    """The rows to resample, with the cluster codes that each refit is compared with."""

    row_indices: IntArray
    codes: IntArray
    weights: FloatArray | None


def iter_resampled_jaccard(
    estimator: BaseEstimator,
    space: MetricSpace,
    reference: ReferenceClustering,
    max_rows: int,
    rng: np.random.Generator,
) -> Iterator[FloatArray]:
    """Yield, per resample and without end, each cluster's best Jaccard similarity to the refit."""
    codes, n_clusters = reference.codes, reference.codes.max() + 1
    supports_weights = has_fit_parameter(estimator, "sample_weight")
    unfitted = clone(estimator)  # Cloned once: a clone costs a fifth of a small fit.
    row_weights = np.ones(len(codes)) if reference.weights is None else reference.weights
    full_sizes = compute_cluster_sizes(codes, reference.weights)
    for indices, weights in _iter_resamples(
        codes if supports_weights else 0 * codes, reference.weights, max_rows, rng
    ):
        scores = np.full(n_clusters, np.nan)
        if len(indices) > 1:
            resample = Resample(
                reference.row_indices[indices],
                weights if supports_weights else None,
                codes[indices],
                compute_represented_weights(
                    codes[indices], weights, row_weights[indices], full_sizes
                ),
            )
            similarities = compute_best_jaccard(
                codes[indices], _refit_resample(unfitted, space, resample), weights
            )
            scores[: len(similarities)] = similarities
        yield scores


def _iter_resamples(
    codes: IntArray, weights: FloatArray | None, max_rows: int, rng: np.random.Generator
) -> Iterator[tuple[IntArray, FloatArray | None]]:
    """Yield the distinct row indices and the weights of each bootstrap sample.

    Repeated rows would form spurious tight clusters. If a bootstrap sample would exceed
    `max_rows`, stratified samples of about that size are drawn instead.
    """
    n_rows = len(codes)
    has_integer_weights = weights is not None and not (weights % 1).any()
    while _INCLUSION_PROBABILITY * n_rows <= max_rows:
        if weights is not None and has_integer_weights:
            resampled_weights = rng.binomial(
                weights.astype(np.int64), _INCLUSION_PROBABILITY
            ).astype(np.float64)
        else:
            resampled_weights = (rng.random(n_rows) < _INCLUSION_PROBABILITY) * (
                1.0 if weights is None else weights
            )
        row_indices = np.flatnonzero(resampled_weights)
        yield row_indices, None if weights is None else resampled_weights[row_indices]

    # Small clusters are oversampled, and their rows are weighted down to compensate.
    sampler = StratifiedSampler(np.where(codes == NOISE, codes.max() + 1, codes), weights)
    while True:
        sample = sampler.draw_sample(max_rows, rng)
        represented_weights = sample.sampling_weights * (
            1 if weights is None else weights[sample.row_indices]
        )
        yield sample.row_indices, represented_weights / sample.sampling_weights.mean()


def _refit_resample(estimator: BaseEstimator, space: MetricSpace, resample: Resample) -> IntArray:
    """Fit a copy of `estimator` to `resample`, and return the cluster codes of its rows."""
    row_indices = resample.row_indices
    try:
        with (
            suppress_warning(IncomparableRowsWarning),
            map_row_numbers(row_indices),
        ):  # The first fit has warned.
            labels = get_adapter(estimator).fit_resample(
                copy(estimator), space.take(row_indices), resample
            )
    except IncomparableRowsError:  # A resample may have too many incomparable rows to exclude.
        if len(comparable_indices := find_comparable_rows(space.get_distances(row_indices))) == len(
            row_indices
        ):
            raise
        codes = np.full(len(row_indices), NOISE)
        codes[comparable_indices] = _refit_resample(
            estimator, space, resample.take(comparable_indices)
        )
        return codes
    except ValueError:
        # With fewer distinct rows than clusters, each distinct row is a cluster.
        unique_rows = find_unique_rows(space.compute_coordinates(row_indices))
        if len(unique_rows.first_indices) >= get_cluster_count(estimator):
            raise
        return unique_rows.inverse
    return encode_cluster_labels(labels, len(row_indices)).codes
