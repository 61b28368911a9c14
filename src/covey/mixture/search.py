"""Multi-start EM: short runs on a sample, then refinement of the best on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from covey.mixture.em import EMProblem, EMResult, PassCallback, run_em
from covey.mixture.family import StartGenerator
from covey.runtime.arrays import BoolArray, FloatArray, IntArray

_SHORT_RUN_PASSES = 100


@dataclass(frozen=True)
class SearchPolicy:
    """The tuning values of a family's search. Tolerances are log-likelihoods per row."""

    n_auto_starts: int
    min_starts_at_best: int  # below which split-merge moves follow
    n_split_merge_starts: int  # per round
    max_retained_optima: int
    short_run_tolerance: float
    sample_tolerance: float  # for the samples between the first and the full data
    same_optimum_tolerance: float
    short_lookahead_cycles: int
    final_lookahead_cycles: int
    # The default final tolerance is this times the row count, clipped to the range.
    auto_tolerance_per_row: float
    auto_tolerance_range: tuple[float, float]


@dataclass(frozen=True)
class MixtureSettings:
    n_classes: int
    n_init: int | None  # None also enables split-merge moves
    max_passes: int
    tol: float | None  # None derives it from the number of rows
    policy: SearchPolicy
    # Receives the number of each pass of the final run, and its best log-likelihood per row.
    progress: Callable[[int, float], None] | None = None


class MixtureSearchResult(NamedTuple):
    parameters: FloatArray  # (n_classes, size)
    log_likelihood: float
    n_passes: int  # over all rows, in the final run
    converged: bool
    n_starts: int
    n_starts_at_best: int
    log_likelihood_history: tuple[float, ...] = ()  # one per pass of the final run


def search_parameters(
    search_stage: EMProblem,
    stages: Sequence[EMProblem],
    generator: StartGenerator,
    settings: MixtureSettings,
) -> MixtureSearchResult:
    """Fit the last of `stages`, using the earlier ones, which are samples of it, as warm starts.

    The starts run on `search_stage`, which has the rows of the first stage, and may add a prior.
    """
    problem, policy = stages[-1], settings.policy
    result, n_starts = _run_short_starts(search_stage, generator, settings)
    start_counts = (np.arange(len(result.parameters)) < n_starts).astype(int)
    parameters, start_counts = _select_best_optima(result, start_counts, search_stage, policy)
    for previous, stage in pairwise(stages):
        parameters = generator.adapt_to_more_rows(parameters, previous.n_rows)
        if stage is not problem:
            result = run_em(
                stage,
                parameters,
                policy.sample_tolerance,
                _SHORT_RUN_PASSES,
                policy.short_lookahead_cycles,
            )
            parameters, start_counts = _select_best_optima(result, start_counts, stage, policy)
    return run_final_em(problem, parameters, start_counts, n_starts, settings)


def run_single_start(
    problem: EMProblem, start: FloatArray, settings: MixtureSettings
) -> MixtureSearchResult:
    """Run EM to convergence from `start`, of shape (n_classes, size)."""
    return run_final_em(problem, start[None], np.ones(1, int), 1, settings)


def run_final_em(
    problem: EMProblem,
    parameters: FloatArray,
    start_counts: IntArray,
    n_starts: int,
    settings: MixtureSettings,
) -> MixtureSearchResult:
    """Run EM to convergence from each optimum in `parameters`, and return the best.

    `start_counts` holds the number of random starts that reached each of them.
    """
    policy, tolerance, max_passes = settings.policy, settings.tol, settings.max_passes
    if tolerance is None:
        # Precision is cheap on small data, and far below the sampling noise on large data.
        low, high = policy.auto_tolerance_range
        tolerance = min(max(policy.auto_tolerance_per_row * problem.n_rows, low), high)
    histories: list[list[float]] = [[] for _ in parameters]
    callback = _create_recorder(histories, problem, settings)
    result = run_em(
        problem, parameters, tolerance, max_passes, policy.final_lookahead_cycles, callback
    )
    best = int(result.penalized_scores.argmax())
    n_at_best = int(start_counts @ _is_same_optimum(result, best, problem, policy))
    history = histories[best]
    if not result.converged[best] and len(history) < max_passes:
        # It was stopped early in favor of a start whose class then collapsed onto a few rows.
        history.pop()  # The first pass evaluates the same parameters again.
        result = run_em(
            problem,
            result.parameters[[best]],
            tolerance,
            max_passes - len(history),
            callback=_create_recorder([history], problem, settings),
        )
        best = 0
    return MixtureSearchResult(
        result.parameters[best],
        float(result.log_likelihoods[best]),
        len(history),
        bool(result.converged[best]),
        n_starts,
        n_at_best,
        tuple(history),
    )


