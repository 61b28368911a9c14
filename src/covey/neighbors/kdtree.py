"""A kd-tree with LANES children per node, so that one SIMD operation tests all children.

A block has LANES entries: points in a leaf, otherwise the bounding boxes of child blocks. Blocks
are in heap order: block 0 is the root, and entry e describes block e + 1. After points move or are
removed, the boxes are refitted.
"""

from typing import Any, NamedTuple

import numpy as np

from covey.neighbors.base import WeightedPoints, map_slices
from covey.neighbors.kdtree_order import compute_kd_order
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned_zeros
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    count_trailing_zeros,
    fma,
    get_lane_indices,
    load,
    max_lanes,
    maximum,
    min_lanes,
    minimum,
    pack_mask,
    round_up,
    splat,
    store,
    where,
)

_MIXED_COMPONENTS = -1
MAX_DEPTH = 12
_LEAVES_PER_TASK = 2048
_N_TRIAL_QUERIES = 32


class KdTree(NamedTuple):
    point_indices: IntArray  # in leaf order
    leaf_index: IntArray  # of each point
    first_leaf: int  # block index of the first leaf
    leaves: FloatArray  # (n_leaves, n_columns, LANES)
    boxes: FloatArray  # (first_leaf, n_columns, 2, LANES): lower and upper bounds
    # For each entry, over the points in its subtree:
    inverse_weights: FloatArray  # the maximum, or NaN if there is no point
    variances: FloatArray  # the minimum
    component_ids: IntArray  # the common id, or _MIXED_COMPONENTS


def build_kdtree(weighted_points: WeightedPoints, point_indices: IntArray) -> KdTree:
    """Build a tree over `point_indices`, which must already be in kd order."""
    n_leaves, n_columns = round_up(len(point_indices)) // LANES, weighted_points.points.shape[1]
    first_leaf, capacity = 1, LANES
    while capacity < n_leaves:
        first_leaf, capacity = first_leaf + capacity, capacity * LANES
    n_entries = (first_leaf + n_leaves) * LANES
    tree = KdTree(
        point_indices,
        np.empty(len(weighted_points.points), np.int32),
        first_leaf,
        allocate_aligned_zeros((n_leaves, n_columns, LANES), np.float64),
        allocate_aligned_zeros((first_leaf, n_columns, 2, LANES), np.float64),
        allocate_aligned_zeros((n_entries,), np.float64),
        allocate_aligned_zeros((n_entries,), np.float64),
        np.zeros(n_entries, np.int32),
    )
    tree.inverse_weights.fill(np.nan)
    refit_kdtree(tree, weighted_points)
    return tree


def sort_and_build_kdtree(weighted_points: WeightedPoints, point_indices: IntArray) -> KdTree:
    """Build a tree over a copy of `point_indices` sorted into kd order."""
    return build_kdtree(weighted_points, compute_kd_order(weighted_points.points, point_indices))


def refit_kdtree(tree: KdTree, weighted_points: WeightedPoints) -> None:
    """Recompute all entries of `tree` from `weighted_points`."""
    map_slices(
        lambda task_slice: _refit_leaves(tree, weighted_points, task_slice.start, task_slice.stop),
        len(tree.leaves),
        _LEAVES_PER_TASK,
    )
    _refit_internal_nodes(tree)


