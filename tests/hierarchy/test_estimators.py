import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster
from sklearn.utils.estimator_checks import parametrize_with_checks

from covey import AgglomerativeClustering, DivisiveClustering
from covey.hierarchy.incomparable_rows import IncomparableRowsWarning
from covey.hierarchy.tree.outlier_clusters import StrayRowsWarning
from tests.support import is_same_partition, make_column

SSE = partial(DivisiveClustering, method="sse")
parametrize_estimators = pytest.mark.parametrize(
    "estimator", [AgglomerativeClustering, DivisiveClustering, SSE]
)
ROWS = np.random.default_rng(0).normal(size=(120, 3))


@pytest.mark.filterwarnings("ignore::covey.hierarchy.tree.outlier_clusters.StrayRowsWarning")
@parametrize_with_checks([AgglomerativeClustering(), DivisiveClustering(), SSE()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cut", [{"n_clusters": 5}, {"n_clusters": None, "distance_threshold": 4}])
def test_agglomerative_matches_scikit_learn(cut):
    actual = AgglomerativeClustering(**cut).fit(ROWS)
    expected = cluster.AgglomerativeClustering(**cut, compute_distances=True).fit(ROWS)
    assert is_same_partition(actual.labels_, expected.labels_)
    assert (actual.n_clusters_, actual.n_leaves_) == (expected.n_clusters_, expected.n_leaves_)
    assert_array_equal(actual.children_, expected.children_)
    assert_allclose(actual.distances_, expected.distances_)


@pytest.mark.parametrize(("threshold", "n_clusters"), [(0, 4), (0.5, 3), (1, 3), (1.001, 2)])
def test_distance_threshold_is_exclusive(threshold, n_clusters):
    model = AgglomerativeClustering(None, linkage="single", distance_threshold=threshold)
    assert model.fit(make_column(0, 0, 1, 5)).n_clusters_ == n_clusters


@parametrize_estimators
def test_predict_returns_label_of_nearest_row(estimator):
    X, X_new = ROWS.copy(), np.random.default_rng(1).normal(size=(50, 3))
    model = estimator(4).fit(X)
    X[:] = 0
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.predict(ROWS), model.labels_)
    assert_array_equal(model.predict(X_new), model.labels_[cdist(X_new, ROWS).argmin(axis=1)])
    assert model.predict([[np.nan] * 3]).tolist() == [-1]
    assert_array_equal(model.tree_.cut(4), model.labels_)


@pytest.mark.parametrize("estimator", [AgglomerativeClustering, DivisiveClustering])
@pytest.mark.parametrize("convert", [np.asarray, squareform])
def test_precomputed_distances(estimator, convert):
    model = estimator(3, metric="precomputed").fit(convert(pdist(ROWS)))
    assert_array_equal(model.labels_, estimator(3).fit(ROWS).labels_)
    assert_array_equal(model.predict(cdist(ROWS[:9], ROWS)), model.labels_[:9])
    assert len(pickle.dumps(model)) < pdist(ROWS).nbytes


def test_mixed_table_with_gower():
    table = pd.DataFrame(
        {"age": [20, 22, 25, 60, 65], "zone": [1, 1, None, 3, 2], "car": list("aaabb")}
    )
    model = AgglomerativeClustering(linkage="average", metric="gower", kinds={"zone": "nominal"})
    assert model.fit_predict(table).tolist() == [0, 0, 0, 1, 1]
    assert model.feature_names_in_.tolist() == ["age", "zone", "car"]
    X_new = pd.DataFrame({"car": ["z", "a"], "zone": [9, 1], "age": [900, None]})
    assert model.predict(X_new).tolist() == [1, 0]


@parametrize_estimators
def test_outlier_clusters_warn_and_can_be_labeled_noise(estimator):
    X = np.r_[ROWS, ROWS[:79] + 9, [[1e3, 0, 0]]]
    with pytest.warns(StrayRowsWarning, match="199 against 1.*min_cluster_size=2"):
        assert estimator().fit(X).stray_rows_.stray_sizes == (1,)
    model = estimator(min_cluster_size=2).fit(X)
    assert model.labels_.tolist() == [0] * 120 + [1] * 79 + [-1]
    assert (model.n_clusters_, model.stray_rows_) == (2, None)


@parametrize_estimators
def test_zero_weight_row_is_labeled_but_ignored_by_predict(estimator):
    model = estimator().fit(make_column(0, 1, 10, 11, 5), sample_weight=[1, 1, 1, 2, 0])
    assert model.labels_.tolist() == [1, 1, 0, 0, 1]
    assert model.predict(make_column(6)).tolist() == [0]


@pytest.mark.parametrize("estimator", [AgglomerativeClustering, DivisiveClustering])
def test_incomparable_rows_join_nearest_row_or_raise_above_limit(estimator):
    X = ROWS.copy()
    X[5, 0], X[-1] = np.nan, [X[7, 0], np.nan, np.nan]
    with pytest.warns(IncomparableRowsWarning, match="Rows 5 and 119 .* 1 in all"):
        model = estimator(3).fit(X)
    reference_model = estimator(3).fit(X[:-1])
    assert is_same_partition(model.labels_, [*reference_model.labels_, reference_model.labels_[7]])
    assert_allclose(model.distances_, [0, *reference_model.distances_])
    with pytest.raises(ValueError, match="Rows 0 and 120 have nothing to compare"):
        estimator(3).fit(np.r_[X, [[np.nan] * 3]])
    X[-9:, 1:] = np.nan
    with pytest.raises(ValueError, match="Rows 5 and 111 have nothing to compare"):
        estimator(3).fit(X)


@parametrize_estimators
def test_predict_breaks_ties_by_missing_count(estimator):
    X = np.array([[1, np.nan], [1, 0], [0, 0], [1, 50], [9, 50], [9, 51]])
    model = estimator().fit(X)
    assert model.labels_[1] != model.labels_[3]
    assert_array_equal(model.predict(X[1:]), model.labels_[1:])


@parametrize_estimators
def test_refit_replaces_tree(estimator):
    model = estimator()
    assert [model.fit(ROWS[:n]).tree_.n_rows for n in (100, 120)] == [100, 120]


@parametrize_estimators
@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (make_column(0, 0, 0, 7, 7, 7), {"n_clusters": 3}, "only 2 distinct rows"),
        (make_column(*[0, 7] * 50), {"n_clusters": 3}, "only 2 distinct rows"),
        (make_column(0, 1), {"n_clusters": 3}, "Decrease n_clusters"),
        (make_column(0, 1), {"distance_threshold": 1}, "exactly one"),
        (
            make_column(0, 1),
            {"n_clusters": None, "distance_threshold": -1},
            "distance_threshold=-1",
        ),
        (squareform([1.0, 5, 4]), {}, "metric='precomputed'"),
        (pd.DataFrame({"town": ["a", "b"]}), {}, "'town'.*TableEncoder"),
    ],
)
def test_invalid_input_raises(estimator, X, options, message):
    with pytest.raises(ValueError, match=message):
        estimator(**options).fit(X)
