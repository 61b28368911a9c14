"""Momentum for Lloyd's algorithm.

Where clusters overlap, centers drift slowly for dozens of iterations. This is Polyak's heavy-ball
method, with a restart for any center that reverses direction (O'Donoghue and Candès, 2015).
"""

import numpy as np

from covey.runtime.arrays import FloatArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, fma, load_partial, splat, store_partial, sum_lanes

MOMENTUM = 0.5


@kernel
def apply_momentum(
    momentum: float,
    old_centers: FloatArray,
    new_centers: FloatArray,
    velocity: FloatArray,
    center_shifts: FloatArray,
) -> None:
    """Add `momentum * velocity` to `new_centers`, and update `velocity` and `center_shifts`."""
    n_clusters, n_columns = old_centers.shape
    for cluster in range(n_clusters):
        start, end = cluster * n_columns, (cluster + 1) * n_columns
        alignment = sum_of_squares = splat(0.0)
        for offset in range(start, end, LANES):
            step = load_partial(new_centers, offset, end - offset) - load_partial(
                old_centers, offset, end - offset
            )
            alignment = fma(step, load_partial(velocity, offset, end - offset), alignment)
        factor = splat(momentum if sum_lanes(alignment) > 0 else 0.0)
        for offset in range(start, end, LANES):
            count = end - offset
            position = fma(
                factor,
                load_partial(velocity, offset, count),
                load_partial(new_centers, offset, count),
            )
            displacement = position - load_partial(old_centers, offset, count)
            store_partial(new_centers, offset, position, count)
            store_partial(velocity, offset, displacement, count)
            sum_of_squares = fma(displacement, displacement, sum_of_squares)
        center_shifts[cluster] = np.sqrt(sum_lanes(sum_of_squares))
