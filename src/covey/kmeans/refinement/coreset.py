"""A coreset: the weighted sample that replaces the dataset during the search for centers.

It is the union of two priority samples (Duffield, Lund and Thorup, 2007) from one pass. A row's
priority is its sampling weight divided by a uniform variate, and each sample keeps the highest
priorities. One samples by row weight. The other samples by weight times squared distance to pilot
centers, which captures small distant clusters. The variate is a hash of the row index, so the
coreset does not depend on the partitioning.
"""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset, to_dense
from covey.dataset.partitioned import concatenate_to_dataset
from covey.kmeans.data import KMeansData
from covey.kmeans.init import InitialCenters, compute_min_squared_distances, init_kmeans_plusplus
from covey.kmeans.kernels.centers import CenterSet, get_row_indices
from covey.kmeans.plan import count_pilot_rows, is_sampled
from covey.kmeans.preparation import take_pilot_sample
from covey.kmeans.update import get_kernel_weights, get_row_weight
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

_SAMPLE_FRACTIONS = np.array([0.85, 0.5])  # sizes of the two samples, which mostly overlap
_WINSORIZED_FRACTION = 0.02
_MIN_SEED_MEMBERS = 8
_MAX_SORTED_ROWS = 512
_MAX_SORTED_ELEMENTS = 1 << 16


class SeededCoreset(NamedTuple):
    data: KMeansData
    seeds: InitialCenters


class _PrioritySamplingParams(NamedTuple):
    pilot_centers: CenterSet
    hash_seed: int  # of the uniform variates
    sample_sizes: IntArray  # (2,) maximum rows in each sample
    min_priorities: FloatArray  # (2,) rows at or below both are not candidates
    should_copy_rows: bool


class _SampleCandidates(NamedTuple):
    """Rows that may be selected for the coreset."""

    row_indices: IntArray
    sampling_weights: FloatArray  # (2, n_candidates)
    uniforms: FloatArray
    block: Block | None


def build_coreset(
    data: KMeansData, n_clusters: int, sample_size: int, rng: np.random.Generator
) -> SeededCoreset:
    """Return in-memory rows that approximate the SSE of `data` for any centers, with seeds."""
    dataset = data.dataset
    if (
        dataset.n_rows <= _MAX_SORTED_ROWS
        and dataset.n_rows * dataset.n_columns <= _MAX_SORTED_ELEMENTS
    ):
        data = data.with_block(_sort_and_deduplicate(dataset), n_clusters)
        return SeededCoreset(data, init_kmeans_plusplus(data, n_clusters, rng))
    has_sample = is_sampled(dataset.n_rows, sample_size)
    if not has_sample and dataset.n_rows <= 2 * count_pilot_rows(dataset.n_rows, sample_size):
        return SeededCoreset(data, init_kmeans_plusplus(data, n_clusters, rng))
    pilot = take_pilot_sample(data, n_clusters, sample_size)
    centers, sse = init_kmeans_plusplus(pilot, n_clusters, rng)
    estimated_sse = sse * dataset.n_rows / pilot.dataset.n_rows
    if has_sample:
        params = _estimate_sampling_params(data, pilot, centers, sample_size, rng)
        data = _sample_by_priority(data, params, n_clusters)
    if len(centers) < n_clusters:
        return SeededCoreset(data, init_kmeans_plusplus(data, n_clusters, rng, centers))
    return SeededCoreset(data, InitialCenters(centers, estimated_sse))


def _estimate_sampling_params(
    data: KMeansData,
    pilot: KMeansData,
    seeds: FloatArray,
    sample_size: int,
    rng: np.random.Generator,
) -> _PrioritySamplingParams:
    """Estimate the priority thresholds from the `pilot` sample and its `seeds`."""
    pilot_centers = _drop_small_seeds(seeds, pilot.dataset) if len(seeds) else data.origin[None]
    weights = pilot.weights if len(pilot.weights) else np.ones(pilot.dataset.n_rows)
    with np.errstate(over="ignore", invalid="ignore"):  # The sampling pass reports infinity.
        sampling_weights = np.sort(
            [weights, weights * compute_min_squared_distances(pilot, pilot_centers)]
        )
        # Winsorize, or a pilot outlier would raise the threshold until few rows pass it.
        winsorized_means = np.minimum(
            sampling_weights,
            sampling_weights[:, int((1 - _WINSORIZED_FRACTION) * len(weights)), None],
        ).mean(1)
    sample_sizes = (_SAMPLE_FRACTIONS * sample_size).astype(np.int64)
    return _PrioritySamplingParams(
        CenterSet.create_for_dataset(pilot_centers, data.dataset),
        int(rng.integers(1 << 62)),
        sample_sizes,
        winsorized_means * (data.dataset.n_rows / sample_sizes),
        # Fetching the rows afterwards would take another pass.
        should_copy_rows=not isinstance(data.dataset, ArrayDataset),
    )


def _drop_small_seeds(seeds: FloatArray, pilot: Dataset) -> FloatArray:
    """Drop seeds with few members: an outlier with its own seed would get a large weight."""
    counts = pilot.reduce(
        partial(_count_members, centers=CenterSet.create_for_dataset(seeds, pilot)), add
    )
    return seeds[counts >= min(_MIN_SEED_MEMBERS, counts.max())]


def _count_members(block: Block, centers: CenterSet) -> IntArray:
    """Return the unweighted number of rows of `block` that are nearest to each center."""
    labels = centers.compute_labels(block.values)
    return np.bincount(labels[labels >= 0], minlength=len(centers.positions))


