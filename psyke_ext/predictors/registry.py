"""Select a model's adapter by the name of its library, without importing any library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from psyke_ext.errors import OracleError, PsykeWarning
from psyke_ext.predictors import catboost, lightgbm, xgboost
from psyke_ext.predictors.base import Adapter, Task


class _BoosterLibrary(NamedTuple):
    adapter_class: Callable[[Any], Adapter]
    adapt_model: Callable[[Any, Task | None], Any]


_LIBRARIES = {
    "xgboost": _BoosterLibrary(xgboost.XGBoostAdapter, xgboost.adapt_model),
    "lightgbm": _BoosterLibrary(lightgbm.LightGBMAdapter, lightgbm.adapt_model),
    "catboost": _BoosterLibrary(catboost.CatBoostAdapter, catboost.adapt_model),
}


def adapt_if_required(predictor: Any, task: Task | None) -> Any:
    """Return an adapter for a booster that needs one, or any other predictor unchanged."""
    library = _find_library(predictor)
    if library is None:
        return predictor
    with _translate_adapter_errors(predictor):
        return library.adapt_model(predictor, task)


def adapt_for_file_tables(model: Any) -> Any:
    """Adapt `model` to tables from files. These lack the training dtypes, so estimators are adapted too.

    The command explains a booster by its predictions alone, so these adapters offer no probabilities.
    """
    library = _find_library(model)
    if library is None:
        return model
    with _translate_adapter_errors(model):
        return library.adapter_class(model)


@contextmanager
def _translate_adapter_errors(model: Any) -> Iterator[None]:
    try:
        yield
    except PsykeWarning:  # the user's warning filter has turned it into an exception
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]  # XGBoost appends a stack trace
        raise OracleError(f"the {type(model).__name__} cannot be used; is it trained? {cause}") from error


def _find_library(model: Any) -> _BoosterLibrary | None:
    package = type(model).__module__.partition(".")[0]
    return _LIBRARIES.get(package)
