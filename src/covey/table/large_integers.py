"""Detection of integers that differ only beyond float64 precision, and so must be codes."""

import math

from covey.table.column_stats import MAX_USABLE_LEVELS, ColumnStats
from covey.table.decimals import MAX_EXACT_INTEGER


def has_float_collisions(stats: ColumnStats) -> bool:
    """Return whether two distinct values of a numeric column would convert to the same float."""
    if (
        not stats.is_integer
        or not (magnitude := max(map(abs, stats.value_range))) >= MAX_EXACT_INTEGER
    ):
        return False
    if (counts := stats.count_values(MAX_USABLE_LEVELS)) is not None:
        return len(set(map(float, counts))) < len(counts)
    # Too many values to list, so test whether the range has fewer floats than there are values.
    minimum, maximum = stats.value_range
    return maximum - minimum < (stats.n_rows - stats.n_missing) * math.ulp(magnitude)
