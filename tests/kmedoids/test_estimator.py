import pickle

import dask.array as da
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.utils.estimator_checks import parametrize_with_checks

import covey
from covey import KMedoids
from tests.kmedoids.reference import assert_no_swap_improves
from tests.support import (
    TWO_PAIRS,
    build_reference_table,
    is_same_partition,
    load_reference_cases,
    make_column,
)

ROWS = np.random.default_rng(0).normal(size=(120, 3))
NEW_ROWS = np.random.default_rng(1).normal(size=(30, 3))
PAM_CASES = load_reference_cases("pam")


@parametrize_with_checks([KMedoids(2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["pam_euclidean", "pam_manhattan", "pam_gower"])
def test_matches_r_pam(name):
    case = PAM_CASES[name]
    (table, kinds), expected = build_reference_table(case), case["expected"]
    metric = case["input"]["metric"]
    model = KMedoids(case["input"]["k"], metric=metric, kinds=kinds if metric == "gower" else None)
    model.fit(table)
    assert sorted(model.medoid_indices_) == sorted(expected["medoids"])
    assert is_same_partition(model.labels_, expected["labels"])
    assert_allclose(model.inertia_ / len(table), expected["mean_distance"])


def test_finds_the_global_optimum_where_r_pam_stops_at_a_local_one():
    case = PAM_CASES["pam_uniform"]
    X = build_reference_table(case)[0].to_numpy()
    matrix = cdist(X, X)
    pair_minima = np.minimum(*matrix[np.array(np.triu_indices(len(X), 1))])
    optimum = min(np.minimum(pair_minima, row).sum(axis=1).min() for row in matrix)
    assert_allclose(KMedoids(3).fit(X).inertia_, optimum)
    assert_no_swap_improves(matrix, case["expected"]["medoids"])
    assert optimum < case["expected"]["mean_distance"] * len(X)


@pytest.mark.parametrize(
    "metric", ["euclidean", "cityblock", "cosine", "correlation", "canberra", "mahalanobis"]
)
def test_results_agree_with_scipy_distances(metric):
    X = ROWS.copy()
    model = pickle.loads(pickle.dumps(KMedoids(4, metric=metric).fit(X)))
    X[:] = 0
    options = {"VI": np.linalg.inv(np.cov(ROWS.T))} if metric == "mahalanobis" else {}
    assert_no_swap_improves(cdist(ROWS, ROWS, metric, **options), model.medoid_indices_)
    assert_array_equal(model.cluster_centers_, ROWS[model.medoid_indices_])
    assert_array_equal(model.predict(ROWS), model.labels_)
    assert_array_equal(model.cluster_sizes_, np.sort(np.bincount(model.labels_))[::-1])
    assert_allclose(model.score(ROWS), -model.inertia_)
    expected = cdist(NEW_ROWS, model.cluster_centers_, metric, **options)
    assert_allclose(model.transform(NEW_ROWS), expected, atol=1e-12)
    assert_array_equal(model.predict(NEW_ROWS), expected.argmin(axis=1))
    nearest, second = np.sort(expected)[:, :2].T
    assert_allclose(covey.confidence(model, NEW_ROWS), 1 - nearest / second)


@pytest.mark.parametrize("matrix", [pdist(ROWS), squareform(pdist(ROWS))], ids=["1-D", "square"])
def test_precomputed_distances_give_the_medoids_of_the_rows(matrix):
    model, expected = KMedoids(3, metric="precomputed").fit(matrix), KMedoids(3).fit(ROWS)
    assert_array_equal(model.medoid_indices_, expected.medoid_indices_)
    assert model.cluster_centers_ is None
    assert_array_equal(model.predict(cdist(NEW_ROWS, ROWS)), expected.predict(NEW_ROWS))
    with pytest.raises(ValueError, match="expecting 120"):
        model.predict(NEW_ROWS)
    with pytest.raises(ValueError, match="Negative"):
        model.predict(-cdist(NEW_ROWS, ROWS))


def test_callable_sparse_and_permuted_input_give_the_same_medoids():
    X, order = ROWS[:40], np.random.default_rng(0).permutation(40)
    expected = KMedoids(3, metric="manhattan").fit(X).cluster_centers_
    for rows, metric in (
        (X, lambda a, b: abs(a - b).sum()),
        (sparse.csr_array(X), "l1"),
        (X[order], "l1"),
    ):
        assert_array_equal(KMedoids(3, metric=metric).fit(rows).cluster_centers_, expected)


def test_gower_keeps_the_fitted_ranges_and_returns_table_rows():
    table = pl.DataFrame({"size": [0.0, 1, 2, 8, 9, 10, 9.1], "shape": list("aaabbbb")})
    model = KMedoids(2, metric="gower").fit(table.slice(0, 6).vstack(table[4]))
    assert model.cluster_centers_.rows() == [(9, "b"), (1, "a")]
    new = pl.DataFrame({"shape": ["a", None, "c"], "size": [4, 4, None]})
    assert_allclose(model.transform(new), [[0.75, 0.15], [0.5, 0.3], [np.nan, np.nan]])
    assert model.predict(new).tolist() == [1, 1, -1]


def test_a_row_without_the_separating_column_is_not_a_medoid():
    rng = np.random.default_rng(0)
    X, clusters = rng.normal(size=(300, 3)), np.arange(300) % 2
    X[:, 0] += 8 * clusters
    X[:30, 0], X[30] = np.nan, np.nan
    model = KMedoids(2).fit(X)
    assert not np.isnan(model.cluster_centers_).any()
    assert is_same_partition(model.labels_[31:], clusters[31:])
    assert model.labels_[30] == -1
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.inertia_, np.nansum(np.fmin.reduce(model.transform(X), axis=1)))


def test_a_cluster_that_lacks_a_column_gets_a_medoid():
    X, clusters = ROWS.copy(), np.arange(120) % 3
    X[:, 0] += 20 * clusters
    X[clusters == 2, 1] = np.nan
    assert is_same_partition(KMedoids(3).fit(X).labels_, clusters)


def test_rows_with_no_column_in_common_get_separate_medoids():
    X = np.array([[0, np.nan], [1, np.nan], [3, np.nan], [np.nan, 5], [np.nan, 6]])
    assert KMedoids(2).fit(X).labels_.tolist() == [0, 0, 0, 1, 1]
    assert KMedoids(1).fit(X).labels_.tolist() == [0, 0, 0, -1, -1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_incomplete_new_rows_use_their_observed_columns(metric):
    model, new = KMedoids(3, metric=metric).fit(ROWS), NEW_ROWS.copy()
    new[::2, 0] = np.nan
    expected = cdist(new[::2, 1:], model.cluster_centers_[:, 1:], metric).argmin(axis=1)
    assert_array_equal(model.predict(new)[::2], expected)
    assert_array_equal(model.transform(new)[1::2], model.transform(new[1::2]))


def test_a_row_of_zero_weight_is_labeled_but_is_no_medoid():
    model = KMedoids(2).fit(make_column(0, 0, 1, 10, 500), sample_weight=[0, 3, 1, 1, 0])
    assert model.medoid_indices_.tolist() == [1, 3]
    assert (model.labels_.tolist(), model.inertia_) == ([0, 0, 0, 1, 1], 1)


def test_offset_and_duplicates_leave_the_loss_exact():
    model = KMedoids(2, max_samples=100).fit(np.tile(TWO_PAIRS + 1.7e9, (1000, 1)))
    assert (model.inertia_, model.sample_size_) == (2000, None)


def test_sampling_is_reported_and_finds_a_small_far_cluster():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X[:10] += 2000
    model = KMedoids(2, max_samples=200).fit(X)
    assert (model.sample_size_, model.cluster_sizes_.tolist()) == (200, [19_990, 10])
    assert_allclose(model.inertia_, cdist(X, model.cluster_centers_).min(axis=1).sum())


@pytest.mark.parametrize("max_samples", [60, 120])
def test_dask_results_cover_all_rows_for_any_chunks(max_samples):
    weights = np.arange(120) % 4 + 1.0
    models = [
        KMedoids(3, max_samples=max_samples).fit(da.from_array(ROWS, (size, 3)), None, weights)
        for size in (25, 120)
    ]
    model, lazy_rows = models[0], da.from_array(ROWS, (50, 3))
    assert_array_equal(model.medoid_indices_, models[1].medoid_indices_)
    assert model.sample_size_ == (60 if max_samples == 60 else None)
    expected = cdist(ROWS, ROWS[model.medoid_indices_])
    assert_array_equal(model.labels_.compute(), expected.argmin(axis=1))
    assert_array_equal(model.predict(lazy_rows).compute(), expected.argmin(axis=1))
    assert_allclose(model.transform(lazy_rows).compute(), expected)
    assert_allclose(model.inertia_, weights @ expected.min(axis=1))
    assert_allclose(model.score(lazy_rows, None, weights), -model.inertia_)
    assert (np.diff(model.cluster_sizes_) <= 0).all()


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({}, make_column(0, 0, 0, 7, 7, 7), "only 2 distinct rows"),
        ({"metric": "cosine"}, [[1, 0], [2, 0], [0, 1], [0, 4]], "only 2 distinct rows"),
        ({"metric": "precomputed"}, pdist(make_column(0, 0, 7, 7)), "only 2 distinct rows"),
        ({}, make_column(0, 1), "n_samples=2"),
        ({}, np.full((4, 2), np.nan), "all values are missing"),
        ({}, make_column(0, 1, np.inf), "infinity in row 2"),
        ({}, squareform(pdist(TWO_PAIRS)), "metric='precomputed'"),
        ({"metric": "canberra"}, make_column(0, 1, np.nan), "missing value"),
        ({"max_samples": 2}, ROWS, "max_samples=2"),
        ({"n_init": 0}, ROWS, "n_init=0"),
    ],
)
def test_invalid_input_is_named(params, X, message):
    with pytest.raises(ValueError, match=message):
        KMedoids(3, **params).fit(X)
