"""Naive k-medoids computations on a square matrix of distances."""

import numpy as np


def compute_loss(matrix, medoids, weights=None):
    nearest = matrix[:, medoids].min(axis=1)
    return nearest.sum() if weights is None else weights @ nearest


def compute_swap_losses(matrix, medoids, weights=None):
    """Return the (k, n_rows) losses after replacing each medoid with each row."""
    weights = np.ones(len(matrix)) if weights is None else weights
    losses = []
    for index in range(len(medoids)):
        remaining = matrix[:, np.delete(medoids, index)].min(axis=1, initial=np.inf)
        losses.append(weights @ np.minimum(matrix, remaining[:, None]))
    return np.array(losses)


def assert_no_swap_improves(matrix, medoids, weights=None):
    losses = compute_swap_losses(matrix, medoids, weights)
    if weights is not None:
        losses = losses[:, weights > 0]
    assert losses.min() >= compute_loss(matrix, medoids, weights) * (1 - 1e-9)
