"""The predictor of a Gaussian mixture, and its conversion to and from model.json."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from covey.analysis.model.gaussian_format import SavedGaussianMixture
from covey.analysis.model.predictors import Prediction
from covey.mixture.gaussian.matrices import (
    compute_precision_factors,
    from_sklearn_shape,
    get_diagonals,
    get_sklearn_shape,
    to_sklearn_shape,
)
from covey.mixture.gaussian.model import GaussianModel
from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.table import Table

_MAX_PRECISION_FACTOR = 1e150  # Its square must be finite.


@dataclass(frozen=True, eq=False)
class GaussianMixturePredictor:
    mixture: GaussianModel  # of the encoded features

    def predict(self, table: Table, encoding: Encoding, values: FloatArray) -> Prediction:
        """Return each row's most probable component and its posterior probability."""
        return Prediction(*self.mixture.classify(values))

    def reorder(self, order: IntArray) -> Self:
        return type(self)(self.mixture.reorder_components(order))

    def list_notes(self) -> list[str]:
        return []

    def serialize(self) -> SavedGaussianMixture:
        mixture = self.mixture
        return SavedGaussianMixture(
            covariance_type=mixture.covariance_type,
            shares=mixture.weights.tolist(),
            means=mixture.means.tolist(),
            factors=to_sklearn_shape(mixture.factors, mixture.covariance_type).ravel().tolist(),
        )


def decode_gaussian_mixture(
    saved: SavedGaussianMixture, k: int, n_features: int
) -> GaussianMixturePredictor:
    """Build the predictor. Raise ValueError unless `saved` is a valid mixture of `k` clusters."""
    shape = get_sklearn_shape(saved.covariance_type, k, n_features)
    if len(saved.shares) != k or [len(mean) for mean in saved.means] != [n_features] * k:
        raise ValueError(f"the mixture should have {k} shares, and means of {n_features} numbers")
    if len(saved.factors) != math.prod(shape):
        raise ValueError(f"the mixture's factors should have {math.prod(shape)} numbers")
    factors = from_sklearn_shape(
        np.reshape(saved.factors, shape), saved.covariance_type, k, n_features
    )
    if np.triu(factors, 1).any() or get_diagonals(factors).min() < 1 / _MAX_PRECISION_FACTOR:
        raise ValueError("the mixture's factors should be lower triangular with positive diagonals")
    if not (np.abs(compute_precision_factors(factors)) <= _MAX_PRECISION_FACTOR).all():
        raise ValueError("a covariance of the mixture is singular")
    return GaussianMixturePredictor(
        GaussianModel(
            covariance_type=saved.covariance_type,
            weights=np.array(saved.shares),
            means=np.array(saved.means),
            factors=factors,
        )
    )
