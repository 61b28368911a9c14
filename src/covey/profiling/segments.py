"""Assigned rows of positive weight, sorted so that each cluster is a contiguous segment."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from covey.evaluation.labels import argsort_by_cluster
from covey.numerics.labels import NOISE
from covey.runtime.arrays import Array, FloatArray, IntArray


@dataclass(frozen=True)
class ClusterSegments:
    row_indices: IntArray
    lengths: IntArray  # (n_clusters,); 0 for a cluster with no weight
    weights: FloatArray | None  # in the order of `row_indices`

    @classmethod
    def from_codes(cls, codes: IntArray, n_clusters: int, weights: FloatArray | None) -> Self:
        """Sort the rows by `codes`, omitting noise and rows of zero weight."""
        if weights is not None:
            codes = np.where(weights > 0, codes, NOISE)
        row_indices, lengths = (
            argsort_by_cluster(codes),
            np.bincount(codes + 1, minlength=n_clusters + 1)[1:],
        )
        return cls(row_indices, lengths, None if weights is None else weights[row_indices])

    @cached_property
    def offsets(self) -> IntArray:
        """The start of each segment, followed by the total length."""
        return np.concatenate(([0], np.cumsum(self.lengths)))

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.offsets.tolist())]

    @cached_property
    def codes(self) -> IntArray:
        """The cluster of each row, in the order of `row_indices`."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @cached_property
    def sizes(self) -> FloatArray:
        """Each cluster's total weight, or its row count if there are no weights."""
        return (
            self.lengths.astype(np.float64)
            if self.weights is None
            else self.sum_by_cluster(self.weights)
        )

    @cached_property
    def _nonempty_starts(self) -> IntArray:
        return self.offsets[:-1][self.lengths > 0]  # reduceat mishandles an empty segment.

    def sum_by_cluster(self, values: Array) -> FloatArray:
        """Return each cluster's sum of `values`, which are in the order of `row_indices`."""
        sums = np.zeros(len(self.lengths))
        sums[self.lengths > 0] = np.add.reduceat(values, self._nonempty_starts, dtype=np.float64)
        return sums

    def find_lowest_rows(self, values: FloatArray, count: int) -> IntArray:
        """Return the (n_clusters, count) row indices with the lowest `values`, padded with -1.

        Ties go to the earliest row.
        """
        values, is_nonempty = values.astype(np.float64), self.lengths > 0
        lowest_rows = np.zeros((len(self.lengths), count), np.intp)
        for rank in range(count):
            minima = np.minimum.reduceat(values, self._nonempty_starts)
            minimum_indices = np.flatnonzero(values == minima.repeat(self.lengths[is_nonempty]))
            first_indices = minimum_indices[minimum_indices.searchsorted(self._nonempty_starts)]
            lowest_rows[is_nonempty, rank], values[first_indices] = (
                self.row_indices[first_indices],
                np.inf,
            )
        return np.where(np.arange(count) < self.lengths[:, None], lowest_rows, -1)
