"""Matrix-free linkages that need only each cluster's centroid, size and variance."""

from typing import NamedTuple

import numpy as np

from covey.hierarchy.agglomerative.candidate_lists import CandidateLists
from covey.hierarchy.agglomerative.lance_williams import CENTROID, WARD, compute_second_fraction
from covey.hierarchy.agglomerative.merges import MergeList
from covey.hierarchy.agglomerative.tournament import (
    allocate_tournament,
    build_tournament,
    update_tournament,
)
from covey.neighbors.base import NeighborLists, WeightedPoints, compute_pair_cost, map_slices
from covey.neighbors.brute_gemm import GemmNeighborSearch
from covey.neighbors.kdtree import (
    KdTree,
    allocate_search_stack,
    find_nearest_point,
    refit_kdtree,
    refit_point,
    search_kdtree,
    should_use_kdtree,
    sort_and_build_kdtree,
)
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

_ELEMENTS_PER_CALL = 1 << 24
_ELEMENTS_PER_TASK = 1 << 16
_N_CANDIDATES = 16
_MIN_PAIRED_RATIO = 0.03  # paired clusters per unresolved cluster, to defer a full search
_LEAVES_PER_MERGE = 16  # Refitting this many takes as long as one merge with its searches.
_ROUND_OVERHEAD = 20  # Python's time per round, in sequential merges


class ClusterCentroids(NamedTuple):
    """Clusters as weighted points. For average and weighted linkage, costs are mean squares."""

    weighted_points: WeightedPoints
    sizes: FloatArray
    method: int

    @classmethod
    def from_points(cls, points: FloatArray, sizes: FloatArray, method: int) -> ClusterCentroids:
        """Make each point a cluster. Later merges overwrite `points` and `sizes`."""
        weighted_points = WeightedPoints.from_points(points)
        if method == WARD:
            weighted_points.inverse_weights[:] /= sizes
        return cls(weighted_points, sizes, method)

    def take(self, clusters: IntArray) -> ClusterCentroids:
        """Return a copy of `clusters`, renumbered from 0."""
        weighted_points = WeightedPoints.from_points(
            self.weighted_points.points.take(clusters, axis=0)
        )
        weighted_points.inverse_weights[:] = self.weighted_points.inverse_weights[clusters]
        weighted_points.variances[:] = self.weighted_points.variances[clusters]
        return ClusterCentroids(weighted_points, self.sizes[clusters], self.method)


@kernel(inner=True)
def _merge_pair(centroids: ClusterCentroids, first: int, second: int) -> None:
    """Merge cluster `second` into `first`, and mark `second` as removed."""
    weighted_points, sizes, method = centroids
    second_fraction = compute_second_fraction(method, sizes[first], sizes[second])
    first_point, second_point = weighted_points.points[first], weighted_points.points[second]
    squared_distance = 0.0
    for column in range(len(first_point)):
        delta = second_point[column] - first_point[column]
        squared_distance += delta * delta
        # Interpolating from the heavier side minimizes the rounding error.
        first_point[column] = (
            first_point[column] + second_fraction * delta
            if second_fraction < 0.5
            else second_point[column] - (1 - second_fraction) * delta
        )
    sizes[first] += sizes[second]
    weighted_points.inverse_weights[second] = np.nan
    if method == WARD:
        weighted_points.inverse_weights[first] = 0.5 / sizes[first]
    elif method < CENTROID:
        within_variance = (1 - second_fraction) * weighted_points.variances[
            first
        ] + second_fraction * weighted_points.variances[second]
        weighted_points.variances[first] = (
            within_variance + second_fraction * (1 - second_fraction) * squared_distance
        )


@kernel
def merge_centroid_pairs(centroids: ClusterCentroids, first: IntArray, second: IntArray) -> None:
    """Merge each cluster `second[i]` into `first[i]`, updating `centroids` in place."""
    for pair in range(len(first)):
        _merge_pair(centroids, first[pair], second[pair])


