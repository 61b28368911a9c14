"""Assignment with one lower bound per row and center group: Yinyang k-means (Ding et al., 2015).

With many centers and columns, some center always moves far and another is always close, so a single
bound per row stops pruning. With a bound per group, a row searches only nearby groups. A bound
decreases by the group's net displacement since it was set, which is much less than the sum of the
largest shifts (Newling and Fleuret, 2016).
"""

from collections import deque

import numpy as np

from covey.dataset.array import Matrix
from covey.kmeans.assignment.precision import QuantizationPolicy
from covey.kmeans.assignment.strategy import CenterUpdate
from covey.kmeans.assignment.yinyang_candidates import (
    MAX_BOUND,
    ROUND_DOWN,
    ROUND_UP,
    BestCandidates,
    GroupedCenters,
    resolve_in_float64,
    update_best_candidates,
)
from covey.kmeans.kernels.centers import CenterSet, get_row_indices
from covey.kmeans.kernels.float32 import (
    CENTER_UNROLL,
    AffineTransform,
    PackedRows,
    PrefilterBuffers,
)
from covey.kmeans.plan import LloydPlan
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.permute import append_lanes
from covey.runtime.simd.vector import (
    LANES,
    convert,
    get_lane_indices,
    load,
    minimum,
    round_up,
    splat,
    store,
    where,
)

_HISTORY_LENGTH = 8  # passes; an older bound decreases by the largest shift of each pass
_FLOAT64_COST = 2  # of a group search, relative to float32


