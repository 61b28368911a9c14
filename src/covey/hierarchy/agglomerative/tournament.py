"""An array-based tournament tree that tracks the minimum of changing keys."""

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel


def allocate_tournament(n_keys: int) -> IntArray:
    """Allocate the tree. After `build_tournament`, element [0, 1] is the minimum key's index."""
    return np.zeros((2, n_keys), np.int64)


@kernel(inner=True)
def update_tournament(tournament: IntArray, keys: FloatArray, key_index: int) -> None:
    """Update the ancestors of `key_index` after its key changes. Ties go to the lower index."""
    node, heap = tournament.shape[1] + key_index, tournament.flat
    heap[node] = key_index
    while node > 1:
        sibling_index = heap[node ^ 1]
        if keys[sibling_index] < keys[key_index] or (
            keys[sibling_index] == keys[key_index] and sibling_index < key_index
        ):
            key_index = sibling_index
        node >>= 1
        heap[node] = key_index


@kernel
def build_tournament(tournament: IntArray, keys: FloatArray) -> None:
    """Fill the allocated `tournament` in place, so that [0, 1] indexes the minimum of `keys`."""
    for key_index in range(len(keys)):
        update_tournament(tournament, keys, key_index)
