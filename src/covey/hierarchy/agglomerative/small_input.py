"""Single, centroid, median and Ward linkage of small, low-dimensional inputs, by SIMD scans.

These finish in less time than a matrix or a spatial index takes to build.
"""

import math
from typing import Any

import numpy as np

from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.lance_williams import SINGLE, WARD, compute_second_fraction
from covey.hierarchy.agglomerative.merges import MergeList
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    fma,
    get_lane_indices,
    load,
    min_lanes,
    minimum,
    round_up,
    splat,
    store,
    where,
)

# The state is the rows of one array. Penalties are indexed by position, and are infinite past the
# active clusters. The next two fields are indexed by cluster id.
_PENALTIES, _POSITIONS_BY_ID, _SIZES_BY_ID = range(3)
# These fields move with a cluster. From _CENTERS on, the coordinates of one member row alternate
# with the shifts from that row to the centroid, so that a large offset loses no precision.
_IDS, _SIZES, _BOUNDS, _NEIGHBORS, _NEIGHBOR_SIZES, _CENTERS = range(3, 9)
_NO_POSITION = np.int32(2**31 - 1)

type _LaneMinima = tuple[Vector, Vector]  # Each lane's minimum cost so far, and its position


def merge_by_scans(distances: NativeDistanceProvider, method: int) -> MergeList:
    """Return the merges of unweighted, complete rows under the Euclidean distance."""
    points, scale = (
        as_read_only(distances.transformed_rows),
        distances.fitted_metric.template.factor,
    )
    state = allocate_aligned(_CENTERS + 2 * points.shape[1], round_up(len(points)))
    merges = MergeList.allocate(len(points) - 1)
    if method == SINGLE:
        _run_prim(points, scale, state, *merges)
        return merges.sort_by_height()
    _merge_closest_pairs(points, scale, method, state, *merges)
    return merges


@kernel(inner="inline")
def _initialize_state(points: FloatArray, state: FloatArray) -> None:
    """Write one singleton cluster per point into `state`, and pad the remaining positions."""
    for start in range(0, state.size, LANES):
        store(state, start, splat(0.0))
    for row in range(len(points)):
        state[_IDS, row] = state[_POSITIONS_BY_ID, row] = row
        state[_SIZES, row] = state[_SIZES_BY_ID, row] = 1.0
        state[_BOUNDS, row] = np.inf
        for column in range(points.shape[1]):
            state[_CENTERS + 2 * column, row] = points[row, column]
    for row in range(len(points), state.shape[1]):
        state[_PENALTIES, row], state[_SIZES, row] = np.inf, 1.0


@kernel(inner="inline")
def _compute_squared_distances(
    state: FloatArray, position: Any, start: int, has_shifts: bool
) -> Vector:
    """Return the squared distances from the cluster at `position` to LANES clusters at `start`."""
    width, squared_distances = state.shape[1], splat(0.0)
    for field in range(_CENTERS, len(state), 2):
        delta = load(state, field * width + start) - splat(state[field, np.uintp(position)])
        if has_shifts:
            shifts = load(state, (field + 1) * width + start)
            delta += shifts - splat(state[field + 1, np.uintp(position)])
        squared_distances = fma(delta, delta, squared_distances)
    return squared_distances


@kernel(inner="inline")
def _initialize_minima() -> _LaneMinima:
    """Return per-lane minimum costs of infinity, at position 0."""
    return splat(np.inf), splat(np.int32(0))


@kernel(inner="inline")
def _update_minima(
    state: FloatArray, minima: _LaneMinima, costs: Vector, start: int
) -> _LaneMinima:
    """Return `minima` updated with the `costs` of LANES positions from `start`, if active."""
    min_costs, positions = minima
    costs += load(state, _PENALTIES * state.shape[1] + start)
    lane_positions = get_lane_indices() + splat(np.int32(start))
    return minimum(costs, min_costs), where(costs < min_costs, lane_positions, positions)


@kernel(inner="inline")
def _reduce_minima(minima: _LaneMinima) -> tuple[float, Any]:
    """Return the smallest cost over all lanes, and its position. Ties go to the lowest."""
    min_costs, positions = minima
    cost = min_lanes(min_costs)
    return cost, np.intp(min_lanes(where(min_costs == splat(cost), positions, splat(_NO_POSITION))))


@kernel(inner="inline")
def _deactivate_cluster(state: FloatArray, position: Any, last: int) -> None:
    """Swap the cluster at `position` with the last active one, and give it an infinite penalty."""
    for field in range(_IDS, len(state)):
        state[field, position], state[field, last] = state[field, last], state[field, position]
    state[_POSITIONS_BY_ID, np.uintp(state[_IDS, position])] = position
    state[_PENALTIES, last] = np.inf


