"""covey finds the structure in a table.

Names are imported lazily, so that `import covey` loads neither scikit-learn nor Numba.
"""

lazy import covey.plot as plot
lazy from covey.analysis.compare import compare
lazy from covey.api import Analysis, explore, load
lazy from covey.decomposition.lda.estimator import LinearDiscriminantAnalysis
lazy from covey.decomposition.pca.estimator import PCA
lazy from covey.distance.pairwise import distances
lazy from covey.evaluation.confidence import confidence
lazy from covey.evaluation.silhouette import silhouette_samples, silhouette_score
lazy from covey.evaluation.stability import stability
lazy from covey.hierarchy.density.estimator import HDBSCAN
lazy from covey.hierarchy.estimators import AgglomerativeClustering, DivisiveClustering
lazy from covey.hierarchy.linkage import linkage
lazy from covey.hierarchy.tree.tree import Tree
lazy from covey.k_selection.choose_k import choose_k
lazy from covey.kmeans.estimator import KMeans
lazy from covey.kmedoids.estimator import KMedoids
lazy from covey.mixture.estimator import LatentClasses
lazy from covey.mixture.gaussian.estimator import GaussianMixture
lazy from covey.preprocessing.estimator import TableEncoder
lazy from covey.profiling.profile import profile
lazy from covey.table.reading import read_table

__version__ = "0.1.0"

__all__ = [
    "HDBSCAN",
    "PCA",
    "AgglomerativeClustering",
    "Analysis",
    "DivisiveClustering",
    "GaussianMixture",
    "KMeans",
    "KMedoids",
    "LatentClasses",
    "LinearDiscriminantAnalysis",
    "TableEncoder",
    "Tree",
    "choose_k",
    "compare",
    "confidence",
    "distances",
    "explore",
    "linkage",
    "load",
    "plot",
    "profile",
    "read_table",
    "silhouette_samples",
    "silhouette_score",
    "stability",
]  # fmt: skip


def __dir__() -> list[str]:
    return sorted(__all__)
