"""k-medoids on Dask: the medoids of an in-memory sample, and the assignment of all rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from covey.dataset.array import Block, Dataset
from covey.kmedoids.assignment import (
    RowProvider,
    assign_queries,
    compute_query_distances,
    read_query_values,
    sum_by_cluster,
)
from covey.kmedoids.fit import KMedoidsFit, KMedoidsSettings, fit_kmedoids
from covey.numerics.cluster_order import sort_clusters_by_size
from covey.numerics.sampling import draw_row_uniforms
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.error_context import map_row_numbers


class _Priorities(NamedTuple):
    row_indices: IntArray
    priorities: FloatArray


def fit_out_of_core(
    dataset: Dataset,
    create_provider: Callable[[Any], Any],
    k: int,
    settings: KMedoidsSettings,
    rng: np.random.Generator,
) -> tuple[KMedoidsFit, RowProvider]:
    """Return the fit, whose labels are lazy, and the provider of its medoids."""
    if (sample_size := settings.max_samples) is None:
        raise ValueError("max_samples=None needs all rows in memory. Set it, or pass X.compute().")
    compute_priorities = partial(_compute_priorities, int(rng.integers(1 << 62)), sample_size + 1)
    row_indices, priorities = dataset.reduce(
        compute_priorities, partial(_merge_priorities, sample_size + 1)
    )
    is_sampled = len(row_indices) > sample_size
    row_indices = np.sort(row_indices[:sample_size])
    sample = dataset.take(row_indices)
    weights = sample.weights
    if is_sampled and weights is not None:
        weights = np.maximum(weights, priorities[sample_size])
    with map_row_numbers(row_indices):
        distances = create_provider(sample.values)
        fit = fit_kmedoids(distances, weights, k, settings, rng)

    def evaluate_medoids(indices: IntArray) -> KMedoidsFit:
        sizes, inertia = sum_assigned_rows(dataset, distances.take(indices))
        return KMedoidsFit(indices, fit.labels, sizes, inertia, sample_size if is_sampled else None)

    fit = sort_clusters_by_size(
        evaluate_medoids(fit.medoid_indices),
        lambda current: current.sizes,
        lambda current, order: evaluate_medoids(current.medoid_indices[order]),
    )
    medoids = distances.take(fit.medoid_indices)
    labels = predict_lazily(dataset, medoids)
    return replace(fit, medoid_indices=row_indices[fit.medoid_indices], labels=labels), medoids


def sum_assigned_rows(dataset: Dataset, medoids: RowProvider) -> FloatArray:
    """Return each cluster's total weight and weighted sum of distances, as shape (2, k)."""
    return dataset.reduce(partial(_sum_block, medoids), np.add)


def predict_lazily(dataset: Dataset, medoids: RowProvider) -> Any:
    """Return a lazy array of each row's nearest medoid."""
    return dataset.collect_outputs(partial(_fill_labels, medoids), np.intp)


def transform_lazily(dataset: Dataset, medoids: RowProvider) -> Any:
    """Return a lazy (n_rows, k) array of the distances to the medoids."""
    return dataset.collect_outputs(partial(_fill_distances, medoids), np.float64, medoids.n_rows)


def _compute_priorities(seed: int, count: int, block: Block) -> _Priorities:
    """Return the `count` rows of `block` with the highest weight / uniform variate."""
    n_rows = block.values.shape[0]
    weights = 1 if block.weights is None else block.weights
    priorities = weights / (1 - draw_row_uniforms(seed, block.start, n_rows))
    indices = np.flatnonzero(priorities)
    return _merge_priorities(count, _Priorities(block.start + indices, priorities[indices]))


def _merge_priorities(count: int, *parts: _Priorities) -> _Priorities:
    """Return the `count` highest priorities of `parts`, in descending order."""
    row_indices, priorities = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-priorities, stable=True)[:count]
    return _Priorities(row_indices[order], priorities[order])


def _read_block(medoids: RowProvider, block: Block) -> FloatArray:
    with map_row_numbers(block.start + np.arange(block.values.shape[0])):
        return read_query_values(medoids, block.values)


def _sum_block(medoids: RowProvider, block: Block) -> FloatArray:
    assignment = assign_queries(medoids, _read_block(medoids, block))
    return sum_by_cluster(assignment, block.weights, medoids.n_rows)


def _fill_labels(medoids: RowProvider, block: Block, _: None, out: Array) -> None:
    out[:] = assign_queries(medoids, _read_block(medoids, block)).labels


def _fill_distances(medoids: RowProvider, block: Block, _: None, out: Array) -> None:
    out[:] = compute_query_distances(medoids, _read_block(medoids, block))
