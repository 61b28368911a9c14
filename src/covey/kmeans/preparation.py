"""Builds the `KMeansData` of a fit, and the stratified pilot sample that seeds it."""

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.kmeans.data import KMeansData, prepare_dataset_for_metric
from covey.kmeans.datasets import create_in_memory_dataset, resize_blocks_for_lloyd
from covey.kmeans.plan import KMeansPlan, count_pilot_rows
from covey.kmeans.settings import KMeansSettings
from covey.runtime.arrays import Array, FloatArray, IntArray

_PROBE_ROWS = 32
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LARGE_OFFSET = 1024  # times a column's range


def prepare_data(dataset: Dataset, settings: KMeansSettings, plan: KMeansPlan) -> KMeansData:
    """Return `dataset` transformed for `settings.metric`, and stored as `plan` specifies."""
    source_dataset = prepare_dataset_for_metric(dataset, settings.metric)
    if plan.gather_rows:
        dataset = create_in_memory_dataset(source_dataset.take_all(), settings.n_clusters)
    else:
        dataset = resize_blocks_for_lloyd(source_dataset, settings.n_clusters)
        if plan.cache_converted_blocks and isinstance(dataset, ArrayDataset):
            dataset = dataset.cache_blocks()
    pilot_block = None
    if not isinstance(dataset, ArrayDataset) and (plan.sample_size or not dataset.is_sparse):
        pilot_block = dataset.take(_select_pilot_indices(dataset.n_rows, plan.sample_size))
    origin = _select_origin(dataset, pilot_block, plan.sample_size)
    return KMeansData(dataset, source_dataset, settings.metric == "cosine", origin, pilot_block)


def take_pilot_sample(data: KMeansData, n_clusters: int, sample_size: int) -> KMeansData:
    """Return a stratified sample of `count_pilot_rows` rows of `data`."""
    dataset = data.dataset
    block = data.pilot_block or dataset.take(_select_pilot_indices(dataset.n_rows, sample_size))
    return data.with_block(block, n_clusters)


def _select_pilot_indices(n_rows: int, sample_size: int) -> IntArray:
    """Return one row index from each stratum, at aperiodic offsets to avoid aliasing."""
    count = count_pilot_rows(n_rows, sample_size)
    strata = np.arange(count)
    offsets = (strata + strata * strata * _GOLDEN_RATIO % 1) * (n_rows / count)
    return offsets.astype(np.int64)


def _take_probe(rows: Array) -> Array:
    """Return at most _PROBE_ROWS evenly spaced items of `rows`."""
    return rows[:: -(-len(rows) // _PROBE_ROWS)]


@np.errstate(over="ignore", invalid="ignore")  # The fit reports infinite values.
def _select_origin(dataset: Dataset, pilot_block: Block | None, sample_size: int) -> FloatArray:
    """Return the origin of the cluster sums: a sampled minimum in columns with a large offset.

    It is zero in other columns and for sparse data, so that sums of integers stay exact.
    """
    if dataset.is_sparse:
        return np.zeros(dataset.n_columns)
    if pilot_block:
        rows = _take_probe(pilot_block.values)
    elif dataset.n_rows == count_pilot_rows(dataset.n_rows, sample_size):
        rows = _take_probe(dataset.take_all().values)
    else:
        rows = dataset.take(_take_probe(_select_pilot_indices(dataset.n_rows, sample_size))).values
    low, high = np.array((np.fmin.reduce(rows), np.fmax.reduce(rows)), np.float64)
    return np.where(np.abs(low) > _LARGE_OFFSET * (high - low), low, 0.0)