class CenterGroups:
    """A fixed partition of the centers, with their positions in recent passes."""

    def __init__(self, order: IntArray, group_size: int) -> None:
        self.order, self.group_size = order, group_size
        self.group_indices = (np.argsort(order) // group_size).astype(np.int32)
        self.history: deque[FloatArray] = deque(maxlen=_HISTORY_LENGTH)  # latest first
        self.applied_decrements = np.zeros(
            (_HISTORY_LENGTH, -(-len(order) // group_size))
        )  # per bound age

    def update_centers(self, centers: CenterSet) -> GroupedCenters:
        """Record the new `centers`, and return them grouped with this pass's bound decrements."""
        assert centers.transform
        group_starts = np.arange(0, len(self.order), self.group_size)
        displacements = np.zeros_like(self.applied_decrements)
        for age, past_positions in enumerate(self.history):
            squared_shifts = centers.compute_squared_shifts(past_positions)
            displacements[age] = np.sqrt(
                np.maximum.reduceat(squared_shifts[self.order], group_starts)
            )
        displacements *= centers.transform.scale
        bound_decrements = np.vstack(
            (
                displacements * ROUND_UP - self.applied_decrements * ROUND_DOWN,
                displacements[0] * ROUND_UP,
            )
        )
        self.applied_decrements[1:] = displacements[:-1]
        self.history.appendleft(centers.positions)
        ordered_centers = CenterSet(centers.positions[self.order], centers.transform)
        bound_decrements = np.clip(bound_decrements.T, -MAX_BOUND, MAX_BOUND).astype(
            np.float32, order="C"
        )
        return GroupedCenters(
            self.order, self.group_size, self.group_indices, ordered_centers, bound_decrements
        )


def build_center_groups(
    centers: FloatArray, transform: AffineTransform, group_size: int
) -> CenterGroups:
    """Partition `centers` into groups of `group_size` nearby centers."""
    points = np.clip((centers - transform.origin) * transform.scale, -MAX_BOUND, MAX_BOUND)
    order = _order_by_bisection(points, np.arange(len(centers)), group_size)
    return CenterGroups(order.astype(np.int32), group_size)


def _order_by_bisection(points: FloatArray, center_indices: IntArray, group_size: int) -> IntArray:
    """Order `center_indices` by recursive bisection along the first principal axis."""
    if len(center_indices) <= group_size:
        return np.sort(center_indices)
    centered = points[center_indices] - points[center_indices].mean(axis=0)
    scores = centered @ centered[0]
    for _ in range(4):  # Power iteration; an approximate axis is enough.
        scores = centered @ (scores / (np.abs(scores).max() or 1) @ centered)
    center_indices = center_indices[np.argsort(scores, kind="stable")]
    split_index = round_up(len(center_indices), group_size) // group_size // 2 * group_size
    return np.concatenate(
        [
            _order_by_bisection(points, half, group_size)
            for half in (center_indices[:split_index], center_indices[split_index:])
        ]
    )


class YinyangAssignment:
    """The labels of a block, with lower bounds on the distances to each group's other centers."""

    def __init__(self, n_rows: int, n_groups: int, plan: LloydPlan) -> None:
        self.labels: IntArray = np.full(n_rows, -1, np.int32)
        self.lower_bounds = np.zeros((n_groups, round_up(n_rows)), np.float32)
        self.ages = np.zeros(self.lower_bounds.shape, np.uint8)  # passes since each bound was set
        self.ambiguous_rows = get_row_indices(0)
        self.quantization = QuantizationPolicy(plan)

    def assign(self, values: Matrix, update: CenterUpdate) -> tuple[IntArray, IntArray]:
        """Relabel the rows, searching only the center groups that their bounds do not exclude.

        Updates the bounds and `ambiguous_rows`, and returns the moved rows and their old labels.
        """
        centers, _, grouped = update
        assert centers.transform
        assert grouped
        labels, n_rows, scale = self.labels, len(self.labels), centers.transform.scale
        order, group_size, group_indices, ordered_centers, bound_decrements = grouped
        quantized_rows, n_searched = (
            self.quantization.quantize_if_amortized(values, centers, n_rows),
            0,
        )
        packed_rows = quantized_rows or PackedRows(values, centers.transform)
        packed_centers = ordered_centers.pack_for_rows(packed_rows)
        assigned_distances = (
            np.sqrt(
                centers.compute_assigned_squared_distances(values, get_row_indices(n_rows), labels)
            )
            * scale
        )
        assigned_distances[labels < 0] = np.inf
        upper_bounds = np.full(round_up(n_rows), -np.inf, np.float32)
        upper_bounds[:n_rows] = np.minimum(assigned_distances * ROUND_UP, MAX_BOUND)
        best = BestCandidates(
            labels.copy(),
            assigned_distances * ROUND_DOWN,
            assigned_distances * ROUND_UP,
            *np.full((2, n_rows), np.inf),
        )

        row_buffer, buffers = (
            np.empty(round_up(n_rows), np.uint32),
            PrefilterBuffers.allocate(*values.shape, with_lower_bound=True),
        )
        for group, (lower_bounds, ages) in enumerate(
            zip(self.lower_bounds, self.ages, strict=True)
        ):
            active_rows = row_buffer[
                : _decrement_lower_bounds(
                    lower_bounds, ages, bound_decrements[group], upper_bounds, n_rows, row_buffer
                )
            ]
            start, stop = group * group_size, (group + 1) * group_size
            packed_group = packed_centers[start // CENTER_UNROLL : stop // CENTER_UNROLL]
            buffers.run_prefilter(packed_rows, active_rows, packed_group)
            n_searched += len(active_rows)
            update_best_candidates(
                active_rows,
                buffers.labels,
                buffers.upper_bound,
                buffers.second_lower_bound,
                buffers.lower_bound,
                scale,
                order[start:stop],
                labels,
                lower_bounds,
                best,
            )

        self.ambiguous_rows = ambiguous_rows = np.flatnonzero(
            ~(best.upper_bound < best.other_lower_bound)
        ).astype(np.uint32)
        n_float64_searches = 0
        if len(ambiguous_rows):  # The prefilter's bound is NaN for a row with a missing value.
            best.upper_bound[ambiguous_rows] = np.fmin(
                best.upper_bound[ambiguous_rows], upper_bounds[ambiguous_rows]
            )
            n_float64_searches = resolve_in_float64(
                values, ambiguous_rows, grouped, labels, self.lower_bounds, self.ages, best
            )
        self.quantization.record_search(n_searched, _FLOAT64_COST * n_float64_searches)
        moved_rows = np.flatnonzero(best.center != labels).astype(np.uint32)
        old_labels, self.labels = labels[moved_rows], best.center
        new_group_index, old_group_index = (
            (group_indices[self.labels[moved_rows]], moved_rows),
            (group_indices[old_labels], moved_rows),
        )
        self.lower_bounds[new_group_index] = best.same_group_lower_bound[moved_rows] * ROUND_DOWN
        self.ages[new_group_index] = self.ages[old_group_index] = 0
        self.lower_bounds[old_group_index] = np.minimum(
            self.lower_bounds[old_group_index], assigned_distances[moved_rows] * ROUND_DOWN
        )
        return moved_rows, old_labels

    def get_ambiguous_rows(self) -> IntArray:
        """Return the rows that the last pass resolved in float64, which include all ties."""
        return self.ambiguous_rows


@kernel
def _decrement_lower_bounds(
    lower_bounds: FloatArray,
    ages: IntArray,
    bound_decrements: FloatArray,
    upper_bounds: FloatArray,
    n_rows: int,
    active_rows: IntArray,
) -> int:
    """Update one group's `lower_bounds` and `ages`, and return the number of active rows.

    Writes to `active_rows` the rows whose lower bound does not exceed their upper bound.
    """
    n_active = 0
    for start in range(0, n_rows, LANES):
        age = load(ages, start)
        decrement, float_age = splat(bound_decrements[_HISTORY_LENGTH]), convert(age, np.float32)
        for candidate_age in range(_HISTORY_LENGTH):
            decrement = where(
                float_age == splat(np.float32(candidate_age)),
                splat(bound_decrements[candidate_age]),
                decrement,
            )
        lower_bound = (load(lower_bounds, start) - decrement) * splat(np.float32(ROUND_DOWN))
        store(lower_bounds, start, lower_bound)
        rows = get_lane_indices() + splat(np.int32(start))
        is_active = (lower_bound <= load(upper_bounds, start)) & (rows < splat(np.int32(n_rows)))
        next_age = minimum(age + splat(np.uint8(1)), splat(np.uint8(_HISTORY_LENGTH)))
        store(ages, start, where(is_active, splat(np.uint8(0)), next_age))
        n_active = append_lanes(active_rows, n_active, rows, is_active)
    return n_active
