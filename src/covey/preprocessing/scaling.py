"""Chooses the clipping limits, log transform and scale of numeric columns."""

import math
import sys
from typing import NamedTuple

import numpy as np

from covey.preprocessing.column_moments import ColumnScale, StandardizedMoments, summarize_columns
from covey.preprocessing.distant_clusters import (
    DistantCluster,
    WinsorizedStats,
    find_distant_clusters,
    make_bin_edges,
)
from covey.preprocessing.histogram import ValueBins
from covey.preprocessing.quantiles import (
    MAX_DISCRETE_VALUES,
    Quantiles,
    compute_quantiles,
    is_equal_within_rounding,
)
from covey.runtime.arrays import FloatArray
from covey.table.partitioned import AnyTable
from covey.table.schema import Kind, Schema

_MAX_FLOAT = sys.float_info.max
# In standard deviations. Beyond this, squared distances would round away the other rows' structure.
_MAX_CLUSTER_DISTANCE = 1e6
_SKEWED_QUANTILE_RATIO = 1.5


def standardize_scale(limits: ColumnScale, moments: StandardizedMoments) -> ColumnScale:
    """Complete `limits` with the mean and std in `moments`, unless it already has a center."""
    if limits.center is not None:
        return limits
    _, mean, std, _ = moments
    is_constant = is_equal_within_rounding(mean - std / 2, mean + std / 2)
    return ColumnScale(*limits[:3], mean, 1.0 if is_constant else std)


class BalancedLimits(NamedTuple):
    """Each column is standardized within `inner`, and clipped to the wider `outer`.

    `outer` also spans the column's distant clusters.
    """

    inner: list[ColumnScale]
    outer: list[ColumnScale]
    distant_clusters: list[DistantCluster]  # those that clipping or a log would have hidden


class _ScaleCandidate(NamedTuple):
    """A column on a linear or a log scale."""

    stats: WinsorizedStats
    limits: ColumnScale


def compute_balanced_limits(table: AnyTable, numeric_schema: Schema) -> BalancedLimits:
    """Decide for each column whether to take its log, and where to clip it."""
    quantiles = compute_quantiles(table, numeric_schema)
    limits = [
        ColumnScale() if column_quantiles is None else _compute_indicator_scale(column_quantiles)
        for column_quantiles in quantiles
    ]
    unscaled_columns = {
        index: column_quantiles
        for index, column_quantiles in enumerate(quantiles)
        if column_quantiles is not None and limits[index].center is None
    }
    candidates, histograms = _compute_scale_candidates(table, numeric_schema, unscaled_columns)
    candidate_stats = [candidate.stats for index in histograms for candidate in candidates[index]]
    repeated_histograms = [histograms[index] for index in histograms for _ in candidates[index]]
    clusters = dict(
        zip(
            candidate_stats,
            find_distant_clusters(table, candidate_stats, repeated_histograms),
            strict=True,
        )
    )

    outer_limits, distant_clusters = limits.copy(), []
    for index, column_candidates in candidates.items():
        candidate = default_candidate = column_candidates[-1]
        column_clusters = [
            cluster for other in column_candidates for cluster in clusters.get(other.stats, ())
        ]
        if any(_is_hidden_by_log(cluster, candidate.stats) for cluster in column_clusters):
            candidate = column_candidates[0]
        limits[index], outer_limits[index] = (
            candidate.limits,
            _extend_limits(candidate, column_clusters),
        )
        if outer_limits[index] != default_candidate.limits:
            distant_clusters += column_clusters
    return BalancedLimits(limits, outer_limits, distant_clusters)


