"""Detection of bands and quantile scores of other columns, and of codes built from them.

Such a column adds no information, but its steps put gaps between rows that have none.
"""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations

import numpy as np

from covey._text import format_list
from covey.analysis.roles.bands import MAX_LOG_CHANCE, find_ordered_sources, is_banding
from covey.analysis.roles.row_sample import sample_encoded_columns
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.column_selection import Role, build_used_schema
from covey.table.column_stats import MAX_USABLE_LEVELS
from covey.table.partitioned import AnyTable
from covey.table.schema import Kind

_MAX_BANDS = 101  # percentiles from 0 to 100
_MIN_ROWS_PER_BAND = 4
# Answers on a scale this short can follow another question exactly, so the name must agree too.
_MAX_SHORT_SCALE = 7
# Each column is compared with this many of the nearest, so that time is linear in the width.
_MAX_NEARBY_SOURCES, _MAX_NEARBY_BANDS = 100, 6
_MAX_COMBINED_BANDS = 4
_MAX_NAME_TOKENS = 12
_NAME_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_ORDERED_KINDS = (Kind.NUMERIC, Kind.ORDINAL)
_SCALAR_KINDS = (*_ORDERED_KINDS, Kind.NOMINAL, Kind.BINARY)


@dataclass(frozen=True)
class Derivation:
    sources: tuple[str, ...]
    is_banding: bool  # False for a function of bands

    @property
    def description(self) -> str:
        return f"{'bands of' if self.is_banding else 'built from'} {format_list(self.sources)}"

    @property
    def note(self) -> str:
        return f"Its values are {self.description}."


