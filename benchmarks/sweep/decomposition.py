"""Every method of PCA and LDA. Results are compared with scikit-learn's or NumPy's."""

from functools import partial

import numpy as np
from sklearn import decomposition, discriminant_analysis

import covey
from benchmarks.case import CONTAINERS, Case
from benchmarks.workload import require
from benchmarks.workloads.decomposition import compute_reference_variances, make_labeled_table

N_COLUMNS, N_COMPONENTS, N_CLASSES, BASE_ROW_COUNT = 23, 5, 4, 40_000
PEER = "scikit-learn"


def make_rows(spec):
    return spec.make_table(N_COLUMNS)


def to_container(X, spec):
    return X if spec.container is None else CONTAINERS[spec.container](X)


def to_float64(X):
    return np.asarray(X, np.float64)


def require_close(actual, expected, tolerance=1e-6):
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    require(error <= tolerance, f"off by {error:.0e}")


def check_variances(X, pca, _):
    require_close(
        pca.explained_variance_, compute_reference_variances(to_float64(X), pca.n_components_)
    )


def check_magnitudes(_, actual, peer_results):
    """Compare absolute values, because the sign of a component is arbitrary."""
    require_close(np.abs(actual), np.abs(peer_results[PEER]))


def make_fit_case(
    name, fit, peer, make_input=make_rows, check=check_variances, base_row_count=BASE_ROW_COUNT
):
    return Case(f"PCA.{name}", base_row_count, make_input, fit, check, {PEER: peer})


def fit_in_batches(estimator, X):
    for start in range(0, len(X), 10_000):
        estimator.partial_fit(X[start : start + 10_000])
    return estimator


def make_rows_with_missing(spec):
    X = spec._replace(container=None).make_table(N_COLUMNS)
    return to_container(
        np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X), spec
    ), X


def check_imputed(inputs, imputed, _):
    X_missing, X = map(to_float64, inputs[:2])
    mean_imputed = np.where(np.isnan(X_missing), np.nanmean(X_missing, axis=0), X_missing)
    require(np.std(imputed - X) < 1.1 * np.std(mean_imputed - X), "worse than the columns' means")


def make_fitted_pcas(spec):
    X = make_rows(spec)
    return X, covey.PCA(N_COMPONENTS).fit(X), decomposition.PCA(N_COMPONENTS).fit(X)


def make_scores_and_pcas(spec):
    X, *models = make_fitted_pcas(spec._replace(container=None))
    return to_container(models[0].transform(X), spec), *models


def make_labeled_rows(spec):
    X, y = make_labeled_table(spec.distribution, spec.n_rows, N_COLUMNS, N_CLASSES)
    return to_container(X, spec), y


def make_fitted_ldas(spec):
    X, y = make_labeled_rows(spec)
    peer = discriminant_analysis.LinearDiscriminantAnalysis()
    return X, covey.LinearDiscriminantAnalysis().fit(X, y), peer.fit(X, y)


def make_method_case(class_name, name, make_input, takes_rows=True):
    def call(model_index, inputs):
        return getattr(inputs[model_index], name)(*inputs[:takes_rows])

    options = {} if takes_rows else {"containers": ()}
    case_args = partial(call, 1), check_magnitudes, {PEER: partial(call, 2)}
    return Case(f"{class_name}.{name}", BASE_ROW_COUNT, make_input, *case_args, **options)


def make_diagnostic_case(name, formula):
    """scikit-learn has no such method, so the peer applies `formula(X_centered, scores, pca)`."""

    def apply_formula(inputs):
        X, _, pca = inputs
        return formula(to_float64(X) - pca.mean_, pca.transform(X), pca)

    def run_covey(inputs):
        return getattr(inputs[1], name)(inputs[0])

    return Case(
        f"PCA.{name}",
        BASE_ROW_COUNT,
        make_fitted_pcas,
        run_covey,
        check_magnitudes,
        {PEER: apply_formula},
    )


