"""Nearest-center search for the rows of a dense or sparse block.

An int16 or float32 prefilter labels most rows. Ambiguous rows and rows with missing values are
resolved in float64. The label always equals the float64 one, so it does not depend on other rows.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from covey.dataset.array import Dataset, Matrix
from covey.kmeans.kernels import float64 as exact
from covey.kmeans.kernels.float32 import (
    MAX_PREFILTER_COLUMNS,
    AffineTransform,
    NearestCenters,
    PackedCenters,
    PackedRows,
    fit_affine_transform,
    pack_centers_float32,
    prefilter_rows,
)
from covey.kmeans.kernels.int16_per_row import can_quantize, pack_centers_int16, quantize_rows
from covey.runtime.arrays import FloatArray, IntArray, allocate_aligned, as_read_only
from covey.runtime.simd.vector import round_up

_MAX_BATCH_DISTANCES, _BATCH_DISTANCES_PER_ROW, _MIN_BATCH_ROWS = 1 << 16, 8, 32
# Below both thresholds the prefilter saves less than its setup and compilation cost.
_MIN_PREFILTER_ROWS = 512
_MIN_PREFILTER_WORK = 1 << 17
_MIN_FLOAT32_RETRY_WORK = 1 << 20  # float32 still leaves some of these rows to float64.
_MIN_INT16_CENTERS = 40  # With fewer centers, one search saves less than quantization costs.
_MAX_UNALIGNED_ELEMENTS = 1 << 11
_ROW_INDICES = np.arange(1 << 16, dtype=np.uint32)


class NonFiniteError(ValueError):
    """A block has an invalid value. A caller with the dataset reports its row and column."""


def get_row_indices(n_rows: int) -> IntArray:
    """Return `range(n_rows)` as uint32, so that kernels skip the negative-index check."""
    if n_rows <= len(_ROW_INDICES):
        return _ROW_INDICES[:n_rows]
    return np.arange(n_rows, dtype=np.uint32)


def should_use_prefilter(n_rows: int, n_centers: int, n_columns: int) -> bool:
    """Return whether the search is large enough to repay the prefilter, and not too wide for it."""
    work = n_rows * n_columns * round_up(n_centers)
    is_small = n_rows < _MIN_PREFILTER_ROWS and work < _MIN_PREFILTER_WORK
    return not is_small and n_columns <= MAX_PREFILTER_COLUMNS


def _get_distance_buffer_shape(n_rows: int, n_centers: int) -> tuple[int, int]:
    """Return the shape of a squared-distance buffer that is small relative to the block."""
    width = round_up(n_centers)
    n_distances = min(
        max(_BATCH_DISTANCES_PER_ROW * n_rows, _MIN_BATCH_ROWS * width), _MAX_BATCH_DISTANCES
    )
    return round_up(max(n_distances // width, 1), exact.ROW_UNROLL), width


class CenterSet:
    """Centers with cached kernel layouts. If `transform` is None, searches use only float64."""

    def __init__(self, positions: FloatArray, transform: AffineTransform | None = None) -> None:
        self.positions = positions  # (n_centers, n_columns), float64 in C order
        self.transform = transform
        self._layouts: dict[str, FloatArray] = {}
        self._lock = threading.Lock()  # Prevents each thread from building its own layout.

    def __reduce__(self) -> tuple[type[Self], tuple[FloatArray, AffineTransform | None]]:
        return type(self), (self.positions, self.transform)

    @classmethod
    def create_for_dataset(cls, positions: FloatArray, dataset: Dataset) -> Self:
        """Return a center set with the prefilter enabled if that is faster for `dataset`."""
        if dataset.is_sparse or not should_use_prefilter(dataset.n_rows, *positions.shape):
            return cls(positions)
        return cls(positions, fit_affine_transform(positions, dataset.dtype))

    def _get_layout(
        self, name: str, build_layout: Callable[..., FloatArray], *args: object
    ) -> FloatArray:
        """Return `build_layout(positions, *args)`, computed once and cached under `name`."""
        with self._lock:
            if name not in self._layouts:
                self._layouts[name] = build_layout(self.positions, *args)
            return self._layouts[name]

    @property
    def transposed(self) -> FloatArray:
        """The centers as (n_columns, n_centers), zero-padded to a multiple of LANES centers."""
        return self._get_layout("transposed", _transpose_centers)

    def transpose_groups(self, group_size: int) -> FloatArray:
        """Return `transposed` for each group of centers. `group_size` must not vary by call."""
        return self._get_layout("transposed groups", _transpose_center_groups, group_size)

    @property
    def squared_norms(self) -> FloatArray:
        """The squared norm of each center, zero-padded to a multiple of LANES."""
        return self._get_layout("norms", _compute_padded_squared_norms)

    def pack_for_rows(self, packed_rows: PackedRows) -> PackedCenters:
        """Return the centers packed in the same format as `packed_rows`."""
        if not packed_rows.is_quantized:
            return self._get_layout("float32", pack_centers_float32, packed_rows.transform)
        return self._get_layout("int16", pack_centers_int16, packed_rows.transform)

    def compute_labels(self, values: Matrix) -> IntArray:
        """Return the index of the nearest center for every row of `values`."""
        (n_rows, n_columns), has_many_centers = (
            values.shape,
            len(self.positions) >= _MIN_INT16_CENTERS,
        )
        row_indices = get_row_indices(n_rows)
        if (
            self.transform
            and has_many_centers
            and n_rows >= _MIN_PREFILTER_ROWS
            and can_quantize(n_columns)
        ):
            return self.find_nearest_int16(
                values, row_indices, quantize_rows(values, self.transform)
            )[0].labels
        return self.find_nearest(values, row_indices).labels

    def find_nearest_int16(
        self, values: FloatArray, row_indices: IntArray, quantized_rows: PackedRows
    ) -> tuple[NearestCenters, int]:
        """Like `find_nearest`, with looser bounds. Also return the number of ambiguous rows."""
        result, ambiguous_indices = prefilter_rows(
            quantized_rows, row_indices, self.pack_for_rows(quantized_rows)
        )
        if len(ambiguous_indices) * self.positions.size >= _MIN_FLOAT32_RETRY_WORK:
            for field, recomputed in zip(
                result, self.find_nearest(values, row_indices[ambiguous_indices]), strict=True
            ):
                field[ambiguous_indices] = recomputed
        elif len(ambiguous_indices):
            self._resolve_in_float64(
                values, row_indices[ambiguous_indices], ambiguous_indices, result
            )
        return result, len(ambiguous_indices)

    def find_nearest(self, values: Matrix, row_indices: IntArray) -> NearestCenters:
        """Return the label of each row in `row_indices`, with bounds on its two least distances."""
        if self.transform is None:
            return self.find_nearest_float64(values, row_indices)
        packed_rows = PackedRows(values, self.transform)
        result, ambiguous_indices = prefilter_rows(
            packed_rows, row_indices, self.pack_for_rows(packed_rows)
        )
        if len(ambiguous_indices):
            self._resolve_in_float64(
                values, row_indices[ambiguous_indices], ambiguous_indices, result
            )
        return result

    def find_nearest_float64(self, values: Matrix, row_indices: IntArray) -> NearestCenters:
        """Like `find_nearest`, with the exact distances as the bounds."""
        count = len(row_indices)
        result = NearestCenters(np.empty(count, np.int32), np.empty(count), np.empty(count))
        self._resolve_in_float64(values, row_indices, get_row_indices(count), result)
        return result

    def _resolve_in_float64(
        self,
        values: Matrix,
        row_indices: IntArray,
        output_indices: IntArray,
        result: NearestCenters,
    ) -> None:
        """Search `row_indices` in float64, and write to `result` at `output_indices`.

        Raises NonFiniteError if a nearest distance is infinite.
        """
        for batch, squared_distances in self.iter_squared_distances(values, row_indices):
            if not exact.select_two_nearest(
                squared_distances, len(self.positions), output_indices[batch], *result
            ):
                raise NonFiniteError

    def iter_squared_distances(
        self, values: Matrix, row_indices: IntArray
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield slices of `row_indices`, with their squared distances in a reused padded buffer."""
        batch_size, width = _get_distance_buffer_shape(values.shape[0], len(self.positions))
        squared_distances = np.empty((min(batch_size, len(row_indices)), width))
        for start in range(0, len(row_indices), batch_size):
            batch = slice(start, start + batch_size)
            batch_rows = row_indices[batch]
            self.write_squared_distances(values, batch_rows, squared_distances)
            yield batch, squared_distances[: len(batch_rows)]

    def write_squared_distances(
        self, values: Matrix, row_indices: IntArray, out: FloatArray
    ) -> None:
        """Write the squared distances of `row_indices` to `out`, (n_rows, padded n_centers)."""
        if isinstance(values, np.ndarray):
            exact.write_dense_squared_distances(values, row_indices, self.transposed, out)
        else:
            exact.write_sparse_squared_distances(
                *get_csr_arrays(values),
                row_indices,
                self.positions,
                self.transposed,
                self.squared_norms,
                out,
            )

    def compute_assigned_squared_distances(
        self, values: Matrix, row_indices: IntArray, labels: IntArray
    ) -> FloatArray:
        """Return the squared distance from each row in `row_indices` to center `labels[row]`."""
        squared_distances = np.empty(len(row_indices))
        if isinstance(values, np.ndarray):
            exact.write_dense_assigned_squared_distances(
                values, row_indices, labels, self.positions, squared_distances
            )
        else:
            exact.write_sparse_assigned_squared_distances(
                *get_csr_arrays(values),
                row_indices,
                labels,
                self.positions,
                self.squared_norms,
                squared_distances,
            )
        return squared_distances

    def compute_squared_shifts(self, other_positions: FloatArray) -> FloatArray:
        """Return the squared distance from each center to the same row of `other_positions`."""
        row_indices = get_row_indices(len(other_positions))
        return self.compute_assigned_squared_distances(
            as_read_only(other_positions), row_indices, row_indices.view(np.int32)
        )


