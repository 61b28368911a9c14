"""Average, complete and weighted linkage, which need the distances between member rows.

Reciprocal-neighbor rounds first perform the merges that each row's neighbor list determines. The
remaining clusters use a cost matrix, which is only partly cached while it exceeds the memory limit.
"""

import math
from typing import NamedTuple

import numpy as np

from covey.distance.dispatch import fill_row
from covey.distance.kernels import MetricPanels, pack_panels
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.candidate_lists import CandidateLists
from covey.hierarchy.agglomerative.cluster_costs import (
    LabeledPanels,
    accumulate_distance,
    compute_condensed_costs,
)
from covey.hierarchy.agglomerative.euclidean import find_all_knn_euclidean, has_euclidean_points
from covey.hierarchy.agglomerative.lance_williams import compute_second_fraction
from covey.hierarchy.agglomerative.matrix import merge_condensed_matrix
from covey.hierarchy.agglomerative.merges import MergeList, sort_monotonic_merges
from covey.hierarchy.agglomerative.reciprocal_nn import merge_reciprocal_neighbors
from covey.hierarchy.agglomerative.row_cache import merge_with_row_cache
from covey.neighbors.base import NeighborLists, map_slices
from covey.neighbors.brute_metric import find_all_knn_brute
from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.memory import get_available_bytes
from covey.runtime.simd.vector import LANES

MAX_MATRIX_BYTES = 1.2e9  # for the remaining clusters' matrix, or its cached rows
MIN_ACTIVE_CLUSTERS = 1000
_N_CANDIDATES = 32
_GATHER_BATCH_SIZE = 64
_CLUSTERS_PER_TASK = 256


class _ClusterMembers(NamedTuple):
    """Each cluster's rows, as a linked list whose head is the row with the cluster's id."""

    next_row: IntArray  # -1 at the end
    last_row: IntArray
    row_fractions: FloatArray  # each row's weight in its cluster's mean
    sizes: FloatArray
    method: int


def merge_by_pairwise_distances(
    distances: NativeDistanceProvider, method: int, sizes: FloatArray
) -> MergeList:
    """Return the merges by ascending height. `sizes` is overwritten."""
    n_rows = len(sizes)
    members = _ClusterMembers(
        np.full(n_rows, -1), np.arange(n_rows), np.ones(n_rows), sizes, method
    )
    round_merges, active, lower_bounds = merge_reciprocal_neighbors(
        _PairwiseMergeBackend(distances, members), n_rows, MIN_ACTIVE_CLUSTERS
    )
    merge_lists, max_bytes = [round_merges], min(MAX_MATRIX_BYTES, get_available_bytes() / 2)
    if len(active) > (max_matrix_clusters := math.isqrt(int(max_bytes / 4))):
        cache_merges = merge_with_row_cache(
            *_sort_rows_by_cluster(distances, members, active),
            method,
            sizes[active],
            lower_bounds,
            max_bytes,
            max_matrix_clusters,
        ).remap_rows(active)
        _join_member_lists(members, cache_merges.first, cache_merges.second)
        is_active = ~np.isin(active, cache_merges.second)
        merge_lists, active, lower_bounds = (
            [round_merges, cache_merges],
            active[is_active],
            lower_bounds[is_active],
        )
    # Clusters that merge soon go first, where few of their costs need strided column access.
    active = active[lower_bounds.argsort(kind="stable")]
    costs = compute_condensed_costs(_sort_rows_by_cluster(distances, members, active)[1], method)
    matrix_merges = merge_condensed_matrix(costs, method, sizes[active]).remap_rows(active)
    return sort_monotonic_merges(MergeList.from_parts([*merge_lists, matrix_merges]), n_rows)


def _sort_rows_by_cluster(
    distances: NativeDistanceProvider, members: _ClusterMembers, active: IntArray
) -> tuple[NativeDistanceProvider, LabeledPanels]:
    """Return `distances` with its rows in the order of the `active` clusters, and their panels.

    The panels label each row with its cluster's index in `active`.
    """
    order, labels = np.empty((2, distances.n_rows), np.int64)
    _flatten_member_lists(members.next_row, active, order, labels)
    distances = distances.take(order)
    return distances, LabeledPanels(distances.source, labels, members.row_fractions[order])


