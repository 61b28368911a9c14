"""The prefilter: float32 bounds on the distances to the two nearest centers, vectorized over rows.

With x and c measured from a common origin, float32 computes |x|^2 + |c|^2 - 2 x.c to within
e (|x|^2 + |c|^2), where e = 2 (d + 4) 2^-24. Scaling both squared norms by 1 - e therefore gives a
lower bound L for every center, and an outlying center does not loosen the bounds of others. Since
|c|^2 <= 2 |x|^2 + 2 |x - c|^2, the squared distance is also at most (L + 6 e |x|^2) / (1 - 4 e).

A center's score omits |x|^2, which is the same for every center, so a label can be unambiguous
while those bounds overlap. If no center's norm exceeds M, the difference of two scores is accurate
to within 2 e M (|x| + M).

Rows and centers may also be quantized to int16 (`int16_per_row.py`). Each dot product then starts
from the maximum rounding error, and the upper bound allows for twice that error.
"""

import math
from typing import NamedTuple

import numpy as np

from covey.kmeans.kernels.float32_tiles import TILE_ROWS, pack_tile, prefetch_rows
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned
from covey.runtime.jit import kernel
from covey.runtime.simd.int16 import add_pair_products
from covey.runtime.simd.permute import (
    align_stack,
    append_lanes,
    gather_lanes,
    get_prefetch_row_count,
    reinterpret_bits,
)
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    convert,
    fma,
    get_elements_per_prefetch,
    get_lane_indices,
    increment_opaque,
    load,
    maximum,
    minimum,
    pack_mask,
    splat,
    sqrt,
    store,
    where,
)

CENTER_UNROLL = 4
_NO_NORMS = np.empty(0, np.float32)
MAX_PREFILTER_COLUMNS = 1 << 18  # Above this, e is too large for useful bounds.

# Between these squared distances, neither underflow nor overflow can invalidate a bound.
MIN_RELIABLE_SQUARE = np.float32(1e-30)
_MAX_RELIABLE_SQUARE = np.float32(1e24)
_FLOAT64_ERROR_FRACTION = np.float32(2.0**-24)  # of e |x|^2; exceeds float64 rounding error
_MAX_EXPONENTS = {4: 124, 8: 1020}  # by itemsize
_TopTwoScores = tuple[Vector, Vector, Vector]  # lowest score, second lowest, label of the lowest


# float32, (n_centers / CENTER_UNROLL, n_columns + 1, CENTER_UNROLL), in access order: each center's
# squared norm times 1 - e, then its coordinates times -2. Padding centers are infinitely distant.
# If quantized: the initial dot product, the int16 pairs, the product's scale, and the squared norm.
type PackedCenters = FloatArray


class AffineTransform(NamedTuple):
    """The map x -> (x - origin) * scale, under which the centers have about unit magnitude."""

    origin: FloatArray  # (n_columns,), of the rows' dtype
    scale: float  # a power of two


class PackedRows(NamedTuple):
    """Rows in the prefilter's input format."""

    values: FloatArray  # the original rows, or their int16 pairs, which are already transformed
    transform: AffineTransform
    squared_norms: FloatArray = _NO_NORMS  # float32; empty unless quantized

    @property
    def n_columns(self) -> int:
        return len(self.transform.origin)

    @property
    def is_quantized(self) -> bool:
        return len(self.squared_norms) > 0


class NearestCenters(NamedTuple):
    """Each row's nearest center, with bounds on unsquared distances."""

    labels: IntArray  # int32; -1 for a row with no observed value
    upper_bound: FloatArray  # on the distance to that center
    second_lower_bound: FloatArray  # on the distance to any other center


