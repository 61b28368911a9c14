import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from covey import GaussianMixture
from covey.mixture.gaussian.matrices import COVARIANCE_TYPES, SingularCovarianceError
from tests.mixture import gaussian_reference as reference
from tests.mixture.gaussian_reference import make_clusters
from tests.support import TWO_PAIRS, make_column

PARAMETERS = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
ignore_convergence = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_same_parameters(fit, expected, tolerance):
    for name in PARAMETERS:
        assert_allclose(getattr(fit, name), getattr(expected, name), tolerance, tolerance)


def make_start(X, k, covariance_type):
    """Return the parameters that start an estimator from an approximate fit to `X`."""
    fit = GaussianMixture(k, covariance_type=covariance_type, reg_covar=0.5, n_init=1).fit(X)
    return {
        "n_components": k,
        "covariance_type": covariance_type,
        "weights_init": fit.weights_[::-1],
        "means_init": fit.means_ + 0.3,
        "precisions_init": fit.precisions_,
    }


@parametrize_with_checks([GaussianMixture(), GaussianMixture(2, covariance_type="diag", n_init=1)])
def test_estimator_checks(estimator, check):
    check(estimator)


@ignore_convergence
@each_covariance_type
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "k", "missing_fraction"),
    [(70, 1, 2, 0.1), (129, 3, 1, 0), (150, 5, 3, 0.4), (64, 17, 2, 0.05)],
)
def test_em_step_matches_reference(covariance_type, n_rows, n_columns, k, missing_fraction):
    X, _ = make_clusters(0, n_rows, n_columns, k, missing_fraction, spread=1)
    row_weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], n_rows)
    options = make_start(X, k, covariance_type) | {"reg_covar": 0.01}
    start = GaussianMixture(**options, max_iter=0).fit(X)
    parameters = start.weights_, start.means_, reference.get_full_covariances(start)
    probabilities, log_likelihoods = reference.compute_posteriors(X, *parameters)
    assert_allclose(start.predict_proba(X), probabilities, atol=1e-11)
    assert_allclose(start.score_samples(X), log_likelihoods, atol=1e-10)
    assert_allclose(start.log_likelihood_, log_likelihoods.sum())
    labels = np.where(np.isnan(X).all(axis=1), -1, probabilities.argmax(axis=1))
    assert_array_equal(start.labels_, labels)

    fit = GaussianMixture(**options, max_iter=1).fit(X, sample_weight=row_weights)
    updated = fit.weights_, fit.means_, reference.get_full_covariances(fit)
    expected = reference.run_em_step(X, row_weights, *parameters, covariance_type, 0.01)
    for values, expected_values in zip(updated, expected, strict=True):
        assert_allclose(values, expected_values, atol=1e-10)


@ignore_convergence
@each_covariance_type
@pytest.mark.parametrize(("max_iter", "reg_covar"), [(2, 1e-6), (400, 1e-6), (400, 0.2)])
def test_fit_from_same_start_matches_sklearn(covariance_type, max_iter, reg_covar):
    X = load_iris().data
    options = make_start(X, 3, covariance_type)
    options |= {"max_iter": max_iter, "reg_covar": reg_covar, "tol": 1e-13}
    fit = GaussianMixture(**options).fit(X)
    with threadpool_limits(1):  # Idle BLAS threads slow scikit-learn's many small products.
        expected = mixture.GaussianMixture(**options).fit(X)
    assert_same_parameters(fit, expected, 1e-4)
    for name in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        assert_allclose(getattr(fit, name)(X), getattr(expected, name)(X), atol=1e-4)
    assert_allclose([fit.bic_, fit.aic_, fit.lower_bound_], [fit.bic(X), fit.aic(X), fit.score(X)])
    assert len(fit.lower_bounds_) == fit.n_iter_ <= max_iter
    assert fit.lower_bounds_[-1] == fit.lower_bound_


@pytest.mark.parametrize(
    ("covariance_type", "log_likelihood"),
    [("full", -180.185), ("tied", -256.354), ("diag", -306.860), ("spherical", -384.314)],
)
def test_default_fit_finds_best_regular_optimum_of_iris(covariance_type, log_likelihood):
    for seed in range(3):
        estimator = GaussianMixture(3, covariance_type=covariance_type, random_state=seed)
        fit = estimator.fit(load_iris().data)
        assert fit.log_likelihood_ == pytest.approx(log_likelihood, abs=0.4)
        assert (np.diff(fit.weights_) <= 0).all()


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_each_init_method_recovers_clusters(init_params):
    X, labels = make_clusters(1, 300, 3, 3)
    fit = GaussianMixture(3, init_params=init_params).fit(X)
    assert adjusted_rand_score(labels, fit.labels_) > 0.98


