"""Linkage when a few rows have so many missing values that some distances are undefined."""

from collections.abc import Callable

import numpy as np

from covey.distance.base import DistanceProvider
from covey.hierarchy.agglomerative.merges import MergeList, build_linkage_matrix
from covey.hierarchy.tree.layout import compute_tree_layout
from covey.runtime.arrays import FloatArray
from covey.runtime.error_context import RowIndexMixin, get_original_row_number
from covey.runtime.thread_warnings import emit_warning

_MIN_ROWS_PER_EXCLUDED_ROW = 25  # With more exclusions, the user should handle the missing values.


class IncomparableRowsWarning(RowIndexMixin, UserWarning):
    """Some rows were excluded from the merging, and each was joined to its nearest row."""


def build_linkage_excluding_incomparable(
    build_linkage: Callable[[DistanceProvider, FloatArray | None], FloatArray],
    distances: DistanceProvider,
    weights: FloatArray | None,
) -> FloatArray:
    """Call `build_linkage` without the incomparable rows, then join each to its nearest row.

    They join at height 0. If there are too many, `build_linkage` receives all rows and raises.
    """
    if distances.values is None or not (distances.has_missing and distances.can_be_undefined):
        return build_linkage(distances, weights)
    sorted_rows = distances.sort_by_missing_count(np.arange(distances.n_rows))
    incomparable_rows = distances.take(sorted_rows).find_first_incomparable()
    excluded_rows, included_rows = (
        sorted_rows[incomparable_rows >= 0],
        np.sort(sorted_rows[incomparable_rows < 0]),
    )
    candidates = included_rows if weights is None else included_rows[weights[included_rows] > 0]
    if not (
        len(candidates) and 0 < len(excluded_rows) <= distances.n_rows // _MIN_ROWS_PER_EXCLUDED_ROW
    ):
        return build_linkage(distances, weights)
    representatives = np.arange(distances.n_rows)
    representatives[excluded_rows] = distances.find_nearest_within(
        excluded_rows, distances.sort_by_missing_count(candidates)
    )
    if representatives.min() < 0:
        distances.raise_incomparable_error(
            *sorted((int(candidates[0]), int(representatives.argmin())))
        )

    matrix = build_linkage(
        distances.take(included_rows), None if weights is None else weights[included_rows]
    )
    pair = sorted_rows[incomparable_rows[incomparable_rows >= 0][0]], excluded_rows[0]
    emit_warning(
        f"Rows {get_original_row_number(pair[0])} and {get_original_row_number(pair[1])} have "
        "nothing to compare. The rows of such pairs with more missing values, "
        f"{len(excluded_rows):,} in all, were excluded from the merging: each joined its nearest "
        "row.",
        IncomparableRowsWarning,
        stacklevel=3,
    )
    layout = compute_tree_layout(matrix)
    leaf_rows = included_rows[layout.order]
    return build_linkage_matrix(
        MergeList(
            leaf_rows[layout.split_positions - 1], leaf_rows[layout.split_positions], matrix[:, 2]
        ),
        representatives,
    )