def should_use_kdtree(tree: KdTree, weighted_points: WeightedPoints) -> bool:
    """Estimate from trial queries whether the tree is faster than `GemmNeighborSearch`."""
    n_points, n_columns = weighted_points.points.shape
    queries = tree.point_indices[:: len(tree.point_indices) // _N_TRIAL_QUERIES + 1].copy()
    n_visits = search_kdtree(
        tree, weighted_points, queries, np.empty(n_points, np.int64), np.empty(n_points)
    )
    # Both estimates are in CPU cycles per query.
    tree_cycles = n_visits / len(queries) * (60 + 3 * n_columns)
    return tree_cycles < 6000 + len(tree.point_indices) * (0.4 + n_columns / 40)


def allocate_search_stack() -> FloatArray:
    """Return the `bound_stack` scratch buffer that `find_nearest_point` needs."""
    return allocate_aligned_zeros((MAX_DEPTH * LANES,), np.float64)


@kernel(inner="inline")
def load_column_bounds(tree: KdTree, block: int, column: int) -> tuple[Vector, Vector]:
    """Return the lower and upper bounds of the entries of `block`. In a leaf they are equal."""
    n_columns = tree.leaves.shape[1]
    if block >= tree.first_leaf:
        coordinates = load(tree.leaves, ((block - tree.first_leaf) * n_columns + column) * LANES)
        return coordinates, coordinates
    start = (block * n_columns + column) * 2 * LANES
    return load(tree.boxes, start), load(tree.boxes, start + LANES)


@kernel(inner="inline")
def _update_parent_component(tree: KdTree, block: int, present_mask: int) -> None:
    """Set the parent entry's component id to that of the `present_mask` lanes of `block`.

    If they differ, it is _MIXED_COMPONENTS.
    """
    component = tree.component_ids[block * LANES + count_trailing_zeros(present_mask)]
    mismatch_mask = (
        pack_mask(load(tree.component_ids, block * LANES) != splat(component)) & present_mask
    )
    tree.component_ids[block - 1] = _MIXED_COMPONENTS if mismatch_mask else component


@kernel
def update_component_ids(tree: KdTree, weighted_points: WeightedPoints) -> None:
    """Update `tree` after a change to `weighted_points.component_ids` only."""
    component_ids = tree.component_ids[tree.first_leaf * LANES :]
    for index in range(len(tree.point_indices)):
        component_ids[index] = weighted_points.component_ids[np.uintp(tree.point_indices[index])]
    for block in range(tree.first_leaf + len(tree.leaves) - 1, 0, -1):
        inverse_weights = load(tree.inverse_weights, block * LANES)
        present_mask = pack_mask(inverse_weights == inverse_weights)
        if present_mask:
            _update_parent_component(tree, block, present_mask)


@kernel(inner=True)
def _update_parent_entry(tree: KdTree, block: int) -> None:
    """Write the entry that summarizes `block` in its parent."""
    entry = block - 1
    inverse_weights = load(tree.inverse_weights, block * LANES)
    is_present = inverse_weights == inverse_weights
    present_mask = pack_mask(is_present)
    if not present_mask:
        tree.inverse_weights[entry] = np.nan
        return
    infinity = splat(np.inf)
    tree.inverse_weights[entry] = max_lanes(where(is_present, inverse_weights, -infinity))
    tree.variances[entry] = min_lanes(
        where(is_present, load(tree.variances, block * LANES), infinity)
    )
    _update_parent_component(tree, block, present_mask)
    box = tree.boxes[entry // LANES]
    for column in range(len(box)):
        low, high = load_column_bounds(tree, block, column)
        box[column, 0, entry % LANES] = min_lanes(where(is_present, low, infinity))
        box[column, 1, entry % LANES] = max_lanes(where(is_present, high, -infinity))


@kernel(inner=True)
def _refit_leaf(tree: KdTree, weighted_points: WeightedPoints, leaf: int) -> None:
    """Copy the points of `leaf` into the tree, and update its entry in the parent block."""
    point_indices, coordinates = (
        tree.point_indices[leaf * LANES : (leaf + 1) * LANES],
        tree.leaves[leaf],
    )
    for lane in range(len(point_indices)):
        point_index, entry = (
            np.uintp(point_indices[lane]),
            np.uintp((tree.first_leaf + leaf) * LANES + lane),
        )
        tree.leaf_index[point_index] = leaf
        tree.inverse_weights[entry] = weighted_points.inverse_weights[point_index]
        tree.variances[entry] = weighted_points.variances[point_index]
        tree.component_ids[entry] = weighted_points.component_ids[point_index]
        for column in range(len(coordinates)):
            coordinates[column, lane] = weighted_points.points[point_index, column]
    _update_parent_entry(tree, tree.first_leaf + leaf)


@kernel
def _refit_leaves(tree: KdTree, weighted_points: WeightedPoints, start: int, stop: int) -> None:
    """Copy the points of leaves start:stop into `tree`, and update their parent entries."""
    for leaf in range(start, stop):
        _refit_leaf(tree, weighted_points, leaf)


@kernel
def _refit_internal_nodes(tree: KdTree) -> None:
    """Recompute each internal block's entry in its parent, from the bottom up."""
    for block in range(tree.first_leaf - 1, 0, -1):
        _update_parent_entry(tree, block)


@kernel(inner=True)
def refit_point(tree: KdTree, weighted_points: WeightedPoints, point_index: int) -> None:
    """Update the leaf of `point_index`, and its ancestors, after a change to that point."""
    leaf: Any = np.int64(tree.leaf_index[point_index])
    _refit_leaf(tree, weighted_points, leaf)
    block = (tree.first_leaf + leaf - 1) // LANES
    while block:
        _update_parent_entry(tree, block)
        block = (block - 1) // LANES


@kernel(inner="inline")
def _compute_squared_distances(tree: KdTree, point: FloatArray, block: int) -> Vector:
    """Return the squared distance from `point` to each point or box of `block`."""
    n_columns, zero = len(point), splat(0.0)
    squared_distances = zero
    if block >= tree.first_leaf:
        start = (block - tree.first_leaf) * n_columns * LANES
        for column in range(n_columns):
            delta = load(tree.leaves, start + column * LANES) - splat(point[column])
            squared_distances = fma(delta, delta, squared_distances)
    else:
        start = block * n_columns * 2 * LANES
        for column in range(n_columns):
            coordinate = splat(point[column])
            low = load(tree.boxes, start + column * 2 * LANES)
            high = load(tree.boxes, start + column * 2 * LANES + LANES)
            delta = minimum(maximum(coordinate, low), high) - coordinate
            squared_distances = fma(delta, delta, squared_distances)
    return squared_distances


@kernel(inner=True)
def find_nearest_point(
    tree: KdTree,
    weighted_points: WeightedPoints,
    point_index: int,
    best_cost: float,
    bound_stack: FloatArray,
) -> tuple[int, float, int]:
    """Return the nearest neighbor that costs less than `best_cost`, its cost and the visit count.

    The neighbor is -1 if there is none. The search ascends from the query's leaf, and at each
    ancestor descends into the other children, nearest first. `bound_stack`, from
    `allocate_search_stack`, stores the lower bounds of the unvisited children.
    """
    point, component = (
        weighted_points.points[point_index],
        splat(weighted_points.component_ids[point_index]),
    )
    inverse_weight, variance = (
        splat(weighted_points.inverse_weights[point_index]),
        splat(weighted_points.variances[point_index]),
    )
    infinity = splat(np.inf)
    block = ancestor = tree.first_leaf + tree.leaf_index[point_index]
    best_entry = visited_lane = -1
    depth = n_visits = 0
    while True:
        n_visits += 1
        first_entry = block * LANES
        costs = _compute_squared_distances(tree, point, block) / (
            load(tree.inverse_weights, first_entry) + inverse_weight
        )
        if weighted_points.is_mutual_reachability is None:
            costs += load(tree.variances, first_entry) + variance
            is_candidate = costs < splat(best_cost)
        else:
            is_candidate = costs < splat(best_cost)  # before `maximum` loses an empty entry's NaN
            costs = maximum(costs, maximum(load(tree.variances, first_entry), variance))
            is_candidate &= costs < splat(best_cost)
        is_candidate &= load(tree.component_ids, first_entry) != component
        is_candidate &= get_lane_indices() != splat(np.int32(visited_lane))
        visited_lane = -1
        if pack_mask(is_candidate):
            costs = where(is_candidate, costs, infinity)
            if block >= tree.first_leaf:
                best_cost = min_lanes(costs)
                best_entry = first_entry + count_trailing_zeros(
                    pack_mask(costs == splat(best_cost))
                )
                block = (block - 1) // LANES
            else:
                depth += 1
                store(bound_stack, depth * LANES, costs)
        else:
            block = (block - 1) // LANES

        # If `bound_stack` is not empty, its top now contains the bounds of `block`.
        while depth and not pack_mask(load(bound_stack, depth * LANES) < splat(best_cost)):
            depth -= 1
            block = (block - 1) // LANES
        if depth:
            costs = load(bound_stack, depth * LANES)
            lane = count_trailing_zeros(pack_mask(costs == splat(min_lanes(costs))))
            is_selected = get_lane_indices() == splat(np.int32(lane))
            store(bound_stack, depth * LANES, where(is_selected, infinity, costs))
            block = block * LANES + lane + 1
        elif ancestor:
            visited_lane = (ancestor - 1) % LANES
            block = ancestor = (ancestor - 1) // LANES
        else:
            neighbor = (
                tree.point_indices[best_entry - tree.first_leaf * LANES] if best_entry >= 0 else -1
            )
            return neighbor, best_cost, n_visits


@kernel
def _search_queries(
    tree: KdTree,
    weighted_points: WeightedPoints,
    queries: IntArray,
    neighbors: IntArray,
    costs: FloatArray,
    bound_stack: FloatArray,
) -> int:
    """Write each query's nearest point and its merge cost. Return the number of blocks visited."""
    n_visits = 0
    for point_index in queries:
        neighbors[point_index], costs[point_index], query_visits = find_nearest_point(
            tree, weighted_points, point_index, np.inf, bound_stack
        )
        n_visits += query_visits
    return n_visits


def search_kdtree(
    tree: KdTree,
    weighted_points: WeightedPoints,
    queries: IntArray,
    neighbors: IntArray,
    costs: FloatArray,
) -> int:
    """Write `neighbors[q]` and `costs[q]` for each q in `queries`. Return the blocks visited."""
    return sum(
        map_slices(
            lambda task_slice: _search_queries(
                tree,
                weighted_points,
                queries[task_slice],
                neighbors,
                costs,
                allocate_search_stack(),
            ),
            len(queries),
            get_queries_per_task(len(queries), weighted_points.points.shape[1]),
        )
    )


def get_queries_per_task(n_queries: int, n_columns: int) -> int:
    """Return a task size that amortizes thread overhead and still balances the load."""
    min_queries = max(4, 8192 // n_columns**2)
    return min(max(min_queries, n_queries // 32), 8 * min_queries)
