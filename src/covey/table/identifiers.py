"""Detection of ids, counters, dates and free text, which are not useful as features."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

import numpy as np
import polars as pl

from covey.table.column_stats import MAX_USABLE_LEVELS, ColumnStats, get_sample_indices
from covey.table.large_integers import has_float_collisions
from covey.table.levels import NUMBER
from covey.table.reading.inference.dates import is_date_like

_MIN_IDENTIFIER_COUNT = 20
_MAX_REPEATS = 20
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DIGIT = re.compile(r"\d")
_CODE = re.compile(r"0\d|\+|\d{15}")
_VERSION = re.compile(r"\d\d?\.\d\d?\.\d\d?")
_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_ID_SUFFIXES = {"zip", "zipcode", "postcode", "postalcode", "phonenumber", "ssn"}
_SERIAL_SUFFIXES = {"no", "nr", "num", "number", "key", "code", "serial"}
_SERIAL_NAMES = {"index", "row", "unnamed", "obs", "case", "record", "respondent", "subject"}
_RANK_WORDS = {"rank", "rk", "ranking"}
# With more rows for each value, a sorted measurement has no gaps either.
_MIN_RANKS_PER_ROW = 0.4


class Reason(StrEnum):
    """Why a column is excluded."""

    DECLARED = "not a feature, as the file declares"
    INDEX = "the dataframe's index"
    IGNORED = "left out as asked"
    EMPTY = "all missing"
    CONSTANT = "constant"
    ID = "id"
    COUNTER = "counter"
    DATE = "date"
    FREE_TEXT = "free text"
    MANY_LEVELS = "too many levels"
    NUMBERS_AS_TEXT = "numbers stored as text"
    NESTED = "lists or objects"
    CONTACT = "email addresses or phone numbers"
    PROFILED = "described, but not clustered"
    ROW_NAMES = "the row names"
    SURVEY_METADATA = "survey platform metadata"
    DERIVED = "derived from other columns"
    SUPPLEMENTARY = "supplementary"


def find_numeric_exclusion_reason(stats: ColumnStats) -> Reason | None:
    """Return why to exclude a numeric column, or None. Duplicates are counted on `stats.sample`."""
    if stats.n_missing >= stats.n_rows - 1:
        return None
    if _is_rank(stats):
        return Reason.COUNTER
    if not stats.is_integer:
        return None
    if has_float_collisions(stats):
        counts = stats.count_values(MAX_USABLE_LEVELS)
        return Reason.ID if counts is None else _classify_text(stats.name, Counter(counts))
    if _is_counter(stats):
        return Reason.COUNTER
    minimum, maximum = stats.value_range
    range_size = min(maximum - minimum + 1, 1e300)
    is_named_id, is_named_serial = _classify_name(stats.name)
    if range_size == 1 or (not is_named_id and range_size < 0.9 * (stats.n_rows - stats.n_missing)):
        return None
    numbers = np.sort(np.asarray(stats.sample))
    n_repeats = np.count_nonzero(numbers[1:] == numbers[:-1])
    n_distinct = len(numbers) - n_repeats
    if is_named_id and (n_distinct > _MIN_IDENTIFIER_COUNT or not n_repeats):
        return Reason.ID
    if is_named_serial and n_distinct > _MIN_IDENTIFIER_COUNT and n_repeats <= 0.02 * len(numbers):
        return Reason.ID
    # Measurements collide by chance, least often under a uniform distribution. Far fewer
    # collisions than that indicate assigned identifiers.
    expected_collisions = len(numbers) + range_size * math.expm1(-len(numbers) / range_size)
    return (
        Reason.ID if expected_collisions >= 10 and n_repeats <= expected_collisions / 20 else None
    )


def _is_counter(stats: ColumnStats) -> bool:
    """Return whether at least 80% of the steps between values are +1, or at least 80% are -1.

    This requires 20 values, or 10 if the first is 0 or 1.
    """
    n_present, step_counts = stats.n_rows - stats.n_missing, stats.step_counts
    if n_present < _MIN_IDENTIFIER_COUNT and not (n_present >= 10 and step_counts.first in (0, 1)):
        return False
    return max(step_counts.n_increments, step_counts.n_decrements) >= 0.8 * (n_present - 1)


def _is_rank(stats: ColumnStats) -> bool:
    """Return whether a column ranks the rows in file order or its reverse, allowing ties."""
    n_present = stats.n_rows - stats.n_missing
    minimum, maximum = stats.value_range
    if not (minimum >= 0 and _MIN_IDENTIFIER_COUNT <= maximum <= n_present):
        return False
    is_named_rank = not _RANK_WORDS.isdisjoint(split_name(stats.name)[-1:])
    if not is_named_rank and (minimum > 0.1 * maximum or maximum < _MIN_RANKS_PER_ROW * n_present):
        return False
    ranks = np.asarray(stats.sample, np.float64)
    is_ascending = bool((ranks[1:] >= ranks[:-1]).all())
    if not (is_ascending or (ranks[1:] <= ranks[:-1]).all()):
        return False
    if is_named_rank:
        return True
    if stats.is_integer:  # Dense ranks, as in 1, 2, 2, 3, skip no value.
        steps = stats.step_counts
        if minimum <= 1 and max(steps.n_increments, steps.n_decrements) == maximum - minimum:
            return True
    # In 1, 2, 2, 4 and in 1, 2.5, 2.5, 4, an untied row has its own position.
    indices = np.arange(n_present) if len(ranks) == n_present else get_sample_indices(stats.n_rows)
    positions = indices + 1 if is_ascending else n_present - indices
    return len(positions) == len(ranks) and np.mean(ranks == positions) >= _MIN_RANKS_PER_ROW


def split_name(name: str) -> list[str]:
    """Return the lowercase words of a column name, in snake case, camel case or prose."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return [word.lower() for word in _WORD.findall(ascii_name)]


