import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from covey import Tree
from covey.hierarchy.tree import cophenetic
from tests.support import (
    build_reference_table,
    is_same_partition,
    load_reference_cases,
    make_column,
    make_integer_grid_strategy,
)

METHODS = st.sampled_from(["single", "complete", "centroid", "ward"])


def build_tree(X, method="single", sample_weight=None):
    return Tree(hierarchy.linkage(pdist(X), method), sample_weight)


def replay_merges(tree, n_merges):
    clusters = {row: [row] for row in range(tree.n_rows)}
    for step, (left, right) in enumerate(tree.matrix[:n_merges, :2].astype(int)):
        clusters[tree.n_rows + step] = clusters.pop(left) + clusters.pop(right)
    return sorted(map(sorted, clusters.values()), key=lambda rows: (-len(rows), rows[0]))


def list_cluster_members(labels):
    return [np.flatnonzero(labels == label).tolist() for label in range(labels.max() + 1)]


@given(make_integer_grid_strategy(), METHODS)
def test_cut_by_count_undoes_last_merges_and_ranks_by_size(X, method):
    tree = build_tree(X, method)
    for n_clusters in range(1, len(X) + 1):
        assert list_cluster_members(tree.cut(n_clusters)) == replay_merges(
            tree, len(X) - n_clusters
        )


@given(make_integer_grid_strategy(n_values=8), METHODS)
def test_cut_by_height_matches_fcluster(X, method):
    tree = build_tree(X, method)
    for height in {0, *tree.heights}:
        assert is_same_partition(
            tree.cut(height=height), hierarchy.fcluster(tree, height, "distance")
        )


@given(make_integer_grid_strategy(n_values=8), METHODS, st.integers(2, 5), st.integers(1, 4))
def test_min_cluster_size_selects_first_feasible_cut(X, method, size, n_clusters):
    tree = build_tree(X, method)
    for n_merges in reversed(range(len(X))):
        large_clusters = [rows for rows in replay_merges(tree, n_merges) if len(rows) >= size]
        if len(large_clusters) == n_clusters:
            assert (
                list_cluster_members(tree.cut(n_clusters, min_cluster_size=size)) == large_clusters
            )
            return
    with pytest.raises(ValueError, match="no cut has more than"):
        tree.cut(n_clusters, min_cluster_size=size)


def test_cut_with_inversions_ties_and_exact_height():
    assert build_tree([[0, 0], [2, 0], [1, 1.8]], "centroid").cut(n_clusters=2).tolist() == [
        0,
        0,
        1,
    ]
    assert build_tree(make_column(0, 1, 2, 3)).cut(n_clusters=2).max() == 1
    assert build_tree(make_column(0, 1, 5)).cut(height=1).tolist() == [0, 0, 1]


def test_cluster_sizes_use_sample_weight():
    X = make_column(0, 1, 2, 10, 30)
    assert build_tree(X).cut(height=1, min_cluster_size=2).tolist() == [0, 0, 0, -1, -1]
    weighted = build_tree(X, sample_weight=[1, 1, 1, 5, 0.5])
    assert weighted.cut(3).tolist() == [1, 1, 1, 0, 2]
    assert weighted.cut(2, min_cluster_size=3).tolist() == [1, 1, 1, 0, -1]


@given(make_integer_grid_strategy(min_rows=3, n_values=8), METHODS)
def test_leaf_order_and_cophenetic_distances_match_scipy(X, method):
    tree = build_tree(X, method)
    assert_array_equal(tree.leaf_order(), hierarchy.leaves_list(tree))
    assert_array_equal(tree.cophenetic(), hierarchy.cophenet(tree))


def test_cophenetic_correlation_from_distances_or_rows():
    X = np.random.default_rng(0).normal(size=(700, 3))
    tree = build_tree(X, "ward")
    expected, distances = hierarchy.cophenet(tree, pdist(X))
    assert_array_equal(tree.cophenetic(), distances)
    assert_allclose(tree.cophenetic_correlation(X, "euclidean"), expected, 1e-12)
    assert_allclose(tree.cophenetic_correlation(pdist(X) + 1e7), expected, 1e-8)
    assert np.isnan(tree.cophenetic_correlation(np.full(len(distances), 0.1)))


