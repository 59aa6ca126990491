"""psyke-ext discover: find the conditions under which an outcome occurs."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.model_classes import label_model_classes
from psyke_ext.cli.model_inputs import get_model_input_names
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import OutputOptions, print_notice, write_file, write_plot, write_table, write_theory
from psyke_ext.cli.report_options import ReportOptions
from psyke_ext.cli.training_data import infer_table_schema, read_labeled_table, read_table_with_roles
from psyke_ext.cli.value_parsing import apply_category_orders, resolve_label
from psyke_ext.data.predictor_fitting import is_refittable
from psyke_ext.discovery.discover import discover
from psyke_ext.discovery.result import SIGNIFICANCE, Discovery, format_bounds, format_box
from psyke_ext.errors import ParameterError, warn_caller
from psyke_ext.io.models import to_model_input
from psyke_ext.model_selection.default_models import make_random_forest
from psyke_ext.oracle import Oracle
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory

_MAX_NUMERIC_CLASSES = 20


class _DiscoveryInputs(NamedTuple):
    """The inputs of `discover`. `y` is None if the outcomes are the model's predictions."""

    model: Any
    X: Table
    y: pd.Series | None
    schema: Schema
    groups: pd.Series | None


def run(args: Namespace) -> int:
    options = InputOptions.from_namespace(args)
    _validate_flags(args)
    outputs = OutputOptions.from_namespace(args)
    report = ReportOptions.from_namespace(args, options)
    inputs = _read_discovery_inputs(args, options)
    discovery = discover(
        inputs.model, inputs.X, inputs.y, schema=inputs.schema, **_build_discovery_parameters(inputs, args)
    )
    parts = [str(discovery)]
    if discovery.is_significant or args.box is not None:
        theory = discovery.box(args.box)  # validates the index
        box_index = int(discovery.trajectory.index[discovery.best if args.box is None else args.box])
        additional = discovery._find_remaining_scenarios(box_index, args.max_boxes - 1)
        theory = replace(theory, rules=(*theory.rules, *(step.box().rules[0] for step in additional)))
        parts += _describe_selected_box(discovery, box_index, args) + _describe_additional_boxes(additional, args)
        write_theory(theory, outputs, partial(_render_report, theory, inputs, report))
        _write_box_plots(discovery, box_index, args)
    elif unwritten := [str(path) for path in (*args.output, args.plot_box, args.plot_pairs) if path]:
        print_notice(
            f"Did not write {', '.join(unwritten)}, since no box is significant; --box K selects one regardless."
        )
    if args.trajectory:
        write_table(args.trajectory, discovery.trajectory.reset_index())
    if args.plot:
        from psyke_ext.plotting.scenarios import TRADE_OFF_FIGURE_SIZE  # imports matplotlib

        write_plot(args.plot, TRADE_OFF_FIGURE_SIZE, discovery.plot)
    print("\n\n".join(parts))
    return 0 if discovery.is_significant else 1


def _validate_flags(args: Namespace) -> None:
    if not args.target and not args.model:
        raise ParameterError("name the column of outcomes with --target, or give a --model that predicts them")
    if _is_generator_disabled(args):
        reject_flags(args, ["samples", "model"] if args.target else ["samples"], "with --generator none")


def _is_generator_disabled(args: Namespace) -> bool:
    return args.generator is not None and args.generator.lower() == "none"


def _read_discovery_inputs(args: Namespace, options: InputOptions) -> _DiscoveryInputs:
    model = options.model.load_model()
    data = (read_labeled_table if args.target else read_table_with_roles)(args.data, options, model)
    groups = data.X[data.roles.group] if data.roles.group else None
    X = data.X[get_model_input_names(model, data.X) or [name for name in data.X if name != data.roles.group]]
    schema = data.schema or apply_category_orders(infer_table_schema(X, data.roles), data.roles.ordered, X)
    if model is None:
        model = make_random_forest(schema, args.seed)
        if not _is_generator_disabled(args):
            print_notice("No --model given, so a random forest labels the generated rows, fitted anew for each fold.")
        return _DiscoveryInputs(model, X, data.y, schema, groups)
    if not (args.target and is_refittable(model)):  # a model that is refitted on the target learns its labels
        model = label_model_classes(model, options, X, data.y if args.target else None)
    return _DiscoveryInputs(model, to_model_input(model, X), data.y if args.target else None, schema, groups)


