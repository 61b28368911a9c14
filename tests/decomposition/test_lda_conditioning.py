"""LDA when the within-class covariance is ill-conditioned or singular."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from covey import LinearDiscriminantAnalysis
from tests.decomposition.test_dask import ReadCountingArray


def make_factor_data(factor_scale, row_count=600, column_count=6, class_count=3):
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(class_count, column_count))[y]
    return X + factor_scale * rng.normal(size=(row_count, 1)), y


def compute_reference_posteriors(X, y):
    """Whiten by a QR factor of the centered rows, which never squares the condition number."""
    means = np.array([X[y == code].mean(axis=0) for code in np.unique(y)])
    triangle = np.linalg.qr((X - means[y]) / np.sqrt(len(X)), mode="r")
    distances = [np.square(np.linalg.solve(triangle.T, (X - mean).T)).sum(axis=0) for mean in means]
    return softmax(np.log(np.bincount(y)) - np.transpose(distances) / 2, axis=1)


@pytest.mark.parametrize(
    ("factor_scale", "dtype"), [(1e5, "f8"), (1e7, "f8"), (1e10, "f8"), (1e6, "f4")]
)
def test_common_factor_matches_reference(factor_scale, dtype):
    X, y = make_factor_data(factor_scale)
    X = X.astype(dtype)
    posteriors = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    assert_allclose(posteriors, compute_reference_posteriors(X.astype("f8"), y), atol=1e-4)


def test_factors_of_several_magnitudes_match_reference():
    X, y = make_factor_data(0, column_count=8)
    rng = np.random.default_rng(1)
    X += (rng.normal(size=(len(X), 3)) * [1e9, 1e6, 1e3]) @ rng.normal(size=(3, 8))
    posteriors = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    assert_allclose(posteriors, compute_reference_posteriors(X, y), atol=1e-4)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_common_factor_with_weights_matches_repeated_rows(is_lazy):
    X, y = make_factor_data(1e7)
    weights = np.arange(len(X)) % 4
    repeated = np.repeat(X, weights, axis=0)
    expected = compute_reference_posteriors(repeated, np.repeat(y, weights))
    X[weights == 0] = np.nan
    with dask.config.set(scheduler="synchronous"):
        lda = LinearDiscriminantAnalysis().fit(da.from_array(X, 170) if is_lazy else X, y, weights)
    assert_allclose(lda.predict_proba(repeated), expected, atol=1e-6)


@pytest.mark.parametrize("factor_scale", [0, 1e3, 1e7])
def test_collinear_columns_do_not_change_posteriors(factor_scale):
    X, y = make_factor_data(factor_scale)
    redundant = np.column_stack([X, X[:, 0], 0.3 * X[:, 1] + 0.1 * X[:, 2], np.full(len(X), 0.1)])
    posteriors = LinearDiscriminantAnalysis().fit(redundant, y).predict_proba(redundant)
    assert_allclose(posteriors, compute_reference_posteriors(X, y), atol=1e-4)


def test_null_direction_separates_classes_beside_common_factor():
    X, y = make_factor_data(1e7)
    X = np.column_stack([X, X[:, 0] + y])
    assert_array_equal(LinearDiscriminantAnalysis().fit(X, y).predict(X), y)


def test_separating_column_keeps_other_posteriors_beside_common_factor():
    X, y = make_factor_data(1e7)
    expected = compute_reference_posteriors(X, y)[y > 0, 1:]
    X = np.column_stack([X, y == 0])
    posteriors = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X[y > 0])[:, 1:]
    assert_allclose(posteriors, expected / expected.sum(axis=1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_wide_table_with_common_factor_classifies_new_rows(is_lazy):
    X, y = make_factor_data(1e7, row_count=240, column_count=100)
    with dask.config.set(scheduler="synchronous"):
        train_rows = da.from_array(X[:30], (11, 100)) if is_lazy else X[:30]
        lda = LinearDiscriminantAnalysis().fit(train_rows, y[:30])
    assert lda.score(X[30:], y[30:]) > 0.99


def test_small_shrinkage_is_applied_to_remeasured_axes():
    X, y = make_factor_data(1e6)
    shrunk = LinearDiscriminantAnalysis(shrinkage=1e-12).fit(X, y)
    # The ridge adds 1e-12 of the factor's variance, about 1, to the noise variance of 1.
    unshrunk = LinearDiscriminantAnalysis().fit(X, y)
    assert_allclose(np.linalg.norm(shrunk.coef_) / np.linalg.norm(unshrunk.coef_), 0.5, atol=0.05)


@pytest.mark.parametrize(("factor_scale", "expected_passes"), [(10, 1), (1e7, 2)])
def test_only_ill_conditioned_rows_are_read_twice(factor_scale, expected_passes):
    X, y = make_factor_data(factor_scale)
    with dask.config.set(scheduler="synchronous"):
        counter = ReadCountingArray(np.column_stack([X, np.ones(len(X))]))
        LinearDiscriminantAnalysis().fit(counter.dask_array, y)
    assert counter.n_passes == expected_passes
