"""Gower's (1971) distance for numeric, ordinal, nominal and binary columns."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from covey.distance.kernels import ABSENT_CODE, CAP, SLOPE, Gower
from covey.distance.metrics import MIN_SAFE_MAGNITUDE, FittedMetric, create_panel_template
from covey.runtime.arrays import FloatArray
from covey.table.schema import Kind


def fit_gower(
    values: FloatArray, has_missing: bool, kinds: Sequence[Kind], weights: FloatArray
) -> FittedMetric:
    """Fit the column ranges of `values`, (n_rows, n_columns) numbers and level codes."""
    is_ranged = np.array([kind in (Kind.NUMERIC, Kind.ORDINAL) for kind in kinds])
    is_asymmetric = np.array([kind == Kind.ASYMMETRIC_BINARY for kind in kinds])
    ranges = np.fmax.reduce(values) - np.fmin.reduce(values)
    encode: Callable[[FloatArray], FloatArray] = np.asarray
    if (
        is_tiny := (ranges > 0) & (ranges < MIN_SAFE_MAGNITUDE)
    ).any():  # Their reciprocals could overflow.
        encode = partial(np.multiply, np.where(is_tiny, 2.0**500, 1))
        ranges = encode(ranges)
    gower = create_panel_template(Gower, weights, is_mean=True)
    # A constant column adds nothing to the sum, but counts in the mean.
    gower.column_params[:, SLOPE] = weights / np.where(
        is_ranged, np.where(ranges > 0, ranges, np.inf), 1
    )
    # Numeric columns are uncapped, so that a new row outside the range still has a nearest row.
    gower.column_params[:, CAP] = np.where(is_ranged, np.inf, weights)
    gower.column_params[:, ABSENT_CODE] = np.where(is_asymmetric, 0, -np.inf)
    fitted_metric = FittedMetric(encode, gower)
    return fitted_metric.allow_missing() if has_missing or is_asymmetric.any() else fitted_metric
