"""The column statistics that determine kind and role, for in-memory and partitioned tables."""

import math
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray, as_read_only
from covey.table.dataframes import ColumnArray

# Each level costs an indicator column, or a parameter in every class.
MAX_USABLE_LEVELS = 1000

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 10_000, 200_000


class StepCounts(NamedTuple):
    """Counts of the differences of +1 and -1 between consecutive non-missing values."""

    first: float
    last: float
    n_increments: int
    n_decrements: int

    @classmethod
    def from_numbers(cls, numbers: FloatArray) -> StepCounts:
        """Count the unit steps in `numbers`, a column's non-missing values in row order."""
        if not len(numbers):
            return cls(math.nan, math.nan, 0, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            differences = numbers[1:] - numbers[:-1]
        n_increments, n_decrements = (
            int(np.count_nonzero(differences == 1)),
            int(np.count_nonzero(differences == -1)),
        )
        return cls(float(numbers[0]), float(numbers[-1]), n_increments, n_decrements)

    def merge(self, following: StepCounts) -> StepCounts:
        """Merge with the counts of the rows that immediately follow."""
        step = following.first - self.last
        n_increments, n_decrements = (
            self.n_increments + following.n_increments,
            self.n_decrements + following.n_decrements,
        )
        return StepCounts(
            self.first, following.last, n_increments + (step == 1), n_decrements + (step == -1)
        )


class ColumnStats(Protocol):
    """`ColumnValues` computes these lazily, and `PartitionedTable` merges them over partitions."""

    name: str
    n_rows: int
    is_number: bool
    is_date: bool
    is_boolean: bool
    is_nested: bool
    ordered_levels: tuple[str, ...] | None  # set if the dtype is ordered

    @property
    def n_missing(self) -> int: ...

    @property
    def is_integer(self) -> bool:
        """Whether every value of a numeric column is an integer."""

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum of a numeric column."""

    @property
    def step_counts(self) -> StepCounts:
        """Defined for an integer column only."""

    @property
    def sample(self) -> ColumnArray:
        """The non-missing values at `get_sample_indices`, as numbers or as text."""

    def count_values(self, max_distinct: int) -> dict[str, int] | None:
        """Return the count of each distinct value, or None if there are over `max_distinct`."""


@lru_cache(maxsize=8)
def get_sample_indices(n_rows: int) -> IntArray:
    """Return ascending row indices that depend on `n_rows` alone: all rows of a short table.

    Chance collisions grow with the square of the sample size, so the size follows sqrt(n_rows).
    """
    size = min(max(_MIN_SAMPLE_SIZE, 32 * math.isqrt(n_rows)), _MAX_SAMPLE_SIZE)
    if n_rows <= size:
        return as_read_only(np.arange(n_rows))
    return as_read_only(np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False)))
