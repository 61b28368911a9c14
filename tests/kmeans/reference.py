"""Naive k-means references, and plans that select each fast path on small data."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import sparse

from covey.dataset.array import ArrayDataset
from covey.kmeans.fit import fit_kmeans
from covey.kmeans.lloyd import LloydSolver
from covey.kmeans.plan import AssignmentMethod, LloydPlan, Precision, select_plan
from covey.kmeans.preparation import prepare_data
from covey.kmeans.settings import KMeansSettings


def compute_squared_distances(X, centers):
    """Return (n_rows, n_centers) squared distances over the observed values."""
    return np.nansum((np.asarray(X, float)[:, None] - centers) ** 2, axis=2)


def compute_means(X, labels, centers, weights=None):
    """Return the cluster means. A column with no observed value keeps its value in `centers`."""
    weights = np.ones(len(X)) if weights is None else weights
    X, new_centers = np.asarray(X, np.longdouble), centers.copy()
    for cluster, column in np.ndindex(centers.shape):
        row_mask = (labels == cluster) & ~np.isnan(X[:, column]) & (weights > 0)
        if row_mask.any():
            new_centers[cluster, column] = np.average(
                X[row_mask, column], weights=weights[row_mask]
            )
    return new_centers


def run_reference_lloyd(X, centers, n_iter, weights=None):
    for _ in range(n_iter):
        labels = compute_squared_distances(X, centers).argmin(axis=1)
        assert len(set(labels)) == len(centers), "the reference does not relocate empty clusters"
        centers = compute_means(X, labels, centers, weights)
    return centers, compute_squared_distances(X, centers).argmin(axis=1)


def compute_optimal_sse(X, n_clusters):
    """Return the minimum SSE over all labelings."""
    one_hot = np.eye(n_clusters)[list(product(range(n_clusters), repeat=len(X)))]
    sums, sizes = np.einsum("lrc,rd->lcd", one_hot, X), one_hot.sum(axis=1)
    return (X**2).sum() - ((sums**2).sum(axis=2) / np.maximum(sizes, 1)).sum(axis=1).max()


def generate_blobs(n_rows, n_columns, n_clusters, seed=0, spread=3.0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(scale=spread / np.sqrt(n_columns), size=(n_clusters, n_columns))
    return centers[rng.integers(n_clusters, size=n_rows)] + rng.normal(size=(n_rows, n_columns))


class StatelessDataset(ArrayDataset):
    """A dataset that keeps no state between passes, like a streamed file."""

    def map_reduce_with_state(self, step, params, merge, states=None):
        return super().map_reduce_with_state(step, params, merge)

    def collect_outputs(self, write_block, dtype, n_outputs=None, states=None):
        return super().collect_outputs(write_block, dtype, n_outputs)


BRUTE_FORCE, HAMERLY, YINYANG = AssignmentMethod
ALWAYS_INT16 = {"precision": Precision.INT16, "quantization_cost": 0, "max_int16_ambiguity": np.inf}
PATHS = {
    "fused": LloydPlan(HAMERLY, Precision.FLOAT64, use_fused_loop=True),
    "fused, prefiltered": LloydPlan(BRUTE_FORCE, use_fused_loop=True),
    "float64 only": LloydPlan(HAMERLY, Precision.FLOAT64),
    "brute force": LloydPlan(BRUTE_FORCE),
    "brute force, then Hamerly": LloydPlan(BRUTE_FORCE, max_brute_force_ambiguity=-1),
    "Hamerly, float32": LloydPlan(HAMERLY),
    "Hamerly, int16": LloydPlan(HAMERLY, **ALWAYS_INT16),
    "Hamerly, int16, then float32": LloydPlan(
        HAMERLY, **ALWAYS_INT16 | {"max_int16_ambiguity": -1}
    ),
    "Yinyang, float32": LloydPlan(YINYANG),
    "Yinyang, int16": LloydPlan(YINYANG, **ALWAYS_INT16),
    "stateless": LloydPlan(HAMERLY),
    "sparse": LloydPlan(HAMERLY, Precision.FLOAT64),
}
DENSE_PATHS = [path for path in PATHS if path != "sparse"]


def create_path_inputs(path, X, weights, settings):
    """Return the dataset and the plan with which every Lloyd run takes `path`."""
    edges = sorted({0, len(X) // 3, len(X) // 2, len(X)})
    dataset_class = StatelessDataset if path == "stateless" else ArrayDataset
    dataset = dataset_class(sparse.csr_array(X) if path == "sparse" else X, weights, edges=edges)
    plan, lloyd = select_plan(dataset, settings), PATHS[path]
    search = plan.search and replace(plan.search, lloyd=lloyd, densify_sample=False)
    return dataset, replace(plan, lloyd=lloyd, search=search, gather_rows=lloyd.use_fused_loop)


def fit_with_path(path, X, weights=None, seed=0, **settings):
    settings = KMeansSettings(**settings)
    dataset, plan = create_path_inputs(path, X, weights, settings)
    return fit_kmeans(dataset, settings, np.random.default_rng(seed), plan=plan)


def fit_with_search_plan(X, settings, **changes):
    """Fit by the default plan, with `changes` to the fields of its SearchPlan."""
    dataset = ArrayDataset(X)
    plan = select_plan(dataset, settings)
    plan = replace(plan, search=replace(plan.search, **changes))
    return fit_kmeans(dataset, settings, np.random.default_rng(0), plan=plan)


def create_solver(path, X, n_clusters, weights=None):
    settings = KMeansSettings(n_clusters)
    dataset, plan = create_path_inputs(path, X, weights, settings)
    return LloydSolver(prepare_data(dataset, settings, plan), plan.lloyd)


def create_data(dataset, metric, n_clusters):
    settings = KMeansSettings(n_clusters, metric=metric)
    return prepare_data(dataset, settings, select_plan(dataset, settings))


def run_lloyd_with_path(path, X, initial_centers, max_iter, weights=None, **settings):
    settings |= {"init": initial_centers, "refine": False, "max_iter": max_iter, "tol": 0}
    return fit_with_path(path, X, weights, n_clusters=len(initial_centers), **settings)
