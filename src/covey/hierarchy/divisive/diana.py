"""DIANA, the splinter method of Kaufman and Rousseeuw (1990), without a matrix.

Each row stores its summed distance to its cluster and to the splinter group. Moving a row then
needs one row of distances, and both children's sums are known when the split ends.
"""

from typing import NamedTuple

import numpy as np

from covey.distance.base import TILE_HEIGHT, TILE_WIDTH, DistanceProvider
from covey.distance.dispatch import DistanceSource, copy_row, fill_row, fill_tile
from covey.distance.precomputed import from_square
from covey.hierarchy.agglomerative.merges import build_linkage_matrix
from covey.hierarchy.deduplicate import find_representatives
from covey.hierarchy.divisive.splits import (
    WORK_PER_CALL,
    PositionRange,
    SplitState,
    record_split,
    split_equal_rows,
)
from covey.neighbors.base import OVERFLOW_MESSAGE
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import (
    LANES,
    count_trailing_zeros,
    fma,
    load_partial,
    max_lanes,
    maximum,
    pack_mask,
    splat,
    store_partial,
)
from covey.runtime.threads import parallel_reduce

_TIE_TOLERANCE = 1e-13  # Sums that differ by less than this fraction of their initial size tie.
_RECOMPUTE_FRACTION = 1e-3  # Sums that subtraction has reduced to this fraction are recomputed.
_MAX_SMALL_ROWS = 500
# For rows this wide, reading a stored distance is faster than recomputing it, if the matrix fits.
_MIN_MATRIX_COLUMNS, _MAX_MATRIX_ROWS = 48, 5000
_MOVED, _OVERFLOW = -np.inf, -1


class _DianaState(NamedTuple):
    # For the row at each position:
    weights: FloatArray
    cluster_sums: FloatArray  # _MOVED once it is in the splinter group
    splinter_sums: FloatArray
    scratch: FloatArray
    # For the cluster that starts at each position, so that its split can be suspended and resumed:
    progress: FloatArray  # (n_rows, 5)
    unit_weight: float  # the weight of one repetition of a weighted row


_N_UNSUMMED, _SCALE, _N_MOVED, _MOVED_WEIGHT, _MAX_DISTANCE = range(5)


@limit_blas_threads()
def compute_diana_linkage(
    distances: DistanceProvider, weights: FloatArray | None = None
) -> FloatArray:
    """Return the linkage matrix. A cluster's height is its diameter."""
    distances = distances.materialize()
    distances.require_comparable()
    representatives, sizes = find_representatives(distances, weights)
    row_indices = np.flatnonzero(sizes)
    if representatives is not None:
        distances = distances.take(row_indices)
    splits = SplitState.from_rows(row_indices)
    if len(row_indices) > 1:
        _split_all_clusters(distances, sizes[row_indices], splits)
        # A diameter is the maximum distance computed in a cluster's split or in any descendant's.
        bounds = (splits.split_ranges[1:] + np.array([1, 0])).ravel()
        splits.heights[1:] = np.maximum.reduceat(np.append(splits.heights, 0), bounds)[::2]
    return build_linkage_matrix(splits.to_merges(), representatives)


def _split_all_clusters(
    distances: DistanceProvider, weights: FloatArray, splits: SplitState
) -> None:
    """Split down to single rows, recording each split and its maximum distance in `splits`."""
    n_rows = distances.n_rows
    n_columns = 1 if distances.values is None else distances.values.shape[1]
    source: DistanceSource
    if n_columns >= _MIN_MATRIX_COLUMNS and n_rows <= _MAX_MATRIX_ROWS:
        source, n_columns = from_square(distances.to_square()).copy(), 1
    else:
        source = distances.source.copy()
    source_buffer = source.copy()
    cluster_sums, splinter_sums, scratch = np.zeros((3, n_rows))
    unit_weight = min(1.0, float(weights.min()))
    state = _DianaState(
        weights, cluster_sums, splinter_sums, scratch, np.zeros((n_rows, 5)), unit_weight
    )
    if n_rows <= _MAX_SMALL_ROWS:
        state.progress[0, _N_UNSUMMED] = n_rows
    else:
        state.cluster_sums[:] = _compute_distance_sums(source, weights)

    def split_range(position_range: PositionRange) -> int:
        finished_position = _split_range(
            source, source_buffer, state, splits, *position_range, WORK_PER_CALL // (n_columns + 8)
        )
        if finished_position == _OVERFLOW:
            raise ValueError(OVERFLOW_MESSAGE)
        return finished_position

    splits.split_all(split_range)


