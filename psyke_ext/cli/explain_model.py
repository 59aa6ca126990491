"""The output of `explain` with --model: a text for one row, or a table for several."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.cli.explain_rules import (
    NO_CHANGE_NEEDED,
    NO_COUNTERFACTUAL_FOUND,
    describe_model_prediction,
    write_explanation_records,
)
from psyke_ext.cli.flags import list_specified_flags, reject_flags
from psyke_ext.cli.model_context import ModelContext
from psyke_ext.cli.outputs import print_notice, write_file
from psyke_ext.cli.theory_inputs import drop_blank_rows
from psyke_ext.cli.value_parsing import parse_bounds_flags, parse_desired_outcome, resolve_feature
from psyke_ext.errors import ParameterError
from psyke_ext.explainer.counterfactuals import ModelCounterfactual
from psyke_ext.explainer.explainer import Explainer, requery_predictions
from psyke_ext.formats.registry import ExportOptions, get_output_format
from psyke_ext.predictors.repeatability import estimate_rounding_noise
from psyke_ext.reasoning.rows import format_outcome
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory

_COUNTERFACTUAL_FLAGS = ("only_up", "only_down", "bounds", "margin")
_LOCAL_RULE_FLAGS = ("precision", "confidence", "max_features", "tolerance")
_DEFAULT_REASON_COUNT = 4
_MISSING_RANGE_HINT = (
    "For a change, say with --want which numbers it should lead to, such as 10..20 or 10.. (10 or more)."
)

type OutputRecord = dict[str, Any]


class ExplanationRequest:
    """The explanations that the flags request from the model. Each method takes one row or several."""

    def __init__(self, context: ModelContext, explainer: Explainer, is_one_row: bool, args: Namespace) -> None:
        self.context = context
        self.explainer = explainer
        self.schema = explainer.schema
        self.args = args
        self.desired_outcome = None if args.want is None else parse_desired_outcome(self.schema, args.want)
        self.is_range_missing = self.desired_outcome is None and self.schema.classes is None and args.changes != 0
        self.reason_count = _DEFAULT_REASON_COUNT if args.reasons is None else args.reasons
        self.counterfactual_count = 1 if args.changes is None else args.changes
        if self.is_range_missing:
            self.counterfactual_count = 0
        self.has_local_rule = args.local_rule
        if self.has_local_rule is None:
            self.has_local_rule = is_one_row or bool(list_specified_flags(args, [*_LOCAL_RULE_FLAGS, "save_rule"]))
        self._reject_unused_flags(is_one_row)
        self._fixed_features = self._resolve_feature_names(args.fixed)
        self._constraints: dict[str, Any] = {
            "only_up": self._resolve_ordered_names("--only-up", args.only_up),
            "only_down": self._resolve_ordered_names("--only-down", args.only_down),
            "bounds": parse_bounds_flags(self.schema, args.bounds, context.options.dialect),
        }

    def _reject_unused_flags(self, is_one_row: bool) -> None:
        args = self.args
        if self.is_range_missing:
            reject_flags(args, ["changes", *_COUNTERFACTUAL_FLAGS], "to numbers without --want, such as --want 10..20")
        if not self.counterfactual_count:
            reject_flags(args, _COUNTERFACTUAL_FLAGS, "with --changes 0")
        if not self.counterfactual_count and not self.reason_count:
            reject_flags(args, ["want", "fixed"], "with neither changes nor reasons")
        if not self.has_local_rule:
            reject_flags(args, [*_LOCAL_RULE_FLAGS, "save_rule"], "with --no-local-rule")
        if not is_one_row:
            reject_flags(args, ["save_rule"], "to a table; choose a --row, and leave out -o")
        if args.save_rule:
            get_output_format(args.save_rule)  # validates the extension before the search

    def _resolve_feature_names(self, texts: list[str]) -> list[str]:
        return [resolve_feature(self.schema, name).name for name in texts]

    def _resolve_ordered_names(self, flag: str, texts: list[str]) -> list[str]:
        names = self._resolve_feature_names(texts)
        for name in names:
            if self.schema[name].kind == "categorical" and not self.schema[name].ordered:
                advice = "limit those with --bounds, or give their order with --ordered"
                raise ParameterError(f"{flag} takes numbers, and {name!r} holds categories; {advice}")
        return names

    def _collect_parameters(self, flags: Iterable[str]) -> dict[str, Any]:
        """Return the values of the specified `flags`. The explainer has the defaults of the others."""
        return {flag: getattr(self.args, flag) for flag in flags if getattr(self.args, flag) is not None}

    def compute_reason_codes(self, rows: Table) -> Any:
        return self.explainer.reasons(rows, self.reason_count, self.desired_outcome, self._fixed_features)

    def find_counterfactuals(self, rows: Table) -> Any:
        parameters = self._constraints | self._collect_parameters(["margin"])
        return self.explainer.counterfactuals(
            rows, self.desired_outcome, self.counterfactual_count, self._fixed_features, **parameters
        )

    def find_local_rules(self, rows: Table) -> Any:
        return self.explainer.rule(rows, **self._collect_parameters(_LOCAL_RULE_FLAGS))


def print_explanation(request: ExplanationRequest, row: pd.DataFrame) -> int:
    """Print the explanation only once it is complete, so that an error prints none. Return the exit status."""
    table = request.context.to_model_input(row)
    repeats = [prediction for (prediction,) in requery_predictions(request.explainer, table)]
    repeats = repeats or request.explainer.predict(table).tolist()  # the budget is too small for repeats
    prediction = repeats[0]
    heading = describe_model_prediction(request.schema, prediction) + _describe_variation(request.schema, repeats)
    theory = request.context.theory
    paragraphs = [f"{heading}\n{_describe_theory_prediction(theory, row, prediction)}" if theory else heading]
    is_unreachable = False
    if request.reason_count:
        paragraphs.append(str(request.compute_reason_codes(table)))
    if request.counterfactual_count:
        changes = request.find_counterfactuals(table)
        is_unreachable = request.desired_outcome is not None and not changes
        paragraphs += [str(change) for change in changes] or [_describe_failed_search(request.args)]
    if request.is_range_missing:
        paragraphs.append(_MISSING_RANGE_HINT)
    if request.has_local_rule:
        local_rule = request.find_local_rules(table)
        paragraphs.append(_describe_local_rule(local_rule))
        if path := request.args.save_rule:
            write_file(path, get_output_format(path).write(local_rule, ExportOptions()))
    print("\n\n".join(paragraphs))
    return 1 if is_unreachable else 0


def _describe_variation(schema: Schema, repeats: list[Any]) -> str:
    """Return a sentence on how the repeated predictions for one row differ, or "" if they agree."""
    if schema.classes is not None:
        other_count = len(repeats) - repeats.count(repeats[0])
        variation = f"{other_count} gave another class" if other_count else ""
    else:
        low, high = min(repeats), max(repeats)
        low_text, high_text = format_approximate(low), format_approximate(high)
        is_rounding = high - low <= estimate_rounding_noise(np.array(repeats)) or low_text == high_text
        variation = "" if is_rounding else f"the lowest gave {low_text} and the highest {high_text}"
    return variation and f" That is not repeatable: of {len(repeats)} queries of this row, {variation}."


def _describe_theory_prediction(theory: Theory, row: pd.DataFrame, prediction: Any) -> str:
    explanation = theory.explain(row)
    if explanation.rule is None:
        return "No rule of the theory applies."
    rule = f"rule {explanation.rule + 1}"
    if explanation.defers:
        return f"The theory defers to it, by {rule}."
    if explanation.output == prediction:
        return f"The theory agrees, by {rule}."
    return f"The theory gives {format_outcome(theory.schema, explanation.output)}, by {rule}."


def _describe_failed_search(args: Namespace) -> str:
    limits = list_specified_flags(args, ["fixed", "only_up", "only_down", "bounds", "max_queries"])
    within = f" within {', '.join(limits)}" if limits else ""
    outcome = "another" if args.want is None else "that"
    return f"No change was found{within} that makes the model give {outcome} outcome. The search is not a proof."


def _describe_local_rule(theory: Theory) -> str:
    (rule,) = theory.rules
    assert rule.support is not None
    text = str(rule) if rule.conditions else f"always {rule.output}"
    return f"A local rule, which covers {format_count(rule.support, 'real row')}: {text}.\n{theory.certificate}"


def write_explanations(request: ExplanationRequest, rows: pd.DataFrame, identifiers: pd.DataFrame) -> None:
    """Write a record for each row. The model is not queried on a blank row, whose record is empty."""
    non_blank_rows = rows if len(rows) == 1 else drop_blank_rows(rows)
    table = request.context.to_model_input(non_blank_rows)
    predictions = request.explainer.predict(table).tolist()
    records: list[OutputRecord] = [{"answered_by": "model"} for _ in predictions]
    parts = []
    if request.reason_count:
        _print_progress_label("reason codes")
        parts.append(_build_reason_records(request, table))
    if request.counterfactual_count:
        _print_progress_label("changes")
        parts.append(_build_counterfactual_records(request, table))
    if request.has_local_rule:
        _print_progress_label("local rules")
        local_rules = _to_result_list(request.find_local_rules(table), table)
        parts.append([_build_local_rule_record(theory) for theory in local_rules])
    for part in parts:
        for record, cells in zip(records, part, strict=True):
            record.update(cells)

    prediction_by_index = dict(zip(non_blank_rows.index, predictions, strict=True))
    record_by_index = dict(zip(non_blank_rows.index, records, strict=True))
    all_records = [record_by_index.get(index, {}) for index in rows.index]
    write_explanation_records(
        request.schema,
        identifiers,
        [prediction_by_index.get(index) for index in rows.index],
        all_records,
        request.args.output,
    )
    if len(non_blank_rows) < len(rows):
        print_notice(f"The model was not asked about {format_count(len(rows) - len(non_blank_rows), 'blank row')}.")
    if request.is_range_missing:
        print_notice(_MISSING_RANGE_HINT)


def _print_progress_label(task_name: str) -> None:
    """Print the label of the next progress bar."""
    if sys.stderr.isatty():
        print_notice(f"Asking the model for {task_name}.")


def _to_result_list(result: Any, table: Table) -> list[Any]:
    """Wrap the result for a single row, for which the explainer returns no list."""
    return [result] if len(table) == 1 else list(result)


def _build_reason_records(request: ExplanationRequest, table: Table) -> list[OutputRecord]:
    reasons = request.compute_reason_codes(table)
    if len(table) == 1:
        texts = [[str(reason) for reason in reasons]]
        outcomes = [str(reasons[0].wanted) if reasons else None]
    else:
        by_row = [group.dropna(subset="rank") for _, group in reasons.groupby(level=0, sort=False)]
        texts = [group["reason"].tolist() for group in by_row]
        outcomes = [next(iter(group["wanted"]), None) for group in by_row]
    column_count = min(request.reason_count, len(request.schema.usable))
    records = []
    for outcome, row_texts in zip(outcomes, texts, strict=True):
        padded = row_texts + [None] * (column_count - len(row_texts))
        records.append({"wanted": outcome} | {f"reason_{rank}": text for rank, text in enumerate(padded, 1)})
    return records


def _build_counterfactual_records(request: ExplanationRequest, table: Table) -> list[OutputRecord]:
    records = []
    for changes in _to_result_list(request.find_counterfactuals(table), table):
        not_found_text = (
            NO_COUNTERFACTUAL_FOUND if changes.finished else f"{NO_COUNTERFACTUAL_FOUND} within --max-queries"
        )
        record: OutputRecord = {"wanted": str(changes[0].wanted)} if changes else {}
        for index in range(request.counterfactual_count):
            change = changes[index] if index < len(changes) else None
            suffix = f"_{index + 1}" if index else ""
            cells = _build_counterfactual_record(change, None if index else not_found_text)
            record |= {f"{name}{suffix}": cell for name, cell in cells.items()}
        records.append(record if request.reason_count else {"wanted": None} | record)
    return records


def _build_counterfactual_record(change: ModelCounterfactual | None, fallback_text: str | None) -> OutputRecord:
    if change is None:
        return {"change": fallback_text, "cost": None, "robust": None, "remoteness": None}
    advice = change.advice or NO_CHANGE_NEEDED
    return {"change": advice, "cost": change.cost, "robust": change.is_robust, "remoteness": change.remoteness}


def _build_local_rule_record(theory: Theory) -> OutputRecord:
    (rule,) = theory.rules
    certificate = theory.certificate
    assert certificate and certificate.local
    return {
        "local_rule": " and ".join(map(str, rule.conditions)) or "always",
        **({} if certificate.tolerance is None else {"tolerance": certificate.tolerance}),
        "support": rule.support,
        "precision": certificate.local.precision,
        "confirmed_on": certificate.local.confirmed_on or "not confirmed",
    }
