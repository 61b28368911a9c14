"""Connect to a Dask cluster. Dask is imported lazily, since it is an optional dependency."""

import weakref
from pkgutil import resolve_name
from typing import Any

from covey.dataset.partitions import Engine

_CONNECT_TIMEOUT_SECONDS, _WORKER_TIMEOUT_SECONDS = 3, 10
_VERSION_ATTRIBUTE = "covey:__version__"


def connect_dask_engine(scheduler: Any) -> Engine:
    """Return an engine for `scheduler`, which is an address or a `distributed.Client`."""
    try:
        from distributed import Client

        from covey.dataset.dask_engine import DaskEngine
    except ImportError:
        raise ValueError(
            "A scheduler needs Dask, which is not installed. In covey's source directory, run: "
            'pip install ".[dask]"'
        ) from None
    if isinstance(scheduler, Client):
        _check_versions(scheduler)
        return DaskEngine(scheduler)
    try:
        client = Client(str(scheduler), timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise ConnectionError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, and pass "
            "the address that it prints, such as tcp://10.0.0.5:8786."
        ) from None
    engine = DaskEngine(client)
    # Streamed data is read on every use, so the client must live as long as the engine.
    close = weakref.finalize(engine, client.close)
    try:
        _wait_for_worker(client, scheduler)
        _check_versions(client)
    except BaseException:
        close()
        raise
    return engine


def _wait_for_worker(client: Any, address: Any) -> None:
    """Block until `client` has a worker. Raise ConnectionError on timeout."""
    try:
        client.wait_for_workers(1, _WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise ConnectionError(
            f"The scheduler at {address} has no workers. Start one with: dask worker {address}"
        ) from None


def _check_versions(client: Any) -> None:
    """Raise ValueError unless the scheduler and every worker have this version of covey.

    A mismatch would otherwise change results silently.
    """
    # `resolve_name` is in the standard library, so it also runs where covey is missing.
    remote_versions = client.run(resolve_name, _VERSION_ATTRIBUTE, on_error="return")
    try:
        remote_versions[client.scheduler.address] = client.run_on_scheduler(
            resolve_name, _VERSION_ATTRIBUTE
        )
    except ImportError as error:
        remote_versions[client.scheduler.address] = error
    local_version = resolve_name(_VERSION_ATTRIBUTE)
    for address, version in remote_versions.items():
        if version != local_version:
            installed = f"covey {version}" if isinstance(version, str) else "no covey"
            raise ValueError(
                f"Dask at {address} has {installed}. Install covey {local_version} on the "
                "scheduler and on every worker, and restart them."
            )
