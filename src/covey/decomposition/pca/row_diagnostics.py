"""Per-row diagnostics of a fitted PCA: distances, contributions and log density."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from covey.dataset.array import Block, Dataset
from covey.decomposition.linear_map import (
    CenteredProduct,
    invert_positive,
    raise_invalid_block_error,
)
from covey.decomposition.pca.model import Projection
from covey.numerics.moments import iter_dense_chunks
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads

_ELEMENTS_PER_CHUNK = 1 << 16


class ProjectedRows(NamedTuple):
    """Complete, dense rows and their unwhitened scores."""

    projection: Projection
    values: FloatArray
    scores: FloatArray

    def standardize_values(self) -> FloatArray:
        """Return a copy of `values`, centered and scaled as in the fit."""
        centered = self.values - self.projection.mean
        if (self.projection.scale != 1).any():
            centered /= self.projection.scale
        return centered

    def compute_squared_residuals(self) -> FloatArray:
        """Return each standardized row's squared distance from the space of the components."""
        # Subtracting squared norms instead would lose a small residual to cancellation.
        residuals = self.standardize_values()
        residuals -= np.matmul(self.scores, self.projection.components, np.empty_like(residuals))
        return _compute_squared_norms(residuals)


type RowDiagnostic = Callable[[ProjectedRows], FloatArray]


def compute_hotelling_t2(projected: ProjectedRows) -> FloatArray:
    """Return each row's sum of squared scores over their variances, ignoring null axes."""
    return projected.scores**2 @ invert_positive(projected.projection.variances)


def compute_residual_distance(projected: ProjectedRows) -> FloatArray:
    """Return each standardized row's distance from the space of the components."""
    return np.sqrt(projected.compute_squared_residuals())


def compute_row_cos2(projected: ProjectedRows) -> FloatArray:
    """Return each squared score over its row's squared standardized distance from the mean."""
    return (
        projected.scores**2
        * invert_positive(_compute_squared_norms(projected.standardize_values()))[:, None]
    )


def compute_row_contributions(projected: ProjectedRows) -> FloatArray:
    """Return each squared score over its component's sum of squares in the training data."""
    sums_of_squares = projected.projection.variances * (projected.projection.total_weight - 1)
    return projected.scores**2 * invert_positive(sums_of_squares)


def compute_log_density(projected: ProjectedRows) -> FloatArray:
    """Return the probabilistic PCA log density in the original units, ignoring null axes."""
    projection, squared_distances = projected.projection, compute_hotelling_t2(projected)
    variances, noise_variance = projection.variances, projection.noise_variance
    log_normalizer = np.log(2 * np.pi * variances[variances > 0]).sum()
    if noise_variance:
        squared_distances += projected.compute_squared_residuals() / noise_variance
        log_normalizer += (len(projection.mean) - len(variances)) * np.log(
            2 * np.pi * noise_variance
        )
    return -(squared_distances + log_normalizer) / 2 - np.log(projection.scale).sum()


def _compute_squared_norms(rows: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


@limit_blas_threads()
def compute_row_diagnostic(
    projection: Projection,
    dataset: Dataset,
    diagnostic: RowDiagnostic,
    n_outputs: int | None = None,
    column_names: Sequence[Any] | None = None,
) -> FloatArray:
    """Return `diagnostic` for each row, imputing missing values by their conditional means."""
    matrix = projection.components.T / projection.scale[:, None]
    product = CenteredProduct(dataset, projection.mean, matrix, float64=True)
    write_block = partial(
        _write_diagnostic,
        projection=projection,
        product=product,
        diagnostic=diagnostic,
        column_names=column_names,
    )
    return product.configure_blocks(
        dataset, 3 * product.work_per_row + dataset.n_columns
    ).collect_outputs(write_block, np.float64, n_outputs)


def _write_diagnostic(
    block: Block,
    _: None,
    out: FloatArray,
    projection: Projection,
    product: CenteredProduct,
    diagnostic: RowDiagnostic,
    column_names: Sequence[Any] | None,
) -> None:
    """Write `diagnostic` for the rows of `block` to `out`, in dense chunks."""
    for chunk in iter_dense_chunks(block, max(_ELEMENTS_PER_CHUNK, 64 * len(projection.mean))):
        values = chunk.values
        scores = product.multiply_rows(values)
        if not np.isfinite(scores[:, 0]).all():
            if sparse.issparse(block.values) or np.isinf(values).any():
                raise_invalid_block_error(block, column_names, allow_missing=True)
            values = projection.imputer.impute_rows(values)
            scores = product.multiply_rows(values)
        start = chunk.start - block.start
        out[start : start + len(values)] = diagnostic(ProjectedRows(projection, values, scores))
