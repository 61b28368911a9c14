"""The largest eigenpairs of a positive semidefinite operator, by block Lanczos."""

from collections.abc import Callable
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import linalg

from covey.runtime.arrays import FloatArray
from covey.runtime.slices import split_evenly
from covey.runtime.threads import parallel_map, parallel_reduce

# Applies the operator to row vectors: (n_vectors, size) -> (n_vectors, size).
SymmetricOperator = Callable[[FloatArray], FloatArray]

_MIN_ELEMENTS_PER_TASK = 1 << 17
_MAX_ITERATIONS = 5000


class ResidualTolerance(NamedTuple):
    """The maximum residual norm. It bounds an eigenvalue's error, which is near its square."""

    relative: float  # relative to the residual's own eigenvalue
    relative_to_largest: float  # rounding of the largest eigenvalue hides smaller residuals
    absolute: float = 0.0

    def compute_thresholds(self, eigenvalues: FloatArray) -> FloatArray:
        """Return the maximum residual norm for each of the descending `eigenvalues`."""
        return np.maximum(
            self.relative * eigenvalues,
            max(self.relative_to_largest * eigenvalues[0], self.absolute),
        )


def compute_largest_eigenpairs(
    operator: SymmetricOperator,
    size: int,
    count: int,
    block_size: int,
    tolerance: ResidualTolerance,
    rng: np.random.Generator,
    locked: FloatArray | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Return `count` descending eigenvalues, and eigenvectors as rows orthogonal to `locked`."""
    locked = np.empty((0, size)) if locked is None else locked
    while True:
        eigenvalues, vectors = _run_lanczos(operator, count, block_size, tolerance, rng, locked)
        # A block finds at most `block_size` copies of a repeated eigenvalue, so more may exist.
        margins = 2 * tolerance.compute_thresholds(eigenvalues)
        multiplicities = (np.abs(eigenvalues[:, None] - eigenvalues) <= margins[:, None]).sum(
            axis=1
        )
        exceeds_smallest = eigenvalues - 2 * margins > max(eigenvalues[-1], 0)
        if block_size >= count or not ((multiplicities >= block_size) & exceeds_smallest).any():
            return eigenvalues, vectors
        block_size = count


def get_max_basis_size(count: int, block_size: int) -> int:
    """Return the number of basis vectors stored before a restart."""
    return 2 * count + 12 * block_size


def _run_lanczos(
    operator: SymmetricOperator,
    count: int,
    block_size: int,
    tolerance: ResidualTolerance,
    rng: np.random.Generator,
    locked: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Run thick-restart block Lanczos in the orthogonal complement of the rows of `locked`."""
    n_locked, size = locked.shape
    free_dimension = size - n_locked
    block_size = min(block_size, free_dimension)
    max_basis_size = min(get_max_basis_size(count, block_size), free_dimension)
    locked_and_basis = np.empty((n_locked + max_basis_size, size))
    locked_and_basis[:n_locked] = locked
    basis = locked_and_basis[n_locked:]
    projection = np.zeros(
        (max_basis_size, max_basis_size)
    )  # of the operator onto the basis; the lower triangle
    block = sample_orthonormal_complement(locked, block_size, rng)
    previous_start = stop = 0
    next_check, last_check = 1, (0, np.inf)
    for iteration in range(1, _MAX_ITERATIONS):
        start, stop = stop, stop + len(block)
        basis[start:stop] = block
        products = operator(block)
        if iteration == 1:  # Products are squared below, so scale them exactly to about 1.
            scale = np.ldexp(1.0, np.frexp(np.abs(products).max())[1])
        products /= scale
        # In exact arithmetic only the last two blocks overlap the products. Once those are
        # subtracted, one reorthogonalization against the full basis removes the rounding error.
        overlaps = _subtract_projection(products, basis[previous_start:stop])
        residual_overlap = _subtract_projection(products, locked_and_basis[: n_locked + stop])
        projection[start:stop, :stop] = residual_overlap[:, n_locked:]
        projection[start:stop, previous_start:stop] += overlaps
        previous_start = start
        overlap_norm = float(np.linalg.norm(residual_overlap))
        block = _compute_next_block(
            products,
            locked_and_basis[: n_locked + stop],
            min(block_size, free_dimension - stop),
            overlap_norm,
            rng,
        )

        is_full = stop + len(block) > max_basis_size
        if stop < count or (iteration < next_check and len(block) and not is_full):
            continue
        n_retained = min(stop, count + (max_basis_size - count) // 4 if is_full else count)
        eigenvalues, ritz_vectors = compute_dense_eigenpairs(projection[:stop, :stop], n_retained)
        last_block_coefficients = ritz_vectors[:count, start:stop]
        residuals = np.sqrt(
            np.abs(
                ((last_block_coefficients @ (products @ products.T)) * last_block_coefficients).sum(
                    axis=1
                )
            )
        )
        thresholds = tolerance.compute_thresholds(eigenvalues[:count] * scale) / scale
        if not len(block) or eigenvalues[0] <= 0 or (residuals <= thresholds).all():
            return eigenvalues[:count] * scale, _multiply_basis(ritz_vectors[:count], basis[:stop])

        # The projected eigenproblem can cost more than an iteration, so skip hopeless checks.
        log_residual_ratio = float(np.log((residuals / thresholds).max()))
        convergence_rate = max(
            (last_check[1] - log_residual_ratio) / (iteration - last_check[0]), 1e-3
        )
        next_check = iteration + int(
            np.clip(0.7 * log_residual_ratio / convergence_rate, 1, 1 + iteration // 3)
        )
        last_check = iteration, log_residual_ratio
        if is_full:  # A thick restart (Wu and Simon, 2000) keeps the best Ritz vectors.
            basis[:n_retained] = _multiply_basis(ritz_vectors, basis[:stop])
            projection[:n_retained, :n_retained] = np.diag(eigenvalues)
            previous_start, stop = 0, n_retained
    raise np.linalg.LinAlgError(
        f"Block Lanczos did not converge in {_MAX_ITERATIONS} iterations. Use svd_solver='svd'."
    )


def compute_dense_eigenpairs(matrix: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Return the `count` largest eigenpairs of a symmetric `matrix`, from its lower triangle."""
    size = len(matrix)
    if size > 64 and 5 * count < size:
        index_range = size - count, size - 1
        eigenvalues, vectors = linalg.eigh(matrix, subset_by_index=index_range, check_finite=False)
        if len(eigenvalues) == count:  # Bisection can return fewer when eigenvalues are tied.
            return eigenvalues[::-1], np.ascontiguousarray(vectors.T[::-1])
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return eigenvalues[::-1][:count], np.ascontiguousarray(vectors.T[::-1][:count])


def sample_orthonormal_complement(
    basis: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Return `count` random orthonormal rows that are orthogonal to the rows of `basis`."""
    return orthonormalize_rows(rng.standard_normal((count, basis.shape[1])), basis)


def orthonormalize_rows(vectors: FloatArray, basis: FloatArray) -> FloatArray:
    """Return `vectors` made orthonormal and orthogonal to `basis`. Overwrites `vectors`."""
    for _ in range(2):
        _subtract_projection(vectors, basis)
        vectors = np.ascontiguousarray(np.linalg.qr(vectors.T).Q.T)
    return vectors


def _compute_next_block(
    residuals: FloatArray,
    basis: FloatArray,
    block_size: int,
    overlap_norm: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return `block_size` orthonormal rows that span `residuals`, random beyond their rank.

    `overlap_norm` is the norm of the projection last subtracted from `residuals`.
    """
    if not block_size:
        return residuals[:0]
    squared_norms, coefficients = compute_dense_eigenpairs(residuals @ residuals.T, block_size)
    if squared_norms[-1] > max(1e-4 * squared_norms[0], 100 * overlap_norm**2):
        return (coefficients / np.sqrt(squared_norms)[:, None]) @ residuals

    # Scaling a short direction up also scales up its overlap with the basis.
    _, singular_values, block = np.linalg.svd(residuals, full_matrices=False)
    block = np.ascontiguousarray(block[:block_size])
    is_negligible = (
        singular_values[:block_size] <= 1e-13 * overlap_norm
    )  # only rounding error remains
    block[is_negligible] = rng.standard_normal((is_negligible.sum(), block.shape[1]))
    return orthonormalize_rows(block, basis)


def _split_columns(basis: FloatArray) -> list[slice]:
    """Split the columns into tasks by shape alone, so results do not depend on the thread count."""
    n_slices = int(np.clip(basis.size // _MIN_ELEMENTS_PER_TASK, 1, 8))
    return split_evenly(basis.shape[1], n_slices)


def _subtract_projection(vectors: FloatArray, basis: FloatArray) -> FloatArray:
    """Subtract from `vectors`, in place, their projection on `basis`. Return its coefficients."""
    column_slices = _split_columns(basis)
    overlaps = parallel_reduce(
        lambda column_slice: vectors[:, column_slice] @ basis[:, column_slice].T, column_slices, add
    )

    def subtract(column_slice: slice) -> None:
        vectors[:, column_slice] -= overlaps @ basis[:, column_slice]

    parallel_map(subtract, column_slices)
    return overlaps


def _multiply_basis(coefficients: FloatArray, basis: FloatArray) -> FloatArray:
    """Return `coefficients @ basis`, computed in parallel."""
    return np.hstack(
        parallel_map(
            lambda column_slice: coefficients @ basis[:, column_slice], _split_columns(basis)
        )
    )
