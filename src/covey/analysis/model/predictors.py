"""The rules by which a model assigns rows to clusters."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self, cast

import numpy as np

from covey._text import format_percent
from covey.analysis.distant_values import impute_far_features
from covey.analysis.model.predictor_format import (
    MetricName,
    SavedCenters,
    SavedLatentClasses,
    SavedPredictor,
)
from covey.dataset.array import ArrayDataset
from covey.distance.metrics import ANGULAR_METRICS
from covey.evaluation.confidence import compute_center_confidence, compute_class_confidence
from covey.kmeans.predict import assign_to_centers
from covey.mixture.model import LatentClassModel
from covey.preprocessing.encoding import Encoding
from covey.preprocessing.mixed import encode_numeric_columns
from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.table.table import Table


class Prediction(NamedTuple):
    labels: IntArray
    confidence: FloatArray


class Predictor(Protocol):
    def predict(self, table: Table, encoding: Encoding, values: FloatArray) -> Prediction:
        """Assign each row of `table`. `values` is `table` transformed by `encoding`."""

    def reorder(self, order: IntArray) -> Self:
        """Return the predictor in which cluster `order[i]` has the number i."""

    def list_notes(self) -> list[str]:
        """Return the caveats to show with the predictions."""

    def serialize(self) -> SavedPredictor:
        """Return the `rule` of model.json."""


@dataclass(frozen=True, eq=False)
class NearestCenterPredictor:
    centers: FloatArray  # (n_clusters, n_features)
    metric: str = "euclidean"
    tree_agreement: float | None = None  # for a tree: the fraction of fitted rows labeled alike
    imputes_far_features: bool = False

    @classmethod
    def from_means(cls, means: FloatArray, metric: str, agreement: float | None = None) -> Self:
        """Approximate clusters that were fitted with `metric` by the nearest of their `means`."""
        if metric in ANGULAR_METRICS and (norms := np.hypot.reduce(means, 1)).all():
            return cls(means / norms[:, None], "cosine", agreement)
        return cls(means, "euclidean", agreement)

    def predict(self, table: Table, encoding: Encoding, values: FloatArray) -> Prediction:
        """Return each row's nearest center and confidence, after any imputation of `values`."""
        if self.imputes_far_features:
            values = impute_far_features(values, self.centers)
        dataset = ArrayDataset(impute_for_metric(self.metric, values))
        assignment = assign_to_centers(dataset, self.centers, self.metric)
        return Prediction(assignment.labels, compute_center_confidence(assignment))

    def reorder(self, order: IntArray) -> Self:
        return replace(self, centers=self.centers[order])

    def list_notes(self) -> list[str]:
        """Return a note on the agreement with the tree, if the centers approximate one."""
        if self.tree_agreement is None:
            return []
        return [
            "Rows go to the nearest cluster centre, which agrees with the tree on "
            f"{format_percent(self.tree_agreement)} of the fitted rows."
        ]

    def serialize(self) -> SavedCenters:
        return SavedCenters(
            metric=cast(MetricName, self.metric),
            positions=self.centers.tolist(),
            tree_agreement=self.tree_agreement,
            imputes_far_features=self.imputes_far_features,
        )


@dataclass(frozen=True, eq=False)
class LatentClassPredictor:
    mixture: LatentClassModel

    def predict(self, table: Table, encoding: Encoding, values: FloatArray) -> Prediction:
        """Return each row's most probable class and its posterior probability."""
        scores = self.mixture.score(encode_numeric_columns(table, encoding, values))
        return Prediction(
            scores.labels, compute_class_confidence(scores.probabilities, scores.labels)
        )

    def reorder(self, order: IntArray) -> Self:
        def reorder_parameters(parameters: dict[str, FloatArray]) -> dict[str, FloatArray]:
            return {name: per_class[order] for name, per_class in parameters.items()}

        mixture = replace(
            self.mixture,
            shares=self.mixture.shares[order],
            probabilities=reorder_parameters(self.mixture.probabilities),
            means=reorder_parameters(self.mixture.means),
            deviations=reorder_parameters(self.mixture.deviations),
        )
        return replace(self, mixture=mixture)

    def list_notes(self) -> list[str]:
        return []

    def serialize(self) -> SavedLatentClasses:
        mixture = self.mixture
        return SavedLatentClasses(
            shares=mixture.shares.tolist(),
            levels={
                column.name: column.levels for column in mixture.schema.columns if column.levels
            },
            probabilities={name: values.tolist() for name, values in mixture.probabilities.items()},
            means={name: values.tolist() for name, values in mixture.means.items()},
            deviations={name: values.tolist() for name, values in mixture.deviations.items()},
        )


def impute_for_metric(metric: str, values: FloatArray) -> FloatArray:
    """For an angular `metric`, replace missing values with 0, the center of an encoded column."""
    if metric not in ANGULAR_METRICS or not np.isnan(values).any():
        return values
    return as_read_only(np.nan_to_num(values))
