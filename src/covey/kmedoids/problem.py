"""The weighted, distinct rows on which medoids are searched, and samples of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covey.distance.base import DistanceProvider
from covey.distance.providers import NativeDistanceProvider
from covey.kmedoids.assignment import assign_rows, compute_cross_distances
from covey.kmedoids.candidates import find_candidate_rows
from covey.kmedoids.kernels import BATCH_WIDTH
from covey.kmedoids.lower_bounds import Float32Rows, convert_to_float32
from covey.numerics.canonical_order import find_canonical_order
from covey.numerics.unique import find_unique_rows
from covey.runtime.arrays import BoolArray, FloatArray, IntArray, allocate_aligned
from covey.runtime.memory import require_memory

_PILOT_ROW_COUNT = 16


@dataclass(frozen=True, eq=False)
class MedoidProblem:
    distances: DistanceProvider
    row_indices: IntArray  # of each row, in the table
    weights: FloatArray  # positive
    is_candidate: BoolArray
    # Replaces NaN, so that leaving a row without a comparable medoid is costly. None if no NaN.
    undefined_distance: float | None

    @property
    def n_rows(self) -> int:
        return len(self.row_indices)

    @cached_property
    def candidates(self) -> IntArray:
        return np.flatnonzero(self.is_candidate)

    @cached_property
    def all_batches(self) -> FloatArray:
        """The distances to all candidates, of shape (n_batches, n_rows, BATCH_WIDTH)."""
        return self.compute_batches(split_into_batches(self.candidates))

    @cached_property
    def float32_rows(self) -> Float32Rows | None:
        return convert_to_float32(self.distances)

    def take(self, indices: IntArray, weights: FloatArray) -> Self:
        """Return the problem of the rows at `indices`, which get `weights`."""
        return replace(
            self,
            distances=self.distances.take(indices),
            row_indices=self.row_indices[indices],
            weights=weights,
            is_candidate=self.is_candidate[indices],
        )

    def fill_distances(
        self, rows: slice, others: DistanceProvider, start: int, out: FloatArray
    ) -> None:
        """Fill `out` with the distances from `rows` to the rows of `others` from index `start`."""
        stop = start + out.shape[1]
        self.distances.fill_distances(rows.start, rows.stop, start, stop, out, others)
        if self.undefined_distance is not None:
            np.copyto(out, self.undefined_distance, where=np.isnan(out))

    def compute_distances(self, indices: IntArray) -> FloatArray:
        """Return the (n_rows, len(indices)) distances to the rows at `indices`."""
        self._require_columns(len(indices))
        out = np.empty((self.n_rows, len(indices)))
        self.fill_distances(slice(0, self.n_rows), self.distances.take(indices), 0, out)
        return out

    def compute_batches(self, candidates: IntArray) -> FloatArray:
        """Return the distances to `candidates`, an array from `split_into_batches`."""
        self._require_columns(candidates.size)
        batches = allocate_aligned(len(candidates), self.n_rows, BATCH_WIDTH)
        rows, others = slice(0, self.n_rows), self.distances.take(candidates.ravel())
        self.distances.map_tasks(
            lambda index: self.fill_distances(rows, others, index * BATCH_WIDTH, batches[index]),
            range(len(batches)),
        )
        return batches

    def _require_columns(self, column_count: int) -> None:
        require_memory(
            8 * self.n_rows * column_count,
            f"A matrix of distances from {self.n_rows:,} rows to {column_count:,} rows",
            "Decrease n_clusters or max_samples.",
        )


def split_into_batches(candidates: IntArray) -> IntArray:
    """Return `candidates` with shape (n_batches, BATCH_WIDTH), repeated to fill the last batch."""
    return np.resize(candidates, (-(-len(candidates) // BATCH_WIDTH), BATCH_WIDTH))


def find_distinct_rows(
    distances: DistanceProvider, weights: FloatArray | None
) -> tuple[IntArray, FloatArray]:
    """Return the first index and total weight of each distinct row that can be clustered."""
    values = distances.values
    row_indices: IntArray = np.arange(distances.n_rows)
    weights = np.ones(distances.n_rows) if weights is None else weights
    if values is not None and (unique := find_unique_rows(values)).first_indices.size < len(values):
        # A medoid must be a row of positive weight, even if an equal row precedes it.
        positive_indices = np.flatnonzero(weights)[::-1]
        row_indices = unique.first_indices
        row_indices[unique.inverse[positive_indices]] = positive_indices
        weights = unique.sum_weights(weights)
    is_used = weights > 0
    if values is not None and distances.has_missing:
        is_used &= ~np.isnan(values).all(axis=1)[row_indices]
    if not is_used.any():
        raise ValueError("No row of X can be clustered: all values are missing.")
    return row_indices[is_used], weights[is_used]


def draw_sample(
    distances: DistanceProvider,
    row_indices: IntArray,
    weights: FloatArray,
    sample_size: int,
    rng: np.random.Generator,
) -> tuple[IntArray, FloatArray]:
    """Return `sample_size` ascending indices into `row_indices`, and their sampling weights.

    Priority sampling (Duffield, Lund and Thorup 2007) keeps weighted sums unbiased. Rows far from a
    few pilot rows are favored, so that a small, distant cluster is not missed.
    """
    fractions = weights / weights.sum()
    pilots = row_indices[rng.choice(len(weights), _PILOT_ROW_COUNT, p=fractions)]
    losses = weights * np.nan_to_num(assign_rows(distances, pilots).distances[row_indices])
    importance = np.maximum(fractions + losses / (losses.sum() or 1), np.finfo(float).tiny)
    priorities = importance / (1 - rng.random(len(weights)))
    order = np.argpartition(-priorities, sample_size)
    indices, threshold = np.sort(order[:sample_size]), priorities[order[sample_size]]
    return indices, weights[indices] * np.maximum(1, threshold / importance[indices])


def create_problem(
    distances: DistanceProvider, row_indices: IntArray, weights: FloatArray
) -> MedoidProblem:
    """Return the problem of the distinct rows at `row_indices`, sorted by a hash of their values.

    That order makes the search independent of the table's order, and mixes the clusters.
    """
    if distances.values is not None:
        order = find_canonical_order(distances.values[row_indices], weights).rows
        row_indices, weights = row_indices[order], weights[order]
    if not np.array_equal(row_indices, np.arange(distances.n_rows)):
        distances = distances.take(row_indices)
    is_candidate, undefined_distance = find_candidate_rows(distances), None
    if distances.can_be_undefined:
        pilots = distances.take(np.arange(min(_PILOT_ROW_COUNT, distances.n_rows)))
        pilot_distances = compute_cross_distances(distances, pilots)
        # By the triangle inequality, no two rows are farther apart.
        undefined_distance = 2 * float(np.fmax.reduce(pilot_distances, None, initial=0)) or 1.0
        if isinstance(distances, NativeDistanceProvider):
            indices = np.arange(distances.n_rows)
            is_candidate &= ~np.isnan(distances.compute_pair_distances(indices, indices))
    return MedoidProblem(distances, row_indices, weights, is_candidate, undefined_distance)
