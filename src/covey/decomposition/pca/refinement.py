"""Refine the eigenpairs of an inexpensive approximate operator into those of the exact one."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from covey.decomposition.linear_map import invert_positive
from covey.numerics.lanczos import SymmetricOperator
from covey.runtime.arrays import FloatArray

_MAX_NEWTON_ITERATIONS = 5
_MIN_RESIDUAL_REDUCTION = 10  # A smaller factor means the approximation is too inaccurate.
_MAX_CG_ITERATIONS = 100


def refine_eigenpairs(
    exact_operator: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    approximate_operator: SymmetricOperator,
    vectors: FloatArray,
    count: int,
    tolerance: float,
) -> tuple[FloatArray, FloatArray] | None:
    """Take Newton steps until each exact residual is below `tolerance` times its eigenvalue.

    `vectors` are the leading eigenvectors of `approximate_operator`. Those beyond `count` let close
    eigenvalues swap order, and separate the rest of the spectrum. `exact_operator` returns factors
    (any linear function of the vectors) and products. The result is the eigenvalues and the
    factors of their vectors, or None if the residuals do not converge.
    """
    factors, products = exact_operator(vectors)
    previous_ratio = np.inf
    for iteration in range(1, _MAX_NEWTON_ITERATIONS + 1):
        eigenvalues, rotation = linalg.eigh(
            vectors @ products.T, vectors @ vectors.T, check_finite=False
        )
        eigenvalues, rotation = eigenvalues[::-1], np.ascontiguousarray(rotation.T[::-1])
        vectors, products, factors = rotation @ vectors, rotation @ products, rotation @ factors
        residuals = (products - eigenvalues[:, None] * vectors)[:count]
        thresholds = tolerance * np.abs(eigenvalues[:count])
        residual_ratios = np.linalg.norm(residuals, axis=1) / thresholds
        if residual_ratios.max() <= 1:
            return eigenvalues[:count], factors[:count]
        if (
            iteration == _MAX_NEWTON_ITERATIONS
            or not _MIN_RESIDUAL_REDUCTION * residual_ratios.max() < previous_ratio
        ):
            break
        previous_ratio = residual_ratios.max()
        unconverged = np.flatnonzero(residual_ratios > 0.5)
        vectors[unconverged] += _solve_correction_equations(
            approximate_operator,
            vectors,
            eigenvalues[unconverged],
            residuals[unconverged],
            thresholds[unconverged] / 4,
        )
        factors[unconverged], products[unconverged] = exact_operator(vectors[unconverged])
    return None


def _solve_correction_equations(
    approximate_operator: SymmetricOperator,
    basis: FloatArray,
    eigenvalues: FloatArray,
    residuals: FloatArray,
    thresholds: FloatArray,
) -> FloatArray:
    """Solve (eigenvalue - approximate_operator) correction = residual, orthogonally to `basis`.

    This is the correction equation of Sleijpen and van der Vorst (1996), solved for each row by
    conjugate gradients.
    """
    corrections, directions = np.zeros_like(residuals), residuals.copy()
    squared_norms, active = np.vecdot(residuals, residuals), np.arange(len(eigenvalues))
    for _ in range(_MAX_CG_ITERATIONS):
        products = eigenvalues[active, None] * directions - approximate_operator(directions)
        products -= (products @ basis.T) @ basis
        curvatures = np.vecdot(directions, products)
        # Without curvature, an eigenvalue outside the basis ties with this one.
        step_sizes = squared_norms * invert_positive(curvatures)
        corrections[active] += step_sizes[:, None] * directions
        residuals = residuals - step_sizes[:, None] * products
        previous_squared_norms, squared_norms = squared_norms, np.vecdot(residuals, residuals)
        directions = residuals + (squared_norms / previous_squared_norms)[:, None] * directions
        is_active = (squared_norms > thresholds[active] ** 2) & (curvatures > 0)
        active, squared_norms = active[is_active], squared_norms[is_active]
        residuals, directions = residuals[is_active], directions[is_active]
        if not len(active):
            break
    return corrections
