"""Density clusters: the components of a spanning tree, cut at its significant gaps."""

from dataclasses import dataclass
from typing import ClassVar, Self, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from covey.analysis.methods.base import ClusteringMethod
from covey.analysis.methods.hdbscan import HDBSCANMethod
from covey.analysis.methods.numbering import renumber_by_size
from covey.analysis.model.prototype_fit import fit_prototypes, fit_prototypes_and_relabel
from covey.analysis.model.prototypes import PrototypePredictor
from covey.analysis.selection import messages
from covey.analysis.selection.family import CountVerdict, Family, SampleFit, TableFit
from covey.analysis.selection.gap_tree import GapTree, build_gap_tree
from covey.analysis.selection.points import draw_points
from covey.analysis.selection.sample import EncodedSample
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.evaluation.labels import renumber_clusters_by_size, restore_row_order
from covey.k_selection.thresholds import THRESHOLDS as K_THRESHOLDS
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_weights


class DensityClusters(ClusterMixin, BaseEstimator):
    """HDBSCAN's spanning tree, cut at its `n_clusters` - 1 most significant density gaps.

    `labels_` has no noise, and fewer clusters if the density has too few peaks.
    """

    _predictor: PrototypePredictor | None

    def __init__(
        self, n_clusters: int = 2, *, neighbor_count: int = 12, random_state: int = 0
    ) -> None:
        self.n_clusters = n_clusters
        self.neighbor_count = neighbor_count
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        values = np.asarray(X, np.float64)
        weights = validate_weights(sample_weight, len(values))
        points = draw_points(values, weights, self.random_state)
        labels: IntArray = np.zeros(len(values), np.intp)
        if len(points.coordinates) > 2 * self.neighbor_count:
            tree = build_gap_tree(points, self.neighbor_count)
            labels = tree.cut(min(self.n_clusters, tree.max_k))
        return self._set_fit_result(renumber_clusters_by_size(labels, weights), values, weights)

    def predict(self, X: ArrayLike) -> IntArray:
        """Return the cluster of each row's nearest prototype."""
        if self._predictor is None:  # Resamples never need one.
            self._predictor = fit_prototypes(self._values, self.labels_, self._weights)
        return self._predictor.predict_values(np.asarray(X, np.float64)).labels

    def _set_fit_result(
        self,
        labels: IntArray,
        values: FloatArray,
        weights: FloatArray | None,
        predictor: PrototypePredictor | None = None,
    ) -> Self:
        self.labels_, self._values, self._weights = labels, values, weights
        self._predictor = predictor
        return self


@dataclass(frozen=True, eq=False)
class DensityFamily(Family):
    method: ClassVar[ClusteringMethod] = HDBSCANMethod("hdbscan")
    plotted_criteria: ClassVar[tuple[str, ...]] = ("valley",)
    shape_note: ClassVar[str] = messages.DENSITY_SHAPE_NOTE

    tree: GapTree

    @classmethod
    def from_tree(
        cls, sample: EncodedSample, tree: GapTree, min_z: float, max_k: int | None, seed: int
    ) -> Self:
        """Recommend one cluster more than `tree` has significant gaps, up to `max_k`."""

        def count_clusters(shift: float) -> int:
            return min(tree.count_clusters(min_z + shift), max_k or tree.max_k)

        k = count_clusters(0)
        alternative_ks = sorted(set(map(count_clusters, K_THRESHOLDS.narrow_shifts)) - {k})
        reason = messages.format_gap_reason(k, tree.z)
        return cls(sample, CountVerdict(k, reason, tuple(alternative_ks)), seed, tree)

    @property
    def support(self) -> float:
        """The total evidence of the significant gaps, by which trees are ranked."""
        low, high = THRESHOLDS.gap_z_range
        return float(np.sum(np.minimum(self.tree.z[: self.verdict.k - 1], high) - low))

    @override
    def fit_sample(self, k: int) -> SampleFit | None:
        if k > self.tree.max_k:
            return None
        return SampleFit(self.tree.cut(k), float(self.tree.z[k - 2]) if k > 1 else None)

    @override
    def fit_table(self, k: int, X: FloatArray, weights: FloatArray | None) -> TableFit:
        """Keep the tree's labels if the sample has every row, or else label all by prototypes."""
        sample = self.sample
        labels = renumber_clusters_by_size(self.tree.cut(k), sample.weights)
        predictor, labels = fit_prototypes_and_relabel(sample.values, labels, sample.weights)

        def assign_rows(candidate: PrototypePredictor) -> IntArray:
            return candidate.predict_values(X).labels

        if len(labels) == len(X):
            labels = restore_row_order(labels, sample.row_indices)
        else:
            predictor, labels = renumber_by_size(
                predictor, assign_rows(predictor), weights, k, assign_rows
            )
        model = self.create_estimator(k)._set_fit_result(labels, X, weights, predictor)
        return TableFit(labels, predictor, model)

    @override
    def create_estimator(self, k: int) -> DensityClusters:
        return DensityClusters(k, neighbor_count=self.tree.neighbor_count, random_state=self.seed)
