"""Approximate principal axes of an in-memory dataset, by subspace iteration (Halko et al., 2011).

An axis is represented by coefficients: it is a linear combination of the centered rows. Only a few
axes are materialized at a time, because for wide sparse data they are larger than the data.
"""

from collections.abc import Iterator
from functools import partial, reduce
from operator import iadd
from typing import NamedTuple, Self

import numpy as np

from covey.dataset.array import Block, Dataset
from covey.kmeans.kernels.centers import get_csr_arrays
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned_zeros
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, fma, load, splat, store
from covey.runtime.slices import split_rows

# For sparse data such as word counts, the spectrum decays more slowly and a pass is cheaper.
_DENSE_ITERATIONS, _SPARSE_ITERATIONS = 2, 3
_AXIS_BATCH_ELEMENTS, _MIN_AXIS_BATCH = 1 << 17, 32
_SLICE_ELEMENTS, _MIN_PRODUCT_ROWS = 1 << 14, 64
_MAX_FLOAT32_SHIFT_RATIO = 1e8  # |mean|^2 / variance, below which the shift is stored as float32
_EIGENVALUE_TOLERANCE = 1e-14  # relative to the trace; the level of float32 rounding noise


class CenteredDataset(NamedTuple):
    """A dataset minus its mean, in float32. NaN is treated as zero.

    Products are bitwise identical for any memory order or dtype of the input.
    """

    dataset: Dataset
    shift: FloatArray  # subtracted from dense rows before each product
    residual_mean: FloatArray  # mean - shift, corrected for after each product

    @classmethod
    def from_dataset(cls, dataset: Dataset, mean: FloatArray, variance: float) -> Self:
        """Center `dataset` on `mean`. Sparse rows are corrected only after each product.

        The shift is rounded to float32 unless it is large relative to `variance`.
        """
        shift = np.zeros_like(mean) if dataset.is_sparse else mean
        with np.errstate(over="ignore"):
            if shift @ shift < _MAX_FLOAT32_SHIFT_RATIO * variance:
                shift = shift.astype(np.float32)
        return cls(dataset, shift, (mean - shift).astype(np.float32))

    def apply_gram_operator(self, coefficients: FloatArray, *, with_gram: bool) -> FloatArray:
        """Overwrite `coefficients`, C of shape (n_rows, n_axes), with X X^T C.

        If `with_gram`, returns the lower triangle of the Gram matrix of the axes X^T C.
        """
        dataset, shift, residual_mean = self
        gram = np.zeros((coefficients.shape[1],) * 2)
        batch_size = (
            LANES
            if dataset.is_sparse
            else max(_MIN_AXIS_BATCH, _AXIS_BATCH_ELEMENTS // dataset.n_columns)
        )
        for start in range(0, len(gram), batch_size):
            batch = coefficients[:, start : start + batch_size]
            axes = dataset.reduce(
                partial(_compute_block_axes, shift=shift, coefficients=batch), iadd
            )
            axes -= np.outer(residual_mean, batch.sum(axis=0, dtype=np.float64).astype(np.float32))
            write_products = partial(
                _write_block_products,
                coefficients[:, start:],
                shift,
                axes,
                residual_mean @ axes,
                with_gram,
            )
            gram[start:, start : start + batch_size] = dataset.reduce(write_products, iadd)
        return gram


def compute_principal_scores(
    centered: CenteredDataset,
    normalized_weights: FloatArray,
    n_axes: int,
    min_variance: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return float32 scores, (n_rows, n_axes). `normalized_weights` must sum to 1.

    `n_axes` must be a multiple of LANES. Axes with at most `min_variance` get zero scores.
    """
    sqrt_weights = np.sqrt(normalized_weights).astype(np.float32)[:, None]
    coefficients = rng.random((len(normalized_weights), n_axes), np.float32)
    coefficients -= 0.5
    coefficients *= sqrt_weights
    for _ in range(_SPARSE_ITERATIONS if centered.dataset.is_sparse else _DENSE_ITERATIONS):
        centered.apply_gram_operator(coefficients, with_gram=False)
        coefficients *= sqrt_weights
        gram = _compute_gram(coefficients, coefficients)
        _whiten_columns(coefficients, gram, _EIGENVALUE_TOLERANCE * np.trace(gram))
        coefficients *= sqrt_weights
    _whiten_columns(
        coefficients, centered.apply_gram_operator(coefficients, with_gram=True), min_variance
    )
    return coefficients


def _split_row_slices(matrix: FloatArray, min_rows: int = 1) -> list[slice]:
    return split_rows(len(matrix), matrix.shape[1], _SLICE_ELEMENTS, min_rows)


def _compute_gram(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left.T @ right`, accumulated in float64 over row slices."""
    gram = np.zeros((left.shape[1], right.shape[1]))
    for row_slice in _split_row_slices(left):
        gram += left[row_slice].astype(np.float64).T @ right[row_slice].astype(np.float64)
    return gram


def _whiten_columns(matrix: FloatArray, gram: FloatArray, min_eigenvalue: float) -> None:
    """Multiply `matrix` in place by the transform that orthonormalizes vectors with `gram`.

    Directions whose eigenvalue is at most `min_eigenvalue` become zero.
    """
    eigenvalues, whitening = np.linalg.eigh(gram, UPLO="L")
    whitening = (
        whitening / np.sqrt(np.where(eigenvalues > min_eigenvalue, eigenvalues, np.inf))
    ).astype(np.float32)
    for row_slice in _split_row_slices(matrix):
        matrix[row_slice] @= whitening


def _iter_shifted_slices(
    values: FloatArray, shift: FloatArray
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield row slices, each with `values[row_slice] - shift` in a reused float32 buffer."""
    row_slices = _split_row_slices(values, _MIN_PRODUCT_ROWS)
    buffer = np.empty(values[row_slices[0]].shape, np.float32)
    for row_slice in row_slices:
        shifted = np.subtract(values[row_slice], shift, out=buffer[: len(values[row_slice])])
        if np.isnan(shifted.max()):
            shifted[np.isnan(shifted)] = 0
        yield row_slice, shifted


def _compute_block_axes(block: Block, shift: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Return the block's contribution to X^T C, of shape (n_columns, n_axes)."""
    if isinstance(block.values, np.ndarray):
        block_coefficients = coefficients[block.row_slice]
        return reduce(
            iadd,
            (
                shifted.T @ block_coefficients[row_slice]
                for row_slice, shifted in _iter_shifted_slices(block.values, shift)
            ),
        )
    axes = allocate_aligned_zeros((block.values.shape[1], LANES), np.float32)
    _multiply_sparse(
        *get_csr_arrays(block.values), coefficients[block.row_slice].copy(), axes, True
    )
    return axes


def _write_block_products(
    coefficients: FloatArray,
    shift: FloatArray,
    axes: FloatArray,
    offsets: FloatArray,
    with_gram: bool,
    block: Block,
) -> FloatArray | float:
    """Write the block's products to the first columns of `coefficients`; return its Gram term."""
    block_coefficients = coefficients[block.row_slice]
    products = np.zeros((len(block_coefficients), axes.shape[1]), np.float32)
    if isinstance(block.values, np.ndarray):
        for row_slice, shifted in _iter_shifted_slices(block.values, shift):
            np.matmul(shifted, axes, out=products[row_slice])
    else:
        _multiply_sparse(*get_csr_arrays(block.values), products, axes, False)
    products -= offsets
    gram = _compute_gram(block_coefficients, products) if with_gram else 0
    block_coefficients[:, : len(offsets)] = products
    return gram


@kernel
def _multiply_sparse(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    row_matrix: FloatArray,
    column_matrix: FloatArray,
    is_transposed: bool,
) -> None:
    """Add X @ column_matrix to `row_matrix`, for a CSR matrix X. Both have LANES columns.

    If `is_transposed`, add X.T @ row_matrix to `column_matrix` instead.
    """
    for row in range(len(row_matrix)):
        vector = load(row_matrix, row * LANES)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value, offset = data[entry], indices[entry] * LANES
            factor = splat(np.float32(value if value == value else 0))
            if is_transposed:
                store(column_matrix, offset, fma(factor, vector, load(column_matrix, offset)))
            else:
                vector = fma(factor, load(column_matrix, offset), vector)
        store(row_matrix, row * LANES, vector)
