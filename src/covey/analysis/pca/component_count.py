"""The number of significant principal components of an encoded table, by parallel analysis."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from covey.analysis.preprocess import PreprocessedTable
from covey.dataset.array import ArrayDataset
from covey.dataset.parameter_validation import get_rng
from covey.decomposition.pca.estimator import PCA
from covey.decomposition.pca.parallel_analysis import ParallelAnalysis
from covey.numerics.moments import compute_column_moments
from covey.runtime.arrays import FloatArray

_COUNT_GROWTH = 4
# Relative to an indicator's second moment. Rounding leaves less on the axis of the indicators' sum.
_ZERO_TOLERANCE = 1e-9


def count_significant_components(
    preprocessed: PreprocessedTable, pca: PCA, fit_pca: Callable[[int], PCA], seed: int
) -> int:
    """Run Horn's analysis on `pca`, calling `fit_pca(n_components)` if it has too few."""
    null_variances = _compute_null_variances(preprocessed, pca.projection_.column_variances)
    analysis = ParallelAnalysis(null_variances, pca.projection_.total_weight, get_rng(seed))
    max_count = min(preprocessed.values.shape)
    count = analysis.count_components(pca.explained_variance_)
    while count == pca.n_components_ < max_count:
        requested_count = _COUNT_GROWTH * count
        # Beyond a tenth of the spectrum, computing all of it costs no more.
        pca = fit_pca(max_count if 10 * requested_count > max_count else requested_count)
        count = analysis.count_components(pca.explained_variance_)
    return count


def _compute_null_variances(
    preprocessed: PreprocessedTable, column_variances: FloatArray
) -> FloatArray:
    """Return the eigenvalues that the covariance would have if source columns were independent.

    A category's indicators exclude one another, and Horn's analysis would take that for structure.
    """
    features = preprocessed.encoding.features
    if len(features) == len(preprocessed.used_columns):
        return column_variances
    observed = compute_column_moments(ArrayDataset(preprocessed.values, preprocessed.weights))
    # Before centering, an indicator's mean is its level's frequency divided by its scale.
    means = observed.means + [feature.center / feature.scale for feature in features]
    second_moments = observed.sum_of_squares / observed.weights + means**2
    spectra = []
    for _, group in groupby(range(len(features)), key=lambda index: features[index].source):
        indices = list(group)
        spectrum: FloatArray = np.ones(1)
        if len(indices) > 1:
            spectrum = compute_indicator_spectrum(means[indices], second_moments[indices])
        # The PCA's variances account for missing values and for the divisor n - 1.
        spectra.append(spectrum * (column_variances[indices].sum() / (spectrum.sum() or 1)))
    return np.concatenate(spectra)


def compute_indicator_spectrum(means: FloatArray, second_moments: FloatArray) -> FloatArray:
    """Return the nonzero eigenvalues of `diag(second_moments) - outer(means, means)`, descending.

    That is the covariance of mutually exclusive indicators. Of m equal diagonal elements, m - 1 are
    eigenvalues, so only the distinct ones are decomposed. FAMD scaling makes all of them equal.
    """
    order = np.argsort(second_moments)
    diagonal = second_moments[order]
    is_first = np.diff(diagonal, prepend=-np.inf) > _ZERO_TOLERANCE * diagonal
    norms = np.sqrt(np.add.reduceat(means[order] ** 2, np.flatnonzero(is_first)))
    deflated = np.diag(diagonal[is_first]) - np.outer(norms, norms)
    eigenvalues = np.concatenate([np.linalg.eigvalsh(deflated), diagonal[~is_first]])
    return np.sort(eigenvalues[eigenvalues > _ZERO_TOLERANCE * diagonal[-1]])[::-1]
