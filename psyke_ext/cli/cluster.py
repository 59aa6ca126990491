"""psyke-ext cluster: cluster a table's rows, and describe the clusters as rules."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.options import ColumnRoles, InputOptions
from psyke_ext.cli.outputs import OutputOptions, write_table, write_theory
from psyke_ext.cli.report_options import ReportOptions
from psyke_ext.cli.row_loading import is_graph_path
from psyke_ext.cli.training_data import LabeledTable, compute_training_mask, infer_table_schema, read_table_with_roles
from psyke_ext.cli.value_parsing import apply_category_orders
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.extractors.hypercube.clusterings import CREAM, CubeClustering, ExACT
from psyke_ext.model_selection.default_models import infer_target_task
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory

_CLUSTERING_CLASSES = {"cream": CREAM, "exact": ExACT}
_PARAMETER_NAMES = ("depth", "error_threshold", "gauss_components", "max_rules", "min_support")  # each has a flag


def run(args: Namespace) -> None:
    if not args.target:
        reject_flags(args, ["task"], "without --target")
    elif args.group == args.target:
        raise ParameterError("--against cannot be the --target, which is scored anyway")
    outputs = OutputOptions.from_namespace(args)
    options = InputOptions.from_namespace(args)
    report = ReportOptions.from_namespace(args, options)
    data = read_table_with_roles(args.data, options, keep_blank_rows=True)
    is_used = compute_training_mask(data, args.data)  # the other rows are still assigned to a cluster
    X = data.X[is_used]
    if data.roles.group:
        X = X.drop(columns=data.roles.group)
    y = _convert_target(data.y[is_used], data.roles) if args.target else None
    weights = None if data.weights is None else data.weights[is_used]

    parameters = {name: getattr(args, name) for name in _PARAMETER_NAMES if getattr(args, name) is not None}
    clustering = _CLUSTERING_CLASSES[args.method](**parameters, schema=_build_schema(X, data), random_state=args.seed)
    theory = clustering.extract(X, y, weights)

    parts = [str(theory)]
    if y is not None and y.dtype.kind != "f":
        parts.append(
            _describe_agreement(clustering, X, y.rename(data.roles.target)) + " That column has guided the search."
        )
    if data.roles.group:
        parts.append(_describe_agreement(clustering, X, data.X.loc[is_used, data.roles.group]))
    write_theory(theory, outputs, partial(_render_report, theory, X, weights, report))
    if args.labels:
        write_table(args.labels, _build_label_table(theory, data, args.data))
    print("\n\n".join(parts))


def _convert_target(y: pd.Series, roles: ColumnRoles) -> pd.Series:
    """Convert `y` to text or to floats, since the clustering infers the task from its dtype."""
    y = y.infer_objects()
    if (roles.task or infer_target_task(y)) == "classification":
        return y.astype(str)
    if y.dtype.kind not in "biuf":
        raise DataError(f"--task regression needs numbers, and column {roles.target!r} has dtype {y.dtype}")
    return y.astype(float)


def _build_schema(X: pd.DataFrame, data: LabeledTable) -> Schema:
    """Return the schema with the default target name, since the target is the cluster and not the --target."""
    if data.schema is None:
        return apply_category_orders(infer_table_schema(X, replace(data.roles, target=None)), data.roles.ordered, X)
    origin = data.schema.origin and replace(data.schema.origin, terms=(), datatypes=(), target_property="")
    return Schema(tuple(feature for feature in data.schema.features if feature.name in X), origin=origin)


def _describe_agreement(clustering: CubeClustering, X: pd.DataFrame, groups: pd.Series) -> str:
    has_group = groups.notna()
    if not has_group.any():
        raise DataError(f"column {groups.name!r} is empty")
    rand_index = clustering.score(X[has_group], groups[has_group])
    rows = format_count(int(has_group.sum()), "training row")
    return f"Adjusted Rand index against {groups.name!r}: {rand_index:.3f}, on {rows}."


def _build_label_table(theory: Theory, data: LabeledTable, path: Path) -> pd.DataFrame:
    """Return each row's ignored columns, which may identify it, and its cluster."""
    table = data.X[[feature.name for feature in theory.schema.features if feature.ignored]].copy()
    if is_graph_path(path):
        table.insert(0, "individual", data.X.index, allow_duplicates=True)
    table[theory.schema.target] = theory.predict(data.X)
    return table


def _render_report(theory: Theory, X: pd.DataFrame, weights: pd.Series | None, report: ReportOptions) -> str:
    from psyke_ext.report.page import to_html

    return to_html(theory, X, rows_are="training", sample_weight=weights, **report.build_parameters(theory))
