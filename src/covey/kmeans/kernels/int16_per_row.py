"""Per-row int16 quantization, which doubles the prefilter's load and multiply throughput.

Each point is scaled to length R = QUANTIZED_NORM and rounded, so an outlier does not reduce the
precision of other points. Rounding moves a point by at most sqrt(d) / 2, and so changes a dot
product by at most R sqrt(d) + d / 4. Each pair of int16 values is stored as one float32.
"""

import math

import numpy as np

from covey.kmeans.kernels.float32 import (
    CENTER_UNROLL,
    MIN_RELIABLE_SQUARE,
    AffineTransform,
    PackedCenters,
    PackedRows,
    compute_clamped_norm,
    compute_relative_error,
)
from covey.runtime.arrays import FloatArray, allocate_aligned, allocate_aligned_zeros, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.int16 import (
    HAS_INT16_MULTIPLY_ADD,
    count_int16_pairs,
    round_to_int32,
    store_int16,
)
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

QUANTIZED_NORM = 32_000  # A coordinate fits in 16 bits, and a dot product in 31.
MAX_QUANTIZED_COLUMNS = 1 << 12
_MIN_COLUMNS = 8
_SAFETY_FACTOR = 1.03  # covers float32 rounding in the norms and the scaling
_MAX_CENTER_SQUARED_NORM = 1e26  # A center beyond this lies outside every prefilter bound.
_PREFETCH_ELEMENTS = 1024


def can_quantize(n_columns: int) -> bool:
    """Return whether the CPU has an int16 multiply-add and `n_columns` is in the usable range."""
    return HAS_INT16_MULTIPLY_ADD and _MIN_COLUMNS <= n_columns <= MAX_QUANTIZED_COLUMNS


def quantize_rows(values: FloatArray, transform: AffineTransform) -> PackedRows:
    """Quantize `values`, (n_rows, n_columns), after applying `transform`."""
    n_rows, n_columns = values.shape
    size = n_rows * count_int16_pairs(n_columns)
    buffer = allocate_aligned(size + LANES, dtype=np.float32)
    squared_norms = np.zeros(round_up(n_rows), np.float32)
    transformed = allocate_aligned_zeros((LANES, round_up(n_columns)), np.float32)
    row_scales = np.empty(LANES, np.float32)
    _quantize_rows(values, *transform, transformed, row_scales, buffer, squared_norms)
    return PackedRows(buffer[:size].reshape(n_rows, -1), transform, squared_norms)


def pack_centers_int16(centers: FloatArray, transform: AffineTransform) -> PackedCenters:
    """Quantize `centers`, (n_centers, n_columns), into the int16 layout of `PackedCenters`."""
    n_centers, n_columns = centers.shape
    quantized = quantize_rows(
        as_read_only(centers), AffineTransform(transform.origin.astype(np.float64), transform.scale)
    )
    n_pairs = quantized.values.shape[1]
    error_bound = math.ceil(
        _SAFETY_FACTOR * (QUANTIZED_NORM * math.sqrt(n_columns) + n_columns / 4)
    )
    terms = np.zeros((round_up(n_centers, CENTER_UNROLL), n_pairs + 3), np.float32)
    terms.view(np.int32)[:, 0], terms[:n_centers, 1:-2], terms[:, -1] = (
        error_bound,
        quantized.values,
        np.inf,
    )
    in_range = np.flatnonzero(quantized.squared_norms[:n_centers] < _MAX_CENTER_SQUARED_NORM)
    squared_norms = quantized.squared_norms[in_range]
    terms[in_range, -2] = np.sqrt(np.maximum(squared_norms, MIN_RELIABLE_SQUARE)) * (
        -2 / QUANTIZED_NORM**2
    )
    terms[in_range, -1] = squared_norms * (1 - compute_relative_error(n_columns))
    return terms.reshape(-1, CENTER_UNROLL, n_pairs + 3).transpose(0, 2, 1).copy()


@kernel
def _quantize_rows(
    values: FloatArray,
    origin: FloatArray,
    scale: float,
    transformed: FloatArray,
    row_scales: FloatArray,
    pairs: FloatArray,
    squared_norms: FloatArray,
) -> None:
    """Write `pairs`, which needs one vector of padding, and `squared_norms`, LANES rows at a time.

    `transformed` and `row_scales` are scratch.
    """
    n_rows, n_columns = values.shape
    width, n_pairs = transformed.shape[1], (n_columns + 1) // 2
    scale_vector, zero = convert(splat(scale), values.dtype), splat(np.float32(0))
    for first_row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - first_row)
        for lane in range(count):
            start, squared_norm, column = (first_row + lane) * n_columns, zero, 0
            while column < n_columns:
                prefetch(values, start + column + _PREFETCH_ELEMENTS)
                x = load_partial(values, start + column, n_columns - column)
                x -= load_partial(origin, column, n_columns - column)
                x32 = convert(x * scale_vector, np.float32)
                store(transformed, lane * width + column, x32)
                squared_norm, column = fma(x32, x32, squared_norm), column + LANES
            squared_norms[np.uint64(first_row + lane)] = sum_lanes(squared_norm)
        store(
            row_scales,
            0,
            splat(np.float32(QUANTIZED_NORM))
            / compute_clamped_norm(load(squared_norms, first_row)),
        )
        for lane in range(count):
            row_scale, column = splat(row_scales[lane]), 0
            while column < n_columns:
                x32 = load(transformed, lane * width + column) * row_scale
                # The prefilter detects a missing or infinite value from the row's norm.
                x32 = where(abs(x32) < splat(np.float32(2**15 - 1)), x32, zero)
                store_int16(pairs, (first_row + lane) * n_pairs + column // 2, round_to_int32(x32))
                column += LANES
