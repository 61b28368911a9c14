"""The covariance matrix as an operator: each product with it is one pass over the rows."""

from functools import partial
from operator import add

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.decomposition.linear_map import CenteredProduct, multiply_dataset
from covey.decomposition.pca.column_stats import PCAColumnStats
from covey.numerics.lanczos import SymmetricOperator
from covey.numerics.matmul import multiply_eight_rows
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned_zeros, as_read_only
from covey.runtime.buffer_pool import BufferPool
from covey.runtime.jit import kernel
from covey.runtime.memory import get_available_bytes
from covey.runtime.simd.vector import LANES, fma, load, load_partial, splat, store, store_partial
from covey.runtime.threads import parallel_reduce

# Centering after the product loses a factor of mean / std in accuracy, and saves a copy.
_MAX_IMPLICIT_OFFSET = {4: 4.0, 8: 1e3}
_SPARSE_WIDTH = 8  # One cache line of float64 for each stored element.
_TILE_ROWS = 32


def get_vectors_per_pass(dataset: Dataset) -> int:
    """Return how many vectors the covariance operator multiplies in one pass over `dataset`."""
    return _SPARSE_WIDTH if dataset.is_sparse else LANES


def compute_implicit_mean(dataset: Dataset, column_stats: PCAColumnStats) -> FloatArray:
    """Return the part of the mean to subtract after multiplying: all, or its rounding error."""
    limits = (
        _MAX_IMPLICIT_OFFSET[dataset.dtype.itemsize]
        * np.sqrt(column_stats.variances)
        * column_stats.scale
    )
    if dataset.is_sparse or (np.abs(column_stats.mean) <= limits).all():
        return column_stats.mean
    return column_stats.mean - column_stats.mean.astype(dataset.dtype)


def gather_blocks(dataset: Dataset) -> list[Block]:
    """Return all blocks of `dataset`. Those that need no conversion are views."""
    return dataset.reduce(_wrap_in_list, add)


def _wrap_in_list(block: Block) -> list[Block]:
    return [block]


def create_matrix_operator(matrix: FloatArray) -> SymmetricOperator:
    """Return the operator of a symmetric matrix in memory."""
    dataset, zero_mean = ArrayDataset(matrix), np.zeros(len(matrix))

    def multiply_matrix(vectors: FloatArray) -> FloatArray:
        # BLAS would spend longer packing the matrix than multiplying so few vectors.
        products = multiply_dataset(dataset, CenteredProduct(dataset, zero_mean, vectors.T), None)
        return np.array(products.T, np.float64, order="C")

    return multiply_matrix


def create_covariance_operator(dataset: Dataset, column_stats: PCAColumnStats) -> SymmetricOperator:
    """Return the operator of the scaled columns' covariance."""
    implicit_mean = compute_implicit_mean(dataset, column_stats)
    if implicit_mean is not column_stats.mean:
        dataset = dataset.map(partial(_shift_block, origin=column_stats.mean.astype(dataset.dtype)))
    # Converting a block takes longer than multiplying it, so convert once if memory allows.
    n_bytes = (
        0 if dataset.is_sparse else dataset.n_rows * dataset.n_columns * dataset.dtype.itemsize
    )
    blocks = (
        None if dataset.is_lazy or 3 * n_bytes > get_available_bytes() else gather_blocks(dataset)
    )
    width, buffer_pool = get_vectors_per_pass(dataset), BufferPool(is_lazy=dataset.is_lazy)
    # Scores and weights of about 1 keep float32 products in range at any data scale.
    scale, mean_weight = (
        np.sqrt(column_stats.variances.max()) or 1.0,
        column_stats.total_weight / dataset.n_rows,
    )

    def multiply_covariance(vectors: FloatArray) -> FloatArray:
        if len(vectors) > width:
            batches = np.split(vectors, range(width, len(vectors), width))
            return np.vstack([multiply_covariance(batch) for batch in batches])
        panel = allocate_aligned_zeros(
            (dataset.n_columns, width), np.float64 if dataset.is_sparse else dataset.dtype
        )
        panel[:, : len(vectors)] = (vectors / (column_stats.scale * scale)).T
        step = partial(
            _compute_block_products,
            panel,
            (implicit_mean @ panel).astype(panel.dtype),
            mean_weight,
            buffer_pool,
        )
        if blocks is None:
            totals = dataset.reduce(step, buffer_pool.add_and_release)
        else:
            totals = parallel_reduce(step, blocks, buffer_pool.add_and_release)
        totals = totals[:, : len(vectors)]
        products = np.subtract(totals[:-1].T, np.outer(totals[-1], implicit_mean), order="C")
        products *= scale * mean_weight / (column_stats.scale * (column_stats.total_weight - 1))
        return products

    return multiply_covariance


