"""Sample a column whose kind differs between partitions, exactly as an in-memory read does."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import accumulate
from typing import Protocol

import polars as pl

from covey.table.reading.csv.partitions import ByteRange, CsvFile
from covey.table.reading.inference.columns import get_sample_step
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.inference.parsing import strip_cells
from covey.table.reading.layout.extract import ColumnNames, trim_table

# A byte range, and the indices of its rows that lie above or below the table.
type PartitionSpec = tuple[ByteRange, tuple[int, ...]]


class PartitionMap(Protocol):
    def __call__[T, R](self, function: Callable[[T], R], items: Iterable[T], /) -> Iterable[R]: ...


def sample_columns(
    file: CsvFile,
    column_names: ColumnNames,
    partitions: list[PartitionSpec],
    names: Collection[str],
    map: PartitionMap,
) -> dict[str, pl.Series]:
    """Return evenly spaced non-missing cells of each column in `names`. Reads `file` twice."""
    read_cells = partial(_read_non_missing_cells, file, column_names, names)
    counts = list(map(partial(_count_cells, read_cells), partitions))
    *offsets, totals = accumulate(
        counts,
        lambda offset, count: {name: offset[name] + count[name] for name in names},
        initial=dict.fromkeys(names, 0),
    )
    steps = {name: get_sample_step(total) for name, total in totals.items()}
    tasks = list(zip(partitions, offsets, strict=True))
    samples = list(map(partial(_sample_cells, read_cells, steps), tasks))
    return {name: pl.concat([sample[name] for sample in samples]) for name in names}


def mask_missing_cells(column: pl.Series, file: CsvFile) -> pl.Series:
    """Strip `column`, and replace blanks and the tokens for a missing number or date with null."""
    return MissingTokens.from_option(file.options.missing).mask_tokens(
        strip_cells(column), in_literal_column=True
    )[0]


def _read_non_missing_cells(
    file: CsvFile, column_names: ColumnNames, names: Collection[str], partition: PartitionSpec
) -> list[pl.Series]:
    """Read the columns `names` of `partition` as stripped text, dropping missing values."""
    byte_range, outer_rows = partition
    columns = trim_table(
        file.read_range(byte_range), column_names, outer_rows
    ).get_columns_with_raw_text(names)
    return [
        mask_missing_cells(column, file).drop_nulls() for column in columns if column.name in names
    ]


def _count_cells(
    read_cells: Callable[[PartitionSpec], list[pl.Series]], partition: PartitionSpec
) -> dict[str, int]:
    """Return, by column name, the number of cells that `read_cells` returns for `partition`."""
    return {cells.name: len(cells) for cells in read_cells(partition)}


def _sample_cells(
    read_cells: Callable[[PartitionSpec], list[pl.Series]],
    steps: dict[str, int],
    task: tuple[PartitionSpec, dict[str, int]],
) -> dict[str, pl.Series]:
    """Take every `steps[name]`-th cell of the full column, from the offsets in `task`."""
    partition, offsets = task
    samples = {}
    for cells in read_cells(partition):
        step = steps[cells.name]
        # Rebuilt from a list, since a slice would retain the partition's buffers.
        sampled_cells = cells.gather_every(step, -offsets[cells.name] % step).to_list()
        samples[cells.name] = pl.Series(cells.name, sampled_cells, pl.String)
    return samples
