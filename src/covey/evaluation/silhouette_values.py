"""Silhouette values from distances and cluster codes: exact, or estimated from a sample."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from covey.distance.base import DistanceProvider
from covey.evaluation.distance_sums import map_distance_sums
from covey.evaluation.labels import compute_cluster_sizes
from covey.evaluation.stratified_sampling import N_FOLDS, StratifiedSample
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray


class Estimate(float):
    """A float that may be estimated from a sample. `standard_error` is 0 if it is exact."""

    standard_error: float
    n_scored: int  # number of rows that it was computed from

    def __new__(cls, value: float, standard_error: float = 0.0, n_scored: int = 0) -> Self:
        estimate = super().__new__(cls, value)
        estimate.standard_error, estimate.n_scored = standard_error, n_scored
        return estimate

    def __repr__(self) -> str:
        if not self.standard_error:
            return float.__repr__(self)
        return f"{self:.4f} (standard error {self.standard_error:.2g}, {self.n_scored:,} rows)"

    __str__ = float.__repr__


def compute_exact_silhouettes(
    distances: DistanceProvider, codes: IntArray, weights: FloatArray | None
) -> FloatArray:
    """Return silhouette values for `codes`; both are (n_clusterings, n_rows). Noise gets NaN."""
    weights = np.ones(distances.n_rows) if weights is None else weights
    order = np.lexsort(codes[::-1])
    order = order[(codes != NOISE).any(axis=0)[order]]
    silhouette_values = np.full(codes.shape, np.nan)
    codes, weights = codes[:, order], weights[order]
    flat_codes, cluster_slices = _flatten_cluster_codes(codes)
    sizes = compute_cluster_sizes(
        flat_codes.ravel(), weights.repeat(len(codes)), cluster_slices[-1].stop + 1
    )

    def reduce_sums(row_slice: slice, distance_sums: FloatArray) -> None:
        self_weights = np.minimum(weights[row_slice], 1)
        for clustering_values, row_codes, cluster_slice in zip(
            silhouette_values, codes[:, row_slice], cluster_slices, strict=True
        ):
            clustering_values[order[row_slice]] = _compute_silhouettes_from_sums(
                distance_sums[cluster_slice], sizes[cluster_slice], row_codes, self_weights
            )

    map_distance_sums(reduce_sums, distances, order, weights, flat_codes, len(sizes))
    return silhouette_values


def find_comparable_rows(distances: DistanceProvider) -> IntArray:
    """Return the row indices, dropping from each incomparable pair the less complete row."""
    row_indices: IntArray = np.arange(distances.n_rows)
    if not (distances.is_native and distances.can_be_undefined):
        return row_indices
    row_indices = distances.sort_by_missing_count(row_indices)
    return np.sort(row_indices[distances.take(row_indices).find_first_incomparable() < 0])


def compute_mean_silhouette(silhouette_values: FloatArray, weights: FloatArray | None) -> Estimate:
    """Return the weighted mean of the non-NaN `silhouette_values`, or NaN if there are none."""
    is_scored = ~np.isnan(silhouette_values)
    if not is_scored.any():
        return Estimate(np.nan)
    mean = np.average(
        silhouette_values[is_scored], weights=None if weights is None else weights[is_scored]
    )
    return Estimate(float(mean), n_scored=int(is_scored.sum()))


def _flatten_cluster_codes(codes: IntArray) -> tuple[IntArray, Sequence[slice]]:
    """Number the clusters of all clusterings consecutively, with one last index for all noise.

    Returns the (n_rows, n_clusterings) flat codes, and each clustering's slice of the indices.
    """
    cluster_counts = codes.max(axis=1) + 1
    starts = np.cumsum(cluster_counts) - cluster_counts
    flat_codes = np.where(codes == NOISE, cluster_counts.sum(), codes + starts[:, None])
    cluster_slices = [
        slice(start, start + count) for start, count in zip(starts, cluster_counts, strict=True)
    ]
    return np.ascontiguousarray(flat_codes.T, np.intp), cluster_slices


def _compute_silhouettes_from_sums(
    distance_sums: FloatArray, sizes: FloatArray, row_codes: IntArray, self_weights: FloatArray
) -> FloatArray:
    """Return silhouettes from (..., n_clusters, n_rows) sums and (..., n_clusters) `sizes`.

    `self_weights` is each row's contribution to the size of its cluster, which the mean
    intra-cluster distance excludes.
    """
    row_indices = np.arange(len(row_codes))
    other_member_weights = sizes[..., row_codes] - self_weights
    with np.errstate(divide="ignore", invalid="ignore"):
        intra_distances = distance_sums[..., row_codes, row_indices] / other_member_weights
        mean_distances = distance_sums / sizes[..., None]
        mean_distances[..., row_codes, row_indices] = np.nan
        nearest_distances = np.fmin.reduce(mean_distances, axis=-2)
        silhouette_values = (nearest_distances - intra_distances) / np.maximum(
            intra_distances, nearest_distances
        )
    # Rousseeuw (1987) defines the silhouette of a singleton as 0.
    silhouette_values[np.isnan(silhouette_values) | (other_member_weights <= 0)] = 0
    silhouette_values[..., row_codes == NOISE] = np.nan
    return silhouette_values


def estimate_mean_silhouettes(
    distances: DistanceProvider,
    codes: IntArray,
    weights: FloatArray | None,
    sample: StratifiedSample,
) -> list[Estimate]:
    """Estimate each clustering's mean silhouette from the pairwise distances within `sample`.

    Each row is both scored and a reference for the others, so the variance of the silhouette
    values would understate the error. A delete-one-fold jackknife estimates the full error, and
    the bias from taking the minimum of several noisy means.
    """
    sample_order = np.lexsort((sample.folds, *codes[::-1, sample.row_indices]))
    row_indices, sampling_weights, folds = (
        sample.row_indices[sample_order],
        sample.sampling_weights[sample_order],
        sample.folds[sample_order],
    )
    codes = codes[:, row_indices]
    frequencies = np.ones(len(row_indices)) if weights is None else weights[row_indices]
    weights, self_weights = (
        sampling_weights * frequencies,
        sampling_weights * np.minimum(frequencies, 1),
    )
    flat_codes, cluster_slices = _flatten_cluster_codes(codes)
    n_flat_clusters = cluster_slices[-1].stop + 1
    flat_codes += n_flat_clusters * folds[:, None]
    sizes = compute_cluster_sizes(
        flat_codes.ravel(), weights.repeat(len(codes)), (N_FOLDS + 1) * n_flat_clusters
    )

    # Row r has the weight of each fold when fold r is deleted. The last row deletes none.
    replicate_weights = np.ones((N_FOLDS + 1, N_FOLDS + 1))
    replicate_weights[:-1, :-1] = (1 - np.eye(N_FOLDS)) * N_FOLDS / (N_FOLDS - 1)
    sizes = replicate_weights @ sizes.reshape(N_FOLDS + 1, n_flat_clusters)

    def reduce_sums(row_slice: slice, distance_sums: FloatArray) -> FloatArray:
        distance_sums = (replicate_weights @ distance_sums.reshape(N_FOLDS + 1, -1)).reshape(
            N_FOLDS + 1, n_flat_clusters, -1
        )
        row_multipliers = replicate_weights[:, folds[row_slice]]
        totals = np.empty((len(codes), 2, N_FOLDS + 1))
        for total, row_codes, cluster_slice in zip(
            totals, codes[:, row_slice], cluster_slices, strict=True
        ):
            silhouette_values = _compute_silhouettes_from_sums(
                distance_sums[:, cluster_slice],
                sizes[:, cluster_slice],
                row_codes,
                row_multipliers * self_weights[row_slice],
            )
            row_weights = row_multipliers * (weights[row_slice] * (row_codes != NOISE))
            total[:] = np.nansum(row_weights * silhouette_values, axis=1), row_weights.sum(axis=1)
        return totals

    totals = np.sum(
        map_distance_sums(reduce_sums, distances, row_indices, weights, flat_codes, sizes.size),
        axis=0,
    )
    is_sampled = folds < N_FOLDS
    population_correction = (
        1 - is_sampled.sum() / sampling_weights[is_sampled].sum() if is_sampled.any() else 0.0
    )
    estimates = []
    for means in totals[:, 0] / totals[:, 1]:
        replicate_means, full_sample_mean = means[:-1], means[-1]
        bias = population_correction * (N_FOLDS - 1) * (replicate_means.mean() - full_sample_mean)
        standard_error = np.sqrt(population_correction * (N_FOLDS - 1) * replicate_means.var())
        estimates.append(
            Estimate(
                np.clip(full_sample_mean - bias, -1, 1), float(standard_error), len(row_indices)
            )
        )
    return estimates
