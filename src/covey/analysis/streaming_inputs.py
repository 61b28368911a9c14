"""Opening of a table in memory or, if it is too large, as a stream of partitions."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from covey.analysis.inputs import (
    TableInput,
    check_in_memory_options,
    is_path,
    read_input,
    wrap_table,
)
from covey.dataset.dask_client import connect_dask_engine
from covey.dataset.dask_collections import is_lazy, partition_collection
from covey.dataset.partitions import Engine, Partitions, Task
from covey.runtime.arrays import IntArray
from covey.runtime.memory import get_available_bytes, parse_bytes
from covey.table.reading import (
    ReadResult,
    TableStream,
    cache_stream_on_disk,
    check_unstreamable_size,
    estimate_memory_bytes,
    open_stream,
)
from covey.table.reading.carried_columns import carry_columns
from covey.table.reading.declarations import ColumnDeclaration

if TYPE_CHECKING:
    from distributed import Client

# Constant, so that results do not depend on the available memory or the thread count.
_PARTITION_BYTES = 16_000_000
_PEAK_COPY_COUNT = 8  # peak memory as a multiple of the size of a table or partition
_BASELINE_PROCESS_BYTES = 500_000_000
_HEAD_ROWS = 100

type Scheduler = str | Client | None
# Maps a partition and the index of its first row to its rows with the result columns.
type _LabelFunction = Callable[[ReadResult, int], pl.DataFrame]


@dataclass(frozen=True, eq=False)
class StreamedInput(ReadResult):
    """An input that is read by partition. Its `table` has only the first rows."""

    partitions: Partitions[ReadResult] = field(kw_only=True, repr=False)

    def take_rows(self, row_indices: IntArray) -> ReadResult:
        """Return the rows at `row_indices`, which must be ascending."""
        table = pl.concat(
            self.partitions.take_rows(_take_rows, row_indices), how="vertical_relaxed"
        )
        return replace(ReadResult(**_get_fields(self)), table=table, _as_typed=table.clone)


def open_table(
    data: TableInput,
    read_options: Mapping[str, Any],
    memory: float | str | None = None,
    scheduler: Scheduler = None,
    *,
    is_read_often: bool = True,
) -> ReadResult:
    """Open `data`, as a stream if it is on Dask, has a `scheduler` or would exceed `memory`.

    With `is_read_often`, a stream that is slow to parse is first spilled to disk.
    """
    budget_bytes = (
        get_available_bytes() if memory is None else parse_bytes(memory) - _BASELINE_PROCESS_BYTES
    )
    if isinstance(data, ReadResult):
        return read_input(data, read_options)
    if scheduler is not None:
        if not is_path(data):
            raise ValueError(
                "`scheduler` is for a file. A Dask dataframe runs on the current client, and a "
                "table in memory needs no cluster."
            )
        engine = connect_dask_engine(scheduler)
        return _wrap_stream(_open_stream_on_engine(engine, data, read_options), engine)
    if is_lazy(data):
        return _open_collection(data, read_options)
    data_bytes = estimate_memory_bytes(data) if is_path(data) else None
    if data_bytes is None and is_path(data) and memory is not None:
        check_unstreamable_size(data, max(budget_bytes / _PEAK_COPY_COUNT, _PARTITION_BYTES))
    if not is_path(data) or data_bytes is None or _PEAK_COPY_COUNT * data_bytes <= budget_bytes:
        return read_input(data, read_options)
    if read_options.get("transpose"):
        if memory is None:
            return read_input(data, read_options)  # The reader checks the available memory.
        raise ValueError(
            "The table needs more than `memory` allows, and cannot be read in pieces with "
            "`transpose`. Allow more `memory`."
        )
    stream = _open_stream_on_engine(_create_local_engine(budget_bytes), data, read_options)
    stream = cache_stream_on_disk(stream) if is_read_often and stream.is_slow else stream
    return _wrap_stream(stream, _create_local_engine(budget_bytes, stream.extra_bytes))


def _open_collection(collection: Any, read_options: Mapping[str, Any]) -> StreamedInput:
    """Return a Dask dataframe or array as a stream of its partitions."""
    check_in_memory_options(read_options)
    if read_options.get("transpose"):
        raise ValueError("`transpose` needs the table in memory. Call its compute() first.")
    partitions = partition_collection(collection).map(partial(wrap_table, is_partition=True))
    ((head, declarations),) = partitions.take_rows(
        _take_declared_rows, np.arange(min(_HEAD_ROWS, next(filter(None, partitions.sizes))))
    )
    head_source = replace(
        wrap_table(head), has_header=hasattr(collection, "columns"), declarations=declarations
    )
    return StreamedInput(**_get_fields(head_source), partitions=partitions)


def _take_declared_rows(
    source: ReadResult, row_indices: IntArray
) -> tuple[pl.DataFrame, Mapping[str, ColumnDeclaration]]:
    return _take_rows(source, row_indices), source.declarations


def _create_local_engine(budget_bytes: float, extra_bytes: int = 0) -> Engine:
    """Return an engine with as many workers as fit in `budget_bytes`, and at least one."""
    # The allocator retains one freed buffer while the next is filled.
    return Engine(
        max(1, int(budget_bytes // (_PEAK_COPY_COUNT * _PARTITION_BYTES + 2 * extra_bytes)))
    )


def _open_stream_on_engine(
    engine: Engine, path: str | os.PathLike[str], read_options: Mapping[str, Any]
) -> TableStream:
    """Open `path` as a stream of fixed-size partitions, using `engine.map` to scan it."""
    return open_stream(path, piece_bytes=_PARTITION_BYTES, map=engine.map, **read_options)


def _wrap_stream(stream: TableStream, engine: Engine) -> StreamedInput:
    """Return `stream` as a `StreamedInput` whose partitions are read on `engine`."""
    partitions: Partitions[ReadResult] = Partitions(
        [Task(partition) for partition in stream.pieces], engine, stream.sizes
    )
    return StreamedInput(**_get_fields(stream.head), partitions=partitions)


def _get_fields(source: ReadResult) -> dict[str, Any]:
    """Return the `ReadResult` fields of `source` by name, without those of a subclass."""
    return {field.name: getattr(source, field.name) for field in fields(ReadResult)}


def _take_rows(source: ReadResult, row_indices: IntArray) -> pl.DataFrame:
    return source.table[row_indices]


class LabeledPartition(NamedTuple):
    rows: pl.DataFrame  # The leading columns are those of `source.table`.
    source: ReadResult


class Batches:
    """Output rows that do not fit in memory. Each access reads the table again.

    Iteration yields polars frames, in order. `batches["cluster"]` returns one full column.
    """

    def __init__(self, source: StreamedInput, label_rows: _LabelFunction) -> None:
        self.source = source
        self.partitions = source.partitions.map(
            partial(_label_partition, label_rows), source.partitions.starts
        )

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for index, size in enumerate(self.partitions.sizes):
            yield from self.partitions.map_selected(
                _select_columns, {index: slice(None)} if size else {}
            )

    def __getitem__(self, name: str) -> pl.Series:
        columns_by_partition = {
            index: [name] for index, size in enumerate(self.partitions.sizes) if size
        }
        return pl.concat(
            self.partitions.map_selected(_select_columns, columns_by_partition)
        ).to_series()

    def __repr__(self) -> str:
        return f"<Batches: {self.partitions.n_rows:,} rows>"


def _label_partition(
    label_rows: _LabelFunction, partition: ReadResult, start: int
) -> LabeledPartition:
    """Return the rows from `label_rows(partition, start)`, paired with `partition`."""
    return LabeledPartition(label_rows(partition, start), partition)


def _select_columns(batch: LabeledPartition, selection: slice | list[str]) -> pl.DataFrame:
    """Return the columns in `selection`, or all for a slice, with input values restored."""
    rows, source = batch
    if isinstance(selection, slice):
        return carry_columns(rows, source)
    # Restoring input values may parse the partition again, which result columns do not need.
    if any(rows.get_column_index(name) < source.table.width for name in selection):
        rows = carry_columns(rows, source)
    return pl.DataFrame(map(rows.get_column, selection))


def restore_input_columns(
    rows: pl.DataFrame | Batches, source: ReadResult
) -> pl.DataFrame | Batches:
    """Return result rows with the original input values. Batches restore theirs when read."""
    return rows if isinstance(rows, Batches) else carry_columns(rows, source)
