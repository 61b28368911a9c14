"""The conditional mean of missing values given the rest of their row, under a Gaussian model.

The model is probabilistic PCA (Tipping and Bishop, 1999): a few factors plus isotropic noise.
Limiting the factors prevents a table with few rows from overfitting its own imputed values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from covey.dataset.array import Block
from covey.numerics.lanczos import compute_dense_eigenpairs
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned_zeros, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    count_trailing_zeros,
    fma,
    get_lane_indices,
    load,
    load_partial,
    pack_mask,
    round_up,
    splat,
    store,
    sum_lanes,
    where,
)

# Up to this many columns a row solves for its missing values; above it, for its factors.
MAX_NARROW_COLUMNS = 128
MAX_WIDE_FACTORS = 32
_MIN_RELATIVE_NOISE = 1e-6


def select_factor_count(
    variances: FloatArray, total_variance: float, n_columns: int, n_rows: float, min_rank: int
) -> tuple[int, float]:
    """Return the number of leading components to model, and the mean variance of the others.

    A parameter must lower the deviance by 1, as an irrelevant one does by chance. AIC and BIC are
    too strict here: imputed values shrink any factor outside the model, so it would never enter.
    """
    max_rank = max(0, min(len(variances), n_columns - 1, max(int(n_rows) // 3, 1)))
    ranks = np.arange(max_rank + 1)
    min_variance = _MIN_RELATIVE_NOISE * total_variance / n_columns or 1.0
    leading = np.maximum(variances[:max_rank], min_variance)
    noise_variances = np.maximum(
        (total_variance - np.append(0, leading.cumsum())) / (n_columns - ranks), min_variance
    )
    log_determinants = np.append(0, np.log(leading).cumsum()) + (n_columns - ranks) * np.log(
        noise_variances
    )
    n_parameters = ranks * (n_columns - (ranks - 1) / 2)
    criteria = n_rows * log_determinants + n_parameters
    min_rank = min(min_rank, max_rank)
    rank = min_rank + int(criteria[min_rank:].argmin())
    return rank, float(noise_variances[rank])


@dataclass(frozen=True)
class PrecisionImputer:
    """Solves one equation per missing value of a row, so the cost is independent of the rank."""

    mean: FloatArray  # (width,), padded to a multiple of LANES
    precision: FloatArray  # (n_columns, width), in the original units
    rank: int

    @classmethod
    def from_covariance(
        cls, mean: FloatArray, covariance: FloatArray, n_rows: float, min_rank: int = 1
    ) -> Self:
        """Fit the factor model to the correlations, so that it is invariant to column scale."""
        n_columns = len(mean)
        stds = np.sqrt(np.maximum(covariance.diagonal(), 0))
        is_varying = stds > 1e-150
        precision = allocate_aligned_zeros((n_columns, round_up(n_columns)), np.float64)
        np.fill_diagonal(precision, 1e300)  # A constant column is known exactly.
        rank = 0
        if size := int(is_varying.sum()):
            submatrix = np.ix_(is_varying, is_varying)
            std_products = np.outer(stds[is_varying], stds[is_varying])
            eigenvalues, axes = compute_dense_eigenpairs(covariance[submatrix] / std_products, size)
            rank, noise_variance = select_factor_count(eigenvalues, size, size, n_rows, min_rank)
            eigenvalues = np.where(
                np.arange(size) < rank, np.maximum(eigenvalues, noise_variance), noise_variance
            )
            # One pseudo-observation of independent columns keeps collinear columns invertible.
            eigenvalues = eigenvalues + (1 - eigenvalues) / (n_rows + 1)
            precision[submatrix] = (axes.T / eigenvalues) @ axes / std_products
        return cls(np.pad(mean, (0, precision.shape[1] - n_columns)), precision, rank)

    def impute_rows(self, values: FloatArray) -> FloatArray:
        """Return a float64 copy of `values` with each NaN replaced by its conditional mean."""
        return self.compute_expectation(Block(values))[0]

    def compute_expectation(self, block: Block) -> tuple[FloatArray, FloatArray]:
        """Return the imputed rows of `block`, and the weighted sum of conditional covariances."""
        n_columns, width = self.precision.shape
        imputed = np.array(block.values, np.float64, order="C")
        weights = np.ones(len(imputed)) if block.weights is None else block.weights
        conditional_scatter = np.zeros((n_columns, n_columns))
        scratch = allocate_aligned_zeros((n_columns + 2, width), np.float64)
        missing_columns = np.empty(n_columns, np.uintp)
        _impute_from_precision(
            imputed,
            as_read_only(weights),
            self.mean,
            self.precision,
            missing_columns,
            scratch,
            conditional_scatter,
        )
        return imputed, conditional_scatter + np.tril(conditional_scatter, -1).T


@dataclass(frozen=True)
class FactorImputer:
    """Solves one equation per factor, so the system size is independent of the missing count."""

    mean: FloatArray
    scale: FloatArray
    loadings: FloatArray  # (n_columns, n_factors), of the scaled columns
    noise_variance: float

    @classmethod
    def from_components(
        cls,
        mean: FloatArray,
        scale: FloatArray,
        variances: FloatArray,
        axes: FloatArray,
        total_variance: float,
        n_rows: float,
        min_rank: int = 1,
    ) -> Self:
        """Build from the leading `variances` and `axes` of the scaled columns."""
        leading = variances[:MAX_WIDE_FACTORS]
        rank, noise_variance = select_factor_count(
            leading, total_variance, len(mean), n_rows, min_rank
        )
        # Noise inflates sample eigenvalues, increasingly with n_columns / n_rows.
        signal_variances = (variances[:rank] - noise_variance * (1 + len(mean) / n_rows)).clip(0)
        return cls(mean, scale, axes[:rank].T * np.sqrt(signal_variances), noise_variance)

    def impute_rows(self, values: FloatArray) -> FloatArray:
        """Return a float64 copy of `values` with each NaN replaced by its conditional mean."""
        imputed, (loadings, full_system) = (
            np.array(values, np.float64, order="C"),
            self._padded_system,
        )
        scratch = allocate_aligned_zeros((len(full_system) + 2, full_system.shape[1]), np.float64)
        missing_columns = np.empty(len(loadings), np.intp)
        mean, scale = as_read_only(self.mean), as_read_only(self.scale)
        _impute_from_factors(imputed, mean, scale, loadings, full_system, missing_columns, scratch)
        return imputed

    @cached_property
    def _padded_system(self) -> tuple[FloatArray, FloatArray]:
        """The loadings and the system matrix of a complete row, padded to a multiple of LANES."""
        n_columns, rank = self.loadings.shape
        loadings = allocate_aligned_zeros((n_columns, round_up(rank)), np.float64)
        loadings[:, :rank] = self.loadings
        return loadings, self.loadings.T @ loadings + self.noise_variance * np.eye(
            rank, round_up(rank)
        )


@kernel
def _impute_from_factors(
    values: FloatArray,
    mean: FloatArray,
    scale: FloatArray,
    loadings: FloatArray,
    full_system: FloatArray,
    missing_columns: IntArray,
    scratch: FloatArray,
) -> None:
    """Replace each NaN in `values` by its conditional mean.

    A row's factors solve `full_system` minus the terms of its missing columns. `scratch`
    (rank + 2, width) stores that system, then its right-hand side, then the factors.
    """
    rank, width = full_system.shape
    n_columns, rhs_offset, factors_offset = len(mean), rank * width, (rank + 1) * width
    zero = splat(0.0)
    for row in range(len(values)):
        n_missing = 0
        for column in range(n_columns):
            missing_columns[n_missing] = column
            n_missing += np.isnan(values[row, column])
        if not n_missing:
            continue

        for start in range(0, width, LANES):
            rhs = zero
            for column in range(n_columns):
                centered = splat((values[row, column] - mean[column]) / scale[column])
                observed = where(centered != centered, zero, centered)
                rhs = fma(observed, load(loadings, column * width + start), rhs)
            store(scratch, rhs_offset + start, rhs)
            for factor in range(rank):
                system_row = load(full_system, factor * width + start)
                for i in range(n_missing):
                    loading = splat(-loadings[missing_columns[i], factor])
                    system_row = fma(
                        loading, load(loadings, missing_columns[i] * width + start), system_row
                    )
                store(scratch, factor * width + start, system_row)

        _invert_in_place(scratch, rank)
        for factor in range(rank):
            scratch[rank + 1, factor] = _compute_dot_product(
                scratch, factor * width, scratch, rhs_offset, width
            )
        for i in range(n_missing):
            column = missing_columns[i]
            scaled_mean = _compute_dot_product(
                loadings, column * width, scratch, factors_offset, width
            )
            values[row, column] = mean[column] + scale[column] * scaled_mean


@kernel(inner="inline")
def _compute_dot_product(
    first: FloatArray, first_offset: int, second: FloatArray, second_offset: int, width: int
) -> float:
    total = splat(0.0)
    for start in range(0, width, LANES):
        total = fma(load(first, first_offset + start), load(second, second_offset + start), total)
    return sum_lanes(total)


@kernel
def _impute_from_precision(
    values: FloatArray,
    weights: FloatArray,
    mean: FloatArray,
    precision: FloatArray,
    missing_columns: IntArray,
    scratch: FloatArray,
    conditional_scatter: FloatArray,
) -> None:
    """Replace each NaN in `values` by its conditional mean.

    With P the precision and m a row's missing columns, their conditional covariance is the inverse
    of P[m, m], and their offset from the mean is minus that times P[m] @ the centered row.
    The weighted covariance is added to the lower triangle of `conditional_scatter`. `scratch`
    (n_columns + 2, width) stores that inverse, then those products, then the centered row.
    """
    n_columns, width = precision.shape
    rhs_row, centered_offset = n_columns, (n_columns + 1) * width
    zero = splat(0.0)
    for row in range(len(values)):
        n_missing = 0
        for column in range(0, width, LANES):
            row_values = load_partial(values, row * n_columns + column, n_columns - column)
            is_missing = row_values != row_values
            store(
                scratch,
                centered_offset + column,
                where(is_missing, zero, row_values - load(mean, column)),
            )
            bits = pack_mask(is_missing)
            while bits:
                missing_columns[n_missing] = column + count_trailing_zeros(bits)
                n_missing += 1
                bits &= bits - 1

        for i in range(n_missing):
            row_offset = np.intp(missing_columns[i]) * width
            scratch[rhs_row, i] = _compute_dot_product(
                precision, row_offset, scratch, centered_offset, width
            )
            for j in range(n_missing):
                scratch[i, j] = precision[missing_columns[i], missing_columns[j]]

        _invert_in_place(scratch, n_missing)
        for i in range(n_missing):
            conditional_mean = mean[missing_columns[i]]
            for j in range(n_missing):
                conditional_mean -= scratch[i, j] * scratch[rhs_row, j]
            values[row, missing_columns[i]] = conditional_mean
            for j in range(i + 1):
                conditional_scatter[missing_columns[i], missing_columns[j]] += (
                    weights[row] * scratch[i, j]
                )


@kernel(inner="inline")
def _invert_in_place(matrix: FloatArray, size: int) -> None:
    """Invert the positive definite `matrix[:size, :size]` in place, by Gauss-Jordan elimination."""
    width = matrix.shape[1]
    zero = splat(0.0)
    for pivot in range(size):
        inverse_pivot = splat(1 / matrix[pivot, pivot])
        last_start = pivot // LANES * LANES
        # The vector with the pivot column is updated last, since the others read that column.
        for step in range(0, size, LANES):
            start = step + LANES if step >= last_start else step
            start = last_start if start >= size else start
            column_indices = get_lane_indices() + splat(np.int32(start))
            is_pivot, is_used = (
                column_indices == splat(np.int32(pivot)),
                column_indices < splat(np.int32(size)),
            )
            scaled = (
                where(is_pivot, splat(1.0), load(matrix, pivot * width + start)) * inverse_pivot
            )
            scaled = where(is_used, scaled, zero)
            for row in range(size):
                previous = where(is_pivot, zero, load(matrix, row * width + start))
                store(
                    matrix, row * width + start, fma(splat(-matrix[row, pivot]), scaled, previous)
                )
            store(matrix, pivot * width + start, scaled)
