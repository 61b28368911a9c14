"""The E step of a Gaussian mixture. The SIMD lanes hold rows, in transposed tiles.

A matrix is stored as (n_columns, width): in full if width is n_columns, or as its diagonal if
width is 1. A component's statistics are its weight, and the weighted sums of r and of the lower
triangle of r r', where r = x - mean. Taking moments about the mean avoids cancellation.

A missing value is replaced by its conditional mean. The density of the completed row, times the
normalizer of the conditional distribution, is then the marginal density of the observed values.
"""

import math
from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.mixture.family import MIN_EXPONENT, EStepResult
from covey.runtime.arrays import NO_WEIGHTS, FloatArray, IntArray, allocate_aligned, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.math import exp, log
from covey.runtime.simd.vector import LANES, fma, load, maximum, splat, store, sum_lanes

MIN_LOG_DENSITY = -1e300  # also replaces the NaN or infinity of an overflow
LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_TILE_ROWS = 4 * LANES
_MIN_RELATIVE_PIVOT = 2.0**-52
_NO_OUTPUTS = np.empty((0, 0))


class DensityTerms(NamedTuple):
    """The components of all starts, in order, as C-contiguous arrays."""

    log_peaks: FloatArray  # (n,) log(weight * density at the mean)
    means: FloatArray  # (n, n_columns)
    whiteners: FloatArray  # (n, n_columns, width) inverses of the covariances' Cholesky factors
    precisions: FloatArray  # (n, n_columns, width)


