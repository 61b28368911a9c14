import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

from covey.distance.pairwise import create_distance_provider
from covey.hierarchy.density.spanning_tree import (
    build_spanning_tree,
    compute_spanning_tree,
)
from tests.hierarchy.density_reference import assert_is_minimum_spanning_tree, compute_reachability
from tests.support import make_column

# (n_rows, n_columns, metric): a matrix, a kd-tree, a matrix product, and tiles of distances.
PATHS = [
    (90, 3, "euclidean"),
    (803, 2, "euclidean"),
    (803, 101, "euclidean"),
    (803, 4, "cosine"),
    (803, 3, "cityblock"),
]


def make_rows(n_rows, n_columns):
    rng = np.random.default_rng(n_rows + n_columns)
    scales = rng.choice([0.1, 1, 3], (n_rows, 1))
    return scales * rng.normal(size=(n_rows, n_columns)) + 8 * rng.integers(3, size=(n_rows, 1))


@pytest.mark.parametrize(("n_rows", "n_columns", "metric"), PATHS)
@pytest.mark.parametrize(
    ("min_samples", "is_weighted", "alpha"), [(1, False, 1), (25, False, 1), (6, True, 1.5)]
)
def test_each_path_matches_reference(n_rows, n_columns, metric, min_samples, is_weighted, alpha):
    X = make_rows(n_rows, n_columns)
    weights = np.where(X[:, 0] > 8, 0.2, np.arange(n_rows) % 7 + 1.0) if is_weighted else None
    tree = build_spanning_tree(create_distance_provider(X, metric), min_samples, weights, alpha)
    matrix = squareform(pdist(X, metric))
    assert_is_minimum_spanning_tree(tree, compute_reachability(matrix, min_samples, weights, alpha))


@pytest.mark.parametrize("n_levels", [1, 3, 60])
def test_duplicates_and_ties_match_reference(n_levels):
    X = np.random.default_rng(0).integers(n_levels, size=(1000, 2)).astype(float)
    reachability = compute_reachability(squareform(pdist(X)), 4)
    assert_is_minimum_spanning_tree(compute_spanning_tree(X, 4), reachability)


def test_precomputed_distances_match_reference():
    matrix = squareform(pdist(make_rows(720, 3)))
    tree = compute_spanning_tree(matrix, 5, metric="precomputed")
    assert_is_minimum_spanning_tree(tree, compute_reachability(matrix, 5))


def test_zero_weight_row_is_a_leaf_and_no_bridge():
    tree = compute_spanning_tree(make_column(0, 1, 4, 10, 11), 2, np.array([1.0, 1, 0, 1, 1]))
    assert_array_equal(tree.lengths, [1, 1, 3, 9])
    assert_array_equal(np.sort(tree.edges[2:]), [[1, 2], [1, 3]])


@pytest.mark.parametrize("n_columns", [3, 101])
def test_result_is_identical_at_any_thread_count(n_columns):
    X = np.round(make_rows(12_000 if n_columns == 3 else 1500, n_columns), 1)
    with threadpool_limits(1):
        expected = compute_spanning_tree(X, 7)
    for actual_array, expected_array in zip(compute_spanning_tree(X, 7), expected, strict=True):
        assert_array_equal(actual_array, expected_array)
