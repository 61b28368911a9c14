"""The rules that select one of the candidates."""

from typing import NamedTuple

from sklearn.metrics import homogeneity_score

from covey.analysis.selection.candidates import Candidate, CandidatePool
from covey.analysis.selection.messages import Rule
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.evaluation.labels import compute_cluster_sizes


class Outcome(NamedTuple):
    winner: Candidate
    rule: Rule
    candidates: list[Candidate]  # at most one per method, the default first


def select_candidate(pool: CandidatePool) -> Outcome:
    """Select the method and the number of clusters."""
    default, has_clusters = pool.default.recommended, pool.default.verdict.k > 1
    outcome = (
        _weigh_mixture(pool, default) if has_clusters else Outcome(default, Rule.DEFAULT, [default])
    )
    if density := _find_density_clusters(pool):
        outcome = outcome._replace(candidates=[*outcome.candidates, density])
        if (
            _overrules_clusters(pool, outcome.winner, density)
            if has_clusters
            else _compute_min_fraction(pool, density) >= THRESHOLDS.min_cluster_fraction
        ):
            return Outcome(density, Rule.DENSITY_GAPS, outcome.candidates)
    if not has_clusters and (mixture := pool.fit_whitened_mixture(None)):
        return Outcome(mixture, Rule.SIZE_FACTOR, [*outcome.candidates, mixture])
    return outcome


def select_candidate_at_k(pool: CandidatePool, unconstrained: Outcome) -> Outcome:
    """Select the method at the requested k. `unconstrained` is the outcome without that k."""
    default = pool.default.requested
    assert default is not None
    k, winner = default.k, unconstrained.winner
    if k == 1:
        return Outcome(default, Rule.DEFAULT, [default])
    if winner.k == k and winner.is_natural:
        others = [candidate for candidate in unconstrained.candidates[1:] if candidate.k == k]
        winner = default if winner.family is None else winner
        return Outcome(winner, unconstrained.rule, [default, *others])
    if unconstrained.rule == Rule.SIZE_FACTOR and (mixture := pool.fit_whitened_mixture(k)):
        return Outcome(mixture, Rule.SIZE_FACTOR, [default, mixture])

    outcome, has_gaps = _weigh_mixture(pool, default), unconstrained.rule == Rule.DENSITY_GAPS
    cuts = [
        pool.cut_density_tree(family, k)
        for family in pool.density_families
        if k <= family.tree.max_k and (has_gaps or pool.sample.continuous_fraction == 1)
    ]
    min_fraction = 0 if has_gaps else THRESHOLDS.min_relative_size / k
    cuts = [cut for cut in cuts if _compute_min_fraction(pool, cut) >= min_fraction]
    if not cuts:
        return outcome
    density = min(cuts, key=pool.compute_conductance)
    cost = THRESHOLDS.density_conductance_penalty * pool.compute_conductance(density)
    candidates = [*outcome.candidates, density]
    if cost < min(map(pool.compute_conductance, outcome.candidates)) and not _is_equivalent(
        pool, outcome.winner, density
    ):
        return Outcome(density, Rule.CLEANER_BORDERS, candidates)
    return outcome._replace(candidates=candidates)


def _weigh_mixture(pool: CandidatePool, default: Candidate) -> Outcome:
    """Prefer the mixture from `default` if it moves many rows, with better shapes or borders."""
    if (mixture := pool.refine_with_mixture(default)) is None:
        return Outcome(default, Rule.DEFAULT, [default])
    if not _is_equivalent(pool, default, mixture):
        max_conductance = THRESHOLDS.max_mixture_conductance_ratio * pool.compute_conductance(
            default
        )
        is_cleaner = pool.compute_conductance(mixture) < max_conductance
        is_elliptical = pool.compute_shape_gain(default, mixture) >= THRESHOLDS.min_shape_gain
        # A mixture that ignores some columns has an advantage on the others, so it needs both.
        if is_cleaner + is_elliptical >= (1 if pool.sample.continuous_fraction == 1 else 2):
            rule = Rule.ELLIPTICAL if is_elliptical else Rule.CLEANER_BORDERS
            return Outcome(mixture, rule, [default, mixture])
    return Outcome(default, Rule.DEFAULT, [default, mixture])


def _find_density_clusters(pool: CandidatePool) -> Candidate | None:
    """Return the clusters of the tree with the most evidence of gaps, or None if none has any."""
    family = max(pool.density_families, key=lambda family: family.support, default=None)
    if family is None or family.verdict.k == 1:
        return None
    return pool.cut_density_tree(family, family.verdict.k)


def _overrules_clusters(pool: CandidatePool, incumbent: Candidate, density: Candidate) -> bool:
    """Return whether `incumbent` straddles the gaps of `density`, or slices its dense regions."""
    if _is_equivalent(pool, incumbent, density) or pool.rests_on_other_columns(incumbent):
        return False
    conductance, incumbent_conductance = map(pool.compute_conductance, (density, incumbent))
    if homogeneity_score(density.labels, incumbent.labels) < THRESHOLDS.min_homogeneity:
        # In heavy tails, the spanning tree merges clusters and misassigns rows.
        return density.k >= incumbent.k or conductance <= incumbent_conductance
    # Other columns may separate what touches in the continuous ones.
    may_be_slices = pool.sample.continuous_fraction == 1 and not pool.default.has_sharp_elbow
    return conductance < THRESHOLDS.max_conductance_ratio * incumbent_conductance and (
        (may_be_slices and pool.has_continuous_borders(incumbent))
        or pool.cuts_unscaled_band(incumbent)
    )


def _compute_min_fraction(pool: CandidatePool, candidate: Candidate) -> float:
    """Return the fraction of the weight in the smallest cluster of `candidate`."""
    sizes = compute_cluster_sizes(candidate.labels, pool.sample.scaled.weights, candidate.k)
    return float(sizes.min() / sizes.sum())


def _is_equivalent(pool: CandidatePool, first: Candidate, second: Candidate) -> bool:
    return (
        first.k == second.k
        and pool.compute_agreement(first, second) >= THRESHOLDS.min_equivalent_agreement
    )
