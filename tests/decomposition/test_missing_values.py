import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covey import PCA
from covey.dataset.array import Block
from covey.decomposition.pca.imputation import FactorImputer, PrecisionImputer
from tests.decomposition.reference import (
    compute_conditional_gaussian,
    make_correlated_data,
    make_low_rank_data,
    mask_random_values,
)


@pytest.mark.parametrize("n_columns", [1, 5, 16, 45])
def test_precision_imputer_matches_reference(n_columns):
    X = make_correlated_data(300, n_columns)
    mean, rng = X.mean(axis=0), np.random.default_rng(0)
    imputer = PrecisionImputer.from_covariance(mean, np.atleast_2d(np.cov(X.T)), len(X))
    covariance = np.linalg.inv(imputer.precision[:, :n_columns])
    X_missing, weights = mask_random_values(X[:40], np.linspace(0, 1, 40)[:, None]), rng.random(40)
    imputed, conditional_scatter = imputer.compute_expectation(Block(X_missing, weights))
    expected_rows, covariances = zip(
        *(compute_conditional_gaussian(row, mean, covariance) for row in X_missing), strict=True
    )
    assert_allclose(imputed, expected_rows, atol=1e-9)
    assert_allclose(conditional_scatter, np.tensordot(weights, covariances, 1), atol=1e-8)


@pytest.mark.parametrize("rank", [1, 3, 20])
def test_factor_imputer_matches_reference(rank):
    rng = np.random.default_rng(0)
    mean, scale, loadings = rng.normal(size=9), 1 + rng.random(9), rng.normal(size=(9, rank))
    covariance = (loadings @ loadings.T + 0.3 * np.eye(9)) * np.outer(scale, scale)
    X_missing = mask_random_values(rng.normal(size=(20, 9)), np.linspace(0, 1, 20)[:, None])
    expected = [compute_conditional_gaussian(row, mean, covariance)[0] for row in X_missing]
    assert_allclose(
        FactorImputer(mean, scale, loadings, 0.3).impute_rows(X_missing), expected, atol=1e-10
    )


@pytest.mark.parametrize(
    ("shape", "rank"),
    [((500, 20), 3), ((200, 30), 3), ((100, 50), 4), ((300, 200), 5), ((60, 400), 3)],
)
def test_reconstruction_error_is_below_third_of_mean_imputation(shape, rank):
    X = make_low_rank_data(*shape, rank)
    X_missing = mask_random_values(X, 0.3)
    is_missing = np.isnan(X_missing)

    def compute_rmse(table):
        pca = PCA(rank).fit(table)
        return np.sqrt(np.mean((pca.inverse_transform(pca.transform(table)) - X)[is_missing] ** 2))

    assert 3 * compute_rmse(X_missing) < compute_rmse(
        np.where(is_missing, np.nanmean(X_missing, axis=0), X_missing)
    )


def test_missing_at_random_is_unbiased():
    X = make_correlated_data(40_000, 4)
    X_missing = X.copy()
    X_missing[X[:, 0] > 3, 1] = np.nan
    complete_pca, pca = PCA().fit(X), PCA().fit(X_missing)
    assert abs(np.nanmean(X_missing[:, 1]) - complete_pca.mean_[1]) > 0.1
    assert_allclose(pca.mean_, complete_pca.mean_, atol=0.03)
    assert_allclose(pca.explained_variance_, complete_pca.explained_variance_, rtol=0.03)


@pytest.mark.parametrize("shape", [(3000, 12), (30, 40), (40, 200)])
def test_all_components_with_indicator_and_constant_columns(shape):
    rng = np.random.default_rng(0)
    X = np.hstack([make_low_rank_data(*shape, 2), np.eye(3)[rng.integers(3, size=shape[0])]])
    X[:, 0] = 0.1
    X_missing = mask_random_values(X, 0.1)
    X_missing[:, -3:] = np.where(np.isnan(X_missing[:, -1:]), np.nan, X[:, -3:])
    complete_pca, pca = PCA(standardize=True).fit(X), PCA(standardize=True).fit(X_missing)
    assert pca.n_components_ == min(X.shape)
    assert pca.projection_.column_variances[0] == 0
    assert_allclose(pca.explained_variance_[:2], complete_pca.explained_variance_[:2], rtol=0.05)
    assert_allclose(pca.explained_variance_ratio_.sum(), 1, atol=0.01)


def test_scores_are_invariant_to_n_components_and_scale():
    X_missing = mask_random_values(make_correlated_data(200, 6), 0.2)
    scores = PCA(standardize=True).fit_transform(X_missing)
    transformed = X_missing * np.logspace(-6, 6, 6) + 1e6 * np.logspace(-6, 6, 6)
    assert_allclose(PCA(2, standardize=True).fit_transform(transformed), scores[:, :2], atol=1e-6)


@pytest.mark.parametrize("n_columns", [6, 150])
def test_weights_match_repeated_incomplete_rows(n_columns):
    X_missing = mask_random_values(make_low_rank_data(60, n_columns, 2), 0.2)
    weights = np.random.default_rng(1).integers(0, 4, 60)
    repeated = PCA(2).fit(np.repeat(X_missing, weights, axis=0))
    weighted = PCA(2).fit(X_missing, sample_weight=weights)
    assert_allclose(weighted.transform(X_missing), repeated.transform(X_missing), atol=1e-7)


@pytest.mark.parametrize("n_columns", [6, 150])
def test_scores_are_independent_of_other_rows(n_columns):
    X = make_low_rank_data(100, n_columns, 2)
    pca, X_missing = PCA(2).fit(X), mask_random_values(X, 0.2)
    X_missing[0], X_missing[1] = np.nan, X[1]
    scores = pca.transform(X_missing)
    assert_array_equal(scores[0], 0)
    assert_array_equal(scores[1], pca.transform(X)[1])
    assert_allclose(scores, [pca.transform(row[None])[0] for row in X_missing], atol=1e-10)


def test_weak_factor_variances_are_preserved():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 9)) + 0.5 * rng.normal(size=(1000, 3))[:, np.arange(9) % 3]
    expected = PCA(3).fit(X).explained_variance_
    assert_allclose(PCA(3).fit(mask_random_values(X, 0.3)).explained_variance_, expected, rtol=0.07)


def test_warm_start_matches_cold_start(monkeypatch):
    X_missing = mask_random_values(make_correlated_data(4000, 5), 0.2)
    X_missing[:, 0] = np.where(np.isnan(X_missing[:, 0]), np.nan, np.arange(4000) < 3)
    weights = np.arange(4000) % 3
    cold = PCA(standardize=True).fit(X_missing, sample_weight=weights)
    monkeypatch.setattr("covey.decomposition.pca.missing_em._WARM_START_ROWS", 300)
    warm = PCA(standardize=True).fit(X_missing, sample_weight=weights)
    assert_allclose(warm.projection_.covariance, cold.projection_.covariance, atol=1e-3)


@pytest.mark.parametrize("n_columns", [20, 150])
def test_impute_changes_only_missing_values(n_columns):
    X = make_low_rank_data(200, n_columns, 2)
    X_missing = mask_random_values(X, 0.2)
    pca, is_missing = PCA(2).fit(X_missing), np.isnan(X_missing)
    imputed = pca.impute(X_missing)
    assert_array_equal(imputed[~is_missing], X[~is_missing])
    assert (imputed - X)[is_missing].std() < 0.15 * X.std()
    assert_allclose(pca.transform(imputed), pca.transform(X_missing), atol=1e-12)
