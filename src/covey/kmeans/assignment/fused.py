"""A complete Lloyd run in one kernel call, for small dense data.

There an iteration takes 1 to 2 microseconds, and calling its kernels from Python takes 10. Special
cases fall back to `lloyd.py`.
"""

from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.kmeans.assignment.blocks import BlockState
from covey.kmeans.assignment.brute_force import (
    AssignmentBuffers,
    BruteForceAssignment,
    LabelChanges,
    allocate_assignment_buffers,
    assign_all_rows,
    create_unassigned_labels,
)
from covey.kmeans.convergence import StopCriteria, StopCriteriaFields, advance_iteration
from covey.kmeans.kernels.int16_global_quantize import QuantizedTiles, quantize_block
from covey.kmeans.plan import LloydPlan, Precision
from covey.kmeans.update import (
    allocate_cluster_sums,
    get_kernel_weights,
    update_centers,
    update_cluster_sums,
)
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

_MAX_CACHED_ELEMENTS = 2048  # of the centers; for larger runs, allocation cost is negligible


class FusedRun(NamedTuple):
    centers: FloatArray
    sizes: FloatArray
    n_iter: int
    converged: bool
    sse_decrease: float  # of iteration `n_iter`
    state: BlockState  # the assignment to `centers`


class _FusedWorkspace(NamedTuple):
    """Scratch arrays whose shapes depend on the number of clusters."""

    cluster_sums: FloatArray
    velocity: FloatArray
    means: FloatArray
    center_shifts: FloatArray
    buffers: AssignmentBuffers

    @classmethod
    def allocate(cls, n_clusters: int, n_columns: int) -> _FusedWorkspace:
        """Return a workspace for centers of shape (n_clusters, n_columns)."""
        return cls(
            allocate_cluster_sums(1, n_clusters, n_columns),
            np.empty((n_clusters, n_columns)),
            np.empty((n_clusters, n_columns)),
            np.empty(n_clusters),
            allocate_assignment_buffers(n_clusters, n_columns),
        )


class FusedLloyd:
    """Sequential Lloyd runs on one block, which share its quantized copy and the workspaces."""

    def __init__(
        self, block: Block, origin: FloatArray, is_spherical: bool, plan: LloydPlan
    ) -> None:
        self._block, self._origin, self._is_spherical = block, origin, is_spherical
        self._plan = plan
        self._changes = LabelChanges.allocate(len(block.values))
        self._quantized: QuantizedTiles | None = None
        self._workspaces: dict[int, _FusedWorkspace] = {}  # by number of clusters
        self._is_complete = True  # until a missing value is detected

    def run(self, initial_centers: FloatArray, criteria: StopCriteria) -> FusedRun | None:
        """Run Lloyd from `initial_centers` until `criteria` are met.

        Returns None on an empty cluster, a missing or infinite value, or catastrophic cancellation.
        """
        if not self._is_complete:
            return None
        values = self._block.values
        if self._quantized is None and self._plan.precision is not Precision.FLOAT64:
            self._quantized = quantize_block(values, initial_centers)
        centers, labels = initial_centers.copy(), create_unassigned_labels(len(values))
        workspace = self._get_workspace(centers)
        n_iter, converged, sse_decrease, n_ambiguous = _run_fused_loop(
            values,
            get_kernel_weights(self._block),
            self._origin,
            self._is_spherical,
            criteria[:],
            self._quantized,
            centers,
            labels,
            self._changes.moved_rows,
            self._changes.old_labels,
            self._changes.ambiguous_rows,
            *workspace,
        )
        if n_iter < 0:
            self._is_complete = not np.isnan(values.max())
            self._quantized = None  # Its range was fitted to centers that may be far from the rows.
            return None
        ambiguous_rows = self._changes.ambiguous_rows[:n_ambiguous].copy()
        state = BlockState(BruteForceAssignment(labels, ambiguous_rows, self._plan))
        sizes = workspace.cluster_sums[0, :, -1].copy()
        return FusedRun(centers, sizes, n_iter, converged, sse_decrease, state)

    def _get_workspace(self, centers: FloatArray) -> _FusedWorkspace:
        """Return a workspace for `centers`, which may be reused, with zero sums and momentum."""
        workspace = self._workspaces.get(len(centers)) or _FusedWorkspace.allocate(*centers.shape)
        if centers.size <= _MAX_CACHED_ELEMENTS:
            self._workspaces[len(centers)] = workspace
        workspace.cluster_sums.fill(0)
        workspace.velocity.fill(0)
        return workspace


@kernel
def _run_fused_loop(
    values: FloatArray,
    weights: FloatArray,
    origin: FloatArray,
    is_spherical: bool,
    criteria: StopCriteriaFields,
    quantized: QuantizedTiles | None,
    centers: FloatArray,
    labels: IntArray,
    moved_rows: IntArray,
    old_labels: IntArray,
    ambiguous_rows: IntArray,
    cluster_sums: FloatArray,
    velocity: FloatArray,
    means: FloatArray,
    center_shifts: FloatArray,
    buffers: AssignmentBuffers,
) -> tuple[int, bool, float, int]:
    """Iterate, and return (n_iter, converged, sse_decrease, n_ambiguous). n_iter is -1 on failure.

    Updates `centers`, `labels`, `ambiguous_rows` and `cluster_sums`. The other output arrays are
    scratch.
    """
    n_clusters, n_columns = centers.shape
    n_iter, converged, last_sse_decrease = 0, False, 0.0
    while True:
        n_moved, n_ambiguous = assign_all_rows(
            values, centers, quantized, buffers, labels, moved_rows, old_labels, ambiguous_rows
        )
        if n_moved < 0 or not update_cluster_sums(
            values, weights, moved_rows[:n_moved], old_labels, labels, origin, cluster_sums
        ):
            return -1, False, 0.0, 0
        total_squared_shift, sse_decrease, min_cluster_weight = update_centers(
            cluster_sums, origin, is_spherical, centers, means, center_shifts
        )
        if not (min_cluster_weight > 0 and total_squared_shift < np.inf):
            return -1, False, 0.0, 0
        previous_n_iter = n_iter
        n_iter, converged, is_finished = advance_iteration(
            criteria,
            n_iter,
            converged,
            total_squared_shift,
            sse_decrease,
            centers,
            means,
            velocity,
            center_shifts,
        )
        if n_iter > previous_n_iter:
            last_sse_decrease = sse_decrease
        if is_finished:
            return n_iter, converged, last_sse_decrease, n_ambiguous
        for cluster in range(n_clusters):
            for column in range(n_columns):
                centers[cluster, column] = means[cluster, column]
