"""The kind and levels of each column, and the encoding of a table as numbers and level codes."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from covey.runtime.arrays import Array, FloatArray
from covey.runtime.error_context import InvalidRowError
from covey.table.column import ColumnValues
from covey.table.column_stats import MAX_USABLE_LEVELS, ColumnStats
from covey.table.large_integers import has_float_collisions
from covey.table.levels import (
    find_level_codes,
    format_level,
    has_natural_order,
    merge_equivalent_levels,
    order_asymmetric_levels,
)
from covey.table.questions import QuestionOption, split_question
from covey.table.table import Table, TableHeader, to_table
from covey.table.tiles import stack_columns

MAX_LEVELS = 100_000
_MAX_LISTED_LEVELS = 30


class Kind(StrEnum):
    NUMERIC = "numeric"
    ORDINAL = "ordinal"
    NOMINAL = "nominal"
    BINARY = "binary"
    ASYMMETRIC_BINARY = "asymmetric_binary"
    MULTI_SELECT = "multi_select"  # one option of a question, with two levels

    @property
    def is_quantitative(self) -> bool:
        """Whether the column is encoded as one number: its value, or the rank of its level."""
        return self in (Kind.NUMERIC, Kind.ORDINAL)


# One kind for all columns, one per column, or a mapping from name or index. In the mapping, a list
# of levels in ascending order declares an ordinal column.
type Kinds = str | Sequence[str] | Mapping[Any, str | Sequence[Any] | QuestionOption] | None
type KindSpec = Kind | tuple[str, ...] | QuestionOption
type UnseenLevels = dict[str, dict[str, int]]  # column -> level -> count


@dataclass(frozen=True, slots=True)
class ColumnSchema:
    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # in the order of their codes; none for a numeric column
    option: QuestionOption | None = None  # for a multi-select column

    @property
    def kind_spec(self) -> KindSpec:
        """The value in `kinds` from which `infer_column` returns this kind, order and option."""
        return self.levels if self.kind == Kind.ORDINAL else self.option or self.kind

    @property
    def question_key(self) -> tuple[bool, str]:
        """A key that the options of one multi-select question share, and no other columns do."""
        return (False, self.name) if self.option is None else (True, self.option.question)


class EncodedTable(NamedTuple):
    values: FloatArray  # (n_rows, n_columns) float64, C-ordered; NaN for a missing value
    unseen: UnseenLevels  # levels absent from the schema, which were encoded as missing


@dataclass(frozen=True)
class Schema:
    columns: tuple[ColumnSchema, ...]

    @classmethod
    def infer(cls, table: Any, kinds: Kinds = None, *, max_levels: int = MAX_LEVELS) -> Self:
        """Take each column's kind from `kinds`, or else from its dtype.

        Numbers and dates are numeric, an Enum or ordered categorical is ordinal, and text is
        nominal. Booleans, and columns of exactly two strings or two integers, are binary.
        """
        table = to_table(table)
        specified_kinds = resolve_kinds(table, kinds)
        return cls(
            tuple(
                infer_column(column, specified_kinds.get(column.name), max_levels)
                for column in table.column_values.values()
            )
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def question_weights(self) -> FloatArray:
        """Each column's weight if every question has 1, which its options share equally."""
        sizes = Counter(column.question_key for column in self.columns)
        return np.array([1 / sizes[column.question_key] for column in self.columns])

    def encode(self, table: Any) -> EncodedTable:
        """Return numbers unchanged and categories as codes, with NaN for missing and unseen.

        Columns are matched by name, in any order, and others are ignored. The result may be a
        view of a float64 input array, so do not write to it.
        """
        table = to_table(table)
        columns, unseen = self.encode_columns(table)
        values = stack_columns(columns, table.get_source_matrix(columns))
        if np.isinf(values).any():
            for column, column_values in zip(self.columns, values.T, strict=True):
                check_no_infinity(column.name, column_values, table.start)
        return EncodedTable(values, unseen)

    def encode_columns(self, table: Table) -> tuple[list[Array], UnseenLevels]:
        """Like `encode`, but return separate columns of any dtype, not checked for infinity."""
        columns, unseen = [], {}
        for column, column_values in zip(
            self.columns, table.select_columns(self.names), strict=True
        ):
            if column.kind == Kind.NUMERIC:
                columns.append(column_values.numbers)
                continue
            codes, unseen_counts = _encode_levels(column_values, column.levels)
            columns.append(codes)
            if unseen_counts:
                unseen[column.name] = unseen_counts
        return columns, unseen


