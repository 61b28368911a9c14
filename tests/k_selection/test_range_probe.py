import numpy as np
import pytest
from sklearn.datasets import make_blobs

from benchmarks.choosing_k import UNCLUSTERED_GENERATORS, standardize
from covey.evaluation.metric_space import NumericSpace
from covey.k_selection.range_probe import estimate_large_k

GRID = 4.5 * np.indices((7, 7)).reshape(2, -1).T


def estimate_k(X):
    space = NumericSpace(X, "euclidean", None)
    return estimate_large_k(space, np.zeros(len(X), np.intp), np.random.default_rng(0))


def test_estimate_is_within_factor_two_on_grid():
    X, _ = make_blobs(7000, centers=GRID, random_state=0)
    assert len(GRID) / 2 < estimate_k(X) < 2 * len(GRID)


@pytest.mark.parametrize("kind", UNCLUSTERED_GENERATORS)
def test_estimate_is_zero_without_clusters(kind):
    X = UNCLUSTERED_GENERATORS[kind](np.random.default_rng(0), (4000, 3))
    assert estimate_k(standardize(X)) == 0


def test_estimate_is_zero_for_few_clusters():
    assert estimate_k(make_blobs(4000, centers=3, random_state=0)[0]) == 0
