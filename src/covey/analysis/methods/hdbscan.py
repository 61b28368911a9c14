"""HDBSCAN as a clustering method. It labels every row, so that a saved model can reproduce it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np

from covey._text import format_percent
from covey.analysis.cluster_stats import ClusterSizes
from covey.analysis.methods.base import (
    ClusterCountOptions,
    ClusterFit,
    ClusteringMethod,
    ClusteringTask,
    FullFit,
)
from covey.analysis.methods.full_table import FullTable
from covey.analysis.methods.hdbscan_choice import (
    apply_dense_regions,
    find_dense_regions,
    get_density_model,
    has_convex_clusters,
)
from covey.analysis.model.prototype_fit import fit_prototypes, fit_prototypes_and_relabel
from covey.analysis.preprocess import PreprocessedTable, to_kinds_option
from covey.analysis.selection import messages
from covey.evaluation.estimators import clone_with_k
from covey.hierarchy.density.estimator import HDBSCAN
from covey.k_selection.choice import Choice
from covey.numerics.labels import NOISE
from covey.preprocessing.mixed import encode_numeric_columns
from covey.runtime.arrays import FloatArray

_MIN_CLUSTER_FRACTION, _MIN_CLUSTER_ROWS = 0.02, 10
_EXTRA_K_COUNT = 3  # The figure shows how the evidence falls past the chosen k.
_MAX_CORE_ROWS, _ROWS_PER_CORE_ROW = 10, 20


@dataclass(frozen=True, eq=False, kw_only=True)
class _DensityTask(ClusteringTask):
    values: FloatArray  # the encoded rows, which X is too unless the metric is Gower's


@dataclass(frozen=True)
class HDBSCANMethod(ClusteringMethod):
    titles: ClassVar[Mapping[str, str]] = {"hdbscan": "HDBSCAN"}
    aliases: ClassVar[Mapping[str, str]] = {"density": "hdbscan"}
    refits_all_rows: ClassVar[bool] = False

    @property
    @override
    def plotted_criteria(self) -> tuple[str, ...]:
        return ("valley",)

    @property
    @override
    def silhouette_note(self) -> str:
        return messages.DENSITY_SHAPE_NOTE

    @override
    def supports_metric(self, metric: str) -> bool:
        return metric != "precomputed"

    @override
    def describe_input(self, preprocessed: PreprocessedTable) -> str:
        """State what happens to noise rows."""
        return " A row in a sparse region joins the dense group that it is best connected to."

    @override
    def check_count_options(self, count_options: ClusterCountOptions) -> None:
        """Raise ValueError if `height` is set."""
        if count_options.height is not None:
            raise ValueError("A height is for linkage methods, not for HDBSCAN. Specify k.")

    @override
    def adapt_to_sample(
        self, count_options: ClusterCountOptions, sample_fraction: float
    ) -> ClusterCountOptions:
        """Scale a specified `min_cluster_size` to the sample."""
        if count_options.min_cluster_size == 1:
            return count_options
        return replace(
            count_options, min_cluster_size=max(2, count_options.min_cluster_size * sample_fraction)
        )

    @override
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Return an `HDBSCAN` task, with sizes in proportion to the table's rows and weights."""
        table, encoding, weights = preprocessed.table, preprocessed.encoding, preprocessed.weights
        row_weights = np.ones(table.n_rows) if weights is None else weights[weights > 0]
        core_row_count = np.clip(len(row_weights) // _ROWS_PER_CORE_ROW, 2, _MAX_CORE_ROWS)
        min_size = count_options.min_cluster_size
        if min_size == 1:
            min_row_count = min(_MIN_CLUSTER_ROWS, len(row_weights) // 4)
            min_size = float(row_weights.mean()) * min_row_count
            if count_options.k is None:  # A requested k may need smaller clusters.
                min_size = max(min_size, _MIN_CLUSTER_FRACTION * float(row_weights.sum()))
        elif min_size > row_weights.sum():
            raise ValueError(
                f"The minimum cluster size is {min_size:g}, more than all the rows. Decrease it."
            )
        is_gower = self.metric == "gower"
        estimator = HDBSCAN(
            max(2, round(min_size)),
            min_samples=max(1, int(core_row_count * row_weights.mean())),
            metric=self.metric,
            kinds=to_kinds_option(encoding.schema) if is_gower else None,
        )
        values = preprocessed.values
        return _DensityTask(
            estimator,
            encode_numeric_columns(table, encoding, values) if is_gower else values,
            weights,
            table.n_rows,
            sample_indices=preprocessed.sample_indices,
            values=values,
        )

    @override
    def choose(self, task: ClusteringTask, count_options: ClusterCountOptions, seed: int) -> Choice:
        """Recommend the number of dense regions, or else suggest HDBSCAN's own number."""
        choice = super().choose(task, count_options, seed)
        model = get_density_model(choice)
        min_size = float(model.min_cluster_size)
        if count_options.min_cluster_size == 1:
            min_size = max(min_size, _MIN_CLUSTER_FRACTION * float(model._fit_weights.sum()))
        regions = find_dense_regions(choice, min_size, seed)
        if count_options.max_k is None and regions.region_count >= choice.ks[-1]:
            wider = replace(count_options, max_k=regions.region_count + _EXTRA_K_COUNT)
            choice = super().choose(task, wider, seed)
        if (
            regions.region_count > 1
            and 2 in choice.ks
            and (choice.k < regions.region_count or not has_convex_clusters(choice))
        ):
            choice = apply_dense_regions(choice, regions)
        elif not choice.natural and model.n_clusters_ in choice.ks:
            choice = replace(choice, useful_k=model.n_clusters_, notes=())
        elif choice.ks[-1] == model._get_max_cluster_count():
            choice = replace(choice, notes=())  # They would blame a lack of distinct rows.
        if (n_fitted := len(model.labels_)) < task.n_rows and not choice.notes:
            choice = replace(choice, notes=(messages.format_sample_note(n_fitted, task.n_rows),))
        return choice

    @override
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        """Return the cut of `choice` at `k`, with prototypes as its predictor."""
        assert isinstance(task, _DensityTask)
        model = get_density_model(choice)
        max_k, hint = model._get_max_cluster_count(), "Decrease k, or use another method."
        if count_options.min_cluster_size > 1:
            max_k = 1 + int(np.count_nonzero(model.tree_.heights > 1))
            hint = "Decrease k or the minimum cluster size."
        if count_options.k is None:
            k = min(k, max_k)
        elif k > max_k:
            raise ValueError(f"k is {k}, but HDBSCAN separates at most {max_k} here. {hint}")
        labels = choice.labels_at(k)
        if self.metric == "euclidean":
            predictor, labels = fit_prototypes_and_relabel(task.values, labels, task.weights)
        else:
            predictor = fit_prototypes(task.values, labels, task.weights, self.metric)
        return ClusterFit(
            k,
            labels,
            clone_with_k(task.estimator, k),
            predictor,
            task.weights,
            warnings=_format_noise_warnings(model, k),
        )

    @override
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Keep the sample's prototypes, and number the clusters by their size in all rows."""
        assert fit.predictor is not None
        return FullFit(full_table.renumber_by_size(fit.predictor, fit.k))


def _format_noise_warnings(model: HDBSCAN, k: int) -> tuple[str, ...]:
    """Return a note on the fitted rows that are less dense than the border of their cluster."""
    if not model.n_clusters_:
        return ("HDBSCAN found no separate dense groups: it would call every row noise.",)
    labels, (edges, lengths, core_distances) = model._cut_tree(k), model._spanning_tree
    edge_labels, border_lengths = labels[edges], np.full(k, np.inf)
    is_border = (edge_labels[:, 0] != edge_labels[:, 1]) & (edge_labels != NOISE).all(axis=1)
    np.minimum.at(border_lengths, edge_labels[is_border], lengths[is_border, None])
    is_noise = core_distances >= border_lengths[labels]
    if not (noise_fraction := np.average(is_noise, weights=model._fit_weights)):
        return ()
    return (
        f"HDBSCAN would leave {format_percent(noise_fraction)} of the fitted rows out of these "
        "groups, as noise. Here each is in the group that it is best connected to.",
    )
