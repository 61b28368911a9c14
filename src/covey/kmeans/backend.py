"""The operations that Lloyd's algorithm needs from the data, and their CPU implementation."""

from functools import partial
from operator import add
from typing import Protocol

import numpy as np

from covey.dataset.array import ArrayDataset, BlockStates
from covey.kmeans.assignment.blocks import (
    AssignmentParams,
    KMeansClusterStats,
    assign_block,
    compute_block_sse,
    compute_block_stats,
    concatenate_row_distances,
    find_farthest_block_rows,
    merge_cluster_stats,
    merge_summaries,
    select_largest_distinct,
    write_block_labels,
)
from covey.kmeans.assignment.strategy import CenterUpdate
from covey.kmeans.assignment.yinyang import CenterGroups, build_center_groups
from covey.kmeans.data import KMeansData
from covey.kmeans.kernels.centers import CenterSet
from covey.kmeans.kernels.float32 import (
    MAX_PREFILTER_COLUMNS,
    AffineTransform,
    fit_affine_transform,
)
from covey.kmeans.plan import AssignmentMethod, LloydPlan, Precision
from covey.kmeans.update import materialize_sums
from covey.runtime.arrays import FloatArray, IntArray

# In many columns, the median of a few rows is far from that of the means that they become, and the
# prefilter's error grows with that distance.
_MAX_RECENTERED_CLUSTERS = 64


class KMeansBackend(Protocol):
    """Computes on the rows for one Lloyd run. All methods refer to the latest assignment."""

    origin: FloatArray  # (n_columns,) subtracted from each row in the cluster sums
    is_spherical: bool

    def assign_and_accumulate(
        self, centers: FloatArray, center_shifts: FloatArray, *, expect_stats: bool
    ) -> FloatArray:
        """Assign the rows to `centers`, and return cluster sums in the layout of `update.py`.

        `center_shifts` are the distances from the previous centers. `expect_stats` is a hint that
        `compute_cluster_stats` follows, which can then share this pass.
        """

    def take_farthest_rows(self, count: int) -> FloatArray:
        """Return as centers up to `count` rows, at distinct positive distances from their own."""

    def compute_cluster_sse(self) -> FloatArray:
        """Return the weighted SSE of each cluster."""

    def compute_cluster_stats(self) -> KMeansClusterStats:
        """Return the SSE and the first row of each cluster, and whether any row has a tie."""

    def collect_labels(self, label_map: IntArray | None) -> IntArray:
        """Return each row's label, or `label_map[label]`. The result is lazy if the rows are."""


class BlockBackend:
    """The `KMeansBackend` that processes a dataset's blocks with the strategy of a `LloydPlan`."""

    def __init__(
        self,
        data: KMeansData,
        plan: LloydPlan,
        centers: FloatArray,
        states: BlockStates | None = None,
    ) -> None:
        """`centers` are the initial centers, or those to which `states` assign the rows."""
        self.origin, self.is_spherical = data.origin, data.is_spherical
        self._data, self._plan = data, plan
        self._centers, self._states = CenterSet(centers), states
        self._stats: KMeansClusterStats | None = None
        self._groups: CenterGroups | None = None
        self._transform: AffineTransform | None = None
        self._should_recenter = self._has_relocated = False

    def _prepare_prefilter(self, centers: FloatArray) -> None:
        """Fit the prefilter's transform to `centers`, and group them if the plan is Yinyang.

        Does nothing for a float64 plan, sparse rows or too many columns.
        """
        dataset, plan = self._data.dataset, self._plan
        is_supported = not dataset.is_sparse and dataset.n_columns <= MAX_PREFILTER_COLUMNS
        if plan.precision is Precision.FLOAT64 or not is_supported:
            return
        self._transform = fit_affine_transform(centers, dataset.dtype)
        self._should_recenter = len(centers) < _MAX_RECENTERED_CLUSTERS
        if plan.assignment is AssignmentMethod.YINYANG:
            self._groups = build_center_groups(centers, self._transform, plan.group_size)

    def assign_and_accumulate(
        self, centers: FloatArray, center_shifts: FloatArray, *, expect_stats: bool
    ) -> FloatArray:
        """Assign the rows to `centers` in one pass, and return the cluster sums.

        Stores the centers and the block states, and the cluster statistics if `expect_stats`.
        """
        dataset = self._data.dataset
        if self._states is None:
            self._prepare_prefilter(centers)
        elif self._transform and self._should_recenter and not self._has_relocated:
            # The centers are now means. The scale stays, because stored bounds are in its units.
            origin = fit_affine_transform(centers, dataset.dtype).origin
            self._transform, self._should_recenter = self._transform._replace(origin=origin), False
        self._centers, self._has_relocated = CenterSet(centers, self._transform), False
        grouped = self._groups.update_centers(self._centers) if self._groups else None
        update = CenterUpdate(self._centers, center_shifts, grouped)
        params = AssignmentParams(update, self._plan, self.origin, expect_stats, dataset.is_lazy)
        self._states, (cluster_sums, self._stats) = dataset.map_reduce_with_state(
            assign_block, params, merge_summaries, self._states
        )
        return materialize_sums(cluster_sums)

    def take_farthest_rows(self, count: int) -> FloatArray:
        """Return as new centers up to `count` rows that are farthest from their own centers."""
        self._states, (squared_distances, row_indices) = self._data.dataset.map_reduce_with_state(
            find_farthest_block_rows,
            (self._centers, count),
            concatenate_row_distances,
            self._states,
        )
        row_indices = row_indices[select_largest_distinct(squared_distances, count)]
        if not len(row_indices):
            return self._centers.positions[:0]
        self._has_relocated = True
        return self._data.take_centers(row_indices)

    def compute_cluster_sse(self) -> FloatArray:
        self._states, cluster_sse = self._data.dataset.map_reduce_with_state(
            compute_block_sse, self._centers, add, self._states
        )
        return cluster_sse

    def compute_cluster_stats(self) -> KMeansClusterStats:
        """Return the statistics of the latest assignment, running a pass unless cached."""
        if self._stats is None:
            self._states, self._stats = self._data.dataset.map_reduce_with_state(
                compute_block_stats, self._centers, merge_cluster_stats, self._states
            )
        return self._stats

    def collect_labels(self, label_map: IntArray | None) -> IntArray:
        """Return each row's label, or `label_map[label]`. The result is lazy if the source is."""
        write_labels = partial(write_block_labels, centers=self._centers, label_map=label_map)
        if isinstance(self._data.source_dataset, ArrayDataset):
            return self._data.dataset.collect_outputs(write_labels, np.int32, states=self._states)
        return self._data.source_dataset.collect_outputs(write_labels, np.int32)