def _compute_scale_candidates(
    table: AnyTable, numeric_schema: Schema, quantiles: dict[int, Quantiles]
) -> tuple[dict[int, list[_ScaleCandidate]], dict[int, ValueBins]]:
    """Return each column's linear candidate and then, if it is skewed, its log candidate.

    Also return a histogram of each column that may have a distant cluster.
    """
    winsorize_limits, bin_edges = [], {}
    for index, column_quantiles in quantiles.items():
        winsorize_limits.append((index, ColumnScale(column_quantiles.low, column_quantiles.high)))
        if numeric_schema.columns[index].kind != Kind.NUMERIC:
            continue
        if (
            column_quantiles.n_distinct > MAX_DISCRETE_VALUES
            and column_quantiles.positive_median / 4 > 0
        ):
            winsorize_limits.append(
                (
                    index,
                    ColumnScale(
                        column_quantiles.low,
                        column_quantiles.high,
                        column_quantiles.positive_median / 4,
                    ),
                )
            )
        if (edges := _choose_bin_edges(column_quantiles)) is not None:
            bin_edges[index] = edges
    if not winsorize_limits:
        return {}, {}

    is_skewed, candidates = False, {}
    summary = summarize_columns(
        table, numeric_schema, winsorize_limits, Schema(()), list(bin_edges.items())
    )
    for (index, column_limits), moments in zip(winsorize_limits, summary.moments, strict=True):
        (low, high, shift), margin = column_limits[:3], moments.std
        assert low is not None
        assert high is not None
        stats = WinsorizedStats(numeric_schema.names[index], moments.mean, moments.std, shift)
        if shift is None:
            is_skewed = moments.skew > 1
            limits = ColumnScale(max(low - margin, -_MAX_FLOAT), min(high + margin, _MAX_FLOAT))
            candidates[index] = [_ScaleCandidate(stats, limits)]
        elif is_skewed:
            low, high = (low + shift) / math.exp(margin), (high + shift) * math.exp(margin)
            limits = ColumnScale(max(low - shift, 0.0), min(high - shift, _MAX_FLOAT), shift)
            candidates[index].append(_ScaleCandidate(stats, limits))
    return candidates, dict(zip(bin_edges, summary.histograms, strict=True))


def _choose_bin_edges(column_quantiles: Quantiles) -> FloatArray | None:
    """Return histogram edges for finding distant clusters in a skewed or long-tailed column.

    Returns None for any other column, where neither clipping nor a log could hide one.
    """
    if column_quantiles.high - column_quantiles.positive_median > _SKEWED_QUANTILE_RATIO * (
        column_quantiles.positive_median - column_quantiles.low
    ):
        return make_bin_edges(0.0, column_quantiles.positive_median / 4)
    if column_quantiles.has_long_tail:
        return make_bin_edges(
            column_quantiles.low / 2 + column_quantiles.high / 2,
            column_quantiles.high / 4 - column_quantiles.low / 4,
        )
    return None


def _is_hidden_by_log(cluster: DistantCluster, stats: WinsorizedStats) -> bool:
    """Return whether the log puts the inner neighbor nearer to `cluster` than to the center."""
    if stats.log_shift is None:
        return False
    edge, neighbor = stats.apply_log(np.array([cluster.low, cluster.inner_neighbor]))
    return cluster.low < 0 or bool(abs(edge - neighbor) < abs(neighbor - stats.center))


def _extend_limits(candidate: _ScaleCandidate, clusters: list[DistantCluster]) -> ColumnScale:
    """Widen the limits of `candidate` until they clip none of `clusters`."""
    low, high, shift = candidate.limits[:3]
    assert low is not None
    assert high is not None
    max_offset = _MAX_CLUSTER_DISTANCE * candidate.stats.std if shift is None else math.inf
    for cluster in clusters:
        low = min(low, max(cluster.low, candidate.stats.center - max_offset))
        high = max(high, min(cluster.high, candidate.stats.center + max_offset))
    return ColumnScale(low, high, shift)


def _compute_indicator_scale(column_quantiles: Quantiles) -> ColumnScale:
    """Scale a two-valued or almost constant column like an indicator.

    For any other column, return a scale with no center.
    """
    minimum, maximum = column_quantiles.minimum, column_quantiles.maximum
    if is_equal_within_rounding(minimum, maximum):
        return ColumnScale(minimum, minimum, center=minimum)
    if column_quantiles.n_distinct == 2:
        return ColumnScale(minimum, maximum, center=minimum, scale=maximum - minimum)
    if is_equal_within_rounding(column_quantiles.low, column_quantiles.high):
        max_deviation = max(
            column_quantiles.low - column_quantiles.median_below,
            column_quantiles.median_above - column_quantiles.low,
        )
        return ColumnScale(
            column_quantiles.median_below,
            column_quantiles.median_above,
            center=column_quantiles.low,
            scale=max_deviation,
        )
    return ColumnScale()
