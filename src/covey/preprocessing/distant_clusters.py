"""Detection of tight clusters of values that a density gap separates from the rest of a column.

A histogram locates the gaps and a pass counts the distinct values between them, so memory is
bounded and the result depends on neither the row order nor the partitioning.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from covey.preprocessing.histogram import ValueBins
from covey.runtime.arrays import BoolArray, FloatArray
from covey.table.partitioned import AnyTable
from covey.table.schema import ColumnSchema, Kind, Schema
from covey.table.table import Table

MIN_CLUSTER_ROWS = 5

_UNIT_BIN_EDGES = np.sinh(np.arange(-1000, 1001) * 0.025)  # Each bin is 2.5% wider than the last.
_MIN_GAP = 1.0  # in winsorized standard deviations
_MAX_WIDTH_FACTOR = 5.0  # times sqrt(2 ln n): the range of n values with 3 times that std
_TIGHT_GAP_RATIO = 10.0  # A cluster whose gap is this many times its width may be of any width.
_MIN_EVIDENCE = 11.0
_MAX_COUNTED_VALUES = 64
_MIN_GRID_VALUES, _MIN_GRID_GAP_STEPS = 3, 5
_MAX_WEIGHT_FRACTION = 0.3  # A larger cluster cannot make a column skewed.
_TAIL_QUANTILES = np.array([0.015, 0.1, 0.9, 0.985])  # The outer two lie inside the clipped 1%.
# For a Gaussian, each of these ratios is reached at 5.9 standard deviations.
_OUTER_TAIL_RATIO, _CENTRAL_RANGE_RATIO = 5.2, 1.8


class WinsorizedStats(NamedTuple):
    """The mean and standard deviation of a winsorized column, after `apply_log`."""

    column: str
    center: float
    std: float
    log_shift: float | None = None

    def apply_log(self, values: FloatArray) -> FloatArray:
        """Return log(max(values, 0) + log_shift), or `values` if `log_shift` is None."""
        return values if self.log_shift is None else np.log(np.maximum(values, 0) + self.log_shift)


class DistantCluster(NamedTuple):
    column: str
    low: float
    high: float
    inner_neighbor: float  # the nearest value on the side of the center
    evidence: float = 0.0  # about -ln of the probability of so tight a cluster in a smooth tail


class _ClusterCandidate(NamedTuple):
    cluster: DistantCluster
    width: float  # This and `gap` are in winsorized standard deviations.
    gap: float  # to the nearest value on either side
    outlier_bin_count: int  # other occupied bins that gaps separate from the main segment

    def compute_evidence(self, value_count: int) -> float:
        """Return the evidence that `value_count` values form a cluster; 0 if too few or wide.

        In an exponential tail, n values span 1 / r of their gap with odds near (e r)^(1 - n).
        """
        if value_count < MIN_CLUSTER_ROWS:
            return 0.0
        max_width = _MAX_WIDTH_FACTOR * math.sqrt(2 * math.log(value_count))
        if not 0 < self.width <= max(max_width, self.gap / _TIGHT_GAP_RATIO):
            return 0.0
        evidence = (value_count - 1) * (1 + math.log(self.gap / self.width))
        return evidence - math.log1p(self.outlier_bin_count)  # Some outliers clump by chance.


class _ClusterValues(NamedTuple):
    distinct_values: FloatArray  # the lowest _MAX_COUNTED_VALUES
    row_count: int


def has_long_tail(
    sorted_values: FloatArray, weights: FloatArray | None, minimum: float, maximum: float
) -> bool:
    """Return whether `minimum` or `maximum` is extreme enough to search for distant clusters."""
    if weights is None:
        indices = (_TAIL_QUANTILES * len(sorted_values)).astype(np.intp)
    else:
        cumulative_weights = weights.cumsum()
        indices = cumulative_weights.searchsorted(_TAIL_QUANTILES * cumulative_weights[-1])
    outer_low, low, high, outer_high = sorted_values[indices].tolist()
    return any(
        tail > min(_OUTER_TAIL_RATIO * inner_tail, _CENTRAL_RANGE_RATIO * (high - low))
        for tail, inner_tail in (
            (maximum - high, outer_high - high),
            (low - minimum, low - outer_low),
        )
    )


@np.errstate(over="ignore")
def make_bin_edges(origin: float, scale: float) -> FloatArray:
    """Return edges that are linear within `scale` of `origin` and geometric beyond."""
    edges = origin + scale * _UNIT_BIN_EDGES
    return edges[np.isfinite(edges)]


def find_distant_clusters(
    table: AnyTable, column_stats: Sequence[WinsorizedStats], histograms: Sequence[ValueBins]
) -> list[list[DistantCluster]]:
    """Return the distant clusters of each column, given its histogram over `make_bin_edges`."""
    candidates = [
        _find_candidates(stats, histogram, is_weighted=table.is_weighted)
        for stats, histogram in zip(column_stats, histograms, strict=True)
    ]
    clusters = [
        candidate.cluster for column_candidates in candidates for candidate in column_candidates
    ]
    if not clusters:
        return [[] for _ in column_stats]
    all_cluster_values = table.reduce(
        partial(_read_cluster_values, clusters), _merge_cluster_values
    )
    cluster_values = dict(zip(clusters, all_cluster_values, strict=True))
    return [_select_clusters(column_candidates, cluster_values) for column_candidates in candidates]


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _find_candidates(
    stats: WinsorizedStats, histogram: ValueBins, *, is_weighted: bool
) -> list[_ClusterCandidate]:
    """Return the single-linkage clusters of the bins that would pass if no value were repeated."""
    bins = histogram.select_bins(histogram.weights > 0)
    lower_edges, upper_edges = (
        (stats.apply_log(ends) - stats.center) / stats.std for ends in bins[:2]
    )
    gaps = np.r_[
        np.inf, lower_edges[1:] - upper_edges[:-1], np.inf
    ]  # before each bin, and after the last
    segments = (gaps[:-1] >= _MIN_GAP).cumsum()
    is_outlier = segments != np.bincount(segments, bins.weights).argmax()
    max_weight = _MAX_WEIGHT_FRACTION * bins.weights.sum()
    candidates = []
    ranges = [(0, len(lower_edges))]
    while ranges:
        start, stop = ranges.pop()
        if stop - start > 1:
            split = start + 1 + int(gaps[start + 1 : stop].argmax())
            if gaps[split] >= _MIN_GAP:
                ranges += [(start, split), (split, stop)]
        weight = float(bins.weights[start:stop].sum())
        if weight > max_weight:
            continue
        if lower_edges[start] > 0 and start > 0:
            neighbor = bins.maximums[start - 1]
        elif upper_edges[stop - 1] < 0 and stop < len(lower_edges):
            neighbor = bins.minimums[stop]
        else:
            continue
        ends = map(float, (bins.minimums[start], bins.maximums[stop - 1], neighbor))
        width, gap = (
            float(upper_edges[stop - 1] - lower_edges[start]),
            float(min(gaps[start], gaps[stop])),
        )
        outlier_bin_count = int(is_outlier[:start].sum() + is_outlier[stop:].sum())
        candidate = _ClusterCandidate(
            DistantCluster(stats.column, *ends), width, gap, outlier_bin_count
        )
        max_count = _MAX_COUNTED_VALUES if is_weighted else min(int(weight), _MAX_COUNTED_VALUES)
        if candidate.compute_evidence(max_count) >= _MIN_EVIDENCE:
            candidates.append(candidate)
    return candidates


def get_member_mask(cluster: DistantCluster, table: Table) -> BoolArray:
    """Return a mask of the rows of positive weight that belong to `cluster`."""
    values = _read_values(cluster, table)
    is_member = (values >= cluster.low) & (values <= cluster.high)
    return is_member if table.weights is None else is_member & (table.weights > 0)


def _read_values(cluster: DistantCluster, table: Table) -> FloatArray:
    """Return the whole column of `table` that `cluster` is in, as float64."""
    (values,), _ = Schema((ColumnSchema(cluster.column, Kind.NUMERIC),)).encode_columns(table)
    return np.asarray(values, np.float64)


def _read_cluster_values(clusters: Sequence[DistantCluster], table: Table) -> list[_ClusterValues]:
    """Return the lowest distinct values and the row count of each of `clusters` in `table`."""

    def read_cluster(cluster: DistantCluster) -> _ClusterValues:
        members = _read_values(cluster, table)[get_member_mask(cluster, table)]
        return _ClusterValues(np.unique(members)[:_MAX_COUNTED_VALUES], len(members))

    return table.map_columns(read_cluster, clusters)


def _merge_cluster_values(
    left: list[_ClusterValues], right: list[_ClusterValues]
) -> list[_ClusterValues]:
    """Return each cluster's lowest distinct values from both lists, and its summed row count."""
    return [
        _ClusterValues(
            np.union1d(a.distinct_values, b.distinct_values)[:_MAX_COUNTED_VALUES],
            a.row_count + b.row_count,
        )
        for a, b in zip(left, right, strict=True)
    ]


