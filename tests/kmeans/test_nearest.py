"""The bounds of the low-precision kernels, and predictions for fixed centers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from covey.dataset.array import ArrayDataset
from covey.kmeans.assignment.brute_force import (
    BruteForceAssignment,
    LabelChanges,
    create_unassigned_labels,
)
from covey.kmeans.assignment.strategy import CenterUpdate
from covey.kmeans.kernels.centers import CenterSet, get_row_indices
from covey.kmeans.kernels.float32 import (
    PackedRows,
    PrefilterBuffers,
    fit_affine_transform,
    pack_centers_float32,
    prefilter_rows,
)
from covey.kmeans.kernels.int16_global import (
    allocate_center_terms,
    assign_quantized_rows,
)
from covey.kmeans.kernels.int16_global_quantize import quantize_block
from covey.kmeans.kernels.int16_per_row import pack_centers_int16, quantize_rows
from covey.kmeans.plan import LloydPlan
from covey.kmeans.predict import (
    assign_to_centers,
    compute_center_distances,
    compute_inertia,
    predict_labels,
)
from covey.runtime.arrays import as_read_only
from tests.kmeans.reference import compute_squared_distances, generate_blobs

COLUMN_COUNTS = st.sampled_from([1, 2, 3, 5, 16, 17, 100])
DTYPES = st.sampled_from([np.float32, np.float64])
NORM_SIGMAS = st.sampled_from([0, 1, 5])


def generate_varied_norm_points(seed, n_columns, k, dtype, norm_sigma):
    """Return 70 rows and k centers with log-normal scales, offset from the origin."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(70 + k, n_columns)) * rng.lognormal(0, norm_sigma, (70 + k, 1))
    X, centers = as_read_only((points[k:] + 100).astype(dtype)), points[:k] + 100
    centers[0] = X[0]
    return X, centers


def generate_boundary_rows(rng, centers, n_rows, min_distance):
    """Return rows and their signed distances to the bisector, positive towards `centers[1]`."""
    normal = (centers[1] - centers[0]) / np.linalg.norm(centers[1] - centers[0])
    noise = rng.normal(size=(n_rows, len(normal)))
    signed_distances = rng.choice([-1, 1], (n_rows, 1)) * 10 ** rng.uniform(
        np.log10(min_distance), 0, (n_rows, 1)
    )
    X = centers.mean(axis=0) + noise + (signed_distances - noise @ normal[:, None]) * normal
    return as_read_only(X), signed_distances


def pack_float32_inputs(X, centers):
    transform = fit_affine_transform(centers, X.dtype)
    return (
        PackedRows(X, transform),
        get_row_indices(len(X)),
        pack_centers_float32(centers, transform),
    )


def pack_int16_inputs(X, centers):
    transform = fit_affine_transform(centers, X.dtype)
    return (
        quantize_rows(X, transform),
        get_row_indices(len(X)),
        pack_centers_int16(centers, transform),
    )


def assign_with_global_int16(X, centers):
    """Return the labels, with -1 for an ambiguous row."""
    labels, changes = create_unassigned_labels(len(X)), LabelChanges.allocate(len(X))
    quantized = quantize_block(X, centers)
    terms = allocate_center_terms(*centers.shape)
    n_moved, n_ambiguous = assign_quantized_rows(X, centers, quantized, terms, labels, *changes)
    labels = labels[: len(X)]
    assert_array_equal(changes.moved_rows[:n_moved], np.flatnonzero(labels >= 0))
    assert_array_equal(changes.ambiguous_rows[:n_ambiguous], np.flatnonzero(labels < 0))
    return labels


