"""A table with an estimator's metric: access to its rows, distances and coordinates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.spatial.distance import squareform

from covey.dataset.array import ArrayDataset
from covey.dataset.dask_collections import check_not_lazy
from covey.decomposition.pca.estimator import PCA
from covey.distance.base import DistanceProvider
from covey.distance.metrics import resolve_metric_name
from covey.distance.pairwise import create_distance_provider
from covey.distance.providers import NativeDistanceProvider
from covey.kmeans.data import prepare_dataset_for_metric
from covey.preprocessing.encoding import Encoding, fit_encoding
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_matrix, validate_weights
from covey.table.schema import Kind, Schema
from covey.table.table import Table, to_table

# Dataframes of any library convert to arrays, so `ArrayLike` includes them.
type EstimatorInput = ArrayLike | sparse.sparray | sparse.spmatrix | Table
type Metric = str | Callable[..., float]

_MAX_DENSE_COLUMNS = 1000
_N_SPARSE_COMPONENTS = 40
_N_LANDMARKS = 400
_MAX_MDS_COMPONENTS = 20


class MetricSpace(ABC):
    n_rows: int
    n_columns: int  # of the coordinates
    metric: Metric
    weights: FloatArray | None

    @abstractmethod
    def take(self, row_indices: IntArray) -> EstimatorInput:
        """Return the rows at `row_indices`, in the format that the estimator accepts."""

    @abstractmethod
    def get_distances(self, row_indices: IntArray) -> DistanceProvider:
        """Return a provider of the pairwise distances among `row_indices`."""

    @abstractmethod
    def compute_coordinates(self, row_indices: IntArray) -> FloatArray:
        """Return dense float64 coordinates in which Euclidean distance approximates the metric."""

    def get_weights(self, row_indices: IntArray) -> FloatArray | None:
        return None if self.weights is None else self.weights[row_indices]


def create_space_for_metric(
    X: EstimatorInput, metric: Metric, sample_weight: ArrayLike | None, **options: Any
) -> MetricSpace:
    """Return the space of `X` under `metric`. `options` are those of `covey.distances`."""
    check_not_lazy(X, "Cluster evaluation")
    name, options = (
        resolve_metric_name(metric),
        {key: value for key, value in options.items() if value is not None},
    )
    if name == "gower":
        table = to_table(X)
        schema = Schema.infer(table, options.get("kinds"))
        return GowerSpace(
            table, schema, sample_weight, create_distance_provider(table, name, **options)
        )
    if name in ("euclidean", "cosine") and not options:
        return NumericSpace(X, name, sample_weight)
    return GenericMetricSpace(create_distance_provider(X, name, **options), sample_weight)


class NumericSpace(MetricSpace):
    """A dense or sparse matrix with a k-means metric. Only the requested rows are read."""

    def __init__(self, X: EstimatorInput, metric: str, sample_weight: ArrayLike | None) -> None:
        self.values, self.metric = validate_matrix(X, accept_sparse=True), metric
        self.n_rows, self.n_columns = self.values.shape
        self.weights = validate_weights(sample_weight, self.n_rows)

    def take(self, row_indices: IntArray) -> EstimatorInput:
        return self.values[row_indices]

    def get_distances(self, row_indices: IntArray) -> DistanceProvider:
        """Return a distance provider for these rows, without their empty columns if sparse."""
        values = self.values[row_indices]
        if sparse.issparse(values):
            values = _drop_empty_columns(values)
        return create_distance_provider(values, self.metric)

    def compute_coordinates(self, row_indices: IntArray) -> FloatArray:
        """Return the rows, normalized for cosine. Wide sparse rows are reduced by PCA."""
        values = self.values[row_indices]
        if self.metric == "cosine":
            if not sparse.issparse(values) and np.isnan(values).any():
                squares = np.square(values, dtype=np.float64)
                return values / np.sqrt(np.nanmean(squares, axis=1, keepdims=True))
            values = (
                prepare_dataset_for_metric(ArrayDataset(values), "cosine")
                .take(np.arange(len(row_indices)))
                .values
            )
        if not sparse.issparse(values):
            return np.asarray(values, np.float64)
        values = _drop_empty_columns(values.astype(np.float64))
        if values.shape[1] <= _MAX_DENSE_COLUMNS:
            return values.toarray()
        return PCA(min(_N_SPARSE_COMPONENTS, len(row_indices) - 1)).fit_transform(values)


def _drop_empty_columns(values: sparse.csr_array) -> sparse.csr_array:
    """Return the columns that have a stored value, or only the first if none has."""
    return values[:, np.unique(values.indices)] if values.nnz else values[:, :1]


class GowerSpace(MetricSpace):
    """A table of numeric and categorical columns, with Gower's distance."""

    metric = "gower"

    def __init__(
        self,
        table: Table,
        schema: Schema,
        sample_weight: ArrayLike | None,
        distances: DistanceProvider | None = None,
    ) -> None:
        self.table, self.schema, self.n_rows = table, schema, table.n_rows
        self.weights = validate_weights(sample_weight, self.n_rows)
        self._supplied_distances = distances

    @cached_property
    def _distances(self) -> DistanceProvider:
        """The supplied provider, or else Gower distances with ordinal columns as numeric."""
        if self._supplied_distances is not None:
            return self._supplied_distances
        values = self.schema.encode(self.table).values
        kinds = [
            Kind.NUMERIC if column.kind == Kind.ORDINAL else column.kind
            for column in self.schema.columns
        ]
        # The columns of `values` are unnamed, so an option must state its question.
        specs = [
            column.option or kind for column, kind in zip(self.schema.columns, kinds, strict=True)
        ]
        return create_distance_provider(values, "gower", kinds=dict(enumerate(specs)))

    @cached_property
    def _encoding(self) -> Encoding:
        return fit_encoding(self.table, self.schema, "balanced", self.weights)

    @property
    def n_columns(self) -> int:  # type: ignore[override]
        """The number of encoded features, which may exceed that of the table's columns."""
        return len(self._encoding.names)

    def take(self, row_indices: IntArray) -> Table:
        return self.table.take(row_indices)

    def get_distances(self, row_indices: IntArray) -> DistanceProvider:
        return self._distances.take(row_indices)

    def compute_coordinates(self, row_indices: IntArray) -> FloatArray:
        """Return these rows encoded with the balanced scaling."""
        return self._encoding.transform(self.take(row_indices)).values


