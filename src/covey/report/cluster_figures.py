"""Report figures for a clustering and its diagnostics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from covey._text import deduplicate_names
from covey.analysis.explore.clustering import ClusteringResult
from covey.analysis.explore.pipeline import ExploreResult
from covey.analysis.preprocess import PreprocessedTable
from covey.analysis.summary.summary import ClusteringSummary
from covey.analysis.tree import TreeResult
from covey.hierarchy.tree.tree import Tree
from covey.numerics.labels import NOISE
from covey.plot.cluster_flow import splits
from covey.plot.clustered import clustered_heatmap
from covey.plot.components import format_component_titles
from covey.plot.criteria import k_curves
from covey.plot.matrices import confusion
from covey.plot.profile import profiles
from covey.plot.scatter import clusters
from covey.plot.silhouette import silhouettes
from covey.plot.theme import MAX_NAMED_CLUSTERS, FigureSpec
from covey.plot.trees import dendrogram
from covey.profiling.profile import Profile
from covey.runtime.arrays import FloatArray, IntArray

_MAX_COLORED_CLUSTERS = 100


@dataclass(frozen=True)
class ClusterLegend:
    """Cluster names for all figures. Clusters after `_MAX_COLORED_CLUSTERS` are drawn as noise."""

    k: int
    names: dict[int, str]

    @classmethod
    def from_summary(cls, summary: ClusteringSummary) -> Self:
        """Name clusters "id: name", or by id alone above `MAX_NAMED_CLUSTERS`, and name noise."""
        names = {
            cluster_summary.cluster: f"{cluster_summary.cluster}: {cluster_summary.name}"
            if summary.k <= MAX_NAMED_CLUSTERS
            else str(cluster_summary.cluster)
            for cluster_summary in summary.clusters[:_MAX_COLORED_CLUSTERS]
        }
        noise_name = (
            "Smaller groups, or none" if summary.k > _MAX_COLORED_CLUSTERS else "In no group"
        )
        return cls(summary.k, names | {NOISE: noise_name})

    @property
    def has_all_clusters(self) -> bool:
        """Whether every cluster has its own color, so that none is drawn as noise."""
        return self.k <= _MAX_COLORED_CLUSTERS

    def to_display_labels(self, labels: IntArray) -> IntArray:
        """Return `labels` with NOISE for each cluster from `_MAX_COLORED_CLUSTERS` on."""
        return (
            labels
            if self.has_all_clusters
            else np.where(labels < _MAX_COLORED_CLUSTERS, labels, NOISE)
        )


def draw_cluster_scatter(exploration: ExploreResult, legend: ClusterLegend) -> FigureSpec:
    """Draw the rows in original units for up to two numeric columns, else on two components."""
    preprocessed, labels = (
        exploration.preprocessed,
        legend.to_display_labels(exploration.clustering.labels),
    )
    plot_options: dict[str, Any] = {
        "names": legend.names,
        "row_names": preprocessed.all_row_names,
        "sample_weight": preprocessed.weights,
    }
    features = preprocessed.encoding.features
    is_linear_encoding = all(
        feature.level is None and feature.log_shift is None for feature in features
    )
    is_all_numeric = all(
        preprocessed.table.column_values[name].is_number for name in preprocessed.used_columns
    )
    if (
        len(features) <= 2
        and is_linear_encoding
        and is_all_numeric
        and not np.isnan(preprocessed.values).any(axis=1).all()  # Scores impute a missing value.
    ):
        if not preprocessed.clipped:
            return clusters(
                preprocessed.table, labels, columns=preprocessed.used_columns, **plot_options
            )
        # Without clipping, one outlier would compress the range of all other values.
        clipped_values = preprocessed.values * [feature.scale for feature in features] + [
            feature.center for feature in features
        ]
        titles = [
            name + ", far values pulled in" * (name in preprocessed.clipped)
            for name in preprocessed.used_columns
        ]
        return clusters(clipped_values, labels, axis_names=titles, **plot_options)
    axis_names = []
    for title, loadings in zip(
        format_component_titles(exploration.pca)[:2], exploration.pca.loadings_.T, strict=False
    ):
        dominant_feature = np.nan_to_num(np.abs(loadings)).argmax()
        verb = "rises" if loadings[dominant_feature] > 0 else "falls"
        axis_names.append(f"{title}: {verb} with {preprocessed.encoding.names[dominant_feature]}")
    return clusters(
        exploration.scores, labels, axis_names=axis_names, equal_axes=True, **plot_options
    )


def draw_cluster_tree(
    full_tree: Tree,
    labels: IntArray,
    leaf_names: pl.Series | Sequence[str],
    legend: ClusterLegend,
    *,
    is_cut: bool,
    leaf_word: str = "row",
) -> FigureSpec:
    """Draw the dendrogram of `full_tree`. `is_cut` means that `labels` is a cut of that tree."""
    return dendrogram(
        full_tree,
        n_clusters=legend.k
        if is_cut and legend.has_all_clusters and labels.min() != NOISE
        else None,
        labels=legend.to_display_labels(labels),
        names=legend.names,
        row_names=leaf_names,
        leaf_word=leaf_word,
    )


def draw_tree_heatmap(result: TreeResult, labels: IntArray, legend: ClusterLegend) -> FigureSpec:
    """Draw the features, or else the precomputed distances, in the leaf order of the tree."""
    plot_options: dict[str, Any] = {
        "labels": legend.to_display_labels(labels),
        "names": legend.names,
        "row_names": result.leaf_names,
    }
    if (preprocessed := result.preprocessed) is not None:
        values = _to_dataframe(
            preprocessed.values[result.leaf_row_indices], preprocessed.encoding.names
        )
        return clustered_heatmap(values, result.tree, **plot_options)
    assert result.distances is not None
    distance_frame = _to_dataframe(result.distances, result.leaf_names)
    return clustered_heatmap(
        distance_frame, result.tree, column_tree=result.tree, standardize=False, **plot_options
    )


def _to_dataframe(values: FloatArray, column_names: Sequence[str]) -> pl.DataFrame:
    """Return the matrix `values` as a frame, with `column_names` made unique."""
    return pl.DataFrame(dict(zip(deduplicate_names(column_names), values.T, strict=True)))


def draw_diagnostics(
    preprocessed: PreprocessedTable | None,
    clustering: ClusteringResult,
    profile: Profile | None,
    legend: ClusterLegend,
) -> dict[str, FigureSpec]:
    """Draw the diagnostic figures that apply to `clustering`, keyed by their template names."""
    figures, k, choice = {}, clustering.k, clustering.choice
    if len(choice.ks) > 1:
        requested_criteria = clustering.method.plotted_criteria
        criteria = [name for name in requested_criteria if choice.scores[name].is_finite().any()]
        figures["criteria"] = k_curves(choice, criteria=criteria, chosen=k)
    if len(clustering.labels_by_k) > 1 and legend.has_all_clusters:
        figures["splits"] = splits(
            clustering.labels_by_k,
            chosen=k,
            names=legend.names,
            sample_weight=clustering.task.weights,
        )
    if clustering.silhouettes is not None and legend.has_all_clusters:
        labels, silhouette_values, weights = clustering.silhouettes
        short_names = [
            f"Group {cluster}" for cluster in range(k)
        ]  # Full names do not fit on ticks.
        figures["silhouettes"] = silhouettes(
            silhouette_values, labels, names=short_names, sample_weight=weights
        )
    if profile is not None and k > 1 and legend.has_all_clusters:
        figures["profiles"] = profiles(profile, names=legend.names)
    if preprocessed is not None and (classes := preprocessed.known_classes) is not None:
        figures["agreement"] = confusion(
            classes.codes,
            legend.to_display_labels(clustering.labels),
            names={NOISE: legend.names[NOISE]},
            actual_names=classes.labels.tolist(),
            sample_weight=preprocessed.weights,
            axis_names=(str(preprocessed.label), "Group"),
        )
    return figures
