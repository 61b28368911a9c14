"""Core distances from neighbor lists, and the conversion of those lists to mutual reachability."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from covey.neighbors.base import OVERFLOW_MESSAGE, NeighborLists, map_slices
from covey.runtime.arrays import FloatArray
from covey.runtime.jit import kernel
from covey.runtime.memory import require_memory

WEIGHT_TOLERANCE = 1e-9  # Relative rounding error allowed when summed weights meet a minimum.
_N_EXTRA_NEIGHBORS = 4  # beyond the core distance. They spare most rows a second search.
_LIST_WIDTH = 8  # at least the number of neighbors that a search in `mst_boruvka` returns
_ELEMENTS_PER_TASK = 1 << 19


class CoreSettings(NamedTuple):
    min_samples: float
    weights: FloatArray  # (n_rows,), all positive
    factor: float  # multiplies each core distance

    @property
    def min_weight(self) -> float:
        """`min_samples`, less the rounding error of a sum of weights."""
        return self.min_samples * (1 - WEIGHT_TOLERANCE)


def find_core_costs(
    find_all_knn: Callable[[int], NeighborLists], settings: CoreSettings
) -> tuple[FloatArray, NeighborLists]:
    """Return the core distances, in the units of the lists, and lists by mutual reachability.

    `find_all_knn(n_neighbors)` is called again, with twice as many, while some row's neighbors
    weigh less than `min_samples`.
    """
    n_rows = len(settings.weights)
    n_neighbors = (
        math.ceil(settings.min_samples / min(1, float(settings.weights.mean())))
        - 1
        + _N_EXTRA_NEIGHBORS
    )
    while True:
        n_neighbors = min(n_neighbors, n_rows - 1)
        require_memory(
            12 * n_rows * n_neighbors,
            f"Listing {n_neighbors:,} neighbors for each of {n_rows:,} rows",
            "Decrease min_samples, which defaults to min_cluster_size.",
        )
        neighbor_lists = find_all_knn(n_neighbors)
        core_costs = _compute_core_costs(neighbor_lists, settings)
        if core_costs.max() < np.inf:
            return core_costs, _convert_lists(neighbor_lists, core_costs)
        if n_neighbors == n_rows - 1 or neighbor_lists.costs.max() == np.inf:
            raise ValueError(OVERFLOW_MESSAGE)
        n_neighbors *= 2


def _compute_core_costs(neighbor_lists: NeighborLists, settings: CoreSettings) -> FloatArray:
    """Return each row's core distance times `factor`, or infinity if its list is too short."""
    core_costs = np.empty(len(settings.weights))
    _write_core_costs(neighbor_lists, settings.weights, settings.min_weight, core_costs)
    return core_costs * settings.factor


def _convert_lists(neighbor_lists: NeighborLists, core_costs: FloatArray) -> NeighborLists:
    """Return lists of each row's nearest rows by mutual reachability, as far as they are known."""
    n_rows, n_neighbors = neighbor_lists.costs.shape
    converted = NeighborLists(
        np.empty((n_rows, _LIST_WIDTH), np.int32), np.empty((n_rows, _LIST_WIDTH))
    )
    map_slices(
        lambda rows: _write_reachability_lists(
            neighbor_lists, core_costs, rows.start, rows.stop, converted
        ),
        n_rows,
        _ELEMENTS_PER_TASK // n_neighbors,
    )
    return converted


@kernel
def _write_core_costs(
    neighbor_lists: NeighborLists, weights: FloatArray, min_weight: float, core_costs: FloatArray
) -> None:
    """Write the cost at which each row and its listed neighbors reach `min_weight`, or infinity."""
    neighbors, costs = neighbor_lists
    for row in range(len(core_costs)):
        weight, cost = weights[row], 0.0
        for rank in range(costs.shape[1]):
            if weight >= min_weight or neighbors[row, rank] < 0:
                break
            weight += weights[neighbors[row, rank]]
            cost = costs[row, rank]
        core_costs[row] = cost if weight >= min_weight else np.inf


@kernel
def _write_reachability_lists(
    neighbor_lists: NeighborLists,
    core_costs: FloatArray,
    start: int,
    stop: int,
    converted: NeighborLists,
) -> None:
    """Write rows start:stop of `converted`, sorted by mutual reachability.

    An unlisted row costs at least `bound`, so a neighbor that costs more is omitted. Unused entries
    contain -1 and that bound, as an exhausted list does in `mst_boruvka`.
    """
    neighbors, costs = converted
    n_neighbors, width = neighbor_lists.costs.shape[1], costs.shape[1]
    for row in range(start, stop):
        bound, count = max(neighbor_lists.costs[row, n_neighbors - 1], core_costs[row]), 0
        for rank in range(width):
            neighbors[row, rank], costs[row, rank] = -1, bound
        for rank in range(n_neighbors):
            neighbor = neighbor_lists.neighbors[row, rank]
            cost = max(neighbor_lists.costs[row, rank], core_costs[row], core_costs[neighbor])
            if neighbor < 0 or cost > bound or (count == width and cost >= costs[row, width - 1]):
                continue
            count = min(count + 1, width)
            index = count - 1
            while index and costs[row, index - 1] > cost:
                neighbors[row, index] = neighbors[row, index - 1]
                costs[row, index] = costs[row, index - 1]
                index -= 1
            neighbors[row, index], costs[row, index] = neighbor, cost
