"""The covariance of the probabilistic PCA model, and the varimax rotation."""

from dataclasses import dataclass

import numpy as np

from covey.decomposition.linear_map import get_largest_entry_signs, invert_positive
from covey.decomposition.pca.model import Projection
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.memory import require_memory

_MAX_VARIMAX_ITERATIONS = 1000


@dataclass(frozen=True)
class Rotation:
    """Rotated components, by descending variance. Their scores are whitened scores @ `matrix`."""

    columns: Array  # (n_columns,) names
    loadings: FloatArray  # (n_columns, n_components)
    matrix: FloatArray  # (n_components, n_components), orthogonal
    variances: FloatArray  # (n_components,)


def compute_model_covariance(projection: Projection, *, inverse: bool) -> FloatArray:
    """Return the probabilistic model's covariance or its pseudo-inverse, in the columns' units."""
    n_columns = len(projection.mean)
    description = f"The covariance of {n_columns:,} columns"
    require_memory(8 * 2 * n_columns**2, description, "Work with components_ instead.")
    variances, noise_variance = projection.variances, projection.noise_variance
    axes, scale = projection.components, projection.scale
    if inverse:
        variances, noise_variance, scale = (
            invert_positive(variances),
            noise_variance and 1 / noise_variance,
            1 / scale,
        )
    matrix = (axes.T * (variances - noise_variance)) @ axes
    matrix.flat[:: n_columns + 1] += noise_variance
    matrix *= scale
    matrix *= scale[:, None]
    return matrix


def compute_varimax_rotation(
    projection: Projection, column_names: Array, normalize: bool
) -> Rotation:
    """Rotate so that each column loads on few components (Kaiser, 1958).

    Each pair of axes is rotated by its optimal angle. The usual SVD iteration stalls when it
    starts at a stationary point, as it does for symmetric loadings.
    """
    loadings = projection.components.T * np.sqrt(projection.variances)
    n_columns, n_components = loadings.shape
    row_norms = np.linalg.norm(loadings, axis=1)
    weights = invert_positive(row_norms if normalize else np.full(n_columns, row_norms.max()))
    # Each row is one axis: its loadings, then its column of the rotation matrix.
    axes = np.hstack([loadings.T * weights, np.eye(n_components)])
    rounds = _build_round_robin_pairs(n_components)
    for _ in range(_MAX_VARIMAX_ITERATIONS):
        max_angle = 0.0
        for first, second in rounds:
            planes = axes[first] + 1j * axes[second]
            squares = planes[:, :n_columns] ** 2
            squares -= squares.mean(axis=1, keepdims=True)
            fourth_moments = np.mean(squares**2, axis=1)
            angles = np.angle(fourth_moments) / 4 * (np.abs(fourth_moments) > 1e-14)
            planes *= np.exp(-1j * angles)[:, None]
            axes[first], axes[second] = planes.real, planes.imag
            max_angle = max(max_angle, np.abs(angles).max(initial=0))
        if max_angle < 1e-9:
            break

    matrix = axes[:, n_columns:].T
    rotated = loadings @ matrix
    variances = (rotated**2).sum(axis=0)
    order = np.argsort(-variances, kind="stable")
    matrix = (matrix * get_largest_entry_signs(rotated.T))[:, order]
    return Rotation(column_names, loadings @ matrix, matrix, variances[order])


def _build_round_robin_pairs(count: int) -> list[tuple[IntArray, IntArray]]:
    """Split all pairs of `count` indices into rounds in which no index appears twice."""
    first = np.arange(count)
    partners = ((index_sum - first) % count for index_sum in range(count))
    return [(first[first < second], second[first < second]) for second in partners]
