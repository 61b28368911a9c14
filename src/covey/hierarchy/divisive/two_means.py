"""Two-means on a subset of rows, entirely inside kernels, because a tree runs it once per split.

With two centers, a row's nearest center is its side of a hyperplane. Missing values are excluded
from means, errors and assignments. All values are relative to `origin`, taken from the cluster's
rows, so that equal rows have an SSE of exactly zero and large offsets cancel first.
"""

from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import Array, FloatArray, IntArray, allocate_aligned
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    fma,
    load,
    load_partial,
    prefetch,
    round_up,
    splat,
    store,
    sum_lanes,
    where,
)

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _SAMPLING_STRIDE = 1024, 32768, 16
# Lloyd stops when the relative SSE decrease is below this tolerance per row, up to a maximum. Small
# clusters therefore converge fully, and large ones stop early after a good initialization.
_TOLERANCE_PER_ROW, _MAX_TOLERANCE = 1e-8, 2e-4
_MAX_ITER = 100
_POWER_STEPS = 5
_MIN_VARIANCE_RATIO = 0.8
_BATCH_SIZE = 32
_WEIGHT, _SUM, _SQUARES = range(3)


class TwoMeansWorkspace(NamedTuple):
    """A table and one thread's scratch space. Its vectors are padded with zeros."""

    values: FloatArray  # (n_rows, n_columns)
    weights: FloatArray  # (n_rows,), or empty if all are 1
    origin: FloatArray
    mean: FloatArray
    plane: FloatArray  # (2, width): a point on it, and its normal
    best_plane: FloatArray
    moments: (
        FloatArray  # (2, 3, width): each side's weights, sums and squares about the plane's point
    )
    batch_weights: FloatArray  # (_BATCH_SIZE, 2): the weight that each row adds to each side
    sample: IntArray

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray) -> TwoMeansWorkspace:
        """Allocate new scratch space for `values` and `weights`, which are not copied."""
        buffer = allocate_aligned(12, round_up(values.shape[1]))
        buffer[:] = 0
        vectors = buffer[0], buffer[1], buffer[2:4], buffer[4:6], buffer[6:].reshape(2, 3, -1)
        return cls(
            values,
            weights,
            *vectors,
            np.empty((_BATCH_SIZE, 2)),
            np.empty(_MAX_SAMPLE_SIZE, np.int64),
        )


@kernel(inner="inline")
def _load_deviations(
    values: FloatArray, origin: FloatArray, plane: FloatArray, row: int, column: int
) -> Vector:
    """Return LANES values of `row` minus the plane's point (0 if missing), and a presence mask."""
    n_columns = values.shape[1]
    row_values = load_partial(values, row * n_columns + column, n_columns - column)
    deviations = row_values - load(origin, column) - load(plane, column)
    return where(deviations == deviations, deviations, splat(0.0)), deviations == deviations


@kernel(inner="inline")
def _load_sums(moments: FloatArray, offset: int) -> tuple[Vector, ...]:
    """Return the vectors of weights, sums and squares at flat `offset` of `moments`."""
    width = moments.shape[2]
    return load(moments, offset), load(moments, offset + width), load(moments, offset + 2 * width)


@kernel(inner="inline")
def _add_row(
    sums: tuple[Vector, ...], deviations: Vector, is_present: Vector, weight: Vector
) -> tuple[Vector, ...]:
    """Return `sums` (weights, sums, squares) plus one row's `deviations` at `weight`."""
    total_weight = where(is_present, sums[_WEIGHT] + weight, sums[_WEIGHT])
    return (
        total_weight,
        fma(deviations, weight, sums[_SUM]),
        fma(deviations * deviations, weight, sums[_SQUARES]),
    )


@kernel(inner=True)
def _assign_and_accumulate(
    workspace: TwoMeansWorkspace, row_indices: IntArray, sides: Array, score_power: float
) -> None:
    """Write each row's side of the plane to `sides`, and accumulate `workspace.moments`.

    A `score_power` of 1 also weights rows by their signed distance: one power iteration.
    """
    values, origin, plane, moments = (
        workspace.values,
        workspace.origin,
        workspace.plane,
        workspace.moments,
    )
    n_columns, width, zero, weights = (
        values.shape[1],
        len(origin),
        splat(0.0),
        workspace.batch_weights,
    )
    for offset in range(0, moments.size, LANES):
        store(moments, offset, zero)
    # Assign a batch before accumulating it, so that no row depends on the previous one.
    for batch_start in range(0, len(row_indices), _BATCH_SIZE):
        batch = row_indices[batch_start : batch_start + _BATCH_SIZE]
        for index, row in enumerate(batch):
            prefetch_row, products = (
                row_indices[min(batch_start + index + _BATCH_SIZE, len(row_indices) - 1)],
                zero,
            )
            for column in range(0, n_columns, LANES):
                prefetch(values, prefetch_row * n_columns + column)
                deviations, _ = _load_deviations(values, origin, plane, row, column)
                products = fma(deviations, load(plane, width + column), products)
            score = sum_lanes(products)
            side = sides[batch_start + index] = int(score > 0)
            weight = workspace.weights[row] if len(workspace.weights) else 1.0
            weight *= score if score_power else 1.0
            weights[index, 0], weights[index, 1] = weight * (1 - side), weight * side
        for column in range(0, n_columns, LANES):
            first_sums, second_sums = (
                _load_sums(moments, column),
                _load_sums(moments, 3 * width + column),
            )
            for index, row in enumerate(batch):
                deviations, is_present = _load_deviations(values, origin, plane, row, column)
                first_sums = _add_row(first_sums, deviations, is_present, splat(weights[index, 0]))
                second_sums = _add_row(
                    second_sums, deviations, is_present, splat(weights[index, 1])
                )
            for power in range(3):
                store(moments, power * width + column, first_sums[power])
                store(moments, (3 + power) * width + column, second_sums[power])


