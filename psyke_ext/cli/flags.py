"""Argument groups that several commands share. This module imports no large library, so that --help is fast."""

import math
from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, override

from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.registry import DEFAULT_METHOD, METHODS
from psyke_ext.extractors.white_boxes.registry import WHITE_BOXES
from psyke_ext.formats.registry import describe_formats
from psyke_ext.generators.registry import GENERATORS
from psyke_ext.validation import OPEN_UNIT_INTERVAL, Constraints, IntegerRange, NumberRange

REPEATABLE: dict[str, Any] = {"action": "append", "default": []}
FILE: dict[str, Any] = {"type": Path, "metavar": "FILE"}
COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
SHOW_DEFAULT = "default: %(default)s"
DEFAULT_HOLDOUT = 0.25
MAX_HOLDOUT = 0.9
# The flags of `add_model_query`, except for --model and --positive, which `check_positive_flag` validates.
MODEL_QUERY_FLAGS = (
    *("trust", "model_classes", "padding", "max_queries", "seed"),
    *("target", "task", "ignore", "categorical", "ordered", "numeric", "derive", "infer"),
    *("cutoff", "response", "model_output"),
)
CONSTRAINT_FLAGS = ("start_from", "keep", "keep_rule", "step", "never_falls", "never_rises", "order")
EQUATION_FLAGS = ("linear", "link", "bounds")
PROLOG_FLAGS = ("no_library", "module")
REPORT_FLAGS = ("show_rows", "fixed", "checks", "older")
SQL_FLAGS = ("table", "dialect", "key")
RESPONSE_FLAGS = ("cutoff", "positive", "response", "model_output")

_TABLE_FORMATS_HELP = "CSV or TSV (compressed too, or - for stdin), Excel, Parquet, ARFF, or a knowledge graph"
_MODEL_FORMATS_HELP = (
    ".skops, .onnx, .json or .ubj (XGBoost), .txt (LightGBM), .cbm (CatBoost), .joblib, .pkl or .pickle (a pickle), or "
    "module:function. Loading a pickle or a module runs its code, so you must trust it"
)
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
_CONSTRAINTS: Constraints = {
    **dict.fromkeys(["max_rules", "max_features", "max_boxes", "min_support", "depth"], IntegerRange(1)),
    **dict.fromkeys(["samples", "resamples", "rule"], IntegerRange(1)),
    **dict.fromkeys(["seed", "limit", "changes", "reasons"], IntegerRange(0)),
    "gauss_components": IntegerRange(2),
    "holdout": NumberRange(0, MAX_HOLDOUT),
    "significance": OPEN_UNIT_INTERVAL,
    "time_limit": NumberRange(0),
}


class StoreOnceAction(Action):
    """An action that rejects a second value, where argparse would silently discard the first."""

    @override
    def __call__(self, parser: ArgumentParser, args: Namespace, value: Any, flag: str | None = None) -> None:
        if getattr(args, self.dest) not in (None, value):
            parser.error(f"{flag} is given twice; a check states one thing, so run one for each")
        setattr(args, self.dest, value)


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def validate_flag_values(args: Namespace) -> None:
    for name, constraint in _CONSTRAINTS.items():
        if (value := getattr(args, name, None)) is not None:
            constraint.validate(_format_flag(name), value)


def list_specified_flags(options: object, names: Iterable[str]) -> list[str]:
    """Return the flags among `names` that are set in `options`, a `Namespace` or a `FlagGroup`, as `--flag-name`."""
    values = {name: getattr(options, name, None) for name in names}
    return [_format_flag(name) for name, value in values.items() if value is not False and value not in (None, [], ())]


def reject_flags(options: object, names: Iterable[str], reason: str) -> None:
    """Raise ParameterError, as "--flag does not apply `reason`", if any of the flags `names` is set in `options`."""
    if specified := list_specified_flags(options, names):
        raise ParameterError(f"{specified[0]} does not apply {reason}")


