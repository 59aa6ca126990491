"""Cache a predictor on every worker of a Dask cluster. Importing this module needs `distributed`.

The predictor is sent once, and each task carries a *handle* that a worker resolves to its local copy. Scattered data is
unsuitable: Dask drops the copies that no current task needs, and sends them again later.
"""

import hashlib
import pickle
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
from distributed import Client, WorkerPlugin, get_worker

from psyke_ext.errors import OracleError

_MAX_PREDICTORS = 4  # for each client; the oldest is evicted first

# The names of the plugins that each client has on its workers, the oldest first.
_plugin_names: WeakKeyDictionary[Client, list[str]] = WeakKeyDictionary()


class _PredictorPlugin(WorkerPlugin):
    """A pickled predictor. The scheduler sends a plugin once to each worker, including those that join later."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @cached_property
    def predictor(self) -> Any:
        return pickle.loads(self.content)


@dataclass(frozen=True)
class PredictorHandle:
    """A reference to a predictor on the workers, by the name of its plugin."""

    name: str

    def load_predictor(self) -> Any:
        """Return the predictor. Call this in a task on a worker."""
        try:
            plugin: Any = get_worker().plugins[self.name]
            return plugin.predictor
        except Exception as error:
            raise OracleError(f"a worker cannot load the predictor: {type(error).__name__}: {error}") from error


def register_predictor(predictor: Any, client: Client, cached_handle: PredictorHandle | None) -> PredictorHandle:
    """Return a handle for `predictor`, which is sent to the workers unless they already have it.

    `cached_handle` is the previous handle for the same predictor. While it is valid, the predictor is not pickled
    again.
    """
    names = _plugin_names.setdefault(client, [])
    if cached_handle and cached_handle.name in names:
        return cached_handle
    try:
        content = cloudpickle.dumps(predictor)
    except Exception as error:
        raise OracleError(f"the predictor cannot be sent to the cluster: {error}") from error
    name = f"psyke-ext-{client.id}-{hashlib.sha256(content).hexdigest()}"
    if name not in names:
        client.register_plugin(_PredictorPlugin(content), name)
        names.append(name)
        unregister_predictors(client, retained_count=_MAX_PREDICTORS)
    return PredictorHandle(name)


def unregister_predictors(client: Client, retained_count: int = 0) -> None:
    """Remove the client's predictors from its workers, except the `retained_count` newest."""
    names = _plugin_names.get(client, [])
    while len(names) > retained_count:
        client.unregister_worker_plugin(names.pop(0))
