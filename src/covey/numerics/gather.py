"""Reorder the rows of long arrays in parallel."""

import math

import numpy as np

from covey.runtime.arrays import Array, IntArray
from covey.runtime.slices import split_rows
from covey.runtime.threads import parallel_map

_ELEMENTS_PER_TASK = 1 << 17


def take_rows(array: Array, row_indices: IntArray) -> Array:
    """Return `array[row_indices]`, in parallel to hide memory latency. Indices must be in range."""
    out = np.empty((len(row_indices), *array.shape[1:]), array.dtype)
    row_slices = split_rows(len(out), math.prod(array.shape[1:]), _ELEMENTS_PER_TASK)
    parallel_map(
        lambda row_slice: array.take(row_indices[row_slice], 0, out[row_slice], "clip"), row_slices
    )
    return out
