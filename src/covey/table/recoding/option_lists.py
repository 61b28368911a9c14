"""Detection of cells that list the selected options of a question, such as `R;SQL;Python`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from covey.table.recoding.rules import split_options

SEPARATORS = (";", "|", ",")

_MIN_LIST_FRACTION = 0.05  # of the cells
_MIN_OPTIONS, _MAX_OPTIONS = 3, 100
_MIN_OPTION_COUNT, _MIN_OPTION_FRACTION = 2, 0.005  # Rarer ones are write-in answers.
_MIN_COVERAGE = 0.8  # the fraction of all selections that the options account for
_MAX_REPEATING_FRACTION = 0.02  # of the cells. Genotypes and routes repeat a part.
_DECIMAL_COMMA_CELL = re.compile(r"[^,]*\d,\d[^,]*")
_INTEGER_LIST = re.compile(r"\d+(?:,\d{1,2}){2,}")


class OptionList(NamedTuple):
    separator: str
    options: list[str]
    rare_option_count: int


def infer_option_list(counts: Mapping[str, int], *, is_declared: bool = False) -> OptionList | None:
    """Return the separator and options of the cells in `counts`, or None if they are not lists."""
    cell_count = sum(counts.values())
    list_counts = {
        separator: sum(count for cell, count in counts.items() if separator in cell)
        for separator in SEPARATORS
    }
    if not (is_declared or any(map(_INTEGER_LIST.fullmatch, counts))):
        decimal_cells = filter(_DECIMAL_COMMA_CELL.fullmatch, counts)
        list_counts[","] -= sum(counts[cell] for cell in decimal_cells)
    separators = [key for key in SEPARATORS if list_counts[key] >= _MIN_LIST_FRACTION * cell_count]
    if not (separators or is_declared):
        return None
    separator = separators[0] if separators else max(SEPARATORS, key=list_counts.__getitem__)
    cells = sorted(counts)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    positions = defaultdict(set)
    selections = split_options(pl.Series(cells, dtype=pl.String), separator).to_list()
    repeating_count = 0
    for cell, selection in zip(cells, selections, strict=True):
        parts = [*filter(None, selection)]
        repeating_count += counts[cell] * (len(set(parts)) < len(parts))
        for position, option in enumerate(parts):
            spellings[option.lower()][option] += counts[cell]
            positions[option.lower()].add(position)
    totals = Counter({key: variants.total() for key, variants in spellings.items()})
    min_count = max(_MIN_OPTION_COUNT, _MIN_OPTION_FRACTION * cell_count)
    keys = sorted(key for key, count in totals.most_common(_MAX_OPTIONS) if count >= min_count)
    # The parts of "city, state" or of a category path keep their positions, and combine less.
    are_options = (
        len(keys) >= _MIN_OPTIONS
        and len(cells) > len(keys)
        and repeating_count <= _MAX_REPEATING_FRACTION * cell_count
        and 2 * sum(len(positions[key]) > 1 for key in keys) >= len(keys)
        and sum(totals[key] for key in keys) >= _MIN_COVERAGE * totals.total()
    )
    if not (are_options or (is_declared and keys)):
        return None
    options = [spellings[key].most_common(1)[0][0] for key in keys]
    return OptionList(separator, options, len(totals) - len(keys))
