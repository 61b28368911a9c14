"""Merging all reciprocal nearest neighbors in each round.

Under a reducible linkage, a merged cluster is never nearer to a third than its nearer child was. So
reciprocal pairs belong to the tree regardless of other merges, and only new clusters and those
whose neighbor was merged (the stale clusters) need another search.
"""

from typing import NamedTuple, Protocol

import numpy as np

from covey.hierarchy.agglomerative.merges import MergeList
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

# Rounds may waste this fraction of the time that merging the rest sequentially would take.
_MAX_WASTED_FRACTION = 0.05


class MergeBackend(Protocol):
    """Neighbor search and merging for clusters, each identified by one of its rows."""

    def find_neighbors(
        self, stale: IntArray, active: IntArray, neighbors: IntArray, costs: FloatArray
    ) -> float:
        """Write each stale cluster's nearest neighbor and cost, or -1 and a lower bound.

        A cluster with neighbor -1 stays stale. Return the effort, as the number of sequential
        merges that would take as long.
        """

    def merge_pairs(self, pairs: MergeList) -> None:
        """Merge each second cluster of `pairs` into the first."""


class ReciprocalMergeResult(NamedTuple):
    merges: MergeList
    active: IntArray  # the remaining clusters
    lower_bounds: FloatArray  # on the cost from each active cluster to any other


def merge_reciprocal_neighbors(
    backend: MergeBackend, n_clusters: int, n_remaining: int
) -> ReciprocalMergeResult:
    """Merge until at most `n_remaining` clusters are left, or rounds become inefficient.

    Steadily increasing spacing, or many rows with the same neighbor, yields one pair per round.
    """
    neighbors, costs = np.zeros(n_clusters, np.int64), np.zeros(n_clusters)
    merges, merge_round = MergeList.allocate(n_clusters), np.zeros(n_clusters, np.int32)
    active: IntArray = np.arange(n_clusters)
    stale = active.copy()
    n_merges, round_number, wasted_effort = 0, 0, 0.0
    while len(active) > n_remaining and wasted_effort <= _MAX_WASTED_FRACTION * len(active):
        round_number += 1
        effort = backend.find_neighbors(stale, active, neighbors, costs)
        pairs = merges.drop_first(n_merges)
        n_pairs = _find_reciprocal_pairs(stale, neighbors, costs, merge_round, round_number, *pairs)
        if not n_pairs:
            break
        backend.merge_pairs(pairs.take_first(n_pairs))
        stale = np.empty_like(active)
        stale = stale[: _drop_merged_clusters(active, neighbors, merge_round, round_number, stale)]
        active = active[: len(active) - n_pairs]
        n_merges += n_pairs
        wasted_effort = max(0.0, wasted_effort + effort - n_pairs) if round_number > 1 else 0.0
    return ReciprocalMergeResult(merges.take_first(n_merges), active, costs[active])


@kernel
def _find_reciprocal_pairs(
    stale: IntArray,
    neighbors: IntArray,
    costs: FloatArray,
    merge_round: IntArray,
    round_number: int,
    first: IntArray,
    second: IntArray,
    heights: FloatArray,
) -> int:
    """Write the pairs and return their count. `merge_round` gets ±`round_number`, - for `second`.

    A neighbor with no nearer cluster is equivalent to a reciprocal one. Accepting those lets a
    grid, where all distances tie, halve in each round.
    """
    n_pairs = 0
    for cluster in stale:  # Two clusters that both kept their neighbors were not a pair before.
        neighbor = neighbors[cluster]
        # The two costs of a reciprocal pair can differ by rounding.
        if neighbor < 0 or (costs[cluster] > costs[neighbor] and neighbors[neighbor] != cluster):
            continue
        if abs(merge_round[cluster]) != round_number and abs(merge_round[neighbor]) != round_number:
            merge_round[cluster], merge_round[neighbor] = round_number, -round_number
            first[n_pairs], second[n_pairs], heights[n_pairs] = cluster, neighbor, costs[cluster]
            n_pairs += 1
    return n_pairs


@kernel
def _drop_merged_clusters(
    active: IntArray, neighbors: IntArray, merge_round: IntArray, round_number: int, stale: IntArray
) -> int:
    """Compact `active`, write the clusters that need a search to `stale`, and count those."""
    n_active = n_stale = 0
    for cluster in active:
        is_active = merge_round[cluster] >= 0
        neighbor = neighbors[cluster]
        needs_search = (neighbor < 0) | (abs(merge_round[neighbor]) == round_number)
        active[n_active] = stale[n_stale] = cluster
        n_active += is_active
        n_stale += is_active & needs_search
    return n_stale
