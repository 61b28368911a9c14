"""The samplers of parallel analysis against the covariance of normal rows."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from covey import PCA
from covey.decomposition.pca.wishart import (
    Wishart,
    draw_dense_spectrum,
    draw_isotropic_spectrum,
    draw_leading_spectrum,
)

SAMPLERS = {
    "dense": lambda wishart, rng: draw_dense_spectrum(wishart, False, rng)[:3],
    "isotropic": lambda wishart, rng: draw_isotropic_spectrum(wishart, 3, rng),
    "leading": lambda wishart, rng: draw_leading_spectrum(wishart, 3, rng),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("row_count", "column_count"), [(30, 10), (7, 18)])
def test_sampler_matches_covariance_of_normal_rows(sampler, row_count, column_count):
    rng = np.random.default_rng(0)
    deviations = np.linspace(2 if sampler == "isotropic" else 0.5, 2, column_count)
    wishart = Wishart(deviations, row_count - 1)
    spectra = np.array([SAMPLERS[sampler](wishart, rng) for _ in range(200)])
    tables = rng.normal(size=(2000, row_count, column_count)) * deviations
    expected = np.array([np.linalg.eigvalsh(np.cov(X.T))[:-4:-1] for X in tables])
    assert ks_2samp(spectra, expected).pvalue.min() > 1e-3


def test_parallel_analysis_counts_factors_of_large_table_with_unequal_variances():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 1000)) * np.linspace(0.5, 1, 1000)
    X += 0.1 * rng.normal(size=(1100, 10)) @ rng.normal(size=(10, 1000))
    assert PCA("parallel").fit(X).n_components_ == 10
