"""Pool the column means of disjoint subsets of rows, as the first step of merging their moments."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from covey.runtime.arrays import FloatArray

_TINY = float(np.finfo(np.float64).tiny)


class PooledMeans(NamedTuple):
    weights: FloatArray  # (n_columns,)
    means: FloatArray  # (n_columns,)
    fractions: FloatArray  # (n_subsets, n_columns) of `weights`
    deviations: FloatArray  # (n_subsets, n_columns) from `means`; zero where a subset is empty

    def compute_between_squares(self) -> FloatArray:
        """Return what each column's sum of squared deviations gains over those of the subsets."""
        # Chan, Golub and LeVeque (1979). Raw sums of squares cancel when abs(mean) >> std.
        squares: FloatArray = self.weights * self.fractions * self.deviations * self.deviations
        return squares.sum(axis=0)


def pool_means(subset_weights: ArrayLike, subset_means: ArrayLike) -> PooledMeans:
    """Pool `subset_means` by `subset_weights`, both of shape (n_subsets, n_columns)."""
    weights, means = np.asarray(subset_weights), np.asarray(subset_means)
    total_weights = weights.sum(axis=0)
    fractions = weights / np.maximum(total_weights, _TINY)
    # Offsets from one subset's mean keep a constant column exact.
    origins = np.take_along_axis(means, weights.argmax(axis=0)[None], axis=0)[0]
    pooled = origins + (fractions * (means - origins)).sum(axis=0)
    return PooledMeans(total_weights, pooled, fractions, np.where(weights > 0, means - pooled, 0))
