"""Limit BLAS to one thread while covey computes, and determine how many threads covey may use."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import joblib
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that the controller finds it.
from threadpoolctl import ThreadpoolController


class _BlasLibrary(NamedTuple):
    get_limit: Callable[[], int]
    set_limit: Callable[[int], Any]
    is_per_thread: bool


class _BlasLimitState:
    """The reference count of the limit, and the thread counts to restore when it reaches zero."""

    def __init__(self) -> None:
        self.reference_count = 0
        self.max_threads = 1
        self.saved_limits: list[tuple[_BlasLibrary, int]] = []

    def apply_limit(self, per_thread: bool) -> None:
        """Save the thread limits of the per-thread or process-wide libraries, and set them to 1."""
        libraries = [blas for blas in _find_blas_libraries() if blas.is_per_thread == per_thread]
        self.saved_limits = [(blas, blas.get_limit()) for blas in libraries]
        for blas in libraries:
            blas.set_limit(1)

    def restore_limits(self) -> None:
        for blas, limit in self.saved_limits:
            blas.set_limit(limit)
        self.saved_limits = []


class _ThreadBlasLimitState(_BlasLimitState, threading.local):
    pass


_lock, _process_state, _thread_state = threading.Lock(), _BlasLimitState(), _ThreadBlasLimitState()


def _reset_after_fork() -> None:
    """Replace the lock in a child, and restore the BLAS limits unless this thread holds them."""
    global _lock
    _lock = threading.Lock()
    _process_state.reference_count = min(_thread_state.reference_count, 1)
    if not _process_state.reference_count:
        _process_state.restore_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@cache
def _get_controllers() -> list[Any]:
    """Return threadpoolctl's controllers of the native libraries loaded at the first call."""
    return list(ThreadpoolController().lib_controllers)


@cache
def _find_blas_libraries() -> list[_BlasLibrary]:
    """Return the getter and setter of the thread limit of each loaded BLAS library."""
    libraries = []
    for library in _get_controllers():
        if library.user_api != "blas":
            continue
        is_openblas = library.internal_api == "openblas"
        is_per_thread = library.internal_api == "mkl" or (
            is_openblas and library.threading_layer == "openmp"
        )
        set_limit = library.set_num_threads
        if is_openblas and not is_per_thread:
            # threadpoolctl ignores all threads but the first to set this limit, and the last fit
            # to finish may be on another.
            getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
            set_limit = getattr(library.dynlib, getter.replace("_get_", "_set_"))
        libraries.append(_BlasLibrary(library.get_num_threads, set_limit, is_per_thread))
    return libraries


@cache
def _count_cores() -> tuple[int, int]:
    """Return the number of cores that this process may use, and the total number."""
    return joblib.cpu_count(), os.cpu_count() or 1  # joblib respects affinity and cgroup quotas.


def _get_native_thread_limit() -> int:
    """Return the native libraries' thread limit, which threadpoolctl and OMP_NUM_THREADS set."""
    usable_cores, total_cores = _count_cores()
    limits = (library.get_num_threads() for library in _get_controllers())
    limit = min(filter(None, limits), default=usable_cores)
    # A limit above the core count can only have been set explicitly.
    return limit if limit > total_cores else min(limit, usable_cores)


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS and LAPACK to one thread, and yield how many threads covey may use instead.

    Their results are then bitwise reproducible, and the cores are free for the thread pool. Use
    this as a decorator on every public entry point that computes. It is reference counted, since
    two overlapping `threadpool_limits` would leave BLAS at one thread permanently.
    """
    if not _thread_state.reference_count:
        with _lock:
            if not _process_state.reference_count:
                _process_state.max_threads = _get_native_thread_limit()
                _process_state.apply_limit(per_thread=False)
            _process_state.reference_count += 1
        _thread_state.apply_limit(per_thread=True)
    _thread_state.reference_count += 1
    try:
        yield _process_state.max_threads
    finally:
        _thread_state.reference_count -= 1
        if not _thread_state.reference_count:
            _thread_state.restore_limits()
            with _lock:
                _process_state.reference_count -= 1
                if not _process_state.reference_count:
                    _process_state.restore_limits()
