"""Every execution path of Lloyd's algorithm, against the naive reference."""

import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013

from covey.dataset.array import ArrayDataset
from covey.kmeans.convergence import StopCriteria
from covey.kmeans.data import KMeansData
from covey.kmeans.lloyd import LloydSolver
from tests.kmeans.reference import (
    DENSE_PATHS,
    PATHS,
    compute_means,
    compute_squared_distances,
    create_solver,
    generate_blobs,
    run_lloyd_with_path,
    run_reference_lloyd,
)
from tests.support import make_column, make_integer_grid_strategy

parametrize_paths = pytest.mark.parametrize("path", PATHS)


def assert_matches_reference(
    path, X, initial_centers, n_iter, weights=None, rtol=1e-12, atol=1e-12
):
    centers, labels = run_reference_lloyd(X, initial_centers, n_iter, weights)
    fit = run_lloyd_with_path(path, X, initial_centers, n_iter, weights)
    assert_array_equal(fit.labels, labels)
    assert_allclose(fit.centers, centers, rtol, atol)
    row_sse = compute_squared_distances(X, fit.centers).min(axis=1) * (
        1 if weights is None else weights
    )
    assert_allclose(fit.cluster_sse, np.bincount(labels, row_sse), 1e-10)
    assert_allclose(fit.sizes, np.bincount(labels, weights))


@parametrize_paths
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(300, 1, 2), (333, 3, 7), (401, 16, 17), (250, 37, 5), (700, 5, 40)], ids=str
)
def test_lloyd_matches_reference(path, dtype, shape):
    X = generate_blobs(*shape).astype(dtype)
    assert_matches_reference(path, X, X[: shape[2]].astype(float), 20)


@pytest.mark.parametrize(
    "path",
    ["brute force", "brute force, then Hamerly", "Hamerly, int16", "Yinyang, int16"],
)
def test_block_states_can_be_pickled_between_passes(path):
    class PicklingDataset(ArrayDataset):
        def map_reduce_with_state(self, step, params, merge, states=None):
            return super().map_reduce_with_state(
                step, params, merge, pickle.loads(pickle.dumps(states))
            )

    X = generate_blobs(333, 9, 7)
    dataset = PicklingDataset(X, edges=[0, 100, 333])
    solver = LloydSolver(KMeansData(dataset, dataset, False, np.zeros(9)), PATHS[path])
    run = solver.run(X[:7], StopCriteria(10, shift_tol=0.0))
    assert_allclose(run.centers, run_reference_lloyd(X, X[:7], 10)[0], atol=1e-12)


@pytest.mark.parametrize("path", ["fused, prefiltered", "brute force"])
def test_weighted_multi_batch_fit_matches_reference(path):
    X, weights = generate_blobs(9000, 2, 40), np.random.default_rng(0).gamma(1, size=9000)
    assert_matches_reference(path, X, X[:40], 12, weights)


def test_brute_force_falls_back_after_ambiguous_pass():
    X = generate_blobs(600, 2, 4) + 1e6 * (np.arange(600) % 2)[:, None]
    solver = create_solver("brute force", X, 8)
    run = solver.run(X[:8], StopCriteria(10, 0.0))
    assert all(state.strategy._fallback for state in run.backend._states)
    assert_array_equal(run.backend.collect_labels(None), run_reference_lloyd(X, X[:8], 10)[1])


@parametrize_paths
def test_weighted_lloyd_matches_reference(path):
    X, rng = generate_blobs(400, 4, 9), np.random.default_rng(0)
    weights = rng.gamma(1, size=400) * (np.arange(400) % 5 != 4) + (np.arange(400) < 9)
    assert_matches_reference(path, X, X[:9], 15, weights)


@pytest.mark.parametrize("path", DENSE_PATHS)
def test_missing_values_are_skipped(path):
    X = generate_blobs(400, 6, 9)
    initial_centers = X[:9].copy()
    X[150:, 1:][np.random.default_rng(0).random((250, 5)) < 0.3] = np.nan  # One block has none.
    assert_matches_reference(path, X, initial_centers, 15)


@parametrize_paths
@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 1.7e9), (1e-30, 0), (1e-100, 0), (1e30, 0), (1e100, 1e104)]
)
def test_lloyd_is_invariant_to_offset_and_scale(path, scale, offset):
    X = generate_blobs(300, 3, 6) * scale + offset
    assert_matches_reference(path, X, X[:6], 10, rtol=1e-14, atol=1e-13 * scale)


@parametrize_paths
def test_distant_compact_clusters_match_reference(path):
    X = generate_blobs(300, 2, 4) + 1e6 * (np.arange(300) % 2)[:, None]
    assert_matches_reference(path, X, X[:8], 10, atol=1e-10)