def check_rotation(inputs, rotation, _):
    pca = inputs[1]
    require_close((rotation.loadings**2).sum(axis=1), pca.explained_variance_ @ pca.components_**2)


def check_summary(inputs, summary, _):
    require_close(summary["loading"].to_numpy(), inputs[1].loadings_.T.ravel())


def check_posteriors(inputs, lda, peer_results):
    X = inputs[0][:2000]
    require_close(lda.predict_proba(X), peer_results[PEER].predict_proba(X))


def make_lda_case(name, shrinkage):
    def fit(library, inputs):
        return library.LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage).fit(*inputs)

    peers = {PEER: partial(fit, discriminant_analysis)}
    return Case(
        name, BASE_ROW_COUNT, make_labeled_rows, partial(fit, covey), check_posteriors, peers
    )


NAN_CONTAINERS = ("Fortran", "pandas", "polars")
DIAGNOSTIC_FORMULAS = {
    "hotelling_t2": lambda _, scores, pca: scores**2 @ (1 / pca.explained_variance_),
    "residual_distance": lambda X, scores, pca: np.linalg.norm(
        X - scores @ pca.components_, axis=1
    ),
    "row_cos2": lambda X, scores, _: scores**2 / np.vecdot(X, X)[:, None],
    "row_contributions": lambda _, scores, pca: scores**2 / pca.singular_values_**2,
}
CASES = [
    make_fit_case("fit", lambda X: covey.PCA().fit(X), lambda X: decomposition.PCA().fit(X)),
    make_fit_case(
        "fit, 700 columns",
        lambda X: covey.PCA(N_COMPONENTS).fit(X),
        lambda X: decomposition.PCA(N_COMPONENTS, random_state=0).fit(X),
        lambda spec: spec.make_table(700),
        base_row_count=2000,
    ),
    make_fit_case(
        "fit_transform",
        lambda X: covey.PCA(0.9, whiten=True).fit_transform(X),
        lambda X: decomposition.PCA(0.9, whiten=True).fit_transform(X),
        check=check_magnitudes,
    ),
    make_fit_case(
        "partial_fit",
        lambda X: fit_in_batches(covey.PCA(N_COMPONENTS), X),
        lambda X: fit_in_batches(decomposition.IncrementalPCA(N_COMPONENTS), X),
    ),
    Case(
        "PCA.fit, parallel", BASE_ROW_COUNT, make_rows, covey.PCA("parallel").fit, check_variances
    ),
    # No peer: mean imputation is faster, but gives a different and less accurate result.
    Case(
        "PCA.fit and impute, missing cells",
        BASE_ROW_COUNT,
        make_rows_with_missing,
        lambda inputs: covey.PCA(N_COMPONENTS).fit(inputs[0]).impute(inputs[0]),
        check_imputed,
        containers=NAN_CONTAINERS,
    ),
    *(
        make_method_case("PCA", name, make_fitted_pcas)
        for name in ("transform", "score_samples", "score")
    ),
    make_method_case("PCA", "inverse_transform", make_scores_and_pcas),
    *(
        make_method_case("PCA", name, make_fitted_pcas, False)
        for name in ("get_covariance", "get_precision")
    ),
    *(make_diagnostic_case(name, formula) for name, formula in DIAGNOSTIC_FORMULAS.items()),
    Case(
        "PCA.varimax",
        1000,
        make_fitted_pcas,
        lambda inputs: inputs[1].varimax(),
        check_rotation,
        containers=(),
    ),
    Case(
        "PCA.column_summary",
        1000,
        make_fitted_pcas,
        lambda inputs: inputs[1].column_summary(),
        check_summary,
        containers=(),
    ),
    make_lda_case("LDA.fit", None),
    make_lda_case("LDA.fit, auto shrinkage", "auto"),
    *(
        make_method_case("LDA", name, make_fitted_ldas)
        for name in (
            "transform",
            "predict",
            "predict_proba",
            "predict_log_proba",
            "decision_function",
        )
    ),
]
