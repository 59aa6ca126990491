"""Load a model from a file, whose extension selects the format, or import a function given as module:name."""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

import joblib

from psyke_ext.errors import DataError, PsykeError, require_extra
from psyke_ext.predictors import catboost, lightgbm, xgboost
from psyke_ext.predictors.base import Adapter, is_predictor
from psyke_ext.predictors.onnx import OnnxAdapter
from psyke_ext.predictors.registry import adapt_for_file_tables

_FUNCTION_REFERENCE_PATTERN = re.compile(r"(?P<module>[\w.]+?)(?:\.py)?:(?P<name>[\w.]+)")
_PICKLE = "joblib or pickle"
_COMPRESSION_SUFFIXES = (".bz2", ".gz", ".lz4", ".lzma", ".xz", ".z")  # joblib decompresses these
_FORMAT_BY_EXTENSION = {
    ".cbm": "CatBoost",
    ".joblib": _PICKLE,
    ".json": "XGBoost",
    ".onnx": "ONNX",
    ".pickle": _PICKLE,
    ".pkl": _PICKLE,
    ".skops": "skops",
    ".txt": "LightGBM",
    ".ubj": "XGBoost",
}


def load_model(path: Path, trusted: Sequence[str] = ()) -> Any:
    """Load the model in a file, or the function that `path` names as module:name, adapted for tables from files.

    A pickle or a module can run arbitrary code. A skops file may use the `trusted` types besides the safe ones.
    """
    function = None if path.exists() else _FUNCTION_REFERENCE_PATTERN.fullmatch(str(path))
    model = _import_function(function["module"], function["name"]) if function else _read_file(path, trusted)
    if not is_predictor(model):
        raise DataError(f"{path}: it holds a {type(model).__name__}, not a model with predict")
    return adapt_for_file_tables(model)


def to_model_input(model: Any, table: Any, is_first: bool = True) -> Any:
    """Return `table` in the container that the model was trained on: a DataFrame or an array.

    An adapter fits its category codes on the first table. With `is_first=False`, it retains those codes.
    """
    if hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_"):
        return table.to_numpy()
    if isinstance(model, Adapter):
        model.fit_categories(table, refit=is_first)
    return table


def _read_file(path: Path, trusted: Sequence[str]) -> Any:
    path.open("rb").close()  # a file that cannot be opened is reported as such, and not as a damaged one
    file_format = _get_format(path)
    try:
        return _read_format(file_format, path, trusted)
    except PsykeError:
        raise
    except (ImportError, AttributeError) as error:
        raise DataError(f"{path}: the model needs code that is not installed here: {error}") from error
    except Exception as error:
        raise DataError(f"{path}: not a {file_format} file, or truncated ({type(error).__name__})") from error


def _get_format(path: Path) -> str:
    """Return the format that the extension names. Unpickling runs code, so it is never the fallback."""
    suffix = path.suffix.lower()
    if suffix in _COMPRESSION_SUFFIXES and _FORMAT_BY_EXTENSION.get(Path(path.stem).suffix.lower()) == _PICKLE:
        return _PICKLE
    if suffix not in _FORMAT_BY_EXTENSION:
        raise DataError(
            f"{path}: the extension of a model file must be one of {', '.join(_FORMAT_BY_EXTENSION)}; got {suffix!r}. "
            "If it is a pickle that you trust, rename it to end in .pkl"
        )
    return _FORMAT_BY_EXTENSION[suffix]


def _read_format(file_format: str, path: Path, trusted: Sequence[str]) -> Any:
    match file_format:
        case "CatBoost":
            return catboost.load_model(path)
        case "LightGBM":
            return lightgbm.load_model(path)
        case "ONNX":
            return OnnxAdapter(path.read_bytes())
        case "skops":
            return _read_skops(path, trusted)
        case "XGBoost":
            return xgboost.load_model(path)
        case _:
            _add_cwd_to_import_path()
            return joblib.load(path)


def _read_skops(path: Path, trusted: Sequence[str]) -> Any:
    with require_extra("skops"):
        import skops.io
    content = path.read_bytes()
    untrusted = [name for name in skops.io.get_untrusted_types(data=content) if name not in trusted]
    if untrusted:
        flags = " ".join(f"--trust {name}" for name in untrusted)
        raise DataError(f"{path}: it contains types that skops does not trust; if you trust them, add {flags}")
    return skops.io.loads(content, trusted=list(trusted))


def _import_function(module: str, name: str) -> Any:
    _add_cwd_to_import_path()
    try:
        return attrgetter(name)(import_module(module))
    except Exception as error:
        raise DataError(f"{module}:{name} cannot be imported: {type(error).__name__}: {error}") from error


def _add_cwd_to_import_path() -> None:
    """Append the working directory to `sys.path`, so that the user's modules shadow no installed one."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
