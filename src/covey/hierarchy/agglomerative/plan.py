"""Selection of the algorithm from the linkage method, the metric and the row count."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.providers import NativeDistanceProvider, PrecomputedDistanceProvider
from covey.hierarchy.agglomerative.euclidean import has_euclidean_points, merge_euclidean_points
from covey.hierarchy.agglomerative.lance_williams import COMPLETE, GEOMETRIC_METHODS, SINGLE
from covey.hierarchy.agglomerative.matrix import check_matrix_memory, merge_condensed_matrix
from covey.hierarchy.agglomerative.merges import MergeList, build_linkage_matrix
from covey.hierarchy.agglomerative.mst_boruvka import build_mst_brute
from covey.hierarchy.agglomerative.mst_prim import merge_by_prim, should_use_prim
from covey.hierarchy.agglomerative.pairwise_linkage import merge_by_pairwise_distances
from covey.hierarchy.agglomerative.small_input import merge_by_scans
from covey.hierarchy.deduplicate import find_representatives
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads

# Up to these row counts a matrix or a scan is as fast as any other path, and compiles fastest.
MAX_SMALL_ROWS = 700
MAX_PAIRWISE_MATRIX_ROWS = 2500
MAX_SCAN_COLUMNS = 8

# Maps (distances, method, sizes) to merges in their final order. It may overwrite the sizes.
_MergeAlgorithm = Callable[[Any, int, FloatArray], MergeList]


def run_agglomerative(
    distances: DistanceProvider, method: int, weights: FloatArray | None
) -> FloatArray:
    """Return the linkage matrix for the method code `method` and optional row `weights`."""
    if weights is None and distances.n_rows <= MAX_SMALL_ROWS:
        return build_linkage_matrix(_merge_small_input(distances, method))

    with limit_blas_threads():
        representatives, sizes = find_representatives(distances, weights)
        row_indices = np.flatnonzero(sizes)
        algorithm = _select_algorithm(distances, method, len(row_indices))
        if algorithm is _merge_with_matrix:
            check_matrix_memory(len(row_indices))
        if algorithm is not _merge_with_matrix or representatives is not None:
            distances.require_comparable()
        if representatives is None:
            return build_linkage_matrix(algorithm(distances, method, sizes))
        merges = algorithm(distances.take(row_indices), method, sizes[row_indices])
        return build_linkage_matrix(merges.remap_rows(row_indices), representatives)


def _merge_small_input(distances: Any, method: int) -> MergeList:
    """Return the merges of a few unweighted rows, by SIMD scans if the method and data allow."""
    supports_scan = method == SINGLE or method in GEOMETRIC_METHODS
    is_complete_euclidean = distances.metric == "euclidean" and not distances.has_missing
    if supports_scan and is_complete_euclidean and distances.values.shape[1] <= MAX_SCAN_COLUMNS:
        return merge_by_scans(distances, method)
    n_rows = distances.n_rows
    return _select_algorithm(distances, method, n_rows)(distances, method, np.ones(n_rows))


def _select_algorithm(distances: DistanceProvider, method: int, n_rows: int) -> _MergeAlgorithm:
    """Return the merge algorithm for `n_rows` distinct rows of positive weight."""
    if method == SINGLE and distances.metric == "precomputed" and should_use_prim(distances):
        return _merge_with_prim
    if n_rows <= MAX_SMALL_ROWS or not distances.is_native:
        return _merge_with_matrix
    # Centroids determine the mean squared distance, but not the mean distance.
    uses_centroids = method in GEOMETRIC_METHODS or (
        method != COMPLETE and distances.metric != "euclidean"
    )
    if has_euclidean_points(distances) and (uses_centroids or method == SINGLE):
        return merge_euclidean_points
    if method == SINGLE:
        return _merge_with_boruvka
    if isinstance(distances, NativeDistanceProvider) and method not in GEOMETRIC_METHODS:
        return (
            merge_by_pairwise_distances if n_rows > MAX_PAIRWISE_MATRIX_ROWS else _merge_with_matrix
        )
    return _merge_with_matrix


def _merge_with_matrix(distances: DistanceProvider, method: int, sizes: FloatArray) -> MergeList:
    """Return all merges from a full condensed matrix. Raise if a distance is undefined."""
    costs = distances.to_condensed()
    if distances.can_be_undefined and np.isnan(costs.max(initial=0)):
        distances.require_comparable()
    return merge_condensed_matrix(costs, method, sizes)


def _merge_with_prim(
    distances: PrecomputedDistanceProvider, method: int, sizes: FloatArray
) -> MergeList:
    """Return the single linkage merges by Prim's algorithm, ignoring `method` and `sizes`.

    Raise `IncomparableRowsError` if a distance is undefined.
    """
    distances.require_comparable()
    return merge_by_prim(distances.precomputed)


def _merge_with_boruvka(distances: DistanceProvider, method: int, sizes: FloatArray) -> MergeList:
    """Return the single linkage merges by Borůvka's algorithm, ignoring `method` and `sizes`."""
    return build_mst_brute(distances).sort_by_height()
