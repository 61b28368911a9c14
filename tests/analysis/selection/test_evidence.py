import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from covey.analysis.selection.candidates import compute_agreement
from covey.analysis.selection.gap_tree import build_gap_tree
from covey.analysis.selection.points import draw_points


def make_two_blobs():
    labels = np.arange(70) % 2
    return np.random.default_rng(0).normal(size=(70, 2)) + 8 * labels[:, None], labels


def test_gap_z_matches_brute_force():
    points = draw_points(make_two_blobs()[0], None, 0)
    tree, distances = build_gap_tree(points, 6), cdist(points.coordinates, points.coordinates)
    cores = np.sort(distances)[:, 6]
    reachability = np.maximum(distances, np.maximum.outer(cores, cores))
    length = reachability[tuple(tree.edges[0])]
    branches = connected_components(reachability < length)[1]
    count = min(
        np.median((distances[np.ix_(members, members)] <= length).sum(axis=1) - 1)
        for members in (branches == branches[end] for end in tree.edges[0])
    )
    assert tree.z[0] == pytest.approx(np.sqrt(2 * count) - np.sqrt(2 * 6))
    assert tree.count_clusters(2.5) == 2


def test_conductance_matches_brute_force():
    X = make_two_blobs()[0]
    labels = (X[:, 0] > 0.5).astype(int)
    is_outside = labels[cdist(X, X).argsort()[:, 1:11]] != labels[:, None]
    expected = np.mean([is_outside[labels == label].mean() for label in (0, 1)])
    assert draw_points(X, None, 0).compute_conductance(labels) == pytest.approx(expected)


def test_agreement_matches_each_cluster_once():
    first, second = np.array([0, 0, 0, 1, 1, 1]), np.array([2, 2, 1, 0, 0, 0])
    assert compute_agreement(first, second, None) == 5 / 6
    assert compute_agreement(first, second, np.array([1.0, 1, 5, 1, 1, 1])) == 8 / 10
