"""Adapt the --model to a saved theory, and read the rows on which the theory is evaluated."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.model_classes import find_positive_class, label_model_classes
from psyke_ext.cli.model_inputs import translate_categories
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice
from psyke_ext.cli.row_loading import check_weight_column, compute_positive_weight_mask, is_graph_path, read_rows
from psyke_ext.errors import ParameterError
from psyke_ext.io.models import to_model_input
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.request import format_label_list
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory


def check_positive_flag(schema: Schema, options: InputOptions) -> None:
    """Reject --positive unless it can map the theory's positive class to the model's name for it."""
    if not options.model.path:
        reject_flags(options.response, ["positive"], "without --model")
    if schema.response is None or not schema.response.is_score:
        reject_flags(options.response, ["positive"], "to a saved theory, unless it explains a probability or a score")


def build_theory_oracle(
    theory: Theory, model: Any, options: InputOptions, X: pd.DataFrame | None = None, y: pd.Series | None = None
) -> Oracle:
    """Return an oracle for the response that `theory` explains, in the theory's labels and categories.

    `X`, with the model's input columns, and its target `y` show which label each class number stands for.
    """
    model, positive = _adapt_to_theory(theory, model, options, X, y)
    return Oracle.for_schema(Oracle(model, positive=positive), theory.schema)


def _adapt_to_theory(
    theory: Theory, model: Any, options: InputOptions, X: pd.DataFrame | None, y: pd.Series | None
) -> tuple[Any, Any]:
    """Return the model as `build_theory_oracle` wraps it, and its own name for the theory's positive class, or None."""
    response = theory.schema.response
    model = translate_categories(model, theory.schema, X)
    if X is not None:
        X = drop_blank_rows(X)
        y = None if y is None else y.loc[X.index]
        X = None if X.empty else X
    if options.response.positive is not None and not options.model.model_classes:
        return model, options.response.positive
    labeled_model = label_model_classes(model, options, X, y, theory)
    if (
        response is None
        or not response.is_score
        or response.output is not None
        or options.response.positive is not None
    ):
        return labeled_model, options.response.positive

    classes = Oracle(labeled_model).declared_classes()
    is_unlabeled = labeled_model is model and y is None
    best_class = find_positive_class(model, options, X, theory) if is_unlabeled else None
    if best_class is not None and response.positive not in classes:
        print_notice(
            f"The model's class {best_class} is matched to {response.positive!r} by agreement with the theory."
        )
        return model, best_class
    if (classes and response.positive not in classes) or best_class not in (None, response.positive):
        reason = "" if best_class is None else f", and the theory fits its class {best_class} best"
        raise ParameterError(
            f"the theory explains {response}, but the model's classes are {format_label_list(classes)}{reason}; "
            f"say with --positive which of them is {response.positive!r}"
        )
    return labeled_model, None


def drop_blank_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows with no value, and restore the dtypes that they changed. An empty column keeps its dtype."""
    rows = table.dropna(how="all")
    return rows.infer_objects().astype({name: rows[name].dtype for name in rows if rows[name].isna().all()})


class TheoryInputs(NamedTuple):
    """The rows in the container that the model takes, their weights, and the oracle."""

    X: Table
    weights: pd.Series | None
    oracle: Oracle | None


def read_theory_inputs(path: Path, theory: Theory, options: InputOptions) -> TheoryInputs:
    schema = theory.schema
    weight = options.roles.weight
    check_positive_flag(schema, options)
    model = options.model.load_model()
    if weight:
        check_weight_column(weight, schema.names, [])
    if is_graph_path(path):
        reject_flags(options.roles, ["weight"], "to a knowledge graph")
    table = read_rows(path, schema, options, model, extra=[Feature(weight)] if weight else [])
    if weight:
        table = table[compute_positive_weight_mask(table[weight], pd.Series(True, table.index), path)]
    X = table.reindex(columns=list(schema.names))
    oracle = None if model is None else build_theory_oracle(theory, model, options, X)
    model_input = to_model_input(None if oracle is None else oracle.predictor, X)
    return TheoryInputs(model_input, table[weight] if weight else None, oracle)
