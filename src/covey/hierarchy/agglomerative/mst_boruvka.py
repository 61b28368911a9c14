"""Single linkage as a minimum spanning tree, built by Borůvka's algorithm.

In each round every component adds its shortest outgoing edge. Each row has a neighbor list, and
searches again only if all those neighbors are in its component and a shorter edge could exist.

For mutual reachability, the caller passes the initial lists. An entry of -1 ends a list, and its
cost is a lower bound on that of any other neighbor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from covey.distance.base import DistanceProvider
from covey.hierarchy.agglomerative.merges import MergeList
from covey.neighbors.base import OVERFLOW_MESSAGE, NeighborLists, WeightedPoints, map_slices
from covey.neighbors.brute_gemm import GemmNeighborSearch
from covey.neighbors.brute_metric import find_all_knn_brute, find_knn_brute
from covey.neighbors.kdtree import (
    KdTree,
    allocate_search_stack,
    find_nearest_point,
    get_queries_per_task,
    update_component_ids,
)
from covey.neighbors.kdtree_knn import find_knn_kdtree
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, load_partial, pack_mask, splat

_N_KDTREE_NEIGHBORS, _N_BRUTE_NEIGHBORS = 6, 8
_BOUND_CACHE_SIZE = 64
_ROWS_PER_TASK, _MAX_TASKS = 1 << 16, 8

# Maps (queries, each component's shortest known edge) to the queries' nearest external neighbors.
_NeighborSearch = Callable[[IntArray, FloatArray], NeighborLists]


class _ListCursors(NamedTuple):
    """Each row's nearest known neighbor in another component, and its rank in the row's list."""

    neighbors: IntArray  # -1 when the list is exhausted
    costs: FloatArray  # a lower bound when the list is exhausted
    ranks: IntArray


def build_mst_kdtree(
    tree: KdTree, weighted_points: WeightedPoints, neighbor_lists: NeighborLists | None = None
) -> MergeList:
    """Return the spanning tree's edges, with squared lengths. The points must be in kd order."""

    def search_neighbors(queries: IntArray, upper_bounds: FloatArray) -> NeighborLists:
        update_component_ids(tree, weighted_points)
        search_result = NeighborLists.create_empty(len(queries), 1)

        def search_slice(task_slice: slice) -> None:
            bound_cache, bound_stack = (
                NeighborLists.create_empty(1, _BOUND_CACHE_SIZE),
                allocate_search_stack(),
            )
            _search_with_upper_bounds(
                tree,
                weighted_points,
                queries[task_slice],
                upper_bounds,
                bound_cache,
                bound_stack,
                search_result.slice_queries(task_slice),
            )

        map_slices(
            search_slice, len(queries), get_queries_per_task(len(queries), tree.leaves.shape[1])
        )
        return search_result

    return _run_boruvka(
        neighbor_lists or find_knn_kdtree(tree, _N_KDTREE_NEIGHBORS),
        weighted_points.component_ids,
        search_neighbors,
    )


def build_mst_gemm(
    weighted_points: WeightedPoints, neighbor_lists: NeighborLists | None = None
) -> MergeList:
    """Return the spanning tree's edges, with squared lengths."""
    gemm_search, rows = GemmNeighborSearch(weighted_points), np.arange(len(weighted_points.points))

    def search_neighbors(queries: IntArray, _: FloatArray) -> NeighborLists:
        return gemm_search.find_knn(queries, rows, _N_BRUTE_NEIGHBORS)

    return _run_boruvka(
        neighbor_lists or gemm_search.find_knn(rows, rows, _N_BRUTE_NEIGHBORS),
        weighted_points.component_ids,
        search_neighbors,
    )


def build_mst_brute(
    distances: DistanceProvider,
    neighbor_lists: NeighborLists | None = None,
    core_distances: FloatArray | None = None,
) -> MergeList:
    """Return the spanning tree's edges, for any metric."""
    component_ids = np.arange(distances.n_rows, dtype=np.int32)

    def search_neighbors(queries: IntArray, _: FloatArray) -> NeighborLists:
        return find_knn_brute(distances, queries, component_ids, _N_BRUTE_NEIGHBORS, core_distances)

    return _run_boruvka(
        neighbor_lists or find_all_knn_brute(distances, _N_BRUTE_NEIGHBORS),
        component_ids,
        search_neighbors,
    )


