"""Distance providers for native metrics, SciPy's metrics and precomputed matrices."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist, pdist

from covey.distance.base import DistanceProvider
from covey.distance.cosine_missing import PairwiseCompleteCosine
from covey.distance.dispatch import fill_tile
from covey.distance.kernels import (
    ABSENT_CODE,
    WEIGHT,
    Gower,
    MetricPanels,
    SquaredEuclidean,
    fill_pairs,
)
from covey.distance.metrics import FittedMetric, read_numeric_matrix
from covey.distance.nearest_row import find_unambiguous_nearest
from covey.distance.precomputed import PrecomputedMatrix, from_condensed, get_condensed_offset
from covey.numerics.gather import take_rows
from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.runtime.simd.vector import LANES
from covey.runtime.threads import parallel_map


@dataclass(eq=False)
class NativeDistanceProvider(DistanceProvider):
    """Distances computed by covey's SIMD kernels."""

    metric: str
    values: FloatArray
    has_missing: bool
    fitted_metric: FittedMetric
    read_values: Callable[[Any], FloatArray]  # converts a new table to the encoding of `values`
    fit_metric: Callable[[FloatArray, bool], FittedMetric]  # arguments: values, has_missing

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def column_weights(self) -> FloatArray:
        return self.fitted_metric.template.column_params[:, WEIGHT]

    @cached_property
    def transformed_rows(self) -> FloatArray:
        """The rows as the kernels compare them; of unit length for angular metrics without NaN."""
        return self.fitted_metric.encode(self.values)

    @cached_property
    def source(self) -> MetricPanels:
        """The transformed rows packed into panels for the kernels."""
        return self.fitted_metric.pack_rows(self.transformed_rows)

    def __getstate__(self) -> dict[str, Any]:
        # The panel width depends on the CPU, so panels are not pickled.
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("source", "transformed_rows")
        }

    def _create_pair_distance_writer(self) -> Callable[[IntArray, IntArray, FloatArray], None]:
        metric, transformed_rows = self.fitted_metric.template, as_read_only(self.transformed_rows)
        if isinstance(metric, PairwiseCompleteCosine):
            return super()._create_pair_distance_writer()
        return lambda first, second, out: fill_pairs(
            metric,
            transformed_rows,
            first,
            second,
            np.zeros((transformed_rows.shape[1], 2, LANES)),
            out,
        )

    def take(self, row_indices: IntArray) -> Self:
        return replace(self, values=self.values.take(row_indices, axis=0))

    def copy_for_prediction(self) -> Self:
        return replace(self, values=take_rows(self.values, np.arange(self.n_rows)))

    @property
    def can_be_undefined(self) -> bool:
        """Whether a distance might be NaN. False if every two rows must share a usable column."""
        template = self.fitted_metric.template
        if template.skips_missing is None:
            return False
        is_usable = ~np.isnan(self.values)
        if isinstance(template, PairwiseCompleteCosine):
            return True
        if isinstance(template, Gower):
            is_usable &= self.values > template.column_params[:, ABSENT_CODE]
        all_overlap = 2 * is_usable.sum(axis=1).min() > self.values.shape[1]
        return not (all_overlap or is_usable.all(axis=0).any())

    def find_nearest_rows(self, X: Any, candidate_rows: IntArray) -> IntArray:
        """Return the nearest of `candidate_rows` to each row of X, or -1 if none is comparable.

        Incomplete rows of X use a refitted metric if the fitted one does not skip missing values.
        """
        queries = self.read_values(X)
        candidates = (
            self
            if np.array_equal(candidate_rows, np.arange(self.n_rows))
            else self.take(candidate_rows)
        )
        is_incomplete = np.isnan(queries).any(axis=1) & (
            self.fitted_metric.template.skips_missing is None
        )
        nearest_rows = np.empty(len(queries), np.intp)
        if not is_incomplete.all():
            nearest_rows[~is_incomplete] = candidates._find_nearest_to_values(
                queries[~is_incomplete], candidate_rows
            )
        if is_incomplete.any():
            missing_aware_provider = replace(
                candidates, fitted_metric=self.fit_metric(self.values, True)
            )
            nearest_rows[is_incomplete] = missing_aware_provider._find_nearest_to_values(
                queries[is_incomplete], candidate_rows
            )
        return nearest_rows

    def _find_nearest_to_values(self, values: FloatArray, candidate_rows: IntArray) -> IntArray:
        """Return the nearest of `candidate_rows` to each row of `values`, or -1 if none.

        `self` must contain exactly those rows. A kd-tree is tried first, and a scan does the rest.
        """
        transformed_rows, nearest_rows = self.fitted_metric.encode(values), np.full(len(values), -1)
        template = self.fitted_metric.template
        if isinstance(template, SquaredEuclidean) and template.skips_missing is None:
            nearest_rows = find_unambiguous_nearest(self.transformed_rows, transformed_rows)
        is_unresolved = nearest_rows < 0
        nearest_rows = candidate_rows[nearest_rows]
        if is_unresolved.any():
            nearest_rows[is_unresolved] = self._find_nearest_by_scan(
                transformed_rows[is_unresolved], candidate_rows
            )
        return nearest_rows

    def _find_nearest_by_scan(
        self, transformed_rows: FloatArray, candidate_rows: IntArray
    ) -> IntArray:
        """Return the nearest of `candidate_rows` to each encoded query by brute force, or -1.

        `self` must contain exactly those rows.
        """
        queries, source = self.fitted_metric.pack_rows(transformed_rows), self.source

        def fill_buffer(
            row_start: int, row_stop: int, start: int, stop: int, out: FloatArray
        ) -> None:
            fill_tile(queries, row_start, row_stop, source, start, stop, out)

        return self._find_nearest_by_tiles(fill_buffer, len(transformed_rows), candidate_rows)


