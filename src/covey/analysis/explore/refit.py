"""The stage that refits a sample's clusters to all rows of a streamed table, and labels them."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from covey.analysis.cluster_stats import ClusterSizes, compute_target_means
from covey.analysis.compare import compute_adjusted_rand
from covey.analysis.explore.clustering import (
    ClusterAssignment,
    SelectedClustering,
    select_clustering,
)
from covey.analysis.explore.labeling import (
    LabeledTable,
    LabeledTree,
    RowLabels,
    build_output_rows,
    compare_with_prediction,
    resolve_predictor,
)
from covey.analysis.explore.outliers import (
    OutlierCandidates,
    count_clipped_values,
    find_outliers,
    summarize_clipped_columns,
)
from covey.analysis.explore.sampling import SampledStream
from covey.analysis.explore.settings import ExploreSettings
from covey.analysis.methods.base import FullFit
from covey.analysis.methods.full_table import FullTable
from covey.analysis.model.model import Model
from covey.analysis.model.predictors import (
    Predictor,
    impute_for_metric,
)
from covey.analysis.preprocess import (
    PreprocessedTable,
    PreprocessingPlan,
)
from covey.analysis.streaming_inputs import Batches
from covey.analysis.weighting import format_size
from covey.dataset.array import ArrayDataset
from covey.distance.metrics import ANGULAR_METRICS
from covey.evaluation.labels import compute_cluster_sizes
from covey.hierarchy.micro_clusters import MicroClusters
from covey.hierarchy.tree.tree import InfeasibleCutError
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.reading import ReadResult
from covey.table.table import Table

# Above this agreement with the sample's clusters, the final clusters inherit `is_natural`.
_MIN_ADJUSTED_RAND = 0.9


@dataclass(frozen=True, eq=False)
class _PartitionLabeler:
    """The state that a worker needs to label a partition."""

    plan: PreprocessingPlan
    predictor: Predictor
    micro_clusters: MicroClusters | None

    def __call__(self, table: Table, values: FloatArray) -> RowLabels:
        """Label `table` by the micro-clusters if there are any, or else by the predictor."""
        prediction = self.predictor.predict(table, self.plan.encoding, values)
        if (leaves := self.micro_clusters) is None:
            return RowLabels(*prediction, int(np.count_nonzero(prediction.labels != NOISE)))
        labels = leaves.label(ArrayDataset(impute_for_metric(leaves.metric, values)))
        return compare_with_prediction(labels, prediction)


class _Refit(NamedTuple):
    selected: SelectedClustering
    full_fit: FullFit
    labeler: _PartitionLabeler
    sample_labels: IntArray


class _PartitionStats(NamedTuple):
    sizes: ClusterSizes
    n_agreeing: int
    clipped_counts: Counter[str]
    outlier_candidates: OutlierCandidates

    def merge(self, other: Self) -> _PartitionStats:
        return _PartitionStats(*map(add, self, other, strict=True))


def refit_on_all_rows(
    stream: SampledStream,
    selected: SelectedClustering,
    overall_mean: FloatArray,
    settings: ExploreSettings,
) -> LabeledTable:
    """Refit `selected`, the clusters of the sample, and count the rows. Output rows are lazy."""
    selected, full_fit, labeler, labels = _refit_until_feasible(
        stream, selected, overall_mean, settings
    )
    sample, metric, partitions = stream.sample, selected.method.metric, stream.source.partitions
    means = full_fit.means  # These are preferred: the sample may have no row of a small cluster.
    if means is None or metric in ANGULAR_METRICS:
        dataset = ArrayDataset(sample.values, sample.weights, labels)
        means = compute_target_means(dataset, selected.fit.k, overall_mean)

    settings.progress("Counting")
    stats = partitions.map(
        partial(_compute_partition_stats, labeler, means), partitions.starts
    ).reduce(_PartitionStats._make, _PartitionStats.merge)
    is_natural = selected.assignment.is_natural and (
        compute_adjusted_rand(selected.task.take_task_rows(labels), selected.fit.labels, None)
        > _MIN_ADJUSTED_RAND
    )
    labeled_tree = None
    if (leaves := full_fit.micro_clusters) is not None:
        is_weighted = stream.plan.weighting is not None
        names = pl.Series([format_size(size, is_weighted) for size in leaves.sizes.tolist()])
        labeled_tree = LabeledTree(leaves.tree, leaves.labels, names)
    # The sample sets the typical distance, against which the candidates are ranked.
    pool = _add_outlier_candidates(stream, stats.outlier_candidates)
    agreement = float(stats.n_agreeing / stats.sizes.counts.sum())
    return LabeledTable(
        _annotate_sample(stream, stats.clipped_counts, leaves, selected.method.refits_all_rows),
        selected,
        ClusterAssignment(labels, stats.sizes, is_natural),
        resolve_predictor(full_fit.predictor, full_fit.means, metric, agreement),
        labeled_tree,
        find_outliers(pool, labeler(pool.table, pool.values).labels, means),
        summarize_clipped_columns(pool, stats.clipped_counts),
        lambda model: Batches(stream.source, partial(_label_partition, labeler, model)),
    )


def _refit_until_feasible(
    stream: SampledStream,
    selected: SelectedClustering,
    overall_mean: FloatArray,
    settings: ExploreSettings,
) -> _Refit:
    """Refit `selected`, and select again while a cluster is below the minimum size in all rows."""
    method, sample, requested = selected.method, stream.sample, settings.count_options
    full_table = FullTable(stream.table, stream.plan.encoding, overall_mean, stream.sample_fraction)
    can_reselect = (
        not requested.is_specified and stream.sample_fraction < 1 and requested.min_cluster_size > 1
    )
    while True:
        sizes = selected.assignment.sizes
        try:
            full_fit = method.refit(selected.fit, sizes, full_table, requested)
        except InfeasibleCutError:
            if not can_reselect or selected.fit.k == 1:
                raise
        else:
            predictor = resolve_predictor(full_fit.predictor, full_fit.means, method.metric)
            labeler = _PartitionLabeler(stream.plan, predictor, full_fit.micro_clusters)
            labels = labeler(sample.table, sample.values).labels
            if not (can_reselect and _has_dissolved_cluster(selected, labels)):
                return _Refit(selected, full_fit, labeler, labels)
        count_options = replace(requested, min_cluster_size=float(sizes.sizes.min()) + 1)
        task = method.create_task(sample, count_options, settings.seed)
        selected = select_clustering(method, task, count_options, settings.seed)


def _has_dissolved_cluster(selected: SelectedClustering, final_labels: IntArray) -> bool:
    """Return whether the sample has several clusters and one is mostly noise in `final_labels`."""
    task, fit = selected.task, selected.fit
    is_noise = task.take_task_rows(final_labels) == NOISE
    noise_sizes = compute_cluster_sizes(np.where(is_noise, fit.labels, NOISE), task.weights, fit.k)
    return fit.k > 1 and bool((2 * noise_sizes > selected.assignment.sizes.sizes).any())


def _compute_partition_stats(
    labeler: _PartitionLabeler, means: FloatArray, source: ReadResult, start: int
) -> _PartitionStats:
    """Label the partition at row `start`, and return its counts and outlier candidates."""
    plan, table = labeler.plan, labeler.plan.recode(source, start)
    values, _, clipped = plan.encoding.transform(table)
    labels, _, n_agreeing = labeler(table, values)
    return _PartitionStats(
        ClusterSizes.from_labels(labels, plan.compute_weights(table), len(means)),
        n_agreeing,
        count_clipped_values(clipped),
        OutlierCandidates.from_partition(
            source.table, table, plan.encoding, values, clipped, labels, means
        ),
    )


def _add_outlier_candidates(
    stream: SampledStream, candidates: OutlierCandidates
) -> PreprocessedTable:
    """Return the union of the sample and `candidates`, in the table's order."""
    sample = stream.sample
    assert sample.sample_indices is not None
    row_indices, first_indices = np.unique(
        np.append(sample.sample_indices, candidates.row_indices), return_index=True
    )
    table = pl.concat([sample.source.table, candidates.table], how="vertical_relaxed")
    source = replace(sample.source, table=table[first_indices])
    return stream.plan.apply(source, sample_indices=row_indices)


