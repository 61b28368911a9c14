"""Agglomerative clustering, against fastcluster and quitefastmst."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist, pdist

import covey
from benchmarks.data import make_table
from benchmarks.workload import Workload, require

LINKAGES = "single", "complete", "average", "weighted", "centroid", "median", "ward"
VECTOR_METHODS = "single", "centroid", "median", "ward"
MAX_MATRIX_ROWS = 20_000
N_VERIFIED_MERGES, MAX_VERIFIED_CLUSTER_SIZE = 300, 2000


def run_fastcluster_matrix(X, method):
    import fastcluster

    return fastcluster.linkage(X, method)[:, 2]


def run_fastcluster_vector(X, method):
    import fastcluster

    return fastcluster.linkage_vector(X, method)[:, 2]


def run_quitefastmst(X):
    import quitefastmst

    return quitefastmst.mst_euclid(X)[0]


def select_peers(method, n_rows):
    peers = {}
    if n_rows <= MAX_MATRIX_ROWS:
        peers["fastcluster"] = partial(run_fastcluster_matrix, method=method)
    if method in VECTOR_METHODS and n_rows <= 100_000:
        peers["fastcluster vector"] = partial(run_fastcluster_vector, method=method)
    if method == "single":
        peers["quitefastmst"] = run_quitefastmst
    return peers


def collect_leaves(Z, node):
    rows, stack = [], [int(node)]
    while stack:
        node = stack.pop()
        if node <= len(Z):
            rows.append(node)
        else:
            stack.extend(map(int, Z[node - len(Z) - 1, :2]))
    return rows


def compute_leaf_weights(Z, node):
    """Return the leaf weights of `node`, halved at every merge, in `collect_leaves` order."""
    weights, stack = [], [(int(node), 1.0)]
    while stack:
        node, weight = stack.pop()
        if node <= len(Z):
            weights.append(weight)
        else:
            stack.extend((int(child), weight / 2) for child in Z[node - len(Z) - 1, :2])
    return np.array(weights)


def compute_reference_height(X, Z, step, method, metric):
    left, right = (X[collect_leaves(Z, node)] for node in Z[step, :2])
    if method in ("weighted", "median"):
        left_weights, right_weights = (compute_leaf_weights(Z, node) for node in Z[step, :2])
    else:
        left_weights, right_weights = (
            np.full(len(left), 1 / len(left)),
            np.full(len(right), 1 / len(right)),
        )
    if method in ("centroid", "median", "ward"):
        factor = 2 * len(left) * len(right) / (len(left) + len(right)) if method == "ward" else 1
        return np.sqrt(factor) * np.linalg.norm(left_weights @ left - right_weights @ right)
    distances = cdist(left, right, metric)
    if method in ("single", "complete"):
        return distances.min() if method == "single" else distances.max()
    return left_weights @ distances @ right_weights


def verify_merges(X, Z, method, metric="euclidean"):
    """Recompute a sample of the merges, for when no peer finishes or ties allow several trees."""
    rng = np.random.default_rng(0)
    require(Z.shape == (len(X) - 1, 4) and Z[-1, 3] == len(X), "the tree does not hold every row")
    for step in rng.choice(np.flatnonzero(Z[:, 3] <= MAX_VERIFIED_CLUSTER_SIZE), N_VERIFIED_MERGES):
        expected = compute_reference_height(X, Z, step, method, metric)
        require(np.isclose(Z[step, 2], expected, 1e-9, 1e-12), f"merge {step} has a wrong height")
    # No row may remain a singleton above its distance to another singleton.
    merge_heights = np.empty(2 * len(X) - 1)
    merge_heights[Z[:, :2].astype(int)] = Z[:, 2:3]
    merge_heights = merge_heights[: len(X)]
    for row in rng.choice(len(X), 30):
        distances = cdist(X[row : row + 1], X, metric)[0]
        distances[row] = np.inf
        is_missed = distances * (1 + 1e-9) + 1e-12 < np.minimum(merge_heights, merge_heights[row])
        require(not is_missed.any(), f"row {row} missed a nearer merge")
    if method == "ward":
        scatter = ((X - X.mean(axis=0)) ** 2).sum()
        require(np.isclose(Z[:, 2] @ Z[:, 2] / 2, scatter, 1e-9), "heights do not sum to the SSE")
    return f"{N_VERIFIED_MERGES} merges recomputed"


def has_ties(X):
    sample = pdist(X[:1000])
    return len(np.unique(sample)) < 0.99 * len(sample)


def check_heights(X, Z, peer_results, method):
    if not peer_results or (method != "single" and has_ties(X)):
        return verify_merges(X, Z, method)
    for name, heights in peer_results.items():
        is_close = np.allclose(np.sort(Z[:, 2]), np.sort(heights), 1e-9, 0)
        require(is_close, f"heights differ from those of {name}")
    return "heights to 1e-9"


def format_shape(n_rows, n_columns):
    rows = f"{n_rows // 10**6}M" if n_rows >= 10**6 else f"{n_rows // 1000}k"
    return f"{rows if n_rows >= 1000 else n_rows} x {n_columns}"


def make_linkage_workload(method, n_rows, n_columns, target):
    return Workload(
        f"linkage {method}, {format_shape(n_rows, n_columns)}",
        partial(make_table, n_rows=n_rows, n_columns=n_columns),
        lambda X: covey.linkage(X, method),
        partial(check_heights, method=method),
        select_peers(method, n_rows),
        target,
    )


def make_precomputed_workload(method):
    def make_input(distribution):
        X = make_table(distribution, 10_000, 8)
        return X, pdist(X)

    return Workload(
        f"linkage {method}, given distances, 10k",
        make_input,
        lambda inputs: covey.linkage(inputs[1], method),
        lambda inputs, Z, peer_results: check_heights(inputs[0], Z, peer_results, method),
        {"fastcluster": lambda inputs: run_fastcluster_matrix(inputs[1], method)},
        target=2,
    )


def make_memory_workload(method, metric, n_columns):
    return Workload(
        f"linkage {method} {metric}, {format_shape(100_000, n_columns)}",
        partial(make_table, n_rows=100_000, n_columns=n_columns),
        lambda X: covey.linkage(X, method, metric),
        lambda X, Z, _: verify_merges(X, Z, method, metric),
        memory_limit=2e9,
    )


WORKLOADS = [
    make_linkage_workload("ward", 50_000, 4, 50),
    Workload(
        "linkage ward, 1M x 4, against itself at 100k",
        partial(make_table, n_rows=1_000_000, n_columns=4),
        lambda X: covey.linkage(X, "ward"),
        lambda X, Z, _: verify_merges(X, Z, "ward"),
        {"covey at 100k": lambda X: covey.linkage(X[::10], "ward")},
        target=1 / 15,
        memory_limit=1e9,
    ),
    make_linkage_workload("ward", 10_000, 64, 15),
    *(
        make_linkage_workload(method, 10_000, n_columns, 8)
        for method in ("average", "complete")
        for n_columns in (4, 64)
    ),
    make_memory_workload("average", "euclidean", 8),
    make_memory_workload("complete", "euclidean", 8),
    make_memory_workload("average", "cosine", 384),
    *(
        make_linkage_workload(method, 10_000, n_columns, 3)
        for method in ("weighted", "centroid", "median")
        for n_columns in (4, 64)
    ),
    make_linkage_workload("single", 1_000_000, 3, 2),
    make_linkage_workload("single", 10_000, 64, 5),
    *map(make_precomputed_workload, LINKAGES),
    *(make_linkage_workload(method, 150, 4, 1) for method in LINKAGES),
]
