"""The cost of every swap of a medoid with a candidate, from distances computed on demand."""

from collections.abc import Callable

import numpy as np

from covey.kmedoids.kernels import BATCH_WIDTH, SwapState, accumulate_swap_costs
from covey.kmedoids.lower_bounds import fill_lower_bounds
from covey.kmedoids.problem import MedoidProblem, split_into_batches
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned, allocate_aligned_zeros
from covey.runtime.slices import split_by_length, split_rows

_ROWS_PER_TILE = 2048  # A tile of this height fits in the L2 cache.
_PAIRS_PER_TASK = 1 << 20
_MAX_CHANGED_FRACTION = 0.75  # An update sums each changed row twice.


class SwapCostTable:
    """The swap costs of `candidates`, or lower bounds on them if the metric has float32 bounds."""

    def __init__(self, problem: MedoidProblem, candidates: IntArray, k: int) -> None:
        batch_candidates = split_into_batches(candidates)
        self._problem, self._candidate_count = problem, len(candidates)
        if problem.float32_rows is None:
            self._others = problem.distances.take(batch_candidates.ravel())
        else:
            self._batch_values, self._batch_errors = problem.float32_rows.pack_batches(
                batch_candidates
            )
        shape = len(batch_candidates), k + 1, BATCH_WIDTH
        self._costs = allocate_aligned_zeros(shape, np.float64)
        self._previous: SwapState | None = None

    def compute_best_costs(self, state: SwapState) -> FloatArray:
        """Return each candidate's change in the loss, if it replaces the best medoid of `state`.

        Only the rows whose two nearest medoids changed since the last call are summed again.
        """
        all_rows, previous = np.arange(self._problem.n_rows), self._previous
        self._previous = _take_state(state, all_rows, state.weights)
        if previous is None:
            return self._add_terms(all_rows, [state])
        changed = np.flatnonzero(
            (state.labels != previous.labels)
            | (state.nearest_distances != previous.nearest_distances)
            | (state.second_distances != previous.second_distances)
        )
        if len(changed) > _MAX_CHANGED_FRACTION * len(all_rows):
            self._costs.fill(0)
            return self._add_terms(all_rows, [state])
        weights = state.weights[changed]
        return self._add_terms(
            changed,
            [_take_state(previous, changed, -weights), _take_state(state, changed, weights)],
        )

    def estimate_best_costs(
        self, state: SwapState, row_indices: IntArray, weights: FloatArray
    ) -> FloatArray:
        """Return the costs on the sample of `row_indices` and `weights`. The table must be new."""
        estimates = self._add_terms(row_indices, [_take_state(state, row_indices, weights)])
        self._costs.fill(0)
        return estimates

    def _add_terms(self, row_indices: IntArray, states: list[SwapState]) -> FloatArray:
        """Add the terms of `row_indices` under each of their `states`. Return the best costs."""
        row_slices = split_by_length(len(row_indices), _ROWS_PER_TILE)
        fill_tile = self._create_tile_filler(row_indices)

        def add_to_batches(task: slice) -> None:
            tile = allocate_aligned(_ROWS_PER_TILE, BATCH_WIDTH)
            for row_slice in row_slices:
                for index, costs in enumerate(self._costs[task], task.start):
                    fill_tile(row_slice, index, tile[: row_slice.stop - row_slice.start])
                    for state in states:
                        accumulate_swap_costs(state, tile, row_slice.start, row_slice.stop, costs)

        tasks = split_rows(len(self._costs), len(row_indices) * BATCH_WIDTH, _PAIRS_PER_TASK)
        self._problem.distances.map_tasks(add_to_batches, tasks)
        best_costs = self._costs[:, :-1].min(axis=1) + self._costs[:, -1]
        return best_costs.ravel()[: self._candidate_count]

    def _create_tile_filler(
        self, row_indices: IntArray
    ) -> Callable[[slice, int, FloatArray], None]:
        """Return a function of a slice of `row_indices`, a batch index and the tile to fill."""
        problem = self._problem
        if (rows := problem.float32_rows) is not None:
            return lambda row_slice, index, tile: fill_lower_bounds(
                rows,
                row_indices[row_slice],
                self._batch_values[index],
                self._batch_errors[index],
                tile,
            )
        if len(row_indices) < problem.n_rows:
            problem = problem.take(row_indices, problem.weights[row_indices])
        return lambda row_slice, index, tile: problem.fill_distances(
            row_slice, self._others, index * BATCH_WIDTH, tile
        )


def _take_state(state: SwapState, indices: IntArray, weights: FloatArray) -> SwapState:
    """Return a copy of the rows at `indices` with `weights`, without `medoid_distances`."""
    return SwapState(
        state.medoids,
        state.medoid_distances[:0],
        weights,
        state.labels[indices],
        state.nearest_distances[indices],
        state.second_distances[indices],
    )
