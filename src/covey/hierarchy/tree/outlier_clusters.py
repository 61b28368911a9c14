"""Detection of cuts that yield one dominant cluster and tiny outlier clusters ("stray rows")."""

import math
from dataclasses import dataclass

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray

_MIN_MAIN_FRACTION = 0.9
_MAX_OUTLIER_FRACTION = 0.02


class StrayRowsWarning(UserWarning):
    """A cut yielded one dominant cluster and only tiny outlier clusters."""


@dataclass(frozen=True)
class StrayRows:
    """The sizes of a dominant cluster and of the outlier clusters beside it."""

    main_size: float
    stray_sizes: tuple[float, ...]  # of the other clusters, largest first

    @property
    def min_cluster_size(self) -> int:
        """The smallest `min_cluster_size` that labels all the outlier clusters as noise."""
        return math.floor(self.stray_sizes[0]) + 1

    def __str__(self) -> str:
        return (
            f"This cut only peels off stray rows: {self.main_size:,.10g} against "
            f"{sum(self.stray_sizes):,.10g}."
        )


def find_stray_rows(labels: IntArray, weights: FloatArray | None = None) -> StrayRows | None:
    """Return the cluster sizes if one has at least 90% of the weight and all others are tiny."""
    sizes = np.sort(np.bincount(labels + 1, weights)[1:])[::-1].tolist()
    total = sum(sizes)
    # The square root prevents 2% of a very large table from counting as tiny.
    max_outlier_size = max(1, min(_MAX_OUTLIER_FRACTION * total, math.sqrt(total) / 2))
    if len(sizes) < 2 or sizes[0] < _MIN_MAIN_FRACTION * total or sizes[1] > max_outlier_size:
        return None
    return StrayRows(sizes[0], tuple(sizes[1:]))
