"""The layout of a class's parameter vector, and the matching packed form of a table's rows.

The vector is [prior, level probabilities, means, standard deviations]. A packed row holds the
numeric values, then one lookup table index per group of categorical columns. Each table entry
encodes a combination of levels, so that one lookup scores several columns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import Kind, Schema, UnseenLevels, check_no_infinity
from covey.table.table import Table
from covey.table.tiles import stack_columns

MAX_GROUP_ENTRIES = 32


class _CategoricalColumn(NamedTuple):
    """The location and size of one categorical column."""

    schema_index: int
    level_offset: int  # in the parameter vector
    n_levels: int
    n_codes: int  # n_levels + 1 if the column allows missing values


@dataclass(frozen=True)
class ParameterLayout:
    """Slices into a class's parameter vector, and the grouping of the categorical columns."""

    schema: Schema
    numeric_indices: tuple[int, ...]  # into the schema
    column_groups: tuple[tuple[_CategoricalColumn, ...], ...]
    level_edges: IntArray  # (n_categorical + 1,) offset of each column's levels, from 1
    entry_levels: IntArray  # (n_entries, max group size) level offsets; 0 for none

    @classmethod
    def from_schema(
        cls, schema: Schema, allows_missing: Sequence[bool], max_entries: int = MAX_GROUP_ENTRIES
    ) -> Self:
        """Group consecutive categorical columns while their combinations fit in `max_entries`."""
        numeric_indices, edges = [], [1]
        column_groups: list[list[_CategoricalColumn]] = []
        n_entries = max_entries + 1
        for index, column in enumerate(schema.columns):
            if column.kind == Kind.NUMERIC:
                numeric_indices.append(index)
                continue
            n_levels = len(column.levels)
            categorical = _CategoricalColumn(
                index, edges[-1], n_levels, n_levels + allows_missing[index]
            )
            edges.append(edges[-1] + n_levels)
            n_entries *= categorical.n_codes
            if n_entries > max_entries:
                column_groups.append([])
                n_entries = categorical.n_codes
            column_groups[-1].append(categorical)
        return cls(
            schema,
            tuple(numeric_indices),
            tuple(map(tuple, column_groups)),
            np.array(edges),
            _build_entry_levels(column_groups),
        )

    @cached_property
    def n_numeric(self) -> int:
        return len(self.numeric_indices)

    @cached_property
    def level_slice(self) -> slice:
        return slice(1, int(self.level_edges[-1]))

    @cached_property
    def mean_slice(self) -> slice:
        return slice(self.level_slice.stop, self.level_slice.stop + self.n_numeric)

    @cached_property
    def std_slice(self) -> slice:
        return slice(self.mean_slice.stop, self.mean_slice.stop + self.n_numeric)

    @cached_property
    def size(self) -> int:
        """The length of one class's parameter vector."""
        return self.std_slice.stop

    @cached_property
    def n_packed_columns(self) -> int:
        return self.n_numeric + len(self.column_groups)

    def pack_rows(self, table: Table) -> tuple[FloatArray, UnseenLevels]:
        """Return the (n_rows, n_packed_columns) matrix, possibly a view, and the unseen levels."""
        columns, unseen = self.schema.encode_columns(table)
        packed, entry_offset = [columns[index] for index in self.numeric_indices], 0
        for group in self.column_groups:
            entries = np.zeros(len(columns[0]), np.int32)
            for categorical in group:
                entries *= categorical.n_codes
                entries += np.fmin(columns[categorical.schema_index], categorical.n_levels).astype(
                    np.int32
                )
            packed.append(entries + entry_offset)
            entry_offset += math.prod(categorical.n_codes for categorical in group)
        values = stack_columns(packed, table.get_source_matrix(packed))
        if self.numeric_indices and np.isinf(values).any():
            for index in self.numeric_indices:
                check_no_infinity(self.schema.names[index], columns[index], table.start)
        return values, unseen

    def compute_level_indicators(self, packed: FloatArray) -> FloatArray:
        """Return the (n_rows, n_levels) one-hot encoding of the levels in `packed`."""
        has_level = np.zeros((len(packed), self.level_slice.stop))
        levels = self.entry_levels[packed[:, self.n_numeric :].astype(np.intp)]
        has_level[np.arange(len(packed))[:, None, None], levels] = 1
        return has_level[:, 1:]

    def sum_levels_by_column(self, level_values: FloatArray) -> FloatArray:
        """Replace each element of `level_values` (..., n_levels) with the sum over its column."""
        edges = self.level_edges - 1
        return np.add.reduceat(level_values, edges[:-1], axis=-1).repeat(np.diff(edges), axis=-1)


def _build_entry_levels(column_groups: Sequence[Sequence[_CategoricalColumn]]) -> IntArray:
    """Return the parameter offsets of the levels that each lookup entry encodes; 0 for none."""
    width = max(map(len, column_groups), default=0)
    tables = [np.zeros((0, width), np.intp)]
    for group in column_groups:
        codes = np.indices([categorical.n_codes for categorical in group]).reshape(len(group), -1).T
        _, level_offsets, n_levels, _ = np.array(group).T
        tables.append(np.zeros((len(codes), width), np.intp))
        tables[-1][:, : len(group)] = np.where(codes < n_levels, level_offsets + codes, 0)
    return np.concatenate(tables)
