"""Fit PCA to data with missing values, by expectation-maximization (EM)."""

import warnings
from dataclasses import replace
from functools import partial
from operator import iadd

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.decomposition.linear_map import invert_positive
from covey.decomposition.pca.column_stats import PCAColumnStats
from covey.decomposition.pca.imputation import FactorImputer, PrecisionImputer
from covey.numerics.lanczos import compute_dense_eigenpairs
from covey.numerics.moments import ColumnMoments, Moments, compute_moments, merge_moments
from covey.runtime.arrays import FloatArray, as_read_only

# In standard deviations, or their products: below the sampling error of any practical dataset.
_TOLERANCE = 1e-4
_MAX_ITERATIONS = 1000
# After this many iterations the rank may only increase, which prevents oscillation.
_FREE_RANK_ITERATIONS = 20
_ANDERSON_HISTORY = 5
_WARM_START_ROWS = 20_000
_OVERSAMPLING = 8  # Iterating on extra axes makes the modeled ones converge sooner.


def estimate_complete_moments(dataset: Dataset, observed: ColumnMoments) -> tuple[Moments, int]:
    """Return the expected moments of the complete data, and the number of iterations.

    The scatter includes the conditional variance of each imputed value. Without it, variances would
    shrink and correlations grow with the fraction of missing values.
    """
    mean, covariance = observed.means, np.diag(observed.sum_of_squares / observed.weights)
    if dataset.n_rows > 8 * _WARM_START_ROWS:
        sample = dataset.take(
            np.random.default_rng(0).integers(dataset.n_rows, size=_WARM_START_ROWS)
        )
        weight = _WARM_START_ROWS if sample.weights is None else sample.weights.sum()
        if weight > 0:
            weights = None if sample.weights is None else sample.weights / weight * _WARM_START_ROWS
            sampled = ArrayDataset(sample.values, weights)
            initial, _ = _run_em(sampled, observed, mean, covariance, 10 * _TOLERANCE)
            mean, covariance = initial.means[0], initial.scatter / initial.weights[0]
    expected, n_iter = _run_em(dataset, observed, mean, covariance, _TOLERANCE)
    if n_iter == _MAX_ITERATIONS:
        _warn_not_converged()
    return expected, n_iter


def _run_em(
    dataset: Dataset,
    observed: ColumnMoments,
    mean: FloatArray,
    covariance: FloatArray,
    tolerance: float,
) -> tuple[Moments, int]:
    """Run EM from `mean` and `covariance` until no standardized entry changes by `tolerance`."""
    total_weight = observed.total_weight
    stds = np.sqrt(
        np.where(observed.sum_of_squares > 0, observed.sum_of_squares / observed.weights, 1)
    )
    # The estimate is one matrix, in standard units: the covariance, then the mean's shift.
    scales = np.outer(np.append(stds, 1), stds)
    estimate = np.vstack([covariance, mean - observed.means]) / scales
    dataset, accelerator = dataset.resize_blocks(4 * dataset.n_columns), _AndersonAccelerator()
    min_rank = 1
    for n_iter in range(1, _MAX_ITERATIONS + 1):
        covariance, shift = (estimate * scales)[:-1], estimate[-1] * stds
        imputer = PrecisionImputer.from_covariance(
            observed.means + shift, covariance, total_weight, min_rank
        )
        min_rank = imputer.rank if n_iter > _FREE_RANK_ITERATIONS else 1
        expected = dataset.reduce(
            partial(_compute_expected_moments, imputer=imputer), merge_moments
        )
        covariance = expected.scatter / expected.weights[0]
        update = np.vstack([covariance, expected.means - observed.means]) / scales
        if np.abs(update - estimate).max() < tolerance:
            return expected, n_iter
        estimate = accelerator.extrapolate(estimate, update)
        if (estimate.diagonal() < update.diagonal() / 2).any():
            estimate = update
    return expected, _MAX_ITERATIONS


class _AndersonAccelerator:
    """Accelerates a fixed-point iteration by combining its last few steps (Anderson, 1965)."""

    def __init__(self) -> None:
        self.updates: list[FloatArray] = []
        self.steps: list[FloatArray] = []

    def extrapolate(self, estimate: FloatArray, update: FloatArray) -> FloatArray:
        """Record the step from `estimate` to `update`, and return the accelerated next estimate.

        The history is cleared first if this step is longer than the previous one.
        """
        step = (update - estimate).ravel()
        if self.steps and np.linalg.norm(step) > np.linalg.norm(self.steps[-1]):
            self.updates, self.steps = [], []
        self.updates = [*self.updates[-_ANDERSON_HISTORY:], update]
        self.steps = [*self.steps[-_ANDERSON_HISTORY:], step]
        coefficients = np.linalg.lstsq(np.diff(self.steps, axis=0).T, step, rcond=1e-6)[0]
        return update - np.tensordot(coefficients, np.diff(self.updates, axis=0), 1)


