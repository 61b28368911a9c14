"""The classical criteria, evaluated for every candidate k."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from covey.dataset.array import ArrayDataset
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.metric_space import MetricSpace, NumericSpace
from covey.evaluation.silhouette_values import (
    Estimate,
    compute_exact_silhouettes,
    compute_mean_silhouette,
    estimate_mean_silhouettes,
    find_comparable_rows,
)
from covey.evaluation.stratified_sampling import StratifiedSample, StratifiedSampler
from covey.k_selection import criteria
from covey.numerics.canonical_order import CanonicalOrder
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.error_context import map_row_numbers
from covey.table.array_validation import MAX_SQUARABLE_VALUE, raise_invalid_value_error

# Work is row pairs * (n_columns + _PAIR_OVERHEAD).
_PAIR_OVERHEAD = 8
_MAX_EXACT_WORK, _SAMPLED_WORK = 1.2e10, 1e9
_MAX_ROW_CLUSTER_PAIRS = 2.5e7  # Each sampled row is compared with every cluster at every k.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 500, 5000
_N_REFERENCES, _MAX_GAP_ROWS = 20, 3000


@dataclass(frozen=True)
class CriterionScores:
    """Each criterion by k. None, or no entry, where it is undefined."""

    sse: dict[int, float]
    silhouette: dict[int, Estimate]
    calinski_harabasz: dict[int, float | None]
    bic: dict[int, float | None]
    gap: dict[int, float] = field(default_factory=dict)
    gap_error: dict[int, float] = field(default_factory=dict)
    n_gap_rows: int = 0

    def select_k_by_criterion(self, ks: list[int]) -> dict[str, int]:
        """Return the k among `ks` that each criterion selects, omitting undefined criteria."""

        def restrict_to_ks(values: Mapping[int, float | None]) -> dict[int, float]:
            return {k: value for k in ks if (value := values.get(k)) is not None}

        def get_best_k(values: dict[int, float]) -> int | None:
            return max(values, key=values.__getitem__, default=None)

        k_by_criterion = {
            "elbow": criteria.find_elbow(restrict_to_ks(self.sse)),
            "silhouette": get_best_k(restrict_to_ks(self.silhouette)),
            "calinski_harabasz": get_best_k(restrict_to_ks(self.calinski_harabasz)),
            "bic": get_best_k({k: -bic for k, bic in restrict_to_ks(self.bic).items()}),
            "gap": criteria.select_k_by_gap(restrict_to_ks(self.gap), self.gap_error),
        }
        return {name: k for name, k in k_by_criterion.items() if k is not None}

    def to_frame(self, ks: list[int]) -> pl.DataFrame:
        """Return one row per k of `ks` and one column per criterion; the gap only if computed."""
        columns: dict[str, Mapping[int, float | None]] = {
            "sse": self.sse,
            "silhouette": self.silhouette,
            "silhouette_error": {
                k: estimate.standard_error for k, estimate in self.silhouette.items()
            },
            "calinski_harabasz": self.calinski_harabasz,
            "bic": self.bic,
        }
        if self.n_gap_rows:
            columns |= {"gap": self.gap, "gap_error": self.gap_error}
        series = [
            pl.Series(name, [by_k.get(k) for k in ks], pl.Float64) for name, by_k in columns.items()
        ]
        return pl.DataFrame([pl.Series("k", ks), *series])


def score_candidates(candidates: CandidateFits, rng: np.random.Generator) -> CriterionScores:
    """Compute the SSE, silhouette, Calinski-Harabasz index and BIC at each k."""
    (sse, total_sse), weights = _compute_sse_by_k(candidates), candidates.weights
    sizes = {k: candidates[k].sizes for k in candidates}
    multi_cluster_ks = [k for k in candidates if np.count_nonzero(sizes[k]) > 1]
    clusterings = [candidates[k].codes for k in multi_cluster_ks]
    silhouettes = compute_mean_silhouettes(
        candidates.space, candidates.row_indices, clusterings, weights, rng
    )
    calinski_harabasz = {
        k: criteria.compute_calinski_harabasz(sse[k], total_sse[k], float(sizes[k].sum()), k)
        for k in multi_cluster_ks
    }
    bic = {k: _compute_bic(fit, sse[k], candidates.space) for k, fit in candidates.items()}
    return CriterionScores(
        sse, dict(zip(multi_cluster_ks, silhouettes, strict=True)), calinski_harabasz, bic
    )


def _compute_sse_by_k(candidates: CandidateFits) -> tuple[dict[int, float], dict[int, float]]:
    """Return the SSE at each k, and the one-cluster SSE of the rows that are assigned at each k."""
    sse = {k: fit.sse for k, fit in candidates.items() if fit.sse is not None}
    if len(sse) == len(candidates):
        return sse, dict.fromkeys(sse, sse[1])
    values, weights = (
        candidates.space.compute_coordinates(candidates.row_indices),
        candidates.weights,
    )
    if np.fmax.reduce(np.abs(values), axis=None) > MAX_SQUARABLE_VALUE:
        with map_row_numbers(candidates.row_indices):
            raise_invalid_value_error(ArrayDataset(values))
    all_rows_sse = criteria.compute_sse(values, np.zeros(len(values), np.intp), weights)

    def compute_total_sse(codes: IntArray) -> float:
        if codes.min() != NOISE:
            return all_rows_sse
        return criteria.compute_sse(values, np.minimum(codes, 0), weights)

    return (
        {k: criteria.compute_sse(values, fit.codes, weights) for k, fit in candidates.items()},
        {k: compute_total_sse(fit.codes) for k, fit in candidates.items()},
    )


def _compute_bic(fit: CandidateFit, sse: float, space: MetricSpace) -> float | None:
    """Return the method's own BIC, or that of spherical Gaussians if it has no likelihood."""
    if fit.bic is None:
        return criteria.compute_spherical_bic(sse, fit.sizes, space.n_columns)
    return None if np.isnan(fit.bic) else fit.bic


