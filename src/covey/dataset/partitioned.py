"""A partitioned dataset. Each partition is read as an `ArrayDataset`."""

from collections.abc import Callable
from copy import copy
from functools import partial
from operator import methodcaller
from typing import Any, Self
from zlib import crc32

import numpy as np
from scipy import sparse

from covey.dataset.array import ArrayDataset, Block, BlockStates, Dataset
from covey.dataset.partitions import Partitions
from covey.runtime.arrays import Array, IntArray

_CHECKSUM_ROW_COUNT = 256


class PartitionedDataset(Dataset):
    """A dataset on Dask or in a streamed file. `collect_outputs` returns a lazy array.

    Each of `blocks` is a Block whose values are any numeric array, or a CSR array. `dtype` is
    float32 or float64.
    """

    is_lazy = True

    def __init__(
        self, blocks: Partitions[Block], n_columns: int, dtype: Any, *, is_sparse: bool = False
    ) -> None:
        self.n_rows, self.n_columns = blocks.n_rows, n_columns
        self.dtype, self.is_sparse = np.dtype(dtype), is_sparse
        self.partitions = blocks.map(partial(_to_array_dataset, dtype=self.dtype), blocks.starts)

    def map_reduce_with_state[State, Params, Summary](
        self,
        step: Callable[[Block, State | None, Params], tuple[State, Summary]],
        params: Params,
        merge: Callable[[Summary, Summary], Summary],
        states: BlockStates | None = None,
    ) -> tuple[BlockStates, Summary]:
        return self.partitions.map_reduce_with_state(
            partial(_map_reduce_partition, step, params, merge), merge, states
        )

    def reduce[Summary](
        self, summarize: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return self.partitions.reduce(methodcaller("reduce", summarize, merge), merge)

    def collect_outputs[State](
        self,
        write_block: Callable[[Block, State | None, Array], None],
        dtype: Any,
        n_outputs: int | None = None,
        states: BlockStates | None = None,
    ) -> Any:
        """Return a lazy array that `write_block` fills per block. `states` is ignored."""
        # Ignoring `states` lets the result use no memory and outlive the workers that store them.
        outputs = self.partitions.map(
            methodcaller("collect_outputs", write_block, dtype, n_outputs)
        )
        return outputs.as_array(dtype, n_outputs)

    def take(self, indices: IntArray) -> Block:
        sorted_indices, inverse = np.unique(indices, return_inverse=True)
        if not len(sorted_indices):
            return concatenate_to_dataset([self.take(np.arange(1))]).take(inverse)
        return concatenate_to_dataset(
            self.partitions.take_rows(ArrayDataset.take, sorted_indices)
        ).take(inverse)

    def map(
        self,
        transform: Callable[[Block], Block],
        *,
        n_columns: int | None = None,
        dtype: Any = None,
    ) -> Self:
        transformed = copy(self)
        transformed.partitions = self.partitions.map(
            methodcaller("map", transform, n_columns=n_columns, dtype=dtype)
        )
        transformed.n_columns = self.n_columns if n_columns is None else n_columns
        transformed.dtype = self.dtype if dtype is None else np.dtype(dtype)
        return transformed

    def resize_blocks(self, work_per_row: int, *, work_per_element: float = 1) -> Self:
        resized = copy(self)
        resized.partitions = self.partitions.map(
            methodcaller("resize_blocks", work_per_row, work_per_element=work_per_element)
        )
        return resized


def _to_array_dataset(block: Block, start: int, dtype: np.dtype[Any]) -> ArrayDataset:
    return ArrayDataset(block.values, block.weights, block.targets, start=start, dtype=dtype)


def _map_reduce_partition(
    step: Any,
    params: Any,
    merge: Any,
    partition: ArrayDataset,
    previous: tuple[int, BlockStates] | None,
) -> tuple[tuple[int, BlockStates], Any]:
    """Run `step` on the blocks of `partition`, and return ((checksum, states), summary).

    The states in `previous` are reused only if its checksum matches the partition's.
    """
    # States are indexed by row, so they are dropped if the source has reordered its rows.
    checksum = _compute_checksum(partition.values)
    states = previous[1] if previous is not None and previous[0] == checksum else None
    states, summary = partition.map_reduce_with_state(step, params, merge, states)
    return (checksum, states), summary


def _compute_checksum(values: Any) -> int:
    """Checksum evenly spaced rows. Reading all of them would cost more than the states save."""
    rows = values[:: max(1, values.shape[0] // _CHECKSUM_ROW_COUNT)]
    arrays = (rows.data, rows.indices, rows.indptr) if sparse.issparse(rows) else (rows,)
    return crc32(b"".join(array.tobytes() for array in arrays))


def concatenate_to_dataset(blocks: list[Block]) -> ArrayDataset:
    """Return an in-memory dataset of the stacked values, weights and targets of `blocks`."""
    values, weights, targets, _ = zip(*blocks, strict=True)
    return ArrayDataset(
        sparse.vstack(values, "csr") if sparse.issparse(values[0]) else np.concatenate(values),
        None if weights[0] is None else np.concatenate(weights),
        None if targets[0] is None else np.concatenate(targets),
    )
