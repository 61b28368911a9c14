"""Products of the centered rows of a wide dataset, computed one column slice at a time."""

import threading
from itertools import pairwise
from operator import iadd

import numpy as np
from scipy import sparse

from covey.dataset.array import Block, to_dense
from covey.runtime.arrays import NO_WEIGHTS, FloatArray, as_read_only
from covey.runtime.buffer_pool import BufferPool
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    convert,
    load_partial,
    prefetch,
    splat,
    store,
    store_partial,
)
from covey.runtime.threads import parallel_map, parallel_reduce

_MIN_SLICE_ELEMENTS = 1 << 20
_COLUMNS_PER_TILE = 208
_PREFETCH_ROWS = 4


class ColumnSlicedMatrix:
    """The matrix (rows - `mean`) * `factors` * sqrt(weights), materialized by column slice.

    Each thread reuses one buffer, since the first touch of new memory is slower than filling it.
    """

    def __init__(
        self, blocks: list[Block], mean: FloatArray, factors: FloatArray, dtype: type
    ) -> None:
        self.blocks, self.dtype = blocks, dtype
        self.mean, self.factors = as_read_only(np.ascontiguousarray(mean)), factors
        self.n_rows = sum(block.values.shape[0] for block in blocks)
        # Each slice needs its own square matrix. A power of two divides evenly among threads.
        min_width = max(self.n_rows, _MIN_SLICE_ELEMENTS // self.n_rows)
        n_slices = 1 << int(np.log2(max(len(mean) // min_width, 1)))
        edges = np.linspace(0, len(mean), n_slices + 1, dtype=int)
        self.column_slices = [slice(*bounds) for bounds in pairwise(edges)]
        self._thread_local = threading.local()

    def compute_gram(self) -> FloatArray:
        """Return the Gram matrix (n_rows, n_rows), as float64."""
        buffer_pool = BufferPool()

        def compute_slice_gram(column_slice: slice) -> FloatArray:
            standardized = self.read_columns(column_slice)
            return np.matmul(
                standardized,
                standardized.T,
                out=buffer_pool.acquire_zeros((self.n_rows,) * 2, self.dtype),
            )

        return parallel_reduce(
            compute_slice_gram, self.column_slices, buffer_pool.add_and_release
        ).astype(np.float64, copy=False)

    def combine_rows(self, coefficients: FloatArray) -> FloatArray:
        """Return `coefficients` (count, n_rows) times the matrix."""
        coefficients = coefficients.astype(self.dtype)
        slice_products = parallel_map(
            lambda column_slice: coefficients @ self.read_columns(column_slice), self.column_slices
        )
        return np.hstack(slice_products, dtype=np.float64)

    def apply_gram(self, coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return `combine_rows(coefficients)` and `coefficients` @ the Gram matrix, in one pass."""
        n_columns = len(self.mean)
        combined = np.empty((len(coefficients), n_columns))

        def compute_slice_products(start: int) -> FloatArray:
            column_slice = slice(start, start + _COLUMNS_PER_TILE)
            standardized = self.read_columns(column_slice)
            return (
                standardized
                @ np.matmul(coefficients, standardized, out=combined[:, column_slice]).T
            )

        return combined, parallel_reduce(
            compute_slice_products, range(0, n_columns, _COLUMNS_PER_TILE), iadd
        ).T

    def read_columns(self, column_slice: slice) -> FloatArray:
        """Return the columns in `column_slice`. This thread's next call overwrites them."""
        mean, factors = self.mean[column_slice], self.factors[column_slice]
        n_elements = self.n_rows * len(mean)
        if len(getattr(self._thread_local, "buffer", ())) < n_elements:
            # Slice widths differ by one.
            self._thread_local.buffer = np.empty(n_elements + self.n_rows, self.dtype)
        standardized: FloatArray = self._thread_local.buffer[:n_elements].reshape(self.n_rows, -1)
        start = 0
        for block in self.blocks:
            values, first_column = block.values, column_slice.start
            if sparse.issparse(values):
                values, first_column = as_read_only(to_dense(values[:, column_slice])), 0
            weights = NO_WEIGHTS if block.weights is None else block.weights
            block_out = standardized[start : (start := start + len(values))]
            _standardize_columns(values, first_column, weights, mean, factors, block_out)
        return standardized


@kernel
def _standardize_columns(
    values: FloatArray,
    first_column: int,
    weights: FloatArray,
    mean: FloatArray,
    factors: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out` the standardized columns from `first_column` on. `weights` may be empty."""
    n_rows, width = out.shape
    for row in range(n_rows):
        sqrt_weight = np.sqrt(weights[row]) if len(weights) else 1.0
        for column in range(0, width, LANES):
            offset, n_remaining = row * values.shape[1] + first_column + column, width - column
            prefetch(values, offset + _PREFETCH_ROWS * values.shape[1])
            centered = convert(load_partial(values, offset, n_remaining), np.float64)
            centered -= load_partial(mean, column, n_remaining)
            centered *= load_partial(factors, column, n_remaining) * splat(sqrt_weight)
            # A zero-weight row may contain any value.
            standardized = centered if sqrt_weight else splat(0.0)
            if n_remaining >= LANES:  # A masked store is slow on some processors.
                store(out, row * width + column, convert(standardized, out.dtype))
            else:
                store_partial(
                    out, row * width + column, convert(standardized, out.dtype), n_remaining
                )
