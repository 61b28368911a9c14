"""Array type aliases, read-only views and aligned allocation."""

import math
from collections.abc import Callable
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

CACHE_LINE_BYTES = 64


def as_read_only(array: Array) -> Array:
    """Return a read-only view of `array`.

    Numba compiles a kernel separately for writable and read-only arrays, so every array that may
    come from a user is passed to kernels through this function.
    """
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


NO_WEIGHTS = as_read_only(np.empty(0))  # Kernels treat empty weights as all 1.


def allocate_aligned(*shape: int, dtype: Any = np.float64) -> Array:
    """Return an uninitialized array aligned to a cache line: a load across two costs double."""
    return _allocate_aligned_with(np.empty, shape, dtype)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    return _allocate_aligned_with(np.zeros, shape, dtype)


def _allocate_aligned_with(
    allocate: Callable[..., Array], shape: tuple[int, ...], dtype: Any
) -> Array:
    """Return a cache-line-aligned view of `shape` into a larger buffer from `allocate`."""
    size = math.prod(shape)
    buffer = allocate(size + CACHE_LINE_BYTES, dtype)
    start = -addressof(c_char.from_buffer(buffer.data)) % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(shape)
