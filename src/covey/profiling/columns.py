"""Per-column profiles: statistics by cluster, traits for cluster names, and row outlier scores."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from covey.profiling.additive import is_additive_column
from covey.profiling.cluster_names import MIN_STRONG_EFFECT, Trait
from covey.profiling.segments import ClusterSegments
from covey.profiling.statistics import (
    compute_winsorized_effects,
    summarize_levels,
    summarize_numeric_column,
)
from covey.profiling.traits import (
    OTHER_LEVELS,
    build_level_traits,
    build_option_traits,
    mask_missing,
    reword_rank_trait,
)
from covey.runtime.arrays import FloatArray
from covey.table.column import ColumnValues
from covey.table.column_selection import Reason, Role, find_role
from covey.table.schema import Kind, KindSpec, Schema, check_no_infinity
from covey.table.table import Table

_MAX_LEVELS = 20
# A value this many standard deviations from the median may inflate the deviation of its column.
_MIN_OUTLIER_Z_SCORE = 5
_NUMERIC_ADJECTIVES = "low", "high"
_DATE_ADJECTIVES = "early", "late"
_SKIP_REASONS = {Reason.EMPTY, Reason.ID, Reason.COUNTER, Reason.NESTED}


class StatisticsRecord(NamedTuple):
    """Statistics of a numeric column or of one level. Each is a scalar or (n_clusters,)."""

    column: str
    level: str | None
    kind: str
    is_used: bool
    missing_fractions: FloatArray
    statistics: dict[str, Any]


class ColumnDescription(NamedTuple):
    records: list[StatisticsRecord]
    traits: list[Trait]
    skipped: dict[str, str]
    outlier_scores: (
        Any  # per row, the dissimilarity to its cluster; 0 if no used column contributes
    )


def merge_descriptions(left: ColumnDescription, right: ColumnDescription) -> ColumnDescription:
    """Extend `left` in place with `right`, and return it with the outlier scores summed."""
    left.records.extend(right.records)
    left.traits.extend(right.traits)
    left.skipped.update(right.skipped)
    return left._replace(outlier_scores=left.outlier_scores + right.outlier_scores)


def compute_column_description(
    name: str,
    table: Table,
    segments: ClusterSegments,
    declared_kinds: dict[str, KindSpec],
    used_columns: set[str] | None,
    additive_columns: set[str] | None,
    labels: dict[str, str],
) -> ColumnDescription:
    """Describe the column `name`, or return the reason for skipping it."""
    column = table.column_stats[name]
    role = find_role(
        column,
        declared_kinds.get(name),
        is_requested=name in (used_columns or set()) | (additive_columns or set()),
    )
    is_used = role.used if used_columns is None else name in used_columns
    if role.reason not in _SKIP_REASONS:
        if role.levels:
            return _describe_categorical_column(table, role, is_used, segments, labels[name])
        if role.kind == Kind.NUMERIC and _is_convertible_to_numbers(column):
            is_additive = None if additive_columns is None else name in additive_columns
            kind = "date" if _has_date_values(column) else Kind.NUMERIC
            return _describe_numeric_column(
                column, kind, is_used, is_additive, segments, labels[name]
            )
    return ColumnDescription([], [], {name: str(role.reason)}, 0)


def _is_convertible_to_numbers(column: ColumnValues) -> bool:
    """Return whether `column` converts to numbers. Dates of ambiguous day-month order do not."""
    with suppress(ValueError):
        return column.numbers is not None
    return False


def _has_date_values(column: ColumnValues) -> bool:
    """Return whether `column` holds dates, typed or as text. Times of day do not count."""
    if column.is_date:
        return bool(column.values.dtype != pl.Time)
    return (
        not (column.is_number or column.is_boolean)
        and find_role(column, None).reason == Reason.DATE
    )


def _describe_numeric_column(
    column: ColumnValues,
    kind: str,
    is_used: bool,
    is_additive: bool | None,
    segments: ClusterSegments,
    label: str,
) -> ColumnDescription:
    """Describe a numeric, date or rank column. `is_additive=None` infers it from the column."""
    name = column.name
    # Make it contiguous first: gathering from a strided column reads the matrix once per cluster.
    values = np.ascontiguousarray(column.numbers, np.float64).take(segments.row_indices)
    minimum, maximum = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if np.isinf(max_magnitude := max(-minimum, maximum)):
        if not (is_used or is_additive):
            return ColumnDescription([], [], {name: "holds infinity"}, 0)
        check_no_infinity(name, column.numbers)
    summary = summarize_numeric_column(values, max_magnitude, segments)
    valid_counts, means, stds, medians, effects, outlier_scores = summary
    if is_additive is None:
        is_additive = kind == Kind.NUMERIC and is_additive_column(
            name, minimum, means[-1], stds[-1]
        )
    statistics = {
        "value": means[:-1],
        "overall": means[-1],
        "sd": stds[:-1],
        "median": medians[:-1],
        "overall_median": medians[-1],
        "effect": effects,
    }
    if is_additive and means[-1]:
        statistics["share_of_total"] = np.nan_to_num(valid_counts * means)[:-1] / (
            valid_counts[-1] * means[-1]
        )
    missing_fractions = _compute_missing_fractions(valid_counts, segments)
    if max(maximum - medians[-1], medians[-1] - minimum) / _MIN_OUTLIER_Z_SCORE > stds[-1]:
        robust_effects = compute_winsorized_effects(values, segments)
        is_masked = (abs(effects) < MIN_STRONG_EFFECT) & (abs(robust_effects) >= MIN_STRONG_EFFECT)
        statistics["robust_effect"] = np.where(is_masked, robust_effects, np.nan)
        effects = np.where(is_masked, robust_effects, effects)
    record = StatisticsRecord(name, None, kind, is_used, missing_fractions, statistics)
    if not (is_used and minimum < maximum):
        return ColumnDescription([record], [], {}, 0)

    low, high = _DATE_ADJECTIVES if kind == "date" else _NUMERIC_ADJECTIVES
    phrases = np.where(effects > 0, f"{high} {label}", f"{low} {label}").tolist()
    lower_phrase, higher_phrase = (f"relatively {adjective} {label}" for adjective in (low, high))
    trait = Trait(
        name,
        mask_missing(effects, missing_fractions),
        phrases,
        lower_phrase,
        higher_phrase,
        "very ",
        relative_stds=stds[:-1] / stds[-1] if stds[-1] > 0 else None,
    )
    return ColumnDescription([record], [trait], {}, outlier_scores)


def _describe_categorical_column(
    table: Table,
    role: Role,
    is_used: bool,
    segments: ClusterSegments,
    label: str,
) -> ColumnDescription:
    """Return one record per level and, for an ordinal column, one more for its ranks."""
    name, levels = role.name, list(role.levels)
    (raw_codes,), _ = Schema((role.column_schema,)).encode_columns(table)
    codes = np.fmin(raw_codes[segments.row_indices], len(levels)).astype(np.intp)
    if len(levels) > _MAX_LEVELS:
        codes, levels = _pool_rare_levels(codes, levels, segments)
    summary = summarize_levels(codes, len(levels), segments)
    valid_counts, frequencies, _, effects = summary
    missing_fractions = _compute_missing_fractions(valid_counts, segments)
    records = [
        StatisticsRecord(
            name,
            level,
            role.kind,
            is_used,
            missing_fractions,
            {"value": level_frequencies[:-1], "overall": level_frequencies[-1], "effect": effect},
        )
        for level, level_frequencies, effect in zip(levels, frequencies, effects, strict=True)
    ]
    if role.kind == Kind.ORDINAL:
        rank_description = _describe_numeric_column(
            ColumnValues(name, raw_codes + 1), role.kind, is_used, False, segments, label
        )
        traits = [
            reword_rank_trait(trait, label, levels, summary)
            if len(levels) == len(role.levels)
            else trait
            for trait in rank_description.traits
        ]
        return rank_description._replace(records=rank_description.records + records, traits=traits)
    if not is_used:
        return ColumnDescription(records, [], {}, 0)
    if role.option is None:
        traits = build_level_traits(name, label, levels, summary, missing_fractions)
    else:
        traits = build_option_traits(name, label, summary, missing_fractions)
    outlier_scores_by_level = np.vstack((1 - frequencies[:, :-1], np.ones(len(missing_fractions))))
    return ColumnDescription(records, traits, {}, outlier_scores_by_level[codes, segments.codes])


def _pool_rare_levels(
    codes: Any, levels: list[str], segments: ClusterSegments
) -> tuple[Any, list[str]]:
    """Merge the least frequent levels into one, so that `_MAX_LEVELS` remain, and remap `codes`."""
    level_counts = np.bincount(codes, segments.weights, len(levels) + 1)[:-1]
    selected_codes = np.sort(np.argsort(-level_counts, kind="stable")[: _MAX_LEVELS - 1])
    code_map = np.full(len(levels) + 1, len(selected_codes))
    code_map[selected_codes], code_map[-1] = np.arange(len(selected_codes)), len(selected_codes) + 1
    return code_map[codes], [*(levels[code] for code in selected_codes), OTHER_LEVELS]


def _compute_missing_fractions(valid_counts: FloatArray, segments: ClusterSegments) -> FloatArray:
    """Return the fraction of each cluster's weight that `valid_counts` does not cover."""
    sizes = segments.sizes
    return np.round((sizes - valid_counts[:-1]) / np.where(sizes > 0, sizes, 1), 12) + 0.0
