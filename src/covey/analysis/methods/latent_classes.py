"""Latent class analysis as a clustering method."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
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
from covey.analysis.methods.full_table import MAX_REFIT_ITERATIONS, FullTable
from covey.analysis.methods.numbering import renumber_by_size
from covey.analysis.model.predictors import LatentClassPredictor
from covey.analysis.preprocess import PreprocessedTable, to_kinds_option
from covey.k_selection.choice import Choice
from covey.mixture.estimator import LatentClasses
from covey.mixture.fit import refine_mixture
from covey.preprocessing.encoding import Encoding
from covey.preprocessing.mixed import encode_numeric_columns
from covey.table.schema import Schema
from covey.table.table import Table


@dataclass(frozen=True)
class LatentClassMethod(ClusteringMethod):
    titles: ClassVar[Mapping[str, str]] = {"latent-classes": "latent classes"}
    aliases: ClassVar[Mapping[str, str]] = {"latent": "latent-classes", "lca": "latent-classes"}
    criterion: ClassVar[str] = "bic"
    overlap_note: ClassVar[str] = (
        "The groups explain which answers go together, but some blend into each other."
    )

    shared_columns: tuple[str, ...] = ()  # categorical columns whose distribution all classes share

    @override
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Return a `LatentClasses` task on the table with its numeric columns encoded."""
        table, encoding = preprocessed.table, preprocessed.encoding
        kinds = to_kinds_option(encoding.schema)
        return ClusteringTask(
            LatentClasses(kinds=kinds, shared_columns=self.shared_columns, random_state=seed),
            encode_numeric_columns(table, encoding, preprocessed.values),
            preprocessed.weights,
            table.n_rows,
            sample_indices=preprocessed.sample_indices,
        )

    @override
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        """Return the fit of `choice` at `k`, with the classes renumbered by assigned weight."""
        check_k_is_feasible(k, choice)
        estimator = get_fitted_estimator(choice, k)
        # The estimator orders its classes by mixing proportion, not by the rows assigned to them.
        predictor, labels = renumber_by_size(
            LatentClassPredictor(estimator.model_),
            choice.labels_at(k),
            task.weights,
            k,
            lambda candidate: candidate.mixture.classify(task.X)[0],
        )
        return ClusterFit(k, labels, estimator, predictor, task.weights)

    @override
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Refine the mixture of `fit` on all rows, and number the classes by size."""
        mixture, encoding = fit.estimator.model_, full_table.encoding
        # A category may have one level in the sample and more in the table.
        columns = tuple(
            column
            for column in encoding.schema.columns
            if column.levels or column.name in mixture.schema.names
        )
        mixture_input = full_table.table.map_partitions(
            partial(_build_mixture_input, encoding), encoding.schema.names
        )
        refined = refine_mixture(mixture_input, Schema(columns), mixture, MAX_REFIT_ITERATIONS)
        return FullFit(full_table.renumber_by_size(LatentClassPredictor(refined.model), fit.k))


def _build_mixture_input(encoding: Encoding, table: Table) -> Table:
    """Return `table` with its numeric columns encoded, keeping its row offset and weights."""
    mixture_input = encode_numeric_columns(table, encoding, encoding.transform(table).values)
    return Table(mixture_input.get_named_columns(), table.start).with_weights(table.weights)