def _compute_distance_sums(source: DistanceSource, weights: FloatArray) -> FloatArray:
    """Return each row's sum of distances to all other rows, weighted by their `weights`."""

    def sum_row_range(row_start: int) -> FloatArray:
        totals = np.zeros(len(weights))
        _sum_row_range(source, weights, row_start, np.empty((TILE_HEIGHT, TILE_WIDTH)), totals)
        return totals

    add = np.errstate(over="ignore")(np.add)  # `_split_range` reports overflow.
    return parallel_reduce(sum_row_range, range(0, len(weights), TILE_HEIGHT), add)


@kernel(reassociate=True)
def _sum_row_range(
    source: DistanceSource,
    weights: FloatArray,
    row_start: int,
    tile: FloatArray,
    totals: FloatArray,
) -> None:
    """Add the weighted distances from `len(tile)` rows to later rows to the `totals` of both."""
    n_rows = len(weights)
    row_stop = min(row_start + len(tile), n_rows)
    for start in range(row_start, n_rows, tile.shape[1]):
        stop = min(start + tile.shape[1], n_rows)
        fill_tile(source, row_start, row_stop, source, start, stop, tile)
        for row in range(row_start, row_stop):
            first, weight, total = max(start, row + 1), weights[row], 0.0
            row_distances, other_weights, other_totals = (
                tile[row - row_start, first - start :],
                weights[first:],
                totals[first:],
            )
            for index in range(stop - first):
                total += row_distances[index] * other_weights[index]
                other_totals[index] += row_distances[index] * weight
            totals[row] += total


@kernel
def _split_range(
    source: DistanceSource,
    source_buffer: DistanceSource,
    state: _DianaState,
    splits: SplitState,
    start: int,
    end: int,
    budget: int,
) -> int:
    """Split the clusters in start:end until about `budget` distances have been computed.

    Return the first unfinished position, or _OVERFLOW.
    """
    while start < end and budget > 0:
        stop, progress = splits.stops[start], state.progress[start]
        budget -= stop - start
        if stop - start == 1:
            start = stop
        elif progress[_N_UNSUMMED]:
            progress[_N_UNSUMMED] -= 1
            row, total = start + int(progress[_N_UNSUMMED]), 0.0
            fill_row(source, row, source, start, stop, state.scratch[start:])
            for other in range(start, stop):
                total += state.weights[other] * state.scratch[other] if other != row else 0.0
            state.cluster_sums[row] = total
        else:
            if not progress[_N_MOVED]:
                max_sum = _update_gains(state, start, stop, 0.0, 1.0, 0.0)
                if max_sum == np.inf:
                    return _OVERFLOW
                if max_sum < _RECOMPUTE_FRACTION * progress[_SCALE]:
                    progress[_N_UNSUMMED], progress[_SCALE] = stop - start, 0.0
                    continue
                if max_sum == 0:
                    split_equal_rows(splits, start, stop)
                    continue
                progress[_SCALE] = max(progress[_SCALE], max_sum)
            budget = _grow_splinter(source, state, start, stop, budget)
            if budget > 0:
                _partition_cluster(source, source_buffer, state, splits, start, stop)
    return start


@kernel(inner=True)
def _grow_splinter(
    source: DistanceSource, state: _DianaState, start: int, stop: int, budget: int
) -> int:
    """Move rows to the splinter group while any is nearer to it than to the rest on average.

    Return the remaining `budget`, which is positive only if the group is complete.
    """
    progress, remaining_weight = state.progress[start], 0.0
    for row in range(start, stop):
        remaining_weight += state.weights[row] if state.cluster_sums[row] != _MOVED else 0.0
    moved_weight = 0.0
    while progress[_N_MOVED] < stop - start - 1:
        inverse_rest_weight = 1 / (remaining_weight - state.unit_weight)
        inverse_splinter_weight = 1 / progress[_MOVED_WEIGHT] if progress[_N_MOVED] else 0.0
        max_gain = _update_gains(
            state, start, stop, moved_weight, inverse_rest_weight, inverse_splinter_weight
        )
        tolerance = _TIE_TOLERANCE * progress[_SCALE] * inverse_rest_weight
        if moved_weight:
            budget -= stop - start
            if budget <= 0:
                return budget
        if max_gain <= tolerance and progress[_N_MOVED]:
            return max(budget, 1)
        row = _find_first_reaching(state.scratch, start, stop, max_gain - tolerance)
        fill_row(source, row, source, start, stop, state.scratch[start:])
        state.scratch[row], state.cluster_sums[row], moved_weight = 0.0, _MOVED, state.weights[row]
        remaining_weight -= moved_weight
        progress[_N_MOVED] += 1
        progress[_MOVED_WEIGHT] += moved_weight
    _update_gains(state, start, stop, moved_weight, 0.0, 0.0)
    return max(budget, 1)


