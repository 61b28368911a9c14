import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import covey
from covey import HDBSCAN
from tests.hierarchy.density_reference import compute_reachability, compute_reference_labels
from tests.shapes import make_rings, make_spirals
from tests.support import is_same_partition, make_column

BLOBS = make_blobs(300, centers=6, cluster_std=[0.3, 0.5, 1, 1, 1.5, 2], random_state=1)[0]


def assert_same_clusters(labels, expected):
    assert_array_equal(labels == -1, expected == -1)
    assert is_same_partition(labels, expected)


@pytest.mark.filterwarnings("ignore:n_clusters=2 exceeds")  # Some checks ask it of uniform rows.
@parametrize_with_checks([HDBSCAN()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 30},
        {"allow_single_cluster": True, "min_cluster_size": 160},
        {"allow_single_cluster": True, "min_cluster_size": 160, "cluster_selection_epsilon": 3.0},
        {"metric": "manhattan"},
        {"metric": "minkowski", "metric_params": {"p": 3}},
        {"alpha": 0.5},
    ],
    ids=str,
)
def test_matches_scikit_learn_without_ties(params):
    # With min_samples=2 no core distance exceeds an edge, so no two edges have the same length.
    params = {"min_cluster_size": 8, "min_samples": 2, "store_centers": "both"} | params
    model, expected = HDBSCAN(**params).fit(BLOBS), cluster.HDBSCAN(**params).fit(BLOBS)
    assert model.n_clusters_
    assert_same_clusters(model.labels_, expected.labels_)
    assert_allclose(model.probabilities_, expected.probabilities_)
    order = [expected.labels_[model.labels_ == label][0] for label in range(model.n_clusters_)]
    assert_allclose(model.centroids_, expected.centroids_[order])
    assert_allclose(model.medoids_, expected.medoids_[order])
    assert (np.diff(np.bincount(model.labels_ + 1)[1:]) <= 0).all()


@pytest.mark.parametrize(
    ("epsilon", "allow_single_cluster", "expected"),
    [
        (1.5, False, [0, 0, 0, 1, 1, 1, 2, 2, 2]),
        (3.5, False, [0, 0, 0, 0, 0, 0, 1, 1, 1]),
        (50, False, [0, 0, 0, 0, 0, 0, 1, 1, 1]),
        (50, True, [0] * 9),
    ],
)
@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_epsilon_joins_close_clusters(method, epsilon, allow_single_cluster, expected):
    model = HDBSCAN(
        3,
        min_samples=2,
        cluster_selection_method=method,
        cluster_selection_epsilon=epsilon,
        allow_single_cluster=allow_single_cluster,
    )
    assert_array_equal(model.fit_predict(make_column(0, 1, 2, 5, 6, 7, 30, 31, 32)), expected)


def test_differs_from_scikit_learn_only_in_tied_rows():
    model, expected = HDBSCAN(15).fit(BLOBS), cluster.HDBSCAN(15).fit(BLOBS)
    assert adjusted_rand_score(model.labels_, expected.labels_) > 0.97
    assert_same_clusters(model.dbscan_clustering(1.5), expected.dbscan_clustering(1.5))


@pytest.mark.parametrize("seed", range(12))
def test_ties_and_weights_match_reference_on_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    X, counts = rng.integers(14, size=(35, 2)).astype(float), rng.choice([1, 1, 1, 2, 6], 35)
    min_size, min_samples = int(rng.integers(2, 9)), int(rng.integers(1, 9))
    repeated, model = X.repeat(counts, axis=0), HDBSCAN(min_size, min_samples=min_samples)
    reachability = compute_reachability(squareform(pdist(repeated)), min_samples)
    expected = compute_reference_labels(reachability, min_size)
    assert_same_clusters(model.fit_predict(repeated), expected)
    probabilities = model.probabilities_
    assert_same_clusters(model.fit_predict(X, sample_weight=counts).repeat(counts), expected)
    assert_allclose(model.probabilities_.repeat(counts), probabilities)


