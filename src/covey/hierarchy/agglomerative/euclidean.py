"""Linkage of rows that are points in Euclidean space, where a spatial index finds neighbors."""

from typing import NamedTuple

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.centroid import (
    ClusterCentroids,
    GemmMergeBackend,
    KdTreeMergeBackend,
    merge_sequentially,
    recompute_merge_costs,
)
from covey.hierarchy.agglomerative.lance_williams import NON_MONOTONIC_METHODS, SINGLE
from covey.hierarchy.agglomerative.merges import MergeList, sort_monotonic_merges
from covey.hierarchy.agglomerative.mst_boruvka import build_mst_gemm, build_mst_kdtree
from covey.hierarchy.agglomerative.reciprocal_nn import merge_reciprocal_neighbors
from covey.hierarchy.agglomerative.scaling import condition_points
from covey.neighbors.base import NeighborLists, WeightedPoints
from covey.neighbors.brute_gemm import GemmNeighborSearch
from covey.neighbors.kdtree import KdTree, build_kdtree, search_kdtree, should_use_kdtree
from covey.neighbors.kdtree_knn import find_knn_kdtree
from covey.neighbors.kdtree_order import compute_kd_order
from covey.numerics.gather import take_rows
from covey.runtime.arrays import FloatArray, IntArray

MAX_SEQUENTIAL_CLUSTERS = 200  # Rounds leave this many clusters to be merged sequentially.
MAX_KDTREE_COLUMNS = 100
_STAGE_REDUCTION_FACTOR = 4
_MIN_ACCURATE_DISTANCE = 1e-5  # relative to the largest coordinate, whose rounding is 1e-11 of it
# Each is the Euclidean distance between transformed rows, or a multiple of its square.
_EUCLIDEAN_METRICS = ("euclidean", "sqeuclidean", "cosine", "correlation")


class _ConditionedPoints(NamedTuple):
    points: FloatArray  # the transformed rows at `row_indices`, shifted and divided by `scale`
    row_indices: IntArray
    scale: float


def has_euclidean_points(distances: DistanceProvider) -> bool:
    """Return whether the rows are complete, and the metric is (squared) Euclidean or angular."""
    return distances.metric in _EUCLIDEAN_METRICS and not distances.has_missing


def merge_euclidean_points(
    distances: NativeDistanceProvider, method: int, sizes: FloatArray
) -> MergeList:
    """Return the merges in their final order, with heights in the units of the metric."""
    points, row_indices, scale = prepare_points(distances)
    if method == SINGLE:
        tree = try_build_kdtree(weighted_points := WeightedPoints.from_points(points))
        merges = (
            build_mst_kdtree(tree, weighted_points) if tree else build_mst_gemm(weighted_points)
        )
    else:
        # A centroid's rounding error scales with its coordinates, and can exceed small distances.
        min_accurate_cost = (
            _MIN_ACCURATE_DISTANCE * max(points.max(), -points.min())
        ) ** 2 * sizes.max()
        merge_centroids = (
            merge_sequentially if method in NON_MONOTONIC_METHODS else _merge_in_stages
        )
        merges = merge_centroids(ClusterCentroids.from_points(points, sizes[row_indices], method))
        if merges.heights.min(initial=np.inf) < min_accurate_cost:
            offsets = ClusterCentroids.from_points(
                np.zeros_like(points), sizes[row_indices], method
            )
            recompute_merge_costs(offsets, prepare_points(distances).points, merges)
        if method not in NON_MONOTONIC_METHODS:
            merges = sort_monotonic_merges(merges, len(row_indices))

    merges = merges._replace(
        heights=convert_costs_to_distances(merges.heights, distances, scale)
    ).remap_rows(row_indices)
    return merges.sort_by_height() if method == SINGLE else merges


def find_all_knn_euclidean(distances: NativeDistanceProvider, n_neighbors: int) -> NeighborLists:
    """Return every row's `n_neighbors` nearest rows."""
    points, row_indices, scale = prepare_points(distances)
    weighted_points, all_indices = WeightedPoints.from_points(points), np.arange(len(row_indices))
    tree = try_build_kdtree(weighted_points)
    point_neighbors = (
        find_knn_kdtree(tree, n_neighbors)
        if tree
        else GemmNeighborSearch(weighted_points).find_knn(all_indices, all_indices, n_neighbors)
    )
    row_neighbors = NeighborLists.create_empty(len(row_indices), n_neighbors)
    row_neighbors.neighbors[row_indices] = np.append(row_indices, -1)[point_neighbors.neighbors]
    row_neighbors.costs[row_indices] = convert_costs_to_distances(
        point_neighbors.costs, distances, scale
    )
    return row_neighbors


