"""The output columns of an encoding, and the single pass that computes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from covey._text import deduplicate_names
from covey.runtime.arrays import Array, FloatArray, IntArray, as_read_only
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES, prefetch
from covey.table.tiles import gather_tile, map_tiles

_BATCH_SIZE = 128
_MAX_FLOAT = np.finfo(np.float64).max


@dataclass(frozen=True, slots=True)
class Feature:
    """One output column. Its steps apply in the order of these fields, where they are not None."""

    source: str  # the input column
    level: str | None = None  # indicator: 1 for this level, and 0 for any other
    low: float | None = None  # clip to [low, high], in the source's units
    high: float | None = None
    log_shift: float | None = None  # log(x + log_shift)
    center: float = 0.0
    scale: float = 1.0  # (x - center) / scale


def get_feature_names(features: Sequence[Feature]) -> list[str]:
    """Return the column name, or `column=level` for an indicator, numbering any duplicates."""
    names = [
        feature.source if feature.level is None else f"{feature.source}={feature.level}"
        for feature in features
    ]
    if len(set(names)) == len(names):
        return names
    # A column that is itself named like an indicator keeps its name.
    order = sorted(range(len(names)), key=lambda index: features[index].level is not None)
    unique_names = dict(
        zip(order, deduplicate_names([names[index] for index in order]), strict=True)
    )
    return [unique_names[index] for index in range(len(names))]


class PackedFeatures(NamedTuple):
    """Features packed into arrays for the kernel, sorted by source column."""

    parameters: (
        FloatArray  # (n_features, 6) level code, then the later Feature fields; NaN for None
    )
    source_indices: IntArray  # (n_features,) ascending indices into the used columns
    output_indices: IntArray  # (n_features,) column indices in the result

    @classmethod
    def from_features(cls, features: Sequence[Feature], levels: dict[str, Sequence[str]]) -> Self:
        """Pack `features`. `levels` maps every used column, in order, to its levels."""
        column_indices = {name: column_index for column_index, name in enumerate(levels)}
        codes: dict[tuple[str, str | None], int] = {
            (name, level): index
            for name, column_levels in levels.items()
            for index, level in enumerate(column_levels)
        }
        records = [
            (
                codes.get((feature.source, feature.level)),
                feature.low,
                feature.high,
                feature.log_shift,
                feature.center,
                feature.scale,
            )
            for feature in features
        ]
        parameters = np.array(records, np.float64)
        # With finite limits on every column, the test for clipping finds infinity too.
        parameters[:, 1], parameters[:, 2] = (
            np.fmax(parameters[:, 1], -_MAX_FLOAT),
            np.fmin(parameters[:, 2], _MAX_FLOAT),
        )
        source_indices = np.array([column_indices[feature.source] for feature in features])
        output_indices = source_indices.argsort(kind="stable")
        return cls(
            as_read_only(parameters[output_indices]),
            as_read_only(source_indices[output_indices]),
            as_read_only(output_indices),
        )


def compute_features(
    packed_features: PackedFeatures, columns: Sequence[Array], matrix: Array | None
) -> tuple[FloatArray, IntArray]:
    """Return the encoded (n_rows, n_features) matrix, and the flat indices of clipped elements.

    `matrix` may hold the same `columns` as one array, which avoids gathering them.
    """
    values = np.empty((len(columns[0]), len(packed_features.source_indices)))

    def encode_tile(row_slice: slice, column_slice: slice) -> IntArray:
        """Encode one tile into `values`, and return the flat indices of clipped elements."""
        flat, row_stride, column_stride = _flatten_tile(columns, matrix, row_slice, column_slice)
        feature_slice = slice(
            *packed_features.source_indices.searchsorted((column_slice.start, column_slice.stop))
        )
        offsets, out = (
            (packed_features.source_indices[feature_slice] - column_slice.start) * column_stride,
            values[row_slice],
        )
        clipped_indices = np.empty(len(out) * len(offsets), np.int64)
        parameters, output_indices = (
            packed_features.parameters[feature_slice],
            packed_features.output_indices[feature_slice],
        )
        buffer = np.empty(_BATCH_SIZE)
        n_clipped = _encode_tile(
            as_read_only(flat),
            row_stride,
            offsets,
            parameters,
            output_indices,
            buffer,
            out,
            clipped_indices,
        )
        return clipped_indices[:n_clipped] + row_slice.start * values.shape[1]

    tile_results = map_tiles(len(values), len(columns), encode_tile)
    return values, np.concatenate(
        [clipped_indices for slice_results in tile_results for clipped_indices in slice_results]
    )


def _flatten_tile(
    columns: Sequence[Array], matrix: Array | None, row_slice: slice, column_slice: slice
) -> tuple[FloatArray, int, int]:
    """Return flat float64 data that starts at the tile, with its row and column strides."""
    if matrix is not None and matrix.flags.c_contiguous:
        elements = np.ascontiguousarray(matrix[row_slice, column_slice], np.float64)
        return elements.ravel(), elements.shape[1], 1
    if matrix is not None and matrix.flags.f_contiguous and matrix.dtype == np.float64:
        return matrix.T[column_slice].ravel()[row_slice.start :], 1, len(matrix)
    tile = gather_tile(columns, row_slice, column_slice)
    return tile.ravel(), 1, tile.shape[1]


@kernel
def _encode_tile(
    elements: FloatArray,
    row_stride: int,
    offsets: IntArray,
    parameters: FloatArray,
    output_indices: IntArray,
    buffer: FloatArray,
    out: FloatArray,
    clipped_indices: IntArray,
) -> int:
    """Encode a tile into `out`, reading `elements[offsets[feature] + row * row_stride]`.

    Writes the flat indices of clipped elements to `clipped_indices`, and returns their count.
    `buffer` is scratch space of length `_BATCH_SIZE`.
    """
    n_clipped = 0
    for batch_start in range(0, len(out), _BATCH_SIZE):
        batch_size = min(_BATCH_SIZE, len(out) - batch_start)
        for feature in range(len(offsets)):
            code, low, high = parameters[feature, 0], parameters[feature, 1], parameters[feature, 2]
            shift, center, scale = (
                parameters[feature, 3],
                parameters[feature, 4],
                parameters[feature, 5],
            )
            offset, output = offsets[feature] + batch_start * row_stride, output_indices[feature]
            # Hardware prefetch misses these strides, so each feature prefetches part of a batch.
            next_batch_start = batch_start + _BATCH_SIZE
            prefetch_offset = offsets[feature] * (1 if row_stride == 1 else _BATCH_SIZE)
            for index in range(0, batch_size, LANES):
                prefetch(elements, next_batch_start * row_stride + prefetch_offset + index)
                if len(offsets) == out.shape[1]:
                    prefetch(out, next_batch_start * len(offsets) + feature * _BATCH_SIZE + index)
            # One loop per step over a contiguous buffer lets each step vectorize.
            for row in range(batch_size):
                buffer[row] = elements[np.uintp(offset + row * row_stride)]
            if code == code:
                for row in range(batch_size):
                    buffer[row] += (buffer[row] == code) - buffer[row]  # NaN stays NaN.
            n_outside = 0
            for row in range(batch_size):
                n_outside += (buffer[row] < low) | (buffer[row] > high)
            for row in range(batch_size if n_outside else 0):
                if buffer[row] < low or buffer[row] > high:
                    buffer[row] = low if buffer[row] < low else high
                    clipped_indices[n_clipped] = (batch_start + row) * out.shape[1] + output
                    n_clipped += 1
            if shift == shift:
                for row in range(batch_size):
                    buffer[row] = math.log(buffer[row] + shift)
            for row in range(batch_size):
                buffer[row] = (buffer[row] - center) / scale
            for row in range(batch_size):
                out[np.uintp(batch_start + row), np.uintp(output)] = buffer[row]
    return n_clipped
