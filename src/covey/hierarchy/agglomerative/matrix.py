"""Any linkage from a condensed matrix, merging one closest pair at a time.

This is Müllner's generic algorithm (2011). Each cluster has a lower bound on its cost to the
clusters with higher indices, which is made exact only when it is the global minimum.
"""

import math
from typing import Any

import numpy as np

from covey.distance.precomputed import get_condensed_offset
from covey.hierarchy.agglomerative.lance_williams import CENTROID, WARD, compute_merged_cost
from covey.hierarchy.agglomerative.merges import MergeList
from covey.neighbors.base import OVERFLOW_MESSAGE
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.memory import require_memory
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    count_trailing_zeros,
    get_lane_indices,
    load,
    load_partial,
    min_lanes,
    minimum,
    pack_mask,
    prefetch_byte,
    splat,
    store,
    store_partial,
    where,
)
from covey.runtime.threads import parallel_map

_ELEMENTS_PER_CALL = 1 << 22
# Large distances are scaled down only enough to allow for weights, so small ones do not underflow.
_LARGE_DISTANCE, _SCALE_IF_LARGE, _SCALE_IF_SMALL = 1e100, 2.0**180, 2.0**-600
MAX_COSTS_WITHOUT_PREFETCH, _PREFETCH_DISTANCE = 1 << 19, 96

# The state is packed into two arrays, as per-argument and allocation overhead matters on small
# inputs. A penalty is 0, or infinity once merged away. _ACTIVE lists the other clusters in order.
_BOUNDS, _SIZES, _PENALTIES, _COLUMN = range(4)
_ACTIVE, _NEIGHBORS, _OFFSETS = range(3)


def check_matrix_memory(n_clusters: int) -> None:
    """Raise MemoryError if a condensed float64 matrix of `n_clusters` does not fit in memory."""
    require_memory(
        4 * n_clusters * (n_clusters - 1),
        f"This linkage requires a matrix of distances between {n_clusters:,} clusters, which",
        "Single linkage needs no matrix with a native metric. Neither do Ward linkage and "
        "covey.KMeans, if X has no missing values.",
    )


def merge_condensed_matrix(costs: FloatArray, method: int, sizes: FloatArray) -> MergeList:
    """Return all merges of the condensed distance matrix `costs`, which is overwritten.

    The second cluster of each pair merges into the first.
    """
    n_rows = len(sizes)
    float_state, int_state = (
        np.zeros((4, n_rows + LANES)),
        np.zeros((3, n_rows + _PREFETCH_DISTANCE), np.int64),
    )
    first, second, heights = merges = MergeList.allocate(n_rows - 1)
    scale = 0.0

    def run_steps(new_rows: tuple[int, int], steps: tuple[int, int]) -> float:
        result = _run_merge_steps(
            costs,
            method,
            sizes,
            scale,
            float_state,
            int_state,
            *new_rows,
            *steps,
            first,
            second,
            heights,
        )
        if not result:
            raise ValueError(OVERFLOW_MESSAGE)
        return result

    rows_per_call = _ELEMENTS_PER_CALL // n_rows + 1
    if rows_per_call >= n_rows:
        run_steps((0, n_rows), (0, n_rows - 1))
        return merges
    scale = run_steps((0, 1), (0, 0))
    row_ranges = [
        (row_start, min(row_start + rows_per_call, n_rows))
        for row_start in range(1, n_rows, rows_per_call)
    ]
    parallel_map(lambda row_range: run_steps(row_range, (0, 0)), row_ranges)
    for step in range(0, n_rows - 1, rows_per_call):
        run_steps((0, 0), (step, min(step + rows_per_call, n_rows - 1)))
    return merges


@kernel(inner="inline")
def _load_with_penalties(
    values: FloatArray, offset: int, penalties: FloatArray | None, index: int, stop: int
) -> Vector:
    """Load LANES of `values` at `offset + index`, plus any `penalties` at `index`.

    With `penalties`, lanes from `stop` on do not read `values`.
    """
    if penalties is None:
        return load(values, offset + index)
    return load_partial(values, offset + index, stop - index) + load(penalties, index)


@kernel(inner="inline")
def find_minimum(
    values: FloatArray, offset: Any, penalties: FloatArray | None, start: Any, stop: int
) -> tuple[float, Any]:
    """Return the minimum of `values[offset + i] + penalties[i]` in start:stop, and its first i.

    If `penalties` is None, `values` must be padded with infinity to a multiple of LANES.
    """
    lane_minima, index = splat(np.inf), start
    while index < stop:
        lane_minima = minimum(
            _load_with_penalties(values, offset, penalties, index, stop), lane_minima
        )
        index += LANES
    value, match_mask = min_lanes(lane_minima), 0
    while not match_mask and start < stop:
        match_mask = pack_mask(
            _load_with_penalties(values, offset, penalties, start, stop) == splat(value)
        )
        start += LANES
    return value, start - LANES + count_trailing_zeros(match_mask | 1 << LANES)


@kernel(inner="inline")
def _choose_squaring_scale(costs: FloatArray, n_rows: int) -> float:
    """Return a divisor that keeps the squares of `costs` in range, judged from the first row."""
    max_distance = 0.0  # The first row's maximum is at least half of any other distance.
    for other in range(n_rows - 1):
        max_distance = costs[other] if costs[other] > max_distance else max_distance
    if max_distance > _LARGE_DISTANCE:
        return _SCALE_IF_LARGE
    return _SCALE_IF_SMALL if 0 < max_distance < 1 / _LARGE_DISTANCE else 1.0


