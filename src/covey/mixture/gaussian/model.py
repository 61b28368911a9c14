"""The parameters of a fitted Gaussian mixture, and row scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.mixture.family import RowPosteriors
from covey.mixture.gaussian.expectation import (
    LOG_SQRT_TWO_PI,
    MIN_LOG_DENSITY,
    DensityTerms,
    run_e_step,
)
from covey.mixture.gaussian.matrices import (
    CovarianceType,
    compute_cholesky_factors,
    compute_precision_factors,
    get_diagonals,
    multiply_by_transpose,
    multiply_vectors,
    transpose_matrices,
)
from covey.mixture.model import LikelihoodTotals, compute_likelihood_totals
from covey.numerics.labels import NOISE
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.error_context import InvalidRowError, get_original_row_number
from covey.table.array_validation import raise_invalid_value_error

type ColumnNames = Sequence[Any] | None


def build_density_terms(
    weights: FloatArray, means: FloatArray, factors: FloatArray
) -> DensityTerms:
    """Return the E step's terms for components with any leading shape, which is flattened."""
    n_columns, width = factors.shape[-2:]
    factors = factors.reshape(-1, n_columns, width)
    precision_factors = compute_precision_factors(factors)
    log_determinants = np.log(get_diagonals(factors)).sum(axis=1)
    return DensityTerms(
        np.log(weights).ravel() - log_determinants - n_columns * LOG_SQRT_TWO_PI,
        means.reshape(-1, n_columns).copy(),
        transpose_matrices(precision_factors).copy(),
        multiply_by_transpose(precision_factors),
    )


def estimate_work_per_row(n_components: int, n_columns: int, width: int) -> int:
    """Return the cost of one row's E step, in the scalar multiply-adds that size blocks."""
    return n_components * (n_columns * (width + 8) + 64) // 32


@dataclass(frozen=True, eq=False)
class GaussianModel:
    """A mixture of multivariate normal distributions."""

    covariance_type: CovarianceType
    weights: FloatArray  # (n_components,)
    means: FloatArray  # (n_components, n_columns)
    # (n_components, n_columns, width) the covariances' lower Cholesky factors. Width is 1 for
    # "diag" and "spherical", whose factors are standard deviations.
    factors: FloatArray

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        k, n_columns = self.means.shape
        n_entries = n_columns * (n_columns + 1) // 2
        counts = {"full": k * n_entries, "tied": n_entries, "diag": k * n_columns, "spherical": k}
        return k * (n_columns + 1) - 1 + counts[self.covariance_type]

    def reorder_components(self, order: IntArray) -> Self:
        """Return the model in which component `order[i]` has the number i."""
        return replace(
            self, weights=self.weights[order], means=self.means[order], factors=self.factors[order]
        )

    @limit_blas_threads()
    def reorder_columns(self, order: IntArray) -> Self:
        """Return the model in which column `order[i]` has the index i."""
        factors = self.factors[:, order]
        if factors.shape[2] > 1:
            factors = compute_cholesky_factors(multiply_by_transpose(factors))
        return replace(self, means=self.means[:, order], factors=factors)

    def predict_labels(self, dataset: Dataset, names: ColumnNames = None) -> Any:
        """Return each row's most probable component, or -1 if all its values are missing."""
        return self._collect_field(dataset, names, "labels", np.intp)

    def compute_probabilities(self, dataset: Dataset, names: ColumnNames = None) -> Any:
        """Return the posterior probabilities, of shape (n_rows, n_components)."""
        return self._collect_field(dataset, names, "probabilities", np.float64, len(self.weights))

    def compute_log_likelihoods(self, dataset: Dataset, names: ColumnNames = None) -> Any:
        """Return the log-density of each row's observed values."""
        return self._collect_field(dataset, names, "log_likelihoods", np.float64)

    def compute_totals(self, dataset: Dataset, names: ColumnNames = None) -> LikelihoodTotals:
        """Return the weight and log-likelihood totals of `dataset`."""
        return self._resize_blocks(dataset).reduce(
            partial(_compute_block_totals, self._terms, names), LikelihoodTotals.merge
        )

    def classify(self, values: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each row's label and its posterior probability, which is NaN for label -1."""
        outputs = self._resize_blocks(ArrayDataset(values)).collect_outputs(
            partial(_write_classification, self._terms), np.float64, 2
        )
        return outputs[:, 0].astype(np.intp), outputs[:, 1]

    @limit_blas_threads()
    def draw_rows(self, n_rows: int, rng: np.random.Generator) -> tuple[FloatArray, IntArray]:
        """Return `n_rows` random rows grouped by component, and the component of each."""
        counts = rng.multinomial(n_rows, self.weights / self.weights.sum())
        groups = [
            mean + multiply_vectors(factor, rng.standard_normal((count, len(mean))))
            for mean, factor, count in zip(self.means, self.factors, counts, strict=True)
        ]
        return np.concatenate(groups), np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def _terms(self) -> DensityTerms:
        with limit_blas_threads():
            return build_density_terms(self.weights, self.means, np.array(self.factors, order="C"))

    def _resize_blocks(self, dataset: Dataset) -> Dataset:
        return dataset.resize_blocks(estimate_work_per_row(*self.factors.shape))

    def _collect_field(
        self,
        dataset: Dataset,
        names: ColumnNames,
        field: str,
        dtype: Any,
        n_outputs: int | None = None,
    ) -> Any:
        """Return the `field` of the rows' `RowPosteriors`, lazily if `dataset` is lazy."""
        write_block = partial(_write_field, self._terms, names, field)
        return self._resize_blocks(dataset).collect_outputs(write_block, dtype, n_outputs)


def _score_block(terms: DensityTerms, names: ColumnNames, block: Block) -> RowPosteriors:
    """Return the posteriors of `block`. Raise InvalidRowError if a row's density overflows."""
    values, outputs = block.values, np.empty((len(block.values), len(terms.means) + 1))
    run_e_step(terms, 1, block, outputs)
    probabilities, log_likelihoods = outputs[:, :-1], outputs[:, -1]
    if not (is_in_range := log_likelihoods > MIN_LOG_DENSITY / 10).all():
        if np.isinf(values).any():
            raise_invalid_value_error(ArrayDataset(values, start=block.start), names)
        row = get_original_row_number(block.start + int(is_in_range.argmin()))
        raise InvalidRowError(
            f"Row {row} holds a number too far from every component to score. Correct it, or "
            "mark it as missing."
        )
    labels, candidates = probabilities.argmax(axis=1), np.flatnonzero(np.isnan(values[:, 0]))
    empty_rows = candidates[np.isnan(values[candidates]).all(axis=1)]
    labels[empty_rows], log_likelihoods[empty_rows] = NOISE, 0
    return RowPosteriors(labels, probabilities, log_likelihoods)


def _write_field(
    terms: DensityTerms, names: ColumnNames, field: str, block: Block, _: None, out: Array
) -> None:
    out[:] = getattr(_score_block(terms, names, block), field)


def _write_classification(terms: DensityTerms, block: Block, _: None, out: Array) -> None:
    """Write to `out` (n_rows, 2) each row's label and its probability."""
    labels, probabilities, _log_likelihoods = _score_block(terms, None, block)
    out[:, 0] = labels
    out[:, 1] = np.where(labels == NOISE, np.nan, probabilities[np.arange(len(labels)), labels])


def _compute_block_totals(
    terms: DensityTerms, names: ColumnNames, block: Block
) -> LikelihoodTotals:
    return compute_likelihood_totals(_score_block(terms, names, block), block.weights)
