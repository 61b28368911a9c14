"""Prototypes for any labeling: the means of branches of a Ward tree of each cluster.

Each cluster starts as one branch. Branches are split only where rows lie near another cluster's
prototype, so compact clusters need few prototypes and intertwined ones get many.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey.analysis.model.prototypes import PrototypePredictor, convert_to_points
from covey.dataset.array import ArrayDataset
from covey.distance.metrics import ANGULAR_METRICS
from covey.evaluation.cluster_means import compute_cluster_means
from covey.evaluation.labels import renumber_clusters_by_size
from covey.hierarchy.linkage import linkage
from covey.hierarchy.tree.layout import TreeLayout, compute_tree_layout
from covey.kmeans.predict import predict_labels
from covey.numerics.labels import NOISE
from covey.runtime.arrays import BoolArray, FloatArray, IntArray

MIN_ROWS_PER_PROTOTYPE = 3  # A model file must not disclose a row.
MAX_PROTOTYPES = 1000
_MAX_SAMPLE_ROWS, _MIN_CLUSTER_SAMPLE_ROWS = 10_000, 200
_MIN_CONFIDENCE = 0.4  # A margin on the fitted rows, so that new rows are labeled alike.
_MAX_ROUNDS = 40
_MIN_COMPLETE_FRACTION = 0.25  # With fewer complete rows, the others must shape the prototypes.


class _Branch(NamedTuple):
    cluster: int
    row_indices: IntArray  # of all the cluster's sampled rows
    layout: TreeLayout  # of their tree
    node: int

    @property
    def members(self) -> IntArray:
        start = self.layout.starts[self.node]
        return self.row_indices[self.layout.order[start : start + self.layout.counts[self.node]]]

    def split(self) -> list[_Branch]:
        """Return the two highest large enough branches below this one, or else only this one."""
        n_rows, nodes = len(self.row_indices), [self.node]
        while len(nodes) == 1 and nodes[0] >= n_rows:
            children = self.layout.children[nodes[0] - n_rows]
            nodes = children[self.layout.counts[children] >= MIN_ROWS_PER_PROTOTYPE].tolist()
        return [self._replace(node=node) for node in nodes] if len(nodes) == 2 else [self]


def fit_prototypes(
    values: FloatArray, labels: IntArray, weights: FloatArray | None, metric: str = "euclidean"
) -> PrototypePredictor:
    """Return a predictor that approximates `labels` of the encoded rows `values`.

    Rows labeled -1 and rows of weight zero are ignored. A cluster of one row gets no prototype,
    unless no cluster has more. An angular `metric` compares directions, and any other is
    approximated by the Euclidean distance.
    """
    metric = "cosine" if metric in ANGULAR_METRICS else "euclidean"
    is_fitted = _find_fitted_rows(labels, weights)
    if not is_fitted.any():
        raise ValueError("Prototypes need a labeled row of positive weight, but there is none.")
    row_indices = _sample_rows(np.where(is_fitted, labels, NOISE))
    predictor = _refine_prototypes(values[row_indices], labels[row_indices], metric)
    return _record_agreement(predictor, predictor.predict_values(values).labels, labels, weights)


def fit_prototypes_and_relabel(
    values: FloatArray, labels: IntArray, weights: FloatArray | None
) -> tuple[PrototypePredictor, IntArray]:
    """Fit Euclidean prototypes to the complete rows, and label the incomplete rows by them.

    A row that lacks a coordinate can suit several clusters, so the fit and the saved model must
    use one rule. If any row is relabeled, the clusters are renumbered by descending size.
    """
    is_fitted, is_complete = _find_fitted_rows(labels, weights), ~np.isnan(values).any(axis=1)
    complete_counts = np.bincount(labels[is_fitted & is_complete], minlength=labels.max() + 2)
    is_relabeled = ~is_complete & (complete_counts[labels] >= MIN_ROWS_PER_PROTOTYPE)
    if not is_relabeled.any() or is_complete[is_fitted].mean() < _MIN_COMPLETE_FRACTION:
        return fit_prototypes(values, labels, weights), labels
    predictor = fit_prototypes(values, np.where(is_relabeled, NOISE, labels), weights)
    predicted = predictor.predict_values(values).labels
    labels = np.where(is_relabeled, predicted, labels)
    predictor = _record_agreement(predictor, predicted, labels, weights)
    renumbered, new_numbers = (
        renumber_clusters_by_size(labels, weights),
        np.zeros_like(complete_counts),
    )
    new_numbers[labels] = renumbered
    return replace(predictor, labels=new_numbers[predictor.labels]), renumbered


def _find_fitted_rows(labels: IntArray, weights: FloatArray | None) -> BoolArray:
    return np.asarray(labels != NOISE if weights is None else (labels != NOISE) & (weights > 0))


def _record_agreement(
    predictor: PrototypePredictor, predicted: IntArray, labels: IntArray, weights: FloatArray | None
) -> PrototypePredictor:
    """Return `predictor` with the fraction of the fitted weight where `predicted` is `labels`."""
    is_fitted = _find_fitted_rows(labels, weights)
    agrees = (predicted == labels)[is_fitted]
    agreement = np.average(agrees, weights=None if weights is None else weights[is_fitted])
    return replace(predictor, agreement=min(1.0, float(agreement)))


def _sample_rows(labels: IntArray) -> IntArray:
    """Return about _MAX_SAMPLE_ROWS labeled rows, with a minimum number from each cluster."""
    rng, counts = np.random.default_rng(0), np.bincount(labels + 1)[1:]
    quotas = np.maximum(counts * _MAX_SAMPLE_ROWS // counts.sum(), _MIN_CLUSTER_SAMPLE_ROWS)
    samples = [
        rng.permutation(np.flatnonzero(labels == cluster))[:quota]
        for cluster, quota in enumerate(quotas)
    ]
    return np.sort(np.concatenate(samples))


def _refine_prototypes(values: FloatArray, labels: IntArray, metric: str) -> PrototypePredictor:
    """Split branches until the rows have _MIN_CONFIDENCE, or a limit is reached."""
    points = convert_to_points(values, metric)
    points = np.where(np.isnan(points), compute_cluster_means(points, labels, None)[labels], points)
    branches = [
        _Branch(cluster, rows, _build_layout(points[rows]), 2 * len(rows) - 2)
        for cluster in np.unique(labels).tolist()
        if len(rows := np.flatnonzero(labels == cluster)) > 1
    ]
    if not branches:
        return PrototypePredictor(points.mean(axis=0)[None], labels[:1], metric, np.nan)
    # A mean of imputed values lies off a curved cluster, so such rows must not drive the splits.
    is_complete = ~np.isnan(values).any(axis=1)
    checked_rows = np.flatnonzero(is_complete | (is_complete.mean() < _MIN_COMPLETE_FRACTION))
    for _ in range(_MAX_ROUNDS):
        # The means are unweighted, since one heavy row would otherwise dominate its prototype.
        predictor = PrototypePredictor(
            np.array([points[branch.members].mean(axis=0) for branch in branches]),
            np.array([branch.cluster for branch in branches]),
            metric,
            np.nan,
        )
        error_counts = _count_errors(predictor, branches, values, labels, checked_rows)
        n_branches = len(branches)
        for index in np.argsort(-error_counts, stable=True)[: np.count_nonzero(error_counts)]:
            if len(branches) < MAX_PROTOTYPES:
                branches[index], *others = branches[index].split()
                branches += others
        if len(branches) == n_branches:
            break
    return predictor


def _build_layout(points: FloatArray) -> TreeLayout:
    """Return the layout of the Ward tree of `points`."""
    # A square array could be taken for a matrix of distances.
    padded = np.pad(points, ((0, 0), (0, int(len(points) == points.shape[1]))))
    return compute_tree_layout(linkage(padded, "ward"))


def _count_errors(
    predictor: PrototypePredictor,
    branches: list[_Branch],
    values: FloatArray,
    labels: IntArray,
    row_indices: IntArray,
) -> IntArray:
    """Count, for each branch, the ambiguous rows of `row_indices` that it contains or attracts."""
    predicted, confidence = predictor.predict_values(values[row_indices])
    is_ambiguous = np.zeros(len(labels), bool)
    is_ambiguous[row_indices] = (predicted != labels[row_indices]) | (confidence < _MIN_CONFIDENCE)
    counts = np.array([np.count_nonzero(is_ambiguous[branch.members]) for branch in branches])
    if is_ambiguous.any():
        dataset = ArrayDataset(convert_to_points(values[is_ambiguous], predictor.metric))
        nearest = predict_labels(dataset, predictor.prototypes)
        counts += np.bincount(nearest + 1, minlength=len(branches) + 1)[1:]
    return counts
