import numpy as np
import pytest
from numpy.testing import assert_allclose

from covey import KMeans
from covey.k_selection.valley.decision import select_k
from covey.k_selection.valley.discrete_columns import group_indicator_columns
from covey.k_selection.valley.embedding import DensitySample
from covey.k_selection.valley.partitions import build_spanning_tree, iter_merged_partitions
from covey.k_selection.valley.statistic import ValleyTest, _fit_discriminant
from tests.k_selection.datasets import BLOBS, TRUE_LABELS


@pytest.mark.parametrize("is_weighted", [False, True])
def test_leave_one_out_projection_matches_reference(is_weighted):
    rng = np.random.default_rng(0)
    X, sides = rng.normal(size=(60, 4)) @ rng.normal(size=(4, 4)), np.repeat([0, 1], [25, 35])
    weights = rng.uniform(0.5, 3, 60) if is_weighted else np.ones(60)

    def compute_moments(row_weights):
        means = np.array([np.average(X, 0, row_weights * (sides == side)) for side in (0, 1)])
        residuals = X - means[sides]
        return means, residuals, (residuals.T * row_weights) @ residuals / weights.sum()

    means, residuals, covariance = compute_moments(weights)
    valley_test = ValleyTest(DensitySample(X, weights, np.arange(60), None))
    clusters = (valley_test.make_cluster(np.flatnonzero(sides == side)) for side in (0, 1))
    _, projections = _fit_discriminant(*clusters, residuals, weights, covariance)

    shrinkage = 0.1 + 2 * 4 / 60
    for row in range(60):
        (a, b), _, held_out_covariance = compute_moments(weights * (np.arange(60) != row))
        shrunk = (
            1 - shrinkage
        ) * held_out_covariance + shrinkage * covariance.trace() / 4 * np.eye(4)
        expected = (X[row] - means.mean(axis=0)) @ np.linalg.solve(shrunk, b - a)
        assert_allclose(projections[row], expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("scale", [1.0, 1e-9])
def test_spanning_tree_connects_adjacent_and_coincident_means(scale):
    positions = np.array([3.0, 0.0, 7.0, 1.0, 0.0])
    edges = build_spanning_tree(scale * positions[:, None])
    assert sorted(abs(positions[a] - positions[b]) for a, b in edges) == [0, 1, 2, 4]


def test_one_hot_columns_are_grouped_by_category():
    rng = np.random.default_rng(0)
    blocks = [np.eye(n, dtype=bool)[rng.integers(n, size=200)] for n in (3, 2, 4)]
    flag = rng.random((200, 1)) < 0.5
    assert group_indicator_columns(np.hstack((*blocks, flag))).tolist() == [
        0,
        0,
        0,
        3,
        3,
        5,
        5,
        5,
        5,
        9,
    ]


def iter_partitions(X, labels):
    sample = DensitySample(X - X.mean(axis=0), None, np.arange(len(X)), None)
    return iter_merged_partitions(ValleyTest(sample), labels)


def test_halves_of_split_cluster_are_merged_first():
    labels = np.where(
        (TRUE_LABELS == 0) & (BLOBS[:, 0] > BLOBS[TRUE_LABELS == 0, 0].mean()), 4, TRUE_LABELS
    )
    unmerged, merged, *_ = iter_partitions(BLOBS, labels)
    assert unmerged.z.min() < 2 < 4 < merged.z.min()
    assert merged.merged_labels.tolist() == [0, 1, 2, 3, 0]


def test_merged_partition_needs_deeper_valleys_to_override_elbow():
    rng = np.random.default_rng(0)
    true_labels = np.repeat([0, 1, 2], [200, 40, 40])
    X = rng.normal(size=(280, 2)) + np.array([[0, 0], [20, 0], [20, 5.5]])[true_labels]
    split_labels = np.where((true_labels == 0) & (X[:, 0] > 0), 3, true_labels)
    assert 4 < list(iter_partitions(X, split_labels))[1].z.min() < 5.5
    valley_test = ValleyTest(DensitySample(X - X.mean(axis=0), None, np.arange(len(X)), None))
    for elbow_score, n_clusters in (0.0, 3), (2.0, 2):
        selection = select_k(
            valley_test, {2: np.minimum(true_labels, 1), 4: split_labels}, {2: elbow_score}, None
        )
        assert selection.selected.partition.n_clusters == n_clusters


@pytest.mark.parametrize("k", [2, 4, 7])
def test_uniform_data_has_no_valleys(k):
    X = np.random.default_rng(0).random((20_000, 2))
    assert next(iter_partitions(X, KMeans(k).fit(X).labels_)).z.max() < 2


def test_noise_labels_do_not_create_valley():
    X = np.random.default_rng(0).random((2000, 2))
    assert next(iter_partitions(X, np.select([X[:, 0] < 0.4, X[:, 0] > 0.6], [0, 1], -1))).z < 2


@pytest.mark.parametrize("label", [0, -1])
def test_fewer_than_two_clusters_yield_no_partition(label):
    assert not list(iter_partitions(BLOBS, np.full(300, label)))
