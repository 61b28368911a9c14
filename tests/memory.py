"""Measure the peak memory that a call allocates."""

import tracemalloc

from threadpoolctl import threadpool_limits


def measure_peak_bytes(function, n_threads=2):
    with threadpool_limits(n_threads):
        function()  # Warm up, so that compilation is not measured.
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
