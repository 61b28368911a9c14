"""SQUAREM extrapolation (Varadhan and Roland) of two EM steps."""

import math

from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

# Limits how far one extrapolation shrinks a probability or a std: EM cannot recover from zero.
_MAX_SHRINK_FACTOR = 10.0


@kernel
def extrapolate_squarem(
    current: FloatArray,
    first_step: FloatArray,
    second_step: FloatArray,
    scale_offsets: IntArray,
    lower_bounds: FloatArray,
    level_edges: IntArray,
    max_step_lengths: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out` the extrapolation of `current`, within the family's `ParameterConstraints`.

    The parameter arrays are (n_starts, n_classes, size). `max_step_lengths` (n_starts,) caps each
    step length, and is increased in place where the cap is reached.
    """
    n_starts, n_classes, size = current.shape
    for start in range(n_starts):
        a, b, c, extrapolated = current[start], first_step[start], second_step[start], out[start]
        step_norm_sq = change_norm_sq = 0.0
        for index in range(n_classes):
            for offset in range(size):
                step = b[index, offset] - a[index, offset]
                change = (c[index, offset] - b[index, offset]) - step
                if scale_offsets[offset]:  # Standardize, for scale invariance.
                    scale = c[index, scale_offsets[offset]]
                    step, change = step / scale, change / scale
                step_norm_sq += step * step
                change_norm_sq += change * change
        step_length = math.sqrt(step_norm_sq / change_norm_sq) if change_norm_sq else 1.0
        if not step_length > 1.0:
            step_length = 1.0
        if step_length >= max_step_lengths[start]:
            step_length = max_step_lengths[start]
            max_step_lengths[start] *= 4

        total_prior = 0.0
        for index in range(n_classes):
            for offset in range(size):
                step = b[index, offset] - a[index, offset]
                change = (c[index, offset] - b[index, offset]) - step
                value = a[index, offset] + step_length * (2 * step + step_length * change)
                if lower_bounds[offset] >= 0:
                    value = max(value, c[index, offset] / _MAX_SHRINK_FACTOR, lower_bounds[offset])
                extrapolated[index, offset] = value
            for categorical in range(len(level_edges) - 1):
                total = 0.0
                for level in range(level_edges[categorical], level_edges[categorical + 1]):
                    total += extrapolated[index, level]
                for level in range(level_edges[categorical], level_edges[categorical + 1]):
                    extrapolated[index, level] /= total
            total_prior += extrapolated[index, 0]
        for index in range(n_classes):
            extrapolated[index, 0] /= total_prior
