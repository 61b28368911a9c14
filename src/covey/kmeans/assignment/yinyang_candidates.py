"""Tracks each row's nearest center while Yinyang searches one center group at a time.

The prefilter's bounds resolve most rows. The others are resolved in float64, in only the groups
that the bounds do not exclude. Distances are scaled by the prefilter's transform.
"""

from typing import NamedTuple

import numpy as np

from covey.kmeans.kernels.centers import CenterSet, NonFiniteError, get_row_indices
from covey.kmeans.kernels.float64 import select_two_nearest, write_dense_squared_distances
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

# Factors that loosen a bound at each step, to cover float32 rounding.
ROUND_DOWN, ROUND_UP = 1 - 2.0**-21, 1 + 2.0**-21
MAX_BOUND = 1e30
_UNDERFLOW_MARGIN = 1e-30
_FLOAT64_BATCH_ROWS = 64


class GroupedCenters(NamedTuple):
    """The center groups in one pass. Each run of `group_size` entries of `order` is one group."""

    order: IntArray  # ascending within a group, so that a tie goes to the lowest index
    group_size: int
    group_indices: IntArray  # (n_centers,)
    ordered_centers: CenterSet  # permuted by `order`
    bound_decrements: FloatArray  # (n_groups, n_ages) float32


class BestCandidates(NamedTuple):
    """Each row's nearest center among the groups searched so far. Fields are (n_rows,)."""

    center: IntArray
    lower_bound: FloatArray  # on the distance to `center`
    upper_bound: FloatArray  # on the same distance
    same_group_lower_bound: FloatArray  # on the distances to the other centers of its group
    other_lower_bound: FloatArray  # on the distances to all other searched centers


@kernel
def update_best_candidates(
    active_rows: IntArray,
    local_labels: IntArray,
    upper_bound: FloatArray,
    second_lower_bound: FloatArray,
    lower_bound: FloatArray,
    scale: float,
    group_centers: IntArray,
    labels: IntArray,
    group_lower_bounds: FloatArray,
    best: BestCandidates,
) -> None:
    """Merge the search results of one center group into `best`, for each row in `active_rows`.

    Writes `group_lower_bounds[row]`: a lower bound on the distance to every center of the group
    except `labels[row]`. `scale` converts distances to the units of the bounds.
    """
    best_center, best_lower_bound, best_upper_bound, same_group_lower_bound, other_lower_bound = (
        best
    )
    for index in range(len(active_rows)):
        row, center = active_rows[index], group_centers[np.uint32(local_labels[index])]
        second_bound = second_lower_bound[index] * scale
        group_bound = second_bound if center == labels[row] else lower_bound[index] * scale
        group_lower_bounds[row] = group_bound * ROUND_DOWN
        if group_bound < best_lower_bound[row] and center != labels[row]:
            other_lower_bound[row] = min(
                other_lower_bound[row], best_lower_bound[row], second_bound
            )
            best_center[row], best_lower_bound[row] = center, group_bound
            best_upper_bound[row], same_group_lower_bound[row] = (
                upper_bound[index] * scale,
                second_bound,
            )
        else:
            other_lower_bound[row] = min(other_lower_bound[row], group_bound)


def resolve_in_float64(
    values: FloatArray,
    ambiguous_rows: IntArray,
    grouped: GroupedCenters,
    labels: IntArray,
    group_lower_bounds: FloatArray,
    ages: IntArray,
    best: BestCandidates,
) -> int:
    """Resolve `best` for `ambiguous_rows`, and return the number of (row, group) searches.

    Resets `group_lower_bounds` and `ages` for every group that is searched.
    """
    order, group_size, group_indices, ordered_centers, _ = grouped
    assert ordered_centers.transform
    transposed_groups, batch_size = (
        ordered_centers.transpose_groups(group_size),
        _FLOAT64_BATCH_ROWS,
    )
    min_squared_distances, active_rows = (
        np.full(len(values), np.inf),
        np.empty(len(ambiguous_rows), np.uint32),
    )
    squared_distances = np.empty((batch_size, transposed_groups.shape[2]))
    result_buffers = np.empty(batch_size, np.int32), np.empty(batch_size), np.empty(batch_size)
    n_searches = _search_unpruned_groups(
        values, ambiguous_rows, transposed_groups, order, group_size, group_indices,
        ordered_centers.transform.scale, labels, group_lower_bounds, ages, best,
        min_squared_distances, active_rows, squared_distances,
        get_row_indices(batch_size), *result_buffers,
    )  # fmt: skip
    if np.isinf(min_squared_distances[ambiguous_rows]).any():
        raise NonFiniteError
    return n_searches


@kernel(inner="inline")
def _to_lower_bound(distance: float) -> float:
    """Return `distance` lowered to cover float32 rounding and underflow, at most MAX_BOUND."""
    return min(distance * ROUND_DOWN - _UNDERFLOW_MARGIN, MAX_BOUND)


@kernel
def _search_unpruned_groups(
    values: FloatArray,
    ambiguous_rows: IntArray,
    transposed_groups: FloatArray,
    order: IntArray,
    group_size: int,
    group_indices: IntArray,
    scale: float,
    labels: IntArray,
    group_lower_bounds: FloatArray,
    ages: IntArray,
    best: BestCandidates,
    min_squared_distances: FloatArray,
    active_rows: IntArray,
    squared_distances: FloatArray,
    batch_indices: IntArray,
    local_labels: IntArray,
    nearest_distances: FloatArray,
    second_distances: FloatArray,
) -> int:
    """Search in float64 the groups that the bounds of `ambiguous_rows` do not exclude.

    Updates `best`, `group_lower_bounds` and `ages`, and returns the number of (row, group)
    searches. `min_squared_distances` must start at infinity. `batch_indices` is
    `range(batch_size)`, and the other arrays from `active_rows` on are scratch.
    """
    best_center, _, best_upper_bound, same_group_lower_bound, _ = best
    n_searches = 0
    for group in range(len(transposed_groups)):
        group_centers, n_active = order[group * group_size : (group + 1) * group_size], 0
        for row in ambiguous_rows:
            active_rows[n_active] = row
            n_active += (
                group_lower_bounds[group, row] <= best_upper_bound[row]
                or group_indices[labels[row]] == group
            )
        n_searches += n_active
        for start in range(0, n_active, len(batch_indices)):
            batch_rows = active_rows[start : min(start + len(batch_indices), n_active)]
            write_dense_squared_distances(
                values, batch_rows, transposed_groups[group], squared_distances
            )
            select_two_nearest(
                squared_distances,
                len(group_centers),
                batch_indices[: len(batch_rows)],
                local_labels,
                nearest_distances,
                second_distances,
            )
            for index, row in enumerate(batch_rows):
                if local_labels[index] < 0:  # The row has no observed value.
                    best_center[row], min_squared_distances[row] = -1, 0
                    continue
                center, squared_distance = (
                    group_centers[local_labels[index]],
                    squared_distances[index, local_labels[index]],
                )
                group_bound = (
                    second_distances[index] if center == labels[row] else nearest_distances[index]
                )
                group_lower_bounds[group, row], ages[group, row] = (
                    _to_lower_bound(group_bound * scale),
                    0,
                )
                if squared_distance < min_squared_distances[row] or (
                    squared_distance == min_squared_distances[row] and center < best_center[row]
                ):
                    best_center[row], min_squared_distances[row], same_group_lower_bound[row] = (
                        center,
                        squared_distance,
                        _to_lower_bound(second_distances[index] * scale),
                    )
    return n_searches
