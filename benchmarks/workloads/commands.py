"""End-to-end commands, timed from interpreter start-up to exit."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.data import make_table
from benchmarks.workload import Workload, require

SCRIPT = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import StandardScaler

rows = pd.read_csv(sys.argv[1])
X = StandardScaler().fit_transform(rows)
scores = PCA(2).fit_transform(X)
labelings = [KMeans(k, random_state=0).fit_predict(X) for k in range(2, 11)]
sampling = {"sample_size": 10_000, "random_state": 0}
best = max(labelings, key=lambda labels: silhouette_score(X, labels, **sampling))
rows.assign(cluster=best, pc1=scores[:, 0], pc2=scores[:, 1]).to_csv(sys.argv[2], index=False)
"""
_temporary_directory = tempfile.TemporaryDirectory(prefix="covey-bench-")
WORK_DIRECTORY = Path(_temporary_directory.name)


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    # An installed package has its bytecode, as the peers do.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def run_explore(*arguments, **environment):
    # One directory per input: covey does not replace the model of another file.
    output_directory = WORK_DIRECTORY / f"out-{Path(arguments[-1]).stem}"
    command_args = ("-m", "covey", "explore", *arguments, "--json", "--out", output_directory)
    return json.loads(run_python(*command_args, **environment))


def write_large_csv(distribution):
    pl.DataFrame(make_table(distribution, 1_000_000, 20, n_clusters=6)).write_csv(
        WORK_DIRECTORY / "large.csv", float_precision=5
    )
    return WORK_DIRECTORY / "large.csv"


def compute_generalized_variance(X, labels):
    """Return the per-column variance that gives the Gaussian likelihood of the labeled rows."""
    log_variance = 0
    for label, size in zip(*np.unique(labels, return_counts=True), strict=True):
        fraction, covariance = size / len(X), np.cov(X[labels == label], rowvar=False)
        log_variance += fraction * (np.linalg.slogdet(covariance)[1] - 2 * np.log(fraction))
    return np.exp(log_variance / X.shape[1])


def check_large_csv(path, summary, _):
    """Check that the selected method's loss at the selected k is within 0.2% of scikit-learn's."""
    from sklearn.cluster import KMeans
    from sklearn.mixture import GaussianMixture

    from covey import TableEncoder

    rows, written = pl.read_csv(path), pl.read_csv(WORK_DIRECTORY / f"out-{path.stem}" / "rows.csv")
    require(written[:, : rows.width].equals(rows), "the rows are not repeated")
    X, labels = TableEncoder().fit_transform(rows), written["cluster"].to_numpy()
    if summary["method"] == "gaussian-mixture":
        peer = GaussianMixture(summary["k"], n_init=3, random_state=0).fit(X[::10])
        peer_variance = compute_generalized_variance(X, peer.predict(X))
        excess = compute_generalized_variance(X, labels) / peer_variance - 1
        require(excess < 0.002, f"generalized variance {excess:+.2%}")
        return f"k = {summary['k']}, a mixture; generalized variance {excess:+.2%}"
    covey_sse = sum(
        np.var(X[labels == label], axis=0).sum() * size
        for label, size in enumerate(summary["sizes"])
    )
    excess = covey_sse / KMeans(summary["k"], n_init=3, random_state=0).fit(X).inertia_ - 1
    require(excess < 0.002, f"SSE {excess:+.2%}")
    return f"k = {summary['k']}, SSE {excess:+.2%}"


def run_with_empty_cache(_):
    with tempfile.TemporaryDirectory() as cache_directory:
        return run_explore("--example", "wine", NUMBA_CACHE_DIR=cache_directory)


def check_wine(_, summary, __):
    adjusted_rand = summary["agreement"]["adjusted_rand"]
    require(summary["k"] == 3 and adjusted_rand >= 0.87, f"k = {summary['k']}, ARI {adjusted_rand}")
    return f"k = 3, ARI {adjusted_rand:.2f}"


IMPORT_BASELINE = {"import sklearn.cluster": lambda _: run_python("-c", "import sklearn.cluster")}
WORKLOADS = [
    Workload(
        "covey explore, 1M x 20 CSV",
        write_large_csv,
        run_explore,
        check_large_csv,
        {
            "pandas + scikit-learn": lambda path: run_python(
                "-c", SCRIPT, path, WORK_DIRECTORY / "theirs.csv"
            )
        },
        target=3,
    ),
    Workload(
        "covey explore, wine, first run ever",
        str,
        run_with_empty_cache,
        check_wine,
        IMPORT_BASELINE,
        1 / 15,
    ),
    Workload(
        "covey explore, wine, second run",
        str,
        lambda _: run_explore("--example", "wine"),
        check_wine,
        IMPORT_BASELINE,
        target=1 / 3,
    ),
]
