"""A reference check for trees with ties: replay the merges on a full matrix and verify each."""

import numpy as np
from scipy.spatial.distance import squareform

GEOMETRIC_METHODS = "centroid", "median", "ward"


def compute_merged_costs(method, costs_to_a, costs_to_b, pair_cost, size_a, size_b, other_sizes):
    """Return the Lance-Williams update for merging clusters of `size_a` and `size_b`."""
    match method:
        case "single":
            return np.minimum(costs_to_a, costs_to_b)
        case "complete":
            return np.maximum(costs_to_a, costs_to_b)
        case "average":
            return (size_a * costs_to_a + size_b * costs_to_b) / (size_a + size_b)
        case "weighted":
            return (costs_to_a + costs_to_b) / 2
        case "centroid":
            return (size_a * costs_to_a + size_b * costs_to_b) / (
                size_a + size_b
            ) - size_a * size_b * pair_cost / (size_a + size_b) ** 2
        case "median":
            return (costs_to_a + costs_to_b) / 2 - pair_cost / 4
        case "ward":
            return (
                (size_a + other_sizes) * costs_to_a
                + (size_b + other_sizes) * costs_to_b
                - other_sizes * pair_cost
            ) / (size_a + size_b + other_sizes)


def assert_valid_tree(Z, condensed, method, weights=None):
    """Assert that each merge joins a closest pair of the active clusters, at their distance."""
    costs = squareform(condensed) ** (2 if method in GEOMETRIC_METHODS else 1)
    n_rows = len(costs)
    sizes = np.ones(n_rows) if weights is None else np.array(weights, float)
    if method == "ward":
        costs *= 2 * np.outer(sizes, sizes) / np.add.outer(sizes, sizes)
    tolerance = 1e-13 * costs.max()
    np.fill_diagonal(costs, np.inf)
    matrix_rows, counts = dict(enumerate(range(n_rows))), np.ones(n_rows)

    assert Z.shape == (n_rows - 1, 4)
    for step, (left, right, height, count) in enumerate(Z):
        assert left < right
        a, b = matrix_rows.pop(int(left)), matrix_rows.pop(int(right))
        pair_cost, actual_cost = costs[a, b], height ** (2 if method in GEOMETRIC_METHODS else 1)
        assert abs(actual_cost - pair_cost) <= 1e-9 * pair_cost + tolerance, (
            f"merge {step} has a wrong height"
        )
        assert pair_cost <= costs.min() * (1 + 1e-9) + tolerance, (
            f"merge {step} skips a closer pair"
        )
        merged = compute_merged_costs(
            method, costs[a], costs[b], pair_cost, sizes[a], sizes[b], sizes
        )
        merged[a] = np.inf
        costs[a] = costs[:, a] = merged
        costs[b] = costs[:, b] = np.inf
        sizes[a] += sizes[b]
        counts[a] += counts[b]
        matrix_rows[n_rows + step] = a
        assert count == counts[a]


def assert_same_tree(Z, expected, rtol=1e-9):
    np.testing.assert_array_equal(Z[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    np.testing.assert_allclose(Z[:, 2], expected[:, 2], rtol=rtol)
