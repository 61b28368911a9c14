"""HDBSCAN, against fast-hdbscan and scikit-learn."""

from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

import covey
from benchmarks import data
from benchmarks.workload import Workload, require

MIN_SAMPLES = 10
MIN_ADJUSTED_RAND = 0.95
TREE_ATTRIBUTES = {"fast-hdbscan": "_single_linkage_tree", "scikit-learn": "_single_linkage_tree_"}


def fit_covey(min_cluster_size, X):
    return covey.HDBSCAN(min_cluster_size, min_samples=MIN_SAMPLES).fit(X)


def fit_fast_hdbscan(min_cluster_size, X):
    from fast_hdbscan import HDBSCAN

    # Its min_samples does not count the row itself.
    return HDBSCAN(min_cluster_size=min_cluster_size, min_samples=MIN_SAMPLES - 1).fit(X)


def fit_sklearn(min_cluster_size, X):
    from sklearn.cluster import HDBSCAN

    return HDBSCAN(min_cluster_size, min_samples=MIN_SAMPLES, n_jobs=-1).fit(X)


def check_tree_and_labels(X, model, peer_results):
    description, heights = f"{model.n_clusters_} clusters", model.single_linkage_tree_.heights
    # On a grid most edges tie, and the peers' labels then depend on the order of the rows.
    is_on_grid = len(np.unique(heights)) < len(heights) / 10
    for name, peer in peer_results.items():
        tree = getattr(peer, TREE_ATTRIBUTES[name])
        peer_heights = np.sort(tree["value"] if tree.dtype.names else tree[:, 2])
        # fast-hdbscan computes in float32.
        is_close = np.allclose(heights, peer_heights, 1e-4, 1e-6 * np.abs(X).max())
        require(is_close, f"the spanning tree's lengths differ from those of {name}")
        score = adjusted_rand_score(peer.labels_, model.labels_)
        require(
            is_on_grid or score >= MIN_ADJUSTED_RAND,
            f"the adjusted Rand index with {name} is {score:.3f}",
        )
        description += f"; adjusted Rand index {score:.3f} with {name}"
    return description


def make_workload(name, n_rows, n_columns, min_cluster_size, peers, target):
    return Workload(
        f"HDBSCAN, {name} x {n_columns}",
        partial(data.make_table, n_rows=n_rows, n_columns=n_columns),
        partial(fit_covey, min_cluster_size),
        check_tree_and_labels,
        {name: partial(fit, min_cluster_size) for name, fit in peers.items()},
        target,
    )


FAST_PEERS = {"fast-hdbscan": fit_fast_hdbscan}
ALL_PEERS = FAST_PEERS | {"scikit-learn": fit_sklearn}

WORKLOADS = [
    # scikit-learn's time is quadratic in the row count, so it cannot finish a million rows.
    make_workload("1M", 1_000_000, 3, 1000, FAST_PEERS, target=2),
    make_workload("50k", 50_000, 16, 100, ALL_PEERS, target=2),
    make_workload("2k", 2000, 2, 20, ALL_PEERS, target=1),
]
