"""Nearest-row lookup with SciPy's kd-tree, for many rows with few columns."""

import numpy as np
from scipy.spatial import KDTree

from covey.numerics.unique import find_unique_rows
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.threads import parallel_map

# Below these limits, brute force is as fast as building and searching a tree.
_MIN_QUERIES, _MIN_ROWS, _ROWS_PER_ORTHANT = 1000, 2000, 128
_QUERIES_PER_TASK = 2048
_TIE_TOLERANCE = 1e-12


def find_unambiguous_nearest(rows: FloatArray, queries: FloatArray) -> IntArray:
    """Return each query's nearest row by Euclidean distance, or -1 if it needs a full scan.

    Near-ties return -1, so that the result never depends on which algorithm ran.
    """
    nearest_rows = np.full(len(queries), -1)
    min_rows = max(_MIN_ROWS, _ROWS_PER_ORTHANT << rows.shape[1])
    if len(queries) < _MIN_QUERIES or len(rows) < min_rows:
        return nearest_rows
    unique_rows = find_unique_rows(rows).first_indices
    tree = KDTree(rows[unique_rows], balanced_tree=False)

    def search_queries(query_indices: IntArray) -> None:
        distances, nearest = tree.query(queries[query_indices], k=2)
        is_unambiguous = distances[:, 0] < distances[:, 1] * (1 - _TIE_TOLERANCE)
        nearest_rows[query_indices[is_unambiguous]] = unique_rows[nearest[is_unambiguous, 0]]

    finite_queries = np.flatnonzero(np.isfinite(queries).all(axis=1))
    parallel_map(
        search_queries, np.array_split(finite_queries, len(finite_queries) // _QUERIES_PER_TASK + 1)
    )
    return nearest_rows
