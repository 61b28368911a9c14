"""The abstract provider of distances between the rows of one table, computed on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from covey.distance.dispatch import DistanceSource, fill_row, fill_tile
from covey.distance.precomputed import get_condensed_offset
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.error_context import InvalidRowError, get_original_row_number
from covey.runtime.jit import kernel
from covey.runtime.memory import require_memory
from covey.runtime.slices import split_by_length
from covey.runtime.threads import parallel_map

# A tile of this shape fits in the L2 cache.
TILE_HEIGHT, TILE_WIDTH = 32, 1024
_PAIRS_PER_TASK = 1 << 18
_INDEXED_PAIRS_PER_TASK = 1 << 14
_MATRIX_FREE_HINT = "Trees and silhouettes can be computed from the rows, without this matrix."

_TileFiller = Callable[[int, int, int, int, FloatArray], None]


class IncomparableRowsError(InvalidRowError):
    """Two rows have an undefined distance. `args` contains their row numbers."""

    def __str__(self) -> str:
        return (
            f"Rows {self.args[0]} and {self.args[1]} have nothing to compare, so their distance is "
            "undefined (NaN). Remove one of them, or impute the missing values."
        )


class DistanceProvider(ABC):
    """Created by `create_distance_provider`. An incomparable pair of rows has distance NaN."""

    metric: Any  # a name from `resolve_metric_name`, or a callable
    has_missing: bool  # whether any value or precomputed distance is missing
    values: FloatArray | None  # (n_rows, n_columns) float64 numbers and codes; None if precomputed
    is_native = True  # whether `source` is available without computing a matrix

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def source(self) -> DistanceSource:
        """The argument that kernels pass to `dispatch.fill_row` and `dispatch.fill_tile`."""

    @abstractmethod
    def take(self, row_indices: IntArray) -> Self:
        """Return a provider for `row_indices`, in that order, with the same fitted metric."""

    @abstractmethod
    def find_nearest_rows(self, X: Any, candidate_rows: IntArray) -> IntArray:
        """Return the nearest of `candidate_rows` to each row of X, or -1 if none is comparable.

        Ties go to the first candidate. With precomputed distances, X has a column per fitted row.
        """

    @abstractmethod
    def copy_for_prediction(self) -> Self:
        """Return a provider for `find_nearest_rows` that shares no memory with the user's data."""

    def materialize(self) -> DistanceProvider:
        """Return an equivalent provider, precomputed if kernels cannot evaluate the metric."""
        return self

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Map `function` over `items`, serially if the metric is a callable (not thread-safe)."""
        if callable(self.metric) or len(items) == 1:
            return [function(item) for item in items]
        return parallel_map(function, items)

    @property
    def can_be_undefined(self) -> bool:
        """Whether any distance might be NaN."""
        return self.has_missing

    def fill_distances(
        self,
        row_start: int,
        row_stop: int,
        start: int,
        stop: int,
        out: FloatArray,
        others: Any = None,
    ) -> None:
        """Set `out[i - row_start, j - start]` to the distance from row i to row j, on one thread.

        `out` is C-ordered float64, and may be larger than the tile. Row j belongs to `others` if it
        is passed, which must be another `take` of the same table.
        """
        source = self.source if others is None else others.source
        fill_tile(self.source, row_start, row_stop, source, start, stop, out)

    def to_square(self) -> FloatArray:
        """Return the (n_rows, n_rows) matrix."""
        n_rows = self.n_rows
        require_memory(
            8 * n_rows**2, f"A matrix of distances for {n_rows:,} rows", _MATRIX_FREE_HINT
        )
        out = np.empty((n_rows, n_rows))
        self.map_tasks(
            lambda row_range: self.fill_distances(*row_range, 0, n_rows, out[row_range[0] :]),
            self._split_row_ranges(),
        )
        return out

    def to_condensed(self, hint: str = _MATRIX_FREE_HINT) -> FloatArray:
        """Return a new array of the upper triangle, in the order of SciPy's `pdist`."""
        n_rows = self.n_rows
        out = self._allocate_condensed(hint)
        source = self.source

        def fill_row_range(row_range: tuple[int, int]) -> None:
            if self.values is None:  # Precomputed distances gain nothing from tiling.
                _fill_condensed_by_rows(source, n_rows, *row_range, out)
            else:
                scratch = np.empty((TILE_HEIGHT, min(TILE_WIDTH, n_rows)))
                _fill_condensed_by_tiles(source, n_rows, *row_range, scratch, out)

        self.map_tasks(fill_row_range, self._split_row_ranges())
        return out

    def compute_pair_distances(self, first: IntArray, second: IntArray) -> FloatArray:
        """Return the distance between rows `first[i]` and `second[i]` for each i."""
        first, second = np.array(first, np.int64), np.array(second, np.int64)
        out, fill_buffer = np.empty(len(first)), self._create_pair_distance_writer()
        tasks = split_by_length(len(out), _INDEXED_PAIRS_PER_TASK)
        parallel_map(lambda task: fill_buffer(first[task], second[task], out[task]), tasks)
        return out

    def _create_pair_distance_writer(self) -> Callable[[IntArray, IntArray, FloatArray], None]:
        """Return a function that sets `out[i]` to the distance from `first[i]` to `second[i]`."""
        return partial(_fill_pairs, self.source)

    def sort_by_missing_count(self, row_indices: IntArray) -> IntArray:
        """Sort `row_indices` stably by ascending count of missing values."""
        if self.values is None or not self.has_missing:
            return row_indices
        return row_indices[
            np.argsort(np.isnan(self.values).sum(axis=1)[row_indices], kind="stable")
        ]

    def find_nearest_within(self, row_indices: IntArray, candidate_rows: IntArray) -> IntArray:
        """Return the nearest of `candidate_rows` to each of `row_indices`, or -1 if none."""
        fill_buffer = partial(
            self.take(row_indices).fill_distances, others=self.take(candidate_rows)
        )
        return self._find_nearest_by_tiles(fill_buffer, len(row_indices), candidate_rows)

    def find_first_incomparable(self) -> IntArray:
        """Return for each row the first earlier row at distance NaN, or -1."""

        def check_row_range(row_range: tuple[int, int]) -> IntArray:
            row_start, row_stop = row_range
            tile = np.empty((row_stop - row_start, row_stop))
            self.fill_distances(row_start, row_stop, 0, row_stop, tile)
            tile[:, row_start:] = np.tril(tile[:, row_start:], -1)
            is_undefined = np.isnan(tile)
            return np.where(is_undefined.any(axis=1), is_undefined.argmax(axis=1), -1)

        return np.concatenate(self.map_tasks(check_row_range, self._split_row_ranges()))

    def require_comparable(self) -> None:
        """Raise `IncomparableRowsError` if any distance is NaN."""
        if (
            self.can_be_undefined
            and (incomparable_rows := self.find_first_incomparable()).max() >= 0
        ):
            row = int((incomparable_rows >= 0).argmax())
            self.raise_incomparable_error(incomparable_rows[row], row)

    def raise_incomparable_error(self, row: int, other: int) -> NoReturn:
        """Raise `IncomparableRowsError` with the original row numbers of `row` and `other`."""
        raise IncomparableRowsError(get_original_row_number(row), get_original_row_number(other))

    def _allocate_condensed(self, hint: str) -> FloatArray:
        """Return an uninitialized condensed matrix, or raise with `hint` if memory is short."""
        n_pairs = self.n_rows * (self.n_rows - 1) // 2
        require_memory(8 * n_pairs, f"A matrix of distances for {self.n_rows:,} rows", hint)
        return np.empty(n_pairs)

    def _split_row_ranges(self) -> list[tuple[int, int]]:
        """Return the (start, stop) row range of each task."""
        n_columns = 1 if self.values is None else self.values.shape[1]
        height = _PAIRS_PER_TASK // (self.n_rows * (1 + n_columns // 64)) // 16 * 16 + 16
        return [(rows.start, rows.stop) for rows in split_by_length(self.n_rows, height)]

    def _find_nearest_by_tiles(
        self, fill_buffer: _TileFiller, n_queries: int, candidate_rows: IntArray
    ) -> IntArray:
        """Return the first nearest of `candidate_rows` to each query, or -1 if all are NaN."""
        n_rows = len(candidate_rows)

        def search_row_range(row_start: int) -> IntArray:
            row_stop = min(row_start + 4 * TILE_HEIGHT, n_queries)
            local_rows = np.arange(row_stop - row_start)
            nearest, min_distances = np.full(len(local_rows), -1), np.full(len(local_rows), np.inf)
            scratch = np.empty(len(local_rows) * TILE_WIDTH)
            for start in range(0, n_rows, TILE_WIDTH):
                width = min(TILE_WIDTH, n_rows - start)
                tile = scratch[: len(local_rows) * width].reshape(len(local_rows), width)
                fill_buffer(row_start, row_stop, start, start + width, tile)
                best_columns = tile.argmin(axis=1)
                if np.isnan(tile[local_rows, best_columns]).any():
                    best_columns = np.fmin(tile, np.inf, out=tile).argmin(axis=1)
                is_nearer = tile[local_rows, best_columns] < min_distances
                nearest[is_nearer], min_distances[is_nearer] = (
                    candidate_rows[start + best_columns[is_nearer]],
                    tile[local_rows, best_columns][is_nearer],
                )
            return nearest

        return np.concatenate(
            self.map_tasks(search_row_range, range(0, n_queries, 4 * TILE_HEIGHT))
        )


