"""Row normalization for cosine: between unit vectors, squared distance is twice cosine distance.

A row of zeros has no direction. It becomes NaN, which marks it as unassigned.
"""

import numpy as np
from scipy import sparse

from covey.dataset.array import Block
from covey.kmeans.kernels.centers import NonFiniteError
from covey.numerics.normalize import normalize_rows
from covey.runtime.arrays import FloatArray, IntArray, as_read_only


def normalize_block(block: Block) -> Block:
    """Return `block` with unit-norm rows. An empty CSR row gets one NaN entry."""
    values = block.values
    if isinstance(values, np.ndarray):
        return block._replace(values=as_read_only(normalize_finite_rows(values)))
    data = normalize_finite_rows(values.data, values.indptr)
    indices, indptr = values.indices, values.indptr
    is_empty = indptr[1:] == indptr[:-1]
    if is_empty.any():
        insert_offsets = indptr[:-1][is_empty]
        data, indices = (
            np.insert(data, insert_offsets, np.nan),
            np.insert(indices, insert_offsets, 0),
        )
        indptr = indptr + np.cumulative_sum(is_empty, dtype=indptr.dtype, include_initial=True)
    normalized = sparse.csr_array(values.shape, dtype=data.dtype)
    normalized.data, normalized.indices, normalized.indptr = map(
        as_read_only, (data, indices, indptr)
    )
    return block._replace(values=normalized)


def normalize_finite_rows(values: FloatArray, indptr: IntArray | None = None) -> FloatArray:
    """Return `values` with unit-norm rows. Raise NonFiniteError if a norm is not finite.

    With `indptr`, `values` is the data of a CSR matrix.
    """
    normalized, has_finite_norms = normalize_rows(values, indptr)
    if not has_finite_norms:
        raise NonFiniteError
    return normalized
