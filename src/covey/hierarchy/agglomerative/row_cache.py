"""Average, complete and weighted linkage when the cost matrix does not fit in memory.

Each cluster has a lower bound on its cost to any other, and the smallest bound is processed first.
The bounds therefore predict which matrix rows will be read next, and only those are cached.
"""

from typing import NamedTuple

import numpy as np

from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.cluster_costs import (
    LabeledPanels,
    accumulate_distance,
    reduce_linkage_distances,
)
from covey.hierarchy.agglomerative.lance_williams import compute_second_fraction
from covey.hierarchy.agglomerative.matrix import find_minimum
from covey.hierarchy.agglomerative.merges import MergeList
from covey.hierarchy.agglomerative.tournament import (
    allocate_tournament,
    build_tournament,
    update_tournament,
)
from covey.neighbors.base import OVERFLOW_MESSAGE
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES

_MIN_SLOTS, _MAX_SLOTS = 8, 4096
_ROWS_PER_LOAD = 1024
_ELEMENTS_PER_CALL = 1 << 26
_NO_CACHE_MISS, _OVERFLOW = -1, -2


class _CostRowCache(NamedTuple):
    costs: FloatArray  # (n_slots, n_clusters); infinite from a cluster to itself
    slot_clusters: IntArray  # each slot's cluster, or -1
    cluster_slots: IntArray  # each cluster's slot, or -1


class _CachedMergeState(NamedTuple):
    lower_bounds: FloatArray
    tournament: IntArray  # over `lower_bounds`
    neighbors: IntArray  # from the last search; initially each cluster itself
    inactive_penalties: FloatArray  # 0, or infinity for an inactive cluster
    sizes: FloatArray
    merge_fractions: FloatArray  # (n_merges, 2): the weight fraction of each side in each merge
    method: int


def merge_with_row_cache(
    distances: NativeDistanceProvider,
    rows: LabeledPanels,
    method: int,
    sizes: FloatArray,
    lower_bounds: FloatArray,
    max_bytes: float,
    n_remaining: int,
) -> MergeList:
    """Merge the clusters of `rows` until `n_remaining` are left, caching about `max_bytes`.

    The second cluster of a pair merges into the first. `rows`, `sizes` and `lower_bounds` are
    overwritten.
    """
    n_clusters = len(sizes)
    n_slots = int(np.clip(max_bytes / (8 * n_clusters), _MIN_SLOTS, _MAX_SLOTS))
    cache = _CostRowCache(
        np.zeros((n_slots, n_clusters)), np.full(n_slots, -1), np.full(n_clusters, -1)
    )
    inactive_penalties = np.where(np.arange(n_clusters + LANES) < n_clusters, 0, np.inf)
    merge_fractions = np.empty((n_clusters - 1, 2))
    state = _CachedMergeState(
        lower_bounds,
        allocate_tournament(n_clusters),
        np.arange(n_clusters),
        inactive_penalties,
        sizes,
        merge_fractions,
        method,
    )
    build_tournament(state.tournament, lower_bounds)
    row_counts, merges = np.bincount(rows.labels), MergeList.allocate(n_clusters - n_remaining)
    merged_into, factors = np.arange(n_clusters), np.ones(n_clusters)
    n_merges, n_searches = 0, _ELEMENTS_PER_CALL // n_clusters + 1
    while n_merges < n_clusters - n_remaining:
        start = n_merges
        n_merges, missed_cluster = _merge_closest_pairs(state, cache, merges, n_merges, n_searches)
        if missed_cluster == _OVERFLOW:
            raise ValueError(OVERFLOW_MESSAGE)
        _relabel_rows(
            merges, merge_fractions, start, n_merges, merged_into, factors, *rows[1:], row_counts
        )
        if missed_cluster != _NO_CACHE_MISS:
            loaded_clusters = _reserve_slots(state, cache, row_counts, missed_cluster)
            _load_cost_rows(distances, rows, method, cache, loaded_clusters)
    return merges


def _reserve_slots(
    state: _CachedMergeState, cache: _CostRowCache, row_counts: IntArray, missed_cluster: int
) -> IntArray:
    """Assign slots to `missed_cluster` and to the clusters likely to be read next; return them."""
    lower_bounds, slot_clusters, n_next = (
        state.lower_bounds,
        cache.slot_clusters,
        len(cache.slot_clusters) // 4,
    )
    last = min(n_next, len(lower_bounds) - 1)
    next_clusters = np.flatnonzero(lower_bounds <= np.partition(lower_bounds, last)[last])
    next_clusters = next_clusters[np.argsort(lower_bounds[next_clusters], kind="stable")[:n_next]]
    requested = np.append(
        missed_cluster, np.column_stack([next_clusters, state.neighbors[next_clusters]])
    )
    requested = requested[np.sort(np.unique(requested, return_index=True)[1])]
    uncached = requested[(cache.cluster_slots[requested] < 0) & (row_counts[requested] > 0)]
    uncached = uncached[
        np.cumsum(row_counts[uncached]) <= max(_ROWS_PER_LOAD, row_counts[missed_cluster])
    ]

    # Evict the rows with the longest expected time to reuse, relative to their recomputation cost.
    eviction_scores = (lower_bounds[slot_clusters] - lower_bounds[next_clusters[0]]) / np.maximum(
        row_counts[slot_clusters], 1
    )
    eviction_scores[np.isin(slot_clusters, requested)] = -1
    eviction_scores[slot_clusters < 0] = np.inf
    slots = np.argsort(-eviction_scores, kind="stable")[: len(uncached)]
    cache.cluster_slots[slot_clusters[slots][slot_clusters[slots] >= 0]] = -1
    cache.cluster_slots[uncached], slot_clusters[slots] = slots, uncached
    return uncached


