import numpy as np

from covey.numerics.pooling import pool_means


def test_pooled_means_match_those_of_all_rows():
    subsets = np.split(np.random.default_rng(0).normal(5, 2, (30, 3)), [4, 21])
    pooled = pool_means(
        [np.full(3, float(len(subset))) for subset in subsets],
        [subset.mean(axis=0) for subset in subsets],
    )
    X, within_squares = np.vstack(subsets), sum(len(rows) * rows.var(axis=0) for rows in subsets)
    np.testing.assert_allclose(pooled.means, X.mean(axis=0), rtol=1e-14)
    np.testing.assert_allclose(
        within_squares + pooled.compute_between_squares(), 30 * X.var(axis=0), rtol=1e-13
    )


def test_constant_column_stays_exact_beside_an_empty_subset():
    pooled = pool_means([[0.0], [3.0], [7.0]], [[0.0], [1e200 / 3], [1e200 / 3]])
    assert pooled.means.tolist() == [1e200 / 3]
    assert pooled.compute_between_squares().tolist() == [0]
