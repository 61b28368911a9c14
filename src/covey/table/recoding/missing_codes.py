"""Detection of numeric missing-value codes, such as 99 on a scale of 1 to 5."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import Array
from covey.table.column_stats import ColumnStats
from covey.table.levels import format_level
from covey.table.partitioned import AnyTable
from covey.table.recoding.rules import MissingRule
from covey.table.table import Table

_DIGIT_COUNTS = range(2, 10)
_NINES = frozenset(
    float("9" * digit_count + decimals)
    for digit_count in _DIGIT_COUNTS
    for decimals in ("", ".9", ".99")
) | {999.25}
# Codebooks count down from the nines, or repeat another digit, for "refused" and "don't know".
_LONG_CODES = _NINES | {
    float(code)
    for digit_count in _DIGIT_COUNTS
    for code in (
        *range(10**digit_count - 4, 10**digit_count),
        *(digit * digit_count for digit in "678"),
    )
}
_NEGATIVE_CODES = frozenset(-code for code in (*_LONG_CODES, *range(1, 10)))
_EXTREME_CODES = _LONG_CODES | _NEGATIVE_CODES | {9.0}

_EXTREME_COUNT = 16  # distinct values that are counted at each end of a column
_MAX_SCALE_POINT = 12
_MIN_MEASUREMENT_VALUES = 10
_MIN_RATIO, _MIN_SINGLE_RATIO = 4, 10  # of a code to the largest other magnitude
_MIN_REPEATS = 3
# A scale ends abruptly, with this many rows on its top point. A count thins out.
_MIN_TOP_COUNT, _MIN_TOP_FRACTION = 8, 0.03
_MIN_AGREEING_COLUMNS = 3

type _Counts = dict[float, int]


class _Candidate(NamedTuple):
    """Values that may be codes. `scale` is the range of the others, if they form a short scale."""

    codes: frozenset[float]
    scale: tuple[float, float] | None
    is_certain: bool
    is_plausible: bool = False  # certain if several columns agree


def infer_missing_codes(table: AnyTable, names: Sequence[str]) -> list[MissingRule]:
    """Return a rule for each of the numeric columns `names` that has missing-value codes."""
    stats = table.column_stats
    counts, unresolved = {}, []
    for name in names:
        if _EXTREME_CODES.isdisjoint(map(_round_code, stats[name].value_range)):
            continue
        if (value_counts := stats[name].count_values(2 * _EXTREME_COUNT)) is not None:
            counts[name] = {_round_code(float(key)): count for key, count in value_counts.items()}
        elif _may_have_codes(stats[name]):
            unresolved.append(name)
    if unresolved:
        counts |= table.reduce(partial(_count_column_extremes, unresolved), _merge_extremes)
    candidates = [
        (name, candidate)
        for name in names
        if name in counts
        for candidate in _find_candidates(counts[name], stats[name].n_rows - stats[name].n_missing)
    ]
    support: Counter[tuple[float, float]] = Counter()
    for _, (codes, scale, is_certain, is_plausible) in candidates:
        for code in codes if scale else ():
            assert scale is not None
            support[code, scale[1]] += _MIN_AGREEING_COLUMNS if is_certain else is_plausible
    codes_by_name: dict[str, set[float]] = {}
    for name, (codes, scale, is_certain, _) in candidates:
        if is_certain or (
            scale
            and any(
                code in codes and scale[1] <= top and count >= _MIN_AGREEING_COLUMNS
                for (code, top), count in support.items()
            )
        ):
            codes_by_name.setdefault(name, set()).update(codes)
    return [
        MissingRule(name, tuple(map(format_level, sorted(codes))))
        for name, codes in codes_by_name.items()
    ]


def share_scale_codes(
    stats: Mapping[str, ColumnStats], names: Sequence[str], rules: Sequence[MissingRule]
) -> list[MissingRule]:
    """Return rules that give the codes of `rules` to the other `names` on the same short scale.

    A later file may have a code in an item that had none. `stats` exclude the codes.
    """
    scales = {
        name: stats[name].value_range
        for name in (names if rules else ())
        if stats[name].is_integer and max(map(abs, stats[name].value_range)) <= _MAX_SCALE_POINT
    }
    own_codes = {rule.column: set(rule.values) for rule in rules}
    scale_codes: dict[tuple[float, float], set[str]] = defaultdict(set)
    for name, scale in scales.items():
        # A column that starts at 0 may be a count, which can reach 9 later.
        scale_codes[scale].update(
            code
            for code in own_codes.get(name, ())
            if scale[0] == 1 or abs(float(code)) in _LONG_CODES
        )
    return [
        MissingRule(name, tuple(sorted(codes, key=float)))
        for name, scale in scales.items()
        if (codes := scale_codes[scale] - own_codes.get(name, set()))
    ]


def _round_code(value: float) -> float:
    """Return the code that `value` is the float32 rounding of, or else `value`."""
    rounded = round(value, 2)
    return rounded if abs(rounded) in _NINES and float(np.float32(rounded)) == value else value


def _may_have_codes(stats: ColumnStats) -> bool:
    """Return whether the sample leaves a gap before an extreme code. This saves a full count."""
    counts = _count_extremes(np.asarray(stats.sample))
    counts |= dict.fromkeys(map(_round_code, stats.value_range), _MIN_REPEATS)
    return any(candidate.is_certain for candidate in _find_candidates(counts, stats.n_rows))


def _count_extremes(numbers: Array) -> _Counts:
    """Count the `_EXTREME_COUNT` lowest and highest distinct `numbers`."""
    values, counts = np.unique(numbers[numbers == numbers], return_counts=True)
    is_extreme = np.ones(len(values), bool)
    is_extreme[_EXTREME_COUNT:-_EXTREME_COUNT] = False
    extremes = map(_round_code, values[is_extreme].astype(float).tolist())
    return dict(zip(extremes, counts[is_extreme].tolist(), strict=True))


def _count_column_extremes(names: Sequence[str], table: Table) -> dict[str, _Counts]:
    return {name: _count_extremes(table.column_values[name].numbers) for name in names}


def _merge_extremes(left: dict[str, _Counts], right: dict[str, _Counts]) -> dict[str, _Counts]:
    merged = {}
    for name in left:
        items = sorted((Counter(left[name]) + Counter(right[name])).items())
        merged[name] = dict(items[:_EXTREME_COUNT] + items[-_EXTREME_COUNT:])
    return merged


def _find_candidates(counts: Mapping[float, int], value_count: int) -> list[_Candidate]:
    """Return the possible codes above and below the other values of `counts`."""
    values = sorted(counts)
    low_codes = _split_low_codes(values)
    high_codes = _split_high_codes(values[len(low_codes) :])
    others = values[len(low_codes) : len(values) - len(high_codes)]
    if len(others) < 2:
        return []
    is_scale = (
        all(value.is_integer() and abs(value) <= _MAX_SCALE_POINT for value in others)
        and others[0] <= 3
        and others[-1] - others[0] < len(others) + len(others) // 4
    )
    judge = _judge_scale_codes if is_scale else _judge_measurement_codes
    return [
        judge(frozenset(codes), others, counts, value_count)
        for codes in (low_codes, high_codes)
        if codes
    ]


def _split_low_codes(values: list[float]) -> list[float]:
    """Return the lowest of the ascending `values` if they look like codes, and stand apart."""
    negative = [value for value in values if value < 0]
    # A scale from -3 to 3, or one from -2 to 2 without a zero, is symmetric or has no gap.
    short = [value for value in negative if value > -10]
    is_signed_scale = -1 in short and (0 in values or -short[0] >= values[-1] - 1)
    if _NEGATIVE_CODES.issuperset(negative) and not is_signed_scale:
        return negative
    codes = [value for value in negative if -value in _NINES]
    return codes if values[: len(codes)] == codes else codes[: int(values[0] in codes)]


def _split_high_codes(values: list[float]) -> list[float]:
    """Return the most of the ascending `values` that look like codes, and stand apart."""
    for index in range(1, len(values)):
        codes, largest = values[index:], max(values[index - 1], -values[0])
        if _LONG_CODES.issuperset(codes) and codes[0] >= _MIN_RATIO * largest:
            return codes
        is_short = 9 in codes and _LONG_CODES.issuperset(set(codes) - {7, 8, 9})
        if is_short and codes[0] - largest >= 2:
            return codes
    return []


def _is_sparse_tail(codes: frozenset[float], counts: Mapping[float, int]) -> bool:
    """Return whether the negative `codes` are each rare and approach 0, as in a signed column."""
    return max(codes) > -7 and max(counts[code] for code in codes) < _MIN_REPEATS


def _judge_scale_codes(
    codes: frozenset[float], points: list[float], counts: Mapping[float, int], value_count: int
) -> _Candidate:
    """Judge `codes` outside the short scale `points`."""
    code_count, scale = sum(counts[code] for code in codes), (points[0], points[-1])
    top_count = counts[points[-1]]
    is_abrupt = top_count >= max(_MIN_TOP_COUNT, _MIN_TOP_FRACTION * (value_count - code_count))
    is_repeated = code_count >= _MIN_REPEATS
    if all(abs(code) in _LONG_CODES for code in codes):
        has_nines = any(abs(code) in _NINES for code in codes)
        return _Candidate(codes, scale, is_abrupt or (is_repeated and has_nines), True)
    if max(codes) < 0:
        is_apart = points[0] - max(codes) >= (2 if len(points) > 2 else 5)
        is_repeated &= not _is_sparse_tail(codes, counts)
        return _Candidate(codes, scale, is_apart and is_repeated, is_apart)
    is_apart = min(codes) - points[-1] >= 3
    return _Candidate(codes, scale, is_abrupt and is_repeated and is_apart, is_abrupt)


def _judge_measurement_codes(
    codes: frozenset[float], others: list[float], counts: Mapping[float, int], value_count: int
) -> _Candidate:
    """Judge `codes` outside `others`, the most extreme of a measurement's other values."""
    code_count = sum(counts[code] for code in codes)
    is_repeated = code_count >= _MIN_REPEATS
    ratio = min(map(abs, codes)) / max(others[-1], -others[0])
    has_nines = any(abs(code) in _NINES for code in codes)
    is_far = has_nines and (
        ratio >= _MIN_RATIO
        if is_repeated
        else ratio >= _MIN_SINGLE_RATIO and max(map(abs, codes)) > 100
    )
    if max(codes) < 0:
        has_short_nine = -9 in codes and not _is_sparse_tail(codes, counts)
        is_conventional = has_nines or has_short_nine or (codes == {-1} and others[0] >= 5)
        is_certain = is_far or (is_conventional and is_repeated and others[0] >= 0)
    else:
        price_count = sum(f"{value:g}".endswith("9") for value in others)
        is_certain = is_far and 2 * price_count < len(others)
    is_measurement = len(others) >= _MIN_MEASUREMENT_VALUES and 2 * code_count <= value_count
    return _Candidate(codes, None, is_certain and is_measurement)
