"""A naive Gaussian mixture, which marginalizes each row's missing values by the definitions."""

import numpy as np
from scipy.special import logsumexp


def make_clusters(seed, n_rows, n_columns, k, missing_fraction=0.0, spread=6.0):
    """Return correlated Gaussian clusters of descending size, and each row's cluster."""
    rng = np.random.default_rng(seed)
    shares = np.arange(k + 1.0, 1, -1)
    labels = rng.choice(k, n_rows, p=shares / shares.sum())
    mixing = np.eye(n_columns) + rng.normal(size=(k, n_columns, n_columns)) / (2 * n_columns**0.5)
    X = np.matvec(mixing[labels], rng.normal(size=(n_rows, n_columns)))
    X += rng.normal(scale=spread, size=(k, n_columns))[labels]
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, labels


def make_parallel_bands(seed, n_rows, k):
    """Return `k` long, diagonal clusters side by side, which k-means cuts across."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n_rows)
    X = np.c_[rng.normal(scale=10, size=n_rows), 8 * labels + rng.normal(size=n_rows)]
    return X @ [[1, 1], [1, -1]], labels


def compute_posteriors(X, weights, means, covariances):
    """Return each row's component probabilities and log-likelihood."""
    scores = np.tile(np.log(weights), (len(X), 1))
    for row, row_scores in zip(X, scores, strict=True):
        observed = ~np.isnan(row)
        blocks, residuals = covariances[:, observed][..., observed], (row - means)[:, observed]
        distances = np.vecdot(residuals, np.matvec(np.linalg.inv(blocks), residuals))
        row_scores -= (distances + np.linalg.slogdet(2 * np.pi * blocks).logabsdet) / 2
    log_likelihoods = logsumexp(scores, axis=1)
    return np.exp(scores - log_likelihoods[:, None]), log_likelihoods


def run_em_step(X, row_weights, weights, means, covariances, covariance_type, ridge):
    """Return the updated weights, means and full covariances."""
    has_value = ~np.isnan(X).all(axis=1)
    X, row_weights, (k, n_columns) = X[has_value], row_weights[has_value], means.shape
    posteriors = compute_posteriors(X, weights, means, covariances)[0] * row_weights[:, None]
    sums, products = np.zeros(means.shape), np.zeros(covariances.shape)
    for row, posterior in zip(X, posteriors, strict=True):
        observed = ~np.isnan(row)
        gains = covariances[..., observed] @ np.linalg.inv(covariances[:, observed][..., observed])
        completed = means + np.matvec(gains, (row - means)[:, observed])
        conditional = covariances - gains @ covariances[:, observed]
        sums += posterior[:, None] * completed
        outer = completed[:, :, None] * completed[:, None]
        products += posterior[:, None, None] * (outer + conditional)
    sizes, identity = posteriors.sum(axis=0), np.eye(n_columns)
    means = sums / sizes[:, None]
    full = products / sizes[:, None, None] - means[:, :, None] * means[:, None] + ridge * identity
    constrained = {
        "full": full,
        "tied": np.tile(np.average(full, axis=0, weights=sizes), (k, 1, 1)),
        "diag": full * identity,
        "spherical": np.trace(full, axis1=1, axis2=2)[:, None, None] / n_columns * identity,
    }
    return sizes / sizes.sum(), means, constrained[covariance_type]


def get_full_covariances(fit):
    """Return the (k, n_columns, n_columns) covariances of a fitted estimator."""
    k, n_columns = fit.means_.shape
    if fit.covariance_type in ("full", "tied"):
        return np.broadcast_to(fit.covariances_, (k, n_columns, n_columns))
    return fit.covariances_.reshape(k, -1, 1) * np.eye(n_columns)
