"""The fitted model, which assigns new rows to clusters. Its only rows are any medoids."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from covey._text import format_count, format_list, format_percent, format_quoted_list
from covey.analysis.cluster_stats import ClusterSizes
from covey.analysis.inputs import TableInput, append_result_columns, mark_numeric_columns
from covey.analysis.model.column_matching import (
    ColumnMatch,
    InputLayout,
    match_columns,
    read_with_layout,
)
from covey.analysis.model.drift import DriftHistogram, sample_drift_rows
from covey.analysis.model.predictors import Predictor
from covey.analysis.model.scoring_weights import (
    ScoringWeights,
    WeightOption,
    resolve_scoring_weights,
)
from covey.analysis.recoding import split_missing_option
from covey.analysis.streaming_inputs import (
    Batches,
    Scheduler,
    StreamedInput,
    open_table,
    restore_input_columns,
)
from covey.dataset.array import ArrayDataset
from covey.decomposition.pca.model import Projection, compute_scores
from covey.evaluation.labels import compute_cluster_sizes
from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.error_context import InvalidRowError
from covey.table.array_validation import MAX_SQUARABLE_VALUE
from covey.table.reading import ReadResult
from covey.table.schema import Schema, UnseenLevels
from covey.table.table import Table

_MAX_FLOAT32_VARIANCE = 1e40


@dataclass(frozen=True, eq=False)
class ScoringResult:
    """What `Model.apply` returns.

    Attributes
    ----------
    rows : polars.DataFrame
        Every input row, in order, with `cluster`, `confidence`, `pc1`, `pc2` and `cluster_name`.
        Of a streamed table, an iterable of such frames.
    n_rows : int
    labels : ndarray of shape (n_rows,)
        -1 for a row in which all of the model's columns are missing.
    sizes : list of int
        The number of rows in each cluster.
    shares : list of float
        Each cluster's fraction of the assigned rows or, with a `weight`, of their weight.
    weight : str or None
        The column by which `shares` are weighted.
    missing_columns : tuple of str
        Columns of the model that the table lacks. They count as missing in every row.
    unseen : dict
        For each column, the count of each category that did not occur in the fit. These are
        treated as missing values. A multi-select cell's other options still count.
    drift : dict
        For each column whose distribution differs from the fitted data, the fraction of rows that
        would have to change to match it, excluding those in `unseen`.
    warnings, notes : tuple of str
        The findings above as sentences; and notes on how the file was read.
    """

    source: ReadResult = field(repr=False)
    parsed_rows: pl.DataFrame | Batches = field(repr=False)
    n_rows: int
    sizes: list[int]
    shares: list[float]
    weight: str | None
    missing_columns: tuple[str, ...]
    unseen: UnseenLevels
    drift: dict[str, float]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    @cached_property
    def rows(self) -> pl.DataFrame | Batches:
        """The output rows, with the input columns restored to their original values."""
        return restore_input_columns(self.parsed_rows, self.source)

    @cached_property
    def labels(self) -> IntArray:
        return self.parsed_rows["cluster"].to_numpy(writable=True)


class _AssignedRows(NamedTuple):
    table: Table
    values: FloatArray
    unseen: UnseenLevels
    invalid_tokens: UnseenLevels
    labels: IntArray
    confidence: FloatArray


class _ScoringStats(NamedTuple):
    cluster_sizes: ClusterSizes
    unseen: UnseenLevels
    invalid_tokens: UnseenLevels
    drift_samples: list[list[Array]]  # per partition and column: the values in the drift sample
    sampled_unseen_counts: Counter[str]  # per column: unseen levels in the drift sample

    def merge(self, other: Self) -> _ScoringStats:
        unseen, invalid_tokens = (
            _merge_token_counts(self.unseen, other.unseen),
            _merge_token_counts(self.invalid_tokens, other.invalid_tokens),
        )
        sampled = (
            self.drift_samples + other.drift_samples,
            self.sampled_unseen_counts + other.sampled_unseen_counts,
        )
        return _ScoringStats(
            self.cluster_sizes + other.cluster_sizes,
            unseen,
            invalid_tokens,
            *sampled,
        )


def _merge_token_counts(left: UnseenLevels, right: UnseenLevels) -> UnseenLevels:
    return {name: dict(Counter(left.get(name)) + Counter(right.get(name))) for name in left | right}


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted analysis, as returned by `Analysis.model` and `covey.load`.

    Attributes
    ----------
    method : str
    names, shares : tuple
        Each cluster's name, and its fraction of the fitted rows or of their weight.
    weight : str or None
        The column by which the fitted rows were weighted.
    title : str or None
        The title of the analysis.
    """

    method: str
    names: tuple[str, ...]
    shares: tuple[float, ...]
    layout: InputLayout
    encoding: Encoding
    predictor: Predictor
    projection: Projection
    histograms: dict[str, DriftHistogram]
    title: str | None = None

    @property
    def weight(self) -> str | None:
        return self.layout.weight

    def __repr__(self) -> str:
        n_columns = len(self.encoding.schema.columns)
        return f"<Model: {len(self.names)} clusters by {self.method}, on {n_columns} columns>"

    @limit_blas_threads()
    def apply(
        self,
        table: TableInput,
        *,
        weight: WeightOption = None,
        memory: float | str | None = None,
        scheduler: Scheduler = None,
        **reading: Any,
    ) -> ScoringResult:
        """Assign each row of a table or file to a cluster, independently. Column order is free.

        `weight` is the column that weights the result's `shares`: by default the model's own, and
        none if False. It changes no label. `memory` and `scheduler` are as in `covey.explore`.
        `reading` takes the options of `covey.read_table`. The columns are recoded by the rules of
        the fit, to which `missing={"column": values}` adds missing values.
        """
        reading, missing = split_missing_option(reading)
        if missing:
            model = replace(self, layout=self.layout.with_missing_values(missing))
            return model.apply(table, weight=weight, memory=memory, scheduler=scheduler, **reading)
        source = open_scoring_input(self, table, reading, memory=memory, scheduler=scheduler)
        names = self.encoding.schema.names
        n_rows = (
            source.partitions.n_rows if isinstance(source, StreamedInput) else source.table.height
        )
        weights = resolve_scoring_weights(source, self.layout, weight, n_rows)
        match = match_columns(source, self.layout, self.encoding.schema, weights.column)
        missing_columns, notes = match.missing_columns, match.notes
        rows: pl.DataFrame | Batches
        if isinstance(source, StreamedInput):
            partitions, rows = source.partitions, Batches(source, self._label_partition)
            partition_stats = partitions.map(
                partial(self._compute_partition_stats, n_rows, weights), partitions.starts
            )
            stats = partition_stats.reduce(_ScoringStats._make, _ScoringStats.merge)
        else:
            assigned = self._assign_rows(match)
            rows = self._append_results(source, assigned)
            stats = self._compute_stats(source, assigned, n_rows, weights)
        drift_by_column = {
            name: self.histograms[name].compute_drift(
                np.concatenate(column_samples), stats.sampled_unseen_counts[name]
            )
            for name, *column_samples in zip(names, *stats.drift_samples, strict=True)
            if self.layout.recoding.get_input_name(name) not in missing_columns
        }
        drift = {
            name: total_variation
            for name, total_variation in drift_by_column.items()
            if total_variation
        }
        for name in filter(stats.invalid_tokens.__contains__, names):
            notes.append(
                f"Took {format_quoted_list([*stats.invalid_tokens[name]])} for missing in {name!r}."
            )
        notes += self.predictor.list_notes()
        sizes = stats.cluster_sizes.counts.astype(int).tolist()
        fractions = weights.compute_fractions(stats.cluster_sizes.counts, stats.cluster_sizes.sizes)
        warnings = (
            *_format_warnings(names, missing_columns, stats.unseen, drift, n_rows - sum(sizes)),
            *fractions.warnings,
        )
        return ScoringResult(
            source,
            rows,
            n_rows,
            sizes,
            fractions.fractions,
            fractions.weight,
            missing_columns,
            stats.unseen,
            drift,
            warnings,
            tuple(notes),
        )

    def _assign_rows(self, match: ColumnMatch) -> _AssignedRows:
        """Encode `match.table` and predict its clusters. Raise on a value too large to square."""
        table = match.table
        values, unseen, _ = self.encoding.transform(table)
        unseen = unseen | match.unseen_options
        if (out_of_range := _find_first_out_of_range(values, MAX_SQUARABLE_VALUE)) is not None:
            row, feature = out_of_range
            raise _create_out_of_range_error(
                f"Row {table.start + row} of {self.encoding.sources[feature]!r}"
            )
        labels_and_confidence = self.predictor.predict(table, self.encoding, values)
        return _AssignedRows(table, values, unseen, match.invalid_tokens, *labels_and_confidence)

    def _assign_partition(self, partition: ReadResult, start: int) -> _AssignedRows:
        """Match the columns of the partition at row `start`, and predict its clusters."""
        match = match_columns(partition, self.layout, self.encoding.schema)
        return self._assign_rows(
            match._replace(table=Table(match.table.get_named_columns(), start))
        )

    def _append_results(self, source: ReadResult, assigned: _AssignedRows) -> pl.DataFrame:
        """Return `source.table` with the cluster, confidence, PCA score and name columns."""
        scores = compute_scores(self.projection, ArrayDataset(assigned.values))
        result_table = build_result_columns(
            self, assigned.labels, assigned.confidence, scores, assigned.table.start
        )
        return append_result_columns(source.table, result_table)

    def _compute_stats(
        self, partition: ReadResult, assigned: _AssignedRows, n_rows: int, weights: ScoringWeights
    ) -> _ScoringStats:
        """Compute the sizes and drift sample of `partition`. `n_rows` counts the full table."""
        table = assigned.table
        sampled_indices = sample_drift_rows(n_rows) - table.start
        local_indices = sampled_indices[(sampled_indices >= 0) & (sampled_indices < table.n_rows)]
        sampled_columns = [
            column[local_indices] for column in self.encoding.schema.encode_columns(table)[0]
        ]
        counts = compute_cluster_sizes(assigned.labels, None, len(self.names))
        weight_sums = weights.sum_by_cluster(
            partition, table.start, assigned.labels, len(self.names)
        )
        unseen_counts = Counter[str]()
        columns_with_unseen = tuple(
            column for column in self.encoding.schema.columns if column.name in assigned.unseen
        )
        if columns_with_unseen and len(local_indices):
            for name, level_counts in (
                Schema(columns_with_unseen).encode_columns(table.take(local_indices))[1].items()
            ):
                unseen_counts[name] = sum(level_counts.values())
        return _ScoringStats(
            ClusterSizes(table.n_rows, counts, weight_sums),
            assigned.unseen,
            assigned.invalid_tokens,
            [sampled_columns],
            unseen_counts,
        )

    def _compute_partition_stats(
        self, n_rows: int, weights: ScoringWeights, partition: ReadResult, start: int
    ) -> _ScoringStats:
        """Assign the partition at row `start`, and return its sizes and drift sample."""
        return self._compute_stats(
            partition, self._assign_partition(partition, start), n_rows, weights
        )

    def _label_partition(self, partition: ReadResult, start: int) -> pl.DataFrame:
        """Return the partition at row `start` with the result columns appended."""
        return self._append_results(partition, self._assign_partition(partition, start))


