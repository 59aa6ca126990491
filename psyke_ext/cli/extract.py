"""psyke-ext extract: extract a theory from a model and a table, and score it on held-out rows."""

from argparse import Namespace
from contextlib import suppress
from functools import cached_property
from typing import Any

import pandas as pd

from psyke_ext.cli.extractor_parameters import MethodOptions, build_extractor_parameters, move_positive_to_white_box
from psyke_ext.cli.flags import CONSTRAINT_FLAGS, list_specified_flags, reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import OutputOptions, write_theory
from psyke_ext.cli.parallel import configure_workers
from psyke_ext.cli.report_options import ReportOptions
from psyke_ext.cli.training_data import (
    TrainingInputs,
    describe_training_inputs,
    read_training_inputs,
    read_unlabeled_rows,
)
from psyke_ext.cli.value_parsing import resolve_feature, split_assignment
from psyke_ext.errors import ParameterError, PsykeError
from psyke_ext.evaluation.held_out import record_held_out_scores
from psyke_ext.evaluation.scores import Scores
from psyke_ext.extractors.distiller.extractor import Distiller
from psyke_ext.extractors.registry import get_extractor_class
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import IntegerRange

_MAX_GROUP_COLUMNS = 6
_POOLED_SCORES = ["fidelity", "low", "high", "performance", "answered_fidelity", "answered_performance"]


def run(args: Namespace) -> None:
    outputs = OutputOptions.from_namespace(args)
    options = InputOptions.from_namespace(args)
    method = get_extractor_class(args.method)
    parameters = build_extractor_parameters(method, MethodOptions.from_namespace(args))
    _validate_constraint_flags(method, args)
    report = ReportOptions.from_namespace(args, options)
    inputs = read_training_inputs(args.data, options)
    move_positive_to_white_box(inputs, parameters)
    report.check_input_compatibility(inputs)
    parameters |= _build_constraint_parameters(inputs, args)
    if args.unlabelled:
        parameters["unlabelled"] = read_unlabeled_rows(args.unlabelled, inputs, options)
    if args.default_class is not None:
        parameters["default_class"] = inputs.resolve_class(args.default_class)
    extractor = method(
        inputs.oracle, max_rules=args.max_rules, schema=inputs.schema, random_state=args.seed, **parameters
    )
    with configure_workers(args.jobs, args.scheduler):
        theory = extractor.extract(
            *inputs.select_rows(inputs.train_indices), inputs.select_weights(inputs.train_indices)
        )

    scorer = _TheoryScorer(theory, inputs)

    def render_report() -> str:
        # The training rows show more of the model's ranges and categories than the held-out ones do.
        real_rows, _ = inputs.select_rows(inputs.train_indices)
        return scorer.render_report(report.build_parameters(theory, scorer.oracle, real_rows, len(inputs.y)))

    write_theory(scorer.theory, outputs, render_report)
    print(f"{theory.method} on {describe_training_inputs(inputs, options)}.\n\n{theory}")
    if hasattr(extractor, "closeness_"):
        print(f"\n{extractor.closeness_}")
    scorer.print_scores()
    with configure_workers(args.jobs, args.scheduler):
        _print_constraint_report(extractor, inputs, args)


class _TheoryScorer:
    """A theory with its evaluation rows: the held-out rows or, if there are none, the training rows."""

    def __init__(self, theory: Theory, inputs: TrainingInputs) -> None:
        self.inputs = inputs
        self.is_held_out = len(inputs.test_indices) > 0
        indices = inputs.test_indices if self.is_held_out else inputs.train_indices
        self.X, self.y = inputs.select_rows(indices)
        self.groups = None if inputs.groups is None else inputs.groups.iloc[indices]
        self.weights = inputs.select_weights(indices)
        self.oracle = inputs.build_unlimited_oracle()
        self.theory = theory
        if self.is_held_out:
            with suppress(PsykeError):  # the rules are still saved, and `print_scores` reports the failure
                self.theory = record_held_out_scores(theory, self.scores)

    @cached_property
    def scores(self) -> Scores:
        return self.theory.evaluate(self.X, self.y, self.oracle, self.weights)

    def render_report(self, arguments: dict[str, Any]) -> str:
        from psyke_ext.report.page import to_html

        oracle = self.inputs.build_report_oracle()
        rows_are = "held-out" if self.is_held_out else "training"
        return to_html(self.theory, self.X, self.y, oracle, self.groups, rows_are, self.weights, **arguments)

    def print_scores(self) -> None:
        if self.is_held_out:
            print(f"\nScores on {format_count(len(self.y), 'row')} held out from extraction:\n{self.scores}")
        if self.groups is not None:
            by_group = self.theory.by_group(self.X, self.groups, self.y, self.oracle, self.weights)
            rows = "held-out" if self.is_held_out else "training"
            print(f"\nBy group, on the {rows} rows:\n{_format_group_table(by_group)}")