class GenericMetricSpace(MetricSpace):
    """Rows with any other metric, or a precomputed distance matrix."""

    def __init__(self, distances: DistanceProvider, sample_weight: ArrayLike | None) -> None:
        self._distances, self.metric, self.n_rows = distances, distances.metric, distances.n_rows
        self.weights = validate_weights(sample_weight, self.n_rows)

    @property
    def n_columns(self) -> int:  # type: ignore[override]
        return self.compute_coordinates(np.arange(1)).shape[1]

    def take(self, row_indices: IntArray) -> EstimatorInput:
        """Return the values of these rows, or their condensed distances if there are no values."""
        subset = self._distances.take(row_indices)
        return subset.to_condensed() if subset.values is None else subset.values

    def get_distances(self, row_indices: IntArray) -> DistanceProvider:
        return self._distances.take(row_indices)

    def compute_coordinates(self, row_indices: IntArray) -> FloatArray:
        """Return the provider's own coordinates where they suit the metric, else landmark MDS."""
        subset = self._distances.take(row_indices)
        if isinstance(subset, NativeDistanceProvider) and self.metric != "jaccard":
            return subset.transformed_rows
        if subset.values is not None and not callable(self.metric):
            return subset.values
        landmarks, mean_squares, projection = self._landmark_mds
        landmark_distances = np.empty((len(row_indices), landmarks.n_rows))
        subset.fill_distances(
            0, len(row_indices), 0, landmarks.n_rows, landmark_distances, landmarks
        )
        return np.nan_to_num(mean_squares - landmark_distances**2) @ projection / 2

    @cached_property
    def _landmark_mds(self) -> tuple[DistanceProvider, FloatArray, FloatArray]:
        """Landmark MDS: the landmarks, their mean squared distances, and the projection matrix."""
        landmark_indices = np.random.default_rng(0).permutation(self.n_rows)[:_N_LANDMARKS]
        landmarks = self._distances.take(np.sort(landmark_indices))
        squared_distances = squareform(landmarks.to_condensed()) ** 2
        squared_distances[np.isnan(squared_distances)] = np.nanmean(squared_distances)
        means = squared_distances.mean(axis=0)
        eigenvalues, eigenvectors = linalg.eigh(
            (means + means[:, None] - means.mean() - squared_distances) / 2
        )
        # Eigenvalues no larger than the negative ones are artifacts of a non-Euclidean metric.
        n_components = np.clip(
            np.sum(eigenvalues > max(-eigenvalues[0], 1e-9 * eigenvalues[-1])),
            1,
            _MAX_MDS_COMPONENTS,
        )
        return (
            landmarks,
            means,
            eigenvectors[:, -n_components:]
            / np.sqrt(np.maximum(eigenvalues[-n_components:], 1e-300)),
        )
