"""Divisive clustering and optimal leaf ordering, against R, scikit-learn and SciPy."""

from functools import partial

import numpy as np
import polars as pl
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

import covey
from benchmarks.data import make_table
from benchmarks.r import time_in_r
from benchmarks.workload import Workload, require

MAX_VERIFIED_CLUSTER_SIZE = 3000


def run_r_diana(X):
    return time_in_r(pl.DataFrame(X), "diana(x, keep.diss = FALSE)", "sort(result$height)")


def check_diana(X, tree, peer_results):
    if peer_results:
        require(np.allclose(tree.heights, peer_results["R"], 1e-9, 0), "heights differ from R's")
        return "R's heights to 1e-9"
    layout, n_rows = tree.layout, len(X)
    nodes = n_rows + np.flatnonzero(layout.counts[n_rows:] <= MAX_VERIFIED_CLUSTER_SIZE)[-50:]
    for node in nodes:
        rows = X[layout.order[layout.starts[node] :][: layout.counts[node]]]
        require(np.isclose(tree.heights[node - n_rows], pdist(rows).max()), "not a diameter")
    sides = np.split(X[layout.order], layout.split_positions[-1:])
    # No row of the remainder is closer to the splinter group. Either side may be the remainder.
    require(
        any(is_split_converged(*pair) for pair in (sides, sides[::-1])),
        "the first split ended early",
    )
    return f"{len(nodes)} heights are diameters; the first split is settled"


def is_split_converged(remainder, splinter):
    sample = remainder[:: len(remainder) // 300 + 1]
    mean_to_remainder = cdist(sample, remainder).sum(axis=1) / max(1, len(remainder) - 1)
    return (mean_to_remainder <= cdist(sample, splinter).mean(axis=1) * (1 + 1e-9)).all()


def make_diana_workload(n_rows, n_columns, target=None, memory_limit=None):
    return Workload(
        f"DIANA, {n_rows:,} x {n_columns}",
        partial(make_table, n_rows=n_rows, n_columns=n_columns),
        lambda X: covey.DivisiveClustering(1).fit(X).tree_,
        check_diana,
        {"R": run_r_diana} if target else {},
        target,
        memory_limit,
    )


def run_bisecting_kmeans(X, n_clusters):
    from sklearn.cluster import BisectingKMeans

    return BisectingKMeans(n_clusters, random_state=0).fit(X).labels_


def compute_sse(X, labels):
    sums = np.column_stack([np.bincount(labels, column) for column in X.T])
    return ((X - (sums / np.bincount(labels)[:, None])[labels]) ** 2).sum()


def check_sse(X, labels, peer_results):
    expected = peer_results["scikit-learn"]
    require(labels.max() == expected.max(), "the number of clusters is wrong")
    ratio = compute_sse(X, labels) / compute_sse(X, expected)
    require(ratio <= 1.02, f"the SSE is {ratio:.3f} times scikit-learn's")
    return f"SSE {ratio:.3f} of scikit-learn's"


def make_bisecting_workload(n_rows, n_columns, n_clusters, target):
    return Workload(
        f"SSE splits, {n_rows:,} x {n_columns}, k={n_clusters}",
        partial(make_table, n_rows=n_rows, n_columns=n_columns, n_clusters=n_clusters),
        lambda X: covey.DivisiveClustering(n_clusters, method="sse").fit_predict(X),
        check_sse,
        {"scikit-learn": partial(run_bisecting_kmeans, n_clusters=n_clusters)},
        target,
    )


def make_linkage_and_distances(distribution, n_rows, n_columns):
    distances = pdist(make_table(distribution, n_rows, n_columns))
    return hierarchy.linkage(distances, "average"), distances


def check_leaf_order(inputs, order, peer_results):
    Z, distances = inputs
    square, positions, layout = squareform(distances), np.argsort(order), covey.Tree(Z).layout
    for start, count in zip(layout.starts, layout.counts, strict=True):
        position_range = np.ptp(positions[layout.order[start : start + count]])
        require(position_range == count - 1, "the order breaks up a branch")
    path_length, expected = (
        square[rows[:-1], rows[1:]].sum() for rows in (order, peer_results["SciPy"])
    )
    require(path_length <= expected * (1 + 1e-12), "the order is longer than SciPy's")
    return f"length {path_length / expected:.4f} of SciPy's"


def make_leaf_order_workload(n_rows, n_columns, target):
    return Workload(
        f"optimal leaf order, {n_rows:,} rows",
        partial(make_linkage_and_distances, n_rows=n_rows, n_columns=n_columns),
        lambda inputs: covey.Tree(inputs[0]).leaf_order(inputs[1]),
        check_leaf_order,
        {"SciPy": lambda inputs: hierarchy.leaves_list(hierarchy.optimal_leaf_ordering(*inputs))},
        target,
    )


WORKLOADS = [
    make_diana_workload(3000, 8, target=300),
    make_diana_workload(800, 100, target=2),
    make_diana_workload(150, 4, target=1),
    make_diana_workload(50_000, 8, memory_limit=1e9),
    make_bisecting_workload(1_000_000, 16, 50, target=5),
    make_bisecting_workload(1_000_000, 3, 16, target=2),
    make_bisecting_workload(50_000, 200, 20, target=2),
    make_bisecting_workload(150, 4, 3, target=1),
    make_leaf_order_workload(3000, 8, target=20),
    make_leaf_order_workload(150, 4, target=1),
]
