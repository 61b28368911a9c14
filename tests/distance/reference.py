"""Reference distances with missing values, computed one pair at a time."""

import numpy as np
from scipy.spatial import distance

SCIPY_NAMES = {"manhattan": "cityblock"}
NATIVE_METRICS = (
    *("euclidean", "sqeuclidean", "manhattan", "chebyshev"),
    *("cosine", "correlation", "hamming", "jaccard"),
)


def compute_pair_distance(a, b, metric, weights):
    is_shared = ~np.isnan(a + b) & (weights > 0)
    a, b, w = a[is_shared], b[is_shared], weights[is_shared]
    if not is_shared.any():
        return np.nan
    if metric == "cosine" and not (a.any() and b.any()):
        return np.nan
    if metric == "correlation" and not (np.ptp(a) and np.ptp(b)):
        return np.nan
    value = getattr(distance, SCIPY_NAMES.get(metric, metric))(a, b, w=w)
    power = {"euclidean": 0.5, "sqeuclidean": 1, "manhattan": 1}.get(metric, 0)
    return value * (weights.sum() / w.sum()) ** power


def compute_cross_distances(A, B, metric, weights=None):
    weights = np.ones(A.shape[1]) if weights is None else weights
    return np.array([[compute_pair_distance(a, b, metric, weights) for b in B] for a in A])
