"""The fields of a Gaussian mixture predictor in model.json."""

from typing import Annotated, Literal

import msgspec

_Number = Annotated[float, msgspec.Meta(ge=-1e154, le=1e154)]


class SavedGaussianMixture(
    msgspec.Struct, tag="gaussian_mixture", forbid_unknown_fields=True, omit_defaults=True
):
    covariance_type: Literal["full", "tied", "diag", "spherical"]
    shares: list[Annotated[float, msgspec.Meta(gt=0, le=1)]]
    means: list[list[_Number]]  # per cluster and feature
    # The covariances' lower Cholesky factors, flattened in row-major order from the shape that
    # scikit-learn gives the covariances. For "diag" and "spherical", standard deviations.
    factors: list[_Number]