def _format_group_table(table: pd.DataFrame) -> str:
    if "r2_to_model" in table:  # the pooled scores would be taken for each group's own R²
        table = table.drop(columns=_POOLED_SCORES, errors="ignore")
    cells = table.apply(_format_metric_column)
    cells["rows"] = table["rows"].map("{:,}".format)
    cells = cells.rename(columns={"low": "95% from", "high": "95% to"})
    if len(table) <= _MAX_GROUP_COLUMNS:  # with few groups and many classes, the transpose is narrower
        cells = cells.T
    return cells.to_string()


def _format_metric_column(column: pd.Series) -> pd.Series:
    """Format fractions with three decimals, and larger values with a few significant digits."""
    has_large_values = column.abs().max() > 1
    return column.map(format_approximate if has_large_values else "{:.3f}".format)


def _validate_constraint_flags(method: type, args: Namespace) -> None:
    if method is not Distiller:
        reject_flags(args, CONSTRAINT_FLAGS, f"to {method.__name__}; use --method distiller")
    if args.start_from is None:
        reject_flags(args, ["keep_rule"], "without --start-from; to pin the rules of a file, use --keep")
    if not list_specified_flags(args, CONSTRAINT_FLAGS):
        reject_flags(args, ["no_costs"], "without a constraint")


def _build_constraint_parameters(inputs: TrainingInputs, args: Namespace) -> dict[str, Any]:
    """Return Distiller's keyword arguments for the specified constraint flags."""
    schema = inputs.schema
    initial_theory = Theory.load(args.start_from) if args.start_from else None
    pinned_theory = Theory.load(args.keep) if args.keep else None
    pinned_rules = [rule for rule in pinned_theory.rules if rule.conditions] if pinned_theory else []
    if initial_theory is not None:
        for number in args.keep_rule:
            IntegerRange(1, len(initial_theory.rules)).validate("--keep-rule", number)
            pinned_rules.append(initial_theory.rules[number - 1])
    steps = {}
    for assignment in args.step:
        feature, text = split_assignment(schema, "--step", assignment)
        try:
            steps[feature.name] = float(text)
        except ValueError:
            raise ParameterError(f"--step must give a number, as in age=5; got {assignment!r}") from None
    parameters = {
        "start_from": initial_theory,
        "keep": pinned_rules,
        "steps": steps,
        "never_falls": [resolve_feature(schema, name).name for name in args.never_falls],
        "never_rises": [resolve_feature(schema, name).name for name in args.never_rises],
        "order": [inputs.resolve_class(text) for text in args.order or ()],
    }
    return {name: value for name, value in parameters.items() if value}


def _print_constraint_report(extractor: Any, inputs: TrainingInputs, args: Namespace) -> None:
    """Print the revision of the initial rules and each constraint's cost, which needs more searches and queries."""
    if args.start_from:
        print(f"\n{extractor.revision_}")
    if args.no_costs or args.max_queries is not None or not list_specified_flags(args, CONSTRAINT_FLAGS):
        return
    costs = extractor.costs(*inputs.select_rows(inputs.train_indices), inputs.select_weights(inputs.train_indices))
    print("\nWhat each constraint costs in fidelity, on a quarter of the training rows, held out from these searches:")
    width = max(map(len, costs.index)) + 1
    for name, row in costs.iterrows():
        metrics = f"{row['cost']:6.3f}  ({row['fidelity']:.3f} with it, {row['without']:.3f} without)"
        print(f"{f'{name}:':{width}} {metrics}")
