"""Assignment with one bound per row, which skips most rows as centers converge (Hamerly, 2010)."""

import numpy as np

from covey.dataset.array import Matrix
from covey.kmeans.assignment.precision import QuantizationPolicy
from covey.kmeans.assignment.strategy import CenterUpdate
from covey.kmeans.plan import LloydPlan
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.permute import append_lanes, gather_lanes
from covey.runtime.simd.vector import LANES, get_lane_indices, load, load_partial, round_up, splat

# Thresholds are lowered by this fraction, which is far above float64 rounding error.
_ROUNDING_MARGIN = 1e-11


class HamerlyAssignment:
    """The labels of a block, each with the drift threshold at which the row is searched again.

    A row's margin is its distance to the second nearest center minus that to the nearest. One pass
    reduces it by at most the shift of its center plus the largest other shift. That decrement is
    the same for the whole cluster, so it accumulates per cluster, and a skipped row needs no write.
    """

    def __init__(self, labels: IntArray, n_clusters: int, plan: LloydPlan) -> None:
        self.labels = labels
        self.drift_thresholds = np.zeros(round_up(len(labels)))
        self.cumulative_drift = np.zeros(n_clusters + 1)  # Index 0 is for label -1.
        self.quantization = QuantizationPolicy(plan)

    def assign(self, values: Matrix, update: CenterUpdate) -> tuple[IntArray, IntArray]:
        """Search and relabel the rows whose bounds expired. Return moved rows and old labels."""
        centers, active_rows = update.centers, self._find_active_rows(update.shifts)
        if quantized_rows := self.quantization.quantize_if_amortized(
            values, centers, len(active_rows)
        ):
            result, n_ambiguous = centers.find_nearest_int16(values, active_rows, quantized_rows)
            self.quantization.record_search(len(active_rows), n_ambiguous)
        else:
            result = centers.find_nearest(values, active_rows)
        n_moved = _store_results(
            *result, active_rows, self.labels, self.cumulative_drift, self.drift_thresholds
        )
        return active_rows[:n_moved], result.labels[:n_moved]

    def get_ambiguous_rows(self) -> IntArray:
        """Return the rows at or past their drift threshold, which include all with a tie."""
        return self._find_active_rows(np.zeros(len(self.cumulative_drift) - 1))

    def _find_active_rows(self, center_shifts: FloatArray) -> IntArray:
        """Add `center_shifts` to the drift, and return the rows that reached their threshold."""
        active_rows = np.empty(len(self.drift_thresholds), np.uint32)
        return active_rows[
            : _accumulate_drift(
                center_shifts,
                self.labels,
                self.cumulative_drift,
                self.drift_thresholds,
                active_rows,
            )
        ]


@kernel
def _accumulate_drift(
    center_shifts: FloatArray,
    labels: IntArray,
    cumulative_drift: FloatArray,
    drift_thresholds: FloatArray,
    active_rows: IntArray,
) -> int:
    """Add `center_shifts` to `cumulative_drift`, and return the number of active rows.

    Writes to `active_rows` the rows whose drift threshold has been reached.
    """
    max_shift = second_max_shift = 0.0
    for shift in center_shifts:
        smaller = shift if shift < max_shift else max_shift
        second_max_shift = smaller if smaller > second_max_shift else second_max_shift
        max_shift = max_shift if shift < max_shift else shift
    for cluster, shift in enumerate(center_shifts):
        cumulative_drift[cluster + 1] += shift + (
            max_shift if shift < max_shift else second_max_shift
        )
    n_active, n_rows = 0, len(labels)
    for start in range(0, n_rows, LANES):
        drift = gather_lanes(cumulative_drift[1:], load_partial(labels, start, n_rows - start))
        rows = get_lane_indices() + splat(np.int32(start))
        is_active = (load(drift_thresholds, start) <= drift) & (rows < splat(np.int32(n_rows)))
        n_active = append_lanes(active_rows, n_active, rows, is_active)
    return n_active


@kernel
def _store_results(
    new_labels: IntArray,
    upper_bound: FloatArray,
    second_lower_bound: FloatArray,
    active_rows: IntArray,
    labels: IntArray,
    cumulative_drift: FloatArray,
    drift_thresholds: FloatArray,
) -> int:
    """Update `labels` and `drift_thresholds` from a search, and return the number of changed rows.

    The changed rows and their old labels overwrite the start of `active_rows` and `new_labels`.
    """
    n_moved = np.uint64(0)
    for index in range(len(active_rows)):
        row, new_label = active_rows[index], new_labels[index]
        drift_thresholds[row] = (
            cumulative_drift[np.uint64(new_label + 1)] + second_lower_bound[index]
        ) * (1 - _ROUNDING_MARGIN) - upper_bound[index]
        if new_label != labels[row]:
            active_rows[n_moved], new_labels[n_moved], labels[row] = row, labels[row], new_label
            n_moved += np.uint64(1)
    return int(n_moved)
