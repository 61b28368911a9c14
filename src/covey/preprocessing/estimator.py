"""`TableEncoder`, which encodes a table of mixed columns as numbers."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from covey.dataset.parameter_validation import check_choice
from covey.preprocessing.encoding import SCALINGS, Encoding, Feature, encode_table, fit_encoding
from covey.preprocessing.features import get_feature_names
from covey.preprocessing.validation import (
    match_fitted_columns,
    validate_training_table,
    warn_unseen_levels,
)
from covey.runtime.arrays import Array, FloatArray
from covey.table.partitioned import to_any_table
from covey.table.schema import Kind, Kinds, Schema
from covey.table.table import Table


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a table of numbers and categories as numbers on a common scale.

    Missing values stay missing. A level that was not seen in the fit becomes missing, with a
    warning. Text ids, dates and free text are excluded, and under "balanced" so are numeric ids,
    counters and constants; naming a column in `kinds` keeps it, unless it is constant. A bare
    numeric array keeps every column. A Dask dataframe or array is fitted on all its rows, and is
    transformed lazily.

    Parameters
    ----------
    kinds : str, list or dict, optional
        "numeric", "ordinal", "nominal", "binary", "asymmetric_binary" or "multi_select": one for
        all columns, one for each, or some by name or position. A list of levels, from low to high,
        makes a column ordinal. Other columns take their kind from their dtype.
    scaling : {"balanced", "standard", "famd", "none"}
        "balanced" keeps any column from dominating the distances through its units, skew, outliers
        or level count. "standard" gives z-scores. "famd" followed by `PCA` is factor analysis of
        mixed data, or multiple correspondence analysis if no column is numeric. "none" only makes
        indicators.

    Attributes
    ----------
    encoding_ : Encoding
        The fitted encoding. `sources` gives each output's input column, `describe()` describes each
        column's steps, and `transform(table)` also returns the clipped rows and unseen levels.
    roles_ : tuple of Role
        Each input column's kind, and whether it is used.
    n_features_in_, feature_names_in_
        As in scikit-learn. Named columns may later come in any order.
    """

    def __init__(self, *, kinds: Kinds = None, scaling: str = "balanced") -> None:
        self.kinds = kinds
        self.scaling = scaling

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Fit each column's kind, levels and scaling, and return the encoder.

        Parameters
        ----------
        X : dataframe or array of shape (n_rows, n_columns)
            The table, in memory or in Dask. It may have missing values.
        y : None
            Ignored. Accepted for scikit-learn's pipelines.
        sample_weight : array of shape (n_rows,), optional
            Frequency weights, which must be finite and not negative.
        """
        scaling = check_choice("scaling", self.scaling, SCALINGS)
        table = to_any_table(X, sample_weight)
        keep_numeric = scaling != "balanced" or not table.has_names
        table, schema, self.roles_ = validate_training_table(
            self, table, sample_weight, keep_numeric=keep_numeric
        )
        if scaling == "famd":
            schema = _convert_ordinal_to_nominal(schema)
        self.encoding_ = fit_encoding(table, schema, scaling)
        return self

    def transform(self, X: Any) -> Any:
        """Return a float64 array of shape (n_rows, n_outputs), with NaN for missing values."""
        check_is_fitted(self, "encoding_")
        encoding = self.encoding_
        table = match_fitted_columns(self, X, encoding.schema)
        return table.map_rows(
            partial(_encode_and_warn, encoding), np.float64, len(encoding.features)
        )

    def fit_transform(self, X: Any, y: None = None, sample_weight: Any = None) -> Any:
        table = to_any_table(X, sample_weight)
        encoding = self.fit(table, sample_weight=sample_weight).encoding_
        return table.map_rows(partial(encode_table, encoding), np.float64, len(encoding.features))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the output names: the column's name, or `column=level` for an indicator.

        An indicator with a duplicate name gets a numeric suffix, as in `a=x (2)`.
        """
        check_is_fitted(self, "encoding_")
        fitted_names = [role.name for role in self.roles_]
        input_names = fitted_names if input_features is None else list(input_features)
        if len(input_names) != len(fitted_names):
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({len(fitted_names)}), got {len(input_names)}."
            )
        if hasattr(self, "feature_names_in_") and input_names != fitted_names:
            raise ValueError("input_features is not equal to feature_names_in_.")
        name_mapping = dict(zip(fitted_names, input_names, strict=True))
        features = [
            Feature(name_mapping[feature.source], feature.level)
            for feature in self.encoding_.features
        ]
        return np.array(get_feature_names(features), object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _convert_ordinal_to_nominal(schema: Schema) -> Schema:
    """Return `schema` without orders, since FactoMineR gives ordered factors indicators too."""
    return Schema(
        tuple(
            replace(column, kind=Kind.NOMINAL) if column.kind == Kind.ORDINAL else column
            for column in schema.columns
        )
    )


def _encode_and_warn(encoding: Encoding, table: Table) -> FloatArray:
    """Return the encoded values of `table`, and warn about unseen levels."""
    values, unseen, _ = encoding.transform(table)
    warn_unseen_levels(unseen)
    return values
