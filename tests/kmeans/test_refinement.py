"""Initialization, coresets, refinement, and fits over a range of k."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import sparse
from sklearn import cluster, datasets

from covey import KMeans
from covey.dataset.array import ArrayDataset
from covey.kmeans.convergence import StopCriteria
from covey.kmeans.init import compute_min_squared_distances, sample_by_squared_distance
from covey.kmeans.multi_k import fit_kmeans_k_range
from covey.kmeans.refinement.coreset import build_coreset
from covey.kmeans.refinement.hartigan import refine_hartigan, run_random_swap
from covey.kmeans.refinement.subspace_iteration import CenteredDataset
from covey.kmeans.refinement.ward_merge import merge_centers_by_ward
from tests.kmeans.reference import (
    PATHS,
    compute_means,
    compute_optimal_sse,
    compute_squared_distances,
    create_data,
    create_solver,
    fit_with_path,
    generate_blobs,
)
from tests.support import make_column

SQUARES = np.array(
    [(6 * i + a, 6 * j + b) for i in range(5) for j in range(5) for a in (-1, 1) for b in (-1, 1)],
    float,
)


def create_rng():
    return np.random.default_rng(0)


def test_default_finds_25_squares_for_every_seed():
    assert {KMeans(25, random_state=seed).fit(SQUARES).inertia_ for seed in range(50)} == {200}


def test_default_finds_100_squares_from_random_init():
    X = np.vstack([SQUARES + corner for corner in [(0, 0), (0, 30), (30, 0), (30, 30)]])
    fits = (KMeans(100, init="random", random_state=seed).fit(X) for seed in range(10))
    assert {fit.inertia_ for fit in fits} == {800}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_every_path_finds_squares(path, init):
    assert fit_with_path(path, SQUARES, n_clusters=25, init=init).inertia == approx(200)


@pytest.mark.parametrize("path", PATHS)
def test_zero_tol_converges_to_lloyd_fixed_point(path):
    X = create_rng().random((400, 3))
    fit = fit_with_path(path, X, n_clusters=9, tol=0)
    assert fit.converged
    assert_array_equal(fit.labels, compute_squared_distances(X, fit.centers).argmin(axis=1))
    assert_allclose(fit.centers, compute_means(X, fit.labels, fit.centers), atol=1e-13)


@pytest.mark.parametrize("path", PATHS)
def test_momentum_matches_reference_heavy_ball(path):
    X = create_rng().random((400, 3))
    centers, velocity = X[:9], np.zeros((9, 3))
    for _ in range(6):
        cluster_means = compute_means(
            X, compute_squared_distances(X, centers).argmin(axis=1), centers
        )
        is_aligned = ((cluster_means - centers) * velocity).sum(axis=1, keepdims=True) > 0
        velocity = cluster_means + 0.7 * is_aligned * velocity - centers
        centers = centers + velocity
    run = create_solver(path, X, 9).run(X[:9], StopCriteria(6, sse_decrease_tol=0.0, momentum=0.7))
    assert_allclose(run.centers, cluster_means, atol=1e-13)


def test_array_init_is_refined_only_on_request():
    initial_centers = SQUARES[:25]
    assert KMeans(25, init=initial_centers).fit(SQUARES).inertia_ > 300
    assert KMeans(25, init=initial_centers, refine=True).fit(SQUARES).inertia_ == 200


def test_restarts_return_lowest_inertia():
    fits = (KMeans(25, init="random", n_init=n, refine=False) for n in (1, "auto", 100))
    one, ten, hundred = (model.fit(SQUARES).inertia_ for model in fits)
    assert one > ten > hundred


def test_tiny_inputs_reach_global_optimum():
    rng = np.random.default_rng(0)
    tables = (rng.integers(9, size=(rng.integers(4, 9), rng.integers(1, 5))) for _ in range(200))
    tables = [X.astype(float) for X in tables if len(np.unique(X, axis=0)) >= 3]
    excess = np.array([KMeans(3).fit(X).inertia_ - compute_optimal_sse(X, 3) for X in tables])
    assert excess.min() > -1e-9
    assert np.mean(excess < 1e-9) >= 0.99


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine])
def test_default_matches_ten_sklearn_starts_on_real_data(load):
    X = load().data
    reference_inertias = (
        cluster.KMeans(k, n_init=10, random_state=0).fit(X).inertia_ for k in (3, 6, 10)
    )
    for k, best_of_ten in zip((3, 6, 10), reference_inertias, strict=True):
        assert KMeans(k).fit(X).inertia_ <= 1.002 * best_of_ten


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("extreme_values", [[], [1e7], [1e5, 1e8, 1e11]], ids=str)
def test_twenty_outliers_in_million_rows_form_cluster(seed, extreme_values):
    X = generate_blobs(1_000_000, 2, 4, spread=20).astype(np.float32)
    outlier_rows = create_rng().choice(len(X), 20, replace=False)
    X[outlier_rows] += 500
    X[: len(extreme_values), 0] = extreme_values
    model = KMeans(5 + len(extreme_values), random_state=seed).fit(X)
    assert_array_equal(np.flatnonzero(model.labels_ == 4), np.sort(outlier_rows))


def test_rare_distinct_rows_get_centers():
    X = np.zeros((100_000, 1))
    X[[5, 50_000, 99_999], 0] = 1e9, 1, 1e-9
    assert KMeans(4).fit(X).inertia_ == 0


def test_d2_sampling_is_proportional_to_weighted_squared_distance():
    dataset = ArrayDataset(make_column(0, 1, 2, 3, 4, 0), np.array([5.0, 2, 1, 0, 0.25, 1]))
    data = create_data(dataset, "euclidean", 1)
    counts = np.bincount(
        sample_by_squared_distance(
            data, compute_min_squared_distances(data, make_column(0)), 100_000, create_rng()
        ),
        minlength=6,
    )
    assert_allclose(counts, [0, 20_000, 40_000, 0, 40_000, 0], rtol=0.02)


def test_coreset_estimates_sse_of_heavy_tailed_data():
    X, weights = create_rng().standard_t(2, (100_000, 3)), create_rng().gamma(1, size=100_000)
    data = create_data(ArrayDataset(X, weights), "euclidean", 4)
    sample = build_coreset(data, 4, 4000, create_rng()).data.dataset
    assert 2000 < sample.n_rows < 5400
    assert sample.weights.sum() == approx(weights.sum(), rel=0.03)
    estimate = compute_squared_distances(sample.values, X[:4]).min(axis=1) @ sample.weights
    assert estimate == approx(compute_squared_distances(X, X[:4]).min(axis=1) @ weights, rel=0.03)


def test_ward_merge_matches_reference():
    initial_centers, initial_sizes = (
        create_rng().normal(size=(14, 3)),
        create_rng().gamma(1, size=14),
    )
    centers, sizes = initial_centers, initial_sizes
    for count in range(1, 13):
        costs = compute_squared_distances(centers, centers) / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        pair = np.isin(np.arange(len(sizes)), np.unravel_index(costs.argmin(), costs.shape))
        centers = np.vstack((centers[~pair], np.average(centers[pair], 0, sizes[pair])))
        sizes = np.append(sizes[~pair], sizes[pair].sum())
        merged = merge_centers_by_ward(initial_centers, initial_sizes, count)
        assert_allclose(np.sort(merged, axis=0), np.sort(centers, axis=0), atol=1e-12)


@pytest.mark.parametrize("value", [0, np.nan])
def test_consecutive_fused_runs_are_exact(value):
    X, weights = create_rng().normal(size=(700, 3)), create_rng().random(700)
    X[::9, 1] = value
    solver = create_solver("fused, prefiltered", X, 8, weights)
    for n_clusters, has_empty_cluster in (8, False), (8, True), (3, False), (8, False):
        initial_centers = X[1 : n_clusters + 1].copy()
        initial_centers[0] += 1000 * has_empty_cluster
        run = solver.run(initial_centers, StopCriteria(20, 0.0))
        expected = compute_squared_distances(X, run.centers).argmin(axis=1)
        assert_array_equal(run.backend.collect_labels(None), expected)


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
def test_cosine_feature_stats_omit_zero_rows(to_container):
    X = generate_blobs(50, 3, 2)
    X[::7] = 0
    stats = create_data(ArrayDataset(to_container(X)), "cosine", 2).feature_stats
    rows = X[X.any(axis=1)]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert_allclose(stats.mean, rows.mean(axis=0))
    assert stats.total_sse == approx(len(rows) * rows.var(axis=0).sum())


def test_sliced_gram_operator_matches_dense_product():
    X = create_rng().normal(5, size=(150, 300))  # wide enough for three row slices
    coefficients = create_rng().random((150, 16), np.float32)
    X[::9, 1] = np.nan
    mean = np.nanmean(X, axis=0)
    centered = np.nan_to_num(X - mean)
    expected = centered @ (centered.T @ coefficients)
    CenteredDataset.from_dataset(ArrayDataset(X), mean, 1.0).apply_gram_operator(
        coefficients, with_gram=False
    )
    assert_allclose(coefficients, expected, 1e-5, 1e-3)


def test_hartigan_leaves_no_improving_move():
    X, weights = create_rng().normal(size=(60, 20)), create_rng().integers(1, 4, 60).astype(float)
    lloyd_model = KMeans(4, init=X[:4]).fit(X, sample_weight=weights)
    centers = refine_hartigan(
        create_data(ArrayDataset(X, weights), "euclidean", 4),
        lloyd_model.cluster_centers_,
    )
    labels = compute_squared_distances(X, centers).argmin(axis=1)

    def compute_sse(labels):
        return (
            compute_squared_distances(X, compute_means(X, labels, centers, weights))[
                np.arange(60), labels
            ]
            @ weights
        )

    assert compute_sse(labels) < 0.99 * lloyd_model.inertia_
    for row, target in np.ndindex(60, 4):
        assert (
            compute_sse(np.where(np.arange(60) == row, target, labels))
            >= compute_sse(labels) - 1e-9
        )


@pytest.mark.parametrize("shape", [(45, 1), (50, 3), (33, 19)], ids=str)
def test_random_swap_reports_sse_and_is_no_worse_than_hartigan(shape):
    X, weights = (
        create_rng().standard_t(3, shape) + 1e7,
        create_rng().integers(0, 4, shape[0]).astype(float),
    )
    data, initial_centers = (
        create_data(ArrayDataset(X, weights), "euclidean", 5),
        X[[0, 0, 1, 2, 3]],
    )
    results = [
        run_random_swap(data, initial_centers, create_rng().random(n_swaps))
        for n_swaps in (0, 5, 60)
    ]
    for centers, sse in results:
        squared_distances = compute_squared_distances(X, centers)
        assert sse == approx(squared_distances.min(axis=1) @ weights)
        assert_allclose(
            centers, compute_means(X, squared_distances.argmin(axis=1), centers, weights), 0, 1e-8
        )
    assert results[0][1] >= results[1][1] >= results[2][1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(45, 1), (64, 3), (97, 19)], ids=str)
def test_random_swap_reports_sse_with_large_offset(shape, dtype):
    X = (create_rng().standard_t(3, shape) + 1e5).astype(dtype)
    data = create_data(ArrayDataset(X, create_rng().random(len(X))), "euclidean", 5)
    centers, sse = run_random_swap(data, X[:5].astype(float), create_rng().random(20))
    assert sse == approx(compute_squared_distances(X, centers).min(axis=1) @ data.weights)


@pytest.mark.parametrize(
    "X", [generate_blobs(150, 4, 3), create_rng().random((150, 4))], ids=["blobs", "uniform"]
)
def test_every_seed_matches_ten_sklearn_starts_on_tiny_data(X):
    best_of_ten = cluster.KMeans(3, n_init=10, random_state=0).fit(X).inertia_
    worst = max(KMeans(3, random_state=seed).fit(X).inertia_ for seed in range(60))
    assert worst <= best_of_ten * (1 + 1e-9)


def test_small_sparse_fit_matches_dense():
    X = np.maximum(generate_blobs(300, 30, 4) - 1, 0)
    dense_model, sparse_model = KMeans(4).fit(X), KMeans(4).fit(sparse.csr_array(X))
    assert_array_equal(sparse_model.labels_, dense_model.labels_)
    assert sparse_model.inertia_ == approx(dense_model.inertia_)


@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_k_range_fit_matches_separate_fits_and_is_monotonic(n_rows):
    X = generate_blobs(n_rows, 3, 6, spread=8)
    fits = fit_kmeans_k_range(ArrayDataset(X), range(1, 10), create_rng())
    assert list(fits) == list(range(1, 10))
    assert fits[1].inertia == approx(n_rows * X.var(axis=0).sum())
    assert (np.diff([fit.inertia for fit in fits.values()]) < 0).all()
    for k, fit in fits.items():
        assert_array_equal(fit.labels, compute_squared_distances(X, fit.centers).argmin(axis=1))
        assert_allclose(fit.inertia, compute_squared_distances(X, fit.centers).min(axis=1).sum())
        assert fit.inertia <= 1.01 * KMeans(k).fit(X).inertia_


def test_k_range_fit_finds_squares():
    assert fit_kmeans_k_range(ArrayDataset(SQUARES), [2, 25, 40], create_rng())[25].inertia == 200


def test_k_range_fit_omits_k_above_distinct_row_count():
    dataset = ArrayDataset(make_column(0, 0, 1, 1, 7, 7))
    fits = fit_kmeans_k_range(dataset, range(1, 11), create_rng())
    assert {k: fit.inertia for k, fit in fits.items()} == approx({1: 172 / 3, 2: 1, 3: 0})
    assert fit_kmeans_k_range(dataset, [4, 5], create_rng()) == {}
    assert list(
        fit_kmeans_k_range(
            ArrayDataset(make_column(0, 4, *[np.nan] * 30)), range(1, 5), create_rng()
        )
    ) == [1, 2]


@pytest.mark.parametrize("n_rows", [200, 3000, 30_000])
def test_k_range_fit_omits_infeasible_k_for_mostly_missing_data(n_rows):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.integers(2, size=(n_rows, 2 + seed % 3)).astype(float)
        X[rng.random(X.shape) < 0.93] = np.nan
        fits = fit_kmeans_k_range(ArrayDataset(X), range(1, 11), create_rng())
        assert list(fits)[:2] == [1, 2]
        for k, fit in fits.items():
            assert len(np.unique(fit.labels[fit.labels >= 0])) == k
            assert fit.inertia == approx(
                compute_squared_distances(X, fit.centers).min(axis=1).sum()
            )
