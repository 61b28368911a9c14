"""Breathing k-means (Fritzke): escapes local optima by cycles of adding and removing centers."""

from collections.abc import Callable, Sequence
from operator import add
from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block, Dataset
from covey.kmeans.assignment.blocks import select_largest_distinct
from covey.kmeans.convergence import StopCriteria
from covey.kmeans.data import KMeansData, TooFewRowsError
from covey.kmeans.init import compute_min_squared_distances, pad_centers, sample_by_squared_distance
from covey.kmeans.kernels.centers import CenterSet, get_row_indices
from covey.kmeans.lloyd import LloydRun, LloydSolver
from covey.kmeans.momentum import MOMENTUM
from covey.kmeans.plan import SearchPlan
from covey.kmeans.refinement.ward_merge import merge_centers_by_ward
from covey.kmeans.update import sum_by_label
from covey.runtime.arrays import BoolArray, FloatArray, as_read_only
from covey.runtime.jit import kernel

SearchCallback = Callable[[int, float], None] | None  # receives the cycle number and the best SSE

_MAX_ITERATIONS = 100
_MIN_K_FOR_HALF_GROWTH = 50  # From this k, a cycle adds at most k / 2 centers.
_MIN_RELATIVE_IMPROVEMENT = 1e-3  # of the SSE, to repeat a cycle
# Above _LARGE_K clusters, every unrefined start ends well above the optimum and costs about as much
# as a cycle. The required improvement then grows with k, by up to _MAX_IMPROVEMENT_FACTOR.
_LARGE_K, _MAX_IMPROVEMENT_FACTOR = 128, 5
_OUTLIER_RATIO = 3  # to the mean squared distance, around which high-dimensional rows concentrate
_MAX_D2_SAMPLING_COLUMNS = 4  # With more columns, D² sampling misses outliers.
_SPLIT_OFFSET = 0.1  # of the cluster radius; closer centers make every row ambiguous


class _SearchTolerances(NamedTuple):
    final_tol: float  # SSE decrease of Lloyd's last iteration, relative to the SSE
    intermediate_tol: float
    n_rounds: int  # repetitions of the list of cycles


_FAST_TOLERANCES, _STRICT_TOLERANCES = (
    _SearchTolerances(4e-4, 1e-3, 1),
    _SearchTolerances(1e-4, 5e-4, 2),
)


class KMeansSolution(NamedTuple):
    centers: FloatArray
    sizes: FloatArray
    cluster_sse: FloatArray  # (n_clusters,)
    sse: float


class SearchSolver:
    """Runs Lloyd's algorithm on one sample, with the tolerances of a search."""

    def __init__(self, data: KMeansData, plan: SearchPlan) -> None:
        self.data = data
        self.tolerances = _STRICT_TOLERANCES if plan.is_thorough else _FAST_TOLERANCES
        self._lloyd = LloydSolver(data, plan.lloyd)

    def run(self, centers: FloatArray, sse_decrease_tol: float) -> LloydRun:
        """Run Lloyd with momentum until an SSE decrease is at most `sse_decrease_tol`."""
        criteria = StopCriteria(_MAX_ITERATIONS, np.inf, sse_decrease_tol, MOMENTUM)
        return self._lloyd.run(centers, criteria)

    def run_until_converged(
        self, centers: FloatArray, estimated_sse: float = np.inf
    ) -> KMeansSolution:
        """Run Lloyd from `centers` until the SSE decrease is small relative to `estimated_sse`.

        If the final SSE is less than half of the estimate, the run continues with that SSE instead.
        """
        while True:
            solution = _compute_solution(
                self.run(centers, self.tolerances.final_tol * estimated_sse)
            )
            if not solution.sse < estimated_sse / 2:
                return solution
            centers, estimated_sse = solution.centers, solution.sse


def _compute_solution(run: LloydRun) -> KMeansSolution:
    """Return the centers and sizes of `run`, with their SSE from another pass over the rows."""
    cluster_sse = run.backend.compute_cluster_sse()
    return KMeansSolution(run.centers, run.sizes, cluster_sse, float(cluster_sse.sum()))


