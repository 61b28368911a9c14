import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from sklearn import metrics
from sklearn.datasets import make_blobs
from threadpoolctl import threadpool_limits

from covey import distances, silhouette_samples, silhouette_score
from covey.distance.pairwise import create_distance_provider
from covey.evaluation.silhouette_values import compute_exact_silhouettes
from tests.evaluation.reference import compute_reference_silhouettes
from tests.support import (
    TWO_PAIRS,
    build_reference_table,
    load_reference_cases,
    make_column,
    make_integer_grid_strategy,
)

CASES = load_reference_cases("silhouette")


@pytest.mark.parametrize("name", CASES)
def test_matches_r(name):
    case = CASES[name]
    table, kinds = build_reference_table(case)
    metric, labels = case["input"]["metric"], case["input"]["labels"]
    options = {"metric": metric, "kinds": kinds if metric == "gower" else None}
    assert_allclose(silhouette_samples(table, labels, **options), case["expected"]["widths"])
    assert silhouette_score(table, labels, **options) == pytest.approx(case["expected"]["mean"])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_score_is_translation_invariant(metric):
    shifted, unshifted = (
        silhouette_score(X, [0, 0, 1, 1], metric=metric) for X in (TWO_PAIRS + 1.7e9, TWO_PAIRS)
    )
    assert shifted == unshifted
    assert metric != "euclidean" or shifted == pytest.approx(0.8997494, abs=1e-7)


@given(
    make_integer_grid_strategy(min_rows=3),
    st.sampled_from(["euclidean", "sqeuclidean"]),
    st.integers(0, 99),
)
def test_ties_duplicates_singletons_and_noise(X, metric, seed):
    labels = np.random.default_rng(seed).integers(-1, 5, len(X))
    labels[:2] = 0, 3
    X = np.column_stack((X, np.ones(len(X))))[:, ::-1]  # Never mistaken for a distance matrix.
    expected = compute_reference_silhouettes(squareform(pdist(X, metric)), labels)
    assert_allclose(silhouette_samples(X, labels, metric=metric), expected, atol=1e-12)


@pytest.mark.parametrize(("n_rows", "n_clusters"), [(70, 3), (1100, 5), (1100, 300)])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "correlation", "canberra"])
def test_matches_scikit_learn(metric, n_rows, n_clusters):
    X, labels = make_blobs(n_rows, 5, centers=n_clusters, cluster_std=4, random_state=0)
    expected = metrics.silhouette_samples(X, labels, metric=metric)
    assert_allclose(silhouette_samples(X, labels, metric=metric), expected, atol=1e-7)


@pytest.mark.parametrize("n_rows", [40, 1100])
def test_precomputed_distances_and_missing_values(n_rows):
    X, labels = make_blobs(n_rows, 5, cluster_std=4, random_state=0)
    X[::3, 1] = np.nan
    condensed = distances(X)
    expected = metrics.silhouette_samples(squareform(condensed), labels, metric="precomputed")
    assert_allclose(silhouette_samples(X, labels), expected)
    for matrix in condensed, squareform(condensed):
        assert_allclose(silhouette_samples(matrix, labels, metric="precomputed"), expected)


def test_callable_metric():
    actual = silhouette_samples(TWO_PAIRS, [0, 0, 1, 1], metric=lambda a, b: abs(a - b).sum())
    assert_allclose(actual, [19 / 21, 17 / 19, 17 / 19, 19 / 21])


@pytest.mark.parametrize("n_rows", [30, 1100])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weights_match_repeated_rows(metric, n_rows):
    X, labels = make_blobs(n_rows, 3, cluster_std=4, random_state=1)
    weights = np.random.default_rng(0).integers(0, 4, n_rows)
    labels[0], weights[0] = 7, 2
    repeated = X.repeat(weights, axis=0), labels.repeat(weights)
    silhouette_values = silhouette_samples(X, labels, metric=metric, sample_weight=weights)
    assert_allclose(silhouette_values.repeat(weights), silhouette_samples(*repeated, metric=metric))
    assert np.isfinite(silhouette_values).all()
    score = silhouette_score(X, labels, metric=metric, sample_weight=weights)
    assert score == pytest.approx(silhouette_score(*repeated, metric=metric))


