"""The M step of latent classes. See `parameter_layout` for the parameter vector."""

import math

from covey.mixture.family import MIN_PROBABILITY
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

_SQRT_TWO = math.sqrt(2)
_RELATIVE_ROUNDING_ERROR = 2.0**-50


@kernel
def run_m_step(
    statistics: FloatArray,
    level_edges: IntArray,
    min_stds: FloatArray,
    old: FloatArray,
    new: FloatArray,
) -> None:
    """Write to `new` the maximum likelihood parameters for the E step's `statistics`.

    `old` and `new` are (n_starts, n_classes, size). The moments in `statistics` are standardized
    by `old`.
    """
    n_numeric, mean_offset = len(min_stds), level_edges[-1]
    for start in range(len(old)):
        total_weight = 0.0
        for class_index in range(old.shape[1]):
            total_weight += statistics[start, class_index, 0]
        for class_index in range(old.shape[1]):
            sums, before, after = (
                statistics[start, class_index],
                old[start, class_index],
                new[start, class_index],
            )
            after[0] = max(sums[0] / total_weight, MIN_PROBABILITY)
            for categorical in range(len(level_edges) - 1):
                observed_weight = 0.0
                for level in range(level_edges[categorical], level_edges[categorical + 1]):
                    observed_weight += sums[level]
                for level in range(level_edges[categorical], level_edges[categorical + 1]):
                    probability = (
                        sums[level] / observed_weight if observed_weight else before[level]
                    )
                    after[level] = max(probability, MIN_PROBABILITY)
            for column in range(n_numeric):
                mean_index, std_index = mean_offset + column, mean_offset + n_numeric + column
                after[mean_index], after[std_index] = before[mean_index], before[std_index]
                if sums[mean_index]:
                    scale = _SQRT_TWO * before[std_index]
                    first_moment = sums[std_index] / sums[mean_index]
                    second_moment = sums[std_index + n_numeric] / sums[mean_index]
                    after[mean_index] += scale * first_moment
                    # A std below the rounding error of the mean would exclude the class's rows.
                    variance = max(
                        second_moment - first_moment * first_moment,
                        _RELATIVE_ROUNDING_ERROR * second_moment,
                    )
                    min_std = max(
                        min_stds[column], _RELATIVE_ROUNDING_ERROR * abs(after[mean_index])
                    )
                    after[std_index] = max(scale * math.sqrt(variance), min_std)
