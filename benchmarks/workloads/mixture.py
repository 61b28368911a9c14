"""Latent classes and Gaussian mixtures, against StepMix and scikit-learn."""

from functools import partial

import numpy as np
from scipy.stats import rankdata

import covey
from benchmarks import data
from benchmarks.workload import Workload, require


def make_numeric_table(n_rows, n_columns, n_classes, distribution):
    return data.make_table(distribution, n_rows, n_columns, n_classes)


def make_categorical_table(n_rows, n_items, n_classes, n_levels, distribution):
    """Return a table with each column binned by quantile into `n_levels` levels."""
    X = make_numeric_table(n_rows, n_items, n_classes, distribution)
    codes = (rankdata(X, "min", axis=0) - 1) * n_levels // n_rows
    return np.ascontiguousarray(rankdata(codes, "dense", axis=0) - 1, np.int64)


def fit_covey(n_classes, kinds, n_init, X):
    return covey.LatentClasses(n_classes, kinds=kinds, n_init=n_init).fit(X)


def fit_stepmix(n_classes, measurement, n_init, X):
    from stepmix.stepmix import StepMix

    options = {"n_init": n_init, "random_state": 0, "verbose": 0, "progress_bar": 0}
    return StepMix(n_classes, measurement=measurement, **options).fit(X)


def fit_covey_gaussian(n_components, X):
    return covey.GaussianMixture(n_components).fit(X)


def fit_sklearn(n_classes, covariance_type, n_init, X):
    from sklearn.mixture import GaussianMixture

    options = {"covariance_type": covariance_type, "n_init": n_init, "random_state": 0}
    return GaussianMixture(n_classes, **options).fit(X)


def check_log_likelihood(X, model, peer_results):
    log_likelihood = model.score(X) * len(X)
    require(
        abs(log_likelihood / model.log_likelihood_ - 1) < 1e-9, "log_likelihood_ is not the score"
    )
    if not peer_results:
        return f"log-likelihood {log_likelihood:.2f}"
    margin = log_likelihood - max(peer.score(X) for peer in peer_results.values()) * len(X)
    require(margin > -0.01, f"the log-likelihood is {-margin:.3g} below a peer's")
    return f"log-likelihood {margin:+.2f} on the best peer's"


def format_row_count(n_rows):
    return f"{n_rows // 1000}k" if n_rows >= 1000 else str(n_rows)


def format_n_init(n_init):
    return "default fit against one start" if n_init == "auto" else f"{n_init} starts"


def make_categorical_workload(n_rows, n_items, n_levels, n_classes, n_init, target):
    measurement = "binary" if n_levels == 2 else "categorical"
    peer_n_init = 1 if n_init == "auto" else n_init
    return Workload(
        f"latent classes, {format_row_count(n_rows)} x {n_items} items of {n_levels} levels, "
        f"{n_classes} classes, {format_n_init(n_init)}",
        partial(make_categorical_table, n_rows, n_items, n_classes, n_levels),
        partial(fit_covey, n_classes, "nominal", n_init),
        check_log_likelihood,
        {"StepMix": partial(fit_stepmix, n_classes, measurement, peer_n_init)},
        target,
    )


def make_profile_workload(n_rows, n_columns, n_classes, n_init, target):
    return Workload(
        f"latent profiles, {format_row_count(n_rows)} x {n_columns}, {n_classes} classes, "
        f"{format_n_init(n_init)}",
        partial(make_numeric_table, n_rows, n_columns, n_classes),
        partial(fit_covey, n_classes, "numeric", n_init),
        check_log_likelihood,
        {
            "scikit-learn": partial(
                fit_sklearn, n_classes, "diag", 1 if n_init == "auto" else n_init
            )
        },
        target,
    )


def make_gaussian_mixture_workload(n_rows, n_columns, n_components, target):
    return Workload(
        f"Gaussian mixture, full, {format_row_count(n_rows)} x {n_columns}, k={n_components}, "
        "default fits",
        partial(make_numeric_table, n_rows, n_columns, n_components),
        partial(fit_covey_gaussian, n_components),
        check_log_likelihood,
        {"scikit-learn": partial(fit_sklearn, n_components, "full", 1)},
        target,
    )


WORKLOADS = [
    make_categorical_workload(50_000, 20, 4, 5, n_init=3, target=20),
    make_categorical_workload(50_000, 20, 2, 5, n_init=3, target=20),
    make_categorical_workload(150, 4, 3, 3, n_init="auto", target=1),
    make_profile_workload(200_000, 16, 10, n_init="auto", target=2),
    make_profile_workload(150, 4, 3, n_init="auto", target=1),
    make_gaussian_mixture_workload(200_000, 16, 10, target=8),
    make_gaussian_mixture_workload(150, 4, 3, target=1),
]
