"""Agglomerative and divisive trees as clustering methods."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np
from sklearn.base import BaseEstimator, clone

from covey.analysis.cluster_stats import ClusterSizes, compute_target_means
from covey.analysis.distant_values import find_clipped_outliers
from covey.analysis.methods.base import (
    ClusterCountOptions,
    ClusterFit,
    ClusteringMethod,
    ClusteringTask,
    FullFit,
    check_k_is_feasible,
    get_fitted_estimator,
)
from covey.analysis.methods.full_table import FullTable
from covey.analysis.preprocess import PreprocessedTable, take_columns, to_kinds_option
from covey.dataset.array import ArrayDataset
from covey.evaluation.labels import compute_cluster_sizes
from covey.hierarchy.estimators import AgglomerativeClustering, DivisiveClustering
from covey.hierarchy.imputing import ImputingAgglomerativeClustering, describe_imputation
from covey.hierarchy.micro_clusters import validate_micro_cluster_metric
from covey.hierarchy.tree.outlier_clusters import find_stray_rows
from covey.k_selection.choice import Choice
from covey.k_selection.search import cut_tree_model
from covey.k_selection.valley.partitions import MIN_TESTABLE_SIZE
from covey.numerics.labels import NOISE
from covey.preprocessing.mixed import encode_numeric_columns
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.table import Table

_GEOMETRIC_LINKAGES = ("ward", "centroid", "median")
_LINKAGES = ("single", "complete", "average", "weighted", *_GEOMETRIC_LINKAGES)
_DIVISIVE_TITLES = {"diana": "DIANA", "sse": "top-down SSE splits", "gini": "top-down Gini splits"}
_SAMPLING_MARGIN = 4  # in standard deviations of a cluster's size in the sample


@dataclass(frozen=True)
class HierarchicalMethod(ClusteringMethod):
    titles: ClassVar[Mapping[str, str]] = {
        **{linkage: f"{linkage} linkage" for linkage in _LINKAGES},
        "ward": "Ward's method",
        **_DIVISIVE_TITLES,
    }
    builds_tree: ClassVar[bool] = True

    @override
    def supports_metric(self, metric: str) -> bool:
        """Return whether the method accepts `metric`.

        Ward, centroid and median need Euclidean or precomputed distances; SSE and Gini, Euclidean.
        """
        if self.name in _GEOMETRIC_LINKAGES:
            return metric in ("euclidean", "precomputed")
        return metric == "euclidean" or self.name not in ("sse", "gini")

    @override
    def describe_input(self, preprocessed: PreprocessedTable) -> str:
        """Describe the imputation, which only Ward, centroid and median linkage perform."""
        if self.name not in _GEOMETRIC_LINKAGES:
            return ""
        return describe_imputation(
            preprocessed.values, is_streamed=preprocessed.sample_indices is not None
        )

    @override
    def check_count_options(self, count_options: ClusterCountOptions) -> None:
        """Raise ValueError if both `k` and `height` are set."""
        if count_options.k is not None and count_options.height is not None:
            raise ValueError("Specify either k or height, not both.")

    @override
    def adapt_to_sample(
        self, count_options: ClusterCountOptions, sample_fraction: float
    ) -> ClusterCountOptions:
        """Scale `min_cluster_size` to the sample. Raise if micro-clusters reject the metric."""
        validate_micro_cluster_metric(self.metric, self.name)
        return replace(
            count_options, min_cluster_size=_scale_min_cluster_size(count_options, sample_fraction)
        )

    def create_estimator(self, min_cluster_size: float, seed: int) -> BaseEstimator:
        """Return the unfitted divisive or agglomerative estimator of this method and metric."""
        estimator: BaseEstimator
        if self.name in _DIVISIVE_TITLES:
            estimator = DivisiveClustering(method=self.name, random_state=seed)
        elif self.name in _GEOMETRIC_LINKAGES and self.metric != "precomputed":
            estimator = ImputingAgglomerativeClustering(linkage=self.name)
        else:
            estimator = AgglomerativeClustering(linkage=self.name)
        return estimator.set_params(metric=self.metric, min_cluster_size=min_cluster_size)

    @override
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Return the task on the rows that have a value, with clipped outliers marked.

        Gini splits and Gower's distance take a table. The others take the encoded matrix.
        """
        table, encoding, weights = preprocessed.table, preprocessed.encoding, preprocessed.weights
        estimator = self.create_estimator(count_options.min_cluster_size, seed)
        is_empty_row = np.isnan(preprocessed.values).all(axis=1)
        row_indices = np.flatnonzero(~is_empty_row) if is_empty_row.any() else None
        # Gini splits treat numbers as category codes, which are not clipped.
        is_gini = self.name == "gini"
        outlier_indices = None if is_gini else find_clipped_outliers(preprocessed)
        X: FloatArray | Table
        if is_gini or self.metric == "gower":
            estimator.set_params(kinds=to_kinds_option(encoding.schema))
            columns = (
                take_columns(table, preprocessed.used_columns)
                if is_gini
                else encode_numeric_columns(table, encoding, preprocessed.values)
            )
            X = columns if row_indices is None else columns.take(row_indices)
        else:
            X = preprocessed.values if row_indices is None else preprocessed.values[row_indices]
        if row_indices is not None and weights is not None:
            weights = weights[row_indices]
        if row_indices is not None and outlier_indices is not None:
            outlier_indices = np.searchsorted(row_indices, outlier_indices)
        return ClusteringTask(
            estimator,
            X,
            weights,
            table.n_rows,
            row_indices,
            preprocessed.sample_indices,
            outlier_indices,
        )

    @override
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        """Cut the tree at the requested k or height, or else take the labels of `choice` at `k`."""
        tree = get_fitted_estimator(choice, choice.k).tree_
        check_k_is_feasible(k, choice, 1 + int(np.count_nonzero(tree.heights)))
        if count_options.is_specified:  # Cut directly: choose_k labels outliers as noise.
            labels, estimator = cut_tree_model(
                choice, count_options.k, count_options.height, count_options.min_cluster_size
            )
            k = int(labels.max()) + 1
        else:
            labels, estimator = choice.labels_at(k), get_fitted_estimator(choice, k)
        matches_choice = k in choice.ks and np.array_equal(labels, choice.labels_at(k))
        if task.fit_weights is not task.weights:  # The cut numbered the clusters without outliers.
            order = np.argsort(-compute_cluster_sizes(labels, task.weights, k), stable=True)
            labels = np.append(np.argsort(order), NOISE).astype(labels.dtype)[labels]
        return ClusterFit(
            k,
            labels,
            estimator,
            None,
            task.fit_weights,
            tree=tree,
            matches_choice=matches_choice,
            warnings=_format_outlier_warnings(labels, task.weights),
        )

    @override
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Rebuild the tree on micro-clusters of all rows."""
        min_size = _compute_full_min_cluster_size(
            count_options, fit.estimator.min_cluster_size, sizes, full_table.sample_fraction
        )
        estimator = clone(fit.estimator).set_params(n_clusters=fit.k, min_cluster_size=min_size)
        leaves = estimator.fit(full_table.to_dataset(self.metric)).micro_clusters_
        dataset = ArrayDataset(leaves.centers, leaves.sizes, leaves.labels)
        return FullFit(None, compute_target_means(dataset, fit.k, full_table.overall_mean), leaves)


def _scale_min_cluster_size(count_options: ClusterCountOptions, sample_fraction: float) -> float:
    """Return the minimum cluster size for a sample of `sample_fraction` of the rows."""
    size = count_options.min_cluster_size * sample_fraction
    if count_options.k is not None:  # Only the cut of the full tree may reject a requested k.
        size -= _SAMPLING_MARGIN * math.sqrt(max(size * (1 - sample_fraction), 0))
    # A minimum that excludes a single outlier from the table must exclude it from the sample.
    return max(1, size, min(count_options.min_cluster_size, 2))


def _compute_full_min_cluster_size(
    count_options: ClusterCountOptions,
    sample_min_size: float,
    sample_sizes: ClusterSizes,
    sample_fraction: float,
) -> float:
    """Return the minimum cluster size for the tree of all rows."""
    # The minimum of the sample's fit may have been raised to exclude outliers.
    was_raised = sample_min_size > _scale_min_cluster_size(count_options, sample_fraction)
    min_size = sample_min_size / sample_fraction if was_raised else count_options.min_cluster_size
    if count_options.is_specified or sample_fraction == 1:
        return min_size
    # Outliers that are absent from the sample must not displace one of its clusters.
    return max(
        min_size, min(MIN_TESTABLE_SIZE, float(sample_sizes.sizes.min()) / 2) / sample_fraction
    )


def _format_outlier_warnings(labels: IntArray, weights: FloatArray | None) -> tuple[str, ...]:
    """Return a warning that suggests --min-cluster-size if outliers form clusters, else ()."""
    if outlier_clusters := find_stray_rows(labels, weights):
        return (
            f"{outlier_clusters} With --min-cluster-size {outlier_clusters.min_cluster_size} they "
            "count as noise, and the cut goes deeper.",
        )
    return ()
