"""Datasets as blocks of rows, so that algorithms are independent of where the data is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from covey.runtime.arrays import Array, FloatArray, IntArray, as_read_only
from covey.runtime.threads import parallel_map, parallel_reduce

type Matrix = FloatArray | sparse.csr_array
# One state per block. Only the Dataset that created them can read them.
type BlockStates = Sequence[Any]

_MAX_BLOCK_ELEMENTS = 1 << 21
_MAX_BLOCK_ROWS = 1 << 16
# Dispatching a block to another thread costs as much as this many multiply-adds.
_MIN_BLOCK_WORK = 1 << 17
_TARGET_BLOCK_COUNT = 8


def to_dense(values: Matrix) -> FloatArray:
    return values if isinstance(values, np.ndarray) else values.toarray()


class Block(NamedTuple):
    """Consecutive rows of a dataset. Every array is read-only."""

    values: Matrix  # (n_rows, n_columns): C-ordered float32 or float64, or a CSR array
    weights: FloatArray | None = None  # (n_rows,) float64; None means all ones
    targets: IntArray | None = None  # (n_rows,) class codes, for supervised methods
    start: int = 0  # index of the first row in the dataset

    @property
    def row_slice(self) -> slice:
        return slice(self.start, self.start + self.values.shape[0])


class Dataset(ABC):
    """A source of blocks.

    Block edges depend only on the data, and summaries merge in block order, so results are bitwise
    identical for any number of threads. Functions that are passed in may run in another process:
    they must be pure, and can be pickled if they are module-level or partials.
    """

    n_rows: int
    n_columns: int
    dtype: np.dtype[Any]  # of a block's values
    is_sparse: bool
    is_lazy = False  # If True, a pass costs a round trip to workers or rereads a file.

    @abstractmethod
    def map_reduce_with_state[State, Params, Summary](
        self,
        step: Callable[[Block, State | None, Params], tuple[State, Summary]],
        params: Params,
        merge: Callable[[Summary, Summary], Summary],
        states: BlockStates | None = None,
    ) -> tuple[BlockStates, Summary]:
        """Call `step(block, state, params)` on each block. Return the states and merged summary.

        A state is only a cache: `step` must accept None at any time, and may mutate its state,
        which invalidates the old `states`. A summary is its block's total, never a delta since the
        last pass, and must not alias the state. `merge` may reuse its first argument.
        """

    @abstractmethod
    def collect_outputs[State](
        self,
        write_block: Callable[[Block, State | None, Array], None],
        dtype: Any,
        n_outputs: int | None = None,
        states: BlockStates | None = None,
    ) -> Any:
        """Return (n_rows,) or (n_rows, n_outputs), written by `write_block(block, state, out)`."""

    @abstractmethod
    def take(self, indices: IntArray) -> Block:
        """Return the rows at `indices` in memory, in that order."""

    @abstractmethod
    def map(
        self,
        transform: Callable[[Block], Block],
        *,
        n_columns: int | None = None,
        dtype: Any = None,
    ) -> Dataset:
        """Return a view that applies `transform` to each block when it is read.

        `transform` must treat rows independently, and must not rely on `Block.start`.
        """

    def take_all(self) -> Block:
        """Return all rows in memory, without copying an array that kernels can read directly."""
        return self.take(np.arange(self.n_rows))

    def resize_blocks(self, work_per_row: int, *, work_per_element: float = 1) -> Self:
        """Return a view with blocks sized for a pass of `work_per_row` multiply-adds per row.

        The work is at least `work_per_element` for each element read.
        """
        return self

    def allow_column_major(self) -> Self:
        """Return a view whose blocks may have contiguous columns instead of contiguous rows."""
        return self

    def reduce[Summary](
        self, summarize: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """Return the merged `summarize(block)` of all blocks, in one stateless pass."""
        return self.map_reduce_with_state(_run_stateless_step, summarize, merge)[1]


def _run_stateless_step[Summary](
    block: Block, _: None, summarize: Callable[[Block], Summary]
) -> tuple[None, Summary]:
    return None, summarize(block)


def compute_block_edges(n_rows: int, elements_per_row: int, work_per_row: int = 0) -> list[int]:
    """Return block boundaries: enough blocks for the threads, each amortizing its dispatch."""
    elements_per_row = max(elements_per_row, 1)
    max_rows = max(1, min(_MAX_BLOCK_ROWS, _MAX_BLOCK_ELEMENTS // elements_per_row))
    max_blocks_by_work = n_rows * (work_per_row or elements_per_row) // _MIN_BLOCK_WORK
    n_blocks = max(1, -(-n_rows // max_rows), min(max_blocks_by_work, _TARGET_BLOCK_COUNT, n_rows))
    if 1 < n_blocks < n_rows:
        n_blocks += n_blocks % 2  # Core counts are even, so an odd block would leave some idle.
    return [n_rows * block // n_blocks for block in range(n_blocks + 1)]


def get_working_dtype(dtype: Any) -> np.dtype[Any]:
    """Return float32 if it represents every value of `dtype` exactly, and otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