@pytest.mark.parametrize("path", ["Yinyang, float32", "Yinyang, int16"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_yinyang_resolves_ambiguous_groups_in_float64(path, missing_fraction, seed):
    X = generate_blobs(900, 9, 30, seed) + 3e3 * (np.arange(900) % 3)[:, None]
    initial_centers = X[:42].copy()
    X[42:, 1:][np.random.default_rng(seed).random((858, 8)) < missing_fraction] = np.nan
    assert_matches_reference(path, X, initial_centers, 15, atol=1e-10)


@pytest.mark.parametrize("path", DENSE_PATHS)
def test_all_missing_row_is_unassigned(path):
    X = np.vstack((generate_blobs(200, 3, 9), np.full(3, np.nan)))
    assert_array_equal(
        run_lloyd_with_path(path, X, X[:9], 8).labels,
        [*run_reference_lloyd(X[:-1], X[:9], 8)[1], -1],
    )


@pytest.mark.parametrize("path", DENSE_PATHS)
def test_ties_resolve_to_lowest_center_index(path):
    corners = np.random.default_rng(0).permutation(np.vstack((np.eye(9), -np.eye(9))))
    X = np.vstack((corners, (corners[:, None] + corners).reshape(-1, 9)))
    assert_allclose(
        run_lloyd_with_path(path, X, corners, 1).centers,
        run_reference_lloyd(X, corners, 1)[0],
        atol=1e-15,
    )


@parametrize_paths
@pytest.mark.parametrize("outlier_value", [1e12, 1e25, 1e60])
def test_reassigned_outlier_leaves_no_cancellation_error(path, outlier_value):
    X = np.vstack(
        (generate_blobs(200, 2, 3), [[outlier_value, 0], [outlier_value, 5 * outlier_value]])
    )
    initial_centers = np.array([[0.0, 0], [1, 1], [-1, 0]])
    fit = run_lloyd_with_path(path, X, initial_centers, 100)
    assert fit.converged
    assert_array_equal(fit.labels, compute_squared_distances(X, fit.centers).argmin(axis=1))
    assert_allclose(fit.centers, compute_means(X, fit.labels, fit.centers), 1e-12, 1e-12)


@parametrize_paths
def test_reassigned_large_weight_leaves_no_cancellation_error(path):
    X, weights = make_column(0.1, 0.2, 0.3, 4.9, 5.2, 5.3), np.array([1, 1, 1, 1e15, 1e17, 1.0])
    X = np.vstack((X, make_column(-3)))
    weights = np.append(weights, 1e16)
    assert_matches_reference(path, X, make_column(0, 10), 5, weights)


@parametrize_paths
@settings(max_examples=25)
@given(
    make_integer_grid_strategy(min_rows=6, max_rows=70),
    st.integers(1, 9),
    st.sampled_from([0, 1.7e9]),
)
def test_each_iteration_is_valid_with_ties_and_duplicates(path, X, k, offset):
    X = X + offset
    initial_centers = np.unique(X, axis=0)[::-1][:k]
    previous_labels = compute_squared_distances(X, initial_centers).argmin(
        axis=1
    )  # Integers tie exactly, and the lowest index wins.
    for n_iter in range(1, 4):
        fit = run_lloyd_with_path(path, X, initial_centers, n_iter)
        expected = compute_means(X, previous_labels, initial_centers)
        assume(
            len(set(compute_squared_distances(X, expected).argmin(axis=1))) == len(initial_centers)
        )
        assert_allclose(fit.centers, expected, 1e-15, 1e-14)
        squared_distances = compute_squared_distances(X, fit.centers)
        assert_allclose(
            squared_distances[np.arange(len(X)), fit.labels],
            squared_distances.min(axis=1),
            1e-9,
            1e-12,
        )
        previous_labels = fit.labels


@given(make_integer_grid_strategy(min_rows=6, max_rows=90, n_values=6), st.integers(1, 12))
def test_dense_paths_are_bitwise_equal_on_integers(X, k):
    initial_centers = np.unique(X, axis=0)[:k]
    first, *others = (run_lloyd_with_path(path, X, initial_centers, 30) for path in DENSE_PATHS)
    for fit in others:
        assert_array_equal(fit.labels, first.labels)
        assert_array_equal(fit.centers, first.centers)
        assert (fit.n_iter, fit.converged) == (first.n_iter, first.converged)


@parametrize_paths
def test_cosine_matches_spherical_lloyd(path):
    X = generate_blobs(300, 5, 6) * np.random.default_rng(0).lognormal(0, 3, (300, 1))
    normalized = X / np.linalg.norm(X, axis=1, keepdims=True)
    centers = normalized[:6]
    for _ in range(8):
        centers = compute_means(normalized, (normalized @ centers.T).argmax(axis=1), centers)
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    fit = run_lloyd_with_path(path, X, X[:6], 8, metric="cosine")
    assert_allclose(fit.centers, centers, atol=1e-13)
    assert_array_equal(fit.labels, (normalized @ centers.T).argmax(axis=1))
    assert fit.inertia == approx((1 - (normalized @ centers.T).max(axis=1)).sum())


@parametrize_paths
def test_empty_cluster_is_relocated_to_positive_weight_row(path):
    fit = run_lloyd_with_path(
        path, make_column(0, 1, 10, 11, 500), make_column(0, -1000), 10, np.array([1.0, 1, 1, 1, 0])
    )
    assert sorted(fit.centers[:, 0]) == [0.5, 10.5]
    assert fit.inertia == 1
    assert fit.labels[4] == fit.labels[3]


@parametrize_paths
def test_no_cluster_is_empty_after_one_iteration(path):
    X = np.repeat(generate_blobs(12, 2, 3), 5, axis=0)
    fit = run_lloyd_with_path(path, X, np.zeros((12, 2)), 1)
    assert_array_equal(fit.sizes, 5)
    assert fit.inertia == approx(0, abs=1e-20)


@parametrize_paths
def test_result_reports_convergence(path):
    X = generate_blobs(300, 2, 8)
    truncated, converged_fit = (
        run_lloyd_with_path(path, X, X[:8], 2),
        run_lloyd_with_path(path, X, X[:8], 300),
    )
    assert (truncated.n_iter, truncated.converged) == (2, False)
    assert converged_fit.converged
    assert 2 < converged_fit.n_iter < 300
    assert_allclose(
        converged_fit.centers,
        compute_means(X, converged_fit.labels, converged_fit.centers),
        atol=1e-13,
    )