@kernel
def recompute_merge_costs(offsets: ClusterCentroids, points: FloatArray, merges: MergeList) -> None:
    """Recompute `merges.heights`, storing each centroid as an offset from its cluster's point.

    `offsets` starts with one cluster at zero for each point, and is overwritten.
    """
    for step in range(len(merges.heights)):
        first, second = merges.first[step], merges.second[step]
        for column in range(points.shape[1]):
            offsets.weighted_points.points[second, column] += (
                points[second, column] - points[first, column]
            )
        merges.heights[step] = compute_pair_cost(offsets.weighted_points, first, second)
        _merge_pair(offsets, first, second)


class KdTreeMergeBackend:
    """A `MergeBackend` for low-dimensional points."""

    def __init__(self, centroids: ClusterCentroids, tree: KdTree) -> None:
        self.centroids, self.tree, self.is_fitted = centroids, tree, True

    def find_neighbors(
        self, stale: IntArray, active: IntArray, neighbors: IntArray, costs: FloatArray
    ) -> float:
        """Write the `neighbors` and `costs` of `stale`; return the effort in sequential merges.

        The tree is first rebuilt if over a third of its points are inactive, or refitted if
        outdated.
        """
        weighted_points = self.centroids.weighted_points
        if 3 * len(active) < 2 * len(self.tree.point_indices):
            self.tree = sort_and_build_kdtree(weighted_points, active)
        elif not self.is_fitted:
            refit_kdtree(self.tree, weighted_points)
        search_kdtree(self.tree, weighted_points, stale, neighbors, costs)
        return _ROUND_OVERHEAD + len(self.tree.leaves) / _LEAVES_PER_MERGE + len(stale) / 10

    def merge_pairs(self, pairs: MergeList) -> None:
        """Merge the centroids of `pairs`, and mark the kd-tree as needing a refit."""
        merge_centroid_pairs(self.centroids, pairs.first, pairs.second)
        self.is_fitted = False


class GemmMergeBackend:
    """A `MergeBackend` for high-dimensional points."""

    def __init__(self, centroids: ClusterCentroids) -> None:
        self.centroids, self.gemm_search = centroids, GemmNeighborSearch(centroids.weighted_points)
        self.candidates = CandidateLists(centroids.method, centroids.sizes, _N_CANDIDATES)

    def find_neighbors(
        self, stale: IntArray, active: IntArray, neighbors: IntArray, costs: FloatArray
    ) -> float:
        """Write the `neighbors` and `costs` of `stale`; return the effort in sequential merges.

        Candidate lists are tried first. While they yield enough pairs, unresolved clusters keep the
        neighbor -1; otherwise a full search refills their lists.
        """
        self.candidates.update_neighbors(stale, self._compute_candidate_costs, neighbors, costs)
        stale_neighbors = neighbors[stale]
        unresolved = stale[stale_neighbors < 0]
        # Defer the full search while the lists yield pairs; it then has fewer clusters to scan.
        n_paired = np.count_nonzero(
            (stale_neighbors >= 0) & (costs[stale] <= costs[stale_neighbors])
        )
        if n_paired >= _MIN_PAIRED_RATIO * len(unresolved):
            unresolved = unresolved[:0]
        else:
            unresolved = (
                active if 2 * len(unresolved) > len(active) else unresolved
            )  # Uses each product twice.
            self.candidates.set_search_results(
                unresolved,
                self.gemm_search.find_knn(unresolved, active, _N_CANDIDATES),
                neighbors,
                costs,
            )
        # In full scans, of which a sequential merge takes about three: Python overhead, packing
        # the targets, the matrix product, and the candidate lists.
        elements_per_scan = len(active) * self.centroids.weighted_points.points.shape[1]
        return (
            8e6 / elements_per_scan + 18 + len(unresolved) / 10 + 30 * len(stale) / len(active)
        ) / 3

    def merge_pairs(self, pairs: MergeList) -> None:
        """Merge the candidate lists and the centroids of `pairs`."""
        self.candidates.merge_pairs(pairs)
        merge_centroid_pairs(self.centroids, pairs.first, pairs.second)

    def _compute_candidate_costs(self, stale: IntArray, candidates: NeighborLists) -> None:
        """Write the cost from each `stale` cluster to its candidates into `candidates.costs`."""
        weighted_points = self.centroids.weighted_points
        map_slices(
            lambda task_slice: _fill_candidate_costs(
                weighted_points, stale[task_slice], candidates.slice_queries(task_slice)
            ),
            len(stale),
            _ELEMENTS_PER_TASK // weighted_points.points.shape[1],
        )