def _build_discovery_parameters(inputs: _DiscoveryInputs, args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `discover`, omitting those whose default applies."""
    parameters = {
        "positive": _parse_positive(inputs, args.positive),
        "cutoff": args.cutoff,
        "groups": False if args.independent_rows else inputs.groups,
        "max_features": args.max_features,
        "min_support": args.min_support,
        "random_state": args.seed,
    }
    if args.generator is not None:
        parameters["generator"] = None if _is_generator_disabled(args) else args.generator
    if args.samples is not None:
        parameters["n_samples"] = args.samples
    return parameters


def _compute_outcomes(inputs: _DiscoveryInputs) -> pd.Series:
    return pd.Series(Oracle.of(inputs.model).predict(inputs.X)) if inputs.y is None else inputs.y


def _parse_positive(inputs: _DiscoveryInputs, text: str | None) -> Any:
    """Parse --positive into a value of the target or, for a numeric target, "high" or "low"."""
    if text is None:
        return None
    outcomes = _compute_outcomes(inputs)
    is_side = text.lower() in ("high", "low")
    if outcomes.dtype.kind in "fiu" and (is_side or outcomes.nunique() > _MAX_NUMERIC_CLASSES):
        return text.lower()
    return resolve_label(outcomes.unique().tolist(), text)


def _describe_selected_box(discovery: Discovery, box_index: int, args: Namespace) -> list[str]:
    """Describe the box, or only its bounds if it is the suggested one, which the discovery's text describes."""
    if discovery.is_significant and discovery.trajectory["p_value"][box_index] > SIGNIFICANCE:
        warn_caller(f"box {box_index} is no better than chance (p > {SIGNIFICANCE})")
    bounds = format_bounds(discovery._compute_bounds(box_index, resample=not args.no_resamples))
    return (
        [bounds]
        if box_index == discovery.best and discovery.is_significant
        else [format_box(discovery, box_index), bounds]
    )


def _describe_additional_boxes(additional: list[Discovery], args: Namespace) -> list[str]:
    parts = []
    for number, step in enumerate(additional, start=2):
        assert step.best is not None
        rows = f"the {format_count(step.n_rows, 'row')} that are left, of which {step.base_rate:.1%} are cases"
        _, _, statistics = format_box(step, step.best).partition("\n")
        parts += [
            f"Scenario {number}, on {rows}:\n{statistics}",
            format_bounds(step._compute_bounds(None, not args.no_resamples)),
        ]
    if len(additional) < args.max_boxes - 1:
        parts.append("The rows that are left show no further scenario.")
    return parts


def _render_report(theory: Theory, inputs: _DiscoveryInputs, report: ReportOptions) -> str:
    from psyke_ext.report.page import to_html

    if inputs.y is None:  # the report would present the model's predictions as true values
        return to_html(theory, **report.build_parameters(theory))
    return to_html(theory, inputs.X, inputs.y, rows_are="training", **report.build_parameters(theory))


def _write_box_plots(discovery: Discovery, box_index: int, args: Namespace) -> None:
    if not args.plot_box and not args.plot_pairs:
        return
    from matplotlib.figure import Figure

    from psyke_ext.plotting.figures import render_figure
    from psyke_ext.plotting.scenarios import add_pair_panels, compute_ranges_figure_size

    feature_count = int(discovery.trajectory["n_features"][box_index])
    if args.plot_box:
        draw = partial(discovery.plot_box, box_index, resample=not args.no_resamples)
        write_plot(args.plot_box, compute_ranges_figure_size(feature_count), draw)
    if args.plot_pairs:
        figure = Figure(layout="constrained")
        discovery.plot_pairs(box_index, list(add_pair_panels(figure, feature_count)))
        write_file(args.plot_pairs, render_figure(figure, args.plot_pairs.suffix))
