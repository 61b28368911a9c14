"""Initial medoids, drawn with probability proportional to their term of the loss."""

from collections.abc import Callable

import numpy as np

from covey.kmedoids.kernels import SwapState, assign_all_rows
from covey.kmedoids.problem import MedoidProblem
from covey.runtime.arrays import FloatArray, IntArray


def initialize_state(
    problem: MedoidProblem,
    medoids: IntArray,
    k: int,
    compute_distances: Callable[[IntArray], FloatArray],
    rng: np.random.Generator,
) -> SwapState:
    """Add candidates to `medoids` until there are `k`, or all are at distance 0 from a medoid.

    `compute_distances` returns the (n_rows, len(indices)) distances to the given candidates.
    """
    candidate_weights = problem.weights * problem.is_candidate
    if not len(medoids):
        medoids = _draw_index(candidate_weights, rng)
    medoid_parts, distance_parts = [medoids], [compute_distances(medoids)]
    if len(medoids) < k:
        nearest_distances = distance_parts[0].min(axis=1)
        nearest_distances[medoids] = 0  # Some metrics put a row at a distance from itself.
        for _ in range(k - len(medoids)):
            if not (losses := candidate_weights * nearest_distances).any():
                break
            medoid_parts.append(_draw_index(losses, rng))
            distance_parts.append(compute_distances(medoid_parts[-1]))
            np.minimum(nearest_distances, distance_parts[-1][:, 0], out=nearest_distances)
            nearest_distances[medoid_parts[-1]] = 0
    distances = np.hstack(distance_parts) if len(distance_parts) > 1 else distance_parts[0]
    state = SwapState(
        np.concatenate(medoid_parts),
        np.ascontiguousarray(distances),
        problem.weights,
        np.empty(problem.n_rows, np.int64),
        np.empty(problem.n_rows),
        np.empty(problem.n_rows),
    )
    assign_all_rows(state)
    return state


def _draw_index(weights: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return one index, of shape (1,), drawn in proportion to `weights`."""
    cumulative_weights = weights.cumsum()
    return (cumulative_weights / cumulative_weights[-1]).searchsorted(rng.random(1), side="right")
