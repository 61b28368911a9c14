"""Means, variances and scatter in one pass, accurate even when the mean is far from zero.

A NaN or infinite value propagates to its column's results. Callers check for that afterwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from covey.dataset.array import Block, Dataset, to_dense
from covey.numerics.matmul import accumulate_scatter, estimate_group_means
from covey.numerics.pooling import pool_means
from covey.runtime.arrays import (
    NO_WEIGHTS,
    FloatArray,
    IntArray,
    allocate_aligned_zeros,
    as_read_only,
)
from covey.runtime.buffer_pool import BufferPool
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    convert,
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
from covey.runtime.slices import split_rows

# On fewer elements NumPy takes about a millisecond, and nothing has to be compiled.
MIN_KERNEL_ELEMENTS = 1 << 16
# Up to here, transferring a partition's covariance (34 MB) costs less than rereading the partition.
MAX_DISTRIBUTED_COVARIANCE_COLUMNS = 2048
_MAX_DENSE_ELEMENTS = 1 << 21
_ROWS_PER_TILE = 8
# An estimated mean is replaced if it inflates a column's sum of squares by more than this factor.
_MAX_INFLATION = 16
# Above this many origins, or n_columns if larger, partial moments are recentered to stay small.
_MAX_ORIGINS = 64
_NO_GROUPS = as_read_only(np.empty(0, np.intp))


@dataclass(frozen=True)
class Moments:
    """Each group's weight and mean, and the scatter of all rows about their own group's mean."""

    weights: FloatArray  # (n_groups,)
    means: FloatArray  # (n_groups, n_columns)
    scatter: FloatArray  # (n_columns, n_columns)
    epsilon: float = float(np.finfo(np.float64).eps)  # precision of the products


@dataclass(frozen=True)
class ColumnMoments:
    """Each column's weight, mean and sum of squared deviations, over its observed values."""

    weights: FloatArray
    means: FloatArray
    sum_of_squares: FloatArray
    total_weight: float  # of all rows
    n_missing: int  # missing values in rows of positive weight


class _PartialMoments(NamedTuple):
    """Products about several origins. They are summed directly, and recentered at the end."""

    weights: list[FloatArray]  # each (n_groups,)
    origins: list[FloatArray]  # each (n_groups, n_columns)
    sums: list[FloatArray]  # of offsets from those origins
    products: FloatArray  # only the lower triangle is valid


