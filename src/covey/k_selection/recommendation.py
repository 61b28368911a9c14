"""The stages of `choose_k` that turn the evidence into a recommended k."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from covey.evaluation.adapters.candidates import CandidateFits
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.labels import compute_min_jaccard
from covey.k_selection import messages
from covey.k_selection.alternatives import select_k_with_alternatives
from covey.k_selection.choice import Choice
from covey.k_selection.far_clusters import FarClusters, separate_far_clusters
from covey.k_selection.latent_classes import select_class_count
from covey.k_selection.outliers import OutlierExclusion
from covey.k_selection.scores import CriterionScores, score_candidates
from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.decision import SelectedPartition
from covey.k_selection.valley.partitions import iter_merged_partitions
from covey.k_selection.valley.replicates import pool_gap_z_scores
from covey.numerics.labels import NOISE
from covey.runtime.arrays import IntArray


@dataclass(frozen=True, eq=False)
class Recommendation:
    """A k, with the fits and the evidence behind it."""

    candidates: CandidateFits
    scores: CriterionScores
    k: int  # 1 if there are no clusters
    reason: str
    close_ks: frozenset[int]  # supported almost as well; may include `k`
    supported_ks: tuple[int, ...]  # those whose clusters are all separated
    min_z_by_k: frozendict[int, float]
    notes: tuple[str, ...] = ()
    matches_partition: bool = True  # whether the fit at `k` has the clusters that were detected
    is_continuum: bool = False  # whether k is 1 because the clusters only slice a continuum
    useful_k: int | None = None  # the number of such slices, if the criterion gives one


def has_few_rows(exclusion: OutlierExclusion) -> bool:
    """Return whether there are too few distinct rows to rule out clusters."""
    n_points = len(exclusion.point_rows)
    # A constant table reduces to one sample point, whatever its row count.
    row_count = n_points if n_points > 1 else exclusion.candidates.space.n_rows
    return row_count < THRESHOLDS.min_conclusive_row_count


def recommend_k(
    exclusion: OutlierExclusion,
    fitted_ks: list[int],
    get_cluster_ids: Callable[[int], IntArray],
    rng: np.random.Generator,
) -> Recommendation:
    """Score the fits and select one of `fitted_ks`, by valleys or by likelihood.

    `get_cluster_ids(k)` returns the caller's label of each cluster at k, for use in notes.
    """
    candidates, _, valley_test, point_rows = exclusion
    scores = score_candidates(candidates, rng)
    selection, close_ks = select_k_with_alternatives(
        candidates, valley_test, point_rows, fitted_ks, scores, rng
    )
    no_clusters = Recommendation(
        candidates,
        scores,
        k=1,
        reason=messages.format_no_clusters_reason(fitted_ks, too_few_rows=has_few_rows(exclusion)),
        close_ks=frozenset(close_ks),
        supported_ks=selection.supported_ks,
        min_z_by_k=frozendict(selection.min_z_by_k),
    )
    if get_adapter(candidates.problem.estimator).traits.selects_by_likelihood:
        classes = select_class_count(candidates, scores, selection, fitted_ks)
        if classes.is_continuum:
            return replace(
                no_clusters,
                reason=classes.reason,
                close_ks=frozenset(),
                is_continuum=True,
                useful_k=classes.k,
            )
        return replace(
            no_clusters,
            k=classes.k,
            reason=classes.reason,
            notes=classes.notes,
            close_ks=classes.close_ks,
        )
    if (selected := selection.selected) is None:
        if selection.has_band_cut:
            return replace(no_clusters, reason=messages.BAND_REASON, is_continuum=True)
        return no_clusters

    k = selected.partition.n_clusters
    result = replace(no_clusters, k=k, reason=_format_partition_reason(selected, fitted_ks))
    if k not in fitted_ks:
        nearest_k = min((n for n in fitted_ks if n > 1), key=lambda n: (abs(n - k), -n))
        note = f"{k} was not among the values to try, and {nearest_k} is the nearest."
        return replace(result, k=nearest_k, notes=(note,), matches_partition=False)
    if k != selected.k:
        result = _restart_from_partition(result, selected, exclusion, rng)
    if not result.matches_partition:
        note = messages.format_mismatch_note(k, selected, get_cluster_ids(selected.k))
        return replace(result, notes=(note,))
    if selected.is_from_gap_test:
        return _replace_min_z(result, pool_gap_z_scores(selected.partition))
    return result


def apply_far_clusters(
    recommendation: Recommendation,
    far_clusters: FarClusters,
    rerun_choose_k: Callable[..., Choice],
    rng: np.random.Generator,
) -> Recommendation:
    """Return a recommendation in which each far group is a cluster, if the method finds one."""
    candidates, separation = separate_far_clusters(
        recommendation.candidates, far_clusters, recommendation.k, rerun_choose_k
    )
    if separation is None:
        return replace(recommendation, candidates=candidates)
    separated = replace(
        recommendation,
        candidates=candidates,
        scores=score_candidates(candidates, rng),
        k=separation.k,
        reason=separation.reason,
        close_ks=frozenset(separation.alternative_ks),
        notes=tuple(separation.notes),
        matches_partition=not separation.notes,
    )
    return _replace_min_z(separated, separation.min_z)


def _restart_from_partition(
    recommendation: Recommendation,
    selected: SelectedPartition,
    exclusion: OutlierExclusion,
    rng: np.random.Generator,
) -> Recommendation:
    """Refit at the recommended k from the merged clusters of `selected`, and test the match."""
    candidates, k, point_rows = recommendation.candidates, recommendation.k, exclusion.point_rows
    point_codes = candidates[selected.k].codes[point_rows]
    merged_labels = np.append(selected.partition.merged_labels, NOISE)[point_codes]
    rows, labels = point_rows[merged_labels != NOISE], merged_labels[merged_labels != NOISE]
    fit = get_adapter(candidates.problem.estimator).restart_fit(candidates, k, rows, labels)
    if fit is not None:
        candidates = candidates.replace_fit(k, fit)
        scores = score_candidates(candidates, rng)
        recommendation = replace(recommendation, candidates=candidates, scores=scores)
        partitions = iter_merged_partitions(exclusion.valley_test, fit.codes[point_rows])
        if partition := next(partitions, None):
            recommendation = _replace_min_z(recommendation, float(partition.z.min()))
    jaccard = compute_min_jaccard(candidates[k].codes[rows], labels)
    return replace(recommendation, matches_partition=jaccard >= THRESHOLDS.min_matching_jaccard)


def _replace_min_z(recommendation: Recommendation, min_z: float) -> Recommendation:
    """Return a copy with `min_z` as the weakest valley at the recommended k."""
    return replace(recommendation, min_z_by_k=recommendation.min_z_by_k | {recommendation.k: min_z})


def _format_partition_reason(selected: SelectedPartition, fitted_ks: list[int]) -> str:
    """Return the reason for `selected`: the gap test, merged clusters, or its valleys."""
    if selected.is_from_gap_test:
        return messages.format_gap_test_reason(selected)
    if selected.partition.n_clusters != selected.k:
        return messages.format_merged_reason(selected)
    return messages.format_valley_reason(selected.k, float(selected.partition.z.min()), fitted_ks)