def run_breathing_kmeans(
    solver: SearchSolver,
    best: KMeansSolution,
    rng: np.random.Generator,
    callback: SearchCallback = None,
    cycles: Sequence[_CycleSpec] = (),
) -> KMeansSolution:
    """Return a solution with the same number of centers as `best`, and an SSE that is no higher.

    Each of `cycles`, by default those of `_select_cycles`, is repeated while it improves the SSE.
    """
    n_clusters, n_cycles = len(best.centers), 0
    max_added_centers = n_clusters if n_clusters < _MIN_K_FOR_HALF_GROWTH else n_clusters // 2
    min_improvement = _MIN_RELATIVE_IMPROVEMENT * min(
        max(n_clusters / _LARGE_K, 1), _MAX_IMPROVEMENT_FACTOR
    )
    for add_centers, requested_count, should_merge in (
        cycles or _select_cycles(n_clusters, solver.data.dataset) * solver.tolerances.n_rounds
    ):
        previous_sse = np.inf
        while max_added_centers and 0 < best.sse < previous_sse * (1 - min_improvement):
            count = min(requested_count, max_added_centers)
            try:
                candidate = _run_add_remove_cycle(
                    solver, best, (add_centers, count, should_merge), rng
                )
            except TooFewRowsError as error:
                max_added_centers = max(0, min(count - 1, error.n_distinct - n_clusters))
                continue
            previous_sse, n_cycles = best.sse, n_cycles + 1
            best = candidate if candidate.sse < best.sse else best
            if callback:
                callback(n_cycles, best.sse)
    return best


def _run_add_remove_cycle(
    solver: SearchSolver, best: KMeansSolution, cycle: _CycleSpec, rng: np.random.Generator
) -> KMeansSolution:
    """Add centers to `best`, run Lloyd, remove as many, and run Lloyd to convergence."""
    (add_centers, count, should_merge), data = cycle, solver.data
    # This run only determines which centers to remove, so a loose tolerance is enough.
    sse_decrease_tol = solver.tolerances.intermediate_tol * best.sse
    centers, sizes = solver.run(add_centers(data, best, count, rng), sse_decrease_tol)[:2]
    if should_merge:
        centers = data.prepare_centers(merge_centers_by_ward(centers, sizes, count))
    else:
        centers = remove_low_utility_centers(data, centers, count)
    return solver.run_until_converged(centers, best.sse)


def add_centers_by_splitting(
    data: KMeansData, solution: KMeansSolution, count: int, rng: np.random.Generator
) -> FloatArray:
    """Split each of the `count` centers with the largest cluster SSE in two."""
    split_clusters = np.argsort(-solution.cluster_sse, kind="stable")[:count]
    n_columns = solution.centers.shape[1]
    radii = np.sqrt(
        solution.cluster_sse[split_clusters] / (solution.sizes[split_clusters] * n_columns)
    )
    offsets = _SPLIT_OFFSET * radii[:, None] * rng.normal(size=(count, n_columns))
    new_centers = np.concatenate((solution.centers, solution.centers[split_clusters] + offsets))
    new_centers[split_clusters] -= offsets
    return data.prepare_centers(new_centers)


def add_centers_by_d2_sampling(
    data: KMeansData, solution: KMeansSolution, count: int, rng: np.random.Generator
) -> FloatArray:
    """Add `count` centers by D² sampling, which finds clusters that splitting misses."""
    centers = CenterSet(solution.centers)
    sampled_centers = data.take_centers(
        sample_by_squared_distance(
            data, compute_min_squared_distances(data, solution.centers), count, rng
        )
    )
    # In high dimensions a center on a row attracts no other row, so some start at the midpoint.
    midpoint_indices = np.flatnonzero(rng.random(len(sampled_centers)) < 0.5).astype(np.uint32)
    nearest_labels = centers.find_nearest_float64(
        as_read_only(sampled_centers), midpoint_indices
    ).labels
    sampled_centers[midpoint_indices] = (
        sampled_centers[midpoint_indices] + solution.centers[nearest_labels]
    ) / 2
    return data.prepare_centers(np.concatenate((solution.centers, sampled_centers)))


def try_outlier_centers(
    solver: SearchSolver, best: KMeansSolution, rng: np.random.Generator, callback: SearchCallback
) -> KMeansSolution:
    """Try centers at the farthest rows if there are outliers, which D² sampling can miss."""
    if (
        _compute_masked_squared_distances(solver.data, best).max()
        <= _OUTLIER_RATIO * best.sse / best.sizes.sum()
    ):
        return best
    return run_breathing_kmeans(solver, best, rng, callback, [_FARTHEST_ROWS_CYCLE])


def _compute_masked_squared_distances(data: KMeansData, solution: KMeansSolution) -> FloatArray:
    """Return each row's squared distance to its nearest center, or 0 if its weight is 0."""
    squared_distances = compute_min_squared_distances(data, solution.centers)
    return squared_distances * (data.weights > 0) if len(data.weights) else squared_distances


