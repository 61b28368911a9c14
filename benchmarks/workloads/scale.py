"""Out-of-core workloads: a Dask cluster of two worker processes, and streamed files."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import covey
from benchmarks.data import make_table
from benchmarks.workload import Workload, require

CHUNK_ROWS, N_CLUSTERS, MEMORY_LIMIT_BYTES = 500_000, 10, 1e9
_temporary_directory = tempfile.TemporaryDirectory(prefix="covey-bench-")
WORK_DIRECTORY = Path(_temporary_directory.name)


class DaskInput(NamedTuple):
    X: Any
    client: Any

    def close(self):
        cluster = self.client.cluster
        self.client.close()
        cluster.close()


def make_dask_input(distribution, n_rows=20_000_000, n_columns=16):
    import dask.array as da
    from distributed import Client, LocalCluster

    X, path = make_table(distribution, n_rows, n_columns, N_CLUSTERS), WORK_DIRECTORY / "rows.npy"
    np.save(path, X)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    client = Client(cluster)
    chunks = da.empty(X.shape, chunks=(CHUNK_ROWS, -1))
    lazy = da.map_blocks(_load_chunk, path, chunks=chunks.chunks, meta=X[:0]).persist()
    lazy.sum().compute()
    path.unlink()
    return DaskInput(lazy, client)


def _load_chunk(path, block_id):
    return np.array(np.load(path, "r")[block_id[0] * CHUNK_ROWS :][:CHUNK_ROWS])


def fit_dask_ml_kmeans(inputs):
    from dask_ml.cluster import KMeans

    return KMeans(N_CLUSTERS, random_state=0).fit(inputs.X)


def fit_dask_ml_pca(solver, inputs):
    from dask_ml.decomposition import PCA

    return PCA(8, svd_solver=solver, random_state=0).fit(inputs.X)


def _compute_chunk_sse(chunk, centers):
    from sklearn.metrics import pairwise_distances_argmin_min

    return np.array([[np.sum(pairwise_distances_argmin_min(chunk, centers)[1] ** 2)]])


def check_sse(inputs, covey_model, peer_results):
    with closing(inputs):
        covey_sse, *peer_sses = (
            inputs.X.map_blocks(
                _compute_chunk_sse, model.cluster_centers_, chunks=(1, 1), dtype=float
            )
            .sum()
            .compute()
            for model in (covey_model, *peer_results.values())
        )
    excess = covey_sse / min(peer_sses, default=covey_sse) - 1
    require(excess <= 1e-4, f"SSE {excess:+.3%}")
    return f"SSE {excess:+.3%}"


def check_variances(inputs, covey_model, peer_results):
    with closing(inputs):
        centered = inputs.X - inputs.X.mean(axis=0).compute()
        covariance = (centered.T @ centered).compute() / (len(centered) - 1)
    expected = np.linalg.eigvalsh(covariance)[::-1][: covey_model.n_components_]
    covey_error, *peer_errors = (
        np.abs(pca.explained_variance_ / expected - 1).max()
        for pca in (covey_model, *peer_results.values())
    )
    require(covey_error < 1e-12, f"an eigenvalue is off by {covey_error:.0e}")
    return f"eigenvalues to {covey_error:.0e}; best peer {min(peer_errors, default=np.nan):.0e}"


def write_parquet_directories(n_rows, distribution):
    """Return a directory with `n_rows` rows of Parquet files, and one with the first tenth."""
    rows = pl.DataFrame(make_table(distribution, n_rows, 20, n_clusters=6))
    directories = WORK_DIRECTORY / f"{n_rows}", WORK_DIRECTORY / f"{n_rows}-tenth"
    for directory, subset in zip(directories, (rows, rows.head(n_rows // 10)), strict=True):
        for index, partition in enumerate(subset.iter_slices(1_000_000)):
            partition.write_parquet(directory / f"{index:03}.parquet", mkdir=True)
    return directories


def run_explore(directories, directory_index=0):
    analysis = covey.explore(directories[directory_index], memory=MEMORY_LIMIT_BYTES)
    output_directory = directories[directory_index].with_name(
        f"{directories[directory_index].name}-out"
    )
    analysis.save(output_directory)
    return analysis, output_directory


def check_streamed(directories, result, _):
    """Check that every row is written, and that each center is the mean of its cluster's rows."""
    analysis, output_directory = result
    rows = pl.scan_parquet(output_directory / "rows.parquet")
    features, centers = analysis.model.encoding.features, analysis.model.predictor.centers
    n_rows = pl.scan_parquet(directories[0]).select(pl.len()).collect().item()
    sums, counts = np.zeros_like(centers), np.zeros(len(centers))
    for batch in rows.select(
        *{feature.source for feature in features}, "cluster"
    ).collect_batches():
        membership = np.eye(len(centers))[batch["cluster"].to_numpy()]
        sums += membership.T @ analysis.model.encoding.transform(batch).values
        counts += membership.sum(axis=0)
    require(counts.tolist() == analysis.summary.sizes and counts.sum() == n_rows, "rows are lost")
    max_error = np.abs(sums / counts[:, None] - centers).max()
    require(max_error < 0.01, f"a centre lies {max_error:.3f} from its rows' mean")
    return f"k = {analysis.k}, centres within {max_error:.0e} of their means"


WORKLOADS = [
    Workload(
        "Dask: k-means, 20M x 16, k=10",
        make_dask_input,
        lambda inputs: covey.KMeans(N_CLUSTERS).fit(inputs.X),
        check_sse,
        {"dask-ml": fit_dask_ml_kmeans},
        target=3,
    ),
    Workload(
        "Dask: PCA, 20M x 16, top 8",
        make_dask_input,
        lambda inputs: covey.PCA(8).fit(inputs.X),
        check_variances,
        {
            f"dask-ml {solver}": partial(fit_dask_ml_pca, solver)
            for solver in ("full", "randomized")
        },
        target=3,
    ),
    Workload(
        "streamed explore, 2.5M x 20 (0.4 GB), 1 GB allowed",
        partial(write_parquet_directories, 2_500_000),
        run_explore,
        check_streamed,
        memory_limit=MEMORY_LIMIT_BYTES,
    ),
    Workload(
        "streamed explore, 25M x 20 (4 GB), 1 GB allowed",
        partial(write_parquet_directories, 25_000_000),
        run_explore,
        check_streamed,
        {"covey on a tenth": partial(run_explore, directory_index=1)},
        target=1 / 12,
        memory_limit=MEMORY_LIMIT_BYTES,
    ),
]
