"""The affine map from rows to scores in PCA and LDA: subtract a mean, multiply by a matrix."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.numerics.matmul import project_column_major, project_row_major
from covey.numerics.moments import MIN_KERNEL_ELEMENTS
from covey.runtime.arrays import FloatArray, allocate_aligned, allocate_aligned_zeros, as_read_only
from covey.runtime.simd.vector import LANES, round_up
from covey.table.array_validation import raise_invalid_value_error

_BUFFER_ELEMENTS = 1 << 12


class CenteredProduct:
    """Computes `(values - mean) @ matrix + intercept` for the blocks of one dataset.

    Dense values are centered first, since `values @ matrix - mean @ matrix` cancels. Large float32
    datasets are multiplied in float32, unless `float64` is set.
    """

    def __init__(
        self,
        dataset: Dataset,
        mean: FloatArray,
        matrix: FloatArray,
        intercept: FloatArray | float = 0.0,
        *,
        float64: bool = False,
    ) -> None:
        self.mean, self.matrix, self.intercept = mean, np.ascontiguousarray(matrix), intercept
        n_columns, n_outputs = matrix.shape
        self.work_per_row = matrix.size // 16  # the kernel multiplies one vector at a time
        self.uses_numpy = (
            dataset.is_sparse or dataset.n_rows * max(matrix.shape) < MIN_KERNEL_ELEMENTS
        )
        if self.uses_numpy:
            return
        self.dtype = np.dtype(
            np.float64 if float64 or not _is_in_float32_range(matrix) else dataset.dtype
        )
        self.origin = allocate_aligned_zeros((round_up(n_columns),), self.dtype)
        self.origin[:n_columns] = mean
        # This also corrects for rounding the mean to float32.
        self.intercepts = np.zeros(round_up(n_outputs), self.dtype)
        self.intercepts[:n_outputs] = (self.origin[:n_columns] - mean) @ matrix + intercept
        self.padded_matrix = padded_matrix = np.zeros((n_columns, round_up(n_outputs)), self.dtype)
        padded_matrix[:, :n_outputs] = matrix
        self.panels = allocate_aligned_zeros(
            (padded_matrix.shape[1] // LANES, n_columns, LANES), self.dtype
        )
        self.panels[...] = padded_matrix.reshape(n_columns, -1, LANES).swapaxes(0, 1)

    def configure_blocks(self, dataset: Dataset, extra_work_per_row: int = 0) -> Dataset:
        """Return `dataset` with blocks sized for this product plus `extra_work_per_row`."""
        if self.uses_numpy:
            return dataset.resize_blocks(self.work_per_row + extra_work_per_row)
        # The kernels read vectors without copying, so reads are inexpensive.
        return dataset.resize_blocks(
            self.work_per_row + extra_work_per_row, work_per_element=0.25
        ).allow_column_major()

    @np.errstate(all="ignore")
    def multiply_rows(self, values: Any, out: FloatArray | None = None) -> FloatArray:
        """Return the product, in `out` if passed. A non-finite value makes its row non-finite."""
        if sparse.issparse(values):
            product = values @ self.matrix
            product += self.intercept - self.mean @ self.matrix
        elif self.uses_numpy:
            product = (values - self.mean) @ self.matrix + self.intercept
        else:
            out = np.empty((len(values), self.matrix.shape[1]), self.dtype) if out is None else out
            multiply = (
                self._multiply_row_major
                if values.flags.c_contiguous
                else self._multiply_column_major
            )
            multiply(as_read_only(values), out)
            return out
        if out is None:
            return product
        out[...] = product
        return out

    def _multiply_row_major(self, values: FloatArray, out: FloatArray) -> None:
        """Write the centered product of the C-ordered `values` to `out`."""
        width = len(self.origin)
        rows_per_tile = round_up(max(_BUFFER_ELEMENTS // width, 16), 8)
        buffer = allocate_aligned_zeros((rows_per_tile * width,), self.dtype)
        project_row_major(values, self.origin, self.panels, self.intercepts, buffer, out)

    def _multiply_column_major(self, values: FloatArray, out: FloatArray) -> None:
        """Write the centered product of `values`, whose columns are contiguous, to `out`."""
        assert values.strides[0] == values.itemsize
        panels = allocate_aligned(3, values.shape[1], LANES, dtype=self.dtype.type)
        scores = allocate_aligned(4, 3 * LANES, dtype=self.dtype.type)
        column_layout = values[:, 0], values.strides[1] // values.itemsize
        project_column_major(
            *column_layout,
            self.origin,
            self.padded_matrix.ravel(),
            self.intercepts,
            panels,
            scores,
            out,
        )

    def __call__(self, block: Block) -> Block:
        """Return `block` with its values replaced by the read-only product, in their dtype."""
        scores = np.empty((block.values.shape[0], self.matrix.shape[1]), block.values.dtype)
        return block._replace(values=as_read_only(self.multiply_rows(block.values, scores)))


def _is_in_float32_range(matrix: FloatArray) -> bool:
    """Return whether each column's largest magnitude is 0, or between 1e-30 and 1e30."""
    magnitudes = np.abs(matrix).max(axis=0)
    return bool(((magnitudes == 0) | ((magnitudes > 1e-30) & (magnitudes < 1e30))).all())


def create_projected_dataset(dataset: Dataset, mean: FloatArray, matrix: FloatArray) -> Dataset:
    """Return the scores of `dataset` as a dataset that is recomputed on each read."""
    return dataset.map(CenteredProduct(dataset, mean, matrix), n_columns=matrix.shape[1])


def multiply_dataset(
    dataset: Dataset, product: CenteredProduct, column_names: Sequence[Any] | None
) -> FloatArray:
    """Apply `product` to `dataset`, in its dtype. Raise ValueError on a non-finite value."""
    write_block = partial(_write_product, product=product, column_names=column_names)
    return product.configure_blocks(dataset).collect_outputs(
        write_block, dataset.dtype, product.matrix.shape[1]
    )


def _write_product(
    block: Block,
    _: None,
    out: FloatArray,
    product: CenteredProduct,
    column_names: Sequence[Any] | None,
) -> None:
    """Write `product` of `block` to `out`. Raise ValueError if the first output is not finite."""
    if not np.isfinite(product.multiply_rows(block.values, out)[:, 0]).all():
        raise_invalid_block_error(block, column_names, allow_missing=False)


def raise_invalid_block_error(
    block: Block, column_names: Sequence[Any] | None, *, allow_missing: bool
) -> NoReturn:
    """Raise for an invalid value inside a pass, since a lazy result outlives its caller."""
    allow_missing = allow_missing and not sparse.issparse(block.values)
    raise_invalid_value_error(
        ArrayDataset(block.values, start=block.start), column_names, allow_missing=allow_missing
    )


def invert_positive(values: FloatArray) -> FloatArray:
    """Return `1 / values` where positive, else 0, so that zero-variance axes contribute nothing."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def get_largest_entry_signs(axes: FloatArray) -> FloatArray:
    """Return the sign of each row's largest absolute entry. A near-tie goes to the first column."""
    magnitudes = np.abs(axes)
    largest_indices = (magnitudes >= (1 - 1e-6) * magnitudes.max(axis=1, keepdims=True)).argmax(
        axis=1
    )
    return np.where(axes[np.arange(len(axes)), largest_indices] < 0, -1.0, 1.0)