def add_theory(command: ArgumentParser) -> None:
    command.add_argument("theory", type=Path, metavar="THEORY", help="a theory saved as JSON, text or OWL")


def add_table(command: ArgumentParser, name: str = "data", help: str = _TABLE_FORMATS_HELP, **kwargs: Any) -> None:
    """Add the argument DATA, with argparse's `kwargs`, and the flags of its dialect."""
    command.add_argument(name, type=Path, metavar="DATA", help=help, **kwargs)
    add = command.add_argument_group("reading the table").add_argument
    add("--class", dest="of_class", metavar="NAME", help="in a knowledge graph, the class of the rows")
    add("--encoding", default="utf-8-sig", metavar="NAME", help="such as cp1252 (default: UTF-8 or marked UTF-16)")
    add("--separator", type=_parse_separator, metavar="CHAR", help="default: detected among , ; | tab and space")
    add("--no-header", action="store_true", help="the first line is a row; the columns are called x0, x1, ...")
    help = "the first line is a row; these are the columns' names"
    add("--columns", type=_parse_column_names, metavar="A,B,...", help=help)
    add("--decimal", choices=(".", ","), metavar="MARK", help="default: . or , as detected from the numbers")
    add("--percent", choices=("points", "fraction"), help="read 5%% as 5, or as 0.05")
    add("--dates", choices=("dmy", "mdy", "ymd"), help="the order in 01/02/03 (default: detected from the dates)")
    add("--sheet", metavar="NAME", help="in a workbook (default: the one with the columns)")
    add(
        "--missing",
        action="append",
        metavar="TEXT",
        help="a missing value marker; replaces the defaults, such as NA and null",
    )


def _parse_separator(text: str) -> str:
    character = _SEPARATOR_ALIASES.get(text, text)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise ArgumentTypeError(f"must be one ASCII character, 'tab' or 'space'; got {text!r}")
    return character


def _parse_column_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_labeled_table(command: ArgumentParser, needs_target: bool = True, **kwargs: Any) -> None:
    """Add a training table, its column roles, and the flags for parallelism."""
    add_table(command, **kwargs)
    add = command.add_argument
    _add_column_roles(add, needs_target)
    add("--seed", **COUNT, default=0, help=SHOW_DEFAULT)
    add("--jobs", **COUNT, help="the number of worker processes; -1 for all cores")
    add("--scheduler", metavar="ADDRESS", help="the address of a Dask scheduler, such as tcp://localhost:8786")


def add_outcome_table(command: ArgumentParser) -> None:
    """Add the table of `discover` and its column roles."""
    add_table(command)
    add = command.add_argument
    add("--target", metavar="COL", help="the column of outcomes; with --model, by default the model's predictions")
    add("--ignore", **REPEATABLE, metavar="COL", help="a column that boxes must not use; repeatable")
    _add_column_types(add)


def add_clustering_table(command: ArgumentParser) -> None:
    """Add the table of `cluster` and its column roles."""
    add_table(command)
    add = command.add_argument
    add(
        "--target", metavar="COL", help="classes or numbers that should be homogeneous within a cluster (default: none)"
    )
    add("--task", choices=("classification", "regression"), help="default: inferred from the target")
    add("--against", dest="group", metavar="COL", help="reference labels, used only to score the clusters")
    add("--ignore", **REPEATABLE, metavar="COL", help="a column that clusters must not use; repeatable")
    _add_column_types(add)
    add_weight(command)


def _add_column_roles(add: Callable[..., Any], needs_target: bool) -> None:
    add("--target", required=needs_target, metavar="COL", help="the column that the model predicts")
    add("--task", choices=("classification", "regression"), help="default: inferred from the model or the target")
    add("--ignore", **REPEATABLE, metavar="COL", help="a column that rules must not use; repeatable")
    _add_column_types(add)


