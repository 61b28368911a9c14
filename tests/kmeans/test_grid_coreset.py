"""The grid coreset of a low-dimensional sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013

from covey import KMeans
from covey.dataset.array import ArrayDataset
from covey.kmeans.plan import LloydPlan, SearchPlan
from covey.kmeans.refinement.breathing import SearchSolver, try_outlier_centers
from covey.kmeans.refinement.grid_coreset import build_grid_coreset
from covey.kmeans.settings import KMeansSettings
from tests.kmeans.reference import create_data, fit_with_search_plan, generate_blobs


def build_test_coreset(X, weights=None):
    return build_grid_coreset(
        create_data(ArrayDataset(X, weights), "euclidean", 3), 3, float(X.size)
    )


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("n_columns", [1, 2, 3, 4])
def test_coreset_preserves_weight_mean_and_sse(n_columns, offset):
    X, weights = generate_blobs(40_000, n_columns, 3), np.arange(40_000) % 3 / 2
    coreset = build_test_coreset(X + offset, weights)
    means, sizes, *_ = coreset.data.dataset.full_block
    assert len(means) <= len(X) / 2
    assert sizes.sum() == weights.sum()
    assert_allclose(sizes @ (means - offset), weights @ X, atol=0.01)
    coreset_sse = sizes @ np.square(means - offset).sum(axis=1)
    assert coreset_sse + coreset.residual_sse == approx(weights @ np.square(X).sum(axis=1))
    assert 0 < coreset.residual_sse < 0.05 * X.size


@pytest.mark.parametrize("value", [np.nan, 1e12])
def test_missing_or_extreme_value_disables_coreset(value):
    X = generate_blobs(40_000, 3, 3)
    X[7, 1] = value
    assert build_test_coreset(X) is None


@pytest.mark.parametrize("use_grid_coreset", [True, False])
def test_search_finds_true_clusters(use_grid_coreset):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(9, size=400_000)
    X = 8.0 * np.c_[true_labels % 3, true_labels // 3] + rng.normal(size=(400_000, 2))
    fit = fit_with_search_plan(X, KMeansSettings(9), use_grid_coreset=use_grid_coreset)
    assert fit.inertia == approx(X.size, rel=0.005)


@pytest.mark.parametrize(("overestimate", "is_sufficient"), [(1, True), (1000, False)])
def test_overestimated_sse_gives_insufficient_resolution(overestimate, is_sufficient):
    X = generate_blobs(40_000, 2, 3)
    data = create_data(ArrayDataset(X), "euclidean", 3)
    coreset = build_grid_coreset(data, 3, overestimate * float(X.size))
    assert coreset.has_sufficient_resolution(X.size) == is_sufficient


@pytest.mark.parametrize("seed", range(3))
def test_outliers_get_separate_cluster(seed):
    X = generate_blobs(1_000_000, 2, 4, spread=10)
    X[::50_000] += 2000
    labels = KMeans(5, random_state=seed).fit_predict(X)
    assert np.flatnonzero(labels == labels[0]).tolist() == list(range(0, 1_000_000, 50_000))


def test_single_outlier_is_tried_as_center():
    X = generate_blobs(40_000, 2, 1)
    X[12_345] = 100
    solver = SearchSolver(create_data(ArrayDataset(X), "euclidean", 8), SearchPlan(LloydPlan()))
    solution = solver.run_until_converged(X[:8])
    assert solution.sizes.min() > 1
    assert try_outlier_centers(solver, solution, np.random.default_rng(0), None).sizes.min() == 1