@kernel
def _fill_candidate_costs(
    weighted_points: WeightedPoints, stale: IntArray, candidates: NeighborLists
) -> None:
    """Write the cost from each `stale` cluster to its candidates into `candidates.costs`."""
    for index, cluster in enumerate(stale):
        for rank, other in enumerate(candidates.neighbors[index]):
            if other < 0:
                break
            candidates.costs[index, rank] = compute_pair_cost(weighted_points, cluster, other)


def merge_sequentially(centroids: ClusterCentroids) -> MergeList:
    """Merge the closest pair until one cluster is left, for any linkage. Heights are costs.

    Each cluster stores its minimum cost to the clusters that existed at its last search. That stays
    a lower bound, and is recomputed only if it is the global minimum and the neighbor has changed.
    """
    weighted_points = centroids.weighted_points
    n_clusters, n_columns = weighted_points.points.shape
    merges, active = MergeList.allocate(n_clusters - 1), np.arange(n_clusters)
    neighbors, lower_bounds = np.empty(n_clusters, np.int64), np.full(n_clusters, np.inf)
    # The merge count at each cluster's last search, and at its last change.
    last_search_step, last_change_step = np.zeros((2, n_clusters), np.int64)
    tournament, bound_stack = allocate_tournament(n_clusters), allocate_search_stack()
    tree = sort_and_build_kdtree(weighted_points, active)
    if should_use_kdtree(tree, weighted_points):
        search_kdtree(tree, weighted_points, active, neighbors, lower_bounds)
    else:
        neighbor_lists = GemmNeighborSearch(weighted_points).find_knn(active, active, 1)
        neighbors[:], lower_bounds[:] = neighbor_lists.neighbors[:, 0], neighbor_lists.costs[:, 0]
    build_tournament(tournament, lower_bounds)
    n_merges = 0
    while (n_active := n_clusters - n_merges) > 1:
        if 3 * n_active < 2 * len(tree.point_indices) and n_active > 256:
            tree = sort_and_build_kdtree(
                weighted_points, tree.point_indices[lower_bounds[tree.point_indices] < np.inf]
            )
        stop = n_merges + min(n_active - 1, n_active // 8 + 256)
        n_merges = _merge_closest_pairs(
            centroids, tree, neighbors, lower_bounds, last_search_step, last_change_step,
            tournament, bound_stack, merges, n_merges,
            stop, _ELEMENTS_PER_CALL // (n_columns + 16),
        )  # fmt: skip
    return merges


@kernel
def _merge_closest_pairs(
    centroids: ClusterCentroids,
    tree: KdTree,
    neighbors: IntArray,
    lower_bounds: FloatArray,
    last_search_step: IntArray,
    last_change_step: IntArray,
    tournament: IntArray,
    bound_stack: FloatArray,
    merges: MergeList,
    n_merges: int,
    stop: int,
    visit_budget: int,
) -> int:
    """Merge until the merge count is `stop` or `visit_budget` is spent. Return the merge count."""
    weighted_points = centroids.weighted_points
    while n_merges < stop and visit_budget > 0:
        cluster = tournament[0, 1]
        other = neighbors[cluster]
        if last_change_step[other] <= last_search_step[cluster]:
            merges.first[n_merges], merges.second[n_merges] = cluster, other
            merges.heights[n_merges] = lower_bounds[cluster]
            n_merges += 1
            _merge_pair(centroids, cluster, other)
            lower_bounds[other] = np.inf
            update_tournament(tournament, lower_bounds, other)
            for point_index in (cluster, other):
                last_change_step[point_index] = n_merges
                refit_point(tree, weighted_points, point_index)
        neighbors[cluster], lower_bounds[cluster], n_visits = find_nearest_point(
            tree, weighted_points, cluster, np.inf, bound_stack
        )
        last_search_step[cluster] = n_merges
        update_tournament(tournament, lower_bounds, cluster)
        visit_budget -= n_visits
    return n_merges
