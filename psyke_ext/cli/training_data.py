"""Read a table or a knowledge graph with column roles, split its rows, and load or train the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.cli.flags import RESPONSE_FLAGS, list_specified_flags, reject_flags
from psyke_ext.cli.model_classes import label_model_classes
from psyke_ext.cli.model_inputs import convert_for_model, get_model_input_names, get_text_features, translate_categories
from psyke_ext.cli.options import ColumnRoles, GraphOptions, InputOptions
from psyke_ext.cli.outputs import print_notice
from psyke_ext.cli.row_loading import check_weight_column, compute_positive_weight_mask, is_graph_path, read_rows
from psyke_ext.cli.value_parsing import apply_category_orders, check_category_orders, resolve_label
from psyke_ext.data.sampling_units import Groups, split_table
from psyke_ext.errors import DataError, warn_caller
from psyke_ext.io.dialect import TableDialect, normalize_column_name
from psyke_ext.io.models import to_model_input
from psyke_ext.io.numbers import NAMIBIA_CODE, parse_alternative_form, parse_like_pandas
from psyke_ext.io.tables import read_table
from psyke_ext.model_selection.default_models import BoostedTrees, infer_target_task, train_boosted_trees
from psyke_ext.oracle import Oracle
from psyke_ext.rules.encoding import Table, add_spelling_variants
from psyke_ext.rules.features import Feature
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value

_MAX_EXACT_INTEGER = 2**53
_MAX_TEXT_LABELS = 10
_INTEGER_PATTERN = r"0|-?[1-9]\d{0,14}"


@dataclass
class LabeledTable:
    """A table whose column names, also in `roles`, are the model's or else the file's. A graph has a `schema`."""

    X: pd.DataFrame
    y: pd.Series
    roles: ColumnRoles
    schema: Schema | None = None
    weights: pd.Series | None = None


def read_labeled_table(
    path: Path, options: InputOptions, model: Any = None, theory_schema: Schema | None = None
) -> LabeledTable:
    """Return the rows that have a target and a positive weight.

    `X` has all columns except the target and the weight. If the model names its inputs, or with a `theory_schema`, it
    has only those columns and the ones with a role.
    """
    data = read_table_with_roles(path, options, model, theory_schema)
    is_retained = compute_training_mask(data, path)
    weights = None if data.weights is None else data.weights[is_retained]
    return replace(data, X=data.X[is_retained], y=_restore_integer_labels(data.y[is_retained]), weights=weights)


def compute_training_mask(data: LabeledTable, path: Path) -> pd.Series:
    """Return the mask of the non-blank rows that have a positive weight and, with --target, a target."""
    if data.roles.group and data.roles.group not in data.X:
        raise DataError(f"{path}: there is no column named {data.roles.group!r}")
    if data.roles.target and data.y.isna().all():
        raise DataError(f"{path}: column {data.roles.target!r} is empty")
    is_used = compute_labeled_mask(data.y, data.roles.target) if data.roles.target else data.X.notna().any(axis=1)
    return is_used if data.weights is None else compute_positive_weight_mask(data.weights, is_used, path)


def read_table_with_roles(
    path: Path,
    options: InputOptions,
    model: Any = None,
    theory_schema: Schema | None = None,
    keep_blank_rows: bool = False,
) -> LabeledTable:
    """Read like `read_labeled_table`, but retain unlabeled rows. Without --target, all of `y` is missing."""
    inputs = _get_input_names(model, theory_schema)
    target = options.roles.target
    roles = options.roles.rename_columns(partial(resolve_column_name, inputs))
    if roles.group and roles.group == roles.target:
        raise DataError("--group cannot be the --target")
    if target in inputs:
        raise DataError(f"{target!r} is an input of the model, so it cannot be the --target")
    roles = replace(roles, target=target)  # it may differ from an input only in its letter case

    if theory_schema is not None:
        check_category_orders(theory_schema, roles.ordered)
    if roles.weight:
        check_weight_column(roles.weight, inputs, [roles.target, roles.group, *roles.categorical_names])

    if is_graph_path(path):
        return _read_labeled_graph(path, options.graph, roles, model)
    reject_flags(options.graph, ["derive", "infer"], "to a table, but to a knowledge graph")
    return _read_labeled_file(path, options, roles, model, theory_schema, keep_blank_rows)


def _get_input_names(model: Any, theory_schema: Schema | None) -> list[str]:
    schema_names = list(theory_schema.names if theory_schema else ())
    return get_model_input_names(model, schema_names) or schema_names


def resolve_column_name(names: Sequence[str], name: str) -> str:
    """Return the one of `names` that equals `name` up to letter case and spacing, or else `name`."""
    if name in names:
        return name
    return next((other for other in names if normalize_column_name(other) == normalize_column_name(name)), name)


def compute_labeled_mask(y: pd.Series, target: str) -> pd.Series:
    """Return the mask of the rows with a target, and print the count of the others."""
    unlabeled_count = int(y.isna().sum())
    if unlabeled_count:
        print_notice(f"Left out {format_count(unlabeled_count, 'row')} with no {target!r}.")
    return y.notna()


def _restore_integer_labels(y: pd.Series) -> pd.Series:
    """Convert to int the class labels that were floats only because of missing values."""
    y = y.infer_objects()
    if y.dtype.kind == "f" and infer_target_task(y) == "classification" and y.abs().max() < _MAX_EXACT_INTEGER:
        return y.astype(int)
    return y


def _read_labeled_graph(path: Path, options: GraphOptions, roles: ColumnRoles, model: Any) -> LabeledTable:
    from psyke_ext.knowledge_graph.tables import read_individuals
    from psyke_ext.rdf.features import is_derived_name

    if roles.categorical or roles.numeric:
        flag = "--categorical" if roles.categorical else "--numeric"
        raise DataError(f"{flag} applies to tables; in a graph, the datatypes say what is a number")
    inputs = get_model_input_names(model)
    excluded = [name for name in roles.ignore if name not in inputs]
    read = partial(read_individuals, path, options.of_class, roles.target, ignore=excluded, infer=options.infer)
    needs_derived = options.derive is None and any(map(is_derived_name, inputs))
    X, y, schema = read(derive=True if needs_derived else options.derive)
    y = _make_missing_target(X) if y is None else y
    if roles.weight and roles.weight not in X:
        raise DataError(f"{path}: there is no column named {roles.weight!r}")
    weights = X.pop(roles.weight) if roles.weight else None
    features = [
        schema[name] for name in get_model_input_names(model, schema.names) or schema.names if name != roles.weight
    ]
    features = [replace(feature, ignored=True) if feature.name in roles.ignore else feature for feature in features]
    _check_column_count(model, len(features), roles)
    schema = apply_category_orders(replace(schema, features=tuple(features)), roles.ordered, X)
    return LabeledTable(X, y, roles, schema, weights)


def _make_missing_target(X: pd.DataFrame) -> pd.Series:
    return pd.Series(None, X.index, dtype=object)


def _read_labeled_file(
    path: Path,
    options: InputOptions,
    roles: ColumnRoles,
    model: Any,
    theory_schema: Schema | None,
    keep_blank_rows: bool,
) -> LabeledTable:
    inputs = _get_input_names(model, theory_schema)
    features = _collect_declared_features(roles, model, theory_schema)
    required = [name for name in (roles.target, *inputs, *roles.names) if name]
    table = read_table(
        path,
        options.dialect,
        required,
        features.values(),
        include_other_columns=not inputs,
        keep_blank_rows=keep_blank_rows,
        keep_padding=model is not None,
    )
    raw_columns = table.attrs.pop("padded", {})
    header = table.attrs.pop("header")
    user_names = inputs if theory_schema else get_model_input_names(model, header.values())
    final_names = header | dict(zip(inputs, user_names, strict=True))
    if model is None:
        table = _convert_code_columns(table, roles, options.dialect)

    declared = [final_names[name] for name in features]
    roles = roles.rename_columns(final_names.__getitem__)
    X = table.rename(columns=final_names)
    y = X.pop(roles.target) if roles.target else _make_missing_target(X)
    weights = X.pop(roles.weight) if roles.weight else None
    if roles.target and roles.target not in declared and (model is not None or roles.task == "regression"):
        # A function declares no task, and a few values such as "36 months" are probably its class labels.
        may_be_labels = roles.task != "regression" and not hasattr(model, "fit") and y.nunique() <= _MAX_TEXT_LABELS
        parsed = parse_like_pandas(y) if may_be_labels else parse_alternative_form(y)
        y = y if parsed is None else parsed
    if model is not None:
        raw_columns = {final_names[name]: cells for name, cells in raw_columns.items()}
        X = _convert_model_inputs(model, X, roles, declared, options, raw_columns, theory_schema)
    return LabeledTable(X, y, roles, weights=weights)


def _collect_declared_features(roles: ColumnRoles, model: Any, theory_schema: Schema | None) -> dict[str, Feature]:
    """Return the features whose kind is declared by a flag, the model or a theory, and is not inferred."""
    if model is None:
        features = [Feature(name, "categorical") for name in (*roles.categorical_names, *roles.ignore)]
    else:  # the model needs its training types, whatever the kinds in the rules
        features = get_text_features(model, theory_schema.names if theory_schema else ())
    labels = tuple(getattr(model, "classes_", ()))
    if roles.target and labels and all(isinstance(label, str) for label in labels):
        features.append(Feature(roles.target, "categorical", labels))
    features += [Feature(name, "numeric") for name in (*roles.numeric, roles.weight) if name]
    if theory_schema is not None:
        features += [theory_schema[name] for name in theory_schema.usable]
    return {feature.name: feature for feature in features}


def _convert_code_columns(table: pd.DataFrame, roles: ColumnRoles, dialect: TableDialect) -> pd.DataFrame:
    """Convert categories such as 1, 2, 3 to numbers, as pandas does. Codes such as 007 and NA stay text."""
    for name in roles.categorical_names:
        if name != roles.target and table[name].dropna().astype(str).str.fullmatch(_INTEGER_PATTERN).all():
            table[name] = pd.to_numeric(table[name])
    for name in table:
        parsed = (
            parse_like_pandas(table[name]) if dialect.has_default_missing_markers and name not in roles.ignore else None
        )
        if parsed is not None and parsed.count() < table[name].count():
            warn_caller(f"column {name!r} holds two-letter codes, so NA is taken for one; --missing NA overrides this")
    return table


def _convert_model_inputs(
    model: Any,
    X: pd.DataFrame,
    roles: ColumnRoles,
    declared: Sequence[str],
    options: InputOptions,
    raw_columns: Mapping[str, pd.Series],
    theory_schema: Schema | None,
) -> pd.DataFrame:
    excluded_name = roles.group if roles.splits_by_group else None
    inputs = get_model_input_names(model, X) or [name for name in X if name != excluded_name]
    _check_column_count(model, len(inputs), roles)
    resolved_names = [*declared, *_find_literal_na_columns(X, options.dialect)]
    converted = convert_for_model(
        model, X[inputs], raw_columns, resolved_names, roles.categorical_names, options.model.padding, theory_schema
    )
    table = pd.concat([converted, X.drop(columns=inputs)], axis=1)
    table.attrs = converted.attrs
    return table


def _find_literal_na_columns(X: pd.DataFrame, dialect: TableDialect) -> list[str]:
    """Return the columns in which NA is text because --missing does not list it."""
    return [] if dialect.has_default_missing_markers else [name for name in X if X[name].isin([NAMIBIA_CODE]).any()]


def _check_column_count(model: Any, column_count: int, roles: ColumnRoles) -> None:
    if getattr(model, "n_features_in_", None) not in (None, column_count):
        suffix = " others" if roles.target else "; if one holds the true values, name it with --target"
        raise DataError(f"the model takes {model.n_features_in_} columns, but the table has {column_count}{suffix}")


@dataclass
class TrainingInputs:
    """The rows, their split and the oracle. `X` is in the container that the model takes."""

    X: Table
    y: pd.Series
    train_indices: np.ndarray
    test_indices: np.ndarray
    schema: Schema
    oracle: Oracle
    groups: pd.Series | None
    weights: np.ndarray | None

    def select_rows(self, indices: np.ndarray) -> tuple[Table, pd.Series]:
        return self.X.take(indices, axis=0), self.y.iloc[indices]

    def select_weights(self, indices: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[indices]

    def build_unlimited_oracle(self) -> Oracle:
        """Return an oracle for scoring, which does not count against --max-queries."""
        return Oracle(self.oracle.predictor, self.oracle.task, **self.oracle.response_options)

    def build_report_oracle(self) -> Oracle:
        """Return an unlimited oracle that also gives the probabilities of a model that the command trained."""
        model = self.oracle.predictor
        scorer = model.to_scoring_model() if isinstance(model, BoostedTrees) else model
        return Oracle(scorer, self.oracle.task, **self.oracle.response_options)

    def resolve_class(self, text: str) -> Value:
        """Return the class that `text` names: a value of the target or, with a numeric cutoff, true or false."""
        classes = [*self.oracle.declared_classes(), *self.y.unique().tolist()]
        is_numeric_cutoff = (
            self.oracle.cutoff is not None and (self.oracle.task or infer_target_task(self.y)) == "regression"
        )
        return resolve_label([False, True] if is_numeric_cutoff else list(dict.fromkeys(classes)), text)


def read_training_inputs(
    path: Path,
    options: InputOptions,
    theory: Theory | None = None,
    theory_schema: Schema | None = None,
    is_stratified: bool = False,
) -> TrainingInputs:
    """Read the table at `path` and the --model. Without a model, train one on the rows that are not held out.

    Duplicate rows stay on one side of the split, as do the rows with one value of --groups. The model is adapted to
    the labels and categories of a saved `theory`, and `theory_schema` replaces the inferred schema.
    """
    model = options.model.load_model()
    data = read_labeled_table(path, options, model, theory_schema)
    roles = data.roles
    table_features = [name for name in data.X if not (roles.splits_by_group and name == roles.group)]
    X = data.X[get_model_input_names(model, data.X) or list(theory_schema.names if theory_schema else table_features)]
    y = data.y
    groups = data.X[roles.group] if roles.group else None
    weights = None if data.weights is None else data.weights.to_numpy(float)

    task = roles.task
    classes = y if is_stratified and (task or infer_target_task(y)) == "classification" else None
    split_groups: Groups = None
    if roles.splits_by_group:
        split_groups = False if roles.independent_rows else groups
    ignored = [Feature(name, "text") for name in roles.ignore if name in X]
    schema = theory_schema or data.schema
    rng = np.random.default_rng(options.seed)
    train, test = split_table(X, schema or Schema(tuple(ignored)), options.holdout, rng, classes, split_groups)
    if schema is None:
        inferred = add_spelling_variants(infer_table_schema(X.iloc[train], roles), X)
        schema = apply_category_orders(inferred, roles.ordered, X)
    if model is None:
        task = task or infer_target_task(y)
        print_notice(f"No --model given, so boosted trees are trained for {task} and explained.")
        needs_scores = bool(schema.response or list_specified_flags(options.response, RESPONSE_FLAGS))
        train_weights = None if weights is None else weights[train]
        model = train_boosted_trees(
            X.iloc[train], y.iloc[train], schema, task, options.seed, train_weights, needs_scores
        )
    else:
        if theory is not None:
            model = translate_categories(model, theory.schema, X)
        model = label_model_classes(model, options, X, y, theory)
    oracle = Oracle(model, task, max_queries=options.model.max_queries, **options.response.to_oracle_arguments())
    return TrainingInputs(to_model_input(model, X), y, train, test, schema, oracle, groups, weights)


def describe_training_inputs(inputs: TrainingInputs, options: InputOptions) -> str:
    rows = format_count(len(inputs.train_indices), "row")
    weighting = f" weighted by {options.roles.weight}" if options.roles.weight else ""
    return f"{rows}{weighting}, explaining {options.model.path or 'boosted trees trained on the table'}"


def infer_table_schema(X: pd.DataFrame, roles: ColumnRoles) -> Schema:
    categorical = [name for name in roles.categorical_names if name in X]
    ignore = [name for name in roles.ignore if name in X]
    return Schema.infer(X, roles.target or Schema.target, categorical=categorical, ignore=ignore)


def read_unlabeled_rows(path: Path, inputs: TrainingInputs, options: InputOptions) -> Table:
    """Return the rows of --unlabelled in the model's container. The schema replaces the column roles."""
    table = read_rows(path, inputs.schema, replace(options, roles=ColumnRoles()), extra=inputs.schema.features)
    return to_model_input(inputs.oracle.predictor, table, is_first=False)
