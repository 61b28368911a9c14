"""The k-means fit: initialization, refinement on a sample, and Lloyd's algorithm on all rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from covey.dataset.array import Dataset
from covey.kmeans.convergence import StopCriteria
from covey.kmeans.data import FeatureNames, KMeansData, report_invalid_values
from covey.kmeans.init import initialize_centers
from covey.kmeans.lloyd import LloydSolver
from covey.kmeans.plan import KMeansPlan, is_sampled, select_plan
from covey.kmeans.preparation import prepare_data
from covey.kmeans.refinement.coreset import build_coreset
from covey.kmeans.refinement.search import search_centers
from covey.kmeans.result import KMeansFit, build_fit_result
from covey.kmeans.settings import KMeansSettings
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads

# Receives the stage ("search" or "lloyd"), the step number, and the best SSE or the SSE decrease.
KMeansProgressCallback = Callable[[str, int, float], None]

# Only slow drift remains in the final run, which tolerates more momentum than a search.
_FINAL_MOMENTUM = 0.75


@limit_blas_threads()
def fit_kmeans(
    dataset: Dataset,
    settings: KMeansSettings,
    rng: np.random.Generator,
    progress: KMeansProgressCallback | None = None,
    column_names: FeatureNames = None,
    plan: KMeansPlan | None = None,
) -> KMeansFit:
    """Cluster `dataset` by `plan`, which defaults to that of `select_plan`.

    Raises TooFewRowsError if `dataset` has fewer distinct rows than clusters.
    """
    plan = plan or select_plan(dataset, settings)
    with report_invalid_values(dataset, settings.metric, column_names):
        data = prepare_data(dataset, settings, plan)
        solver, callback = LloydSolver(data, plan.lloyd), progress and partial(progress, "lloyd")
        fits = (
            build_fit_result(
                solver,
                solver.run(centers, criteria, callback, expect_stats=True),
                renumber=isinstance(settings.init, str),
            )
            for centers, criteria in _iter_starts(data, settings, plan, rng, progress)
        )
        return min(fits, key=lambda fit: fit.inertia)


def _iter_starts(
    data: KMeansData,
    settings: KMeansSettings,
    plan: KMeansPlan,
    rng: np.random.Generator,
    progress: KMeansProgressCallback | None,
) -> Iterator[tuple[FloatArray, StopCriteria]]:
    """Yield the initial centers and the stop criteria of each Lloyd run on all rows."""
    if plan.search:
        callback = progress and partial(progress, "search")
        centers, sse = search_centers(data, settings, plan.search, plan.sample_size, rng, callback)
        if sse == np.inf:
            yield centers, StopCriteria(settings.max_iter, shift_tol=0.0)
            return
        # A shift tolerance would tighten with more centers and columns, without improving the SSE.
        sse_decrease_tol = settings.tol / 10 * sse
        yield centers, StopCriteria(settings.max_iter, np.inf, sse_decrease_tol, _FINAL_MOMENTUM)
        return
    sample = data
    if plan.sample_size and is_sampled(data.dataset.n_rows, plan.sample_size):
        sample = build_coreset(data, settings.n_clusters, plan.sample_size, rng).data
    shift_tol = settings.tol * sample.feature_stats.variance if settings.tol else 0.0
    for _ in range(settings.n_init):
        yield initialize_centers(sample, settings, rng), StopCriteria(settings.max_iter, shift_tol)
