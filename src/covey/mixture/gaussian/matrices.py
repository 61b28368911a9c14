"""Stacks of covariance matrices and their Cholesky factors.

A stack is (..., n_columns, width): full matrices if width is n_columns, and diagonals if it is 1.
"""

from typing import Literal, get_args

import numpy as np

from covey.runtime.arrays import FloatArray

CovarianceType = Literal["full", "tied", "diag", "spherical"]
COVARIANCE_TYPES: tuple[CovarianceType, ...] = get_args(CovarianceType)


class SingularCovarianceError(ValueError):
    """A component's covariance matrix has no inverse."""


def get_width(covariance_type: CovarianceType, n_columns: int) -> int:
    return n_columns if covariance_type in ("full", "tied") else 1


def get_diagonals(matrices: FloatArray) -> FloatArray:
    """Return a writable view of shape (..., n_columns)."""
    return matrices[..., 0] if matrices.shape[-1] == 1 else np.einsum("...ii->...i", matrices)


def build_diagonal_matrices(diagonals: FloatArray, width: int) -> FloatArray:
    matrices = np.zeros((*diagonals.shape, width))
    get_diagonals(matrices)[:] = diagonals
    return matrices


def compute_outer_products(vectors: FloatArray, width: int) -> FloatArray:
    return vectors[..., None] * (vectors[..., None] if width == 1 else vectors[..., None, :])


def multiply_vectors(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return matrices[..., 0] * vectors if matrices.shape[-1] == 1 else np.matvec(matrices, vectors)


def transpose_matrices(matrices: FloatArray) -> FloatArray:
    return matrices if matrices.shape[-1] == 1 else matrices.mT


def multiply_by_transpose(factors: FloatArray) -> FloatArray:
    return factors**2 if factors.shape[-1] == 1 else factors @ factors.mT


def compute_cholesky_factors(covariances: FloatArray) -> FloatArray:
    """Return the lower triangular factors. Only the lower triangles of `covariances` are read."""
    if covariances.shape[-1] == 1:
        return np.sqrt(covariances)
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise SingularCovarianceError(
            "A component's covariance matrix is singular. Increase reg_covar, or use "
            "covariance_type='diag'."
        ) from None


def compute_precision_factors(factors: FloatArray) -> FloatArray:
    """Return the upper triangular U for which U U' inverts the covariance of each of `factors`."""
    # LU does not pivot on an upper triangular matrix, so the inverse is exactly triangular.
    return 1 / factors if factors.shape[-1] == 1 else np.linalg.inv(factors.mT)


def to_sklearn_shape(matrices: FloatArray, covariance_type: CovarianceType) -> FloatArray:
    """Return a copy of (n_components, n_columns, width) `matrices` in scikit-learn's shape."""
    match covariance_type:
        case "tied":
            matrices = matrices[0]
        case "diag":
            matrices = matrices[..., 0]
        case "spherical":
            matrices = matrices[:, 0, 0]
    return matrices.copy()


def get_sklearn_shape(covariance_type: CovarianceType, k: int, n_columns: int) -> tuple[int, ...]:
    """Return the shape that scikit-learn gives the covariances of `k` components."""
    return {
        "full": (k, n_columns, n_columns),
        "tied": (n_columns, n_columns),
        "diag": (k, n_columns),
        "spherical": (k,),
    }[covariance_type]


def from_sklearn_shape(
    matrices: FloatArray, covariance_type: CovarianceType, k: int, n_columns: int
) -> FloatArray:
    """Return `matrices`, in scikit-learn's shape, as a (k, n_columns, width) array."""
    if covariance_type in ("diag", "spherical"):
        matrices = matrices.reshape(k, -1, 1)
    return np.broadcast_to(matrices, (k, n_columns, get_width(covariance_type, n_columns))).copy()
