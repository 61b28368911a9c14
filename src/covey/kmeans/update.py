"""The update step of Lloyd's algorithm: weighted sums of rows per cluster, and their means.

Cluster sums have shape (n_layers, n_clusters, width). Layer 0 holds the sums, padded to a multiple
of LANES, with the cluster weight as the last element. Layer 1 exists only with missing values, and
holds the observed weight of each column.
"""

from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.kmeans.kernels.centers import get_csr_arrays, get_row_indices
from covey.kmeans.kernels.float64 import MAX_SCALAR_COLUMNS
from covey.runtime.arrays import NO_WEIGHTS, FloatArray, IntArray, allocate_aligned
from covey.runtime.jit import kernel
from covey.runtime.simd.permute import get_prefetch_row_count
from covey.runtime.simd.vector import (
    LANES,
    convert,
    fma,
    load,
    load_partial,
    prefetch,
    prefetch_byte,
    round_up,
    splat,
    store,
    store_partial,
    sum_lanes,
    where,
)

# Subtracting a row this many times larger than the remainder would leave mostly rounding error.
_MAX_CANCELLATION_RATIO = 2.0**14
_WEIGHT_PADDING = 8  # one cache line, which keeps each cluster's sums aligned
_SUMS_BYTES_PER_ROW = 32


class DeferredSums(NamedTuple):
    """A sparse block whose dense sums would be large, and so are not computed until a merge."""

    block: Block
    labels: IntArray
    n_clusters: int
    origin: FloatArray


ClusterSums = FloatArray | DeferredSums


def get_kernel_weights(block: Block) -> FloatArray:
    """Return the block's weights, or an empty array if all are 1."""
    return NO_WEIGHTS if block.weights is None else block.weights


@kernel(inner="inline")
def get_row_weight(weights: FloatArray, row: int) -> float:
    """Return `weights[row]`, or 1 if `weights` is empty."""
    return weights[row] if len(weights) else 1.0


def allocate_cluster_sums(n_layers: int, n_clusters: int, n_columns: int) -> FloatArray:
    """Return aligned zeros of shape (n_layers, n_clusters, padded n_columns and weight)."""
    width = round_up(n_columns) + _WEIGHT_PADDING
    cluster_sums = allocate_aligned(n_layers * n_clusters * width)
    cluster_sums.fill(0)
    return cluster_sums.reshape(n_layers, n_clusters, width)


def compute_cluster_sums(
    block: Block, labels: IntArray, n_clusters: int, origin: FloatArray
) -> FloatArray:
    """Return the cluster sums of `block` relative to `origin`, computed from scratch."""
    cluster_sums = allocate_cluster_sums(1, n_clusters, len(origin))
    if not _add_complete_rows(block, labels, origin, cluster_sums):
        cluster_sums = allocate_cluster_sums(2, n_clusters, len(origin))
        _add_observed_values(block.values, get_kernel_weights(block), labels, origin, cluster_sums)
    return cluster_sums


def _add_complete_rows(
    block: Block, labels: IntArray, origin: FloatArray, cluster_sums: FloatArray
) -> bool:
    """Add the rows of `block` to `cluster_sums`. Return False if a missing value spoils them."""
    values, weights = block.values, get_kernel_weights(block)
    if not isinstance(values, np.ndarray):
        _add_sparse_rows(*get_csr_arrays(values), weights, labels, cluster_sums)
        return True
    unassigned = np.full(len(labels), -1, np.int32)
    return update_cluster_sums(
        values, weights, get_row_indices(len(labels)), unassigned, labels, origin, cluster_sums
    )


def are_sums_small(block: Block, n_clusters: int) -> bool:
    """Return whether the sums take at most one byte per block element, plus a constant per row."""
    n_rows, n_columns = block.values.shape
    max_bytes: int = block.values.size + _SUMS_BYTES_PER_ROW * n_rows
    return 8 * n_clusters * (round_up(n_columns) + _WEIGHT_PADDING) <= max_bytes


def compute_or_defer_sums(
    block: Block, labels: IntArray, n_clusters: int, origin: FloatArray
) -> ClusterSums:
    """Return the sums of an in-memory block, or DeferredSums if it is sparse and they are large."""
    if isinstance(block.values, np.ndarray) or are_sums_small(block, n_clusters):
        return compute_cluster_sums(block, labels, n_clusters, origin)
    return DeferredSums(block, labels.copy(), n_clusters, origin)


