"""Clusters of tight, far groups that are too small for k-means or the valley test to resolve."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey._text import format_count
from covey.dataset.array import ArrayDataset, Block
from covey.evaluation.adapters.candidates import CandidateFits
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.labels import compute_contingency_table
from covey.evaluation.metric_space import GowerSpace, NumericSpace
from covey.evaluation.stratified_sampling import StratifiedSampler
from covey.k_selection.choice import Choice
from covey.numerics.labels import NOISE
from covey.preprocessing.distant_clusters import (
    MIN_CLUSTER_ROWS,
    WinsorizedStats,
    find_distant_clusters,
    get_member_mask,
    has_long_tail,
    make_bin_edges,
)
from covey.preprocessing.histogram import compute_histogram
from covey.runtime.arrays import Array, FloatArray, IntArray, as_read_only
from covey.runtime.jit import kernel
from covey.table.column_stats import get_sample_indices
from covey.table.schema import Kind
from covey.table.table import Table

_MAX_CLUSTER_FRACTION = 0.1  # of the rows; the valley test finds larger clusters by itself
_MIN_NEW_FRACTION = 0.25  # of a group's rows that must lie outside all smaller groups
_MIN_RECALL, _MIN_PRECISION = 0.7, 0.25  # Outliers join the cluster of the nearest far group.
_RELIABLE_ROW_COUNT = 30  # The valleys around a cluster of this size are deep enough to count.
_MAX_SORTED_ROWS = 4000
_RESTART_ROWS = 20_000
_REMAINDER_MISMATCH_NOTE = (
    "The other rows fall into groups that differ in size or shape, and this method's clusters do "
    "not keep to them. Try another method."
)


class FarClusters(NamedTuple):
    row_indices: IntArray  # into the rows of the candidate fits
    labels: IntArray  # of those rows
    min_z: float  # the weakest group's evidence, as a Gaussian z
    incomplete_rows: IntArray  # those missing a column in which some group is far


class FarClusterSelection(NamedTuple):
    k: int
    reason: str
    min_z: float
    notes: list[str]  # empty unless the other clusters mismatch their selected partition
    alternative_ks: set[int]  # from a close call among the other rows


def find_far_clusters(candidates: CandidateFits) -> FarClusters:
    """Find the far groups of each numeric column, and merge those that hold the same rows."""
    row_sets, min_evidence, incomplete_rows = [], math.inf, np.empty(0, np.intp)
    if (values := _get_numeric_values(candidates)) is not None:
        for scale in _find_long_tailed_columns(values, candidates.weights):
            column = np.ascontiguousarray(values[:, int(scale.column)], np.float64)
            table = Table({scale.column: column}).with_weights(candidates.weights)
            edges = make_bin_edges(scale.center, scale.std)
            histogram = compute_histogram(column, candidates.weights, edges)
            for group in find_distant_clusters(table, [scale], [histogram])[0]:
                row_indices = np.flatnonzero(get_member_mask(group, table))
                if len(row_indices) <= _MAX_CLUSTER_FRACTION * histogram.n_rows:
                    row_sets.append(row_indices)
                    min_evidence = min(min_evidence, group.evidence)
                    incomplete_rows = np.union1d(incomplete_rows, np.flatnonzero(np.isnan(column)))

    clustered_rows, sizes = np.empty(0, np.intp), []
    for row_indices in sorted(row_sets, key=len):
        new_rows = np.setdiff1d(row_indices, clustered_rows)
        if len(new_rows) >= max(MIN_CLUSTER_ROWS, _MIN_NEW_FRACTION * len(row_indices)):
            clustered_rows = np.append(clustered_rows, new_rows)
            sizes.append(len(new_rows))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return FarClusters(clustered_rows, labels, math.sqrt(2 * min_evidence), incomplete_rows)


def _get_numeric_values(candidates: CandidateFits) -> Array | None:
    """Return the numeric columns, unless the metric ignores the distances along them."""
    space = candidates.space
    if isinstance(space, GowerSpace):
        names = [column.name for column in space.schema.columns if column.kind == Kind.NUMERIC]
        columns = [
            column_values.numbers[candidates.row_indices]
            for column_values in space.table.select_columns(names)
        ]
        return np.column_stack(columns).astype(np.float64) if columns else None
    if isinstance(space, NumericSpace) and space.metric == "euclidean":
        return space.values if isinstance(space.values, np.ndarray) else None
    return None


def _find_long_tailed_columns(values: Array, weights: FloatArray | None) -> list[WinsorizedStats]:
    """Return the center and spread of each column with a long tail or a density gap.

    Each result is named by its column index.
    """
    extremes = ArrayDataset(values).reduce(_compute_extremes, lambda a, b: np.fmax(a, b))
    row_indices = np.arange(len(values)) if weights is None else np.flatnonzero(weights)
    row_indices = row_indices[get_sample_indices(len(row_indices))]
    sample = np.sort(
        values[row_indices[:: -(-len(row_indices) // _MAX_SORTED_ROWS)]].T.astype(np.float64)
    )
    scales = []
    for index, (column_values, maximum, negated_minimum) in enumerate(
        zip(sample, *extremes, strict=True)
    ):
        sorted_values = column_values[: column_values.searchsorted(np.nan)]
        tail_size = int(_MAX_CLUSTER_FRACTION * len(sorted_values))
        if tail_size < MIN_CLUSTER_ROWS:
            continue
        # A Gaussian's central 80% spans 2.56 standard deviations.
        spread = float(sorted_values[-tail_size - 1] - sorted_values[tail_size]) / 2.56
        tails = (
            sorted_values[MIN_CLUSTER_ROWS - 1 : tail_size + 1],
            sorted_values[-tail_size - 1 : 1 - MIN_CLUSTER_ROWS],
        )
        has_density_gap = np.diff(tails).max() >= spread
        if spread > 0 and (
            has_density_gap or has_long_tail(sorted_values, None, -negated_minimum, maximum)
        ):
            scales.append(
                WinsorizedStats(str(index), float(sorted_values[len(sorted_values) // 2]), spread)
            )
    return scales


def _compute_extremes(block: Block) -> FloatArray:
    """Return (2, n_columns): each column's maximum and negated minimum, ignoring NaN."""
    extremes = np.full((2, block.values.shape[1]), -np.inf)
    _update_extremes(as_read_only(np.ascontiguousarray(block.values, np.float64)), *extremes)
    return extremes


