"""Nearest neighbors in many dimensions: a float32 GEMM prefilters, and float64 decides."""

from typing import NamedTuple

import numpy as np

from covey.neighbors.base import (
    NeighborLists,
    WeightedPoints,
    choose_block_size,
    compute_pair_cost,
    map_block_pairs,
    map_slices,
    try_insert_neighbor,
)
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned_zeros
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    count_trailing_zeros,
    fma,
    load,
    max_lanes,
    maximum,
    minimum,
    pack_mask,
    round_up,
    splat,
    sum_lanes,
    where,
)

_TILE_HEIGHT, _TILE_WIDTH = 192, 1024
_MIN_TILE_HEIGHT = 32
_NO_LIMITS = np.full(_TILE_WIDTH, -np.inf, np.float32)
_NO_CAP = np.float32(np.inf)
_ELEMENTS_PER_TASK = 1 << 18
_SAMPLE_SIZE = 63
# Products of values this large do not overflow float32, and only the smallest underflow.
_MAX_EXPONENT = 50
_UNDERFLOW_MARGIN = 2.0**-70
_MIN_INVERSE_WEIGHT = 2.0**-120
_ROUND_UP_FACTOR = 1 + 2.0**-20  # Covers the float32 rounding from a cost to a squared distance.


class _PackedTargets(NamedTuple):
    """The points to search, packed in float32 and padded to a multiple of LANES."""

    coordinates: FloatArray  # centered and scaled
    squared_norms: FloatArray  # minus the rounding error bound; NaN in the padding
    inverse_weights: FloatArray  # relative to the maximum
    variances: FloatArray
    component_ids: IntArray
    point_indices: IntArray
    cost_scale: float  # converts a cost to the packed scale


