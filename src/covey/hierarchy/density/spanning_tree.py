"""The minimum spanning tree under mutual reachability (Campello, Moulavi and Sander, 2013).

A row's core distance is the radius within which it has `min_samples` weight, its own included. The
mutual reachability of two rows is the maximum of their distance and their two core distances.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.pairwise import create_distance_provider
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.euclidean import has_euclidean_points
from covey.hierarchy.agglomerative.merges import MergeList, build_linkage_matrix
from covey.hierarchy.deduplicate import find_representatives
from covey.hierarchy.density.core_distances import WEIGHT_TOLERANCE, CoreSettings
from covey.hierarchy.density.edges import find_spanning_edges
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.error_context import map_row_numbers

_MIN_FITTED_FRACTION = 0.25  # of the total weight, if rows with missing values are excluded


class SpanningTree(NamedTuple):
    """The edges over all rows, by ascending length. Ties are common, and their order is arbitrary.

    A row that does not count toward the density (see `exclude_incomplete_rows`) is a leaf of its
    nearest row that does. If it is comparable to none, its core distance is NaN.
    """

    edges: IntArray  # (n_rows - 1, 2) row indices
    lengths: FloatArray  # (n_rows - 1,)
    core_distances: FloatArray  # (n_rows,)

    def to_linkage(self) -> FloatArray:
        """Return the single linkage matrix. Its merge i is edge i."""
        return build_linkage_matrix(MergeList(self.edges[:, 0], self.edges[:, 1], self.lengths))


def compute_spanning_tree(
    X: Any, min_samples: float, weights: FloatArray | None = None, metric: Any = "euclidean"
) -> SpanningTree:
    """Return the mutual-reachability spanning tree of the rows of X.

    `min_samples` counts the row itself, as in scikit-learn. `weights` are validated frequencies.
    """
    distances = create_distance_provider(X, metric)
    return build_spanning_tree(distances, min_samples, exclude_incomplete_rows(distances, weights))


def exclude_incomplete_rows(
    distances: DistanceProvider, weights: FloatArray | None
) -> FloatArray | None:
    """Return `weights` with 0 for the rows that have the most missing values.

    A row that lacks a coordinate is near rows of several clusters, and would connect them. Such
    rows count only as far as is needed to retain _MIN_FITTED_FRACTION of the weight.
    """
    if distances.values is None or not distances.has_missing:
        return weights
    weights = np.ones(distances.n_rows) if weights is None else weights
    missing_counts = np.isnan(distances.values).sum(axis=1)
    usable_weights = weights * (missing_counts < distances.values.shape[1])
    if not usable_weights.any():
        raise ValueError("Every row of X with a positive weight has only missing values.")
    cumulative_weights = np.bincount(missing_counts, usable_weights).cumsum()
    max_missing_count = np.searchsorted(
        cumulative_weights, _MIN_FITTED_FRACTION * cumulative_weights[-1]
    )
    return weights * (missing_counts <= max_missing_count)


@limit_blas_threads()
def build_spanning_tree(
    distances: DistanceProvider, min_samples: float, weights: FloatArray | None, alpha: float = 1.0
) -> SpanningTree:
    """Return the spanning tree. `alpha` divides the distances, but not the core distances."""
    total_weight = distances.n_rows if weights is None else float(weights.sum())
    if total_weight < min_samples * (1 - WEIGHT_TOLERANCE):
        raise ValueError(
            f"min_samples={min_samples:g}, but X has only n_samples={total_weight:g} rows, counted "
            "by weight and without those excluded for missing values. Decrease min_samples, "
            "which defaults to min_cluster_size."
        )
    distances = distances.materialize()
    representatives, sizes = _find_representatives(distances, weights)
    row_indices = np.flatnonzero(sizes)
    settings = CoreSettings(min_samples, sizes[row_indices], alpha)
    if representatives is None:
        merges, core_distances = find_spanning_edges(distances, settings)
    else:
        with map_row_numbers(row_indices):
            merges, fitted_cores = find_spanning_edges(_take_rows(distances, row_indices), settings)
        core_distances = np.full(distances.n_rows + 1, np.nan)  # The last is for representative -1.
        core_distances[row_indices] = fitted_cores
        core_distances = core_distances[representatives]
        leaves = np.flatnonzero(sizes == 0)
        leaf_edges = MergeList(representatives[leaves], leaves, core_distances[leaves])
        if weights is not None and not weights.all():
            _measure_leaf_edges(distances, leaf_edges, alpha, float(merges.heights.max(initial=0)))
            leaf_edges.first[leaf_edges.first < 0] = row_indices[0]
        merges = MergeList.from_parts([leaf_edges, merges.remap_rows(row_indices)])
    first, second, lengths = merges.sort_by_height()
    return SpanningTree(np.column_stack([first, second]), lengths, core_distances)


def _find_representatives(
    distances: DistanceProvider, weights: FloatArray | None
) -> tuple[IntArray | None, FloatArray]:
    """Extend `find_representatives` with -1 for a zero-weight row that is comparable to none."""
    if weights is None or weights.all() or not distances.has_missing:
        return find_representatives(distances, weights)
    fitted_rows, excluded_rows = np.flatnonzero(weights), np.flatnonzero(weights == 0)
    duplicates, fitted_sizes = find_representatives(
        distances.take(fitted_rows), weights[fitted_rows]
    )
    representatives, sizes = np.arange(len(weights)), np.zeros(len(weights))
    sizes[fitted_rows] = fitted_sizes
    if duplicates is not None:
        representatives[fitted_rows] = fitted_rows[duplicates]
    representatives[excluded_rows] = distances.find_nearest_within(
        excluded_rows, distances.sort_by_missing_count(np.flatnonzero(sizes))
    )
    return representatives, sizes


def _take_rows(distances: DistanceProvider, row_indices: IntArray) -> DistanceProvider:
    """Return `distances.take(row_indices)`, as complete rows if that permits a spatial index."""
    subset = distances.take(row_indices)
    if isinstance(subset, NativeDistanceProvider) and subset.has_missing:
        complete = replace(subset, has_missing=False)
        if has_euclidean_points(complete) and not np.isnan(subset.values).any():
            return replace(complete, fitted_metric=subset.fit_metric(subset.values, False))
    return subset


def _measure_leaf_edges(
    distances: DistanceProvider, leaf_edges: MergeList, alpha: float, max_length: float
) -> None:
    """Raise `leaf_edges.heights` to the distances, or to `max_length` where `first` is -1."""
    first, second, lengths = leaf_edges
    is_comparable = first >= 0
    lengths[is_comparable] = np.fmax(
        lengths[is_comparable],
        distances.compute_pair_distances(first[is_comparable], second[is_comparable]) / alpha,
    )
    lengths[~is_comparable] = max_length
