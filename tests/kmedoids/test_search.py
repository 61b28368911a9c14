import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from covey import KMedoids
from covey.distance.pairwise import create_distance_provider
from covey.kmedoids.fit import KMedoidsSettings, TooFewDistinctRowsError, fit_kmedoids
from covey.kmedoids.init import initialize_state
from covey.kmedoids.lower_bounds import convert_to_float32, fill_lower_bounds
from covey.kmedoids.problem import create_problem, draw_sample
from covey.kmedoids.swap_costs import SwapCostTable
from tests.kmedoids.reference import assert_no_swap_improves, compute_loss, compute_swap_losses
from tests.memory import measure_peak_bytes
from tests.support import make_integer_grid_strategy

IN_MEMORY, ON_DEMAND = KMedoidsSettings(2, None), KMedoidsSettings(2, None, max_in_memory_rows=4)
parametrize_searches = pytest.mark.parametrize(
    "search_settings", [IN_MEMORY, ON_DEMAND], ids=["in memory", "on demand"]
)


@pytest.mark.parametrize("k", [1, 2, 12])
@pytest.mark.parametrize(("metric", "tolerance"), [("cityblock", 1e-9), ("euclidean", 1e-5)])
def test_swap_costs_match_reference(k, metric, tolerance):
    rng = np.random.default_rng(k)
    X, weights = rng.normal(size=(2100, 2)), rng.random(2100)
    problem = create_problem(create_distance_provider(X, metric), np.arange(len(X)), weights)
    X, weights, candidates = X[problem.row_indices], problem.weights, np.arange(0, len(X), 30)
    table = SwapCostTable(problem, candidates, k)
    medoids = np.arange(k)
    for _ in range(3):  # Replacing one medoid of many takes the incremental path.
        medoids[-1] += 7
        state = initialize_state(problem, medoids, k, problem.compute_distances, rng)
        matrix = cdist(X, X[np.append(medoids, candidates)], metric)
        expected = compute_swap_losses(matrix, np.arange(k), weights).min(axis=0)[k:]
        loss = compute_loss(matrix, np.arange(k), weights)
        assert_allclose(table.compute_best_costs(state) + loss, expected, tolerance)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "correlation"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.7e9, 1), (0, 1e-120), (0, 1e120)])
@pytest.mark.parametrize("outlier_factor", [1, 1e4, 1e25])
def test_float32_bounds_never_exceed_the_distances(metric, offset, scale, outlier_factor):
    X = np.random.default_rng(0).normal(size=(67, 37))
    X[1], X[2] = X[0] * (1 + 1e-7), X[2] * outlier_factor
    distances, indices = create_distance_provider(offset + scale * X, metric), np.arange(67)
    rows, bounds = convert_to_float32(distances), np.empty((67, 32))
    values, errors = rows.pack_batches(indices[None, :32])
    fill_lower_bounds(rows, indices, values[0], errors[0], bounds)
    expected = distances.to_square()[:, :32]
    assert (bounds <= expected).all()
    assert_allclose(bounds, expected, atol=1e-4 * expected.max())


@parametrize_searches
@pytest.mark.parametrize("k", [1, 3, 40])
@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_no_swap_improves_the_result(search_settings, k, metric):
    rng = np.random.default_rng(k)
    X, weights = rng.standard_t(3, (300, 3)), rng.integers(0, 4, 300).astype(float)
    fit = fit_kmedoids(create_distance_provider(X, metric), weights, k, search_settings, rng)
    matrix = cdist(X, X, metric)
    assert_no_swap_improves(matrix, fit.medoid_indices, weights)
    assert_allclose(fit.cluster_inertia.sum(), compute_loss(matrix, fit.medoid_indices, weights))
    assert weights[fit.medoid_indices].all()


@parametrize_searches
@settings(max_examples=25)
@given(X=make_integer_grid_strategy(), k=st.integers(1, 8))
def test_ties_and_duplicates_give_a_local_optimum_or_an_error(search_settings, X, k):
    arguments = create_distance_provider(X), None, k, search_settings, np.random.default_rng(0)
    if k > (distinct_count := len(np.unique(X, axis=0))):
        with pytest.raises(TooFewDistinctRowsError, match=f"only {distinct_count} distinct"):
            fit_kmedoids(*arguments)
        return
    fit, matrix = fit_kmedoids(*arguments), cdist(X, X)
    assert_no_swap_improves(matrix, fit.medoid_indices)
    assert_array_equal(fit.labels, matrix[:, fit.medoid_indices].argmin(axis=1))
    assert_array_equal(fit.sizes, np.sort(np.bincount(fit.labels))[::-1])


def test_sample_weights_are_unbiased():
    rng = np.random.default_rng(0)
    X, weights = rng.exponential(size=(400, 1)), rng.exponential(size=400)
    distances, totals = create_distance_provider(X), []
    for _ in range(100):
        indices, sample_weights = draw_sample(distances, np.arange(400), weights, 100, rng)
        totals.append(sample_weights @ X[indices, 0])
    assert_allclose(np.mean(totals), weights @ X[:, 0], rtol=0.03)


@pytest.mark.parametrize("max_samples", [None, 2000])
def test_thread_count_changes_no_bit(max_samples):
    X, models = np.random.default_rng(0).normal(size=(3000, 4)), []
    for thread_count in 1, 3:
        with threadpool_limits(thread_count):
            models.append(KMedoids(6, max_samples=max_samples).fit(X))
    assert_array_equal(models[0].medoid_indices_, models[1].medoid_indices_)
    assert models[0].inertia_ == models[1].inertia_


def test_fit_stores_no_matrix_of_all_distances():
    X = np.random.default_rng(0).normal(size=(4500, 2))  # 81 MB as a condensed matrix
    assert measure_peak_bytes(lambda: KMedoids(3).fit(X)) < 40e6