def compute_mean_silhouettes(
    space: MetricSpace,
    row_indices: IntArray,
    clusterings: list[IntArray],
    weights: FloatArray | None,
    rng: np.random.Generator,
) -> list[Estimate]:
    """Return the mean silhouette of each of `clusterings`, sampled if the exact cost is high.

    The sample is stratified by the last clustering, which must be the finest.
    """
    if not clusterings:
        return []
    is_included = np.logical_or.reduce([codes != NOISE for codes in clusterings])
    if weights is not None:
        is_included &= weights > 0
    pair_work = space.n_columns + _PAIR_OVERHEAD
    n_clusters = sum(int(codes.max()) + 1 for codes in clusterings)
    max_size = min(np.sqrt(_SAMPLED_WORK / pair_work), _MAX_ROW_CLUSTER_PAIRS / max(n_clusters, 1))
    size = int(np.clip(max_size, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
    n_included = np.count_nonzero(is_included)
    sample_indices: IntArray
    if n_included**2 * pair_work <= _MAX_EXACT_WORK or n_included <= 2 * size:
        sample, sample_indices = None, np.flatnonzero(is_included)
    else:
        finest_codes = clusterings[-1]
        strata = np.where(
            is_included & (finest_codes == NOISE), finest_codes.max() + 1, finest_codes
        )
        sample = StratifiedSampler(strata, weights).draw_sample(size, rng)
        sample_indices = sample.row_indices
    distances = space.get_distances(row_indices[sample_indices])
    comparable = find_comparable_rows(distances)
    distances, sample_indices = distances.take(comparable), sample_indices[comparable]
    codes = np.array([codes[sample_indices] for codes in clusterings], np.intp)
    weights = None if weights is None else weights[sample_indices]
    if sample is None:
        return [
            compute_mean_silhouette(silhouettes, weights)
            for silhouettes in compute_exact_silhouettes(distances, codes, weights)
        ]
    sample = StratifiedSample(
        np.arange(len(comparable)), sample.sampling_weights[comparable], sample.folds[comparable]
    )
    return estimate_mean_silhouettes(distances, codes, weights, sample)


def add_gap_statistic(
    scores: CriterionScores,
    candidates: CandidateFits,
    estimator: BaseEstimator,
    rng: np.random.Generator,
) -> CriterionScores:
    """Return `scores` with the gap statistic of `estimator`, on a sample of complete rows."""
    space = candidates.space
    if space.metric != "euclidean":
        raise ValueError(
            f"The gap statistic needs Euclidean distances, but these are {space.metric!r}. "
            "Pass gap=False."
        )
    row_indices = (
        candidates.row_indices if candidates.weights is None else np.flatnonzero(candidates.weights)
    )
    if len(row_indices) > _MAX_GAP_ROWS:
        row_indices = np.sort(rng.choice(row_indices, _MAX_GAP_ROWS, replace=False))
    values = space.compute_coordinates(row_indices)
    is_complete = ~np.isnan(values).any(axis=1)
    if is_complete.sum() <= max(candidates):
        raise ValueError(
            f"The gap statistic needs more complete rows than clusters, but X has "
            f"{is_complete.sum()}. Pass gap=False, or decrease the largest of ks."
        )
    values, weights = values[is_complete], space.get_weights(row_indices[is_complete])

    def fit_sse_by_k(table: FloatArray) -> dict[int, float]:
        order = CanonicalOrder(np.arange(len(table)), np.arange(table.shape[1]))
        problem = ClusteringProblem(
            estimator, table, NumericSpace(table, "euclidean", weights), order
        )
        fits = get_adapter(estimator).fit_candidates(problem, list(candidates), None, rng)
        return _compute_sse_by_k(fits)[0]

    gap, error = criteria.compute_gap_statistic(fit_sse_by_k, values, _N_REFERENCES, rng)
    return replace(scores, gap=gap, gap_error=error, n_gap_rows=len(values))
