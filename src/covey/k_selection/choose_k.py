"""`choose_k`: test for cluster structure and select the number of clusters."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from covey.dataset.parameter_validation import check_count, get_rng
from covey.evaluation.adapters.candidates import CandidateFits, ClusteringProblem
from covey.evaluation.estimators import clone_with_k
from covey.evaluation.metric_space import EstimatorInput
from covey.hierarchy.estimators import AgglomerativeClustering
from covey.hierarchy.tree.tree import Tree
from covey.k_selection import messages
from covey.k_selection.candidate_fits import fit_candidates
from covey.k_selection.canonical import canonicalize_problem, make_problem
from covey.k_selection.choice import Choice
from covey.k_selection.fallback import select_fallback_k
from covey.k_selection.far_clusters import find_far_clusters
from covey.k_selection.outliers import exclude_outliers
from covey.k_selection.recommendation import (
    Recommendation,
    apply_far_clusters,
    has_few_rows,
    recommend_k,
)
from covey.k_selection.restore_order import RestoredCandidates
from covey.k_selection.scores import add_gap_statistic
from covey.k_selection.valley.embedding import get_density_sample_size
from covey.kmeans.estimator import KMeans
from covey.runtime.blas import limit_blas_threads
from covey.runtime.error_context import map_row_numbers

__all__ = ["Choice", "choose_k"]


@limit_blas_threads()
def choose_k(
    X: EstimatorInput,
    ks: Iterable[int] = range(1, 11),
    *,
    estimator: BaseEstimator | None = None,
    sample_weight: ArrayLike | None = None,
    tree: Tree | ArrayLike | None = None,
    gap: bool = False,
    random_state: Any = 0,
) -> Choice:
    """Recommend a number of clusters, or 1 if the rows do not fall into any.

    It tests for valleys in the density between neighboring clusters, and also tabulates the
    classical criteria. The result does not depend on the order of X's rows and columns.

    Parameters
    ----------
    X : array or dataframe
        Any input that the estimator accepts. It is not rescaled.
    ks : iterable of int
        The values of k to try. The range should extend well past the expected k.
    estimator : clustering estimator, default=KMeans()
        `KMeans`, `AgglomerativeClustering`, `DivisiveClustering`, `LatentClasses`, or any other
        with `n_clusters`. It is copied, and never changed.
    sample_weight : array of shape (n_rows,), optional
        Frequencies.
    tree : Tree or linkage matrix, optional
        The tree that the estimator builds on X, if you have it already. Ward's is assumed if there
        is no estimator.
    gap : bool
        Add the gap statistic, which refits every k on each of 20 reference tables.
    random_state : int, generator or None
        Seeds all sampling, and k-means if no estimator is given.
    """
    requested_ks = _validate_ks(ks)
    if estimator is None:
        estimator = KMeans(random_state=random_state) if tree is None else AgglomerativeClustering()
    clone_with_k(estimator, 1)
    original = make_problem(estimator, X, sample_weight)

    def solve_problem(problem: ClusteringProblem) -> Choice:
        rng = get_rng(random_state)
        candidates = fit_candidates(original, problem, sorted({1, *requested_ks}), tree, rng)
        with map_row_numbers(problem.order.rows):
            return _evaluate_candidates(
                original, problem, candidates, requested_ks, gap, rng, random_state
            )

    try:
        canonical = canonicalize_problem(original)
    except MemoryError:
        choice = solve_problem(original)
        return replace(choice, notes=(*choice.notes, messages.UNSORTED_NOTE))
    try:
        return solve_problem(canonical)
    except ValueError as error:
        reordered_error = error
    solve_problem(original)  # Raises the same error with the caller's column indices and names.
    raise reordered_error


def _evaluate_candidates(
    original: ClusteringProblem,
    canonical: ClusteringProblem,
    candidates: CandidateFits,
    requested_ks: list[int],
    gap: bool,
    rng: np.random.Generator,
    random_state: Any,
) -> Choice:
    """Build the `Choice` from `candidates`: exclude outliers, select k, and collect notes.

    Far clusters may change k. With no clusters, a fallback k is selected. `gap` adds its statistic.
    """
    if not candidates:
        raise ValueError("No row of X can be clustered: all values are missing.")
    if requested_ks[0] not in candidates:
        raise ValueError(
            f"ks starts at {requested_ks[0]}, but X has too few distinct rows for so many "
            "clusters. Include a smaller k in ks."
        )

    far_clusters = find_far_clusters(candidates)
    exclusion = exclude_outliers(candidates, far_clusters.row_indices, rng)
    fitted_ks = [k for k in requested_ks if k in exclusion.candidates]
    get_cluster_ids = RestoredCandidates(original, canonical, exclusion.candidates).get_cluster_ids
    recommendation = recommend_k(exclusion, fitted_ks, get_cluster_ids, rng)
    estimator = candidates.problem.estimator
    rerun_choose_k = partial(
        choose_k, canonical.X, requested_ks, estimator=estimator, random_state=random_state
    )
    recommendation = apply_far_clusters(recommendation, far_clusters, rerun_choose_k, rng)

    candidates, scores, k = recommendation.candidates, recommendation.scores, recommendation.k
    alternative_ks = tuple(sorted(recommendation.close_ks - {k}))
    notes = [messages.format_close_call_note(k, alternative_ks)] if alternative_ks else []
    notes += messages.format_range_notes(requested_ks, fitted_ks)
    notes += messages.format_outlier_notes(exclusion.outliers, candidates)
    notes += recommendation.notes
    natural, useful_k = k > 1, None
    if not natural:
        if (useful_k := recommendation.useful_k) is None:
            useful_k, fallback_notes = select_fallback_k(candidates, fitted_ks, rng)
            notes += fallback_notes
        k = 1 if fitted_ks[0] == 1 else useful_k or fitted_ks[0]
    if gap:
        scores = add_gap_statistic(scores, candidates, estimator, rng)
    k_by_criterion = scores.select_k_by_criterion(fitted_ks)
    notes += messages.format_criteria_notes(k, natural, k_by_criterion, fitted_ks, requested_ks)
    n_points = min(get_density_sample_size(candidates.space), len(candidates.row_indices))
    notes += messages.format_sampling_notes(candidates, scores, n_points)
    return Choice(
        k=k,
        natural=natural,
        reason=recommendation.reason,
        notes=tuple(notes),
        useful_k=useful_k,
        scores=scores.to_frame(fitted_ks).hstack(_build_valley_columns(recommendation, fitted_ks)),
        picks=k_by_criterion,
        outliers=np.sort(canonical.order.rows[candidates.row_indices[exclusion.outliers]]),
        alternative_ks=alternative_ks,
        too_few_rows=has_few_rows(exclusion) and not natural,
        is_continuum=recommendation.is_continuum and not natural,
        _candidates=RestoredCandidates(original, canonical, candidates),
    )


def _build_valley_columns(recommendation: Recommendation, fitted_ks: list[int]) -> list[pl.Series]:
    """Return the `valley` and `natural` columns of `Choice.scores`."""
    natural_ks = {k for k in recommendation.supported_ks if k < recommendation.k}
    if recommendation.k > 1 and recommendation.matches_partition:
        natural_ks.add(recommendation.k)
    return [
        pl.Series("valley", [recommendation.min_z_by_k.get(k) for k in fitted_ks], pl.Float64),
        pl.Series("natural", [k in natural_ks for k in fitted_ks]),
    ]


def _validate_ks(ks: Iterable[int]) -> list[int]:
    """Return the distinct `ks`, sorted. Raise unless they are one or more positive integers."""
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks={ks!r}, but it must list the numbers to try, such as range(1, 11).")
    requested_ks = sorted({check_count("k", k) for k in ks})
    if not requested_ks:
        raise ValueError("ks is empty. List the numbers of clusters to try, such as range(1, 11).")
    return requested_ks
