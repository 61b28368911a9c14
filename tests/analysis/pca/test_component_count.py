"""The default component count of tables with categories."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.analysis.pca.test_supervised import run_reduction


def make_categories(codes):
    return pl.DataFrame({f"c{j}": [f"L{code}" for code in row] for j, row in enumerate(codes)})


def test_many_levels_need_no_full_decomposition_of_noise(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=1000)
    table = make_categories(5 * rng.integers(20, size=(6, 1000)) + labels)
    sizes = []

    def record_size(decompose):
        return lambda matrix: sizes.append(len(matrix)) or decompose(matrix)

    for name in ("eigh", "eigvalsh"):
        monkeypatch.setattr(np.linalg, name, record_size(getattr(np.linalg, name)))
    _, summary = run_reduction(table)
    assert summary.n_components == 4
    assert sum(size >= 99 for size in sizes) <= 1


def test_count_can_exceed_the_scree_plot():
    rng = np.random.default_rng(0)
    shared, independent = rng.integers(40, size=(2, 1500))
    reduction, summary = run_reduction(make_categories([shared, shared, shared, independent]))
    assert summary.n_components == 39
    assert reduction.score_columns.width == 39


@pytest.mark.parametrize("scaling", ["famd", "standard", "none", "balanced"])
def test_exclusive_indicators_are_not_structure(scaling):
    codes = np.random.default_rng(0).choice(4, size=(5, 800), p=[0.5, 0.3, 0.1, 0.1])
    reduction, _ = run_reduction(make_categories(codes), scaling=scaling)
    assert "fewer stand out from noise" in reduction.decision.text


@pytest.mark.parametrize("exponent", [0, 0.25, 0.5])
@pytest.mark.parametrize("indicator_count", [7, 5])
def test_indicator_spectrum_matches_dense_covariance(exponent, indicator_count):
    from covey.analysis.pca.component_count import compute_indicator_spectrum

    indicators = np.repeat(np.eye(7), [9, 4, 4, 4, 2, 1, 1], axis=0)[:, :indicator_count]
    indicators /= indicators.mean(axis=0) ** exponent
    expected = np.linalg.eigvalsh(np.cov(indicators.T, bias=True))[::-1][:6]
    spectrum = compute_indicator_spectrum(indicators.mean(axis=0), (indicators**2).mean(axis=0))
    assert_allclose(spectrum, expected)
