"""A buffer pool for summing many large arrays with few allocations."""

from collections import deque
from typing import Any

import numpy as np

from covey.runtime.arrays import FloatArray, allocate_aligned_zeros


class BufferPool:
    """Reuses arrays once they are summed, since first touching memory can cost more than filling.

    A scheduler may use a summary twice, so nothing is reused if `is_lazy`.
    """

    def __init__(self, *, is_lazy: bool = False) -> None:
        self._free_buffers: deque[FloatArray] = deque(maxlen=0 if is_lazy else 4)

    def acquire_zeros(self, shape: tuple[int, ...], dtype: Any) -> FloatArray:
        """Return aligned zeros. Every call must use the same `shape` and `dtype`."""
        try:
            (buffer := self._free_buffers.pop()).fill(0)
        except IndexError:
            return allocate_aligned_zeros(shape, dtype)
        return buffer

    def add_and_release(self, total: FloatArray, addend: FloatArray) -> FloatArray:
        """Add `addend` to `total` in place, and return `addend` to the pool."""
        np.add(total, addend, out=total)
        self._free_buffers.append(addend)
        return total