@pytest.mark.parametrize("k", [2, 3, 4])
def test_parallel_elongated_clusters_are_recovered(k):
    X, labels = reference.make_parallel_bands(0, 400, k)
    assert adjusted_rand_score(labels, GaussianMixture(k).fit(X).labels_) > 0.99


def test_means_init_alone_keeps_component_order():
    X, labels = make_clusters(1, 300, 3, 3)
    means = [X[labels == label].mean(axis=0) for label in (2, 1, 0)]
    assert_array_equal(GaussianMixture(3, means_init=means).fit_predict(X), 2 - labels)


def test_warm_start_continues_previous_fit(capsys):
    X = load_iris().data
    options = make_start(X, 3, "full") | {"tol": 0}
    fit = GaussianMixture(**options, max_iter=1, warm_start=True, verbose=1, verbose_interval=1)
    for _ in range(2):
        with pytest.warns(ConvergenceWarning, match="max_iter=1"):
            fit.fit(X)
    with pytest.warns(ConvergenceWarning):
        assert_same_parameters(fit, GaussianMixture(**options, max_iter=2).fit(X), 1e-12)
    assert f"iteration 1: log-likelihood {fit.lower_bound_:.8g}" in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"changed from \('full', 3, 4\) to \('full', 3, 2\)"):
        fit.fit(X[:, :2])


def test_weights_equal_repeated_rows_in_any_order():
    X, _ = make_clusters(2, 200, 3, 3, 0.1, spread=2)
    rng = np.random.default_rng(0)
    counts = rng.integers(4, size=len(X))
    repeated = GaussianMixture(3).fit(rng.permutation(X.repeat(counts, axis=0)))
    weighted = GaussianMixture(3).fit(X, sample_weight=counts)
    assert_same_parameters(weighted, repeated, 1e-10)
    assert weighted.bic(X, counts) == pytest.approx(repeated.bic_)


def test_values_missing_at_random_do_not_bias_mean():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 3000)
    X[X[:, 0] > 0.5, 1] = np.nan
    fit = GaussianMixture().fit(X)
    assert np.nanmean(X[:, 1]) < -0.4
    assert_allclose(fit.means_, 0, atol=0.06)
    assert_allclose(fit.covariances_[0], [[1, 0.9], [0.9, 1]], atol=0.08)


def test_large_fit_is_identical_at_any_thread_count_and_matches_dask():
    X, labels = make_clusters(3, 12_000, 6, 3, 0.02)
    with threadpool_limits(1):
        serial = GaussianMixture(3).fit(X)
    with threadpool_limits(4):
        assert_same_parameters(GaussianMixture(3).fit(X), serial, 0)
    assert adjusted_rand_score(labels, serial.labels_) > 0.99
    assert_array_equal(serial.predict_proba(X[77:78]), serial.predict_proba(X)[77:78])

    lazy = da.from_array(X, chunks=((1, 5000, 6999), 6))
    fit = GaussianMixture(3).fit(lazy)
    assert_same_parameters(fit, serial, 1e-9)
    assert isinstance(fit.labels_, da.Array)
    assert_array_equal(fit.labels_, serial.labels_)
    assert_allclose(fit.score_samples(lazy), serial.score_samples(X))
    assert fit.bic(lazy) == pytest.approx(serial.bic_)


@each_covariance_type
def test_sample_has_fitted_moments(covariance_type):
    fit = GaussianMixture(2, covariance_type=covariance_type).fit(make_clusters(0, 200, 3, 2)[0])
    X, labels = fit.sample(40_000)
    assert_allclose(np.bincount(labels) / len(X), fit.weights_, atol=0.01)
    for index, covariance in enumerate(reference.get_full_covariances(fit)):
        assert_allclose(X[labels == index].mean(axis=0), fit.means_[index], atol=0.05)
        assert_allclose(np.cov(X[labels == index].T), covariance, atol=0.1)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e-20, 0), (1e80, 0)])
def test_location_and_scale_do_not_change_clusters(scale, offset):
    fit = GaussianMixture(2).fit(TWO_PAIRS * scale + offset)
    assert_array_equal(fit.labels_, [0, 0, 1, 1])
    assert_allclose(fit.covariances_.ravel() / scale**2, 0.25, rtol=1e-3)