@kernel(inner=True)
def _compute_side_sse(
    workspace: TwoMeansWorkspace, side: int | np.intp
) -> tuple[float, float, float]:
    """Return the SSE of `side`, its uncentered sum of squares, and its present values' weight."""
    sse = sum_of_squares = total_weight = 0.0
    for column in range(workspace.values.shape[1]):
        weight, total = (
            workspace.moments[side, _WEIGHT, column],
            workspace.moments[side, _SUM, column],
        )
        if weight > 0:
            sse += workspace.moments[side, _SQUARES, column] - total * (total / weight)
            sum_of_squares += workspace.moments[side, _SQUARES, column]
            total_weight += weight
    return sse, sum_of_squares, total_weight


@kernel(inner=True)
def _set_origin(workspace: TwoMeansWorkspace, row_indices: IntArray) -> None:
    """Set `workspace.origin` to each column's first present value in `row_indices`, or 0."""
    for column in range(workspace.values.shape[1]):
        workspace.origin[column] = 0.0
        for row in row_indices:
            if not np.isnan(workspace.values[row, column]):
                workspace.origin[column] = workspace.values[row, column]
                break


@kernel(inner=True)
def _compute_mean_and_sse(
    workspace: TwoMeansWorkspace, row_indices: IntArray, sides: Array
) -> tuple[float, float]:
    """Set `workspace.mean`. Return the rows' SSE and the total weight of their present values."""
    for column in range(workspace.values.shape[1]):
        workspace.plane[0, column] = workspace.plane[1, column] = 0.0
    _assign_and_accumulate(workspace, row_indices, sides, 0.0)
    for column in range(workspace.values.shape[1]):
        weight = workspace.moments[0, _WEIGHT, column]
        workspace.mean[column] = workspace.moments[0, _SUM, column] / weight if weight > 0 else 0.0
    sse, _, total_weight = _compute_side_sse(workspace, np.intp(0))
    return sse, total_weight


@kernel(inner=True)
def compute_sse(
    workspace: TwoMeansWorkspace, row_indices: IntArray, sides: Array
) -> tuple[float, float]:
    """Return the rows' SSE and the total weight of their present values. `sides` is scratch."""
    _set_origin(workspace, row_indices)
    return _compute_mean_and_sse(workspace, row_indices, sides)


@kernel(inner=True)
def _orient_plane_to_farthest_row(
    workspace: TwoMeansWorkspace, row_indices: IntArray, fraction: float
) -> None:
    """Set the plane's normal to the vector from the mean to the farthest of `row_indices`.

    The plane's point is set at `fraction` of the way along that vector.
    """
    values, n_columns = workspace.values, workspace.values.shape[1]
    farthest_row, max_distance = row_indices[0], -1.0
    for row in row_indices:
        sum_of_squares = splat(0.0)
        for column in range(0, n_columns, LANES):
            deviations, _ = _load_deviations(values, workspace.origin, workspace.mean, row, column)
            sum_of_squares = fma(deviations, deviations, sum_of_squares)
        distance = sum_lanes(sum_of_squares)
        if distance > max_distance:
            farthest_row, max_distance = row, distance
    for column in range(n_columns):
        deviation = values[farthest_row, column] - workspace.origin[column] - workspace.mean[column]
        deviation = 0.0 if np.isnan(deviation) else deviation
        workspace.plane[0, column], workspace.plane[1, column] = (
            workspace.mean[column] + fraction * deviation,
            deviation,
        )


@kernel(inner=True)
def _rotate_plane_to_principal_axis(
    workspace: TwoMeansWorkspace, row_indices: IntArray, sides: Array
) -> None:
    """Rotate the plane's normal toward the first principal axis, by power iteration."""
    for _ in range(_POWER_STEPS):
        max_magnitude = 0.0
        for column in range(workspace.values.shape[1]):
            max_magnitude = max(max_magnitude, abs(workspace.plane[1, column]))
        for column in range(workspace.values.shape[1]):
            workspace.plane[1, column] /= max_magnitude
        _assign_and_accumulate(workspace, row_indices, sides, 1.0)
        for column in range(workspace.values.shape[1]):
            workspace.plane[1, column] = (
                workspace.moments[0, _SUM, column] + workspace.moments[1, _SUM, column]
            )


