"""Converts Dask arrays and dataframes to `Partitions`. Dask is imported only when one is passed."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from scipy import sparse

from covey.dataset.partitions import Partitions, Task
from covey.dataset.row_order import (
    DEFAULT_SHUFFLES,
    DISK_SHUFFLES,
    has_unsorted_shuffle,
    hash_rows,
    have_rows_moved,
    is_array_of_dataframe,
    is_dask_array,
)
from covey.runtime.memory import get_available_bytes
lazy from covey.dataset.dask_engine import DaskEngine, has_client
lazy from covey.dataset.snapshot import RowOrderError, SnapshotEngine

_STATE_BYTES_PER_ROW = 256


def is_lazy(data: Any) -> bool:
    """Return whether `data` is a Dask collection."""
    return hasattr(type(data), "__dask_graph__")


def check_not_lazy(data: Any, owner: str) -> None:
    """Raise TypeError, naming `owner`, if `data` is a Dask collection."""
    if is_lazy(data):
        raise TypeError(
            f"{owner} needs its rows in memory, and this is a Dask collection. Pass a sample of "
            "it, or all of it with .compute()."
        )


def get_empty_partition(collection: Any) -> Any:
    """Return a partition with no rows, which has the column names and dtypes of `collection`."""
    if not is_dask_array(collection):
        return collection._meta  # Dask documents this attribute, despite its name.
    return np.empty((0, collection.shape[1]), collection.dtype)


def has_sparse_chunks(collection: Any) -> bool:
    return sparse.issparse(collection._meta)


def partition_collection(collection: Any, **columns: Any) -> Partitions[Any]:
    """Return the partitions of a non-empty Dask dataframe, or the row chunks of a Dask array.

    `columns` are those that the caller will pass to `align_column`, by name. If the row order
    changes between computations, they must be computed together with `collection`.
    """
    sizes = None
    if is_dask_array(collection):
        if collection.ndim != 2 or not collection.shape[1] > 0:
            raise ValueError(
                f"X has shape {collection.shape}, but a table has rows and a known count of "
                "columns. Use .reshape(-1, 1) for one column, or .compute_chunk_sizes()."
            )
        collection = collection.rechunk({1: -1})
        sizes = None if np.isnan(collection.shape[0]) else collection.chunks[0]
    elif collection.ndim == 1:
        raise ValueError("X is a Dask series, but a table has columns. Use .to_frame().")
    # Dask cannot assign an array to a shuffled dataframe, so a peer-to-peer shuffle also takes the
    # snapshot path, unless the caller relies on its order by passing an array.
    has_array = any(
        is_dask_array(item) if is_lazy(item) else np.ndim(item)
        for item in (collection, *columns.values())
    )
    columns = {name: column for name, column in columns.items() if is_lazy(column)}
    partitions = None
    if not has_unsorted_shuffle(collection, DISK_SHUFFLES if has_array else DEFAULT_SHUFFLES):
        partitions = _get_ordered_partitions(collection, sizes, has_columns=bool(columns))
    if partitions is None:
        partitions = SnapshotEngine(collection, columns).get_partitions("X")
    if not partitions.n_rows:
        raise ValueError("The table has no rows.")
    # The local scheduler would hold every state in this process.
    cast(DaskEngine, partitions.engine).keeps_state = (
        has_client() or _STATE_BYTES_PER_ROW * partitions.n_rows < get_available_bytes() / 2
    )
    return partitions


def _get_ordered_partitions(
    collection: Any, sizes: Sequence[int] | None, *, has_columns: bool
) -> Partitions[Any] | None:
    """Return the partitions of `collection`, or None if two computations differ in row order."""
    is_array = is_dask_array(collection)
    # Optimizing an array would fuse away the tasks that it shares with its columns.
    tasks = _create_tasks(collection, optimize_graph=not (is_array and has_columns))
    partitions: Partitions[Any] = Partitions(tasks, DaskEngine(), sizes)
    if is_array and not (has_columns and is_array_of_dataframe(collection)):
        return partitions
    # Any task may reorder rows, such as an unseeded sample or a query without ORDER BY.
    largest_task = partitions.map(hash_rows).tasks[int(np.argmax(partitions.sizes))]
    (first_hashes,), (second_hashes,) = (partitions.engine.gather([largest_task]) for _ in range(2))
    return None if have_rows_moved(first_hashes, second_hashes) else partitions


def check_fixed_row_order(column: Any, name: str) -> None:
    """Raise `RowOrderError` if a lazy `column`, to be matched by position, has no fixed order."""
    if is_lazy(column) and has_unsorted_shuffle(column, DISK_SHUFFLES):
        raise RowOrderError(name)


def to_single_column(column: Any) -> Any:
    """Return a per-row result, which may be a Dask series, as a table of one column."""
    return column.to_frame() if hasattr(column, "to_frame") else column[:, None]


def align_column(partitions: Partitions[Any], column: Any, name: str) -> Partitions[Any]:
    """Split a lazy or in-memory `column` of shape (n_rows,) into arrays that match `partitions`."""
    if not partitions.engine.has_source_order:
        return cast(SnapshotEngine, partitions.engine).get_partitions(name)
    check_fixed_row_order(column, name)
    if hasattr(column, "to_dask_array"):
        column = column.map_partitions(np.asarray)  # to_dask_array warns about text and categories.
    if not is_lazy(column):
        column = np.asarray(column)
    elif np.isnan(column.shape).any():
        column = column.copy().compute_chunk_sizes()
    if column.shape != (partitions.n_rows,):
        raise ValueError(
            f"{name} has shape {column.shape}, but X has {partitions.n_rows} rows. Pass one per "
            "row."
        )
    row_ranges = zip(partitions.starts, partitions.sizes, strict=True)
    if not is_lazy(column):
        tasks = [Task(column[start : start + size].view) for start, size in row_ranges]
    else:
        column = column.rechunk((tuple(filter(None, partitions.sizes)),))
        non_empty_tasks = iter(_create_tasks(column, optimize_graph=False))
        tasks = [next(non_empty_tasks) if size else Task(tuple) for size in partitions.sizes]
    return Partitions(tasks, partitions.engine, partitions.sizes)


def _create_tasks(collection: Any, *, optimize_graph: bool) -> list[Task]:
    """Return one task per chunk or partition of `collection`, which returns it unchanged."""
    chunks = collection.to_delayed(optimize_graph=optimize_graph)
    return [Task(_identity, (chunk,)) for chunk in getattr(chunks, "flat", chunks)]


def _identity(partition: Any) -> Any:
    return partition
