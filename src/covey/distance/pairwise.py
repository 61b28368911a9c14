"""Distances between all the rows of a table."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from covey.dataset.array import ArrayDataset
from covey.distance.base import DistanceProvider
from covey.distance.gower import fit_gower
from covey.distance.metrics import (
    SCIPY_METRICS,
    fit_numeric_metric,
    get_column_names,
    has_missing_value,
    has_oversized_value,
    read_numeric_matrix,
    resolve_metric_name,
    validate_column_weights,
)
from covey.distance.precomputed import check_not_distance_matrix, validate_precomputed
from covey.distance.providers import (
    NativeDistanceProvider,
    PrecomputedDistanceProvider,
    ScipyDistanceProvider,
)
from covey.runtime.arrays import BoolArray, FloatArray
from covey.table.array_validation import raise_invalid_value_error
from covey.table.schema import Kinds, Schema
from covey.table.table import to_table


def distances(
    X: Any,
    metric: str | Callable[..., float] = "euclidean",
    *,
    kinds: Kinds = None,
    column_weights: Any = None,
    **options: Any,
) -> FloatArray:
    """Return the distance between every two rows, in the order of SciPy's `pdist`.

    Parameters
    ----------
    X : array or dataframe of shape (n_rows, n_columns)
        Missing values are skipped, as in R. Only "gower" accepts text and categories.
    metric : str or callable
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation", "hamming",
        "jaccard", "gower", any other name that SciPy knows, or a function of two rows.
    kinds : dict, optional
        For "gower", the kind of each column whose dtype does not imply it: "numeric", "ordinal",
        "nominal", "binary" or "asymmetric_binary".
    column_weights : array of shape (n_columns,) or dict, optional
        The weight of each column. Columns that a dict omits have weight 1.
    **options
        Passed to a metric that SciPy computes, such as `p` for "minkowski".

    Returns
    -------
    ndarray of shape (n_rows * (n_rows - 1) // 2,)
        NaN for a pair of rows with no comparable columns.
    """
    return create_distance_provider(
        X, metric, kinds=kinds, column_weights=column_weights, **options
    ).to_condensed()


def create_distance_provider(
    X: Any,
    metric: Any = "euclidean",
    *,
    kinds: Kinds = None,
    column_weights: Any = None,
    **options: Any,
) -> DistanceProvider:
    """Validate X and `metric`, and return their distance provider. It may share memory with X."""
    name = resolve_metric_name(metric)
    if kinds is not None and name != "gower":
        raise ValueError(f"kinds has no effect with metric={metric!r}. Use metric='gower'.")
    if callable(name) or name in SCIPY_METRICS:
        return _create_scipy_provider(X, name, column_weights, options)
    if options:
        raise TypeError(f"metric={metric!r} takes no option {next(iter(options))!r}.")
    if name == "precomputed":
        if column_weights is not None:
            raise ValueError("column_weights has no effect on precomputed distances.")
        return PrecomputedDistanceProvider(*validate_precomputed(X))

    fit_metric: Callable[..., Any]
    if name == "gower":
        X = to_table(X)
        schema = Schema.infer(X, kinds)
        read_values, names = partial(_read_table, schema=schema), schema.names
        column_kinds = [column.kind for column in schema.columns]
    else:
        read_values, names, column_kinds = partial(read_numeric_matrix, metric=name), (), []
    values = read_values(X)
    check_not_distance_matrix(values)
    if column_weights is not None:
        names = names or tuple(get_column_names(X) or ())
    weights = validate_column_weights(column_weights, names or range(values.shape[1]))
    if name == "gower":
        weights = weights * schema.question_weights
    if column_weights is not None and not (is_used := weights > 0).all():
        read_values = partial(_read_columns, read_values=read_values, is_used=is_used)
        values, weights = values.compress(is_used, axis=1), weights[is_used]
        column_kinds = list(compress(column_kinds, is_used))
    if name == "gower":
        fit_metric = partial(fit_gower, kinds=column_kinds, weights=weights)
    else:
        fit_metric = partial(fit_numeric_metric, name=name, weights=weights)
    has_missing = has_missing_value(values)
    return NativeDistanceProvider(
        name, values, has_missing, fit_metric(values, has_missing), read_values, fit_metric
    )


def _read_table(X: Any, schema: Schema) -> FloatArray:
    """Encode X by `schema` as numbers and level codes. Raise if a value is too large to square."""
    values = schema.encode(X).values
    if has_oversized_value(values):
        raise_invalid_value_error(ArrayDataset(values), schema.names)
    return values


def _read_columns(
    X: Any, read_values: Callable[[Any], FloatArray], is_used: BoolArray
) -> FloatArray:
    """Return the columns of `read_values(X)` for which `is_used` is true."""
    return read_values(X).compress(is_used, axis=1)


def _create_scipy_provider(
    X: Any, metric: Any, column_weights: Any, options: dict[str, Any]
) -> DistanceProvider:
    """Return a provider for a SciPy metric or a callable. Only a callable accepts NaN."""
    values = read_numeric_matrix(X, metric)
    check_not_distance_matrix(values)
    has_missing = has_missing_value(values)
    if has_missing and not callable(metric):
        raise_invalid_value_error(ArrayDataset(values), get_column_names(X), allow_missing=False)
    if column_weights is not None:
        options["w"] = validate_column_weights(
            column_weights, get_column_names(X) or range(values.shape[1])
        )
    # Otherwise SciPy would estimate these separately for each tile, from that tile's rows.
    if metric == "seuclidean" and "V" not in options:
        variances = (values - values[0]).var(axis=0, ddof=min(1, len(values) - 1))
        options["V"] = np.where(variances > 0, variances, 1)
    if metric == "mahalanobis" and "VI" not in options:
        options["VI"] = _compute_inverse_covariance(values)
    return ScipyDistanceProvider(metric, values, has_missing, options)


def _compute_inverse_covariance(values: FloatArray) -> FloatArray:
    """Return the inverse sample covariance of `values`. Raise ValueError if it is singular."""
    centered = values - values[0]
    centered -= centered.mean(axis=0)
    scales = np.linalg.norm(centered, axis=0)
    if not scales.all() or np.linalg.matrix_rank(centered / scales) < values.shape[1]:
        raise ValueError(
            "The Mahalanobis distance is undefined, because some columns of X are constant or "
            "linearly dependent. Remove those columns, or pass VI."
        )
    return np.linalg.inv(centered.T @ centered / (len(values) - 1))
