"""Edge-case tables produce the correct result, or an error that identifies the problem."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import covey
from covey.hierarchy.linkage import METHODS
from tests.distance.reference import NATIVE_METRICS, compute_cross_distances
from tests.hierarchy.reference import GEOMETRIC_METHODS, assert_valid_tree
from tests.hierarchy.test_agglomerative_paths import PATHS, run_linkage_on_path
from tests.hierarchy.test_bisecting import iter_splits
from tests.hierarchy.test_leaf_order import compute_min_path_length, compute_path_length
from tests.support import make_column

SHAPES = (1, 1), (1, 6), (2, 1), (3, 2), (33, 1), (19, 3), (24, 7), (18, 130), (4, 100_000)
SEEDS = range(6 * len(SHAPES))

pytestmark = pytest.mark.filterwarnings(
    "ignore::covey.hierarchy.tree.outlier_clusters.StrayRowsWarning"
)
parametrize_seeds = pytest.mark.parametrize("seed", SEEDS)


def make_edge_case_table(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_columns = shape = SHAPES[seed % len(SHAPES)]
    X = rng.normal(size=shape) if rng.random() < 0.6 else rng.integers(3, size=shape) * 1.0
    X[:, rng.random(n_columns) < rng.choice([0, 0.3, 0.9])] = 0.1
    X += rng.choice([0, 0, 1e9])
    X *= rng.choice([1e-30, 1, 1e30], rng.choice([1, n_columns]))
    X[rng.integers(n_rows)] *= rng.choice([1, 1, 0, 1e30])
    X[rng.random(shape) < rng.choice([0, 0, 0, 0.1, 0.9])] = np.nan
    return X[rng.integers(n_rows, size=n_rows)] if rng.random() < 0.4 else X


def compute_reference_gower(X):
    values = np.ma.masked_invalid(X)
    ranges = (values.max(axis=0) - values.min(axis=0)).filled(0)
    terms = abs(values[:, None] - values) / np.where(ranges > 0, ranges, 1)
    return terms.mean(axis=2).filled(np.nan)


def has_degenerate_row(X, metric):
    rows = [row[~np.isnan(row)] for row in X if not np.isnan(row).all()]
    if metric == "cosine":
        return any(not row.any() for row in rows)
    return metric == "correlation" and any(not np.ptp(row) for row in rows)


@parametrize_seeds
def test_distances_match_reference(seed):
    X = make_edge_case_table(seed)
    for metric in (*NATIVE_METRICS, "gower") if X.shape[1] < 1000 else NATIVE_METRICS:
        if has_degenerate_row(X, metric):
            with pytest.raises(ValueError, match=r"Row \d+ is (all zeros|constant)"):
                covey.distances(X, metric)
            continue
        expected = (
            compute_reference_gower(X)
            if metric == "gower"
            else compute_cross_distances(X, X, metric)
        )
        # SciPy's 1 - a.b cancels.
        tolerance = 1e-9 if metric in ("cosine", "correlation") else 0
        expected = squareform(expected, checks=False)
        assert_allclose(covey.distances(X, metric), expected, 1e-9, tolerance, err_msg=metric)


@parametrize_seeds
def test_agglomerative_trees_are_valid(seed):
    X, rng = make_edge_case_table(seed), np.random.default_rng(seed)
    for method in METHODS:
        metrics = (
            ["euclidean"]
            if method in GEOMETRIC_METHODS
            else ["euclidean", "sqeuclidean", "manhattan"]
        )
        metric, path = rng.choice(metrics), rng.choice(list(PATHS))
        weights = rng.choice([1e-6, 1, 1e6], len(X)) if rng.random() < 0.3 else None
        if np.isnan(condensed := covey.distances(X, metric)).any():
            with pytest.raises(ValueError, match=r"Rows \d+ and \d+ have nothing to compare"):
                run_linkage_on_path(path, X, method, metric, sample_weight=weights)
        else:
            Z = run_linkage_on_path(path, X, method, metric, sample_weight=weights)
            assert_valid_tree(covey.Tree(Z).matrix, condensed, method, weights)


@parametrize_seeds
def test_diana_and_tree_methods(seed):
    X = make_edge_case_table(seed)
    if np.isnan(condensed := covey.distances(X)).any():
        with pytest.raises(ValueError, match=r"Rows \d+ and \d+ have nothing to compare"):
            covey.linkage(X, "diana")
        return
    diana_tree, square = covey.Tree(covey.linkage(X, "diana")), squareform(condensed)
    for left, right, height in iter_splits(diana_tree):
        rows = np.r_[left, right]
        assert height == square[np.ix_(rows, rows)].max()
    assert [diana_tree.cut(k).max() + 1 for k in (1, len(X))] == [1, len(X)]
    assert 0 <= diana_tree.coefficient() <= 1
    if len(X) > 2:
        order = diana_tree.leaf_order(X, "euclidean")
        assert_allclose(
            compute_path_length(order, condensed),
            compute_min_path_length(diana_tree.matrix, condensed),
        )
    if len(X) > 2 and np.ptp(diana_tree.heights):
        expected = np.corrcoef(diana_tree.cophenetic(), condensed)[0, 1]
        assert_allclose(diana_tree.cophenetic_correlation(X, "euclidean"), expected, 1e-9)


def compute_reference_sse(X):
    """Return the SSE from pairwise squared differences, which avoids cancellation."""
    counts = np.maximum((~np.isnan(X)).sum(axis=0), 1)
    return (np.nansum((X[:, None] - X) ** 2, axis=(0, 1)) / (2 * counts)).sum()


@parametrize_seeds
def test_sse_splits(seed):
    X, model = make_edge_case_table(seed), covey.DivisiveClustering(1, method="sse")
    if np.isnan(X).all():
        with pytest.raises(ValueError, match="only missing values"):
            model.fit(X)
        return
    for left, right, height in iter_splits(model.fit(X).tree_):
        assert_allclose(height, compute_reference_sse(X[np.r_[left, right]]), 1e-9)
    assert_array_equal(model.predict(X), -1 * np.isnan(X).all(axis=1))


@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e150])
def test_gower_is_scale_invariant(scale):
    assert_allclose(covey.distances(make_column(-1, 0, 1) * scale, "gower"), [0.5, 1, 0.5])


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e-300, 1e150])
def test_angular_metrics_are_scale_invariant(metric, scale):
    X = np.array([[1, -1, 0.5], [-1, 0, 1], [0.25, 1, -1]])
    assert_allclose(covey.distances(X * scale, metric), pdist(X, metric))


@pytest.mark.parametrize("metric", [*NATIVE_METRICS, "gower", "canberra"])
def test_oversized_value_error_names_row(metric):
    X = np.array([[1, 2], [3, 1], [2, 5.0]])
    model = covey.AgglomerativeClustering(1, linkage="single", metric=metric).fit(X)
    X[1, 1] = -1.7e308  # A common no-data sentinel in raster files.
    for call in (model.predict, model.fit):
        with pytest.raises(ValueError, match=r"-1\.7e\+308 in row 1.*too large"):
            call(X)


def test_diana_splits_rows_at_subnormal_distance():
    assert covey.linkage(np.full(45, 5e-324), "diana")[:, 2].tolist() == [5e-324] * 9


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_tree_statistics_are_scale_invariant(scale):
    condensed = pdist(np.random.default_rng(0).normal(size=(30, 2)))
    unscaled, scaled = (covey.Tree(covey.linkage(condensed * s, "diana")) for s in (1, scale))
    assert_allclose(scaled.heights, unscaled.heights * scale)
    assert_allclose(scaled.coefficient(), unscaled.coefficient())
    assert_allclose(
        scaled.cophenetic_correlation(condensed * scale), unscaled.cophenetic_correlation(condensed)
    )
    assert_array_equal(scaled.leaf_order(condensed * scale), unscaled.leaf_order(condensed))
