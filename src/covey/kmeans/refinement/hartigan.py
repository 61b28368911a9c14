"""Hartigan's method, which moves single rows, and random swap, which moves single centers.

A row attracts its own center, so Lloyd can keep it in a cluster although moving it would lower the
SSE. This matters for small clusters. A fixed point of Hartigan's method is also one of Lloyd's.

Random swap (Fränti) moves one center to a D²-sampled row, reassigns the rows, and accepts the
result if the SSE is lower. It runs in one kernel, and on tiny data costs a tenth of an add-remove
cycle.
"""

import numpy as np

from covey.kmeans.data import KMeansData
from covey.kmeans.datasets import SingleBlockDataset
from covey.kmeans.init import sample_by_cumulative_weight
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned, allocate_aligned_zeros
from covey.runtime.jit import kernel
from covey.runtime.simd.permute import gather_lanes
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    convert,
    count_trailing_zeros,
    fma,
    get_lane_indices,
    increment_opaque,
    load,
    load_partial,
    minimum,
    pack_mask,
    round_up,
    splat,
    store,
    sum_lanes,
    where,
)

_MAX_ROWS_PER_CLUSTER = 200
_MAX_ELEMENTS = 1 << 18  # An iteration is single-threaded and has no prefilter.
_MAX_ITERATIONS = 20
# A swap is aborted if this many more equal SSE decreases would not make it the best.
_LOOKAHEAD_ITERATIONS = 8
_MIN_RELATIVE_DECREASE = 1e-9  # Prevents rounding from moving a row back and forth.
_RowsWithOrigin = tuple[FloatArray, FloatArray]  # values, origin
_MeansWithSizes = tuple[FloatArray, FloatArray]  # The means are padded to a multiple of LANES.


def supports_hartigan(data: KMeansData) -> bool:
    """Return whether `data` is one small block of dense, finite, Euclidean rows."""
    dataset = data.dataset
    if not isinstance(dataset, SingleBlockDataset) or dataset.is_sparse or data.is_spherical:
        return False
    return dataset.full_block.values.size <= _MAX_ELEMENTS and bool(
        np.isfinite(dataset.full_block.values).all()
    )


def refine_hartigan(data: KMeansData, centers: FloatArray) -> FloatArray:
    """Return `centers` refined by Hartigan's method, with an SSE that is no higher.

    They are returned unchanged if there is one center, the clusters are large, or
    `supports_hartigan(data)` is False.
    """
    if 1 < len(centers) >= data.dataset.n_rows / _MAX_ROWS_PER_CLUSTER and supports_hartigan(data):
        return run_random_swap(data, centers, np.empty(0))[0]
    return centers


