"""EM with SQUAREM acceleration over a `Dataset`, batched over many starts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block, Dataset
from covey.mixture.family import EStepResult, MixtureFamily
from covey.mixture.squarem import extrapolate_squarem
from covey.runtime.arrays import BoolArray, FloatArray, IntArray

# Called after each pass with the indices of the active starts, and their log-likelihoods.
type PassCallback = Callable[[IntArray, FloatArray], None]

_MAX_SINGLE_BLOCK_WORK = 1 << 17
_PASSES_PER_CYCLE = 3


class EMProblem(NamedTuple):
    """The data and the mixture family of one EM fit."""

    dataset: Dataset  # in the representation that `family` reads
    family: MixtureFamily
    total_weight: float
    n_rows: int  # sample size before deduplication, which determines the sampling noise


class EMResult(NamedTuple):
    parameters: FloatArray  # (n_starts, n_classes, size)
    log_likelihoods: FloatArray  # (n_starts,) evaluated at `parameters`
    penalized_scores: FloatArray  # (n_starts,) used to rank the starts
    n_passes: IntArray  # (n_starts,)
    converged: BoolArray  # (n_starts,)


def run_em_step(
    problem: EMProblem, parameters: FloatArray, block: Block | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the updated parameters, and the log-likelihoods before the update.

    `parameters` is (n_starts, n_classes, size). `block`, if given, holds all the rows.
    """
    e_step = problem.family.create_e_step(parameters)
    result = problem.dataset.reduce(e_step, EStepResult.merge) if block is None else e_step(block)
    return problem.family.run_m_step(result, parameters)


def compute_penalized_scores(
    problem: EMProblem, parameters: FloatArray, log_likelihoods: FloatArray
) -> FloatArray:
    """Return `log_likelihoods` minus the gain from classes that are spuriously narrow.

    A narrow class on any one or two rows can have a higher likelihood than a real cluster. It is
    scored as if it had the mean standard deviation, so it wins only if its rows are outliers.
    """
    sample_size = max(problem.total_weight, problem.n_rows)
    stds, is_spurious = problem.family.find_spurious_stds(parameters, sample_size)
    if not is_spurious.any():
        return log_likelihoods
    priors = parameters[..., :1]
    ratios = np.maximum((priors * stds).sum(axis=1, keepdims=True) / stds, 1)
    gains = (priors * is_spurious * np.log(ratios)).sum(axis=(1, 2))
    return log_likelihoods - problem.total_weight * gains


def run_em(
    problem: EMProblem,
    starts: FloatArray,
    tolerance: float,
    max_passes: int,
    lookahead_cycles: float = np.inf,
    callback: PassCallback | None = None,
) -> EMResult:
    """Run EM from each of `starts` until it gains at most `tolerance` per unit of weight.

    `starts` is (n_starts, n_classes, size). A cycle is two EM steps, an extrapolation and a third
    step, or a single step if `max_passes` allows no more. A start also stops if
    `lookahead_cycles` more cycles at its current gain would not reach the best start.
    """
    family, n_rows, n_starts = problem.family, problem.dataset.n_rows, len(starts)
    work_per_row = family.estimate_work_per_row(n_starts * starts.shape[1])
    problem = problem._replace(dataset=problem.dataset.resize_blocks(work_per_row))
    # For small datasets, fetching the rows costs as much as the pass itself.
    is_small = n_rows * max(work_per_row, problem.dataset.n_columns) <= _MAX_SINGLE_BLOCK_WORK
    block = problem.dataset.take_all() if is_small else None
    min_gain = tolerance * problem.total_weight
    result = EMResult(
        starts.copy(),
        np.full(n_starts, -np.inf),
        np.empty(n_starts),
        np.ones(n_starts, int),
        np.zeros(n_starts, bool),
    )
    active, current, max_step_lengths = np.arange(n_starts), starts, np.ones(n_starts)
    n_passes, previous_log_likelihoods = 1, np.full(n_starts, -np.inf)  # before the last step
    while True:
        first_step, log_likelihoods = run_em_step(problem, current, block)
        if callback:
            callback(active, log_likelihoods)
        gains = log_likelihoods - result.log_likelihoods[active]
        changes = gains
        if family.has_stepwise_tolerance:
            gains, changes = np.abs(gains), np.abs(log_likelihoods - previous_log_likelihoods)
        result.log_likelihoods[active] = log_likelihoods
        result.penalized_scores[active] = scores = compute_penalized_scores(
            problem, current, log_likelihoods
        )
        deficits = result.penalized_scores.max() - scores
        should_continue = (changes > min_gain) & (gains > deficits / lookahead_cycles)
        if n_passes >= max_passes:
            should_continue[:] = False
        if not should_continue.all():
            result.parameters[active], result.n_passes[active] = current, n_passes
            result.converged[active] = changes <= min_gain
            active, max_step_lengths = active[should_continue], max_step_lengths[should_continue]
            current, first_step = current[should_continue], first_step[should_continue]
            if not len(active):
                return result
        if n_passes + _PASSES_PER_CYCLE > max_passes:
            current, n_passes = first_step, n_passes + 1
            previous_log_likelihoods = result.log_likelihoods[active]
            continue

        second_step, log_likelihoods = run_em_step(problem, first_step, block)
        extrapolated = np.empty(current.shape)
        extrapolate_squarem(
            current, first_step, second_step, *family.constraints, max_step_lengths, extrapolated
        )
        current, extrapolated_log_likelihoods = run_em_step(problem, extrapolated, block)
        if not (is_accepted := extrapolated_log_likelihoods >= log_likelihoods).all():
            is_rejected = ~is_accepted
            current[is_rejected], max_step_lengths[is_rejected] = (
                second_step[is_rejected],
                np.maximum(max_step_lengths[is_rejected] / 16, 1),
            )
        previous_log_likelihoods = np.fmax(log_likelihoods, extrapolated_log_likelihoods)
        if callback:
            callback(active, log_likelihoods)
            callback(active, previous_log_likelihoods)
        n_passes += _PASSES_PER_CYCLE