def open_scoring_input(
    model: Model,
    table: TableInput,
    read_options: Mapping[str, Any],
    *,
    memory: float | str | None = None,
    scheduler: Scheduler = None,
) -> ReadResult:
    """Open `table` with the model's read options."""
    names = model.layout.recoding.get_input_names(model.encoding.schema.names)
    open_input = partial(open_table, memory=memory, scheduler=scheduler, is_read_often=False)
    source = read_with_layout(table, read_options, model.layout, names, open_input)
    return mark_numeric_columns(source, model.encoding.schema)


def build_result_columns(
    model: Model, labels: IntArray, confidence: FloatArray, scores: FloatArray, start: int = 0
) -> pl.DataFrame:
    """Return the columns that are added to each row. A table of one column has a pc2 of 0."""
    # float32 writes half the digits, but unscaled columns can lie outside its range.
    fits_float32 = 1 / _MAX_FLOAT32_VARIANCE < model.projection.variances[0] < _MAX_FLOAT32_VARIANCE
    scores_2d = np.zeros((len(labels), 2), np.float32 if fits_float32 else np.float64)
    if (
        out_of_range := _find_first_out_of_range(
            scores[:, :2], float(np.finfo(scores_2d.dtype).max)
        )
    ) is not None:
        raise _create_out_of_range_error(f"Row {start + out_of_range[0]}")
    scores_2d[:, : scores.shape[1]] = scores[:, :2]
    return pl.DataFrame(
        [
            pl.Series("cluster", labels, pl.Int32),
            pl.Series("confidence", confidence.round(4), nan_to_null=True),
            pl.Series("pc1", scores_2d[:, 0]),
            pl.Series("pc2", scores_2d[:, 1]),
            pl.Series("cluster_name", [*model.names, None], pl.String).gather(labels),
        ]
    )


