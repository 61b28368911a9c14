"""Number clusters by descending size, when assignment ties are broken by cluster number."""

from collections.abc import Callable

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray

# Weighted sizes that differ only by rounding could otherwise be exchanged indefinitely.
_MAX_ROUNDS = 100


def sort_clusters_by_size[Clustering](
    clustering: Clustering,
    get_sizes: Callable[[Clustering], FloatArray],
    reorder: Callable[[Clustering, IntArray], Clustering],
) -> Clustering:
    """Return the clustering with sizes in descending order. Equal sizes keep their order.

    `reorder(clustering, order)` gives cluster `order[i]` the number i and assigns the rows again.
    A row tied between two clusters goes to the lower number, so the sizes can change and need
    another round. Such rows only move to a cluster at least as large, so the rounds end.
    """
    for _ in range(_MAX_ROUNDS):
        sizes = get_sizes(clustering)
        if (np.diff(sizes) <= 0).all():
            break
        clustering = reorder(clustering, np.argsort(-sizes, stable=True))
    return clustering
