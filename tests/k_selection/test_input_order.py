"""Scores are invariant to row and column order, and results are in the input's order."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster
from sklearn.datasets import load_digits

import covey
from covey import AgglomerativeClustering, DivisiveClustering, KMeans, LatentClasses, choose_k
from covey.runtime import memory
from tests.k_selection.datasets import BLOBS, TRUE_LABELS, join_notes, make_binary_survey
from tests.support import is_same_partition

KS = range(1, 6)
# Few values, so distances tie and rows repeat.
RATINGS = np.random.default_rng(0).integers(1, 6, (150, 4)).astype(float)


def draw_permutations(X, seed=1):
    rng = np.random.default_rng(seed)
    return rng.permutation(X.shape[0]), np.roll(rng.permutation(X.shape[1]), 1)


def assert_same_choice(choice, permuted, rows):
    assert permuted.scores.equals(choice.scores)
    assert (permuted.k, permuted.useful_k) == (choice.k, choice.useful_k)
    for k in choice.ks:
        assert is_same_partition(permuted.labels_at(k), choice.labels_at(k)[rows])


@pytest.mark.parametrize(
    "estimator",
    [
        KMeans(),
        KMeans(metric="cosine"),
        AgglomerativeClustering(),
        AgglomerativeClustering(linkage="average", metric="manhattan"),
        AgglomerativeClustering(linkage="average", metric="gower"),
        DivisiveClustering(),
        DivisiveClustering(method="gini"),
        LatentClasses(kinds="nominal", n_init=2),
    ],
    ids=repr,
)
def test_scores_are_permutation_invariant(estimator):
    rows, columns = draw_permutations(RATINGS)
    choice = choose_k(RATINGS, KS, estimator=estimator)
    assert_same_choice(choice, choose_k(RATINGS[rows][:, columns], KS, estimator=estimator), rows)


@pytest.mark.parametrize(
    "X",
    [
        sparse.csr_array(RATINGS * (RATINGS > 2)),
        np.where(RATINGS == 3, np.nan, RATINGS),
        RATINGS.argsort(axis=0).argsort(axis=0),
    ],
    ids=["sparse", "missing cells", "equal histograms"],
)
def test_weighted_scores_are_permutation_invariant(X):
    rows, columns = draw_permutations(X)
    weights = np.random.default_rng(0).integers(0, 4, X.shape[0])
    permuted = choose_k(X[rows][:, columns], KS, sample_weight=weights[rows])
    assert_same_choice(choose_k(X, KS, sample_weight=weights), permuted, rows)


def test_precomputed_scores_are_permutation_invariant():
    square, rows = squareform(pdist(RATINGS, "cityblock")), draw_permutations(RATINGS)[0]
    estimator = AgglomerativeClustering(linkage="complete", metric="precomputed")
    permuted = choose_k(square[np.ix_(rows, rows)], KS, estimator=estimator)
    assert_same_choice(choose_k(square, KS, estimator=estimator), permuted, rows)


@pytest.mark.parametrize(("X", "method"), [(load_digits().data[:500], "auto"), (RATINGS, "ward")])
def test_explore_scores_are_permutation_invariant(X, method):
    rows, columns = draw_permutations(X)
    first, second = (covey.explore(table, method=method) for table in (X, X[rows][:, columns]))
    assert_same_choice(first.choice, second.choice, rows)


def test_valley_scores_are_robust_to_scaling_roundoff():
    X = load_digits().data[:300]
    rows, columns = draw_permutations(X)
    first, second = (
        choose_k(covey.TableEncoder().fit_transform(table), KS).scores["valley"][1:]
        for table in (X, X[rows][:, columns])
    )
    assert_allclose(first, second, atol=1e-6)


def test_interleaved_one_hot_columns_do_not_create_clusters():
    rng = np.random.default_rng(0)
    X = np.empty((900, 8))
    X[:, ::2], X[:, 1::2] = np.eye(4)[rng.integers(4, size=900)], rng.random((900, 4)) < 0.05
    assert choose_k(X).k == 1


def test_kmeans_model_is_in_input_order():
    X = np.column_stack((BLOBS, np.random.default_rng(0).normal(5, 0.1, (300, 3))))
    model = choose_k(pl.DataFrame(X, list("abcde"))).model
    assert model.feature_names_in_.tolist() == list("abcde")
    assert_array_equal(model.labels_, KMeans(4).fit(X).labels_)  # Equal sizes go by first row.
    assert_allclose(model.cluster_centers_, [X[model.labels_ == n].mean(axis=0) for n in range(4)])


def test_tree_model_is_in_input_order():
    X = np.column_stack((BLOBS, np.random.default_rng(0).normal(size=(300, 3))))
    estimator = AgglomerativeClustering(4, column_weights=[3, 2, 0.1, 0, 0.2])
    model = choose_k(X, estimator=estimator).model_at(4)
    assert model.get_params() == estimator.get_params()
    assert_allclose(model.tree_.matrix, estimator.fit(X).tree_.matrix)
    assert_array_equal(model.predict(X), estimator.labels_)


def test_latent_class_model_is_in_input_order():
    table, _ = make_binary_survey(300, 3)
    model = choose_k(table, range(1, 4), estimator=LatentClasses()).model
    assert list(model.probabilities_) == model.feature_names_in_.tolist() == table.columns
    assert_array_equal(model.predict(table.to_numpy()), model.labels_)


def test_third_party_model_is_fitted_in_input_order():
    model = choose_k(BLOBS, KS, estimator=cluster.AgglomerativeClustering()).model
    assert_array_equal(model.children_, cluster.AgglomerativeClustering(4).fit(BLOBS).children_)


@pytest.mark.parametrize("column", range(4))
def test_error_reports_input_row_and_column(column):
    X = RATINGS.copy()
    X[7, column] = np.inf
    with pytest.raises(ValueError, match=f"infinity in row 7, column {column}"):
        choose_k(X)


def test_low_memory_skips_canonical_order(monkeypatch):
    X = np.tile(BLOBS, 100)
    free_bytes = iter([0])
    monkeypatch.setattr(memory, "_MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: next(free_bytes, 1 << 40))
    choice = choose_k(X, KS)
    assert is_same_partition(choice.labels, TRUE_LABELS)
    assert "their order may change a close call" in join_notes(choice)


@pytest.mark.parametrize(("keys", "expected"), [([0], ("q0",)), (["constant", "q1"], ("q1",))])
def test_shared_columns_refer_to_the_callers_table(keys, expected):
    table = make_binary_survey(300, 3)[0].with_columns(constant=pl.lit("a"))
    model = choose_k(table, range(1, 3), estimator=LatentClasses(shared_columns=keys)).model_at(2)
    assert (model.model_.shared_columns, model.shared_columns) == (expected, keys)
