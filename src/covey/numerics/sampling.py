"""Random variates for row samples that do not depend on how the rows are partitioned."""

from collections.abc import Sequence

import numpy as np

from covey.runtime.arrays import FloatArray


def draw_row_uniforms(seed: int | Sequence[int], start: int, n_rows: int) -> FloatArray:
    """Return a variate in [0, 1) for each of `n_rows` rows from index `start`.

    A row's variate depends only on `seed` and its index, since PCG64 takes one step per float64.
    """
    return np.random.Generator(np.random.PCG64(seed).advance(start)).random(n_rows)
