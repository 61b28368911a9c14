"""The inverse square root of the within-class covariance, also when it is ill-conditioned."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from covey.runtime.arrays import FloatArray

_EPSILON = float(np.finfo(np.float64).eps)
# Variances below are in standardized units. A null direction gets at most this variance. If the
# classes differ along it, it then separates them; a pseudo-inverse would discard it.
_MAX_NULL_VARIANCE = 1e-10
# Null directions must outweigh every measured one, however small its variance is.
_NULL_VARIANCE_RATIO = 1e-6
# Classes more standard deviations apart than this would round away the other classes' log odds.
_MAX_SEPARATION = 1e6
# In units of _EPSILON: an upper bound on the error of centering and projecting a row.
_PROJECTION_ERROR = 256
# With a smaller eigenvalue than this in the correlations, float32 products lose the answer.
_MIN_FLOAT32_VARIANCE = 1e-3
# Relative to the largest eigenvalue. Below the first, squaring leaves fewer than 8 digits. All axes
# below the second are then measured again, so that they are well separated from the remainder.
_MIN_ACCURATE_EIGENVALUE, _MAX_REMEASURED_EIGENVALUE = 1e-8, 1e-2

# Maps `matrix` (n_columns, k) to the (k, k) within-class covariance of `rows @ matrix`.
type CovarianceOfProjection = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class Whitener:
    """In units of `scale`: `variances` along `axes`, and `complement_variance` elsewhere."""

    scale: FloatArray
    axes: FloatArray
    variances: FloatArray
    complement_variance: float

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether the smallest of `variances` is too small for float32 products."""
        return bool(self.variances.min() < _MIN_FLOAT32_VARIANCE)

    def __call__(self, scaled: FloatArray) -> FloatArray:
        """Multiply scaled rows by the inverse square root of that covariance."""
        axis_scores = scaled @ self.axes.T
        whitened = axis_scores / np.sqrt(self.variances) @ self.axes
        if len(self.axes) < len(self.scale):
            whitened += (scaled - axis_scores @ self.axes) / np.sqrt(self.complement_variance)
        return whitened


def build_whitener_from_covariance(
    covariance: FloatArray,
    class_means: FloatArray,
    dtype: np.dtype,
    measure_projection: CovarianceOfProjection | None,
) -> Whitener:
    """Decompose `covariance`, calling `measure_projection` once if it is ill-conditioned.

    `dtype` is that of the rows. With `measure_projection=None`, inaccurate eigenvalues count as 0.
    """
    scale = _compute_scale(class_means, covariance.diagonal())
    variances, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    axes, largest = vectors.T, variances[-1]
    is_inaccurate = variances <= _MIN_ACCURATE_EIGENVALUE * largest
    if not is_inaccurate.any():
        return Whitener(scale, axes, variances.clip(_MAX_NULL_VARIANCE), _MAX_NULL_VARIANCE)
    constant_count = np.count_nonzero(covariance.diagonal() == 0)
    if measure_projection is None or is_inaccurate.sum() <= constant_count:
        variances[is_inaccurate] = 0
    else:
        # As in CholeskyQR2, the first decomposition preconditions the second.
        is_small = variances < _MAX_REMEASURED_EIGENVALUE * largest
        deviations = np.sqrt(variances[is_small].clip(_EPSILON * largest))
        projected_covariance = measure_projection((axes[is_small] / deviations[:, None] / scale).T)
        projected_variances, projected_vectors = np.linalg.eigh(projected_covariance)
        factor = np.sqrt(projected_variances.clip(0))[:, None] * projected_vectors.T * deviations
        _, singular_values, rotation = linalg.svd(factor)
        variances[is_small], axes[is_small] = singular_values**2, rotation @ axes[is_small]
    return _regularize_spectrum(scale, axes, variances, class_means, dtype)


def build_whitener_from_factor(
    factor: FloatArray, ridge: FloatArray, class_means: FloatArray, dtype: np.dtype
) -> Whitener:
    """Decompose `factor.T @ factor + diag(ridge)` without forming it."""
    is_shrunk = bool(ridge.any())
    scale = _compute_scale(class_means, np.vecdot(factor.T, factor.T) + ridge)
    if is_shrunk:
        # Scaling by the ridge turns it into the identity, which a thin SVD leaves alone.
        scale = np.sqrt(np.maximum(ridge, _MAX_NULL_VARIANCE * scale**2))
    vectors, singular_values, _ = linalg.svd((factor / scale).T, full_matrices=False)
    if is_shrunk:
        return Whitener(scale, vectors.T, singular_values**2 + 1, 1.0)
    return _regularize_spectrum(scale, vectors.T, singular_values**2, class_means, dtype)


def _regularize_spectrum(
    scale: FloatArray,
    axes: FloatArray,
    variances: FloatArray,
    class_means: FloatArray,
    dtype: np.dtype,
) -> Whitener:
    """Give a positive variance to the null space: the directions that hold only rounding error."""
    squared_magnitudes = 1 + np.square(class_means / scale).max(axis=0)
    axis_magnitudes = np.einsum("ij,ij,j->i", axes, axes, squared_magnitudes)
    rounding_variances = float(np.finfo(dtype).eps) ** 2 * axis_magnitudes
    rounding_variances += (_PROJECTION_ERROR * _EPSILON) ** 2 * (axis_magnitudes + variances.max())
    is_measured = variances > rounding_variances

    mean_offsets = (class_means - class_means[0]) / scale
    axis_offsets = mean_offsets @ axes.T
    null_offsets = mean_offsets - (axis_offsets * is_measured) @ axes
    null_variance = max(
        _NULL_VARIANCE_RATIO * variances[is_measured].min(initial=1),
        np.vecdot(null_offsets, null_offsets).max() / _MAX_SEPARATION**2,
        # Rounding error in a redundant column must not move the log odds.
        1e4 * rounding_variances[~is_measured].max(initial=0),
    )
    separation_bounds = np.square(axis_offsets).max(axis=0) / _MAX_SEPARATION**2
    min_variances = np.where(is_measured, separation_bounds, null_variance).clip(
        max=_MAX_NULL_VARIANCE
    )
    complement_variance = min(float(null_variance), _MAX_NULL_VARIANCE)
    return Whitener(scale, axes, np.maximum(variances, min_variances), complement_variance)


def _compute_scale(class_means: FloatArray, variances: FloatArray) -> FloatArray:
    """Return each column's within-class standard deviation, or else the range of its means."""
    magnitudes, ranges = np.abs(class_means).max(axis=0), np.ptp(class_means, axis=0)
    rounding = _EPSILON * magnitudes
    fallback = np.where(ranges > rounding, ranges, np.maximum(magnitudes, 1))
    return np.where(np.sqrt(variances) > rounding, np.sqrt(variances), fallback)