def run_e_step(
    terms: DensityTerms, n_starts: int, block: Block, row_outputs: FloatArray = _NO_OUTPUTS
) -> EStepResult:
    """Return the statistics of `block`, in which rows with no observed value have no weight.

    If `row_outputs` (n_rows, n_components + 1) is given, fill it for the single start instead:
    with each row's posterior probabilities, and then its log-likelihood.
    """
    n_total, n_columns, width = terms.whiteners.shape
    statistics = np.zeros((n_total, 1 + n_columns * (1 + width)))
    log_likelihoods = np.zeros(n_starts)
    scratch = allocate_aligned(2 * n_columns + n_total // n_starts + 3, _TILE_ROWS)
    _run_e_step_kernel(
        as_read_only(np.ascontiguousarray(block.values, np.float64)),
        NO_WEIGHTS if block.weights is None else block.weights,
        *map(as_read_only, terms),  # An unpickled model may be read-only.
        scratch[:n_columns],
        scratch[n_columns : 2 * n_columns],
        scratch[2 * n_columns :],
        np.empty(_TILE_ROWS + n_columns, np.intp),
        np.empty((width + 1, width)),
        row_outputs,
        statistics,
        log_likelihoods,
    )
    return EStepResult(statistics.reshape(n_starts, -1, statistics.shape[1]), log_likelihoods)


@kernel
def _run_e_step_kernel(
    values: FloatArray,
    weights: FloatArray,
    log_peaks: FloatArray,
    means: FloatArray,
    whiteners: FloatArray,
    precisions: FloatArray,
    tile: FloatArray,
    residuals: FloatArray,
    scores: FloatArray,
    missing: IntArray,
    conditional: FloatArray,
    row_outputs: FloatArray,
    statistics: FloatArray,
    log_likelihoods: FloatArray,
) -> None:
    """Add to `statistics` and `log_likelihoods`, or write `row_outputs` if it has rows.

    `tile` and `residuals` are (n_columns, _TILE_ROWS). `scores` has a row per component, then the
    rows' log-likelihoods, their weights, and the conditional log-normalizers. `missing` holds each
    row's count of missing values, then the columns of one pattern.
    """
    n_columns, n_components = values.shape[1], len(scores) - 3
    row_weights, log_normalizers = scores[n_components + 1], scores[n_components + 2]
    is_scoring = len(row_outputs) > 0
    for row_start in range(0, len(values), _TILE_ROWS):
        n_rows, n_missing = min(_TILE_ROWS, len(values) - row_start), 0
        for lane in range(_TILE_ROWS):
            row, count = row_start + min(lane, n_rows - 1), 0
            for column in range(n_columns):
                value = values[np.uintp(row), np.uintp(column)]
                tile[np.uintp(column), np.uintp(lane)] = value
                count += value != value
            weight = weights[row] if len(weights) else 1.0
            if lane >= n_rows or count == n_columns:
                weight = 0.0
            row_weights[lane] = 1.0 if is_scoring else weight
            missing[lane], log_normalizers[lane] = count, 0.0
            n_missing += count

        for start in range(len(log_likelihoods)):
            # Two rounds over the components share one call of each helper, to compile it once.
            for step in range(n_components if is_scoring else 2 * n_components):
                is_accumulating = step >= n_components
                index = step - n_components if is_accumulating else step
                component = start * n_components + index
                for column in range(n_columns):
                    mean = splat(means[np.uintp(component), np.uintp(column)])
                    for offset in range(column * _TILE_ROWS, (column + 1) * _TILE_ROWS, LANES):
                        store(residuals, offset, load(tile, offset) - mean)
                if n_missing:
                    _impute_residuals(
                        precisions[component],
                        residuals,
                        missing,
                        conditional,
                        log_normalizers,
                        is_accumulating,
                        scores[index],
                        statistics[component],
                    )
                if is_accumulating:
                    _accumulate_moments(
                        residuals, scores[index], whiteners.shape[2], statistics[component]
                    )
                    continue
                _score_tile(
                    residuals,
                    whiteners[component],
                    log_peaks[component],
                    log_normalizers,
                    scores[index],
                )
                if index == n_components - 1:
                    log_likelihoods[start] += _apply_softmax(scores, n_components)
        for lane in range(n_rows if is_scoring else 0):
            for index in range(n_components + 1):
                row_outputs[row_start + lane, index] = scores[index, lane]


@kernel(inner="inline")
def _score_tile(
    residuals: FloatArray,
    whitener: FloatArray,
    log_peak: float,
    log_normalizers: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out` (_TILE_ROWS,) each row's log(weight * density) under one component."""
    total_0 = total_1 = total_2 = total_3 = splat(0.0)
    for column in range(len(whitener)):
        first = column if whitener.shape[1] == 1 else 0
        z_0 = z_1 = z_2 = z_3 = splat(0.0)
        for other in range(first, column + 1):
            factor = splat(whitener[np.uintp(column), np.uintp(other - first)])
            offset = other * _TILE_ROWS
            z_0 = fma(factor, load(residuals, offset), z_0)
            z_1 = fma(factor, load(residuals, offset + LANES), z_1)
            z_2 = fma(factor, load(residuals, offset + 2 * LANES), z_2)
            z_3 = fma(factor, load(residuals, offset + 3 * LANES), z_3)
        total_0, total_1 = fma(z_0, z_0, total_0), fma(z_1, z_1, total_1)
        total_2, total_3 = fma(z_2, z_2, total_2), fma(z_3, z_3, total_3)
    store(out, 0, total_0)
    store(out, LANES, total_1)
    store(out, 2 * LANES, total_2)
    store(out, 3 * LANES, total_3)
    for offset in range(0, _TILE_ROWS, LANES):
        score = fma(splat(-0.5), load(out, offset), splat(log_peak) + load(log_normalizers, offset))
        store(out, offset, maximum(score, splat(MIN_LOG_DENSITY)))


@kernel(inner="inline")
def _apply_softmax(scores: FloatArray, n_components: int) -> float:
    """Convert `scores` to weighted posteriors, and return the weighted log-likelihood."""
    end, log_likelihood = n_components * _TILE_ROWS, splat(0.0)
    for lane in range(0, _TILE_ROWS, LANES):
        max_score, total = splat(MIN_LOG_DENSITY), splat(0.0)
        for offset in range(lane, end, _TILE_ROWS):
            max_score = maximum(max_score, load(scores, offset))
        for offset in range(lane, end, _TILE_ROWS):
            ratio = exp(maximum(load(scores, offset) - max_score, splat(MIN_EXPONENT)))
            store(scores, offset, ratio)
            total += ratio
        row_score, weight = max_score + log(total), load(scores, end + _TILE_ROWS + lane)
        store(scores, end + lane, row_score)
        log_likelihood = fma(weight, row_score, log_likelihood)
        factor = weight / total
        for offset in range(lane, end, _TILE_ROWS):
            store(scores, offset, load(scores, offset) * factor)
    return sum_lanes(log_likelihood)


@kernel(inner="inline")
def _accumulate_moments(
    residuals: FloatArray, posteriors: FloatArray, width: int, sums: FloatArray
) -> None:
    """Add the moments of `residuals`, weighted by `posteriors`, to one component's `sums`."""
    n_columns = len(residuals)
    p_0, p_1 = load(posteriors, 0), load(posteriors, LANES)
    p_2, p_3 = load(posteriors, 2 * LANES), load(posteriors, 3 * LANES)
    sums[0] += sum_lanes(p_0 + p_1 + p_2 + p_3)
    for column in range(n_columns):
        offset, first = column * _TILE_ROWS, column if width == 1 else 0
        r_0, r_1 = p_0 * load(residuals, offset), p_1 * load(residuals, offset + LANES)
        r_2 = p_2 * load(residuals, offset + 2 * LANES)
        r_3 = p_3 * load(residuals, offset + 3 * LANES)
        sums[np.uintp(1 + column)] += sum_lanes(r_0 + r_1 + r_2 + r_3)
        row_offset = 1 + n_columns + column * width - first
        for other in range(first, column + 1):
            offset = other * _TILE_ROWS
            total = fma(r_1, load(residuals, offset + LANES), r_0 * load(residuals, offset))
            total = fma(r_2, load(residuals, offset + 2 * LANES), total)
            total = fma(r_3, load(residuals, offset + 3 * LANES), total)
            sums[np.uintp(row_offset + other)] += sum_lanes(total)


@kernel(inner=True)
def _impute_residuals(
    precision: FloatArray,
    residuals: FloatArray,
    missing: IntArray,
    conditional: FloatArray,
    log_normalizers: FloatArray,
    is_accumulating: bool,
    posteriors: FloatArray,
    sums: FloatArray,
) -> None:
    """Replace the NaNs of `residuals` by their conditional means, and write `log_normalizers`.

    If `is_accumulating`, add the conditional covariances, weighted by `posteriors`, to `sums`.
    """
    n_columns, width = precision.shape
    columns, gradient, scatter = missing[_TILE_ROWS:], conditional[width], sums[1 + n_columns :]
    previous_count, log_determinant = 0, 0.0
    for lane in range(_TILE_ROWS):
        if not missing[lane]:
            continue
        count, is_same_pattern = 0, missing[lane] == previous_count
        for column in range(n_columns):
            if math.isnan(residuals[column, lane]):
                is_same_pattern = is_same_pattern and columns[count] == column
                residuals[column, lane], columns[count] = 0.0, column
                count += 1
        if not is_same_pattern:
            previous_count = count
            log_determinant = _invert_submatrix(precision, columns[:count], conditional)
        log_normalizers[lane] = count * LOG_SQRT_TWO_PI - log_determinant / 2
        weight = posteriors[lane] if is_accumulating else 0.0
        for i in range(count):
            if width == 1:
                scatter[columns[i]] += weight / precision[columns[i], 0]
                continue
            total = 0.0
            for column in range(n_columns):
                total += precision[columns[i], column] * residuals[column, lane]
            gradient[i] = total
        for i in range(count if width > 1 else 0):
            total = 0.0
            for j in range(count):
                total -= conditional[i, j] * gradient[j]
                scatter[columns[i] * width + columns[j]] += weight * conditional[i, j]
            residuals[columns[i], lane] = total


@kernel(inner="inline")
def _invert_submatrix(precision: FloatArray, columns: IntArray, out: FloatArray) -> float:
    """Return the log-determinant of `precision` at `columns`, and write its inverse to `out`.

    This is Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix. A
    diagonal `precision` leaves `out` unchanged.
    """
    count, log_determinant = len(columns), 0.0
    if precision.shape[1] == 1:
        for i in range(count):
            log_determinant += math.log(precision[columns[i], 0])
        return log_determinant
    for i in range(count):
        for j in range(count):
            out[i, j] = precision[columns[i], columns[j]]
    for p in range(count):
        pivot = max(out[p, p], _MIN_RELATIVE_PIVOT * precision[columns[p], columns[p]])
        log_determinant += math.log(pivot)
        out[p, p] = 1.0
        for j in range(count):
            out[p, j] /= pivot
        for i in range(count):
            if i != p:
                factor, out[i, p] = out[i, p], 0.0
                for j in range(count):
                    out[i, j] -= factor * out[p, j]
    return log_determinant
