"""Bin a column of any type for a histogram."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, log10

import numpy as np

from covey._text import format_number
from covey.plot.columns import to_checked_floats
from covey.plot.text import format_compact_number
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.column import ColumnValues
from covey.table.levels import find_level_codes, merge_equivalent_levels

_MAX_LEVELS = 7
_SAMPLE_ROWS = 20_000
_MIN_LOG_SCALE_VALUE = 1e-280  # A rounded edge below this could underflow to zero.
_MAX_AXIS_CHARACTERS = 22  # the width of a panel on a phone


@dataclass(frozen=True)
class HistogramBins:
    codes: IntArray  # (n_rows,) bin indices; len(names) for a missing value
    names: list[str]
    ticks: dict[float, str] | None = None  # text by position; None for a horizontal chart
    is_log: bool = False


def bin_column(column: ColumnValues) -> HistogramBins:
    """Bin `column` by level, or by linear or logarithmic range if it has over two numbers."""
    if not (column.is_number or column.is_date):
        return _bin_levels(column)
    values = to_checked_floats(column)
    present = values[~np.isnan(values)]
    if not len(present):
        return HistogramBins(np.zeros(len(values), np.intp), [])
    low, high = float(present.min()), float(present.max())
    sample = present
    if len(present) > _SAMPLE_ROWS:  # Only the edges use the sample; every row is counted.
        sample = np.random.default_rng(0).choice(present, _SAMPLE_ROWS)
    if low == high or (len(np.unique(sample)) <= 2 and np.isin(present, (low, high)).all()):
        return _bin_levels(column)

    n_bins = int(np.clip(2.5 * len(present) ** (1 / 3), 8, 30))
    start, stop = _compute_trimmed_range(sample, low, high)
    is_skewed = (
        np.median(sample) - low < (stop - low) / 6 and stop > 100 * low > _MIN_LOG_SCALE_VALUE
    )
    if is_skewed and not column.is_date:
        return _bin_by_edges(values, _compute_log_edges(low, high, n_bins), low, high, is_log=True)
    is_integer = bool((present == np.round(present)).all())
    edges = _compute_linear_edges(start, stop, n_bins, is_integer)
    return _bin_by_edges(values, edges, low, high, is_integer=is_integer, is_date=column.is_date)


def _bin_levels(column: ColumnValues) -> HistogramBins:
    """Make a bin for each of the most frequent levels, in their declared order if ordinal."""
    distinct_values, counts, codes = column.factorization
    level_counts = dict(zip(distinct_values, counts.tolist(), strict=True))
    if column.ordered_levels is not None and len(column.ordered_levels) <= 30:
        names = list(column.ordered_levels)
    elif len(distinct_values) > 1000:  # Identifiers or free text, which would be slow to normalize.
        names = sorted(level_counts, key=lambda name: -level_counts[name])
    else:
        level_counts = merge_equivalent_levels(level_counts)
        names = (
            list(level_counts)
            if len(level_counts) <= 2
            else sorted(level_counts, key=lambda n: -level_counts[n])
        )
    n_others = len(names) - _MAX_LEVELS + 1
    is_truncated = n_others > 1 and tuple(names) != column.ordered_levels
    top_levels = names[: _MAX_LEVELS - 1] if is_truncated else names
    bin_names = [*top_levels, f"{n_others:,} others"] if is_truncated else top_levels
    if len(distinct_values) > 1000:
        level_indices = [
            top_levels.index(name) if name in top_levels else None for name in distinct_values
        ]
    else:
        level_indices = find_level_codes(distinct_values, top_levels)
    bin_indices = [
        code if code is not None else len(top_levels) if name.strip() else len(bin_names)
        for name, code in zip(distinct_values, level_indices, strict=True)
    ]
    # A long ordinal scale is drawn like a numeric range.
    ticks = (
        {0.0: bin_names[0], len(bin_names) - 1.0: bin_names[-1]}
        if len(bin_names) > _MAX_LEVELS
        else None
    )
    if column.is_number:  # A number next to a bar could be misread as its count.
        ticks = dict(enumerate(bin_names))
    return HistogramBins(np.array([*bin_indices, len(bin_names)])[codes], bin_names, ticks)


def _compute_trimmed_range(sample: FloatArray, low: float, high: float) -> tuple[float, float]:
    """Return (low, high) without extreme tails, which would leave most bins empty."""
    first = float(np.quantile(sample, 0.01, method="higher"))
    last = float(np.quantile(sample, 0.99, method="lower"))
    span = last - first
    if span == 0 or len(sample) < 20:
        return low, high
    return low if first - low <= span else first, high if high - last <= span else last


def _round_up_step(min_step: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that is at least `min_step`."""
    power = 10.0 ** floor(log10(min_step))
    return next(power * size for size in (1, 2, 5, 10) if power * size >= min_step * (1 - 1e-9))


def _compute_linear_edges(start: float, stop: float, n_bins: int, is_integer: bool) -> FloatArray:
    """Return the edges of about `n_bins` equal bins of round width that cover `start` to `stop`.

    If `is_integer`, the width is at least 1.
    """
    min_step = 1 if is_integer else 4 * np.spacing(max(abs(start), abs(stop)))
    step = _round_up_step(max((stop - start) / (1.3 * n_bins), min_step))
    first, last = floor(start / step + 1e-9), floor(stop / step + 1e-9)
    # Rounded, so that 0.3 falls in the bin from 0.3 and not the one before.
    digits = 1 - floor(log10(step))
    return np.array([round(count * step, digits) for count in range(first, last + 2)])


