"""The interface between the EM loop and a family of mixtures, and the values that it passes.

Parameters are arrays of shape (n_starts, n_classes, size). Element 0 of a class is its prior.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from covey.dataset.array import Block
from covey.runtime.arrays import BoolArray, FloatArray, IntArray

# EM cannot recover from a zero probability, and a new row could have zero likelihood.
MIN_PROBABILITY = 1e-12
# Clamping the exponent keeps products of probabilities out of the slow subnormal range.
MIN_EXPONENT = -600.0
MIN_ROWS_FOR_STD = 10


class EStepResult(NamedTuple):
    statistics: FloatArray  # (n_starts, n_classes, n_statistics) sums over the rows
    log_likelihoods: FloatArray  # (n_starts,)

    def merge(self, other: EStepResult) -> EStepResult:
        return EStepResult(
            self.statistics + other.statistics, self.log_likelihoods + other.log_likelihoods
        )


class RowPosteriors(NamedTuple):
    labels: IntArray  # (n_rows,) the most probable class; -1 if all values are missing
    probabilities: FloatArray  # (n_rows, n_classes), or (n_rows, 0) if not requested
    log_likelihoods: FloatArray  # (n_rows,) without probabilities, only the best class's term

    @classmethod
    def allocate(cls, n_rows: int, n_probabilities: int) -> RowPosteriors:
        return cls(np.empty(n_rows, np.intp), np.empty((n_rows, n_probabilities)), np.empty(n_rows))


class ParameterConstraints(NamedTuple):
    """The scales and the feasible region of one class's parameters, for extrapolation."""

    scale_offsets: IntArray  # (size,) of the std that standardizes each parameter; 0 for none
    lower_bounds: FloatArray  # (size,) negative infinity if the parameter has either sign
    level_edges: IntArray  # the parameters between consecutive edges sum to 1


class MixtureFamily(Protocol):
    """The arithmetic of one kind of mixture."""

    @property
    def has_stepwise_tolerance(self) -> bool:
        """Whether EM stops on the absolute change of its last step, not on a cycle's gain."""

    @property
    def n_class_parameters(self) -> int:
        """The number of parameters of one class."""

    @property
    def constraints(self) -> ParameterConstraints: ...

    def estimate_work_per_row(self, n_classes: int) -> int:
        """Return the cost of one row's E step, for `n_classes` classes over all starts."""

    def create_e_step(self, parameters: FloatArray) -> Callable[[Block], EStepResult]:
        """Return the E step at `parameters`, as a function that can be pickled."""

    def run_m_step(
        self, result: EStepResult, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the updated parameters, and the objective (n_starts,) at `parameters`."""

    def find_spurious_stds(
        self, parameters: FloatArray, sample_size: float
    ) -> tuple[FloatArray, BoolArray]:
        """Return the stds (n_starts, n_classes, n_numeric), and a mask of the unreliable ones.

        The mask broadcasts to the stds.
        """


class StartGenerator(Protocol):
    """The source of a search's initial parameters."""

    def draw_starts(self, n_starts: int) -> FloatArray:
        """Return `n_starts` independent starts."""

    def draw_split_merge_starts(self, parameters: FloatArray, n_starts: int) -> FloatArray:
        """Return `n_starts` split-merge moves from `parameters` of shape (n_classes, size)."""

    def adapt_to_more_rows(self, parameters: FloatArray, n_fitted_rows: int) -> FloatArray:
        """Return `parameters`, fitted to `n_fitted_rows` rows, as starts for a larger sample."""
