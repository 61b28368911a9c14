"""Rows that k-means would misread beside far values, in columns under the balanced scaling."""

import math

import numpy as np
from scipy.spatial import KDTree

from covey.analysis.explore.outliers import disable_clipping
from covey.analysis.preprocess import PreprocessedTable
from covey.k_selection.valley.partitions import MIN_TESTABLE_SIZE
from covey.runtime.arrays import FloatArray, IntArray, as_read_only

_MIN_FAR_Z = 4.0  # By Chebyshev's inequality, such a center has at most 1/16 of the rows.
_FAR_CENTER_PENALTY = 2 * math.log(100)  # prior odds of 1 to 100, as a squared distance
_MAX_NEIGHBOR_DISTANCE = 3.0  # root mean square over the columns, in standard deviations
_MAX_TESTED_ROW_COUNT = 20_000


def has_far_center(centers: FloatArray) -> bool:
    """Return whether any coordinate of `centers` is at least `_MIN_FAR_Z` in magnitude."""
    return bool((np.abs(centers) >= _MIN_FAR_Z).any())


def impute_far_features(values: FloatArray, centers: FloatArray) -> FloatArray:
    """Fill the missing cells in which some center is far, from each row's likeliest center.

    Without those cells a row is about as near to a tiny, far cluster as to the bulk. Return
    `values` itself if there is nothing to fill.
    """
    is_far = np.abs(centers) >= _MIN_FAR_Z
    is_far_feature = is_far.any(axis=0)
    rows = np.flatnonzero(np.isnan(values[:, is_far_feature]).any(axis=1))
    rows = rows[~np.isnan(values[rows]).all(axis=1)]
    if not len(rows):
        return values
    incomplete = values[rows]
    is_missing = np.isnan(incomplete)
    costs = np.column_stack([np.nansum((incomplete - center) ** 2, axis=1) for center in centers])
    costs += _FAR_CENTER_PENALTY * (is_far.any(axis=1) & ~(~is_missing @ is_far.T))
    imputed = values.copy()
    imputed[rows] = np.where(is_missing & is_far_feature, centers[costs.argmin(axis=1)], incomplete)
    return as_read_only(imputed)


def find_clipped_outliers(prepared: PreprocessedTable) -> IntArray:
    """Return scattered rows that are clipped in several columns, and so would pose as a cluster."""
    clipped_rows = np.concatenate([np.empty(0, np.intp), *prepared.clipped.values()])
    rows, clipped_counts = np.unique(clipped_rows, return_counts=True)
    rows = rows[clipped_counts >= 2]
    if not MIN_TESTABLE_SIZE <= len(rows) <= _MAX_TESTED_ROW_COUNT:
        return np.empty(0, np.intp)
    unclipped = disable_clipping(prepared.encoding).transform(prepared.table.take(rows)).values
    # Rows that stay close together without clipping are a real group.
    is_clipped = ~np.isclose(unclipped, prepared.values[rows], equal_nan=True)
    limit = np.sqrt(np.finfo(np.float32).max)  # Squared distances must stay finite.
    points = np.nan_to_num(unclipped[:, is_clipped.any(axis=0)]).clip(-limit, limit)
    if not points.shape[1]:
        return np.empty(0, np.intp)
    distances = KDTree(points).query(points, [MIN_TESTABLE_SIZE])[0][:, 0]
    return rows[distances > _MAX_NEIGHBOR_DISTANCE * math.sqrt(points.shape[1])]
