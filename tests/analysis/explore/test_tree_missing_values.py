"""Ward, centroid and median trees of a table with missing values."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import covey
from covey.analysis.methods.hierarchical import HierarchicalMethod


def make_clusters(row_count, missing_count, column_count=4):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=row_count)
    X = rng.normal(size=(row_count, column_count)) + 12 * labels[:, None]
    X[:, 1:].flat[rng.choice(X[:, 1:].size, missing_count, replace=False)] = np.nan
    return X, labels


@pytest.mark.parametrize("missing_count", [1, 8000])
@pytest.mark.parametrize("linkage", ["ward", "centroid", "median"])
def test_tree_needs_no_distance_matrix(linkage, missing_count):
    X, labels = make_clusters(6000, missing_count)
    estimator = HierarchicalMethod(linkage).create_estimator(1, 0).set_params(n_clusters=3)
    with threadpool_limits(1):
        estimator.fit(X)  # Compilation allocates too.
        tracemalloc.start()
        try:
            estimator.fit(X)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    matrix_bytes = 4 * len(X) ** 2
    assert peak_bytes < matrix_bytes / 10
    assert adjusted_rand_score(labels, estimator.labels_) == 1


def test_incomplete_rows_are_assigned_to_true_clusters():
    # The two halves of the incomplete rows share no column.
    X, labels = make_clusters(300, 0)
    X[:100, :2] = X[100:200, 2:] = np.nan
    analysis = covey.explore(pl.DataFrame(X).fill_nan(None), method="ward")
    assert adjusted_rand_score(labels, analysis.labels) == 1
    assert analysis.stability.jaccard.tolist() == [1, 1, 1]
    assert analysis.rows["column_0"].null_count() == 100


def test_imputed_values_make_no_natural_clusters():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    X[rng.random(X.shape) < 0.3] = np.nan
    assert not covey.explore(X, method="ward").natural_clusters


@pytest.mark.parametrize(
    ("method", "missing_count", "is_imputed"),
    [("ward", 1, True), ("ward", 0, False), ("average", 1, False)],
)
def test_decision_states_the_imputation(method, missing_count, is_imputed):
    summary = covey.explore(make_clusters(60, missing_count)[0], 3, method).summary
    assert ("missing values in 1 row are imputed" in summary.decisions[0].text) == is_imputed


def test_linkage_still_compares_shared_columns():
    X, _ = make_clusters(40, 20)
    expected = covey.linkage(covey.distances(X), "ward")
    np.testing.assert_allclose(covey.linkage(X, "ward"), expected)
