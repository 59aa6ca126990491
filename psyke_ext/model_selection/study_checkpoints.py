"""The SQLite checkpoint from which a study resumes, and the fingerprints that key its runs.

A pickle holds only the names of classes and functions. Users edit theirs between runs, so a fingerprint includes the
code too.
"""

import inspect
import json
import pickle
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from joblib.hashing import NumpyHasher

from psyke_ext.errors import DataError, ParameterError
from psyke_ext.json_parsing import parse_json

_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}
_CONSTANT_TYPES = (bool, int, float, str, tuple)
_IGNORED_ATTRIBUTES = ("__firstlineno__", "__module__", "__doc__")

type RunRecord = dict[str, Any]  # the keys of a generator and a white box, with their scores

_CREATE_TABLE = """
CREATE TABLE IF NOT EXISTS runs (trial, generator, white_box, scores, UNIQUE (trial, generator, white_box))
"""


def compute_fingerprint(value: Any, description: str) -> str:
    """Return a hash that is stable across processes, and depends on the arguments and the user code of `value`."""
    try:
        return str(_CodeHasher().hash(value))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        message = f"a checkpoint cannot tell whether {description} has changed, since it cannot be pickled: {error}"
        raise ParameterError(message) from error


class _CodeHasher(NumpyHasher):
    def __init__(self) -> None:
        super().__init__()
        self._visited: set[Any] = set()  # code may refer to itself

    def save(self, obj: Any) -> None:
        if isinstance(obj, CodeType):
            obj = (obj.co_code, obj.co_consts, obj.co_names)
        elif isinstance(obj, frozenset):  # its order differs between processes
            obj = set(obj)
        elif _is_user_code(obj):
            is_new = obj not in self._visited
            self._visited.add(obj)
            obj = (obj.__qualname__, _get_code_components(obj) if is_new else None)
        super().save(obj)


def _is_user_code(obj: Any) -> bool:
    """Return whether `obj` is a class or function that cannot be imported from an installed package."""
    if not isinstance(obj, type | FunctionType):
        return False
    if isinstance(obj, FunctionType) and "<" in obj.__qualname__:  # a lambda or an inner function
        return True
    module = str(obj.__module__)
    if module.partition(".")[0] in {"psyke_ext", *sys.stdlib_module_names}:
        return False
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return not _INSTALL_DIRECTORIES.intersection(path.parts)


def _get_code_components(code: type | FunctionType) -> tuple[Any, ...]:
    """Return the components that determine the behavior of a class or function."""
    if isinstance(code, type):
        members = {
            name: _unwrap_descriptor(member) for name, member in vars(code).items() if name not in _IGNORED_ATTRIBUTES
        }
        return code.__bases__, _filter_code_and_constants(members)
    closure = inspect.getclosurevars(code)
    used_globals = _filter_code_and_constants(dict(closure.globals))
    return code.__code__, code.__defaults__, code.__kwdefaults__, dict(closure.nonlocals), used_globals


def _unwrap_descriptor(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _filter_code_and_constants(scope: dict[str, Any]) -> dict[str, Any]:
    """Keep user code and constants. Other values may be logs or caches, which change while a study runs."""
    return {name: value for name, value in scope.items() if isinstance(value, _CONSTANT_TYPES) or _is_user_code(value)}


class StudyCheckpoint:
    """A store of runs, keyed by trial, generator and white box."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute(_CREATE_TABLE)

    def load_runs(self) -> dict[tuple[str, str, str], RunRecord]:
        """Return all stored runs, including those of other studies."""
        records = self._connection.execute("SELECT trial, generator, white_box, scores FROM runs")
        try:
            return {(trial, generator, box): parse_json(scores) for trial, generator, box, scores in records}
        except ValueError as error:
            raise DataError(f"the checkpoint holds a malformed run: {error}") from error

    def save_runs(self, trial: str, runs: list[RunRecord]) -> None:
        """Save all runs of a trial in one transaction."""
        records = [(trial, run["generator"], run["white_box"], json.dumps(run)) for run in runs]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)", records)


@contextmanager
def open_checkpoint(path: str | PathLike[str] | None) -> Iterator[StudyCheckpoint]:
    """Open or create the checkpoint at `path`. Without a path, it is in memory."""
    try:
        with closing(sqlite3.connect(path or ":memory:")) as connection:
            yield StudyCheckpoint(connection)
    except sqlite3.Error as error:
        raise DataError(f"{path}: cannot be used as a checkpoint: {error}") from error