def _find_first_out_of_range(values: FloatArray, limit: float) -> IntArray | None:
    """Return the row and column of the first value whose magnitude exceeds `limit`, or None."""
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > limit:
        return np.argwhere(np.abs(values) > limit)[0]
    return None


def _create_out_of_range_error(location: str) -> InvalidRowError:
    return InvalidRowError(
        f"{location} lies too far from the fitted rows to be assigned. Correct it or, if it is "
        "valid, restore the model's file, which is then damaged."
    )


def _format_warnings(
    used_columns: Collection[str],
    missing_columns: tuple[str, ...],
    unseen: UnseenLevels,
    drift: dict[str, float],
    n_unassigned: int,
) -> list[str]:
    """Return the warnings on missing columns, unseen levels, drift and unassigned rows."""
    warnings = []
    if missing_columns:
        warnings.append(
            f"The table lacks {format_list(missing_columns)}, so rows were placed without."
        )
    for name, counts in unseen.items():
        levels = [f"{level!r} ({format_count(count, 'row')})" for level, count in counts.items()]
        warnings.append(
            f"New in {name}, and taken as missing: {format_list(levels)}."
            if name in used_columns
            else f"Not among the options of {name}, and left out: {format_list(levels)}."
        )
    if drift:
        drift_phrases = [
            f"{name} ({format_percent(drift[name])})"
            for name in sorted(drift, key=lambda column: -drift[column])
        ]
        warnings.append(
            "Drift from the fitted data, by the share of rows shifted: "
            f"{format_list(drift_phrases)}. Check the units, or fit again."
        )
    if n_unassigned:
        warnings.append(
            f"{format_count(n_unassigned, 'row')} had nothing to go by, and got cluster -1."
        )
    return warnings