@kernel
def _fill_pairs(source: DistanceSource, first: IntArray, second: IntArray, out: FloatArray) -> None:
    """Set `out[i]` to the distance between rows `first[i]` and `second[i]` of `source`."""
    for pair in range(len(out)):
        fill_row(source, first[pair], source, second[pair], second[pair] + 1, out[pair:])


@kernel
def _fill_condensed_by_rows(
    source: DistanceSource, n_rows: int, row_start: int, row_stop: int, out: FloatArray
) -> None:
    """Write rows row_start:row_stop of the condensed distance matrix `out`, one at a time."""
    for row in range(row_start, row_stop):
        fill_row(
            source, row, source, row + 1, n_rows, out[get_condensed_offset(n_rows, row) + row + 1 :]
        )


@kernel
def _fill_condensed_by_tiles(
    source: DistanceSource,
    n_rows: int,
    row_start: int,
    row_stop: int,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Write rows row_start:row_stop of the condensed matrix `out`, one `scratch` tile at a time."""
    height, width = scratch.shape
    for tile_start in range(row_start, row_stop, height):
        tile_stop = min(tile_start + height, row_stop)
        for start in range(tile_start, n_rows, width):
            stop = min(start + width, n_rows)
            fill_tile(source, tile_start, tile_stop, source, start, stop, scratch)
            for row in range(tile_start, tile_stop):
                first_column = max(start, row + 1)
                tile_row, target = (
                    scratch[row - tile_start, first_column - start :],
                    out[get_condensed_offset(n_rows, row) + first_column :],
                )
                for index in range(stop - first_column):
                    target[index] = tile_row[index]