def compute_moments(dataset: Dataset, n_groups: int = 1, *, float64: bool = False) -> Moments:
    """Return the moments of all rows, or of each class in `Block.targets`.

    Large float32 tables are multiplied in float32 unless `float64` is set. Sums are always float64.
    """
    is_large = dataset.n_rows * dataset.n_columns >= MIN_KERNEL_ELEMENTS
    dtype = dataset.dtype if is_large and not float64 else np.dtype(np.float64)
    buffer_pool = BufferPool(is_lazy=dataset.is_lazy)
    summarize = partial(
        _compute_block_partials,
        n_groups=n_groups,
        dtype=dtype,
        use_kernel=is_large,
        buffer_pool=buffer_pool,
    )
    # The kernel multiplies one vector at a time, and every block allocates a square matrix.
    resized = dataset.resize_blocks(dataset.n_columns // 4) if is_large else dataset
    partials = resized.reduce(summarize, partial(_merge_partials, buffer_pool=buffer_pool))
    return _finalize_moments(partials, float(np.finfo(dtype).eps))


def merge_moments(first: Moments, second: Moments) -> Moments:
    """Return the moments of the concatenation of two datasets."""
    zero_sums = np.zeros_like(first.means)
    partials = _PartialMoments(
        [first.weights, second.weights],
        [first.means, second.means],
        [zero_sums, zero_sums],
        first.scatter + second.scatter,
    )
    return _finalize_moments(partials, max(first.epsilon, second.epsilon))


def iter_dense_chunks(block: Block, max_elements: int = _MAX_DENSE_ELEMENTS) -> Iterator[Block]:
    """Yield the rows of `block` as dense blocks of at most `max_elements`, or of one row."""
    n_rows, n_columns = block.values.shape
    for row_slice in split_rows(n_rows, n_columns, max_elements):
        values = block.values[row_slice]
        yield Block(
            as_read_only(to_dense(values)) if sparse.issparse(values) else values,
            None if block.weights is None else block.weights[row_slice],
            None if block.targets is None else block.targets[row_slice],
            block.start + row_slice.start,
        )


@np.errstate(all="ignore")
def _merge_partials(
    first: _PartialMoments, second: _PartialMoments, buffer_pool: BufferPool
) -> _PartialMoments:
    """Merge `second` into `first` in place, and recenter if that leaves too many origins.

    The products of `second` return to `buffer_pool`.
    """
    for left, right in zip(first[:3], second[:3], strict=True):
        left.extend(right)
    buffer_pool.add_and_release(first.products, second.products)
    n_groups, n_columns = first.origins[0].shape
    return (
        _recenter_partials(first)
        if len(first.origins) * n_groups > max(_MAX_ORIGINS, n_columns)
        else first
    )


@np.errstate(all="ignore")
def _recenter_partials(partials: _PartialMoments) -> _PartialMoments:
    """Recenter the products, in place, on the mean of each group."""
    # Chan, Golub and LeVeque (1979). Raw sums of squares cancel when abs(mean) >> std.
    weight_sums, reference_points, sums = partials.weights[0], partials.origins[0], partials.sums[0]
    n_columns = sums.shape[1]
    if len(partials.weights) == 1:
        shifts = sums / _replace_zero_with_one(weight_sums)[:, None]
        left, right = -sums, shifts
    else:
        weights, origins, sums = map(np.array, partials[:3])
        weight_sums = weights.sum(axis=0)
        offsets = sums / _replace_zero_with_one(weights)[..., None]
        reference_points = origins[weights.argmax(axis=0), np.arange(len(weight_sums))]
        deltas = origins - reference_points + offsets
        shifts = (weights[..., None] * deltas).sum(axis=0) / _replace_zero_with_one(weight_sums)[
            :, None
        ]
        deltas -= shifts
        left = np.concatenate([weights[..., None] * deltas, -sums]).reshape(-1, n_columns)
        right = np.concatenate([deltas, offsets]).reshape(-1, n_columns)
    partials.products[:n_columns, :n_columns] += left.T @ right
    means = reference_points + shifts
    rounding_residuals = weight_sums[:, None] * (reference_points - means + shifts)
    return _PartialMoments([weight_sums], [means], [rounding_residuals], partials.products)


def _finalize_moments(partials: _PartialMoments, epsilon: float) -> Moments:
    """Recenter `partials` in place on the group means, and return Moments with a full scatter."""
    (weights,), (means,), _, products = _recenter_partials(partials)
    lower = products[: means.shape[1], : means.shape[1]]
    index = np.arange(len(lower))
    return Moments(weights, means, np.where(index[:, None] >= index, lower, lower.T), epsilon)


def _replace_zero_with_one(weights: FloatArray) -> FloatArray:
    return weights + (weights == 0)


@np.errstate(all="ignore")
def _compute_block_partials(
    block: Block, n_groups: int, dtype: np.dtype[Any], use_kernel: bool, buffer_pool: BufferPool
) -> _PartialMoments:
    """Return the partial moments of `block`, retrying in float64 if float32 is out of range."""
    if sparse.issparse(block.values):
        chunk_partials = (
            _compute_block_partials(chunk, n_groups, dtype, use_kernel, buffer_pool)
            for chunk in iter_dense_chunks(block)
        )
        partials = next(chunk_partials)
        for next_partials in chunk_partials:
            partials = _merge_partials(partials, next_partials, buffer_pool)
        return partials

    if not use_kernel:
        return _compute_partials_numpy(block, n_groups)
    partials = _compute_partials_kernel(block, n_groups, dtype, buffer_pool)
    if dtype == np.float32 and _exceeds_float32_range(partials, block.values):
        return _compute_partials_kernel(block, n_groups, np.dtype(np.float64), buffer_pool)
    return partials


def _exceeds_float32_range(partials: _PartialMoments, values: FloatArray) -> bool:
    """Return whether the squares overflowed, or came near enough to underflow to lose digits."""
    sums = partials.sums[0]
    squares = partials.products.diagonal()[: sums.shape[1]]
    sum_magnitudes = np.abs(sums).max(axis=0)
    if (np.isinf(squares) & np.isfinite(sum_magnitudes)).any() or sum_magnitudes[
        squares < 1e-25
    ].any():
        return True
    # Offsets that cancel have a zero sum. Only values near zero can differ by so little.
    may_underflow = (squares < 1e-25) & (np.abs(partials.origins[0]).min(axis=0) < 1e-5)
    return bool(
        may_underflow.any() and (values[:, may_underflow] != values[0, may_underflow]).any()
    )


def _compute_partials_kernel(
    block: Block, n_groups: int, dtype: np.dtype[Any], buffer_pool: BufferPool
) -> _PartialMoments:
    """Accumulate about estimated means, and repeat about the true means if those were far off."""
    values = as_read_only(block.values.astype(dtype, copy=False))
    weights = NO_WEIGHTS if block.weights is None else as_read_only(block.weights)
    groups = _NO_GROUPS
    if n_groups > 1 and block.targets is not None:
        groups = as_read_only(block.targets.astype(np.intp, copy=False))
    n_columns = values.shape[1]
    width = round_up(n_columns)
    # Taller panels update the products less often. An odd height avoids cache set conflicts.
    height = 65 if width <= 128 else 193
    panels = allocate_aligned_zeros((width // LANES, height, LANES), dtype)

    def compute_about_means(means: FloatArray) -> _PartialMoments:
        origins = allocate_aligned_zeros((n_groups, width), dtype)
        origins[:, :n_columns] = means
        weight_sums, sums = (
            np.zeros(n_groups),
            allocate_aligned_zeros((n_groups, width), np.float64),
        )
        products = buffer_pool.acquire_zeros((width, width), np.float64)
        accumulate_scatter(
            values, weights, groups, origins, panels, panels.ravel(), weight_sums, sums, products
        )
        origins_float64 = origins[:, :n_columns].astype(np.float64)
        return _PartialMoments([weight_sums], [origins_float64], [sums[:, :n_columns]], products)

    estimated_means = np.zeros((n_groups, n_columns + 1))
    estimate_group_means(values, weights, groups, estimated_means)
    partials = compute_about_means(estimated_means[:, :-1])
    offsets = partials.sums[0] / _replace_zero_with_one(partials.weights[0])[:, None]
    squares = partials.products.diagonal()[:n_columns]
    if (squares > _MAX_INFLATION * (squares - (offsets * partials.sums[0]).sum(axis=0))).any():
        return compute_about_means(partials.origins[0] + offsets)
    return partials


def _compute_partials_numpy(block: Block, n_groups: int) -> _PartialMoments:
    """Return the partial moments of a dense `block` about its group means, without compiling."""
    n_rows, n_columns = block.values.shape
    all_weights = np.ones(n_rows) if block.weights is None else block.weights
    weight_sums, (means, sums) = np.zeros(n_groups), np.zeros((2, n_groups, n_columns))
    products = np.zeros((n_columns, n_columns))
    for group in range(n_groups):
        values, weights = block.values, all_weights
        if n_groups > 1 or block.weights is not None:
            members = (weights > 0) & (n_groups == 1 or block.targets == group)
            values, weights = values[members], weights[members]
        if len(values):
            weight_sums[group] = weights.sum()
            means[group], offsets = center_rows(values, weights)
            sums[group] = weights @ offsets
            if block.weights is not None:
                offsets *= np.sqrt(weights)[:, None]
            products += offsets.T @ offsets
    return _PartialMoments([weight_sums], [means], [sums], products)


def center_rows(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the centered rows. Shifting by a row keeps constant columns exact."""
    reference_point = values[0].astype(np.float64)
    offsets = values - reference_point
    mean = reference_point + weights @ offsets / weights.sum()
    return mean, np.subtract(values, mean, out=offsets)


def compute_column_moments(dataset: Dataset) -> ColumnMoments:
    """Return each column's moments, ignoring missing values. Sparse data is not densified."""
    return dataset.reduce(_compute_block_column_moments, _merge_column_moments)


@np.errstate(all="ignore")
def _merge_column_moments(first: ColumnMoments, second: ColumnMoments) -> ColumnMoments:
    pooled = pool_means([first.weights, second.weights], [first.means, second.means])
    return ColumnMoments(
        pooled.weights,
        pooled.means,
        first.sum_of_squares + second.sum_of_squares + pooled.compute_between_squares(),
        first.total_weight + second.total_weight,
        first.n_missing + second.n_missing,
    )


@np.errstate(all="ignore")
def _compute_block_column_moments(block: Block) -> ColumnMoments:
    """Return the weighted moments of each column of `block`, ignoring missing values.

    Summing offsets from the row of maximum weight keeps constant columns exact.
    """
    values, (n_rows, n_columns) = block.values, block.values.shape
    weights = as_read_only(np.ones(n_rows) if block.weights is None else block.weights)
    max_weight_row = int(weights.argmax())
    reference_points = (
        next(iter_dense_chunks(Block(values[max_weight_row : max_weight_row + 1])))
        .values[0]
        .astype(np.float64)
    )
    weight_sums, sums, squares = allocate_aligned_zeros((3, round_up(n_columns)), np.float64)[
        :, :n_columns
    ]
    total_weight, n_missing = float(weights.sum()), 0
    if not isinstance(values, np.ndarray):
        counts = np.zeros(n_columns, np.intp)
        csr_arrays = values.data, values.indices, values.indptr
        _accumulate_sparse_columns(
            *csr_arrays, weights, reference_points, counts, weight_sums, sums, squares
        )
        has_zeros = counts < np.count_nonzero(weights)
        zero_weights = np.where(has_zeros, np.maximum(total_weight - weight_sums, 0), 0)
        sums -= zero_weights * reference_points
        squares += zero_weights * reference_points**2
        weight_sums += zero_weights
    else:
        if (missing_columns := np.flatnonzero(np.isnan(reference_points))).size:
            is_present = ~np.isnan(values[:, missing_columns]) & (weights > 0)[:, None]
            reference_points[missing_columns] = values[is_present.argmax(axis=0), missing_columns]
        n_missing = _accumulate_dense_columns(
            as_read_only(values), weights, reference_points, weight_sums, sums, squares
        )
    shifts = sums / _replace_zero_with_one(weight_sums)
    means = np.where(weight_sums > 0, reference_points + shifts, 0)
    return ColumnMoments(weight_sums, means, squares - sums * shifts, total_weight, n_missing)


@kernel
def _accumulate_dense_columns(
    values: FloatArray,
    weights: FloatArray,
    reference_points: FloatArray,
    weight_sums: FloatArray,
    sums: FloatArray,
    squares: FloatArray,
) -> int:
    """Accumulate each column's weight, offsets and squared offsets. Return the NaN count.

    `weight_sums`, `sums` and `squares` must be padded to a multiple of LANES.
    """
    (n_rows, n_columns), n_missing, zero = values.shape, 0, splat(0.0)
    for start in range(0, n_rows, _ROWS_PER_TILE):
        for column in range(0, n_columns, LANES):
            n_remaining = n_columns - column
            reference_point, weight_sum = (
                load_partial(reference_points, column, n_remaining),
                load(weight_sums, column),
            )
            offset_sum, square_sum, missing_count = load(sums, column), load(squares, column), zero
            for row in range(start, min(start + _ROWS_PER_TILE, n_rows)):
                if weights[row] > 0:
                    element_index, weight = row * n_columns + column, splat(weights[row])
                    prefetch(values, element_index + 8 * LANES)
                    value = convert(load_partial(values, element_index, n_remaining), np.float64)
                    is_missing = value != value
                    offset = where(is_missing, zero, value - reference_point)
                    weight_sum += where(is_missing, zero, weight)
                    offset_sum += weight * offset
                    square_sum = fma(weight * offset, offset, square_sum)
                    missing_count += where(is_missing, splat(1.0), zero)
            store(weight_sums, column, weight_sum)
            store(sums, column, offset_sum)
            store(squares, column, square_sum)
            n_missing += int(sum_lanes(missing_count))
    return n_missing


@kernel
def _accumulate_sparse_columns(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    weights: FloatArray,
    reference_points: FloatArray,
    counts: IntArray,
    weight_sums: FloatArray,
    sums: FloatArray,
    squares: FloatArray,
) -> None:
    """Accumulate each column's count, weight, offsets and squared offsets over CSR entries."""
    for row in range(len(weights)):
        if weights[row] > 0:
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                offset = data[entry] - reference_points[column]
                counts[column] += 1
                weight_sums[column] += weights[row]
                sums[column] += weights[row] * offset
                squares[column] += weights[row] * offset * offset
