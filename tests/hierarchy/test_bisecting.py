from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from covey import DivisiveClustering
from tests.support import TWO_PAIRS, is_same_partition, make_column, make_integer_grid_strategy

pytestmark = pytest.mark.filterwarnings(
    "ignore::covey.hierarchy.tree.outlier_clusters.StrayRowsWarning"
)


def fit_divisive(X, n_clusters=1, method="sse", sample_weight=None, **options):
    return DivisiveClustering(n_clusters, method=method, **options).fit(
        X, sample_weight=sample_weight
    )


def compute_sse(X):
    X = np.ma.masked_invalid(X)
    return ((X - X.mean(axis=0)) ** 2).sum()


def compute_total_sse(X, labels):
    return sum(compute_sse(X[labels == label]) for label in np.unique(labels))


def iter_splits(tree):
    """Yield the rows on each side of each split, and its height."""
    layout = tree.layout
    for children, height in zip(layout.children, tree.heights, strict=True):
        left, right = (layout.order[layout.starts[c] :][: layout.counts[c]] for c in children)
        yield left, right, height


@given(make_integer_grid_strategy())
def test_heights_equal_sse_and_are_monotonic(X):
    tree = fit_divisive(X).tree_
    assert hierarchy.is_valid_linkage(tree.matrix)
    assert (np.diff(tree.heights) >= 0).all()
    assert np.count_nonzero(tree.heights) == len(np.unique(X, axis=0)) - 1
    for left, right, height in iter_splits(tree):
        assert height == pytest.approx(compute_sse(X[np.r_[left, right]]))


@pytest.mark.parametrize(("n_columns", "missing_fraction"), [(2, 0), (37, 0), (19, 0.2)])
def test_each_row_is_nearest_to_its_assigned_mean(n_columns, missing_fraction):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, size=(70, n_columns))
    X[rng.random(X.shape) < missing_fraction] = np.nan
    for left, right, height in iter_splits(fit_divisive(X).tree_):
        assert height == pytest.approx(compute_sse(X[np.r_[left, right]]))
        means = [
            np.ma.masked_invalid(X[side]).mean(axis=0).filled(np.nan) for side in (left, right)
        ]
        distance_differences = np.nansum((X - means[0]) ** 2 - (X - means[1]) ** 2, axis=1)
        assert distance_differences[left].max() <= 0 <= distance_differences[right].min()


def test_partial_splits_match_full_tree_for_any_thread_count():
    rng = np.random.default_rng(0)
    X, weights = rng.integers(9, size=(30_000, 3)), np.minimum(rng.integers(99, size=30_000), 2)
    with threadpool_limits(1):
        tree = fit_divisive(X, sample_weight=weights).tree_
    with threadpool_limits(3):
        for n_clusters in (2, 13, 400):
            assert_array_equal(
                fit_divisive(X, n_clusters, sample_weight=weights).labels_, tree.cut(n_clusters)
            )


@pytest.mark.parametrize("scenario", ["groups", "one extreme outlier", "nearly all equal"])
def test_sampled_split_matches_full_two_means_sse(scenario):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 3)) + 3 * rng.normal(size=(5, 3))[rng.integers(5, size=40_000)]
    if scenario != "groups":
        X *= scenario == "one extreme outlier"
        X[12_345] = 1e4
    expected_labels = KMeans(2, n_init=5, random_state=0).fit(X).labels_
    assert compute_total_sse(X, fit_divisive(X, 2).labels_) <= 1.001 * compute_total_sse(
        X, expected_labels
    )


def test_offsets_and_one_ulp_differences_preserve_precision():
    assert fit_divisive(TWO_PAIRS + 1.7e9).tree_.heights.tolist() == [0.5, 0.5, 101]
    assert fit_divisive(make_column(*[0.3, 0.1 + 0.2] * 50), 2).labels_.tolist() == [0, 1] * 50
    assert_allclose(
        fit_divisive(make_column(1e18, 0, 1, 10, 11)).tree_.heights[:3], [0.5, 0.5, 101]
    )


def test_weights_match_repeated_rows():
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(50, 3)), rng.integers(0, 4, 50)
    weighted, repeated = (
        fit_divisive(X, 4, sample_weight=counts),
        fit_divisive(np.repeat(X, counts, axis=0), 4),
    )
    assert_array_equal(np.repeat(weighted.labels_, counts), repeated.labels_)
    assert_allclose(weighted.distances_[-30:], repeated.distances_[-30:])


@pytest.mark.parametrize("n_repeats", [1, 20])
def test_all_missing_row_is_unassigned_and_not_counted(n_repeats):
    X = make_column(*[np.nan, np.nan, 0, 1, 10, 11, 12] * n_repeats)
    assert fit_divisive(X, 2).labels_.tolist() == [-1, -1, 1, 1, 0, 0, 0] * n_repeats


def compute_gini_impurity(table):
    proportions = (table[name].value_counts(normalize=True) for name in table)
    return sum(n * (1 - (p**2).sum()) for n, p in zip(table.count(), proportions, strict=True) if n)


def test_gini_heights_equal_impurity_and_first_split_is_optimal():
    table = pd.DataFrame(
        {
            "pet": ["cat", "cat", "cat", None, "dog", "dog", "eel", "dog"],
            "floor": [3, 3, 1, 3, 2, 2, 2, 1],
            "owns": [True, True, True, True, False, False, False, True],
        }
    )
    model = fit_divisive(table, 2, "gini")
    for left, right, height in iter_splits(model.tree_):
        assert height == pytest.approx(compute_gini_impurity(table.iloc[np.r_[left, right]]))
    sides = (np.array([False, *side]) for side in product([False, True], repeat=7))
    expected_labels = min(
        sides,
        key=lambda side: compute_gini_impurity(table[side]) + compute_gini_impurity(table[~side]),
    )
    assert is_same_partition(model.labels_, expected_labels)
    X_new = pd.DataFrame({"owns": [False, True], "floor": [2, 3], "pet": ["yak", "cat"]})
    assert model.predict(X_new).tolist() == model.labels_[[4, 0]].tolist()


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (pd.DataFrame({"age": [1.5, 2, 3]}), {"method": "gini"}, "'age' is numeric"),
        (make_column(0, 1, 2), {"metric": "cosine"}, "no effect"),
        (make_column(np.nan, np.nan), {}, "only missing"),
        (make_column(0, 1e200, 2), {}, "too large to square"),
        (make_column(0, 1e-200, 3e-200), {}, "too small to square"),
    ],
)
def test_invalid_input_raises(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit_divisive(X, **options)