class ArrayDataset(Dataset):
    """A dataset backed by an array, a memory map or a CSR matrix, processed on covey's threads.

    Values of another order or dtype are converted one block at a time. `edges` fixes the block
    boundaries. For a partition of a larger dataset, `start` is the index of its first row, and
    `dtype` is common to all partitions.
    """

    def __init__(
        self,
        values: Any,
        weights: FloatArray | None = None,
        targets: IntArray | None = None,
        *,
        edges: Sequence[int] | None = None,
        start: int = 0,
        dtype: Any = None,
    ) -> None:
        self.n_rows, self.n_columns = values.shape
        self.dtype = self._read_dtype = get_working_dtype(values.dtype if dtype is None else dtype)
        self._start = start
        self.is_sparse = sparse.issparse(values)
        self.values = values if self.is_sparse else as_read_only(values)
        self.weights = None if weights is None else as_read_only(weights)
        self.targets = None if targets is None else as_read_only(targets)
        self.elements_per_row = (
            values.nnz // max(self.n_rows, 1) if self.is_sparse else self.n_columns
        )
        self._explicit_edges = edges
        self._edges = edges or compute_block_edges(self.n_rows, self.elements_per_row)
        self._transforms: tuple[Callable[[Block], Block], ...] = ()
        self._allows_column_major = False
        self._block_cache: dict[int, Block] | None = None

    @property
    def n_blocks(self) -> int:
        return len(self._edges) - 1

    @property
    def is_converted(self) -> bool:
        """Whether a block is a copy, made whenever it is read."""
        is_in_order = self.is_sparse or self.values.flags.c_contiguous
        return bool(self._transforms) or not (is_in_order and self.values.dtype == self._read_dtype)

    def map_reduce_with_state[State, Params, Summary](
        self,
        step: Callable[[Block, State | None, Params], tuple[State, Summary]],
        params: Params,
        merge: Callable[[Summary, Summary], Summary],
        states: BlockStates | None = None,
    ) -> tuple[BlockStates, Summary]:
        blocks = range(self.n_blocks)
        new_states: list[Any] = [None] * len(blocks)

        def process_block(index: int) -> Summary:
            state = states[index] if states else None
            new_states[index], summary = step(self._read_block(index), state, params)
            return summary

        return new_states, parallel_reduce(process_block, blocks, merge)

    def collect_outputs[State](
        self,
        write_block: Callable[[Block, State | None, Array], None],
        dtype: Any,
        n_outputs: int | None = None,
        states: BlockStates | None = None,
    ) -> Array:
        out = np.empty(self.n_rows if n_outputs is None else (self.n_rows, n_outputs), dtype)

        def process_block(index: int) -> None:
            start, stop = self._edges[index : index + 2]
            write_block(self._read_block(index), states[index] if states else None, out[start:stop])

        parallel_map(process_block, range(self.n_blocks))
        return out

    def take(self, indices: IntArray) -> Block:
        values = self.values
        # `take` is much faster than indexing on narrow rows, but copies all of any other layout.
        if self.is_sparse or not _is_contiguous_and_aligned(values):
            return self._build_block(values[indices], indices, start=0)
        return self._build_block(values.take(indices, axis=0), indices, start=0)

    def take_all(self) -> Block:
        return self._read_row_range(0, self.n_rows, block_start=0)

    def map(
        self,
        transform: Callable[[Block], Block],
        *,
        n_columns: int | None = None,
        dtype: Any = None,
    ) -> Self:
        transformed = self._copy_without_cache()
        transformed._transforms = (*self._transforms, transform)
        transformed.n_columns = self.n_columns if n_columns is None else n_columns
        transformed.dtype = self.dtype if dtype is None else np.dtype(dtype)
        return transformed

    def resize_blocks(self, work_per_row: int, *, work_per_element: float = 1) -> Self:
        resized, work = (
            self._copy_without_cache(),
            max(work_per_row, int(work_per_element * self.elements_per_row), 1),
        )
        resized._edges = self._explicit_edges or compute_block_edges(
            self.n_rows, self.elements_per_row, work
        )
        return resized

    def cache_blocks(self) -> Self:
        """Return a view that converts and transforms each block once, and then keeps it."""
        cached = copy(self)
        cached._block_cache = {}
        return cached

    def allow_column_major(self) -> Self:
        dataset = self._copy_without_cache()
        dataset._allows_column_major = True
        return dataset

    def _copy_without_cache(self) -> Self:
        dataset = copy(self)
        dataset._block_cache = None
        return dataset

    def _read_block(self, index: int) -> Block:
        """Return block `index`, from the block cache or storing it there if that is enabled."""
        if self._block_cache and index in self._block_cache:
            return self._block_cache[index]
        start, stop = self._edges[index : index + 2]
        block = self._read_row_range(start, stop, self._start + start)
        if self._block_cache is not None:
            self._block_cache[index] = block
        return block

    def _read_row_range(self, start: int, stop: int, block_start: int) -> Block:
        """Return rows `start:stop` as a converted, transformed block with start `block_start`."""
        values = (
            _slice_csr_rows(self.values, start, stop) if self.is_sparse else self.values[start:stop]
        )
        return self._build_block(values, slice(start, stop), block_start)

    def _build_block(self, values: Any, row_indices: slice | IntArray, start: int) -> Block:
        """Convert `values` for the kernels, attach weights and targets, and apply transforms."""
        dtype = self._read_dtype
        if self.is_sparse:
            values.data = _as_read_only_contiguous(values.data, dtype)
            values.indices, values.indptr = (
                _as_read_only_contiguous(values.indices),
                _as_read_only_contiguous(values.indptr),
            )
        elif self._allows_column_major and not self._transforms and _has_contiguous_columns(values):
            values = as_read_only(values.astype(dtype, copy=False))
        else:
            values = _as_read_only_contiguous(values, dtype)
        block = Block(
            values,
            None if self.weights is None else _as_read_only_contiguous(self.weights[row_indices]),
            None if self.targets is None else _as_read_only_contiguous(self.targets[row_indices]),
            start,
        )
        for transform in self._transforms:
            block = transform(block)
        return block


def _as_read_only_contiguous(array: Array, dtype: Any = None) -> Array:
    array = np.ascontiguousarray(array, dtype)
    return as_read_only(array) if array.flags.writeable else array


def _is_contiguous_and_aligned(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def _has_contiguous_columns(array: Array) -> bool:
    return array.strides[0] == array.itemsize and array.flags.aligned


def _slice_csr_rows(matrix: Any, start: int, stop: int) -> Any:
    """Slice rows without the copy that SciPy's own slicing and constructor make."""
    first, last = matrix.indptr[start], matrix.indptr[stop]
    view = sparse.csr_array((stop - start, matrix.shape[1]), dtype=matrix.dtype)
    view.data, view.indices = matrix.data[first:last], matrix.indices[first:last]
    view.indptr = matrix.indptr[start : stop + 1] - first
    return view
