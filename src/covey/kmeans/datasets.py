"""In-memory datasets that minimize the per-pass overhead of a fit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from covey.dataset.array import ArrayDataset, Block, BlockStates, Dataset
from covey.kmeans.plan import estimate_work_per_row, should_use_single_block
from covey.runtime.arrays import Array


class SingleBlockDataset(ArrayDataset):
    """A small dataset that is processed as one block, without threads."""

    def __init__(self, block: Block) -> None:
        super().__init__(block.values, block.weights, edges=[0, block.values.shape[0]])
        self._block_cache = {}

    @property
    def full_block(self) -> Block:
        return self._read_block(0)

    def map_reduce_with_state[State, Params, Summary](
        self,
        step: Callable[[Block, State | None, Params], tuple[State, Summary]],
        params: Params,
        merge: Callable[[Summary, Summary], Summary],
        states: BlockStates | None = None,
    ) -> tuple[BlockStates, Summary]:
        state, summary = step(self.full_block, states[0] if states else None, params)
        return (state,), summary

    def collect_outputs[State](
        self,
        write_block: Callable[[Block, State | None, Array], None],
        dtype: DTypeLike,
        n_outputs: int | None = None,
        states: BlockStates | None = None,
    ) -> Array:
        out = np.empty(self.n_rows if n_outputs is None else (self.n_rows, n_outputs), dtype)
        write_block(self.full_block, states[0] if states else None, out)
        return out


def create_in_memory_dataset(block: Block, n_clusters: int) -> ArrayDataset:
    """Return the rows of `block`, split into blocks only if threads would speed up a pass."""
    single = SingleBlockDataset(block)
    # Each block has its own cluster sums, which for wide sparse data are larger than its entries.
    is_very_sparse = single.is_sparse and block.values.size < 4 * n_clusters * single.n_columns
    if is_very_sparse or should_use_single_block(single, n_clusters):
        return single
    dataset = ArrayDataset(block.values, block.weights)
    return resize_blocks_for_lloyd(dataset, n_clusters).cache_blocks()


def resize_blocks_for_lloyd[DatasetType: Dataset](
    dataset: DatasetType, n_clusters: int
) -> DatasetType:
    """Return `dataset` in blocks sized for a vectorized search of `n_clusters` centers."""
    return dataset.resize_blocks(estimate_work_per_row(dataset, n_clusters) // 16)