def _run_boruvka(
    neighbor_lists: NeighborLists, component_ids: IntArray, search_neighbors: _NeighborSearch
) -> MergeList:
    """Return the spanning tree's edges. `component_ids` is updated for `search_neighbors`."""
    n_rows = n_components = len(component_ids)
    cursors = _ListCursors(
        neighbor_lists.neighbors[:, 0].copy(),
        neighbor_lists.costs[:, 0].copy(),
        np.zeros(n_rows, np.int8),
    )
    edges, sizes = MergeList.allocate(n_rows - 1), np.ones(n_rows, np.int32)
    min_edge_costs, edge_tails = np.empty(n_rows), np.empty(n_rows, np.int32)
    parents, n_tasks = np.empty(n_rows, np.int32), min(n_rows // _ROWS_PER_TASK + 1, _MAX_TASKS)

    def scan_components(task_slice: slice) -> IntArray:
        rows = np.empty(n_rows, np.int64)
        count = _scan_neighbor_lists(
            neighbor_lists,
            cursors,
            component_ids,
            task_slice.start,
            task_slice.stop,
            min_edge_costs,
            edge_tails,
            rows,
        )
        return rows[:count].copy()

    while n_components > 1:
        # Skip the largest component: it has the most queries, and the others will connect to it.
        largest_component = int(sizes[:n_components].argmax())
        min_edge_costs[:n_components] = np.inf
        min_edge_costs[largest_component] = -np.inf
        queries = np.concatenate(
            map_slices(scan_components, n_components, -(-n_components // n_tasks))
        )
        if len(queries):
            _refill_neighbor_lists(
                queries,
                search_neighbors(queries, min_edge_costs),
                neighbor_lists,
                cursors,
                component_ids,
                min_edge_costs,
                edge_tails,
            )
        if min_edge_costs[:n_components].max() == np.inf:
            raise ValueError(OVERFLOW_MESSAGE)
        n_components = _merge_components(
            cursors, component_ids, min_edge_costs[:n_components], edge_tails, sizes, parents, edges
        )
    return edges


@kernel(inner="inline")
def _advance_cursor(
    neighbor_lists: NeighborLists, cursors: _ListCursors, component_ids: IntArray, row: Any
) -> Any:
    """Advance the cursor of `row` past the neighbors in its component; return the next, or -1."""
    n_neighbors, neighbor = neighbor_lists.costs.shape[1], cursors.neighbors[row]
    if neighbor >= 0 and component_ids[np.uintp(neighbor)] == component_ids[row]:
        rank = np.intp(cursors.ranks[row])
        while neighbor >= 0 and component_ids[np.uintp(neighbor)] == component_ids[row]:
            rank += 1
            neighbor = neighbor_lists.neighbors[row, rank] if rank < n_neighbors else np.int32(-1)
        cursors.neighbors[row], cursors.ranks[row] = neighbor, rank
        cursors.costs[row] = neighbor_lists.costs[row, rank - (rank == n_neighbors)]
    return neighbor


@kernel
def _scan_neighbor_lists(
    neighbor_lists: NeighborLists,
    cursors: _ListCursors,
    component_ids: IntArray,
    component_start: int,
    component_stop: int,
    min_edge_costs: FloatArray,
    edge_tails: IntArray,
    queries: IntArray,
) -> int:
    """Write `min_edge_costs` and `edge_tails` of a range of components from the neighbor lists.

    Write to `queries` the rows with exhausted lists that may have a shorter edge; return the count.
    """
    low, high, n_exhausted = splat(np.int32(component_start)), splat(np.int32(component_stop)), 0
    for start in range(0, len(component_ids), LANES):
        lane_components = load_partial(component_ids, start, len(component_ids) - start)
        if not pack_mask((lane_components >= low) & (lane_components < high)):
            continue
        for row in range(np.uintp(start), np.uintp(min(start + LANES, len(component_ids)))):
            component = component_ids[row]
            if (
                component_start <= component < component_stop
                and cursors.costs[row] < min_edge_costs[np.uintp(component)]
            ):
                if _advance_cursor(neighbor_lists, cursors, component_ids, row) < 0:
                    queries[n_exhausted] = row
                    n_exhausted += 1
                elif cursors.costs[row] < min_edge_costs[np.uintp(component)]:
                    min_edge_costs[np.uintp(component)], edge_tails[np.uintp(component)] = (
                        cursors.costs[row],
                        row,
                    )
    n_queries = 0
    for row in queries[:n_exhausted]:
        queries[n_queries] = row
        n_queries += cursors.costs[row] < min_edge_costs[component_ids[row]]
    return n_queries


@kernel
def _refill_neighbor_lists(
    queries: IntArray,
    search_result: NeighborLists,
    neighbor_lists: NeighborLists,
    cursors: _ListCursors,
    component_ids: IntArray,
    min_edge_costs: FloatArray,
    edge_tails: IntArray,
) -> None:
    """Copy `search_result` to the end of each query's list, and record any shorter edge."""
    start = neighbor_lists.costs.shape[1] - search_result.costs.shape[1]
    for index, row in enumerate(queries):
        for rank in range(search_result.costs.shape[1]):
            neighbor_lists.neighbors[row, start + rank] = search_result.neighbors[index, rank]
            neighbor_lists.costs[row, start + rank] = search_result.costs[index, rank]
        neighbor, cost = search_result.neighbors[index, 0], search_result.costs[index, 0]
        cursors.neighbors[row], cursors.costs[row], cursors.ranks[row] = neighbor, cost, start
        if neighbor >= 0 and cost < min_edge_costs[component_ids[row]]:
            min_edge_costs[component_ids[row]], edge_tails[component_ids[row]] = cost, row


@kernel(inner="inline")
def _find_root(parents: IntArray, component: int) -> int:
    """Return the root of `component`, halving its path in `parents`."""
    while parents[component] != component:
        parents[component] = parents[parents[component]]
        component = parents[component]
    return component


@kernel
def _merge_components(
    cursors: _ListCursors,
    component_ids: IntArray,
    min_edge_costs: FloatArray,
    edge_tails: IntArray,
    sizes: IntArray,
    parents: IntArray,
    edges: MergeList,
) -> int:
    """Add each component's edge unless it closes a cycle. Renumber and count the components."""
    n_components = len(min_edge_costs)
    n_edges = len(component_ids) - n_components
    for component in range(n_components):
        parents[component] = component
    for component in range(n_components):
        if min_edge_costs[component] > -np.inf:
            tail = edge_tails[component]
            head = cursors.neighbors[tail]
            tail_root, head_root = (
                _find_root(parents, component_ids[tail]),
                _find_root(parents, component_ids[head]),
            )
            if tail_root != head_root:
                parents[max(tail_root, head_root)] = min(tail_root, head_root)
                edges.first[n_edges], edges.second[n_edges] = tail, head
                edges.heights[n_edges] = min_edge_costs[component]
                n_edges += 1

    # A parent precedes its children, so it already contains its new id when they read it.
    n_roots = 0
    for component in range(n_components):
        size = sizes[component]
        if parents[component] == component:
            parents[component], sizes[n_roots] = n_roots, size
            n_roots += 1
        else:
            parents[component] = parents[parents[component]]
            sizes[parents[component]] += size
    for row in range(len(component_ids)):
        component_ids[row] = parents[np.uintp(component_ids[row])]
    return n_roots


@kernel
def _search_with_upper_bounds(
    tree: KdTree,
    weighted_points: WeightedPoints,
    queries: IntArray,
    upper_bounds: FloatArray,
    bound_cache: NeighborLists,
    bound_stack: FloatArray,
    search_result: NeighborLists,
) -> None:
    """Write each query's nearest external neighbor within its component's upper bound.

    `bound_cache` is a direct-mapped cache of the bounds that earlier queries have tightened.
    """
    for index, row in enumerate(queries):
        component = weighted_points.component_ids[row]
        slot = component % _BOUND_CACHE_SIZE
        upper_bound = (
            bound_cache.costs[0, slot]
            if bound_cache.neighbors[0, slot] == component
            else upper_bounds[component]
        )
        neighbor, cost, _ = find_nearest_point(tree, weighted_points, row, upper_bound, bound_stack)
        search_result.neighbors[index, 0], search_result.costs[index, 0] = neighbor, cost
        bound_cache.neighbors[0, slot], bound_cache.costs[0, slot] = component, cost
