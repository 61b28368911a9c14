"""The Gram solver's fast path: int16 products, then Newton steps against the exact rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import hadamard
from threadpoolctl import threadpool_limits

from covey import PCA
from covey.dataset.array import ArrayDataset
from covey.decomposition.pca import gram_int16, solvers
from covey.decomposition.pca.column_slices import ColumnSlicedMatrix
from covey.decomposition.pca.operators import create_matrix_operator, gather_blocks
from covey.decomposition.pca.refinement import refine_eigenpairs
from covey.numerics.lanczos import compute_dense_eigenpairs
from tests.decomposition.reference import (
    compute_reference_pca,
    make_data_with_spectrum,
    make_low_rank_data,
)


@pytest.fixture
def refinement_outcomes(monkeypatch):
    """Force the int16 path on small data and any processor. Record whether each use succeeded."""
    outcomes, refine = [], solvers._solve_approximate_gram

    def record_outcome(*args):
        result = refine(*args)
        outcomes.append(result is not None)
        return result

    monkeypatch.setattr(solvers, "HAS_INT16_MULTIPLY_ADD", True)
    monkeypatch.setattr(solvers, "_MIN_LANCZOS_SIZE", 100)
    monkeypatch.setattr(solvers, "_solve_approximate_gram", record_outcome)
    return outcomes


@pytest.mark.parametrize("shape", [(2, 1), (17, 129), (96, 256), (203, 2177)])
@pytest.mark.parametrize("distribution", ["normal", "equal", "spikes", "uneven rows"])
def test_approximate_gram_error_is_bounded(shape, distribution):
    rng = np.random.default_rng(0)
    X = {
        "normal": rng.normal(size=shape),
        "equal": np.ones(shape) * rng.choice([-1, 1], (shape[0], 1)),
        "spikes": (rng.random(shape) < 0.01) * 7.0,
        "uneven rows": rng.normal(size=shape) * np.logspace(-20, 8, shape[0])[:, None],
    }[distribution]
    sliced_matrix = ColumnSlicedMatrix(
        gather_blocks(ArrayDataset(X)), np.zeros(shape[1]), np.ones(shape[1]), np.float64
    )
    result = gram_int16.symmetrize_lower(
        gram_int16.compute_approximate_gram(sliced_matrix, rng), np.float64
    )
    row_norms = np.linalg.norm(X, axis=1)
    assert (np.abs(result - X @ X.T) <= 2.5e-4 * np.outer(row_norms, row_norms)).all()


@pytest.mark.parametrize(("error", "should_converge"), [(0, True), (1e-4, True), (0.3, False)])
def test_refinement_converges_or_returns_none(error, should_converge):
    rng = np.random.default_rng(0)
    eigenvalues, noise = np.linspace(2, 1, 120), rng.normal(size=(120, 120)) / 30
    approximate_matrix = np.diag(eigenvalues) + error * (noise + noise.T)
    start = compute_dense_eigenpairs(approximate_matrix, 9)[1]
    result = refine_eigenpairs(
        lambda v: (2 * v, v * eigenvalues),
        create_matrix_operator(approximate_matrix),
        start,
        4,
        1e-9,
    )
    assert (result is not None) == should_converge
    if should_converge:
        assert_allclose(result[0], eigenvalues[:4], rtol=1e-13)
        assert_allclose(np.abs(result[1]), 2 * np.eye(4, 120), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("f8", 1, 1e6), ("f8", 1e-120, 0), ("f4", 1e25, 0), ("f4", 1, 2000)],
)
@pytest.mark.parametrize("standardize", [False, True])
def test_refined_fit_matches_reference(refinement_outcomes, dtype, scale, offset, standardize):
    X = ((make_low_rank_data(270, 700, 3) + offset) * scale).astype(dtype)
    weights = np.random.default_rng(1).integers(0, 3, len(X))
    X[weights == 0] = np.nan
    pca = PCA(6, standardize=standardize, svd_solver="gram").fit(X, sample_weight=weights)
    variances, axes = compute_reference_pca(X, weights, standardize)
    assert refinement_outcomes == [True]
    assert_allclose(pca.explained_variance_, variances[:6], rtol=1e-9)
    assert_allclose(pca.components_, axes[:6], atol=1e-6)


@pytest.mark.parametrize(("largest", "is_refined"), [(300, True), (1e5, False)])
def test_large_dynamic_range(refinement_outcomes, largest, is_refined):
    stds = np.r_[largest, np.linspace(1, 0.5, 200)]
    X = make_data_with_spectrum(270, 700, stds)
    pca = PCA(4, svd_solver="gram").fit(X)
    assert refinement_outcomes == [is_refined]
    assert_allclose(np.sqrt(pca.explained_variance_), stds[:4], rtol=1e-9)
    assert_allclose(pca.components_, compute_reference_pca(X)[1][:4], atol=1e-6)


@pytest.mark.parametrize(
    "stds",
    [np.r_[3, np.full(5, 2), np.ones(99)], np.r_[3, np.full(99, 2)], np.array([3, 2]), np.zeros(1)],
    ids=["tie at the cutoff", "more ties than oversampling", "rank deficient", "zero variance"],
)
@pytest.mark.usefixtures("refinement_outcomes")
def test_degenerate_spectra(stds):
    X = make_data_with_spectrum(270, 700, stds)
    pca = PCA(4, svd_solver="gram").fit(X)
    axes, variances = pca.components_, np.pad(stds, (0, 4))[:4] ** 2
    assert_allclose(pca.explained_variance_, variances, rtol=1e-9)
    assert_allclose(axes @ axes.T, np.eye(4), atol=1e-12)
    assert_allclose(axes @ np.cov(X.T), variances[:, None] * axes, atol=1e-6)


def test_component_below_quantization_step_is_recovered(refinement_outcomes):
    # Each tile has one large column, beside which the others would all round to zero.
    patterns, n_tiles = hadamard(512).astype(float), 16
    small_columns = np.tile(1.5e-5 * patterns[:, [1]], 128 * n_tiles)
    small_columns[:, ::128] = patterns[:, 2 : 2 + n_tiles]
    X = np.hstack([small_columns, patterns[:, 40:60] * np.sqrt(np.linspace(4e-7, 3e-7, 20))])
    pca = PCA(n_tiles + 1, svd_solver="gram").fit(X)
    assert len(refinement_outcomes) == 1
    assert_allclose(pca.explained_variance_[-1], 127 * n_tiles * 1.5e-5**2 * 512 / 511, rtol=1e-6)


@pytest.mark.parametrize("magnitude", [0.3, 1.4, 300.3, 4000.3])
def test_quantization_is_unbiased(magnitude):
    row = np.r_[32_767, np.full(15, magnitude)]
    X = np.vstack([np.tile(row, (900, 1)), np.eye(1, 16, 1)])
    sliced_matrix = ColumnSlicedMatrix(
        gather_blocks(ArrayDataset(X)), np.zeros(16), np.ones(16), np.float64
    )
    products = gram_int16.compute_approximate_gram(sliced_matrix, np.random.default_rng(0))[-1, :-1]
    assert products.mean() == pytest.approx(magnitude, abs=0.08)


def test_result_is_independent_of_thread_count(refinement_outcomes):
    X = make_low_rank_data(270, 2500, 3)
    with threadpool_limits(1):
        single_threaded = PCA(5, svd_solver="gram").fit(X).components_
    with threadpool_limits(3):
        assert_array_equal(PCA(5, svd_solver="gram").fit(X).components_, single_threaded)
    assert refinement_outcomes == [True, True]


@pytest.mark.parametrize(
    ("has_int16_multiply", "dtype", "solver"),
    [(True, "f8", "gram"), (False, "f8", "krylov"), (True, "f4", "krylov")],
)
def test_solver_selection_accounts_for_int16_products(
    monkeypatch, has_int16_multiply, dtype, solver
):
    monkeypatch.setattr(solvers, "HAS_INT16_MULTIPLY_ADD", has_int16_multiply)
    dataset = ArrayDataset(np.broadcast_to(np.zeros(1, dtype), (4000, 30_000)))
    assert solvers.select_solver(dataset, 20) == solver