def _compute_log_edges(low: float, high: float, n_bins: int) -> FloatArray:
    """Return log-spaced edges around `low` to `high`, rounded to two significant digits.

    `n_bins` sets the number of bins per decade, which is at most five.
    """
    decades = log10(high) - log10(low)  # Their ratio may overflow.
    per_decade = float(np.clip(n_bins // decades, 1, 5)) / ceil(decades / 40)
    first, last = floor(log10(low) * per_decade), floor(log10(high) * per_decade)
    return np.array(
        [float(f"{10 ** (count / per_decade):.2g}") for count in range(first, last + 2)]
    )


def _bin_by_edges(
    values: FloatArray,
    edges: FloatArray,
    low: float,
    high: float,
    *,
    is_log: bool = False,
    is_integer: bool = False,
    is_date: bool = False,
) -> HistogramBins:
    """Bin `values` into [edges[i], edges[i + 1]), plus one bin for each tail beyond the edges."""
    step = edges[1] - edges[0]
    digits = 3 if is_log else max(3, 2 + floor(log10(np.abs(edges).max() / step)))

    def format_value(value: float) -> str:
        if not is_date:
            return format_number(value, digits)
        timestamp = np.datetime64(round(value * 86_400), "s")
        return str(timestamp.astype("M8[D]") if step >= 1 else timestamp).replace("T", " ")

    is_unit_width = is_integer and step == 1
    if is_unit_width:
        names = [format_value(edge) for edge in edges[:-1]]
    elif is_integer:
        names = [
            f"{format_value(start)} to {format_value(stop - 1)}" for start, stop in pairwise(edges)
        ]
    else:
        names = [
            f"{format_value(start)} to under {format_value(stop)}"
            for start, stop in pairwise(edges)
        ]
    has_lower_tail, has_upper_tail = bool(low < edges[0]), bool(high >= edges[-1])
    edge_ticks = (
        _select_date_ticks(edges)
        if is_date
        else _select_numeric_ticks(edges, digits, is_log, is_unit_width)
    )
    shift = has_lower_tail - (0.0 if is_unit_width else 0.5)
    ticks = {position + shift: text for position, text in edge_ticks.items()}
    clearance = len(names) / 4
    if has_lower_tail:
        names.insert(0, f"{format_value(low)} to under {format_value(edges[0])}")
        ticks = {0.0: "less"} | {
            position: text for position, text in ticks.items() if position > clearance
        }
    if has_upper_tail:
        names.append(f"{format_value(edges[-1])} to {format_value(high)}")
        end = len(names) - 1.0
        ticks = {
            position: text for position, text in ticks.items() if position < end - clearance
        } | {end: "more"}
    codes = np.searchsorted(edges, values, side="right") - (not has_lower_tail)
    codes[np.isnan(values)] = len(names)
    return HistogramBins(codes, names, ticks, is_log)


def _select_numeric_ticks(
    edges: FloatArray, digits: int, is_log: bool, is_unit_width: bool
) -> dict[float, str]:
    """Return tick text by position, for as many round edges as fit on the axis."""
    step = edges[1] - edges[0]
    counts = np.log10(edges) if is_log else np.round(edges / step)
    counts = counts[:-1] if is_unit_width else counts
    for stride in (1, 2, 4, 5, 10, 20, 25, 50):
        if is_log or f"{stride * step:.1e}"[:3] in ("1.0", "2.0", "2.5", "4.0", "5.0"):
            tick_indices = np.flatnonzero(
                np.abs(counts / stride - np.round(counts / stride)) < 1e-9
            )
            ticks = {
                float(position): format_compact_number(edges[position], digits)
                for position in tick_indices
            }
            max_length = max(map(len, ticks.values()), default=0)
            if len(ticks) < 2:
                break
            if (max_length + 1) * len(edges) / (
                tick_indices[1] - tick_indices[0]
            ) <= _MAX_AXIS_CHARACTERS:
                return ticks
    return {
        float(position): format_compact_number(edges[position], digits)
        for position in (0, len(counts) - 1)
    }


def _select_date_ticks(edges: FloatArray) -> dict[float, str]:
    """Return ticks at the starts of the largest time unit that starts twice within `edges`."""
    first, last = (np.datetime64(round(day * 86_400), "s") for day in edges[[0, -1]])
    for unit in "Y", "M", "D", "h", "m", "s":
        step = np.timedelta64(1, unit)
        starts = np.arange(first.astype(f"M8[{unit}]"), last.astype(f"M8[{unit}]"), step) + step
        if len(starts) >= 2:
            break
    starts = starts[:: ceil(len(starts) / (3 if unit == "Y" else 2)) or 1]
    days = starts.astype("M8[s]").astype(float) / 86_400
    positions = (days - edges[0]) / (edges[1] - edges[0])
    texts = starts.astype("M8[m]") if unit == "h" else starts
    return {
        position: str(text).rpartition("T")[2]
        for position, text in zip(positions, texts, strict=True)
    }