def check_no_infinity(name: str, numbers: Array, start: int = 0) -> None:
    """Raise InvalidRowError if `numbers` has infinity, citing column `name` and offset `start`."""
    if (is_infinite := np.isinf(numbers)).any():
        raise InvalidRowError(
            f"The table has infinity in row {start + is_infinite.argmax()}, column {name!r}. "
            "Replace it with a number, or NaN if it is missing."
        )


def resolve_kinds(table: TableHeader, kinds: Kinds) -> dict[str, KindSpec]:
    """Validate `kinds`, and return it as a mapping from column name."""
    if kinds is None:
        return {}
    if isinstance(kinds, str):
        return dict.fromkeys(table.names, _parse_kind(kinds))
    if isinstance(kinds, Mapping):
        return {table.resolve_name(key, "kinds"): _parse_kind(kind) for key, kind in kinds.items()}
    if not isinstance(kinds, Sequence | np.ndarray) or len(kinds) != len(table.names):
        raise ValueError(
            f"kinds={kinds!r}, but it must be one kind, a list of {len(table.names)} (one for each "
            "column), or a dict by column name."
        )
    return dict(zip(table.names, map(_parse_kind, kinds), strict=True))


def _parse_kind(kind: Any) -> KindSpec:
    """Return `kind` as a `Kind`, or a list of ordinal levels as a tuple of unique strings."""
    if isinstance(kind, QuestionOption):
        return kind
    if isinstance(kind, Iterable) and not isinstance(kind, str):
        levels = tuple(map(format_level, kind))
        if len(set(levels)) < len(levels):
            raise ValueError(f"kinds lists a level twice in {list(levels)}.")
        return levels
    if kind not in list(Kind):
        raise ValueError(f"{kind!r} is not a kind. The kinds are {', '.join(Kind)}.")
    return Kind(kind)


def infer_column(
    stats: ColumnStats, specified_kind: KindSpec | None, max_levels: int = MAX_LEVELS
) -> ColumnSchema:
    """Return the kind and levels of one column, inferring the kind if `specified_kind` is None."""
    if specified_kind == Kind.NUMERIC or (specified_kind is None and _is_quantitative(stats)):
        return ColumnSchema(stats.name, Kind.NUMERIC)
    counts = stats.count_values(max_levels)
    if counts is None:
        raise ValueError(
            f"Column {stats.name!r} has over {max_levels:,} distinct values, the maximum for a "
            "category. Exclude it if it is an id or free text, or merge its levels."
        )
    if stats.ordered_levels is not None and specified_kind in (None, Kind.ORDINAL):
        return ColumnSchema(stats.name, Kind.ORDINAL, stats.ordered_levels)
    if isinstance(specified_kind, tuple):
        if unseen_counts := _match_levels(counts, specified_kind)[1]:
            raise ValueError(
                f"Column {stats.name!r} holds {next(iter(unseen_counts))!r}, which is not among "
                f"the levels that kinds lists for it: {list(specified_kind)}."
            )
        return ColumnSchema(stats.name, Kind.ORDINAL, specified_kind)
    if stats.ordered_levels is None:
        counts = merge_equivalent_levels(counts)
    else:
        counts = {level: counts[level] for level in stats.ordered_levels if level in counts}
    if specified_kind == Kind.MULTI_SELECT:
        specified_kind = split_question(stats.name)
    if isinstance(specified_kind, QuestionOption):
        levels = _order_levels(stats, Kind.MULTI_SELECT, counts)
        return ColumnSchema(stats.name, Kind.MULTI_SELECT, levels, specified_kind)
    kind = specified_kind or (Kind.BINARY if stats.is_boolean or len(counts) == 2 else Kind.NOMINAL)
    return ColumnSchema(stats.name, kind, _order_levels(stats, kind, counts))


