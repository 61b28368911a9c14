"""Preprocessing of a parsed table: column selection, row weights and numeric encoding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from covey._text import format_count, format_list
from covey.analysis.code_columns import preserve_code_columns
from covey.analysis.column_selection import (
    ColumnSelection,
    ColumnSettings,
    resolve_column,
    select_columns,
)
from covey.analysis.inputs import mark_numeric_columns
from covey.analysis.marked_columns import drop_outdated_notes, restore_marked_columns
from covey.analysis.recoding import (
    add_recoding_notes,
    list_recoding_decisions,
    materialize_column_lists,
    resolve_recoding_settings,
    select_reported_findings,
    translate_settings,
)
from covey.analysis.row_names import RowNaming
from covey.analysis.summary.decisions import Decision
from covey.analysis.weighting import WeightNormalizer
from covey.dataset.parameter_validation import check_choice
from covey.distance.metrics import resolve_metric_name
from covey.evaluation.labels import EncodedLabels, encode_cluster_labels
from covey.preprocessing.canonical import fit_canonical_encoding
from covey.preprocessing.encoding import SCALINGS, Encoding
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import MAX_SQUARABLE_VALUE
from covey.table.column_selection import Role, build_used_schema
from covey.table.dataframes import NamedColumns
from covey.table.partitioned import AnyTable, PartitionedTable
from covey.table.reading import ReadResult
from covey.table.reading.notes import redact_notes
from covey.table.recoding.inference import Finding, infer_recoding
from covey.table.recoding.rules import Recoding
from covey.table.schema import KindSpec, Schema
from covey.table.table import Table, to_table

MAX_KNOWN_CLASSES = 50
_MIN_ROWS = 3
# These compare nonnegative quantities or presence, so centering a column invalidates them.
_UNCENTERED_METRICS = (
    *("braycurtis", "canberra", "dice", "jaccard", "jensenshannon", "rogerstanimoto"),
    *("russellrao", "sokalsneath", "yule"),
)
_SCALING_DESCRIPTIONS = {
    "balanced": "Balanced, so that no column outvotes the others by its units, skew or wild values",
    "standard": "Each column as z-scores",
    "famd": "Numbers as z-scores, and categories weighted by their rarity, as in FAMD",
    "none": "Columns in their own units",
}


@dataclass(frozen=True, eq=False)
class PreprocessedTable:
    source: ReadResult  # Its table has every column, for the output rows. Its notes are redacted.
    table: Table  # recoded, with only the columns that reports may describe
    roles: tuple[Role, ...]
    label: str | None
    weight: str | None
    row_naming: RowNaming
    weights: FloatArray | None  # with a mean of 1
    encoding: Encoding
    plan: PreprocessingPlan  # that produced this table
    values: FloatArray  # (n_rows, n_features); NaN for a missing value
    clipped: dict[str, IntArray]
    decisions: tuple[Decision, ...]
    # For a sample of a streamed table: its row indices, and a note on which results use it.
    sample_indices: IntArray | None = None
    sampling_note: str | None = None
    recoding: Recoding = Recoding()  # noqa: RUF009 (It is frozen.)

    @property
    def used_columns(self) -> list[str]:
        return list(self.encoding.schema.names)

    @property
    def unused_input_columns(self) -> list[str]:
        """The columns of `source` from which no used column is computed."""
        used_inputs = set(self.recoding.get_input_names(self.used_columns))
        return [name for name in self.source.table.columns if name not in used_inputs]

    @property
    def id_column(self) -> str | None:
        return self.row_naming.column

    @cached_property
    def all_row_names(self) -> pl.Series:
        return self.row_naming.build_names(self.source, self.sample_indices)

    def get_row_names(self, row_indices: IntArray) -> list[str]:
        return [str(name) for name in self.all_row_names.gather(row_indices)]

    @cached_property
    def known_classes(self) -> EncodedLabels | None:
        """The label column's classes, unless it has none or looks like a measurement."""
        if self.label is None:
            return None
        label_values = self.table.column_values[self.label]
        if not 2 <= len(label_values.factorization.names) <= MAX_KNOWN_CLASSES:
            return None
        schema = Schema.infer(take_columns(self.table, [self.label]), "nominal")
        (codes,), _ = schema.encode_columns(self.table)
        levels = np.array(schema.columns[0].levels)
        return (
            EncodedLabels(encode_cluster_labels(codes, len(codes)).codes, levels)
            if len(levels) > 1
            else None
        )


@dataclass(frozen=True)
class PreprocessingPlan:
    """The fitted recoding, column selection, weighting and encoding. It stores no rows."""

    selection: ColumnSelection
    weighting: WeightNormalizer | None
    encoding: Encoding
    recoding: Recoding
    recoding_findings: tuple[Finding, ...]

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.selection.roles

    def compute_weights(self, table: Table) -> FloatArray | None:
        """Return the normalized weight of each row of `table`, or None without a weight column."""
        return None if self.weighting is None else self.weighting(table)

    def recode(self, source: ReadResult, start: int = 0) -> Table:
        """Return the recoded columns of `source`, a table or the partition at row `start`."""
        return self.recoding.apply(Table(source.table, start))

    def apply(
        self, source: ReadResult, table: Table | None = None, sample_indices: IntArray | None = None
    ) -> PreprocessedTable:
        """Preprocess the rows of `source`. Pass them recoded as `table` to reuse its statistics."""
        table = self.recode(source) if table is None else table
        values, _, clipped = self.encoding.transform(table)
        selection = self.selection
        notes = drop_outdated_notes(source.notes, self.recoding)
        hidden_inputs = set(self.recoding.get_input_names(selection.hidden))
        return PreprocessedTable(
            replace(source, notes=redact_notes(notes, hidden_inputs)),
            take_columns(table, selection.reported_columns),
            selection.roles,
            selection.label,
            selection.weight,
            selection.row_naming,
            self.compute_weights(table),
            self.encoding,
            self,
            values,
            clipped,
            self.list_decisions(sum(map(len, clipped.values()))),
            sample_indices,
            recoding=self.recoding,
        )

    def list_decisions(self, n_clipped: int) -> tuple[Decision, ...]:
        """Return the column decisions and, unless it is irrelevant, the scaling decision."""
        column_decisions = self.selection.list_decisions()
        has_numbers = any(feature.level is None for feature in self.encoding.features)
        is_scaling_irrelevant = self.encoding.scaling == "balanced" and not has_numbers
        return (
            *list_recoding_decisions(self.recoding_findings),
            *column_decisions,
            *([] if is_scaling_irrelevant else [_describe_scaling(self.encoding, n_clipped)]),
        )