@each_covariance_type
@pytest.mark.parametrize("scale", [1, 1e9])
def test_constant_and_collinear_columns_do_not_change_clusters(covariance_type, scale):
    X, labels = make_clusters(1, 300, 3, 3)
    X = scale * np.c_[X, X[:, 0] + X[:, 1], np.full(len(X), 0.1)]
    X[::7, [0, 3]] = np.nan
    fit = GaussianMixture(3, covariance_type=covariance_type).fit(X)
    assert adjusted_rand_score(labels, fit.labels_) > 0.9


@pytest.mark.parametrize("weights", [(0, 0, 0), (1, 1, 0)])
def test_singular_covariance_without_ridge_names_column(weights):
    frame = pd.DataFrame(make_clusters(1, 100, 3, 2)[0], columns=list("abc"))
    assert GaussianMixture(2, reg_covar=0).fit(frame).converged_
    with pytest.raises(SingularCovarianceError, match="column 'total' is constant or"):
        GaussianMixture(2, reg_covar=0).fit(frame.assign(total=frame @ np.array(weights)))


def test_duplicates_become_point_masses_or_error():
    X = make_column(0, 0, 0, 7, 7, 7, 7)
    fit = GaussianMixture(2).fit(X)
    assert_allclose(
        [fit.means_.ravel(), fit.covariances_.ravel()], [[7, 0], [1e-6, 1e-6]], atol=1e-12
    )
    with pytest.raises(ValueError, match="only 2 distinct rows"):
        GaussianMixture(3).fit(X)


def test_resolution_floor_ignores_unrelated_categories():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)
    indicators = np.eye(3)[rng.integers(3, size=600)] / np.sqrt(2)
    X = np.c_[7 * labels + rng.normal(size=600), indicators, rng.integers(5, size=600)]
    fit = GaussianMixture(2, reg_covar="resolution", n_init=8).fit(X)
    assert adjusted_rand_score(labels, fit.labels_) > 0.98


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_resolution_floor_depends_on_step_and_doubles_for_one_hot_columns(covariance_type):
    codes = np.arange(210)
    X = np.c_[np.eye(3)[codes % 3], codes % 7 == 0, 10 * (codes % 5)]
    fit = GaussianMixture(covariance_type=covariance_type, reg_covar="resolution").fit(X)
    expected = np.diag([0.5, 0.5, 0.5, 0.25, X[:, 4].var()])
    assert_allclose(reference.get_full_covariances(fit)[0], expected, atol=1e-5)


def test_resolution_floor_keeps_clusters_of_binary_columns():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    X = rng.random((400, 7)) < 0.15 + 0.7 * labels[:, None]
    fit = GaussianMixture(2, reg_covar="resolution").fit(X)
    assert adjusted_rand_score(labels, fit.labels_) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 5}, "only n_samples=4"),
        ({"covariance_type": "diagonal"}, "covariance_type='diagonal'"),
        ({"reg_covar": -1}, "reg_covar=-1"),
        ({"init_params": "ward"}, "init_params='ward'"),
        ({"weights_init": [0.5]}, "sum 0.5"),
        ({"means_init": [0, 0]}, r"means_init has shape \(2,\)"),
        ({"means_init": [[0, np.nan]]}, r"means_init\[0, 1\] is nan"),
        ({"precisions_init": [[[1, 2], [2, 1]]]}, "positive definite"),
        ({"precisions_init": [[[1, 0.5], [0, 1]]]}, "symmetric"),
    ],
)
def test_invalid_parameter_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**options).fit(np.c_[TWO_PAIRS, TWO_PAIRS**2])


def test_invalid_value_is_located():
    X = np.c_[TWO_PAIRS, [1, 2, np.inf, 4]]
    fit = GaussianMixture().fit(X[[0, 1, 3]])
    for method in GaussianMixture().fit, fit.predict:
        with pytest.raises(ValueError, match="infinity in row 2, column 1"):
            method(X)
    with pytest.raises(ValueError, match="Row 1 holds a number too far"):
        fit.predict([[0, 0], [1e200, 0]])
    with pytest.raises(ValueError, match="Column 1 of X has no value"):
        GaussianMixture().fit(np.c_[TWO_PAIRS, np.full(4, np.nan)])
    with pytest.raises(MemoryError, match="covariance_type='diag'"):
        GaussianMixture().fit(np.zeros((2, 500_000)))
