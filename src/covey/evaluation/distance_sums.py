"""Each row's sum of distances to every cluster, for any number of clusterings in one pass."""

from collections.abc import Callable
from itertools import pairwise
from typing import NoReturn

import numpy as np
from scipy.spatial.distance import cdist

from covey.distance.base import DistanceProvider
from covey.distance.providers import NativeDistanceProvider
from covey.evaluation.cluster_means import compute_cluster_means
from covey.runtime.arrays import BoolArray, FloatArray, IntArray, allocate_aligned
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import round_up
from covey.runtime.threads import parallel_map

_TILE_ELEMENTS = 1 << 16
_MAX_SLICE_ROWS = 256
_MIN_SLICE_ROWS = 16
_TRIANGLE_HEIGHT, _TRIANGLE_WIDTH = 128, 1024
_MAX_SUMS_PER_SLICE = 1 << 19
_MAX_STORED_SUMS = 1 << 24
# Computing each pair only once is faster only when clusters fill entire tiles.
_MIN_ROWS_FOR_SYMMETRY = 1000
_MIN_MEAN_SIZE_FOR_SYMMETRY = 64
_SQUARED_METRICS = ("sqeuclidean", "cosine", "correlation")


def map_distance_sums[Result](
    reduce_sums: Callable[[slice, FloatArray], Result],
    full_distances: DistanceProvider,
    row_indices: IntArray,
    weights: FloatArray,
    flat_codes: IntArray,
    n_flat_clusters: int,
) -> list[Result]:
    """Return `reduce_sums(row_slice, sums)` for consecutive slices of `row_indices`.

    `flat_codes` is (n_rows, n_clusterings): row j adds its weighted distance to each cluster in
    `flat_codes[j]`. `sums` is (n_flat_clusters, slice length), up to a constant factor. Rows
    should be sorted by `flat_codes`, so that runs of equal codes are accumulated together.
    """
    distances, n_rows = full_distances.take(row_indices), len(row_indices)
    slice_length = int(
        np.clip(
            _MAX_SUMS_PER_SLICE // n_flat_clusters // _MIN_SLICE_ROWS * _MIN_SLICE_ROWS,
            _MIN_SLICE_ROWS,
            _MAX_SLICE_ROWS,
        )
    )
    row_slices = [
        slice(start, min(start + slice_length, n_rows)) for start in range(0, n_rows, slice_length)
    ]
    if distances.is_native:
        distances.source  # noqa: B018  Build the lazy attribute before the threads start.

    compute_sums: Callable[[slice], FloatArray]
    if _has_closed_form(distances):
        assert isinstance(distances, NativeDistanceProvider)
        compute_sums = _make_moment_sum_function(
            distances.transformed_rows, weights, flat_codes, n_flat_clusters
        )
    elif (
        flat_codes.shape[1] == 1
        and distances.is_native
        and _should_use_symmetry(n_rows, n_flat_clusters)
    ):
        all_sums = _compute_symmetric_sums(distances, weights, flat_codes[:, 0], n_flat_clusters)
        row_slices, compute_sums = [slice(0, n_rows)], lambda _: all_sums
    else:
        compute_sums = _make_tiled_sum_function(distances, weights, flat_codes, n_flat_clusters)

    def process_slice(row_slice: slice) -> Result:
        sums = compute_sums(row_slice)
        if np.isnan(sums.max()):
            _raise_undefined_distance_error(
                full_distances, row_indices[row_slice][np.isnan(sums).any(axis=0)][0], row_indices
            )
        return reduce_sums(row_slice, sums)

    return full_distances.map_tasks(process_slice, row_slices)


def _raise_undefined_distance_error(
    full_distances: DistanceProvider, row: int, other_indices: IntArray
) -> NoReturn:
    """Raise the error for `row` and the first of `other_indices` at a NaN distance from it."""
    other_indices = other_indices[other_indices != row]
    row_distances = np.empty((1, len(other_indices)))
    full_distances.take(np.array([row])).fill_distances(
        0, 1, 0, len(other_indices), row_distances, full_distances.take(other_indices)
    )
    full_distances.raise_incomparable_error(
        *sorted((row, other_indices[np.isnan(row_distances[0]).argmax()]))
    )


