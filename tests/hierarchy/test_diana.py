from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

from covey import DivisiveClustering, Tree
from covey.distance.pairwise import create_distance_provider
from covey.hierarchy.divisive import diana
from tests.support import (
    build_reference_table,
    is_same_partition,
    load_reference_cases,
    make_column,
    make_integer_grid_strategy,
)

CASES = {
    name: case for name, case in load_reference_cases("tree").items() if name.startswith("diana")
}


def build_diana_tree(X, metric="euclidean", weights=None):
    return Tree(diana.compute_diana_linkage(create_distance_provider(X, metric), weights))


def compute_reference_cophenetic(square):
    """Run DIANA naively: every mean is recomputed, and ties go to the first maximum."""
    heights, stack = np.zeros(square.shape), [list(range(len(square)))]
    while stack:
        rest, splinter = stack.pop(), []
        diameter = square[np.ix_(rest, rest)].max()
        while len(rest) > 1:
            gains = square[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
            if splinter:
                gains = gains - square[np.ix_(rest, splinter)].sum(axis=1) / len(splinter)
                if gains.max() <= 0:
                    break
            splinter.append(rest.pop(gains.argmax()))
        if splinter:
            heights[np.ix_(rest, splinter)] = heights[np.ix_(splinter, rest)] = diameter
            stack += [rest, sorted(splinter)]
    return squareform(heights)


@pytest.mark.parametrize("name", CASES)
def test_diana_matches_r(name):
    (table, kinds), expected = build_reference_table(CASES[name]), CASES[name]["expected"]
    metric = CASES[name]["input"]["metric"]
    model = DivisiveClustering(1, metric=metric, kinds=kinds if metric == "gower" else None)
    tree = model.fit(table).tree_
    assert_allclose(tree.heights, expected["heights"], 1e-12)
    assert_allclose(tree.cophenetic(), expected["cophenetic"], 1e-12)
    assert_allclose(tree.coefficient(), expected["divisive_coefficient"], 1e-12)
    for n_clusters, labels in expected["cuts"].items():
        assert is_same_partition(tree.cut(int(n_clusters)), labels)


def test_hand_computed_example():
    tree = build_diana_tree(make_column(0, 1, 3, 10, 14))
    assert tree.heights.tolist() == [1, 3, 4, 14]
    assert tree.coefficient() == pytest.approx(57 / 70)


@given(make_integer_grid_strategy(max_rows=20))
def test_tie_breaking_matches_exact_arithmetic(X):
    exact = np.vectorize(Fraction)(squareform(pdist(X, "cityblock")))
    tree = build_diana_tree(X / 10, "manhattan")
    assert hierarchy.is_valid_linkage(tree.matrix)
    assert_allclose(tree.cophenetic(), compute_reference_cophenetic(exact) / 10)


@pytest.mark.parametrize(
    "X",
    [
        np.random.default_rng(0).standard_t(2, size=(150, 3)),
        np.random.default_rng(1).random((90, 50)),
        np.r_[np.random.default_rng(2).random((60, 2)), [[1e15, 0], [0, -1e12]]],
        make_column(*1.7 ** np.arange(120)),
    ],
    ids=["heavy tails", "wide", "extreme outliers", "geometric"],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_diana_matches_reference(X, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(diana, "_MAX_SMALL_ROWS", 0)
        monkeypatch.setattr(diana, "WORK_PER_CALL", 5000)
    expected = compute_reference_cophenetic(squareform(pdist(X)))
    assert_allclose(build_diana_tree(X).cophenetic(), expected, 1e-12)
    assert_allclose(build_diana_tree(pdist(X), "precomputed").cophenetic(), expected, 1e-12)


def test_weights_match_repeated_rows():
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(60, 2)), rng.integers(0, 4, 60)
    weighted = squareform(build_diana_tree(X, weights=counts.astype(float)).cophenetic())
    repeats = np.repeat(np.arange(60), counts)
    expected = compute_reference_cophenetic(squareform(pdist(X[repeats])))
    assert_allclose(squareform(weighted[np.ix_(repeats, repeats)]), expected)
    assert_allclose(
        build_diana_tree(X, weights=np.full(60, 1 / 60)).matrix, build_diana_tree(X).matrix
    )


def test_result_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(diana, "WORK_PER_CALL", 100_000)
    X = np.random.default_rng(0).normal(size=(1300, 3)).round(1)
    with threadpool_limits(1):
        single_threaded = build_diana_tree(X).matrix
    with threadpool_limits(3):
        assert_array_equal(build_diana_tree(X).matrix, single_threaded)


def test_incomparable_rows_error_names_rows():
    with pytest.raises(ValueError, match="Rows 0 and 2"):
        build_diana_tree([[1, np.nan], [2, 3], [np.nan, 4]])
