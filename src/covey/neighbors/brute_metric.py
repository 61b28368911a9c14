"""Brute-force nearest neighbors for any metric, from tiles of distances."""

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.dispatch import DistanceSource, fill_tile
from covey.neighbors.base import (
    OVERFLOW_MESSAGE,
    NeighborLists,
    choose_block_size,
    map_block_pairs,
    map_slices,
    try_insert_neighbor,
)
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned_zeros
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, count_trailing_zeros, load_partial, pack_mask, splat

_TILE_SHAPE = 16, 256  # Fits in the L1 cache.
_ELEMENTS_PER_TASK = 1 << 24
_NO_LIMITS = np.empty(0)


def allocate_tile() -> FloatArray:
    """Return a zeroed, aligned float64 buffer for one tile of distances."""
    return allocate_aligned_zeros(_TILE_SHAPE, np.float64)


def _get_rows_per_task(distances: DistanceProvider) -> int:
    """Return how many rows one task should compare with all the others."""
    n_columns = 16 if distances.values is None else distances.values.shape[1] + 8
    return min(max(_ELEMENTS_PER_TASK // (distances.n_rows * n_columns), 64), 256)


def find_knn_brute(
    distances: DistanceProvider,
    queries: IntArray,
    component_ids: IntArray,
    n_neighbors: int,
    core_distances: FloatArray | None = None,
) -> NeighborLists:
    """Return each query's `n_neighbors` nearest rows in other components (int32 ids).

    With `core_distances`, the costs are mutual reachability distances.
    """
    neighbor_lists, source = NeighborLists.create_empty(len(queries), n_neighbors), distances.source
    query_source = distances.take(queries).source

    def search_slice(query_slice: slice) -> None:
        # In sorted data neighbors have nearby indices; comparing those first tightens the limits.
        first_target, tile = (
            queries[query_slice.start] // LANES * LANES if n_neighbors > 1 else 0,
            allocate_tile(),
        )
        for target_range in ((int(first_target), len(component_ids)), (0, int(first_target))):
            query_range = query_slice.start, query_slice.stop
            _search_range(
                query_source,
                query_range,
                component_ids[queries[query_slice]],
                source,
                target_range,
                component_ids,
                core_distances,
                _NO_LIMITS,
                tile,
                neighbor_lists,
            )

    map_slices(search_slice, len(queries), _get_rows_per_task(distances))
    if core_distances is not None:
        np.maximum(neighbor_lists.costs, core_distances[queries, None], out=neighbor_lists.costs)
    return neighbor_lists


def find_all_knn_brute(distances: DistanceProvider, n_neighbors: int) -> NeighborLists:
    """Return every row's `n_neighbors` nearest rows, computing a distance once for both rows."""
    n_rows, source = distances.n_rows, distances.source
    neighbor_lists, component_ids = (
        NeighborLists.create_empty(n_rows, n_neighbors),
        np.arange(n_rows, dtype=np.int32),
    )

    def search_blocks(rows: slice, others: slice) -> None:
        limits = _NO_LIMITS if rows == others else neighbor_lists.costs[others, -1].copy()
        ranges = (rows.start, rows.stop), (others.start, others.stop)
        _search_range(
            source,
            ranges[0],
            component_ids[rows],
            source,
            ranges[1],
            component_ids,
            None,
            limits,
            allocate_tile(),
            neighbor_lists,
        )

    map_block_pairs(search_blocks, n_rows, choose_block_size(n_rows))
    return neighbor_lists


def find_representatives_brute(distances: DistanceProvider, weights: FloatArray) -> IntArray:
    """Map a row of positive weight to itself, and any other to its first nearest such row."""
    representatives, has_weight = np.arange(len(weights)), weights > 0
    if len(zero_weight_rows := np.flatnonzero(~has_weight)):
        distances, component_ids = distances.materialize(), has_weight.astype(np.int32)
        representatives[zero_weight_rows] = find_knn_brute(
            distances, zero_weight_rows, component_ids, 1
        ).neighbors[:, 0]
        if representatives.min() < 0:
            distances.require_comparable()
            raise ValueError(OVERFLOW_MESSAGE)
    return representatives


@kernel(inner=True)
def _insert_row_candidates(
    neighbor_lists: NeighborLists,
    query: int,
    costs: FloatArray,
    start: int,
    component_ids: IntArray,
    query_component: int,
) -> None:
    """Try to insert row `start + i` at `costs[i]` for `query`, except rows of its component."""
    last_rank = neighbor_lists.costs.shape[1] - 1
    for offset in range(0, len(costs), LANES):
        n_remaining = len(costs) - offset
        is_nearer = load_partial(costs, offset, n_remaining) < splat(
            neighbor_lists.costs[query, last_rank]
        )
        if pack_mask(is_nearer):
            candidate_mask = pack_mask(
                is_nearer
                & (
                    load_partial(component_ids, start + offset, n_remaining)
                    != splat(query_component)
                )
            )
            while candidate_mask and count_trailing_zeros(candidate_mask) < n_remaining:
                index = offset + count_trailing_zeros(candidate_mask)
                candidate_mask &= candidate_mask - 1
                try_insert_neighbor(neighbor_lists, query, start + index, costs[index])


@kernel
def _search_range(
    query_source: DistanceSource,
    query_range: tuple[int, int],
    query_components: IntArray,
    source: DistanceSource,
    target_range: tuple[int, int],
    component_ids: IntArray,
    core_distances: FloatArray | None,
    limits: FloatArray,
    tile: FloatArray,
    neighbor_lists: NeighborLists,
) -> None:
    """Update the neighbor lists of the rows in `query_range` with the rows in `target_range`.

    A non-empty `limits` contains the targets' last costs, and their lists are then updated too.
    Each distance is raised to the target's element of `core_distances`, unless that is None.
    """
    (height, width), last_rank = tile.shape, neighbor_lists.costs.shape[1] - 1
    for start in range(target_range[0], target_range[1], width):
        count = min(width, target_range[1] - start)
        for row_start in range(query_range[0], query_range[1], height):
            row_stop = min(row_start + height, query_range[1])
            fill_tile(query_source, row_start, row_stop, source, start, start + count, tile)
            for query in range(row_start, row_stop):
                row_distances = tile[query - row_start, :count]
                if core_distances is not None:
                    for index in range(count):
                        row_distances[index] = max(
                            row_distances[index], core_distances[start + index]
                        )
                _insert_row_candidates(
                    neighbor_lists,
                    query,
                    row_distances,
                    start,
                    component_ids,
                    query_components[query - query_range[0]],
                )
                for offset in range(0, count if len(limits) else 0, LANES):
                    max_costs = load_partial(
                        limits, start - target_range[0] + offset, count - offset
                    )
                    candidate_mask = pack_mask(
                        load_partial(row_distances, offset, count - offset) < max_costs
                    )
                    while candidate_mask:
                        index = offset + count_trailing_zeros(candidate_mask)
                        candidate_mask &= candidate_mask - 1
                        try_insert_neighbor(
                            neighbor_lists, start + index, query, row_distances[index]
                        )
                        limits[start - target_range[0] + index] = neighbor_lists.costs[
                            start + index, last_rank
                        ]