@kernel(inner=True)
def _run_lloyd(workspace: TwoMeansWorkspace, row_indices: IntArray, sides: Array) -> float:
    """Run Lloyd's algorithm from the current plane. Return the SSE; infinity if a side is empty."""
    previous_sse, tolerance = np.inf, min(_TOLERANCE_PER_ROW * len(row_indices), _MAX_TOLERANCE)
    for n_iter in range(1, _MAX_ITER + 1):
        _assign_and_accumulate(workspace, row_indices, sides, 0.0)
        first_sse, _, first_weight = _compute_side_sse(workspace, np.intp(0))
        second_sse, _, second_weight = _compute_side_sse(workspace, np.intp(1))
        if not (first_weight > 0 and second_weight > 0):
            return np.inf
        sse = first_sse + second_sse
        if previous_sse - sse <= tolerance * abs(sse) or n_iter == _MAX_ITER:
            break
        previous_sse = sse
        for column in range(workspace.values.shape[1]):
            first_mean = workspace.moments[0, _SUM, column] / workspace.moments[0, _WEIGHT, column]
            second_mean = workspace.moments[1, _SUM, column] / workspace.moments[1, _WEIGHT, column]
            if np.isnan(second_mean - first_mean):  # One side has no values in this column.
                workspace.plane[1, column] = 0.0
            else:
                workspace.plane[0, column] += (first_mean + second_mean) / 2
                workspace.plane[1, column] = second_mean - first_mean
    return sse


@kernel(inner=True)
def _copy_plane(source: FloatArray, target: FloatArray) -> None:
    for offset in range(0, source.size, LANES):
        store(target, offset, load(source, offset))


@kernel(inner=True)
def _draw_sample(row_indices: IntArray, seed: int, sample: IntArray) -> None:
    """Draw one row per equal stratum into `sample`, by Knuth's linear congruential generator."""
    stratum_size, state = (
        len(row_indices) / len(sample),
        np.uint64(seed + row_indices[0] + len(row_indices)),
    )
    for index in range(len(sample)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        sample[index] = row_indices[
            int((index + (state >> np.uint64(44)) / (1 << 20)) * stratum_size)
        ]


@kernel(inner=True)
def bisect_cluster(
    workspace: TwoMeansWorkspace, row_indices: IntArray, variance: float, seed: int, sides: Array
) -> bool:
    """Set `sides` to 0 or 1 for rows that are not all equal. Return whether both sides have rows.

    Two initializations are tried, on a sample if there are many rows: the principal axis and the
    farthest row. `variance` is the rows' SSE divided by the weight of their present values.
    """
    _set_origin(workspace, row_indices)
    trial_rows = row_indices
    if len(row_indices) > 2 * _MIN_SAMPLE_SIZE:
        trial_rows = workspace.sample[: max(_MIN_SAMPLE_SIZE, len(row_indices) // _SAMPLING_STRIDE)]
        _draw_sample(row_indices, seed, trial_rows)
    trial_sse, trial_weight = _compute_mean_and_sse(workspace, trial_rows, sides)
    _orient_plane_to_farthest_row(workspace, trial_rows, 0.0)
    _rotate_plane_to_principal_axis(workspace, trial_rows, sides)
    best_sse, has_best_sides = _run_lloyd(workspace, trial_rows, sides), False
    for is_full_data in (False, True):
        if is_full_data:
            if len(trial_rows) == len(row_indices):
                break
            trial_rows = row_indices
            _copy_plane(workspace.best_plane, workspace.plane)
            best_sse, has_best_sides = _run_lloyd(workspace, row_indices, sides), True
            # A sample with too little variance has missed outliers, which may form their own side.
            if best_sse < np.inf and trial_sse >= _MIN_VARIANCE_RATIO * variance * trial_weight:
                break
        _copy_plane(workspace.plane, workspace.best_plane)
        _orient_plane_to_farthest_row(workspace, trial_rows, 0.5)
        sse = _run_lloyd(workspace, trial_rows, sides)
        has_best_sides = sse < best_sse * (1 - 1e-9)
        if has_best_sides:
            best_sse = sse
            _copy_plane(workspace.plane, workspace.best_plane)
    if not has_best_sides:
        _copy_plane(workspace.best_plane, workspace.plane)
        _assign_and_accumulate(workspace, row_indices, sides, 0.0)
    return best_sse < np.inf


@kernel(inner=True)
def get_side_sse(workspace: TwoMeansWorkspace, side: int) -> tuple[float, float]:
    """After `bisect_cluster`, return `compute_sse` of `side`, with NaN for a cancelled SSE."""
    sse, sum_of_squares, weight = _compute_side_sse(workspace, side)
    return sse if sse > 1e-3 * sum_of_squares else np.nan, weight
