"""Deduplicate rows by hashing, in one pass and in order of first appearance."""

from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import Array, FloatArray, IntArray, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import prefetch_byte
from covey.runtime.slices import split_rows

_ELEMENTS_PER_CALL = 1 << 24
_PREFETCH_DISTANCE = 24
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_HALF_WORD_BITS = np.uint64(32)


class UniqueRows(NamedTuple):
    """`X[first_indices]` contains each unique row once, and `X[first_indices][inverse]` is X."""

    first_indices: IntArray  # (n_unique,), ascending
    inverse: IntArray  # (n_rows,)

    def sum_weights(self, weights: FloatArray | None = None) -> FloatArray:
        """Return each unique row's total weight, or its count, as float64."""
        return np.bincount(self.inverse, weights).astype(np.float64, copy=False)


class DeduplicatedRows(NamedTuple):
    values: FloatArray  # the distinct rows
    weights: FloatArray
    inverse: IntArray  # each row's index into `values`


def deduplicate_rows(values: FloatArray, weights: FloatArray | None) -> DeduplicatedRows:
    """Return the unique rows of `values`, each with the total weight of its duplicates."""
    unique = find_unique_rows(values)
    if len(unique.first_indices) < len(values):
        values = values[unique.first_indices]
    return DeduplicatedRows(values, unique.sum_weights(weights), unique.inverse)


def find_unique_rows(X: Array) -> UniqueRows:
    """Find the unique rows of a 2-D numeric array. NaN equals NaN, and -0.0 equals 0.0."""
    values = as_read_only(np.ascontiguousarray(X, np.float32 if X.dtype == np.float16 else None))
    n_rows, n_columns = values.shape
    first_indices, inverse = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    hash_table = np.zeros(1 << (n_rows + n_rows // 2).bit_length(), np.uint64)
    n_unique = 0
    for rows in split_rows(n_rows, n_columns, _ELEMENTS_PER_CALL):
        n_unique = _insert_rows(
            values, rows.start, rows.stop, hash_table, first_indices, inverse, n_unique
        )
    return UniqueRows(first_indices[:n_unique], inverse)


@kernel
def _insert_rows(
    values: Array,
    start: int,
    stop: int,
    hash_table: IntArray,
    first_indices: IntArray,
    inverse: IntArray,
    n_unique: int,
) -> int:
    """Insert rows `start` to `stop` into `hash_table`, and return the updated `n_unique`.

    Writes `first_indices` and `inverse`. An entry of the open-addressed table stores 32 bits of a
    row's hash above its unique index plus one, so a collision seldom has to read the row.
    """
    # Hashing first lets the second loop prefetch its slots.
    for row in range(start, stop):
        row_hash = _HASH_MULTIPLIER
        for column in range(values.shape[1]):
            value = np.float64(values[row, column]) + 0.0
            bits = np.float64(value).view(np.uint64) if value == value else _HASH_MULTIPLIER
            row_hash = (row_hash ^ bits ^ (bits >> _HALF_WORD_BITS)) * _HASH_MULTIPLIER
            row_hash ^= row_hash >> _HALF_WORD_BITS
        inverse[row] = np.int64((row_hash * _HASH_MULTIPLIER) >> _HALF_WORD_BITS)

    slot_mask = len(hash_table) - 1
    for row in range(start, stop):
        prefetch_byte(
            hash_table, 8 * (inverse[min(row + _PREFETCH_DISTANCE, stop - 1)] & slot_mask)
        )
        hash_tag = np.uint64(inverse[row]) << _HALF_WORD_BITS
        slot = inverse[row] & slot_mask
        while True:
            if hash_table[slot] == 0:
                inverse[row] = n_unique
                first_indices[n_unique] = row
                n_unique += 1
                hash_table[slot] = hash_tag | np.uint64(n_unique)
                break
            if (hash_table[slot] ^ hash_tag) >> _HALF_WORD_BITS == 0:
                unique_index = np.int64(hash_table[slot] ^ hash_tag) - 1
                is_equal = True
                for column in range(values.shape[1]):
                    left, right = values[row, column], values[first_indices[unique_index], column]
                    is_equal &= (left == right) | ((left != left) & (right != right))
                if is_equal:
                    inverse[row] = unique_index
                    break
            slot = (slot + 1) & slot_mask
    return n_unique
