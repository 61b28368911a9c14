"""Each neighbor search, compared with sorting a full cost matrix."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from covey.distance.pairwise import create_distance_provider
from covey.neighbors.base import WeightedPoints
from covey.neighbors.brute_gemm import GemmNeighborSearch
from covey.neighbors.brute_metric import find_all_knn_brute, find_knn_brute
from covey.neighbors.kdtree import build_kdtree, refit_kdtree, search_kdtree, sort_and_build_kdtree
from covey.neighbors.kdtree_knn import find_knn_kdtree
from covey.neighbors.kdtree_order import compute_kd_order
from covey.runtime.simd.vector import LANES

parametrize_sizes = pytest.mark.parametrize("n_points", [5, 16, 257, 1100])


def make_weighted_points(n_points):
    rng = np.random.default_rng(n_points)
    component_ids = rng.permutation(n_points).astype(np.int32) % 3
    inverse_weights, variances = rng.lognormal(size=n_points), rng.random(n_points) / 50
    return WeightedPoints(
        rng.standard_t(2, (n_points, 3)), inverse_weights, variances, component_ids
    )


def compute_cost_matrix(weighted_points):
    costs = cdist(weighted_points.points, weighted_points.points, "sqeuclidean")
    costs /= np.add.outer(weighted_points.inverse_weights, weighted_points.inverse_weights)
    costs += np.add.outer(weighted_points.variances, weighted_points.variances)
    return np.where(
        np.equal.outer(weighted_points.component_ids, weighted_points.component_ids)
        | np.isnan(costs),
        np.inf,
        costs,
    )


def assert_neighbor_lists_match(neighbor_lists, costs):
    n_neighbors = neighbor_lists.costs.shape[1]
    expected_costs = np.sort(costs)[:, :n_neighbors]
    np.testing.assert_allclose(neighbor_lists.costs, expected_costs, rtol=1e-12)
    expected = np.where(expected_costs < np.inf, np.argsort(costs)[:, :n_neighbors], -1)
    np.testing.assert_array_equal(neighbor_lists.neighbors, expected)


@parametrize_sizes
def test_kdtree_refit_handles_moved_and_removed_points(n_points):
    weighted_points = make_weighted_points(n_points)
    tree = sort_and_build_kdtree(weighted_points, np.arange(n_points))
    weighted_points.points[1::3] *= -1
    weighted_points.inverse_weights[4::2] = np.nan
    refit_kdtree(tree, weighted_points)
    active = np.flatnonzero(~np.isnan(weighted_points.inverse_weights))
    neighbors, costs = np.empty(n_points, np.int64), np.empty(n_points)
    search_kdtree(tree, weighted_points, active, neighbors, costs)
    np.testing.assert_array_equal(
        neighbors[active], compute_cost_matrix(weighted_points)[active].argmin(axis=1)
    )
    np.testing.assert_allclose(
        costs[active], compute_cost_matrix(weighted_points)[active].min(axis=1), rtol=1e-12
    )


def test_kd_order_prunes_nearly_all_leaves():
    weighted_points = WeightedPoints.from_points(
        np.random.default_rng(0).normal(size=(40_000, 2)) * [1, 1e-3] + 1e9
    )
    all_indices = np.arange(40_000)
    tree = sort_and_build_kdtree(weighted_points, all_indices)
    np.testing.assert_array_equal(np.sort(tree.point_indices), all_indices)
    assert (
        search_kdtree(tree, weighted_points, all_indices, all_indices.copy(), np.empty(40_000))
        < 10 * 40_000
    )


@pytest.mark.parametrize("n_points", [1, 17, 33, 1000, 20_000])
@pytest.mark.parametrize("transform", [np.asarray, np.sort, np.sign])
def test_kd_order_splits_every_run_at_median(n_points, transform):
    values = transform(np.random.default_rng(0).integers(-999, 999, n_points)).astype(float)
    order = compute_kd_order(values[:, None], np.arange(n_points))
    np.testing.assert_array_equal(np.sort(order), np.arange(n_points))
    leaves = np.arange(n_points) // LANES
    sorted_within_leaves = values[order][np.lexsort((values[order], leaves))]
    np.testing.assert_array_equal(sorted_within_leaves, np.sort(values))


@parametrize_sizes
def test_kdtree_knn_matches_reference(n_points):
    points = make_weighted_points(n_points).points
    weighted_points = WeightedPoints.from_points(
        points[compute_kd_order(points, np.arange(n_points))]
    )
    assert_neighbor_lists_match(
        find_knn_kdtree(build_kdtree(weighted_points, np.arange(n_points)), 5),
        compute_cost_matrix(weighted_points),
    )


@parametrize_sizes
@pytest.mark.parametrize("stride", [1, 3])
def test_gemm_knn_matches_reference(n_points, stride):
    weighted_points, all_indices = make_weighted_points(n_points), np.arange(n_points)
    neighbor_lists = GemmNeighborSearch(weighted_points).find_knn(
        all_indices[::stride], all_indices, 5
    )
    assert_neighbor_lists_match(neighbor_lists, compute_cost_matrix(weighted_points)[::stride])


@pytest.mark.parametrize("n_neighbors", [1, 40])
@pytest.mark.parametrize("scale", [2.0**-340, 1, 2.0**200])
@pytest.mark.parametrize("decades", [0, 100])
def test_gemm_knn_is_exact_outside_float32_range(n_neighbors, scale, decades):
    points, _, variances, component_ids, _ = make_weighted_points(600)
    inverse_weights = 10 ** np.random.default_rng(1).uniform(-decades, decades / 10, 600)
    weighted_points = WeightedPoints(
        points * scale, inverse_weights, variances * scale**2 * (not decades), component_ids
    )
    assert_neighbor_lists_match(
        GemmNeighborSearch(weighted_points).find_knn(np.arange(600), np.arange(600), n_neighbors),
        compute_cost_matrix(weighted_points),
    )


@pytest.mark.parametrize("variance", [0, 1e9])
def test_gemm_knn_resolves_float32_ties(variance):
    rng, all_indices = np.random.default_rng(0), np.arange(400)
    weighted_points = WeightedPoints.from_points(np.eye(400) + 1e-9 * rng.normal(size=(400, 400)))
    weighted_points.variances[:] = variance + rng.random(400) * bool(variance)
    neighbor_lists = GemmNeighborSearch(weighted_points).find_knn(all_indices, all_indices, 3)
    np.testing.assert_allclose(
        neighbor_lists.costs, np.sort(compute_cost_matrix(weighted_points))[:, :3], rtol=1e-13
    )


@parametrize_sizes
def test_brute_force_knn_matches_reference(n_points):
    points, _, _, component_ids, _ = make_weighted_points(n_points)
    distances, costs = (
        create_distance_provider(points, "manhattan"),
        cdist(points, points, "cityblock"),
    )
    np.fill_diagonal(costs, np.inf)
    assert_neighbor_lists_match(find_all_knn_brute(distances, 5), costs)
    costs[np.equal.outer(component_ids, component_ids)] = np.inf
    assert_neighbor_lists_match(
        find_knn_brute(distances, np.arange(0, n_points, 3), component_ids, 5), costs[::3]
    )