def run_random_swap(
    data: KMeansData, centers: FloatArray, quantiles: FloatArray
) -> tuple[FloatArray, float]:
    """Run Hartigan's method, then one swap per random quantile. Return the best centers and SSE."""
    assert isinstance(data.dataset, SingleBlockDataset)
    values, weights, *_ = data.dataset.full_block
    (n_rows, n_columns), n_padded_rows, n_clusters = (
        values.shape,
        round_up(len(values)),
        len(centers),
    )
    tiles = allocate_aligned_zeros(
        (n_padded_rows // LANES, round_up(n_columns, 2), LANES), np.float64
    )
    rows, row_buffers = (values, data.origin), np.zeros((3, n_padded_rows))
    row_buffers[0, :n_rows] = 1 if weights is None else weights
    best_centers, label_buffer = centers - data.origin, np.zeros(n_padded_rows + LANES, np.int64)
    initial_centers, means = allocate_aligned(2, n_clusters, round_up(n_columns))
    scratch = (
        initial_centers,
        means,
        np.empty(n_clusters),
        label_buffer[:n_padded_rows],
        label_buffer[n_padded_rows:],
    )
    sse = _run_swap_trials(
        rows,
        tiles,
        row_buffers[0],
        quantiles,
        best_centers,
        row_buffers[1],
        row_buffers[2],
        *scratch,
    )
    return best_centers + data.origin, sse


@kernel(inner="inline")
def _load_shifted_row(rows: _RowsWithOrigin, row: int, column: int) -> Vector:
    """Return up to LANES values of `row` from `column` on, minus the origin, as float64."""
    (values, origin), count = rows, len(rows[1]) - column
    coordinates = convert(load_partial(values, row * len(origin) + column, count), np.float64)
    return coordinates - load_partial(origin, column, count)


@kernel(inner=True)
def _pack_tile(rows: _RowsWithOrigin, first: int, tiles: FloatArray, slot: int) -> None:
    """Transpose LANES rows, from row `first`, into `tiles[slot]`, padding with the last row."""
    values, origin = rows
    row_indices = minimum(
        get_lane_indices() + splat(np.int32(first)), splat(np.int32(len(values) - 1))
    )
    flat_values, offsets = values.reshape(values.size), row_indices * splat(np.int32(len(origin)))
    for column in range(len(origin)):
        lanes = convert(gather_lanes(flat_values[column:], offsets), np.float64) - splat(
            origin[column]
        )
        store(tiles, (slot * tiles.shape[1] + column) * LANES, lanes)


@kernel(inner="inline")
def _move_row(
    rows: _RowsWithOrigin,
    row: int,
    weight: float,
    source: int,
    target: int,
    clusters: _MeansWithSizes,
) -> float:
    """Move `row` to `target` if that lowers the SSE, and return the decrease.

    Updates `clusters`. If `source` is -1, the row is always added and the decrease is infinite.
    """
    (means, sizes), n_columns = clusters, len(rows[1])
    source_offset, target_offset = source * means.shape[1], target * means.shape[1]
    new_target_size, removal_fraction, sse_decrease = sizes[np.uint64(target)] + weight, 0.0, np.inf
    if source >= 0:
        source_squares = target_squares = splat(0.0)
        column, new_source_size = 0, sizes[source] - weight
        while column < n_columns:
            coordinates = _load_shifted_row(rows, row, column)
            source_delta, target_delta = (
                coordinates - load(means, source_offset + column),
                coordinates - load(means, target_offset + column),
            )
            source_squares, target_squares, column = (
                fma(source_delta, source_delta, source_squares),
                fma(target_delta, target_delta, target_squares),
                column + LANES,
            )
        removal_fraction = weight / new_source_size
        removal_decrease = sum_lanes(source_squares) * sizes[source] * removal_fraction
        sse_decrease = removal_decrease - sum_lanes(target_squares) * sizes[np.uint64(target)] * (
            weight / new_target_size
        )
        if not (
            new_source_size > _MIN_RELATIVE_DECREASE * weight
            and sse_decrease > _MIN_RELATIVE_DECREASE * removal_decrease
        ):
            return 0.0
        sizes[source] = new_source_size
    column, sizes[np.uint64(target)] = 0, new_target_size
    while column < n_columns:
        coordinates = _load_shifted_row(rows, row, column)
        if source >= 0:
            mean = load(means, source_offset + column)
            store(
                means,
                source_offset + column,
                fma(mean - coordinates, splat(removal_fraction), mean),
            )
        mean = load(means, target_offset + column)
        store(
            means,
            target_offset + column,
            fma(coordinates - mean, splat(weight / new_target_size), mean),
        )
        column += LANES
    return sse_decrease


@kernel(inner="inline")
def _compute_tile_squared_distances(
    tiles: FloatArray, slot: int, centers: FloatArray, cluster: int
) -> Vector:
    """Return the squared distances from the rows of `tiles[slot]` to `centers[cluster]`.

    Two alternating sums hide the FMA latency. An odd column count is padded with zeros.
    """
    even = odd = splat(0.0)
    pair, width = 0, tiles.shape[1]
    while True:
        offset, column = (slot * width + 2 * pair) * LANES, np.uint64(2 * pair)
        x = load(tiles, offset) - splat(centers[np.uint64(cluster), column])
        y = load(tiles, offset + LANES) - splat(centers[np.uint64(cluster), column + np.uint64(1)])
        even, odd, pair = fma(x, x, even), fma(y, y, odd), increment_opaque(pair)
        if 2 * pair == width:
            return even + odd


@kernel
def _run_swap_trials(
    rows: _RowsWithOrigin,
    tiles: FloatArray,
    weights: FloatArray,
    quantiles: FloatArray,
    best_centers: FloatArray,
    best_squared_distances: FloatArray,
    squared_distances: FloatArray,
    initial_centers: FloatArray,
    means: FloatArray,
    sizes: FloatArray,
    labels: IntArray,
    targets: IntArray,
) -> float:
    """Improve `best_centers` in place, and return their SSE. The arrays after it are scratch.

    `tiles` is zeros of shape (n_tiles, n_columns, LANES), with n_columns padded to be even.
    """
    (n_clusters, n_columns), zero = best_centers.shape, splat(0.0)
    best_sse, clusters = np.inf, (means, sizes)
    for tile_index in range(len(tiles)):
        _pack_tile(rows, tile_index * LANES, tiles, tile_index)
    for trial in range(len(quantiles) + 1):
        sample_by_cumulative_weight(
            best_squared_distances, weights, quantiles[trial - 1 : trial], targets
        )
        swapped_cluster = trial % n_clusters if trial else -1
        for cluster in range(n_clusters):
            sizes[cluster] = 0.0
            for column in range(0, n_columns, LANES):
                coordinates = load_partial(
                    best_centers, cluster * n_columns + column, n_columns - column
                )
                coordinates = (
                    _load_shifted_row(rows, targets[0], column)
                    if cluster == swapped_cluster
                    else coordinates
                )
                store(initial_centers, cluster * initial_centers.shape[1] + column, coordinates)
                store(means, cluster * initial_centers.shape[1] + column, zero)

        # The first iteration assigns the rows. The last moves none, so its SSE is exact.
        iteration, sse, sse_decrease = 0, 0.0, np.inf
        while sse_decrease > 0 and sse - _LOOKAHEAD_ITERATIONS * sse_decrease < best_sse:
            centers, sse_lanes, sse_decrease = means if iteration else initial_centers, zero, 0.0
            for first in range(0, len(weights), LANES):
                weight = load(weights, first)
                label = target = load(labels, first) if iteration else splat(np.int64(-1))
                min_cost, assigned_squared_distance = splat(np.inf), zero
                for cluster in range(n_clusters):
                    size, is_assigned = splat(sizes[cluster]), label == splat(cluster)
                    cost = _compute_tile_squared_distances(tiles, first // LANES, centers, cluster)
                    assigned_squared_distance = where(is_assigned, cost, assigned_squared_distance)
                    # In this order, the division does not depend on the distance sum.
                    if iteration:
                        cost *= size / (size + where(is_assigned, -weight, weight))
                    target, min_cost = (
                        where(cost < min_cost, splat(cluster), target),
                        minimum(cost, min_cost),
                    )
                store(squared_distances, first, assigned_squared_distance)
                store(labels, first, label)
                store(targets, 0, target)
                sse_lanes = fma(assigned_squared_distance, weight, sse_lanes)
                move_mask = pack_mask((target != label) & (weight > zero)) * (
                    iteration < _MAX_ITERATIONS
                )
                while move_mask:
                    lane, move_mask = count_trailing_zeros(move_mask), move_mask & (move_mask - 1)
                    row, target_cluster = np.uint64(first + lane), targets[np.uint64(lane)]
                    # Earlier rows of the tile may have changed either mean.
                    row_decrease = _move_row(
                        rows, first + lane, weights[row], labels[row], target_cluster, clusters
                    )
                    labels[row], sse_decrease = (
                        target_cluster if row_decrease > 0 else labels[row],
                        sse_decrease + row_decrease,
                    )
            iteration, sse = iteration + 1, sum_lanes(sse_lanes)

        if iteration > 1 and sse_decrease == 0 and sse < best_sse * (1 - _MIN_RELATIVE_DECREASE):
            best_sse = sse
            for offset in range(0, len(squared_distances), LANES):
                store(best_squared_distances, offset, load(squared_distances, offset))
            for cluster in range(n_clusters):
                for column in range(n_columns):
                    best_centers[cluster, column] = means[cluster, column]
    return best_sse
