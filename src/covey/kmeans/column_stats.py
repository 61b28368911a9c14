"""Column means and total SSE, computed in one pass."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from covey.dataset.array import Block, Dataset
from covey.kmeans.kernels.centers import NonFiniteError
from covey.numerics.moments import compute_column_moments
from covey.runtime.arrays import FloatArray, as_read_only


class FeatureStats(NamedTuple):
    total_weight: float
    observed_weights: FloatArray  # (n_columns,) total weight of each column's observed values
    mean: FloatArray  # (n_columns,); zero for a column with no observed value
    total_sse: float  # about the mean

    @property
    def variance(self) -> float:
        """The mean of the columns' variances."""
        return self.total_sse / (self.total_weight * len(self.mean)) if self.total_weight else 0.0


@np.errstate(over="ignore", invalid="ignore")
def compute_feature_stats(dataset: Dataset) -> FeatureStats:
    """Return the statistics of the observed values. Raises NonFiniteError if they overflow."""
    moments = compute_column_moments(
        dataset.map(_exclude_unassigned_rows) if dataset.is_sparse else dataset
    )
    total_sse = float(moments.sum_of_squares.sum())
    if not np.isfinite(total_sse):
        raise NonFiniteError
    return FeatureStats(moments.total_weight, moments.weights, moments.means, max(total_sse, 0.0))


def _exclude_unassigned_rows(block: Block) -> Block:
    """Give zero weight to the sparse rows that `normalize_block` marked with a NaN."""
    values: sparse.csr_array = block.values
    is_marker = np.isnan(values.data)
    if not is_marker.any():
        return block
    weights = np.ones(values.shape[0]) if block.weights is None else block.weights.copy()
    weights[values.indptr.searchsorted(np.flatnonzero(is_marker), side="right") - 1] = 0
    data = as_read_only(np.where(is_marker, 0, values.data))
    unmarked = sparse.csr_array((data, values.indices, values.indptr), values.shape)
    return block._replace(values=unmarked, weights=weights)