def _load_cost_rows(
    distances: NativeDistanceProvider,
    rows: LabeledPanels,
    method: int,
    cache: _CostRowCache,
    loaded_clusters: IntArray,
) -> None:
    """Compute the matrix rows of `loaded_clusters` into their cache slots."""
    slots, batch_labels = (
        cache.cluster_slots[loaded_clusters],
        np.full(len(cache.cluster_slots), -1),
    )
    batch_labels[loaded_clusters] = np.arange(len(loaded_clusters))
    labels = batch_labels[rows.labels]
    selected_rows = np.flatnonzero(labels >= 0)
    selected_rows = selected_rows[np.argsort(labels[selected_rows], kind="stable")]
    batch = LabeledPanels(
        distances.take(selected_rows).source,
        labels[selected_rows],
        rows.row_fractions[selected_rows],
    )
    cache.costs[slots] = 0
    reduce_linkage_distances(
        batch, rows, np.zeros_like(slots), method, slots * len(batch_labels), cache.costs.ravel()
    )
    cache.costs[slots, loaded_clusters] = np.inf


@kernel
def _merge_closest_pairs(
    state: _CachedMergeState,
    cache: _CostRowCache,
    merges: MergeList,
    n_merges: int,
    n_searches: int,
) -> tuple[int, int]:
    """Merge until a cache miss, or for `n_searches` searches.

    Return the merge count and the missed cluster, or _NO_CACHE_MISS or _OVERFLOW.
    """
    lower_bounds, zero = state.lower_bounds, np.intp(0)
    while n_searches and n_merges < len(merges.heights):
        n_searches -= 1
        cluster = state.tournament[0, 1]
        if cache.cluster_slots[cluster] < 0:
            return n_merges, cluster
        costs = cache.costs[cache.cluster_slots[cluster]]
        cost, neighbor = find_minimum(
            costs, zero, state.inactive_penalties, zero, len(lower_bounds)
        )
        if not cost < np.inf:
            return n_merges, _OVERFLOW
        state.neighbors[cluster] = neighbor
        if cost > lower_bounds[cluster]:
            lower_bounds[cluster] = cost
            update_tournament(state.tournament, lower_bounds, cluster)
        elif cache.cluster_slots[neighbor] < 0:
            return n_merges, neighbor
        else:
            merges.first[n_merges], merges.second[n_merges] = cluster, neighbor
            merges.heights[n_merges] = cost
            _merge_pair(state, cache, cluster, neighbor, state.merge_fractions[n_merges])
            update_tournament(state.tournament, lower_bounds, neighbor)
            n_merges += 1
    return n_merges, _NO_CACHE_MISS


@kernel(inner="inline")
def _merge_pair(
    state: _CachedMergeState,
    cache: _CostRowCache,
    first: int,
    second: int,
    merge_fractions: FloatArray,
) -> None:
    """Merge `second` into `first` in every cached row, and write the two `merge_fractions`."""
    method, sizes = state.method, state.sizes
    first_fraction = merge_fractions[0] = compute_second_fraction(
        method, sizes[second], sizes[first]
    )
    second_fraction = merge_fractions[1] = compute_second_fraction(
        method, sizes[first], sizes[second]
    )
    sizes[first] += sizes[second]
    for slot in range(len(cache.slot_clusters)):
        if cache.slot_clusters[slot] >= 0:
            partial_cost = accumulate_distance(
                method, 0.0, cache.costs[slot, first], first_fraction
            )
            cache.costs[slot, first] = accumulate_distance(
                method, partial_cost, cache.costs[slot, second], second_fraction
            )
    first_costs, second_costs = (
        cache.costs[cache.cluster_slots[first]],
        cache.costs[cache.cluster_slots[second]],
    )
    for cluster in range(len(sizes)):
        partial_cost = accumulate_distance(method, 0.0, first_costs[cluster], first_fraction)
        first_costs[cluster] = accumulate_distance(
            method, partial_cost, second_costs[cluster], second_fraction
        )
    first_costs[first] = state.inactive_penalties[second] = state.lower_bounds[second] = np.inf
    cache.slot_clusters[cache.cluster_slots[second]] = -1
    cache.cluster_slots[second] = -1


@kernel
def _relabel_rows(
    merges: MergeList,
    merge_fractions: FloatArray,
    start: int,
    stop: int,
    merged_into: IntArray,
    factors: FloatArray,
    labels: IntArray,
    row_fractions: FloatArray,
    row_counts: IntArray,
) -> None:
    """Apply merges start:stop to `labels`, `row_fractions` and `row_counts` in one pass."""
    for step in range(stop - 1, start - 1, -1):
        first, second = merges.first[step], merges.second[step]
        merged_into[second], factors[second] = (
            merged_into[first],
            factors[first] * merge_fractions[step, 1],
        )
        factors[first] *= merge_fractions[step, 0]
    for row in range(len(labels)):
        row_fractions[row] *= factors[np.uintp(labels[row])]
        labels[row] = merged_into[np.uintp(labels[row])]
    for step in range(start, stop):
        first, second = merges.first[step], merges.second[step]
        factors[first] = 1.0
        row_counts[first] += row_counts[second]
        row_counts[second] = 0
