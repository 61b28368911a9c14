"""The first pass over the data, and the limits that `reg_covar` puts on the variances."""

from typing import Literal, NamedTuple

import numpy as np

from covey.dataset.array import Block, Dataset
from covey.mixture.gaussian.model import ColumnNames
from covey.mixture.variance_floor import compute_spacings
from covey.runtime.arrays import BoolArray, FloatArray, IntArray
from covey.runtime.slices import split_rows
from covey.table.array_validation import format_column_label, raise_invalid_value_error

_DEFAULT_RIDGE = 1e-6
# With these limits, squared Mahalanobis distances and precisions stay finite.
_MAX_MAGNITUDE, _MIN_STD_TO_RANGE_RATIO, _MIN_RIDGE = 1e100, 1e-100, 1e-280
_MAX_SPACING_ROWS = 10_000
_MAX_COUNT_ELEMENTS = 1 << 20


class VarianceLimits(NamedTuple):
    ridge: FloatArray  # (n_columns,) positive; added to the variances
    # (n_columns,) A covariance minus the diagonal matrix of these must be positive semidefinite.
    floors: FloatArray | None = None

    def reorder_columns(self, order: IntArray) -> VarianceLimits:
        return VarianceLimits(
            self.ridge[order], None if self.floors is None else self.floors[order]
        )


type Regularization = float | Literal["auto", "resolution"] | VarianceLimits


class DataSummary(NamedTuple):
    """Statistics of the rows that have a positive weight and an observed value."""

    n_rows: int
    total_weight: float
    minima: FloatArray  # (n_columns,) NaN if the column has no value
    maxima: FloatArray
    max_magnitude: float  # over all rows, of any weight

    @property
    def ranges(self) -> FloatArray:
        return self.maxima - self.minima

    @property
    def midranges(self) -> FloatArray:
        return self.minima + self.ranges / 2

    def merge(self, other: DataSummary) -> DataSummary:
        return DataSummary(
            self.n_rows + other.n_rows,
            self.total_weight + other.total_weight,
            np.fmin(self.minima, other.minima),
            np.fmax(self.maxima, other.maxima),
            max(self.max_magnitude, other.max_magnitude),
        )


def summarize_data(dataset: Dataset, names: ColumnNames) -> DataSummary:
    """Summarize `dataset`. Raise ValueError on a huge value, or a column with no value."""
    summary = dataset.reduce(_summarize_block, DataSummary.merge)
    if summary.max_magnitude > _MAX_MAGNITUDE:
        raise_invalid_value_error(dataset, names)
    if (is_empty := np.isnan(summary.minima)).any():
        raise ValueError(
            f"Column {format_column_label(int(is_empty.argmax()), names)} of X has no value in a "
            "row of positive weight. Exclude it."
        )
    return summary


def _summarize_block(block: Block) -> DataSummary:
    values, weights = block.values, block.weights
    max_magnitude = max(
        float(np.fmax.reduce(values, axis=None, initial=0)),
        -float(np.fmin.reduce(values, axis=None, initial=0)),
    )
    is_used = np.ones(len(values), bool) if weights is None else weights > 0
    if np.isnan(values[:, 0]).any():
        is_used &= ~np.isnan(values).all(axis=1)
    if not is_used.all():
        values = values[is_used]
    return DataSummary(
        len(values),
        float(len(values) if weights is None else weights[is_used].sum()),
        np.fmin.reduce(values, initial=np.nan).astype(np.float64),
        np.fmax.reduce(values, initial=np.nan).astype(np.float64),
        max_magnitude,
    )


def compute_variance_limits(
    regularization: Regularization, dataset: Dataset, summary: DataSummary
) -> VarianceLimits:
    """Resolve `regularization` for the columns of `dataset`."""
    if isinstance(regularization, VarianceLimits):
        return regularization
    ranges = summary.ranges
    # A fixed ridge would hide the clusters of a column whose values are all small.
    auto_ridge = _DEFAULT_RIDGE * np.where(ranges > 0, np.minimum(ranges, 1), 1) ** 2
    min_ridge = np.maximum((_MIN_STD_TO_RANGE_RATIO * ranges) ** 2, _MIN_RIDGE)
    ridge = np.maximum(auto_ridge if isinstance(regularization, str) else regularization, min_ridge)
    # These are floors, since a ridge this large would also blend real clusters.
    is_floored = regularization == "resolution"
    return VarianceLimits(
        ridge, _estimate_resolution_variances(dataset, summary) if is_floored else None
    )


def _estimate_resolution_variances(dataset: Dataset, summary: DataSummary) -> FloatArray:
    """Return the variances at which a column's adjacent values blend into one mode.

    That is a std of half the median spacing. A change of category moves two one-hot columns at
    once, so they get twice the variance.
    """
    sample = dataset.take(np.arange(0, dataset.n_rows, -(-dataset.n_rows // _MAX_SPACING_ROWS)))
    values = sample.values if sample.weights is None else sample.values[sample.weights > 0]
    steps, is_two_valued = summary.ranges, np.ones(dataset.n_columns, bool)
    for column, sorted_values in enumerate(np.sort(values.T.astype(np.float64))):
        if len(spacings := compute_spacings(sorted_values)) > 1:
            median_index = (len(spacings) - 1) // 2
            steps[column] = np.partition(spacings, median_index)[median_index]
            is_two_valued[column] = False
    variances = steps**2 / 4
    is_set = values[:, is_two_valued] == summary.maxima[is_two_valued]
    variances[is_two_valued] *= np.where(_find_exclusive_columns(is_set), 2, 1)
    return variances


def _find_exclusive_columns(is_set: BoolArray) -> BoolArray:
    """Return a mask of the columns that are never set in the same row as some other column."""
    indicators = is_set.astype(np.float32)
    is_exclusive = np.empty(indicators.shape[1], bool)
    for columns in split_rows(len(is_exclusive), len(is_exclusive), _MAX_COUNT_ELEMENTS):
        is_exclusive[columns] = ~(indicators[:, columns].T @ indicators).all(axis=1)
    return is_exclusive