def _compute_expected_moments(block: Block, imputer: PrecisionImputer) -> Moments:
    """Return the moments of the imputed `block`, with conditional covariances in the scatter."""
    imputed, conditional_scatter = imputer.compute_expectation(block)
    imputed_moments = compute_moments(ArrayDataset(imputed, block.weights, edges=[0, len(imputed)]))
    return replace(imputed_moments, scatter=imputed_moments.scatter + conditional_scatter)


def impute_wide_dataset(
    dataset: Dataset,
    observed: ColumnMoments,
    n_factors: int,
    standardize: bool,
    rng: np.random.Generator,
) -> tuple[Dataset, PCAColumnStats, int]:
    """Return the imputed dataset, its column statistics, and the number of iterations.

    This is regularized iterative PCA (Josse and Husson, 2012), except that each iteration updates
    the axes by one step of subspace iteration, since the imputed values are about to change.
    """
    n_columns, total_weight = dataset.n_columns, observed.total_weight
    missing_fractions = (1 - observed.weights / total_weight).clip(0) * (
        observed.sum_of_squares > 0
    )
    unexplained = observed.sum_of_squares / observed.weights
    column_stats = PCAColumnStats.from_variances(
        total_weight, observed.means, unexplained, standardize
    )
    imputer = FactorImputer(column_stats.mean, column_stats.scale, np.zeros((n_columns, 1)), 1.0)
    axes: FloatArray = rng.standard_normal((n_factors + _OVERSAMPLING, n_columns))
    previous: FloatArray = np.zeros(n_columns)
    dataset, min_rank = dataset.resize_blocks(len(axes) * n_columns), 1
    for n_iter in range(1, _MAX_ITERATIONS + 1):
        imputed = dataset.map(partial(_impute_block, imputer=imputer), dtype=np.float64)
        probes = axes / column_stats.scale
        sums = imputed.reduce(
            partial(_compute_probe_products, origin=column_stats.mean, probes=probes), iadd
        )
        products, shift, squares = sums[:-2], sums[-2] / total_weight, sums[-1]
        variances = (squares - total_weight * shift**2) / (
            total_weight - 1
        ) + missing_fractions * unexplained
        column_stats = PCAColumnStats.from_variances(
            total_weight, column_stats.mean + shift, variances, standardize
        )
        products = (products - total_weight * np.outer(probes @ shift, shift)) / (total_weight - 1)
        variances, axes = _compute_nystrom_eigenpairs(
            probes * column_stats.scale, products / column_stats.scale
        )
        total_variance = float(column_stats.variances.sum())
        imputer = FactorImputer.from_components(
            column_stats.mean,
            column_stats.scale,
            variances[:n_factors],
            axes,
            total_variance,
            total_weight,
            min_rank,
        )
        min_rank = imputer.loadings.shape[1] if n_iter > _FREE_RANK_ITERATIONS else 1
        explained: FloatArray = np.vecdot(imputer.loadings, imputer.loadings)
        unexplained = (column_stats.variances - explained).clip(0) * column_stats.scale**2
        # Random probes may detect no factor in the first iterations.
        if n_iter > 3 and np.abs(explained - previous).sum() <= _TOLERANCE * explained.sum():
            return imputed, column_stats, n_iter
        previous = explained
    _warn_not_converged()
    return imputed, column_stats, _MAX_ITERATIONS


def _impute_block(block: Block, imputer: FactorImputer) -> Block:
    return block._replace(values=as_read_only(imputer.impute_rows(block.values)))


def _compute_probe_products(block: Block, origin: FloatArray, probes: FloatArray) -> FloatArray:
    """Stack `probes` @ the scatter about `origin`, the centered sums, and the sums of squares."""
    centered = block.values - origin
    weights = np.ones(len(centered)) if block.weights is None else block.weights
    centered[weights == 0] = 0  # A zero-weight row may contain any value.
    scores = np.vstack([probes @ centered.T * weights, weights])
    return np.vstack([scores @ centered, weights @ np.square(centered, out=centered)])


def _compute_nystrom_eigenpairs(
    probes: FloatArray, products: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the eigenpairs of the Nyström covariance, which maps `probes` to `products`."""
    eigenvalues, eigenvectors = compute_dense_eigenpairs(probes @ products.T, len(probes))
    factor = (
        eigenvectors
        @ products
        * np.sqrt(invert_positive(eigenvalues * (eigenvalues > 1e-14 * eigenvalues[0])))[:, None]
    )
    # Unlike SVD axes, linear combinations of the products are exactly zero on a constant column.
    variances, eigenvectors = compute_dense_eigenpairs(factor @ factor.T, len(factor))
    variances = variances * (variances > 1e-14 * variances[0])
    return variances, eigenvectors @ factor * np.sqrt(invert_positive(variances))[:, None]


def _warn_not_converged() -> None:
    warnings.warn(
        f"The estimates of the missing values did not converge in {_MAX_ITERATIONS} iterations. "
        "Remove the columns or rows that are mostly missing.",
        ConvergenceWarning,
        stacklevel=2,
    )