class _PairwiseMergeBackend:
    """A `MergeBackend` for any native metric."""

    def __init__(self, distances: NativeDistanceProvider, members: _ClusterMembers) -> None:
        self.distances, self.transformed_rows = (
            distances,
            as_read_only(np.ascontiguousarray(distances.transformed_rows)),
        )
        self.members, self.n_gathered = members, 0
        self.candidates = CandidateLists(members.method, members.sizes, _N_CANDIDATES)

    def find_neighbors(
        self, stale: IntArray, active: IntArray, neighbors: IntArray, costs: FloatArray
    ) -> float:
        """Write the `neighbors` and `costs` of `stale`; return the effort in sequential merges.

        Only the first round searches all rows. Later ones use the candidate lists, which may give
        -1.
        """
        if len(active) == self.distances.n_rows:
            find_all_knn = (
                find_all_knn_euclidean
                if has_euclidean_points(self.distances)
                else find_all_knn_brute
            )
            self.candidates.set_search_results(
                active, find_all_knn(self.distances, _N_CANDIDATES), neighbors, costs
            )
            return 0
        self.candidates.update_neighbors(stale, self._compute_candidate_costs, neighbors, costs)
        # In nanoseconds: a round's overhead and gathered rows, divided by one matrix merge.
        effort = (100_000 + self.n_gathered * (8 + self.transformed_rows.shape[1] / 2)) / (
            4 * len(active)
        )
        return effort if 4 * len(active) ** 2 <= MAX_MATRIX_BYTES else effort / 10

    def merge_pairs(self, pairs: MergeList) -> None:
        """Merge the candidate lists and the member lists of `pairs`."""
        self.candidates.merge_pairs(pairs)
        _join_member_lists(self.members, pairs.first, pairs.second)

    def _compute_candidate_costs(self, stale: IntArray, candidates: NeighborLists) -> None:
        """Write `candidates.costs` from member rows, and count the rows read in `n_gathered`."""
        source = self.distances.source

        def compute_slice_costs(task_slice: slice) -> int:
            gathered = source._replace(
                packed_values=pack_panels(
                    np.zeros((_GATHER_BATCH_SIZE, self.transformed_rows.shape[1]))
                )
            )
            float_buffers, rank_buffer = (
                np.empty((3, _GATHER_BATCH_SIZE)),
                np.empty(_GATHER_BATCH_SIZE, np.int64),
            )
            return _fill_candidate_costs(
                self.members,
                source,
                self.transformed_rows,
                stale[task_slice],
                candidates.slice_queries(task_slice),
                gathered,
                float_buffers,
                rank_buffer,
            )

        self.n_gathered = sum(map_slices(compute_slice_costs, len(stale), _CLUSTERS_PER_TASK))


@kernel
def _join_member_lists(members: _ClusterMembers, first: IntArray, second: IntArray) -> None:
    """Append the rows of each `second` cluster to `first`, and update fractions and sizes."""
    next_row, last_row, row_fractions, sizes, method = members
    for pair in range(len(first)):
        first_cluster, second_cluster = first[pair], second[pair]
        for row, partner in ((first_cluster, second_cluster), (second_cluster, first_cluster)):
            fraction = compute_second_fraction(method, sizes[partner], sizes[row])
            while row >= 0:
                row_fractions[row] *= fraction
                row = next_row[row]
        next_row[last_row[first_cluster]], last_row[first_cluster] = (
            second_cluster,
            last_row[second_cluster],
        )
        sizes[first_cluster] += sizes[second_cluster]


@kernel
def _flatten_member_lists(
    next_row: IntArray, active: IntArray, order: IntArray, labels: IntArray
) -> None:
    """Write the rows of the `active` clusters to `order`, and their cluster indices to `labels`."""
    count = 0
    for cluster, row in enumerate(active):
        while row >= 0:
            order[count], labels[count] = row, cluster
            count += 1
            row = next_row[row]


@kernel
def _fill_candidate_costs(
    members: _ClusterMembers,
    source: MetricPanels,
    transformed_rows: FloatArray,
    stale: IntArray,
    candidates: NeighborLists,
    gathered: MetricPanels,
    float_buffers: FloatArray,
    rank_buffer: IntArray,
) -> int:
    """Write each stale cluster's costs to `candidates.costs`. Return the count of gathered rows.

    The candidates' rows are packed into `gathered` in batches, for SIMD comparison.
    """
    method, next_row = members.method, members.next_row
    row_distances, totals, row_fractions = float_buffers[0], float_buffers[1], float_buffers[2]
    n_gathered = 0
    for index, cluster in enumerate(stale):
        candidate_ids, costs = candidates.neighbors[index], candidates.costs[index]
        rank, row = 0, np.int64(candidate_ids[0])
        costs[0] = 0
        while row >= 0:
            count = 0
            while row >= 0 and count < _GATHER_BATCH_SIZE:
                panel, row_values = gathered.packed_values[count // LANES], transformed_rows[row]
                for column in range(len(row_values)):
                    panel[column, np.uintp(count % LANES)] = row_values[column]
                rank_buffer[count], row_fractions[count], totals[count] = (
                    rank,
                    members.row_fractions[row],
                    0,
                )
                count += 1
                row = next_row[row]
                if row < 0 and rank + 1 < len(candidate_ids):
                    rank += 1
                    row, costs[rank] = candidate_ids[rank], 0
            member_row = cluster
            while member_row >= 0:
                fill_row(source, member_row, gathered, 0, count, row_distances)
                fraction = members.row_fractions[member_row]
                for position in range(count):
                    totals[position] = accumulate_distance(
                        method, totals[position], row_distances[position], fraction
                    )
                member_row = next_row[member_row]
            for position in range(count):
                costs[rank_buffer[position]] = accumulate_distance(
                    method, costs[rank_buffer[position]], totals[position], row_fractions[position]
                )
            n_gathered += count
    return n_gathered
