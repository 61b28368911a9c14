"""Single linkage of precomputed distances by Prim's algorithm, which reads each distance once.

Joining each row to the previously added row, at the length of its own edge, gives the same clusters
as the minimum spanning tree (Müllner, 2011).
"""

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.precomputed import PrecomputedMatrix, get_condensed_offset
from covey.hierarchy.agglomerative.matrix import MAX_COSTS_WITHOUT_PREFETCH, find_minimum
from covey.hierarchy.agglomerative.merges import MergeList
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    get_lane_indices,
    load,
    prefetch_byte,
    splat,
    store,
    where,
)

# Each row of the state is one field of the rows that are not yet in the tree, in their order.
_IDS, _ROWS, _OFFSETS, _VALUE_INDICES = range(4)
_MAX_SMALL_ROWS = 2000
_SAMPLE_SIZE, _MAX_DUPLICATES, _MAX_NEW_MINIMUM_FRACTION = 32, 5, 0.05
_ELEMENTS_PER_CALL = 1 << 24
_PREFETCH_DISTANCE = 64


def should_use_prim(distances: DistanceProvider) -> bool:
    """Return whether Prim's algorithm is expected to be faster than Borůvka's.

    Neighbor lists read a large matrix faster, except in two cases. Duplicates of a row fill its
    list. Distances that decrease along the rows, as in a star with shortening arms, are each
    inserted into a list and then evicted.
    """
    n_rows = distances.n_rows
    if n_rows <= _MAX_SMALL_ROWS:
        return True
    sample = np.empty((_SAMPLE_SIZE, n_rows))
    row_indices = np.linspace(0, n_rows - 1, _SAMPLE_SIZE, dtype=np.int64)
    distances.take(row_indices).fill_distances(0, _SAMPLE_SIZE, 0, n_rows, sample, distances)
    if ((sample == 0).sum(axis=1) > _MAX_DUPLICATES).mean() > 0.5:
        return True
    later_distances = [
        sample[index, row_indices[index] + 1 :] for index in range(0, _SAMPLE_SIZE // 2, 4)
    ]
    n_new_minima = sum(
        np.count_nonzero(np.diff(np.minimum.accumulate(row_distances)))
        for row_distances in later_distances
    )
    return bool(n_new_minima > _MAX_NEW_MINIMUM_FRACTION * sum(map(len, later_distances)))


def merge_by_prim(precomputed: PrecomputedMatrix) -> MergeList:
    """Return the merges by ascending height. No distance may be NaN."""
    order, heights = compute_prim_order(precomputed)
    return MergeList(order[:-1], order[1:], heights).sort_by_height()


def compute_prim_order(precomputed: PrecomputedMatrix) -> tuple[IntArray, FloatArray]:
    """Return the rows in the order in which they join the tree, and the length of each new edge."""
    count = len(precomputed.row_indices)
    order, heights = np.empty(count, np.int64), np.empty(count - 1)
    state, min_distances = (
        np.zeros((4, count + _PREFETCH_DISTANCE), np.int64),
        np.empty(count + LANES),
    )
    steps_per_call = _ELEMENTS_PER_CALL // count + 1
    for step in range(0, count - 1, steps_per_call):
        _run_prim_steps(
            *precomputed[:4],
            state,
            min_distances,
            step,
            min(step + steps_per_call, count - 1),
            order,
            heights,
        )
    return order, heights


@kernel
def _run_prim_steps(
    values: FloatArray,
    n_rows: int,
    is_square: bool,
    row_indices: IntArray,
    state: IntArray,
    min_distances: FloatArray,
    first_step: int,
    stop: int,
    order: IntArray,
    heights: FloatArray,
) -> None:
    """Run steps first_step:stop, writing the added rows to `order` and edges to `heights`.

    Step 0 initializes `state` and `min_distances`, which persist between calls.
    """
    if not first_step:
        for row_id in range(len(min_distances)):
            min_distances[row_id] = np.inf
        for row_id, row in enumerate(row_indices):
            state[_IDS, row_id], state[_ROWS, row_id] = row_id, row
            state[_OFFSETS, row_id] = (
                row * n_rows if is_square else get_condensed_offset(n_rows, row)
            )
    zero = np.intp(0)
    added_position = find_minimum(min_distances, zero, None, zero, len(row_indices) - first_step)[1]
    for step in range(first_step, stop):
        n_remaining, order[step] = len(heights) - step, state[_IDS, added_position]
        row, offset = splat(state[_ROWS, added_position]), splat(state[_OFFSETS, added_position])
        for start in range(added_position & -LANES, n_remaining + 1, LANES):
            is_before = get_lane_indices() < splat(np.int32(added_position - start))
            store(
                min_distances,
                start,
                where(is_before, load(min_distances, start), load(min_distances, start + 1)),
            )
            for field in range(_VALUE_INDICES):
                field_values = state[field]
                store(
                    field_values,
                    start,
                    where(is_before, load(field_values, start), load(field_values, start + 1)),
                )
        for start in range(0, n_remaining, LANES):
            others = load(state[_ROWS], start)
            column_indices = load(state[_OFFSETS], start) + row
            is_in_row = splat(-1) < others if is_square else row < others
            store(state[_VALUE_INDICES], start, where(is_in_row, offset + others, column_indices))
        for position in range(n_remaining):
            if len(values) > MAX_COSTS_WITHOUT_PREFETCH:
                prefetch_byte(
                    values,
                    values.itemsize
                    * state[_VALUE_INDICES, np.uintp(position + _PREFETCH_DISTANCE)],
                )
            distance = values[np.uintp(state[_VALUE_INDICES, position])]
            min_distances[position] = (
                distance if distance < min_distances[position] else min_distances[position]
            )
        heights[step], added_position = find_minimum(min_distances, zero, None, zero, n_remaining)
    order[stop] = state[_IDS, added_position]
