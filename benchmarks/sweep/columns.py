"""`TableEncoder` and `LatentClasses`, on numeric, categorical and mixed tables."""

from functools import partial
from operator import methodcaller

import numpy as np
import pandas as pd
import polars as pl
from scipy.stats import rankdata
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

import covey
from benchmarks.case import CONTAINERS, Case
from benchmarks.workload import require
from benchmarks.workloads.mixture import check_log_likelihood, fit_covey, fit_sklearn, fit_stepmix

N_CLASSES = 4
LEVELS = np.array(["never", "rarely", "sometimes", "often", "usually", "always"], object)
NUMERIC_COLUMNS, CATEGORICAL_COLUMNS = list("abcdef"), list("wxyz")


def make_numeric_table(spec):
    return spec.make_table(13, N_CLASSES)


def bin_by_quantile(X, n_levels):
    return rankdata((rankdata(X, "min", axis=0) - 1) * n_levels // len(X), "dense", axis=0) - 1


def make_categorical_table(spec):
    X = np.ascontiguousarray(
        bin_by_quantile(make_numeric_table(spec._replace(container=None)), 3), np.int64
    )
    return X if spec.container in (None, "integers") else CONTAINERS[spec.container](X)


def make_mixed_frame(spec):
    X = make_numeric_table(spec._replace(container=None))
    levels = LEVELS[bin_by_quantile(X[:, -len(CATEGORICAL_COLUMNS) :], len(LEVELS))]
    columns = dict(zip(NUMERIC_COLUMNS, X.T, strict=False)) | dict(
        zip(CATEGORICAL_COLUMNS, levels.T, strict=True)
    )
    return (pl if spec.container == "polars" else pd).DataFrame(columns)


def make_column_transformer(scaler):
    steps = [
        ("n", scaler, NUMERIC_COLUMNS),
        ("c", OneHotEncoder(sparse_output=False), CATEGORICAL_COLUMNS),
    ]
    return ColumnTransformer(steps)


def check_matches_peers(_, result, peer_results):
    for name, expected in peer_results.items():
        require(np.allclose(result, expected, atol=1e-9), f"the result differs from {name}'s")


def check_means(X, encoder, _):
    centers = [feature.center for feature in encoder.encoding_.features]
    require(np.allclose(centers, np.mean(np.asarray(X), axis=0)), "the centres are not the means")


def check_mixed(X, values, peer_results):
    check_scaled(X, values, peer_results)
    indicators = {name: result[:, len(NUMERIC_COLUMNS) :] for name, result in peer_results.items()}
    check_matches_peers(X, values[:, len(NUMERIC_COLUMNS) :] * np.sqrt(2), indicators)


def check_scaled(_, values, __):
    numeric_values = values[:, : len(NUMERIC_COLUMNS)]
    require(np.allclose(numeric_values.mean(axis=0), 0), "a column is not centred")
    require(np.allclose(numeric_values.std(axis=0), 1), "a column is not scaled")


def make_fitted_models(make_table, fit_covey, fit_peer, spec):
    X = make_table(spec)
    return X, fit_covey(X), fit_peer(X)


def call_method(model_index, method, inputs):
    return methodcaller(method, inputs[0])(inputs[model_index])


def make_standard_encoder():
    return covey.TableEncoder(scaling="standard")


def make_matched_gaussian_models(spec):
    """Return X, a covey model of its first rows, and a scikit-learn model with equal parameters."""
    X = make_numeric_table(spec)
    covey_model = fit_covey(N_CLASSES, "numeric", 1, X[:2000])
    peer_model = fit_sklearn(N_CLASSES, 1, X[:2000])
    peer_model.weights_ = covey_model.shares_
    peer_model.means_ = np.column_stack(list(covey_model.means_.values()))
    peer_model.covariances_ = np.column_stack(list(covey_model.variances_.values()))
    peer_model.precisions_cholesky_ = peer_model.covariances_**-0.5
    return X, covey_model, peer_model


def make_matched_categorical_models(spec):
    """Return X, a covey model of it, and a StepMix model with equal parameters."""
    X = make_categorical_table(spec)
    covey_model = fit_covey(N_CLASSES, "nominal", 1, X)
    peer_model = fit_stepmix(N_CLASSES, "categorical", 1, X[:150])
    parameters = peer_model.get_parameters()
    probability_tables = covey_model.model_.probabilities.values()
    padded = [
        np.pad(probabilities, ((0, 0), (0, 3 - probabilities.shape[1])), constant_values=1e-15)
        for probabilities in probability_tables
    ]
    parameters["weights"], parameters["measurement"]["pis"] = covey_model.shares_, np.hstack(padded)
    peer_model.set_parameters(parameters)
    return X, covey_model, peer_model


def make_method_case(
    name, method, base_row_count, make_input, peer, check=check_matches_peers, **options
):
    peers = {peer: partial(call_method, 2, method)}
    return Case(
        name, base_row_count, make_input, partial(call_method, 1, method), check, peers, **options
    )


CASES = [
    Case(
        "TableEncoder.fit, standard",
        100_000,
        make_numeric_table,
        lambda X: make_standard_encoder().fit(X),
        check_means,
        {"StandardScaler": lambda X: StandardScaler().fit(X)},
    ),
    make_method_case(
        "TableEncoder.transform, standard",
        "transform",
        100_000,
        partial(
            make_fitted_models,
            make_numeric_table,
            lambda X: make_standard_encoder().fit(X),
            lambda X: StandardScaler().fit(X),
        ),
        "StandardScaler",
    ),
    Case(
        "TableEncoder.fit_transform, balanced",
        100_000,
        make_numeric_table,
        lambda X: covey.TableEncoder().fit_transform(X),
        check_scaled,
        {"RobustScaler": lambda X: RobustScaler().fit_transform(X)},
    ),
    Case(
        "TableEncoder.fit_transform, balanced, mixed",
        50_000,
        make_mixed_frame,
        lambda X: covey.TableEncoder().fit_transform(X),
        check_mixed,
        {"ColumnTransformer": lambda X: make_column_transformer(StandardScaler()).fit_transform(X)},
        containers=("polars",),
    ),
    make_method_case(
        "TableEncoder.transform, balanced, mixed",
        "transform",
        50_000,
        partial(
            make_fitted_models,
            make_mixed_frame,
            lambda X: covey.TableEncoder().fit(X),
            lambda X: make_column_transformer(StandardScaler()).fit(X),
        ),
        "ColumnTransformer",
        check_mixed,
        containers=("polars",),
    ),
    Case(
        "LatentClasses.fit, numbers",
        20_000,
        make_numeric_table,
        partial(fit_covey, N_CLASSES, "numeric", "auto"),
        check_log_likelihood,
        {"scikit-learn": partial(fit_sklearn, N_CLASSES, 1)},
    ),
    Case(
        "LatentClasses.fit, answers",
        400,
        make_categorical_table,
        partial(fit_covey, N_CLASSES, "nominal", "auto"),
        check_log_likelihood,
        {"StepMix": partial(fit_stepmix, N_CLASSES, "categorical", 1)},
        containers=("Fortran", "pandas"),
    ),
    *(
        make_method_case(
            f"LatentClasses.{method}, numbers",
            method,
            50_000,
            make_matched_gaussian_models,
            "scikit-learn",
        )
        for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic")
    ),
    make_method_case(
        "LatentClasses.predict_proba, answers",
        "predict_proba",
        20_000,
        make_matched_categorical_models,
        "StepMix",
        containers=("Fortran", "pandas"),
    ),
]
