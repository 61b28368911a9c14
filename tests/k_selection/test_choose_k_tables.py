import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_blobs

import covey
from benchmarks.choosing_k import (
    CLUSTERED_GENERATORS,
    UNCLUSTERED_GENERATORS,
    make_dataset,
    standardize,
)
from covey import AgglomerativeClustering, KMeans, choose_k
from tests.k_selection.datasets import (
    BLOBS,
    TRUE_LABELS,
    UNIFORM_NOISE,
    join_notes,
    make_binary_survey,
)
from tests.support import is_same_partition


@pytest.mark.parametrize(
    ("kinds", "min_accuracy"), [(CLUSTERED_GENERATORS, 0.8), (UNCLUSTERED_GENERATORS, 0.94)]
)
def test_accuracy_on_benchmark_datasets(kinds, min_accuracy):
    datasets = [
        make_dataset(kinds is CLUSTERED_GENERATORS, kind, seed)
        for kind in kinds
        for seed in range(500, 503)
    ]
    assert np.mean([choose_k(X).k == k for X, k in datasets]) >= min_accuracy


def test_small_uniform_tables_have_no_clusters():
    tables = [np.random.default_rng(seed).random((25, 2)) for seed in range(40)]
    assert sum(choose_k(X).natural for X in tables) <= 2


def test_small_separated_clusters_are_not_split():
    centers = 12 * (np.arange(90) % 3)[:, None]
    tables = [np.random.default_rng(seed).normal(centers, size=(90, 3)) for seed in range(40)]
    assert [choose_k(X).k for X in tables] == [3] * 40


@pytest.mark.parametrize("n_rows", [2, 3, 5])
def test_replicated_prototypes_are_clusters(n_rows):
    rows = np.random.default_rng(0).normal(size=(n_rows, 3))
    assert choose_k(np.tile(rows, (20, 1))).k == n_rows


def make_artifact_datasets(rng, n):
    level, size = rng.choice(4, n, p=[0.4, 0.1, 0.1, 0.4]), rng.normal(size=(n, 1))
    flag = rng.integers(2, size=(n, 1))
    ages = rng.normal(45, 12, (n, 2)).round()
    return {
        "one category": np.eye(4)[level],
        "a category and noise": np.hstack((np.eye(4)[level], 0.2 * size)),
        "a flag and what it shifts": np.hstack((3 * flag, size + 1.5 * flag)),
        "two unrelated flags": np.hstack((flag, size > 0)),
        "a flag twice": np.hstack((flag, flag, 0.3 * size)),
        "codes": np.hstack((level[:, None], 0.3 * size)),
        "prices": np.hstack((np.array([10, 20, 50, 100])[level, None], 5 * size)),
        "heaps": np.where(flag, ages.round(-1), ages),
        "heaps after a log": np.log(np.where(flag, ages.round(-1), ages).clip(10)),
        "zeros": np.hstack((flag * np.exp(0.4 * rng.normal(size=(n, 1))), 0.2 * size)),
        "top coding": np.minimum(rng.normal(size=(n, 2)), 1),
        "rows copied": np.repeat(rng.random((n // 30, 2)), 30, axis=0),
        "missing cells": np.where(rng.random((n, 3)) < 0.3, np.nan, rng.normal(size=(n, 3))),
    }


@pytest.mark.parametrize("name", make_artifact_datasets(np.random.default_rng(0), 30))
def test_recording_artifacts_do_not_create_clusters(name):
    assert choose_k(make_artifact_datasets(np.random.default_rng(0), 3000)[name]).k == 1


def test_correlated_binary_columns_form_clusters():
    table, _ = make_binary_survey(900, 3)
    assert choose_k(covey.TableEncoder().fit_transform(table)).k == 3


def test_missing_values():
    X, _ = make_blobs(600, 6, centers=3, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.15] = np.nan
    X[0] = np.nan
    choice = choose_k(X)
    assert (choice.k, choice.labels[0]) == (3, -1)
    assert "leave out rows with too many missing cells" in join_notes(choice)
    with pytest.warns(UserWarning, match="nothing to compare"):
        assert choose_k(X[1:], estimator=AgglomerativeClustering()).k == 3


def test_mostly_missing_table_has_no_clusters():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = np.where(rng.random((150, 6)) < 0.93, np.nan, rng.normal(size=(150, 6)))
        choice = choose_k(X)
        assert choice.k == 1
        assert np.array_equal(choice.labels == -1, np.isnan(X).all(axis=1))


def test_weights_are_frequencies():
    weights = np.random.default_rng(0).integers(0, 4, 300) * (TRUE_LABELS > 0)
    weighted = choose_k(BLOBS, range(1, 5), sample_weight=weights)
    repeated = choose_k(BLOBS.repeat(weights, axis=0), range(1, 5))
    assert weighted.k == repeated.k == 3
    assert (weighted.labels >= 0).all()
    for column in "sse", "silhouette", "calinski_harabasz", "bic":
        assert weighted.scores[column][2] == pytest.approx(repeated.scores[column][2])


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1000.0])
def test_sampling_weights_do_not_change_k(scale):
    weights = scale * np.random.default_rng(0).lognormal(0, 0.5, 300)
    assert choose_k(BLOBS, sample_weight=weights).k == 4
    assert choose_k(UNIFORM_NOISE, sample_weight=weights[:200]).k == 1
    assert choose_k(UNIFORM_NOISE, sample_weight=np.ceil(weights[:200])).k == 1


def test_pattern_counts_match_repeated_rows():
    X = covey.TableEncoder().fit_transform(
        make_binary_survey(3000, 2)[0].select("q0", "q1", "q3", "q4", "q6", "q7")
    )
    patterns, counts = np.unique(X, axis=0, return_counts=True)
    assert choose_k(patterns, sample_weight=counts).k == choose_k(X).k == 2


@pytest.mark.parametrize("n_clusters", [1, 3])
def test_wide_tables(n_clusters):
    X, _ = make_blobs(240, 400, centers=n_clusters, cluster_std=8, random_state=0)
    assert choose_k(X, range(1, 7)).k == n_clusters


@pytest.mark.parametrize("n_columns", [2, 3, 5])
def test_cosine_metric(n_columns):
    noise = np.random.default_rng(0).normal(size=(1000, n_columns))
    assert choose_k(noise, estimator=KMeans(metric="cosine")).k == 1
    directions = 10 * np.pad([[1, 0], [0, 1], [-1, -1]], ((0, 0), (0, n_columns - 2)))
    assert (
        choose_k(directions[np.arange(1000) % 3] + noise, estimator=KMeans(metric="cosine")).k == 3
    )


def test_shallow_dip_in_large_table_is_not_valley():
    rng = np.random.default_rng(0)
    X = 0.7 * rng.normal(size=(30_000, 1)) + rng.normal(size=(30_000, 10)) > 0
    assert choose_k(X, range(1, 4)).k == 1


def test_cluster_boundary_rows_are_not_outliers():
    X, species = load_iris(return_X_y=True)
    assert not len(choose_k(np.hstack((standardize(X), np.eye(3)[species] / 2**0.5))).outliers)


def test_sparse_documents_with_cosine_metric():
    rng = np.random.default_rng(0)
    topics = rng.integers(3, size=(450, 1))
    words = (600 ** rng.random((450, 40))).astype(int) + 600 * topics
    X = sparse.csr_array((np.ones(words.size), (np.arange(450).repeat(40), words.ravel())))
    choice = choose_k(X, range(1, 7), estimator=KMeans(metric="cosine"))
    assert is_same_partition(choice.labels, topics[:, 0])