def fit_affine_transform(centers: FloatArray, dtype: np.dtype) -> AffineTransform:
    """Return the transform that normalizes `centers`, with an origin of type `dtype`."""
    max_exponent = _MAX_EXPONENTS[dtype.itemsize]
    max_value = 2.0**max_exponent
    median = np.sort(centers, axis=0)[len(centers) // 2]  # robust to outliers
    origin = np.minimum(np.maximum(median, -max_value), max_value).astype(dtype)
    exponent = math.frexp(np.abs(centers - origin).max())[1]
    return AffineTransform(origin, 2.0 ** -min(max(exponent, -max_exponent), max_exponent))


def pack_centers_float32(centers: FloatArray, transform: AffineTransform) -> PackedCenters:
    """Return `centers`, after `transform`, in the float32 layout of `PackedCenters`."""
    n_steps = -(-len(centers) // CENTER_UNROLL)
    packed_centers = np.empty((n_steps, centers.shape[1] + 1, CENTER_UNROLL), np.float32)
    _fill_packed_centers(centers, transform.origin, transform.scale, packed_centers)
    return packed_centers


class PrefilterBuffers(NamedTuple):
    """The scratch tile and outputs of `run_prefilter`. Each output has TILE_ROWS of padding."""

    tile: FloatArray
    labels: IntArray
    upper_bound: FloatArray
    second_lower_bound: FloatArray
    lower_bound: FloatArray  # on the distance to the nearest center; empty unless requested
    ambiguous_indices: IntArray  # indices into `row_indices`

    @classmethod
    def allocate(
        cls, n_rows: int, n_columns: int, *, with_lower_bound: bool = False
    ) -> PrefilterBuffers:
        """Return uninitialized buffers for `n_rows` rows."""
        size = n_rows + TILE_ROWS
        return cls(
            allocate_aligned((n_columns + LANES) * TILE_ROWS, dtype=np.float32),
            np.empty(size, np.int32),
            np.empty(size),
            np.empty(size),
            np.empty(size if with_lower_bound else 0),
            np.empty(size, np.uint32),
        )

    def run_prefilter(
        self, packed_rows: PackedRows, row_indices: IntArray, packed_centers: PackedCenters
    ) -> int:
        """Write the results for `row_indices`, and return the number of ambiguous rows."""
        values, (origin, scale), squared_norms = packed_rows
        return _prefilter_tiles(
            values,
            packed_rows.n_columns,
            None if packed_rows.is_quantized else origin,
            scale,
            squared_norms,
            row_indices,
            packed_centers,
            *self,
        )


def prefilter_rows(
    packed_rows: PackedRows, row_indices: IntArray, packed_centers: PackedCenters
) -> tuple[NearestCenters, IntArray]:
    """Return labels and bounds for `row_indices`, and the indices of its ambiguous entries."""
    count = len(row_indices)
    _, labels, upper_bound, second_lower_bound, _, ambiguous_indices = buffers = (
        PrefilterBuffers.allocate(count, packed_rows.n_columns)
    )
    n_ambiguous = buffers.run_prefilter(packed_rows, row_indices, packed_centers)
    return NearestCenters(
        labels[:count], upper_bound[:count], second_lower_bound[:count]
    ), ambiguous_indices[:n_ambiguous]


@kernel(inner="inline")
def compute_relative_error(n_columns: int) -> float:
    """Return e, as defined in the module docstring."""
    return 2.0 * (n_columns + 4) * 2.0**-24


@kernel
def _fill_packed_centers(
    centers: FloatArray, origin: FloatArray, scale: float, packed_centers: PackedCenters
) -> None:
    """Write the transformed `centers` into `packed_centers`."""
    n_centers, n_columns = centers.shape
    for center in range(len(packed_centers) * CENTER_UNROLL):
        step, slot = center // CENTER_UNROLL, center % CENTER_UNROLL
        squared_norm = 0.0 if center < n_centers else np.inf
        for column in range(n_columns):
            value = (centers[min(center, n_centers - 1), column] - origin[column]) * scale
            # A center whose norm overflows must score infinity, not NaN.
            packed_centers[step, column + 1, slot] = -2 * value if abs(value) < 1e20 else 0
            squared_norm += value * value
        packed_centers[step, 0, slot] = squared_norm * (1 - compute_relative_error(n_columns))


@kernel(inner="inline")
def compute_clamped_norm(squared_norm: Vector) -> Vector:
    """Return the norm by which a point is divided for quantization, clamped above zero."""
    return sqrt(maximum(squared_norm, splat(MIN_RELIABLE_SQUARE)))


@kernel(inner="inline")
def _broadcast_term(terms: FloatArray, index: int) -> Vector:
    """Return `terms[index]` in every lane."""
    return splat(terms[np.uint64(index)])


@kernel(inner="inline")
def _add_product(total: Vector, x: Vector, c: Vector, is_quantized: bool) -> Vector:
    """Return `total + x * c` in float32, or for pairs of int16 if `is_quantized`."""
    return add_pair_products(x, c, total) if is_quantized else fma(x, c, total)


@kernel(inner="inline")
def _dequantize_score(total: Vector, lengths: Vector, terms: FloatArray, term: int) -> Vector:
    """Convert the int32 dot products in `total` to float32 scores."""
    product = convert(reinterpret_bits(total, np.int32), np.float32) * lengths
    return fma(product, _broadcast_term(terms, term), _broadcast_term(terms, term + CENTER_UNROLL))


@kernel(inner="inline")
def _compute_quantization_error(packed_centers: PackedCenters, label: Vector) -> Vector:
    """Return the negated maximum underestimate of the scores of `label`, for unit-norm rows."""
    terms, n_terms = packed_centers.reshape(packed_centers.size), packed_centers.shape[1]
    slot = label & splat(np.int32(CENTER_UNROLL - 1))
    offset = (label - slot) * splat(np.int32(n_terms)) + slot
    error_bound = reinterpret_bits(_broadcast_term(terms, 0), np.int32)
    product_scale = gather_lanes(terms[(n_terms - 2) * CENTER_UNROLL :], offset)
    return convert(error_bound, np.float32) * (product_scale + product_scale)


@kernel(inner="inline")
def _update_top_two(top_two: _TopTwoScores, score: Vector, center: Vector) -> _TopTwoScores:
    """Return each lane's lowest score, second lowest and best label after `center`'s `score`."""
    best, second, label = top_two
    return (
        minimum(best, score),  # With swapped operands, this waits for the comparison below.
        minimum(maximum(score, best), second),
        where(score < best, center, label),
    )


@kernel(inner="inline")
def _compute_lower_bound(squared_norm: Vector, score: Vector, error: float) -> Vector:
    """Return a lower bound on the squared distance for `score`; 0 if the norm is too large."""
    squared_distance = fma(squared_norm, splat(np.float32(1 - error)), score) - splat(
        MIN_RELIABLE_SQUARE
    )
    zero, limit = splat(np.float32(0)), splat(_MAX_RELIABLE_SQUARE)
    return where(squared_norm < limit, minimum(maximum(squared_distance, zero), limit), zero)


@kernel(inner=True)
def _compute_max_center_norm(packed_centers: PackedCenters, is_quantized: bool) -> np.float32:
    """Return M, ignoring centers that score infinity: they exceed _MAX_RELIABLE_SQUARE."""
    max_squared_norm = MIN_RELIABLE_SQUARE
    for step in range(len(packed_centers)):
        for slot in range(CENTER_UNROLL):
            squared_norm = packed_centers[step, -1 if is_quantized else 0, slot]
            max_squared_norm = (
                squared_norm if max_squared_norm < squared_norm < np.inf else max_squared_norm
            )
    return np.sqrt(max_squared_norm)


@kernel(inner="inline")
def _has_safe_margin(
    best: Vector, second: Vector, squared_norm: Vector, max_center_norm: Vector, error: float
) -> Vector:
    """Return a mask of the rows where `best` is so far below `second` that float64 would agree."""
    length = compute_clamped_norm(squared_norm)
    error_scale = fma(
        max_center_norm, length + max_center_norm, squared_norm * splat(_FLOAT64_ERROR_FRACTION)
    )
    margin = fma(error_scale, splat(np.float32(3 * error)), splat(MIN_RELIABLE_SQUARE))
    limit = splat(_MAX_RELIABLE_SQUARE)
    return (best + margin < minimum(second, limit)) & (squared_norm < limit)


@kernel
def _prefilter_tiles(
    values: FloatArray,
    n_dimensions: int,
    origin: FloatArray | None,
    scale: float,
    squared_norms: FloatArray,
    row_indices: IntArray,
    packed_centers: PackedCenters,
    tile: FloatArray,
    labels: IntArray,
    upper_bound: FloatArray,
    second_lower_bound: FloatArray,
    lower_bound: FloatArray,
    ambiguous_indices: IntArray,
) -> int:
    """Prefilter the rows `row_indices`, and return the number of ambiguous rows.

    Writes the fields of `PrefilterBuffers`, which are the last six parameters. `origin` is None if
    `values` are quantized.
    """
    n_columns, last, is_quantized = values.shape[1], len(row_indices) - 1, origin is None
    align_stack()
    error = compute_relative_error(n_dimensions)
    zero, infinity = splat(np.float32(0)), splat(np.float32(np.inf))
    prefetch_rows_per_step = -(
        -TILE_ROWS // (len(packed_centers) + 1)
    )  # Filling the tile counts as a step.
    terms = packed_centers.reshape(packed_centers.size)
    one, max_center_norm = (
        splat(np.int32(1)),
        splat(_compute_max_center_norm(packed_centers, is_quantized)),
    )
    prefetch_distance = TILE_ROWS * (1 + get_prefetch_row_count(n_columns) // 10)
    n_ambiguous = 0
    for first in range(0, last + 1, TILE_ROWS):
        prefetch_start, prefetch_stop = (
            first + prefetch_distance,
            min(first + prefetch_distance + TILE_ROWS, last + 1),
        )
        prefetch_range = prefetch_start, min(prefetch_start + prefetch_rows_per_step, prefetch_stop)
        left_squared_norm, right_squared_norm = pack_tile(
            values, origin, scale, row_indices, first, prefetch_range, tile
        )
        # A row may end in a cache line that the strided prefetches miss.
        prefetch_rows(
            values,
            row_indices,
            (prefetch_start, prefetch_stop if n_columns >= LANES else 0),
            n_columns - 1,
        )
        prefetch_start, end = prefetch_start + prefetch_rows_per_step, n_columns * TILE_ROWS
        if origin is None:
            for lane in range(TILE_ROWS):
                tile[np.uint64(end + lane)] = squared_norms[
                    row_indices[np.uint64(min(first + lane, last))]
                ]
            left_squared_norm, right_squared_norm = load(tile, end), load(tile, end + LANES)
            left_length, right_length = (
                compute_clamped_norm(left_squared_norm),
                compute_clamped_norm(right_squared_norm),
            )

        # `while` loops, because `range` setup costs more than the arithmetic of a narrow row.
        term, center = 0, splat(np.int32(0))
        left = right = (infinity, infinity, center)
        while term < len(terms):
            # Four centers by two vectors: eight independent sums hide the FMA latency.
            left0 = right0 = _broadcast_term(terms, term)
            left1 = right1 = _broadcast_term(terms, term + 1)
            left2 = right2 = _broadcast_term(terms, term + 2)
            left3 = right3 = _broadcast_term(terms, term + 3)
            column, term = 0, term + CENTER_UNROLL
            while column < n_columns:
                prefetch_rows(
                    values,
                    row_indices,
                    (prefetch_start, min(prefetch_start + prefetch_rows_per_step, prefetch_stop)),
                    column,
                )
                stop = min(column + get_elements_per_prefetch(values), n_columns)
                while column < stop:
                    x = load(tile, column * TILE_ROWS)
                    y = load(tile, column * TILE_ROWS + LANES)
                    c = _broadcast_term(terms, term)
                    left0 = _add_product(left0, x, c, is_quantized)
                    right0 = _add_product(right0, y, c, is_quantized)
                    c = _broadcast_term(terms, term + 1)
                    left1 = _add_product(left1, x, c, is_quantized)
                    right1 = _add_product(right1, y, c, is_quantized)
                    c = _broadcast_term(terms, term + 2)
                    left2 = _add_product(left2, x, c, is_quantized)
                    right2 = _add_product(right2, y, c, is_quantized)
                    c = _broadcast_term(terms, term + 3)
                    left3 = _add_product(left3, x, c, is_quantized)
                    right3 = _add_product(right3, y, c, is_quantized)
                    column, term = increment_opaque(column), term + CENTER_UNROLL
            prefetch_start += prefetch_rows_per_step
            if origin is None:
                left0 = _dequantize_score(left0, left_length, terms, term)
                right0 = _dequantize_score(right0, right_length, terms, term)
                left1 = _dequantize_score(left1, left_length, terms, term + 1)
                right1 = _dequantize_score(right1, right_length, terms, term + 1)
                left2 = _dequantize_score(left2, left_length, terms, term + 2)
                right2 = _dequantize_score(right2, right_length, terms, term + 2)
                left3 = _dequantize_score(left3, left_length, terms, term + 3)
                right3 = _dequantize_score(right3, right_length, terms, term + 3)
                term += 2 * CENTER_UNROLL
            left, right = (
                _update_top_two(left, left0, center),
                _update_top_two(right, right0, center),
            )
            center += one
            left, right = (
                _update_top_two(left, left1, center),
                _update_top_two(right, right1, center),
            )
            center += one
            left, right = (
                _update_top_two(left, left2, center),
                _update_top_two(right, right2, center),
            )
            center += one
            left, right = (
                _update_top_two(left, left3, center),
                _update_top_two(right, right3, center),
            )
            center += one

        for index in range(first, first + TILE_ROWS, LANES):
            best, second, label = left if index == first else right
            squared_norm = left_squared_norm if index == first else right_squared_norm
            best_upper = best  # plus the quantization error, if any
            if origin is None:
                error_bound = _compute_quantization_error(packed_centers, label)
                best_upper -= error_bound * (left_length if index == first else right_length)
            upper = fma(squared_norm, splat(np.float32(1 + 5 * error)), best_upper)
            upper = fma(upper, splat(np.float32(1 / (1 - 5 * error))), splat(MIN_RELIABLE_SQUARE))
            lower = _compute_lower_bound(squared_norm, second, error)
            store(labels, index, label)
            store(upper_bound, index, convert(sqrt(upper), np.float64) * splat(1 / scale))
            store(second_lower_bound, index, convert(sqrt(lower), np.float64) * splat(1 / scale))
            if len(lower_bound):
                best_lower = _compute_lower_bound(squared_norm, best, error)
                store(lower_bound, index, convert(sqrt(best_lower), np.float64) * splat(1 / scale))
            # A missing value or an overflow makes the bounds non-finite, and the row ambiguous.
            indices = get_lane_indices() + splat(np.int32(index))
            is_valid = indices <= splat(np.int32(last))
            is_ambiguous = is_valid ^ (is_valid & (upper < lower) & (upper > zero))
            if pack_mask(is_ambiguous):
                is_ambiguous ^= is_ambiguous & _has_safe_margin(
                    best_upper, second, squared_norm, max_center_norm, error
                )
                n_ambiguous = append_lanes(ambiguous_indices, n_ambiguous, indices, is_ambiguous)
    return n_ambiguous
