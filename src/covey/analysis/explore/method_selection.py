"""The stage of `--method auto` that lets other methods challenge the default method's clusters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey.analysis.explore.clustering import (
    SelectedClustering,
    extract_clustering,
    select_clustering,
)
from covey.analysis.explore.settings import ExploreSettings
from covey.analysis.methods.base import ClusteringMethod
from covey.analysis.methods.kmeans import KMeansMethod
from covey.analysis.methods.registry import find_latent_class_alternative
from covey.analysis.preprocess import PreprocessedTable
from covey.analysis.selection.candidates import (
    Candidate,
    CandidatePool,
    DefaultResult,
    compute_agreement,
)
from covey.analysis.selection.decision import Outcome, select_candidate, select_candidate_at_k
from covey.analysis.selection.density import DensityFamily
from covey.analysis.selection.family import CountVerdict
from covey.analysis.selection.messages import Rule
from covey.analysis.selection.result import MethodCandidate, MethodSelection
from covey.analysis.selection.sample import draw_selection_sample
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.analysis.selection.winner import FamilyMethod
from covey.k_selection.alternatives import has_sharp_elbow
from covey.k_selection.criteria import compute_elbow_scores
from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import IntArray
from covey.table.column_selection import Reason


class SelectedMethod(NamedTuple):
    preprocessed: PreprocessedTable  # under the winner's encoding
    selected: SelectedClustering
    selection: MethodSelection | None  # None if no other method applies to the table


def select_method(
    preprocessed: PreprocessedTable, default: SelectedClustering, settings: ExploreSettings
) -> SelectedMethod:
    """Return the clusters of the best method. `default` has those of k-means or latent classes."""
    fallback = _try_latent_classes(preprocessed, default, settings.seed)
    if fallback.selected is not default:
        return fallback
    if (pool := create_pool(preprocessed, default, settings)) is None:
        return fallback
    unconstrained = outcome = select_candidate(pool)
    if default.count_options.is_specified:
        outcome = select_candidate_at_k(pool, unconstrained)
    selection = _record_selection(pool, default.method, outcome, unconstrained, default.task.n_rows)
    if fallback.selection is not None:
        unsuccessful = (*fallback.selection.unsuccessful, *selection.unsuccessful)
        selection = replace(selection, unsuccessful=unsuccessful)
    result = _fit_winner(preprocessed, default, pool, outcome, selection)
    if unconstrained.rule == Rule.DENSITY_GAPS and outcome.winner.k > unconstrained.winner.k:
        return _mark_as_not_natural(result)  # Some cluster is then a slice of a dense region.
    return result


def _mark_as_not_natural(result: SelectedMethod) -> SelectedMethod:
    preprocessed, selected, selection = result
    assert selection is not None
    candidates = tuple(replace(candidate, natural=False) for candidate in selection.candidates)
    return SelectedMethod(
        preprocessed,
        replace(selected, assignment=replace(selected.assignment, is_natural=False)),
        replace(selection, candidates=candidates),
    )


def _fit_winner(
    preprocessed: PreprocessedTable,
    default: SelectedClustering,
    pool: CandidatePool,
    outcome: Outcome,
    selection: MethodSelection,
) -> SelectedMethod:
    """Cluster all in-memory rows with the winner of `outcome`, under its encoding."""
    if (family := outcome.winner.family) is None:
        return SelectedMethod(preprocessed, default, selection)

    winner = _try_unscaled_kmeans(preprocessed, default, pool, outcome.winner, selection)
    if winner is None:
        method = FamilyMethod(family.method.name, reason=outcome.rule, family=family)
        encoded = _apply_encoding(preprocessed, family.sample.encoding)
        winner = SelectedMethod(
            encoded, _fit_method(method, encoded, default, pool.seed), selection
        )
    assert winner.selection is not None
    used_columns = winner.preprocessed.used_columns
    selection = replace(
        winner.selection,
        ignored_columns=tuple(
            name for name in preprocessed.used_columns if name not in used_columns
        ),
        is_unscaled=winner.preprocessed.encoding.scaling != preprocessed.encoding.scaling,
    )
    return winner._replace(selection=selection)


def create_pool(
    preprocessed: PreprocessedTable, default: SelectedClustering, settings: ExploreSettings
) -> CandidatePool | None:
    """Sample the rows that `default` fitted. Return None if the columns suit no other method."""
    choice, weights = default.choice, default.task.fit_weights
    is_eligible = np.ones(default.task.n_rows, bool) if weights is None else weights > 0
    is_eligible[choice.outliers] = False
    order = choice._candidates.canonical.order.rows
    sample = draw_selection_sample(
        preprocessed, order[is_eligible[order]], settings.may_unscale, settings.seed
    )
    if sample is None:
        return None
    omitted_columns = set(preprocessed.used_columns) - set(sample.scaled.encoding.schema.names)
    if omitted_columns & preprocessed.plan.selection.required_columns:
        return None

    def to_candidate(k: int, labels: IntArray) -> Candidate:
        return Candidate(None, k, labels[sample.scaled.row_indices], choice.is_natural(k))

    fitted, k = to_candidate(default.fit.k, default.fit.labels), choice.k if choice.natural else 1
    verdict = CountVerdict(k, choice.reason, choice.alternative_ks)
    elbow_scores = compute_elbow_scores(dict(choice.scores.select("k", "sse").iter_rows()))
    result = DefaultResult(verdict, fitted, None, has_sharp_elbow(elbow_scores, k))
    if default.count_options.is_specified:
        recommended = fitted if k in (1, fitted.k) else to_candidate(k, choice.labels_at(k))
        result = result._replace(recommended=recommended, requested=fitted)
    return CandidatePool(sample, result, default.count_options.max_k, settings.seed)


def _fit_method(
    method: ClusteringMethod,
    preprocessed: PreprocessedTable,
    default: SelectedClustering,
    seed: int,
) -> SelectedClustering:
    """Cluster `preprocessed` with `method`, under the count options of `default`."""
    task = method.create_task(preprocessed, default.count_options, seed)
    return select_clustering(method, task, default.count_options, seed)


def _try_latent_classes(
    preprocessed: PreprocessedTable, default: SelectedClustering, seed: int
) -> SelectedMethod:
    """Prefer latent classes if k-means finds no clusters, and the categories form classes."""
    method = None if default.choice.natural else find_latent_class_alternative(preprocessed)
    if method is None or method.name == default.method.name:
        return SelectedMethod(preprocessed, default, None)
    options, kmeans = default.count_options, _record_fit(default)
    task = method.create_task(preprocessed, options, seed)
    choice = method.choose(task, options, seed)
    if not choice.natural or (options.k or choice.k) not in choice.ks:
        selection = MethodSelection((kmeans,), (method.title,), kmeans, has_clusters=False)
        return SelectedMethod(preprocessed, default, selection)
    selected = extract_clustering(replace(method, reason=Rule.CATEGORIES), task, options, choice)
    agreement = compute_agreement(selected.fit.labels, default.fit.labels, task.weights)
    winner = _record_fit(selected)
    selection = MethodSelection(
        (winner, replace(kmeans, agreement=agreement)),
        (),
        replace(winner, k=choice.k),
        has_clusters=True,
    )
    return SelectedMethod(preprocessed, selected, selection)


def _try_unscaled_kmeans(
    preprocessed: PreprocessedTable,
    default: SelectedClustering,
    pool: CandidatePool,
    challenger: Candidate,
    selection: MethodSelection,
) -> SelectedMethod | None:
    """Return k-means on the unscaled columns, if it finds the natural clusters of `challenger`."""
    sample = pool.sample.unscaled
    if sample is None or not (challenger.is_natural and pool.matches_unscaled_kmeans(challenger)):
        return None
    method = KMeansMethod("kmeans", reason=Rule.UNSCALED)
    encoded = _apply_encoding(preprocessed, sample.encoding)
    selected = _fit_method(method, encoded, default, pool.seed)
    labels, is_natural = selected.fit.labels[sample.row_indices], selected.assignment.is_natural
    winner = Candidate(None, selected.fit.k, labels, is_natural)
    agreement = pool.compute_agreement(winner, challenger)
    if (
        not is_natural
        or winner.k != challenger.k
        or agreement < THRESHOLDS.min_equivalent_agreement
    ):
        return None
    record = replace(_record_fit(selected), conductance=pool.compute_conductance(winner))
    recommended = selection.recommended
    selection = replace(
        selection,
        candidates=(record, replace(selection.candidates[0], agreement=agreement)),
        recommended=record if recommended.k == record.k else recommended,
    )
    return SelectedMethod(encoded, selected, selection)


def _apply_encoding(preprocessed: PreprocessedTable, encoding: Encoding) -> PreprocessedTable:
    """Return `preprocessed` under `encoding`. The columns that it omits are only profiled."""
    plan = preprocessed.plan
    if encoding == plan.encoding:
        return preprocessed
    roles = tuple(
        replace(role, used=False, reason=Reason.PROFILED, may_be_codes=False)
        if role.used and role.name not in encoding.schema.names
        else role
        for role in plan.roles
    )
    plan = replace(plan, selection=replace(plan.selection, roles=roles), encoding=encoding)
    encoded = plan.apply(preprocessed.source, sample_indices=preprocessed.sample_indices)
    # A streamed table's sample has its own weights, and the notes are already redacted.
    return replace(encoded, source=preprocessed.source, weights=preprocessed.weights)


def _record_fit(selected: SelectedClustering) -> MethodCandidate:
    method, is_natural = selected.method, selected.assignment.is_natural
    return MethodCandidate(method.name, method.title, selected.fit.k, is_natural, None, 1.0)


def _record_selection(
    pool: CandidatePool,
    default_method: ClusteringMethod,
    outcome: Outcome,
    unconstrained: Outcome,
    row_count: int,
) -> MethodSelection:
    """Record each candidate's evidence, and its agreement with the winner."""
    # Conductance covers the continuous columns only.
    is_comparable = len(outcome.candidates) > 1 and not pool.rests_on_other_columns(outcome.winner)

    def record_candidate(candidate: Candidate) -> MethodCandidate:
        method = default_method if candidate.family is None else candidate.family.method
        return MethodCandidate(
            method.name,
            method.title,
            candidate.k,
            candidate.is_natural,
            pool.compute_conductance(candidate) if is_comparable else None,
            pool.compute_agreement(candidate, outcome.winner),
        )

    others = [
        record_candidate(other) for other in outcome.candidates if other is not outcome.winner
    ]
    others.sort(key=lambda other: -(other.agreement or 0))
    candidates = (record_candidate(outcome.winner), *others)
    density, sample_size = DensityFamily.method, len(pool.sample.scaled.values)
    has_gaps = any(family.verdict.k > 1 for family in pool.density_families)
    is_listed = any(candidate.method == density.name for candidate in candidates)
    return MethodSelection(
        candidates,
        (density.title,) if pool.density_families and not (has_gaps or is_listed) else (),
        record_candidate(unconstrained.winner),
        has_clusters=unconstrained.rule != Rule.DEFAULT or pool.default.verdict.k > 1,
        sample_size=sample_size if sample_size < row_count else None,
    )
