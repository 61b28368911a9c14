"""Distances from rows to medoids, and the assignment of each row to the nearest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.metrics import ANGULAR_METRICS, read_numeric_matrix
from covey.distance.providers import NativeDistanceProvider, ScipyDistanceProvider
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.slices import split_rows

# A provider that has rows, unlike one of precomputed distances.
type RowProvider = NativeDistanceProvider | ScipyDistanceProvider

_BLOCK_ELEMENT_COUNT = 1 << 18


class MedoidAssignment(NamedTuple):
    """Each field has shape (n_rows,). A row that no medoid is comparable with has NOISE and NaN."""

    labels: IntArray
    distances: FloatArray


def find_nearest_medoids(medoid_distances: FloatArray) -> MedoidAssignment:
    """Return the first minimum of each row of the (n_rows, k) `medoid_distances`, ignoring NaN."""
    labels = np.fmin(medoid_distances, np.inf).argmin(axis=1)
    distances = medoid_distances[np.arange(len(labels)), labels]
    return MedoidAssignment(np.where(np.isnan(distances), NOISE, labels), distances)


def find_two_nearest(medoid_distances: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return each row's label and two smallest distances. Overwrites `medoid_distances`."""
    labels, nearest_distances = find_nearest_medoids(medoid_distances)
    medoid_distances[np.arange(len(labels)), labels] = np.inf
    return labels, nearest_distances, np.fmin.reduce(medoid_distances, axis=1)


def sum_by_cluster(assignment: MedoidAssignment, weights: FloatArray | None, k: int) -> FloatArray:
    """Return each cluster's total weight and weighted sum of distances, as shape (2, k)."""
    labels, distances = assignment
    losses = distances if weights is None else weights * distances
    return np.array([np.bincount(labels + 1, terms, k + 1)[1:] for terms in (weights, losses)])


def read_query_values(medoids: RowProvider, X: Any) -> FloatArray:
    """Return the new rows X, encoded as `medoids.values` is."""
    if isinstance(medoids, NativeDistanceProvider):
        return medoids.read_values(X)
    return read_numeric_matrix(X, medoids.metric)


def compute_cross_distances(rows: DistanceProvider, others: DistanceProvider) -> FloatArray:
    """Return the (rows.n_rows, others.n_rows) distances. Both must have the same fitted metric."""
    out = np.empty((rows.n_rows, others.n_rows))
    rows.fill_distances(0, rows.n_rows, 0, others.n_rows, out, others)
    return out


def compute_query_distances(medoids: RowProvider, values: FloatArray) -> FloatArray:
    """Return the (n_rows, k) distances from new rows, encoded as `medoids.values` is.

    A row's distances do not depend on the other rows. They are NaN if the row has a missing value
    that the metric cannot skip.
    """
    is_incomplete = np.isnan(values).any(axis=1)
    distances = np.full((len(values), medoids.n_rows), np.nan)
    for is_selected, provider in (
        (~is_incomplete, medoids),
        (is_incomplete, _get_missing_aware_provider(medoids) if is_incomplete.any() else None),
    ):
        if provider is not None and is_selected.any():
            queries = replace(provider, values=values[is_selected])
            distances[is_selected] = compute_cross_distances(queries, provider)
    return distances


def _get_missing_aware_provider(medoids: RowProvider) -> RowProvider | None:
    """Return `medoids` with a metric that skips missing values, or None if there is none."""
    if isinstance(medoids, ScipyDistanceProvider):
        return medoids if callable(medoids.metric) else None
    # Only angular metrics can be fitted again: Gower's ranges come from all fitted rows.
    if medoids.metric in ANGULAR_METRICS:
        return replace(medoids, fitted_metric=medoids.fit_metric(medoids.values, True))
    return replace(medoids, fitted_metric=medoids.fitted_metric.allow_missing())


def map_row_blocks[Result](
    function: Callable[[slice], Result], n_rows: int, medoids: DistanceProvider
) -> list[Result]:
    """Map `function` over slices of `n_rows` rows whose values and distances are a few MB."""
    n_columns = medoids.n_rows + (0 if medoids.values is None else medoids.values.shape[1])
    return medoids.map_tasks(function, split_rows(n_rows, n_columns, _BLOCK_ELEMENT_COUNT))


def assign_rows(distances: DistanceProvider, medoid_indices: IntArray) -> MedoidAssignment:
    """Assign each row of `distances` to the nearest of its rows at `medoid_indices`."""
    medoids = distances.take(medoid_indices)

    def compute_block(block: slice) -> FloatArray:
        return compute_cross_distances(distances.take(np.arange(block.start, block.stop)), medoids)

    return _assign_blocks(compute_block, distances.n_rows, medoids)


def assign_queries(medoids: RowProvider, values: FloatArray) -> MedoidAssignment:
    """Assign new rows, encoded as `medoids.values` is, to the nearest medoid."""
    compute_distances = partial(compute_query_distances, medoids)
    return _assign_blocks(lambda block: compute_distances(values[block]), len(values), medoids)


def _assign_blocks(
    compute_block: Callable[[slice], FloatArray], n_rows: int, medoids: DistanceProvider
) -> MedoidAssignment:
    """Assign `n_rows` rows, given a function from a slice of them to its medoid distances."""
    labels, distances = np.empty(n_rows, np.intp), np.empty(n_rows)

    def assign_block(block: slice) -> None:
        labels[block], distances[block] = find_nearest_medoids(compute_block(block))

    map_row_blocks(assign_block, n_rows, medoids)
    return MedoidAssignment(labels, distances)
