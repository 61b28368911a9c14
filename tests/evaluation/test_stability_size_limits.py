"""`min_cluster_size` and `distance_threshold` refer to the full table, not to a resample."""

import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs

import covey
from covey import AgglomerativeClustering, DivisiveClustering, stability

CENTERS = [[0, 0], [30, 0], [0, 50]]
X, _ = make_blobs([100, 100, 100], centers=CENTERS, random_state=0)


def compute_jaccard(estimator, table, **options):
    return stability(estimator, table, n_resamples=4, **options).jaccard.tolist()


@pytest.mark.parametrize("min_cluster_size", [80, 100])
@pytest.mark.parametrize(
    "estimator",
    [
        AgglomerativeClustering(3),
        AgglomerativeClustering(None, linkage="average", distance_threshold=10),
        DivisiveClustering(3),
        DivisiveClustering(3, method="sse"),
    ],
    ids=repr,
)
def test_distant_clusters_are_stable_under_a_minimum_size(estimator, min_cluster_size):
    estimator.set_params(min_cluster_size=min_cluster_size)
    assert compute_jaccard(estimator, X) == [1, 1, 1]


@pytest.mark.parametrize("weight", [3, 2.5, 0.015])
def test_minimum_size_is_a_sum_of_weights(weight):
    estimator = AgglomerativeClustering(3, min_cluster_size=95 * weight)
    assert compute_jaccard(estimator, X, sample_weight=np.full(len(X), weight)) == [1, 1, 1]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_minimum_size_in_a_sampled_table(is_weighted):
    table, _ = make_blobs([3000, 2000, 1000], centers=CENTERS, random_state=0)
    weights = np.random.default_rng(0).uniform(1, 2, len(table)) if is_weighted else None
    estimator = AgglomerativeClustering(3, min_cluster_size=1400 if is_weighted else 1000)
    assert compute_jaccard(estimator, table, sample_weight=weights) == [1, 1, 1]


def add_outliers(table, count):
    """Append one distant row along each of `count` new axes, so that no two are close."""
    padded = np.pad(table, ((0, 0), (0, count)))
    return np.r_[padded, 500 * np.eye(count, padded.shape[1], table.shape[1])]


@pytest.mark.parametrize("rows_per_cluster", [100, 4000])
def test_outliers_stay_noise_in_resamples(rows_per_cluster):
    table, _ = make_blobs([rows_per_cluster] * 3, centers=CENTERS, random_state=0)
    estimator = AgglomerativeClustering(3, linkage="single", min_cluster_size=2)
    assert compute_jaccard(estimator, add_outliers(table, 6)) == [1, 1, 1]


@pytest.mark.parametrize(
    "estimator", [AgglomerativeClustering(3), DivisiveClustering(3, method="sse")], ids=repr
)
def test_threshold_on_a_sum_of_squares_is_on_the_scale_of_the_table(estimator):
    threshold = 0.9 * estimator.fit(X).distances_[-2]
    estimator.set_params(n_clusters=None, distance_threshold=threshold)
    assert compute_jaccard(estimator, X) == [1, 1, 1]


def test_minimum_size_of_a_scikit_learn_estimator():
    assert compute_jaccard(HDBSCAN(min_cluster_size=80, copy=True), X) == [1, 1, 1]


def test_infeasible_cut_lowers_only_the_scores_of_the_clusters_that_merge():
    # The second blob is labeled as two clusters, but cannot be split into two of 60 rows.
    table, labels = make_blobs([100, 100], centers=CENTERS[:2], random_state=0, shuffle=False)
    labels[150:] = 2
    jaccard = compute_jaccard(AgglomerativeClustering(3, min_cluster_size=60), table, labels=labels)
    assert jaccard == pytest.approx([1, 0.5, 0.5], abs=0.06)


def test_infeasible_cut_error_gives_the_largest_feasible_count():
    with pytest.raises(ValueError, match="no cut has more than 3") as caught:
        AgglomerativeClustering(4, min_cluster_size=80).fit(X)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.n_clusters, error.max_cluster_count) == (4, 3)


@pytest.mark.parametrize("min_cluster_size", [2, 7000])
def test_minimum_size_in_a_streamed_table(tmp_path, min_cluster_size):
    table, _ = make_blobs([7000] * 3, centers=CENTERS, random_state=0)
    pl.DataFrame(add_outliers(table, 6)).write_parquet(path := tmp_path / "blobs.parquet")
    analysis = covey.explore(
        path, 3, "single", scaling="none", max_k=3, min_cluster_size=min_cluster_size, memory="1MB"
    )
    assert not isinstance(analysis.rows, pl.DataFrame)
    assert np.bincount(analysis.labels + 1).tolist() == [6, 7000, 7000, 7000]
    assert analysis.stability.jaccard.tolist() == [1, 1, 1]
