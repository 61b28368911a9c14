"""Gaussian mixtures that start from k-means' clusters, of the columns or of whitened ones."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from covey.analysis.methods.base import ClusteringMethod
from covey.analysis.methods.gaussian_mixture import GaussianMixtureMethod
from covey.analysis.methods.numbering import renumber_by_size
from covey.analysis.model.gaussian_predictor import GaussianMixturePredictor
from covey.analysis.selection import messages
from covey.analysis.selection.family import Family, SampleFit, TableFit
from covey.analysis.selection.points import DensityPoints, draw_points
from covey.evaluation.cluster_means import compute_cluster_means
from covey.k_selection.valley.embedding import DensitySample
from covey.k_selection.valley.partitions import iter_merged_partitions
from covey.k_selection.valley.statistic import ValleyTest
from covey.kmeans.data import TooFewRowsError
from covey.kmeans.estimator import KMeans
from covey.mixture.gaussian.estimator import GaussianMixture
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_weights

_RIDGE = 1e-4  # of the lowest column variance
_TOLERANCE = 1e-4  # in log-likelihood per row
_MAX_ITERATIONS = 100
_MIN_VARIANCE_RATIO = 1e-6  # A weaker principal component is rounding error.


def compute_principal_scores(coordinates: FloatArray) -> FloatArray:
    """Return the principal component scores of the centered `coordinates`, largest first."""
    left, singular_values, _ = np.linalg.svd(coordinates, full_matrices=False)
    is_kept = singular_values**2 >= _MIN_VARIANCE_RATIO * singular_values[0] ** 2
    return np.asarray(left[:, is_kept] * singular_values[is_kept])


def whiten_points(points: DensityPoints) -> FloatArray:
    """Return the coordinates of `points` with unit variance in every direction."""
    scores = compute_principal_scores(points.coordinates)
    return np.asarray(scores / (scores.std(axis=0) + np.finfo(float).tiny))


def fit_mixture(
    points: DensityPoints, weights: FloatArray | None, point_labels: IntArray, covariance_type: str
) -> GaussianMixture:
    """Run EM on the rows of `points`, from the means and pooled covariance of `point_labels`."""
    codes = np.unique(point_labels, return_inverse=True)[1]
    values, sizes = points.values[points.point_rows], np.bincount(codes)
    means = np.nan_to_num(compute_cluster_means(values, codes, None))
    residuals = np.nan_to_num(values - means[codes])
    ridge = _RIDGE * (float(np.nanvar(points.values, axis=0).min()) or 1.0)
    covariance = residuals.T @ residuals / len(codes) + ridge * np.eye(values.shape[1])
    precision = np.linalg.pinv(covariance, rtol=0, hermitian=True)
    precision = (precision + precision.T) / 2
    precisions = {
        "tied": precision,
        "full": np.array([precision] * len(means)),
        "spherical": np.full(len(means), len(covariance) / covariance.trace()),
    }
    return GaussianMixture(
        len(means),
        covariance_type=covariance_type,
        tol=_TOLERANCE,
        reg_covar=ridge,
        max_iter=_MAX_ITERATIONS,
        weights_init=sizes / sizes.sum(),
        means_init=means,
        precisions_init=precisions[covariance_type],
    )._fit_without_warning(points.values, weights)


class KMeansSeededMixture(ClusterMixin, BaseEstimator):
    """A Gaussian mixture from k-means' clusters, of the whitened columns if `whiten`."""

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        covariance_type: str = "full",
        whiten: bool = False,
        random_state: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.covariance_type = covariance_type
        self.whiten = whiten
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        values = np.asarray(X, np.float64)
        values = values[:, ~np.isnan(values).all(axis=0)]  # A resample may lack a sparse column.
        weights = validate_weights(sample_weight, len(values))
        points = draw_points(values, weights, self.random_state)
        self.labels_ = self._fit_points(points, weights).labels_
        return self

    def _fit_points(self, points: DensityPoints, weights: FloatArray | None) -> GaussianMixture:
        """Return the mixture of the rows of `points`."""
        coordinates = whiten_points(points) if self.whiten else points.coordinates
        kmeans = KMeans(min(self.n_clusters, len(coordinates)), random_state=self.random_state)
        return fit_mixture(points, weights, kmeans.fit(coordinates).labels_, self.covariance_type)


@dataclass(frozen=True, eq=False)
class MixtureFamily(Family):
    method: ClassVar[ClusteringMethod] = GaussianMixtureMethod("gaussian-mixture")
    plotted_criteria: ClassVar[tuple[str, ...]] = ("valley", "bic")
    shape_note: ClassVar[str] = messages.MIXTURE_SHAPE_NOTE

    points: DensityPoints
    mixture: GaussianMixture  # at the k of the candidate
    is_whitened: bool = False
    _other_mixtures: dict[int, GaussianMixture] = field(default_factory=dict, init=False)

    @cached_property
    def _valley_test(self) -> ValleyTest:
        points = self.points
        coordinates = whiten_points(points) if self.is_whitened else points.coordinates
        return ValleyTest(DensitySample(coordinates, None, points.point_rows, None))

    def _get_mixture(self, k: int) -> GaussianMixture | None:
        """Return the mixture of `k` components, or None if there are too few points."""
        if k == self.mixture.n_components:
            return self.mixture
        if k not in self._other_mixtures and k <= len(self.points.point_rows):
            with suppress(TooFewRowsError):
                estimator = self.create_estimator(k)
                self._other_mixtures[k] = estimator._fit_points(self.points, self.sample.weights)
        return self._other_mixtures.get(k)

    @override
    def fit_sample(self, k: int) -> SampleFit | None:
        if (mixture := self._get_mixture(k)) is None:
            return None
        codes = mixture.labels_[self.points.point_rows]
        partition = next(iter_merged_partitions(self._valley_test, codes), None)
        valley_z = None if partition is None else float(partition.z.min())
        return SampleFit(mixture.labels_, valley_z, mixture.bic_)

    @override
    def fit_table(self, k: int, X: FloatArray, weights: FloatArray | None) -> TableFit:
        def assign_rows(candidate: GaussianMixturePredictor) -> IntArray:
            return candidate.mixture.classify(X)[0]

        mixture = self._get_mixture(k)
        assert mixture is not None
        predictor = GaussianMixturePredictor(mixture._fit_result.model)
        predictor, labels = renumber_by_size(
            predictor, assign_rows(predictor), weights, k, assign_rows
        )
        result = replace(mixture._fit_result, model=predictor.mixture)
        return TableFit(labels, predictor, copy(mixture)._set_fit_result(result, labels))

    @override
    def create_estimator(self, k: int) -> KMeansSeededMixture:
        return KMeansSeededMixture(
            k,
            covariance_type=self.mixture.covariance_type,
            whiten=self.is_whitened,
            random_state=self.seed,
        )
