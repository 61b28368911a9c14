"""A fitted PCA as arrays, and the functions that apply it to rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from covey.dataset.array import Block, Dataset
from covey.decomposition.linear_map import (
    CenteredProduct,
    invert_positive,
    multiply_dataset,
    raise_invalid_block_error,
)
from covey.decomposition.pca.imputation import FactorImputer, PrecisionImputer
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads


@dataclass(frozen=True)
class Projection:
    """The parameters of a fitted PCA. Variances are of the scaled columns, divided by n - 1."""

    mean: FloatArray  # (n_columns,)
    scale: FloatArray  # (n_columns,): each column's divisor
    components: FloatArray  # (n_components, n_columns)
    variances: FloatArray  # (n_components,)
    column_variances: FloatArray  # (n_columns,)
    total_weight: float
    covariance: FloatArray | None = None  # stored only for narrow data, to impute missing values
    whiten: bool = False

    @property
    def variance_ratios(self) -> FloatArray:
        """Each component's fraction of the total variance of all columns."""
        return self.variances / (self.column_variances.sum() or 1.0)

    @property
    def noise_variance(self) -> float:
        """The mean variance of the discarded components, out of min(n_rows, n_columns)."""
        n_discarded = min(np.ceil(self.total_weight), len(self.mean)) - len(self.variances)
        total_variance = self.column_variances.sum()
        residual_variance = total_variance - self.variances.sum()
        return (
            float(residual_variance / n_discarded)
            if n_discarded > 0 and residual_variance > 1e-14 * total_variance
            else 0.0
        )

    @property
    def correlations(self) -> FloatArray:
        """(n_columns, n_components): each column's correlation with each component's scores."""
        loadings = self.components.T * np.sqrt(self.variances)
        return loadings * invert_positive(np.sqrt(self.column_variances))[:, None]

    @cached_property
    def imputer(self) -> PrecisionImputer | FactorImputer:
        """A precision imputer if `covariance` is stored, else a factor imputer."""
        if self.covariance is not None:
            unscaled = self.covariance * np.outer(self.scale, self.scale)
            return PrecisionImputer.from_covariance(self.mean, unscaled, self.total_weight)
        total_variance = float(self.column_variances.sum())
        return FactorImputer.from_components(
            self.mean,
            self.scale,
            self.variances,
            self.components,
            total_variance,
            self.total_weight,
        )


@limit_blas_threads()
def compute_scores(
    projection: Projection, dataset: Dataset, column_names: Sequence[Any] | None = None
) -> FloatArray:
    """Return the scores of each row. Missing values are imputed by their conditional means."""
    matrix = projection.components.T / projection.scale[:, None]
    if projection.whiten:
        matrix *= invert_positive(np.sqrt(projection.variances))
    product = CenteredProduct(dataset, projection.mean, matrix)
    write_block = partial(
        _write_scores, projection=projection, product=product, column_names=column_names
    )
    return product.configure_blocks(dataset).collect_outputs(
        write_block, dataset.dtype, matrix.shape[1]
    )


def _write_scores(
    block: Block,
    _: None,
    out: FloatArray,
    projection: Projection,
    product: CenteredProduct,
    column_names: Sequence[Any] | None,
) -> None:
    """Write the scores of `block` to `out`, imputing only the rows whose scores are not finite."""
    is_finite = np.isfinite(product.multiply_rows(block.values, out)[:, 0])
    if is_finite.all():
        return
    if not sparse.issparse(block.values):
        incomplete_rows = block.values[~is_finite]
        if not np.isinf(incomplete_rows).any():
            out[~is_finite] = product.multiply_rows(projection.imputer.impute_rows(incomplete_rows))
    if not np.isfinite(out[:, 0]).all():
        raise_invalid_block_error(block, column_names, allow_missing=True)


@limit_blas_threads()
def reconstruct_rows(projection: Projection, scores: Dataset) -> FloatArray:
    """Return the rows, in the original units, that have these scores and no residual."""
    axes = projection.components * projection.scale
    if projection.whiten:
        axes *= np.sqrt(projection.variances)[:, None]
    product = CenteredProduct(scores, np.zeros(len(axes)), axes, projection.mean)
    return multiply_dataset(scores, product, None)


@limit_blas_threads()
def impute_missing_values(
    projection: Projection, dataset: Dataset, column_names: Sequence[Any] | None = None
) -> FloatArray:
    """Return the rows of `dataset` with each missing value replaced by its conditional mean."""
    write_block = partial(_write_imputed_rows, projection=projection, column_names=column_names)
    return dataset.resize_blocks(4 * dataset.n_columns).collect_outputs(
        write_block, dataset.dtype, dataset.n_columns
    )


def _write_imputed_rows(
    block: Block,
    _: None,
    out: FloatArray,
    projection: Projection,
    column_names: Sequence[Any] | None,
) -> None:
    """Write the rows of `block` to `out` with NaN imputed. Raise ValueError on infinity."""
    if np.isinf(block.values).any():
        raise_invalid_block_error(block, column_names, allow_missing=True)
    out[...] = projection.imputer.impute_rows(block.values)
