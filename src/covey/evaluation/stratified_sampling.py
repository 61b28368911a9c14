"""Sampling stratified by cluster, so that even the smallest cluster is represented."""

from typing import NamedTuple

import numpy as np

from covey.evaluation.labels import argsort_by_cluster, compute_cluster_sizes
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

N_FOLDS = 10
_EQUAL_ALLOCATION_FRACTION = 0.1


class StratifiedSample(NamedTuple):
    row_indices: IntArray
    sampling_weights: FloatArray  # inverse inclusion probabilities
    folds: IntArray  # below N_FOLDS; N_FOLDS for the rows of a cluster that is included in full


class StratifiedSampler:
    """Samples without replacement from the assigned rows of positive weight."""

    def __init__(self, codes: IntArray, weights: FloatArray | None) -> None:
        if weights is not None:
            codes = np.where(weights > 0, codes, NOISE)
        self._row_indices = argsort_by_cluster(codes)
        self._counts = compute_cluster_sizes(codes, None).astype(np.intp)
        self._sizes = self._counts if weights is None else compute_cluster_sizes(codes, weights)

    def draw_sample(self, size: int, rng: np.random.Generator) -> StratifiedSample:
        """Draw about `size` rows: 10% equally among the clusters, the rest by cluster weight."""
        counts, sizes = self._counts, self._sizes
        fractions = (
            _EQUAL_ALLOCATION_FRACTION / np.count_nonzero(counts)
            + (1 - _EQUAL_ALLOCATION_FRACTION) * sizes / sizes.sum()
        )
        rows_per_fold = np.maximum(np.rint(size * fractions / N_FOLDS), 1).astype(np.intp)
        sample_sizes, starts = (
            np.minimum(N_FOLDS * rows_per_fold, counts),
            np.cumsum(counts) - counts,
        )
        indices = [
            start + rng.choice(count, sample_size, replace=False)
            for start, count, sample_size in zip(starts, counts, sample_sizes, strict=True)
        ]
        is_subsampled = (sample_sizes < counts).repeat(sample_sizes)
        folds = np.where(is_subsampled, np.arange(len(is_subsampled)) % N_FOLDS, N_FOLDS)
        sampling_weights = (counts / np.maximum(sample_sizes, 1)).repeat(sample_sizes)
        return StratifiedSample(self._row_indices[np.concatenate(indices)], sampling_weights, folds)
