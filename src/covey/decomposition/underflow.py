"""Detect columns whose variance underflows, which would otherwise be treated as constant."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from covey.dataset.array import Block, Dataset
from covey.numerics.moments import compute_column_moments
from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.table.array_validation import format_column_label

_MIN_STD = 1e-150
# Values of larger magnitude cannot differ by less than _MIN_STD.
_MAX_UNDERFLOW_MAGNITUDE = _MIN_STD / float(np.finfo(np.float64).eps)
_RESCALE_FACTOR = 1e200


def check_underflow(
    dataset: Dataset,
    means: FloatArray,
    variances: FloatArray,
    column_names: Sequence[Any] | None,
    *,
    is_scaled: bool,
) -> None:
    """Raise ValueError if a column's variance has underflowed. `means` is (n_groups, n_columns).

    Unless `is_scaled`, such a column is negligible beside any other, and is then not an error.
    """
    critical_variance = variances.min() if is_scaled else variances.max()
    if critical_variance >= _MIN_STD**2 or dataset.dtype == np.float32:
        return
    magnitudes, is_below_minimum = np.abs(means).max(axis=0), variances < _MIN_STD**2
    is_candidate = is_below_minimum & (magnitudes < _MAX_UNDERFLOW_MAGNITUDE)
    if not is_below_minimum.all():  # All-zero columns are common, and do not justify another pass.
        is_candidate &= (magnitudes > 0) | (variances > 0)
    candidates = np.flatnonzero(is_candidate)
    if not len(candidates):
        return
    rescaled_moments = compute_column_moments(
        dataset.map(partial(_rescale_columns, columns=candidates), n_columns=len(candidates))
    )
    if rescaled_moments.sum_of_squares.any():
        name = format_column_label(
            int(candidates[rescaled_moments.sum_of_squares.argmax()]), column_names
        )
        raise ValueError(
            f"Column {name} varies by less than {_MIN_STD:g}, which is too small to "
            "square. Rescale the column."
        )


@np.errstate(over="ignore")  # A zero-weight row may contain any value.
def _rescale_columns(block: Block, columns: IntArray) -> Block:
    """Return `block` with only `columns`, multiplied by _RESCALE_FACTOR."""
    values = block.values[:, columns] * _RESCALE_FACTOR
    if not sparse.issparse(values):
        values = as_read_only(np.ascontiguousarray(values))
    return block._replace(values=values)
