"""Run passes as Dask graphs, on an explicit client, the current one, or the local scheduler."""

import pickle
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph

from covey.dataset.array import BlockStates
from covey.dataset.partitions import Engine, Partitions, Task
from covey.runtime.threads import disable_parallelism

_MERGE_FAN_IN = 16


def has_client() -> bool:
    """Return whether Dask's current scheduler is a distributed client."""
    return hasattr(getattr(get_scheduler(), "__self__", None), "submit")


class DaskEngine(Engine):
    """Runs one task per partition. Summaries merge on the workers, and states stay there."""

    def __init__(self, client: Any = None) -> None:
        self.client, self.keeps_state = client, True

    def reduce(self, tasks: Sequence[Task], merge: Callable[[Any, Any], Any]) -> Any:
        total = _build_merge_tree(
            [_create_delayed("pass", task.function, *task.inputs) for task in tasks], merge
        )
        return total.compute(scheduler=self.client)

    def map_reduce_with_state(
        self, tasks: Sequence[Task], merge: Callable[[Any, Any], Any], states: BlockStates | None
    ) -> tuple[BlockStates, Any]:
        """Run `tasks` with their `states`. Return the persisted steps and the merged summary.

        No state is passed or stored unless `keeps_state` is set.
        """
        if not self.keeps_state:
            return super().map_reduce_with_state(tasks, merge, states)
        steps = [
            _create_delayed("step", partial(_run_step, task.function), previous, *task.inputs)
            for task, previous in zip(tasks, states or [None] * len(tasks), strict=True)
        ]
        total = _build_merge_tree(
            [_create_delayed("summary", _get_summary, step) for step in steps], merge
        )
        total, *persisted_steps = dask.persist(total, *steps, scheduler=self.client)
        return persisted_steps, total.compute(scheduler=self.client)

    def build_lazy_array(
        self, partitions: Partitions[Any], dtype: Any, row_shape: tuple[int, ...]
    ) -> Any:
        """Return a Dask array with one chunk for each of `partitions`, including empty ones."""
        empty_chunk = np.empty((0, *row_shape), dtype)
        name = f"covey-rows-{uuid4().hex}"
        chunks = [
            _create_delayed("rows", task.function, *task.inputs)
            if size
            else dask.delayed(empty_chunk)
            for task, size in zip(partitions.tasks, partitions.sizes, strict=True)
        ]
        # da.concatenate would drop the empty chunks, and the result must line up with its input.
        graph = {
            (name, index, *[0] * len(row_shape)): chunk.key for index, chunk in enumerate(chunks)
        }
        layers = HighLevelGraph.from_collections(name, graph, chunks)
        return da.Array(layers, name, (tuple(partitions.sizes), *zip(row_shape)), meta=empty_chunk)


class _StepResult:
    """The state of a partition after a step, and the summary of that step."""

    def __init__(self, state: Any, summary: Any) -> None:
        self.state, self.summary = state, summary

    def __sizeof__(self) -> int:
        """Return the pickled size, which Dask uses for data locality and spilling decisions."""
        buffers: list[pickle.PickleBuffer] = []
        payload = pickle.dumps(self, 5, buffer_callback=buffers.append)
        return len(payload) + sum(buffer.raw().nbytes for buffer in buffers)


def _create_delayed(name: str, function: Callable[..., Any], *inputs: Any) -> Any:
    """Return a delayed, single-threaded `function(*inputs)` with a unique key based on `name`."""
    key = f"covey-{name}-{uuid4().hex}"
    return dask.delayed(partial(_run_single_threaded, function), name=key)(
        *inputs, dask_key_name=key
    )


def _run_single_threaded(function: Callable[..., Any], *inputs: Any) -> Any:
    with disable_parallelism():  # Dask already distributes tasks over the cores.
        return function(*inputs)


def _run_step(
    function: Callable[..., Any], previous: _StepResult | None, *inputs: Any
) -> _StepResult:
    """Call `function` on `inputs` and a copy of the `previous` state, and wrap its result."""
    # A task may run again after a worker fails, so it must not mutate its inputs.
    return _StepResult(
        *function(*inputs, state=None if previous is None else deepcopy(previous.state))
    )


def _get_summary(step_result: _StepResult) -> Any:
    return step_result.summary


def _build_merge_tree(summaries: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Return a delayed value that merges `summaries` in order, _MERGE_FAN_IN at a time."""
    while len(summaries) > 1:
        summaries = [
            _create_delayed(
                "merge", partial(_fold_summaries, merge), *summaries[index : index + _MERGE_FAN_IN]
            )
            for index in range(0, len(summaries), _MERGE_FAN_IN)
        ]
    return summaries[0]


def _fold_summaries(merge: Callable[[Any, Any], Any], first: Any, *remaining: Any) -> Any:
    """Merge `remaining` from left to right into a deep copy of `first`."""
    return reduce(merge, remaining, deepcopy(first))
