"""The output of `explain` from a theory alone, and the table writer that the model's explanations share."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice, write_table, write_text
from psyke_ext.cli.value_parsing import parse_desired_outcome, resolve_feature
from psyke_ext.errors import DataError
from psyke_ext.io.writers import format_csv
from psyke_ext.reasoning.counterfactuals import Counterfactual
from psyke_ext.reasoning.explanations import Explanation
from psyke_ext.reasoning.rows import extract_row_values, format_changes
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory

NO_COUNTERFACTUAL_FOUND = "none found"  # in the column of changes
NO_CHANGE_NEEDED = "none needed"
_SIGNIFICANT_DIGITS = 4
_PROGRESS_DELAY_SECONDS = 1
_MODEL_HINT = "This is about the rules alone. To ask the model, add --model FILE."
_COMPLETE_ROW_HINT = "This is about the rules alone. To ask the model, give a whole row and add --model FILE."
_REAL_ROWS_HINT = "This explanation is the rules'. For the model's own reasons and changes, add --real-rows FILE."


def write_explanation_records(
    schema: Schema,
    identifiers: pd.DataFrame,
    predictions: Sequence[Any],
    records: Sequence[Mapping[str, Any]],
    path: Path | None,
) -> None:
    """Write each row's identifiers, prediction and record to `path`, or to standard output."""
    is_score = schema.response is not None and schema.response.is_score
    prediction_column = pd.Series(predictions, name=schema.output_text if is_score else schema.target, dtype=object)
    cells = pd.DataFrame(
        [{name: _round_cell(cell) for name, cell in record.items()} for record in records], dtype=object
    )
    table = pd.concat([identifiers, prediction_column, cells], axis=1)
    if path:
        write_table(path, table)
    else:
        write_text(None, [format_csv(table)])


def _round_cell(cell: Any) -> Any:
    return float(f"{cell:.{_SIGNIFICANT_DIGITS}g}") if isinstance(cell, float) else cell


def print_explanation(theory: Theory, row: pd.DataFrame, args: Namespace, options: InputOptions) -> int:
    """Explain one row, or list the possible outputs for a partial row. Return the exit status."""
    absent_names = ", ".join(repr(name) for name in theory.features if name not in row)
    if absent_names:
        if args.want is not None:
            raise DataError(f"--want needs a whole row; add --given for {absent_names}")
        reject_flags(args, ["model"], f"to a part of a row; add --given for {absent_names}")
        print(theory.possible(row))
        print_notice(_COMPLETE_ROW_HINT)
        return 0

    status = 0
    if args.want is not None:
        status = _print_counterfactual(theory, row, args, options)
    else:
        explanation = theory.explain(row)
        is_covered = theory.defers and explanation.output is not None
        print(explanation)
        if args.model and is_covered:
            print("The rules answer this row, so the model was not asked.")
        elif args.model:
            _print_model_prediction(theory, row, options)
    print(_REAL_ROWS_HINT if args.model else _MODEL_HINT)
    return status


def _print_model_prediction(theory: Theory, row: pd.DataFrame, options: InputOptions) -> None:
    print(describe_model_prediction(theory.schema, _query_model(theory, row, options)))


def describe_model_prediction(schema: Schema, prediction: Any) -> str:
    text = format_approximate(prediction) if schema.classes is None else repr(prediction)
    has_cutoff = schema.response is not None and schema.response.cutoff is not None
    decided_by = f", decided by {schema.response}" if has_cutoff else ""
    return f"The model gives {schema.output_text} = {text}{decided_by}."


def _query_model(theory: Theory, row: pd.DataFrame, options: InputOptions) -> Any:
    from psyke_ext.cli.model_context import build_query_oracle  # imports scikit-learn
    from psyke_ext.io.models import to_model_input

    present_names = [name for name in theory.schema.names if name in row]  # the model raises if it needs another
    model = options.model.load_model()
    oracle = build_query_oracle(theory, model, options, row[present_names])
    (prediction,) = oracle.predict(to_model_input(oracle.predictor, row[present_names])).tolist()
    return prediction


def _print_counterfactual(theory: Theory, row: pd.DataFrame, args: Namespace, options: InputOptions) -> int:
    """Print why the row does not get the --want outcome, and a counterfactual. Return the exit status."""
    desired_outcome = parse_desired_outcome(theory.schema, args.want)
    if isinstance(desired_outcome, Defer):
        reject_flags(args, ["model"], "to a deferral, which only rules give")
    fixed = [resolve_feature(theory.schema, name).name for name in args.fixed]
    change = theory.counterfactual(row, desired_outcome, fixed)
    explanation = theory.explain(row)
    print(explanation)
    if args.model and explanation.defers:
        _print_model_prediction(theory, row, options)
    print(f"\n{theory.why_not(row, desired_outcome)}\n")
    if change is None:
        deferral_note = " by a rule; the model may give it where the rules defer" if theory.defers else ""
        print(f"No change{' to the features that are not fixed' if fixed else ''} reaches that outcome{deferral_note}.")
        return 1
    print(change)
    if args.model:
        agrees = change.wanted.is_satisfied_by(_query_model(theory, change.row, options))
        print(f"The model itself {'gives' if agrees else 'does not give'} that outcome on the changed row.")
    return 0


def write_explanations(theory: Theory, rows: pd.DataFrame, identifiers: pd.DataFrame, args: Namespace) -> None:
    """Write a record for each row, with its rule and, for --want, the minimum-cost counterfactual."""
    schema = theory.schema
    desired_outcome = None if args.want is None else parse_desired_outcome(schema, args.want)
    fixed = [resolve_feature(schema, name).name for name in args.fixed]
    predictions = []
    records = []
    for index in tqdm(range(len(rows)), unit="row", disable=None, delay=_PROGRESS_DELAY_SECONDS):
        row = rows.iloc[[index]]
        explanation = theory.explain(row)
        predictions.append(explanation.output)
        record = _build_explanation_record(explanation)
        if desired_outcome is not None:
            change = theory.counterfactual(row, desired_outcome, fixed)
            record["change"] = _format_counterfactual(schema, row, change)
            record["cost"] = None if change is None else change.cost
        records.append(record)
    write_explanation_records(schema, identifiers, predictions, records, args.output)
    print_notice(_MODEL_HINT)


def _format_counterfactual(schema: Schema, row: pd.DataFrame, change: Counterfactual | None) -> str:
    if change is None:
        return NO_COUNTERFACTUAL_FOUND
    if not change.changes:
        return NO_CHANGE_NEEDED
    before = extract_row_values(schema, row, change.changes)
    after = extract_row_values(schema, change.row, change.changes)
    return format_changes(schema, change.changes, before, after)


def _build_explanation_record(explanation: Explanation) -> dict[str, Any]:
    if explanation.rule is None:
        return {"answered_by": "no rule", "rule": None, "because": None}
    return {
        "answered_by": "deferred" if explanation.defers else "rules",
        "rule": explanation.rule + 1,
        "because": " and ".join(map(str, explanation.conditions)) or "no earlier rule applies",
    }
