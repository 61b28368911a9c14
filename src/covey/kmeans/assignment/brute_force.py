"""Brute-force assignment, for problems where a search is cheaper than maintaining bounds."""

from typing import NamedTuple

import numpy as np

from covey.dataset.array import Matrix
from covey.kmeans.assignment.hamerly import HamerlyAssignment
from covey.kmeans.assignment.strategy import CenterUpdate
from covey.kmeans.kernels.centers import NonFiniteError, get_row_indices
from covey.kmeans.kernels.float64 import select_two_nearest, write_dense_squared_distances
from covey.kmeans.kernels.int16_global import allocate_center_terms, assign_quantized_rows
from covey.kmeans.kernels.int16_global_quantize import (
    INT16_TILE_ROWS,
    QuantizedTiles,
    quantize_block,
)
from covey.kmeans.plan import LloydPlan
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import round_up

_FLOAT64_BATCH_ROWS = 32
# int16 centers, transposed centers, and for one batch: distances, indices, labels and scratch.
type AssignmentBuffers = tuple[IntArray, FloatArray, FloatArray, IntArray, IntArray, FloatArray]


class LabelChanges(NamedTuple):
    """The output buffers of `assign_all_rows`."""

    moved_rows: IntArray
    old_labels: IntArray  # of `moved_rows`
    ambiguous_rows: IntArray

    @classmethod
    def allocate(cls, n_rows: int) -> LabelChanges:
        buffer = np.empty((3, n_rows + INT16_TILE_ROWS), np.uint32)
        return cls(buffer[0], buffer[1].view(np.int32), buffer[2])


def create_unassigned_labels(n_rows: int) -> IntArray:
    """Return label -1 for `n_rows` rows, plus the tile of padding that the search needs."""
    labels = np.empty(n_rows + INT16_TILE_ROWS, np.int32)
    labels.fill(-1)
    return labels


class BruteForceAssignment:
    """The labels of a block, with its globally quantized rows.

    If int16 leaves too many rows ambiguous, later passes use Hamerly's bounds instead.
    """

    def __init__(self, padded_labels: IntArray, ambiguous_rows: IntArray, plan: LloydPlan) -> None:
        self._padded_labels, self._ambiguous_rows, self._plan = padded_labels, ambiguous_rows, plan
        self._workspace: tuple[QuantizedTiles, AssignmentBuffers] | None = None
        self._fallback: HamerlyAssignment | None = None

    @property
    def labels(self) -> IntArray:
        return self._fallback.labels if self._fallback else self._padded_labels[:-INT16_TILE_ROWS]

    def assign(self, values: Matrix, update: CenterUpdate) -> tuple[IntArray, IntArray]:
        """Relabel every row for `update.centers`. Return the moved rows and their old labels.

        Switches permanently to Hamerly's bounds if the last pass left too many rows ambiguous.
        """
        positions, max_ambiguity = update.centers.positions, self._plan.max_brute_force_ambiguity
        if not self._fallback and len(self._ambiguous_rows) / len(values) > max_ambiguity:
            self._fallback = HamerlyAssignment(self.labels, len(positions), self._plan)
            self._workspace = None
        if self._fallback:
            return self._fallback.assign(values, update)
        if not self._workspace:
            buffers = allocate_assignment_buffers(*positions.shape)
            self._workspace = quantize_block(values, positions), buffers
        changes = LabelChanges.allocate(len(values))
        n_moved, n_ambiguous = assign_all_rows(
            values, positions, *self._workspace, self._padded_labels, *changes
        )
        if n_moved < 0:
            raise NonFiniteError
        self._ambiguous_rows = changes.ambiguous_rows[:n_ambiguous].copy()
        return changes.moved_rows[:n_moved], changes.old_labels[:n_moved]

    def get_ambiguous_rows(self) -> IntArray:
        """Return the rows that int16 or the fallback's bounds left unresolved, including ties."""
        return self._fallback.get_ambiguous_rows() if self._fallback else self._ambiguous_rows


def allocate_assignment_buffers(n_clusters: int, n_columns: int) -> AssignmentBuffers:
    """Return the scratch buffers of `assign_all_rows`."""
    return (
        allocate_center_terms(n_clusters, n_columns),
        np.zeros((n_columns, round_up(n_clusters))),
        np.empty((_FLOAT64_BATCH_ROWS, round_up(n_clusters))),
        get_row_indices(_FLOAT64_BATCH_ROWS),
        np.empty(_FLOAT64_BATCH_ROWS, np.int32),
        np.empty(_FLOAT64_BATCH_ROWS),
    )


@kernel
def assign_all_rows(
    values: FloatArray,
    centers: FloatArray,
    quantized: QuantizedTiles | None,
    buffers: AssignmentBuffers,
    labels: IntArray,
    moved_rows: IntArray,
    old_labels: IntArray,
    ambiguous_rows: IntArray,
) -> tuple[int, int]:
    """Update `labels` in int16, resolve ambiguous rows in float64; return (n_moved, n_ambiguous).

    Also writes the `LabelChanges` arrays. If `quantized` is None, every row is ambiguous. n_moved
    is -1 if a distance is infinite.
    """
    n_clusters, n_columns = centers.shape
    terms, transposed_centers, squared_distances, batch_indices, new_labels, unused_distances = (
        buffers
    )
    if quantized is None:
        n_moved, n_ambiguous = 0, len(values)
        for index in range(n_ambiguous):
            ambiguous_rows[index] = index
    else:
        n_moved, n_ambiguous = assign_quantized_rows(
            values, centers, quantized, terms, labels, moved_rows, old_labels, ambiguous_rows
        )
    for cluster in range(n_clusters if n_ambiguous else 0):
        for column in range(n_columns):
            transposed_centers[column, cluster] = centers[cluster, column]
    count = np.uint64(n_moved)
    for start in range(0, n_ambiguous, _FLOAT64_BATCH_ROWS):
        batch_rows = ambiguous_rows[start : min(start + _FLOAT64_BATCH_ROWS, n_ambiguous)]
        write_dense_squared_distances(values, batch_rows, transposed_centers, squared_distances)
        if not select_two_nearest(
            squared_distances,
            n_clusters,
            batch_indices[: len(batch_rows)],
            new_labels,
            unused_distances,
            unused_distances,
        ):
            return -1, 0
        for index in range(len(batch_rows)):
            row = batch_rows[index]
            moved_rows[count], old_labels[count] = row, labels[row]
            count += np.uint64(labels[row] != new_labels[index])
            labels[row] = new_labels[index]
    return int(np.int64(count)), n_ambiguous