@dataclass(eq=False)
class ScipyDistanceProvider(DistanceProvider):
    """Distances computed by SciPy's `cdist` and `pdist`, including callable metrics."""

    metric: Any
    values: FloatArray
    has_missing: bool
    options: dict[str, Any] = field(default_factory=dict)
    is_native = False

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @cached_property
    def source(self) -> PrecomputedMatrix:
        """The full condensed matrix of distances, computed on first access."""
        hint = "Native metrics, such as Euclidean, Manhattan, cosine and Gower, need no matrix."
        return from_condensed(self.to_condensed(hint), self.n_rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "source"}

    def take(self, row_indices: IntArray) -> Self:
        return replace(self, values=self.values.take(row_indices, axis=0))

    def copy_for_prediction(self) -> Self:
        return replace(self, values=take_rows(self.values, np.arange(self.n_rows)))

    def materialize(self) -> PrecomputedDistanceProvider:
        """Compute the full matrix of distances, and return a provider that reads from it."""
        return PrecomputedDistanceProvider(
            self.source, bool(np.isnan(self.source.values.max(initial=0)))
        )

    @property
    def can_be_undefined(self) -> bool:
        """Always true, since an arbitrary metric may return NaN even for complete rows."""
        return True

    def _compute_cdist(self, rows: FloatArray, others: FloatArray) -> FloatArray:
        """Return the distances from `rows` to `others`. Raise if any is negative or infinite."""
        tile = cdist(rows, others, self.metric, **self.options)
        _check_distance_range(tile, self.metric)
        return tile

    def fill_distances(
        self,
        row_start: int,
        row_stop: int,
        start: int,
        stop: int,
        out: FloatArray,
        others: Any = None,
    ) -> None:
        """Write a tile of distances to `out` by `cdist`. Without `others`, self-distances are 0."""
        columns = (self if others is None else others).values[start:stop]
        out[: row_stop - row_start, : stop - start] = self._compute_cdist(
            self.values[row_start:row_stop], columns
        )
        if others is None:  # Some metrics return a nonzero distance from a row to itself.
            diagonal = np.arange(max(row_start, start), min(row_stop, stop))
            out[diagonal - row_start, diagonal - start] = 0

    def to_condensed(self, hint: str = "") -> FloatArray:
        out, n_rows = self._allocate_condensed(hint), self.n_rows
        row_ranges = self._split_row_ranges()
        if callable(self.metric) or len(row_ranges) == 1:
            _check_distance_range(
                pdist(self.values, self.metric, out=out, **self.options), self.metric
            )
            return out

        def fill_row_range(row_range: tuple[int, int]) -> None:
            row_start, row_stop = row_range
            tile = self._compute_cdist(self.values[row_start:row_stop], self.values[row_start:])
            for row, tile_row in enumerate(tile, row_start):
                offset = get_condensed_offset(n_rows, row)
                out[offset + row + 1 : offset + n_rows] = tile_row[row - row_start + 1 :]

        parallel_map(fill_row_range, row_ranges)
        return out

    def find_nearest_rows(self, X: Any, candidate_rows: IntArray) -> IntArray:
        queries = read_numeric_matrix(X, self.metric)
        values = self.values[candidate_rows]

        def fill_buffer(
            row_start: int, row_stop: int, start: int, stop: int, out: FloatArray
        ) -> None:
            out[:] = self._compute_cdist(queries[row_start:row_stop], values[start:stop])

        return self._find_nearest_by_tiles(fill_buffer, len(queries), candidate_rows)


def _check_distance_range(distances: FloatArray, metric: Any) -> None:
    """Raise ValueError, naming `metric`, if a distance is negative or infinite. NaN is allowed."""
    if distances.min(initial=0) >= 0 and distances.max(initial=0) < np.inf:
        return
    if (is_invalid := (distances < 0) | (distances == np.inf)).any():
        raise ValueError(
            f"metric={getattr(metric, '__name__', metric)!r} returned "
            f"{distances[is_invalid][0]:g}, but distances must be finite and not negative. Check "
            "that the metric is valid for X."
        )


@dataclass(eq=False)
class PrecomputedDistanceProvider(DistanceProvider):
    """Distances read from a precomputed matrix."""

    precomputed: PrecomputedMatrix
    has_missing: bool
    metric = "precomputed"
    values = None

    @property
    def n_rows(self) -> int:
        return len(self.precomputed.row_indices)

    @property
    def source(self) -> PrecomputedMatrix:
        return self.precomputed

    def take(self, row_indices: IntArray) -> Self:
        return replace(self, precomputed=self.precomputed.take(row_indices))

    def copy_for_prediction(self) -> Self:
        """Return a copy without the distances, since prediction reads them from its input."""
        return replace(self, precomputed=self.precomputed._replace(values=np.empty(0)))

    def find_nearest_rows(self, X: Any, candidate_rows: IntArray) -> IntArray:
        """Return the nearest of `candidate_rows`, or -1, given distances X to all fitted rows."""
        queries = read_numeric_matrix(X, self.metric)
        if queries.shape[1] != self.precomputed.n_rows:
            raise ValueError(
                f"X has {queries.shape[1]} columns, but with metric='precomputed' it must contain "
                f"the distance from each new row to each of the {self.precomputed.n_rows} fitted "
                "rows."
            )
        _check_distance_range(queries, self.metric)
        columns = self.precomputed.row_indices[candidate_rows]

        def fill_buffer(
            row_start: int, row_stop: int, start: int, stop: int, out: FloatArray
        ) -> None:
            out[:] = queries[row_start:row_stop, columns[start:stop]]

        return self._find_nearest_by_tiles(fill_buffer, len(queries), candidate_rows)
