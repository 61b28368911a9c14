"""The stopping rule of Lloyd's algorithm, shared by the Python loop and the fused kernel."""

from typing import NamedTuple

import numpy as np

from covey.kmeans.momentum import apply_momentum
from covey.runtime.arrays import FloatArray
from covey.runtime.jit import kernel


class StopCriteria(NamedTuple):
    """Lloyd has converged when an update step is within both tolerances."""

    max_iter: int
    shift_tol: float = np.inf  # on the sum of the squared center shifts
    sse_decrease_tol: float = np.inf  # on the SSE decrease of the update step
    momentum: float = 0.0  # applied to all but the last update; 0 is standard Lloyd


# The fields of `StopCriteria`. Numba dispatches much faster on a plain tuple.
type StopCriteriaFields = tuple[int, float, float, float]


@kernel
def advance_iteration(
    criteria: StopCriteriaFields,
    n_iter: int,
    converged: bool,
    total_squared_shift: float,
    sse_decrease: float,
    centers: FloatArray,
    means: FloatArray,
    velocity: FloatArray,
    center_shifts: FloatArray,
) -> tuple[int, bool, bool]:
    """Test the update from `centers` to `means`, and return (n_iter, converged, is_finished).

    If `is_finished`, `centers` are the result and the rows are already assigned to them. Otherwise
    `means` are the next centers; momentum modifies them, `velocity` and `center_shifts` in place.
    """
    max_iter, shift_tol, sse_decrease_tol, momentum = criteria
    if converged or n_iter == max_iter:
        return n_iter, converged or total_squared_shift == 0, True
    n_iter += 1
    if total_squared_shift == 0:
        return n_iter, True, True
    converged = total_squared_shift <= shift_tol and sse_decrease <= sse_decrease_tol
    if momentum and not (converged or n_iter == max_iter):
        apply_momentum(momentum, centers, means, velocity, center_shifts)
    return n_iter, converged, False
