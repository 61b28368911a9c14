"""The column count and names of an estimator that is fitted through a distance provider."""

from typing import Any

from sklearn.base import BaseEstimator

from covey.distance.base import DistanceProvider
from covey.table.array_validation import validate_columns, validate_matrix


def record_columns(estimator: BaseEstimator, X: Any, distances: DistanceProvider) -> None:
    """Set `n_features_in_` and `feature_names_in_` of `estimator`. `distances` are those of X."""
    if distances.values is None:
        estimator.__dict__.pop("feature_names_in_", None)
        estimator.n_features_in_ = distances.n_rows
    else:
        validate_columns(estimator, X, reset=True)


def validate_new_rows(estimator: BaseEstimator, X: Any, distances: DistanceProvider) -> Any:
    """Check X against the fitted columns, and return it for `distances.find_nearest_rows`."""
    if distances.metric != "gower":
        values = validate_matrix(X, accept_sparse=True, owner=type(estimator).__name__)
        validate_columns(estimator, X, reset=False)
        return values
    if not hasattr(estimator, "feature_names_in_"):  # Otherwise, Gower finds columns by name.
        validate_columns(estimator, X, reset=False)
    return X
