"""The column statistics with which PCA centers and scales its input."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covey.numerics.moments import Moments
from covey.runtime.arrays import FloatArray


@dataclass(frozen=True)
class PCAColumnStats:
    """The mean, scale and variance of each column, computed before the decomposition."""

    total_weight: float
    mean: FloatArray
    scale: FloatArray  # each column's divisor
    variances: FloatArray  # after scaling, with denominator n - 1
    covariance: FloatArray | None = None  # after scaling; None until computed

    @classmethod
    def from_variances(
        cls, total_weight: float, mean: FloatArray, variances: FloatArray, standardize: bool
    ) -> Self:
        """Build from unscaled `variances`. With `standardize`, scale to unit variance."""
        variances = np.maximum(variances, 0)
        if not standardize:
            return cls(total_weight, mean, np.ones(len(mean)), variances)
        # A column that varies only in its last bit, as 0.3 and 0.1 + 0.2 do, is constant.
        stds = np.sqrt(variances)
        is_varying = stds > np.finfo(np.float64).eps * np.abs(mean)
        scale = np.where(is_varying, stds, np.maximum(np.abs(mean) * (variances > 0), 1.0))
        return cls(total_weight, mean, scale, is_varying.astype(np.float64))

    @classmethod
    def from_moments(cls, moments: Moments, standardize: bool) -> Self:
        """Build the statistics, including the scaled covariance, from single-class `moments`."""
        total_weight = float(moments.weights[0])
        variances = moments.scatter.diagonal() / (total_weight - 1)
        column_stats = cls.from_variances(total_weight, moments.means[0], variances, standardize)
        return column_stats.with_covariance_from_scatter(moments.scatter)

    def with_covariance_from_scatter(self, scatter: FloatArray) -> Self:
        """Return a copy whose `covariance` is `scatter` over `total_weight - 1`, after scaling."""
        covariance = scatter / (self.scale * (self.total_weight - 1))
        covariance /= self.scale[:, None]
        return replace(self, covariance=covariance)

    def standardize_rows(self, values: FloatArray, weights: FloatArray | None = None) -> FloatArray:
        """Return `values` centered, scaled and multiplied by sqrt(`weights`), as float64."""
        centered = values - self.mean
        centered /= self.scale
        if weights is not None:
            centered *= np.sqrt(weights)[:, None]
            centered[weights == 0] = 0
        return centered