def _add_centers_at_farthest_rows(
    data: KMeansData, solution: KMeansSolution, count: int, _: np.random.Generator
) -> FloatArray:
    """Return the centers of `solution`, plus `count` at the rows farthest from any center."""
    farthest_rows = select_largest_distinct(
        _compute_masked_squared_distances(data, solution), count
    )
    added = pad_centers(data.take_centers(farthest_rows), count)
    return data.prepare_centers(np.concatenate((solution.centers, added)))


# The function that adds centers, their count, and whether to merge (True) or remove as many.
_CycleSpec = tuple[
    Callable[[KMeansData, KMeansSolution, int, np.random.Generator], FloatArray], int, bool
]
_FARTHEST_ROWS_CYCLE: _CycleSpec = _add_centers_at_farthest_rows, 16, True


def _select_cycles(n_clusters: int, dataset: Dataset) -> tuple[_CycleSpec, ...]:
    """Return the add-remove cycles for `n_clusters`, in the order in which they run."""
    half, quarter = (
        (add_centers_by_splitting, n_clusters // 2, True),
        (add_centers_by_splitting, n_clusters // 4, False),
    )
    if n_clusters > _LARGE_K:
        return (
            half,
            quarter,
            (add_centers_by_d2_sampling, n_clusters // 20, True),
            (add_centers_by_splitting, n_clusters // 40, False),
        )
    if n_clusters >= _MIN_K_FOR_HALF_GROWTH:  # Small cycles would correct too few centers.
        return (
            half,
            (add_centers_by_d2_sampling, n_clusters // 4, True),
            quarter,
            _FARTHEST_ROWS_CYCLE,
            (add_centers_by_splitting, 3, False),
        )
    cycles = (
        (add_centers_by_splitting, 5, False),
        (add_centers_by_d2_sampling, 5, False),
        (add_centers_by_splitting, 2, False),
        (add_centers_by_splitting, 10 if dataset.is_sparse else n_clusters, True),
        _FARTHEST_ROWS_CYCLE
        if dataset.n_columns > _MAX_D2_SAMPLING_COLUMNS
        else (add_centers_by_d2_sampling, 2, False),
        (add_centers_by_d2_sampling, 10, True),
    )
    return cycles[: max(3, n_clusters) if n_clusters > 1 else 0]  # Small k has few local optima.


def remove_low_utility_centers(data: KMeansData, positions: FloatArray, count: int) -> FloatArray:
    """Return `positions` without the `count` centers whose removal raises the SSE least.

    The nearest neighbor of a removed center is removed only as a last resort.
    """
    centers = CenterSet.create_for_dataset(positions, data.dataset)
    utilities = data.dataset.map_reduce_with_state(_compute_block_utilities, centers, add)[1]
    is_retained = np.ones(len(utilities), bool)
    _mask_low_utility_centers(centers.positions, utilities, count, is_retained)
    return centers.positions[is_retained]


@kernel(reassociate=True)
def _mask_low_utility_centers(
    centers: FloatArray, utilities: FloatArray, count: int, is_retained: BoolArray
) -> None:
    """Clear `is_retained` for the `count` centers of lowest utility, one at a time.

    The nearest retained neighbor of each gets an infinite entry in `utilities`.
    """
    n_centers, n_columns = centers.shape
    for _ in range(count):
        removed_index = -1
        for center in range(n_centers):
            if is_retained[center] and (
                removed_index < 0 or utilities[center] < utilities[removed_index]
            ):
                removed_index = center
        is_retained[removed_index] = False
        # Protect the nearest neighbor, whose utility may be low only because of this center.
        neighbor, min_squared_distance = removed_index, np.inf
        for center in range(n_centers):
            squared_distance = 0.0
            for column in range(n_columns):
                delta = centers[center, column] - centers[removed_index, column]
                squared_distance += delta * delta
            if is_retained[center] and squared_distance < min_squared_distance:
                neighbor, min_squared_distance = center, squared_distance
        utilities[neighbor] = np.inf


def _compute_block_utilities(block: Block, _: None, centers: CenterSet) -> tuple[None, FloatArray]:
    """Return no state, and a lower bound on the block's SSE increase from removing each center."""
    labels, upper_bound, second_lower_bound = centers.find_nearest(
        block.values, get_row_indices(block.values.shape[0])
    )
    row_utilities = np.maximum(second_lower_bound - upper_bound, 0) * (
        second_lower_bound + upper_bound
    )  # The two bounds may overlap.
    return None, sum_by_label(block, labels, row_utilities, len(centers.positions))
