"""The seven linkage methods and their Lance-Williams updates."""

from typing import Any

from covey.runtime.jit import kernel
from covey.runtime.simd.vector import maximum, minimum, splat_like

METHODS = ("single", "complete", "average", "weighted", "centroid", "median", "ward")
SINGLE, COMPLETE, AVERAGE, WEIGHTED, CENTROID, MEDIAN, WARD = range(7)

# These work on squared Euclidean distances.
GEOMETRIC_METHODS = (CENTROID, MEDIAN, WARD)
# A merged cluster can be nearer to a third than both its children were, so heights can invert.
NON_MONOTONIC_METHODS = (CENTROID, MEDIAN)


@kernel(inner="inline")
def compute_second_fraction(method: int, first_size: float, second_size: float) -> float:
    """Return the weight fraction of the second cluster in the merged cluster."""
    if (method == WEIGHTED) | (method == MEDIAN):
        return 0.5
    return second_size / (first_size + second_size)


@kernel(inner="inline")
def compute_merged_cost(
    method: int,
    cost_to_first: Any,
    cost_to_second: Any,
    size: Any,
    pair: tuple[float, float, float],
) -> Any:
    """Return the cost from a cluster of `size` to a merged pair (Lance and Williams, 1967).

    The costs and `size` are scalars or vectors. `pair` is the two children's sizes and their cost.
    """
    first_size, second_size, pair_cost = pair
    if method == SINGLE:
        return minimum(cost_to_first, cost_to_second)
    if method == COMPLETE:
        return maximum(cost_to_first, cost_to_second)
    if method == WARD:
        size_with_first, size_with_second = (
            size + splat_like(size, first_size),
            size + splat_like(size, second_size),
        )
        scale = splat_like(size, 1.0) / (size_with_first + splat_like(size, second_size))
        weighted_sum = (
            size_with_first * scale * cost_to_first + size_with_second * scale * cost_to_second
        )
        return weighted_sum - size * scale * splat_like(size, pair_cost)
    first_fraction = compute_second_fraction(method, second_size, first_size)
    second_fraction = compute_second_fraction(method, first_size, second_size)
    correction = first_fraction * second_fraction * pair_cost if method >= CENTROID else 0.0
    weighted_sum = (
        splat_like(size, first_fraction) * cost_to_first
        + splat_like(size, second_fraction) * cost_to_second
    )
    return weighted_sum - splat_like(size, correction)
