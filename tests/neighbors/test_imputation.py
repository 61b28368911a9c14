import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from covey.distance.pairwise import create_distance_provider
from covey.neighbors.imputation import impute_from_neighbors


def impute_naively(X, weights):
    is_missing = np.isnan(X)
    means = np.ma.average(np.ma.masked_invalid(X), axis=0, weights=weights).filled(0)
    mean_imputed = np.where(is_missing, means, X)
    imputed = mean_imputed.copy()
    for row, column in np.argwhere(is_missing):
        donors = np.flatnonzero(~is_missing[:, column] & (weights > 0))
        if not len(donors):
            continue
        distances = np.sqrt(np.nansum((mean_imputed[donors] - X[row]) ** 2, axis=1))
        is_neighbor = distances <= np.sort(distances)[:5][-1]
        donors, distances = donors[is_neighbor], distances[is_neighbor]
        imputed[row, column] = np.quantile(
            X[donors, column], 0.5, weights=weights[donors] / distances, method="inverted_cdf"
        )
    return imputed


def remove_values(X, missing_fraction, rng):
    """Set about `missing_fraction` of the values to NaN, but keep one value in each row."""
    is_missing = rng.random(X.shape) < missing_fraction
    is_missing[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] = False
    return np.where(is_missing, np.nan, X)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("shape", "missing_fraction"), [((4, 3), 0.4), ((70, 2), 0.3), ((900, 5), 0.2), ((30, 90), 0.6)]
)
def test_imputation_matches_reference(shape, missing_fraction, is_weighted):
    rng = np.random.default_rng(0)
    X = np.asfortranarray(remove_values(rng.normal(size=shape), missing_fraction, rng))
    X = np.c_[X, np.full(len(X), np.nan)]
    weights = np.arange(len(X)) % 4 * 0.7 if is_weighted else np.ones(len(X))
    imputed = impute_from_neighbors(create_distance_provider(X), weights if is_weighted else None)
    assert_allclose(imputed, impute_naively(X, weights), rtol=1e-12)


def test_all_tied_neighbors_count_in_any_row_order():
    X = np.array([[0, 1]] * 6 + [[0, 2]] * 9 + [[0, 3]] * 6 + [[5, 9]] * 30 + [[0, np.nan]])
    assert impute_from_neighbors(create_distance_provider(X), None)[-1, 1] == 2
    assert impute_from_neighbors(create_distance_provider(X[::-1]), None)[0, 1] == 2


def test_one_close_neighbor_outweighs_four_distant_ones():
    X = np.array([[0, np.nan], [0.5, 1], [10, 50], [11, 51], [12, 52], [13, 53]])
    assert impute_from_neighbors(create_distance_provider(X), None)[0, 1] == 1


def test_sampled_donors_include_a_small_distant_cluster_at_any_thread_count():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 6))
    X[:10] += 50
    X = remove_values(X, 0.3, rng)
    with threadpool_limits(1):
        imputed = impute_from_neighbors(create_distance_provider(X), None)
    assert imputed[:10].min() > 45
    assert imputed[10:].max() < 6
    with threadpool_limits(3):
        assert_array_equal(impute_from_neighbors(create_distance_provider(X), None), imputed)