def find_representatives_euclidean(
    distances: NativeDistanceProvider, weights: FloatArray
) -> IntArray:
    """Map a row of positive weight to itself, and any other to its nearest such row."""
    points, row_indices, _ = prepare_points(distances)
    weighted_points, all_indices = WeightedPoints.from_points(points), np.arange(len(row_indices))
    weighted_points.component_ids[:] = weights[row_indices] > 0
    nearest, zero_weight_points = (
        all_indices.copy(),
        np.flatnonzero(weighted_points.component_ids == 0),
    )
    if tree := try_build_kdtree(weighted_points):
        search_kdtree(
            tree, weighted_points, zero_weight_points, nearest, np.empty(len(row_indices))
        )
    else:
        nearest[zero_weight_points] = (
            GemmNeighborSearch(weighted_points)
            .find_knn(zero_weight_points, all_indices, 1)
            .neighbors[:, 0]
        )
    representatives = np.empty_like(all_indices)
    representatives[row_indices] = row_indices[nearest]
    return representatives


def prepare_points(distances: NativeDistanceProvider) -> _ConditionedPoints:
    """Copy and condition the rows, in kd order for memory locality unless they are too wide."""
    transformed_rows = distances.transformed_rows
    row_indices: IntArray = np.arange(len(transformed_rows))
    if transformed_rows.shape[1] <= MAX_KDTREE_COLUMNS:
        row_indices = compute_kd_order(transformed_rows, row_indices)
    points = take_rows(transformed_rows, row_indices)
    return _ConditionedPoints(points, row_indices, condition_points(points))


def convert_costs_to_distances(
    costs: FloatArray, distances: NativeDistanceProvider, scale: float
) -> FloatArray:
    """Convert squared `costs` between points divided by `scale` to the units of the metric."""
    result = np.sqrt(costs) if distances.metric == "euclidean" else costs * scale
    result *= scale
    result *= distances.fitted_metric.template.factor
    return result


def _merge_in_stages(centroids: ClusterCentroids) -> MergeList:
    """Merge in stages of rounds, renumbering the active clusters to keep them contiguous."""
    merge_lists, cluster_ids = [], np.arange(len(centroids.sizes))
    while len(cluster_ids) > MAX_SEQUENTIAL_CLUSTERS:
        target_count = max(MAX_SEQUENTIAL_CLUSTERS, len(cluster_ids) // _STAGE_REDUCTION_FACTOR)
        merges, active, _ = merge_reciprocal_neighbors(
            _create_merge_backend(centroids), len(cluster_ids), target_count
        )
        merge_lists.append(merges.remap_rows(cluster_ids))
        if centroids.weighted_points.points.shape[1] <= MAX_KDTREE_COLUMNS:
            active = compute_kd_order(centroids.weighted_points.points, active)
        centroids, cluster_ids = centroids.take(active), cluster_ids[active]
        if len(cluster_ids) > target_count:
            break
    return MergeList.from_parts(
        [*merge_lists, merge_sequentially(centroids).remap_rows(cluster_ids)]
    )


def try_build_kdtree(weighted_points: WeightedPoints) -> KdTree | None:
    """Return a kd-tree of the points, or None if GEMM search is expected to be faster."""
    if weighted_points.points.shape[1] > MAX_KDTREE_COLUMNS:
        return None
    tree = build_kdtree(weighted_points, np.arange(len(weighted_points.points)))
    return tree if should_use_kdtree(tree, weighted_points) else None


def _create_merge_backend(centroids: ClusterCentroids) -> KdTreeMergeBackend | GemmMergeBackend:
    """Return a kd-tree backend for `centroids`, or a GEMM one if that is expected to be faster."""
    tree = try_build_kdtree(centroids.weighted_points)
    return KdTreeMergeBackend(centroids, tree) if tree else GemmMergeBackend(centroids)