def count_levels(stats: ColumnStats, column: ColumnSchema) -> list[int]:
    """Return the count of each level of the categorical `column`."""
    value_counts = stats.count_values(MAX_LEVELS) or {}
    counts = [0] * len(column.levels)
    for code, count in zip(
        find_level_codes(list(value_counts), column.levels), value_counts.values(), strict=True
    ):
        if code is not None:
            counts[code] += count
    return counts


def _order_levels(stats: ColumnStats, kind: Kind, counts: dict[str, int]) -> tuple[str, ...]:
    """Return the levels of `counts` in code order: (absent, present) if that has a meaning.

    Raise ValueError if a binary has over two levels, or an ordinal has no known order.
    """
    levels = tuple(counts)
    if kind in (Kind.BINARY, Kind.ASYMMETRIC_BINARY) and len(levels) > 2:
        raise ValueError(
            f"Column {stats.name!r} cannot be {kind}: it has {len(levels):,} levels, among them "
            f"{', '.join(map(repr, levels[:3]))}. Make it nominal, or correct the values."
        )
    if kind == Kind.MULTI_SELECT and len(levels) > 2:
        raise ValueError(
            f"Column {stats.name!r} has {len(levels):,} levels, but here a multi_select column is "
            "one option, with two. Split it into a column per option, or use covey.explore."
        )
    if kind in (Kind.ASYMMETRIC_BINARY, Kind.MULTI_SELECT):
        return order_asymmetric_levels(counts)
    if kind == Kind.ORDINAL and not (stats.is_date or has_natural_order(levels)):
        example = levels if len(levels) <= _MAX_LISTED_LEVELS else ("low", "middle", "high")
        option = shlex.quote(f"{stats.name}={'<'.join(example)}")
        raise ValueError(
            f"Column {stats.name!r} is declared ordinal, but its levels are text with no known "
            f"order. List all {len(levels):,} from low to high, as in --kind {option}, or as a "
            "list in kinds."
        )
    return levels


def _is_quantitative(stats: ColumnStats) -> bool:
    """Return whether a column holds dates, or numbers other than exactly two integers."""
    if not stats.is_number:
        return stats.is_date
    if has_float_collisions(stats):
        return stats.count_values(MAX_USABLE_LEVELS) is None
    return not (len(stats.count_values(2) or ()) == 2 and stats.is_integer)


def _encode_levels(
    column_values: ColumnValues, levels: Sequence[str]
) -> tuple[Array, dict[str, int]]:
    """Return each row's float32 code in `levels`, NaN if missing or unseen, and unseen counts."""
    names, counts, codes = column_values.factorization
    matched_codes, unseen_counts = _match_levels(
        dict(zip(names, counts.tolist(), strict=True)), levels
    )
    # float32 holds every code exactly, and None becomes NaN.
    return np.array([*matched_codes, None], np.float32).take(codes), unseen_counts


def _match_levels(
    counts: Mapping[str, int], levels: Sequence[str]
) -> tuple[list[int | None], dict[str, int]]:
    """Return the code in `levels` of each key of `counts`, and the counts of unmatched keys."""
    matched_codes = find_level_codes(list(counts), levels)
    unseen_counts = {
        name: counts[name] for name, code in zip(counts, matched_codes, strict=True) if code is None
    }
    return matched_codes, merge_equivalent_levels(unseen_counts) if unseen_counts else {}