@np.errstate(all="ignore")  # A zero-weight row may contain any value.
def _shift_block(block: Block, origin: FloatArray) -> Block:
    """Return `block` with `origin` subtracted from each row."""
    return block._replace(values=as_read_only(block.values - origin))


def _compute_block_products(
    panel: FloatArray,
    mean_scores: FloatArray,
    mean_weight: float,
    buffer_pool: BufferPool,
    block: Block,
) -> FloatArray:
    """Return (n_columns + 1, width): `block.values.T` @ the weighted scores, then their sums."""
    values = block.values
    totals = buffer_pool.acquire_zeros((len(panel) + 1, panel.shape[1]), panel.dtype)
    if block.weights is None:
        weights = np.ones(values.shape[0], panel.dtype)
    else:
        weights = (block.weights / mean_weight).astype(panel.dtype)
    if not isinstance(values, np.ndarray):
        csr_arrays = values.data, values.indices, values.indptr
        _accumulate_sparse_products(*csr_arrays, weights, panel, mean_scores, totals)
        return totals

    if block.weights is not None and not weights.all():  # Zero-weight rows may contain any value.
        values, weights = as_read_only(values[weights > 0]), weights[weights > 0]
    scores = allocate_aligned_zeros((_TILE_ROWS, LANES), panel.dtype)
    _accumulate_dense_products(values.ravel(), weights, panel, mean_scores, scores, totals)
    return totals


@kernel
def _accumulate_dense_products(
    flat_values: FloatArray,
    weights: FloatArray,
    panel: FloatArray,
    mean_scores: FloatArray,
    scores: FloatArray,
    totals: FloatArray,
) -> None:
    """Add X.T @ the weighted scores to `totals`, one cached tile of X (`flat_values`) at a time.

    The last row of `totals` (n_columns + 1, LANES) sums the scores. Rows and columns are processed
    in batches of eight. The last batch of rows overlaps the previous one. If there is none, rows
    are processed singly, as the last columns are: as eight operands with stride 0.
    """
    n_rows, n_columns = len(weights), len(panel)
    prefetch_stride = 4 * flat_values.itemsize  # Each product prefetches half of the next tile.
    for start in range(0, n_rows, len(scores)):
        tile_height = min(len(scores), n_rows - start)
        prefetch_offset = (start + tile_height) * n_columns * flat_values.itemsize
        score_sum = load(totals, n_columns * LANES)
        row = 0
        while row < tile_height:
            is_full_batch = start + tile_height >= 8
            n_overlapping = max(row + 8 - tile_height, 0) * is_full_batch
            operands = (
                flat_values,
                (start + row - n_overlapping) * n_columns,
                n_columns * is_full_batch,
                1,
            )
            for vector in multiply_eight_rows(
                operands, panel, n_columns, (flat_values, prefetch_offset, prefetch_stride), LANES
            ):
                n_overlapping -= 1
                if n_overlapping < 0 and (is_full_batch or n_overlapping == -1):
                    weighted = (vector - load(mean_scores, 0)) * splat(weights[start + row])
                    store(scores, row * LANES, weighted)
                    score_sum += weighted
                    row += 1
            prefetch_offset += prefetch_stride * n_columns
        store(totals, n_columns * LANES, score_sum)

        column = 0
        while column < n_columns:
            is_full_batch = column + 8 <= n_columns
            operands = flat_values, start * n_columns + column, 1 * is_full_batch, n_columns
            for vector in multiply_eight_rows(
                operands,
                scores,
                tile_height,
                (flat_values, prefetch_offset, prefetch_stride),
                LANES,
            ):
                store(totals, column * LANES, load(totals, column * LANES) + vector)
                column += 1
                if not is_full_batch:
                    break
            prefetch_offset += prefetch_stride * tile_height


@kernel
def _accumulate_sparse_products(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    weights: FloatArray,
    panel: FloatArray,
    mean_scores: FloatArray,
    totals: FloatArray,
) -> None:
    """Add X.T @ the weighted scores to `totals` for CSR X, visiting each row while it is cached."""
    width = _SPARSE_WIDTH
    score_sum = splat(0.0)
    for row in range(len(weights)):
        if weights[row] == 0:
            continue
        scores = -load_partial(mean_scores, 0, width)
        row_entries = range(np.uintp(indptr[row]), np.uintp(indptr[row + 1]))
        for entry in row_entries:
            loadings = load_partial(panel, indices[entry] * width, width)
            scores = fma(splat(np.float64(data[entry])), loadings, scores)
        scores *= splat(weights[row])
        score_sum += scores
        for entry in row_entries:
            offset = indices[entry] * width
            total = fma(splat(np.float64(data[entry])), scores, load_partial(totals, offset, width))
            store_partial(totals, offset, total, width)
    store_partial(totals, len(panel) * width, score_sum, width)
