"""Results as Plotly figures. Each function returns a figure, and never shows it."""

from covey.plot import (
    cluster_flow,
    clustered,
    components,
    criteria,
    distributions,
    matrices,
    pair_grid,
    profile,
    scatter,
    silhouette,
    trees,
)
from covey.plot.colors import cluster_color
from covey.plot.figures import wrap_as_figure

biplot = wrap_as_figure(components.biplot)
clustered_heatmap = wrap_as_figure(clustered.clustered_heatmap)
clusters = wrap_as_figure(scatter.clusters)
confusion = wrap_as_figure(matrices.confusion)
correlations = wrap_as_figure(matrices.correlations)
covariances = wrap_as_figure(matrices.covariances)
decision_regions = wrap_as_figure(scatter.decision_regions)
dendrogram = wrap_as_figure(trees.dendrogram)
explained_variance = wrap_as_figure(components.explained_variance)
histograms = wrap_as_figure(distributions.histograms)
k_curves = wrap_as_figure(criteria.k_curves)
loadings = wrap_as_figure(components.loadings)
missing_cells = wrap_as_figure(distributions.missing_cells)
pairs = wrap_as_figure(pair_grid.pairs)
pca_beside_lda = wrap_as_figure(components.pca_beside_lda)
profiles = wrap_as_figure(profile.profiles)
scores = wrap_as_figure(components.scores)
silhouettes = wrap_as_figure(silhouette.silhouettes)
splits = wrap_as_figure(cluster_flow.splits)

__all__ = [
    "biplot",
    "cluster_color",
    "clustered_heatmap",
    "clusters",
    "confusion",
    "correlations",
    "covariances",
    "decision_regions",
    "dendrogram",
    "explained_variance",
    "histograms",
    "k_curves",
    "loadings",
    "missing_cells",
    "pairs",
    "pca_beside_lda",
    "profiles",
    "scores",
    "silhouettes",
    "splits",
]
