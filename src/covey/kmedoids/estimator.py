"""The scikit-learn estimator of k-medoids."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, cast

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative

from covey.dataset.array import Dataset, to_dense
from covey.dataset.dask_collections import check_not_lazy, is_lazy
from covey.dataset.parameter_validation import check_count, get_rng
from covey.distance.base import DistanceProvider
from covey.distance.metrics import read_numeric_matrix, resolve_metric_name, validate_column_weights
from covey.distance.pairwise import create_distance_provider
from covey.kmedoids.assignment import (
    MedoidAssignment,
    RowProvider,
    assign_queries,
    compute_query_distances,
    find_nearest_medoids,
    map_row_blocks,
    read_query_values,
)
from covey.kmedoids.fit import KMedoidsFit, KMedoidsSettings, fit_kmedoids
from covey.kmedoids.out_of_core import (
    fit_out_of_core,
    predict_lazily,
    sum_assigned_rows,
    transform_lazily,
)
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.table.array_validation import (
    validate_columns,
    validate_dataset,
    validate_matrix,
    validate_weights,
)
from covey.table.schema import Kinds
from covey.table.table import Table


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Choose the rows (medoids) that minimize the sum of distances to the nearest of them.

    The algorithm is FasterPAM. It ends when no swap of a medoid with another row lowers that sum,
    and it stores no matrix of all distances.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : str or callable, default="euclidean"
        Any metric of `covey.distances`, or "precomputed" for a square or condensed matrix.
    kinds, column_weights : optional
        As in `covey.distances`.
    n_init : int or "auto", default="auto"
        The number of random starts. "auto" is from 2 to 10, depending on the number of rows.
    max_samples : int or None, default=30_000
        With more distinct rows, the medoids are those of a sample of this size, and `sample_size_`
        is set. None searches all rows, in quadratic time.
    random_state : int, generator or None, default=0

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Clusters are numbered by descending size. A row that is comparable with no medoid has -1.
    medoid_indices_ : ndarray of shape (n_clusters,)
        The index in X of each cluster's medoid.
    cluster_centers_ : ndarray or dataframe of shape (n_clusters, n_columns), or None
        Those rows of X. With "gower" it has the type of X, and with "precomputed" it is None.
    inertia_ : float
        The weighted sum, over all assigned rows, of the distance to their medoid.
    cluster_sizes_, cluster_inertia_ : ndarray of shape (n_clusters,)
        Each cluster's total weight, and its term of `inertia_`.
    sample_size_ : int or None
        The number of rows on which the medoids were chosen, or None if that is all of them.
    """

    cluster_centers_: Any
    _medoids: RowProvider | None  # None for precomputed distances

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str | Callable[..., float] = "euclidean",
        kinds: Kinds = None,
        column_weights: Any = None,
        n_init: int | str = "auto",
        max_samples: int | None = 30_000,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.kinds = kinds
        self.column_weights = column_weights
        self.n_init = n_init
        self.max_samples = max_samples
        self.random_state = random_state

    @limit_blas_threads()
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the medoids of X. Weights are frequencies. `y` is ignored."""
        k = check_count("n_clusters", self.n_clusters)
        settings, rng = self._validate_settings(k), get_rng(self.random_state)
        if is_lazy(X):
            return self._fit_lazy(X, sample_weight, k, settings, rng)
        distances = self._create_distance_provider(X)
        weights = validate_weights(sample_weight, distances.n_rows)
        if k > distances.n_rows:
            raise ValueError(
                f"n_clusters={k}, but X has only n_samples={distances.n_rows} rows. "
                "Decrease n_clusters."
            )
        return self._set_fit_result(
            X, distances, fit_kmedoids(distances, weights, k, settings, rng)
        )

    def predict(self, X: Any) -> IntArray:
        """Return the cluster of each row's nearest medoid, or -1 if none is comparable with it.

        With `metric="precomputed"`, X contains the distances from new rows to the training rows.
        """
        if is_lazy(X):
            return predict_lazily(*self._read_lazy(X))
        return self._assign_rows(X).labels

    def transform(self, X: Any) -> FloatArray:
        """Return the (n_rows, n_clusters) distances to the medoids; NaN where one is undefined."""
        return transform_lazily(*self._read_lazy(X)) if is_lazy(X) else self._compute_distances(X)

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the weighted sum of distances from the rows of X to the nearest medoid."""
        if is_lazy(X):
            return -float(sum_assigned_rows(*self._read_lazy(X, sample_weight))[1].sum())
        distances = self._assign_rows(X).distances
        weights = validate_weights(sample_weight, len(distances))
        return -float(np.nansum(distances if weights is None else weights * distances))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        tags.input_tags.allow_nan = tags.input_tags.sparse = not is_precomputed
        return tags

    def _validate_settings(self, k: int) -> KMedoidsSettings:
        """Validate `n_init`, and that `max_samples` suffices for `k` medoids."""
        return KMedoidsSettings(
            None if self.n_init == "auto" else check_count("n_init", self.n_init),
            None if self.max_samples is None else check_count("max_samples", self.max_samples, k),
        )

    def _create_distance_provider(self, X: Any) -> DistanceProvider:
        return create_distance_provider(
            X, self.metric, kinds=self.kinds, column_weights=self.column_weights
        )

    def _check_lazy_metric(self, X: Any) -> None:
        """Raise TypeError if the metric does not compare numeric rows, as Dask input requires."""
        if resolve_metric_name(self.metric) in ("gower", "precomputed"):
            check_not_lazy(X, f"KMedoids with metric={self.metric!r}")

    def _fit_lazy(
        self,
        X: Any,
        sample_weight: ArrayLike | None,
        k: int,
        settings: KMedoidsSettings,
        rng: np.random.Generator,
    ) -> Self:
        """Choose the medoids on a sample of the Dask collection X, and assign all its rows."""
        self._check_lazy_metric(X)
        dataset = validate_dataset(self, X, sample_weight, reset=True, accept_sparse=True)
        column_weights = self.column_weights
        if column_weights is not None:  # The sample has no column names.
            names = getattr(self, "feature_names_in_", range(dataset.n_columns))
            column_weights = validate_column_weights(column_weights, names)
        create_provider = partial(
            create_distance_provider,
            metric=self.metric,
            kinds=self.kinds,
            column_weights=column_weights,
        )
        fit, self._medoids = fit_out_of_core(dataset, create_provider, k, settings, rng)
        self.cluster_centers_ = to_dense(dataset.take(fit.medoid_indices).values).astype(np.float64)
        return self._set_fit_attributes(fit)

    def _read_lazy(
        self, X: Any, sample_weight: ArrayLike | None = None
    ) -> tuple[Dataset, RowProvider]:
        """Return the validated rows of the Dask collection X, and the medoids."""
        check_is_fitted(self)
        self._check_lazy_metric(X)
        dataset = validate_dataset(self, X, sample_weight, reset=False, accept_sparse=True)
        return dataset, cast(RowProvider, self._medoids)

    def _set_fit_result(self, X: Any, distances: DistanceProvider, fit: KMedoidsFit) -> Self:
        """Store `fit`, of X, whose provider is `distances`."""
        self._medoids = self.cluster_centers_ = None
        if distances.values is None:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = distances.n_rows
        else:
            validate_columns(self, X, reset=True)
            self._medoids = cast(RowProvider, distances.take(fit.medoid_indices))
            self.cluster_centers_ = _take_input_rows(X, fit.medoid_indices, distances.metric)
        return self._set_fit_attributes(fit)

    def _set_fit_attributes(self, fit: KMedoidsFit) -> Self:
        self.medoid_indices_, self.labels_ = fit.medoid_indices, fit.labels
        self.cluster_sizes_, self.cluster_inertia_ = fit.sizes, fit.cluster_inertia
        self.inertia_, self.sample_size_ = float(fit.cluster_inertia.sum()), fit.sample_size
        self._n_features_out = len(fit.medoid_indices)
        return self

    def _read_values(self, X: Any) -> FloatArray:
        """Validate new rows, and return them encoded as the medoids are."""
        check_is_fitted(self)
        medoids = self._medoids
        if medoids is None or medoids.metric != "gower":
            values = validate_matrix(X, accept_sparse=True, owner=type(self).__name__)
            validate_columns(self, values if medoids is None else X, reset=False)
            X = values
        elif not hasattr(self, "feature_names_in_"):  # Otherwise, Gower finds columns by name.
            validate_columns(self, X, reset=False)
        return (
            read_numeric_matrix(X, self.metric)
            if medoids is None
            else read_query_values(medoids, X)
        )

    def _compute_distances(self, X: Any) -> FloatArray:
        """Return the result of `transform` as an array, whatever `set_output` has selected."""
        values = self._read_values(X)
        if self._medoids is None:
            distances = values[:, self.medoid_indices_]
            check_non_negative(np.nan_to_num(distances), "KMedoids with metric='precomputed'")
            return distances
        compute_block = partial(compute_query_distances, self._medoids)
        return np.concatenate(
            map_row_blocks(lambda block: compute_block(values[block]), len(values), self._medoids)
        )

    def _assign_rows(self, X: Any) -> MedoidAssignment:
        check_is_fitted(self)
        if self._medoids is None:
            return find_nearest_medoids(self._compute_distances(X))
        return assign_queries(self._medoids, self._read_values(X))


def _take_input_rows(X: Any, row_indices: IntArray, metric: Any) -> Any:
    """Return rows of X as a float64 array or, for Gower's distance, in the type of X."""
    if metric != "gower":
        return to_dense(validate_matrix(X, accept_sparse=True)[row_indices]).astype(np.float64)
    if isinstance(X, Table):
        return X.take(row_indices)
    if isinstance(X, Mapping):
        return {name: np.asarray(column)[row_indices] for name, column in X.items()}
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame[row_indices.tolist()].to_native()
    return np.asarray(X, object if isinstance(X, list) else None)[row_indices]
