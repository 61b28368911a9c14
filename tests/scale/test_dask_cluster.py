"""On two worker processes, every estimator must match its in-memory result."""

import gc
import os
import signal
import sys
from pathlib import Path
from uuid import uuid4

import dask.array as da
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from typer.testing import CliRunner

import covey
from covey.cli.main import app
from tests.customers import make_customers, make_survey
from tests.table.partitioning import make_uneven_edges, to_dask_frame

pytestmark = pytest.mark.xdist_group("cluster")

rng = np.random.default_rng(0)
CLASS_LABELS = rng.integers(4, size=120_000)
X = 1000 + rng.normal(size=(4, 6))[CLASS_LABELS] + rng.normal(size=(len(CLASS_LABELS), 6))
WEIGHTS = rng.integers(3, size=len(X)).astype(float)
CHUNKS = (0, 50_000, 1, 0, 29_999, 40_000), 6
LLOYD = covey.KMeans(4, init=X[:4], max_iter=8, tol=0)


def assert_close(lazy, eager):
    assert_allclose(lazy, eager, rtol=1e-9, atol=1e-9)


def compute_dask_array(lazy):
    assert isinstance(lazy, da.Array)
    return lazy.compute()


def fit_lazy_and_eager(estimator, eager, lazy, *y, **options):
    return (clone(estimator).fit(table, *y, **options) for table in (lazy, eager))


@pytest.mark.parametrize("estimator", [LLOYD, covey.KMeans(4)], ids=["given", "default"])
def test_kmeans_matches_in_memory(client, estimator):
    lazy = da.from_array(X, CHUNKS)
    fitted, expected = fit_lazy_and_eager(estimator, X, lazy, sample_weight=WEIGHTS)
    assert_close(fitted.cluster_centers_, expected.cluster_centers_)
    assert_close(fitted.inertia_, expected.inertia_)
    assert_array_equal(compute_dask_array(fitted.labels_), expected.labels_)
    assert_close(compute_dask_array(fitted.transform(lazy)), expected.transform(X))


def test_pca_with_unknown_chunk_sizes_matches_in_memory(client):
    lazy = da.from_array(X, 25_000)
    lazy, eager = lazy[lazy[:, 0] > 1000], X[X[:, 0] > 1000]
    fitted, expected = fit_lazy_and_eager(covey.PCA(3, standardize=True), eager, lazy)
    assert_close(fitted.components_, expected.components_)
    assert_close(fitted.explained_variance_, expected.explained_variance_)
    assert_close(compute_dask_array(fitted.transform(lazy)), expected.transform(eager))


def test_lda_matches_in_memory(client):
    lazy, lda = da.from_array(X, CHUNKS), covey.LinearDiscriminantAnalysis()
    fitted = clone(lda).fit(lazy, da.from_array(CLASS_LABELS, 35_000))
    expected = lda.fit(X, CLASS_LABELS)
    assert_close(fitted.scalings_, expected.scalings_)
    assert_close(compute_dask_array(fitted.predict_proba(lazy)), expected.predict_proba(X))
    assert_array_equal(compute_dask_array(fitted.predict(lazy)), expected.predict(X))


def test_latent_classes_match_in_memory(client):
    frame = make_survey(2000).drop("side").with_columns(pl.col("income").log()).to_pandas()
    lazy = to_dask_frame(frame, make_uneven_edges(len(frame)))
    fitted, expected = fit_lazy_and_eager(covey.LatentClasses(2), frame, lazy)
    assert_close(fitted.log_likelihood_, expected.log_likelihood_)
    assert_close(compute_dask_array(fitted.predict_proba(lazy)), expected.predict_proba(frame))


def test_encoder_matches_in_memory(client):
    frame = make_customers(2000).to_pandas()
    lazy = to_dask_frame(frame, make_uneven_edges(len(frame)))
    fitted, expected = fit_lazy_and_eager(covey.TableEncoder(), frame, lazy)
    assert_close(compute_dask_array(fitted.transform(lazy)), expected.transform(frame))


def test_explore_and_apply_run_on_scheduler(dask_cluster, tmp_path, monkeypatch, small_partitions):
    monkeypatch.chdir(tmp_path)
    make_customers(2000).write_csv("customers.csv")
    for command in "explore customers.csv -k 3 --out fit", "apply fit customers.csv --out new":
        arguments = [*command.split(), "--scheduler", dask_cluster.scheduler_address]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    fitted, applied = (
        pl.read_parquet(f"{output_directory}/rows.parquet") for output_directory in ("fit", "new")
    )
    assert len(list(Path("fit/rows.parquet").iterdir())) > 1
    assert fitted.equals(applied)
    assert_array_equal(fitted["cluster"], covey.explore("customers.csv", 3).labels)


def test_owned_client_closes_when_result_is_released(client, tmp_path, monkeypatch):
    model, used_clients = covey.explore(make_customers(), 3).model, []
    monkeypatch.setattr("covey.dataset.dask_client._check_versions", used_clients.append)
    make_customers().write_csv(path := tmp_path / "customers.csv")
    for scheduler in client, client.scheduler.address:
        rows = model.apply(path, scheduler=scheduler).rows
        assert len(pl.concat(rows)) == len(make_customers())
        del rows
    with pytest.raises(FileNotFoundError):
        covey.explore(tmp_path / "absent.csv", scheduler=client.scheduler.address)
    gc.collect()
    assert [used_client.status for used_client in used_clients] == ["running", "closed", "closed"]


def test_mismatched_or_missing_worker_version_is_rejected(client, monkeypatch):
    monkeypatch.setattr("covey.__version__", "9.9")
    with pytest.raises(ValueError, match=r"has covey \d.*Install covey 9\.9"):
        covey.explore("unread.csv", scheduler=client)
    monkeypatch.setattr(
        "covey.dataset.dask_client._VERSION_ATTRIBUTE", f"{__name__}_only_here:__version__"
    )
    monkeypatch.setitem(sys.modules, f"{__name__}_only_here", covey)
    with pytest.raises(ValueError, match="has no covey"):
        covey.explore("unread.csv", scheduler=client.scheduler.address)


def kill_worker_once(chunk, marker_directory, max_read_count):
    """Return `chunk`, but kill the first worker whose read exceeds `max_read_count` in total."""
    (marker_directory / uuid4().hex).touch()
    if len(list(marker_directory.iterdir())) > max_read_count:
        try:
            (marker_directory / "killed").touch(exist_ok=False)
        except FileExistsError:
            return chunk
        os.kill(os.getpid(), signal.SIGKILL)
    return chunk


def test_worker_failure_during_fit_does_not_change_result(client, tmp_path):
    lazy = da.from_array(X, (20_000, 6))
    failing_array = lazy.map_blocks(
        kill_worker_once, tmp_path, 4 * lazy.npartitions + 2, meta=X[:0]
    )
    fitted, expected = fit_lazy_and_eager(LLOYD, lazy, failing_array)
    assert (tmp_path / "killed").exists()
    assert fitted.n_iter_ == expected.n_iter_ == 8
    assert_array_equal(fitted.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(compute_dask_array(fitted.labels_), compute_dask_array(expected.labels_))
