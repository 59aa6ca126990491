"""psyke-ext certify: extract rules that predict only where their fidelity is guaranteed, and defer elsewhere."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from psyke_ext.cli.flags import (
    DEFAULT_HOLDOUT,
    EQUATION_FLAGS,
    MAX_HOLDOUT,
    RESPONSE_FLAGS,
    list_specified_flags,
    reject_flags,
)
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import OutputOptions, write_plot, write_theory
from psyke_ext.cli.parallel import configure_workers
from psyke_ext.cli.report_options import ReportOptions
from psyke_ext.cli.row_loading import is_graph_path, read_rows
from psyke_ext.cli.training_data import (
    TrainingInputs,
    describe_training_inputs,
    read_training_inputs,
    resolve_column_name,
)
from psyke_ext.errors import ParameterError
from psyke_ext.evaluation.certification.calibration import CalibrationGroups
from psyke_ext.evaluation.certification.certify import certify
from psyke_ext.io.models import to_model_input
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import NumberRange

_RULE_SEARCH_FLAGS = (
    *("max_rules", "max_features", "min_support", "default_class", "ignore"),
    *EQUATION_FLAGS,
    *RESPONSE_FLAGS,
)
_FIGURE_SIZE = (7, 4)


class _CalibrationRows(NamedTuple):
    """The calibration rows, in the model's container. `y` is None unless they are rows of DATA."""

    X: Table
    y: pd.Series | None
    groups: pd.Series | None


def run(args: Namespace) -> int:
    outputs = OutputOptions.from_namespace(args)
    _validate_flags(args)
    calibration_path = args.calibration if isinstance(args.calibration, Path) else None
    options = replace(InputOptions.from_namespace(args), holdout=_resolve_holdout(args))
    saved_theory = Theory.load(args.theory) if args.theory else None
    report = ReportOptions.from_namespace(args, options)
    inputs = read_training_inputs(args.data, options, saved_theory, saved_theory.schema if saved_theory else None)
    if saved_theory:
        report.check_compatibility(saved_theory.schema, has_model=True)
    else:
        report.check_input_compatibility(inputs)
    calibration = (
        _read_calibration(calibration_path, inputs, options) if calibration_path else _get_held_out_rows(inputs)
    )
    parameters = {"theory": saved_theory} if saved_theory else _build_search_parameters(inputs, args)
    with configure_workers(args.jobs, args.scheduler):
        theory = certify(
            inputs.oracle,
            *inputs.select_rows(inputs.train_indices),
            calibration=calibration.X,
            groups=_get_groups(inputs, calibration, args.independent_rows),
            fidelity=args.fidelity,
            confidence=args.confidence,
            tolerance=args.tolerance,
            sample_weight=inputs.select_weights(inputs.train_indices),
            random_state=args.seed,
            **parameters,
        )
    certificate = theory.certificate
    assert certificate is not None

    def render_report() -> str:
        from psyke_ext.report.page import to_html

        oracle = inputs.build_report_oracle()
        arguments = report.build_parameters(theory, oracle, inputs.select_rows(inputs.train_indices)[0], len(inputs.y))
        if calibration_path:
            arguments["data_name"] += f", and {calibration_path.name} for calibration"
        return to_html(theory, calibration.X, calibration.y, oracle, rows_are="calibration", **arguments)

    write_theory(theory, outputs, render_report)
    if args.plot:
        write_plot(args.plot, _FIGURE_SIZE, certificate.plot)
    source = f"of {calibration_path}" if calibration_path else f"held out from {args.data}"
    description = f"The calibration rows are those {source}."
    if certificate.n_rows < len(calibration.X):
        description += f" Of these {len(calibration.X):,}, {certificate.n_rows:,} are new and independent."
    print(f"{theory.method} on {describe_training_inputs(inputs, options)}.\n{description}\n\n{theory}")
    return 0 if certificate.n_answered else 1


def _resolve_holdout(args: Namespace) -> float:
    if args.calibration is not None:
        return args.calibration if isinstance(args.calibration, float) else 0
    return DEFAULT_HOLDOUT if args.holdout is None else args.holdout


def _validate_flags(args: Namespace) -> None:
    if args.theory:
        reject_flags(args, _RULE_SEARCH_FLAGS, "with --theory, which has its own rules and records what they explain")
    if args.calibration is None and (args.model or args.theory):
        raise ParameterError(
            f"--calibration is required, because {'--model' if args.model else '--theory'} may have been made from "
            "DATA: give a file of rows that neither trained the model nor chose the rules, or a fraction such as "
            "--calibration 0.25, which states that all of DATA is new and holds that part out"
        )
    if args.calibration is not None:
        reject_flags(args, ["holdout"], "with --calibration, which gives the rows to test on")
    if isinstance(args.calibration, float):
        NumberRange(0, MAX_HOLDOUT, "neither").validate("--calibration", args.calibration)
    if not isinstance(args.calibration, Path):
        reject_flags(args, ["weight"], "without a --calibration file: the guarantee needs rows that each count once")
    elif args.calibration.resolve() == args.data.resolve():
        raise ParameterError("--calibration must hold other rows than DATA, or be the fraction of DATA to hold out")


def _build_search_parameters(inputs: TrainingInputs, args: Namespace) -> dict[str, Any]:
    limits = {"max_rules": args.max_rules, "max_features": args.max_features, "min_support": args.min_support}
    parameters = {name: limit for name, limit in limits.items() if limit is not None}
    if args.default_class is not None:
        parameters["default_class"] = inputs.resolve_class(args.default_class)
    if list_specified_flags(args, EQUATION_FLAGS):
        parameters |= {"output": "linear", "link": args.link, "bounds": args.bounds}
    return {**parameters, "schema": inputs.schema}


def _get_groups(inputs: TrainingInputs, calibration: _CalibrationRows, independent_rows: bool) -> CalibrationGroups:
    if inputs.groups is None:
        return False if independent_rows else None
    return inputs.groups.iloc[inputs.train_indices], calibration.groups


def _get_held_out_rows(inputs: TrainingInputs) -> _CalibrationRows:
    if not len(inputs.test_indices):
        raise ParameterError("the held-out fraction leaves no row for calibration; raise it, or give a file")
    return _CalibrationRows(
        *inputs.select_rows(inputs.test_indices),
        None if inputs.groups is None else inputs.groups.iloc[inputs.test_indices],
    )


def _read_calibration(path: Path, inputs: TrainingInputs, options: InputOptions) -> _CalibrationRows:
    schema = inputs.schema
    model = inputs.oracle.predictor
    group_names = [resolve_column_name(schema.names, options.roles.group)] if options.roles.group else []
    if is_graph_path(path):
        reject_flags(options.roles, ["group"], "to a --calibration graph; hold out a fraction of DATA")
    user_model = model if options.model.path else None  # the default model reads only the usable columns
    extra = [_infer_group_feature(name, inputs) for name in group_names if name not in schema.usable]
    table = read_rows(path, schema, options, user_model, extra=extra, required=group_names)
    X = to_model_input(model, table.reindex(columns=list(schema.names)), is_first=False)
    return _CalibrationRows(X, None, table[group_names[0]] if group_names else None)


def _infer_group_feature(name: str, inputs: TrainingInputs) -> Feature:
    """Return the kind that the --groups column has in DATA, so that its labels compare equal in both files."""
    return Feature(name, "numeric" if pd.api.types.is_numeric_dtype(inputs.groups) else "categorical")
