"""An order of a matrix's rows and columns that depends on its values alone.

The key of a row or column is the sum of its elements' hashes. The sum wraps around in uint64, so it
is exact in any order. Sorting by key gives the same matrix for every permutation of the input.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.slices import split_rows
from covey.runtime.threads import parallel_map, parallel_reduce

type Hashes = NDArray[np.uint64]
type ArrayOrCsr = Array | sparse.csr_array

_BLOCK_ELEMENT_COUNT = 1 << 16
# Elements are binned before hashing, so that rounding error in a scaled column changes no key.
# The count is fractional so that evenly spaced values do not fall on bin edges.
_BIN_COUNT = 40503.61803
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # SplitMix64's


class CanonicalOrder(NamedTuple):
    """`X[rows][:, columns]` is the canonical form of X."""

    rows: IntArray
    columns: IntArray


class _Keys(NamedTuple):
    rows: Hashes
    columns: Hashes


def find_canonical_order(values: ArrayOrCsr, weights: FloatArray | None = None) -> CanonicalOrder:
    """Return the canonical order of `values`. `weights` break ties between equal rows."""
    sum_binned = partial(_sum_hashes, values, _find_bins(values))
    sum_exact = partial(_sum_hashes, values, None)
    row_keys, column_keys = sum_binned()
    if _has_ties(column_keys):
        # Columns with the same histogram differ in which rows hold which values.
        row_keys = sum_binned(column_seeds=column_keys).rows
        row_seeds = row_keys
        if weights is not None:
            row_seeds = row_keys + np.unique(weights, return_inverse=True)[1].astype(np.uint64)
        column_keys = sum_binned(row_seeds=row_seeds).columns
    columns = _sort_keys(column_keys, lambda: [sum_exact(row_seeds=row_keys).columns])

    column_seeds = _hash_floats(np.argsort(columns).astype(np.float64))
    if _has_ties(row_keys):
        row_keys = sum_binned(column_seeds=column_seeds).rows

    def get_tie_breakers() -> list[Array]:
        return [sum_exact(column_seeds=column_seeds).rows, *([] if weights is None else [weights])]

    return CanonicalOrder(_sort_keys(row_keys, get_tie_breakers), columns)


def find_pairwise_order(
    read_rows: Callable[[slice], FloatArray], row_count: int, weights: FloatArray | None = None
) -> IntArray:
    """Return the canonical row order of a symmetric matrix that `read_rows` reads in blocks."""
    blocks = split_rows(row_count, row_count, _BLOCK_ELEMENT_COUNT)

    def sum_rows(seeds: Hashes | None) -> Hashes:
        """Return for each row the sum of its elements' hashes, with one seed per column."""
        return np.concatenate(
            parallel_map(lambda block: _hash_floats(read_rows(block), seeds).sum(axis=1), blocks)
        )

    keys = sum_rows(None if weights is None else _hash_floats(weights))
    return _sort_keys(keys, lambda: [sum_rows(keys), *([] if weights is None else [weights])])


def reorder_matrix(values: ArrayOrCsr, order: CanonicalOrder) -> ArrayOrCsr:
    """Return a copy of `values` in `order`, with no second full-size temporary."""
    if not isinstance(values, np.ndarray):
        return values[order.rows][:, order.columns].sorted_indices()
    reordered = np.empty(values.shape, values.dtype)

    def fill_block(block: slice) -> None:
        values[order.rows[block]].take(order.columns, 1, reordered[block], "clip")

    parallel_map(fill_block, split_rows(len(values), values.shape[1], _BLOCK_ELEMENT_COUNT))
    return reordered


def _has_ties(keys: Hashes) -> bool:
    sorted_keys = np.sort(keys)
    return bool((sorted_keys[1:] == sorted_keys[:-1]).any())


def _sort_keys(keys: Hashes, get_tie_breakers: Callable[[], list[Array]]) -> IntArray:
    """Return the indices that sort `keys`, calling `get_tie_breakers` only if some are equal."""
    if _has_ties(keys):
        return np.lexsort([*reversed(get_tie_breakers()), keys])
    return np.argsort(keys)


@np.errstate(all="ignore")
def _find_bins(values: ArrayOrCsr) -> FloatArray:
    """Return each column's minimum and its bins per unit, as shape (2, n_columns)."""
    if isinstance(values, np.ndarray):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    else:
        low, high = values.min(axis=0).toarray(), values.max(axis=0).toarray()
    low, high = low.astype(np.float64), high.astype(np.float64)
    return np.array([low, np.where(high > low, _BIN_COUNT / (high - low), 0)])


def _sum_hashes(
    values: ArrayOrCsr,
    bins: FloatArray | None,
    row_seeds: Hashes | None = None,
    column_seeds: Hashes | None = None,
) -> _Keys:
    """Sum the elements' hashes along both axes. Pass at most one of the two seed arrays."""
    row_keys, column_keys = (np.zeros(length, np.uint64) for length in values.shape)

    @np.errstate(all="ignore")
    def hash_elements(
        elements: Array, rows: IntArray | tuple[slice, None], columns: IntArray | slice
    ) -> Hashes:
        """Return the seeded hash of each of `elements`, binned first if there are `bins`."""
        if bins is not None:
            elements = np.rint((elements - bins[0, columns]) * bins[1, columns])
        if row_seeds is not None:
            return _hash_floats(elements, row_seeds[rows])
        return _hash_floats(elements, None if column_seeds is None else column_seeds[columns])

    if not isinstance(values, np.ndarray):
        rows, columns, elements = sparse.find(values)
        hashes = hash_elements(elements, rows, columns)
        np.add.at(row_keys, rows, hashes)
        np.add.at(column_keys, columns, hashes)
        return _Keys(row_keys, column_keys)

    def sum_block(block: slice) -> Hashes:
        """Write the row keys of `block`, and return its contribution to the column keys."""
        hashes = hash_elements(values[block], (block, None), slice(None))
        row_keys[block] = np.einsum("ij->i", hashes)
        return np.einsum("ij->j", hashes)

    return _Keys(
        row_keys,
        parallel_reduce(
            sum_block, split_rows(len(values), values.shape[1], _BLOCK_ELEMENT_COUNT), np.add
        ),
    )


def _hash_floats(elements: Array, seeds: Hashes | None = None) -> Hashes:
    """Hash each element as float64. All NaNs hash alike, as do 0.0 and -0.0."""
    hashes = np.fmax(np.add(elements, 0.0, dtype=np.float64), -np.inf).view(np.uint64)
    if seeds is not None:
        hashes += seeds
    for multiplier in _MULTIPLIERS:
        hashes ^= hashes >> 31
        hashes *= multiplier
    hashes ^= hashes >> 31
    return hashes
