import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

from covey import PCA
from covey.dataset.array import ArrayDataset
from covey.decomposition.pca.fit import PCASettings, fit_pca
from covey.decomposition.pca.operators import create_matrix_operator
from covey.numerics.lanczos import ResidualTolerance, compute_largest_eigenpairs
from tests.decomposition.reference import (
    compute_reference_pca,
    make_correlated_data,
    make_data_with_spectrum,
)
from tests.memory import measure_peak_bytes
from tests.support import CROSS, TWO_PAIRS

parametrize_solvers = pytest.mark.parametrize(
    "solver", ["auto", "covariance", "gram", "krylov", "svd"]
)


@parametrize_solvers
@pytest.mark.parametrize("shape", [(60, 7), (12, 40), (25, 150), (450, 150)])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_weighted_fit_matches_reference(solver, shape, standardize, container):
    X = make_correlated_data(*shape)
    X[X < 2] = 0
    X[:, 0] += 1e4
    weights = np.random.default_rng(1).integers(0, 4, len(X))
    pca = PCA(4, standardize=standardize, svd_solver=solver)
    scores = pca.fit_transform(container(X), sample_weight=weights)
    variances, axes = compute_reference_pca(X, weights, standardize)
    assert_allclose(pca.explained_variance_, variances[:4], rtol=1e-9)
    assert_allclose(pca.explained_variance_ratio_, variances[:4] / variances.sum(), rtol=1e-9)
    assert_allclose(pca.components_, axes[:4], atol=1e-6)
    assert_allclose(scores, (X - pca.mean_) / pca.scale_ @ pca.components_.T, atol=1e-9)


@parametrize_solvers
@pytest.mark.parametrize("X", [CROSS + 1e9, (CROSS + 1e4).astype("f4")])
def test_large_mean_causes_no_cancellation(solver, X):
    pca = PCA(svd_solver=solver).fit(X)
    assert_allclose(pca.explained_variance_ratio_, [0.8, 0.2], rtol=1e-6)
    assert_allclose(pca.transform(X), CROSS, atol=1e-5)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("shape", [(20_000, 5), (3000, 53), (900, 300), (1100, 1050), (900, 1600)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 2000), (1e-25, 0), (1e25, 0)])
def test_large_float32_tables(solver, shape, scale, offset):
    X = ((make_data_with_spectrum(*shape, [5, 4, 3, 2, 1]) + offset) * scale).astype("f4")
    solver = "gram" if solver == "covariance" and shape[1] > shape[0] else solver
    pca = PCA(3, svd_solver=solver)
    scores = pca.fit_transform(X)
    centered = X - X.mean(axis=0, dtype="f8")
    assert scores.dtype == np.float32
    assert_allclose(pca.explained_variance_ / scale**2, [25, 16, 9], rtol=1e-4)
    assert_allclose(scores, centered @ pca.components_.T, atol=1e-4 * scale)


@parametrize_solvers
@pytest.mark.parametrize("shape", [(300, 6), (40, 200)])
def test_small_components_are_accurate(solver, shape):
    stds = np.array([1, 1e-2, 1e-5, 1e-7, 1e-9, 1e-10])
    pca = PCA(6, svd_solver=solver).fit(make_data_with_spectrum(*shape, stds))
    assert_allclose(np.sqrt(pca.explained_variance_), stds, rtol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_small_float32_components_are_accurate(solver):
    X = make_data_with_spectrum(20_000, 8, np.logspace(0, -4, 8)).astype("f4")
    assert_allclose(
        PCA(svd_solver=solver).fit(X).explained_variance_, compute_reference_pca(X)[0], rtol=2e-4
    )


@parametrize_solvers
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("offset", [0, 1000])
def test_collinear_column_whitens_to_zero(solver, dtype, offset):
    X = (make_correlated_data(200 if solver == "gram" else 30_000, 3) + offset).astype(dtype)
    X[:, 2] = X[:, 0] + X[:, 1]
    pca = PCA(whiten=True, svd_solver=solver)
    scores = pca.fit_transform(X)
    assert pca.explained_variance_[2] == 0
    assert_array_equal(scores[:, 2], 0)
    assert_allclose(scores[:, :2].std(axis=0, ddof=1, dtype="f8"), 1, rtol=1e-4)


@parametrize_solvers
def test_constant_and_tiny_columns_standardize(solver):
    pca = PCA(standardize=True, svd_solver=solver)
    assert_array_equal(pca.fit_transform(np.full((1000, 1), 0.1)), 0)
    assert_array_equal(pca.explained_variance_ratio_, 0)
    assert_allclose(pca.fit_transform(TWO_PAIRS * 1e-20), pca.fit_transform(TWO_PAIRS))
    pca.fit(np.hstack([TWO_PAIRS, [[0.3], [0.1 + 0.2], [0.3], [0.3]]]))
    assert_allclose(pca.explained_variance_, [1, 0], atol=1e-20)


@parametrize_solvers
def test_sign_tie_is_broken_by_first_column(solver):
    pca = PCA(1, svd_solver=solver).fit([[1, -1], [-1, 1], [2, -2], [-2, 2]])
    assert_allclose(pca.components_, [[0.5**0.5, -(0.5**0.5)]])


@pytest.mark.parametrize("solver", ["auto", "randomized", "arpack", "full", "covariance_eigh"])
def test_flat_spectrum_matches_reference(solver):
    X = np.random.default_rng(0).normal(size=(520, 60))
    pca = PCA(3, svd_solver=solver)
    assert_array_equal(pca.fit_transform(X), pca.transform(X))
    assert_allclose(pca.components_, compute_reference_pca(X)[1][:3], atol=1e-8)


@parametrize_solvers
def test_sparse_rows_are_centered(solver):
    pca = PCA(1, svd_solver=solver).fit(sparse.csr_matrix(CROSS + np.array([0, 10])))
    assert_allclose(pca.components_, [[1, 0]], atol=1e-12)


@parametrize_solvers
def test_wide_data_axes_are_orthonormal(solver):
    pca = PCA(svd_solver=solver).fit(make_correlated_data(10, 30))
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(10), atol=1e-10)
    assert (pca.explained_variance_ > 0).tolist() == [True] * 9 + [False]


