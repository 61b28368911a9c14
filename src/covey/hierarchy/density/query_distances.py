"""The distance from each new row to one fitted row."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from covey.distance.base import DistanceProvider
from covey.distance.metrics import read_numeric_matrix
from covey.distance.providers import NativeDistanceProvider, ScipyDistanceProvider
from covey.runtime.arrays import FloatArray, IntArray


def compute_query_distances(
    distances: DistanceProvider, X: Any, row_indices: IntArray
) -> FloatArray:
    """Return the distance from row i of X to the fitted row `row_indices[i]`."""
    if isinstance(distances, NativeDistanceProvider):
        return _compute_native_distances(distances, distances.read_values(X), row_indices)
    queries = read_numeric_matrix(X, distances.metric)
    if not isinstance(distances, ScipyDistanceProvider):
        return queries[np.arange(len(queries)), row_indices]
    return np.array(
        [
            cdist([query], [row], distances.metric, **distances.options).item()
            for query, row in zip(queries, distances.values[row_indices], strict=True)
        ]
    )


def _compute_native_distances(
    distances: NativeDistanceProvider, queries: FloatArray, row_indices: IntArray
) -> FloatArray:
    """Return the distances of encoded `queries`. Only incomplete ones use a refitted metric."""
    result, is_incomplete = np.empty(len(queries)), np.isnan(queries).any(axis=1)
    for has_missing in np.unique(is_incomplete):
        indices = np.flatnonzero(is_incomplete == has_missing)
        pairs = replace(
            distances, values=np.vstack([queries[indices], distances.values[row_indices[indices]]])
        )
        if has_missing:
            pairs = replace(pairs, fitted_metric=distances.fit_metric(distances.values, True))
        result[indices] = pairs.compute_pair_distances(*np.arange(pairs.n_rows).reshape(2, -1))
    return result
