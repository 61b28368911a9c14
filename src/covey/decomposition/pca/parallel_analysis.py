"""Horn's parallel analysis: select components with more variance than independent columns have."""

from functools import partial

import numpy as np

from covey.decomposition.pca.wishart import (
    Wishart,
    draw_dense_spectrum,
    draw_isotropic_spectrum,
    draw_leading_spectrum,
)
from covey.runtime.arrays import FloatArray
from covey.runtime.memory import require_memory
from covey.runtime.threads import parallel_map

_MIN_DRAWS, _MAX_DRAWS = 8, 200
_MULTIPLY_ADD_BUDGET = 1e10  # for all draws together
_BISECTION_COST = 4000  # equivalent multiply-adds, per eigenvalue and row of a tridiagonal matrix
_MIN_LANCZOS_RANK = 1000
_MIN_RANK_PER_EIGENVALUE = 40  # Below this, computing the whole spectrum is cheaper.
_INITIAL_COUNT, _COUNT_GROWTH = 8, 4


class ParallelAnalysis:
    """Compares eigenvalues with their 95th percentiles for independent normal columns.

    Only as many percentiles are simulated as the comparison reaches.
    """

    def __init__(
        self,
        column_variances: FloatArray,
        total_weight: float,
        rng: np.random.Generator,
        *,
        standardize: bool = False,
    ) -> None:
        self._wishart = Wishart(np.sqrt(column_variances[column_variances > 0]), total_weight - 1)
        self._rng, self._standardize = rng, standardize
        self._thresholds: FloatArray = np.empty(0)

    def count_components(self, variances: FloatArray) -> int:
        """Count the leading `variances` that exceed their thresholds, but at least 1."""
        max_count = min(len(variances), self._wishart.rank)
        while True:
            size = min(max_count, len(self._thresholds))
            count = int(np.append(variances[:size] > self._thresholds[:size], False).argmin())
            if count < size or size == max_count:
                return max(1, count)
            simulated = self._simulate_thresholds(max(_INITIAL_COUNT, _COUNT_GROWTH * size))
            # Earlier thresholds stay, so that repeated calls agree.
            self._thresholds = np.concatenate([self._thresholds, simulated[size:]])

    def _simulate_thresholds(self, count: int) -> FloatArray:
        """Return the thresholds of at least the first `min(count, rank)` eigenvalues."""
        wishart = self._wishart
        element_count = len(wishart.deviations) * wishart.rank
        cost = element_count * wishart.rank
        is_reducible = not self._standardize and _MAX_DRAWS * cost > _MULTIPLY_ADD_BUDGET
        is_small_subset = _MIN_RANK_PER_EIGENVALUE * count <= wishart.rank
        if is_reducible and wishart.is_isotropic:
            count = count if is_small_subset else wishart.rank
            draw = partial(draw_isotropic_spectrum, wishart, count)
            cost = _BISECTION_COST * wishart.rank * count
        elif is_reducible and is_small_subset and wishart.rank >= _MIN_LANCZOS_RANK:
            draw = partial(draw_leading_spectrum, wishart, count)
        else:
            hint = "Set n_components to a number."
            require_memory(32 * element_count, "Parallel analysis", hint)
            draw = partial(draw_dense_spectrum, wishart, self._standardize)
        # Large matrices cost more to draw, and their eigenvalues vary less.
        draw_count = int(np.clip(_MULTIPLY_ADD_BUDGET / cost, _MIN_DRAWS, _MAX_DRAWS))
        seeds = self._rng.integers(1 << 62, size=draw_count).tolist()
        return np.quantile(parallel_map(draw, [*map(np.random.default_rng, seeds)]), 0.95, axis=0)
