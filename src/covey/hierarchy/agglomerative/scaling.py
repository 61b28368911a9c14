"""Exact shifting and scaling of points, so that centroids and squares keep their precision."""

import math

import numpy as np

from covey.runtime.arrays import FloatArray

_SAMPLE_SIZE = 255
_MIN_OFFSET_RATIO = 1000
# Squares then have headroom for weights, and a much wider range below for tiny differences.
_MAX_EXPONENT = 200


def choose_scale(max_magnitude: float) -> float:
    """Return the power of two by which to divide values up to `max_magnitude` before squaring."""
    return 2.0 ** max(math.frexp(max_magnitude)[1] - _MAX_EXPONENT, -1000)


def condition_points(points: FloatArray) -> float:
    """Shift and scale `points` in place, and return the divisor of their distances."""
    scale = choose_scale(float(max(points.max(), -points.min())))
    points *= 1 / scale
    sample = np.sort(points[:: len(points) // _SAMPLE_SIZE + 1], axis=0)
    lower_quartile, median, upper_quartile = sample[
        [len(sample) // 4, len(sample) // 2, len(sample) * 3 // 4]
    ]
    for column in np.flatnonzero(
        abs(median) > _MIN_OFFSET_RATIO * (upper_quartile - lower_quartile)
    ):
        shifted = points[:, column] - median[column]
        if np.array_equal(shifted + median[column], points[:, column]):
            points[:, column] = shifted
    return scale
