"""A Gaussian mixture as a clustering method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, cast, override

from covey.analysis.cluster_stats import ClusterSizes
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
from covey.analysis.model.gaussian_predictor import GaussianMixturePredictor
from covey.analysis.preprocess import PreprocessedTable
from covey.k_selection.choice import Choice
from covey.mixture.gaussian.estimator import GaussianMixture
from covey.mixture.gaussian.fit import refine_gaussian_mixture
from covey.mixture.gaussian.matrices import CovarianceType
from covey.runtime.arrays import FloatArray, IntArray

_SHAPE_DESCRIPTIONS: Mapping[CovarianceType, str] = {
    "full": "Each group has its own shape and orientation.",
    "tied": "The groups share one shape and orientation.",
    "diag": "Each group has its own spread in each column.",
    "spherical": "The groups are round, each with its own spread.",
}


@dataclass(frozen=True)
class GaussianMixtureMethod(ClusteringMethod):
    titles: ClassVar[Mapping[str, str]] = {"gaussian-mixture": "Gaussian mixture"}
    aliases: ClassVar[Mapping[str, str]] = {
        "gmm": "gaussian-mixture",
        "gaussian": "gaussian-mixture",
    }
    criterion: ClassVar[str] = "bic"

    covariance_type: CovarianceType = "full"

    @override
    def describe_input(self, preprocessed: PreprocessedTable) -> str:
        return f" {_SHAPE_DESCRIPTIONS[self.covariance_type]}"

    def create_estimator(self, seed: int) -> GaussianMixture:
        """Return an unfitted estimator of the encoded rows."""
        # Without a variance floor, each level of a category or rating attracts its own component.
        return GaussianMixture(
            covariance_type=self.covariance_type, reg_covar="resolution", random_state=seed
        )

    @override
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Return a `GaussianMixture` task on the encoded rows."""
        return ClusteringTask(
            self.create_estimator(seed),
            preprocessed.values,
            preprocessed.weights,
            preprocessed.table.n_rows,
            sample_indices=preprocessed.sample_indices,
        )

    @override
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        """Return the fit of `choice` at `k`, with the components numbered by assigned weight.

        If a component gets no row, raise ValueError for a requested `k`, and otherwise decrease it.
        """

        def assign_rows(candidate: GaussianMixturePredictor) -> IntArray:
            return candidate.mixture.classify(cast(FloatArray, task.X))[0]

        check_k_is_feasible(k, choice)
        estimator = get_fitted_estimator(choice, k)
        predictor = GaussianMixturePredictor(estimator._fit_result.model)
        predictor, labels = renumber_by_size(
            predictor, assign_rows(predictor), task.weights, k, assign_rows
        )
        if (n_used := int(labels.max()) + 1) == k:
            return ClusterFit(k, labels, estimator, predictor, task.weights)
        if count_options.k:
            raise ValueError(
                f"k is {k}, but the Gaussian mixture assigns rows to only {n_used} of its "
                "components. Decrease k, or use the method kmeans or latent-classes."
            )
        return self.extract_fit(task, choice, n_used, count_options)

    @override
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Run EM on all rows from the mixture of `fit`, and number the clusters by size."""
        sample_fit, dataset = fit.estimator._fit_result, full_table.to_dataset(self.metric)
        mixture = refine_gaussian_mixture(
            dataset, sample_fit.model, sample_fit.limits, MAX_REFIT_ITERATIONS
        )
        return FullFit(full_table.renumber_by_size(GaussianMixturePredictor(mixture), fit.k))