def _has_closed_form(distances: DistanceProvider) -> bool:
    """Return whether sums follow from cluster moments: a squared metric, and no missing value."""
    return distances.metric in _SQUARED_METRICS and not distances.has_missing


def _should_use_symmetry(n_rows: int, n_flat_clusters: int) -> bool:
    """Return whether clusters are large enough, and sums few enough, to compute each pair once."""
    min_rows = max(_MIN_ROWS_FOR_SYMMETRY, _MIN_MEAN_SIZE_FOR_SYMMETRY * n_flat_clusters)
    return n_rows >= min_rows and n_rows * n_flat_clusters <= _MAX_STORED_SUMS


def _make_moment_sum_function(
    X: FloatArray, weights: FloatArray, flat_codes: IntArray, n_flat_clusters: int
) -> Callable[[slice], FloatArray]:
    """Return a function from a row slice to its sums of squared distances, in closed form.

    The sum over a cluster is its weight times the squared distance to its mean, plus its SSE.
    """
    X = X - X[0]
    X /= np.ldexp(1.0, np.frexp(max(X.max(), -X.min()))[1])  # Prevents underflow.
    means, sizes, cluster_sse = (
        np.zeros((n_flat_clusters, X.shape[1])),
        *np.zeros((2, n_flat_clusters, 1)),
    )
    for codes in flat_codes.T:
        present_codes, first_rows, indices = np.unique(
            codes, return_index=True, return_inverse=True
        )
        # Offsets from a member make the mean of identical rows exact.
        offsets = compute_cluster_means(X - X[first_rows[indices]], indices, weights)
        means[present_codes] = X[first_rows] + offsets
        residuals = X - means[codes]
        squared_distances = np.einsum("ij,ij->i", residuals, residuals)
        sizes[present_codes, 0] = np.bincount(indices, weights)
        cluster_sse[present_codes, 0] = np.bincount(indices, weights * squared_distances)
    return lambda row_slice: sizes * cdist(means, X[row_slice], "sqeuclidean") + cluster_sse


