"""The random choices of initialization: k-means++ seeds, and the classes of split-merge moves."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from covey.runtime.arrays import FloatArray, IntArray

# The distance from a split class's mean to its children's, in its own standard deviations.
MAX_SPLIT_OFFSET = 0.8


class SplitMergeMoves(NamedTuple):
    """Class indices, one per start. `source` merges into `target`, then takes half of `split`."""

    target: IntArray
    source: IntArray
    split: IntArray


def draw_seed_indices(
    points: FloatArray, weights: FloatArray, n_starts: int, n_classes: int, rng: np.random.Generator
) -> IntArray:
    """Return (n_starts, n_classes) indices into the centered `points`, drawn as in k-means++."""
    norms = np.einsum("ij,ij->i", points, points)
    seed_indices = np.empty((n_starts, n_classes), np.intp)
    min_distances = np.ones((n_starts, len(points)))
    for index in range(n_classes):
        seed_indices[:, index] = seeds = sample_indices(weights * min_distances, 1, rng)[:, 0]
        if index + 1 < n_classes:
            distances = np.abs(norms[seeds, None] + norms - 2 * points[seeds] @ points.T)
            min_distances = np.minimum(min_distances, distances) if index else distances
    return seed_indices


def draw_split_merge_moves(
    priors: FloatArray,
    points: FloatArray,
    entropies: FloatArray,
    n_starts: int,
    rng: np.random.Generator,
) -> SplitMergeMoves:
    """Draw moves that tend to merge classes with close `points`, and split one of high entropy.

    With many clusters, random starts seldom seed each exactly once. One move fixes one such error.
    """
    target, source = np.triu_indices(len(priors), k=1)
    merge_costs = pdist(points, "sqeuclidean") / (1 / priors[target] + 1 / priors[source])
    pairs = sample_indices(_compute_rank_weights(merge_costs)[None], n_starts, rng)[0]
    sampling_weights = np.tile(
        _compute_rank_weights(priors * (entropies.min() - entropies)), (n_starts, 1)
    )
    sampling_weights[np.arange(n_starts), source[pairs]] = 0
    split = sample_indices(sampling_weights, 1, rng)[:, 0]
    return SplitMergeMoves(target[pairs], source[pairs], split)


def _compute_rank_weights(costs: FloatArray) -> FloatArray:
    """Return sampling weights that decrease with the rank of `costs`."""
    return (1.0 + np.argsort(np.argsort(costs, kind="stable"))) ** -1.5


def sample_indices(
    sampling_weights: FloatArray, n_draws: int, rng: np.random.Generator
) -> IntArray:
    """Return (n_sets, n_draws) indices, drawn in proportion to each row of `sampling_weights`."""
    cumulative_weights = sampling_weights.cumsum(axis=1)
    thresholds = rng.random((len(sampling_weights), n_draws)) * cumulative_weights[:, -1:]
    return (cumulative_weights[:, None, :] >= thresholds[:, :, None]).argmax(axis=2)
