"""The figures and template context of each command's report."""

from functools import partial

from covey.analysis.explore.pipeline import ExploreResult
from covey.analysis.pca.matrix import MatrixReductionResult
from covey.analysis.pca.pipeline import ReductionResult
from covey.analysis.summary.summary import ClusteringSummary, ReductionSummary
from covey.analysis.summary.traits import format_typical_value, rank_discriminative_columns
from covey.analysis.tree import TreeResult
from covey.report import cluster_figures, table_figures
from covey.report.cluster_figures import ClusterLegend
from covey.report.rendering import render_page


def render_exploration_page(exploration: ExploreResult, summary: ClusteringSummary) -> str:
    """Return the HTML report of `covey explore`."""
    preprocessed, clustering_result, legend = (
        exploration.preprocessed,
        exploration.clustering,
        ClusterLegend.from_summary(summary),
    )
    is_hierarchical = clustering_result.method.builds_tree
    figures = {
        "map": cluster_figures.draw_cluster_scatter(exploration, legend),
        "tree": cluster_figures.draw_cluster_tree(
            exploration.tree,
            exploration.leaf_labels,
            exploration.leaf_names,
            legend,
            is_cut=is_hierarchical,
            leaf_word="micro-cluster" if is_hierarchical and preprocessed.sampling_note else "row",
        ),
        **cluster_figures.draw_diagnostics(
            preprocessed, clustering_result, exploration.profile, legend
        ),
        **table_figures.draw_component_figures(preprocessed, exploration.pca),
        **table_figures.draw_column_figures(
            preprocessed,
            legend.to_display_labels(clustering_result.labels),
            legend.names,
            rank_discriminative_columns(exploration.profile) or preprocessed.used_columns,
        ),
    }
    is_projected = len(preprocessed.encoding.features) > 2
    return render_page(
        "explore.html",
        figures,
        summary=summary,
        exploration=exploration,
        clustering=clustering_result,
        is_weighted=preprocessed.weights is not None,
        row_label=preprocessed.id_column or "row",
        tree_title=exploration.tree_method.title,
        map_variance_ratio=exploration.pca.explained_variance_ratio_[:2].sum()
        if is_projected
        else None,
        format_typical_value=partial(format_typical_value, exploration.profile),
    )


def render_tree_page(result: TreeResult, summary: ClusteringSummary) -> str:
    """Return the HTML report of `covey tree`."""
    preprocessed, clustering_result, legend = (
        result.preprocessed,
        result.clustering,
        ClusterLegend.from_summary(summary),
    )
    labels = clustering_result.labels[result.leaf_row_indices]
    figures = {
        "tree": cluster_figures.draw_cluster_tree(
            result.tree, labels, result.leaf_names, legend, is_cut=True
        ),
        "heatmap": cluster_figures.draw_tree_heatmap(result, labels, legend),
        **cluster_figures.draw_diagnostics(preprocessed, clustering_result, result.profile, legend),
    }
    return render_page(
        "tree.html",
        figures,
        summary=summary,
        result=result,
        clustering=clustering_result,
        is_weighted=preprocessed is not None and preprocessed.weights is not None,
        row_label=(preprocessed and preprocessed.id_column) or "row",
        tree_title=clustering_result.method.title,
    )


def render_reduction_page(
    reduction: ReductionResult | MatrixReductionResult, summary: ReductionSummary
) -> str:
    """Return the HTML report of `covey pca`."""
    if isinstance(reduction, MatrixReductionResult):
        figures = table_figures.draw_matrix_figures(reduction)
        return render_page("pca.html", figures, summary=summary, reduction=reduction)
    preprocessed, pca, supervised = reduction.preprocessed, reduction.pca, reduction.supervised
    labels, names = None, None
    if supervised is not None:
        labels, names = supervised.classes.codes, supervised.classes.labels.tolist()
    figures = {
        **table_figures.draw_biplot_figure(preprocessed, pca, labels, names),
        **table_figures.draw_component_figures(preprocessed, pca),
        **table_figures.draw_supplementary_figures(reduction),
        **(
            {}
            if supervised is None
            else table_figures.draw_classifier_figures(preprocessed, supervised)
        ),
        **table_figures.draw_column_figures(preprocessed, labels, names, preprocessed.used_columns),
    }
    return render_page(
        "pca.html",
        figures,
        summary=summary,
        reduction=reduction,
        is_weighted=preprocessed.weights is not None,
    )