@kernel(inner=True)
def _update_gains(
    state: _DianaState,
    start: int,
    stop: int,
    moved_weight: float,
    inverse_rest_weight: float,
    inverse_splinter_weight: float,
) -> float:
    """Write each row's gain from joining the splinter group to `scratch`; return the maximum.

    If `moved_weight` is nonzero, `scratch` contains the distances of the row that just moved, and
    they are first added to `splinter_sums`.
    """
    max_gain = max_distances = splat(0.0)
    for offset in range(start, stop, LANES):
        splinter_sum = load_partial(state.splinter_sums, offset, stop - offset)
        if moved_weight:
            distances = load_partial(state.scratch, offset, stop - offset)
            max_distances = maximum(distances, max_distances)
            splinter_sum = fma(distances, splat(moved_weight), splinter_sum)
            store_partial(state.splinter_sums, offset, splinter_sum, stop - offset)
        rest_sum = load_partial(state.cluster_sums, offset, stop - offset) - splinter_sum
        gains = rest_sum * splat(inverse_rest_weight) - splinter_sum * splat(
            inverse_splinter_weight
        )
        store_partial(state.scratch, offset, gains, stop - offset)
        max_gain = maximum(gains, max_gain)
    state.progress[start, _MAX_DISTANCE] = max(
        state.progress[start, _MAX_DISTANCE], max_lanes(max_distances)
    )
    return max_lanes(max_gain)


@kernel(inner=True)
def _find_first_reaching(values: FloatArray, start: int, stop: int, threshold: float) -> int:
    """Return the first index in start:stop whose value is at least `threshold`, else `start`."""
    for offset in range(start, stop, LANES):
        match_mask = pack_mask(load_partial(values, offset, stop - offset) >= splat(threshold))
        if match_mask:
            return offset + count_trailing_zeros(match_mask)
    return start


@kernel(inner=True)
def _partition_cluster(
    source: DistanceSource,
    source_buffer: DistanceSource,
    state: _DianaState,
    splits: SplitState,
    start: int,
    stop: int,
) -> None:
    """Move the splinter group after the other rows of start:stop, and record the split.

    Both children's sums are set, and the progress is reset. Order is preserved, as it breaks ties.
    """
    progress, middle, n_moved = state.progress[start], start, 0
    # Until the split is recorded, these positions of `split_ranges` and `heights` are free.
    for position in range(start, stop):
        row, weight = splits.row_indices[position], state.weights[position]
        cluster_sum, splinter_sum = state.cluster_sums[position], state.splinter_sums[position]
        state.splinter_sums[position] = 0.0
        if cluster_sum == _MOVED:
            n_moved += 1
            copy_row(source, position, source_buffer, start + n_moved)
            splits.split_ranges[start + n_moved, 0], splits.heights[start + n_moved] = row, weight
            state.scratch[start + n_moved] = splinter_sum
        else:
            if n_moved:
                copy_row(source, position, source, middle)
            splits.row_indices[middle], state.weights[middle] = row, weight
            state.cluster_sums[middle] = cluster_sum - splinter_sum
            middle += 1
    for position in range(middle, stop):
        buffer_position = start + 1 + position - middle
        copy_row(source_buffer, buffer_position, source, position)
        splits.row_indices[position], state.weights[position] = (
            splits.split_ranges[buffer_position, 0],
            splits.heights[buffer_position],
        )
        state.cluster_sums[position] = state.scratch[buffer_position]
    record_split(splits, start, middle, stop, progress[_MAX_DISTANCE])
    progress[_N_MOVED] = progress[_MOVED_WEIGHT] = progress[_MAX_DISTANCE] = 0.0
