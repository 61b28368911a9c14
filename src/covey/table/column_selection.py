"""Selects the columns of a table to use as features, and records a reason and notes for each."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from covey._text import format_list
from covey.table.column_stats import MAX_USABLE_LEVELS, ColumnStats
from covey.table.contacts import has_contacts
from covey.table.identifiers import (
    Reason,
    find_non_numeric_tokens,
    find_numeric_exclusion_reason,
    find_text_exclusion_reason,
)
from covey.table.levels import find_level_codes, merge_equivalent_levels
from covey.table.partitioned import to_any_table
from covey.table.questions import QuestionOption
from covey.table.schema import (
    ColumnSchema,
    Kind,
    Kinds,
    KindSpec,
    Schema,
    count_levels,
    infer_column,
    resolve_kinds,
)
from covey.table.table import TableHeader

__all__ = ["Reason", "Role", "assign_roles", "build_used_schema", "find_role"]

_MAX_CODE_COUNT = 10


@dataclass(frozen=True, slots=True)
class Role:
    name: str
    kind: Kind
    used: bool
    reason: Reason | None = None  # why it is not used
    notes: tuple[str, ...] = ()  # sentences for the reader of a report
    n_missing: int = 0
    levels: tuple[str, ...] = ()  # none for numbers, and for ids, dates and free text
    may_be_codes: bool = False  # few distinct integers, treated as numeric
    option: QuestionOption | None = None  # for a multi-select column
    is_usable: bool = True  # whether specifying its kind would make it used

    @property
    def column_schema(self) -> ColumnSchema:
        return ColumnSchema(self.name, self.kind, self.levels, self.option)


def assign_roles(
    table: Any,
    *,
    use: Iterable[Any] | None = None,
    ignore: Iterable[Any] | None = None,
    kinds: Kinds = None,
) -> tuple[Role, ...]:
    """Return the role of every column, in order. Options identify columns by name or index.

    `use` lists the only columns to use, and `ignore` some to exclude. A column named in `use` or
    `kinds` is used even if it looks like an id, a date, free text or contact details, though not
    if it is constant.
    """
    table = to_any_table(table)
    specified_kinds = resolve_kinds(table, kinds)
    selected, ignored = _resolve_names(table, use, "use"), _resolve_names(table, ignore, "ignore")
    if conflicts := sorted(selected & ignored):
        raise ValueError(
            f"Column {conflicts[0]!r} is in both use and ignore. Keep it in one of them."
        )
    if use is not None:
        ignored = set(table.names) - selected

    stats, positive_weight_stats = table.column_stats, table.positive_weight_stats

    def find_column_role(name: str) -> Role:
        flags = {"is_requested": name in selected, "is_ignored": name in ignored}
        return find_role(
            stats[name], specified_kinds.get(name), positive_weight_stats[name], **flags
        )

    return tuple(table.map_columns(find_column_role, table.names))


def build_used_schema(roles: Iterable[Role]) -> Schema:
    """Return the schema of the used columns. If there are none, raise with the reasons."""
    roles = tuple(roles)
    if not any(role.used for role in roles):
        reasons = ", ".join(f"{role.name!r}: {role.reason}" for role in roles[:12])
        usable = [role for role in roles if role.is_usable and role.reason != Reason.IGNORED]
        hint = "Check that the table was read as intended, and that columns that vary are selected."
        if usable:
            option = shlex.quote(f"{usable[0].name}={usable[0].kind}")
            hint = f"To use one anyway, specify its kind, as in --kind {option}, or with kinds."
        raise ValueError(f"No column is left to use ({reasons}). {hint}")
    return Schema(tuple(role.column_schema for role in roles if role.used))


def _resolve_names(table: TableHeader, keys: Iterable[Any] | None, option: str) -> set[str]:
    """Return the column names for `keys`: None, or one or more names or indices.

    Errors name `option`.
    """
    if isinstance(keys, str | Integral):
        return {table.resolve_name(keys, option)}
    return set() if keys is None else {table.resolve_name(key, option) for key in keys}


def find_role(
    stats: ColumnStats,
    specified_kind: KindSpec | None,
    positive_weight_stats: ColumnStats | None = None,
    *,
    is_requested: bool = False,
    is_ignored: bool = False,
) -> Role:
    """Return the role of one column. `positive_weight_stats` determines levels and constancy."""
    detected_reason = (
        None
        if specified_kind or (is_requested and stats.is_number)
        else _find_exclusion_reason(stats)
    )
    if detected_reason and (not is_requested or detected_reason == Reason.NESTED):
        is_numeric = (
            stats.is_number and detected_reason != Reason.CONTACT
        ) or detected_reason == Reason.DATE
        kind = Kind.NUMERIC if is_numeric else Kind.NOMINAL
        reason = Reason.IGNORED if is_ignored else detected_reason
        notes = (
            (_format_non_numeric_note(stats),) if detected_reason == Reason.NUMBERS_AS_TEXT else ()
        )
        is_usable = detected_reason != Reason.NESTED and (is_numeric or not _has_many_levels(stats))
        if detected_reason == Reason.NUMBERS_AS_TEXT and not find_non_numeric_tokens(stats):
            kind, is_usable = kind if is_usable else Kind.NUMERIC, True
        return Role(stats.name, kind, False, reason, notes, stats.n_missing, is_usable=is_usable)
    if detected_reason in (Reason.DATE, Reason.NUMBERS_AS_TEXT):
        specified_kind = Kind.NUMERIC

    positive_weight_stats = positive_weight_stats or stats
    column = infer_column(positive_weight_stats, specified_kind, MAX_USABLE_LEVELS)
    exclusion_reason = (
        Reason.IGNORED if is_ignored else _find_uninformative_reason(positive_weight_stats, column)
    )
    n_codes = (
        0
        if exclusion_reason or specified_kind or column.kind != Kind.NUMERIC
        else _count_codes(positive_weight_stats)
    )
    column_notes = _format_merged_levels_notes(positive_weight_stats, column)
    if column.kind == Kind.NUMERIC and (stats.is_date or detected_reason == Reason.DATE):
        column_notes += ("Dates count as days.",)
    if n_codes:
        column_notes += (
            f"Its {n_codes} whole numbers are taken as amounts. If they are codes, make it "
            "nominal.",
        )
    return Role(
        stats.name,
        column.kind,
        exclusion_reason is None,
        exclusion_reason,
        column_notes,
        stats.n_missing,
        column.levels,
        n_codes > 0,
        column.option,
        exclusion_reason not in (Reason.EMPTY, Reason.CONSTANT),
    )


def _has_many_levels(stats: ColumnStats) -> bool:
    return stats.count_values(MAX_USABLE_LEVELS) is None


def _find_exclusion_reason(stats: ColumnStats) -> Reason | None:
    """Return why the column does not look like a feature, or None if it does."""
    if stats.is_nested:
        return Reason.NESTED
    if not (stats.is_date or stats.is_boolean) and has_contacts(stats):
        return Reason.CONTACT
    if stats.is_number:
        return find_numeric_exclusion_reason(stats)
    if stats.n_missing >= stats.n_rows - 1 or stats.is_boolean:
        return None
    if stats.ordered_levels is not None:
        return Reason.MANY_LEVELS if stats.count_values(MAX_USABLE_LEVELS) is None else None
    return Reason.DATE if stats.is_date else find_text_exclusion_reason(stats)


def _find_uninformative_reason(stats: ColumnStats, column: ColumnSchema) -> Reason | None:
    """Return EMPTY or CONSTANT if the column has zero or one distinct value, else None."""
    if column.kind != Kind.NUMERIC:
        n_distinct = sum(map(bool, count_levels(stats, column)))
    elif (counts := stats.count_values(1 if stats.is_number else _MAX_CODE_COUNT)) is None:
        return None
    else:
        n_distinct = len(merge_equivalent_levels(counts))
    return {0: Reason.EMPTY, 1: Reason.CONSTANT}.get(n_distinct)


def _count_codes(stats: ColumnStats) -> int:
    """Return the count of distinct values if they are few small integers, as codes are, else 0."""
    if not (stats.is_number and stats.is_integer and max(map(abs, stats.value_range)) < 1000):
        return 0
    return len(stats.count_values(min(_MAX_CODE_COUNT, stats.n_rows // 3)) or ())


def _format_merged_levels_notes(stats: ColumnStats, column: ColumnSchema) -> tuple[str, ...]:
    """Return a note on the text values that map to a differently spelled level, or no notes."""
    if column.kind == Kind.NUMERIC or stats.is_number:
        return ()
    names = sorted(stats.count_values(MAX_USABLE_LEVELS) or ())
    merged = [
        f"{name!r} as {column.levels[code]!r}"
        for name, code in zip(names, find_level_codes(names, column.levels), strict=True)
        if code is not None and name != column.levels[code]
    ]
    return (f"Other spellings are read alike: {format_list(merged, 5)}.",) if merged else ()


def _format_non_numeric_note(stats: ColumnStats) -> str:
    """Return advice for numbers stored as text, quoting up to three non-numeric tokens."""
    if tokens := find_non_numeric_tokens(stats)[:3]:
        return f"It also holds {', '.join(map(repr, tokens))}. Correct that, or mark it as missing."
    alternative = "" if _has_many_levels(stats) else ", or nominal as codes"
    return f"Make it numeric to use it as amounts{alternative}."
