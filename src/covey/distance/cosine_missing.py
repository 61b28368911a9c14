"""Cosine and correlation distances over the columns that are present in both rows."""

import numpy as np

from covey.distance.kernels import WEIGHT, MetricPanels
from covey.distance.rowwise import fill_tile_by_rows
from covey.runtime.arrays import FloatArray
from covey.runtime.jit import kernel
from covey.runtime.simd.masked import store_lane_range
from covey.runtime.simd.vector import LANES, fma, load, maximum, minimum, splat, sqrt, where


@kernel(inner=True)
def _fill_cosine_row(
    rows: MetricPanels, row: int, others: MetricPanels, start: int, stop: int, out: FloatArray
) -> None:
    """Set `out[j - start]` to the distance from `row` to each row j of `others` in start:stop.

    The distance is NaN if either row has zero norm (or variance) over the shared columns.
    """
    n_columns, zero = rows.packed_values.shape[1], splat(0.0)
    for panel in range(start // LANES, (stop + LANES - 1) // LANES):
        shared_weight = origin_a = origin_b = sum_a = sum_b = sum_aa = sum_bb = sum_ab = zero
        for column in range(n_columns):
            a = splat(rows.packed_values[row // LANES, column, row % LANES])
            b = load(others.packed_values, (panel * n_columns + column) * LANES)
            is_present = a - b == a - b
            if others.is_mean:
                # Shift by the first shared value, so that a constant row has exactly zero variance.
                origin_a = where(shared_weight == zero, a, origin_a)
                origin_b = where(shared_weight == zero, b, origin_b)
            a, b = where(is_present, a - origin_a, zero), where(is_present, b - origin_b, zero)
            weight = where(is_present, splat(others.column_params[column, WEIGHT]), zero)
            shared_weight, sum_a, sum_b = (
                shared_weight + weight,
                fma(a, weight, sum_a),
                fma(b, weight, sum_b),
            )
            sum_aa, sum_bb, sum_ab = (
                fma(a * a, weight, sum_aa),
                fma(b * b, weight, sum_bb),
                fma(a * b, weight, sum_ab),
            )
        if others.is_mean:
            sum_aa, sum_bb = (
                sum_aa - sum_a * sum_a / shared_weight,
                sum_bb - sum_b * sum_b / shared_weight,
            )
            sum_ab = sum_ab - sum_a * sum_b / shared_weight
        distance = minimum(splat(2.0), maximum(zero, splat(1.0) - sum_ab / sqrt(sum_aa * sum_bb)))
        distance = where(sum_aa * sum_bb > zero, distance, splat(np.nan))
        lane_offset = start - panel * LANES
        store_lane_range(out, -lane_offset, distance, lane_offset, stop - panel * LANES)


class PairwiseCompleteCosine(MetricPanels):
    """Cosine, or correlation if `is_mean`, as in R's `cor(use="pairwise.complete.obs")`."""

    fill_row = staticmethod(_fill_cosine_row)
    fill_tile = staticmethod(fill_tile_by_rows)
