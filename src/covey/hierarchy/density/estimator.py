"""The scikit-learn estimator of HDBSCAN."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from covey.dataset.dask_collections import check_not_lazy
from covey.dataset.parameter_validation import check_choice, check_count, check_number
from covey.distance.metrics import read_numeric_matrix
from covey.distance.pairwise import create_distance_provider
from covey.hierarchy.density.centers import compute_centroid, find_medoid
from covey.hierarchy.density.condensed_tree import condense_tree
from covey.hierarchy.density.query_distances import compute_query_distances
from covey.hierarchy.density.selection import (
    FlatClusters,
    SelectionSettings,
    compute_density_ratios,
    select_clusters,
)
from covey.hierarchy.density.separation import build_separation_linkage
from covey.hierarchy.density.spanning_tree import build_spanning_tree, exclude_incomplete_rows
from covey.hierarchy.fitted_columns import record_columns, validate_new_rows
from covey.hierarchy.tree.layout import renumber_clusters_by_size
from covey.hierarchy.tree.tree import Tree
from covey.numerics.labels import NOISE
from covey.runtime.arrays import IntArray
from covey.runtime.thread_warnings import emit_warning
from covey.table.array_validation import validate_weights
from covey.table.schema import Kinds

_MAX_ALPHA = 1e10  # Its square multiplies squared distances, which must stay within float64.


class HDBSCAN(ClusterMixin, BaseEstimator):
    """Find dense clusters of any shape, and label the rows between them as noise.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The smallest total weight of a cluster.
    min_samples : int, optional
        A row's core distance is the radius that contains this much weight, its own included.
        Larger values smooth the density. The default is `min_cluster_size`.
    n_clusters : int, optional
        Cut `tree_` into this many clusters, with no noise, instead of selecting clusters. There
        are fewer, with a `ConvergenceWarning`, if the density has fewer peaks.
    metric : str or callable, default="euclidean"
        Any metric of `covey.distances`, or "precomputed" for a square or condensed matrix.
    metric_params : dict, optional
        Options of a metric that SciPy computes, such as `{"p": 3}` for "minkowski".
    kinds, column_weights : optional
        As in `covey.distances`.
    alpha : float, default=1.0
        Divides the distances between rows, but not the core distances.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Select the clusters with the greatest excess of mass, or the finest ones.
    cluster_selection_epsilon : float, default=0.0
        Clusters that separate only below this distance stay together.
    max_cluster_size : int, optional
        "eom" selects no cluster of greater weight.
    allow_single_cluster : bool, default=False
        Whether the root of the hierarchy may be selected.
    store_centers : {"centroid", "medoid", "both"}, optional
        Compute `centroids_`, `medoids_` or both.
    algorithm, leaf_size, n_jobs, copy : optional
        Accepted for compatibility with scikit-learn, and without effect: covey selects the
        neighbor search and the thread count, and never modifies X.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Clusters are numbered by descending size. Noise is -1.
    probabilities_ : ndarray of shape (n_rows,)
        A row's density relative to the densest part of its cluster, from 0 to 1. Noise has 0.
    n_clusters_ : int
        0 if all rows are noise.
    core_distances_ : ndarray of shape (n_rows,)
    tree_ : Tree
        The splits between dense regions, best separated last. `tree_.cut(k)` labels every row.
    single_linkage_tree_ : Tree
        Single linkage under the mutual reachability distance.
    centroids_, medoids_ : ndarray of shape (n_clusters_, n_columns)
        Weighted by `probabilities_`. They are set only with `store_centers`.
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        *,
        min_samples: int | None = None,
        n_clusters: int | None = None,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        kinds: Kinds = None,
        column_weights: Any = None,
        alpha: float = 1.0,
        cluster_selection_method: str = "eom",
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.kinds = kinds
        self.column_weights = column_weights
        self.alpha = alpha
        self.cluster_selection_method = cluster_selection_method
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.copy = copy

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X. Weights are frequencies. `y` is ignored."""
        settings = self._validate_settings()
        check_not_lazy(X, "HDBSCAN")
        distances = create_distance_provider(
            X,
            self.metric,
            kinds=self.kinds,
            column_weights=self.column_weights,
            **(self.metric_params or {}),
        )
        record_columns(self, X, distances)
        weights = validate_weights(sample_weight, distances.n_rows)
        fit_weights = exclude_incomplete_rows(distances, weights)
        tree = build_spanning_tree(
            distances, self.min_samples or self.min_cluster_size, fit_weights, self.alpha
        )
        for name in ("tree_", "single_linkage_tree_", "centroids_", "medoids_"):
            self.__dict__.pop(name, None)
        self._spanning_tree, self.core_distances_ = tree, tree.core_distances
        self._sample_weight = None if weights is None else weights.copy()
        self._fit_weights = np.ones(distances.n_rows) if fit_weights is None else fit_weights.copy()
        self._distances = distances.copy_for_prediction()
        if self.n_clusters is None:
            condensed = condense_tree(tree, self._fit_weights, self.min_cluster_size)
            return self._set_fit_result(X, select_clusters(condensed, self._fit_weights, settings))
        if self.n_clusters > (max_count := self._get_max_cluster_count()):
            emit_warning(
                f"n_clusters={self.n_clusters} exceeds the {max_count} that the density of X "
                f"separates, so n_clusters_ is {max_count}. Decrease n_clusters or min_samples.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self._set_cut(X, self._cut_tree(self.n_clusters))

    def predict(self, X: Any) -> IntArray:
        """Return the label of each row's nearest fitted row, or -1 if that is too distant.

        The limit is the distance at which that row's cluster merges with another. There is none
        with `n_clusters`. With `metric="precomputed"`, X contains the distances to the fitted rows.
        """
        check_is_fitted(self)
        X = validate_new_rows(self, X, self._distances)
        nearest_rows = self._find_nearest_rows(X)
        distances = compute_query_distances(self._distances, X, nearest_rows) / self.alpha
        is_member = (nearest_rows >= 0) & (distances < self._radii[nearest_rows])
        return np.where(is_member, self.labels_[nearest_rows], NOISE)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> IntArray:
        """Return the clusters of DBSCAN with `eps=cut_distance`, with border rows as noise."""
        check_is_fitted(self)
        max_height = np.nextafter(check_number("cut_distance", cut_distance), -np.inf)
        labels = self.single_linkage_tree_.cut(height=max_height, min_cluster_size=min_cluster_size)
        labels[np.isnan(self.core_distances_)] = NOISE
        if min_cluster_size > 1:  # A row's weight alone makes no cluster below its core distance.
            labels[self.core_distances_ > max_height] = NOISE
        return renumber_clusters_by_size(labels, self._sample_weight)

    @cached_property
    def tree_(self) -> Tree:
        """The splits between dense regions, ordered by separation. Built on first access."""
        check_is_fitted(self, "core_distances_")
        matrix = build_separation_linkage(
            self._spanning_tree, self._fit_weights, self.min_cluster_size
        )
        return Tree(matrix, self._sample_weight)

    @cached_property
    def single_linkage_tree_(self) -> Tree:
        """Single linkage under the mutual reachability distance. Built on first access."""
        check_is_fitted(self, "core_distances_")
        return Tree(self._spanning_tree.to_linkage(), self._sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        tags.input_tags.allow_nan = tags.input_tags.sparse = not is_precomputed
        return tags

    def _validate_settings(self) -> SelectionSettings:
        """Validate every parameter but those of the metric, and return those of the selection."""
        check_count("min_cluster_size", self.min_cluster_size, 2)
        for name in ("min_samples", "n_clusters", "max_cluster_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_choice("algorithm", self.algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
        check_count("leaf_size", self.leaf_size)
        check_number("alpha", self.alpha, 1 / _MAX_ALPHA, _MAX_ALPHA)
        if self.store_centers is not None:
            check_choice("store_centers", self.store_centers, ("centroid", "medoid", "both"))
            if self.metric in ("precomputed", "gower"):
                raise ValueError(
                    f"store_centers={self.store_centers!r} needs numeric rows, which "
                    f"metric={self.metric!r} does not have. Use covey.profile to describe clusters."
                )
        return SelectionSettings(
            check_choice(
                "cluster_selection_method", self.cluster_selection_method, ("eom", "leaf")
            ),
            check_number("cluster_selection_epsilon", self.cluster_selection_epsilon),
            self.max_cluster_size or np.inf,
            bool(check_choice("allow_single_cluster", self.allow_single_cluster, (False, True))),
        )

    def _get_max_cluster_count(self) -> int:
        """Return the most clusters into which `tree_` can be cut between density peaks."""
        return 1 + int(np.count_nonzero(self.tree_.heights))

    def _cut_tree(self, n_clusters: int) -> IntArray:
        """Return the labels of `tree_` at up to `n_clusters`, with -1 for incomparable rows."""
        n_clusters = min(n_clusters, self._get_max_cluster_count())
        return np.where(np.isnan(self.core_distances_), NOISE, self.tree_.cut(n_clusters))

    def _set_cut(self, X: Any, labels: IntArray) -> Self:
        """Store the `labels` of a cut. Membership is relative to the cluster's densest row."""
        min_cores = np.full(labels.max() + 2, np.inf)  # The last is for NOISE.
        np.fmin.at(min_cores, labels, self.core_distances_)
        ratios = compute_density_ratios(min_cores[labels], self.core_distances_)
        return self._set_fit_result(
            X, FlatClusters(labels, ratios * (labels != NOISE), np.full(len(labels), np.inf))
        )

    def _set_fit_result(self, X: Any, clusters: FlatClusters) -> Self:
        self.labels_ = renumber_clusters_by_size(clusters.cluster_ids, self._sample_weight)
        self.n_clusters_ = int(self.labels_.max()) + 1
        self.probabilities_, self._radii = clusters.probabilities, clusters.radii
        if self.store_centers is not None:
            self._set_centers(X)
        return self

    def _find_nearest_rows(self, X: Any) -> IntArray:
        """Return each row's nearest row among those that define the density, or -1 if none."""
        candidate_rows = self._distances.sort_by_missing_count(np.flatnonzero(self._fit_weights))
        return self._distances.find_nearest_rows(X, candidate_rows)

    def _set_centers(self, X: Any) -> None:
        """Set the `centroids_` and `medoids_` that `store_centers` names."""
        values, weights = (
            read_numeric_matrix(X, self.metric),
            self._fit_weights * self.probabilities_,
        )
        members = [
            np.flatnonzero((self.labels_ == cluster) & (weights > 0))
            for cluster in range(self.n_clusters_)
        ]
        if self.store_centers != "medoid":
            centroids = [compute_centroid(values[rows], weights[rows]) for rows in members]
            self.centroids_ = np.reshape(centroids, (self.n_clusters_, values.shape[1]))
        if self.store_centers != "centroid":
            self.medoids_ = values[
                [find_medoid(self._distances, rows, weights[rows]) for rows in members]
            ]
