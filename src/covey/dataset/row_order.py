"""Detects Dask collections whose row order changes from one computation to the next."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import sparse
lazy import pandas as pd
lazy from dask.dataframe.dask_expr import new_collection
lazy from dask.dataframe.dask_expr._expr import Blockwise

from covey.runtime.arrays import Array

# Dask has no public list of its shuffle tasks. A disk shuffle, the default without a client,
# appends rows to files in the order in which its tasks finish.
DISK_SHUFFLES = ("shuffle-partition-", "groupby-part-")
# The peer-to-peer shuffle, the default with a client, keeps the order of its input partitions.
DEFAULT_SHUFFLES = (*DISK_SHUFFLES, "shuffle-transfer-", "hash-join-transfer-")
_DATAFRAME_TO_ARRAY_TASKS = ("values-",)


def is_dask_array(collection: Any) -> bool:
    return hasattr(type(collection), "rechunk")  # A dataframe exposes its columns as attributes.


def is_array_of_dataframe(collection: Any) -> bool:
    """Return whether the graph of `collection` converts a Dask dataframe to an array."""
    return bool(_find_task_names(collection, _DATAFRAME_TO_ARRAY_TASKS))


def find_shuffles(collection: Any) -> set[str]:
    """Return the task names of the disk and peer-to-peer shuffles that `collection` runs."""
    return _find_task_names(collection, DEFAULT_SHUFFLES)


def _find_task_names(collection: Any, substrings: Sequence[str]) -> set[str]:
    """Return the task names in the graph of `collection` that contain any of `substrings`."""
    names = {str(key[0]) for key in collection.__dask_graph__() if isinstance(key, tuple)}
    return {name for name in names if any(substring in name for substring in substrings)}


def has_unsorted_shuffle(collection: Any, task_names: Sequence[str]) -> bool:
    """Return whether `collection` has a shuffle in `task_names`, and no later sort on unique keys.

    Computing twice cannot detect this: two runs of a disk shuffle often agree by chance.
    """
    shuffle_count = len(_find_task_names(collection, task_names))
    return shuffle_count > 0 and not any(
        len(_find_task_names(frame, task_names)) == shuffle_count
        and not frame.map_partitions(_has_tied_keys, keys, meta=(None, bool)).compute().any()
        for frame, keys in find_sorts(collection)
    )


def find_partition_source(frame: Any) -> Any:
    """Return the collection from which `frame` derives by per-partition operations alone."""
    node = frame.expr
    while isinstance(node, Blockwise) and (inputs := node.dependencies()):
        node = max(inputs, key=attrgetter("ndim"))  # The other operands are masks and scalars.
    return new_collection(node)


def find_sorts(collection: Any) -> list[tuple[Any, list[Any] | None]]:
    """Return each sorted dataframe that `collection` derives from, with its key columns.

    The key columns are None for `set_index`.
    """
    if is_dask_array(collection):
        return []
    return [
        (new_collection(node), getattr(node, "by", None) if name == "SortValues" else None)
        for node in collection.expr.walk()
        if (name := type(node).__name__) in ("SetIndex", "SortValues")
    ]


def _has_tied_keys(partition: pd.DataFrame, keys: list[Any] | None) -> pd.Series:
    """Return a one-item series: whether rows repeat in `keys`, or in the index if it is None."""
    # Dask partitions by the first key, so tied rows are in one partition.
    is_tied = partition.index.duplicated() if keys is None else partition.duplicated(keys)
    return pd.Series([is_tied.any()])


def hash_rows(*tables: Any) -> Array:
    """Return a uint64 hash of each row of the side-by-side `tables`, ignoring any index."""
    hashes = np.zeros(tables[0].shape[0], np.uint64)
    for table in tables:
        if sparse.issparse(table):
            table = table.tocsr() @ np.random.default_rng(0).random(table.shape[1])
        for _, column in pd.DataFrame(table).items():
            # pandas cannot hash lists or dicts.
            hashable = column.astype(object).map(str) if column.dtype.kind == "O" else column
            hashes *= np.uint64(1_000_003)
            hashes ^= pd.util.hash_pandas_object(hashable, index=False, categorize=False).to_numpy()
    return hashes


def have_rows_moved(first_hashes: Array, second_hashes: Array) -> bool:
    """Return whether two computations of a partition differ in row count or row order.

    A value that changed in place is not a move.
    """
    if len(first_hashes) != len(second_hashes):
        return True
    is_changed = first_hashes != second_hashes
    return bool(np.isin(first_hashes[is_changed], second_hashes[is_changed]).any())
