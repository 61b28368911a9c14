"""Quantization of a block to int16 with one global scale, for a search in exact integer arithmetic.

The range is a ball that contains most rows. Rounding moves a point by at most h = sqrt(d) / 2, and
so changes a distance by at most 2 h: a center is certainly the nearest if its margin is 4 h. A row
outside the ball is ambiguous. A center outside it is projected onto the surface, which moves it
closer to every row inside, and a row assigned to it is also ambiguous.
"""

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned
from covey.runtime.jit import kernel
from covey.runtime.simd.int16 import count_int16_pairs, round_to_int32, store_int16
from covey.runtime.simd.permute import gather_lanes
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    convert,
    fma,
    get_lane_indices,
    load,
    load_partial,
    minimum,
    pack_mask,
    prefetch,
    round_up,
    splat,
    store,
    sum_lanes,
    where,
)

INT16_TILE_ROWS = 4 * LANES
INT16_BATCH_ROWS = LANES * INT16_TILE_ROWS
BALL_RADIUS = 30_000  # so that a score, |c|^2 / 2 - x.c, fits in 31 bits
OUT_OF_RANGE = 1 << 15  # stored as the first pair of a row outside the ball
_PROBE_ROWS = 64


# (origin, scale, tiles). The int32 tiles, (n_tiles, n_pairs, INT16_TILE_ROWS) flattened, hold the
# rounded (x - origin) * scale, two int16 per element. Numba dispatches faster on a plain tuple.
type QuantizedTiles = tuple[FloatArray, float, IntArray]


@np.errstate(all="ignore")  # A non-finite scale makes every row ambiguous.
def quantize_block(values: FloatArray, centers: FloatArray) -> QuantizedTiles:
    """Quantize `values` over a range that covers most of the rows and `centers`."""
    n_rows, n_columns = values.shape
    origin = np.sort(centers, axis=0)[len(centers) // 2].copy()
    probe_rows = values[:: -(-n_rows // _PROBE_ROWS)]
    scale = float(BALL_RADIUS / _estimate_radius(origin, probe_rows, centers))
    tiles = allocate_aligned(
        round_up(n_rows, INT16_TILE_ROWS) * count_int16_pairs(n_columns), dtype=np.int32
    )
    _fill_tiles(values.reshape(-1), n_rows, origin, scale, tiles)
    return origin, scale, tiles


def _estimate_radius(origin: FloatArray, rows: FloatArray, centers: FloatArray) -> float:
    """Return a radius around `origin` that covers the points with a margin, except outliers."""
    points = np.concatenate((rows, centers))
    points -= origin
    squared_norms = np.sort(np.vecdot(points, points))
    squared_norms = squared_norms[squared_norms > 0]
    return (
        np.sqrt(min(4 * squared_norms[-1], 36 * squared_norms[len(squared_norms) * 9 // 10]))
        if len(squared_norms)
        else 1.0
    )


@kernel
def _fill_tiles(
    flat_values: FloatArray, n_rows: int, origin: FloatArray, scale: float, tiles: IntArray
) -> None:
    """Write the quantized rows to `tiles`, padding with the last row and marking outliers."""
    n_columns, n_pairs = len(origin), (len(origin) + 1) // 2
    zero, int_zero = splat(np.float32(0)), splat(np.int32(0))
    for first in range(0, len(tiles) // n_pairs, LANES):
        rows = minimum(get_lane_indices() + splat(np.int32(first)), splat(np.int32(n_rows - 1)))
        offsets = rows * splat(np.int32(n_columns))
        start, squared_norm, pair = (
            first // INT16_TILE_ROWS * INT16_TILE_ROWS * n_pairs + first % INT16_TILE_ROWS,
            zero,
            int_zero,
        )
        for column in range(n_columns):
            prefetch(flat_values, (first + INT16_TILE_ROWS) * n_columns + column * LANES)
            x = convert(gather_lanes(flat_values[column:], offsets), np.float64) - splat(
                origin[column]
            )
            x32 = convert(x * splat(scale), np.float32)
            squared_norm = fma(x32, x32, squared_norm)
            quantized = round_to_int32(where(abs(x32) < splat(np.float32(BALL_RADIUS)), x32, zero))
            if column % 2:
                pair |= quantized * splat(np.int32(1 << 16))
            else:
                pair = quantized & splat(np.int32(0xFFFF))
            store(tiles, start + column // 2 * INT16_TILE_ROWS, pair)
        is_inside, marker = (
            squared_norm < splat(np.float32(0.99 * BALL_RADIUS**2)),
            splat(np.int32(OUT_OF_RANGE)),
        )
        if pack_mask(is_inside) != (1 << LANES) - 1:
            for offset in range(start, start + n_pairs * INT16_TILE_ROWS, INT16_TILE_ROWS):
                store(tiles, offset, where(is_inside, load(tiles, offset), marker))
                marker = int_zero


@kernel(inner="inline")
def _load_negated_offset(
    origin: FloatArray, centers: FloatArray, first: int, column: int
) -> Vector:
    """Return `origin - center` from `column` on, for the center at flat offset `first`."""
    count = len(origin) - column
    return load_partial(origin, column, count) - load_partial(centers, first + column, count)


@kernel(inner="inline")
def quantize_centers(
    centers: FloatArray, origin: FloatArray, scale: float, ambiguous_label: int, terms: IntArray
) -> None:
    """Write to `terms` each center's halved squared norm, negated int16 pairs, and label."""
    n_centers, n_columns = centers.shape
    width, zero = (n_columns + 1) // 2 + 2, splat(0.0)
    for center in range(n_centers):
        first, sum_of_squares = center * n_columns, zero
        for column in range(0, n_columns, LANES):
            negated_offset = _load_negated_offset(origin, centers, first, column) * splat(scale)
            sum_of_squares = fma(negated_offset, negated_offset, sum_of_squares)
        squared_norm, sum_of_squares = sum_lanes(sum_of_squares), zero
        is_inside = squared_norm <= BALL_RADIUS**2
        center_scale = scale if is_inside else scale * BALL_RADIUS / np.sqrt(squared_norm)
        for column in range(0, n_columns, LANES):
            negated_offset = _load_negated_offset(origin, centers, first, column) * splat(
                center_scale
            )
            negated_offset = where(
                abs(negated_offset) < splat(BALL_RADIUS + 1.0), negated_offset, zero
            )
            quantized = round_to_int32(convert(negated_offset, np.float32))
            store_int16(terms, center * width + 1 + column // 2, quantized)
            sum_of_squares = fma(
                convert(quantized, np.float64), convert(quantized, np.float64), sum_of_squares
            )
        # A center whose norm overflows cannot be projected, so it makes every row ambiguous.
        terms[center * width] = (
            sum_lanes(sum_of_squares) / 2 if squared_norm < np.inf else -(BALL_RADIUS**2)
        )
        terms[center * width + width - 1] = center if is_inside else ambiguous_label