@kernel
def _update_extremes(values: FloatArray, maxima: FloatArray, negated_minima: FloatArray) -> None:
    """Update `maxima` and `negated_minima` (n_columns,) in place. NumPy is several times slower."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = values[row, column]
            maxima[column] = value if value > maxima[column] else maxima[column]
            negated_minima[column] = (
                -value if -value > negated_minima[column] else negated_minima[column]
            )


def separate_far_clusters(
    candidates: CandidateFits,
    far_clusters: FarClusters,
    k: int,
    rerun_choose_k: Callable[..., Choice],
) -> tuple[CandidateFits, FarClusterSelection | None]:
    """Return the fits, and a k at which each far group is a cluster or None to keep `k`.

    `rerun_choose_k(sample_weight=...)` repeats the selection with other weights.
    """
    if not len(far_clusters.row_indices):
        return candidates, None
    far_labels = _label_all_rows(far_clusters, candidates)
    far_count = int(far_clusters.labels.max()) + 1
    is_separate = _has_separate_far_clusters(far_clusters, candidates, k)
    is_reliable = np.bincount(far_clusters.labels).min() >= _RELIABLE_ROW_COUNT
    new_k, min_z, notes = k, far_clusters.min_z, []
    close_ks: set[int] = set()
    can_restart = get_adapter(candidates.problem.estimator).traits.can_restart
    if not can_restart:
        candidate_ks = (n for n in candidates if k <= n <= k + far_count)
        new_k = next(
            (n for n in candidate_ks if _has_separate_far_clusters(far_clusters, candidates, n)), k
        )
    elif not (is_separate and is_reliable):
        weights = np.where(
            far_labels == NOISE, 1.0 if candidates.weights is None else candidates.weights, 0
        )
        remainder = rerun_choose_k(sample_weight=weights)
        remainder_k = remainder.k if remainder.natural else 1
        if remainder.is_close_call:
            close_ks = {count + far_count for count in (remainder_k, *remainder.alternative_ks)}
        if remainder_k + far_count in candidates and not (
            is_separate and remainder_k + far_count < k
        ):
            new_k = remainder_k + far_count
            candidates = _refit_with_far_clusters(
                candidates, far_labels, remainder.labels if remainder.natural else 0, remainder_k
            )
            if remainder.natural:
                min_z = min(
                    min_z, remainder.scores["valley"][remainder.ks.index(remainder_k)] or 0.0
                )
                notes = [] if remainder.is_natural(remainder_k) else [_REMAINDER_MISMATCH_NOTE]
        elif close_ks and k - far_count in remainder.ks:
            min_z = min(min_z, remainder.scores["valley"][remainder.ks.index(k - far_count)] or 0.0)

    if not _has_separate_far_clusters(far_clusters, candidates, new_k):
        return candidates, None
    if can_restart:
        candidates = candidates.replace_fit(new_k, replace(candidates[new_k], has_fixed_init=True))
    if is_separate and new_k == k and not close_ks and (is_reliable or k > far_count + 1):
        return candidates, None  # The valley test already selected this k, and its reason applies.
    reason = (
        f"The rows fall into {new_k} groups, including "
        f"{format_count(far_count, 'small, far one')} with "
        f"{format_count(len(far_clusters.row_indices), 'row')} too close together to be stray "
        "values."
    )
    return candidates, FarClusterSelection(new_k, reason, min_z, notes, close_ks)


def _label_all_rows(far_clusters: FarClusters, candidates: CandidateFits) -> IntArray:
    """Return the far cluster of each row of `candidates`, or NOISE if it is in none."""
    labels = np.full(len(candidates.row_indices), NOISE)
    labels[far_clusters.row_indices] = far_clusters.labels
    return labels


def _refit_with_far_clusters(
    candidates: CandidateFits,
    far_labels: IntArray,
    remainder_labels: IntArray | int,
    remainder_k: int,
) -> CandidateFits:
    """Refit from the means of the far groups and of the `remainder_k` other clusters."""
    labels = np.where(far_labels == NOISE, remainder_labels, remainder_k + far_labels)
    sample = StratifiedSampler(labels, candidates.weights).draw_sample(
        _RESTART_ROWS, np.random.default_rng(0)
    )
    k, adapter = int(labels.max()) + 1, get_adapter(candidates.problem.estimator)
    fit = adapter.restart_fit(candidates, k, sample.row_indices, labels[sample.row_indices])
    return candidates if fit is None else candidates.replace_fit(k, fit)


def _has_separate_far_clusters(
    far_clusters: FarClusters, candidates: CandidateFits, k: int
) -> bool:
    """Return whether the clusters at `k` match each far group by recall and precision."""
    is_included = (
        np.ones(len(candidates.row_indices), bool)
        if candidates.weights is None
        else candidates.weights > 0
    )
    is_included[far_clusters.incomplete_rows] = False  # Their group membership is unknown.
    is_included[far_clusters.row_indices] = True
    # The first row of `counts` is of the rows in no group.
    counts = compute_contingency_table(
        _label_all_rows(far_clusters, candidates), candidates[k].codes, is_included
    )
    far_counts = counts[1:, 1:]
    is_owner = np.arange(len(far_counts))[:, None] == far_counts.argmax(axis=0)
    is_owner &= far_counts >= _MIN_PRECISION * counts[:, 1:].sum(axis=0)
    return bool(((far_counts * is_owner).sum(axis=1) >= _MIN_RECALL * counts[1:].sum(axis=1)).all())
