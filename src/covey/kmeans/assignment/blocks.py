"""The per-block functions of `BlockBackend`'s passes, and the merges of their results."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.kmeans.assignment.brute_force import BruteForceAssignment, create_unassigned_labels
from covey.kmeans.assignment.hamerly import HamerlyAssignment
from covey.kmeans.assignment.strategy import AssignmentStrategy, CenterUpdate
from covey.kmeans.assignment.yinyang import YinyangAssignment
from covey.kmeans.kernels.centers import CenterSet, get_row_indices
from covey.kmeans.plan import AssignmentMethod, LloydPlan
from covey.kmeans.update import (
    ClusterSums,
    are_sums_small,
    compute_cluster_sums,
    compute_or_defer_sums,
    get_kernel_weights,
    get_row_weight,
    merge_cluster_sums,
    sum_by_label,
    update_cluster_sums,
)
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.jit import kernel

type RowDistances = tuple[FloatArray, IntArray]  # squared distances, row indices


@dataclass
class BlockState:
    """The state of one block that persists between passes."""

    strategy: AssignmentStrategy
    cluster_sums: FloatArray | None = None  # set if they can be updated incrementally


class AssignmentParams(NamedTuple):
    update: CenterUpdate
    plan: LloydPlan
    origin: FloatArray
    with_stats: bool  # whether to compute KMeansClusterStats too
    is_lazy: bool  # whether summaries may be sent between processes


class KMeansClusterStats(NamedTuple):
    cluster_sse: FloatArray  # (n_clusters,)
    first_rows: FloatArray  # index of each cluster's first row with positive weight
    has_ties: bool  # whether any row has a tie for the nearest center


class AssignmentSummary(NamedTuple):
    cluster_sums: ClusterSums
    stats: KMeansClusterStats | None


def assign_block(
    block: Block, state: BlockState | None, params: AssignmentParams
) -> tuple[BlockState, AssignmentSummary]:
    """Update the block's labels, and return its state, cluster sums and optional statistics."""
    state, cluster_sums = _assign_and_accumulate(block, state, params)
    return state, AssignmentSummary(
        cluster_sums,
        compute_block_stats(block, state, params.update.centers)[1] if params.with_stats else None,
    )


def merge_summaries(first: AssignmentSummary, second: AssignmentSummary) -> AssignmentSummary:
    """Combine the cluster sums and statistics of two blocks. May modify the sums in place."""
    stats = first.stats and second.stats and merge_cluster_stats(first.stats, second.stats)
    return AssignmentSummary(merge_cluster_sums(first.cluster_sums, second.cluster_sums), stats)


def _assign_and_accumulate(
    block: Block, state: BlockState | None, params: AssignmentParams
) -> tuple[BlockState, ClusterSums]:
    """Update the block's labels, and return its new state and its cluster sums."""
    values, n_clusters = block.values, len(params.update.shifts)
    state = state or BlockState(_create_strategy(values.shape[0], params.update, params.plan))
    moved_rows, old_labels = state.strategy.assign(values, params.update)
    labels, cluster_sums = state.strategy.labels, state.cluster_sums
    if cluster_sums is not None and update_cluster_sums(
        values,
        get_kernel_weights(block),
        moved_rows,
        old_labels,
        labels,
        params.origin,
        cluster_sums,
    ):
        return state, cluster_sums.copy()
    if not are_sums_small(block, n_clusters):
        compute_sums = compute_cluster_sums if params.is_lazy else compute_or_defer_sums
        return state, compute_sums(block, labels, n_clusters, params.origin)
    cluster_sums = compute_cluster_sums(block, labels, n_clusters, params.origin)
    # Dense sums without missing values can be updated incrementally.
    state.cluster_sums = (
        cluster_sums if len(cluster_sums) == 1 and isinstance(values, np.ndarray) else None
    )
    return state, cluster_sums if state.cluster_sums is None else cluster_sums.copy()


def _create_strategy(n_rows: int, update: CenterUpdate, plan: LloydPlan) -> AssignmentStrategy:
    """Return the strategy of `plan`, or Hamerly's, which alone works without a prefilter."""
    if plan.assignment is AssignmentMethod.YINYANG and update.grouped:
        return YinyangAssignment(n_rows, len(update.grouped.bound_decrements), plan)
    if plan.assignment is AssignmentMethod.BRUTE_FORCE and update.centers.transform:
        return BruteForceAssignment(create_unassigned_labels(n_rows), get_row_indices(0), plan)
    return HamerlyAssignment(np.full(n_rows, -1, np.int32), len(update.shifts), plan)


