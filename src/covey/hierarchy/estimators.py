"""The scikit-learn estimators that build a tree and cut it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from covey.dataset.array import Dataset
from covey.dataset.dask_collections import is_lazy
from covey.dataset.parameter_validation import check_choice, check_count, check_number, get_rng
from covey.distance.base import DistanceProvider
from covey.distance.metrics import resolve_metric_name
from covey.distance.pairwise import create_distance_provider
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.lance_williams import METHODS
from covey.hierarchy.divisive.bisecting_model import BisectingModel
from covey.hierarchy.divisive.diana import compute_diana_linkage
from covey.hierarchy.divisive.gini import infer_categorical_kinds
from covey.hierarchy.fitted_columns import record_columns, validate_new_rows
from covey.hierarchy.incomparable_rows import build_linkage_excluding_incomparable
from covey.hierarchy.linkage import compute_agglomerative_linkage
from covey.hierarchy.micro_clusters import (
    MicroClusters,
    fit_micro_clusters,
    validate_micro_cluster_metric,
)
from covey.hierarchy.tree.outlier_clusters import StrayRowsWarning, find_stray_rows
from covey.hierarchy.tree.tree import Tree
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.thread_warnings import emit_warning
from covey.table.array_validation import (
    validate_dataset,
    validate_weights,
)
from covey.table.schema import Kinds
from covey.table.table import to_table

# From this many rows per cluster, computing only the first splits is much faster than a full tree.
_MIN_ROWS_PER_PARTIAL_CLUSTER = 20


class _TreeClustering(ClusterMixin, BaseEstimator, ABC):
    """The base of the estimators that build a tree of the rows and cut it into clusters."""

    n_clusters: int | None
    metric: str | Callable[..., float]
    distance_threshold: float | None
    min_cluster_size: float
    kinds: Kinds
    column_weights: Any
    n_micro_clusters: int
    tree_: Tree
    micro_clusters_: MicroClusters | None

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Build and cut the tree of X. Weights are frequencies. `y` is ignored."""
        self._check_cut_params()
        self._check_method()
        if is_lazy(X) or isinstance(X, Dataset):
            return self._fit_lazy(X, sample_weight)
        distances = self._create_distance_provider(X)
        weights = self._store_training_data(X, distances, sample_weight)
        return self._set_fit_result(self._compute_labels(distances, weights), weights)

    def predict(self, X: Any) -> IntArray:
        """Return the label of each row's nearest training row, or -1 if it has none.

        With `metric="precomputed"`, X contains the distances from new rows to the training rows.
        After a fit on Dask, the label is that of the nearest micro-cluster.
        """
        check_is_fitted(self)
        if self.micro_clusters_ is not None:
            return self.micro_clusters_.label(validate_dataset(self, X, reset=False))
        X = validate_new_rows(self, X, self._distances)
        nearest_rows = self._distances.find_nearest_rows(X, self._candidate_rows)
        return np.where(nearest_rows < 0, NOISE, self.labels_[nearest_rows])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        tags.input_tags.allow_nan = tags.input_tags.sparse = not is_precomputed
        return tags

    @abstractmethod
    def _get_method(self) -> str:
        """Return the name of the linkage or of the splitting method."""

    @abstractmethod
    def _check_method(self) -> None: ...

    @abstractmethod
    def _build_linkage(self, distances: DistanceProvider, weights: FloatArray | None) -> FloatArray:
        """Return the linkage matrix of rows that are all comparable."""

    def _get_rng(self) -> np.random.Generator:
        """Return a generator with the fixed seed 0, for estimators without `random_state`."""
        return get_rng(0)

    def _compute_labels(self, distances: DistanceProvider, weights: FloatArray | None) -> IntArray:
        """Set `tree_`, and return the labels of its cut."""
        matrix = build_linkage_excluding_incomparable(self._build_linkage, distances, weights)
        self.tree_ = Tree(matrix, weights)
        return self.cut_tree(self.tree_)

    def _check_cut_params(self) -> None:
        """Validate `min_cluster_size`, and exactly one of `n_clusters` and `distance_threshold`."""
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                f"n_clusters={self.n_clusters!r} and distance_threshold={self.distance_threshold!r}"
                ", but exactly one must be set. Set the other to None."
            )
        if self.n_clusters is None:
            check_number("distance_threshold", self.distance_threshold)
        else:
            check_count("n_clusters", self.n_clusters)
        check_number("min_cluster_size", self.min_cluster_size)

    def _fit_lazy(self, X: Any, sample_weight: ArrayLike | None) -> Self:
        """Reduce out-of-core X to micro-clusters, and fit a clone of this estimator to them."""
        metric = validate_micro_cluster_metric(self.metric, self._get_method())
        max_micro_clusters = check_count(
            "n_micro_clusters", self.n_micro_clusters, max(2, self.n_clusters or 2)
        )
        if self.column_weights is not None:
            raise ValueError("column_weights requires in-memory X. Scale the columns instead.")
        dataset = validate_dataset(self, X, sample_weight, reset=True)
        column_names = getattr(self, "feature_names_in_", None)
        kmeans_fit = fit_micro_clusters(
            dataset, metric, max_micro_clusters, self._get_rng(), column_names
        )
        leaf_estimator = clone(self).fit(kmeans_fit.centers, sample_weight=kmeans_fit.sizes)
        self.tree_, self.n_leaves_ = leaf_estimator.tree_, leaf_estimator.n_leaves_
        self.n_clusters_, self.stray_rows_ = leaf_estimator.n_clusters_, leaf_estimator.stray_rows_
        self.micro_clusters_ = MicroClusters(
            kmeans_fit.centers,
            kmeans_fit.sizes,
            leaf_estimator.labels_,
            leaf_estimator.tree_,
            kmeans_fit.inertia,
            metric,
        )
        self.labels_ = self.micro_clusters_.label(dataset)
        return self

    def _store_training_data(
        self, X: Any, distances: DistanceProvider, sample_weight: ArrayLike | None
    ) -> FloatArray | None:
        """Store the metadata of X and the rows that `predict` needs. Return validated weights."""
        n_rows = distances.n_rows
        record_columns(self, X, distances)
        weights = validate_weights(sample_weight, n_rows)
        if self.n_clusters is not None and self.n_clusters > n_rows:
            raise ValueError(
                f"n_clusters={self.n_clusters}, but X has only n_samples={n_rows} rows. "
                "Decrease n_clusters."
            )
        self._distances, self.n_leaves_ = distances.copy_for_prediction(), n_rows
        self.micro_clusters_ = None
        weighted_rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
        # A row with many missing values is at distance 0 from many others, so it must lose ties.
        self._candidate_rows = distances.sort_by_missing_count(weighted_rows)
        return weights

    def _create_distance_provider(self, X: Any) -> DistanceProvider:
        return create_distance_provider(
            X, self.metric, kinds=self.kinds, column_weights=self.column_weights
        )

    def _fit_from_tree(
        self, X: Any, tree: Tree, labels: IntArray, weights: FloatArray | None
    ) -> Self:
        """Fit to X, given its `tree` and the `labels` of the cut."""
        self._store_training_data(X, self._create_distance_provider(X), weights)
        self.tree_ = tree
        return self._set_fit_result(labels, weights)

    def cut_tree(self, tree: Tree) -> IntArray:
        """Return the labels of any tree, cut by this estimator's parameters."""
        min_size = self.min_cluster_size
        if self.distance_threshold is None:
            self._check_distinct_row_count(1 + int(np.count_nonzero(tree.heights)))
            return tree.cut(self.n_clusters, min_cluster_size=min_size)
        max_height = np.nextafter(float(self.distance_threshold), -np.inf)
        return tree.cut(height=max_height, min_cluster_size=min_size)

    def _check_distinct_row_count(self, n_distinct: int) -> None:
        """Raise ValueError if `n_clusters` is set and exceeds `n_distinct`."""
        if self.n_clusters is not None and self.n_clusters > n_distinct:
            raise ValueError(
                f"n_clusters={self.n_clusters}, but X has only {n_distinct} distinct "
                f"{'row' if n_distinct == 1 else 'rows'}, at a distance above 0. "
                "Decrease n_clusters."
            )

    def _set_fit_result(self, labels: IntArray, weights: FloatArray | None) -> Self:
        """Set the fitted labels, and warn if the cut separates only tiny outlier clusters."""
        self.labels_, self.n_clusters_ = labels, int(labels.max()) + 1
        self.stray_rows_ = stray_rows = find_stray_rows(labels, weights)
        if stray_rows:
            emit_warning(
                f"{stray_rows} With min_cluster_size={stray_rows.min_cluster_size} or more, they "
                "are noise and the cut goes deeper.",
                StrayRowsWarning,
                stacklevel=3,
            )
        return self

    @property
    def children_(self) -> IntArray:
        """The (n_rows - 1, 2) nodes that each merge joins."""
        return self.tree_.layout.children

    @property
    def distances_(self) -> FloatArray:
        """The height of each merge."""
        return self.tree_.heights


