"""Summary statistics of one column, per cluster and overall."""

from typing import NamedTuple

import numpy as np

from covey.profiling.medians import compute_cluster_medians, compute_weighted_median
from covey.profiling.segments import ClusterSegments
from covey.runtime.arrays import Array, FloatArray

_WINSORIZING_QUANTILES = 0.05, 0.95
_MAX_QUANTILE_ROWS = 20_000


class NumericColumnSummary(NamedTuple):
    """The first four fields have shape (n_clusters + 1,): the last entry is over all clusters."""

    counts: FloatArray  # total weight of the non-missing values
    means: FloatArray
    stds: FloatArray
    medians: FloatArray
    effects: FloatArray  # (n_clusters,)
    outlier_scores: (
        FloatArray  # (n_rows,) squared deviations from the cluster's median; 1 if missing
    )


class LevelSummary(NamedTuple):
    counts: FloatArray  # (n_clusters + 1,)
    frequencies: FloatArray  # (n_levels, n_clusters + 1)
    other_frequencies: FloatArray  # (n_levels, n_clusters) among the rows outside each cluster
    effects: FloatArray  # (n_levels, n_clusters)


def summarize_numeric_column(
    values: FloatArray, max_magnitude: float, segments: ClusterSegments
) -> NumericColumnSummary:
    """Summarize float64 `values`, in the order of `segments` and bounded by `max_magnitude`."""
    weights, counts = segments.weights, segments.sizes
    medians, overall_median = (
        compute_cluster_medians(values, segments),
        compute_weighted_median(values, weights),
    )
    # Scaling by a power of two is exact, and keeps squares from overflowing or underflowing.
    scale = np.ldexp(1.0, np.frexp(max_magnitude)[1] - 1)
    residuals = medians.repeat(segments.lengths)
    np.subtract(values, residuals, out=residuals)
    residuals /= scale
    is_missing = np.isnan(residuals)
    if has_missing := is_missing.any():
        residuals[is_missing] = 0
        counts = segments.sum_by_cluster(~is_missing if weights is None else ~is_missing * weights)

    total_count = counts.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_residuals = (
            segments.sum_by_cluster(residuals if weights is None else residuals * weights) / counts
        )
        outlier_scores = np.square(residuals, out=residuals)
        sums_of_squares = segments.sum_by_cluster(
            outlier_scores if weights is None else outlier_scores * weights
        )
        sums_of_squares = np.maximum(sums_of_squares - counts * mean_residuals**2, 0)
        offsets = (medians - overall_median) / scale + mean_residuals
        overall_offset = np.nansum(counts * offsets) / total_count
        mean_deviations = offsets - overall_offset
        total_sum_of_squares = np.nansum(sums_of_squares + counts * mean_deviations**2)
        # The difference from the other clusters' mean, in standard deviations of the column.
        effects = (
            mean_deviations
            * total_count
            / (total_count - counts)
            / np.sqrt(total_sum_of_squares / total_count)
        )
        outlier_scores *= total_count / total_sum_of_squares
    effects[~np.isfinite(effects) & (counts > 0)] = 0
    if has_missing:
        outlier_scores[is_missing] = 1
    means = np.append(medians + scale * mean_residuals, overall_median + scale * overall_offset)
    counts, sums_of_squares = (
        np.append(counts, total_count),
        np.append(sums_of_squares, total_sum_of_squares),
    )
    stds = scale * np.sqrt(sums_of_squares / np.where(counts > 1, counts - 1, np.nan))
    return NumericColumnSummary(
        counts, means, stds, np.append(medians, overall_median), effects, outlier_scores
    )


def summarize_levels(codes: Array, n_levels: int, segments: ClusterSegments) -> LevelSummary:
    """Summarize level `codes`, in the order of `segments`. The code `n_levels` means missing."""
    n_clusters = len(segments.lengths)
    level_counts = np.bincount(
        codes * n_clusters + segments.codes, segments.weights, (n_levels + 1) * n_clusters
    ).reshape(-1, n_clusters)[:-1]
    level_counts = np.column_stack((level_counts, level_counts.sum(axis=1))).astype(np.float64)
    counts = level_counts.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        frequencies = level_counts / counts
        other_frequencies = np.clip(
            (level_counts[:, -1:] - level_counts[:, :-1]) / (counts[-1] - counts[:-1]), 0, 1
        )
    other_frequencies = np.where(
        np.isnan(other_frequencies), frequencies[:, :-1], other_frequencies
    )
    return LevelSummary(
        counts,
        frequencies,
        other_frequencies,
        compute_cohens_h(frequencies[:, :-1], other_frequencies),
    )


def compute_cohens_h(frequencies: FloatArray, other_frequencies: FloatArray) -> FloatArray:
    """Return Cohen's h which, unlike a standardized difference, stays bounded for a rare level."""
    return 2 * (
        np.arcsin(np.sqrt(frequencies.clip(max=1)))
        - np.arcsin(np.sqrt(other_frequencies.clip(max=1)))
    )


def compute_winsorized_effects(values: FloatArray, segments: ClusterSegments) -> FloatArray:
    """Return each cluster's effect after clipping `values` to `_WINSORIZING_QUANTILES`."""
    sample_indices = np.flatnonzero(~np.isnan(values))
    sample_indices = sample_indices[:: 1 + len(sample_indices) // _MAX_QUANTILE_ROWS]
    weights = None if segments.weights is None else segments.weights[sample_indices]
    low, high = np.quantile(
        values[sample_indices], _WINSORIZING_QUANTILES, weights=weights, method="inverted_cdf"
    )
    return summarize_numeric_column(values.clip(low, high), max(-low, high), segments).effects
