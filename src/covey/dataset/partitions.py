"""Partitions that need not fit in memory together, and the engine that runs passes over them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate
from operator import add
from threading import Semaphore
from typing import Any, NamedTuple

import numpy as np

from covey.dataset.array import BlockStates
from covey.runtime.arrays import IntArray
from covey.runtime.threads import parallel_reduce


class Task(NamedTuple):
    """A deferred call of `function`. Its `inputs` are an engine's lazy values."""

    function: Callable[..., Any]
    inputs: tuple[Any, ...] = ()


class Engine:
    """Runs tasks on covey's threads, at most `max_concurrency` at a time."""

    has_source_order = True  # whether row i of a pass is row i of the user's table

    def __init__(self, max_concurrency: int = 1 << 16) -> None:
        self._max_concurrency = max_concurrency

    def reduce(self, tasks: Sequence[Task], merge: Callable[[Any, Any], Any]) -> Any:
        """Run `tasks`, and merge their results in order."""
        semaphore = Semaphore(self._max_concurrency)

        def run_task(task: Task) -> Any:
            with semaphore:
                return task.function()

        return parallel_reduce(run_task, tasks, merge)

    def gather(self, tasks: Sequence[Task]) -> list[Any]:
        """Run `tasks`, and return their results in order."""
        list_tasks = [Task(partial(_call_into_list, task.function), task.inputs) for task in tasks]
        return self.reduce(list_tasks, add) if tasks else []

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return `function` of each of `items`, in order, running one task per item."""
        return self.gather([Task(partial(function, item)) for item in items])

    def map_reduce_with_state(
        self, tasks: Sequence[Task], merge: Callable[[Any, Any], Any], states: BlockStates | None
    ) -> tuple[BlockStates, Any]:
        """Run `tasks` that take `state=` and return a new state and a summary.

        This engine discards the states, since their size grows with the number of rows.
        """
        return (), self.reduce(
            [Task(partial(_call_without_state, task.function), task.inputs) for task in tasks],
            merge,
        )

    def build_lazy_array(
        self, partitions: Partitions[Any], dtype: Any, row_shape: tuple[int, ...]
    ) -> Any:
        """Return `partitions` of arrays as this engine's lazy array type."""
        return partitions


