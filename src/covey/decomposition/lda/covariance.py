"""The pooled within-class covariance, with optional shrinkage, and its whitener."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import iadd
from typing import Any

import numpy as np

from covey.dataset.array import Block, Dataset
from covey.decomposition.lda.whitening import (
    Whitener,
    build_whitener_from_covariance,
    build_whitener_from_factor,
)
from covey.decomposition.linear_map import invert_positive
from covey.decomposition.underflow import check_underflow
from covey.numerics.moments import MAX_DISTRIBUTED_COVARIANCE_COLUMNS, center_rows, compute_moments
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.memory import require_memory
from covey.table.array_validation import raise_invalid_value_error

_MAX_ELEMENTS_PER_PASS = 1 << 22  # in the class covariances that one pass computes


@dataclass(frozen=True)
class WithinClassStats:
    """The covariance is diag(ridge) plus `dense` or, for a wide table, `factor.T @ factor`."""

    weights: FloatArray  # (n_classes,)
    means: FloatArray  # (n_classes, n_columns)
    ridge: FloatArray  # (n_columns,)
    dense: FloatArray | None = None
    factor: FloatArray | None = None
    shrinkages: FloatArray | None = (
        None  # (n_classes,): `dense` omits this fraction of each scatter
    )

    @property
    def class_means(self) -> FloatArray:
        """The means of the classes that have weight."""
        return self.means[self.weights > 0]

    def compute_covariance(self) -> FloatArray:
        """Return the pooled covariance, ridge included, as a dense matrix, if it fits in memory."""
        description = f"The covariance of {len(self.ridge):,} columns"
        require_memory(8 * 3 * len(self.ridge) ** 2, description, "Work with scalings_ instead.")
        if self.factor is not None:
            return self.factor.T @ self.factor + np.diag(self.ridge)
        return np.asarray(self.dense) + np.diag(self.ridge)


def compute_within_class_stats(
    dataset: Dataset, n_classes: int, shrinkage: float | str, column_names: Sequence[Any] | None
) -> tuple[WithinClassStats, Whitener]:
    """Return the class statistics and their whitener. The pooled covariance divides by n."""
    n_rows, n_columns = dataset.n_rows, dataset.n_columns
    n_bytes = 8 * 6 * min(n_rows, n_columns) * n_columns
    require_memory(n_bytes, f"LDA of {n_columns:,} columns", "Reduce them with PCA first.")
    should_stay_partitioned = dataset.is_lazy and n_columns <= MAX_DISTRIBUTED_COVARIANCE_COLUMNS
    if n_rows < n_columns and not should_stay_partitioned:
        within = _compute_factored_stats(dataset, n_classes, shrinkage, column_names)
        assert within.factor is not None
        return within, build_whitener_from_factor(
            within.factor, within.ridge, within.class_means, dataset.dtype
        )
    within = _compute_dense_stats(dataset, n_classes, shrinkage, column_names, float64=False)
    if dataset.dtype == np.float32:
        whitener = build_whitener_from_covariance(
            within.compute_covariance(), within.class_means, dataset.dtype, None
        )
        if not whitener.is_ill_conditioned:
            return within, whitener
        within = _compute_dense_stats(dataset, n_classes, shrinkage, column_names, float64=True)
    measure_projection = partial(_compute_projected_covariance, dataset, within)
    return within, build_whitener_from_covariance(
        within.compute_covariance(), within.class_means, dataset.dtype, measure_projection
    )


def _compute_projected_covariance(
    dataset: Dataset, within: WithinClassStats, matrix: FloatArray
) -> FloatArray:
    """Return `matrix.T` @ the covariance @ `matrix`, projecting the rows before squaring."""
    assert within.shrinkages is not None
    class_factors = (1 - within.shrinkages) / within.weights.sum()
    step = partial(_compute_projected_scatter, within.means, class_factors, matrix)
    return dataset.reduce(step, iadd) + (matrix.T * within.ridge) @ matrix


def _compute_projected_scatter(
    means: FloatArray, class_factors: FloatArray, matrix: FloatArray, block: Block
) -> FloatArray:
    """Return the scatter of `(row - its class mean) @ matrix` over `block`.

    Each row counts by its weight times its class's entry of `class_factors`.
    """
    values, codes = block.values, np.asarray(block.targets)
    weights = class_factors[codes] * (1 if block.weights is None else block.weights)
    if not (has_weight := weights > 0).all():  # A zero-weight row may contain NaN.
        values, codes, weights = values[has_weight], codes[has_weight], weights[has_weight]
    centered = means[codes]
    scores = np.subtract(values, centered, out=centered) @ matrix
    scores *= np.sqrt(weights)[:, None]
    return scores.T @ scores


def _compute_dense_stats(
    dataset: Dataset,
    n_classes: int,
    shrinkage: float | str,
    column_names: Sequence[Any] | None,
    float64: bool,
) -> WithinClassStats:
    """Compute the covariance as a dense matrix. `shrinkage="auto"` needs additional passes."""
    pooled = compute_moments(dataset, n_classes, float64=float64)
    if not np.isfinite(pooled.scatter.diagonal()).all():
        raise_invalid_value_error(dataset, column_names, allow_missing=False)
    total_weight = pooled.weights.sum()
    covariance = pooled.scatter / total_weight
    check_underflow(dataset, pooled.means, covariance.diagonal(), column_names, is_scaled=True)
    if not isinstance(shrinkage, str):
        ridge = np.full(dataset.n_columns, shrinkage * covariance.diagonal().mean())
        shrunk, shrinkages = (1 - shrinkage) * covariance, np.full(n_classes, shrinkage)
        return WithinClassStats(
            pooled.weights, pooled.means, ridge, dense=shrunk, shrinkages=shrinkages
        )

    # Standardizing keeps fourth powers in range.
    scales = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    shrunk, ridge = np.zeros_like(covariance), np.zeros(dataset.n_columns)
    shrinkages = np.zeros(n_classes)
    present_classes, classes_per_pass = (
        np.flatnonzero(pooled.weights),
        max(1, _MAX_ELEMENTS_PER_PASS // shrunk.size),
    )
    for codes in np.split(
        present_classes, range(classes_per_pass, len(present_classes), classes_per_pass)
    ):
        step = partial(
            _compute_class_products, codes=codes, means=pooled.means[codes], scales=scales
        )
        for code, weight, (scatter, fourth_moments) in zip(
            codes, pooled.weights[codes], dataset.reduce(step, iadd), strict=True
        ):
            variances = scatter.diagonal() / weight
            inverse_variances = invert_positive(variances)
            squared_correlation_sum = (
                inverse_variances @ (scatter / weight) ** 2 @ inverse_variances
            )
            class_shrinkage = _estimate_ledoit_wolf_shrinkage(
                squared_correlation_sum,
                inverse_variances @ fourth_moments @ inverse_variances,
                weight,
                variances,
            )
            shrinkages[code] = class_shrinkage
            shrunk += (1 - class_shrinkage) / total_weight * scatter
            ridge += class_shrinkage * weight / total_weight * variances
    shrunk *= np.outer(scales, scales)
    return WithinClassStats(
        pooled.weights, pooled.means, ridge * scales**2, dense=shrunk, shrinkages=shrinkages
    )


def _compute_class_products(
    block: Block, codes: IntArray, means: FloatArray, scales: FloatArray
) -> FloatArray:
    """Return (n_codes, 2, n_columns, n_columns): products of centered values and their squares."""
    products = np.zeros((len(codes), 2, len(scales), len(scales)))
    for code, mean, (scatter, fourth_moments) in zip(codes, means, products, strict=True):
        is_member = block.targets == code
        members = np.flatnonzero(is_member if block.weights is None else is_member * block.weights)
        centered = block.values[members] - mean
        centered /= scales
        weighted = centered
        if block.weights is not None:
            weighted = centered * np.sqrt(block.weights[members])[:, None]
        np.matmul(weighted.T, weighted, out=scatter)
        weighted *= centered
        np.matmul(weighted.T, weighted, out=fourth_moments)
    return products


@np.errstate(invalid="ignore", over="ignore")
def _compute_factored_stats(
    dataset: Dataset, n_classes: int, shrinkage: float | str, column_names: Sequence[Any] | None
) -> WithinClassStats:
    """Compute the covariance as `factor.T @ factor` plus a ridge, with all rows in memory."""
    full_block = dataset.take(np.arange(dataset.n_rows))
    weights = np.ones(dataset.n_rows) if full_block.weights is None else full_block.weights
    class_weights = np.bincount(np.asarray(full_block.targets), weights, n_classes).astype(
        np.float64
    )
    means, ridge = np.zeros((n_classes, dataset.n_columns)), np.zeros(dataset.n_columns)
    factors, pooled_variances = [], np.zeros(dataset.n_columns)
    for code in np.flatnonzero(class_weights):
        members = (full_block.targets == code) & (weights > 0)
        values, weight = full_block.values[members], class_weights[code]
        means[code], factor = center_rows(values, weights[members])
        factor *= np.sqrt(weights[members] / weight)[:, None]
        variances = np.vecdot(factor.T, factor.T)
        if not np.isfinite(variances).all():
            raise_invalid_value_error(dataset, column_names, allow_missing=False)
        if isinstance(shrinkage, str):
            inverse_variances = invert_positive(variances)
            squared_correlation_sum = np.square((factor * inverse_variances) @ factor.T).sum()
            fourth_moment = (
                weights[members] @ ((values - means[code]) ** 2 @ inverse_variances) ** 2
            )
            class_shrinkage, target = (
                _estimate_ledoit_wolf_shrinkage(
                    squared_correlation_sum, fourth_moment, weight, variances
                ),
                variances,
            )
        else:
            class_shrinkage, target = shrinkage, variances.mean()
        pooled_variances += weight / class_weights.sum() * variances
        ridge += class_shrinkage * weight / class_weights.sum() * target
        factors.append(factor * np.sqrt((1 - class_shrinkage) * weight / class_weights.sum()))
    check_underflow(dataset, means, pooled_variances, column_names, is_scaled=True)
    return WithinClassStats(class_weights, means, ridge, factor=np.concatenate(factors))


def _estimate_ledoit_wolf_shrinkage(
    squared_correlation_sum: float, fourth_moment: float, weight: float, variances: FloatArray
) -> float:
    """Return the Ledoit-Wolf shrinkage of the correlations toward zero, in [0, 1].

    `fourth_moment` is the weighted sum of the standardized rows' norms to the fourth power.
    """
    off_diagonal = squared_correlation_sum - np.count_nonzero(variances)
    sampling_error = (fourth_moment / weight - squared_correlation_sum) / weight
    return float(np.clip(sampling_error / off_diagonal, 0, 1)) if off_diagonal > 1e-12 else 0.0
