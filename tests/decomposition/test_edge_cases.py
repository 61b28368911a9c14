"""Degenerate inputs, extreme scales, failed refits, pickling and interrupts."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from threadpoolctl import threadpool_limits

from covey import PCA, LinearDiscriminantAnalysis
from tests.decomposition.reference import (
    compute_reference_pca,
    make_correlated_data,
    make_data_with_spectrum,
    make_labeled_data,
    make_low_rank_data,
    mask_random_values,
)
from tests.support import CROSS

SOLVERS = ["auto", "covariance", "gram", "krylov", "svd"]


@st.composite
def degenerate_tables(draw):
    """Return small integers with constants and duplicates, a scaled copy, and the scale."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    n_rows, n_columns = (draw(st.sampled_from(s)) for s in ([2, 3, 9, 60], [1, 2, 5, 140]))
    X = rng.integers(-4, 5, (n_rows, n_columns)).astype(float)
    X[:, rng.random(n_columns) < draw(st.sampled_from([0, 0.4, 1]))] = 3
    X = X[rng.integers(draw(st.sampled_from([2, n_rows])), size=n_rows)]
    scale = 2.0 ** draw(st.sampled_from([0, -100, 100]))
    return X, (X * scale).astype(draw(st.sampled_from(["f4", "f8"]))), scale


@settings(max_examples=200)
@given(degenerate_tables(), st.sampled_from(SOLVERS), st.booleans())
def test_pca_matches_reference_on_degenerate_data(table, solver, standardize):
    unscaled, X, scale = table
    pca = PCA(standardize=standardize, svd_solver=solver)
    scores = pca.fit_transform(X)
    if standardize:
        unscaled, scale = (
            unscaled / np.where(np.ptp(unscaled, axis=0), unscaled.std(axis=0, ddof=1), 1),
            1,
        )
    expected = compute_reference_pca(unscaled)[0]
    tolerance = 1e-5 if X.dtype == np.float32 else 1e-9
    assert_allclose(
        pca.explained_variance_ / scale**2, expected, atol=tolerance * expected[0] + 1e-20
    )
    assert_array_equal(pca.explained_variance_ > 0, expected > 1e-20)
    errors = (pca.inverse_transform(scores) - X.astype(float)) / pca.scale_
    assert np.abs(errors).max() <= tolerance * np.abs(X / pca.scale_).max()
    for diagnostic in (pca.score_samples, pca.hotelling_t2, pca.row_cos2, pca.row_contributions):
        assert np.isfinite(diagnostic(X)).all()


@settings(max_examples=100)
@given(
    degenerate_tables(),
    st.sampled_from([0.1, 0.9]),
    st.sampled_from([1, 0.9, "parallel"]),
    st.booleans(),
)
def test_imputation_is_scale_invariant(table, missing_fraction, n_components, standardize):
    unscaled, X, scale = table
    is_missing = np.isnan(mask_random_values(X, missing_fraction))
    is_missing[np.arange(X.shape[1]) % len(X), np.arange(X.shape[1])] = False
    unscaled, X = np.where(is_missing, np.nan, unscaled), np.where(is_missing, np.nan, X)
    pca = PCA(n_components, standardize=standardize)
    assert np.isfinite(pca.fit_transform(X)).all()
    assert pca.explained_variance_ratio_.sum() < 1 + 1e-9
    imputed = pca.impute(X) / scale
    assert np.abs(imputed).max() < 50
    assert_allclose(imputed, clone(pca).fit(unscaled).impute(unscaled), atol=1e-3)


@settings(max_examples=100)
@given(degenerate_tables(), st.sampled_from([None, 0.5, "auto"]))
def test_lda_is_scale_invariant(table, shrinkage):
    unscaled, X, _ = table
    y, lda = np.arange(len(X)) % 2, LinearDiscriminantAnalysis(shrinkage=shrinkage)
    if len(X) == 2:
        with pytest.raises(ValueError, match="different class for each"):
            lda.fit(X, y)
        return
    assert np.isfinite(lda.fit_transform(X, y)).all()
    assert_allclose(lda.predict_proba(X).sum(axis=1), 1)
    assert_allclose(
        lda.predict_proba(X), clone(lda).fit(unscaled, y).predict_proba(unscaled), atol=1e-6
    )


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_extreme_scale_with_zero_column_sums(scale):
    X = (np.tile(CROSS, (400, 1)) * scale).astype("f4")
    assert_allclose(PCA().fit(X).explained_variance_ratio_, [0.8, 0.2], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-130, 1e-90, 1e90, 1e145])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("stds", [np.linspace(2, 1, 100), 0.1 ** np.arange(8)])
def test_variances_whose_squares_are_out_of_range(monkeypatch, scale, solver, stds):
    monkeypatch.setattr("covey.decomposition.pca.solvers._MIN_LANCZOS_SIZE", 100)
    X = make_data_with_spectrum(200, 180, stds)
    pca = PCA(7, svd_solver=solver).fit(X * scale)
    assert_allclose(np.sqrt(pca.explained_variance_) / scale, stds[:7], rtol=1e-7)
    assert_allclose(pca.components_, compute_reference_pca(X)[1][:7], atol=1e-5)


