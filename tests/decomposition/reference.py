"""Naive reference implementations of the decompositions, and test data generators."""

import numpy as np


def compute_reference_pca(X, weights=None, standardize=False):
    """Return the variances and signed axes of the repeated rows, from one float64 SVD."""
    X = np.asarray(X, np.float64)
    if weights is not None:
        X = np.repeat(X, weights, axis=0)
    centered = X - X.mean(axis=0)
    centered -= centered.mean(axis=0)
    if standardize:
        centered /= centered.std(axis=0, ddof=1)
    _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return singular_values**2 / (len(X) - 1), axes * signs[:, None]


def make_data_with_spectrum(n_rows, n_columns, stds, seed=0):
    """Return centered rows whose components have exactly the standard deviations `stds`."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(n_rows, len(stds)))
    scores = np.linalg.qr(scores - scores.mean(axis=0)).Q * np.sqrt(n_rows - 1)
    axes = np.linalg.qr(rng.normal(size=(n_columns, len(stds)))).Q.T
    return (scores * stds) @ axes


def make_correlated_data(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(n_columns, n_columns)) * 0.9 ** np.arange(n_columns)[:, None]
    return rng.normal(size=(n_rows, n_columns)) @ (mixing + 0.5 * np.eye(n_columns)) + 3


def make_low_rank_data(n_rows, n_columns, rank, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_columns))
    return signal + 0.1 * signal.std() * rng.normal(size=signal.shape)


def make_labeled_data(n_rows, n_columns, n_classes=4):
    rng = np.random.default_rng(1)
    y = rng.permutation(n_rows) % (n_classes + 1) % n_classes
    return make_correlated_data(n_rows, n_columns) + rng.normal(size=(n_classes, n_columns))[
        y
    ] / 3, y


def mask_random_values(X, missing_fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < missing_fraction, np.nan, X)


def compute_conditional_gaussian(row, mean, covariance):
    """Return a row with its NaNs at their conditional means, and the covariance of those."""
    is_missing = np.isnan(row)
    is_observed = ~is_missing
    coefficients = np.linalg.solve(
        covariance[np.ix_(is_observed, is_observed)], covariance[np.ix_(is_observed, is_missing)]
    ).T
    imputed, conditional_covariance = row.copy(), np.zeros_like(covariance)
    imputed[is_missing] = mean[is_missing] + coefficients @ (row - mean)[is_observed]
    submatrix = np.ix_(is_missing, is_missing)
    conditional_covariance[submatrix] = (
        covariance[submatrix] - coefficients @ covariance[np.ix_(is_observed, is_missing)]
    )
    return imputed, conditional_covariance