@pytest.mark.parametrize("pack_inputs", [pack_float32_inputs, pack_int16_inputs])
@given(st.integers(0, 10**6), COLUMN_COUNTS, st.integers(2, 21), DTYPES, NORM_SIGMAS)
def test_prefilter_bounds_are_valid(pack_inputs, seed, n_columns, k, dtype, norm_sigma):
    X, centers = generate_varied_norm_points(seed, n_columns, k, dtype, norm_sigma)
    result, ambiguous_rows = prefilter_rows(*pack_inputs(X, centers))
    buffers = PrefilterBuffers.allocate(*X.shape, with_lower_bound=True)
    buffers.run_prefilter(*pack_inputs(X, centers))
    distances = np.sqrt(compute_squared_distances(X, centers))
    assert (buffers.lower_bound[:70] <= distances.min(axis=1)).all()
    assert (distances[np.arange(70), result.labels] <= result.upper_bound).all()
    unambiguous_rows = np.setdiff1d(np.arange(70), ambiguous_rows)
    assert_array_equal(result.labels[unambiguous_rows], distances.argmin(axis=1)[unambiguous_rows])
    distances[np.arange(70), result.labels] = np.inf
    assert (result.second_lower_bound <= distances.min(axis=1)).all()


@given(st.integers(0, 10**6), COLUMN_COUNTS, st.integers(1, 33), DTYPES, NORM_SIGMAS)
def test_global_int16_unambiguous_labels_are_exact(seed, n_columns, k, dtype, norm_sigma):
    X, centers = generate_varied_norm_points(seed, n_columns, k, dtype, norm_sigma)
    labels = assign_with_global_int16(X, centers)
    expected = compute_squared_distances(X, centers).argmin(axis=1)
    assert_array_equal(labels[labels >= 0], expected[labels >= 0])


@pytest.mark.parametrize("n_columns", [1, 2, 3, 8, 33])
def test_int16_rounding_moves_no_row_across_boundary(n_columns):
    rng = np.random.default_rng(n_columns)
    for centers in rng.normal(size=(20, 2, n_columns)):
        X, signed_distances = generate_boundary_rows(rng, centers, 4000, 1e-6)
        result, ambiguous_rows = prefilter_rows(*pack_int16_inputs(X, centers))
        result.labels[ambiguous_rows] = -1
        for labels in result.labels, assign_with_global_int16(X, centers):
            assert_array_equal(labels[labels >= 0], signed_distances[labels >= 0, 0] > 0)
            assert np.mean(labels >= 0) > 0.2


@pytest.mark.parametrize(
    ("pack_inputs", "resolution"), [(pack_float32_inputs, 0.03), (pack_int16_inputs, 0.3)]
)
@pytest.mark.parametrize("n_columns", [2, 40, 700])
def test_large_norm_rows_are_ambiguous_only_near_boundary(pack_inputs, resolution, n_columns):
    rng = np.random.default_rng(n_columns)
    for centers in rng.normal(size=(5, 2, n_columns)) / 300:
        X, signed_distances = generate_boundary_rows(rng, centers, 2000, 1e-9)
        result, ambiguous_rows = prefilter_rows(*pack_inputs(X, centers))
        assert (abs(signed_distances[ambiguous_rows]) < resolution).all()
        assert_array_equal(
            np.delete(result.labels, ambiguous_rows),
            np.delete(signed_distances, ambiguous_rows) > 0,
        )


@pytest.mark.parametrize("outlier_value", [1e9, 1e60])
def test_outlying_center_adds_little_global_int16_ambiguity(outlier_value):
    X = as_read_only(generate_blobs(1000, 8, 5) + 1e4)
    assert (
        np.sum(assign_with_global_int16(X, np.vstack((X[:5], np.full(8, outlier_value)))) < 0) < 30
    )


@pytest.mark.parametrize(
    ("pack_inputs", "max_ambiguous"), [(pack_float32_inputs, 5), (pack_int16_inputs, 10)]
)
def test_outlying_center_adds_little_prefilter_ambiguity(pack_inputs, max_ambiguous):
    X = as_read_only(generate_blobs(1000, 8, 5) + 1e4)
    assert (
        len(prefilter_rows(*pack_inputs(X, np.vstack((X[:5], np.full(8, 1e9)))))[1]) < max_ambiguous
    )


def test_many_centers_give_exact_labels_with_ties_missing_values_and_outliers():
    X = np.round(generate_blobs(3000, 9, 50))
    centers = np.unique(X, axis=0)[::60]
    X[::11, 3], X[5, 0] = np.nan, 2.0**20
    assert_array_equal(
        predict_labels(ArrayDataset(X), centers),
        compute_squared_distances(X, centers).argmin(axis=1),
    )


