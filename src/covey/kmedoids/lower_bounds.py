"""Lower bounds on Euclidean and angular distances, from float32 arithmetic.

A swap's cost rises with the candidate's distances, so these give a lower bound on it. Only the few
candidates whose bound is negative need float64 distances.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.kernels import SquaredEuclidean
from covey.distance.providers import NativeDistanceProvider
from covey.kmedoids.kernels import BATCH_WIDTH
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, Vector, convert, fma, load, maximum, splat, sqrt, store
from covey.runtime.slices import split_rows

_BLOCK_ELEMENT_COUNT = 1 << 18
_EPSILON = 2.0**-23  # twice the relative rounding error of float32
_UNDERFLOW_ERROR = 1e-18  # bounds the error of a distance whose squared terms are subnormal


class Float32Rows(NamedTuple):
    """Centered rows, divided by `scale` so that no magnitude exceeds 1."""

    values: FloatArray  # (n_rows, n_columns) float32
    errors: FloatArray  # (n_rows,) bounds on the distance by which rounding moved each row
    scale: float
    takes_root: bool  # as in `MetricPanels`, and so is `factor`
    factor: float

    def pack_batches(self, candidates: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the (n_batches, n_columns, BATCH_WIDTH) values of `candidates`, and errors."""
        shape = len(candidates), self.values.shape[1], BATCH_WIDTH
        packed_values = allocate_aligned(*shape, dtype=np.float32)
        packed_values[:] = self.values[candidates].transpose(0, 2, 1)
        return packed_values, self.errors[candidates]


def convert_to_float32(distances: DistanceProvider) -> Float32Rows | None:
    """Return the rows of `distances`, or None unless its metric sums squares of complete rows."""
    if not isinstance(distances, NativeDistanceProvider):
        return None
    template, rows = distances.fitted_metric.template, distances.transformed_rows
    if not isinstance(template, SquaredEuclidean) or template.skips_missing:
        return None
    center = rows.mean(axis=0)
    extent = max((rows.max(axis=0) - center).max(), (center - rows.min(axis=0)).max())
    scale = 2.0 ** math.frexp(extent)[1]
    values = np.empty(rows.shape, np.float32)
    for row_slice in split_rows(len(rows), rows.shape[1], _BLOCK_ELEMENT_COUNT):
        values[row_slice] = (rows[row_slice] - center) / scale
    norms = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.float64))
    errors = _EPSILON * norms + _UNDERFLOW_ERROR
    return Float32Rows(values, errors, scale, template.takes_root, template.factor)


@kernel(inner="inline")
def _compute_bound(rows: Float32Rows, row: Any, squares: Vector, other_errors: Vector) -> Vector:
    """Convert float32 sums of `squares` from `row` to float64 lower bounds on the metric."""
    shrinkage = splat(1 - _EPSILON * (rows.values.shape[1] + 4))
    errors = other_errors + splat(rows.errors[row])
    bound = maximum(convert(sqrt(squares), np.float64) * shrinkage - errors, splat(0.0))
    bound *= splat(rows.scale)
    return bound * (splat(rows.factor) if rows.takes_root else bound * splat(rows.factor))


@kernel
def fill_lower_bounds(
    rows: Float32Rows,
    row_indices: IntArray,
    batch_values: FloatArray,
    batch_errors: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out[i, c]` to at most the distance from row `row_indices[i]` to candidate c of a batch.

    A pair's bound is bitwise the same in any call, so that a sum of them can be updated.
    """
    values, last, zero = rows.values, len(row_indices) - 1, splat(np.float32(0))
    for lane in range(0, BATCH_WIDTH, LANES):
        errors = load(batch_errors, lane)
        # Four rows at a time hide the latency. The last row is repeated to complete a group.
        for index0 in range(0, last + 1, 4):
            index1, index2 = min(index0 + 1, last), min(index0 + 2, last)
            index3 = min(index0 + 3, last)
            row0, row1 = np.uintp(row_indices[index0]), np.uintp(row_indices[index1])
            row2, row3 = np.uintp(row_indices[index2]), np.uintp(row_indices[index3])
            sum0 = sum1 = sum2 = sum3 = zero
            for column in range(values.shape[1]):
                others = load(batch_values, column * BATCH_WIDTH + lane)
                delta0 = others - splat(values[row0, column])
                delta1 = others - splat(values[row1, column])
                delta2 = others - splat(values[row2, column])
                delta3 = others - splat(values[row3, column])
                sum0, sum1 = fma(delta0, delta0, sum0), fma(delta1, delta1, sum1)
                sum2, sum3 = fma(delta2, delta2, sum2), fma(delta3, delta3, sum3)
            store(out, index0 * BATCH_WIDTH + lane, _compute_bound(rows, row0, sum0, errors))
            store(out, index1 * BATCH_WIDTH + lane, _compute_bound(rows, row1, sum1, errors))
            store(out, index2 * BATCH_WIDTH + lane, _compute_bound(rows, row2, sum2, errors))
            store(out, index3 * BATCH_WIDTH + lane, _compute_bound(rows, row3, sum3, errors))