def _annotate_sample(
    stream: SampledStream,
    clipped_counts: Counter[str],
    micro_clusters: MicroClusters | None,
    is_refitted: bool,
) -> PreprocessedTable:
    """Return the sample as the report describes it: with the clipping of all rows, and a note."""
    sample = stream.sample
    return replace(
        sample,
        clipped=dict.fromkeys(clipped_counts, np.arange(0)) | sample.clipped,
        decisions=stream.plan.list_decisions(clipped_counts.total()),
        sampling_note=_format_sampling_note(
            sample.table.n_rows,
            stream.table.n_rows,
            micro_clusters,
            stream.is_complete,
            is_refitted,
        ),
    )


def _label_partition(
    labeler: _PartitionLabeler, model: Model, source: ReadResult, start: int
) -> pl.DataFrame:
    """Return the partition at row `start` with the result columns appended."""
    table = labeler.plan.recode(source, start)
    values = model.encoding.transform(table).values
    labels, confidence, _ = labeler(table, values)
    return build_output_rows(source.table, values, labels, confidence, model, start)


def _format_sampling_note(
    n_sampled: int,
    n_rows: int,
    micro_clusters: MicroClusters | None,
    has_exact_components: bool,
    is_refitted: bool,
) -> str | None:
    """Return the note on which results come from a sample or micro-clusters, or None."""
    sentences = []
    if micro_clusters is not None:
        sentences.append(
            f"The tree is that of {len(micro_clusters.labels):,} micro-clusters, which stand for "
            "the rows."
        )
    if n_sampled < n_rows:
        sampled_results = (
            "profiles and figures" if has_exact_components else "components, profiles and figures"
        )
        fitted = "fitted and" if is_refitted else "fitted on a sample, and"
        sentences.append(
            f"The groups were {fitted} counted on all {n_rows:,} rows. Their number and "
            f"stability, and the {sampled_results}, come from a random sample of {n_sampled:,}."
        )
    return " ".join(sentences) or None
