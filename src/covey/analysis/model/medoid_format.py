"""The fields of the nearest-medoid predictor in model.json."""

import msgspec


class SavedMedoids(msgspec.Struct, tag="medoids", forbid_unknown_fields=True, omit_defaults=True):
    metric: str
    # Encoded features or, for "gower", one number or level code per column. None is missing.
    positions: list[list[float | None]]
    # Gower's column ranges, the variances of "seuclidean", or the inverse covariance of
    # "mahalanobis", as one row or a square matrix.
    metric_parameters: list[list[float]] | None = None