def materialize_sums(cluster_sums: ClusterSums) -> FloatArray:
    """Return `cluster_sums` as an array, computing it first if it is DeferredSums."""
    if isinstance(cluster_sums, DeferredSums):
        return compute_cluster_sums(*cluster_sums)
    return cluster_sums


def merge_cluster_sums(first: ClusterSums, second: ClusterSums) -> FloatArray:
    """Return `first + second`. Either argument may be modified in place."""
    first = materialize_sums(first)
    if isinstance(second, DeferredSums):
        _add_complete_rows(second.block, second.labels, second.origin, first)
        return first
    if len(first) == len(second):
        first += second
        return first
    complete, incomplete = (first, second) if len(first) == 1 else (second, first)
    incomplete[0] += complete[0]
    incomplete[1] += complete[0, :, -1:]
    return incomplete


@kernel
def update_cluster_sums(
    values: FloatArray,
    weights: FloatArray,
    moved_rows: IntArray,
    old_labels: IntArray,
    labels: IntArray,
    origin: FloatArray,
    cluster_sums: FloatArray,
) -> bool:
    """Move each of `moved_rows` from the sums of its old label, unless -1, to those of its label.

    Returns False, leaving `cluster_sums` invalid, on a missing value or catastrophic cancellation.
    """
    n_columns = values.shape[1]
    width, prefetch_distance = cluster_sums.shape[2], get_prefetch_row_count(n_columns)
    vector_checksum, checksum = splat(0.0), 0.0
    for index in range(len(moved_rows)):
        row, source = moved_rows[index], old_labels[index]
        target, weight = labels[row], get_row_weight(weights, row)
        if target < 0 or weight == 0:
            continue
        prefetch_offset = (
            moved_rows[np.uint64(min(index + prefetch_distance, len(moved_rows) - 1))] * n_columns
        )
        prefetch_byte(values, (prefetch_offset + n_columns - 1) * values.itemsize)
        target_index, source_index, excess = np.uint32(target), np.uint32(source), 0.0
        if n_columns <= MAX_SCALAR_COLUMNS:
            for column in range(MAX_SCALAR_COLUMNS):
                if column < n_columns:
                    value = (values[row, column] - origin[column]) * weight
                    cluster_sums[0, target_index, column] += value
                    checksum += value
                    if source >= 0:
                        cluster_sums[0, source_index, column] -= value
                        excess += abs(value) - _MAX_CANCELLATION_RATIO * abs(
                            cluster_sums[0, source_index, column]
                        )
        else:
            column, excesses = 0, splat(0.0)
            while column < n_columns:
                count = n_columns - column
                prefetch(values, prefetch_offset + column)
                weighted_values = convert(
                    load_partial(values, row * n_columns + column, count), np.float64
                )
                weighted_values = (weighted_values - load_partial(origin, column, count)) * splat(
                    weight
                )
                store(
                    cluster_sums,
                    target_index * width + column,
                    load(cluster_sums, target_index * width + column) + weighted_values,
                )
                vector_checksum += weighted_values
                if source >= 0:
                    remaining_sums = (
                        load(cluster_sums, source_index * width + column) - weighted_values
                    )
                    store(cluster_sums, source_index * width + column, remaining_sums)
                    excesses += fma(
                        abs(remaining_sums), splat(-_MAX_CANCELLATION_RATIO), abs(weighted_values)
                    )
                column += LANES
            excess = sum_lanes(excesses) if source >= 0 else 0.0
        cluster_sums[0, target_index, -1] += weight
        if source >= 0:
            remaining = cluster_sums[0, source_index, -1] - weight
            cluster_sums[0, source_index, -1] = remaining
            if remaining == 0 and not len(weights):
                column = 0
                while column < n_columns:
                    store(cluster_sums, source_index * width + column, splat(0.0))
                    column += LANES
            elif excess > 0 or weight > _MAX_CANCELLATION_RATIO * remaining:
                return False
    checksum += sum_lanes(vector_checksum)
    return checksum == checksum


