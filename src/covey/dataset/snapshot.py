"""One stored computation of a Dask collection whose row order changes between computations.

Passes read the snapshot, so a row index means the same row in all of them. Per-row results derive
from the original collection instead, so that Dask computes them together with their rows.
"""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import dask
import numpy as np
from scipy import sparse
lazy import pandas as pd

from covey.dataset.dask_engine import DaskEngine, has_client
from covey.dataset.partitions import Partitions, Task
from covey.dataset.row_order import (
    find_partition_source,
    find_shuffles,
    find_sorts,
    hash_rows,
    is_dask_array,
)
from covey.runtime.arrays import Array

# A partition of X under the key "X", and the same rows of `y` and `sample_weight` if given.
type Partition = dict[str, Any]

_COLUMN_PREFIX = "__covey_"


class RowOrderError(ValueError):
    """`y` or `sample_weight` cannot be matched to the rows of X."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} cannot be matched to the rows of X, because the row order of one of them "
            "changes each time Dask computes it, as after a merge or a shuffle. Pass X and "
            f"{name} as columns of one Dask dataframe, or call .persist() on that dataframe "
            "before selecting them."
        )


class SnapshotEngine(DaskEngine):
    """Computes `X` and the lazy `columns` once, together. Every task input is a Partition."""

    has_source_order = False

    def __init__(self, X: Any, columns: Mapping[str, Any]) -> None:
        super().__init__()
        self._names = list(columns)
        self._frame = None
        if is_dask_array(X):
            self._original = _zip_arrays(X, columns)
        else:
            self._frame = _assign_columns(X, columns)
            split = dask.delayed(partial(_split_frame, names=self._names))
            self._original = [split(partition) for partition in self._frame.to_delayed()]
        partitions = self._original
        if not find_sorts(X):
            partitions = [dask.delayed(_sort_by_hash)(partition) for partition in partitions]
        stored = dask.persist(*partitions) if has_client() else self._spill(partitions)
        self._partitions = Partitions[Partition]([Task(dict, (item,)) for item in stored], self)
        self._sizes = self.gather([Task(_count_rows, (item,)) for item in stored])
        if columns and not find_shuffles(X):
            self._check_row_alignment()

    def get_partitions(self, name: str) -> Partitions[Any]:
        """Return the stored partitions of X, or of one of the columns that came with it."""
        if name != "X" and name not in self._names:
            raise RowOrderError(name)
        return Partitions(self._partitions.map(itemgetter(name)).tasks, self, self._sizes)

    def build_lazy_array(
        self, partitions: Partitions[Any], dtype: Any, row_shape: tuple[int, ...]
    ) -> Any:
        """Return a Dask array for an array, and a Dask series or dataframe for a dataframe.

        Dask optimizes a dataframe and an array separately, which would shuffle the rows twice.
        """
        # The tasks differ only in the row offset, which a new computation does not preserve.
        call, inputs = partitions.tasks[0]
        evaluate = partial(_evaluate, call, len(inputs), np.empty((0, *row_shape), dtype))
        if self._frame is None:
            tasks = [Task(evaluate, (partition,)) for partition in self._original]
            return super().build_lazy_array(Partitions(tasks, self, self._sizes), dtype, row_shape)
        evaluate = partial(_evaluate_frame, evaluate=evaluate, names=self._names)
        # Dask would prune the shuffle's columns for this result alone, and so run a second shuffle
        # in `dask.compute(frame, result)`. An operand that has all the columns prevents that.
        sources = [find_partition_source(self._frame)] if find_shuffles(self._frame) else []
        return self._frame.map_partitions(
            evaluate,
            *(source.map_partitions(_drop_rows, meta=source._meta) for source in sources),
            meta=evaluate(self._frame._meta),
            align_dataframes=False,
        )

    def _spill(self, partitions: list[Any]) -> list[Any]:
        """Compute `partitions` into temporary files, and return delayed reads of those files.

        The local scheduler would persist them in memory. The files are deleted with the engine.
        """
        directory = tempfile.mkdtemp(prefix="covey-", dir=dask.config.get("temporary_directory"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        paths = [Path(directory, f"{index}.pickle") for index in range(len(partitions))]
        dask.compute(*map(dask.delayed(_write_partition), partitions, paths, strict=True))
        return [dask.delayed(_read_partition)(path) for path in paths]

    def _check_row_alignment(self) -> None:
        """Raise if a task that is not a shuffle reorders the columns independently of X."""
        hashes = dask.delayed(_hash_partition)(self._original[int(np.argmax(self._sizes))])
        if not np.array_equal(np.sort(hashes.compute()), np.sort(hashes.compute())):
            raise RowOrderError(" or ".join(self._names))


def _zip_arrays(X: Any, columns: Mapping[str, Any]) -> list[Any]:
    """Return a delayed Partition for each row chunk of the Dask array X and its `columns`.

    Raises RowOrderError unless each column is a Dask array with the row chunks and shuffles of X.
    """
    for name, column in columns.items():
        if not (
            is_dask_array(column)
            and np.array_equal(column.chunks, X.chunks[:1], equal_nan=True)
            and find_shuffles(column) == find_shuffles(X)
        ):
            raise RowOrderError(name)
    # Optimizing each array would fuse away the tasks that they share.
    chunks = {
        name: array.to_delayed(optimize_graph=False).ravel()
        for name, array in {"X": X, **columns}.items()
    }
    return [
        dask.delayed(dict(zip(chunks, partition, strict=True)))
        for partition in zip(*chunks.values(), strict=True)
    ]


def _assign_columns(X: Any, columns: Mapping[str, Any]) -> Any:
    """Return the Dask dataframe X with `columns` added under prefixed names.

    Raises RowOrderError unless each column is a series with as many shuffles as X, and adds none.
    """
    frame, shuffle_count = X, len(find_shuffles(X))
    for name, column in columns.items():
        if is_dask_array(column) or column.ndim != 1:
            raise RowOrderError(name)
        frame = frame.assign(**{_COLUMN_PREFIX + name: column})
        # A column of another dataframe lacks the shuffles of X, or adds some.
        if not len(find_shuffles(column)) == len(find_shuffles(frame)) == shuffle_count:
            raise RowOrderError(name)
    return frame


def _split_frame(frame: pd.DataFrame, names: list[str]) -> Partition:
    """Return `frame` as a Partition: an array for each prefixed column in `names`, the rest X."""
    columns = {name: np.asarray(frame[_COLUMN_PREFIX + name]) for name in names}
    return {"X": frame.drop(columns=[_COLUMN_PREFIX + name for name in names]), **columns}


def _hash_partition(partition: Partition) -> Array:
    """Return one hash per row, over all the tables of `partition`."""
    return hash_rows(*partition.values())


def _sort_by_hash(partition: Partition) -> Partition:
    """Return `partition` sorted by row hash, so that a seeded fit is reproducible."""
    order = np.argsort(_hash_partition(partition))
    return {
        name: table.tocsr()[order] if sparse.issparse(table) else table.take(order, axis=0)
        for name, table in partition.items()
    }


def _count_rows(partition: Partition) -> int:
    return partition["X"].shape[0]


def _write_partition(partition: Partition, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(partition, file)


def _read_partition(path: Path) -> Partition:
    with path.open("rb") as file:
        return pickle.load(file)


def _drop_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `frame` with its columns and no rows."""
    return frame.iloc[:0].copy()


def _evaluate(
    call: Callable[..., Array], input_count: int, empty: Array, partition: Partition
) -> Array:
    """Return `call` with `partition` as each of its inputs, or `empty` if it has no rows."""
    return call(*[partition] * input_count) if _count_rows(partition) else empty


def _evaluate_frame(
    frame: pd.DataFrame, *_: pd.DataFrame, evaluate: Callable[[Partition], Array], names: list[str]
) -> pd.Series | pd.DataFrame:
    """Return `evaluate` of `frame` as a Partition, as a series or dataframe with its index."""
    values = evaluate(_split_frame(frame, names))
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=frame.index)