def _sample_by_priority(
    data: KMeansData, params: _PrioritySamplingParams, n_clusters: int
) -> KMeansData:
    """Draw both priority samples, and weight their union by inverse inclusion probability."""
    batches = data.dataset.reduce(
        partial(_collect_block_candidates, params=params), partial(_merge_candidates, params=params)
    )
    candidates, thresholds = _select_top_priority(batches, params, n_extra=0)
    # The probability is sampling weight / threshold. Threshold 0 includes every positive weight.
    with np.errstate(divide="ignore", invalid="ignore"):
        probabilities = np.minimum(np.fmax.reduce(candidates.sampling_weights / thresholds), 1)
    weights = candidates.sampling_weights[0] / probabilities
    block = candidates.block or data.dataset.take(candidates.row_indices)
    return data.with_block(Block(block.values, weights), n_clusters)


def _collect_block_candidates(
    block: Block, params: _PrioritySamplingParams
) -> list[_SampleCandidates]:
    """Return the candidates of `block`, as a list of one batch."""
    n_rows = block.values.shape[0]
    # Upper bounds are accurate enough for sampling, and avoid reading the rows again.
    upper_bound = params.pilot_centers.find_nearest(
        block.values, get_row_indices(n_rows)
    ).upper_bound
    row_indices, sampling_weights, uniforms = (
        np.empty(n_rows, np.int64),
        np.empty((2, n_rows)),
        np.empty(n_rows),
    )
    inputs = (
        upper_bound,
        get_kernel_weights(block),
        params.hash_seed + block.start,
        params.min_priorities,
    )
    count = _write_candidates(*inputs, row_indices, sampling_weights, uniforms)
    row_indices = row_indices[:count]
    copied_rows = Block(block.values[row_indices]) if params.should_copy_rows else None
    return [
        _SampleCandidates(
            block.start + row_indices,
            sampling_weights[:, :count].copy(),
            uniforms[:count].copy(),
            copied_rows,
        )
    ]


@kernel
def _write_candidates(
    upper_bound: FloatArray,
    weights: FloatArray,
    hash_seed: int,
    min_priorities: FloatArray,
    row_indices: IntArray,
    sampling_weights: FloatArray,
    uniforms: FloatArray,
) -> int:
    """Write the rows with a priority above either of `min_priorities`, and return their count.

    The outputs are `row_indices`, `sampling_weights`, (2, n_rows), and `uniforms`.
    """
    count = 0
    for row in range(len(upper_bound)):
        # SplitMix64's mixing function. Unlike `draw_row_uniforms`, it needs no array of variates.
        bits = np.uint64(hash_seed + row) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform = (np.int64(bits >> np.uint64(11)) + 1) * 2.0**-53
        weight = get_row_weight(weights, row)
        distance_weight = (
            weight * upper_bound[row] * upper_bound[row] if upper_bound[row] > 0 else 0.0
        )
        if weight > uniform * min_priorities[0] or distance_weight > uniform * min_priorities[1]:
            row_indices[count], uniforms[count] = row, uniform
            sampling_weights[0, count], sampling_weights[1, count] = weight, distance_weight
            count += 1
    return count


def _merge_candidates(
    first: list[_SampleCandidates], second: list[_SampleCandidates], params: _PrioritySamplingParams
) -> list[_SampleCandidates]:
    """Concatenate two lists of batches, pruning to the top priorities if they grow too large."""
    batches = first + second
    if sum(len(candidates.row_indices) for candidates in batches) <= 2 * params.sample_sizes.sum():
        return batches
    return [
        _select_top_priority(batches, params, n_extra=1)[0]
    ]  # The first excluded row sets the threshold.


def _select_top_priority(
    batches: list[_SampleCandidates], params: _PrioritySamplingParams, n_extra: int
) -> tuple[_SampleCandidates, FloatArray]:
    """Return the rows in either sample, and the (2, 1) priority thresholds that they exceed."""
    *fields, blocks = zip(*batches, strict=True)
    row_indices, sampling_weights, uniforms = (np.concatenate(field, axis=-1) for field in fields)
    with np.errstate(over="ignore"):
        priorities = sampling_weights / uniforms
    priority_ranks = zip(priorities, params.sample_sizes + n_extra + 1, strict=True)
    max_excluded = [
        np.partition(priority, -rank)[-rank] if rank <= len(priority) else 0
        for priority, rank in priority_ranks
    ]
    thresholds = np.fmax(max_excluded, params.min_priorities)[:, None]
    selected = np.flatnonzero((priorities > thresholds).any(axis=0))
    copied_rows = (
        concatenate_to_dataset(list(blocks)).take(selected) if params.should_copy_rows else None
    )
    top_candidates = _SampleCandidates(
        row_indices[selected],
        sampling_weights.take(selected, axis=1),
        uniforms[selected],
        copied_rows,
    )
    return top_candidates, thresholds


def _sort_and_deduplicate(dataset: Dataset) -> Block:
    """Return the distinct rows in a canonical order, with summed weights.

    Small data has many near-equal optima. The result should depend neither on the row order, nor on
    whether rows are repeated or weighted.
    """
    block = dataset.take_all()
    values = to_dense(block.values)
    as_bytes = values.view(f"V{values.itemsize * dataset.n_columns}")[:, 0]
    # np.unique would copy the rows three times.
    order = as_bytes.argsort(stable=True)
    first_duplicates = as_bytes.searchsorted(as_bytes, sorter=order)  # indices into `order`
    weights = np.bincount(first_duplicates, block.weights, dataset.n_rows).astype(np.float64)
    return Block(block.values[order[weights > 0]], weights[weights > 0])
