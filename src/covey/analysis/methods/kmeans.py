"""k-means as a clustering method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, cast, override

import numpy as np
from sklearn.base import clone

from covey.analysis.cluster_stats import ClusterSizes
from covey.analysis.distant_values import find_clipped_outliers, has_far_center, impute_far_features
from covey.analysis.methods.base import (
    ClusterCountOptions,
    ClusterFit,
    ClusteringMethod,
    ClusteringTask,
    FullFit,
    check_k_is_feasible,
    get_fitted_estimator,
)
from covey.analysis.methods.full_table import MAX_REFIT_ITERATIONS, FullTable
from covey.analysis.methods.numbering import renumber_by_size
from covey.analysis.model.predictors import NearestCenterPredictor, impute_for_metric
from covey.analysis.preprocess import PreprocessedTable
from covey.dataset.array import ArrayDataset
from covey.k_selection.choice import Choice
from covey.kmeans.estimator import KMeans
from covey.kmeans.predict import predict_labels
from covey.runtime.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class KMeansMethod(ClusteringMethod):
    titles: ClassVar[Mapping[str, str]] = {"kmeans": "k-means"}
    aliases: ClassVar[Mapping[str, str]] = {"k-means": "kmeans"}

    @property
    @override
    def capitalized_title(self) -> str:
        """The title unchanged, since "k-means" is never capitalized."""
        return self.title

    @override
    def supports_metric(self, metric: str) -> bool:
        return metric in ("euclidean", "cosine")

    @override
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Return a `KMeans` task on the encoded rows, with clipped outliers marked."""
        return ClusteringTask(
            KMeans(metric=self.metric, random_state=seed),
            impute_for_metric(self.metric, preprocessed.values),
            preprocessed.weights,
            preprocessed.table.n_rows,
            sample_indices=preprocessed.sample_indices,
            outlier_indices=find_clipped_outliers(preprocessed),
            scaling=preprocessed.encoding.scaling,
        )

    @override
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        """Return the fit of `choice` at `k`, with a nearest-center predictor.

        If far features are imputed or outliers were excluded, reassign the rows and renumber.
        """
        check_k_is_feasible(k, choice)
        labels, estimator, X = (
            choice.labels_at(k),
            get_fitted_estimator(choice, k),
            cast(FloatArray, task.X),
        )
        predictor = self._build_predictor(estimator, task.scaling)
        centers = estimator.cluster_centers_
        imputed = impute_far_features(X, centers) if predictor.imputes_far_features else X

        def assign_rows(candidate: NearestCenterPredictor) -> IntArray:
            return predict_labels(ArrayDataset(imputed), candidate.centers, self.metric)

        # Imputed and excluded rows change the sizes by which the estimator numbered its clusters.
        if imputed is not X or task.fit_weights is not task.weights:
            predictor, labels = renumber_by_size(
                predictor, assign_rows(predictor), task.weights, k, assign_rows
            )
        transform = None if imputed is X else impute_far_features
        return ClusterFit(k, labels, estimator, predictor, task.weights, transform)

    @override
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Run k-means on all rows from the centers of `fit`, and number the clusters by size."""
        estimator = clone(fit.estimator).set_params(
            n_clusters=fit.k, init=fit.estimator.cluster_centers_, max_iter=MAX_REFIT_ITERATIONS
        )
        estimator.fit(full_table.to_dataset(self.metric))
        predictor = self._build_predictor(estimator, full_table.encoding.scaling)
        known_sizes = None if predictor.imputes_far_features else estimator.cluster_sizes_
        predictor = full_table.renumber_by_size(predictor, fit.k, known_sizes)
        return FullFit(predictor, predictor.centers)

    def _build_predictor(self, estimator: KMeans, scaling: str | None) -> NearestCenterPredictor:
        """Return a predictor of the centers of `estimator`.

        It imputes far features if `scaling` is balanced, the metric Euclidean and a center far.
        """
        centers = np.asarray(estimator.cluster_centers_, np.float64)
        imputes = scaling == "balanced" and self.metric == "euclidean" and has_far_center(centers)
        return NearestCenterPredictor(centers, self.metric, imputes_far_features=imputes)