@kernel
def _add_observed_values(
    values: FloatArray,
    weights: FloatArray,
    labels: IntArray,
    origin: FloatArray,
    cluster_sums: FloatArray,
) -> None:
    """Add dense rows to the two-layer `cluster_sums`, skipping missing values."""
    n_rows, n_columns = values.shape
    for row in range(n_rows):
        label, weight = labels[row], get_row_weight(weights, row)
        if label >= 0:
            cluster_sums[0, label, -1] += weight
            for column in range(n_columns):
                value = values[row, column] - origin[column]
                cluster_sums[0, label, column] += weight * value if value == value else 0.0
                cluster_sums[1, label, column] += weight if value == value else 0.0


@kernel
def _add_sparse_rows(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    weights: FloatArray,
    labels: IntArray,
    cluster_sums: FloatArray,
) -> None:
    """Add CSR rows to `cluster_sums`, skipping unassigned rows and those marked by NaN."""
    for row in range(len(labels)):
        label, weight = labels[row], get_row_weight(weights, row)
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        if label >= 0 and (start == stop or data[start] == data[start]):
            cluster_sums[0, label, -1] += weight
            for entry in range(start, stop):
                cluster_sums[0, label, np.uint64(indices[entry])] += weight * data[entry]


@kernel
def update_centers(
    cluster_sums: FloatArray,
    origin: FloatArray,
    is_spherical: bool,
    old_centers: FloatArray,
    new_centers: FloatArray,
    center_shifts: FloatArray,
) -> tuple[float, float, float]:
    """Write the cluster means to `new_centers`, and their displacements to `center_shifts`.

    Returns (total_squared_shift, sse_decrease, min_cluster_weight). A coordinate with no observed
    weight, or a spherical center whose mean is zero, keeps its old value.
    """
    n_clusters, n_columns = old_centers.shape
    width, zero = cluster_sums.shape[2], splat(0.0)
    total_squared_shift, sse_decrease, min_cluster_weight = 0.0, 0.0, np.inf
    for cluster in range(n_clusters):
        weight = cluster_sums[0, cluster, -1]
        squared_norm = sum_of_squares = zero
        for column in range(0, n_columns, LANES):
            offset, count = cluster * width + column, n_columns - column
            observed_weights = (
                load(cluster_sums, n_clusters * width + offset)
                if len(cluster_sums) > 1
                else splat(weight)
            )
            mean = (
                load_partial(origin, column, count) + load(cluster_sums, offset) / observed_weights
            )
            mean = where(
                observed_weights > zero,
                mean,
                load_partial(old_centers, cluster * n_columns + column, count),
            )
            store_partial(new_centers, cluster * n_columns + column, mean, count)
            squared_norm = fma(mean, mean, squared_norm)
        norm = np.sqrt(sum_lanes(squared_norm)) if is_spherical else 1.0
        for column in range(0, n_columns, LANES):
            offset, count = cluster * n_columns + column, n_columns - column
            before, after = (
                load_partial(old_centers, offset, count),
                load_partial(new_centers, offset, count),
            )
            if is_spherical:
                after = after / splat(norm) if norm > 0 else before
                store_partial(new_centers, offset, after, count)
            sum_of_squares = fma(after - before, after - before, sum_of_squares)
        squared_shift = sum_lanes(sum_of_squares)
        center_shifts[cluster] = np.sqrt(squared_shift)
        total_squared_shift, sse_decrease = (
            total_squared_shift + squared_shift,
            sse_decrease + weight * squared_shift,
        )
        min_cluster_weight = weight if weight < min_cluster_weight else min_cluster_weight
    return total_squared_shift, sse_decrease, min_cluster_weight


def sum_by_label(
    block: Block, labels: IntArray, row_values: FloatArray, n_clusters: int
) -> FloatArray:
    """Return the weighted sum of `row_values`, (n_rows,), for each cluster."""
    sums = np.zeros(n_clusters)
    _accumulate_by_label(labels, get_kernel_weights(block), row_values, sums)
    return sums


@kernel
def _accumulate_by_label(
    labels: IntArray, weights: FloatArray, row_values: FloatArray, sums: FloatArray
) -> None:
    """Add each row's weight times `row_values` to `sums[label]`, skipping label -1."""
    for row in range(len(labels)):
        if labels[row] >= 0:
            sums[labels[row]] += get_row_weight(weights, row) * row_values[row]
