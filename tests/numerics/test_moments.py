import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from covey.dataset.array import ArrayDataset
from covey.numerics import moments as module
from covey.numerics.moments import compute_column_moments, compute_moments, merge_moments

EDGES = [0, 1, 140, 400]


@pytest.fixture(params=["numpy", "kernel"])
def numpy_and_kernel(request, monkeypatch):
    if request.param == "kernel":
        monkeypatch.setattr(module, "MIN_KERNEL_ELEMENTS", 0)


def compute_reference_moments(X, weights, groups):
    X = X.astype(np.longdouble)
    group_weights = [weights * (groups == group) for group in range(groups.max() + 1)]
    means = np.array([row_weights @ X / row_weights.sum() for row_weights in group_weights])
    centered = (X - means[groups]).astype(float)
    return means.astype(float), (centered.T * weights) @ centered


@pytest.mark.usefixtures("numpy_and_kernel")
@pytest.mark.parametrize("n_columns", [1, 3, 16, 17, 50, 133])
@pytest.mark.parametrize(("dtype", "offset", "tolerance"), [("f4", 1e4, 2e-6), ("f8", 1e9, 1e-8)])
@pytest.mark.parametrize("n_groups", [1, 3])
def test_weighted_groups_with_large_mean_match_reference(
    n_columns, dtype, offset, tolerance, n_groups
):
    rng = np.random.default_rng(0)
    groups, weights = rng.integers(n_groups, size=400), rng.integers(4, size=400) / 2
    X = (rng.normal(size=(400, n_columns)) + offset + 1000 * groups[:, None]).astype(dtype)
    result = compute_moments(ArrayDataset(X, weights, groups, edges=EDGES), n_groups)
    means, scatter = compute_reference_moments(X, weights, groups)
    assert_allclose(result.weights, np.bincount(groups, weights))
    assert_allclose(result.means, means, rtol=0, atol=1e-6)
    assert_allclose(result.scatter, scatter, rtol=0, atol=tolerance * scatter.max())
    assert_array_equal(result.scatter, result.scatter.T)


@pytest.mark.usefixtures("numpy_and_kernel")
def test_inaccurate_mean_estimate_is_corrected():
    X = np.random.default_rng(0).normal(size=(400, 2)).astype("f4")
    X[:32] += 1e4
    weights = np.where(np.arange(400) < 32, 1e-9, 1)
    scatter = compute_reference_moments(X, weights, np.zeros(400, int))[1]
    assert_allclose(compute_moments(ArrayDataset(X, weights)).scatter, scatter, atol=1e-3)


@pytest.mark.usefixtures("numpy_and_kernel")
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_constant_column_is_exact_despite_zero_weight_outlier(container):
    X, weights = np.full((400, 1), 0.1), np.random.default_rng(0).random(400)
    X[0], weights[0] = 1e30, 0
    dataset = ArrayDataset(container(X), weights, edges=EDGES)
    assert (compute_moments(dataset).means.item(), compute_moments(dataset).scatter.item()) == (
        0.1,
        0,
    )
    assert (
        compute_column_moments(dataset).means.item(),
        compute_column_moments(dataset).sum_of_squares.item(),
    ) == (0.1, 0)


@pytest.mark.usefixtures("numpy_and_kernel")
def test_many_blocks_match_reference():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(400, 3)), rng.integers(3, size=400)
    result = compute_moments(ArrayDataset(X + 1e9, None, groups, edges=range(401)), 3)
    assert_allclose(
        result.scatter,
        compute_reference_moments(X + 1e9 - 1e9, np.ones(400), groups)[1],
        atol=1e-10,
    )


def test_merge_matches_concatenated_data():
    X = np.random.default_rng(0).normal(size=(50, 3)) + np.arange(50)[:, None]
    merged = merge_moments(
        compute_moments(ArrayDataset(X[:7])), compute_moments(ArrayDataset(X[7:]))
    )
    assert_allclose(merged.scatter, 49 * np.cov(X.T))
    assert_allclose(merged.means[0], X.mean(axis=0))


@pytest.mark.usefixtures("numpy_and_kernel")
@pytest.mark.parametrize("n_columns", [3, 700])
@pytest.mark.parametrize("fill_value", [np.nan, 0])
def test_column_moments_of_missing_and_sparse_values(n_columns, fill_value):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(400, n_columns)) + 1e6, rng.integers(3, size=400)
    X[rng.random(X.shape) < 0.4] = fill_value
    values = sparse.csr_array(X) if fill_value == 0 else X
    result = compute_column_moments(ArrayDataset(values, weights.astype(float), edges=EDGES))
    repeated = np.repeat(X, weights, axis=0)
    assert (result.total_weight, result.n_missing) == (
        len(repeated),
        np.isnan(X[weights > 0]).sum(),
    )
    assert_allclose(result.weights, np.isfinite(repeated).sum(axis=0))
    assert_allclose(result.means, np.nanmean(repeated, axis=0), rtol=1e-12)
    assert_allclose(result.sum_of_squares / result.weights, np.nanvar(repeated, axis=0), rtol=1e-9)