def _add_column_types(add: Callable[..., Any], has_graph_flags: bool = True) -> None:
    if has_graph_flags:
        add("--derive", action=BooleanOptionalAction, help="in a graph, add features from classes, links and counts")
        add("--infer", action="store_true", help="in a graph, also read what Pellet infers")
    add("--categorical", **REPEATABLE, metavar="COL", help="a column of categories; repeatable")
    add("--ordered", **REPEATABLE, metavar="COL=A,B,C", help="a column's categories, lowest first; repeatable")
    add(
        "--numeric",
        **REPEATABLE,
        metavar="COL",
        help="a column of numbers, even if they have leading zeros; repeatable",
    )


def add_model(command: ArgumentParser, purpose: str = "the model to explain (default: train boosted trees)") -> None:
    command.add_argument("--model", **FILE, help=f"{purpose}: {_MODEL_FORMATS_HELP}")
    command.add_argument("--trust", **REPEATABLE, metavar="TYPE", help="a type that a .skops file may use")
    help = "the label of each of the model's class numbers, lowest first (default: by agreement with the target)"
    command.add_argument("--model-classes", nargs="+", metavar="LABEL", help=help)
    help = "whether the model was trained with the spaces around categories (default: the text that it recognizes)"
    command.add_argument("--padding", choices=("keep", "strip"), help=help)


def add_response(command: ArgumentParser) -> None:
    """Add the `RESPONSE_FLAGS`."""
    add = command.add_argument_group("what to explain (default: the model's prediction)").add_argument
    add("--cutoff", type=float, metavar="X", help="the decision P(positive) >= X or, for a number, number >= X")
    add("--positive", metavar="CLASS", help="the class of interest (default: the second of two)")
    add("--response", choices=("probability", "decision"), help="that class's probability or decision score")
    add("--model-output", metavar="NAME", help="one of the model's several outputs, by name or by position from 0")


def add_theory_model(command: ArgumentParser, purpose: str) -> None:
    """Add a model that is queried for a saved theory's response."""
    add_model(command, purpose)
    help = "for a theory of a probability or a score: the model's own name for its class, such as 1"
    command.add_argument("--positive", metavar="CLASS", help=help)


def add_theory_or_rows(command: ArgumentParser, rows: str) -> None:
    """Add THEORY and DATA. `row_loading.load_optional_theory` makes the first optional."""
    help = "a theory saved as JSON, text or OWL; with --model it may be left out, and DATA then comes first"
    command.add_argument("theory", type=Path, metavar="THEORY", help=help)
    add_table(command, nargs="?", help=f"{rows}: {_TABLE_FORMATS_HELP}")


def add_model_query(command: ArgumentParser, purpose: str, needs_theory: bool = False) -> None:
    """Add a model to query. A theory defines its columns and response; otherwise these flags do."""
    if needs_theory:
        add_theory_model(command, purpose)
        _add_column_types(command.add_argument, has_graph_flags=False)
    else:
        add_model(command, purpose)
        _add_column_roles(command.add_argument_group("the columns, for a --model without a theory").add_argument, False)
        add_response(command)
    command.add_argument("--max-queries", **COUNT, help="the maximum number of rows to query the model on")
    command.add_argument("--seed", **COUNT, help="for the searches that query the model (default: 0)")


def add_weight(command: ArgumentParser) -> None:
    help = "the column of sample weights, which is not a feature; an integer weight equals that many copies"
    command.add_argument("--weight", metavar="COL", help=help)


