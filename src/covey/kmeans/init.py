"""D² sampling selects rows with probability proportional to weight times squared distance.

Initialization in memory: greedy k-means++ (Arthur and Vassilvitskii, 2007), or random rows.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.kmeans.data import KMeansData
from covey.kmeans.kernels.centers import CenterSet, NonFiniteError, get_row_indices
from covey.kmeans.settings import KMeansSettings
from covey.kmeans.update import get_row_weight
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, fma, load, minimum, splat, store


def compute_min_squared_distances(data: KMeansData, positions: FloatArray) -> FloatArray:
    """Return each row's squared distance to the nearest of `positions`, or 0 if unassigned."""
    centers = (
        CenterSet(positions)
        if len(positions) == 1
        else CenterSet.create_for_dataset(positions, data.dataset)
    )
    return data.dataset.collect_outputs(
        partial(_fill_min_squared_distances, centers=centers), np.float64
    )


def _fill_min_squared_distances(block: Block, _: None, out: Array, centers: CenterSet) -> None:
    """Write to `out` each row's squared distance to the nearest of `centers`."""
    is_single_center = len(centers.positions) == 1
    labels = (
        np.zeros(len(out), np.int32) if is_single_center else centers.compute_labels(block.values)
    )
    out[:] = centers.compute_assigned_squared_distances(
        block.values, get_row_indices(len(out)), labels
    )


def sample_by_squared_distance(
    data: KMeansData, squared_distances: FloatArray, count: int, rng: np.random.Generator
) -> IntArray:
    """Draw `count` rows with replacement, in proportion to weight times `squared_distances`.

    Returns ascending row indices, or none if every product is 0.
    """
    quantiles, sampled_rows = rng.random(count), np.empty(count, np.int64)
    quantiles.sort()
    total_weight = sample_by_cumulative_weight(
        squared_distances, data.weights, quantiles, sampled_rows
    )
    if not total_weight < np.inf:
        raise NonFiniteError
    return sampled_rows if total_weight else sampled_rows[:0]


def sample_by_weight(data: KMeansData, count: int, rng: np.random.Generator) -> IntArray:
    """Return `count` ascending row indices, drawn with replacement in proportion to weight."""
    return sample_by_squared_distance(data, np.ones(data.dataset.n_rows), count, rng)


@kernel
def sample_by_cumulative_weight(
    squared_distances: FloatArray,
    weights: FloatArray,
    quantiles: FloatArray,
    sampled_rows: IntArray,
) -> float:
    """Sample by inverse CDF: write the row at each of the ascending `quantiles` to `sampled_rows`.

    Returns the total sampling weight, the sum of `squared_distances * weights`.
    """
    total_weight = 0.0
    for row in range(len(squared_distances)):
        total_weight += squared_distances[row] * get_row_weight(weights, row)
    cumulative_weight, row, last_positive_row = 0.0, 0, 0
    for index in range(len(quantiles)):
        while cumulative_weight <= quantiles[index] * total_weight and row < len(squared_distances):
            sampling_weight = squared_distances[row] * get_row_weight(weights, row)
            cumulative_weight += sampling_weight
            last_positive_row = row if sampling_weight > 0 else last_positive_row
            row += 1
        sampled_rows[index] = last_positive_row
    return total_weight


_N_TRIALS = 16  # a multiple of LANES
# Per batch of trials. With many seeds, each matters less and trials seldom overlap.
_MAX_EARLY_SELECTIONS, _MAX_LATE_SELECTIONS, _LATE_SEED_COUNT = 4, 8, 100
_RESAMPLE_SSE_FRACTION = 0.7  # Trials are resampled once the SSE falls below this fraction.


class InitialCenters(NamedTuple):
    centers: FloatArray  # n_clusters centers, or one per distinct row if there are fewer
    sse: float


def initialize_centers(
    data: KMeansData, settings: KMeansSettings, rng: np.random.Generator
) -> FloatArray:
    """Return `settings.n_clusters` centers, as `settings.init` specifies."""
    if not isinstance(settings.init, str):
        return data.prepare_centers(settings.init)
    if settings.init == "random":
        centers = init_random_centers(data, settings.n_clusters, rng)
    else:
        centers = init_kmeans_plusplus(data, settings.n_clusters, rng).centers
    return pad_centers(centers, settings.n_clusters)


