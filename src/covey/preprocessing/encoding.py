"""The fitted encoding of a table of mixed columns as numbers, and its fit."""

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from covey._text import format_number
from covey.dataset.array import Dataset
from covey.preprocessing.column_moments import ColumnScale, summarize_columns
from covey.preprocessing.distant_clusters import DistantCluster
from covey.preprocessing.features import (
    Feature,
    PackedFeatures,
    compute_features,
    get_feature_names,
)
from covey.preprocessing.scaling import BalancedLimits, compute_balanced_limits, standardize_scale
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.memory import require_memory
from covey.table.partitioned import AnyTable, convert_to_dataset
from covey.table.schema import ColumnSchema, Kind, Schema, UnseenLevels, check_no_infinity
from covey.table.table import Table, to_table

__all__ = ["SCALINGS", "Encoding", "Feature", "TransformResult", "encode_table", "fit_encoding"]

SCALINGS = ("balanced", "standard", "famd", "none")

_MAX_BALANCED_INDICATORS = 100


class TransformResult(NamedTuple):
    values: FloatArray  # (n_rows, n_features) float64; NaN for a missing value or an unseen level
    unseen: UnseenLevels
    clipped: dict[str, IntArray]  # source column -> its clipped rows, where it has any


@dataclass(frozen=True)
class Encoding:
    scaling: str
    schema: Schema
    features: tuple[Feature, ...]
    # A record of the fit. `transform` does not read it, so a model file omits it.
    distant_clusters: tuple[DistantCluster, ...] = field(default=(), compare=False)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(get_feature_names(self.features))

    @property
    def sources(self) -> tuple[str, ...]:
        """The input column of each output column."""
        return tuple(feature.source for feature in self.features)

    def transform(self, table: Any) -> TransformResult:
        """Encode each row of `table` independently. Columns are matched by name."""
        table = to_table(table)
        require_memory(
            8 * table.n_rows * len(self.features),
            f"Encoding {table.n_rows:,} rows as {len(self.features):,} columns",
            "Exclude the categories with the most levels, or encode fewer rows at a time.",
        )
        columns, unseen = self.schema.encode_columns(table)
        values, clipped_indices = compute_features(
            self._packed_features, columns, table.get_source_matrix(columns)
        )
        clipped: dict[str, IntArray] = {}
        if len(clipped_indices):
            by_name = dict(zip(self.schema.names, columns, strict=True))
            rows, outputs = np.divmod(clipped_indices, values.shape[1])
            order = outputs.argsort(kind="stable")
            clipped_outputs, first_indices = np.unique(outputs[order], return_index=True)
            for output, clipped_rows in zip(
                clipped_outputs, np.split(rows[order], first_indices[1:]), strict=True
            ):
                source = self.features[output].source
                clipped[source] = clipped_rows
                if np.isinf(by_name[source][clipped_rows]).any():
                    check_no_infinity(source, by_name[source], table.start)
        return TransformResult(values, unseen, clipped)

    def to_dataset(self, table: AnyTable) -> Dataset:
        """Return the encoded rows with their weights. Partitions are encoded on every read."""
        return convert_to_dataset(table, partial(encode_table, self), len(self.features))

    @cached_property
    def _packed_features(self) -> PackedFeatures:
        return PackedFeatures.from_features(
            self.features, {column.name: column.levels for column in self.schema.columns}
        )

    def describe(self, clipped: Container[str] | None = None) -> dict[str, str]:
        """Return a plain-English description of the transformation of each source column.

        If `clipped` is passed, limits are mentioned only for the columns that it contains.
        """
        by_source: dict[str, list[Feature]] = {name: [] for name in self.schema.names}
        for feature in self.features:
            by_source[feature.source].append(feature)
        columns_with_limits = by_source if clipped is None else clipped
        return {
            column.name: _describe_column(
                column, by_source[column.name], self.scaling, column.name in columns_with_limits
            )
            for column in self.schema.columns
        }


def encode_table(encoding: Encoding, table: Table) -> FloatArray:
    """Return only the encoded (n_rows, n_features) values of `table`, without warning."""
    return encoding.transform(table).values


def fit_encoding(
    table: AnyTable, schema: Schema, scaling: str, weights: FloatArray | None = None
) -> Encoding:
    """Fit on all rows of `table`. `weights` overrides the weights of an in-memory table."""
    if weights is not None:
        assert isinstance(table, Table)
        table = table.with_weights(weights)
    if scaling in ("standard", "none"):
        schema = Schema(
            tuple(_convert_binary_to_numeric(column, table) for column in schema.columns)
        )
    numeric_schema = Schema(
        tuple(column for column in schema.columns if column.kind.is_quantitative)
    )
    categorical_schema = Schema(
        tuple(column for column in schema.columns if not column.kind.is_quantitative)
    )
    if scaling == "balanced":
        limits = compute_balanced_limits(table, numeric_schema)
    else:
        identity_scales = [ColumnScale()] * len(numeric_schema.columns)
        limits = BalancedLimits(identity_scales, identity_scales, [])
    scales, level_weights = _fit_scales(table, numeric_schema, categorical_schema, limits, scaling)

    features_by_column = {
        name: [
            Feature(
                name, None, scale.low, scale.high, scale.log_shift, scale.center or 0.0, scale.scale
            )
        ]
        for name, scale in zip(numeric_schema.names, scales, strict=True)
    }
    for column, totals in zip(categorical_schema.columns, level_weights, strict=True):
        features_by_column[column.name] = (
            _build_indicators(column, totals / totals.sum(), scaling)
            if totals.any()
            else [Feature(column.name)]
        )
    for name, divisor in _compute_option_divisors(
        categorical_schema, level_weights, scaling
    ).items():
        features_by_column[name] = [
            replace(feature, scale=feature.scale * divisor) for feature in features_by_column[name]
        ]
    features = [feature for name in schema.names for feature in features_by_column[name]]
    if scaling == "famd" and not numeric_schema.columns:
        # MCA averages over the questions, where FAMD sums.
        question_count = len({column.question_key for column in schema.columns})
        features = [
            replace(feature, scale=feature.scale * math.sqrt(question_count))
            for feature in features
        ]
    return Encoding(scaling, schema, tuple(features), tuple(limits.distant_clusters))


