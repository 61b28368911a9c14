"""Fits for several values of k, which share one sample and warm-start each other."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from covey.dataset.array import Dataset
from covey.kmeans.convergence import StopCriteria
from covey.kmeans.data import TooFewRowsError, report_invalid_values
from covey.kmeans.init import pad_centers
from covey.kmeans.lloyd import LloydSolver
from covey.kmeans.momentum import MOMENTUM
from covey.kmeans.plan import select_plan
from covey.kmeans.preparation import prepare_data
from covey.kmeans.refinement.breathing import (
    KMeansSolution,
    SearchSolver,
    add_centers_by_d2_sampling,
    add_centers_by_splitting,
    remove_low_utility_centers,
    run_breathing_kmeans,
)
from covey.kmeans.refinement.coreset import build_coreset
from covey.kmeans.refinement.hartigan import refine_hartigan
from covey.kmeans.result import KMeansFit, build_fit_result
from covey.kmeans.settings import KMeansSettings
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads

_EXTRA_CENTERS = 1  # above the largest k, so that it can also be reached by removing a center
_MIN_RELATIVE_IMPROVEMENT = 1e-3  # of the SSE, to revisit the neighbors of a k
_SMALL_K = 3  # Up to this k, good solutions for adjacent k have little in common.
_TOLERANCE = 1e-4
_MAX_ITERATIONS = 300


@limit_blas_threads()
def fit_kmeans_k_range(
    dataset: Dataset, k_values: Iterable[int], rng: np.random.Generator, metric: str = "euclidean"
) -> dict[int, KMeansFit]:
    """Return a fit on all rows for each of `k_values`, by ascending k, with non-increasing SSE.

    A k is omitted if fewer centers fit every row exactly: above the number of distinct rows, or
    earlier with missing values.
    """
    requested_ks = sorted(set(k_values))
    settings = KMeansSettings(requested_ks[-1], metric=metric)
    plan = select_plan(dataset, settings)
    assert plan.search
    with report_invalid_values(dataset, metric):
        data = prepare_data(dataset, settings, plan)
        sample, seeds = build_coreset(
            data, requested_ks[-1] + _EXTRA_CENTERS, plan.sample_size, rng
        )
        solver = SearchSolver(sample, plan.search)
        max_k_solution = _fit_max_feasible_k(solver, seeds.centers)
        if max_k_solution is None or len(max_k_solution.centers) < requested_ks[0]:
            return {}
        solutions_by_k = _search_k_range(solver, requested_ks[0], max_k_solution, rng)
        fits: dict[int, KMeansFit] = {}
        previous = None
        for k in (k for k in requested_ks if k in solutions_by_k):
            lloyd_plan = select_plan(dataset, KMeansSettings(k, refine=False, metric=metric)).lloyd
            full_solver, solution = LloydSolver(data, lloyd_plan), solutions_by_k[k]
            with suppress(TooFewRowsError):
                centers = refine_hartigan(sample, solution.centers)
                fit = _fit_all_rows(full_solver, centers, solution.sse)
                if previous and fit.inertia > previous.inertia:  # The sample was unrepresentative.
                    fit = _fit_all_rows(full_solver, pad_centers(previous.centers, k), solution.sse)
                fits[k] = previous = fit
        return fits


def _fit_max_feasible_k(
    solver: SearchSolver, seeds: FloatArray, estimated_sse: float = np.inf
) -> KMeansSolution | None:
    """Run Lloyd from the longest feasible prefix of `seeds`, or return None if there is none."""
    while len(seeds):
        try:
            return solver.run_until_converged(seeds, estimated_sse)
        except TooFewRowsError as error:
            seeds = seeds[: error.n_distinct]
    return None


def _search_k_range(
    solver: SearchSolver, min_k: int, max_k_solution: KMeansSolution, rng: np.random.Generator
) -> dict[int, KMeansSolution]:
    """Return the best solution for each k, by removing and adding a center at each improved k.

    A step up and back is an add-remove cycle that serves two values of k. If `min_k` exceeds
    _SMALL_K, the range may have too few steps, so the largest solution is refined first.
    """
    max_k = len(max_k_solution.centers)
    solutions_by_k = {
        max_k: run_breathing_kmeans(solver, max_k_solution, rng)
        if min_k > _SMALL_K
        else max_k_solution
    }
    pending_removals, pending_additions = {max_k}, set()

    def record_solution(solution: KMeansSolution) -> None:
        """Store `solution` if best for its k, and queue that k if it improved enough."""
        k = len(solution.centers)
        best_sse = solutions_by_k[k].sse if k in solutions_by_k else np.inf
        if solution.sse < best_sse:
            solutions_by_k[k] = solution
        if k >= min_k and solution.sse < best_sse * (1 - _MIN_RELATIVE_IMPROVEMENT):
            pending_removals.add(k)
            pending_additions.add(k)

    while pending_removals or pending_additions:
        for k in range(max_k, min_k - 1, -1):
            if k in pending_removals and k > min_k:
                smaller = _remove_one_center(solver, solutions_by_k[k])
                is_new = len(smaller.centers) not in solutions_by_k
                record_solution(
                    run_breathing_kmeans(solver, smaller, rng)
                    if is_new and k - 1 <= _SMALL_K
                    else smaller
                )
            pending_removals.discard(k)
        for k in range(min_k, max_k + 1):
            if k in pending_additions and k < max_k and solutions_by_k[k].sse > 0:
                for add_centers in add_centers_by_splitting, add_centers_by_d2_sampling:
                    with suppress(TooFewRowsError):
                        record_solution(
                            solver.run_until_converged(
                                add_centers(solver.data, solutions_by_k[k], 1, rng),
                                solutions_by_k[k].sse,
                            )
                        )
            pending_additions.discard(k)
    return solutions_by_k


def _remove_one_center(solver: SearchSolver, solution: KMeansSolution) -> KMeansSolution:
    """Drop the lowest-utility center and rerun Lloyd. Return `solution` if no run is feasible."""
    centers = remove_low_utility_centers(solver.data, solution.centers, 1)
    return _fit_max_feasible_k(solver, centers, solution.sse or np.inf) or solution


def _fit_all_rows(
    solver: LloydSolver, initial_centers: FloatArray, estimated_sse: float
) -> KMeansFit:
    """Run Lloyd with momentum from `initial_centers`, and return the fit renumbered by size.

    The run stops at an SSE decrease of _TOLERANCE times `estimated_sse`.
    """
    criteria = StopCriteria(
        _MAX_ITERATIONS, sse_decrease_tol=_TOLERANCE * estimated_sse, momentum=MOMENTUM
    )
    return build_fit_result(
        solver, solver.run(initial_centers, criteria, expect_stats=True), renumber=True
    )
