import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from covey import Tree
from tests.support import make_column, make_integer_grid_strategy


def compute_path_length(order, distances):
    return squareform(distances)[order[:-1], order[1:]].sum(axis=0)


def list_leaf_orders(Z):
    orders = [[(row,)] for row in range(len(Z) + 1)]
    for left, right in Z[:, :2].astype(int):
        pairs = [(a, b) for a in orders[left] for b in orders[right]]
        orders.append([a + b for a, b in pairs] + [b + a for a, b in pairs])
    return orders[-1]


def compute_min_path_length(Z, distances):
    """Run the naive dynamic program on full matrices, with infinity for infeasible endpoints."""
    square = squareform(distances)
    nodes = [([row], np.zeros((1, 1))) for row in range(len(square))]

    def multiply_min_plus(a, b):
        return np.array([(row[:, None] + b).min(axis=0) for row in a])

    for left, right in Z[:, :2].astype(int):
        (a, paths_a), (b, paths_b) = nodes[left], nodes[right]
        cross_paths = multiply_min_plus(multiply_min_plus(paths_a, square[np.ix_(a, b)]), paths_b)
        infinite_a, infinite_b = np.full_like(paths_a, np.inf), np.full_like(paths_b, np.inf)
        nodes.append((a + b, np.block([[infinite_a, cross_paths], [cross_paths.T, infinite_b]])))
    return nodes[-1][1].min()


@given(
    make_integer_grid_strategy(max_rows=10, n_values=9),
    st.sampled_from(["single", "complete", "centroid"]),
)
def test_leaf_order_matches_brute_force(X, method):
    distances = pdist(X)
    Z = hierarchy.linkage(distances, method)
    order, orders = Tree(Z).leaf_order(distances), list_leaf_orders(Z)
    assert tuple(order) in orders
    assert_allclose(
        compute_path_length(order, distances),
        compute_path_length(np.array(orders).T, distances).min(),
    )


@pytest.mark.parametrize("method", ["ward", "single"])
def test_large_subtrees_match_reference(method):
    X = np.random.default_rng(0).random((650 if method == "ward" else 200, 3))
    distances = pdist(X)
    tree = Tree(hierarchy.linkage(distances, method))
    ordered = tree.optimally_ordered(X, "euclidean")
    assert_array_equal(ordered.cophenetic(), tree.cophenetic())
    assert_allclose(
        compute_path_length(hierarchy.leaves_list(ordered), distances),
        compute_min_path_length(tree.matrix, distances),
    )


def test_order_is_optimal_where_scipy_is_not():
    distances = pdist([[5, 8], [4, 9], [4, 6], [9, 7]])
    order = Tree(hierarchy.linkage(distances, "complete")).leaf_order(distances)
    assert order.tolist() in ([2, 1, 0, 3], [3, 0, 1, 2])
    assert compute_path_length(order, distances) == pytest.approx(8.537, abs=1e-3)


def test_mismatched_row_count_raises():
    with pytest.raises(ValueError, match="distances for 2 rows, but the tree has 3"):
        Tree(hierarchy.linkage(make_column(0, 1, 5))).leaf_order([1.0])


def test_oversized_tree_raises_memory_error():
    n_rows = 1_000_000
    steps = np.arange(n_rows - 1)
    chain = np.column_stack([steps + 1, np.r_[0, n_rows + steps[:-1]], steps, steps + 2])
    with pytest.raises(MemoryError, match=r"1,000,000 rows needs 10\.0 TB.*unoptimized order"):
        Tree(chain).leaf_order(np.zeros((n_rows, 1)), "euclidean")
