"""The swap kernels of FasterPAM (Schubert and Rousseeuw 2021).

A batch has the distances from each row to BATCH_WIDTH candidates, one candidate per SIMD lane. Each
lane sums over the rows in order, so a candidate's costs do not depend on its batch or thread.
"""

from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, fma, load, maximum, minimum, splat, store

BATCH_WIDTH = 32
# A smaller fraction of the loss could be rounding error, and such swaps could cycle.
MIN_RELATIVE_IMPROVEMENT = 1e-11


class SwapState(NamedTuple):
    """The medoids and each row's two nearest. Swaps modify the arrays in place."""

    medoids: IntArray  # (k,) row indices
    medoid_distances: FloatArray  # (n_rows, k)
    weights: FloatArray  # (n_rows,), as are the remaining fields
    labels: IntArray
    nearest_distances: FloatArray
    second_distances: FloatArray  # infinite if k is 1


@kernel(inner="inline")
def _assign_row(state: SwapState, row: int) -> None:
    """Write the label and the two smallest medoid distances of `row`."""
    label, nearest, second = 0, np.inf, np.inf
    for cluster in range(len(state.medoids)):
        distance = state.medoid_distances[row, cluster]
        second = min(second, max(nearest, distance))
        label = cluster if distance < nearest else label
        nearest = min(nearest, distance)
    state.labels[row] = label
    state.nearest_distances[row] = nearest
    state.second_distances[row] = second


@kernel
def assign_all_rows(state: SwapState) -> None:
    """Write every row's label and two smallest distances, from `state.medoid_distances`."""
    for row in range(len(state.labels)):
        _assign_row(state, row)


@kernel
def compute_loss(state: SwapState) -> float:
    """Return the weighted sum of the distances from the rows to their nearest medoids."""
    loss = 0.0
    for row in range(len(state.labels)):
        loss += state.weights[row] * state.nearest_distances[row]
    return loss


@kernel
def accumulate_swap_costs(
    state: SwapState, batch: FloatArray, start: int, stop: int, costs: FloatArray
) -> None:
    """Add the terms of rows start:stop, whose distances begin at `batch[0]`, to `costs`.

    `costs` has shape (k + 1, BATCH_WIDTH). Replacing medoid m with the candidate in lane c changes
    the loss by `costs[m, c] + costs[k, c]`: the last row is the change from adding the candidate.
    """
    zero, addition_offset = splat(0.0), len(state.medoids) * BATCH_WIDTH
    for lane in range(0, BATCH_WIDTH, LANES):
        addition_cost = load(costs, addition_offset + lane)
        for row in range(start, stop):
            index = np.uintp(row)
            weight, nearest = splat(state.weights[index]), state.nearest_distances[index]
            delta = load(batch, (row - start) * BATCH_WIDTH + lane) - splat(nearest)
            addition_cost = fma(minimum(delta, zero), weight, addition_cost)
            increase = minimum(maximum(delta, zero), splat(state.second_distances[index] - nearest))
            offset = state.labels[index] * BATCH_WIDTH + lane
            store(costs, offset, fma(increase, weight, load(costs, offset)))
        store(costs, addition_offset + lane, addition_cost)


@kernel(inner=True)
def _find_best_swap(state: SwapState, batch: FloatArray, costs: FloatArray) -> tuple[float, int]:
    """Return the lowest cost of a swap with `batch`, and its cluster * BATCH_WIDTH + lane."""
    n_rows, k = state.medoid_distances.shape
    for cluster in range(k + 1):
        for lane in range(BATCH_WIDTH):
            costs[cluster, lane] = 0.0
    accumulate_swap_costs(state, batch, 0, n_rows, costs)
    best_cost, best_index = np.inf, 0
    for cluster in range(k):
        for lane in range(BATCH_WIDTH):
            cost = costs[cluster, lane] + costs[k, lane]
            if cost < best_cost:
                best_cost, best_index = cost, cluster * BATCH_WIDTH + lane
    return best_cost, best_index


@kernel(inner=True)
def _replace_distances(state: SwapState, cluster: int, batch: FloatArray, lane: int) -> None:
    """Give `cluster` the distances in `lane` of `batch`, and reassign the affected rows."""
    for row in range(len(state.labels)):
        previous, distance = state.medoid_distances[row, cluster], batch[row, lane]
        state.medoid_distances[row, cluster] = distance
        if min(previous, distance) <= state.second_distances[row]:
            _assign_row(state, row)


@kernel
def apply_swaps(
    state: SwapState, batches: FloatArray, candidates: IntArray, costs: FloatArray
) -> int:
    """Apply the best swap of each batch until it has none that improves. Return the swap count.

    `batches` has shape (n_batches, n_rows, BATCH_WIDTH), and `candidates`, their row indices,
    (n_batches, BATCH_WIDTH). `costs` is scratch space of shape (k + 1, BATCH_WIDTH).
    """
    loss, swap_count = compute_loss(state), 0
    for batch_index in range(len(batches)):
        while True:
            cost, index = _find_best_swap(state, batches[batch_index], costs)
            if not cost < -MIN_RELATIVE_IMPROVEMENT * loss:
                break
            cluster, lane = index // BATCH_WIDTH, index % BATCH_WIDTH
            state.medoids[cluster] = candidates[batch_index, lane]
            _replace_distances(state, cluster, batches[batch_index], lane)
            loss = compute_loss(state)
            swap_count += 1
    return swap_count
