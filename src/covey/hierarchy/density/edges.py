"""The algorithms that find the mutual-reachability edges of rows of positive weight."""

from functools import partial
from typing import cast

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.precomputed import from_square
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.euclidean import (
    convert_costs_to_distances,
    has_euclidean_points,
    prepare_points,
    try_build_kdtree,
)
from covey.hierarchy.agglomerative.merges import MergeList
from covey.hierarchy.agglomerative.mst_boruvka import (
    build_mst_brute,
    build_mst_gemm,
    build_mst_kdtree,
)
from covey.hierarchy.agglomerative.mst_prim import compute_prim_order
from covey.hierarchy.density.core_distances import CoreSettings, find_core_costs
from covey.neighbors.base import WeightedPoints
from covey.neighbors.brute_gemm import GemmNeighborSearch
from covey.neighbors.brute_metric import find_all_knn_brute
from covey.neighbors.kdtree import refit_kdtree
from covey.neighbors.kdtree_knn import find_knn_kdtree
from covey.runtime.arrays import FloatArray

MAX_MATRIX_ROWS = 700  # Up to this size a matrix takes milliseconds, and compiles fastest.


def find_spanning_edges(
    distances: DistanceProvider, settings: CoreSettings
) -> tuple[MergeList, FloatArray]:
    """Return the unsorted edges, and the core distances. `settings.factor` is HDBSCAN's alpha."""
    distances.require_comparable()
    if distances.n_rows <= MAX_MATRIX_ROWS:
        merges, core_distances = find_edges_by_matrix(distances, settings)
    elif has_euclidean_points(distances):
        merges, core_distances = find_edges_euclidean(distances, settings)
    else:
        merges, core_distances = find_edges_brute(distances, settings)
    # max(core, distance / alpha) is max(alpha * core, distance) / alpha.
    alpha = settings.factor
    return merges._replace(heights=merges.heights / alpha), core_distances / alpha


def find_edges_by_matrix(
    distances: DistanceProvider, settings: CoreSettings
) -> tuple[MergeList, FloatArray]:
    """Return the edges and core distances by Prim's algorithm on a square matrix."""
    matrix, rows = distances.to_square(), np.arange(distances.n_rows)
    matrix[rows, rows] = 0
    if np.ptp(settings.weights):
        neighbors = matrix.argsort(axis=1)
        ranks = (settings.weights[neighbors].cumsum(axis=1) < settings.min_weight).sum(axis=1)
        core_distances = matrix[rows, neighbors[rows, np.minimum(ranks, len(rows) - 1)]]
    else:
        rank = min(int(settings.min_weight / settings.weights[0]), len(rows) - 1)
        core_distances = np.partition(matrix, rank, axis=1)[:, rank]
    core_distances = core_distances * settings.factor
    if len(rows) == 1:
        return MergeList.allocate(0), core_distances
    np.maximum(matrix, core_distances, out=matrix)
    np.maximum(matrix, core_distances[:, None], out=matrix)
    order, lengths = compute_prim_order(from_square(matrix))
    steps = order.argsort()
    matrix[steps[:, None] <= steps] = np.inf  # A row's edge leads to a row that was added earlier.
    return MergeList(matrix.argmin(axis=1)[order[1:]], order[1:], lengths), core_distances


def find_edges_euclidean(
    distances: DistanceProvider, settings: CoreSettings
) -> tuple[MergeList, FloatArray]:
    """Return the edges and core distances by Borůvka's algorithm, with a kd-tree or GEMM."""
    native = cast(NativeDistanceProvider, distances)
    points, row_indices, scale = prepare_points(native)
    weighted_points, all_indices = WeightedPoints.from_points(points), np.arange(len(points))
    tree = try_build_kdtree(weighted_points)
    core_costs, neighbor_lists = find_core_costs(
        partial(find_knn_kdtree, tree)
        if tree
        else partial(GemmNeighborSearch(weighted_points).find_knn, all_indices, all_indices),
        settings._replace(
            weights=settings.weights[row_indices],
            factor=settings.factor ** (2 if native.metric == "euclidean" else 1),
        ),
    )
    weighted_points = weighted_points.with_core_costs(core_costs)
    if tree:
        refit_kdtree(tree, weighted_points)
        merges = build_mst_kdtree(tree, weighted_points, neighbor_lists)
    else:
        merges = build_mst_gemm(weighted_points, neighbor_lists)
    core_distances = np.empty(len(points))
    core_distances[row_indices] = convert_costs_to_distances(core_costs, native, scale)
    lengths = convert_costs_to_distances(merges.heights, native, scale)
    return merges._replace(heights=lengths).remap_rows(row_indices), core_distances


def find_edges_brute(
    distances: DistanceProvider, settings: CoreSettings
) -> tuple[MergeList, FloatArray]:
    """Return the edges and core distances by Borůvka's algorithm, for any metric."""
    core_distances, neighbor_lists = find_core_costs(
        partial(find_all_knn_brute, distances), settings
    )
    return build_mst_brute(distances, neighbor_lists, core_distances), core_distances