class GemmNeighborSearch:
    """Exact neighbor search over points that may move within their initial bounding box."""

    def __init__(self, weighted_points: WeightedPoints) -> None:
        """Choose the origin and scale of the float32 coordinates, and allocate their buffer."""
        points = weighted_points.points
        self.weighted_points = weighted_points
        self.origin = np.median(points[:: len(points) // _SAMPLE_SIZE + 1], axis=0)
        max_deviation = max(
            (points.max(axis=0) - self.origin).max(), (self.origin - points.min(0)).max()
        )
        self.scale = 2.0 ** max(int(np.frexp(max_deviation)[1]) - _MAX_EXPONENT, -300)
        self.coordinate_buffer = np.empty(round_up(len(points)) * points.shape[1], np.float32)
        self.tile_pool: list[FloatArray] = []  # Faulting in a new tile costs more than filling it.

    def find_knn(
        self, queries: IntArray, target_indices: IntArray, n_neighbors: int
    ) -> NeighborLists:
        """Return the `n_neighbors` nearest of `target_indices` to each query.

        `target_indices` must be sorted, and must contain `queries`.
        """
        targets, neighbor_lists = (
            self._pack_targets(target_indices),
            NeighborLists.create_empty(len(queries), n_neighbors),
        )
        query_positions = np.searchsorted(target_indices, queries)

        def compare_blocks(
            query_slice: slice, target_slice: slice, limits: FloatArray = _NO_LIMITS
        ) -> None:
            coordinates = targets.coordinates[query_positions[query_slice]]
            target_coordinates = targets.coordinates[
                target_slice.start : round_up(target_slice.stop)
            ]
            try:
                tile = self.tile_pool.pop()
            except IndexError:
                tile = allocate_aligned_zeros((_TILE_WIDTH**2,), np.float32)
            products = tile[: len(coordinates) * len(target_coordinates)].reshape(
                len(coordinates), -1
            )
            np.matmul(coordinates, target_coordinates.T, out=products)
            block_positions = query_positions[query_slice]
            _insert_candidates(
                self.weighted_points,
                targets,
                query_slice.start,
                block_positions,
                target_slice.start,
                products,
                limits,
                neighbor_lists,
            )
            self.tile_pool.append(tile)

        def compare_symmetric(query_slice: slice, target_slice: slice) -> None:
            limits = _NO_LIMITS.copy()
            if query_slice != target_slice:
                _write_limits(neighbor_lists.costs[target_slice], targets.cost_scale, limits)
            compare_blocks(query_slice, target_slice, limits)

        def compare_with_all(query_slice: slice) -> None:
            # In kd order neighbors have nearby indices; comparing those first tightens the limits.
            starts = range(0, len(target_indices), _TILE_WIDTH)
            for start in sorted(
                starts, key=lambda start: abs(start - query_positions[query_slice.start])
            ):
                compare_blocks(query_slice, slice(start, start + _TILE_WIDTH))

        if len(queries) == len(target_indices):
            map_block_pairs(
                compare_symmetric, len(target_indices), choose_block_size(len(target_indices))
            )
        else:
            height = min(_TILE_HEIGHT, max(_MIN_TILE_HEIGHT, -(-len(queries) // 4)))
            map_slices(compare_with_all, len(queries), height)
        return neighbor_lists

    def _pack_targets(self, target_indices: IntArray) -> _PackedTargets:
        """Pack the points `target_indices` in float32, reusing `coordinate_buffer`."""
        count, n_columns = round_up(len(target_indices)), len(self.origin)
        coordinates = self.coordinate_buffer[: count * n_columns].reshape(count, n_columns)
        coordinates[len(target_indices) :] = 0
        squared_norms, inverse_weights, variances = allocate_aligned_zeros((3, count), np.float32)
        squared_norms[len(target_indices) :] = np.nan
        max_inverse_weight = self.weighted_points.inverse_weights[target_indices].max()
        inverse_weights[: len(target_indices)] = np.maximum(
            self.weighted_points.inverse_weights[target_indices] / max_inverse_weight,
            _MIN_INVERSE_WEIGHT,
        )
        component_ids, cost_scale = np.zeros(count, np.int32), max_inverse_weight / self.scale**2
        targets = _PackedTargets(
            coordinates,
            squared_norms,
            inverse_weights,
            variances,
            component_ids,
            target_indices,
            float(cost_scale),
        )
        map_slices(
            lambda task_slice: _fill_targets(
                self.weighted_points,
                self.origin,
                self.scale,
                task_slice.start,
                task_slice.stop,
                targets,
            ),
            len(target_indices),
            _ELEMENTS_PER_TASK // n_columns,
        )
        return targets


@kernel(reassociate=True)
def _fill_targets(
    weighted_points: WeightedPoints,
    origin: FloatArray,
    scale: float,
    start: int,
    stop: int,
    targets: _PackedTargets,
) -> None:
    """Write the coordinates, norms, variances and component ids of `targets` in start:stop."""
    # The error of a float32 squared distance is at most this fraction of |a|^2 + |b|^2.
    relative_error = (len(origin) + 16) * 2.0**-24
    inverse_scale = 1 / scale
    for position in range(start, stop):
        point_index = targets.point_indices[position]
        point, coordinates = weighted_points.points[point_index], targets.coordinates[position]
        squared_norm = 0.0
        for column in range(len(origin)):
            coordinate = (point[column] - origin[column]) * inverse_scale
            coordinates[column] = coordinate
            squared_norm += coordinate * coordinate
        targets.squared_norms[position] = squared_norm * (
            1 - relative_error
        ) - _UNDERFLOW_MARGIN * len(origin)
        # The distance alone is a lower bound on mutual reachability.
        if weighted_points.is_mutual_reachability is None:
            targets.variances[position] = (
                weighted_points.variances[point_index] * targets.cost_scale
            )
        targets.component_ids[position] = weighted_points.component_ids[point_index]


@kernel(inner="inline")
def _to_float32_limit(cost: float, cost_scale: float) -> np.float32:
    """Return the scaled `cost` in float32, never rounded down, even if it would underflow."""
    return np.float32(cost * cost_scale * _ROUND_UP_FACTOR + _UNDERFLOW_MARGIN)


@kernel
def _write_limits(costs: FloatArray, cost_scale: float, limits: FloatArray) -> None:
    """Write each query's last cost, scaled and rounded up to float32, to `limits`."""
    for query in range(len(costs)):
        limits[query] = _to_float32_limit(costs[query, -1], cost_scale)


@kernel(inner="inline")
def _compute_cost_terms(
    targets: _PackedTargets, position: int, target_start: int, products: FloatArray, offset: int
) -> tuple[Vector, Vector, Vector]:
    """Return the cost terms between the point at `position` and LANES targets.

    They are lower bounds on the squared distances, summed inverse weights and summed variances.
    """
    query_position = np.uintp(position)
    squared_norms = load(targets.squared_norms, target_start) + splat(
        targets.squared_norms[query_position]
    )
    return (
        fma(load(products, offset), splat(np.float32(-2)), squared_norms),
        load(targets.inverse_weights, target_start)
        + splat(targets.inverse_weights[query_position]),
        load(targets.variances, target_start) + splat(targets.variances[query_position]),
    )


@kernel(inner="inline")
def _estimate_limit(
    targets: _PackedTargets, position: int, start: int, products: FloatArray, n_neighbors: int
) -> np.float32:
    """Estimate a cost that somewhat more than `n_neighbors` of the targets are below."""
    min_costs = splat(np.float32(np.inf))
    for offset in range(0, len(products), LANES):
        squared_distances, inverse_weights, variances = _compute_cost_terms(
            targets, position, start + offset, products, offset
        )
        is_other_component = load(targets.component_ids, start + offset) != splat(
            targets.component_ids[position]
        )
        min_costs = where(
            is_other_component,
            minimum(squared_distances / inverse_weights + variances, min_costs),
            min_costs,
        )
    # About LANES targets are below the mean of the lane minima; three times as many, their maximum.
    fraction = n_neighbors / (2 * LANES)
    return np.float32(
        (1 - fraction) * sum_lanes(min_costs) / LANES + fraction * max_lanes(min_costs)
    )


@kernel
def _insert_candidates(
    weighted_points: WeightedPoints,
    targets: _PackedTargets,
    first_query: int,
    block_positions: IntArray,
    start: int,
    products: FloatArray,
    limits: FloatArray,
    neighbor_lists: NeighborLists,
) -> None:
    """Compute in float64, and insert, each target whose lower bound is below a query's last cost.

    `products` is (n_queries, n_targets), and is overwritten. If the targets are also queries,
    `limits` contains their last costs and their lists are updated too; otherwise it is -inf.
    """
    n_neighbors, scale = neighbor_lists.costs.shape[1], targets.cost_scale
    for row, position in enumerate(block_positions):
        query, point_index, component = (
            first_query + row,
            targets.point_indices[position],
            targets.component_ids[position],
        )
        row_products, max_costs = products[row], neighbor_lists.costs[:, n_neighbors - 1]
        # An empty list would accept every running minimum, so a first pass inserts only the best.
        estimated_limit = (
            _estimate_limit(targets, position, start, row_products, n_neighbors)
            if max_costs[query] == np.inf
            else _NO_CAP
        )
        for cap in (estimated_limit, _NO_CAP):
            limit = splat(min(cap, _to_float32_limit(max_costs[query], scale)))
            for offset in range(0, len(row_products), LANES):
                squared_distances, inverse_weights, variances = _compute_cost_terms(
                    targets, position, start + offset, row_products, offset
                )
                distance_limit = maximum(limit, load(limits, offset)) - variances
                candidate_mask = pack_mask(squared_distances < distance_limit * inverse_weights)
                if candidate_mask:
                    candidate_mask &= pack_mask(
                        load(targets.component_ids, start + offset) != splat(component)
                    )
                while candidate_mask:
                    column = offset + count_trailing_zeros(candidate_mask)
                    candidate_mask &= candidate_mask - 1
                    other, row_products[column] = (
                        start + column,
                        np.nan,
                    )  # NaN excludes it from pass two.
                    cost = compute_pair_cost(
                        weighted_points, point_index, targets.point_indices[other]
                    )
                    try_insert_neighbor(neighbor_lists, query, targets.point_indices[other], cost)
                    limit = splat(min(cap, _to_float32_limit(max_costs[query], scale)))
                    if cost * scale <= limits[column]:
                        try_insert_neighbor(neighbor_lists, other, point_index, cost)
                        limits[column] = _to_float32_limit(max_costs[other], scale)
            if cap == _NO_CAP:
                break
