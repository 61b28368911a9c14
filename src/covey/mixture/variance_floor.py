"""Lower bounds on the class standard deviations, and robust initial parameters."""

import math
from functools import partial

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.mixture.parameter_layout import ParameterLayout
from covey.runtime.arrays import FloatArray

_MIN_STD_TO_IQR_RATIO = 1e-4
_MAX_UNIQUE_VALUES = 1000
_MAX_VALUE_RANGE = 1e300


def estimate_numeric_scales(
    layout: ParameterLayout, sample: ArrayDataset, dataset: Dataset
) -> tuple[FloatArray, FloatArray]:
    """Return robust one-class parameters (layout.size,) and minimum stds (n_numeric,).

    The minimum is the error of rounding to the column's median spacing. Without it, the likelihood
    is unbounded for a class of one row or of tied values. `sample` may be `dataset` itself.
    """
    columns = [
        _drop_trailing_nans(column_values)
        for column_values in np.sort(sample.values[:, : layout.n_numeric].T)
    ]
    spacings = list(map(compute_spacings, columns))
    if sample is not dataset and (
        near_constant := [
            index for index, column_spacings in enumerate(spacings) if len(column_spacings) < 2
        ]
    ):
        smallest_values = dataset.reduce(
            partial(_find_smallest_values, near_constant), _merge_smallest_values
        )
        for column, values in zip(near_constant, smallest_values, strict=True):
            columns[column], spacings[column] = (
                np.sort(np.r_[columns[column], values]),
                compute_spacings(values),
            )

    robust_parameters, min_stds = np.ones(layout.size), np.empty(layout.n_numeric)
    for column, (sorted_values, column_spacings) in enumerate(zip(columns, spacings, strict=True)):
        name = layout.schema.columns[layout.numeric_indices[column]].name
        if not len(column_spacings):
            raise ValueError(f"Column {name!r} has only one distinct value. Exclude it.")
        if (value_range := float(sorted_values[-1]) - float(sorted_values[0])) > _MAX_VALUE_RANGE:
            raise ValueError(f"Column {name!r} spans too wide a range to work with. Rescale it.")
        median_index, quartile_index = (len(column_spacings) - 1) // 2, len(sorted_values) // 4
        rounding_std = np.partition(column_spacings, median_index)[median_index] / math.sqrt(12)
        iqr = sorted_values[-1 - quartile_index] - sorted_values[quartile_index]
        min_stds[column] = max(rounding_std, _MIN_STD_TO_IQR_RATIO * iqr)
        robust_parameters[layout.mean_slice.start + column] = sorted_values[len(sorted_values) // 2]
        robust_parameters[layout.std_slice.start + column] = min(
            2 * iqr or value_range, value_range
        )
    return robust_parameters, min_stds


def _drop_trailing_nans(sorted_values: FloatArray) -> FloatArray:
    return sorted_values[: sorted_values.searchsorted(np.nan)]


def compute_spacings(sorted_values: FloatArray) -> FloatArray:
    """Return the positive differences between consecutive `sorted_values`."""
    half_spacings = sorted_values[1:] / 2 - sorted_values[:-1] / 2  # Halved to avoid overflow.
    return 2 * np.minimum(half_spacings[half_spacings > 0], _MAX_VALUE_RANGE)


def _find_smallest_values(columns: list[int], block: Block) -> list[FloatArray]:
    """Return up to _MAX_UNIQUE_VALUES lowest distinct non-missing values of each of `columns`."""
    return [
        _drop_trailing_nans(np.unique(block.values[:, index]))[:_MAX_UNIQUE_VALUES]
        for index in columns
    ]


def _merge_smallest_values(left: list[FloatArray], right: list[FloatArray]) -> list[FloatArray]:
    """Return each column's sorted union of `left` and `right`, cut to _MAX_UNIQUE_VALUES."""
    return [np.union1d(a, b)[:_MAX_UNIQUE_VALUES] for a, b in zip(left, right, strict=True)]
