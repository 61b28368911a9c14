"""Optimal leaf ordering: the order that minimizes the sum of distances between adjacent leaves.

This is the cubic dynamic program of Bar-Joseph et al. (2003). With rows numbered by position,
`path_lengths[u, w]` is the shortest path from u to w through all leaves under their lowest common
ancestor. The endpoints lie in different children, so each merge is a few min-plus block products.
"""

from functools import partial

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.dispatch import DistanceSource, fill_row
from covey.hierarchy.tree.layout import TreeLayout, compute_tree_layout
from covey.hierarchy.tree.min_plus import StridedSubmatrix, multiply_min_plus
from covey.runtime.arrays import BoolArray, FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.memory import require_memory
from covey.runtime.simd.vector import LANES
from covey.runtime.threads import parallel_map

# A node's children span START:FIRST_STOP and SECOND_START:STOP. For a leaf, both are the leaf.
START, FIRST_STOP, SECOND_START, STOP = range(4)
_DISTANCE_PHASE, _CROSS_PHASE, _FINAL_PHASE = range(3)
_ROWS_PER_TASK = 64
_WORK_PER_CALL = 1 << 22


def reorder_optimally(matrix: FloatArray, distances: DistanceProvider) -> FloatArray:
    """Return a copy of the linkage `matrix` with children swapped into the optimal leaf order.

    Callers should call `check_leaf_order_memory` before any expensive work.
    """
    reordered = np.array(matrix)
    if len(matrix) > 1:
        is_swapped = _find_optimal_swaps(compute_tree_layout(matrix), distances)
        reordered[is_swapped, :2] = reordered[is_swapped, 1::-1]
    return reordered


def check_leaf_order_memory(n_rows: int) -> None:
    """Raise MemoryError if the optimal ordering of `n_rows` leaves does not fit in memory."""
    require_memory(
        10 * n_rows**2,
        f"The optimal leaf order of {n_rows:,} rows",
        "Tree.leaf_order() without distances returns the unoptimized order.",
    )


def _find_optimal_swaps(layout: TreeLayout, distances: DistanceProvider) -> BoolArray:
    """Return for each merge whether the optimal order swaps its children."""
    n_rows = len(layout.order)
    # The smaller child comes first, so that vectors run along the larger.
    is_larger_first = np.less(*layout.counts[layout.children].T[::-1])
    merges = np.where(is_larger_first[:, None], layout.children[:, ::-1], layout.children)[:-1]
    smaller, larger = layout.counts[merges].T
    stride = (n_rows + 7) // 16 * 16 + 8  # An odd number of cache lines avoids cache conflicts.
    n_scratch = int((smaller * larger).max()) + LANES
    source = distances.take(layout.order).source
    child_ranges = _compute_child_ranges(layout)
    path_lengths, scratch = np.zeros(n_rows * stride + LANES), np.zeros(n_scratch)
    compute_paths = partial(
        _compute_path_lengths, source, child_ranges, path_lengths, stride, scratch
    )

    work = smaller * larger * (smaller + larger + 64)
    is_large = (work > _WORK_PER_CALL) & (smaller > _ROWS_PER_TASK)
    call_indices = np.cumsum(work) // _WORK_PER_CALL
    starts = np.flatnonzero(
        is_large | np.diff(call_indices, prepend=-1).astype(bool) | np.roll(is_large, 1)
    )
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(merges)], strict=True):
        if not is_large[start]:
            compute_paths(merges[start:stop], _DISTANCE_PHASE, _FINAL_PHASE, n_rows, 0)
            continue
        for phase in (_DISTANCE_PHASE, _CROSS_PHASE, _FINAL_PHASE):
            compute_row_range = partial(
                compute_paths, merges[start:stop], phase, phase, _ROWS_PER_TASK
            )
            parallel_map(compute_row_range, range(0, smaller[start], _ROWS_PER_TASK))

    path_matrix = path_lengths[:-LANES].reshape(n_rows, stride)
    endpoints = np.empty((2 * n_rows - 1, 2), np.int64)
    endpoints[-1] = _find_optimal_endpoints(source, child_ranges[layout.children[-1]], path_matrix)
    is_swapped = np.empty(n_rows - 1, bool)
    _backtrack_swaps(
        source, child_ranges, layout.children, path_matrix, endpoints, np.empty(n_rows), is_swapped
    )
    return is_swapped


def _compute_child_ranges(layout: TreeLayout) -> IntArray:
    """Return (n_nodes, 4): the start and stop leaf positions of each node's two children."""
    n_rows, stops, middles = (
        len(layout.order),
        layout.starts + layout.counts,
        layout.split_positions,
    )
    child_ranges = np.column_stack([layout.starts, stops, layout.starts, stops])
    child_ranges[n_rows:, FIRST_STOP] = child_ranges[n_rows:, SECOND_START] = middles
    return child_ranges


def _find_optimal_endpoints(
    source: DistanceSource, children: IntArray, path_lengths: FloatArray
) -> tuple[int, int]:
    """Return the endpoints of the full order. They are unconstrained, so need no product."""
    lengths = np.empty(len(path_lengths))
    for start, first_stop, second_start, stop in children:
        block = path_lengths[start:first_stop, second_start:stop]
        lengths[start:first_stop], lengths[second_start:stop] = block.min(axis=1), block.min(axis=0)
    (start, stop), (other_start, other_stop) = children[:, [START, STOP]]
    ranges = start, stop, other_start, other_stop
    link = _find_optimal_link(source, lengths, lengths, *ranges, np.empty(len(path_lengths)))
    endpoints = []
    for inner_leaf, child_ranges in zip(link, children, strict=True):
        start, stop = _get_sibling_range(child_ranges, inner_leaf)
        endpoints.append(int(start + path_lengths[inner_leaf, start:stop].argmin()))
    return endpoints[0], endpoints[1]


