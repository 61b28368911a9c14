"""Ctrl-C stops jobs that would otherwise run for hours."""

import signal
import subprocess
import sys

import numpy as np
import polars as pl

from tests.support import run_python

# The timer counts CPU time, so on a busy machine the signal cannot arrive before the job starts.
INTERRUPT_SCRIPT = """
import os, signal

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGPROF, lambda *_: os.kill(os.getpid(), signal.SIGINT))

def press_ctrl_c_after(seconds):
    signal.setitimer(signal.ITIMER_PROF, seconds)
"""

LONG_FITS_SCRIPT = """
import numpy as np
from threadpoolctl import threadpool_info
import covey
from tests.process.fits import ESTIMATORS, fit_and_hash

X = np.random.default_rng(0).normal(size=(1_000_000, 24))
jobs = [
    lambda X: covey.KMeans(20, n_init=len(X) // 1000).fit(X),
    lambda X: covey.LatentClasses(8, n_init=len(X) // 1000).fit(X),
    lambda X: covey.AgglomerativeClustering().fit(X),
    lambda X: covey.DivisiveClustering().fit(X),
    lambda X: covey.silhouette_score(X, X[:, 0] > 0),
]
for job in jobs:
    job(X[:1000])
    threads = threadpool_info()
    press_ctrl_c_after(0.5)
    try:
        job(X)
    except KeyboardInterrupt:
        print("stopped")
    assert threadpool_info() == threads
print(*map(fit_and_hash, ESTIMATORS))
"""


def test_interrupted_fits_leave_process_usable(expected_hashes):
    assert (
        run_python(INTERRUPT_SCRIPT + LONG_FITS_SCRIPT).split() == 5 * ["stopped"] + expected_hashes
    )


def test_interrupted_command_exits_cleanly_and_writes_nothing(tmp_path):
    rows = np.random.default_rng(0).normal(size=(500_000, 8)).astype(np.float32)
    pl.DataFrame(rows).write_parquet(tmp_path / "rows.parquet")
    code = "import covey.cli.jobs, covey.cli.main; press_ctrl_c_after(2); covey.cli.main.main()"
    arguments = ["tree", "rows.parquet", "--method", "diana"]
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPT_SCRIPT + code, *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert process.returncode == 128 + signal.SIGINT, process.stderr
    assert process.stderr.splitlines()[-1] == "Stopped."
    assert "Traceback" not in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rows.parquet"]
