"""Ordering of bands such as "18-29", "$50,000 to $74,999" and "60+"."""

import math
import re
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

_NUMBER = re.compile(r"(\d{1,3}(?:[,. ]\d{3})+(?!\d)|\d+)(\.\d+)?(?: ?(k|m|million)\b)?")
_MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6, "million": 1e6}
_BELOW = re.compile(r"<|≤|\b(?:under|below|less|fewer|younger|up to|at most)\b")
_ABOVE = re.compile(r">|≥|\+|\b(?:over|above|more|older|greater|higher|plus|up|at least)\b")
_RANGE_SEPARATOR = re.compile(r"[-\u2013\u2014<]|\b(?:to|and|through|under|less than)\b")
_FILLER = re.compile(r"\b(?:to|and|or|but|than|through|between|from|old|aged?|of|x)\b")
_ZERO_WORDS = ("none", "never", "zero")
_SECONDS = {"minute": 60, "hour": 3600, "day": 86_400, "week": 604_800, "month": 2_629_800}
_SECONDS["year"] = 12 * _SECONDS["month"]


class _Band(NamedTuple):
    low: float
    high: float
    words: frozenset[str]  # the unit, without plural endings


def order_bands(levels: Collection[str]) -> list[str] | None:
    """Return `levels` in ascending order if they are disjoint bands in one unit, or else None."""
    bands = {}
    for level in levels:
        if (band := _parse_band(level.casefold())) is None:
            return None
        bands[level] = band
    has_ranges = any(-math.inf < band.low < band.high < math.inf for band in bands.values())
    if not (has_ranges or _is_capped_scale(bands)):
        return None
    if len(units := {band.words for band in bands.values() if band.words}) > 1:
        if not all(len(words) == 1 and words <= _SECONDS.keys() for words in units):
            return None
        for level, (low, high, words) in bands.items():
            seconds = sum(map(_SECONDS.__getitem__, words))
            bands[level] = _Band(low * (seconds or 1), high * (seconds or 1), words)
    ordered = sorted(bands, key=lambda level: _get_sort_key(bands[level]))
    are_disjoint = all(
        bands[lower].high <= max(bands[upper].low, 0) and bands[lower][:2] != bands[upper][:2]
        for lower, upper in pairwise(ordered)
    )
    return ordered if are_disjoint else None


def _is_capped_scale(bands: dict[str, _Band]) -> bool:
    """Return whether `bands` are consecutive integers with an end such as "10 or younger"."""
    points = sorted(band.high if band.low == -math.inf else band.low for band in bands.values())
    open_ends = [level for level, band in bands.items() if band.low < band.high]
    # Without any word, as in 1, 2 and "3+", the column is read as numbers.
    has_words = any(map(str.isalpha, "".join(open_ends))) or any(
        level.casefold() in _ZERO_WORDS for level in bands
    )
    return (
        bool(open_ends)
        and has_words
        and all(upper - lower in (0, 1) for lower, upper in pairwise(points))
    )


def _get_sort_key(band: _Band) -> tuple[float, float]:
    """Sort by the upper bound, so that "None" precedes "Less than 5"."""
    return band.high, band.low


def _parse_band(text: str) -> _Band | None:
    """Return the bounds and unit of the lowercase `text`, or None if it is not a band."""
    if text in _ZERO_WORDS:
        return _Band(0, 0, frozenset())
    text = re.sub(r"(?<=than )(?:an?|one)\b", "1", text)
    matches = list(_NUMBER.finditer(text))
    if not 1 <= len(matches) <= 2 or re.match(r"[(\[]?-\d", text):
        return None
    bounds = [
        float(re.sub(r"\D", "", match[1]) + (match[2] or ""))
        if not match[1].startswith("0.")
        else float(match[1])
        for match in matches
    ]
    multipliers = [_MULTIPLIERS[match[3] or ""] for match in matches]
    if len(bounds) == 2 and multipliers[0] == 1 and bounds[0] <= bounds[1]:
        multipliers[0] = multipliers[1]  # "25-50k"
    low, high = bounds[0] * multipliers[0], bounds[-1] * multipliers[-1]
    if len(matches) == 2:
        between = text[matches[0].end() : matches[1].start()]
        if low >= high or not (_RANGE_SEPARATOR.search(between) or between.strip() == ","):
            return None
    elif _BELOW.search(text):
        low = -math.inf
    elif _ABOVE.search(text):
        high = math.inf
    remainder = _FILLER.sub(" ", _ABOVE.sub(" ", _BELOW.sub(" ", _NUMBER.sub(" ", text))))
    words = frozenset(word.removesuffix("s") for word in re.findall(r"[^\W\d_]+", remainder))
    return _Band(low, high, words)
