"""Detection and exclusion of outliers that would form clusters of their own."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from covey.evaluation.adapters.candidates import CandidateFits
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.labels import compute_cluster_sizes
from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.embedding import DensitySample, draw_density_sample
from covey.k_selection.valley.partitions import MIN_TESTABLE_SIZE
from covey.k_selection.valley.statistic import ValleyTest
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

_MAX_REFIT_COUNT = 2


class OutlierExclusion(NamedTuple):
    candidates: CandidateFits  # in which the outliers form no cluster
    outliers: IntArray  # into the rows of `candidates`
    valley_test: ValleyTest
    point_rows: IntArray  # the row of each point of `valley_test.sample`


def exclude_outliers(
    candidates: CandidateFits, protected_rows: IntArray, rng: np.random.Generator
) -> OutlierExclusion:
    """Refit without outliers, and sample the result. `protected_rows` are never outliers."""
    adapter, outliers = get_adapter(candidates.problem.estimator), np.empty(0, np.intp)
    for n_remaining in range(_MAX_REFIT_COUNT, -1, -1):
        codes, weights = candidates.finest_codes, candidates.weights
        sample, point_rows = draw_density_sample(
            candidates.space, candidates.row_indices, codes, weights, rng
        )
        if not n_remaining:
            break
        new_outliers = np.setdiff1d(
            find_outliers(sample, point_rows, codes, weights), protected_rows
        )
        if not len(new_outliers):
            break
        refitted = adapter.exclude_outliers(candidates, new_outliers, MIN_TESTABLE_SIZE)
        if refitted is None:
            break
        candidates, outliers = refitted, np.union1d(outliers, new_outliers)
    return OutlierExclusion(candidates, outliers, ValleyTest(sample), point_rows)


def find_outliers(
    sample: DensitySample, point_rows: IntArray, codes: IntArray, weights: FloatArray | None
) -> IntArray:
    """Return the rows of untestably small clusters, if these are distant or at least half of all.

    `codes` and `weights` cover the table. `point_rows` holds the row of each point of `sample`.
    """
    sizes, point_codes = compute_cluster_sizes(codes, weights), codes[point_rows]
    is_small = (
        compute_cluster_sizes(
            codes if weights is None else np.where(weights > 0, codes, NOISE), None, len(sizes)
        )
        < MIN_TESTABLE_SIZE
    )
    large_clusters = np.intersect1d(np.flatnonzero(~is_small), point_codes)
    if not is_small.any() or not len(large_clusters):
        return np.empty(0, np.intp)
    if is_small.mean() < 0.5:
        cluster_points = [sample.points[point_codes == cluster] for cluster in large_clusters]
        radii = np.sqrt([points.var(axis=0).sum() for points in cluster_points])
        is_in_small_cluster = is_small[point_codes] & (point_codes != NOISE)
        distances = cdist(
            sample.points[is_in_small_cluster], [points.mean(axis=0) for points in cluster_points]
        )
        overall_radius = np.sqrt(np.vstack(cluster_points).var(axis=0).sum())
        is_far = (
            distances
            > np.maximum(
                THRESHOLDS.min_cluster_radii * radii, THRESHOLDS.min_overall_radii * overall_radius
            )
        ).all(axis=1)
        is_small &= np.isin(np.arange(len(sizes)), point_codes[is_in_small_cluster][is_far])
    if sizes[is_small].sum() > THRESHOLDS.max_outlier_fraction * sizes.sum():
        return np.empty(0, np.intp)
    return np.flatnonzero(is_small[codes] & (codes != NOISE))
