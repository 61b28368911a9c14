"""Time one workload: implementations alternate on the same input, after a warm-up."""

import multiprocessing
import pickle
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from benchmarks import workloads
from benchmarks.workload import IncorrectResultError, TimedResult, Workload

PAUSE_SECONDS = 0.3  # A library's idle threads busy-wait, which would slow the next one.
MIN_SAMPLE_SECONDS = 0.05  # Shorter calls are looped, and their mean is one sample.
MAX_PEER_SLOWDOWN = 2  # A peer this many times slower than the fastest is not repeated.
LONG_RUN_SECONDS = 5  # Above this, warm-up is negligible, so a peer's first run counts.
VERY_LONG_RUN_SECONDS = 60  # Above this, so is compilation: covey's first run counts too.


@dataclass(frozen=True)
class Measurement:
    workload: Workload
    distribution: str
    seconds: float
    peer_seconds: dict[str, float]
    missing_peers: list[str]
    peak_bytes: float | None
    check_message: str
    is_correct: bool

    @property
    def ratio(self):
        return min(self.peer_seconds.values()) / self.seconds if self.peer_seconds else None


def collect_benchmarks(package, attribute):
    """Return, by name, the benchmarks that the modules of `package` list in `attribute`."""
    names = [
        module_info.name
        for module_info in iter_modules(package.__path__)
        if module_info.name != "__main__"
    ]
    modules = [import_module(f"{package.__name__}.{name}") for name in names]
    return {
        benchmark.name: benchmark for module in modules for benchmark in getattr(module, attribute)
    }


def collect_workloads():
    return collect_benchmarks(workloads, "WORKLOADS")


def filter_by_name(benchmarks_by_name, patterns, parser):
    substrings = [substring.lower() for substring in patterns] or [""]
    selected = [
        benchmark
        for name, benchmark in benchmarks_by_name.items()
        if any(substring in name.lower() for substring in substrings)
    ]
    if not selected:
        parser.error(f"no row is named like {patterns}; --list shows them all")
    return selected


def time_call(implementation, inputs, pause):
    """Return the seconds per call of `implementation(inputs)`, and its result."""
    time.sleep(pause)
    n_calls, start = 0, time.perf_counter()
    while True:
        result = implementation(inputs)
        if isinstance(result, TimedResult):
            return result.seconds, result.result
        n_calls += 1
        if (elapsed := time.perf_counter() - start) >= MIN_SAMPLE_SECONDS:
            return elapsed / n_calls, result
        del result  # Otherwise a looped call would allocate memory for two results.


def measure_workload(workload, distribution, repeats, pause=PAUSE_SECONDS):
    inputs = workload.make_input(distribution)
    first_seconds, result = time_call(workload.run_covey, inputs, 0)
    times, peer_times, peer_results, missing_peers = (
        [first_seconds] * (first_seconds > VERY_LONG_RUN_SECONDS),
        {},
        {},
        [],
    )
    for name, peer in workload.peers.items():
        try:
            seconds, peer_results[name] = time_call(peer, inputs, pause)
        except ImportError:
            missing_peers.append(name)
        else:
            peer_times[name] = [seconds] if seconds > LONG_RUN_SECONDS else []

    active_peers = [name for name, samples in peer_times.items() if not samples]
    for _ in range(repeats):
        if not active_peers and times and times[-1] > LONG_RUN_SECONDS:
            break
        times.append(time_call(workload.run_covey, inputs, pause)[0])
        for name in active_peers:
            peer_times[name].append(time_call(workload.peers[name], inputs, pause)[0])
        best_seconds = min(map(min, peer_times.values()), default=0)
        active_peers = [
            name
            for name in active_peers
            if min(peer_times[name]) < MAX_PEER_SLOWDOWN * best_seconds
        ]

    try:
        check_message, is_correct = workload.check(inputs, result, peer_results), True
    except IncorrectResultError as error:
        check_message, is_correct = f"WRONG: {error}", False
    return Measurement(
        workload,
        distribution,
        statistics.median(times),
        {name: statistics.median(samples) for name, samples in peer_times.items()},
        missing_peers,
        measure_peak_memory(workload, inputs) if workload.memory_limit else None,
        check_message,
        is_correct,
    )


def measure_peak_memory(workload, inputs):
    """Return the peak resident size of a new process that loads the input and runs covey once."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.pickle")
        path.write_bytes(pickle.dumps(inputs, protocol=5))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_run_once, workload.name, path).result()


def _run_once(name, path):
    with path.open("rb") as file:
        collect_workloads()[name].run_covey(pickle.load(file))
    # Linux's ru_maxrss would include the parent's peak.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
