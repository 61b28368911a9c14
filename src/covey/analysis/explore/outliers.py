"""The rows farthest from their cluster's center, and the column that contributes most to each."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from covey._text import format_number
from covey.analysis.preprocess import PreprocessedTable
from covey.dataset.array import ArrayDataset, Block
from covey.numerics.labels import NOISE
from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.table.table import Table
from covey.table.times import to_python_values

_MAX_OUTLIERS = 10
_MAX_CANDIDATES = 100
_MAX_CLIPPED_EXAMPLES = 5
_MIN_RELATIVE_DISTANCE = 2  # Some row is always the farthest, which alone is no outlier.


@dataclass(frozen=True)
class OutlierRow:
    row: int  # zero-based
    name: str
    cluster: int
    remoteness: float  # distance to its cluster's center, divided by the median such distance
    column: str
    value: str


@dataclass(frozen=True)
class ClippedColumn:
    column: str
    n_rows: int
    farthest: list[tuple[str, str]]  # a row's name and its value


@dataclass(frozen=True, eq=False)
class OutlierCandidates:
    """The rows of a streamed table that `find_outliers` needs, besides a sample."""

    table: pl.DataFrame
    row_indices: IntArray
    squared_distances: FloatArray

    @classmethod
    def from_partition(
        cls,
        table: pl.DataFrame,
        recoded: Table,
        encoding: Encoding,
        values: FloatArray,
        clipped: dict[str, IntArray],
        labels: IntArray,
        centers: FloatArray,
    ) -> OutlierCandidates:
        """Select the farthest rows of the partition `table`, by their unclipped values."""
        squared_distances = _compute_squared_distances(values, labels, centers)
        if clipped:
            rows = np.unique(np.concatenate(list(clipped.values())))
            unclipped = disable_clipping(encoding).transform(recoded.take(rows)).values
            squared_distances[rows] = _compute_squared_distances(unclipped, labels[rows], centers)
        row_indices = recoded.start + np.arange(len(labels))
        return cls(table, row_indices, squared_distances)._select_farthest()

    def __add__(self, other: Self) -> OutlierCandidates:
        """Concatenate both sets of candidates, and keep the `_MAX_CANDIDATES` farthest."""
        return OutlierCandidates(
            pl.concat([self.table, other.table], how="vertical_relaxed"),
            np.append(self.row_indices, other.row_indices),
            np.append(self.squared_distances, other.squared_distances),
        )._select_farthest()

    def _select_farthest(self) -> OutlierCandidates:
        """Return a copy with only the `_MAX_CANDIDATES` rows of largest distance."""
        selected = _find_largest(self.squared_distances, _MAX_CANDIDATES)
        # Copy through IPC: gathered strings would keep the whole partition's buffers alive.
        table = pl.read_ipc(self.table[selected].write_ipc(None).getvalue())
        return OutlierCandidates(
            table, self.row_indices[selected], self.squared_distances[selected]
        )


def _compute_squared_distances(
    values: FloatArray, labels: IntArray, centers: FloatArray
) -> FloatArray:
    """Return each row's squared distance to `centers[labels]`, over its observed features."""

    def compute_block(block: Block, _: None, out: FloatArray) -> None:
        residuals = block.values - centers[block.targets]
        np.einsum("ij,ij->i", residuals, residuals, out=out)
        if (has_missing := np.isnan(out)).any():
            out[has_missing] = np.nansum(residuals[has_missing] ** 2, axis=1)

    return ArrayDataset(values, None, labels).collect_outputs(compute_block, np.float64)


def _find_largest(values: FloatArray, count: int) -> IntArray:
    """Return the indices of up to `count` largest `values`, in no particular order."""
    return np.argpartition(values, -min(count, len(values)))[-count:]


