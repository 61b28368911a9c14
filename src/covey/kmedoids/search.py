"""The search for medoids that no single swap improves.

A small problem keeps its distances in memory and runs FasterPAM from several starts. A large one
starts from the medoids of a sample, and computes distances on demand.
"""

from typing import NamedTuple

import numpy as np

from covey.kmedoids.init import initialize_state
from covey.kmedoids.kernels import (
    BATCH_WIDTH,
    MIN_RELATIVE_IMPROVEMENT,
    SwapState,
    apply_swaps,
    compute_loss,
)
from covey.kmedoids.problem import MedoidProblem, split_into_batches
from covey.kmedoids.swap_costs import SwapCostTable
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned
from covey.runtime.slices import split_rows
from covey.runtime.threads import parallel_map

NO_MEDOIDS = np.empty(0, np.int64)

_MAX_BATCH_ELEMENTS = 1 << 21
_ROWS_PER_SHORTLIST_ROW = 32


class Subsample(NamedTuple):
    indices: IntArray  # into the rows of the full problem
    problem: MedoidProblem


def search_in_memory(
    problem: MedoidProblem, k: int, start_count: int, rng: np.random.Generator
) -> list[IntArray]:
    """Return the medoids of each of `start_count` runs: `k`, or fewer if no more rows differ."""
    if not len(problem.candidates):
        return [NO_MEDOIDS]
    batches, candidates = problem.all_batches, split_into_batches(problem.candidates)

    def get_distances(indices: IntArray) -> FloatArray:
        batch_indices, lanes = np.divmod(problem.candidates.searchsorted(indices), BATCH_WIDTH)
        return batches[batch_indices, :, lanes].T

    def run_start(seed: int) -> IntArray:
        state = initialize_state(problem, NO_MEDOIDS, k, get_distances, np.random.default_rng(seed))
        costs = allocate_aligned(len(state.medoids) + 1, BATCH_WIDTH)
        while apply_swaps(state, batches, candidates, costs):
            pass
        return state.medoids

    return parallel_map(run_start, rng.integers(1 << 62, size=start_count).tolist())


def select_best_medoids(problem: MedoidProblem, runs: list[IntArray]) -> IntArray:
    """Return the run of lowest loss on `problem`, among those with the most medoids."""
    k = max(map(len, runs))
    distinct_runs = np.unique(np.sort([run for run in runs if len(run) == k]), axis=0)
    if len(distinct_runs) == 1:
        return distinct_runs[0]
    losses = [
        (problem.weights * problem.compute_distances(run).min(axis=1)).sum()
        for run in distinct_runs
    ]
    return distinct_runs[np.argmin(losses)]


def search_on_demand(
    problem: MedoidProblem,
    subsample: Subsample,
    medoids: IntArray,
    k: int,
    rng: np.random.Generator,
) -> IntArray:
    """Return `k` medoids that no swap improves, starting from `medoids`; fewer if no more differ.

    Evaluating all candidates takes quadratic time, so swaps run on a shortlist of the best between
    such passes. `subsample` estimates the first shortlist, so that later passes change few rows.
    """
    if not len(candidates := problem.candidates):
        return NO_MEDOIDS
    state = initialize_state(problem, medoids, k, problem.compute_distances, rng)
    table = SwapCostTable(problem, candidates, len(state.medoids))
    costs = table.estimate_best_costs(state, subsample.indices, subsample.problem.weights)
    while True:
        _swap_until_converged(problem, state, _select_shortlist(candidates, costs, state))
        costs = table.compute_best_costs(state)
        if not _swap_improving_candidates(problem, state, candidates, costs):
            return state.medoids


def _select_shortlist(candidates: IntArray, costs: FloatArray, state: SwapState) -> IntArray:
    """Return the candidates of lowest `costs`, equally many from each cluster."""
    k, labels = len(state.medoids), state.labels[candidates]
    order = np.lexsort([costs, labels])
    ranks = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return candidates[order[ranks < max(4, len(candidates) // (_ROWS_PER_SHORTLIST_ROW * k))]]


def _swap_until_converged(problem: MedoidProblem, state: SwapState, shortlist: IntArray) -> None:
    """Swap medoids with rows of `shortlist` until no such swap improves the loss."""
    table = SwapCostTable(problem, shortlist, len(state.medoids))
    while _swap_improving_candidates(problem, state, shortlist, table.compute_best_costs(state)):
        pass


def _swap_improving_candidates(
    problem: MedoidProblem, state: SwapState, candidates: IntArray, costs: FloatArray
) -> int:
    """Run FasterPAM once over the `candidates` with negative `costs`. Return the swap count."""
    order = costs.argsort(stable=True)
    is_improving = costs[order] < -MIN_RELATIVE_IMPROVEMENT * compute_loss(state)
    batch_candidates = split_into_batches(candidates[order[is_improving]])
    scratch, swap_count = allocate_aligned(len(state.medoids) + 1, BATCH_WIDTH), 0
    for group in split_rows(
        len(batch_candidates), problem.n_rows * BATCH_WIDTH, _MAX_BATCH_ELEMENTS
    ):
        batches = problem.compute_batches(batch_candidates[group])
        swap_count += apply_swaps(state, batches, batch_candidates[group], scratch)
    return swap_count
