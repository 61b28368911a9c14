"""Candidate neighbor lists that let most clusters avoid a full search.

Each cluster stores its nearest clusters, and a radius that bounds its cost to all others from
below. Reducibility preserves the bound as the others merge, so the best candidate is the true
nearest neighbor while it is within the radius. A merged cluster inherits both lists.
"""

from collections.abc import Callable

import numpy as np

from covey.hierarchy.agglomerative.lance_williams import compute_merged_cost
from covey.hierarchy.agglomerative.merges import MergeList
from covey.neighbors.base import NeighborLists, map_slices, try_insert_neighbor
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

# A cost that ties with the radius may have been summed in another order.
_RADIUS_TOLERANCE = 1 + 1e-14
_CLUSTERS_PER_TASK = 1024

# Writes the costs from clusters to their unsorted candidates. A short list ends with -1.
CostCallback = Callable[[IntArray, NeighborLists], None]


class CandidateLists:
    """Each cluster's nearest clusters, and a lower bound on its cost to all the others."""

    def __init__(self, method: int, sizes: FloatArray, n_neighbors: int) -> None:
        """Start with empty lists of `n_neighbors`. The caller must keep `sizes` up to date."""
        self.method, self.sizes, self.n_neighbors = method, sizes, n_neighbors
        self.min_size = float(sizes.min())
        self.lists = np.full((len(sizes), 2, n_neighbors), -1, np.int32)  # original and inherited
        self.radii = np.full(len(sizes), -np.inf)
        self.merged_into = np.arange(len(sizes), dtype=np.int32)

    def set_search_results(
        self,
        clusters: IntArray,
        neighbor_lists: NeighborLists,
        neighbors: IntArray,
        costs: FloatArray,
    ) -> None:
        """Store the `neighbor_lists` of a full search, and write `neighbors` and `costs`."""
        self.lists[clusters, 0], self.radii[clusters] = (
            neighbor_lists.neighbors,
            neighbor_lists.costs[:, -1],
        )
        neighbors[clusters], costs[clusters] = (
            neighbor_lists.neighbors[:, 0],
            neighbor_lists.costs[:, 0],
        )

    def update_neighbors(
        self, stale: IntArray, compute_costs: CostCallback, neighbors: IntArray, costs: FloatArray
    ) -> None:
        """Write each stale cluster's neighbor and cost, or -1 if its list cannot determine them."""
        stale = stale[neighbors[stale] >= 0]  # An exhausted list stays exhausted.
        candidates = NeighborLists.create_empty(len(stale), 2 * self.n_neighbors)
        _resolve_candidate_ids(
            stale,
            self.lists,
            self.merged_into,
            np.full_like(self.merged_into, -1),
            candidates.neighbors,
        )
        compute_costs(stale, candidates)

        def select_in_slice(task_slice: slice) -> None:
            task_candidates, selected = (
                candidates.slice_queries(task_slice),
                NeighborLists.create_empty(1, self.n_neighbors + 1),
            )
            _select_nearest_candidates(
                stale[task_slice],
                task_candidates,
                selected,
                self.lists,
                self.radii,
                neighbors,
                costs,
            )

        map_slices(select_in_slice, len(stale), _CLUSTERS_PER_TASK)

    def merge_pairs(self, pairs: MergeList) -> None:
        """Combine the lists of each pair. Call this before `sizes` changes."""
        _merge_lists(
            pairs, self.method, self.sizes, self.min_size, self.lists, self.radii, self.merged_into
        )


@kernel
def _resolve_candidate_ids(
    stale: IntArray, lists: IntArray, merged_into: IntArray, last_seen_by: IntArray, out: IntArray
) -> None:
    """Write each stale cluster's candidates to `out` by current id, without itself or repeats."""
    for index, cluster in enumerate(stale):
        last_seen_by[cluster] = cluster
        count = 0
        for side in range(2):
            for candidate in lists[cluster, side]:
                if candidate < 0:
                    break
                root = merged_into[candidate]
                while merged_into[root] != root:
                    root = merged_into[root]
                merged_into[candidate] = root
                if last_seen_by[root] != cluster:
                    last_seen_by[root] = cluster
                    out[index, count] = root
                    count += 1


@kernel
def _select_nearest_candidates(
    stale: IntArray,
    candidates: NeighborLists,
    selected: NeighborLists,
    lists: IntArray,
    radii: FloatArray,
    neighbors: IntArray,
    costs: FloatArray,
) -> None:
    """Keep the nearest candidates within each radius; write `lists`, `radii` and the best one."""
    n_neighbors = lists.shape[2]
    for index, cluster in enumerate(stale):
        for rank in range(n_neighbors + 1):
            selected.neighbors[0, rank], selected.costs[0, rank] = -1, np.inf
        for rank in range(2 * n_neighbors):
            if candidates.neighbors[index, rank] < 0:
                break
            if candidates.costs[index, rank] <= radii[cluster] * _RADIUS_TOLERANCE:
                try_insert_neighbor(
                    selected, 0, candidates.neighbors[index, rank], candidates.costs[index, rank]
                )
        for rank in range(n_neighbors):
            lists[cluster, 0, rank] = selected.neighbors[0, rank]
        lists[cluster, 1, 0] = -1
        radii[cluster] = min(radii[cluster], selected.costs[0, n_neighbors])
        neighbors[cluster] = selected.neighbors[0, 0]
        costs[cluster] = selected.costs[0, 0] if selected.neighbors[0, 0] >= 0 else radii[cluster]


@kernel
def _merge_lists(
    pairs: MergeList,
    method: int,
    sizes: FloatArray,
    min_size: float,
    lists: IntArray,
    radii: FloatArray,
    merged_into: IntArray,
) -> None:
    """Append each second cluster's list to the first's, and update `radii` and `merged_into`."""
    for pair in range(len(pairs.heights)):
        first, second, cost = pairs.first[pair], pairs.second[pair], pairs.heights[pair]
        # A cluster in neither list is beyond both radii. Ward's update is smallest at `min_size`.
        merged_pair = sizes[first], sizes[second], cost
        radii[first] = compute_merged_cost(
            method, radii[first], radii[second], min_size, merged_pair
        )
        for rank in range(lists.shape[2]):
            lists[first, 1, rank] = lists[second, 0, rank]
        merged_into[second] = first
