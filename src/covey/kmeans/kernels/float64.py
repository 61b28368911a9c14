"""Squared distances from rows to centers in float64, vectorized over the centers.

A squared distance is summed over the observed values of a row, and is NaN if the row has none.
`transposed_centers` has shape (n_columns, n_centers), with n_centers padded to a multiple of LANES.
"""

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.permute import get_prefetch_row_count
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    convert,
    fma,
    load,
    load_partial,
    pack_mask,
    prefetch,
    splat,
    sqrt,
    store,
    store_partial,
    sum_lanes,
    where,
)

ROW_UNROLL = 4
# Up to this many columns, a scalar loop is at least twice as fast as a vector loop.
MAX_SCALAR_COLUMNS = 4
_PREFETCH_ENTRIES = 24
# A sparse squared distance is a difference. Below this fraction of its terms, cancellation leaves
# too few significant digits.
_CANCELLATION_THRESHOLD = 1e-4
_FourRows = tuple[int, int, int, int]


@kernel(inner="inline")
def add_square(total: Vector, difference: Vector, is_complete: bool) -> Vector:
    """Return `total + difference**2`, skipping NaN lanes unless `is_complete`."""
    new_total = fma(difference, difference, total)
    return new_total if is_complete else where(difference == difference, new_total, total)