@kernel
def _run_prim(
    points: FloatArray,
    scale: float,
    state: FloatArray,
    first: IntArray,
    second: IntArray,
    heights: FloatArray,
) -> None:
    """Write the minimum spanning tree's edges to `first`, `second` and `heights`."""
    _initialize_state(points, state)
    width, position = state.shape[1], len(heights)
    for step in range(len(heights)):
        n_active = len(heights) - step
        _deactivate_cluster(state, position, n_active)
        minima = _initialize_minima()
        for start in range(0, n_active, LANES):
            costs = _compute_squared_distances(state, n_active, start, False)
            bounds, neighbor_offset = (
                load(state, _BOUNDS * width + start),
                _NEIGHBORS * width + start,
            )
            store(
                state,
                neighbor_offset,
                where(costs < bounds, splat(state[_IDS, n_active]), load(state, neighbor_offset)),
            )
            store(state, _BOUNDS * width + start, minimum(costs, bounds))
            minima = _update_minima(state, minima, minimum(costs, bounds), start)
        cost, position = _reduce_minima(minima)
        first[step], second[step] = state[_NEIGHBORS, position], state[_IDS, position]
        heights[step] = math.sqrt(cost) * scale


@kernel(inner="inline")
def _find_neighbor(
    state: FloatArray, method: int, position: Any, n_active: int, has_merged: bool
) -> None:
    """Store the nearest neighbor of the cluster at `position` among the first `n_active`.

    `n_active` must be a multiple of LANES, or include all active clusters.
    """
    width, size, minima = state.shape[1], splat(state[_SIZES, position]), _initialize_minima()
    for start in range(0, n_active, LANES):
        costs = _compute_squared_distances(state, position, start, has_merged)
        if has_merged and method == WARD:
            sizes = load(state, _SIZES * width + start)
            costs *= (size + size) * sizes / (size + sizes)
        costs = where(get_lane_indices() == splat(np.int32(position - start)), splat(np.inf), costs)
        minima = _update_minima(state, minima, costs, start)
    state[_BOUNDS, position], other = _reduce_minima(minima)
    state[_NEIGHBORS, position] = state[_IDS, other]
    state[_NEIGHBOR_SIZES, position] = state[_SIZES, other]


@kernel
def _merge_closest_pairs(
    points: FloatArray,
    scale: float,
    method: int,
    state: FloatArray,
    first: IntArray,
    second: IntArray,
    heights: FloatArray,
) -> None:
    """Write all merges, using lower bounds as `merge_sequentially` does.

    A changed neighbor is detected by its size, which every merge changes.
    """
    _initialize_state(points, state)
    n_active, step = len(points), 0
    for position in range(1, n_active):
        _find_neighbor(
            state, method, position, min((position // LANES + 1) * LANES, n_active), False
        )
    while n_active > 1:
        minima = _initialize_minima()
        for start in range(0, n_active, LANES):
            minima = _update_minima(state, minima, load(state[_BOUNDS], start), start)
        cost, position = _reduce_minima(minima)
        cluster_id, neighbor_id = (
            np.uintp(state[_IDS, position]),
            np.uintp(state[_NEIGHBORS, position]),
        )
        if state[_SIZES_BY_ID, neighbor_id] == state[_NEIGHBOR_SIZES, position]:
            other = int(state[_POSITIONS_BY_ID, neighbor_id])
            second_fraction = compute_second_fraction(
                method, state[_SIZES, position], state[_SIZES, other]
            )
            for field in range(_CENTERS, len(state), 2):
                delta = state[field, other] - state[field, position]
                delta += state[field + 1, other] - state[field + 1, position]
                state[field + 1, position] += second_fraction * delta
            state[_SIZES, position] += state[_SIZES, other]
            state[_SIZES_BY_ID, cluster_id] = state[_SIZES, position]
            state[_SIZES_BY_ID, neighbor_id] = 0.0
            first[step], second[step], heights[step] = (
                cluster_id,
                neighbor_id,
                math.sqrt(cost) * scale,
            )
            if step and method == WARD and heights[step] < heights[step - 1]:
                heights[step] = heights[step - 1]  # Only rounding can cause this inversion.
            step, n_active = step + 1, n_active - 1
            _deactivate_cluster(state, other, n_active)
            position = int(state[_POSITIONS_BY_ID, cluster_id])
        if n_active > 1:
            _find_neighbor(state, method, position, n_active, True)