def _count_independent_values(cluster: DistantCluster, cluster_values: _ClusterValues) -> int:
    """Return the cluster's distinct value count, or its capped row count if values lie on a grid.

    A repeated value counts once, since it may be a code or a ceiling, unless it is due to rounding.
    """
    steps = np.diff(cluster_values.distinct_values)
    gap = max(cluster.low - cluster.inner_neighbor, cluster.inner_neighbor - cluster.high)
    is_grid = (
        len(steps) + 1 >= _MIN_GRID_VALUES
        and np.median(steps) < 1.01 * steps.min()
        and gap >= _MIN_GRID_GAP_STEPS * steps.min()
    )
    return min(cluster_values.row_count, _MAX_COUNTED_VALUES) if is_grid else len(steps) + 1


def _select_clusters(
    candidates: list[_ClusterCandidate], cluster_values: dict[DistantCluster, _ClusterValues]
) -> list[DistantCluster]:
    """Return the candidates with enough evidence that contain no other such candidate."""
    clusters: list[DistantCluster] = []
    for candidate in reversed(candidates):  # Each precedes those that it contains.
        cluster = candidate.cluster
        evidence = candidate.compute_evidence(
            _count_independent_values(cluster, cluster_values[cluster])
        )
        contains_cluster = any(cluster.low <= other.low <= cluster.high for other in clusters)
        if evidence >= _MIN_EVIDENCE and not contains_cluster:
            clusters.append(cluster._replace(evidence=evidence))
    return clusters
