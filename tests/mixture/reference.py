"""A naive column-by-column EM, and synthetic tables with known classes."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm


def compute_posteriors(model, codes):
    """Return class probabilities and log-likelihoods of the rows from `Schema.encode`."""
    scores = np.tile(np.log(model.shares), (len(codes), 1))
    for column, values in zip(model.schema.columns, codes.T, strict=True):
        is_observed, name = ~np.isnan(values), column.name
        if column.levels:
            scores[is_observed] += np.log(
                model.probabilities[name][:, values[is_observed].astype(int)]
            ).T
        else:
            scores[is_observed] += norm.logpdf(
                values[is_observed, None], model.means[name], model.deviations[name]
            )
    log_likelihoods = logsumexp(scores, axis=1)
    return np.exp(scores - log_likelihoods[:, None]), log_likelihoods


def run_em_step(model, codes, weights):
    """Return the updated parameters in layout order, and the log-likelihood before the update."""
    probabilities, log_likelihoods = compute_posteriors(model, codes)
    counts = probabilities * weights[:, None]
    levels, means, stds = [], [], []
    for column, values in zip(model.schema.columns, codes.T, strict=True):
        is_observed = ~np.isnan(values)
        normalized_weights, values = (
            counts[is_observed] / counts[is_observed].sum(axis=0),
            values[is_observed],
        )
        if column.levels:
            levels += [(values == code) @ normalized_weights for code in range(len(column.levels))]
        else:
            means.append(values @ normalized_weights)
            stds.append(
                np.sqrt(((values[:, None] - means[-1]) ** 2 * normalized_weights).sum(axis=0))
            )
    priors = counts.sum(axis=0) / weights.sum()
    return np.column_stack([priors, *levels, *means, *stds]), weights @ log_likelihoods


def make_survey(seed, n_rows, n_classes, levels, n_numeric=0, missing_fraction=0.0):
    """Return X (categorical codes, then numeric columns), the column kinds and the true labels."""
    rng = np.random.default_rng(seed)
    classes = rng.choice(n_classes, n_rows, p=rng.dirichlet(np.full(n_classes, 8.0)))
    columns = []
    for n_levels in levels:
        cumulative = rng.dirichlet(np.full(n_levels, 0.7), n_classes).cumsum(axis=1)
        columns.append((cumulative[classes, :-1] < rng.random((n_rows, 1))).sum(axis=1))
    for _ in range(n_numeric):
        means, stds = rng.normal(0, 3, n_classes), rng.uniform(0.5, 1.5, n_classes)
        columns.append(rng.normal(means[classes], stds[classes]))
    X = np.column_stack(columns).astype(float)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, ["nominal"] * len(levels) + ["numeric"] * n_numeric, classes
