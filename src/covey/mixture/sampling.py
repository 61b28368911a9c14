"""Samples for the EM search, which do not depend on how the rows are stored or partitioned."""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.dataset.partitioned import concatenate_to_dataset
from covey.numerics.sampling import draw_row_uniforms
from covey.numerics.unique import deduplicate_rows
from covey.runtime.arrays import IntArray

SAMPLE_ROWS = 4000
_SAMPLE_ROWS_PER_CLASS = 400
_SAMPLE_GROWTH = 8
_MAX_SAMPLE_ELEMENTS = 1 << 23


class MixtureSample(NamedTuple):
    dataset: Dataset  # deduplicated, if it is in memory
    n_drawn: int
    total_weight: float


class MixtureStages(NamedTuple):
    samples: list[MixtureSample]  # of ascending size; the last is the full data
    unique_rows: Dataset  # deduplicated only if the data is in memory
    inverse: IntArray | None  # each row's index into `unique_rows`, if deduplicated

    @property
    def first_sample(self) -> ArrayDataset:
        assert isinstance(self.samples[0].dataset, ArrayDataset)
        return self.samples[0].dataset

    def check_class_count(self, name: str, n_classes: int) -> None:
        """Raise ValueError if the parameter `name` asks for more classes than distinct rows."""
        if len(self.samples) == 1 and n_classes > self.first_sample.n_rows:
            raise ValueError(
                f"{name}={n_classes}, but X has only {self.first_sample.n_rows} distinct rows. "
                f"Decrease {name}."
            )


def build_stages(
    dataset: Dataset,
    n_positive_weight: int,
    total_weight: float | None,
    first_size: int,
    rng: np.random.Generator,
) -> MixtureStages:
    """Deduplicate `dataset`, and draw nested samples if it has over 2 * `first_size` unique rows.

    If `total_weight` is None, it is computed when needed.
    """
    unique_rows, inverse, may_be_small = dataset, None, True
    if isinstance(dataset, ArrayDataset):
        values, weights, inverse = deduplicate_rows(dataset.values, dataset.weights)
        unique_rows = ArrayDataset(values, weights)
        may_be_small = bool(np.count_nonzero(weights) <= 2 * first_size)
    if may_be_small and (rows := collect_unique_rows(unique_rows, 2 * first_size)) is not None:
        samples = [MixtureSample(rows, rows.n_rows, rows.reduce(_sum_block_weights, add))]
    else:
        total_weight = total_weight or dataset.reduce(_sum_block_weights, add)
        seed = int(rng.integers(1 << 62))
        samples = draw_nested_samples(dataset, n_positive_weight, total_weight, first_size, seed)
        samples.append(MixtureSample(unique_rows, n_positive_weight, total_weight))
    return MixtureStages(samples, unique_rows, inverse)


def _sum_block_weights(block: Block) -> float:
    return float(len(block.values) if block.weights is None else block.weights.sum())


def get_first_sample_size(n_classes: int, min_rows_per_class: int = 0) -> int:
    """Return the row count of the smallest EM sample, which grows with `n_classes`."""
    return max(SAMPLE_ROWS, max(_SAMPLE_ROWS_PER_CLASS, min_rows_per_class) * n_classes)


def collect_unique_rows(dataset: Dataset, max_rows: int) -> ArrayDataset | None:
    """Return the unique rows of positive weight, or None if there are more than `max_rows`.

    They are sorted, so that the fit ignores row order and weights equal repeated rows.
    """
    unique = dataset.reduce(
        partial(_find_block_unique_rows, max_rows), partial(_merge_unique_rows, max_rows)
    )
    if unique is None:
        return None
    assert unique.weights is not None
    order = np.lexsort(unique.values.T)
    return ArrayDataset(unique.values[order], unique.weights[order])


def _find_block_unique_rows(max_rows: int, block: Block) -> Block | None:
    """Return the unique rows of positive weight with summed weights; None above `max_rows`."""
    values, weights, _ = deduplicate_rows(block.values, block.weights)
    has_weight = weights > 0
    return (
        Block(values[has_weight], weights[has_weight])
        if np.count_nonzero(has_weight) <= max_rows
        else None
    )


def _merge_unique_rows(max_rows: int, left: Block | None, right: Block | None) -> Block | None:
    """Return the unique rows of both blocks; None if either is None or above `max_rows`."""
    if left is None or right is None:
        return None
    combined = concatenate_to_dataset([left, right])
    return _find_block_unique_rows(max_rows, Block(combined.values, combined.weights))


def draw_nested_samples(
    dataset: Dataset, n_positive_weight: int, total_weight: float, first_size: int, seed: int
) -> list[MixtureSample]:
    """Draw nested samples of ascending size in one pass, each under half of `dataset`."""
    sizes = [first_size]
    while (size := _SAMPLE_GROWTH * sizes[-1]) < n_positive_weight / 2:
        if size * dataset.n_columns > _MAX_SAMPLE_ELEMENTS or len(sizes) == 3:
            break
        sizes.append(size)
    sample_block = partial(
        _sample_block, sizes, total_weight / n_positive_weight, n_positive_weight, seed
    )
    samples = []
    for blocks in zip(*dataset.reduce(sample_block, list.__add__), strict=True):
        drawn = concatenate_to_dataset(list(blocks))
        values, weights, _ = deduplicate_rows(drawn.values, drawn.weights)
        samples.append(
            MixtureSample(ArrayDataset(values, weights), len(drawn.values), float(weights.sum()))
        )
    return samples


def _sample_block(
    sizes: Sequence[int], mean_weight: float, n_positive_weight: int, seed: int, block: Block
) -> list[list[Block]]:
    """Poisson-sample `block` in proportion to weight, and reweight by inverse probability."""
    uniforms = draw_row_uniforms(seed, block.start, len(block.values))
    weights = np.ones(len(uniforms)) if block.weights is None else block.weights / mean_weight
    # The floor keeps a few high-weight rows from making up the whole sample.
    base_probabilities = np.where(weights > 0, np.maximum(weights, 0.5), 0) / n_positive_weight
    samples = []
    for size in sizes:
        row_indices = np.flatnonzero(uniforms < base_probabilities * size)
        inclusion_probabilities = np.minimum(base_probabilities[row_indices] * size, 1)
        samples.append(
            Block(
                block.values[row_indices],
                weights[row_indices] * (size / n_positive_weight) / inclusion_probabilities,
            )
        )
    return [samples]