def find_derived_columns(
    table: AnyTable, roles: Sequence[Role], requested: Set[str]
) -> dict[str, Derivation]:
    """Return the used columns, other than `requested` ones, that other used columns determine."""
    roles = [role for role in roles if role.used and role.kind in _SCALAR_KINDS]
    is_optional = np.array([role.name not in requested for role in roles], bool)
    is_ordered = np.array([role.kind in _ORDERED_KINDS for role in roles], bool)
    if len(roles) < 2 or not is_optional.any() or not is_ordered.any():
        return {}
    names = [role.name for role in roles]
    columns = sample_encoded_columns(table, build_used_schema(roles))
    columns[np.isinf(columns)] = np.nan  # Encoding reports it later, with its row.
    sorted_columns = np.sort(columns, axis=1)
    distinct_counts = 1 + np.count_nonzero(sorted_columns[:, 1:] > sorted_columns[:, :-1], axis=1)
    is_optional &= distinct_counts > 1

    max_bands = min(_MAX_BANDS, columns.shape[1] // _MIN_ROWS_PER_BAND)
    band_sources = _find_bands(
        table,
        names,
        columns,
        distinct_counts,
        np.flatnonzero(is_optional & (distinct_counts <= max_bands)),
        np.flatnonzero(is_ordered),
    )
    derivations = {
        band: Derivation((names[source],), True) for band, source in band_sources.items()
    }
    is_optional[list(band_sources)] = False
    candidates = np.flatnonzero(is_optional & (distinct_counts <= MAX_USABLE_LEVELS))
    for index, bands in _find_band_functions(columns, candidates, band_sources):
        derivations[index] = Derivation(tuple(names[band] for band in bands), False)
    return {names[index]: derivations[index] for index in sorted(derivations)}


def _find_bands(
    table: AnyTable,
    names: Sequence[str],
    columns: FloatArray,
    distinct_counts: IntArray,
    candidates: IntArray,
    sources: IntArray,
) -> dict[int, int]:
    """Map each of `candidates` that is a banding to the one of `sources` with most values."""
    if not len(candidates):
        return {}
    sources_by_name = {_split_tokens(names[source]): source for source in sources.tolist()}
    band_sources = {}
    for index in candidates.tolist():
        named = [
            sources_by_name[tokens]
            for tokens in _list_token_runs(names[index])
            if tokens in sources_by_name
        ]
        nearby = _select_nearest(sources, index, _MAX_NEARBY_SOURCES)
        nearby = nearby[distinct_counts[nearby] > _MAX_SHORT_SCALE]
        compared = np.union1d(nearby, np.array(named, int))
        compared = compared[distinct_counts[compared] > distinct_counts[index]]
        if not len(compared):
            continue
        ordered = find_ordered_sources(columns[index], columns, compared)
        get_counts = partial(_count_levels, table, names[index])
        for source in ordered[np.argsort(-distinct_counts[ordered], stable=True)].tolist():
            if is_banding(columns[index], columns[source], get_counts):
                band_sources[index] = source
                break
    return band_sources


def _count_levels(table: AnyTable, name: str) -> list[int]:
    """Return the row count of each value of column `name`, or unequal counts if it has many."""
    counts = table.column_stats[name].count_values(MAX_USABLE_LEVELS)
    return [0, 1] if counts is None else list(counts.values())


def _split_tokens(name: str) -> tuple[str, ...]:
    """Return the lowercase words and numbers of a column name."""
    return tuple(token.casefold() for token in _NAME_TOKEN.findall(name))


def _list_token_runs(name: str) -> list[tuple[str, ...]]:
    """Return the runs of consecutive tokens of `name`, which may be the name of its source."""
    tokens = _split_tokens(name)[:_MAX_NAME_TOKENS]
    return [tokens[start:stop] for start, stop in combinations(range(len(tokens) + 1), 2)]


def _select_nearest(indices: IntArray, index: int, count: int) -> IntArray:
    """Return `count` consecutive elements of the ascending `indices`, centered on `index`."""
    start = max(min(int(indices.searchsorted(index)) - count // 2, len(indices) - count), 0)
    return indices[start : start + count]


def _find_band_functions(
    columns: FloatArray, candidates: IntArray, band_sources: dict[int, int]
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield each of `candidates` that is a function of bands, with a minimal set of them."""
    if not band_sources:
        return
    all_bands, functions = np.array(list(band_sources)), set()
    pair_rows = lru_cache(maxsize=256)(partial(_pair_equal_rows, columns))
    for index in candidates.tolist():
        functions.add(index)
        # A column is never explained by its own bands, nor by those of an excluded column.
        bands = tuple(
            band
            for band in _select_nearest(all_bands, index, _MAX_NEARBY_BANDS).tolist()
            if band_sources[band] not in functions
        )
        subsets = (
            subset
            for size in range(1, _MAX_COMBINED_BANDS + 1)
            for subset in combinations(bands, size)
        )
        values = columns[index]
        # A function of some of the bands is a function of all of them.
        is_possible = bool(bands) and _agree_in_pairs(values, pair_rows(bands))
        subset = (
            next((subset for subset in subsets if _is_function(values, pair_rows(subset))), None)
            if is_possible
            else None
        )
        if subset is None:
            functions.remove(index)
        else:
            yield index, subset


def _pair_equal_rows(columns: FloatArray, indices: tuple[int, ...]) -> IntArray:
    """Return (2, n_pairs) rows: each with the next that equals it in `columns[indices]`."""
    keys = columns[list(indices)]
    order = np.lexsort(keys)
    is_equal = (keys[:, order[1:]] == keys[:, order[:-1]]).all(axis=0)
    return np.array([order[:-1][is_equal], order[1:][is_equal]])


def _agree_in_pairs(values: FloatArray, pairs: IntArray) -> bool:
    """Return whether the two rows of each pair have equal `values`, unless one is missing."""
    first, second = values[pairs]
    return not ((first < second) | (first > second)).any()


def _is_function(values: FloatArray, pairs: IntArray) -> bool:
    """Return whether `values` agree in all `pairs`, and that would not happen by chance."""
    if not _agree_in_pairs(values, pairs):
        return False
    distinct, counts = np.unique_counts(values[values == values])
    first, second = values[pairs]
    frequencies = counts[distinct.searchsorted(first[first == second])] / counts.sum()
    return bool(np.log(frequencies).sum() < MAX_LOG_CHANCE)
