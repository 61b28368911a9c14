"""The predictor that assigns a row to its nearest medoid, under the metric of the fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from covey.analysis.model.medoid_format import SavedMedoids
from covey.analysis.model.predictors import Prediction
from covey.distance.gower import fit_gower
from covey.distance.metrics import (
    SCIPY_METRICS,
    fit_numeric_metric,
    has_missing_value,
    has_oversized_value,
    resolve_metric_name,
)
from covey.distance.providers import NativeDistanceProvider, ScipyDistanceProvider
from covey.evaluation.confidence import compute_center_confidence
from covey.kmeans.predict import CenterAssignment
from covey.kmedoids.assignment import (
    RowProvider,
    compute_query_distances,
    find_two_nearest,
    map_row_blocks,
)
from covey.preprocessing.encoding import Encoding
from covey.preprocessing.mixed import encode_numeric_columns
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import Schema
from covey.table.table import Table

_SCIPY_OPTION_NAMES = {"seuclidean": "V", "mahalanobis": "VI"}


@dataclass(frozen=True, eq=False)
class NearestMedoidPredictor:
    medoids: FloatArray  # (n_clusters, n_columns), as `encode_rows` returns them
    metric: str
    metric_parameters: FloatArray | None  # as in `SavedMedoids`
    schema: Schema

    @classmethod
    def from_rows(
        cls, rows: FloatArray, medoids: RowProvider, medoid_indices: IntArray, schema: Schema
    ) -> Self:
        """Create the predictor of a fit to `rows`. `medoids` is the estimator's own provider."""
        parameters = None
        if medoids.metric == "gower":
            parameters = np.nan_to_num(np.fmax.reduce(rows) - np.fmin.reduce(rows))[None]
        elif isinstance(medoids, ScipyDistanceProvider) and medoids.options:
            parameters = np.atleast_2d(medoids.options[_SCIPY_OPTION_NAMES[medoids.metric]])
        return cls(rows[medoid_indices], medoids.metric, parameters, schema)

    def predict(self, table: Table, encoding: Encoding, values: FloatArray) -> Prediction:
        """Return each row's nearest medoid, and 1 - d1 / d2 for the two nearest."""
        return self.assign_rows(encode_rows(self.metric, table, encoding, values))

    def assign_rows(self, rows: FloatArray) -> Prediction:
        """Return the prediction for `rows`, a result of `encode_rows`."""
        medoids = self._create_provider()
        labels, confidence = np.empty(len(rows), np.int32), np.empty(len(rows))

        def assign_block(block: slice) -> None:
            distances = compute_query_distances(medoids, rows[block])
            assignment = CenterAssignment(*find_two_nearest(distances))
            labels[block] = assignment.labels
            confidence[block] = compute_center_confidence(assignment)

        map_row_blocks(assign_block, len(rows), medoids)
        return Prediction(labels, confidence)

    def reorder(self, order: IntArray) -> Self:
        return replace(self, medoids=self.medoids[order])

    def list_notes(self) -> list[str]:
        return []

    def serialize(self) -> SavedMedoids:
        parameters = self.metric_parameters
        return SavedMedoids(
            metric=self.metric,
            positions=np.where(np.isnan(self.medoids), None, self.medoids).tolist(),  # type: ignore[call-overload]
            metric_parameters=None if parameters is None else parameters.tolist(),
        )

    def _create_provider(self) -> RowProvider:
        """Return the medoids with the metric, whose parameters come from all fitted rows."""
        medoids, parameters = self.medoids, self.metric_parameters
        has_missing, weights = has_missing_value(medoids), np.ones(medoids.shape[1])
        if self.metric in SCIPY_METRICS:
            options = {}
            if parameters is not None:
                name = _SCIPY_OPTION_NAMES[self.metric]
                options[name] = parameters[0] if name == "V" else parameters
            return ScipyDistanceProvider(self.metric, medoids, has_missing, options)
        fit_metric: Any = partial(fit_numeric_metric, name=self.metric, weights=weights)
        metric_rows = medoids
        if parameters is not None:
            kinds = [column.kind for column in self.schema.columns]
            fit_metric = partial(fit_gower, kinds=kinds, weights=self.schema.question_weights)
            metric_rows = np.vstack([np.zeros_like(parameters), parameters])
        fitted_metric = fit_metric(metric_rows, has_missing)
        return NativeDistanceProvider(
            self.metric, medoids, has_missing, fitted_metric, np.asarray, fit_metric
        )


def encode_rows(metric: str, table: Table, encoding: Encoding, values: FloatArray) -> FloatArray:
    """Return the rows that `metric` compares: `values`, but with level codes for "gower"."""
    if metric != "gower":
        return values
    return encoding.schema.encode(encode_numeric_columns(table, encoding, values)).values


def decode_medoids(
    saved: SavedMedoids, schema: Schema, n_features: int, k: int
) -> NearestMedoidPredictor:
    """Build the predictor of `k` medoids. Raise ValueError if `saved` does not fit the model."""
    metric = saved.metric
    if resolve_metric_name(metric) != metric or metric == "precomputed":
        raise ValueError(f"the medoids cannot have the metric {metric!r}")
    n_columns = len(schema.columns) if metric == "gower" else n_features
    medoids = _decode_matrix(saved.positions, (k, n_columns), "the medoids")
    if has_oversized_value(medoids):
        raise ValueError("a number in the medoids is too large")
    is_missing = np.isnan(medoids)
    if (is_missing if metric in SCIPY_METRICS else is_missing.all(axis=1)).any():
        raise ValueError(f"a medoid lacks values that the {metric} metric needs")
    parameters = None
    if metric == "gower" or metric in _SCIPY_OPTION_NAMES:
        shape = n_columns if metric == "mahalanobis" else 1, n_columns
        parameters = _decode_matrix(saved.metric_parameters, shape, "the metric's parameters")
        scales = parameters.diagonal() if metric == "mahalanobis" else parameters
        if not (scales >= 0 if metric == "gower" else scales > 0).all():
            raise ValueError("a parameter of the metric is out of range")
    elif saved.metric_parameters is not None:
        raise ValueError(f"the {metric} metric takes no parameters")
    if metric == "gower":
        for column, codes in zip(schema.columns, medoids.T, strict=True):
            is_valid = np.isnan(codes) | np.isin(codes, np.arange(len(column.levels)))
            if column.levels and not is_valid.all():
                raise ValueError(f"a medoid has an unknown level of column {column.name!r}")
    predictor = NearestMedoidPredictor(medoids, metric, parameters, schema)
    predictor._create_provider()  # Raises if a medoid has no direction under an angular metric.
    return predictor


def _decode_matrix(values: object, shape: tuple[int, int], description: str) -> FloatArray:
    """Return `values` as float64, with NaN for None. Raise ValueError on a wrong `shape`."""
    if np.array(values, object).shape != shape:
        raise ValueError(f"{description} should have the shape {shape}")
    return np.array(values, np.float64)
