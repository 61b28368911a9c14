"""Out-of-core hierarchical clustering: the exact tree of weighted k-means micro-clusters."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.distance.metrics import ANGULAR_METRICS, resolve_metric_name
from covey.hierarchy.tree.tree import Tree
from covey.kmeans.data import TooFewRowsError
from covey.kmeans.fit import KMeansFit, KMeansSettings, fit_kmeans
from covey.kmeans.predict import predict_labels
from covey.numerics.labels import NOISE
from covey.runtime.arrays import Array, FloatArray, IntArray

_POSITIONAL_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev")
# Micro-clusters need only be small, not optimal, and each iteration reads the table.
_SAMPLE_ROWS_PER_CLUSTER, _MAX_ITER = 20, 2


@dataclass(frozen=True, eq=False, repr=False)
class MicroClusters:
    """The weighted micro-clusters that are the leaves of an out-of-core tree.

    Attributes
    ----------
    centers : ndarray of shape (n_leaves, n_features)
        Under cosine or correlation, directions of unit length.
    sizes : ndarray of shape (n_leaves,)
        The summed weight of the rows that are nearest to each center.
    labels : ndarray of shape (n_leaves,)
        The cluster label of each micro-cluster.
    tree : Tree
        The exact tree of the micro-clusters.
    inertia : float
        The summed squared or cosine distance from rows to centers, which the heights exclude.
    """

    centers: FloatArray
    sizes: FloatArray
    labels: IntArray
    tree: Tree
    inertia: float
    metric: str

    def __repr__(self) -> str:
        return f"<{len(self.sizes):,} micro-clusters that stand for {self.sizes.sum():,.10g} rows>"

    def label(self, dataset: Dataset) -> Any:
        """Return the cluster of each row's micro-cluster, lazily if `dataset` is lazy."""
        fill_labels = partial(
            _fill_labels, self.centers, np.append(self.labels, NOISE), self.metric
        )
        return (
            _transform_for_metric(dataset, self.metric)
            .resize_blocks(self.centers.size // 16)
            .collect_outputs(fill_labels, np.intp)
        )


def validate_micro_cluster_metric(metric: Any, method: str) -> str:
    """Return the canonical name of `metric`. Raise ValueError if means cannot represent rows."""
    name = resolve_metric_name(metric)
    if method == "gini" or name not in _POSITIONAL_METRICS + ANGULAR_METRICS:
        description = "Gini splits" if method == "gini" else f"the metric {metric!r}"
        raise ValueError(
            "An out-of-core table is summarized by means, which are not meaningful for "
            f"{description}. Use one of {', '.join(_POSITIONAL_METRICS + ANGULAR_METRICS)}, or an "
            "in-memory sample."
        )
    return str(name)


def fit_micro_clusters(
    dataset: Dataset,
    metric: str,
    max_clusters: int,
    rng: np.random.Generator,
    column_names: Any = None,
) -> KMeansFit:
    """Fit `max_clusters` micro-clusters, or one per distinct row if there are fewer rows."""
    n_clusters, transformed = (
        min(max_clusters, dataset.n_rows),
        _transform_for_metric(dataset, metric),
    )
    while True:
        settings = KMeansSettings(
            n_clusters,
            refine=False,
            metric=_get_kmeans_metric(metric),
            max_iter=_MAX_ITER,
            tol=0.0,
            n_sampled=_SAMPLE_ROWS_PER_CLUSTER * n_clusters,
        )
        try:
            return fit_kmeans(transformed, settings, rng, column_names=column_names)
        except TooFewRowsError as error:
            if not 0 < error.n_distinct < n_clusters:
                raise
            n_clusters = error.n_distinct


def _get_kmeans_metric(metric: str) -> str:
    """Return "cosine" for the cosine and correlation metrics, and otherwise "euclidean"."""
    return "cosine" if metric in ANGULAR_METRICS else "euclidean"


def _transform_for_metric(dataset: Dataset, metric: str) -> Dataset:
    """Return `dataset` with each row centered if `metric` is "correlation", else unchanged."""
    return (
        dataset.map(_subtract_row_means, dtype=np.float64) if metric == "correlation" else dataset
    )


def _subtract_row_means(block: Block) -> Block:
    # Subtract the first column first, so that a constant row becomes exactly zero.
    values = block.values - block.values[:, :1].astype(np.float64)
    values -= values.mean(axis=1, keepdims=True)
    values.flags.writeable = False
    return block._replace(values=values)


def _fill_labels(
    centers: FloatArray, labels: IntArray, metric: str, block: Block, _: None, out: Array
) -> None:
    """Write to `out` the entry of `labels` for each row's nearest of `centers`."""
    dataset = ArrayDataset(block.values, start=block.start)
    out[:] = labels[predict_labels(dataset, centers, _get_kmeans_metric(metric))]
