"""An approximate Gram matrix from int16 values, which multiply four times as fast as float64.

Each row has its own scale in each tile of columns, so a value's error is about 1e-4 of its
neighbors. Rounding is randomized: errors correlated with the data could cancel a component, and no
residual would reveal that.
"""

from functools import partial

import numpy as np

from covey.decomposition.pca.column_slices import ColumnSlicedMatrix
from covey.numerics.matmul import multiply_four_rows
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned_zeros
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, Vector, convert, fma, load, round_up, splat, store
from covey.runtime.threads import parallel_map

_TILE_PAIRS = 64  # column pairs: smaller tiles quantize more finely, larger ones multiply faster
_TILES_PER_BATCH = 16
_ROWS_PER_TASK = 96
_VECTORS_PER_TILE = 3 if LANES == 16 else 2  # limited by the number of registers
# No dot product of rows with this norm overflows int32, rounding included (Cauchy-Schwarz).
_MAX_ROW_NORM = 46_300.0
_MAX_INT16 = 32_767.0
# Jittering the scale randomizes the rounding of large values, and adds almost no error.
# It barely changes small values, which are dithered instead.
_MAX_SCALE_JITTER, _MAX_DITHERED_VALUE = 1 / 32, 64.0


def compute_approximate_gram(
    sliced_matrix: ColumnSlicedMatrix, rng: np.random.Generator
) -> FloatArray:
    """Return a matrix whose lower triangle approximates `sliced_matrix.compute_gram()`."""
    n_rows, size = sliced_matrix.n_rows, round_up(sliced_matrix.n_rows, _ROWS_PER_TASK)
    panels = allocate_aligned_zeros((_TILES_PER_BATCH, size // LANES, _TILE_PAIRS, LANES), np.int32)
    scales = allocate_aligned_zeros((_TILES_PER_BATCH, size), np.float64)
    lower = allocate_aligned_zeros((size, size), np.float64)
    row_starts = range(0, n_rows, _ROWS_PER_TASK)[::-1]  # Longest first, to balance the threads.

    def quantize_tile(starts: range, uniforms: FloatArray, tile: int) -> None:
        values = sliced_matrix.read_columns(slice(starts[tile], starts[tile] + starts.step))
        quantized = np.zeros(starts.step, np.int16)
        _quantize_tile(
            values, uniforms[tile], quantized, quantized.view(np.int32), panels[tile], scales[tile]
        )

    accumulate_products = partial(
        _accumulate_row_products, panels.reshape(-1, _TILE_PAIRS, LANES), panels.ravel()
    )
    all_starts = range(0, len(sliced_matrix.mean), 2 * _TILE_PAIRS)
    for first in range(0, len(all_starts), _TILES_PER_BATCH):
        starts = all_starts[first : first + _TILES_PER_BATCH]
        uniforms = rng.random((len(starts), n_rows, 2))
        parallel_map(partial(quantize_tile, starts, uniforms), range(len(starts)))
        parallel_map(partial(accumulate_products, scales[: len(starts)], lower), row_starts)
    return lower[:n_rows, :n_rows]


def symmetrize_lower(lower: FloatArray, dtype: type) -> FloatArray:
    """Return a symmetric `dtype` copy of `lower`, a result of `compute_approximate_gram`."""
    symmetric: FloatArray = np.empty(lower.shape, dtype)

    def mirror_rows(start: int) -> None:
        stop = start + _ROWS_PER_TASK
        symmetric[start:stop, :stop] = lower[start:stop, :stop]
        symmetric[:start, start:stop] = symmetric[start:stop, :start].T

    parallel_map(mirror_rows, range(0, len(lower), _ROWS_PER_TASK))
    return symmetric


@kernel(reassociate=True)
def _quantize_tile(
    values: FloatArray,
    uniforms: FloatArray,
    quantized: IntArray,
    pairs: IntArray,
    panels: IntArray,
    scales: FloatArray,
) -> None:
    """Quantize `values` into `panels` (n_panels, n_pairs, LANES), and write each row's scale.

    `uniforms` (n_rows, 2) are uniform in [0, 1). `quantized` is an int16 buffer for one row, and
    `pairs` is its int32 view.
    """
    for row in range(len(values)):
        squares = fourth_powers = 0.0
        for column in range(values.shape[1]):
            square = values[row, column] * values[row, column]
            squares += square
            fourth_powers += square * square
        # This bounds the largest absolute value, and unlike a maximum it vectorizes.
        max_bound = np.sqrt(np.sqrt(fourth_powers))
        scales[row] = max(np.sqrt(squares) / _MAX_ROW_NORM, max_bound / _MAX_INT16, 1e-60)
        scales[row] *= 1 + _MAX_SCALE_JITTER * uniforms[row, 0]
        factor, dither = 1 / scales[row], uniforms[row, 1] - 0.5
        for column in range(values.shape[1]):
            value = values[row, column] * factor
            value += dither if abs(value) < _MAX_DITHERED_VALUE else 0.0
            quantized[column] = np.int32(np.rint(value))
        panel, lane = divmod(np.uintp(row), np.uintp(LANES))
        for pair in range(_TILE_PAIRS):
            panels[panel, pair, lane] = pairs[pair]


@kernel
def _accumulate_row_products(
    panels: IntArray, pairs: IntArray, scales: FloatArray, lower: FloatArray, start: int
) -> None:
    """Add to `lower` the products of _ROWS_PER_TASK rows from `start` with all rows to their end.

    `panels` (n_tiles * n_panels, n_pairs, LANES) has the flat view `pairs`. `scales` is
    (n_tiles, size).
    """
    n_tiles, size = scales.shape
    stop, panel_size = start + _ROWS_PER_TASK, _TILE_PAIRS * LANES
    # Prefetches the next tile during this one.
    prefetch_stride = 16 * _VECTORS_PER_TILE * LANES // _ROWS_PER_TASK + 1
    for column in range(0, stop, _VECTORS_PER_TILE * LANES):
        for tile in range(n_tiles):
            panel = (tile * size + column) // LANES
            prefetch_index = (
                (tile + 1) * size + column
                if tile + 1 < n_tiles
                else column + _VECTORS_PER_TILE * LANES
            )
            prefetch_offset = 4 * _TILE_PAIRS * prefetch_index
            for row in range(start, stop, 4):
                offset = (tile * size + row) // LANES * panel_size + row % LANES
                operands, prefetch_state = (
                    (pairs, offset, 1, LANES),
                    (pairs, prefetch_offset, prefetch_stride),
                )
                quads = multiply_four_rows(
                    operands, panels, panel, _TILE_PAIRS, _VECTORS_PER_TILE, prefetch_state
                )
                prefetch_offset += prefetch_stride * _TILE_PAIRS
                _accumulate_quad(lower, scales, tile, row, column, quads[0])
                _accumulate_quad(lower, scales, tile, row, column + LANES, quads[1])
                if _VECTORS_PER_TILE > 2:
                    _accumulate_quad(lower, scales, tile, row, column + 2 * LANES, quads[2])


@kernel(inner="inline")
def _accumulate_quad(
    lower: FloatArray,
    scales: FloatArray,
    tile: int,
    row: int,
    column: int,
    quad: tuple[Vector, ...],
) -> None:
    """Add the integer products `quad`, rescaled by `scales[tile]`, to four rows of `lower`.

    They cover LANES columns, and start at (`row`, `column`).
    """
    size = len(lower)
    column_scales = load(scales, tile * size + column)
    for integer_products in quad:
        offset, row_scale = row * size + column, splat(scales[np.uintp(tile), np.uintp(row)])
        store(
            lower,
            offset,
            fma(
                convert(integer_products, np.float64) * column_scales,
                row_scale,
                load(lower, offset),
            ),
        )
        row += 1
