"""Normalization, merging and ordering of the levels of a categorical column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_SPACES = re.compile(r"(?<![\d\s])\s+|\s+(?![\d\s])")  # except between two numbers
_INTEGER_WITH_POINT = re.compile(r"([+-]?\d+)\.0*")
_DECIMAL_CODE = re.compile(r"[+-]?\d+\.(?!0$)\d+")
NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_BOOLEAN_KEYS = {"false": "0", "true": "1"}
_ABSENT_AND_PRESENT = (
    ("0", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("absent", "present"),
    ("negative", "positive"),
)


def format_level(value: Any) -> str:
    """Return `value` as text, with no decimal point if it is an integer."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def normalize_level(name: str) -> str:
    """Return the key that equivalent level names share. Blank text gives an empty key."""
    key = _SPACES.sub("", " ".join(unicodedata.normalize("NFC", name).casefold().split()))
    integer_match = _INTEGER_WITH_POINT.fullmatch(key)
    return integer_match[1] if integer_match else _BOOLEAN_KEYS.get(key, key)


def merge_equivalent_levels(counts: Mapping[str, int]) -> dict[str, int]:
    """Count each level under its most frequent variant, sorted by number and then by text."""
    variants: dict[str, Counter[str]] = {}
    # Alongside a code such as 250.00 or 401.9, the codes 250 and 250.0 differ too.
    has_decimal_codes = any(_DECIMAL_CODE.fullmatch(name.strip()) for name in counts)
    for name in sorted(counts):
        is_code = has_decimal_codes and _INTEGER_WITH_POINT.fullmatch(name.strip())
        key = name.strip() if is_code else normalize_level(name)
        variants.setdefault(key, Counter())[name.strip()] += counts[name]
    variants.pop("", None)
    sorted_variants = (variants[key] for key in sorted(variants, key=_get_sort_key))
    return {max(names, key=names.__getitem__): names.total() for names in sorted_variants}


def _get_sort_key(key: str) -> tuple[float, str]:
    """Return (leading number, `key`), with infinity if there is none, so that text sorts last."""
    number = NUMBER.match(key)
    return float(number[0]) if number else np.inf, key


def has_natural_order(levels: Sequence[str]) -> bool:
    """Return whether the order from `merge_equivalent_levels` is meaningful for `levels`."""
    return len(levels) <= 2 or all(NUMBER.match(normalize_level(name)) for name in levels)


def order_asymmetric_levels(counts: Mapping[str, int]) -> tuple[str, str]:
    """Return the (absent, present) levels of an asymmetric binary, supplying any unseen one."""
    names = {normalize_level(name): name for name in counts}
    if len(names) == 2 and "0" not in names and all(map(NUMBER.fullmatch, names)):
        smaller, larger = counts
        return smaller, larger
    for absent, present in _ABSENT_AND_PRESENT:
        others = [name for key, name in names.items() if key not in (absent, present)]
        if len(others) < len(names) or not names:
            return (
                names.get(absent, others[0] if others else absent),
                names.get(present, others[0] if others else present),
            )
    *more_frequent, least_frequent = sorted(counts, key=lambda name: -counts[name])
    return more_frequent[0] if more_frequent else "absent", least_frequent


def find_level_codes(names: Sequence[str], levels: Sequence[str]) -> list[int | None]:
    """Return the index in `levels` of each name, or None if it matches no level."""
    exact_codes = {level: code for code, level in enumerate(levels)}
    if all(name in exact_codes for name in names):
        return [exact_codes[name] for name in names]
    normalized_codes = {
        normalize_level(level): code for level, code in reversed(exact_codes.items())
    }
    return [
        exact_codes[name] if name in exact_codes else normalized_codes.get(normalize_level(name))
        for name in names
    ]
