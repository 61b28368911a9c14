"""Lists of merges, and their conversion to SciPy's linkage matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey.numerics.gather import take_rows
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import prefetch

_PREFETCH_DISTANCE = 12


class MergeList(NamedTuple):
    """Merges of two clusters, each identified by any of its rows. Children precede parents."""

    first: IntArray
    second: IntArray
    heights: FloatArray

    @classmethod
    def allocate(cls, count: int) -> MergeList:
        return cls(np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count))

    @classmethod
    def from_parts(cls, parts: Sequence[MergeList]) -> MergeList:
        """Concatenate the merge lists `parts`, in order."""
        return cls(*map(np.concatenate, zip(cls.allocate(0), *parts, strict=True)))

    def take_first(self, count: int) -> MergeList:
        return MergeList(self.first[:count], self.second[:count], self.heights[:count])

    def drop_first(self, count: int) -> MergeList:
        return MergeList(self.first[count:], self.second[count:], self.heights[count:])

    def remap_rows(self, row_indices: IntArray) -> MergeList:
        """Return the merges with each row i replaced by `row_indices[i]`."""
        return MergeList(row_indices[self.first], row_indices[self.second], self.heights)

    def sort_by_height(self) -> MergeList:
        """Sort by height. Ties keep their order, so that children stay before their parents."""
        order = self.heights.argsort(stable=True)
        return MergeList(*(take_rows(column, order) for column in self))


def build_linkage_matrix(merges: MergeList, representatives: IntArray | None = None) -> FloatArray:
    """Return the (n_rows - 1, 4) linkage matrix of `merges`, in their order.

    Duplicate and zero-weight rows are absent from `merges`. `representatives` maps each row to the
    row that represents it, or to itself. An absent row first joins its representative at height 0.
    """
    if representatives is not None:
        represented_rows = np.flatnonzero(representatives != np.arange(len(representatives)))
        merges = MergeList.from_parts(
            [
                MergeList(
                    representatives[represented_rows],
                    represented_rows,
                    np.zeros(len(represented_rows)),
                ),
                merges,
            ]
        )
    n_merges = len(merges.heights)
    matrix = np.empty((n_merges, 4))
    matrix[:, 2] = merges.heights
    _assign_cluster_ids(
        np.ascontiguousarray(merges.first, np.int64),
        np.ascontiguousarray(merges.second, np.int64),
        np.empty((n_merges + 1, 2), np.int32),
        matrix,
    )
    return matrix


@kernel(inner="inline")
def _find_root(union_find: IntArray, row: int) -> int:
    """Return the root of `row`, and make it the direct parent of `row` in `union_find`."""
    root = row
    while union_find[root, 0] >= 0:
        root = union_find[root, 0]
    if root != row:
        union_find[row, 0] = root
    return root


@kernel
def _assign_cluster_ids(
    first: IntArray, second: IntArray, union_find: IntArray, matrix: FloatArray
) -> None:
    """Write the cluster ids and sizes of `matrix`, by union-find.

    `union_find[row]` contains the parent or, for a root, the negated size and the cluster id.
    """
    n_rows = len(union_find)
    for row in range(n_rows):
        union_find[row, 0] = -1
        union_find[row, 1] = row
    for step in range(n_rows - 1):
        # In height order the accesses are random, so prefetch the rows and then their parents.
        if step + 2 * _PREFETCH_DISTANCE < n_rows - 1:
            for rows in (first, second):
                prefetch(union_find, 2 * rows[step + 2 * _PREFETCH_DISTANCE])
                prefetch(union_find, 2 * union_find[rows[step + _PREFETCH_DISTANCE], 0])
        large_root, small_root = (
            _find_root(union_find, first[step]),
            _find_root(union_find, second[step]),
        )
        if union_find[large_root, 0] > union_find[small_root, 0]:
            large_root, small_root = small_root, large_root
        side = 1 if union_find[large_root, 1] > union_find[small_root, 1] else 0
        matrix[step, side] = union_find[large_root, 1]
        matrix[step, 1 - side] = union_find[small_root, 1]
        union_find[large_root, 0] += union_find[small_root, 0]
        union_find[large_root, 1] = n_rows + step
        union_find[small_root, 0] = large_root
        matrix[step, 3] = -union_find[large_root, 0]


def sort_monotonic_merges(merges: MergeList, n_rows: int) -> MergeList:
    """Sort by height `merges` in which `first` also identifies the merged cluster.

    Rounding can put a parent slightly below its child, so it is first raised to the child's height.
    """
    _enforce_monotonic_heights(*merges, np.zeros(n_rows))
    return merges.sort_by_height()


@kernel
def _enforce_monotonic_heights(
    first: IntArray, second: IntArray, heights: FloatArray, cluster_heights: FloatArray
) -> None:
    """Raise each of `heights`, in place, to its children's. `cluster_heights` starts at zero."""
    for step in range(len(heights)):
        heights[step] = max(
            heights[step], cluster_heights[first[step]], cluster_heights[second[step]]
        )
        cluster_heights[first[step]] = heights[step]
