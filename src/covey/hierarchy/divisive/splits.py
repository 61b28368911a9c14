"""State shared by the divisive methods: clusters as ranges of one permutation of the rows.

A split reorders a range so that each child is also a range. No two splits have the same position,
so arrays indexed by position store the full tree, and threads can process disjoint ranges.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from covey.hierarchy.agglomerative.merges import MergeList
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.threads import parallel_map

WORK_PER_CALL = 1 << 26  # in elements read: some tens of milliseconds

PositionRange = tuple[int, int]


class SplitState(NamedTuple):
    row_indices: IntArray  # the row at each position
    stops: IntArray  # the end of the cluster that currently starts at each position
    # The range and height of the split whose second child starts at each position:
    split_ranges: IntArray  # (n_rows, 2)
    heights: FloatArray

    @classmethod
    def from_rows(cls, row_indices: IntArray) -> SplitState:
        """Start with one cluster. `row_indices` will be reordered in place."""
        n_rows = len(row_indices)
        stops, ranges = np.zeros(n_rows, np.int64), np.zeros((n_rows, 2), np.int64)
        stops[0] = n_rows
        return cls(row_indices.astype(np.int64, copy=False), stops, ranges, np.zeros(n_rows))

    def to_merges(self) -> MergeList:
        """Return the finished splits by height, then size, then position."""
        sizes = self.split_ranges[1:, 1] - self.split_ranges[1:, 0]
        order = np.lexsort((sizes, self.heights[1:]))
        return MergeList(
            self.row_indices[order], self.row_indices[order + 1], self.heights[order + 1]
        )

    def split_all(self, split_range: Callable[[PositionRange], int]) -> None:
        """Split down to single rows.

        `split_range` does a bounded amount of work on a cluster and its descendants, from left to
        right, and returns the position before which all clusters are single rows.
        """
        clusters = [(0, len(self.row_indices))]
        while clusters:
            finished_positions, ranges, clusters = parallel_map(split_range, clusters), clusters, []
            for start, (_, stop) in zip(finished_positions, ranges, strict=True):
                while start < stop:
                    end = int(self.stops[start])
                    if end - start > 1:
                        clusters.append((start, end))
                    start = end
            clusters.sort(key=lambda position_range: position_range[0] - position_range[1])


@kernel(inner=True)
def record_split(splits: SplitState, start: int, middle: int, stop: int, height: float) -> None:
    """Record in `splits` that the cluster start:stop splits at `middle`, at `height`."""
    splits.stops[start], splits.stops[middle] = middle, stop
    splits.split_ranges[middle, 0], splits.split_ranges[middle, 1] = start, stop
    splits.heights[middle] = height


@kernel(inner=True)
def split_equal_rows(splits: SplitState, start: int, stop: int) -> None:
    """Record splits at height 0 that divide start:stop into single rows, from the last."""
    for middle in range(stop - 1, start, -1):
        record_split(splits, start, middle, middle + 1, 0.0)
