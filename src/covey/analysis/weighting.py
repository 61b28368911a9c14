"""A column of row weights, rescaled to a mean of 1."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from covey._text import format_count, format_number
from covey.runtime.arrays import FloatArray
from covey.table.partitioned import AnyTable
from covey.table.table import Table

_MIN_WEIGHTED_ROWS = 3


class _WeightStats(NamedTuple):
    n_positive: int
    max_weight: float
    relative_sum: float  # divided by `max_weight`, so that it cannot overflow

    def merge(self, other: Self) -> _WeightStats:
        max_weight = max(self.max_weight, other.max_weight)
        sums = (
            stats.relative_sum * (stats.max_weight / max_weight)
            for stats in (self, other)
            if stats.max_weight
        )
        return _WeightStats(self.n_positive + other.n_positive, max_weight, sum(sums))


@dataclass(frozen=True)
class WeightNormalizer:
    name: str
    max_weight: float
    relative_mean: float

    @classmethod
    def from_table(cls, table: AnyTable, name: str) -> Self:
        """Fit to the weight column `name`. Raise if a weight is invalid or too few are positive."""
        stats = table.reduce(partial(_compute_weight_stats, name), _WeightStats.merge)
        if stats.n_positive < _MIN_WEIGHTED_ROWS:
            raise ValueError(
                f"The weight {name!r} is above 0 in fewer than {_MIN_WEIGHTED_ROWS} rows."
            )
        return cls(name, stats.max_weight, stats.relative_sum / table.n_rows)

    def __call__(self, table: Table) -> FloatArray:
        """Return the weights of `table`, divided by the mean weight of the fitted table."""
        return _get_raw_weights(self.name, table) / self.max_weight / self.relative_mean


def format_size(size: float, is_weighted: bool) -> str:
    """Format a row count or, if `is_weighted`, a sum of row weights."""
    return f"weight {format_number(size)}" if is_weighted else format_count(round(size))


def _get_raw_weights(name: str, table: Table) -> FloatArray:
    return np.asarray(table.column_values[name].numbers, np.float64)


def read_weights(name: str, table: Table) -> FloatArray:
    """Return column `name`, or raise ValueError unless all of it is finite and nonnegative."""
    weights = _get_raw_weights(name, table)
    if not (is_valid := (weights >= 0) & (weights < np.inf)).all():
        row = int(is_valid.argmin())
        value_text = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
        raise ValueError(
            f"The weight {name!r} is {value_text} in row {table.start + row + 1}, counting from 1 "
            "below the header, without empty rows. Every weight must be finite and 0 or more."
        )
    return weights


def _compute_weight_stats(name: str, table: Table) -> _WeightStats:
    """Validate the weight column `name`; return its positive count, maximum and relative sum."""
    weights = read_weights(name, table)
    max_weight = float(weights.max())
    return _WeightStats(
        int(np.count_nonzero(weights)), max_weight, (weights / (max_weight or 1)).sum()
    )
