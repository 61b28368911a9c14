"""k-medoids as a clustering method."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar, override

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
from covey.analysis.methods.full_table import FullTable
from covey.analysis.methods.hierarchical import HierarchicalMethod
from covey.analysis.methods.numbering import renumber_by_size
from covey.analysis.model.medoid_predictor import (
    NearestMedoidPredictor,
    encode_rows,
)
from covey.analysis.preprocess import PreprocessedTable
from covey.k_selection.choice import Choice
from covey.kmedoids.estimator import KMedoids
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import Schema

# `explore` fits three values of k, each in time quadratic in this number.
_MAX_SAMPLES = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class _MedoidTask(ClusteringTask):
    rows: FloatArray  # the rows of `X`, as the predictor encodes them
    schema: Schema


@dataclass(frozen=True)
class KMedoidsMethod(ClusteringMethod):
    titles: ClassVar[Mapping[str, str]] = {"kmedoids": "k-medoids"}
    refits_all_rows: ClassVar[bool] = False
    aliases: ClassVar[Mapping[str, str]] = {"k-medoids": "kmedoids", "pam": "kmedoids"}

    @property
    @override
    def capitalized_title(self) -> str:
        """The title unchanged, since "k-medoids" is never capitalized."""
        return self.title

    @override
    def supports_metric(self, metric: str) -> bool:
        return True

    @override
    def describe_input(self, preprocessed: PreprocessedTable) -> str:
        """State that the model contains rows of the table, and whether they come from a sample."""
        text = " Each group is centred on one real row"
        if preprocessed.table.n_rows > _MAX_SAMPLES:
            text += f", chosen on a sample of up to {_MAX_SAMPLES:,} rows"
        elif preprocessed.sample_indices is not None:
            text += f", chosen on {preprocessed.table.n_rows:,} rows"
        return f"{text}. model.json holds those rows' values in the clustered columns."

    @override
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Return a `KMedoids` task on the input that a linkage takes for this metric."""
        task = HierarchicalMethod("average", self.metric).create_task(
            preprocessed, count_options, seed
        )
        encoding = preprocessed.encoding
        estimator = KMedoids(
            metric=self.metric,
            kinds=task.estimator.kinds,
            max_samples=_MAX_SAMPLES,
            random_state=seed,
        )
        rows = encode_rows(self.metric, preprocessed.table, encoding, preprocessed.values)
        task_fields = {field.name: getattr(task, field.name) for field in fields(task)}
        return _MedoidTask(
            **task_fields | {"estimator": estimator},
            rows=rows if task.row_indices is None else rows[task.row_indices],
            schema=encoding.schema,
        )

    @override
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        """Return the medoids of `choice` at `k`, and the labels that their predictor gives."""
        assert isinstance(task, _MedoidTask)
        check_k_is_feasible(k, choice)
        estimator = get_fitted_estimator(choice, k)
        predictor = NearestMedoidPredictor.from_rows(
            task.rows, estimator._medoids, estimator.medoid_indices_, task.schema
        )

        # `choose_k` sums the columns in another order, which can break a tie differently.
        def assign_rows(candidate: NearestMedoidPredictor) -> IntArray:
            return candidate.assign_rows(task.rows).labels

        predictor, labels = renumber_by_size(
            predictor, assign_rows(predictor), task.weights, k, assign_rows
        )
        return ClusterFit(k, labels, estimator, predictor, task.fit_weights)

    @override
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Keep the medoids of the sample, and number them by their sizes in all rows."""
        assert fit.predictor is not None
        return FullFit(full_table.renumber_by_size(fit.predictor, fit.k))
