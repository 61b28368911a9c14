"""The four PCA solvers and the cost model that selects one. All agree up to rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from covey.dataset.array import Block, Dataset
from covey.dataset.parameter_validation import get_rng
from covey.decomposition.linear_map import create_projected_dataset
from covey.decomposition.pca import gram_int16
from covey.decomposition.pca.column_slices import ColumnSlicedMatrix
from covey.decomposition.pca.column_stats import PCAColumnStats
from covey.decomposition.pca.operators import (
    compute_implicit_mean,
    create_covariance_operator,
    create_matrix_operator,
    gather_blocks,
    get_vectors_per_pass,
)
from covey.decomposition.pca.refinement import refine_eigenpairs
from covey.numerics.lanczos import (
    ResidualTolerance,
    compute_dense_eigenpairs,
    compute_largest_eigenpairs,
    get_max_basis_size,
    sample_orthonormal_complement,
)
from covey.numerics.moments import (
    MAX_DISTRIBUTED_COVARIANCE_COLUMNS,
    compute_moments,
    iter_dense_chunks,
)
from covey.runtime.arrays import FloatArray
from covey.runtime.memory import require_memory
from covey.runtime.simd.int16 import HAS_INT16_MULTIPLY_ADD
from covey.runtime.simd.vector import round_up

EPSILON = float(np.finfo(np.float64).eps)
# The relative error that squaring may leave in a variance, by itemsize.
_SQUARING_TOLERANCE = {4: 1e-4, 8: 1e-8}
_RESIDUAL_TOLERANCE = {4: 1e-4, 8: 1e-7}
# The smallest variance that one decomposition resolves, relative to its largest, by itemsize.
_DYNAMIC_RANGE = {4: 1e-4, 8: 1e-6}
# The same two limits for the int16 Gram matrix.
_APPROXIMATE_TOLERANCE, _APPROXIMATE_DYNAMIC_RANGE = 1e-4, 3e-7
# An approximate solution mixes the last axes with the next few, so those are computed too.
_OVERSAMPLING = 8
_LANCZOS_BLOCK_SIZE = 16  # vectors in each product with a matrix in memory
_MIN_LANCZOS_SIZE = 1000
_MEMORY_HINT = "Decrease n_components."


class Spectrum(NamedTuple):
    variances: FloatArray  # (n_components,), descending
    axes: FloatArray  # (count, n_columns), orthonormal


@dataclass(frozen=True)
class SolverRequest:
    n_components: int  # to compute
    count_selected: Callable[[FloatArray], int]  # maps their variances to the number to select
    random_state: Any

    @cached_property
    def rng(self) -> np.random.Generator:
        return get_rng(self.random_state)  # Created lazily: it would add 10% to a small fit.


def select_solver(dataset: Dataset, n_components: int) -> str:
    """Return the solver with the lowest estimated number of multiply-adds."""
    n_rows, n_columns = dataset.n_rows, dataset.n_columns
    min_dimension = min(n_rows, n_columns)
    direct_solver = "covariance" if n_columns <= n_rows else "gram"
    if dataset.is_lazy:
        # Every pass rereads the data, and the Gram matrix needs all rows in one process.
        if n_columns <= MAX_DISTRIBUTED_COVARIANCE_COLUMNS:
            return "covariance"
        if direct_solver == "gram" and 10 * n_components <= min_dimension:
            return "krylov"
    if 10 * n_components > min_dimension or min_dimension <= (
        128 if dataset.is_sparse else _MIN_LANCZOS_SIZE
    ):
        return direct_solver
    n_vectors = min(150 + 14 * n_components, min_dimension)
    pass_cost = n_rows * n_columns * (0.1 if dataset.is_sparse else 2.4)
    lanczos_cost = n_vectors * (pass_cost + 4 * n_columns * n_vectors)
    # Every block of rows allocates its own covariance matrix, in addition to its products.
    direct_cost = (
        n_rows * n_columns * min_dimension * (0.8 if direct_solver == "covariance" else 0.5)
    )
    # int16 products save most of that. On squarer data, their matrices far exceed the input size.
    if (
        dataset.dtype == np.float64
        and 2 * n_rows <= n_columns
        and _should_use_approximate_gram(dataset, n_components)
    ):
        direct_cost *= 0.4
    return "krylov" if lanczos_cost < direct_cost else direct_solver


def solve_covariance(
    dataset: Dataset | None, column_stats: PCAColumnStats, request: SolverRequest, epsilon: float
) -> Spectrum:
    """Decompose the covariance, then recompute from `dataset` the variances lost by squaring.

    `epsilon` is the precision of the covariance's products. With `dataset=None`, variances within
    rounding error of zero are set to zero.
    """
    covariance = column_stats.covariance
    assert covariance is not None
    variances, axes = _compute_leading_eigenpairs(covariance, request, epsilon)
    rounding_error = epsilon * (axes**2 @ column_stats.variances) + EPSILON * variances[0]
    if dataset is None:
        return _zero_negligible_variances(
            variances, axes, column_stats, 4 * np.sqrt(len(covariance)) * rounding_error
        )
    tolerance = _SQUARING_TOLERANCE[4 if epsilon > EPSILON else 8]
    n_selected = request.count_selected(variances)
    if _count_accurate(variances, rounding_error, tolerance) >= n_selected:
        return _zero_negligible_variances(variances, axes, column_stats, 0.0, dataset.dtype)

    if len(variances) < len(covariance):
        variances, axes = compute_dense_eigenpairs(covariance, len(covariance))
        rounding_error = epsilon * (axes**2 @ column_stats.variances) + EPSILON * variances[0]
    variances, noise_floor, first = variances.copy(), np.zeros(len(variances)), 0
    while (
        n_accurate := _count_accurate(variances[first:], rounding_error, tolerance)
    ) + first < n_selected:
        if first and not n_accurate:
            break
        # The inaccurate axes span the right subspace, up to a small error along each accurate axis.
        accurate = slice(first, first + n_accurate)
        first += n_accurate
        noise_floor[first:] += (
            16 * rounding_error[:n_accurate] @ (rounding_error[:n_accurate] / variances[accurate])
        )
        score_moments = compute_moments(
            create_projected_dataset(
                dataset, column_stats.mean, (axes[first:] / column_stats.scale).T
            )
        )
        score_covariance = score_moments.scatter / (column_stats.total_weight - 1)
        variances[first:], rotation = compute_dense_eigenpairs(
            score_covariance, len(score_covariance)
        )
        axes[first:] = rotation @ axes[first:]
        rounding_error = (
            score_moments.epsilon * (rotation**2 @ score_covariance.diagonal())
            + EPSILON * variances[first]
        )
        if not first or variances[first] <= noise_floor[first]:
            break
    noise_floor += (4 * epsilon) ** 2 * (axes**2 @ column_stats.variances)
    return _zero_negligible_variances(variances, axes, column_stats, noise_floor, dataset.dtype)


def solve_gram(dataset: Dataset, column_stats: PCAColumnStats, request: SolverRequest) -> Spectrum:
    """Decompose the Gram matrix (n_rows, n_rows), which is small for wide data."""
    n_rows, n_columns = dataset.n_rows, dataset.n_columns
    n_gathered = n_rows if dataset.is_lazy else 0
    n_bytes = 8 * (6 * n_rows**2 + (3 * request.n_components + n_gathered) * n_columns)
    require_memory(n_bytes, f"PCA of a {n_rows:,} x {n_columns:,} matrix", _MEMORY_HINT)
    blocks = gather_blocks(dataset)
    weighted_rows = (block.weights.nonzero()[0] for block in blocks if block.weights is not None)
    max_rank = (sum(map(len, weighted_rows)) or n_rows) - 1  # Centering lowers the rank by one.
    max_column_norm = np.sqrt(column_stats.variances.max() * (column_stats.total_weight - 1))
    # Keeps float32 products in range.
    scale = max_column_norm if max_column_norm and not 1e-8 < max_column_norm < 1e8 else 1.0
    create_sliced_matrix = partial(
        ColumnSlicedMatrix, blocks, column_stats.mean, 1 / (column_stats.scale * scale)
    )
    variance_factor = scale**2 / (column_stats.total_weight - 1)

    def count_nonzero_components(eigenvalues: FloatArray) -> int:
        return min(request.count_selected(eigenvalues * variance_factor), max_rank)

    eigenpairs = None
    if _is_large_float32(dataset):
        eigenpairs = _solve_exact_gram(
            create_sliced_matrix(np.float32), request, count_nonzero_components
        )
    if eigenpairs is None and _should_use_approximate_gram(dataset, request.n_components):
        eigenpairs = _solve_approximate_gram(create_sliced_matrix(np.float64), request)
    if eigenpairs is None:
        eigenpairs = _solve_exact_gram(
            create_sliced_matrix(np.float64), request, count_nonzero_components
        )
    if eigenpairs is None:
        return solve_svd(dataset, column_stats)

    variances, n_nonzero = eigenpairs[0] * variance_factor, count_nonzero_components(eigenpairs[0])
    axes = eigenpairs[1][:n_nonzero]
    # Rounding gives each axis a component along the larger ones, so reorthonormalize.
    cholesky_factor = np.linalg.cholesky(axes @ axes.T)
    axes = linalg.blas.dtrsm(
        1.0, cholesky_factor, axes.T, side=1, lower=1, trans_a=1, overwrite_b=1
    ).T
    spectrum = _zero_negligible_variances(
        variances[:n_nonzero], axes, column_stats, 0.0, dataset.dtype
    )
    return _append_null_axes(spectrum, request.count_selected(variances), request)


def _solve_exact_gram(
    sliced_matrix: ColumnSlicedMatrix,
    request: SolverRequest,
    count_nonzero_components: Callable[[FloatArray], int],
) -> tuple[FloatArray, FloatArray] | None:
    """Return the Gram eigenvalues and unnormalized axes, or None if squaring loses accuracy."""
    gram, precision = sliced_matrix.compute_gram(), np.finfo(sliced_matrix.dtype)
    eigenvalues, eigenvectors = _compute_leading_eigenpairs(gram, request, float(precision.eps))
    n_nonzero = count_nonzero_components(eigenvalues)
    rounding_error = (
        float(precision.eps) * (eigenvectors**2 @ gram.diagonal()) + EPSILON * eigenvalues[0]
    )
    if (
        _count_accurate(eigenvalues, rounding_error, _SQUARING_TOLERANCE[precision.dtype.itemsize])
        < n_nonzero
    ):
        return None
    return eigenvalues, sliced_matrix.combine_rows(eigenvectors[:n_nonzero])


def _solve_approximate_gram(
    sliced_matrix: ColumnSlicedMatrix, request: SolverRequest
) -> tuple[FloatArray, FloatArray] | None:
    """Return the Gram eigenvalues and unnormalized axes by refining an int16 solution, or None."""
    lower, n_components = (
        gram_int16.compute_approximate_gram(sliced_matrix, request.rng),
        request.n_components,
    )
    # Each extra vector speeds up the refinement.
    n_vectors = round_up(n_components + _OVERSAMPLING, _LANCZOS_BLOCK_SIZE)
    for dtype, dynamic_range in (
        (np.float32, _DYNAMIC_RANGE[4]),
        (np.float64, _APPROXIMATE_DYNAMIC_RANGE),
    ):
        approximate_operator = create_matrix_operator(gram_int16.symmetrize_lower(lower, dtype))
        residual_tolerance = ResidualTolerance(
            _APPROXIMATE_TOLERANCE, _APPROXIMATE_TOLERANCE * dynamic_range
        )
        eigenvalues, eigenvectors = compute_largest_eigenpairs(
            approximate_operator,
            len(lower),
            n_vectors,
            _LANCZOS_BLOCK_SIZE,
            residual_tolerance,
            request.rng,
        )
        if eigenvalues[n_components - 1] > dynamic_range * eigenvalues[0]:
            tolerance = _RESIDUAL_TOLERANCE[8]
            return refine_eigenpairs(
                sliced_matrix.apply_gram,
                approximate_operator,
                eigenvectors,
                n_components,
                tolerance,
            )
    return None


def solve_lanczos(
    dataset: Dataset, column_stats: PCAColumnStats, request: SolverRequest
) -> Spectrum:
    """Find the largest components by block Lanczos, without forming a square matrix."""
    size, n_components = dataset.n_columns, request.n_components
    block_size = get_vectors_per_pass(dataset)
    n_bytes = (
        8 * size * (min(get_max_basis_size(n_components, block_size), size) + 2 * n_components)
    )
    require_memory(
        n_bytes, f"Finding {n_components:,} components of {size:,} columns", _MEMORY_HINT
    )
    itemsize = 8 if dataset.is_sparse else dataset.dtype.itemsize
    epsilon = float(np.finfo(f"f{itemsize}").eps)
    tolerance, dynamic_range = _RESIDUAL_TOLERANCE[itemsize], _DYNAMIC_RANGE[itemsize]
    operator = create_covariance_operator(dataset, column_stats)
    second_moments = (
        column_stats.variances
        + (compute_implicit_mean(dataset, column_stats) / column_stats.scale) ** 2
    )
    variances, axes = np.empty(0), np.empty((0, size))
    # Rounding of the largest components hides much smaller ones, so deflate and solve again.
    while (n_remaining := n_components - len(variances)) > 0:
        remaining_moment = second_moments @ (1 - np.vecdot(axes.T, axes.T)).clip(0)
        noise_floor = (4 * epsilon) ** 2 * remaining_moment + (
            16 * EPSILON
        ) ** 2 * second_moments.sum()
        residual_tolerance = ResidualTolerance(
            tolerance, max(epsilon, tolerance * dynamic_range), noise_floor
        )
        new_variances, new_axes = compute_largest_eigenpairs(
            operator, size, n_remaining, block_size, residual_tolerance, request.rng, axes
        )
        is_accurate = new_variances > max(dynamic_range * new_variances[0], noise_floor)
        if not is_accurate.any():
            break
        variances = np.concatenate([variances, new_variances[is_accurate]])
        accurate_axes = new_axes[is_accurate]
        if len(variances) < n_components and epsilon > EPSILON:
            # Their error would appear as variance in the complement. A power step corrects it.
            accurate_axes = np.linalg.qr(np.vstack([axes, operator(accurate_axes)]).T).Q.T[
                len(axes) :
            ]
        axes = np.concatenate([axes, accurate_axes])
    return _append_null_axes(
        _zero_negligible_variances(variances, axes, column_stats, 0.0, dataset.dtype),
        n_components,
        request,
    )


def solve_svd(dataset: Dataset, column_stats: PCAColumnStats) -> Spectrum:
    """Compute the SVD of the rows. Tall data is first reduced to its R factor, block by block."""
    n_rows, n_columns = dataset.n_rows, dataset.n_columns
    n_bytes = 8 * 6 * min(n_rows, 2 * n_columns) * n_columns
    require_memory(n_bytes, f"The SVD of a {n_rows:,} x {n_columns:,} matrix", _MEMORY_HINT)
    factor = dataset.reduce(
        partial(_compute_block_factor, column_stats=column_stats), _merge_qr_factors
    )
    # LAPACK is faster on the tall transpose, which is also in Fortran order.
    axes, singular_values, _ = linalg.svd(factor.T, full_matrices=False, check_finite=False)
    variances = singular_values**2 / (column_stats.total_weight - 1)
    return _zero_negligible_variances(variances, axes.T, column_stats, 0.0, dataset.dtype)


def _compute_block_factor(block: Block, column_stats: PCAColumnStats) -> FloatArray:
    """Return a matrix F such that `F.T @ F` is the weighted scatter of the standardized `block`."""
    factor: FloatArray = np.empty((0, len(column_stats.mean)))
    for chunk in iter_dense_chunks(block, max(1 << 17, 4 * len(column_stats.mean) ** 2)):
        factor = _merge_qr_factors(
            factor, column_stats.standardize_rows(chunk.values, chunk.weights)
        )
    return factor


def _merge_qr_factors(first: FloatArray, second: FloatArray) -> FloatArray:
    """Stack the rows of `first` and `second`. If the result is tall, return its QR factor R."""
    stacked = np.concatenate([first, second])
    is_tall = len(stacked) > stacked.shape[1]
    return np.asarray(np.linalg.qr(stacked, mode="r")) if is_tall else stacked


def _is_large_float32(dataset: Dataset) -> bool:
    """Return whether `dataset` is float32, and its Gram matrix takes over 1e9 multiply-adds."""
    return dataset.dtype == np.float32 and dataset.n_rows**2 * dataset.n_columns > 1e9


def _should_use_lanczos(size: int, n_components: int) -> bool:
    """Return whether a matrix of `size` rows is large, and `n_components` at most 1/25 of it."""
    return size >= _MIN_LANCZOS_SIZE and 25 * n_components <= size


def _should_use_approximate_gram(dataset: Dataset, n_components: int) -> bool:
    """Return whether the CPU has int16 products, and the dense `dataset` suits Lanczos by rows."""
    return (
        HAS_INT16_MULTIPLY_ADD
        and not dataset.is_sparse
        and _should_use_lanczos(dataset.n_rows, n_components)
    )


def _compute_leading_eigenpairs(
    matrix: FloatArray, request: SolverRequest, epsilon: float
) -> tuple[FloatArray, FloatArray]:
    """Return the leading eigenpairs of `matrix`, whose entries have relative error `epsilon`."""
    size, n_components = len(matrix), request.n_components
    if _should_use_lanczos(size, n_components):
        tolerance = _RESIDUAL_TOLERANCE[4 if epsilon > EPSILON else 8] / 10
        residual_tolerance = ResidualTolerance(tolerance, EPSILON)
        operator = create_matrix_operator(matrix)
        return compute_largest_eigenpairs(
            operator, size, n_components, _LANCZOS_BLOCK_SIZE, residual_tolerance, request.rng
        )
    if epsilon > EPSILON and size > 256 and 5 * (n_components + _OVERSAMPLING) < size:
        # float32 finds the subspace in half the time, and float64 then finds the axes within it.
        matrix_float32 = (matrix / (matrix.diagonal().max() or 1.0)).astype(np.float32)
        eigenvalues, vectors = compute_dense_eigenpairs(
            matrix_float32, n_components + _OVERSAMPLING
        )
        if eigenvalues[n_components - 1] > _DYNAMIC_RANGE[4] * eigenvalues[0]:
            basis = np.linalg.qr(vectors.T.astype(np.float64)).Q.T
            eigenvalues, rotation = compute_dense_eigenpairs(basis @ matrix @ basis.T, n_components)
            return eigenvalues, rotation @ basis
    return compute_dense_eigenpairs(matrix, n_components)


def _count_accurate(
    variances: FloatArray, rounding_error: FloatArray | float, tolerance: float
) -> int:
    """Count the leading `variances` whose relative `rounding_error` is below `tolerance`."""
    is_accurate = rounding_error < tolerance * variances
    return len(variances) if is_accurate.all() else int(is_accurate.argmin())


def _zero_negligible_variances(
    variances: FloatArray,
    axes: FloatArray,
    column_stats: PCAColumnStats,
    noise_floor: FloatArray | float,
    dtype: np.dtype | type = np.float64,
) -> Spectrum:
    """Set to zero each variance within the rounding error of the solver or of the input values."""
    if not len(variances):
        return Spectrum(variances, axes)
    squared_axes = axes**2
    axis_variances = squared_axes @ column_stats.variances
    # A column that sums two others is off by up to half a unit in its last place.
    scaled_means = np.abs(column_stats.mean / column_stats.scale) * (column_stats.variances > 0)
    value_error = float(np.finfo(dtype).eps) ** 2 * (
        axis_variances + squared_axes @ scaled_means**2
    )
    mean_error = (4 * EPSILON * (np.abs(axes) @ scaled_means)) ** 2
    input_error = np.minimum(value_error + mean_error, 1e-4 * axis_variances)
    solver_error = (4 * EPSILON) ** 2 * axes.shape[1] * variances[0] + noise_floor
    variances = np.where(variances > input_error + solver_error, variances, 0.0)
    if (variances[1:] > variances[:-1]).any():
        order = np.argsort(-variances, kind="stable")
        return Spectrum(variances[order], axes[order])
    return Spectrum(variances, axes)


def _append_null_axes(spectrum: Spectrum, n_components: int, request: SolverRequest) -> Spectrum:
    """Append random orthonormal axes with zero variance, up to `n_components`."""
    n_null = n_components - len(spectrum.variances)
    if not n_null:
        return spectrum
    null_axes = sample_orthonormal_complement(spectrum.axes, n_null, request.rng)
    return Spectrum(np.pad(spectrum.variances, (0, n_null)), np.vstack([spectrum.axes, null_axes]))
