"""psyke-ext report: write an HTML report on a saved theory, or on one that `extract` makes."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from psyke_ext.cli.arguments import check_output_paths
from psyke_ext.cli.flags import CONSTRAINT_FLAGS, EQUATION_FLAGS, reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import OutputOptions, is_html_path, print_notice, write_theory
from psyke_ext.cli.report_options import ReportOptions
from psyke_ext.cli.row_loading import (
    check_weight_column,
    compute_positive_weight_mask,
    is_graph_path,
    is_theory_file,
    read_rows,
)
from psyke_ext.cli.theory_inputs import build_theory_oracle, check_positive_flag
from psyke_ext.cli.training_data import compute_labeled_mask, resolve_column_name
from psyke_ext.errors import ParameterError
from psyke_ext.io.models import to_model_input
from psyke_ext.report.assessment import DEFAULT_ROWS_DESCRIPTION
from psyke_ext.report.page import to_html
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory

_DEFAULT_REPORT_PATH = Path("report.html")
_EXTRACTION_ONLY_FLAGS = (
    *("max_rules", "min_support", "max_queries", "set", "generator", "white_box", "unlabelled", "ignore"),
    *("cutoff", "response", "model_output", "default_class", "class_weight", "no_costs", "jobs", "scheduler"),
    *CONSTRAINT_FLAGS,
    *EQUATION_FLAGS,
)


def run(args: Namespace) -> None:
    if not any(map(is_html_path, args.output)):
        args.output = [*args.output, _DEFAULT_REPORT_PATH]
        check_output_paths(args)
    options = InputOptions.from_namespace(args)
    if args.data is not None or is_theory_file(args.first, options):
        _report_saved_theory(args, options)
    else:
        _report_new_theory(args)


def _report_new_theory(args: Namespace) -> None:
    from psyke_ext.cli import extract

    if not args.target:
        raise ParameterError(f"to extract a theory from {args.first}, name its --target")
    reject_flags(args, ["rows_are"], "to a new theory, for which --holdout sets rows aside")
    args.data = args.first
    extract.run(args)


def _report_saved_theory(args: Namespace, options: InputOptions) -> None:
    reject_flags(args, _EXTRACTION_ONLY_FLAGS, "to a saved theory; omit the theory to extract a new one")
    if args.data is None:
        reject_flags(args, ["model", "target", "group", "weight", "rows_are"], "without a table after the theory")
    outputs = OutputOptions.from_namespace(args)
    theory = Theory.load(args.first)
    check_positive_flag(theory.schema, options)
    report = ReportOptions.from_namespace(args, options)
    report.check_compatibility(theory.schema, has_model=args.model is not None)
    if args.data:
        write_theory(theory, outputs, _build_report_renderer(theory, args, options, report))
    else:
        write_theory(theory, outputs, partial(to_html, theory, **report.build_parameters(theory)))


def _build_report_renderer(
    theory: Theory, args: Namespace, options: InputOptions, report: ReportOptions
) -> Callable[[], str]:
    schema = theory.schema
    target = args.target
    group = resolve_column_name(schema.names, args.group) if args.group else None
    model = options.model.load_model()
    weight = args.weight
    if weight:
        check_weight_column(weight, schema.names, [target, group, *args.categorical])
    if model is None and target is None:
        print_notice("With neither --model nor --target, the page only counts each rule's rows.")

    if is_graph_path(args.data):
        reject_flags(args, ["target", "weight"], "to a saved theory with rows from a graph")
    extra = [Feature(weight)] if weight else []
    if target:
        extra.append(_build_target_feature(schema, target))
    table = read_rows(args.data, schema, options, model, extra=extra, required=[group] if group else [])
    if group and group not in table:
        raise ParameterError(f"there is no column named {group!r}")
    is_retained = compute_labeled_mask(table[target], target) if target else pd.Series(True, table.index)
    if weight:
        is_retained = compute_positive_weight_mask(table[weight], is_retained, args.data)
    table = table[is_retained]

    X = to_model_input(model, table.reindex(columns=list(schema.names)))
    y = table[target] if target else None
    oracle = None if model is None else build_theory_oracle(theory, model, options, table[list(schema.names)], y)
    groups = table[group] if group else None
    weights = table[weight] if weight else None
    arguments = report.build_parameters(theory, oracle, X)
    rows_are = args.rows_are or DEFAULT_ROWS_DESCRIPTION
    return partial(to_html, theory, X, y, oracle, groups, rows_are, weights, **arguments)


def _build_target_feature(schema: Schema, name: str) -> Feature:
    """Return the model's training target: classes for a score response, and numbers for a numeric cutoff."""
    response = schema.response
    if response is not None and response.is_score:
        if isinstance(response.positive, bool):
            return Feature(name, "categorical", (False, True))
        return Feature(name, "categorical" if isinstance(response.positive, str) else "numeric")
    is_numeric_cutoff = (
        response is not None and response.is_numeric_cutoff and not name.endswith(response.comparison_text)
    )
    return Feature(name, "categorical", schema.classes) if schema.classes and not is_numeric_cutoff else Feature(name)
