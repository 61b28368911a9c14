"""Detection of columns whose levels are the points of an answer scale, or bands."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from covey.table.levels import normalize_level
from covey.table.recoding.bands import order_bands
from covey.table.recoding.marked_numbers import split_labeled_point
from covey.table.recoding.vocabulary import Vocabulary

MIN_ORDERED_LEVELS = 3
_NUMERIC_CODES = ("-99", "-999", "-9", "99", "999")  # Qualtrics writes -99 among words too.


def is_off_scale(level: str, vocabulary: Vocabulary) -> bool:
    """Return whether `level` is an off-scale answer, with or without a code such as "99 - "."""
    labeled_point = split_labeled_point(level)
    return vocabulary.is_off_scale(level if labeled_point is None else labeled_point[1])


def find_off_scale_cells(cells: Collection[str], vocabulary: Vocabulary) -> list[str]:
    """Return the off-scale `cells`, except one that is a point of the other cells' scale."""
    off_scale = [cell for cell in sorted(cells) if is_off_scale(cell, vocabulary)]
    on_scale = [cell for cell in cells if cell not in off_scale]
    words = [cell for cell in on_scale if cell not in _NUMERIC_CODES]
    if not words:
        return off_scale
    if vocabulary.order_answers(words):
        off_scale, on_scale = sorted(set(cells).difference(words)), words
    return [cell for cell in off_scale if not vocabulary.order_answers([*on_scale, cell])]


def find_off_scale_levels(ordered_levels: Sequence[str], vocabulary: Vocabulary) -> list[str]:
    """Return the off-scale levels of a declared order. One in the middle is the neutral point."""
    middle = (len(ordered_levels) - 1) / 2
    off_scale = sorted(find_off_scale_cells(ordered_levels, vocabulary), key=ordered_levels.index)
    if len(off_scale) == 1 and ordered_levels.index(off_scale[0]) == middle:
        return []
    return off_scale if len(ordered_levels) - len(off_scale) >= 2 else []


def order_levels(levels: Sequence[str], vocabulary: Vocabulary) -> list[str] | None:
    """Return `levels` from low to high if they are words of a scale or bands, or else None."""
    if (ordered := vocabulary.order_answers(levels) or order_bands(levels)) is not None:
        return ordered
    points = {level: point for level in levels if (point := split_labeled_point(level))}
    labels = {label for _, label in points.values()}
    if len(labels) == len(levels) and vocabulary.order_answers(labels):
        return sorted(points, key=points.__getitem__)  # "1 - Agree" keeps the order of its codes.
    return None


def complete_scales(scales: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """Add to each column's levels the points that no row chose, from the other columns' scales.

    A column takes the most common scale that contains its own, so that ranks match across items.
    """
    keys = {name: tuple(map(normalize_level, levels)) for name, levels in scales.items()}
    frequencies = Counter(keys.values())
    spellings = {key: scales[name] for name, key in reversed(keys.items())}
    completed = {}
    for name, key in keys.items():
        supersets = (other for other in frequencies if set(other).issuperset(key))
        best = max(supersets, key=lambda other: (len(other) > 2, frequencies[other], len(other)))
        own_spellings = dict(zip(key, scales[name], strict=True))
        completed[name] = tuple(map(own_spellings.get, best, spellings[best], strict=True))
    return completed
