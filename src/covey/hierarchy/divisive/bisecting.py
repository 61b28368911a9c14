"""Splitting the cluster with the largest sum of squared errors (SSE) by two-means.

A cluster's split depends only on its rows and the seed. So the first splits, which are all that a
flat clustering needs, equal the top of the full tree.
"""

import heapq

import numpy as np

from covey.hierarchy.agglomerative.merges import MergeList
from covey.hierarchy.divisive.splits import (
    WORK_PER_CALL,
    PositionRange,
    SplitState,
    record_split,
    split_equal_rows,
)
from covey.hierarchy.divisive.two_means import (
    TwoMeansWorkspace,
    bisect_cluster,
    compute_sse,
    get_side_sse,
)
from covey.runtime.arrays import Array, FloatArray, IntArray, as_read_only
from covey.runtime.blas import limit_blas_threads
from covey.runtime.jit import kernel
from covey.runtime.threads import get_thread_count, parallel_map

_SSE, _VALUE_WEIGHT = range(2)
_PASSES_PER_SPLIT = 16
_MIN_PARALLEL_ELEMENTS = 1 << 14


class BisectingSplitter:
    """Bisects `row_indices` of a C-ordered float64 table. A cluster's height is its SSE."""

    def __init__(
        self, values: FloatArray, weights: FloatArray | None, row_indices: IntArray, seed: int
    ) -> None:
        self._values_and_weights = (
            as_read_only(values),
            as_read_only(np.empty(0) if weights is None else weights),
        )
        self._seed, self._splits = seed, SplitState.from_rows(row_indices)
        self._sides, self._row_buffer = (
            np.empty(len(row_indices), np.uint8),
            np.empty(len(row_indices), np.int64),
        )
        self._cluster_stats = np.empty(
            (len(row_indices), 2)
        )  # of the cluster that starts at each position
        self._cluster_stats[0] = _compute_initial_sse(
            TwoMeansWorkspace.from_values(*self._values_and_weights),
            self._splits.row_indices,
            self._sides,
        )

    @property
    def total_sse(self) -> float:
        """The SSE of all rows. Valid only before the first split."""
        return float(self._cluster_stats[0, _SSE])

    @limit_blas_threads()
    def compute_merges(self) -> MergeList:
        """Split down to single rows."""
        budget = WORK_PER_CALL // (_PASSES_PER_SPLIT * (self._values_and_weights[0].shape[1] + 16))
        self._splits.split_all(lambda position_range: self._split_range(position_range, budget))
        return self._splits.to_merges()

    @limit_blas_threads()
    def split_into_clusters(self, n_clusters: int) -> tuple[IntArray, IntArray]:
        """Return the rows sorted by cluster, and the starts of at most `n_clusters` clusters."""
        cluster_stats, n_threads = self._cluster_stats, get_thread_count()
        heap = [(-self.total_sse, -len(cluster_stats), 0)]  # Ties as in `SplitState.to_merges`.
        children: dict[PositionRange, list[tuple[float, int, int]]] = {}

        def split_cluster(position_range: PositionRange) -> None:
            self._split_range(position_range, 1)
            middle = int(self._splits.stops[position_range[0]])
            child_ranges = (position_range[0], middle), (middle, position_range[1])
            children[position_range] = [
                (-cluster_stats[start, _SSE], start - stop, -start) for start, stop in child_ranges
            ]

        while len(heap) < n_clusters and heap[0][0] < 0:
            # Idle threads speculatively split the clusters that are likely to be next.
            next_clusters = heapq.nsmallest(min(2 * n_threads, n_clusters - len(heap)), heap)
            ranges = [
                (-start, -start - negative_size)
                for negative_sse, negative_size, start in next_clusters
                if negative_sse < 0
            ]
            if ranges[0] not in children:
                if (ranges[0][1] - ranges[0][0]) * self._values_and_weights[0].shape[
                    1
                ] < _MIN_PARALLEL_ELEMENTS:
                    split_cluster(ranges[0])
                else:
                    parallel_map(
                        split_cluster,
                        [
                            position_range
                            for position_range in ranges
                            if position_range not in children
                        ],
                    )
            heapq.heappop(heap)
            for child in children.pop(ranges[0]):
                heapq.heappush(heap, child)
        return self._splits.row_indices, np.sort([-start for _, _, start in heap])

    def _split_range(self, position_range: PositionRange, budget: int) -> int:
        """Bisect the clusters in `position_range` until their row counts sum to `budget`.

        Return the first unfinished position.
        """
        workspace, scratch = (
            TwoMeansWorkspace.from_values(*self._values_and_weights),
            (self._sides, self._row_buffer),
        )
        return _bisect_range(
            workspace,
            self._splits,
            self._cluster_stats,
            *scratch,
            self._seed,
            *position_range,
            budget,
        )


@kernel
def _compute_initial_sse(
    workspace: TwoMeansWorkspace, row_indices: IntArray, sides: Array
) -> tuple[float, float]:
    """Return the rows' SSE and the total weight of their present values. `sides` is scratch."""
    return compute_sse(workspace, row_indices, sides)


@kernel
def _bisect_range(
    workspace: TwoMeansWorkspace,
    splits: SplitState,
    cluster_stats: FloatArray,
    sides: Array,
    row_buffer: IntArray,
    seed: int,
    start: int,
    end: int,
    budget: int,
) -> int:
    """Split the clusters in start:end until their row counts sum to `budget`.

    Update `splits` and `cluster_stats`, and return the first unfinished position.
    """
    while start < end and budget > 0:
        stop, sse = splits.stops[start], cluster_stats[start, _SSE]
        budget -= stop - start
        if stop - start == 1 or sse <= 0:
            split_equal_rows(splits, start, stop)
            start = stop
            continue
        row_indices, cluster_sides = splits.row_indices[start:stop], sides[start:stop]
        variance = sse / cluster_stats[start, _VALUE_WEIGHT]
        was_bisected = len(row_indices) > 2 and bisect_cluster(
            workspace, row_indices, variance, seed, cluster_sides
        )
        middle = (
            start + _partition_rows(row_indices, cluster_sides, row_buffer[start:])
            if was_bisected
            else stop - 1
        )
        for side, first in enumerate((start, middle)):
            cluster_stats[first, _SSE], cluster_stats[first, _VALUE_WEIGHT] = get_side_sse(
                workspace, side
            )
        for first, last in ((start, middle), (middle, stop)):
            if not was_bisected or np.isnan(cluster_stats[first, _SSE]):
                stats = compute_sse(workspace, splits.row_indices[first:last], sides[first:last])
                cluster_stats[first, _SSE], cluster_stats[first, _VALUE_WEIGHT] = stats
            cluster_stats[first, _SSE] = min(
                cluster_stats[first, _SSE], sse
            )  # guards against rounding
        record_split(splits, start, middle, stop, sse)
    return start


@kernel(inner=True)
def _partition_rows(row_indices: IntArray, sides: Array, row_buffer: IntArray) -> int:
    """Stably partition `row_indices` by `sides`, and return the row count of side 0."""
    n_first = n_second = 0
    for position in range(len(row_indices)):
        row_indices[n_first] = row_buffer[n_second] = row_indices[position]
        n_first, n_second = n_first + 1 - sides[position], n_second + sides[position]
    for position in range(n_second):
        row_indices[n_first + position] = row_buffer[position]
    return n_first
