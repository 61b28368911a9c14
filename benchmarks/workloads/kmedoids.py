"""k-medoids from rows, against the `kmedoids` package with its distance matrix included."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

import covey
from benchmarks.data import make_table
from benchmarks.workload import Workload, require

MAX_EXCESS_LOSS = 0.001


def compute_float32_matrix(X):
    """Return all distances from one matrix product, several times faster than scikit-learn's."""
    centered = (X - X.mean(axis=0)).astype(np.float32)
    norms = np.square(centered).sum(axis=1, keepdims=True)
    ones = np.ones_like(norms)
    matrix = np.hstack([-2 * centered, norms, ones]) @ np.hstack([centered, ones, norms]).T
    np.fill_diagonal(matrix, 0)
    return np.sqrt(np.abs(matrix, out=matrix), out=matrix)


def run_fasterpam(X, k, n_cpu):
    """Return the medoids. The package reads by column, so the transpose is much faster."""
    import kmedoids

    return kmedoids.fasterpam(compute_float32_matrix(X).T, k, random_state=0, n_cpu=n_cpu).medoids


def compute_loss(X, medoid_indices):
    return cdist(X, X[medoid_indices]).min(axis=1).sum()


def check_loss(X, model, peer_results):
    require(peer_results, "there is no peer to compare with")
    require(model.sample_size_ is None, "the medoids come from a sample")
    loss = compute_loss(X, model.medoid_indices_)
    require(np.isclose(model.inertia_, loss, rtol=1e-9), "inertia_ is not the loss of the medoids")
    excess = loss / min(compute_loss(X, medoids) for medoids in peer_results.values()) - 1
    require(excess <= MAX_EXCESS_LOSS, f"the loss is {excess:.2%} higher")
    return f"loss {excess:+.2%}"


def make_workload(n_rows, n_columns, k, target):
    return Workload(
        f"k-medoids, {n_rows:,} x {n_columns}, k={k}",
        partial(make_table, n_rows=n_rows, n_columns=n_columns, n_clusters=k),
        lambda X: covey.KMedoids(k).fit(X),
        check_loss,
        {
            "kmedoids.fasterpam": partial(run_fasterpam, k=k, n_cpu=-1),
            "kmedoids.fasterpam, 1 thread": partial(run_fasterpam, k=k, n_cpu=1),
        },
        target,
    )


WORKLOADS = [make_workload(20_000, 16, 20, target=3), make_workload(500, 4, 5, target=None)]
