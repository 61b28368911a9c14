"""Inference of a table's recoding rules from its column statistics."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import polars as pl

from covey._text import deduplicate_names, format_count, format_quoted_list, quote_text
from covey.table.column_stats import MAX_USABLE_LEVELS, ColumnStats
from covey.table.contacts import has_contacts
from covey.table.levels import merge_equivalent_levels
from covey.table.partitioned import AnyTable, PartitionedTable
from covey.table.questions import QuestionOption
from covey.table.recoding.cells import normalize_cells
from covey.table.recoding.checkboxes import infer_checkboxes
from covey.table.recoding.marked_numbers import infer_labeled_scale, infer_marked_numbers
from covey.table.recoding.missing_codes import infer_missing_codes, share_scale_codes
from covey.table.recoding.option_lists import infer_option_list
from covey.table.recoding.ordered_answers import (
    MIN_ORDERED_LEVELS,
    complete_scales,
    find_off_scale_cells,
    find_off_scale_levels,
    order_levels,
)
from covey.table.recoding.rules import MissingRule, OrderRule, Recoding, Rule, SplitRule
from covey.table.recoding.vocabulary import Vocabulary
from covey.table.schema import Kind, KindSpec
from covey.table.table import Table

_MAX_SCALE_LEVELS = 40
_MAX_MARKED_CELLS = 10_000
_IRREGULAR_CELL = re.compile(r"^(?:$|[\s'])|\s$|\s\s|[^\S ]")  # `normalize_cells` may change it.
_BARE_NUMBER = r"^[-+]?[0-9.,]+$"


class Topic(Enum):
    MISSING = auto()
    ORDER = auto()
    NUMBERS = auto()
    CHECKBOX = auto()
    OPTION_LIST = auto()


class Finding(NamedTuple):
    topic: Topic
    column: str  # in the input table
    detail: str  # a phrase for the reader of a report, which may quote the column's values
    block: str = ""  # the first column of a checkbox's question


@dataclass(frozen=True)
class RecodingSettings:
    """What the user has stated about the columns, by name. It takes precedence over inference."""

    vocabulary: Vocabulary
    kinds: Mapping[str, KindSpec] = field(default_factory=dict)
    missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ignored: Collection[str] = ()
    fixed: Collection[str] = ()  # the label, the weight, the row names and metadata
    text: Collection[str] = ()  # read as text on request, so never parsed as numbers
    decimal: str | None = None
    needs_marks: bool = False  # whether off-scale answers among bare numbers give no rule


@dataclass
class InferredRecoding:
    rules: list[Rule] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    options: dict[str, QuestionOption] = field(default_factory=dict)  # by output column

    def add_missing_rule(self, rule: MissingRule) -> None:
        if rule.values:
            self.rules.append(rule)
            detail = format_quoted_list(rule.values)
            self.findings.append(Finding(Topic.MISSING, rule.column, detail))

    def apply_from[SomeTable: (Table, PartitionedTable)](
        self, start: int, table: SomeTable
    ) -> SomeTable:
        """Apply the rules from index `start` to `table`."""
        return Recoding(tuple(self.rules[start:])).apply(table)


def infer_recoding[SomeTable: (Table, PartitionedTable)](
    table: SomeTable, settings: RecodingSettings
) -> tuple[InferredRecoding, SomeTable]:
    """Return the rules for `table`, and the recoded table.

    Each of the three stages reads the statistics of the previous one's result, so a table without
    rules is scanned only once.
    """
    inferred = InferredRecoding()
    for name, values in settings.missing.items():
        inferred.add_missing_rule(MissingRule(name, values))
    table, start = inferred.apply_from(0, table), len(inferred.rules)

    checkboxes: set[str] = _add_checkbox_rules(inferred, table, settings)
    skipped = {*settings.ignored, *settings.fixed, *checkboxes}
    names = [name for name in table.names if name not in skipped]
    infer_text_rules(table, names, settings, inferred)
    table, start = inferred.apply_from(start, table), len(inferred.rules)

    stats = table.column_stats
    numeric_columns = [
        name
        for name in names
        if name in stats
        and stats[name].is_number
        and stats[name].n_missing < stats[name].n_rows
        and name not in settings.missing
        and settings.kinds.get(name, Kind.NUMERIC) in (Kind.NUMERIC, Kind.ORDINAL)
    ]
    code_rules = infer_missing_codes(table, numeric_columns)
    for rule in code_rules:
        inferred.add_missing_rule(rule)
    table = inferred.apply_from(start, table)
    # These match no value of `table`, so they are neither applied nor reported.
    inferred.rules += share_scale_codes(table.column_stats, numeric_columns, code_rules)
    return inferred, table


def _add_checkbox_rules(
    inferred: InferredRecoding, table: AnyTable, settings: RecodingSettings
) -> set[str]:
    """Add the rules of the checkbox columns to `inferred`, and return those columns."""
    kinds = settings.kinds
    declared = {name for name in kinds if kinds[name] == Kind.MULTI_SELECT}
    independent = {name for name in kinds if kinds[name] in (Kind.BINARY, Kind.ASYMMETRIC_BINARY)}
    # An ignored option still shows that a row did not skip its question.
    names = (set(table.names) - kinds.keys() | declared | independent) - set(settings.fixed)
    columns: set[str] = set()
    for rule, options in infer_checkboxes(table.column_stats, names, declared, independent):
        if any(has_contacts(table.column_stats[name]) for name in rule.columns):
            continue
        columns.update(rule.columns)
        inferred.rules.append(rule)
        inferred.options |= options
        for name in rule.columns:
            detail = "selected or blank"
            block = rule.columns[0] if options else ""
            if options:
                detail = f"one question of {len(options)} options"
                detail += ", missing where all are blank" if rule.can_skip else ""
            inferred.findings.append(Finding(Topic.CHECKBOX, name, detail, block))
    return columns


def infer_text_rules(
    table: AnyTable,
    names: Sequence[str],
    settings: RecodingSettings,
    inferred: InferredRecoding | None = None,
) -> InferredRecoding:
    """Return the rules of the text columns among `names`, added to any in `inferred`."""
    inferred = inferred or InferredRecoding()
    vocabulary, scales, off_scale_levels = settings.vocabulary, {}, {}
    for name in names:
        stats, kind = table.column_stats[name], settings.kinds.get(name)
        if stats.is_number or stats.is_date or stats.is_boolean or stats.is_nested:
            continue
        if stats.ordered_levels is not None:
            if kind in (None, Kind.ORDINAL) and name not in settings.missing:
                off_scale = find_off_scale_levels(stats.ordered_levels, vocabulary)
                inferred.add_missing_rule(MissingRule(name, tuple(off_scale)))
            continue
        counts = _count_cells(stats)
        off_scale = []
        if len(counts) <= _MAX_SCALE_LEVELS:
            off_scale = find_off_scale_cells(counts, vocabulary)
        if isinstance(kind, tuple):
            unlisted = tuple(cell for cell in off_scale if cell.lower() not in map(str.lower, kind))
            inferred.add_missing_rule(MissingRule(name, unlisted))
            continue
        if name in settings.missing and not settings.missing[name]:
            off_scale = []
        on_scale = {cell: count for cell, count in counts.items() if cell not in off_scale}
        if kind in (None, Kind.ORDINAL) and 2 <= len(on_scale) <= _MAX_SCALE_LEVELS:
            levels = order_levels(list(merge_equivalent_levels(on_scale)), vocabulary)
            if levels is not None and not has_contacts(stats):
                scales[name], off_scale_levels[name] = levels, tuple(off_scale)
                continue
        if kind in (None, Kind.MULTI_SELECT) and _add_split_rule(
            inferred, table, name, counts, kind
        ):
            continue
        if kind == Kind.NUMERIC or (kind in (None, Kind.ORDINAL) and name not in settings.text):
            _add_number_rule(inferred, table, name, on_scale, off_scale, settings)
    for name, scale in complete_scales(scales).items():
        if len(scale) >= MIN_ORDERED_LEVELS:
            inferred.add_missing_rule(MissingRule(name, off_scale_levels[name]))
            inferred.rules.append(OrderRule(name, scale))
            quoted = [*map(quote_text, scale)]
            detail = " < ".join(quoted if len(scale) <= 7 else [*quoted[:3], "...", quoted[-1]])
            inferred.findings.append(Finding(Topic.ORDER, name, detail))
    return inferred


def _add_split_rule(
    inferred: InferredRecoding,
    table: AnyTable,
    name: str,
    counts: Mapping[str, int],
    kind: KindSpec | None,
) -> bool:
    """Add a rule if the cells of column `name` list options. Return whether they do."""
    option_list = infer_option_list(counts, is_declared=kind is not None) if counts else None
    if option_list is None or (kind is None and has_contacts(table.column_stats[name])):
        return False
    separator, options, rare_count = option_list
    existing = [*table.names, *inferred.options]
    names = deduplicate_names([*existing, *(f"{name}: {option}" for option in options)])
    outputs = tuple(zip(names[len(existing) :], options, strict=True))
    inferred.rules.append(SplitRule(name, separator, outputs))
    inferred.options |= {output: QuestionOption(name, option) for output, option in outputs}
    detail = f"one question of {format_count(len(options), 'option')}, split at {separator!r}"
    detail += f", without {format_count(rare_count, 'rare answer')}" if rare_count else ""
    inferred.findings.append(Finding(Topic.OPTION_LIST, name, detail))
    return True


def _add_number_rule(
    inferred: InferredRecoding,
    table: AnyTable,
    name: str,
    counts: Mapping[str, int],
    off_scale: Sequence[str],
    settings: RecodingSettings,
) -> None:
    """Add a rule if the cells in `counts`, which exclude `off_scale`, are numbers with marks."""
    stats = table.column_stats[name]
    if not counts:
        return
    is_short = len(counts) <= _MAX_SCALE_LEVELS
    finding = infer_labeled_scale(name, counts, settings.vocabulary) if is_short else None
    if finding is None:
        infer = partial(infer_marked_numbers, name, decimal=settings.decimal)
        is_sampled = sum(counts.values()) < stats.n_rows - stats.n_missing and not off_scale
        if is_sampled and infer(counts, needs_marks=False):
            # The sample can miss a rare mark.
            marked = table.reduce(partial(_find_marked_cells, name), _merge_marked_cells)
            counts = dict.fromkeys(marked, 0) | dict(counts)
        has_missing_words = off_scale or settings.missing.get(name)
        finding = infer(counts, needs_marks=settings.needs_marks or not has_missing_words)
    if finding is not None and not has_contacts(stats):
        inferred.add_missing_rule(MissingRule(name, tuple(off_scale)))
        inferred.rules.append(finding.rule)
        detail = ", ".join(finding.treatments) or "the other cells are numbers"
        inferred.findings.append(Finding(Topic.NUMBERS, name, detail))


def _count_cells(stats: ColumnStats) -> Counter[str]:
    """Count a text column's normalized cells, in its sample if it has many distinct ones."""
    counts = stats.count_values(MAX_USABLE_LEVELS) or Counter(stats.sample)
    if not any(map(_IRREGULAR_CELL.search, counts)):  # polars' overhead dominates a wide table.
        return Counter(counts)
    normalized: Counter[str] = Counter()
    cells = normalize_cells(pl.Series(list(counts), dtype=pl.String))
    for cell, count in zip(cells, counts.values(), strict=True):
        if cell is not None:
            normalized[cell] += count
    return normalized


def _find_marked_cells(name: str, table: Table) -> list[str]:
    """Return the lowest distinct cells of column `name` that are not bare numbers."""
    cells = normalize_cells(pl.Series(table.column_values[name].values)).drop_nulls()
    marked = cells.filter(~cells.str.contains(_BARE_NUMBER)).unique().sort()
    return marked.head(_MAX_MARKED_CELLS).to_list()


def _merge_marked_cells(left: list[str], right: list[str]) -> list[str]:
    return sorted({*left, *right})[:_MAX_MARKED_CELLS]
