"""covey's thread pool. Results never depend on how many threads it has.

Kernels are serial and release the GIL, because Numba's own threading layers abort when two threads
call them or hang after a fork.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

from covey.runtime.blas import limit_blas_threads

_MAX_THREADS = 256


class _WorkerState(threading.local):
    is_worker = False


_worker_state = _WorkerState()


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, "covey")  # It starts threads only on demand.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def get_thread_count() -> int:
    """Return how many threads a parallel call from here would use."""
    with limit_blas_threads() as max_threads:
        return 1 if _worker_state.is_worker else max_threads


@contextmanager
def disable_parallelism() -> Iterator[None]:
    """Run all work in this context, including BLAS, on the calling thread."""
    was_worker = _worker_state.is_worker
    with limit_blas_threads():
        _worker_state.is_worker = True
        try:
            yield
        finally:
            _worker_state.is_worker = was_worker


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return `function` of each item, in order. A call from a worker thread runs serially."""
    results: list[Any] = [None] * len(items)

    def run_task(index: int) -> None:
        results[index] = function(items[index])

    _distribute_tasks(run_task, range(len(items)))
    return results


def parallel_reduce[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Fold `function` of each item from left to right, buffering only out-of-order results."""
    lock = threading.Lock()
    pending: dict[int, Result] = {}
    total: Any = None
    n_merged = 0

    def run_task(index: int) -> None:
        nonlocal total, n_merged
        result = function(items[index])
        with lock:
            pending[index] = result
            while n_merged in pending:
                ready = pending.pop(n_merged)
                total = merge(total, ready) if n_merged else ready
                n_merged += 1

    _distribute_tasks(run_task, range(len(items)))
    return total


@limit_blas_threads()
def _distribute_tasks(run_task: Callable[[int], None], tasks: range) -> None:
    """Run `tasks` on the pool and on the calling thread, which receives Ctrl-C between tasks."""
    n_workers = min(get_thread_count(), len(tasks)) - 1 if len(tasks) > 1 else 0
    if n_workers <= 0:
        for index in tasks:
            run_task(index)
        return

    task_counter, task_reference = count(tasks.start), [run_task]
    failures: dict[int, BaseException] = {}

    @disable_parallelism()
    def run_worker() -> None:
        """Run unclaimed tasks until none remain or one fails, recording any error."""
        index = -1
        try:
            while not failures and (index := next(task_counter)) < tasks.stop:
                task_reference[0](index)
        except BaseException as error:
            failures[index if isinstance(error, Exception) else -1] = error

    futures = []
    try:
        for _ in range(n_workers):
            futures.append(_get_pool().submit(run_worker))
        run_worker()
    except BaseException as error:  # Ctrl-C outside a task must stop the workers too.
        failures[-1] = error
    for future in futures:
        if not future.cancel():
            future.result()
    task_reference.clear()  # A canceled worker is still in the queue, and would keep arrays alive.
    if failures:
        raise failures[min(failures)]  # The error that a serial run would raise first.