class Partitions[Part]:
    """Ranges of consecutive rows, each rebuilt whenever a pass needs it.

    A partition may be an array, a dataframe or any other object. Functions that are passed in may
    run in another process, so they must be pure, and module-level or partials. They never receive
    an empty partition. A merge must be associative, and may reuse its first argument.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        engine: Engine,
        sizes: Sequence[int] | Callable[[], Sequence[int]] | None = None,
    ) -> None:
        self.tasks, self.engine = tasks, engine
        if sizes is None:
            sizes = partial(_count_rows, tasks, engine)
        self._get_sizes = cache(sizes) if callable(sizes) else partial(tuple, sizes)

    @property
    def sizes(self) -> Sequence[int]:
        """The row count of each partition. Unless passed in, the first access costs a pass."""
        return self._get_sizes()

    @property
    def starts(self) -> list[int]:
        """The index of each partition's first row."""
        return list(accumulate(self.sizes, initial=0))[:-1]

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def map[Other](
        self, transform: Callable[..., Other], *arguments: Sequence[Any]
    ) -> Partitions[Other]:
        """Lazily apply `transform(partition, *its item of each of arguments)`, row for row."""
        tasks = [
            Task(
                partial(_build_and_transform, task.function, transform, partition_args), task.inputs
            )
            for task, *partition_args in zip(self.tasks, *arguments, strict=True)
        ]
        return Partitions(tasks, self.engine, self._get_sizes)

    def zip[Other](self, other: Partitions[Other]) -> Partitions[tuple[Part, Other]]:
        """Pair each partition with the same rows of `other`."""
        tasks = [
            Task(
                partial(_build_pair, left.function, right.function, len(left.inputs)),
                left.inputs + right.inputs,
            )
            for left, right in zip(self.tasks, other.tasks, strict=True)
        ]
        return Partitions(tasks, self.engine, self._get_sizes)

    def reduce[Summary](
        self, summarize: Callable[[Part], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """Return the merged `summarize(partition)` of the nonempty partitions, in one pass."""
        return self.engine.reduce(self.map(summarize)._get_nonempty_tasks(), merge)

    def map_reduce_with_state[Summary](
        self,
        step: Callable[..., tuple[Any, Summary]],
        merge: Callable[[Summary, Summary], Summary],
        states: BlockStates | None = None,
    ) -> tuple[BlockStates, Summary]:
        """Run `step(partition, state)` under the contract of `Dataset.map_reduce_with_state`."""
        tasks = [
            Task(partial(_build_and_step, task.function, step), task.inputs)
            for task in self._get_nonempty_tasks()
        ]
        return self.engine.map_reduce_with_state(tasks, merge, states)

    def map_selected[Other](
        self, function: Callable[[Part, Any], Other], arguments: Mapping[int, Any]
    ) -> list[Other]:
        """Return `function(partition, arguments[index])` for each key of `arguments`, in order."""
        tasks = [
            Task(
                partial(
                    _build_and_transform, self.tasks[index].function, function, [partition_args]
                ),
                self.tasks[index].inputs,
            )
            for index, partition_args in arguments.items()
        ]
        return self.engine.gather(tasks)

    def take_rows[Other](
        self, take: Callable[[Part, IntArray], Other], row_indices: IntArray
    ) -> list[Other]:
        """Return `take(partition, local indices)` per partition in the ascending `row_indices`."""
        starts = self.starts
        index_groups = np.split(row_indices, np.searchsorted(row_indices, starts[1:]))
        return self.map_selected(
            take,
            {
                index: indices - starts[index]
                for index, indices in enumerate(index_groups)
                if len(indices)
            },
        )

    def as_array(self, dtype: Any, n_columns: int | None = None) -> Any:
        """Return partitions of arrays as one lazy array: on Dask, a Dask array."""
        return self.engine.build_lazy_array(self, dtype, () if n_columns is None else (n_columns,))

    def _get_nonempty_tasks(self) -> list[Task]:
        return [task for task, size in zip(self.tasks, self.sizes, strict=True) if size]


def _count_rows(tasks: Sequence[Task], engine: Engine) -> Sequence[int]:
    """Run `tasks` on `engine`, and return the row count of each partition."""
    return engine.gather(
        [Task(partial(_count_partition_rows, task.function), task.inputs) for task in tasks]
    )


def _count_partition_rows(build: Callable[..., Any], *inputs: Any) -> int:
    return build(*inputs).shape[0]


def _build_and_transform(
    build: Callable[..., Any], transform: Callable[..., Any], partition_args: Any, *inputs: Any
) -> Any:
    """Return `transform(build(*inputs), *partition_args)`."""
    return transform(build(*inputs), *partition_args)


def _call_into_list(function: Callable[..., Any], *inputs: Any) -> list[Any]:
    """Return a list whose only item is `function(*inputs)`."""
    return [function(*inputs)]


def _build_pair(
    first: Callable[..., Any], second: Callable[..., Any], n_first_inputs: int, *inputs: Any
) -> Any:
    """Return the results of `first` on `n_first_inputs` of `inputs`, and `second` on the rest."""
    return first(*inputs[:n_first_inputs]), second(*inputs[n_first_inputs:])


def _build_and_step(
    build: Callable[..., Any], step: Callable[..., Any], *inputs: Any, state: Any
) -> Any:
    """Return `step(build(*inputs), state)`."""
    return step(build(*inputs), state)


def _call_without_state(function: Callable[..., Any], *inputs: Any) -> Any:
    """Call `function` with `state=None`, and return only its summary."""
    return function(*inputs, state=None)[1]
