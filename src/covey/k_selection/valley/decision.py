"""The decision rule: from the valley z-scores at every k to the number of clusters."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.partitions import PartitionScores, iter_merged_partitions
from covey.k_selection.valley.replicates import pool_gap_z_scores
from covey.k_selection.valley.statistic import ValleyTest
from covey.runtime.arrays import IntArray

_MERGE_K_RATIO = 0.5


class SelectedPartition(NamedTuple):
    k: int  # of the fit from which `partition` was merged
    partition: PartitionScores
    is_from_gap_test: bool = False  # whether `partition.z` comes from the gap test


class SelectionResult(NamedTuple):
    selected: SelectedPartition | None  # None if there are no clusters
    min_z_by_k: dict[int, float]  # for each k with at least two testable clusters
    supported_ks: tuple[int, ...]  # those whose clusters are all separated
    has_band_cut: bool = False  # whether a partition was rejected for cutting across a band

    @property
    def n_clusters(self) -> int:
        return self.selected.partition.n_clusters if self.selected else 1


def _has_cluster_structure(
    partition: PartitionScores, elbow_score: float, n_points: int, shift: float
) -> bool:
    """Return whether the pooled valley z-scores of `partition` show that clusters exist."""
    z = partition.z
    score = (
        z.min() + np.minimum(z, z.min() + THRESHOLDS.max_pooled_z_excess).mean()
    ) / 2 - THRESHOLDS.null_z
    # Small clusters cannot reach a high z, however large their separation.
    score += THRESHOLDS.separation_bonus * min(
        max(float(partition.separations.min()) - THRESHOLDS.wide_separation, 0),
        THRESHOLDS.max_excess_separation,
    )
    score += THRESHOLDS.structure_elbow_bonus * min(elbow_score, THRESHOLDS.max_elbow_score)
    # At high k, even noise has two separated clusters if the others are too small to test.
    score -= THRESHOLDS.untested_penalty * partition.untested_fraction
    # Separations and elbow scores are noisy in a small sample.
    threshold = THRESHOLDS.min_structure_score + THRESHOLDS.small_sample_penalty * max(
        np.log(THRESHOLDS.small_sample_size / n_points), 0
    )
    return bool(score * np.sqrt(len(z)) > threshold + THRESHOLDS.pooled_shift_factor * shift)


def _compute_elbow_bonus(k: int, elbow_scores: Mapping[int, float]) -> float:
    """Return `elbow_bonus` times the elbow score at `k`, clipped to [0, `max_elbow_score`]."""
    return THRESHOLDS.elbow_bonus * min(max(elbow_scores.get(k, 0), 0), THRESHOLDS.max_elbow_score)


def _compute_support(
    k: int, min_z: float, elbow_scores: Mapping[int, float], has_best_silhouette: bool
) -> float:
    """Return `min_z`, adjusted by the elbow and silhouette criteria at `k`."""
    elbow_score = max(elbow_scores.get(k, 0), 0)
    is_past_elbow = any(
        other_k < k and elbow_scores[other_k] > elbow_score + THRESHOLDS.sharper_elbow_margin
        for other_k in elbow_scores
    )
    bonus = (
        _compute_elbow_bonus(k, elbow_scores) + THRESHOLDS.silhouette_bonus * has_best_silhouette
    )
    return min_z + bonus - THRESHOLDS.past_elbow_penalty * is_past_elbow


def select_k(
    valley_test: ValleyTest,
    clusterings: Mapping[int, IntArray],
    elbow_scores: Mapping[int, float],
    best_silhouette_k: int | None,
    shift: float = 0.0,
) -> SelectionResult:
    """Select the partition with the most clusters that are all separated by valleys.

    `clusterings` holds the sample points' labels at each k. The elbow and the silhouette can decide
    a borderline valley but cannot replace one. `shift` raises every threshold, in standard errors.
    """
    merge_sequences = {
        k: iter_merged_partitions(valley_test, codes) for k, codes in clusterings.items()
    }
    unmerged = {
        k: partition
        for k, merge_sequence in merge_sequences.items()
        if (partition := next(merge_sequence, None))
    }
    min_z_by_k = {k: float(partition.z.min()) for k, partition in unmerged.items()}
    support = {
        k: _compute_support(k, z, elbow_scores, k == best_silhouette_k)
        for k, z in min_z_by_k.items()
    }
    supported_ks = tuple(k for k in unmerged if support[k] >= THRESHOLDS.min_valley_z + shift)

    def select_unmerged(ks: Iterable[int], *, prefer_more_clusters: bool) -> SelectedPartition:
        k = max(ks, key=lambda k: (prefer_more_clusters * unmerged[k].n_clusters, support[k]))
        return SelectedPartition(k, unmerged[k])

    n_points = len(valley_test.sample.points)
    has_clusters = any(
        _has_cluster_structure(unmerged[k], max(elbow_scores.get(k, 0), 0), n_points, shift)
        for k in unmerged
    )
    best = (
        select_unmerged(supported_ks, prefer_more_clusters=True)
        if has_clusters and supported_ks
        else None
    )
    unmerged_bonus = _compute_elbow_bonus(best.k, elbow_scores) if best else 0

    def is_significant(merged: PartitionScores) -> bool:
        """Require deeper valleys of a merged partition that overrides a sharper elbow."""
        forfeited_bonus = max(
            unmerged_bonus - _compute_elbow_bonus(merged.n_clusters, elbow_scores), 0
        )
        return bool(merged.z.min() >= THRESHOLDS.min_merged_z + forfeited_bonus + shift)

    # k-means may split a long or large cluster before it separates two small ones.
    for k in _iter_merge_ks(list(unmerged)):
        min_clusters = best.partition.n_clusters + 1 if best else 2
        merged = islice(merge_sequences[k], max(unmerged[k].n_clusters - min_clusters, 0))
        if partition := next(filter(is_significant, merged), None):
            best = SelectedPartition(k, partition)
    if best and (
        sufficient_ks := [
            k for k in supported_ks if unmerged[k].n_clusters >= best.partition.n_clusters
        ]
    ):
        best = select_unmerged(sufficient_ks, prefer_more_clusters=True)
    elif has_clusters and not best:
        best = select_unmerged(unmerged, prefer_more_clusters=False)
    return SelectionResult(best, min_z_by_k, supported_ks if best else ())


def apply_gap_test(
    selection: SelectionResult, gap_partitions: Mapping[int, PartitionScores], shift: float
) -> SelectionResult:
    """Prefer the gap test's partition if it has more clusters. `gap_partitions` ascends by k."""
    threshold = THRESHOLDS.min_gap_z + THRESHOLDS.pooled_shift_factor * shift
    passed = {
        k: partition
        for k, partition in gap_partitions.items()
        if pool_gap_z_scores(partition) >= threshold
    }
    if not passed:
        return selection
    selected = selection.selected
    best_k = max(passed, key=lambda k: passed[k].n_clusters)
    if passed[best_k].n_clusters > selection.n_clusters:
        selected = SelectedPartition(best_k, passed[best_k], is_from_gap_test=True)
    complete = {
        k: pool_gap_z_scores(partition)
        for k, partition in passed.items()
        if partition.n_clusters == k
    }
    min_z_by_k = {k: max(z, selection.min_z_by_k.get(k, z)) for k, z in complete.items()}
    supported_ks = tuple(sorted({*selection.supported_ks, *complete}))
    return SelectionResult(selected, selection.min_z_by_k | min_z_by_k, supported_ks)


def _iter_merge_ks(ks: list[int]) -> Iterator[int]:
    """Yield a geometric subset of `ks`, descending. Merging from every k would take cubic time."""
    max_k = np.inf
    for k in sorted(ks, reverse=True):
        if k <= max_k:
            yield k
            max_k = _MERGE_K_RATIO * k