def _create_recorder(
    histories: list[list[float]], problem: EMProblem, settings: MixtureSettings
) -> PassCallback:
    """Return a callback that appends to each start's entry of `histories`, and reports progress."""

    def record_pass(active: IntArray, log_likelihoods: FloatArray) -> None:
        for index, log_likelihood in zip(active.tolist(), log_likelihoods.tolist(), strict=True):
            histories[index].append(log_likelihood)
        if settings.progress:
            best = float(log_likelihoods.max())
            settings.progress(len(histories[active[0]]), best / problem.total_weight)

    return record_pass


def _run_short_starts(
    stage: EMProblem, generator: StartGenerator, settings: MixtureSettings
) -> tuple[EMResult, int]:
    """Run short EM from many starts. Return the results and the number of random starts.

    The random starts come first, followed by any split-merge starts.
    """
    policy = settings.policy
    run_short_em = partial(
        run_em,
        stage,
        tolerance=policy.short_run_tolerance,
        max_passes=min(_SHORT_RUN_PASSES, settings.max_passes),
        lookahead_cycles=policy.short_lookahead_cycles,
    )
    n_starts = settings.n_init or policy.n_auto_starts
    result = run_short_em(generator.draw_starts(n_starts))
    best = int(result.penalized_scores.argmax())
    n_at_best = _is_same_optimum(result, best, stage, policy).sum()
    if settings.n_init or n_at_best >= policy.min_starts_at_best:
        return result, n_starts

    for _ in range(settings.n_classes):
        split_merge_result = run_short_em(
            generator.draw_split_merge_starts(result.parameters[best], policy.n_split_merge_starts)
        )
        result = EMResult._make(map(np.concatenate, zip(result, split_merge_result, strict=True)))
        previous, best = best, int(result.penalized_scores.argmax())
        gain = result.penalized_scores[best] - result.penalized_scores[previous]
        if gain < _estimate_chance_gain(stage) / 10:
            break
    return result, n_starts


def _is_same_optimum(
    result: EMResult, index: int, stage: EMProblem, policy: SearchPolicy
) -> BoolArray:
    """Return a mask of the starts whose log-likelihood is within tolerance of start `index`."""
    differences = np.abs(result.log_likelihoods - result.log_likelihoods[index])
    return differences <= policy.same_optimum_tolerance * stage.total_weight


def _estimate_chance_gain(stage: EMProblem) -> float:
    """Return the log-likelihood that one class's parameters can gain by chance alone."""
    return stage.family.n_class_parameters / 2 * stage.total_weight / stage.n_rows


def _select_best_optima(
    result: EMResult, start_counts: IntArray, stage: EMProblem, policy: SearchPolicy
) -> tuple[FloatArray, IntArray]:
    """Return the best distinct optima within sampling noise of the best score.

    Also return, for each, the sum of `start_counts` over the starts that reached it.
    """
    scores = result.penalized_scores
    is_candidate = scores >= scores.max() - _estimate_chance_gain(stage)
    selected: list[int] = []
    counts = []
    while is_candidate.any() and len(selected) < policy.max_retained_optima:
        selected.append(int(np.where(is_candidate, scores, -np.inf).argmax()))
        is_same = _is_same_optimum(result, selected[-1], stage, policy)
        counts.append(start_counts @ is_same)
        is_candidate &= ~is_same
    return result.parameters[selected], np.array(counts)