def find_outliers(
    preprocessed: PreprocessedTable, labels: IntArray, centers: FloatArray
) -> list[OutlierRow]:
    """Return the rows farthest from their cluster's center, ranked by their unclipped values."""
    squared_distances = _compute_squared_distances(preprocessed.values, labels, centers)
    typical_distance = np.sqrt(np.median(squared_distances) or squared_distances.mean())
    if not typical_distance:
        return []
    farthest_indices = _find_largest(squared_distances, _MAX_OUTLIERS)
    row_indices = np.unique(
        np.concatenate(
            [farthest_indices, *_find_farthest_clipped_rows(preprocessed, _MAX_OUTLIERS).values()]
        )
    )

    features = preprocessed.encoding.features
    values = (
        disable_clipping(preprocessed.encoding)
        .transform(preprocessed.table.take(row_indices))
        .values
    )
    assigned_labels = labels[row_indices]
    for index in np.flatnonzero(assigned_labels == NOISE):
        assigned_labels[index] = np.hypot.reduce(
            np.nan_to_num(values[index] - centers), axis=1
        ).argmin()
    residuals = np.abs(np.nan_to_num(values - centers[assigned_labels]))
    relative_distances = np.hypot.reduce(residuals, axis=1) / typical_distance
    selected = np.argsort(-relative_distances, stable=True)[:_MAX_OUTLIERS]
    selected = selected[relative_distances[selected] >= _MIN_RELATIVE_DISTANCE]
    outliers = []
    for index, name in zip(
        selected, preprocessed.get_row_names(row_indices[selected]), strict=True
    ):
        row, column = int(row_indices[index]), features[residuals[index].argmax()].source
        value = _format_value(preprocessed, column, row)
        sample_indices = preprocessed.sample_indices
        source_row = row if sample_indices is None else int(sample_indices[row])
        outliers.append(
            OutlierRow(
                source_row, name, int(labels[row]), float(relative_distances[index]), column, value
            )
        )
    return outliers


def disable_clipping(encoding: Encoding) -> Encoding:
    """Return `encoding` without clip limits, except the lower limit that a logarithm needs."""
    features = [
        replace(feature, low=feature.low if feature.log_shift else None, high=None)
        for feature in encoding.features
    ]
    return replace(encoding, features=tuple(features))


def summarize_clipped_columns(
    preprocessed: PreprocessedTable, clipped_counts: Counter[str]
) -> list[ClippedColumn]:
    """List the columns of `clipped_counts`, with their farthest rows in `preprocessed`."""
    farthest_rows = _find_farthest_clipped_rows(preprocessed, _MAX_CLIPPED_EXAMPLES)
    summaries = []
    for name, count in clipped_counts.most_common():
        rows = farthest_rows.get(name, np.arange(0))
        values = [_format_value(preprocessed, name, row) for row in rows.tolist()]
        pairs = list(zip(preprocessed.get_row_names(rows), values, strict=True))
        summaries.append(ClippedColumn(name, count, pairs))
    return summaries


def count_clipped_values(clipped: dict[str, IntArray]) -> Counter[str]:
    return Counter({name: len(rows) for name, rows in clipped.items()})


def _find_farthest_clipped_rows(preprocessed: PreprocessedTable, max_rows: int) -> dict[str, Array]:
    """Return each clipped column's rows that lie farthest beyond its limits."""
    features = {feature.source: feature for feature in preprocessed.encoding.features}
    rows_by_column = {}
    for name, row_indices in preprocessed.clipped.items():
        column, feature = preprocessed.table.column_values[name], features[name]
        if column.is_number and not column.ordered_levels:
            values = column.numbers[row_indices].astype(np.float64)
            excess = np.abs(values - np.clip(values, feature.low, feature.high))
            row_indices = row_indices[np.argsort(-excess, stable=True)]
        rows_by_column[name] = row_indices[:max_rows]
    return rows_by_column


def _format_value(preprocessed: PreprocessedTable, column: str, row: int) -> str:
    """Format the input value at `row` of `column`; a number is rounded to 5 digits."""
    values = preprocessed.source.table.get_column(column, default=None)
    if values is None or values.slice(row, 1).has_nulls():  # An option's "no" has no cell.
        values = pl.Series(preprocessed.table.column_values[column].values)
    (value,) = to_python_values(values.slice(row, 1))
    return format_number(value, 5) if type(value) in (int, float) else str(value)
