"""Distances from dense rows to every center, against direct differences in extended precision."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from covey.dataset.array import ArrayDataset
from covey.kmeans.kernels.transform import CenterPanels
from covey.kmeans.predict import compute_center_distances
from covey.runtime.arrays import as_read_only
from tests.kmeans.reference import generate_blobs

PRECISIONS = {
    "float32": (np.float32, CenterPanels.pack_float32),
    "float32 rows in float64": (np.float32, CenterPanels.pack_float64),
    "float64": (np.float64, CenterPanels.pack_float64),
}
parametrize_precisions = pytest.mark.parametrize("precision", PRECISIONS)
parametrize_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def compute_distances(precision, X, centers, is_cosine=False):
    dtype, pack_centers = PRECISIONS[precision]
    guarded = np.full((len(X) + 2, len(centers)), -1, dtype)
    pack_centers(centers).write_distances(as_read_only(X.astype(dtype)), is_cosine, guarded[1:-1])
    assert (guarded[[0, -1]] == -1).all()
    return guarded[1:-1]


def assert_within_rounding_error(actual, X, centers, is_cosine=False):
    differences = X.astype(actual.dtype).astype(np.longdouble)[:, None] - centers
    squared_distances = np.nansum(differences**2, axis=2)
    squared_distances[np.isnan(X).all(axis=1)] = np.nan
    expected = squared_distances / 2 if is_cosine else np.sqrt(squared_distances)
    assert_allclose(actual, expected, 16 * np.finfo(actual.dtype).eps)


def generate_rows_near_centers(seed, n_rows, n_columns, k, offset=0, missing_fraction=0):
    """Return rows at log-uniform distances from their centers, and the centers."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(k, n_columns)) + offset
    noise = rng.normal(size=(n_rows, n_columns)) * 10 ** rng.uniform(-9, 2, (n_rows, 1))
    X = centers[rng.integers(k, size=n_rows)] + noise
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, centers


@parametrize_precisions
@given(
    st.integers(0, 10**6),
    st.integers(1, 60),
    st.sampled_from([1, 2, 7, 31, 32, 33, 64, 100]),
    st.integers(1, 35),
    st.sampled_from([0, 30, 1e6]),
    st.sampled_from([0, 0.002, 0.5]),
)
def test_distances_are_within_rounding_error(
    precision, seed, n_rows, n_columns, k, offset, missing_fraction
):
    X, centers = generate_rows_near_centers(seed, n_rows, n_columns, k, offset, missing_fraction)
    assert_within_rounding_error(compute_distances(precision, X, centers), X, centers)


@parametrize_precisions
def test_cosine_distance_is_half_squared_distance(precision):
    X, centers = (
        a / np.linalg.norm(a, axis=1)[:, None] for a in generate_rows_near_centers(0, 50, 40, 19)
    )
    assert_within_rounding_error(compute_distances(precision, X, centers, True), X, centers, True)


@parametrize_precisions
def test_rounding_error_does_not_accumulate_over_columns(precision):
    X, centers = np.linspace(0.1, 0.9, 7)[:, None] * np.ones(50_000), np.zeros((1, 50_000))
    assert_within_rounding_error(compute_distances(precision, X, centers), X, centers)


@pytest.mark.parametrize("n_columns", [3, 100])
@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e-16, 2e18, 1e19, 1e30])
def test_squares_outside_float32_range_are_recomputed(n_columns, scale):
    X, centers = (
        generate_blobs(30, n_columns, 3) * scale,
        generate_blobs(5, n_columns, 3, seed=1) * scale,
    )
    X[-1, 0] = np.nan
    assert_within_rounding_error(compute_distances("float32", X, centers), X, centers)


@parametrize_dtypes
@pytest.mark.parametrize("offset", [0, 1e6])
def test_distances_are_independent_of_batch(dtype, offset):
    X, centers = generate_rows_near_centers(0, 53, 40, 21, offset)
    X[30, 5] = X[41] = np.nan
    X = X.astype(dtype)
    per_row_distances = [compute_center_distances(ArrayDataset(row[None]), centers)[0] for row in X]
    assert_array_equal(compute_center_distances(ArrayDataset(X), centers), per_row_distances)
    assert_array_equal(
        compute_center_distances(ArrayDataset(X[::-1], edges=[0, 4, 53]), centers),
        per_row_distances[::-1],
    )


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [(1, 0, np.float32), (1, 1e6, np.float64), (1e-25, 0, np.float64), (1e25, 0, np.float64)],
)
@pytest.mark.parametrize("k", [2, 40])
def test_float32_is_selected_only_if_it_resolves_centers(scale, offset, dtype, k):
    centers = generate_blobs(k, 128, k) * scale + offset
    dataset = ArrayDataset(np.zeros((1, 128), np.float32))
    assert CenterPanels.create_for_dataset(centers, dataset).panels.dtype == dtype


@parametrize_dtypes
@pytest.mark.parametrize("column", [0, 69])
@pytest.mark.parametrize("other_value", [0, np.nan])
def test_infinity_error_reports_row_and_column(dtype, column, other_value):
    X = generate_blobs(40, 70, 3).astype(dtype)
    X[37, column], X[37, 1] = -np.inf, other_value
    with pytest.raises(ValueError, match=f"row 37, column {column}"):
        compute_center_distances(ArrayDataset(X), generate_blobs(3, 70, 3))
