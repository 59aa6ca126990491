"""The model, real rows and explainer that `explain`, `check` and `query` use with --model."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.model_classes import label_model_classes
from psyke_ext.cli.model_inputs import get_model_input_names
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.row_loading import read_rows
from psyke_ext.cli.theory_inputs import build_theory_oracle, check_positive_flag, drop_blank_rows
from psyke_ext.cli.training_data import infer_table_schema, read_table_with_roles
from psyke_ext.cli.value_parsing import apply_category_orders
from psyke_ext.errors import DataError, warn_caller
from psyke_ext.explainer.explainer import Explainer, build_explainer_for_schema, build_oracle_for_schema
from psyke_ext.io.models import to_model_input
from psyke_ext.oracle import Oracle
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory

MIN_REAL_ROWS = 10  # needed to estimate the ranges and the distribution
_THEORY_DEFINED_FLAGS = ("target", "task", "ignore", "cutoff", "response", "model_output", "derive", "infer")


def build_query_oracle(theory: Theory, model: Any, options: InputOptions, X: pd.DataFrame | None = None) -> Oracle:
    """Return the oracle for the theory's response, limited by --max-queries. `X` holds the real rows, if any."""
    for group in (options.roles, options.response, options.graph):
        reject_flags(group, _THEORY_DEFINED_FLAGS, "with a theory, which records its columns and what it explains")
    check_positive_flag(theory.schema, options)
    oracle = Oracle.of(build_theory_oracle(theory, model, options, X), max_queries=options.model.max_queries)
    return build_oracle_for_schema(theory.schema, oracle)


class ModelContext:
    """The --model, with the real rows at `path`. Without a theory, the schema is inferred from them.

    `table` includes the blank rows, so that its indices match the file's row numbers.
    """

    def __init__(self, theory: Theory | None, path: Path, options: InputOptions) -> None:
        self.theory = theory
        self.path = path
        self.options = options
        self.model = options.model.load_model()
        if theory is None:
            self._load_without_theory()
        else:
            self.schema = theory.schema
            self.table = self.read_rows(path)
            self.oracle = build_query_oracle(theory, self.model, options, self.table)
        if hasattr(self.oracle.predictor, "enable_probabilities"):  # they guide the searches, as they do in Python
            self.oracle.predictor.enable_probabilities()

    def _load_without_theory(self) -> None:
        options = self.options
        data = read_table_with_roles(self.path, options, self.model, keep_blank_rows=True)
        self.table = data.X[get_model_input_names(self.model, data.X) or list(data.X)]
        target = data.roles.target or Schema.target
        schema = data.schema or infer_table_schema(self._non_blank_rows, replace(data.roles, target=None))
        schema = apply_category_orders(schema, options.roles.ordered, self._non_blank_rows)
        labels = data.y.dropna().unique().tolist() if options.response.model_output is None else []
        self.schema = replace(schema, target=target)
        has_text_labels = bool(labels) and all(isinstance(label, str) for label in labels)
        # A function's True or 1 cannot be mistaken for a text label, and nothing here is scored against the target.
        is_function = not hasattr(self.model, "predict")
        y = None if has_text_labels and is_function else data.y.loc[self._non_blank_rows.index]
        if has_text_labels and not hasattr(self.model, "classes_"):
            self.schema = replace(self.schema, classes=tuple(sorted(labels)))  # its predictions may not show them all
        self.oracle = Oracle(
            label_model_classes(self.model, options, self._non_blank_rows, y),
            options.roles.task,
            max_queries=options.model.max_queries,
            **options.response.to_oracle_arguments(),
        )

    def read_rows(self, path: Path) -> pd.DataFrame:
        """Return every row at `path`, with the model's columns."""
        return read_rows(path, self.schema, self.options, self.model, keep_blank_rows=True)

    def to_model_input(self, rows: pd.DataFrame) -> Table:
        """Return `rows` in the model's container, with the category codes of the real rows."""
        _ = self.real_rows
        return to_model_input(self.oracle.predictor, rows, is_first=False)

    @cached_property
    def _non_blank_rows(self) -> pd.DataFrame:
        rows = drop_blank_rows(self.table)
        if rows.empty:
            raise DataError(f"{self.path}: it has no row with a value")
        return rows

    @cached_property
    def real_rows(self) -> Table:
        """The non-blank rows, in the model's container."""
        return to_model_input(self.oracle.predictor, self._non_blank_rows)

    def build_explainer(self, hint: str) -> Explainer:
        """Build the explainer. `hint` ends the message for too few real rows."""
        row_count = len(self.real_rows)
        if row_count < MIN_REAL_ROWS:
            message = f"{self.path} has only {format_count(row_count, 'row')} to show what real rows are like; {hint}"
            if row_count == 1:
                raise DataError(message)
            warn_caller(message)
        if self.theory is None:
            return Explainer(self.oracle, self.real_rows, self.schema, self.options.seed)
        return build_explainer_for_schema(self.schema, self.oracle, self.real_rows, self.options.seed)
