"""The pipeline of `explore`: clusters, components and a tree, in memory or streamed."""

from dataclasses import dataclass, replace

import polars as pl

from covey.analysis.column_selection import ColumnSettings
from covey.analysis.compare import Comparison, compare
from covey.analysis.explore.clustering import (
    ClusteringResult,
    evaluate_clustering,
    select_clustering,
)
from covey.analysis.explore.labeling import LabeledTable, LabeledTree, label_in_memory
from covey.analysis.explore.method_selection import select_method
from covey.analysis.explore.outliers import ClippedColumn, OutlierRow
from covey.analysis.explore.refit import refit_on_all_rows
from covey.analysis.explore.sampling import SampledStream, sample_stream
from covey.analysis.explore.settings import ExploreSettings
from covey.analysis.methods.base import ClusteringMethod
from covey.analysis.methods.registry import WARD, is_selection_requested, resolve_method
from covey.analysis.model.column_matching import InputLayout
from covey.analysis.model.drift import DriftHistogram
from covey.analysis.model.model import Model
from covey.analysis.pca.pipeline import create_pca, fit_pca, impute_missing_values
from covey.analysis.preprocess import (
    PreprocessedTable,
    preprocess_table,
    take_columns,
    to_kinds_option,
)
from covey.analysis.streaming_inputs import Batches, StreamedInput
from covey.analysis.summary.traits import get_fallback_cluster_name
from covey.dataset.array import ArrayDataset
from covey.decomposition.pca.estimator import PCA
from covey.decomposition.pca.model import compute_scores
from covey.hierarchy.linkage import linkage
from covey.hierarchy.tree.tree import Tree
from covey.k_selection.search import sample_assigned_rows
from covey.profiling.profile import Profile, profile
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.table.column_selection import Reason
from covey.table.reading import ReadResult
from covey.table.schema import Kind, Schema

_MAX_TREE_ROWS = 3000


@dataclass(frozen=True, eq=False)
class ExploreResult:
    preprocessed: PreprocessedTable
    clustering: ClusteringResult
    profile: Profile
    pca: PCA
    scores: FloatArray  # (n_rows, 1 or 2)
    tree_method: ClusteringMethod
    tree: Tree
    leaf_labels: IntArray
    leaf_names: pl.Series
    outliers: list[OutlierRow]
    clipped: list[ClippedColumn]
    comparison: Comparison | None
    model: Model


@limit_blas_threads()
def explore_table(
    source: ReadResult, column_settings: ColumnSettings, settings: ExploreSettings
) -> tuple[ExploreResult, pl.DataFrame | Batches]:
    """Return the result of the analysis, and the input rows with the result columns appended.

    For a streamed `source`, the clusters are selected on a sample and refitted to all rows.
    """
    stream = (
        sample_stream(source, column_settings, settings)
        if isinstance(source, StreamedInput)
        else None
    )
    preprocessed = preprocess_table(source, column_settings) if stream is None else stream.sample
    method = resolve_method(settings.method, settings.metric, preprocessed)
    count_options, seed, progress = settings.count_options, settings.seed, settings.progress
    if stream is not None:
        count_options = method.adapt_to_sample(count_options, stream.sample_fraction)
    task = method.create_task(preprocessed, count_options, seed)
    progress("Clustering" if stream is None else "Clustering the sample")
    selected, selection = select_clustering(method, task, count_options, seed), None
    if is_selection_requested(settings.method, settings.metric):
        progress("Weighing other methods")
        preprocessed, selected, selection = select_method(preprocessed, selected, settings)
        stream = stream and replace(stream, plan=preprocessed.plan, sample=preprocessed)

    if stream is None:
        pca = fit_pca(preprocessed.values, preprocessed.weights, seed)
        labeled = label_in_memory(preprocessed, selected, pca.mean_)
    else:
        progress("Fitting all the rows")
        pca = _fit_stream_pca(stream, seed)
        labeled = refit_on_all_rows(stream, selected, pca.mean_, settings)
    progress("Resampling")
    clustering = evaluate_clustering(labeled.selected, labeled.assignment, seed, selection)
    progress("Describing the clusters")
    result = _describe_clusters(labeled, clustering, pca, settings)
    return result, labeled.build_rows(result.model)


