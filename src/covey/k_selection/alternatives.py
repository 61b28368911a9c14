"""The values of k that the evidence supports almost as well as the chosen one."""

from collections.abc import Mapping

import numpy as np
from sklearn.base import clone

from covey.evaluation.adapters.candidates import CandidateFits
from covey.evaluation.adapters.registry import get_adapter
from covey.k_selection import criteria
from covey.k_selection.scores import CriterionScores
from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.bands import BandTest
from covey.k_selection.valley.decision import SelectionResult, apply_gap_test, select_k
from covey.k_selection.valley.embedding import draw_density_sample, get_density_sample_size
from covey.k_selection.valley.replicates import score_density_gaps
from covey.k_selection.valley.statistic import ValleyTest
from covey.numerics.labels import NOISE
from covey.runtime.arrays import IntArray

_RERUN_COUNT = 2


def select_k_with_alternatives(
    candidates: CandidateFits,
    valley_test: ValleyTest,
    point_rows: IntArray,
    fitted_ks: list[int],
    scores: CriterionScores,
    rng: np.random.Generator,
) -> tuple[SelectionResult, set[int]]:
    """Return the selection, and the other cluster counts that nearby thresholds or seeds give.

    `point_rows` holds the row of `candidates` for each point of `valley_test.sample`.
    """
    elbow_scores, best_silhouette_k = (
        criteria.compute_elbow_scores(scores.sse),
        scores.select_k_by_criterion(fitted_ks).get("silhouette"),
    )

    def select_from_candidates(
        candidates: CandidateFits, valley_test: ValleyTest, point_rows: IntArray
    ) -> tuple[SelectionResult, set[int]]:
        clusterings = {
            k: candidates[k].codes[point_rows]
            for k in fitted_ks
            if k > 1 and k in candidates and not candidates[k].is_overfitted
        }
        return _select_k_without_band_cuts(
            valley_test, clusterings, elbow_scores, best_silhouette_k
        )

    selection, supported_counts = select_from_candidates(candidates, valley_test, point_rows)
    n_clusters = selection.n_clusters
    # At the largest k, the answer is already only a lower bound.
    if 1 < n_clusters < fitted_ks[-1] and not has_sharp_elbow(elbow_scores, n_clusters):
        for _ in range(_RERUN_COUNT):
            if supported_counts == {n_clusters}:
                supported_counts |= select_from_candidates(*_rerun_with_new_seed(candidates, rng))[
                    1
                ]
    return selection, supported_counts - {n_clusters}


def has_sharp_elbow(elbow_scores: Mapping[int, float], k: int) -> bool:
    """Return whether the elbow score at `k` reaches `min_sharp_elbow_score`."""
    return elbow_scores.get(k, 0) >= THRESHOLDS.min_sharp_elbow_score


def _select_k_without_band_cuts(
    valley_test: ValleyTest,
    clusterings: Mapping[int, IntArray],
    elbow_scores: Mapping[int, float],
    best_silhouette_k: int | None,
) -> tuple[SelectionResult, set[int]]:
    """Run `_select_k_with_shifts`, again without the fits that cut a band if its result does."""
    band_test = BandTest(valley_test.sample)

    def score_band_cut(codes: IntArray, k: int) -> float | None:
        z = band_test.score_band_cut(codes, THRESHOLDS.min_band_fraction)
        if z is not None or k < THRESHOLDS.min_wide_band_k or k not in elbow_scores:
            return z
        if has_sharp_elbow(elbow_scores, k):
            return None
        return band_test.score_band_cut(
            codes, THRESHOLDS.min_wide_band_fraction, allows_any_shape=True
        )

    def cuts_band(selection: SelectionResult) -> bool:
        if (selected := selection.selected) is None:
            return False
        codes = np.append(selected.partition.merged_labels, NOISE)[clusterings[selected.k]]
        return score_band_cut(codes, selection.n_clusters) is not None

    selection, counts = _select_k_with_shifts(
        valley_test, clusterings, elbow_scores, best_silhouette_k
    )
    if not cuts_band(selection):
        return selection, counts
    band_z_by_k = {
        k: z for k, codes in clusterings.items() if (z := score_band_cut(codes, k)) is not None
    }
    remaining = {k: codes for k, codes in clusterings.items() if k not in band_z_by_k}
    selection, counts = _select_k_with_shifts(
        valley_test, remaining, elbow_scores, best_silhouette_k
    )
    if cuts_band(selection):
        selection, counts = selection._replace(selected=None, supported_ks=()), {1}
    min_z_by_k = selection.min_z_by_k | band_z_by_k
    return selection._replace(min_z_by_k=min_z_by_k, has_band_cut=True), counts


def _select_k_with_shifts(
    valley_test: ValleyTest,
    clusterings: Mapping[int, IntArray],
    elbow_scores: Mapping[int, float],
    best_silhouette_k: int | None,
) -> tuple[SelectionResult, set[int]]:
    """Return the selection, and the cluster counts at the default and shifted thresholds."""
    gap_partitions = {
        k: partition
        for k, codes in clusterings.items()
        if (partition := score_density_gaps(valley_test.sample, codes))
    }

    def select_with_shift(shift: float) -> SelectionResult:
        selection = select_k(valley_test, clusterings, elbow_scores, best_silhouette_k, shift)
        return apply_gap_test(selection, gap_partitions, shift)

    selection = select_with_shift(0.0)
    shifts = (
        THRESHOLDS.narrow_shifts
        if has_sharp_elbow(elbow_scores, selection.n_clusters)
        else THRESHOLDS.wide_shifts
    )
    return selection, {selection.n_clusters, *(select_with_shift(s).n_clusters for s in shifts)}


def _rerun_with_new_seed(
    candidates: CandidateFits, rng: np.random.Generator
) -> tuple[CandidateFits, ValleyTest, IntArray]:
    """Draw a new density sample, and refit from a new init unless the table exceeds its size."""
    problem, adapter = candidates.problem, get_adapter(candidates.problem.estimator)
    is_small = len(candidates.row_indices) <= get_density_sample_size(candidates.space)
    if adapter.traits.can_restart and is_small:
        estimator = clone(problem.estimator).set_params(random_state=rng)
        # Outliers keep their zero weight.
        space = adapter.create_space(estimator, problem.X, candidates.weights)
        problem = problem._replace(estimator=estimator, space=space)
        candidates = adapter.fit_candidates(problem, candidates.ks, None, rng)
    finest_codes = candidates.finest_codes
    sample, point_rows = draw_density_sample(
        candidates.space, candidates.row_indices, finest_codes, candidates.weights, rng
    )
    return candidates, ValleyTest(sample), point_rows
