"""The predictor of clusters of any shape: the label of the nearest prototype."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from covey._text import format_percent
from covey.analysis.model.predictor_format import MetricName, SavedPrototypes
from covey.analysis.model.predictors import Prediction, impute_for_metric
from covey.dataset.array import ArrayDataset
from covey.evaluation.confidence import compute_center_confidence
from covey.kmeans.predict import CenterAssignment, assign_to_centers
from covey.numerics.labels import NOISE
from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.table import Table


@dataclass(frozen=True, eq=False)
class PrototypePredictor:
    prototypes: FloatArray  # (n_prototypes, n_features), each the mean of several rows
    labels: IntArray  # (n_prototypes,)
    metric: str  # "euclidean", or "cosine" if rows are first scaled to unit length
    agreement: float  # the fraction of the fitted rows' weight that receives its fitted label

    def predict(self, table: Table, encoding: Encoding, values: FloatArray) -> Prediction:
        return self.predict_values(values)

    def predict_values(self, values: FloatArray) -> Prediction:
        """Label the encoded rows. Distances omit missing values, and an empty row gets -1.

        The confidence is 1 - d1 / d2, for the nearest prototype and the nearest of another cluster.
        """
        dataset = ArrayDataset(convert_to_points(values, self.metric))
        labels, nearest, second = (
            np.full(len(values), NOISE, np.int32),
            *np.full((2, len(values)), np.inf),
        )
        for cluster in np.unique(self.labels):
            centers = self.prototypes[self.labels == cluster]
            distances = assign_to_centers(dataset, centers).nearest_distance
            labels[distances < nearest] = cluster
            second, nearest = (
                np.minimum(second, np.maximum(nearest, distances)),
                np.minimum(nearest, distances),
            )
        return Prediction(
            labels, compute_center_confidence(CenterAssignment(labels, nearest, second))
        )

    def reorder(self, order: IntArray) -> Self:
        return replace(self, labels=np.argsort(order)[self.labels])

    def list_notes(self) -> list[str]:
        """Return a note on the agreement with the fit."""
        return [
            f"Rows go to the nearest of {len(self.labels):,} typical points, which agrees with "
            f"the fitted groups on {format_percent(self.agreement)} of the fitted rows."
        ]

    def serialize(self) -> SavedPrototypes:
        return SavedPrototypes(
            metric=cast(MetricName, self.metric),
            positions=self.prototypes.tolist(),
            clusters=self.labels.tolist(),
            agreement=self.agreement,
        )


def decode_prototypes(
    saved: SavedPrototypes, positions: FloatArray, n_clusters: int
) -> PrototypePredictor:
    """Return the predictor of `saved`, given its validated `positions`, or raise ValueError."""
    if max(saved.clusters) >= n_clusters:
        raise ValueError(f"a prototype is in cluster {max(saved.clusters)}, which is not listed")
    return PrototypePredictor(positions, np.array(saved.clusters), saved.metric, saved.agreement)


def convert_to_points(values: FloatArray, metric: str) -> FloatArray:
    """Return `values`, or for "cosine" their rows at unit length. A zero row is then missing."""
    if metric != "cosine":
        return values
    values = impute_for_metric(metric, values)
    norms = np.hypot.reduce(values, axis=1, initial=0, keepdims=True)
    return np.asarray(values / np.where(norms > 0, norms, np.nan))
