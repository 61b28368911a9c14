"""Sampling of the rows of a streamed table, on which its clusters are selected and profiled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from covey.analysis.column_selection import ColumnSettings
from covey.analysis.explore.settings import ExploreSettings
from covey.analysis.methods.registry import is_tree_requested
from covey.analysis.preprocess import (
    PreprocessedTable,
    PreprocessingPlan,
    plan_preprocessing,
    restore_text_columns,
)
from covey.analysis.streaming_inputs import StreamedInput
from covey.numerics.sampling import draw_row_uniforms
from covey.preprocessing.distant_clusters import DistantCluster, get_member_mask
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.partitioned import PartitionedTable
from covey.table.table import Table

_MAX_SAMPLE_ROWS, _MAX_TREE_SAMPLE_ROWS, _MIN_SAMPLE_ROWS = 100_000, 10_000, 2000
_MAX_SAMPLE_ELEMENTS = 2_000_000
# A uniform sample can miss the few rows with most of the weight, so this fraction is added by
# weight. It is too small to bias unweighted statistics, such as the drift histograms.
_WEIGHTED_SAMPLE_FRACTION = 0.05
# It can also miss a small, distant cluster, so this many rows of each are added.
_ROWS_PER_DISTANT_CLUSTER = 20


@dataclass(frozen=True, eq=False)
class SampledStream:
    source: StreamedInput
    table: PartitionedTable
    plan: PreprocessingPlan
    sample: PreprocessedTable
    sample_fraction: float  # of the table's total weight

    @property
    def is_complete(self) -> bool:
        """Whether the clustered columns have no missing value."""
        return not any(role.n_missing for role in self.plan.roles if role.used)


def sample_stream(
    source: StreamedInput, column_settings: ColumnSettings, settings: ExploreSettings
) -> SampledStream:
    """Fit the preprocessing to all rows of `source`, and apply it to a sample."""
    source, column_settings = restore_text_columns(source, column_settings)
    table = PartitionedTable(source.partitions.map(attrgetter("table")), source.table.columns)
    plan, table = plan_preprocessing(source, table, column_settings)
    settings.progress("Drawing a sample")
    return SampledStream(source, table, plan, *draw_sample(source, table, plan, settings))


def draw_sample(
    stream: StreamedInput,
    partitioned_table: PartitionedTable,
    plan: PreprocessingPlan,
    settings: ExploreSettings,
) -> tuple[PreprocessedTable, float]:
    """Return the sample, and the fraction of the table's total weight that its weights sum to."""
    size = _compute_sample_size(partitioned_table, plan, settings)
    row_indices = np.sort(
        np.random.default_rng(settings.seed).choice(partitioned_table.n_rows, size, False)
    )
    sample_fraction = size / partitioned_table.n_rows
    if sample_fraction < 1 and (distant_clusters := plan.encoding.distant_clusters):
        members = partitioned_table.reduce(
            partial(_find_first_members, distant_clusters), _merge_first_members
        )
        row_indices = np.union1d(row_indices, np.concatenate(members))
    if plan.weighting is None or sample_fraction == 1:
        return plan.apply(
            stream.take_rows(row_indices), sample_indices=row_indices
        ), sample_fraction
    weighted_indices = partitioned_table.reduce(
        partial(_sample_by_weight, sample_fraction, settings.seed), np.append
    )
    row_indices = np.union1d(row_indices, weighted_indices)
    sample = plan.apply(stream.take_rows(row_indices), sample_indices=row_indices)
    assert sample.weights is not None
    inclusion_probabilities = sample_fraction + (
        1 - sample_fraction
    ) * _compute_weighted_probabilities(sample.weights, sample_fraction)
    return replace(
        sample, weights=sample.weights * sample_fraction / inclusion_probabilities
    ), sample_fraction


def _find_first_members(distant_clusters: Sequence[DistantCluster], table: Table) -> list[IntArray]:
    """Return the full-table indices of each distant cluster's first few rows in `table`."""
    masks = (get_member_mask(distant_cluster, table) for distant_cluster in distant_clusters)
    return [table.start + np.flatnonzero(mask)[:_ROWS_PER_DISTANT_CLUSTER] for mask in masks]


def _merge_first_members(left: list[IntArray], right: list[IntArray]) -> list[IntArray]:
    """Merge two lists of row indices by cluster, keeping each cluster's lowest few."""
    return [np.union1d(a, b)[:_ROWS_PER_DISTANT_CLUSTER] for a, b in zip(left, right, strict=True)]


def _compute_sample_size(
    partitioned_table: PartitionedTable, plan: PreprocessingPlan, settings: ExploreSettings
) -> int:
    """Return the number of rows to sample, which is lower for a tree or a wide table."""
    max_rows = (
        _MAX_TREE_SAMPLE_ROWS
        if is_tree_requested(settings.method, settings.metric)
        else _MAX_SAMPLE_ROWS
    )
    column_count = max(len(partitioned_table.names), len(plan.encoding.features))
    return min(
        partitioned_table.n_rows,
        max_rows,
        max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS // column_count),
    )


def _compute_weighted_probabilities(weights: FloatArray, sample_fraction: float) -> FloatArray:
    """Return each row's probability of being added to the sample for its weight."""
    return np.minimum(_WEIGHTED_SAMPLE_FRACTION * sample_fraction * weights, 1)


def _sample_by_weight(sample_fraction: float, seed: int, table: Table) -> IntArray:
    """Draw each row of `table` with a probability by weight; return full-table indices."""
    assert table.weights is not None
    uniform_values = draw_row_uniforms([seed, 1], table.start, table.n_rows)
    return table.start + np.flatnonzero(
        uniform_values < _compute_weighted_probabilities(table.weights, sample_fraction)
    )
