"""Gaussian mixtures as a `MixtureFamily`: the parameter vector and the M step.

A component's vector is [weight, mean, Cholesky factor of the covariance]. Any extrapolation of a
factor with a positive diagonal is a valid covariance, which is not true of the matrix itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.mixture.family import (
    MIN_PROBABILITY,
    MIN_ROWS_FOR_STD,
    EStepResult,
    ParameterConstraints,
)
from covey.mixture.gaussian.expectation import run_e_step
from covey.mixture.gaussian.matrices import (
    CovarianceType,
    compute_cholesky_factors,
    compute_outer_products,
    get_diagonals,
    get_width,
)
from covey.mixture.gaussian.model import build_density_terms, estimate_work_per_row
from covey.runtime.arrays import BoolArray, FloatArray

# Keeps the covariance of collinear columns positive definite at any scale, despite rounding.
_MIN_RELATIVE_RIDGE = 1e-10
_RELATIVE_ROUNDING_ERROR = 2.0**-50
# A component has collapsed if its variance is mostly the ridge, and this much below the mean's.
_COLLAPSED_STD_RATIO = 20


class Components(NamedTuple):
    """Arrays with any leading shape, usually (n_starts, n_components)."""

    weights: FloatArray
    means: FloatArray  # (..., n_columns)
    matrices: FloatArray  # (..., n_columns, width)

    def pack(self) -> FloatArray:
        flat_matrices = self.matrices.reshape(*self.weights.shape, -1)
        return np.concatenate((self.weights[..., None], self.means, flat_matrices), axis=-1)


@dataclass(frozen=True, eq=False)
class GaussianFamily:
    # Adding the ridge is not a maximization, so the likelihood can fall towards the fixed point.
    has_stepwise_tolerance: ClassVar[bool] = True

    covariance_type: CovarianceType
    ridge: FloatArray  # as in `VarianceLimits`
    floors: FloatArray | None = None

    @cached_property
    def width(self) -> int:
        return get_width(self.covariance_type, len(self.ridge))

    @property
    def n_class_parameters(self) -> int:
        n_columns = len(self.ridge)
        counts = {"full": n_columns * (n_columns + 1) // 2, "diag": n_columns, "spherical": 1}
        return 1 + n_columns + counts.get(self.covariance_type, 0)

    @cached_property
    def constraints(self) -> ParameterConstraints:
        offsets = np.arange(1.0 + len(self.ridge) * (1 + self.width))
        std_offsets = get_diagonals(self.unpack(offsets).matrices).astype(np.intp)
        lower_bounds = np.full(len(offsets), -np.inf)
        min_variances = self.ridge if self.floors is None else np.maximum(self.ridge, self.floors)
        if self.covariance_type == "spherical":
            min_variances = min_variances.mean(keepdims=True)
        lower_bounds[0], lower_bounds[std_offsets] = 0, np.sqrt(min_variances)
        scale_offsets = np.concatenate(([0], std_offsets, std_offsets.repeat(self.width)))
        return ParameterConstraints(scale_offsets, lower_bounds, np.ones(1, np.intp))

    def unpack(self, vectors: FloatArray) -> Components:
        """Return views of the parts of parameter vectors, or of the E step's statistics."""
        n_columns = len(self.ridge)
        matrices = vectors[..., 1 + n_columns :].reshape(*vectors.shape[:-1], n_columns, self.width)
        return Components(vectors[..., 0], vectors[..., 1 : 1 + n_columns], matrices)

    def estimate_work_per_row(self, n_classes: int) -> int:
        return estimate_work_per_row(n_classes, len(self.ridge), self.width)

    def create_e_step(self, parameters: FloatArray) -> Callable[[Block], EStepResult]:
        return partial(run_e_step, build_density_terms(*self.unpack(parameters)), len(parameters))

    def run_m_step(
        self, result: EStepResult, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        moments = self.compute_moments(result.statistics, self.unpack(parameters).means)
        return self.build_parameters(moments), result.log_likelihoods

    def compute_moments(self, statistics: FloatArray, origins: FloatArray) -> Components:
        """Return the weights, means and regularized covariances of `statistics` about `origins`.

        Only the lower triangles of the covariances are valid.
        """
        sizes = np.maximum(statistics[..., 0], np.finfo(np.float64).tiny)
        _, shifts, second_moments = self.unpack(statistics / sizes[..., None])
        means = origins + shifts
        covariances = second_moments - compute_outer_products(shifts, self.width)
        self.regularize(means, covariances, second_moments)
        weights = np.maximum(sizes / sizes.sum(axis=-1, keepdims=True), MIN_PROBABILITY)
        return Components(weights, means, covariances)

    def regularize(
        self, means: FloatArray, covariances: FloatArray, second_moments: FloatArray | None = None
    ) -> None:
        """Add the ridge to `covariances`, whose rounding error is that of `second_moments`."""
        variances = get_diagonals(covariances)
        scales = variances if second_moments is None else get_diagonals(second_moments)
        variances += self._compute_ridges(means, scales)

    def build_parameters(self, moments: Components) -> FloatArray:
        """Constrain the covariances of `moments` to the type, and return parameter vectors."""
        weights, means, covariances = moments
        if self.covariance_type == "tied":
            covariances = pool_covariances(moments)
        elif self.covariance_type == "spherical":
            covariances = covariances.mean(axis=-2, keepdims=True)
        if self.floors is not None:
            covariances = self._apply_floors(covariances, self.floors)
        parameters = np.empty((*weights.shape, 1 + len(self.ridge) * (1 + self.width)))
        parts = self.unpack(parameters)
        parts.weights[:], parts.means[:] = weights, means
        parts.matrices[:] = compute_cholesky_factors(covariances)
        return parameters

    def _apply_floors(self, covariances: FloatArray, floors: FloatArray) -> FloatArray:
        """Return the most likely covariances that are at least `floors` in every direction."""
        if self.width == 1:
            is_spherical = self.covariance_type == "spherical"
            return np.maximum(covariances, floors.mean() if is_spherical else floors[:, None])
        # The rounding limit bounds the largest eigenvalue, so that those near 1 are accurate.
        rounding_limits = self._compute_ridges(np.zeros(1), get_diagonals(covariances))
        scales = compute_outer_products(np.sqrt(np.maximum(floors, rounding_limits)), self.width)
        eigenvalues, vectors = np.linalg.eigh(covariances / scales)
        deficits = np.maximum(1 - eigenvalues, 0)
        return covariances + scales * ((vectors * deficits[..., None, :]) @ vectors.mT)

    def find_spurious_stds(
        self, parameters: FloatArray, sample_size: float
    ) -> tuple[FloatArray, BoolArray]:
        """Return the conditional stds, and a mask of those of small or collapsed components."""
        weights, stds = parameters[..., :1], get_diagonals(self.unpack(parameters).matrices)
        # A full covariance is singular unless it has more rows than columns.
        min_rows = MIN_ROWS_FOR_STD + self.width - 1
        is_narrow = _COLLAPSED_STD_RATIO * stds < (weights * stds).sum(axis=1, keepdims=True)
        if is_narrow.any():
            is_narrow &= self.find_singular_columns(parameters)
        return stds, is_narrow | (weights < min_rows / sample_size)

    def find_singular_columns(self, parameters: FloatArray) -> BoolArray:
        """Return a mask (..., n_columns) of the conditional variances that are mostly ridge."""
        _, means, factors = self.unpack(parameters)
        ridges = self._compute_ridges(means, np.vecdot(factors, factors))
        # A column that is the sum of others also inherits their ridges.
        return get_diagonals(factors) ** 2 < (1 + self.width) * ridges

    def _compute_ridges(self, means: FloatArray, second_moments: FloatArray) -> FloatArray:
        """Return `ridge`, increased where it is below the rounding error of a component."""
        rounding_errors = np.maximum(
            _MIN_RELATIVE_RIDGE * second_moments, (_RELATIVE_ROUNDING_ERROR * means) ** 2
        )
        return np.maximum(rounding_errors, self.ridge)


def pool_covariances(moments: Components) -> FloatArray:
    """Return each start's weighted mean covariance, of shape (..., 1, n_columns, width)."""
    return (moments.weights[..., None, None] * moments.matrices).sum(axis=-3, keepdims=True)
