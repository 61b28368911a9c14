"""Per-row confidence of the cluster assignment, computed from the fitted model alone."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from covey.kmeans.predict import CenterAssignment, assign_to_centers
from covey.kmedoids.assignment import find_two_nearest
from covey.kmedoids.estimator import KMedoids
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_dataset


def confidence(model: Any, X: Any) -> FloatArray:
    """Return each row's confidence in [0, 1], independent of other rows. NaN if it is unassigned.

    For latent classes it is the posterior probability of the row's class. For k-means and k-medoids
    it is 1 - d1 / d2, for the distances to the two nearest centers: 0 on a boundary, 1 at a center.
    """
    check_is_fitted(model)
    if hasattr(model, "predict_proba"):
        return compute_class_confidence(model.predict_proba(X), model.predict(X))
    if isinstance(model, KMedoids):
        two_nearest = find_two_nearest(model._compute_distances(X))
        return compute_center_confidence(CenterAssignment(*two_nearest))
    if not hasattr(model, "cluster_centers_"):
        raise TypeError(
            f"model is a {type(model).__name__}, which has neither cluster_centers_ nor "
            "predict_proba. For hierarchical clusters, use covey.silhouette_samples."
        )
    dataset = validate_dataset(model, X, reset=False, accept_sparse=True)
    metric = getattr(model, "metric", "euclidean")
    return compute_center_confidence(assign_to_centers(dataset, model.cluster_centers_, metric))


def compute_center_confidence(assignment: CenterAssignment) -> FloatArray:
    """Return 1 - d1 / d2 for each row's two nearest centers, or 0 where d2 is 0."""
    _, nearest_distances, second_distances = assignment
    return 1 - np.divide(
        nearest_distances,
        second_distances,
        out=np.ones_like(nearest_distances),
        where=second_distances != 0,
    )


def compute_class_confidence(probabilities: FloatArray, labels: IntArray) -> FloatArray:
    """Return each row's highest class probability, or NaN where `labels` is noise."""
    return np.where(labels == NOISE, np.nan, probabilities.max(axis=1))