@kernel(inner=True)
def _get_sibling_range(child_ranges: IntArray, position: int) -> tuple[int, int]:
    """Return the (start, stop) of the child of a node that does not contain `position`.

    For a leaf, this is the leaf's own range.
    """
    if position < child_ranges[FIRST_STOP]:
        return child_ranges[SECOND_START], child_ranges[STOP]
    return child_ranges[START], child_ranges[FIRST_STOP]


@kernel
def _compute_path_lengths(
    source: DistanceSource,
    child_ranges: IntArray,
    path_lengths: FloatArray,
    stride: int,
    scratch: FloatArray,
    merges: IntArray,
    first_phase: int,
    last_phase: int,
    height: int,
    row_offset: int,
) -> None:
    """Write `path_lengths` between each merge's children, for `height` rows of the first child.

    A phase reads all rows of the previous phase. _DISTANCE_PHASE writes distances to
    `path_lengths`. _CROSS_PHASE writes to `scratch` the shortest paths through the first child to
    each row of the second. _FINAL_PHASE extends those through the second child.
    """
    for merge in range(len(merges)):
        first_child, second_child = child_ranges[merges[merge, 0]], child_ranges[merges[merge, 1]]
        row_start = first_child[START] + row_offset
        row_stop, column_start, width = (
            min(row_start + height, first_child[STOP]),
            second_child[START],
            second_child[STOP] - second_child[START],
        )
        if first_phase == _DISTANCE_PHASE:
            for row in range(row_start, row_stop):
                fill_row(
                    source,
                    row,
                    source,
                    column_start,
                    second_child[STOP],
                    path_lengths[row * stride + column_start :],
                )
        if first_phase <= _CROSS_PHASE <= last_phase:
            first = row_start
            while first < row_stop:
                last = (
                    min(row_stop, first_child[FIRST_STOP])
                    if first < first_child[FIRST_STOP]
                    else row_stop
                )
                start, stop = _get_sibling_range(first_child, first)
                child_paths = StridedSubmatrix(path_lengths, first * stride + start, stride)
                link_distances = StridedSubmatrix(
                    path_lengths, start * stride + column_start, stride
                )
                partial_paths = StridedSubmatrix(
                    scratch, (first - first_child[START]) * width, width
                )
                multiply_min_plus(
                    child_paths, link_distances, partial_paths, last - first, stop - start, width
                )
                first = last
        if last_phase == _FINAL_PHASE:
            for first, last in (
                (column_start, second_child[FIRST_STOP]),
                (second_child[SECOND_START], second_child[STOP]),
            ):
                start, stop = _get_sibling_range(second_child, first)
                partial_paths = StridedSubmatrix(
                    scratch, row_offset * width + start - column_start, width
                )
                child_paths = StridedSubmatrix(path_lengths, start * stride + first, stride)
                full_paths = StridedSubmatrix(path_lengths, row_start * stride + first, stride)
                multiply_min_plus(
                    partial_paths,
                    child_paths,
                    full_paths,
                    row_stop - row_start,
                    stop - start,
                    last - first,
                )
            for column in range(column_start, second_child[STOP]):
                for row in range(row_start, row_stop):
                    path_lengths[column * stride + row] = path_lengths[row * stride + column]


@kernel
def _find_optimal_link(
    source: DistanceSource,
    first_lengths: FloatArray,
    second_lengths: FloatArray,
    start: int,
    stop: int,
    other_start: int,
    other_stop: int,
    scratch: FloatArray,
) -> tuple[int, int]:
    """Return the (m, k) that minimizes first_lengths[m] + distance(m, k) + second_lengths[k]."""
    min_length, link = np.inf, (start, other_start)
    for row in range(start, stop):
        fill_row(source, row, source, other_start, other_stop, scratch)
        for other in range(other_start, other_stop):
            length = first_lengths[row] + scratch[other - other_start] + second_lengths[other]
            if length < min_length:
                min_length, link = length, (row, other)
    return link


@kernel
def _backtrack_swaps(
    source: DistanceSource,
    child_ranges: IntArray,
    children: IntArray,
    path_lengths: FloatArray,
    endpoints: IntArray,
    scratch: FloatArray,
    is_swapped: BoolArray,
) -> None:
    """From the root's `endpoints`, write those of every node, and `is_swapped` for every merge."""
    n_rows = len(path_lengths)
    for merge in range(n_rows - 2, -1, -1):
        head, tail = endpoints[n_rows + merge, 0], endpoints[n_rows + merge, 1]
        is_swapped[merge] = head > tail
        side = 1 if head > tail else 0
        first, second = children[merge, side], children[merge, 1 - side]
        start, stop = _get_sibling_range(child_ranges[first], head)
        other_start, other_stop = _get_sibling_range(child_ranges[second], tail)
        endpoints[first, 0], endpoints[second, 1] = head, tail
        endpoints[first, 1], endpoints[second, 0] = _find_optimal_link(
            source,
            path_lengths[head],
            path_lengths[tail],
            start,
            stop,
            other_start,
            other_stop,
            scratch,
        )