class AgglomerativeClustering(_TreeClustering):
    """Merge the two closest clusters until one is left, and cut the tree.

    Parameters
    ----------
    n_clusters : int or None, default=2
        None if `distance_threshold` is given.
    linkage : str, default="ward"
        "single", "complete", "average", "weighted", "centroid", "median" or "ward".
    metric : str or callable, default="euclidean"
        Any metric of `covey.distances`, or "precomputed" for a square or condensed matrix.
    distance_threshold : float, optional
        Clusters merge only strictly below this height.
    min_cluster_size : float, default=1
        Rows of smaller branches are noise, labeled -1, and do not count toward `n_clusters`.
    kinds, column_weights : optional
        As in `covey.distances`.
    n_micro_clusters : int, default=1000
        On Dask, the tree is that of this many weighted micro-clusters of the rows.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Clusters are numbered by descending size.
    tree_ : Tree
        The full tree.
    n_clusters_, n_leaves_ : int
    children_, distances_ : ndarray of shape (n_rows - 1, 2) and (n_rows - 1,)
        The two children and the height of each merge.
    stray_rows_ : StrayRows or None
        Set, with a `StrayRowsWarning`, if the cut separates only tiny outlier clusters.
    micro_clusters_ : MicroClusters or None
        On Dask, the leaves of the tree. None if the leaves are the rows.
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        linkage: str = "ward",
        metric: str | Callable[..., float] = "euclidean",
        distance_threshold: float | None = None,
        min_cluster_size: float = 1,
        kinds: Kinds = None,
        column_weights: Any = None,
        n_micro_clusters: int = 1000,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.distance_threshold = distance_threshold
        self.min_cluster_size = min_cluster_size
        self.kinds = kinds
        self.column_weights = column_weights
        self.n_micro_clusters = n_micro_clusters

    def _get_method(self) -> str:
        """Return the name of the linkage."""
        return self.linkage

    def _check_method(self) -> None:
        """Raise ValueError unless `linkage` names a known method."""
        check_choice("linkage", self.linkage, METHODS)

    def _build_linkage(self, distances: DistanceProvider, weights: FloatArray | None) -> FloatArray:
        return compute_agglomerative_linkage(distances, self.linkage, weights)


class DivisiveClustering(_TreeClustering):
    """Split clusters in two, starting from one that contains every row.

    Parameters
    ----------
    n_clusters : int or None, default=2
        None if `distance_threshold` is given.
    method : {"diana", "sse", "gini"}, default="diana"
        "diana" splits the widest cluster by growing a splinter group, as R does. "sse" splits the
        one with the largest sum of squared errors by two-means, and scales to large tables. "gini"
        does the same for a table of categories, with their Gini impurity for the error.
    metric : str or callable, default="euclidean"
        For "diana": any metric of `covey.distances`, or "precomputed".
    distance_threshold : float, optional
        Clusters are split unless their height (diameter, SSE or impurity) is strictly below this.
    min_cluster_size : float, default=1
        A split that separates fewer rows creates no cluster. Those rows are noise, labeled -1.
    kinds, column_weights : optional
        As in `covey.distances`.
    n_micro_clusters : int, default=1000
        On Dask, the tree is that of this many weighted micro-clusters of the rows.
    random_state : int, generator or None, default=0
        For "sse" and "gini": seeds the samples that initialize the splits of large clusters.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Clusters are numbered by descending size.
    tree_ : Tree
        The full tree, down to single rows. "sse" and "gini" compute it on first access.
    n_clusters_, n_leaves_ : int
    children_, distances_ : ndarray of shape (n_rows - 1, 2) and (n_rows - 1,)
        The two children and the height of each split, from the last to the first.
    stray_rows_ : StrayRows or None
        Set, with a `StrayRowsWarning`, if the cut separates only tiny outlier clusters.
    micro_clusters_ : MicroClusters or None
        On Dask, the leaves of the tree. None if the leaves are the rows.
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        method: str = "diana",
        metric: str | Callable[..., float] = "euclidean",
        distance_threshold: float | None = None,
        min_cluster_size: float = 1,
        kinds: Kinds = None,
        column_weights: Any = None,
        n_micro_clusters: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.metric = metric
        self.distance_threshold = distance_threshold
        self.min_cluster_size = min_cluster_size
        self.kinds = kinds
        self.column_weights = column_weights
        self.n_micro_clusters = n_micro_clusters
        self.random_state = random_state

    def _get_method(self) -> str:
        return self.method

    def _check_method(self) -> None:
        check_choice("method", self.method, ("diana", "sse", "gini"))

    def _get_rng(self) -> np.random.Generator:
        return get_rng(self.random_state)

    def _build_linkage(self, distances: DistanceProvider, weights: FloatArray | None) -> FloatArray:
        """Return the DIANA linkage matrix. "sse" and "gini" do not use this."""
        return compute_diana_linkage(distances, weights)

    def _compute_labels(self, distances: DistanceProvider, weights: FloatArray | None) -> IntArray:
        """Discard any previous `tree_`, split by `method`, and return the labels of the cut.

        "sse" and "gini" store a bisecting model, label empty rows as noise, and skip the full tree
        if the first splits suffice.
        """
        self.__dict__.pop("tree_", None)
        if self.method == "diana":
            return super()._compute_labels(distances, weights)

        seed = int(self._get_rng().integers(1 << 62))
        self._bisecting_model = BisectingModel(
            cast(NativeDistanceProvider, self._distances), weights, seed
        )
        max_partial_clusters = distances.n_rows // _MIN_ROWS_PER_PARTIAL_CLUSTER
        if (
            self.n_clusters is None
            or self.n_clusters > max_partial_clusters
            or self.min_cluster_size > 1
        ):
            labels = self.cut_tree(self.tree_)
        else:
            labels = self._bisecting_model.compute_labels(self.n_clusters)
            self._check_distinct_row_count(int(labels.max()) + 1)
        labels[self._bisecting_model.empty_rows] = NOISE
        return labels

    @cached_property
    def tree_(self) -> Tree:  # type: ignore[override]
        """The full tree. For "sse" and "gini", it is built on first access."""
        check_is_fitted(self)
        return self._bisecting_model.build_tree()

    def _create_distance_provider(self, X: Any) -> DistanceProvider:
        """Return the distance provider for `method`. Only "diana" accepts a non-default metric."""
        metric, kinds = self.metric, self.kinds
        if self.method != "diana" and resolve_metric_name(metric) != "euclidean":
            raise ValueError(
                f"method={self.method!r} defines its own criterion, so metric={metric!r} would "
                "have no effect. Omit metric, or use method='diana'."
            )
        if self.method == "gini":
            X = to_table(X)
            metric, kinds = "gower", infer_categorical_kinds(X, kinds)
        return create_distance_provider(X, metric, kinds=kinds, column_weights=self.column_weights)
