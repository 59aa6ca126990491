"""The provenance that a new theory records of its predictor and its training rows."""

import inspect
from functools import partial
from typing import Any

from psyke_ext.data.sample import Sample
from psyke_ext.extractors.fitting.postprocessing import get_support_weights
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Adapter, get_final_step
from psyke_ext.rules.common_values import CommonValues
from psyke_ext.rules.provenance import Provenance

FUNCTION_MODEL_NAME = "function"


def build_provenance(oracle: Oracle, real: Sample) -> Provenance:
    counts = get_support_weights(real)
    common_values = CommonValues.from_columns(real.schema, real.columns, counts, real.outputs)
    return Provenance(get_model_type_name(oracle), int(counts.sum()), common_values=common_values)


def get_model_type_name(predictor: Any) -> str:
    """Return the model's class name, behind any oracle, adapter or pipeline. A repr could contain an address."""
    model = get_final_step(predictor)
    if isinstance(model, Oracle):
        return get_model_type_name(model.predictor)
    if isinstance(model, Adapter) and hasattr(model, "model"):
        return get_model_type_name(model.model)
    if inspect.isroutine(model) or isinstance(model, partial):
        return FUNCTION_MODEL_NAME
    model_class = type(model)
    if model_class.__name__ == "Booster":  # both XGBoost and LightGBM have one
        return f"{model_class.__module__.partition('.')[0]}.Booster"
    return model_class.__name__