def add_class_imbalance(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--class-weight", choices=["balanced"], help="give every class the same total weight")
    add("--default-class", metavar="CLASS", help="the last rule's class, so that every other gets rules of its own")


def add_budget(command: ArgumentParser, holdout_purpose: str = "scoring") -> None:
    add = command.add_argument
    add("--max-rules", **COUNT, help=f"the maximum number of rules (default: {DEFAULT_MAX_RULES})")
    add_min_support(command)
    add("--max-queries", **COUNT, help="the query budget of extraction, in rows")
    add_holdout(command, holdout_purpose)


def add_holdout(command: ArgumentParser, purpose: str = "scoring") -> None:
    help = f"the fraction of rows held out for {purpose} (default: {DEFAULT_HOLDOUT})"
    command.add_argument("--holdout", type=float, default=DEFAULT_HOLDOUT, metavar="FRACTION", help=help)


def add_min_support(command: ArgumentParser, help: str = "the minimum number of real rows that a rule covers") -> None:
    command.add_argument("--min-support", **COUNT, help=help)


def add_equations(command: ArgumentParser) -> None:
    """Add the `EQUATION_FLAGS`."""
    add = command.add_argument_group("equations, for regression").add_argument
    add("--linear", action="store_true", help="let rules conclude equations, as --link and --bounds do too")
    add("--link", choices=("identity", "log"), help="log gives a base times factors, with a small relative error")
    add(
        "--bounds",
        type=_parse_bounds,
        metavar="LOW..HIGH",
        help="clip predictions to 0..100, 0.. or ..100, or none; write --bounds=-5..5 for a minus "
        "(default: keep the sign that the model always has)",
    )


def _parse_bounds(text: str) -> tuple[float | None, float | None]:
    if text.strip().lower() == "none":
        return None, None
    error = ArgumentTypeError(f"must be a range such as 0..100, 0.. or ..100, or none; got {text!r}")
    if "..." in text:  # 0...5 could end at 5 or at 0.5
        raise error
    try:
        low, high = (float(bound) if bound.strip() else None for bound in text.split(".."))
    except ValueError:
        raise error from None
    if not (-math.inf if low is None else low) < (math.inf if high is None else high):
        raise ArgumentTypeError(f"the lower bound must be less than the upper bound; got {text!r}")
    return low, high


def add_extraction(command: ArgumentParser) -> None:
    """Add the method, its parameters, and the output files."""
    add_budget(command)
    add = command.add_argument
    add("--group", metavar="COL", help="give fidelity and outcome rates for each value of this column")
    add("--method", type=str.lower, choices=METHODS, default=DEFAULT_METHOD, help=SHOW_DEFAULT)
    add("--set", **REPEATABLE, metavar="NAME=VALUE", help="a parameter of the method, such as depth=2")
    add("--generator", metavar="NAME", help=f"the generator of query rows: {', '.join(GENERATORS)} or none")
    add("--white-box", metavar="NAME", help=f"the white-box model that PRELIM fits: {', '.join(WHITE_BOXES)}")
    add("--unlabelled", **FILE, help="rows with no target, for PRELIM to use as its new rows")
    add_weight(command)
    add_class_imbalance(command)
    add_equations(command)
    add_response(command)
    add_theory_outputs(command)
    _add_constraints(command)
    add_report(command)


def add_report(command: ArgumentParser) -> None:
    add = command.add_argument_group("for -o FILE.html").add_argument
    add("--show-rows", action="store_true", help="disable redaction: show real rows, rare values and small rules")
    add("--fixed", **REPEATABLE, metavar="COL", help="a column that the example cases must not change; repeatable")
    add("--checks", **FILE, help="statements to check and show: on each line, the flags of one psyke-ext check")
    add("--older", **FILE, help="an earlier theory, to show what has changed (default: that of --start-from)")


def add_statement(command: ArgumentParser) -> None:
    """Add the flags of a statement, for `check` and for each line of --checks."""
    add = command.add_argument
    add("--when", **REPEATABLE, metavar="CONDITION", help="such as 'age > 30' or 'job in a, b'; repeatable")
    one_of = command.add_mutually_exclusive_group(required=True)
    add_statement_flag = partial(one_of.add_argument, action=StoreOnceAction)
    add_statement_flag(
        "--then", metavar="OUTCOME", help="the output is always this class, in a range such as 10..20, or defer"
    )
    add_statement_flag("--ignores", metavar="COL", help="this feature never changes the output")
    add_statement_flag("--never-falls", metavar="COL", help="the output never decreases as this feature increases")
    add_statement_flag("--never-rises", metavar="COL", help="the output never increases as this feature increases")
    add_statement_flag("--rule", **COUNT, help="with --model: it predicts this rule's output wherever the rule fires")
    one_of.add_argument("--all-rules", action="store_true", help="with --model: the same for every rule of the theory")
    add("--order", nargs="+", metavar="CLASS", help="the classes from the lowest up (default: sorted)")
    add("--seen-only", action="store_true", help="exclude categories and missing values not seen in training")
    add("--answered-only", action="store_true", help="exclude the rows that the rules defer or do not match")
    add_tolerance(command)


def add_time_limit(command: ArgumentParser) -> None:
    help = "for --model, after which the verdict is unknown (default: 60)"
    command.add_argument("--time-limit", type=float, metavar="SECONDS", help=help)


def _add_constraints(command: ArgumentParser) -> None:
    add = command.add_argument_group("constraints and warm start").add_argument
    add(
        "--start-from",
        **FILE,
        help="an earlier theory, whose rules are retained unless a change clearly improves fidelity",
    )
    add("--keep", **FILE, help="a theory whose rules, except for its default, are pinned at the top")
    add("--keep-rule", **COUNT, **REPEATABLE, help="pin this rule of --start-from; repeatable")
    add("--step", **REPEATABLE, metavar="COL=STEP", help="put a feature's thresholds on multiples; repeatable")
    add("--never-falls", **REPEATABLE, metavar="COL", help="the output must not decrease as COL increases; repeatable")
    add("--never-rises", **REPEATABLE, metavar="COL", help="the output must not increase as COL increases; repeatable")
    add("--order", nargs="+", metavar="CLASS", help="for these, the classes from the lowest up (default: sorted)")
    add("--no-costs", action="store_true", help="skip the searches that measure each constraint's cost")


def add_theory_outputs(command: ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--output", **FILE, **REPEATABLE, help=f"write the theory as {describe_formats()}; repeatable")
    add("--base", metavar="IRI", help="the namespace of the ontology's terms")
    add("--owl-rules", choices=("swrl", "classes"), default="swrl", help=SHOW_DEFAULT)
    add("--graph", **FILE, help="put the theory in this knowledge graph's terms; OWL is then the graph plus the rules")
    add("--mapping", **FILE, help="for --graph, the term correspondences: an alignment, JSON or CSV")
    add_predicate_name(command)
    add("--no-library", action="store_true", help="write Prolog with the rules alone, and no reasoning library")
    add("--module", action="store_true", help="write Prolog as a module that exports only the documented predicates")
    add = command.add_argument_group("for -o FILE.sql").add_argument
    add("--table", metavar="NAME", help="the table that the query reads, such as sales.people (default: rows)")
    add("--dialect", metavar="NAME", help="sqlite (the default), duckdb, postgres, or another that sqlglot writes")
    add("--key", **REPEATABLE, metavar="COL", help="a column to copy into the result, such as an id; repeatable")


def add_output(command: ArgumentParser, help: str = "default: standard output") -> None:
    command.add_argument("-o", "--output", **FILE, help=help)


def add_plot(command: ArgumentParser, content: str) -> None:
    command.add_argument("--plot", **FILE, help=f"write {content} as .png, .svg or .pdf")


def add_predicate_name(command: ArgumentParser) -> None:
    command.add_argument("--name", help="the Prolog predicate (default: named after the target)")


def add_timeout(command: ArgumentParser) -> None:
    command.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for an engine (default: 120)")


def add_tolerance(command: ArgumentParser) -> None:
    help = "the maximum difference between numeric outputs that count as equal"
    command.add_argument("--tolerance", type=float, default=0, metavar="X", help=help)
