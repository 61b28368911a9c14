"""Pairwise distances, against SciPy and R."""

from functools import partial

import numpy as np
import polars as pl
from scipy.spatial.distance import pdist

import covey
from benchmarks.data import make_table
from benchmarks.r import time_in_r
from benchmarks.workload import Workload, require


def make_mixed_table(distribution, n_rows):
    """Return six numeric columns (2% missing), four with five levels and two with two levels."""
    X = make_table(distribution, n_rows, 12)
    quantile_ranks = X.argsort(axis=0, kind="stable").argsort(axis=0) / n_rows
    X[np.random.default_rng(0).random(X.shape) < 0.02] = np.nan
    columns = {f"number{index}": X[:, index] for index in range(6)}
    for index in range(6, 12):
        levels = np.array(list("abcde" if index < 10 else "ny"))
        columns[f"word{index}"] = levels[(quantile_ranks[:, index] * len(levels)).astype(int)]
    return pl.DataFrame(columns, nan_to_null=True)


def check_distances(inputs, result, peer_results):
    require(peer_results, "there is no peer to compare with")
    for name, expected in peer_results.items():
        error = np.abs(result - expected).max() / expected.max()
        require(error < 1e-12, f"distances are {error:.1e} from {name}'s")
    return "same distances to 1e-12"


def make_numeric_workload(metric, n_rows, n_columns, target=2):
    return Workload(
        f"distances, {metric}, {n_rows:,} x {n_columns}",
        partial(make_table, n_rows=n_rows, n_columns=n_columns),
        lambda X: covey.distances(X, metric),
        check_distances,
        {"SciPy": partial(pdist, metric=metric)},
        target,
    )


def make_gower_workload(n_rows, target):
    return Workload(
        f"distances, Gower, {n_rows:,} x 12 mixed",
        partial(make_mixed_table, n_rows=n_rows),
        lambda frame: covey.distances(frame, "gower"),
        check_distances,
        {"R daisy": partial(time_in_r, call='daisy(x, "gower")', result_expression="result")},
        target,
    )


WORKLOADS = [
    make_gower_workload(10_000, target=20),
    make_gower_workload(150, target=1),
    make_numeric_workload("euclidean", 150, 4, target=1),
    make_numeric_workload("euclidean", 8000, 4),
    make_numeric_workload("euclidean", 5000, 64),
    make_numeric_workload("cityblock", 5000, 16),
    make_numeric_workload("cosine", 3000, 384),
]
