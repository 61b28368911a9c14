"""Every algorithm, forced on small tables, compared with SciPy and the reference check."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from threadpoolctl import threadpool_limits

import covey
from covey.distance.pairwise import create_distance_provider
from covey.hierarchy import deduplicate
from covey.hierarchy.agglomerative import (
    centroid,
    cluster_costs,
    euclidean,
    matrix,
    mst_boruvka,
    mst_prim,
    pairwise_linkage,
    plan,
    reciprocal_nn,
)
from covey.hierarchy.linkage import METHODS
from tests.hierarchy.reference import assert_same_tree, assert_valid_tree
from tests.support import make_integer_grid_strategy

MATRIX_FREE_PATCHES = [
    (plan, "MAX_SMALL_ROWS", 1),
    (plan, "MAX_PAIRWISE_MATRIX_ROWS", 1),
    (plan, "should_use_prim", lambda _: False),
    (deduplicate, "MAX_ROWS_WITHOUT_DEDUPLICATION", 1),
]
ROUNDS_ONLY_PATCHES = [
    *MATRIX_FREE_PATCHES,
    (reciprocal_nn, "_MAX_WASTED_FRACTION", np.inf),
    (euclidean, "MAX_SEQUENTIAL_CLUSTERS", 1),
    (pairwise_linkage, "MIN_ACTIVE_CLUSTERS", 1),
]
# Short neighbor lists are exhausted early, which exercises the code that maintains them.
PATHS = {
    "matrix": [
        (plan, "MAX_SCAN_COLUMNS", 0),
        (matrix, "_ELEMENTS_PER_CALL", 500),
        (mst_prim, "_ELEMENTS_PER_CALL", 500),
    ],
    "scans": [(plan, "MAX_SCAN_COLUMNS", 100)],
    "kd-tree": [
        *ROUNDS_ONLY_PATCHES,
        (euclidean, "should_use_kdtree", lambda *_: True),
        (mst_boruvka, "_N_KDTREE_NEIGHBORS", 2),
        (mst_boruvka, "_ROWS_PER_TASK", 100),
        (pairwise_linkage, "_N_CANDIDATES", 6),
    ],
    "gemm, cached rows": [
        *ROUNDS_ONLY_PATCHES,
        (euclidean, "MAX_KDTREE_COLUMNS", 0),
        (centroid, "_N_CANDIDATES", 3),
        (mst_boruvka, "_N_BRUTE_NEIGHBORS", 2),
        (pairwise_linkage, "_N_CANDIDATES", 3),
        (pairwise_linkage, "MAX_MATRIX_BYTES", 400),
        (cluster_costs, "_ELEMENTS_PER_CALL", 50_000),
    ],
    "impatient": [
        *MATRIX_FREE_PATCHES,
        (euclidean, "MAX_SEQUENTIAL_CLUSTERS", 1),
        (pairwise_linkage, "MIN_ACTIVE_CLUSTERS", 1),
    ],
}
NON_GEOMETRIC_METHODS = "single", "complete", "average", "weighted"

parametrize_paths = pytest.mark.parametrize("path", PATHS)
parametrize_methods = pytest.mark.parametrize("method", METHODS)


@contextmanager
def force_path(path):
    with pytest.MonkeyPatch.context() as patch:
        for setting in PATHS[path]:
            patch.setattr(*setting)
        yield


def run_linkage_on_path(path, *args, **options):
    with force_path(path):
        return covey.linkage(*args, **options)


def make_blobs(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    scales = rng.lognormal(size=5)[labels := rng.integers(5, size=n_rows), None]
    return 6 * rng.normal(size=(5, n_columns))[labels] + scales * rng.normal(
        size=(n_rows, n_columns)
    )


@parametrize_paths
@parametrize_methods
@pytest.mark.parametrize("shape", [(2, 1), (17, 2), (300, 1), (530, 3), (290, 20)])
def test_tie_free_trees_match_scipy(path, method, shape):
    X = make_blobs(*shape)
    assert_same_tree(run_linkage_on_path(path, X, method), hierarchy.linkage(X, method))


@parametrize_paths
@pytest.mark.parametrize("method", NON_GEOMETRIC_METHODS)
@pytest.mark.parametrize(
    "metric", ["sqeuclidean", "cosine", "correlation", "cityblock", "canberra"]
)
def test_other_metrics_match_scipy(path, method, metric):
    X = make_blobs(280, 6)
    assert_same_tree(
        run_linkage_on_path(path, X, method, metric), hierarchy.linkage(X, method, metric)
    )


@pytest.mark.parametrize("path", ["matrix", "gemm, cached rows"])
@parametrize_methods
def test_precomputed_distances_match_scipy(path, method):
    condensed = pdist(make_blobs(300, 3))
    assert_same_tree(
        run_linkage_on_path(path, condensed, method), hierarchy.linkage(condensed, method)
    )


@pytest.mark.parametrize("path", ["matrix", "gemm, cached rows"])
@parametrize_methods
@settings(max_examples=15)
@given(
    make_integer_grid_strategy(min_rows=2, max_rows=60), st.sampled_from([np.asarray, squareform])
)
def test_precomputed_distances_with_ties(path, method, X, convert):
    condensed = pdist(X, "cityblock" if method in NON_GEOMETRIC_METHODS else "euclidean")
    assert_valid_tree(
        run_linkage_on_path(path, convert(condensed), method, "precomputed"), condensed, method
    )


@pytest.mark.parametrize("convert", [np.asarray, squareform])
def test_single_linkage_on_row_subset_of_float32_distances(convert):
    condensed, weights = pdist(make_blobs(70, 3)).astype(np.float32), np.arange(70) % 3
    Z = covey.linkage(convert(condensed), "single", "precomputed", sample_weight=weights)
    weighted = squareform(squareform(condensed)[np.ix_(weights > 0, weights > 0)])
    np.testing.assert_array_equal(Z[24:, 2], hierarchy.linkage(weighted)[:, 2])


@pytest.mark.parametrize("n_copies", [1, 20])
def test_prim_is_selected_for_large_matrix_only_with_duplicates(n_copies):
    condensed = pdist(np.tile(make_blobs(2400 // n_copies, 3), (n_copies, 1)))
    assert mst_prim.should_use_prim(create_distance_provider(condensed, "precomputed")) == (
        n_copies > 1
    )
    np.testing.assert_array_equal(covey.linkage(condensed)[:, 2], hierarchy.single(condensed)[:, 2])


@pytest.mark.parametrize("arms_shorten", [False, True])
def test_prim_is_selected_for_large_star_only_if_arms_shorten(arms_shorten):
    arms = np.linspace(1, 2, 2100)[:: -1 if arms_shorten else 1]
    condensed = squareform(np.add.outer(arms, arms), checks=False)
    assert (
        mst_prim.should_use_prim(create_distance_provider(condensed, "precomputed")) == arms_shorten
    )
    assert_same_tree(covey.linkage(condensed), hierarchy.single(condensed))


@parametrize_paths
@parametrize_methods
@settings(max_examples=15)
@given(make_integer_grid_strategy(max_rows=60), st.randoms())
def test_each_merge_joins_a_closest_pair(path, method, X, random):
    X = X + 1  # Prevents X from being rejected as a distance matrix.
    weights = [random.choice([1, 1, 0.25, 7]) for _ in X] if random.random() < 0.5 else None
    assert_valid_tree(
        run_linkage_on_path(path, X, method, sample_weight=weights), pdist(X), method, weights
    )


@parametrize_paths
@parametrize_methods
@pytest.mark.parametrize(
    "X",
    [
        np.indices((13, 13)).reshape(2, -1).T,
        np.eye(70),
        1.1 ** np.arange(150.0)[:, None],
        np.vstack([np.zeros(60), np.diag(1 + np.arange(60) / 100)]),
    ],
    ids=["grid", "equidistant", "geometric", "star"],
)
def test_degenerate_geometries(path, method, X):
    assert_valid_tree(run_linkage_on_path(path, X, method), pdist(X), method)


@parametrize_paths
@parametrize_methods
def test_missing_values(path, method):
    X = make_blobs(120, 5)
    X[:, 1:][np.random.default_rng(1).random((120, 4)) < 0.2] = np.nan
    X[100:] = X[:20]
    assert_valid_tree(run_linkage_on_path(path, X, method), covey.distances(X), method)


@parametrize_paths
@parametrize_methods
def test_weights_match_repeated_rows(path, method):
    X, weights = make_blobs(90, 3), np.random.default_rng(2).integers(1, 30, 90)
    repeated = hierarchy.linkage(np.repeat(X, weights, axis=0), method)[-89:, 2]
    np.testing.assert_allclose(
        run_linkage_on_path(path, X, method, sample_weight=weights)[:, 2], repeated, 1e-9
    )


@parametrize_paths
@pytest.mark.parametrize(
    ("method", "metric"), [("ward", "euclidean"), ("average", "cityblock"), ("single", "canberra")]
)
def test_zero_weight_row_joins_nearest_weighted_row(path, method, metric):
    X, weights = make_blobs(100, 3), np.tile([0, 1, 2, 0], 25)
    X[90:] = X[:10]
    Z = run_linkage_on_path(path, X, method, metric, sample_weight=weights)
    weighted = np.flatnonzero(weights)
    nearest = cdist(X, X[weighted], metric).argmin(axis=1)
    weighted_only_linkage = covey.linkage(
        X[weighted], method, metric, sample_weight=weights[weighted]
    )
    expected = hierarchy.cophenet(weighted_only_linkage)
    expected = squareform(expected)[np.ix_(nearest, nearest)]
    np.testing.assert_allclose(squareform(hierarchy.cophenet(Z)), expected, 1e-9)
    assert Z[-1, 3] == 100


@parametrize_paths
@parametrize_methods
@pytest.mark.parametrize(("offset", "scale"), [(1.7e12, 1), (0, 2.0**-900), (0, 2.0**480)])
def test_offset_and_scale_preserve_precision(path, method, offset, scale):
    X = np.round(make_blobs(80, 3) * 2**11) / 2**11
    expected = hierarchy.linkage(X, method) * [1, 1, scale, 1]
    assert_same_tree(run_linkage_on_path(path, X * scale + offset, method), expected)


@parametrize_paths
@parametrize_methods
def test_offset_of_row_subset_preserves_precision(path, method):
    X = make_blobs(80, 3) + np.repeat([[0], [1e9]], 40, axis=0)
    assert_same_tree(run_linkage_on_path(path, X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", ["single", "ward"])
def test_gemm_search_is_exact_below_float32_resolution(method):
    X = make_blobs(200, 20) * 1e-3 + np.repeat([[0], [1e3]], 100, axis=0)
    assert_same_tree(
        run_linkage_on_path("gemm, cached rows", X, method), hierarchy.linkage(X, method)
    )


@parametrize_methods
@pytest.mark.parametrize("outlier_value", [1e37, 1e39, 1e149])
def test_gemm_search_is_exact_when_costs_underflow_float32(method, outlier_value):
    X = make_blobs(600, 20)
    X[300, 3] = outlier_value
    assert_same_tree(
        run_linkage_on_path("gemm, cached rows", X, method), hierarchy.linkage(X, method)
    )


@parametrize_paths
@parametrize_methods
def test_extreme_outlier_preserves_other_heights(path, method):
    X = make_blobs(40, 3) * 1e-6
    Z = run_linkage_on_path(path, np.r_[[[1e149, 0, 0]], X], method)
    np.testing.assert_allclose(Z[:-1, 2], hierarchy.linkage(X, method)[:, 2], 1e-9)


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        ("ward", (20_000, 3)),
        ("single", (20_000, 3)),
        ("ward", (2500, 110)),
        ("single", (2500, 110)),
        ("average", (3000, 8)),
    ],
)
def test_tie_breaking_is_independent_of_thread_count(method, shape):
    X = np.random.default_rng(0).integers(40 if shape[1] == 3 else 3, size=shape)
    trees = []
    for n_threads in (1, 5):
        with threadpool_limits(n_threads):
            trees.append(covey.linkage(X, method))
    np.testing.assert_array_equal(*trees)


@parametrize_methods
@pytest.mark.parametrize("n_columns", [2, 40])
def test_default_paths_match_scipy_on_multiple_blocks(method, n_columns):
    X = make_blobs(4300 if n_columns == 2 else 2600, n_columns)
    assert_same_tree(covey.linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize(
    ("Z", "message"),
    [([[1, 2, 2, 2], [0, 3, 3, 3]], "closer pair"), ([[0, 1, 1, 2], [2, 3, 2, 3]], "wrong height")],
)
def test_reference_check_rejects_invalid_tree(Z, message):
    with pytest.raises(AssertionError, match=message):
        assert_valid_tree(np.array(Z, float), np.array([1.0, 3, 2]), "complete")
