"""Imputation of missing values from the nearest rows, in linear time and memory.

A mean, even a conditional one, puts the incomplete rows between the clusters, where they form
clusters of their own. The median of a row's neighbors lies within one cluster.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey.distance.providers import NativeDistanceProvider
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.threads import parallel_map

NEIGHBOR_COUNT = 5
# The search computes at most this many distances per row of the table.
DISTANCES_PER_ROW = 2000
_DISTANCES_PER_TASK = 1 << 18
_MIN_ROWS_PER_TASK = 4
_MIN_RELATIVE_DISTANCE = 1e-6  # Keeps the inverse distance of an exact match finite.


class _Donors(NamedTuple):
    """The rows from which values are imputed."""

    values: FloatArray  # (n_donors, n_columns)
    weights: FloatArray  # (n_donors,)
    value_order: IntArray  # (n_columns, n_donors): donors by ascending value, NaN last
    observed_counts: IntArray  # (n_columns,)


def count_max_donors(row_count: int, incomplete_row_count: int) -> int:
    """Return the number of rows searched for neighbors. From `row_count` up, search is exact."""
    return DISTANCES_PER_ROW * row_count // incomplete_row_count


def impute_from_neighbors(
    distances: NativeDistanceProvider, weights: FloatArray | None
) -> FloatArray:
    """Return a copy of `distances.values` without NaN. At least one value must be missing.

    A missing value becomes the weighted median of its column over the NEIGHBOR_COUNT nearest rows
    that have the column, ties included. A neighbor counts by its weight over its distance. The
    distance covers the incomplete row's observed columns, with the column mean substituted for a
    neighbor's missing values: otherwise, rows that share few columns would be nearest by chance.
    """
    values, is_missing = distances.values, np.isnan(distances.values)
    weights = np.ones(len(values)) if weights is None else weights
    incomplete_rows = np.flatnonzero(is_missing.any(axis=1))
    means = _compute_observed_means(values, weights)
    imputed = np.array(np.where(is_missing, means, values), order="C")

    max_donor_count = count_max_donors(len(values), len(incomplete_rows))
    donor_rows = _select_donor_rows(imputed - means, weights, max_donor_count)
    donor_values = np.ascontiguousarray(values[donor_rows])
    donors = _Donors(
        donor_values,
        weights[donor_rows],
        np.ascontiguousarray(np.argsort(donor_values.T, axis=1, stable=True)),
        np.count_nonzero(~is_missing[donor_rows], axis=0),
    )
    mean_imputed_donors = replace(distances, values=imputed[donor_rows])

    def impute_rows(rows: IntArray) -> None:
        tile, block = np.empty((len(rows), len(donor_rows))), imputed[rows]
        distances.take(rows).fill_distances(
            0, len(rows), 0, len(donor_rows), tile, mean_imputed_donors
        )
        row_indices, columns = np.array(np.nonzero(is_missing[rows]))
        _write_medians(row_indices, columns, tile, donors, np.empty(NEIGHBOR_COUNT), block)
        imputed[rows] = block

    rows_per_task = max(_MIN_ROWS_PER_TASK, _DISTANCES_PER_TASK // len(donor_rows))
    parallel_map(
        impute_rows,
        np.split(incomplete_rows, range(rows_per_task, len(incomplete_rows), rows_per_task)),
    )
    return imputed


def _compute_observed_means(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each column's weighted mean, or 0 if no row of positive weight has the column."""
    totals = np.einsum("i,ij->j", weights, np.nan_to_num(values))
    observed_weights = np.einsum("i,ij->j", weights, ~np.isnan(values))
    return totals / np.where(observed_weights > 0, observed_weights, 1)


def _select_donor_rows(centered: FloatArray, weights: FloatArray, max_count: int) -> IntArray:
    """Return the rows of positive weight, or a systematic sample of at most max_count of them.

    Half of the sample is allocated by squared distance from the mean, so that it includes the rows
    of a small, distant cluster.
    """
    rows = np.flatnonzero(weights)
    if len(rows) <= max_count:
        return rows
    squared_norms = np.einsum("ij,ij->i", centered, centered)[rows]
    order = np.argsort(squared_norms, stable=True)
    cumulative = np.cumsum(1 + squared_norms[order] / (squared_norms.mean() or 1))
    quantiles = (np.arange(max_count) + 0.5) / max_count
    return np.unique(rows[order[np.searchsorted(cumulative, quantiles * cumulative[-1])]])


@kernel
def _write_medians(
    rows: IntArray,
    columns: IntArray,
    tile: FloatArray,
    donors: _Donors,
    nearest_distances: FloatArray,
    out: FloatArray,
) -> None:
    """Write each `out[rows[i], columns[i]]`, unless no donor has that column.

    `tile` is (n_rows, n_donors) distances. `nearest_distances` (NEIGHBOR_COUNT,) is scratch space.
    """
    for index in range(len(rows)):
        column, distances = columns[index], tile[rows[index]]
        candidates = donors.value_order[column, : donors.observed_counts[column]]
        radius = _find_radius(distances, candidates, nearest_distances)
        total_weight = 0.0
        for donor in candidates:
            if distances[donor] <= radius:
                total_weight += donors.weights[donor] * _get_proximity(distances[donor], radius)
        cumulative_weight = 0.0
        for donor in candidates:
            if distances[donor] <= radius:
                cumulative_weight += donors.weights[donor] * _get_proximity(
                    distances[donor], radius
                )
                if 2 * cumulative_weight >= total_weight:
                    out[rows[index], column] = donors.values[donor, column]
                    break


@kernel(inner="inline")
def _find_radius(
    distances: FloatArray, candidates: IntArray, nearest_distances: FloatArray
) -> float:
    """Return the largest of the `len(nearest_distances)` smallest distances to `candidates`."""
    last_rank = max(min(len(nearest_distances), len(candidates)) - 1, 0)
    for rank in range(last_rank + 1):
        nearest_distances[rank] = np.inf
    for donor in candidates:
        distance = distances[donor]
        if distance < nearest_distances[last_rank]:
            rank = last_rank
            while rank > 0 and nearest_distances[rank - 1] > distance:
                nearest_distances[rank] = nearest_distances[rank - 1]
                rank -= 1
            nearest_distances[rank] = distance
    return nearest_distances[last_rank]


@kernel(inner="inline")
def _get_proximity(distance: float, radius: float) -> float:
    """Return the inverse of the distance, relative to the radius."""
    return 1 / max(distance / radius, _MIN_RELATIVE_DISTANCE) if radius > 0 else 1.0
