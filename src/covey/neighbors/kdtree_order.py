"""Sorting points into kd-tree order by quickselect on packed keys."""

from functools import partial

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, count_trailing_zeros, load, pack_mask, splat, where
from covey.runtime.threads import parallel_map

_SUBTREE_SIZE = 1 << 13  # One task fully orders this many points, while they are in its cache.
_SAMPLE_SIZE = 32
_MAGNITUDE_MASK = (1 << 63) - 1


def compute_kd_order(points: FloatArray, point_indices: IntArray) -> IntArray:
    """Order `point_indices` so that each aligned power-of-two run is split on its widest axis.

    A key is a coordinate whose low bits are replaced by the point index. Rounding can put a point
    in the wrong half, which loosens a box but cannot change the result of a search.
    """
    points, keys = as_read_only(points), point_indices.astype(np.int64)
    index_mask = (1 << len(points).bit_length()) - 1

    def split_run(start: int, size: int, min_size: int) -> None:
        run, sample = keys[start : start + size], np.empty(LANES, np.int64)
        _split_runs(points, run, size, min_size, index_mask, sample)

    size = 1 << (len(keys) - 1).bit_length()
    while size > LANES:
        min_size = size // 2 if size > _SUBTREE_SIZE else LANES
        parallel_map(partial(split_run, size=size, min_size=min_size), range(0, len(keys), size))
        size = min_size
    keys &= index_mask
    return keys


@kernel
def _split_runs(
    points: FloatArray, keys: IntArray, size: int, min_size: int, index_mask: int, sample: IntArray
) -> None:
    """Split runs of `size` keys at the median, repeatedly, until they have `min_size` keys."""
    while size > min_size:
        for start in range(0, len(keys) - size // 2, size):
            run = keys[start : start + size]
            _write_keys(points, run, index_mask)
            _partition_keys(run, size // 2, sample)
        size //= 2


@kernel(inner="inline")
def _write_keys(points: FloatArray, run: IntArray, index_mask: int) -> None:
    """Rewrite the keys of `run` for the axis with the largest sample variance."""
    n_sampled = min(len(run), _SAMPLE_SIZE)
    origin, stride = points[run[0] & index_mask], len(run) // n_sampled
    axis, max_scatter = 0, -1.0
    for column in range(points.shape[1]):
        total = sum_of_squares = 0.0
        for index in range(n_sampled):
            point_index = np.uintp(run[np.uintp(index * stride)] & index_mask)
            delta = points[point_index, column] - origin[column]
            total += delta
            sum_of_squares += delta * delta
        if sum_of_squares * n_sampled - total * total > max_scatter:
            axis, max_scatter = column, sum_of_squares * n_sampled - total * total
    offset = origin[axis]
    for index in range(len(run)):
        point_index = np.uintp(run[index] & index_mask)
        bits = np.float64(points[point_index, np.uintp(axis)] - offset).view(np.int64)
        # Flipping a negative float's magnitude bits makes the integers sort as the floats do.
        sortable_bits = bits ^ ((bits >> 63) & _MAGNITUDE_MASK)
        run[index] = (sortable_bits & ~index_mask) | np.int64(point_index)


@kernel(inner="inline")
def _partition_keys(keys: IntArray, count: int, sample: IntArray) -> None:
    """Move the `count` smallest of the distinct `keys` to the front, by quickselect."""
    while 0 < count < len(keys):
        pivot, n_below = _select_pivot(keys, count, sample), 0
        for index in range(len(keys)):
            key = keys[index]
            keys[index] = keys[np.uintp(n_below)]
            keys[np.uintp(n_below)] = key
            n_below += key < pivot
        if n_below < count:
            keys, count = keys[n_below:], count - n_below
        else:
            keys = keys[:n_below]


@kernel(inner="inline")
def _select_pivot(keys: IntArray, rank: int, sample: IntArray) -> int:
    """Return a key of approximately `rank` (exactly, up to LANES keys), but never the minimum."""
    n_sampled = min(len(keys), LANES)
    for lane in range(n_sampled):
        sample[lane] = keys[np.uintp(max(lane, lane * len(keys) // LANES))]
    sampled, ranks = load(sample, 0), splat(np.int32(0))
    for lane in range(n_sampled):
        ranks = where(splat(sample[lane]) < sampled, ranks + splat(np.int32(1)), ranks)
    target_rank = np.int32(max(1, rank * n_sampled // len(keys)))
    return sample[count_trailing_zeros(pack_mask(ranks == splat(target_rank)))]