def init_kmeans_plusplus(
    data: KMeansData,
    n_clusters: int,
    rng: np.random.Generator,
    initial_centers: FloatArray | None = None,
) -> InitialCenters:
    """Extend `initial_centers` to `n_clusters`, selecting from batches of D²-sampled trials."""
    if initial_centers is None or not len(initial_centers):
        initial_centers = data.take_centers(sample_by_weight(data, 1, rng))
    if not len(initial_centers):
        return InitialCenters(initial_centers, 0.0)
    center_batches, n_centers, min_squared_distances = (
        [initial_centers],
        len(initial_centers),
        compute_min_squared_distances(data, initial_centers),
    )
    trial_sse = np.empty(_N_TRIALS)
    while n_centers < n_clusters and len(
        sampled_rows := sample_by_squared_distance(data, min_squared_distances, _N_TRIALS, rng)
    ):
        trials = data.take_centers(sampled_rows)
        squared_distances = data.dataset.collect_outputs(
            partial(_fill_trial_squared_distances, trials=CenterSet(trials)), np.float64, _N_TRIALS
        )
        max_selections = (
            _MAX_EARLY_SELECTIONS if n_centers < _LATE_SEED_COUNT else _MAX_LATE_SELECTIONS
        )
        selected = np.empty(min(max_selections, n_clusters - n_centers), np.int64)
        n_selected = _select_trials_greedily(
            squared_distances, data.weights, min_squared_distances, trial_sse, selected
        )
        center_batches.append(trials[selected[:n_selected]])
        n_centers += n_selected
    sse = min_squared_distances @ data.weights if len(data.weights) else min_squared_distances.sum()
    return InitialCenters(np.concatenate(center_batches), float(sse))


def init_random_centers(data: KMeansData, n_clusters: int, rng: np.random.Generator) -> FloatArray:
    """Sample centers by row weight, with replacement. Lloyd relocates any duplicates."""
    return data.take_centers(sample_by_weight(data, n_clusters, rng))


def pad_centers(seeds: FloatArray, n_clusters: int) -> FloatArray:
    """Repeat `seeds` up to `n_clusters`. Lloyd relocates duplicates or raises TooFewRowsError."""
    return np.resize(seeds, (n_clusters, seeds.shape[1])) if len(seeds) < n_clusters else seeds


def _fill_trial_squared_distances(block: Block, _: None, out: Array, trials: CenterSet) -> None:
    """Write to `out` the squared distance from each row of `block` to every trial center."""
    trials.write_squared_distances(block.values, get_row_indices(len(out)), out)


@kernel
def _select_trials_greedily(
    squared_distances: FloatArray,
    weights: FloatArray,
    min_squared_distances: FloatArray,
    trial_sse: FloatArray,
    selected: IntArray,
) -> int:
    """Write to `selected` the trials that lower the SSE most, and return their count.

    `squared_distances` is (n_rows, _N_TRIALS). Updates `min_squared_distances`; `trial_sse` is
    scratch.
    """
    n_rows, initial_sse, sse = len(min_squared_distances), 0.0, np.inf
    for n_selected in range(len(selected)):
        for first in range(0, _N_TRIALS, LANES):
            total = splat(0.0)
            for row in range(n_rows):
                squared_distance = minimum(
                    load(squared_distances, row * _N_TRIALS + first),
                    splat(min_squared_distances[row]),
                )
                total = fma(squared_distance, splat(get_row_weight(weights, row)), total)
            store(trial_sse, first, total)
        best = 0
        for trial in range(1, _N_TRIALS):
            best = trial if trial_sse[trial] < trial_sse[best] else best
        if n_selected and not trial_sse[best] < sse:
            return n_selected
        selected[n_selected], sse = best, trial_sse[best]
        for row in range(n_rows):
            if n_selected == 0:
                initial_sse += min_squared_distances[row] * get_row_weight(weights, row)
            min_squared_distances[row] = (
                squared_distances[row, best]
                if squared_distances[row, best] < min_squared_distances[row]
                else min_squared_distances[row]
            )
        if sse < _RESAMPLE_SSE_FRACTION * initial_sse:
            return n_selected + 1
    return len(selected)
