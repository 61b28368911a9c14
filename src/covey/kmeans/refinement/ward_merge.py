"""Removal of centers by merging the cluster pairs with the lowest SSE increase (Ward's criterion).

Removal by utility overestimates the cost for each half of a split cluster, because it ignores that
the other center would move, and so removes a small true cluster first. Ward's cost includes that.
"""

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

_MAX_COST = 1e308


def merge_centers_by_ward(centers: FloatArray, sizes: FloatArray, count: int) -> FloatArray:
    """Return the centers after `count` merges. All `sizes` must be positive."""
    centers, sizes = centers.copy(), sizes.copy()
    _merge_in_place(centers, sizes, count, np.zeros(len(sizes)), np.full(len(sizes), -1))
    return centers[sizes > 0]


@kernel(reassociate=True)
def _merge_in_place(
    centers: FloatArray, sizes: FloatArray, count: int, costs: FloatArray, partners: IntArray
) -> None:
    """Merge `count` pairs in place, setting the size of each removed center to 0.

    `costs` must start at 0 and `partners` at -1. `costs` remains a lower bound on each center's
    cheapest merge: under Ward's criterion, a merged cluster is never cheaper to join than both
    parts.
    """
    n_centers, n_columns = centers.shape
    while count:
        center = 0
        for other in range(n_centers):
            center = other if costs[other] < costs[center] else center
        partner = partners[center]
        if partner < 0:
            min_cost = np.inf
            for other in range(n_centers):
                if other != center and sizes[other] > 0:
                    squared_distance = 0.0
                    for column in range(n_columns):
                        delta = centers[center, column] - centers[other, column]
                        squared_distance += delta * delta
                    cost = (
                        squared_distance
                        * (sizes[center] / (sizes[center] + sizes[other]))
                        * sizes[other]
                    )
                    if cost < min_cost or partner < 0:
                        min_cost, partner = cost, other
            costs[center], partners[center] = min(min_cost, _MAX_COST), partner
            continue
        partner_fraction = sizes[partner] / (sizes[center] + sizes[partner])
        for column in range(n_columns):
            centers[center, column] += partner_fraction * (
                centers[partner, column] - centers[center, column]
            )
        sizes[center] += sizes[partner]
        sizes[partner], costs[partner] = 0, np.inf
        for other in range(n_centers):
            if partners[other] == center or partners[other] == partner:
                partners[other] = -1
        count -= 1
