"""psyke-ext explain: explain a row's prediction and find counterfactuals, from a theory or from the model."""

from argparse import Namespace
from typing import Any

import pandas as pd

from psyke_ext.cli import explain_rules
from psyke_ext.cli.flags import MODEL_QUERY_FLAGS, list_specified_flags, reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice
from psyke_ext.cli.row_loading import load_optional_theory, read_rows
from psyke_ext.cli.value_parsing import parse_feature_value, split_assignment
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.io.dialect import TableDialect
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import IntegerRange

# The flags that apply only to searches on the model.
_SEARCH_FLAGS = (
    *("only_up", "only_down", "bounds", "margin", "changes", "reasons"),
    *("local_rule", "precision", "confidence", "max_features", "tolerance", "save_rule"),
)
_REAL_ROWS_HINT = "give more with --real-rows FILE, such as the rows that the model was trained on"


def run(args: Namespace) -> int:
    options = InputOptions.from_namespace(args)
    theory, args.data = load_optional_theory(args.theory, args.data, options)
    if args.data is None and args.row is not None:
        raise ParameterError("--row needs a table")
    if args.model:
        return _explain_with_model(theory, args, options)
    assert theory is not None
    reject_flags(args, ["real_rows", "positive", *_SEARCH_FLAGS, *MODEL_QUERY_FLAGS], "without --model")
    table = read_rows(args.data, theory, options, keep_blank_rows=True) if args.data else None
    return _explain_with_rules(theory, table, args, options)


def _explain_with_rules(theory: Theory, table: pd.DataFrame | None, args: Namespace, options: InputOptions) -> int:
    if args.want is None:
        reject_flags(args, ["fixed"], "without --want, since it limits a change")
    rows, identifiers = _select_rows(theory.schema, table, args, options.dialect)
    if len(rows) == 1 and not args.output:
        return explain_rules.print_explanation(theory, rows, args, options)
    _require_columns(rows, theory.features, "a table needs whole rows")
    explain_rules.write_explanations(theory, rows, identifiers, args)
    return 0


def _explain_with_model(theory: Theory | None, args: Namespace, options: InputOptions) -> int:
    """Explain the model's predictions, which needs real rows. Without them, only verify the theory's for one row."""
    from psyke_ext.cli import explain_model  # imports scikit-learn
    from psyke_ext.cli.model_context import MIN_REAL_ROWS, ModelContext

    path = args.real_rows or args.data
    if path is None:
        assert theory is not None
        reject_flags(args, [*_SEARCH_FLAGS, "seed", "output"], "without real rows; add --real-rows FILE")
        return _explain_with_rules(theory, None, args, options)

    context = ModelContext(theory, path, options)
    table = context.table if args.data else None
    if args.data and args.data != path:
        table = context.read_rows(args.data)
    rows, identifiers = _select_rows(context.schema, table, args, options.dialect)
    is_one_row = len(rows) == 1 and not args.output
    requests_search = list_specified_flags(args, [*_SEARCH_FLAGS, "real_rows", "seed"])
    if theory and is_one_row and not requests_search and len(context.real_rows) < MIN_REAL_ROWS:
        return _explain_with_rules(theory, table, args, options)

    _require_columns(rows, context.schema.names, "the model needs every column")
    request = explain_model.ExplanationRequest(context, context.build_explainer(_REAL_ROWS_HINT), is_one_row, args)
    if is_one_row:
        return explain_model.print_explanation(request, rows)
    explain_model.write_explanations(request, rows, identifiers)
    return 0


def _select_rows(
    schema: Schema, table: pd.DataFrame | None, args: Namespace, dialect: TableDialect
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows to explain, with the --given values, and the columns that identify them.

    They are the --row of DATA, or all its rows. If there is no DATA, or --given names every column, that is the row.
    """
    values: dict[str, Any] = {}
    for assignment in args.given:
        feature, text = split_assignment(schema, "--given", assignment)
        values[feature.name] = parse_feature_value(feature, text, dialect)
    if table is None or (args.row is None and len(values) == len(schema.names)):
        table = pd.DataFrame(index=[0])
    identifiers = pd.DataFrame({"row": range(1, len(table) + 1)})
    if not pd.api.types.is_integer_dtype(table.index):  # the rows of a graph
        identifiers["individual"] = table.index.to_numpy()
    if args.row is not None:
        IntegerRange(1, len(table)).validate("--row", args.row)
        table = table.iloc[[args.row - 1]]
        identifiers = identifiers.iloc[[args.row - 1]]
    rows = table.reset_index(drop=True)
    if values and len(rows) > 1:
        print_notice(f"--given sets {', '.join(values)} in all {len(rows):,} rows; choose one with --row.")
    for name, value in values.items():
        rows[name] = [value] * len(rows)
    return rows, identifiers.reset_index(drop=True)


def _require_columns(rows: pd.DataFrame, required_names: tuple[str, ...], reason: str) -> None:
    absent = [name for name in required_names if name not in rows]
    if absent:
        raise DataError(f"{reason}; add --given for {', '.join(map(repr, absent))}")