@pytest.mark.parametrize("n_rows", [30, 6000], ids=["retried in float64", "retried in float32"])
def test_rows_ambiguous_in_int16_get_exact_labels(n_rows):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(2, 300))
    X, signed_distances = generate_boundary_rows(rng, centers, n_rows, 1e-9)
    transform = fit_affine_transform(centers, X.dtype)
    result, n_ambiguous = CenterSet(centers, transform).find_nearest_int16(
        X, get_row_indices(n_rows), quantize_rows(X, transform)
    )
    assert n_ambiguous > n_rows / 2
    assert_array_equal(result.labels, signed_distances[:, 0] > 0)


@pytest.mark.parametrize("n_columns", [1, 2, 3, 4])
@pytest.mark.parametrize("k", [1, 3, 32, 33, 70])
def test_brute_force_is_exact_as_centers_move_out_of_range(n_columns, k):
    rng = np.random.default_rng(k)
    X = as_read_only(generate_blobs(3001, n_columns, 6) / np.sqrt(rng.chisquare(3, (3001, 1))))
    initial_centers = X[rng.choice(len(X), k, replace=False)]
    strategy = BruteForceAssignment(
        create_unassigned_labels(len(X)), get_row_indices(0), LloydPlan(max_brute_force_ambiguity=1)
    )
    for step in 0, 1e-4, 0.05, 1, 1e3, 1e100, 0.05:
        centers = initial_centers + step * rng.normal(size=initial_centers.shape)
        if step > 1:
            centers[1:] = initial_centers[1:]
        previous_labels = strategy.labels.copy()
        moved_rows, old_labels = strategy.assign(X, CenterUpdate(CenterSet(centers), np.zeros(k)))
        assert_array_equal(strategy.labels, cdist(X, centers).argmin(axis=1))
        assert_array_equal(np.sort(moved_rows), np.flatnonzero(strategy.labels != previous_labels))
        assert_array_equal(old_labels, previous_labels[moved_rows])


def test_float64_resolves_float32_ties():
    X = np.tile([[0.5 - 1e-12, 3], [0.5, 3], [0.5 + 1e-12, 3]], (300, 1))
    assert_array_equal(
        predict_labels(ArrayDataset(X), np.array([[0.0, 0], [1, 0]])), [0, 0, 1] * 300
    )


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_rows", [9, 5000])
def test_predictions_match_scipy(to_container, metric, n_rows):
    X = np.maximum(generate_blobs(n_rows, 7, 4), 0) + np.eye(7)[0]
    centers = generate_blobs(19, 7, 4, seed=1)
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    weights, expected = np.arange(n_rows) % 3.0, cdist(X, centers, metric)
    dataset = ArrayDataset(to_container(X), weights)
    assert_allclose(compute_center_distances(dataset, centers, metric), expected, 1e-11)
    assert_array_equal(predict_labels(dataset, centers, metric), expected.argmin(axis=1))
    assignment = assign_to_centers(dataset, centers, metric)
    assert_array_equal(assignment.labels, expected.argmin(axis=1))
    assert_allclose(
        np.c_[assignment.nearest_distance, assignment.second_distance],
        np.sort(expected)[:, :2],
        1e-11,
    )
    row_inertia = expected.min(axis=1) ** (2 if metric == "euclidean" else 1)
    assert_allclose(compute_inertia(dataset, centers, metric), row_inertia @ weights)


@pytest.mark.parametrize("repeats", [1, 400])
def test_missing_values_are_skipped_and_all_missing_row_is_unassigned(repeats):
    dataset = ArrayDataset(np.tile([[np.nan, 9], [1, np.nan], [np.nan, np.nan]], (repeats, 1)))
    centers = np.array([[0.0, 0], [10, 10]])
    assignment = assign_to_centers(dataset, centers)
    assert_array_equal(predict_labels(dataset, centers), [1, 0, -1] * repeats)
    assert_array_equal(assignment.labels, [1, 0, -1] * repeats)
    assert_array_equal(assignment.nearest_distance[:3], [1, 1, np.nan])
    assert_array_equal(assignment.second_distance[:3], [9, 9, np.nan])
    assert_array_equal(
        compute_center_distances(dataset, centers)[:3], [[9, 1], [1, 9], [np.nan, np.nan]]
    )
    assert compute_inertia(dataset, centers) == 2 * repeats
