"""Scale rows to unit Euclidean norm, without overflow or underflow in the squares."""

from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.runtime.jit import kernel

_MIN_SAFE_SQUARED_NORM = 1e-280  # Below this, the squares have lost precision to underflow.


class UnitRows(NamedTuple):
    values: FloatArray  # NaN in a row of zeros, which has no direction
    has_finite_norms: bool


def normalize_rows(values: FloatArray, indptr: IntArray | None = None) -> UnitRows:
    """Normalize the rows of a matrix, or those of a CSR matrix given as its data and `indptr`."""
    if indptr is None:
        indptr = np.arange(len(values) + 1) * values.shape[1]
    normalized = np.empty(values.shape, values.dtype)
    has_finite_norms = _write_unit_rows(
        as_read_only(values.ravel()), indptr.astype(np.int64), normalized.ravel()
    )
    return UnitRows(normalized, has_finite_norms)


@kernel(reassociate=True)
def _write_unit_rows(data: FloatArray, indptr: IntArray, normalized: FloatArray) -> bool:
    """Write the unit-norm rows of `data` to `normalized`. Return whether every norm is finite."""
    has_finite_norms = True
    for row in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        squared_norm = 0.0
        for entry in range(start, stop):
            squared_norm += np.float64(data[entry]) * np.float64(data[entry])
        norm = np.sqrt(squared_norm)
        if not _MIN_SAFE_SQUARED_NORM < squared_norm < np.inf:
            norm = 0.0
            for entry in range(start, stop):
                norm = np.hypot(norm, np.float64(data[entry]))
            has_finite_norms &= norm < np.inf
        for entry in range(start, stop):
            normalized[entry] = data[entry] / norm
    return has_finite_norms
