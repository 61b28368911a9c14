"""The rows that may be medoids, in a table with missing values.

A distance skips the columns that either row lacks. A row that lacks the column which separates two
clusters is therefore close to both, and as a medoid it would merge them.
"""

import numpy as np

from covey.distance.base import DistanceProvider
from covey.kmedoids.assignment import compute_cross_distances, map_row_blocks
from covey.runtime.arrays import BoolArray

_MAX_REFERENCE_ROWS = 1000
_MAX_NEIGHBOR_COUNT = 20
_ROWS_PER_NEIGHBOR = 5


def find_candidate_rows(distances: DistanceProvider) -> BoolArray:
    """Return whether each row has no more missing values than any of its nearest neighbors.

    Requiring complete rows would leave no medoid for a cluster whose rows all lack one column.
    """
    is_candidate = np.ones(distances.n_rows, bool)
    if distances.values is None or not distances.has_missing:
        return is_candidate
    missing_counts = np.isnan(distances.values).sum(axis=1)
    tested_indices = np.flatnonzero(missing_counts > missing_counts.min())
    reference_indices = np.arange(0, distances.n_rows, -(-distances.n_rows // _MAX_REFERENCE_ROWS))
    references = distances.take(reference_indices)
    neighbor_count = min(_MAX_NEIGHBOR_COUNT, references.n_rows // _ROWS_PER_NEIGHBOR)

    def test_block(block: slice) -> None:
        row_indices = tested_indices[block]
        tile = compute_cross_distances(distances.take(row_indices), references)
        radii = np.fmin(np.partition(tile, neighbor_count)[:, [neighbor_count]], np.inf)
        is_more_complete = missing_counts[reference_indices] < missing_counts[row_indices, None]
        is_candidate[row_indices] = ~((tile <= radii) & is_more_complete).any(axis=1)

    map_row_blocks(test_block, len(tested_indices), references)
    return is_candidate