@kernel(inner="inline")
def _compute_four_squared_distances(
    values: FloatArray,
    rows: _FourRows,
    transposed_centers: FloatArray,
    center: int,
    is_complete: bool,
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the squared distances from four rows to LANES centers, starting at `center`."""
    n_columns, width = transposed_centers.shape
    sum0 = sum1 = sum2 = sum3 = splat(0.0)
    for column in range(n_columns):
        center_values = load(transposed_centers, column * width + center)
        sum0 = add_square(
            sum0, splat(np.float64(values[rows[0], column])) - center_values, is_complete
        )
        sum1 = add_square(
            sum1, splat(np.float64(values[rows[1], column])) - center_values, is_complete
        )
        sum2 = add_square(
            sum2, splat(np.float64(values[rows[2], column])) - center_values, is_complete
        )
        sum3 = add_square(
            sum3, splat(np.float64(values[rows[3], column])) - center_values, is_complete
        )
    return sum0, sum1, sum2, sum3


@kernel(inner="inline")
def is_all_missing(values: FloatArray, row: int) -> bool:
    column = 0
    while column < values.shape[1] and values[row, column] != values[row, column]:
        column += 1
    return column == values.shape[1]


@kernel
def write_dense_squared_distances(
    values: FloatArray,
    row_indices: IntArray,
    transposed_centers: FloatArray,
    squared_distances: FloatArray,
) -> None:
    """Write the squared distances from the rows `row_indices` to every center."""
    width = transposed_centers.shape[1]
    last = len(row_indices) - 1
    is_complete = True  # Until a NaN appears: checking for missing values costs 50% more.
    for first in range(0, last + 1, ROW_UNROLL):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        rows = row_indices[first], row_indices[second], row_indices[third], row_indices[fourth]
        for center in range(0, width, LANES):
            if is_complete:
                sum0, sum1, sum2, sum3 = _compute_four_squared_distances(
                    values, rows, transposed_centers, center, True
                )
                total = sum0 + sum1 + sum2 + sum3
                is_complete = not pack_mask(total != total)
            if not is_complete:
                sum0, sum1, sum2, sum3 = _compute_four_squared_distances(
                    values, rows, transposed_centers, center, False
                )
            store(squared_distances, first * width + center, sum0)
            store(squared_distances, second * width + center, sum1)
            store(squared_distances, third * width + center, sum2)
            store(squared_distances, fourth * width + center, sum3)
    for index in range(last + 1):
        if squared_distances[index, 0] == 0:
            for center in range(
                0, width if is_all_missing(values, row_indices[index]) else 0, LANES
            ):
                store(squared_distances, index * width + center, splat(np.nan))


@kernel(inner="inline")
def compute_squared_distance(
    values: FloatArray, row: int, centers: FloatArray, center: int, prefetch_row: int
) -> float:
    """Return the squared distance from `row` to `center`, or 0 if all its values are missing."""
    n_columns = values.shape[1]
    total, column = splat(0.0), 0
    while column < n_columns:
        prefetch(values, prefetch_row * n_columns + column)
        row_values = load_partial(values, row * n_columns + column, n_columns - column)
        center_values = load_partial(centers, center * n_columns + column, n_columns - column)
        total = add_square(total, convert(row_values, np.float64) - center_values, False)
        column += LANES
    return sum_lanes(total)


@kernel
def write_dense_assigned_squared_distances(
    values: FloatArray,
    row_indices: IntArray,
    labels: IntArray,
    centers: FloatArray,
    squared_distances: FloatArray,
) -> None:
    """Write the squared distance from each listed row to center `labels[row]`; 0 for label -1."""
    n_columns, prefetch_distance = values.shape[1], get_prefetch_row_count(values.shape[1])
    if n_columns <= MAX_SCALAR_COLUMNS:
        for index in range(len(row_indices)):
            row, squared_distance = row_indices[index], 0.0
            label = np.uint32(max(labels[row], 0))
            for column in range(MAX_SCALAR_COLUMNS):
                if column < n_columns:
                    delta = values[row, column] - centers[label, column]
                    squared_distance += delta * delta if delta == delta else 0.0
            squared_distances[index] = squared_distance if labels[row] >= 0 else 0.0
        return
    for index in range(len(row_indices)):
        row, prefetch_row = (
            row_indices[index],
            row_indices[np.uint64(min(index + prefetch_distance, len(row_indices) - 1))],
        )
        label = labels[row]
        squared_distances[index] = (
            compute_squared_distance(values, row, centers, label, prefetch_row)
            if label >= 0
            else 0.0
        )


@kernel(inner=True)
def _compute_direct_squared_distance(
    data: FloatArray, indices: IntArray, entry: int, stop: int, centers: FloatArray, center: int
) -> float:
    """Sum the squared differences of a CSR row over all columns, which avoids cancellation."""
    squared_distance = 0.0
    for column in range(centers.shape[1]):
        difference = centers[center, column]
        if entry < stop and indices[entry] == column:
            difference -= data[entry]
            entry += 1
        squared_distance += difference * difference
    return squared_distance


@kernel
def write_sparse_squared_distances(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    row_indices: IntArray,
    centers: FloatArray,
    transposed_centers: FloatArray,
    squared_norms: FloatArray,
    squared_distances: FloatArray,
) -> None:
    """Write the squared distances from the CSR rows `row_indices` to every center.

    `squared_norms` are those of the centers, padded like `transposed_centers`.
    """
    width = transposed_centers.shape[1]
    for index in range(len(row_indices)):
        start, stop = indptr[row_indices[index]], indptr[row_indices[index] + 1]
        row_squared_norm = 0.0
        for center in range(0, width, LANES):
            dot, row_squared_norm = splat(0.0), 0.0
            for entry in range(start, stop):
                prefetch_column = indices[
                    np.uint64(min(entry + _PREFETCH_ENTRIES, len(indices) - 1))
                ]
                prefetch(transposed_centers, prefetch_column * width + center)
                value, column = np.float64(data[np.uint64(entry)]), indices[np.uint64(entry)]
                dot = fma(splat(value), load(transposed_centers, column * width + center), dot)
                row_squared_norm += value * value
            store(
                squared_distances,
                index * width + center,
                load(squared_norms, center) + splat(row_squared_norm) - dot - dot,
            )
        for center in range(len(centers)):
            if squared_distances[index, center] < _CANCELLATION_THRESHOLD * row_squared_norm:
                squared_distances[index, center] = _compute_direct_squared_distance(
                    data, indices, start, stop, centers, center
                )


@kernel
def write_sparse_assigned_squared_distances(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    row_indices: IntArray,
    labels: IntArray,
    centers: FloatArray,
    squared_norms: FloatArray,
    squared_distances: FloatArray,
) -> None:
    """Write the squared distance from each listed CSR row to center `labels[row]`; 0 for -1."""
    for index in range(len(row_indices)):
        row = row_indices[index]
        label, start, stop = labels[row], indptr[row], indptr[row + 1]
        squared_distance = 0.0
        if label >= 0:
            for entry in range(start, stop):
                value = np.float64(data[entry])
                squared_distance += value * (value - 2 * centers[label, indices[entry]])
            squared_distance += squared_norms[label]
            if squared_distance < _CANCELLATION_THRESHOLD * squared_norms[label]:
                squared_distance = _compute_direct_squared_distance(
                    data, indices, start, stop, centers, label
                )
        squared_distances[index] = squared_distance if squared_distance == squared_distance else 0.0


@kernel
def select_two_nearest(
    squared_distances: FloatArray,
    n_centers: int,
    output_indices: IntArray,
    labels: IntArray,
    nearest_distances: FloatArray,
    second_distances: FloatArray,
) -> bool:
    """Write each row's label and two smallest distances at `output_indices`.

    The lowest center index wins a tie, and a row of NaN gets label -1. Returns False if any nearest
    distance is infinite.
    """
    all_finite = True
    for index in range(len(output_indices)):
        best, second, label = squared_distances[index, 0], np.inf, 0
        for center in range(1, n_centers):
            squared_distance = squared_distances[index, center]
            label = center if squared_distance < best else label
            larger = best if squared_distance < best else squared_distance
            best = squared_distance if squared_distance < best else best
            second = larger if larger < second else second
        output_index = output_indices[index]
        labels[output_index] = label if best == best else -1
        nearest_distances[output_index], second_distances[output_index] = (
            np.sqrt(best),
            np.sqrt(second),
        )
        all_finite &= best != np.inf
    return all_finite


@kernel
def convert_squared_distances(
    squared_distances: FloatArray, is_cosine: bool, out: FloatArray
) -> bool:
    """Write Euclidean or cosine distances to the unpadded `out`. Return False on infinity."""
    n_rows, n_centers = out.shape
    infinite_mask = 0
    for row in range(n_rows):
        for center in range(0, n_centers, LANES):
            squared_distance = load(squared_distances, row * squared_distances.shape[1] + center)
            distance = convert(
                squared_distance * splat(0.5) if is_cosine else sqrt(squared_distance), out.dtype
            )
            store_partial(out, row * n_centers + center, distance, n_centers - center)
            infinite_mask |= pack_mask(squared_distance == splat(np.inf))
    return not infinite_mask
