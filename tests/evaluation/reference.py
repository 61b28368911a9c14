"""Naive reference implementations for the evaluation package."""

import numpy as np


def compute_reference_silhouettes(distance_matrix, labels):
    silhouette_values = np.full(len(labels), np.nan)
    clusters = set(labels.tolist()) - {-1}
    for row, label in enumerate(labels):
        if label == -1:
            continue
        other_members = [other for other in np.flatnonzero(labels == label) if other != row]
        if not other_members:
            silhouette_values[row] = 0
            continue
        a = distance_matrix[row, other_members].mean()
        b = min(distance_matrix[row, labels == other].mean() for other in clusters - {label})
        silhouette_values[row] = (b - a) / max(a, b) if max(a, b) else 0
    return silhouette_values