def test_uniform_fractional_weights_match_unweighted_score():
    X, labels = make_blobs(50, random_state=0)
    score = silhouette_score(X, labels, sample_weight=np.full(50, 0.02))
    assert score == pytest.approx(silhouette_score(X, labels))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_multiple_clusterings_match_reference(metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    codes = np.array([rng.integers(-1, k, 400) for k in (2, 3, 9)])
    expected = [
        compute_reference_silhouettes(squareform(pdist(X, metric)), labels) for labels in codes
    ]
    assert_allclose(
        compute_exact_silhouettes(create_distance_provider(X, metric), codes, None), expected
    )


@pytest.mark.parametrize("sample_size", [None, 600])
def test_score_is_independent_of_thread_count(sample_size):
    X, labels = make_blobs(2000, 4, random_state=0)
    scores = []
    for n_threads in 1, 3:
        with threadpool_limits(n_threads):
            scores.append(silhouette_score(X, labels, sample_size=sample_size))
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "b", "a", "a", None],
        [2.0, 2.0, 0.5, 0.5, np.nan],
        np.array([10**12, 10**12, -5, -5, -1]),
        pd.Series(["b", "b", "a", "a", None], dtype="category"),
        pl.Series([True, True, False, False, None]),
        np.array([[0], [0], [1], [1], [-1]], np.int8),
    ],
)
def test_labels_of_any_type_and_noise(labels):
    X = make_column(0, 1, 10, 11, 5)
    expected = [19 / 21, 17 / 19, 17 / 19, 19 / 21, np.nan]
    assert_allclose(silhouette_samples(X, labels), expected)
    assert silhouette_score(X, labels) == pytest.approx(np.nanmean(expected))


def test_sample_includes_two_row_cluster():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    X[-2:] += 10
    labels = np.repeat([0, 1], [998, 2])
    exact = silhouette_score(X, labels)
    for seed in range(10):
        estimate = silhouette_score(X, labels, sample_size=100, random_state=seed)
        assert 0 < estimate.standard_error < 0.02
        assert abs(estimate - exact) < 5 * estimate.standard_error
    assert (exact.standard_error, exact.n_scored) == (0, 1000)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_standard_error_matches_empirical_error(is_weighted):
    X, labels = make_blobs([2500, 400, 100, 50], 8, cluster_std=6, random_state=0)
    weights = np.random.default_rng(0).integers(0, 5, len(X)) if is_weighted else None
    exact = silhouette_score(X, labels, sample_weight=weights)
    estimates = [
        silhouette_score(X, labels, sample_weight=weights, sample_size=300, random_state=seed)
        for seed in range(150)
    ]
    errors = np.array(estimates) - exact
    reported_error = np.sqrt(np.mean([estimate.standard_error**2 for estimate in estimates]))
    assert 0.8 < np.sqrt(np.mean(errors**2)) / reported_error < 1.2
    assert abs(errors.mean()) < 0.3 * reported_error


def test_estimate_pickle_round_trip_and_repr():
    X, labels = make_blobs(500, random_state=0)
    estimate = silhouette_score(X, labels, sample_size=100)
    restored = pickle.loads(pickle.dumps(estimate))
    assert (restored, restored.standard_error) == (estimate, estimate.standard_error)
    assert "standard error" in repr(restored)


def test_all_missing_row_is_accepted_only_as_noise():
    X = np.array([[0, 0], [1, 0], [np.nan, np.nan], [10, 0], [11, 0]])
    assert_array_equal(np.isnan(silhouette_samples(X, [0, 0, -1, 1, 1])), [0, 0, 1, 0, 0])
    with pytest.raises(ValueError, match="Rows 0 and 2 have nothing to compare"):
        silhouette_samples(X, [0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 0, 0, 0], {}, "labels has 1"),
        ([0, 0, -1, -1], {}, "labels has 1"),
        ([-1, -1, -1, -1], {}, "labels has 0"),
        ([0, 0, 1, 1], {"sample_weight": [1, 1, 0, 0]}, "labels has 1"),
        ([0, 0, 1], {}, r"shape \(3,\), but the table has 4 rows"),
        ([0, 0, 1, 1], {"sample_size": 0.5}, "sample_size=0.5"),
    ],
)
def test_invalid_arguments_raise(labels, options, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(TWO_PAIRS, labels, **options)
