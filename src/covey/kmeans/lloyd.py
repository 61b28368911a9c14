"""Lloyd's algorithm. Every plan gives the labels of a naive float64 search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from covey.kmeans.assignment.fused import FusedLloyd
from covey.kmeans.backend import BlockBackend, KMeansBackend
from covey.kmeans.convergence import StopCriteria, advance_iteration
from covey.kmeans.data import KMeansData, TooFewRowsError
from covey.kmeans.datasets import SingleBlockDataset
from covey.kmeans.kernels.centers import CenterSet, NonFiniteError
from covey.kmeans.plan import LloydPlan
from covey.kmeans.update import update_centers
from covey.runtime.arrays import BoolArray, FloatArray

type LloydCallback = Callable[[int, float], None] | None  # receives n_iter and the SSE decrease


class LloydRun(NamedTuple):
    centers: FloatArray
    sizes: FloatArray  # total row weight of each cluster
    n_iter: int
    converged: bool
    backend: KMeansBackend  # holds the assignment of the rows to `centers`


def run_lloyd(
    backend: KMeansBackend,
    centers: FloatArray,
    criteria: StopCriteria,
    callback: LloydCallback = None,
    *,
    expect_stats: bool = False,
) -> LloydRun:
    """Iterate from `centers` until `criteria` are met.

    If `expect_stats`, a pass that is known to be the last also computes the cluster statistics.
    """
    n_iter, converged, criteria_fields = 0, False, criteria[:]
    center_shifts = np.zeros(len(centers))
    velocity = np.zeros(centers.shape if criteria.momentum else (0, 0))
    while True:
        is_last_pass = converged or n_iter == criteria.max_iter
        cluster_sums = backend.assign_and_accumulate(
            centers, center_shifts, expect_stats=expect_stats and is_last_pass
        )
        means, center_shifts = np.empty_like(centers), np.empty_like(center_shifts)
        total_squared_shift, sse_decrease, min_cluster_weight = update_centers(
            cluster_sums, backend.origin, backend.is_spherical, centers, means, center_shifts
        )
        if not total_squared_shift < np.inf:
            raise NonFiniteError
        if min_cluster_weight <= 0:
            means = _relocate_empty_clusters(backend, centers, cluster_sums[0, :, -1] <= 0)
            center_shifts = np.sqrt(CenterSet(centers).compute_squared_shifts(means))
            centers, converged = means, False
            continue
        n_iter, converged, is_finished = advance_iteration(
            criteria_fields,
            n_iter,
            converged,
            total_squared_shift,
            sse_decrease,
            centers,
            means,
            velocity,
            center_shifts,
        )
        if callback and not is_last_pass:
            callback(n_iter, sse_decrease)
        if is_finished:
            return LloydRun(centers, cluster_sums[0, :, -1].copy(), n_iter, converged, backend)
        centers = means


def _relocate_empty_clusters(
    backend: KMeansBackend, centers: FloatArray, is_empty: BoolArray
) -> FloatArray:
    """Return `centers`, with those of empty clusters moved to the rows farthest from a center."""
    empty_clusters = np.flatnonzero(is_empty)
    farthest_rows = backend.take_farthest_rows(len(empty_clusters))
    if not len(farthest_rows):
        raise TooFewRowsError(len(centers), len(centers) - len(empty_clusters))
    relocated = centers.copy()
    relocated[empty_clusters[: len(farthest_rows)]] = farthest_rows
    return relocated


class LloydSolver:
    """Runs Lloyd's algorithm on `data` as `plan` specifies, and reuses buffers between runs."""

    def __init__(self, data: KMeansData, plan: LloydPlan) -> None:
        self.data, self.plan = data, plan
        self._fused: FusedLloyd | None = None
        dataset = data.dataset
        if (
            plan.use_fused_loop
            and isinstance(dataset, SingleBlockDataset)
            and not dataset.is_sparse
        ):
            self._fused = FusedLloyd(dataset.full_block, data.origin, data.is_spherical, plan)

    def run(
        self,
        centers: FloatArray,
        criteria: StopCriteria,
        callback: LloydCallback = None,
        *,
        expect_stats: bool = False,
    ) -> LloydRun:
        """Run Lloyd from `centers` until `criteria` are met, in the fused loop if possible.

        Falls back to `run_lloyd`. The fused loop calls `callback` only for its last iteration.
        """
        if self._fused and (fused := self._fused.run(centers, criteria)):
            if callback and fused.n_iter:
                callback(fused.n_iter, fused.sse_decrease)
            backend = BlockBackend(self.data, self.plan, fused.centers, [fused.state])
            return LloydRun(fused.centers, fused.sizes, fused.n_iter, fused.converged, backend)
        backend = BlockBackend(self.data, self.plan, centers)
        return run_lloyd(backend, centers, criteria, callback, expect_stats=expect_stats)
