"""The min-plus (tropical) matrix product, tiled like GEMM."""

from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import FloatArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, load, minimum, splat, store_partial

_BLOCK_DEPTH = 128  # This many vectors of the right factor stay in the L1 cache.


class StridedSubmatrix(NamedTuple):
    """A submatrix of a flat array, which must end with LANES elements of padding."""

    values: FloatArray
    start: int
    stride: int


@kernel(inner=True)
def multiply_min_plus(
    left: StridedSubmatrix,
    right: StridedSubmatrix,
    out: StridedSubmatrix,
    n_rows: int,
    depth: int,
    width: int,
) -> None:
    """Set out[i, j] to the minimum over k of left[i, k] + right[k, j]."""
    for depth_start in range(0, depth, _BLOCK_DEPTH):
        for column in range(0, width, LANES):
            for row in range(0, n_rows, 4):
                # Indices past the end repeat the last row.
                r0, r1 = row, min(row + 1, n_rows - 1)
                r2, r3 = min(row + 2, n_rows - 1), min(row + 3, n_rows - 1)
                m0 = m1 = m2 = m3 = splat(np.inf)
                for k in range(depth_start, min(depth_start + _BLOCK_DEPTH, depth)):
                    b, offset = (
                        load(right.values, right.start + k * right.stride + column),
                        left.start + k,
                    )
                    m0 = minimum(m0, splat(left.values[np.uintp(offset + r0 * left.stride)]) + b)
                    m1 = minimum(m1, splat(left.values[np.uintp(offset + r1 * left.stride)]) + b)
                    m2 = minimum(m2, splat(left.values[np.uintp(offset + r2 * left.stride)]) + b)
                    m3 = minimum(m3, splat(left.values[np.uintp(offset + r3 * left.stride)]) + b)
                for output_row in range(row, min(row + 4, n_rows)):
                    offset = out.start + output_row * out.stride + column
                    if depth_start:
                        m0 = minimum(m0, load(out.values, offset))
                    store_partial(out.values, offset, m0, width - column)
                    m0, m1, m2 = m1, m2, m3
