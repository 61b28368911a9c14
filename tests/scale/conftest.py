import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def dask_cluster():
    """Two worker processes on loopback."""
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as local_cluster:
        yield local_cluster


@pytest.fixture
def client(dask_cluster):
    with Client(dask_cluster) as dask_client:
        dask_client.wait_for_workers(2)
        yield dask_client


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr("covey.analysis.streaming_inputs._PARTITION_BYTES", 20_000)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr("covey.analysis.explore.sampling._MAX_SAMPLE_ROWS", 500)
    monkeypatch.setattr("covey.analysis.explore.sampling._MAX_TREE_SAMPLE_ROWS", 500)
