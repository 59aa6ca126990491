"""Configure joblib to run in this process, in --jobs processes, or on the Dask cluster at --scheduler."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from joblib import parallel_config

from psyke_ext.errors import ParameterError, require_extra

_CONNECT_TIMEOUT_SECONDS = 10
_ALL_WORKERS = -1


def configure_workers(n_jobs: int | None, scheduler_address: str | None) -> AbstractContextManager[Any]:
    if n_jobs == 0:
        raise ParameterError("--jobs must be a non-zero integer; got 0")
    if scheduler_address:
        return _connect_to_cluster(scheduler_address, n_jobs or _ALL_WORKERS)
    return parallel_config(n_jobs=n_jobs or 1)


@contextmanager
def _connect_to_cluster(address: str, n_jobs: int) -> Iterator[None]:
    with require_extra("dask"):
        from distributed import Client

        from psyke_ext.predictors.dask_cluster import unregister_predictors
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
        client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise ParameterError(f"--scheduler {address}: no Dask workers answer there ({error})") from error
    with client, parallel_config("dask", n_jobs=n_jobs):
        try:
            yield
        finally:
            unregister_predictors(client)
