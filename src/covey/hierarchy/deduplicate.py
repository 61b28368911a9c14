"""Representatives for the rows that linkage can omit: duplicates and rows of weight zero."""

from typing import Any

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.euclidean import (
    find_representatives_euclidean,
    has_euclidean_points,
)
from covey.neighbors.brute_metric import find_representatives_brute
from covey.numerics.unique import find_unique_rows
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.error_context import InvalidRowError, get_original_row_number

MAX_ROWS_WITHOUT_DEDUPLICATION = (
    700  # Up to this size, detecting duplicates costs more than it saves.
)
_MAX_WEIGHT = 1e100


def find_representatives(
    distances: DistanceProvider, weights: FloatArray | None
) -> tuple[IntArray | None, FloatArray]:
    """Return each row's representative (None if all are their own), and the summed weights.

    A representative is the row's first duplicate or, if all duplicates have weight zero, the
    nearest row of positive weight.
    """
    if weights is not None:
        _check_weight_range(weights)
    n_rows = distances.n_rows
    representatives = None
    sizes: Array = np.ones(n_rows) if weights is None else weights.copy()
    if isinstance(distances, NativeDistanceProvider) and n_rows > MAX_ROWS_WITHOUT_DEDUPLICATION:
        distinct = find_unique_rows(distances.values)
        if len(distinct.first_indices) < n_rows:
            representatives = distinct.first_indices[distinct.inverse]
            sizes = np.bincount(representatives, sizes, n_rows)
    if weights is not None and not weights.all():
        representatives = _map_to_weighted_rows(distances, representatives, sizes)
    return representatives, sizes


def _check_weight_range(weights: FloatArray) -> None:
    """Raise InvalidRowError on a positive weight outside 1 / _MAX_WEIGHT to _MAX_WEIGHT.

    Weights multiply squared distances, and their products must stay within float64.
    """
    is_extreme = (weights > _MAX_WEIGHT) | ((weights > 0) & (weights < 1 / _MAX_WEIGHT))
    if is_extreme.any():
        row = int(is_extreme.argmax())
        raise InvalidRowError(
            f"sample_weight is {weights[row]:g} in row {get_original_row_number(row)}, but "
            f"weights must be 0 or from {1 / _MAX_WEIGHT:g} to {_MAX_WEIGHT:g}. Rescale them."
        )


def _map_to_weighted_rows(
    distances: Any, first_duplicates: IntArray | None, sizes: FloatArray
) -> IntArray:
    """Return each row's representative among the rows with positive `sizes`."""
    all_rows = np.arange(len(sizes))
    first_duplicates = all_rows if first_duplicates is None else first_duplicates
    unique_rows = np.flatnonzero(first_duplicates == all_rows)
    use_spatial_index = (
        has_euclidean_points(distances) and len(unique_rows) > MAX_ROWS_WITHOUT_DEDUPLICATION
    )
    find_nearest_weighted = (
        find_representatives_euclidean if use_spatial_index else find_representatives_brute
    )
    nearest = np.empty_like(all_rows)
    nearest[unique_rows] = unique_rows[
        find_nearest_weighted(distances.take(unique_rows), sizes[unique_rows])
    ]
    return nearest[first_duplicates]
