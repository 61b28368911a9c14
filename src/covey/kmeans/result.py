"""Converts the final Lloyd run to the result of a fit."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from covey.kmeans.convergence import StopCriteria
from covey.kmeans.lloyd import LloydRun, LloydSolver
from covey.numerics.cluster_order import sort_clusters_by_size
from covey.runtime.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class KMeansFit:
    centers: FloatArray  # (n_clusters, n_columns) float64
    # (n_rows,) int32, lazy if the dataset is; -1 for an all-missing row, or a zero row for cosine
    labels: IntArray
    sizes: FloatArray  # (n_clusters,) total row weight
    cluster_sse: FloatArray  # (n_clusters,); for cosine, the sum of the cosine distances
    n_iter: int  # of the final Lloyd run, on all rows
    converged: bool

    @property
    def inertia(self) -> float:
        return float(self.cluster_sse.sum())


def build_fit_result(solver: LloydSolver, run: LloydRun, *, renumber: bool) -> KMeansFit:
    """Return the fit of `run`. If `renumber`, order clusters by descending size, then first row."""
    stats = run.backend.compute_cluster_stats()
    order = np.lexsort((stats.first_rows, -run.sizes)) if renumber else np.arange(len(run.sizes))
    if renumber and stats.has_ties:
        # A tie goes to the lowest label, which may be a different cluster after renumbering.
        reorder = partial(_reorder_run, solver)
        reassigned = sort_clusters_by_size(reorder(run, order), attrgetter("sizes"), reorder)
        reassigned = reassigned._replace(n_iter=run.n_iter, converged=run.converged)
        return build_fit_result(solver, reassigned, renumber=False)
    label_map = np.append(np.argsort(order), -1).astype(np.int32) if renumber else None
    return KMeansFit(
        run.centers[order],
        run.backend.collect_labels(label_map),
        run.sizes[order],
        stats.cluster_sse[order] / (2 if solver.data.is_spherical else 1),
        run.n_iter,
        run.converged,
    )


def _reorder_run(solver: LloydSolver, run: LloydRun, order: IntArray) -> LloydRun:
    """Return a run with the centers of `run` in `order` and rows reassigned, without updates."""
    return solver.run(run.centers[order], StopCriteria(max_iter=0), expect_stats=True)
