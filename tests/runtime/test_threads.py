import operator
import threading
import time
import weakref
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from covey.runtime.blas import limit_blas_threads
from covey.runtime.threads import get_thread_count, parallel_map, parallel_reduce
from tests.support import run_python


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.mark.parametrize("n_threads", [1, 2, 8])
def test_threadpoolctl_sets_thread_count(n_threads):
    barrier = threading.Barrier(n_threads, timeout=120)

    def wait_at_barrier(_):
        barrier.wait()
        return threading.get_ident()

    with threadpool_limits(n_threads):
        if get_thread_count() < n_threads:
            pytest.skip("this process is confined to fewer cores")
        assert len(set(parallel_map(wait_at_barrier, range(2 * n_threads)))) == n_threads


def test_omp_num_threads_sets_thread_count():
    code = "from covey.runtime.threads import get_thread_count; print(get_thread_count())"
    assert run_python(code, OMP_NUM_THREADS="1") == "1"


def test_results_merge_in_input_order():
    def finish_in_reverse(index):
        time.sleep((8 - index) / 1000)
        return str(index)

    with threadpool_limits(8):
        assert parallel_reduce(finish_in_reverse, range(8), operator.add) == "01234567"


def test_error_of_lowest_index_is_raised():
    def raise_error(index):
        time.sleep((8 - index) / 1000)
        raise ValueError(index)

    with threadpool_limits(8), pytest.raises(ValueError, match="0"):
        parallel_map(raise_error, range(8))


def test_nested_calls_stay_on_their_thread():
    def is_single_threaded(_):
        return set(parallel_map(lambda _: threading.get_ident(), range(9))) == {
            threading.get_ident()
        }

    assert all(parallel_map(is_single_threaded, range(4)))


def test_overlapping_limits_restore_blas_threads():
    entered, release = threading.Event(), threading.Event()

    @limit_blas_threads()
    def wait_under_limit():
        entered.set()
        release.wait()

    with threadpool_limits(2):
        other_thread = threading.Thread(target=wait_under_limit)
        with limit_blas_threads():
            other_thread.start()
            entered.wait()
        counts_during_limit = get_blas_thread_counts()
        release.set()
        other_thread.join()
        assert (counts_during_limit, get_blas_thread_counts()) == ({1}, {2})


def test_pool_works_after_fork():
    code = """
        import os
        from covey.runtime.threads import parallel_map
        parallel_map(abs, range(100))
        if os.fork() == 0:
            print(sum(parallel_map(abs, range(100))), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code) == "4950"


def test_canceled_worker_releases_references(monkeypatch):
    queue = []
    idle_pool = SimpleNamespace(submit=lambda task: queue.append(task) or Future())
    monkeypatch.setattr("covey.runtime.threads._get_pool", lambda: idle_pool)
    with threadpool_limits(2):
        result = weakref.ref(parallel_map(lambda _: set(), range(2))[0])
    assert queue
    assert result() is None