def _transpose_centers(positions: FloatArray) -> FloatArray:
    """Return the centers as (n_columns, n_centers), zero-padded to a multiple of LANES centers."""
    return _transpose_center_groups(positions, len(positions))[0]


def _transpose_center_groups(positions: FloatArray, group_size: int) -> FloatArray:
    """Return the centers as (n_groups, n_columns, padded group_size), padded with zeros."""
    n_centers, n_columns = positions.shape
    n_elements = -(-n_centers // group_size) * n_columns * round_up(group_size)
    buffer = (
        allocate_aligned(n_elements)
        if n_elements > _MAX_UNALIGNED_ELEMENTS
        else np.empty(n_elements)
    )
    transposed_groups = buffer.reshape(-1, n_columns, round_up(group_size))
    for group, start in enumerate(range(0, n_centers, group_size)):
        group_centers = positions[start : start + group_size]
        (
            transposed_groups[group, :, : len(group_centers)],
            transposed_groups[group, :, len(group_centers) :],
        ) = group_centers.T, 0
    return transposed_groups


def _compute_padded_squared_norms(positions: FloatArray) -> FloatArray:
    squared_norms = np.zeros(round_up(len(positions)))
    np.einsum("ij,ij->i", positions, positions, out=squared_norms[: len(positions)])
    return squared_norms


def get_csr_arrays(values: csr_array) -> tuple[FloatArray, IntArray, IntArray]:
    """Return (data, indices, indptr)."""
    return values.data, values.indices, values.indptr