def _classify_name(name: str) -> tuple[bool, bool]:
    """Return whether `name` denotes an id, and whether it suggests a serial number."""
    words = split_name(name) or [""]
    joined = "".join(words)
    is_id = (
        not _ID_WORDS.isdisjoint((words[0], words[-1]))
        or not _ID_SUFFIXES.isdisjoint((words[-1], "".join(words[-2:])))
        or re.fullmatch(r"(cust|customer|user|client|order|item|product|row)id", joined) is not None
    )
    return is_id, words[-1] in _SERIAL_SUFFIXES or joined in _SERIAL_NAMES


def find_text_exclusion_reason(stats: ColumnStats) -> Reason | None:
    """Return why to exclude a text column, or None. High cardinality is classified on a sample."""
    counts = stats.count_values(MAX_USABLE_LEVELS)
    if counts is not None:
        return _classify_text(stats.name, _strip_keys(counts))
    reason = _classify_text(stats.name, _strip_keys(Counter(stats.sample)))
    return reason or Reason.MANY_LEVELS


def find_non_numeric_tokens(stats: ColumnStats) -> list[str]:
    """Return the non-numeric tokens among numbers stored as text, most frequent first."""
    counts = _strip_keys(stats.count_values(MAX_USABLE_LEVELS) or Counter(stats.sample))
    tokens = sorted(counts, key=lambda text: (-counts[text], text))
    return [text for text in tokens if not NUMBER.fullmatch(text)]


def _strip_keys(counts: Mapping[str, int]) -> Counter[str]:
    """Return `counts` with stripped keys, summing those that become equal and dropping blanks."""
    stripped: Counter[str] = Counter()
    for text, count in counts.items():
        stripped[text.strip()] += count
    del stripped[""]
    return stripped


def _classify_text(name: str, counts: Counter[str]) -> Reason | None:
    """Return why to exclude the column `name` with these value `counts`, or None."""
    n_values, n_levels = counts.total(), len(counts)
    if _are_dates(counts):
        return Reason.DATE
    if n_levels < 5:
        return None
    is_named_id = _classify_name(name)[0]
    if n_levels > 10 and not is_named_id and _are_numbers(counts):
        return Reason.NUMBERS_AS_TEXT

    mean_word_count = len(" ".join(counts).split()) / n_levels
    if mean_word_count >= 4 and sum(count == 1 for count in counts.values()) >= 0.3 * n_levels:
        return Reason.FREE_TEXT
    is_mostly_distinct = (
        n_levels > max(_MIN_IDENTIFIER_COUNT, n_values / 2) or n_levels == n_values >= 8
    )
    if is_mostly_distinct or (is_named_id and n_levels > _MIN_IDENTIFIER_COUNT):
        return Reason.FREE_TEXT if mean_word_count >= 2 else Reason.ID
    return None


def _are_dates(counts: Counter[str]) -> bool:
    """Return whether the values in `counts` are mostly dates, and not all versions like 1.2.10."""
    if not any(map(_DIGIT.search, counts)) or all(map(_VERSION.fullmatch, counts)):
        return False
    values = [text for text in sorted(counts) for _ in range(min(counts[text], _MAX_REPEATS))]
    return is_date_like(pl.Series(values, dtype=pl.String))


def _are_numbers(counts: Counter[str]) -> bool:
    """Return whether the values are measurements, allowing some words, and not digit codes."""
    numbers = list(filter(NUMBER.fullmatch, counts))
    if sum(map(counts.__getitem__, numbers)) < 0.8 * counts.total() or any(
        map(_CODE.match, numbers)
    ):
        return False
    return any("." in number for number in numbers) or len(set(map(len, numbers))) > 1