@pytest.mark.parametrize(
    "diagonal",
    [
        np.linspace(2, 1, 900),
        np.r_[np.full(20, 3.0), np.linspace(2, 1, 300)],
        np.r_[4.0, 3, [0] * 99],
    ],
    ids=["restarts", "multiplicity above block size", "rank deficient"],
)
def test_lanczos_matches_known_eigenpairs(diagonal):
    rng = np.random.default_rng(0)
    eigenvalues, vectors = compute_largest_eigenpairs(
        create_matrix_operator(np.diag(diagonal)),
        len(diagonal),
        25,
        4,
        ResidualTolerance(1e-8, 1e-16),
        rng,
    )
    assert_allclose(eigenvalues, diagonal[:25], atol=1e-10)
    assert_allclose(vectors @ vectors.T, np.eye(25), atol=1e-10)
    assert_allclose(vectors * diagonal, vectors * eigenvalues[:, None], atol=1e-7)


def test_variance_fraction_of_large_sparse_data_uses_batches():
    X = sparse.random_array((4100, 4100), density=0.002, rng=0).tocsr()
    X.data *= 0.98 ** X.indices.astype(float)
    pca = PCA(0.9).fit(X)
    ratios = pca.explained_variance_ratio_
    assert pca.svd_solver_ == "krylov"
    assert len(ratios) > 32
    assert ratios[:-1].sum() < 0.9 <= ratios.sum()


@pytest.mark.parametrize(
    ("solver", "shape"),
    [("covariance", (200_000, 9)), ("krylov", (3000, 300)), ("gram", (300, 16_000))],
)
def test_result_is_independent_of_thread_count(solver, shape):
    X = make_data_with_spectrum(*shape, np.linspace(3, 1, 9))
    with threadpool_limits(1):
        single_threaded = PCA(3, svd_solver=solver).fit_transform(X)
    with threadpool_limits(3):
        assert_array_equal(PCA(3, svd_solver=solver).fit_transform(X), single_threaded)


def test_krylov_converts_rows_once_if_memory_allows(monkeypatch):
    X, block_starts = np.asfortranarray(make_correlated_data(300, 200) + 1e6), []
    dataset = ArrayDataset(X, edges=[0, 3, 40, 300]).map(
        lambda block: block_starts.append(block.start) or block
    )
    settings = PCASettings(3, solver="krylov")
    cached_components = fit_pca(dataset, settings).projection.components
    assert block_starts.count(0) == 2
    assert_allclose(cached_components, compute_reference_pca(X)[1][:3], atol=1e-6)
    monkeypatch.setattr("covey.decomposition.pca.operators.get_available_bytes", lambda: X.nbytes)
    assert_array_equal(fit_pca(dataset, settings).projection.components, cached_components)
    assert block_starts.count(0) > 5


@pytest.mark.parametrize("order", "CF")
def test_tall_data_is_not_copied(order):
    X = np.asarray(np.random.default_rng(0).random((1_000_000, 8)), order=order)
    assert measure_peak_bytes(lambda: PCA(standardize=True).fit(X)) < X.nbytes / 4


@parametrize_solvers
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rounding_of_large_means_adds_no_component(solver, container):
    X = np.random.default_rng(0).normal(size=(12, 140)) + 1e5
    pca = PCA(svd_solver=solver)
    assert np.count_nonzero(pca.fit(container(X)).explained_variance_) == 11
    assert not pca.fit(container(np.full((12, 140), 0.1))).explained_variance_.any()


def test_lanczos_resolves_small_components_after_deflation(monkeypatch):
    monkeypatch.setattr("covey.decomposition.pca.solvers.get_vectors_per_pass", lambda dataset: 4)
    stds = np.array([1, 1e-2, 1e-5, 1e-7, 1e-9, 1e-10])
    for seed in range(5):
        pca = PCA(6, svd_solver="krylov").fit(make_data_with_spectrum(40, 200, stds, seed))
        assert_allclose(np.sqrt(pca.explained_variance_), stds, rtol=1e-6)


def test_last_float32_axis_is_separated_from_next():
    stds = np.r_[np.linspace(80, 60, 4), 1, 0.9999, np.linspace(0.9, 0.5, 290)]
    X = make_data_with_spectrum(6000, 300, stds).astype("f4")
    assert_allclose(
        PCA(5, svd_solver="covariance").fit(X).components_,
        compute_reference_pca(X)[1][:5],
        atol=3e-3,
    )
