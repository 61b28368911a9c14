"""Validation of `weights_init`, `means_init` and `precisions_init`."""

import numpy as np
from numpy.typing import ArrayLike

from covey.mixture.family import MIN_PROBABILITY
from covey.mixture.gaussian.init import InitialValues
from covey.mixture.gaussian.matrices import (
    CovarianceType,
    compute_precision_factors,
    from_sklearn_shape,
    get_diagonals,
    get_sklearn_shape,
)
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads

_TOLERANCE = 1e-6  # accepts values that were rounded to float32


def validate_initial_values(
    weights: ArrayLike | None,
    means: ArrayLike | None,
    precisions: ArrayLike | None,
    covariance_type: CovarianceType,
    k: int,
    n_columns: int,
) -> InitialValues:
    """Return the given parts of a start for `k` components. Raise ValueError if one is invalid."""
    return InitialValues(
        None if weights is None else _validate_weights(weights, k),
        None if means is None else _validate_array("means_init", means, (k, n_columns)),
        None
        if precisions is None
        else _factor_precisions(precisions, covariance_type, k, n_columns),
    )


def _validate_array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """Return the parameter `name` as a finite float64 array of `shape`."""
    array = np.array(values, np.float64, order="C")
    if array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but n_components, covariance_type and the columns of "
            f"X require {shape}."
        )
    if not (is_finite := np.isfinite(array)).all():
        index = np.argwhere(~is_finite)[0].tolist()
        raise ValueError(f"{name}{index} is {array[*index]}. Replace it with a finite number.")
    return array


def _validate_weights(values: ArrayLike, k: int) -> FloatArray:
    weights = _validate_array("weights_init", values, (k,))
    if weights.min() < 0 or abs(weights.sum() - 1) > _TOLERANCE:
        raise ValueError(
            f"weights_init has the minimum {weights.min():g} and the sum {weights.sum():g}, but "
            "weights must be non-negative and sum to 1."
        )
    return np.maximum(weights, MIN_PROBABILITY)


@limit_blas_threads()
def _factor_precisions(
    values: ArrayLike, covariance_type: CovarianceType, k: int, n_columns: int
) -> FloatArray:
    """Return the lower Cholesky factors (k, n_columns, width) of the inverses of `values`."""
    shape = get_sklearn_shape(covariance_type, k, n_columns)
    precisions = from_sklearn_shape(
        _validate_array("precisions_init", values, shape), covariance_type, k, n_columns
    )
    error = ValueError("precisions_init must be symmetric and positive definite.")
    if (diagonals := get_diagonals(precisions)).min() <= 0:
        raise error
    if precisions.shape[2] == 1:
        return 1 / np.sqrt(precisions)
    scales = np.sqrt(diagonals)
    if (
        np.abs(precisions - precisions.mT) > _TOLERANCE * scales[..., None] * scales[:, None]
    ).any():
        raise error
    try:
        # With the columns reversed, the inverse of the precision's factor is lower triangular.
        reversed_factors = np.linalg.cholesky(precisions[:, ::-1, ::-1])
    except np.linalg.LinAlgError:
        raise error from None
    return compute_precision_factors(reversed_factors)[:, ::-1, ::-1]