@pytest.mark.parametrize("method", ["single", "centroid"])
@pytest.mark.parametrize("scale", [2.0**-900, 1, 2.0**480])
def test_cophenetic_results_across_multiple_tasks(monkeypatch, method, scale):
    monkeypatch.setattr(cophenetic, "_PAIRS_PER_TASK", 500)
    distances = pdist(np.random.default_rng(0).normal(size=(90, 3)))
    Z = hierarchy.linkage(distances, method)
    correlation, heights = hierarchy.cophenet(Z, distances)
    tree = Tree(Z * [1, 1, scale, 1])
    assert_array_equal(tree.cophenetic(), heights * scale)
    assert_allclose(tree.cophenetic_correlation(distances * scale), correlation, 1e-12)


def test_agglomerative_coefficient_matches_r():
    case = load_reference_cases("tree")["agnes_average"]
    tree = build_tree(build_reference_table(case)[0].to_numpy(), "average")
    assert_allclose(tree.coefficient(), case["expected"]["agglomerative_coefficient"], 1e-12)


def test_newick_has_lengths_and_quotes_labels():
    tree = build_tree(make_column(0, 1, 5))
    assert tree.to_newick() == "(2:4.0,(0:1.0,1:1.0):3.0);"
    assert (
        tree.to_newick(["it's (a:b);", "two\nlines", "a_b"])
        == "('a_b':4.0,('it''s (a:b);':1.0,'two lines':1.0):3.0);"
    )
    with pytest.raises(ValueError, match="2 labels"):
        tree.to_newick("ab")


def test_deep_tree_needs_no_recursion():
    X = np.zeros((1500, 1))
    tree = build_tree(X)
    assert list(map(int, re.findall(r"[(,](\d+):", tree.to_newick()))) == tree.leaf_order().tolist()
    assert sorted(tree.leaf_order(pdist(X))) == list(range(1500))
    assert tree.cut(7).max() == 6
    assert tree.coefficient() == 0


def test_single_row_tree():
    tree = Tree(np.empty((0, 4)))
    assert (
        tree.cut(1).tolist() == tree.cut(height=0).tolist() == tree.leaf_order([]).tolist() == [0]
    )
    assert (tree.to_newick(), tree.cophenetic().size) == ("0;", 0)


def test_stray_rows_detects_outlier_clusters():
    tree = build_tree(make_column(*range(199), 500))
    stray_rows = tree.stray_rows(tree.cut(2))
    assert str(stray_rows) == "This cut only peels off stray rows: 199 against 1."
    assert tree.stray_rows(tree.cut(1)) is None
    assert tree.stray_rows(np.arange(200) // 185) is None


@pytest.mark.parametrize(
    ("Z", "message"),
    [
        (np.zeros((3, 3)), "shape"),
        ([[0, 3, 1, 2], [1, 2, 2, 3]], "Row 0 .* does not exist"),
        ([[0, 0.5, 1, 2]], "does not exist"),
        ([[0, 1, 1, 2], [1, 3, 2, 3]], "joined twice"),
        ([[0, 1, 1, 2], [2, 3, np.nan, 3]], "Row 1 .* not finite"),
        ([[0, 1, 1, 2], [2, 3, 2, 2]], "number of rows"),
    ],
)
def test_invalid_linkage_matrix_raises(Z, message):
    with pytest.raises(ValueError, match=message):
        Tree(Z)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"n_clusters": 2, "height": 1}, "exactly one"),
        ({"n_clusters": 4}, "only 3 rows"),
        ({"n_clusters": 1.5}, "an integer"),
        ({"height": np.nan}, "height=nan"),
    ],
)
def test_invalid_cut_raises(options, message):
    with pytest.raises(ValueError, match=message):
        build_tree(make_column(0, 1, 5)).cut(**options)