@pytest.mark.parametrize("make_table", [make_rings, make_spirals])
def test_tree_cut_finds_shapes_despite_outliers(make_table):
    X, expected = make_table()
    X, k = np.vstack([X, [[60, 0], [0, -90], [70, 70], [70, 71]]]), expected.max() + 1
    model = HDBSCAN().fit(X)
    assert is_same_partition(model.tree_.cut(k)[:-4], expected)
    assert_array_equal(HDBSCAN(n_clusters=k).fit_predict(X), model.tree_.cut(k))
    assert all(np.bincount(model.tree_.cut(k)).min() >= 5 for k in range(1, 12))
    assert np.bincount(model.single_linkage_tree_.cut(2)).min() <= 2


@pytest.mark.parametrize("metric", ["euclidean", "canberra", "precomputed"])
def test_predict_reproduces_fit_and_rejects_distant_rows(metric):
    X, far = BLOBS + 30, np.array([[900.0, -900]])
    if metric == "precomputed":
        X, far = cdist(X, X), cdist(far, X)
    model = HDBSCAN(10, metric=metric).fit(X)
    assert model.n_clusters_ > 1
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.predict(far), [-1])


@pytest.mark.parametrize("n_rows", [600, 1200])
def test_incomplete_rows_connect_no_clusters(n_rows):
    X = make_rings(n_rows)[0]
    X[::10, 1], X[1] = np.nan, np.nan
    is_complete, model = ~np.isnan(X).any(axis=1), HDBSCAN(20, min_samples=5).fit(X)
    assert model.n_clusters_ == 3
    expected = HDBSCAN(20, min_samples=5).fit_predict(X[is_complete])
    assert_same_clusters(model.labels_[is_complete], expected)
    assert model.labels_[1] == -1
    assert (model.labels_[::10] >= 0).all()
    assert_array_equal(model.predict(X), model.labels_)


def test_gower_clusters_a_mixed_table():
    sizes = np.random.default_rng(0).normal(np.repeat([0, 9], 20))
    table = pl.DataFrame({"size": sizes, "color": ["red"] * 20 + ["blue"] * 20})
    model = HDBSCAN(10, metric="gower").fit(table)
    assert_array_equal(model.labels_, np.repeat([0, 1], 20))
    assert_array_equal(model.predict(table), model.labels_)


def test_duplicates_form_clusters():
    X = make_column(*[7] * 5, *[0] * 6)
    model = HDBSCAN().fit(X)
    assert_array_equal(model.labels_, [1] * 5 + [0] * 6)
    assert_array_equal(model.probabilities_, 1)
    with pytest.warns(ConvergenceWarning, match="n_clusters=3 exceeds the 2"):
        assert_array_equal(HDBSCAN(n_clusters=3).fit_predict(X), model.labels_)


def test_all_noise_has_no_clusters():
    X = np.zeros((20, 2))
    model = HDBSCAN(store_centers="both").fit(X)
    assert model.n_clusters_ == 0
    assert model.centroids_.shape == model.medoids_.shape == (0, 2)
    assert_array_equal(model.probabilities_, 0)
    assert_array_equal(model.predict(X), -1)
    assert_array_equal(HDBSCAN(allow_single_cluster=True).fit_predict(X), 0)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size=1"),
        ({"min_samples": 301}, "min_samples=301, but X has only n_samples=300"),
        ({"alpha": 0}, "alpha=0"),
        ({"cluster_selection_method": "best"}, "cluster_selection_method='best'"),
        ({"store_centers": "both", "metric": "gower"}, "needs numeric rows"),
    ],
)
def test_invalid_parameter_is_named(params, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**params).fit(BLOBS)


def test_accepts_every_scikit_learn_parameter():
    options = {"algorithm": "brute", "leaf_size": 5, "n_jobs": -1, "copy": False}
    X = BLOBS.copy()
    model = HDBSCAN(**cluster.HDBSCAN(**options).get_params()).fit(X)
    assert_array_equal(model.labels_, HDBSCAN().fit(BLOBS).labels_)
    assert_array_equal(X, BLOBS)
    with pytest.raises(ValueError, match="algorithm='kd'"):
        HDBSCAN(algorithm="kd").fit(X)


def test_choose_k_returns_the_cuts_of_the_tree():
    X, expected = make_rings()
    choice = covey.choose_k(X, range(1, 5), estimator=HDBSCAN())
    assert is_same_partition(choice.labels_at(3), expected)
    assert_array_equal(choice.model_at(3).predict(X), choice.labels_at(3))