def take_columns(table: Table, names: Sequence[str]) -> Table:
    """Return a table of the columns `names`, sharing their cached statistics with `table`."""
    subset = Table(NamedColumns({name: table.column_values[name].values for name in names}, True))
    subset.column_values = {
        name: table.column_values[name] for name in names
    }  # Reuse their cached statistics.
    return subset


def to_kinds_option(schema: Schema) -> dict[str, KindSpec]:
    """Convert `schema` to a `kinds` option, so that an estimator does not infer kinds again."""
    return {column.name: column.kind_spec for column in schema.columns}


def resolve_scaling(metric: str | None, requested_scaling: str | None) -> str:
    """Return the scaling under which rows are clustered with this metric."""
    resolved_metric = resolve_metric_name(metric or "euclidean")
    if resolved_metric not in _UNCENTERED_METRICS:
        return requested_scaling or "balanced"
    if requested_scaling not in (None, "none"):
        raise ValueError(
            f"The {resolved_metric} metric counts from each column's zero, which the "
            f"{requested_scaling} scaling would move. Omit the scaling option."
        )
    return "none"


def restore_text_columns[SomeSource: ReadResult](
    source: SomeSource, settings: ColumnSettings
) -> tuple[SomeSource, ColumnSettings]:
    """Return `source` with text where parsing lost codes or marks, and `settings` for reuse."""
    settings = materialize_column_lists(settings)
    source = preserve_code_columns(
        source, settings.kinds, label=settings.label, id_column=settings.id_column
    )
    return restore_marked_columns(source, settings), settings


def preprocess_table(source: ReadResult, settings: ColumnSettings) -> PreprocessedTable:
    """Fit the recoding, column selection, weights and encoding to `source`, and apply them."""
    source, settings = restore_text_columns(source, settings)
    table = to_table(source.table)
    plan, weighted = plan_preprocessing(source, table, settings)
    return plan.apply(mark_numeric_columns(source, plan.encoding.schema), weighted)


def plan_preprocessing[SomeTable: (Table, PartitionedTable)](
    source: ReadResult, table: SomeTable, settings: ColumnSettings
) -> tuple[PreprocessingPlan, SomeTable]:
    """Fit the preprocessing of each column. Return the plan, and `table` recoded and weighted."""
    if table.n_rows < _MIN_ROWS:
        raise ValueError(
            f"{source.name} has {format_count(table.n_rows, 'row')}, and an analysis needs at "
            f"least {_MIN_ROWS}."
        )
    weight = resolve_column(table, settings.weight, "weight")
    weighting = None if weight is None else WeightNormalizer.from_table(table, weight)
    weighted = table if weighting is None else table.with_computed_weights(weighting)
    inferred, weighted = infer_recoding(
        weighted, resolve_recoding_settings(source, table, settings)
    )
    recoding = Recoding(tuple(inferred.rules))
    selection = select_columns(source, weighted, translate_settings(settings, table, inferred))
    findings = select_reported_findings(inferred.findings, recoding, selection.roles)
    selection = replace(selection, roles=add_recoding_notes(selection.roles, findings, recoding))
    schema = build_used_schema(selection.roles)
    _check_magnitudes(weighted, schema)
    scaling = check_choice("scaling", settings.scaling, ("auto", *SCALINGS))
    if scaling == "auto":
        scaling = (
            "standard" if all(column.kind.is_quantitative for column in schema.columns) else "famd"
        )
    encoding = fit_canonical_encoding(weighted, schema, scaling)
    return PreprocessingPlan(selection, weighting, encoding, recoding, findings), weighted


def _check_magnitudes(table: AnyTable, schema: Schema) -> None:
    """Raise ValueError if a column of `schema` has a finite extreme too large to square."""
    for name in schema.names:
        for value in (
            table.column_stats[name].value_range if table.column_stats[name].is_number else ()
        ):
            if MAX_SQUARABLE_VALUE < abs(value) < np.inf:
                raise ValueError(
                    f"Column {name!r} has {value:g}, which is too large to square. Rescale it or, "
                    "if it is a missing value code, list it in `missing`."
                )


def _describe_scaling(encoding: Encoding, n_clipped: int) -> Decision:
    """Describe the scaling, log transforms, distant clusters and number of clipped values."""
    text = _SCALING_DESCRIPTIONS[encoding.scaling] + "."
    if log_columns := [
        feature.source for feature in encoding.features if feature.log_shift is not None
    ]:
        text += f" On a log scale: {format_list(log_columns)}."
    if distant_columns := list(
        dict.fromkeys(distant_cluster.column for distant_cluster in encoding.distant_clusters)
    ):
        text += (
            f" A tight, far group of rows keeps its distance in: {format_list(distant_columns)}."
        )
    if n_clipped:
        text += f" {format_count(n_clipped, 'far value')} pulled in."
    return Decision("Scaling", text, "--scaling")
