import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import norm
from sklearn import metrics
from sklearn.datasets import make_blobs
from threadpoolctl import threadpool_limits

import covey
from covey import AgglomerativeClustering, DivisiveClustering, KMeans, LatentClasses, choose_k
from covey.k_selection import criteria, scores
from covey.k_selection.valley import embedding
from tests.k_selection.datasets import BLOBS, TRUE_LABELS, UNIFORM_NOISE, WINE, join_notes
from tests.support import is_same_partition, make_column


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("X", "k"), [(BLOBS, 4), (WINE, 3), (UNIFORM_NOISE, 1)], ids=["blobs", "wine", "noise"]
)
def test_known_k_is_selected(X, k, seed):
    choice = choose_k(X, random_state=seed)
    assert (choice.k, choice.natural) == (k, k > 1)
    assert len(set(choice.labels)) == k
    assert_array_equal(choice.model.predict(X), choice.labels)


def test_many_clusters():
    grid = 8.0 * np.indices((6, 5)).reshape(2, -1).T
    X, _ = make_blobs(1500, centers=grid, random_state=0)
    assert choose_k(X, range(1, 41)).k == 30


def test_criteria_match_scikit_learn():
    choice = choose_k(WINE)
    for row in choice.scores.iter_rows(named=True):
        labels = choice.labels_at(row["k"])
        sse = sum(((WINE[labels == c] - WINE[labels == c].mean(0)) ** 2).sum() for c in set(labels))
        assert row["sse"] == pytest.approx(sse) == choice.model_at(row["k"]).inertia_
        if row["k"] > 1:
            assert row["silhouette"] == pytest.approx(metrics.silhouette_score(WINE, labels))
            assert row["calinski_harabasz"] == pytest.approx(
                metrics.calinski_harabasz_score(WINE, labels)
            )
    assert {choice.picks[name] for name in ("elbow", "silhouette", "calinski_harabasz")} == {3}
    assert [choice.is_natural(k) for k in (1, 3, 4)] == [False, True, False]


def test_spherical_bic_matches_reference():
    choice = choose_k(BLOBS, [4])
    labels, centers, (n, d) = choice.labels, choice.model.cluster_centers_, BLOBS.shape
    std = np.sqrt(choice.model.inertia_ / (d * (n - 4)))
    log_likelihood = (
        norm.logpdf(BLOBS, centers[labels], std).sum()
        + np.log(np.bincount(labels) / n)[labels].sum()
    )
    assert choice.scores["bic"][0] == pytest.approx(4 * (d + 1) * np.log(n) - 2 * log_likelihood)


@pytest.mark.parametrize(
    ("X", "k"), [(BLOBS, 4), (np.random.default_rng(0).normal(size=(200, 3)), 1)]
)
def test_gap_statistic(X, k):
    choice = choose_k(X, range(1, 7), gap=True)
    assert choice.picks["gap"] == k
    assert (choice.scores["gap_error"] > 0).all()


def test_noise_gets_fallback_k_and_criteria_note():
    square = np.random.default_rng(0).random((1500, 2))
    choice = choose_k(square)
    assert choice.useful_k == 4
    assert "no natural clusters" in choice.reason
    assert "k = 4 is the most useful" in join_notes(choice)
    assert "the elbow and the silhouette pick 4" in repr(choice)
    assert not choice.scores["natural"].any()
    without_one = choose_k(square, range(2, 8))
    assert (without_one.k, without_one.natural) == (4, False)


def test_monotonic_criterion_is_omitted_from_notes():
    choice = choose_k(np.random.default_rng(0).random((500, 1)), range(1, 6))
    assert choice.picks["calinski_harabasz"] == 5
    assert "Calinski-Harabasz" not in join_notes(choice)


def test_isolated_sse_decrease_is_not_elbow():
    assert criteria.compute_elbow_scores({1: 100, 2: 60, 3: 20, 4: 18, 5: 17})[3] == pytest.approx(
        np.log(20)
    )
    assert criteria.compute_elbow_scores({1: 100, 2: 99, 3: 59, 4: 58, 5: 57})[3] == 0
    assert criteria.compute_elbow_scores({1: 100, 2: 60, 3: 59, 4: 19})[2] == 0


def test_k_at_range_boundary_is_noted():
    assert "largest k tried" in join_notes(choose_k(BLOBS, range(1, 4)))
    assert "largest k tried" not in join_notes(choose_k(BLOBS))
    grid_blobs, _ = make_blobs(
        400, centers=12.0 * np.indices((4, 2)).reshape(2, -1).T, random_state=0
    )
    assert "8 is near the largest k tried" in join_notes(choose_k(grid_blobs))
    above_range = choose_k(BLOBS, range(6, 10))
    assert above_range.k == 6
    assert "4 was not among" in join_notes(above_range)


