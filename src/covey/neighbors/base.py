"""Types and helpers shared by the neighbor searches: weighted points and sorted neighbor lists."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.masked import store_lane_range
from covey.runtime.simd.vector import (
    LANES,
    count_trailing_zeros,
    load_partial,
    pack_mask,
    round_up,
    splat,
)
from covey.runtime.slices import split_by_length, split_evenly
from covey.runtime.threads import parallel_map

OVERFLOW_MESSAGE = "The distances are too large for float64. Rescale the columns or the weights."


class WeightedPoints(NamedTuple):
    """Points that represent rows or clusters. The cost between points i and j is

        |x_i - x_j|^2 / (inverse_weight_i + inverse_weight_j) + variance_i + variance_j.

    This is the squared distance by default, Ward's criterion with inverse weights of 1 / (2 size),
    and the mean squared distance between two clusters' rows with the clusters' variances.

    If `is_mutual_reachability`, the variances are squared core distances, and the cost is the
    maximum of the three terms instead of their sum.
    """

    points: FloatArray  # (n_points, n_columns)
    inverse_weights: FloatArray  # NaN for a removed point
    variances: FloatArray
    component_ids: IntArray  # int32. Points of one component are never neighbors.
    is_mutual_reachability: Literal[True] | None = None  # None is resolved at compile time.

    @classmethod
    def from_points(cls, points: FloatArray) -> WeightedPoints:
        """Wrap `points`, each in its own component, so that costs are squared distances."""
        count = len(points)
        return cls(points, np.full(count, 0.5), np.zeros(count), np.arange(count, dtype=np.int32))

    def with_core_costs(self, core_costs: FloatArray) -> WeightedPoints:
        """Return the points with squared mutual reachability as the cost."""
        return self._replace(variances=core_costs, is_mutual_reachability=True)


class NeighborLists(NamedTuple):
    """The neighbors of each query, nearest first. Unused entries contain -1 and infinity.

    Any point that a list omits costs at least as much as the list's last entry.
    """

    neighbors: IntArray  # (n_queries, n_neighbors) int32
    costs: FloatArray

    @classmethod
    def create_empty(cls, n_queries: int, n_neighbors: int) -> NeighborLists:
        """Return lists filled with the neighbor -1 and an infinite cost."""
        return cls(
            np.full((n_queries, n_neighbors), -1, np.int32),
            np.full((n_queries, n_neighbors), np.inf),
        )

    def slice_queries(self, query_slice: slice) -> NeighborLists:
        return NeighborLists(self.neighbors[query_slice], self.costs[query_slice])


def map_slices[Result](
    function: Callable[[slice], Result], count: int, max_length: int
) -> list[Result]:
    """Call `function` in parallel on near-equal slices of range(count), at most `max_length`."""
    n_slices = -(-count // max(1, max_length))
    return parallel_map(function, split_evenly(count, n_slices) if count else [])


def choose_block_size(count: int) -> int:
    """Return a multiple of LANES that gives `map_block_pairs` enough concurrent tasks."""
    return min(max(round_up(-(-count // 16)), 256), 1024)


def map_block_pairs(function: Callable[[slice, slice], None], count: int, size: int) -> None:
    """Call `function` on each pair of blocks of range(count): the diagonal, then nearby pairs.

    Concurrent calls share no block, so each may write to the neighbor lists of both its blocks.
    """
    blocks = split_by_length(count, size)
    for xor_mask in range(1 << (len(blocks) - 1).bit_length()):
        pairs = [(i, i ^ xor_mask) for i in range(len(blocks)) if i <= i ^ xor_mask < len(blocks)]
        parallel_map(lambda pair: function(blocks[pair[0]], blocks[pair[1]]), pairs)


@kernel(inner=True, reassociate=True)
def compute_pair_cost(weighted_points: WeightedPoints, first: int, second: int) -> float:
    """Return the cost between points `first` and `second`, as defined in `WeightedPoints`."""
    first_point, second_point = weighted_points.points[first], weighted_points.points[second]
    squared_distance = 0.0
    for column in range(len(first_point)):
        delta = first_point[column] - second_point[column]
        squared_distance += delta * delta
    if weighted_points.is_mutual_reachability is not None:
        variances = weighted_points.variances
        return max(squared_distance, variances[first], variances[second])
    variance = weighted_points.variances[first] + weighted_points.variances[second]
    return (
        squared_distance
        / (weighted_points.inverse_weights[first] + weighted_points.inverse_weights[second])
        + variance
    )


@kernel(inner="inline")
def try_insert_neighbor(
    neighbor_lists: NeighborLists, query: int, neighbor: int, cost: float
) -> None:
    """Insert `neighbor` into the sorted list of `query` if `cost` is below the last entry's."""
    neighbors, costs = neighbor_lists
    n_neighbors = costs.shape[1]
    if cost < costs[query, n_neighbors - 1]:
        start, rank = query * n_neighbors, n_neighbors
        # Shifting full vectors avoids branch mispredictions.
        for offset in range((n_neighbors - 1) // LANES * LANES, -1, -LANES):
            stored_costs = load_partial(costs, start + offset, n_neighbors - offset)
            stored_neighbors = load_partial(neighbors, start + offset, n_neighbors - offset)
            first_lane = count_trailing_zeros(pack_mask(splat(cost) < stored_costs) | (1 << LANES))
            store_lane_range(
                costs, start + offset + 1, stored_costs, first_lane, n_neighbors - offset - 1
            )
            store_lane_range(
                neighbors,
                start + offset + 1,
                stored_neighbors,
                first_lane,
                n_neighbors - offset - 1,
            )
            rank = offset + first_lane if first_lane < LANES else rank
        costs[query, np.uintp(rank)] = cost
        neighbors[query, np.uintp(rank)] = neighbor
