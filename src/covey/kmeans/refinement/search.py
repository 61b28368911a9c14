"""The search for centers on a sample: in reduced dimension, on a grid, or on the rows."""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from covey.dataset.array import Block, to_dense
from covey.kmeans.data import KMeansData, TooFewRowsError
from covey.kmeans.init import InitialCenters, initialize_centers, pad_centers
from covey.kmeans.plan import SearchPlan, count_swaps, is_sampled
from covey.kmeans.refinement.breathing import (
    SearchCallback,
    SearchSolver,
    run_breathing_kmeans,
    try_outlier_centers,
)
from covey.kmeans.refinement.coreset import build_coreset
from covey.kmeans.refinement.grid_coreset import build_grid_coreset
from covey.kmeans.refinement.hartigan import refine_hartigan, run_random_swap, supports_hartigan
from covey.kmeans.refinement.pca_reduction import reduce_dimension
from covey.kmeans.settings import KMeansSettings

# With so few rows, a cycle can add few centers, and another start is cheap.
_MAX_TINY_ROWS, _TINY_STARTS = 16, 4


@dataclass(frozen=True)
class _SearchParams:
    settings: KMeansSettings
    plan: SearchPlan
    sample_size: int
    rng: np.random.Generator
    callback: SearchCallback

    def offset_reported_sse(self, residual_sse: float) -> _SearchParams:
        """Return parameters whose callback adds the SSE that a reduction of the sample hides."""
        if not (callback := self.callback):
            return self
        return replace(self, callback=lambda step, sse: callback(step, sse + residual_sse))


def search_centers(
    data: KMeansData,
    settings: KMeansSettings,
    plan: SearchPlan,
    sample_size: int,
    rng: np.random.Generator,
    callback: SearchCallback = None,
) -> InitialCenters:
    """Return refined centers for `data`, with their estimated SSE.

    The SSE is infinite if the sample has too few distinct rows. The full data may have more.
    """
    params = _SearchParams(settings, plan, sample_size, rng, callback)
    sample, seeds, result = data, None, None
    if is_sampled(data.dataset.n_rows, sample_size):
        sample, seeds = build_coreset(data, settings.n_clusters, sample_size, rng)
    if plan.reduced_dimension:
        result = _search_reduced_sample(sample, params)
    elif plan.use_grid_coreset and seeds:
        result = _search_grid_coreset(sample, seeds, params)
    return result or _search_sample(sample, seeds, params)


def _search_reduced_sample(sample: KMeansData, params: _SearchParams) -> InitialCenters | None:
    """Search a PCA reduction of `sample`. Return None if the reduction is unreliable."""
    plan, rng = params.plan, params.rng
    reduced = reduce_dimension(sample, params.settings.n_clusters, plan.reduced_dimension, rng)
    if reduced is None:
        return None
    solution = _search_sample(reduced.data, None, params.offset_reported_sse(reduced.residual_sse))
    solver = SearchSolver(sample, plan)
    best = reduced.refine_in_full_dimension(solver, solution)
    if best is None:
        return None
    best = try_outlier_centers(solver, best, rng, params.callback)
    return InitialCenters(refine_hartigan(sample, best.centers), best.sse)


def _search_grid_coreset(
    sample: KMeansData, seeds: InitialCenters, params: _SearchParams
) -> InitialCenters | None:
    """Search a grid coreset of `sample`. Return None if there is none, or it is too coarse."""
    coreset = build_grid_coreset(sample, params.settings.n_clusters, seeds.sse)
    if coreset is None:
        return None
    params = params.offset_reported_sse(coreset.residual_sse)
    result = _search_sample(coreset.data, seeds, params)
    if not coreset.has_sufficient_resolution(result.sse):
        return None
    solver = SearchSolver(coreset.data, params.plan)
    best = try_outlier_centers(
        solver, solver.run_until_converged(*result), params.rng, params.callback
    )
    best = SearchSolver(sample, params.plan).run_until_converged(
        best.centers, best.sse + coreset.residual_sse
    )
    return InitialCenters(best.centers, best.sse)


def _search_sample(
    sample: KMeansData, seeds: InitialCenters | None, params: _SearchParams
) -> InitialCenters:
    """Return the best centers of several starts, refined by random swap or breathing k-means."""
    settings, plan, rng, callback = params.settings, params.plan, params.rng, params.callback
    n_clusters, is_init_method = settings.n_clusters, isinstance(settings.init, str)
    if seeds is None:
        sample, seeds = build_coreset(sample, n_clusters, params.sample_size, rng)
    if plan.densify_sample and sample.dataset.is_sparse:
        values, weights, *_ = sample.dataset.take_all()
        sample = sample.with_block(Block(to_dense(values), weights), n_clusters)
    n_rows, n_columns = sample.dataset.n_rows, sample.dataset.n_columns
    n_swaps = count_swaps(n_rows, n_columns, n_clusters) if plan.allow_random_swap else 0
    use_swaps = n_swaps > 0 and supports_hartigan(sample)
    is_tiny = n_rows <= _MAX_TINY_ROWS and is_init_method and not use_swaps
    solver, solutions = None if use_swaps else SearchSolver(sample, plan), []
    for attempt in range(max(settings.n_init, _TINY_STARTS * is_tiny)):
        if attempt == 0 and is_init_method and settings.init == "k-means++":
            centers, estimated_sse = pad_centers(seeds.centers, n_clusters), seeds.sse
        else:
            centers, estimated_sse = initialize_centers(sample, settings, rng), np.inf
        if solver is None:
            solutions.append(run_random_swap(sample, centers, rng.random(n_swaps)))
            if callback:
                callback(attempt + 1, solutions[-1][1])
            continue
        try:
            result = run_breathing_kmeans(
                solver, solver.run_until_converged(centers, estimated_sse), rng, callback
            )
        except TooFewRowsError:
            return InitialCenters(centers, np.inf)
        solutions.append((result.centers, result.sse))
    best, sse = min(solutions, key=itemgetter(1))
    return InitialCenters(best if use_swaps else refine_hartigan(sample, best), sse)