def _fit_stream_pca(stream: SampledStream, seed: int) -> PCA:
    """Fit PCA to all rows of `stream`, or to its sample if a clustered value is missing."""
    sample = stream.sample
    # With missing values, every EM iteration would be a pass over the table.
    dataset = (
        sample.encoding.to_dataset(stream.table)
        if stream.is_complete
        else ArrayDataset(sample.values, sample.weights)
    )
    return create_pca(sample.values, sample.weights, seed).fit(dataset)


def _describe_clusters(
    labeled: LabeledTable, clustering: ClusteringResult, pca: PCA, settings: ExploreSettings
) -> ExploreResult:
    """Build the profile, the model, the 2-D scores, a tree and the optional comparison."""
    preprocessed = labeled.preprocessed
    cluster_profile = profile_clusters(preprocessed, clustering.labels)
    model = _build_model(labeled, clustering, cluster_profile, pca)
    settings.progress("Building the tree")
    return ExploreResult(
        preprocessed,
        clustering,
        cluster_profile,
        pca,
        compute_scores(model.projection, ArrayDataset(preprocessed.values)),
        WARD if labeled.labeled_tree is None else clustering.method,
        *(
            labeled.labeled_tree
            or _build_sample_tree(preprocessed, clustering.labels, pca, settings.seed)
        ),
        labeled.outliers,
        labeled.clipped,
        _compare_methods(preprocessed, clustering.k, settings) if settings.should_compare else None,
        model,
    )


def _build_model(
    labeled: LabeledTable, clustering: ClusteringResult, cluster_profile: Profile, pca: PCA
) -> Model:
    """Assemble the `Model`, with the first two components and each column's drift histogram."""
    preprocessed, projection = labeled.preprocessed, pca.projection_
    schema = preprocessed.encoding.schema
    return Model(
        clustering.method.name,
        tuple(
            cluster_profile.names.get(cluster, get_fallback_cluster_name(size))
            for cluster, size in enumerate(clustering.counts)
        ),
        tuple((clustering.sizes / clustering.sizes.sum()).tolist()),
        InputLayout.from_source(
            preprocessed.source, schema, preprocessed.weight, preprocessed.recoding
        ),
        preprocessed.encoding,
        labeled.predictor,
        replace(
            projection, components=projection.components[:2], variances=projection.variances[:2]
        ),
        {
            column.name: DriftHistogram.from_values(column_values, len(column.levels))
            for column, column_values in zip(
                schema.columns, schema.encode_columns(preprocessed.table)[0], strict=True
            )
        },
    )


def _build_sample_tree(
    preprocessed: PreprocessedTable, labels: IntArray, pca: PCA, seed: int
) -> LabeledTree:
    """Build a Ward tree of a row sample, for the report of a non-hierarchical method."""
    row_indices = sample_assigned_rows(labels, preprocessed.weights, _MAX_TREE_ROWS, seed)
    weights = None if preprocessed.weights is None else preprocessed.weights[row_indices]
    imputed_values = impute_missing_values(pca, preprocessed.values[row_indices])
    tree = Tree(linkage(imputed_values, WARD.name, sample_weight=weights), weights)
    return LabeledTree(tree, labels[row_indices], preprocessed.all_row_names[row_indices])


def _compare_methods(
    preprocessed: PreprocessedTable, k: int, settings: ExploreSettings
) -> Comparison:
    """Run `compare` on the clustered columns, with at least two clusters."""
    settings.progress("Comparing methods")
    return compare(
        take_columns(preprocessed.table, preprocessed.used_columns),
        max(k, 2),
        sample_weight=preprocessed.weights,
        kinds=to_kinds_option(preprocessed.encoding.schema),
        scaling=preprocessed.encoding.scaling,
        random_state=settings.seed,
    )


def profile_clusters(preprocessed: PreprocessedTable, labels: IntArray) -> Profile:
    """Profile the clusters of `labels`, with the weights and column kinds of `preprocessed`."""
    roles = [role for role in preprocessed.roles if role.used or role.reason == Reason.PROFILED]
    kinds = to_kinds_option(Schema(tuple(role.column_schema for role in roles)))
    if preprocessed.known_classes is not None:
        kinds[str(preprocessed.label)] = Kind.NOMINAL
    weights = preprocessed.weights
    return profile(
        preprocessed.table,
        labels,
        sample_weight=weights,
        used=preprocessed.used_columns,
        kinds=kinds,
    )
