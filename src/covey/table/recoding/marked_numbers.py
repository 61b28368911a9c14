"""Detection of text columns that hold numbers with censoring signs, flags, a unit or labels."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from covey._text import format_quoted_list, quote_text
from covey.table.reading.inference.numbers import detect_formatting, split_numbers
from covey.table.reading.inference.patterns import CURRENCY_PATTERN, is_missing
from covey.table.recoding.cells import (
    BELOW_SIGNS,
    FLAG_PATTERN,
    normalize_units,
    parse_marked_numbers,
    split_marked_numbers,
)
from covey.table.recoding.rules import NumberRule
from covey.table.recoding.vocabulary import Vocabulary

_MIN_DISTINCT_NUMBERS = 3
_MAX_INVALID_FRACTION, _MAX_INVALID_WORDS = 0.05, 3
_MAX_SCALE_POINTS = 21
_UNIT = re.compile(r"[^\W\d_][\w/°%.]{0,11}|°[CF]?|/\w+")
# Next to bare numbers, these scale the number or make it a code.
_AMBIGUOUS_SUFFIX = re.compile(r" ?(?i:k|m|mn|bn|million|billion|thousand)|[a-zA-Z]")
_NONDETECT = re.compile(
    r"(?i)(?:< ?|below )(?:lod|loq|llod|lloq|dl|mdl|rl|detection(?: limit)?)|bdl|bql|blq|bloq|"
    r"(?:not |none |un)detect(?:ed|able)|non-?detect|neg(?:ative)?|traces?"
)
# This also means "no data", so it needs a censored value in the same column.
_AMBIGUOUS_NONDETECT = re.compile(r"(?i)n\.?d\.?")
_NUMERIC_CELL = re.compile(rf"\W{{0,3}}{CURRENCY_PATTERN}?\W{{0,3}}\d++(?![-/|:]\d)")
_INTEGER = re.compile(r"[-+]?\d{1,3}")
_LABELED_POINTS = (
    re.compile(r"\(?(?P<point>[-+]?\d{1,3})(?:\)|\.| ?[-\u2013\u2014=:]| ) ?(?P<label>\D{2,})"),
    re.compile(r"(?P<label>\D{2,}?)(?: [-\u2013=:] |[ :=]*)\(?(?P<point>[-+]?\d{1,3})\)?"),
)


class NumberFinding(NamedTuple):
    rule: NumberRule
    treatments: tuple[str, ...]  # phrases for the reader of a report


def split_labeled_point(cell: str) -> tuple[int, str] | None:
    """Return the number and label of a cell such as "10 - Very likely" or "Hate it!-5"."""
    for pattern in _LABELED_POINTS:
        if (match := pattern.fullmatch(cell)) and any(map(str.isalpha, match["label"])):
            return int(match["point"]), match["label"].strip(" ()")
    return None


def infer_labeled_scale(
    name: str, counts: Mapping[str, int], vocabulary: Vocabulary
) -> NumberFinding | None:
    """Return a rule if `counts` has bare integers, and labels on at most the ends and middle."""
    bare_points = {int(cell) for cell in counts if _INTEGER.fullmatch(cell)}
    if len(bare_points) < 2:
        return None
    cells = [cell for cell in counts if not _INTEGER.fullmatch(cell)]
    labels = {cell: point[0] for cell in cells if (point := split_labeled_point(cell))}
    labels = labels or _number_anchor_words(cells, bare_points, vocabulary)
    labeled_points = set(labels.values())
    points = bare_points | labeled_points
    if not labels or len(labels) < len(cells) or bare_points & labeled_points:
        return None
    low, high = min(points), max(points)
    is_scale = high - low < min(_MAX_SCALE_POINTS, 2 * len(points) + 1)
    # The middle is off center if no row chose one of the ends.
    if not is_scale or len(labeled_points - {low, high}) > 1 or not labeled_points & {low, high}:
        return None
    values = {cell.lower(): float(point) for cell, point in labels.items()}
    ordered = sorted(labels, key=labels.__getitem__)
    treatment = f"a scale with the labelled points {format_quoted_list(ordered)}"
    return NumberFinding(NumberRule(name, labels=tuple(sorted(values.items()))), (treatment,))


def _number_anchor_words(
    words: list[str], bare_points: set[int], vocabulary: Vocabulary
) -> dict[str, int]:
    """Return the point of each of `words`, if they fill the ends and any gap of `bare_points`."""
    low, high = min(bare_points) - 1, max(bare_points) + 1
    free_points = [point for point in range(low, high + 1) if point not in bare_points]
    if low not in (0, 1, -high) or len(words) != len(free_points):
        return {}
    ordered = vocabulary.order_answers(words)
    return {} if ordered is None else dict(zip(ordered, free_points, strict=True))


def infer_marked_numbers(
    name: str, counts: Mapping[str, int], decimal: str | None, *, needs_marks: bool = True
) -> NumberFinding | None:
    """Return a rule if the cells in `counts` are numbers with marks and at most one unit.

    `decimal` resolves 1.234 if no cell does. Without `needs_marks`, bare numbers qualify too.
    """
    # This rejects codes such as A1 and 0/1 without polars' overhead, which dominates a wide table.
    numeric_count = sum(
        count
        for cell, count in counts.items()
        if _NUMERIC_CELL.match(cell) or _NONDETECT.fullmatch(cell)
    )
    if 4 * numeric_count < sum(counts.values()):
        return None
    text = pl.Series(sorted(counts), dtype=pl.String)
    parts = split_marked_numbers(text).drop_nulls()
    is_exact = parts["sign"] == ""
    if parts["number"].filter(is_exact).n_unique() < (_MIN_DISTINCT_NUMBERS if needs_marks else 1):
        return None
    if parts["number"].str.contains("^0[0-9]").any():  # Zero-padded numbers are codes.
        return None
    if (unit := _find_unit(parts["suffix"])) is None:
        return None
    formatting = detect_formatting(split_numbers(parts["number"]))
    if len(formatting.currencies) > 1 or len(formatting.decimals) > 1:
        return None
    decimal = next(iter(formatting.decimals), decimal or ".")
    numbers = parse_marked_numbers(text, decimal, unit)
    is_below = parts["sign"].is_in(BELOW_SIGNS)
    unparsed = text.filter(numbers.is_null()).to_list()
    nondetects = [
        cell
        for cell in unparsed
        if _NONDETECT.fullmatch(cell) or (is_below.any() and _AMBIGUOUS_NONDETECT.fullmatch(cell))
    ]
    labels: dict[str, float] = {}
    if nondetects and not (numbers < 0).any() and len(positive := numbers.filter(numbers > 0)):
        # The smallest value is already halved if the column states a limit.
        smallest = positive.sort()[0] / (1 if is_below.any() else 2)
        labels = dict.fromkeys(map(str.lower, nondetects), smallest)
    invalid = Counter({cell: counts[cell] for cell in unparsed if cell.lower() not in labels})
    if not _are_negligible(invalid, sum(counts.values()), numbers.drop_nulls().n_unique()):
        return None
    has_flags = (normalize_units(parts["suffix"]) != unit) | parts["suffix"].str.contains("[*†‡]")
    is_above = ~is_exact & ~is_below | (parts["suffix"] == "+")
    candidates = {
        "values below a limit count as half of it": is_below.any() or labels,
        "values above a limit count as the limit": is_above.any(),
        "flags after the number are dropped": (has_flags & ~parts["suffix"].is_in(["", "+"])).any(),
        f"the unit {quote_text(unit)} is dropped": unit,
    }
    treatments = [treatment for treatment, applies in candidates.items() if applies]
    if labels:
        treatments.append(f"{format_quoted_list(nondetects, 3)} taken as below the limit")
    if needs_marks and not treatments:
        return None
    if invalid:
        treatments.append(f"{format_quoted_list(list(invalid), 3)} taken as missing")
    rule = NumberRule(name, decimal, unit, tuple(labels.items()))
    return NumberFinding(rule, tuple(treatments))


def _find_unit(suffixes: pl.Series) -> str | None:
    """Return the unit that `suffixes` share, "" if they are flags, or None if they conflict."""
    has_bare_numbers = (suffixes == "").any()
    marks = suffixes.filter(~suffixes.str.contains(r"^[*†‡+]*$")).unique()
    is_flag = marks.str.contains(f"^(?:{FLAG_PATTERN})$")
    if marks.is_empty() or (has_bare_numbers and is_flag.all()):
        return ""
    units = normalize_units(marks).unique()
    # A unit on a minority of the numbers suggests that the others have a different one.
    is_majority = 2 * (suffixes != "").sum() >= len(suffixes)
    if len(units) == 1 and _UNIT.fullmatch(units[0]) and is_majority:
        is_ambiguous = has_bare_numbers and any(map(_AMBIGUOUS_SUFFIX.fullmatch, marks))
        return None if is_ambiguous else units[0]
    # Other suffixes make their cells invalid, which is acceptable if they are rare.
    return "" if has_bare_numbers else None


def _are_negligible(invalid: Counter[str], cell_count: int, distinct_number_count: int) -> bool:
    """Return whether the `invalid` cells are rare, or a few words that stand for no value."""
    words = Counter({cell: count for cell, count in invalid.items() if not is_missing(cell)})
    if words.total() <= _MAX_INVALID_FRACTION * cell_count:
        return True
    has_digits = any(map(str.isdigit, "".join(words)))
    is_punctuation = all(cell.startswith(":") for cell in words)  # Eurostat's "not available"
    is_minority = 4 * words.total() <= cell_count and len(words) <= _MAX_INVALID_WORDS
    # Beside a few numbers, a common word is a level of its own, as "Studio" is beside "1 bed".
    is_measurement = distinct_number_count > _MAX_SCALE_POINTS
    return not has_digits and (is_punctuation or (is_minority and is_measurement))
