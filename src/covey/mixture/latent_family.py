"""Latent classes as a `MixtureFamily`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from covey.dataset.array import Block
from covey.mixture.expectation import run_e_step
from covey.mixture.family import MIN_ROWS_FOR_STD, EStepResult, ParameterConstraints
from covey.mixture.maximization import run_m_step
from covey.mixture.parameter_layout import ParameterLayout
from covey.runtime.arrays import BoolArray, FloatArray

# Gives blocks of at least 1,024 rows, which amortizes each block's lookup tables.
_WORK_PER_ROW = 128


@dataclass(frozen=True, eq=False)
class LatentClassFamily:
    """Independent Gaussian and categorical columns, over rows packed by `layout`."""

    has_stepwise_tolerance: ClassVar[bool] = False

    layout: ParameterLayout
    min_stds: FloatArray  # (n_numeric,)
    # (n_levels,) added to each class's counts. The log-likelihoods then include this prior's term.
    pseudo_counts: FloatArray | None = None

    @property
    def n_class_parameters(self) -> int:
        return self.layout.size

    @cached_property
    def constraints(self) -> ParameterConstraints:
        layout = self.layout
        scale_offsets, lower_bounds = np.zeros(layout.size, np.intp), np.zeros(layout.size)
        std_offsets = np.arange(layout.std_slice.start, layout.size)
        scale_offsets[layout.mean_slice] = scale_offsets[layout.std_slice] = std_offsets
        lower_bounds[layout.mean_slice], lower_bounds[layout.std_slice] = -np.inf, self.min_stds
        return ParameterConstraints(scale_offsets, lower_bounds, layout.level_edges)

    def estimate_work_per_row(self, n_classes: int) -> int:
        return _WORK_PER_ROW

    def create_e_step(self, parameters: FloatArray) -> Callable[[Block], EStepResult]:
        return partial(run_e_step, self.layout, parameters)

    def run_m_step(
        self, result: EStepResult, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the updated parameters, and the log-likelihoods plus the term of any prior."""
        (statistics, log_likelihoods), levels = result, self.layout.level_slice
        if self.pseudo_counts is not None:
            statistics[..., levels] += self.pseudo_counts
            log_prior = (self.pseudo_counts * np.log(parameters[..., levels])).sum(axis=(1, 2))
            log_likelihoods = log_likelihoods + log_prior
        updated = np.empty(parameters.shape)
        run_m_step(statistics, self.layout.level_edges, self.min_stds, parameters, updated)
        return updated, log_likelihoods

    def find_spurious_stds(
        self, parameters: FloatArray, sample_size: float
    ) -> tuple[FloatArray, BoolArray]:
        """Return the stds, and a mask of the classes with too few rows to estimate them."""
        is_small = parameters[..., :1] < MIN_ROWS_FOR_STD / sample_size
        return parameters[..., self.layout.std_slice], is_small
