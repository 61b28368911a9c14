"""Eigenvalues of the sample covariance of independent normal columns, without drawing any rows.

The three samplers have the same distribution, and return eigenvalues in descending order.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from covey.numerics.lanczos import (
    ResidualTolerance,
    compute_largest_eigenpairs,
    orthonormalize_rows,
)
from covey.runtime.arrays import FloatArray

_LANCZOS_BLOCK_SIZE = 4
# An eigenvalue's error is near the square of its residual: far below the spread between draws.
_LANCZOS_TOLERANCE = ResidualTolerance(relative=1e-3, relative_to_largest=1e-12)


@dataclass(frozen=True)
class Wishart:
    """The distribution of the sample covariance of independent normal columns."""

    deviations: FloatArray  # (n_columns,), positive
    degrees_of_freedom: float

    @property
    def rank(self) -> int:
        return min(len(self.deviations), int(np.ceil(self.degrees_of_freedom)))

    @property
    def is_isotropic(self) -> bool:
        """Whether all columns have the same standard deviation, to a relative 1e-6."""
        return bool(np.ptp(self.deviations) <= 1e-6 * self.deviations.max())


def draw_dense_spectrum(
    wishart: Wishart, standardize: bool, rng: np.random.Generator
) -> FloatArray:
    """Return all eigenvalues, from Bartlett's factor, in O(n_columns * rank**2)."""
    degrees, rank = wishart.degrees_of_freedom, wishart.rank
    factor = np.tril(rng.standard_normal((len(wishart.deviations), rank)), -1)
    np.fill_diagonal(factor, np.sqrt(rng.chisquare(degrees - np.arange(rank))))
    norms = np.linalg.norm(factor, axis=1) if standardize else np.sqrt(degrees)
    factor *= (wishart.deviations / norms)[:, None]
    return np.linalg.eigvalsh(factor.T @ factor)[::-1]


def draw_isotropic_spectrum(wishart: Wishart, count: int, rng: np.random.Generator) -> FloatArray:
    """Return `count` eigenvalues for equal deviations, in O(rank * count).

    This is the bidiagonal model of Dumitriu and Edelman (2002).
    """
    rank, indices = wishart.rank, np.arange(wishart.rank)
    diagonal_squares = rng.chisquare(wishart.degrees_of_freedom - indices)
    # chisquare(k) is 2 * gamma(k / 2), which also accepts k = 0.
    subdiagonal_squares = 2 * rng.standard_gamma((len(wishart.deviations) - 1 - indices) / 2)
    eigenvalues = linalg.eigvalsh_tridiagonal(
        diagonal_squares + subdiagonal_squares,
        np.sqrt(subdiagonal_squares[:-1] * diagonal_squares[1:]),
        select="i" if count < rank else "a",
        select_range=(rank - count, rank - 1),
    )
    return eigenvalues[::-1] * wishart.deviations[0] ** 2 / wishart.degrees_of_freedom


def draw_leading_spectrum(wishart: Wishart, count: int, rng: np.random.Generator) -> FloatArray:
    """Return `count` eigenvalues by Lanczos, in O(n_columns * t**2) for t operator products."""
    operator, size = _LazyWishartOperator(wishart, rng), len(wishart.deviations)
    return compute_largest_eigenpairs(
        operator, size, count, _LANCZOS_BLOCK_SIZE, _LANCZOS_TOLERANCE, rng
    )[0]


class _LazyWishartOperator:
    """One Wishart matrix, sampled only in the directions in which it is applied.

    Bartlett's decomposition holds in any orthonormal basis. In the basis of the vectors seen so
    far, a product needs only as many of the factor's columns as there have been vectors.
    """

    def __init__(self, wishart: Wishart, rng: np.random.Generator) -> None:
        self._wishart, self._rng = wishart, rng
        self._basis: FloatArray = np.empty((0, len(wishart.deviations)))
        self._factor_columns: FloatArray = np.empty_like(self._basis)

    def __call__(self, vectors: FloatArray) -> FloatArray:
        """Return `vectors` times the sample covariance, first sampling it in any new directions."""
        deviations = self._wishart.deviations
        scaled = vectors * deviations
        if remaining_rank := self._wishart.rank - len(self._basis):
            self._extend_factor(orthonormalize_rows(scaled[:remaining_rank].copy(), self._basis))
        products = (scaled @ self._factor_columns.T) @ self._factor_columns
        return products * (deviations / self._wishart.degrees_of_freedom)

    def _extend_factor(self, directions: FloatArray) -> None:
        """Append the orthonormal `directions` to the basis, and draw a factor column for each."""
        start, width = len(self._basis), len(directions)
        self._basis = np.vstack([self._basis, directions])
        columns = self._rng.standard_normal(directions.shape)
        columns -= (columns @ self._basis.T) @ self._basis
        triangle = np.triu(self._rng.standard_normal((width, width)), 1)
        degrees = self._wishart.degrees_of_freedom - start - np.arange(width)
        np.fill_diagonal(triangle, np.sqrt(self._rng.chisquare(degrees)))
        self._factor_columns = np.vstack([self._factor_columns, columns + triangle @ directions])