def _make_tiled_sum_function(
    distances: DistanceProvider, weights: FloatArray, flat_codes: IntArray, n_flat_clusters: int
) -> Callable[[slice], FloatArray]:
    """Return a function from a row slice to its distance sums, computed one tile at a time."""
    n_rows = distances.n_rows
    is_run_end = np.ones(n_rows, bool)
    is_run_end[:-1] = (flat_codes[1:] != flat_codes[:-1]).any(axis=1)

    def compute_sums(row_slice: slice) -> FloatArray:
        width = row_slice.stop - row_slice.start
        height = min(n_rows, _TILE_ELEMENTS // width // _MIN_SLICE_ROWS * _MIN_SLICE_ROWS)
        tile, run_sums, sums = (
            np.empty((height, width)),
            np.zeros(width),
            np.zeros((n_flat_clusters, width)),
        )
        for row_start in range(0, n_rows, height):
            row_stop = min(row_start + height, n_rows)
            distances.fill_distances(row_start, row_stop, row_slice.start, row_slice.stop, tile)
            if row_start < row_slice.stop and row_slice.start < row_stop:
                _clear_diagonal(tile, row_start, row_stop, row_slice.start, row_slice.stop)
            _accumulate_tile_rows(
                tile, row_start, row_stop, weights, flat_codes, is_run_end, run_sums, sums
            )
        return sums

    return compute_sums


def _clear_diagonal(
    tile: FloatArray, row_start: int, row_stop: int, column_start: int, column_stop: int
) -> None:
    """Set self-distances to 0: they are undefined for a row with no comparable values."""
    diagonal_indices = np.arange(max(row_start, column_start), min(row_stop, column_stop))
    tile[diagonal_indices - row_start, diagonal_indices - column_start] = 0


@kernel
def _accumulate_tile_rows(
    tile: FloatArray,
    row_start: int,
    row_stop: int,
    weights: FloatArray,
    flat_codes: IntArray,
    is_run_end: BoolArray,
    run_sums: FloatArray,
    sums: FloatArray,
) -> None:
    """Add the weighted rows of `tile` to `run_sums`, which has one entry per tile column.

    At the end of each run of equal `flat_codes`, adds `run_sums` to those rows of `sums` and
    resets it. An unfinished run carries over to the next call.
    """
    for row in range(row_start, row_stop):
        weight = weights[row]
        for column in range(len(run_sums)):
            run_sums[column] += weight * tile[row - row_start, column]
        if is_run_end[row]:
            for clustering in range(flat_codes.shape[1]):
                flat_code = np.uintp(flat_codes[row, clustering])
                for column in range(len(run_sums)):
                    sums[flat_code, column] += run_sums[column]
            for column in range(len(run_sums)):
                run_sums[column] = 0


def _compute_symmetric_sums(
    distances: DistanceProvider, weights: FloatArray, codes: IntArray, n_flat_clusters: int
) -> FloatArray:
    """Return all (n_flat_clusters, n_rows) sums, computing each distance once."""
    n_rows = distances.n_rows
    run_starts = np.flatnonzero(np.diff(codes)) + 1
    boundaries = np.union1d(np.arange(0, n_rows, _TRIANGLE_HEIGHT), [*run_starts, n_rows]).tolist()
    run_stops = np.append(run_starts, n_rows).repeat(np.diff([0, *run_starts, n_rows]))
    sums = np.zeros((n_flat_clusters, n_rows))

    def sum_row_range(row_range: tuple[int, int]) -> tuple[FloatArray, FloatArray]:
        """Return the range's sums over itself and later rows, and the later rows' sums over it."""
        row_start, row_stop = row_range
        tile = allocate_aligned(row_stop - row_start, _TRIANGLE_WIDTH)
        row_sums, column_sums = (
            np.zeros((n_flat_clusters, row_stop - row_start)),
            np.zeros(n_rows - row_start),
        )
        aligned_starts = range(round_up(row_start + 1, _TRIANGLE_WIDTH), n_rows, _TRIANGLE_WIDTH)
        for column_start, column_stop in pairwise([row_start, *aligned_starts, n_rows]):
            distances.fill_distances(row_start, row_stop, column_start, column_stop, tile)
            if column_start == row_start:
                _clear_diagonal(tile, row_start, row_stop, column_start, column_stop)
            _accumulate_symmetric_tile(
                tile,
                row_start,
                column_start,
                column_stop,
                weights,
                codes,
                run_stops,
                row_sums,
                column_sums,
            )
        return row_sums, column_sums[row_stop - row_start :]

    # Batching bounds the memory of partial sums, which must be added in order.
    row_ranges = list(pairwise(boundaries))
    batch_size = max(_MIN_SLICE_ROWS, _MAX_STORED_SUMS // n_rows)
    for batch_start in range(0, len(row_ranges), batch_size):
        batch = row_ranges[batch_start : batch_start + batch_size]
        for (row_start, row_stop), (row_sums, column_sums) in zip(
            batch, parallel_map(sum_row_range, batch), strict=True
        ):
            sums[:, row_start:row_stop] += row_sums
            sums[codes[row_start], row_stop:] += column_sums
    return sums


@kernel(reassociate=True)
def _accumulate_symmetric_tile(
    tile: FloatArray,
    row_start: int,
    column_start: int,
    column_stop: int,
    weights: FloatArray,
    codes: IntArray,
    run_stops: IntArray,
    row_sums: FloatArray,
    column_sums: FloatArray,
) -> None:
    """Add each weighted distance in `tile` to both `row_sums` and `column_sums`.

    `row_sums` is (n_clusters, tile height), indexed by the column's cluster. `column_sums` is
    indexed from `row_start`. `run_stops[j]` is the end of the run of equal `codes` containing j.
    """
    run_start = column_start
    while run_start < column_stop:
        run_stop = min(run_stops[run_start], column_stop)
        run_weights, run_sums = weights[run_start:run_stop], column_sums[run_start - row_start :]
        for row in range(len(tile)):
            row_distances, weight, total = (
                tile[row, run_start - column_start :],
                weights[row_start + row],
                0.0,
            )
            for offset in range(len(run_weights)):
                total += row_distances[offset] * run_weights[offset]
                run_sums[offset] += row_distances[offset] * weight
            row_sums[codes[run_start], row] += total
        run_start = run_stop