@pytest.mark.parametrize("shape", [(60, 5), (20, 140)])
@pytest.mark.parametrize("scale", [1e-155, 1e-170, 1e-310])
def test_variance_underflow_raises(shape, scale):
    X, y = make_labeled_data(*shape)
    for table in (
        X * scale,
        mask_random_values(X, 0.1) * scale,
        sparse.csr_array(X * scale),
        CROSS * scale,
    ):
        with pytest.raises(ValueError, match="too small to square"):
            PCA(2).fit(table)

    X[:, 3] *= scale
    scaled = PCA(2, standardize=True)
    for fit in (scaled.fit, scaled.partial_fit, LinearDiscriminantAnalysis().fit):
        with pytest.raises(ValueError, match="Column 3 varies by less than 1e-150"):
            fit(X, y)
    assert_allclose(PCA(2).fit(X).explained_variance_, compute_reference_pca(X)[0][:2])

    X[:, 3] = scale
    other_variances = compute_reference_pca(np.delete(X, 3, axis=1), standardize=True)[0]
    assert_allclose(scaled.fit(X).explained_variance_, other_variances[:2])


@pytest.mark.parametrize("solver", SOLVERS)
def test_constant_float32_column_has_zero_variance(solver):
    X = np.float32([[3, -2], [3, -4], [3, -2]])
    assert PCA(svd_solver=solver).fit(X).explained_variance_[1] == 0


def test_wide_data_needs_no_covariance_matrix(monkeypatch):
    X, y = make_low_rank_data(12, 100_000, 2), np.arange(12) % 2
    pca = PCA(2).fit(X)
    assert_allclose(pca.explained_variance_, compute_reference_pca(X)[0][:2])
    assert np.abs(pca.impute(mask_random_values(X, 0.5)) - X).std() < 0.15 * X.std()
    lda = LinearDiscriminantAnalysis().fit(X, y)
    assert_array_equal(lda.predict(X), y)
    monkeypatch.setattr("covey.runtime.memory.get_available_bytes", lambda: 10**10)
    for compute_covariance in (
        pca.get_covariance,
        lambda: lda.covariance_,
        lambda: PCA(2).partial_fit(X),
    ):
        with pytest.raises(MemoryError, match="covariance of 100,000 columns"):
            compute_covariance()


def test_missing_value_in_row_with_negligible_weight():
    X, weights = make_correlated_data(20, 150), np.r_[1e-20, np.ones(19)]
    X[0, 0] = np.nan
    variances = PCA(2).fit(X, sample_weight=weights).explained_variance_
    assert_allclose(variances, compute_reference_pca(X[1:])[0][:2])


parametrize_estimators = pytest.mark.parametrize(
    "estimator", [PCA(2), LinearDiscriminantAnalysis()], ids=str
)


@parametrize_estimators
def test_failed_refit_clears_fitted_state(estimator):
    fitted = clone(estimator).fit(*make_labeled_data(50, 5))
    X, y = make_labeled_data(2000, 40)
    with pytest.raises(ValueError, match="infinity"):
        fitted.fit(np.where(X > 9, np.inf, X), y)
    with pytest.raises(NotFittedError):
        fitted.transform(X)


def test_components_are_read_only():
    pca = PCA(2).fit(make_correlated_data(9, 3))
    with pytest.raises(AttributeError, match="components_"):
        pca.components_ = -pca.components_


@pytest.mark.parametrize(
    ("estimator", "shape", "missing_fraction"),
    [
        (LinearDiscriminantAnalysis(), (20_000, 20), 0),
        (LinearDiscriminantAnalysis(shrinkage="auto"), (20_000, 20), 0),
        (PCA("parallel", standardize=True), (5000, 20), 0.1),
        (PCA(3), (1000, 150), 0.1),
    ],
)
def test_result_is_identical_across_threads_and_pickling(estimator, shape, missing_fraction):
    X, y = (
        mask_random_values(make_low_rank_data(*shape, 3), missing_fraction),
        np.arange(shape[0]) % 3,
    )
    with threadpool_limits(1):
        single_threaded = estimator.fit_transform(X, y)
    with threadpool_limits(3):
        assert_array_equal(pickle.loads(pickle.dumps(estimator)).transform(X), single_threaded)
        assert_array_equal(estimator.fit_transform(X, y), single_threaded)


def test_sigint_interrupts_em(monkeypatch, request):
    # A shell starts background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    X = mask_random_values(make_correlated_data(20_000, 8), 0.3)
    expected = PCA(2).fit(X).components_
    with monkeypatch.context() as patch:
        patch.setattr("covey.decomposition.pca.missing_em._TOLERANCE", 0)
        patch.setattr("covey.decomposition.pca.missing_em._MAX_ITERATIONS", 100_000)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            PCA(2).fit(X)
    assert_array_equal(PCA(2).fit(X).components_, expected)
