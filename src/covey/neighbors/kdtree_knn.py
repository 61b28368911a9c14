"""All-points k-nearest neighbors: the points of a leaf traverse the tree together, one per lane."""

import numpy as np

from covey.neighbors.base import NeighborLists, map_slices
from covey.neighbors.kdtree import MAX_DEPTH, KdTree, get_queries_per_task, load_column_bounds
from covey.runtime.arrays import IntArray, allocate_aligned, allocate_aligned_zeros
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    count_trailing_zeros,
    fma,
    get_lane_indices,
    load,
    max_lanes,
    maximum,
    minimum,
    pack_mask,
    splat,
    store,
    where,
)


def find_knn_kdtree(tree: KdTree, n_neighbors: int) -> NeighborLists:
    """Return the `n_neighbors` nearest neighbors of every point, by squared distance.

    The points must be unweighted (`WeightedPoints.from_points`) and in kd order.
    """
    n_points, n_columns = len(tree.point_indices), tree.leaves.shape[1]
    neighbor_lists = NeighborLists(
        np.empty((n_points, n_neighbors), np.int32), np.empty((n_points, n_neighbors))
    )

    def search_slice(task_slice: slice) -> None:
        lane_lists, candidates = (
            NeighborLists(
                allocate_aligned_zeros((height, LANES), np.int32), allocate_aligned(height, LANES)
            )
            for height in (n_neighbors, LANES)
        )
        stack = np.empty(MAX_DEPTH * LANES, np.int64)
        _search_leaves(
            tree, task_slice.start, task_slice.stop, lane_lists, candidates, stack, neighbor_lists
        )

    map_slices(search_slice, len(tree.leaves), get_queries_per_task(n_points, n_columns) // 4)
    return neighbor_lists


@kernel(inner="inline")
def _compare_leaves(
    tree: KdTree, query_leaf: int, leaf: int, lane_lists: NeighborLists, candidates: NeighborLists
) -> None:
    """Insert the points of `leaf` into the neighbor lists of the points of `query_leaf`.

    The arrays of `lane_lists` are (n_neighbors, LANES). `candidates` is a scratch buffer.
    """
    coordinates, last_offset = tree.leaves[leaf], (len(lane_lists.costs) - 1) * LANES
    n_columns, max_costs = len(coordinates), load(lane_lists.costs, last_offset)
    # Filtering the candidates first avoids an unpredictable branch.
    n_candidates = 0
    in_radius_mask = _find_entries_in_radius(
        tree, query_leaf, tree.first_leaf + leaf, max_lanes(max_costs)
    )
    while in_radius_mask:
        lane = count_trailing_zeros(in_radius_mask)
        in_radius_mask &= in_radius_mask - 1
        cost = splat(0.0)
        for column in range(n_columns):
            delta = load(tree.leaves, (query_leaf * n_columns + column) * LANES) - splat(
                coordinates[column, np.uintp(lane)]
            )
            cost = fma(delta, delta, cost)
        if leaf == query_leaf:
            cost = where(get_lane_indices() == splat(np.int32(lane)), splat(np.inf), cost)
        store(candidates.costs, n_candidates * LANES, cost)
        candidates.neighbors[np.uintp(n_candidates), 0] = leaf * LANES + lane
        n_candidates += pack_mask(cost < max_costs) != 0
    for candidate in range(n_candidates):
        cost, neighbor = (
            load(candidates.costs, candidate * LANES),
            splat(candidates.neighbors[candidate, 0]),
        )
        for offset in range(0, last_offset + LANES, LANES):
            stored_cost, stored_neighbor = (
                load(lane_lists.costs, offset),
                load(lane_lists.neighbors, offset),
            )
            is_nearer = cost < stored_cost
            store(lane_lists.costs, offset, minimum(cost, stored_cost))
            store(lane_lists.neighbors, offset, where(is_nearer, neighbor, stored_neighbor))
            cost, neighbor = maximum(cost, stored_cost), where(is_nearer, stored_neighbor, neighbor)


@kernel(inner="inline")
def _find_entries_in_radius(
    tree: KdTree, query_leaf: int, block: int, squared_radius: float
) -> int:
    """Return a bit mask of the entries of `block` within `squared_radius` of the leaf's box."""
    entry, n_columns = tree.first_leaf + query_leaf - 1, tree.leaves.shape[1]
    box_bounds, lane, squared_distances = tree.boxes[entry // LANES], entry % LANES, splat(0.0)
    for column in range(n_columns):
        low, high = load_column_bounds(tree, block, column)
        above, below = (
            low - splat(box_bounds[column, 1, lane]),
            splat(box_bounds[column, 0, lane]) - high,
        )
        delta = maximum(maximum(above, below), splat(0.0))
        squared_distances = fma(delta, delta, squared_distances)
    inverse_weights = load(tree.inverse_weights, block * LANES)
    return pack_mask(
        (squared_distances < splat(squared_radius)) & (inverse_weights == inverse_weights)
    )


@kernel(inner="inline")
def _is_entry_in_any_radius(
    tree: KdTree, query_leaf: int, entry: int, lane_lists: NeighborLists
) -> bool:
    """Return whether the box of `entry` is nearer to any query point than its last neighbor."""
    box_bounds, lane, squared_distances = tree.boxes[entry // LANES], entry % LANES, splat(0.0)
    for column in range(len(box_bounds)):
        coordinates = load(tree.leaves, (query_leaf * len(box_bounds) + column) * LANES)
        low, high = splat(box_bounds[column, 0, lane]), splat(box_bounds[column, 1, lane])
        delta = minimum(maximum(coordinates, low), high) - coordinates
        squared_distances = fma(delta, delta, squared_distances)
    return (
        pack_mask(squared_distances < load(lane_lists.costs, (len(lane_lists.costs) - 1) * LANES))
        != 0
    )


@kernel
def _search_leaves(
    tree: KdTree,
    start: int,
    stop: int,
    lane_lists: NeighborLists,
    candidates: NeighborLists,
    stack: IntArray,
    neighbor_lists: NeighborLists,
) -> None:
    """Write the rows of `neighbor_lists` for the points of the leaves in start:stop."""
    n_neighbors = len(lane_lists.costs)
    for query_leaf in range(start, stop):
        n_points = min(LANES, len(tree.point_indices) - query_leaf * LANES)
        # Unused lanes start with cost 0, so that they accept no candidate.
        is_used = get_lane_indices() < splat(np.int32(n_points))
        for rank in range(n_neighbors):
            store(lane_lists.costs, rank * LANES, where(is_used, splat(np.inf), splat(0.0)))
            store(lane_lists.neighbors, rank * LANES, splat(np.int32(-1)))

        ancestor = block = tree.first_leaf + query_leaf
        stack_size = ancestor_lane = 0
        visited_entry = -1
        while block >= 0:
            if block >= tree.first_leaf:
                _compare_leaves(tree, query_leaf, block - tree.first_leaf, lane_lists, candidates)
            else:
                squared_radius = max_lanes(load(lane_lists.costs, (n_neighbors - 1) * LANES))
                in_radius_mask = _find_entries_in_radius(tree, query_leaf, block, squared_radius)
                # Lanes that share more leading index bits are closer, so they are pushed last.
                for step in range(LANES - 1, -1, -1):
                    stack[stack_size] = entry = block * LANES + (step ^ ancestor_lane)
                    stack_size += (in_radius_mask >> (step ^ ancestor_lane)) & (
                        entry != visited_entry
                    )
            block = -1
            while stack_size and block < 0:
                stack_size -= 1
                if _is_entry_in_any_radius(tree, query_leaf, stack[stack_size], lane_lists):
                    block = stack[stack_size] + 1
            if block < 0 and ancestor:
                visited_entry, ancestor_lane = ancestor - 1, (ancestor - 1) % LANES
                block = ancestor = visited_entry // LANES

        for lane in range(n_points):
            for rank in range(n_neighbors):
                neighbor_lists.neighbors[query_leaf * LANES + lane, rank] = lane_lists.neighbors[
                    rank, lane
                ]
                neighbor_lists.costs[query_leaf * LANES + lane, rank] = lane_lists.costs[rank, lane]