def _convert_binary_to_numeric(column: ColumnSchema, table: AnyTable) -> ColumnSchema:
    """Return `column` as a numeric column if it is binary and holds numbers, else unchanged."""
    is_two_numbers = column.kind == Kind.BINARY and table.column_stats[column.name].is_number
    return ColumnSchema(column.name, Kind.NUMERIC) if is_two_numbers else column


def _compute_option_divisors(
    schema: Schema, level_weights: list[FloatArray], scaling: str
) -> dict[str, float]:
    """Return the divisor of each multi-select option that makes its question count as one column.

    Balanced scaling puts two typical answers with no common option at distance 1, like two levels
    of a category. The z-scores of a question's options get a total variance of 1.
    """
    fractions: dict[tuple[bool, str], dict[str, float]] = defaultdict(dict)
    for column, totals in zip(schema.columns, level_weights, strict=True):
        if column.option is not None and scaling != "none" and totals.any():
            fractions[column.question_key][column.name] = float(totals[-1] / totals.sum())
    divisors: dict[str, float] = {}
    for options in fractions.values():
        selected_count = math.fsum(options.values())
        # With most options selected, two answers can differ only in the unselected ones.
        max_differences = 2 * min(selected_count, len(options) - selected_count)
        variance = max(1.0, max_differences) if scaling == "balanced" else len(options)
        divisors |= dict.fromkeys(options, math.sqrt(variance))
    return divisors


def _fit_scales(
    table: AnyTable,
    numeric_schema: Schema,
    categorical_schema: Schema,
    limits: BalancedLimits,
    scaling: str,
) -> tuple[list[ColumnScale], list[FloatArray]]:
    """Return the scale of each numeric column, and the level weights of each categorical one."""
    # A distant cluster would inflate the variance and compress the structure of the other rows.
    moments, level_weights, _ = summarize_columns(
        table, numeric_schema, list(enumerate(limits.inner)), categorical_schema
    )
    if scaling == "none":
        return limits.outer, level_weights
    return list(map(standardize_scale, limits.outer, moments, strict=True)), level_weights


def _build_indicators(column: ColumnSchema, fractions: FloatArray, scaling: str) -> list[Feature]:
    """Return the indicator features of `column`, given the weight fraction of each level."""
    # For two levels, one indicator gives the same distances as two.
    is_binary = len(fractions) == 2
    codes = [1] if is_binary else np.flatnonzero(fractions).tolist()
    if scaling == "balanced":
        rounded = fractions.round(12).tolist()  # The order of a sum must not break a tie.
        codes = sorted(sorted(codes, key=lambda code: -rounded[code])[:_MAX_BALANCED_INDICATORS])

    def build_indicator(code: int) -> Feature:
        feature, fraction = Feature(column.name, column.levels[code]), float(fractions[code])
        if scaling == "none":
            return feature
        if scaling == "balanced":  # Any two levels are then at distance 1, at any frequency.
            return replace(feature, scale=1.0 if is_binary else math.sqrt(2))
        variance = fraction if scaling == "famd" and not is_binary else fraction * (1 - fraction)
        return replace(feature, center=fraction, scale=math.sqrt(variance) or 1.0)

    return [build_indicator(code) for code in codes]


def _describe_column(
    column: ColumnSchema, features: list[Feature], scaling: str, with_limits: bool
) -> str:
    """Describe in plain English how `features` encode `column`, with clipping if `with_limits`."""
    first = features[0]
    if column.option is not None and scaling != "none":
        return "1 if selected, otherwise 0, scaled so that its question counts as one column"
    if first.level is not None:
        if column.levels == ("0", "1"):
            description = "0 or 1"
        elif len(features) == 1:
            description = f"1 for {first.level!r}, otherwise 0"
        elif len(features) < len(column.levels):
            description = f"an indicator for each of its {len(features)} commonest levels"
        else:
            description = f"an indicator for each of its {len(features)} levels"
        suffixes = {"standard": ", as z-scores", "famd": ", centred and weighted by rarity"}
        return description + suffixes.get(scaling, "")
    if first.low is not None and first.low == first.high:
        return "constant, so 0 throughout"
    steps = ["ranked by the order of its levels"] if column.kind == Kind.ORDINAL else []
    format_short = partial(format_number, digits=4)
    low, high = first.low, first.high
    if with_limits and low is not None and high is not None and column.kind == Kind.NUMERIC:
        steps.append(f"kept within {format_short(low)} and {format_short(high)}")
    if first.log_shift is not None:
        steps.append(f"log(x + {format_short(first.log_shift)}) as it is skewed")
    if scaling != "none":
        steps.append(
            f"centred on {format_short(first.center)} and divided by {format_short(first.scale)}"
        )
    return ", ".join(steps) or "unchanged"