@kernel(inner="inline")
def _square_row(costs: FloatArray, method: int, sizes: FloatArray, scale: float, row: int) -> None:
    """Convert the distances from `row` to later rows into the costs of a geometric linkage."""
    n_rows, size, inverse_scale = len(sizes), splat(sizes[row]), splat(1 / scale)
    offset = get_condensed_offset(n_rows, row)
    for other in range(row + 1, n_rows, LANES):
        cost = load_partial(costs, offset + other, n_rows - other) * inverse_scale
        cost *= cost
        if method == WARD:
            other_sizes = load_partial(sizes, other, n_rows - other)
            cost *= (size + size) * other_sizes / (size + other_sizes)
        store_partial(costs, offset + other, cost, n_rows - other)


@kernel(inner="inline")
def _merge_pair(
    costs: FloatArray,
    method: int,
    low: int,
    high: int,
    n_active: int,
    float_state: FloatArray,
    int_state: IntArray,
) -> None:
    """Merge cluster `high` into `low` < `high`, leaving `n_active` clusters."""
    width, n_rows = float_state.shape[1], float_state.shape[1] - LANES
    pair = float_state[_SIZES, low], float_state[_SIZES, high], float_state[_BOUNDS, low]
    float_state[_PENALTIES, high] = float_state[_BOUNDS, high] = np.inf

    # Costs from earlier clusters are in matrix columns, so each is a cache miss.
    position = 0
    while int_state[_ACTIVE, np.uintp(position)] < high:
        other = int_state[_ACTIVE, np.uintp(position)]
        if len(costs) > MAX_COSTS_WITHOUT_PREFETCH:
            prefetch_cluster = int_state[_ACTIVE, np.uintp(position + _PREFETCH_DISTANCE)]
            offset = int_state[_OFFSETS, np.uintp(prefetch_cluster)]
            prefetch_byte(costs, 8 * (offset + high))
            prefetch_byte(costs, 8 * (offset + (low if prefetch_cluster < low else high)))
        cluster = np.uintp(other)
        offset = int_state[_OFFSETS, cluster]
        float_state[_COLUMN, cluster] = cost_to_high = costs[np.uintp(offset + high)]
        if other < low:
            index, size = np.uintp(offset + low), float_state[_SIZES, cluster]
            costs[index] = cost = compute_merged_cost(
                method, costs[index], cost_to_high, size, pair
            )
            if cost <= float_state[_BOUNDS, cluster]:
                float_state[_BOUNDS, cluster], int_state[_NEIGHBORS, cluster] = cost, low
        position += 1
    while position < n_active:
        store(int_state[_ACTIVE], position, load(int_state[_ACTIVE], position + 1))
        position += LANES

    # Costs to later clusters are contiguous. Updating inactive ones is faster than skipping them.
    low_offset, high_offset, start = int_state[_OFFSETS, low], int_state[_OFFSETS, high], low + 1
    while start < n_rows:
        count, costs_to_high = n_rows - start, load(float_state, _COLUMN * width + start)
        if start + LANES > high:
            is_before = get_lane_indices() < splat(np.int32(high - start))
            costs_to_high = where(
                is_before, costs_to_high, load_partial(costs, high_offset + start, count)
            )
        costs_to_low = load_partial(costs, low_offset + start, count)
        sizes = load(float_state, _SIZES * width + start)
        merged_costs = compute_merged_cost(method, costs_to_low, costs_to_high, sizes, pair)
        store_partial(costs, low_offset + start, merged_costs, count)
        start += LANES
    float_state[_SIZES, low] += float_state[_SIZES, high]


@kernel
def _run_merge_steps(
    costs: FloatArray,
    method: int,
    sizes: FloatArray,
    scale: float,
    float_state: FloatArray,
    int_state: IntArray,
    row_start: int,
    row_stop: int,
    step: int,
    stop: int,
    first: IntArray,
    second: IntArray,
    heights: FloatArray,
) -> float:
    """Initialize rows row_start:row_stop, then write merges step:stop.

    Return the scale of the costs, or 0 on overflow. The first call must pass scale=0 and row 0.
    """
    n_rows, penalties = len(sizes), float_state[_PENALTIES]
    if not scale:
        scale = _choose_squaring_scale(costs, n_rows) if method >= CENTROID else 1.0
        for row in range(n_rows + LANES):
            int_state[_ACTIVE, row], int_state[_OFFSETS, row] = (
                row,
                get_condensed_offset(n_rows, row),
            )
            if row < n_rows:
                float_state[_SIZES, row] = sizes[row]
            else:
                penalties[row] = float_state[_BOUNDS, row] = np.inf
    if method >= CENTROID:
        for row in range(row_start, row_stop):
            _square_row(costs, method, sizes, scale, row)

    # Rows row_start:row_stop need a neighbor search: all rows at first, then one at a time.
    while True:
        for row in range(row_start, row_stop):
            result = find_minimum(costs, int_state[_OFFSETS, row], penalties, row + 1, n_rows)
            float_state[_BOUNDS, row], int_state[_NEIGHBORS, row] = result
        if step == stop:
            return scale
        min_cost, low = find_minimum(float_state[_BOUNDS], np.intp(0), None, np.intp(0), n_rows)
        if not min_cost < np.inf:
            return 0.0
        high = int_state[_NEIGHBORS, low]
        if costs[int_state[_OFFSETS, low] + high] + penalties[high] == min_cost:
            _merge_pair(costs, method, low, high, n_rows - step - 1, float_state, int_state)
            height = math.sqrt(min_cost) * scale if method >= CENTROID else min_cost
            if step and height < heights[step - 1] and not CENTROID <= method < WARD:
                height = heights[step - 1]  # Only rounding can cause this inversion.
            first[step], second[step], heights[step] = low, high, height
            step += 1
        row_start, row_stop = low, low + 1