def test_outliers_do_not_form_clusters():
    outliers = 200 * np.random.default_rng(0).normal(size=(8, 2))
    choice = choose_k(np.vstack((BLOBS, outliers)))
    assert choice.k == 4
    assert choice.outliers.tolist() == list(range(300, 308))
    assert is_same_partition(choice.labels[:300], TRUE_LABELS)
    assert "8 far rows" in join_notes(choice)


def test_elongated_cluster_and_two_small_clusters_are_recovered():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 2))
    X[:1000, 0] *= 6
    X[1000:] += np.repeat([[-4, 25], [4, 25]], 50, axis=0)
    true_labels = np.repeat([0, 1, 2], [1000, 50, 50])
    assert not is_same_partition(KMeans(3).fit(X).labels_, true_labels)
    choice = choose_k(X)
    assert choice.k == 3
    assert metrics.adjusted_rand_score(choice.labels, true_labels) > 0.95
    assert_array_equal(choice.model.predict(X), choice.labels)
    assert choice.scores["valley"][2] > 4
    assert choice.scores["sse"][2] == pytest.approx(choice.model.inertia_)


@pytest.mark.parametrize(
    "transform",
    [lambda X: X + 1.7e9, lambda X: X * 1e-20, np.float32, pd.DataFrame, sparse.csr_array],
)
def test_k_is_invariant_to_scale_and_container(transform):
    choice = choose_k(transform(BLOBS))
    assert choice.k == 4
    assert_array_equal(choice.model.predict(transform(BLOBS)), choice.labels)


def test_large_table_is_sampled_and_noted(monkeypatch):
    monkeypatch.setattr(embedding, "_MAX_SAMPLE_SIZE", 1500)
    monkeypatch.setattr(scores, "_MAX_EXACT_WORK", 0)
    monkeypatch.setattr(scores, "_MAX_SAMPLE_SIZE", 500)
    X, true_labels = make_blobs([6000, 3000, 25], centers=[[0, 0], [9, 0], [0, 60]], random_state=0)
    choice = choose_k(X)
    assert is_same_partition(choice.labels, true_labels)
    assert "Of the 9,025 rows, valleys were sought in about 1,500 and silhouettes" in join_notes(
        choice
    )
    _, estimate, error = choice.scores.select("k", "silhouette", "silhouette_error").row(2)
    assert 0 < abs(estimate - covey.silhouette_score(X, true_labels)) < 5 * error


def test_result_is_independent_of_thread_count_and_pickling():
    X, _ = make_blobs(3000, 5, centers=4, random_state=0)
    with threadpool_limits(1):
        first = choose_k(X)
    with threadpool_limits(3):
        second = pickle.loads(pickle.dumps(choose_k(X)))
    assert first.scores.equals(second.scores)
    assert_array_equal(first.labels, second.labels)


@pytest.mark.parametrize(
    "estimator",
    [KMeans(), AgglomerativeClustering(), DivisiveClustering(), LatentClasses()],
    ids=repr,
)
def test_k_above_distinct_row_count(estimator):
    X = make_column(0, 0, 0, 7.5, 7.5, 7.5)
    choice = choose_k(X, estimator=estimator)
    assert choice.ks == [1, 2]
    assert "too few distinct rows to try k = 3" in join_notes(choice)
    with pytest.raises(ValueError, match="ks starts at 3, but X has too few distinct rows"):
        choose_k(X, [3, 4], estimator=estimator)
    with pytest.raises(ValueError, match="k=5 was not tried"):
        choice.labels_at(5)


@pytest.mark.parametrize(
    "X", [np.ones((20, 3)), make_column(4), make_column(1, 2), make_column(0, 1, 10, 11)]
)
@pytest.mark.parametrize("estimator", [KMeans(), AgglomerativeClustering()], ids=repr)
def test_degenerate_input_gives_one_cluster(X, estimator):
    assert choose_k(X, estimator=estimator).labels.tolist() == [0] * len(X)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (BLOBS, {"ks": 5}, "must list the numbers"),
        (BLOBS, {"ks": []}, "ks is empty"),
        (BLOBS, {"ks": [0, 1]}, "k=0"),
        (BLOBS, {"estimator": "ward"}, "must be a clustering estimator"),
        (BLOBS, {"estimator": covey.PCA()}, "must be a clustering estimator"),
        (BLOBS, {"sample_weight": [1, 2]}, "sample_weight has shape"),
        (BLOBS, {"tree": [[0, 1, 1.0, 2]]}, "tree has 2 rows, but X has 300"),
        (BLOBS, {"tree": [[0, 1, 1.0, 2]], "estimator": KMeans()}, "tree has no use"),
        (BLOBS, {"estimator": KMeans(metric="cosine"), "gap": True}, "needs Euclidean"),
        (make_column(0, 1, np.inf), {}, "infinity in row 2"),
        (pl.DataFrame({"town": ["a", "b"]}), {}, "column 'town'.*TableEncoder"),
    ],
)
def test_invalid_input_raises(X, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        choose_k(X, **options)