def get_block_labels(block: Block, state: BlockState | None, centers: CenterSet) -> IntArray:
    """Return the labels in `state`, or search `centers` for them if there is no state."""
    if state:
        return state.strategy.labels
    return centers.compute_labels(block.values)


def write_block_labels(
    block: Block,
    state: BlockState | None,
    out: Array,
    centers: CenterSet,
    label_map: IntArray | None,
) -> None:
    """Write the block's labels to `out`, translated by `label_map` if there is one."""
    labels = get_block_labels(block, state, centers)
    if label_map is None:
        out[:] = labels
    else:
        label_map.take(labels, out=out, mode="wrap")


def compute_block_sse(
    block: Block, state: BlockState | None, centers: CenterSet
) -> tuple[BlockState | None, FloatArray]:
    """Return `state` unchanged, and the block's weighted SSE for each cluster."""
    return state, _sum_cluster_sse(block, get_block_labels(block, state, centers), centers)


def _sum_cluster_sse(block: Block, labels: IntArray, centers: CenterSet) -> FloatArray:
    squared_distances = centers.compute_assigned_squared_distances(
        block.values, get_row_indices(len(labels)), labels
    )
    return sum_by_label(block, labels, squared_distances, len(centers.positions))


def compute_block_stats(
    block: Block, state: BlockState | None, centers: CenterSet
) -> tuple[BlockState | None, KMeansClusterStats]:
    """Return `state` unchanged, and the block's statistics for `centers`."""
    if state:
        labels, ambiguous_rows = state.strategy.labels, state.strategy.get_ambiguous_rows()
    else:
        labels, upper_bound, second_lower_bound = centers.find_nearest(
            block.values, get_row_indices(block.values.shape[0])
        )
        ambiguous_rows = np.flatnonzero(upper_bound >= second_lower_bound).astype(np.uint32)
    has_ties = False
    if len(ambiguous_rows):
        _, upper_bound, second_lower_bound = centers.find_nearest_float64(
            block.values, ambiguous_rows
        )
        has_ties = bool((upper_bound == second_lower_bound).any())
    first_rows = np.full(len(centers.positions), np.inf)
    _find_first_rows(labels, get_kernel_weights(block), block.start, first_rows)
    return state, KMeansClusterStats(_sum_cluster_sse(block, labels, centers), first_rows, has_ties)


def merge_cluster_stats(
    first: KMeansClusterStats, second: KMeansClusterStats
) -> KMeansClusterStats:
    return KMeansClusterStats(
        first.cluster_sse + second.cluster_sse,
        np.minimum(first.first_rows, second.first_rows),
        first.has_ties or second.has_ties,
    )


@kernel
def _find_first_rows(
    labels: IntArray, weights: FloatArray, start: int, first_rows: FloatArray
) -> None:
    """Write to `first_rows` each cluster's first row of positive weight, offset by `start`.

    `first_rows` must start at infinity.
    """
    row, n_unseen = 0, len(first_rows)
    while n_unseen and row < len(labels):
        label = labels[row]
        if label >= 0 and first_rows[label] == np.inf and get_row_weight(weights, row) > 0:
            first_rows[label], n_unseen = start + row, n_unseen - 1
        row += 1


def find_farthest_block_rows(
    block: Block, state: BlockState | None, params: tuple[CenterSet, int]
) -> tuple[BlockState | None, RowDistances]:
    """Return the block's rows with positive weight that are farthest from their centers."""
    centers, count = params
    labels = get_block_labels(block, state, centers)
    squared_distances = centers.compute_assigned_squared_distances(
        block.values, get_row_indices(len(labels)), labels
    )
    if block.weights is not None:
        squared_distances[block.weights == 0] = 0
    farthest_rows = select_largest_distinct(squared_distances, count)
    return state, (squared_distances[farthest_rows], block.start + farthest_rows)


def select_largest_distinct(squared_distances: FloatArray, count: int) -> IntArray:
    """Return the indices of up to `count` largest distinct positive values, in descending order.

    Equal distances may come from duplicate rows, and two centers there would leave a cluster empty.
    """
    # A sort is much faster than an argsort.
    threshold = np.unique(squared_distances)[-count:].min(initial=np.inf)
    indices = np.flatnonzero((squared_distances >= threshold) & (squared_distances > 0))
    return indices[np.unique(squared_distances[indices], return_index=True)[1][::-1]]


def concatenate_row_distances(first: RowDistances, second: RowDistances) -> RowDistances:
    return np.concatenate((first[0], second[0])), np.concatenate((first[1], second[1]))
