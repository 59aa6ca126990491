"""The commands' arguments, and validation of output paths. No large library is imported, so that --help is fast.

To add a command:

1. Write a function here that adds its arguments, under `@_register_command`. Shared groups are in `flags`.
2. Write `psyke_ext/cli/<name>.py`, whose `run(args)` returns the exit status, or None for 0.

Give every file the type `Path`. It is then an input, which no output may overwrite, unless it is in `_OUTPUT_FLAGS`.
"""

import os
import stat
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TextIO, override

from psyke_ext import __version__
from psyke_ext.cli import flags
from psyke_ext.cli.flags import COUNT, FILE, REPEATABLE, SHOW_DEFAULT
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.registry import METHODS
from psyke_ext.extractors.white_boxes.registry import WHITE_BOXES
from psyke_ext.formats.registry import TEXT, find_format
from psyke_ext.generators.registry import GENERATORS

_PROLOG_ENGINES = ("tuprolog", "swi")
_OWL_ENGINES = ("pellet", "sparql")
_OUTPUT_FLAGS = ("output", "plot", "plot_box", "plot_pairs", "trajectory", "checkpoint", "save_rule", "labels")
_PLOT_FLAGS = ("plot", "plot_box", "plot_pairs")
_IMAGE_EXTENSIONS = (".png", ".svg", ".pdf")
_CSV_FLAGS = ("output", "trajectory", "labels")
_NON_CSV_EXTENSIONS = (
    *(".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".pq", ".feather", ".arff", ".gz", ".bz2", ".xz", ".zip"),
    *(".pkl", ".pickle", ".joblib", ".skops", ".onnx", ".ubj", ".cbm", *_IMAGE_EXTENSIONS),
)
_TOLERANCE_HELP = "for regression, the maximum difference between outputs that count as equal"

type AddArguments = Callable[[ArgumentParser], None]
type FileId = tuple[int, int]  # the device and the inode, which all paths of one file share


class _CommandSpec(NamedTuple):
    name: str
    summary: str
    add_arguments: AddArguments


_COMMANDS: list[_CommandSpec] = []  # in the order of --help


def _register_command(name: str, summary: str) -> Callable[[AddArguments], AddArguments]:
    def register(add_arguments: AddArguments) -> AddArguments:
        _COMMANDS.append(_CommandSpec(name, summary, add_arguments))
        return add_arguments

    return register


def _parse_fraction_or_path(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def _add_group_flags(command: ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--groups", dest="group", metavar="COL", help="rows with one value of this column count as one observation")
    add("--independent-rows", action="store_true", help="every row is an observation, even if it equals another")


class _CommandParser(ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)  # an abbreviation would break when a flag is added

    @override
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parse the arguments of one command, whose name is in the attribute `command`."""
    root = _CommandParser(prog="psyke-ext", description="Turn a trained predictor into a few rules, and run them.")
    root.add_argument("--version", action="version", version=f"psyke-ext {__version__}")
    parsers = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in _COMMANDS:
        add_arguments(parsers.add_parser(name, help=summary, description=summary))
    if argv and argv[0] in parsers.choices:  # only a command's own parser lets options come between arguments
        return parsers.choices[argv[0]].parse_intermixed_args(argv[1:], Namespace(command=argv[0]))
    return root.parse_args(argv)


@_register_command("extract", "extract a theory from a model and a table, and score it on held-out rows")
def _add_extract_arguments(command: ArgumentParser) -> None:
    flags.add_labeled_table(command)
    flags.add_model(command)
    flags.add_extraction(command)


@_register_command(
    "certify",
    "extract rules that predict only where their fidelity is guaranteed; the exit status is 1 if nothing is certified",
)
def _add_certify_arguments(command: ArgumentParser) -> None:
    flags.add_labeled_table(command)
    flags.add_model(command)
    add = command.add_argument_group("the guarantee").add_argument
    fraction: dict[str, Any] = {"type": float, "default": 0.95, "metavar": "FRACTION"}
    add("--fidelity", **fraction, help=f"the minimum agreement with the model on the covered rows ({SHOW_DEFAULT})")
    add("--confidence", **fraction, help=SHOW_DEFAULT)
    add("--tolerance", type=float, metavar="X", help=_TOLERANCE_HELP)
    add(
        "--calibration",
        type=_parse_fraction_or_path,
        metavar="FILE|FRACTION",
        help="new rows, which need no target, or a fraction of DATA to hold out, which states that DATA is new; "
        "required with --model or --theory",
    )
    _add_group_flags(command)
    add = command.add_argument
    add("--theory", **FILE, help="certify these saved rules, and search for none")
    flags.add_budget(command, holdout_purpose="calibration")
    add("--max-features", **COUNT, help="the maximum number of features in a rule (default: 3)")
    flags.add_equations(command)
    add("--default-class", metavar="CLASS", help="the only class that the last rule may give")
    flags.add_weight(command)
    flags.add_response(command)
    flags.add_plot(command, "coverage against fidelity")
    flags.add_theory_outputs(command)
    flags.add_report(command)
    command.set_defaults(holdout=None)  # which depends on --calibration


@_register_command(
    "refit", "keep a saved theory's conditions, and re-estimate its outputs and statistics from a model and a table"
)
def _add_refit_arguments(command: ArgumentParser) -> None:
    flags.add_theory(command)
    flags.add_labeled_table(command, needs_target=False)
    flags.add_theory_model(command, "the model to explain (default: train boosted trees on the --target)")
    add = command.add_argument
    flags.add_min_support(command, "warn of each rule that fires on fewer real rows")
    add("--keep-outputs", action="store_true", help="only score the rules, and keep their outputs")
    flags.add_holdout(command)
    flags.add_weight(command)
    flags.add_theory_outputs(command)


@_register_command("report", "write a self-contained HTML report on a saved theory or on a new one")
def _add_report_arguments(command: ArgumentParser) -> None:
    command.add_argument("first", **FILE, help="a saved theory, or a table to extract one from")
    flags.add_labeled_table(command, needs_target=False, nargs="?", help="after a theory, held-out rows to score it on")
    flags.add_model(command, "the model that the rules imitate")
    command.add_argument(
        "--rows-are", choices=("held-out", "training"), help="what the table after a theory is to its rules"
    )
    flags.add_extraction(command)


@_register_command("predict", "predict each row of a table with a saved theory, as CSV")
def _add_predict_arguments(command: ArgumentParser) -> None:
    flags.add_theory(command)
    flags.add_table(command)
    add = command.add_argument
    add("--engine", type=str.lower, choices=("python", *_PROLOG_ENGINES, *_OWL_ENGINES), default="python")
    add("--show-rule", action="store_true", help="add the number of the rule that fires")
    flags.add_theory_model(command, "predicts the rows that the rules defer or do not match")
    flags.add_output(command)
    flags.add_timeout(command)


@_register_command(
    "explain",
    "explain a row's prediction and find counterfactuals, from the rules or the --model; several rows give a table",
)
def _add_explain_arguments(command: ArgumentParser) -> None:
    flags.add_theory_or_rows(command, "the rows to explain")
    add = command.add_argument
    add("--row", **COUNT, help="the row of DATA, counted from 1 below the header (default: all, as a table)")
    add("--given", **REPEATABLE, metavar="NAME=VALUE", help="a feature's value; part of a row shows what is possible")
    add(
        "--want",
        metavar="OUTCOME",
        help="a class, a range (10..20, 10..) or defer; exit status 1 if one row cannot reach it "
        "(default with --model: its second choice)",
    )
    add("--fixed", **REPEATABLE, metavar="COL", help="a feature that must not change; repeatable")
    flags.add_output(command, "write the table as CSV (default: standard output)")
    flags.add_model_query(command, "query the model itself")
    add("--real-rows", **FILE, help="rows from the distribution of --model's inputs (default: DATA)")

    add = command.add_argument_group("changes and reasons, with --model").add_argument
    add("--only-up", **REPEATABLE, metavar="COL", help="a number that may only increase; repeatable")
    add("--only-down", **REPEATABLE, metavar="COL", help="a number that may only decrease; repeatable")
    add("--bounds", **REPEATABLE, metavar="COL=RANGE", help="new values: age=20..60, age=..60 or job=a,b; repeatable")
    add(
        "--margin",
        type=float,
        metavar="FRACTION",
        help="the robustness margin, as a fraction of the range (default: 0.01)",
    )
    add("--changes", **COUNT, help="the maximum number of diverse counterfactuals; 0 for none (default: 1)")
    add("--reasons", **COUNT, help="the maximum number of reason codes; 0 for none (default: 4)")

    add = command.add_argument_group("the local rule, with --model").add_argument
    add("--local-rule", action=BooleanOptionalAction, help="default: for one row, or if a flag below is given")
    add("--precision", type=float, metavar="FRACTION", help="the minimum precision of the rule (default: 0.95)")
    add("--confidence", type=float, metavar="FRACTION", help="the confidence level of that precision (default: 0.95)")
    add("--max-features", **COUNT, help="the maximum number of features in the rule (default: 4)")
    add("--tolerance", type=float, metavar="X", help=_TOLERANCE_HELP)
    add("--save-rule", **FILE, help="write one row's local rule as a theory, in the format of its extension")


@_register_command("query", "run a Prolog goal on a saved theory; the exit status is 1 if it has no solution")
def _add_query_arguments(command: ArgumentParser) -> None:
    flags.add_theory(command)
    add = command.add_argument
    add("goal", nargs="?", metavar="GOAL", help="such as 'species(5, 3, 1, 0.2, S)'; none opens a prompt")
    add("--engine", type=str.lower, choices=_PROLOG_ENGINES, default=_PROLOG_ENGINES[0])
    add("--consult", **FILE, **REPEATABLE, help="your own clauses")
    add("--limit", **COUNT, default=100, help=f"the maximum number of solutions ({SHOW_DEFAULT})")
    flags.add_predicate_name(command)
    flags.add_timeout(command)
    flags.add_model_query(command, "lets goals query the model, by NAME_model_predict", needs_theory=True)
    flags.add_table(command, "--data", help="real rows, which NAME_model_change, _rule and _reasons need")


@_register_command("export", "write a saved theory in another format; without -o, print it as Prolog")
def _add_export_arguments(command: ArgumentParser) -> None:
    flags.add_theory(command)
    command.add_argument("--disjoint", action="store_true", help="write rules that do not overlap")
    help = "write these rows in place of the theory, as Prolog facts or as individuals of an ontology"
    flags.add_table(command, "--rows", dest="data", help=help)
    flags.add_theory_outputs(command)


@_register_command(
    "check",
    "prove or refute a statement about a theory, or about the --model, for all rows; "
    "the exit status is 1 if it is not proved, but 3 if the model's verdict is unknown",
)
def _add_check_arguments(command: ArgumentParser) -> None:
    flags.add_theory_or_rows(command, "real rows, which --model needs")
    flags.add_statement(command)
    flags.add_output(command, "write the counterexample, if there is one, as CSV")
    flags.add_model_query(command, "check the model itself")
    flags.add_time_limit(command)


@_register_command(
    "diff", "list the pairs of rules in which two theories disagree; the exit status is 1 if there are any"
)
def _add_diff_arguments(command: ArgumentParser) -> None:
    flags.add_theory(command)
    command.add_argument("other", type=Path, metavar="OTHER", help="the later theory")
    flags.add_table(command, nargs="?", help="rows to count for each pair of rules")
    command.add_argument("--limit", **COUNT, default=20, help=f"the maximum number of pairs to print ({SHOW_DEFAULT})")
    flags.add_output(command, "write the whole difference as CSV")
    command.add_argument(
        "--by",
        choices=["rules", "regions"],
        help="whether -o writes pairs of rules or disjoint regions (default: regions, unless they are too many)",
    )
    flags.add_tolerance(command)


@_register_command(
    "monitor", "test whether a saved theory still holds on new rows; the exit status is 1 if there is a change"
)
def _add_monitor_arguments(command: ArgumentParser) -> None:
    flags.add_theory(command)
    flags.add_table(command)
    flags.add_theory_model(command, "the model as it is now, without which only the rows are tested")
    flags.add_weight(command)
    help = f"the family-wise significance level ({SHOW_DEFAULT})"
    command.add_argument("--significance", type=float, default=0.05, metavar="FRACTION", help=help)
    flags.add_output(command, "write all statistics as CSV")


@_register_command(
    "stability", "extract again from resamples of a table, and measure how well each rule of a theory is recovered"
)
def _add_stability_arguments(command: ArgumentParser) -> None:
    flags.add_theory(command)
    flags.add_table(command)
    flags.add_theory_model(command, "the model that the rules imitate")
    add = command.add_argument
    add("--resamples", **COUNT, default=10, help=f"each costs one extraction ({SHOW_DEFAULT})")
    add("--method", type=str.lower, choices=METHODS, help="default: the theory's own")
    add("--max-rules", **COUNT, help="default: as many as the theory has")
    flags.add_min_support(command)
    flags.add_equations(command)
    add("--set", **REPEATABLE, metavar="NAME=VALUE", help="a parameter of the method, such as depth=2")
    add("--tolerance", type=float, metavar="X", help=_TOLERANCE_HELP)
    add("--seed", **COUNT, default=0, help=SHOW_DEFAULT)
    flags.add_weight(command)
    flags.add_output(command, "write the table as CSV")


@_register_command("compare", "run all methods that apply at one rule budget, and score them on held-out rows")
def _add_compare_arguments(command: ArgumentParser) -> None:
    flags.add_labeled_table(command)
    flags.add_model(command)
    flags.add_budget(command)
    add = command.add_argument
    add("--methods", nargs="+", type=str.lower, choices=METHODS, metavar="NAME", help=f"some of {', '.join(METHODS)}")
    add("--max-seconds", type=float, default=300, metavar="SECONDS", help=f"for each method ({SHOW_DEFAULT})")
    flags.add_weight(command)
    flags.add_class_imbalance(command)
    flags.add_equations(command)
    flags.add_response(command)
    flags.add_plot(command, "fidelity against size")
    flags.add_output(command, "write the table as CSV")


@_register_command(
    "discover",
    "find the conditions under which an outcome occurs, with cross-fitted statistics; "
    "the exit status is 1 if no box is significant",
)
def _add_discover_arguments(command: ArgumentParser) -> None:
    flags.add_outcome_table(command)
    flags.add_model(command, "labels generated rows; scikit-learn's is refitted for each fold (default: a forest)")
    _add_group_flags(command)
    add = command.add_argument_group("the search").add_argument
    add(
        "--positive",
        metavar="CLASS",
        help="the class of interest (default: the second of two); for numbers, high or low",
    )
    add(
        "--cutoff", type=float, metavar="X", help="high is from here up, and low below (default: a quarter of the rows)"
    )
    add("--max-features", **COUNT, default=4, help=f"the maximum number of features in a box ({SHOW_DEFAULT})")
    add("--min-support", **COUNT, help="the minimum number of real rows in a box (default: 5%% of the rows)")
    add(
        "--generator",
        metavar="NAME",
        help="the generator of query rows, such as kde; none searches the real rows alone",
    )
    add("--samples", **COUNT, help="the rows to generate (default: 10000)")
    add("--seed", **COUNT, default=0, help=SHOW_DEFAULT)
    add = command.add_argument_group("the result").add_argument
    add("--box", type=int, metavar="K", help="the box to describe, write and draw (default: the suggested one)")
    add("--max-boxes", **COUNT, default=1, help=f"each further box is found on the remaining rows ({SHOW_DEFAULT})")
    add("--no-resamples", action="store_true", help="skip the 20 resamples that measure how often each bound is found")
    add("--trajectory", **FILE, help="write every box with its statistics as CSV")
    add("--plot", **FILE, help="draw coverage against density, as .png, .svg or .pdf")
    add("--plot-box", **FILE, help="draw the box against its features' ranges")
    add("--plot-pairs", **FILE, help="draw the real rows in each pair of the box's features")
    add("--show-rows", action="store_true", help="let -o FILE.html hold real rows' values")
    flags.add_theory_outputs(command)


@_register_command(
    "cluster", "group the rows of a table into nested boxes, and write those as rules; it needs no model"
)
def _add_cluster_arguments(command: ArgumentParser) -> None:
    flags.add_clustering_table(command)
    add = command.add_argument_group("the search").add_argument
    add("--method", type=str.lower, choices=("cream", "exact"), default="cream", help=SHOW_DEFAULT)
    add("--max-rules", **COUNT, help=f"the maximum number of boxes, and so of clusters (default: {DEFAULT_MAX_RULES})")
    add("--min-support", **COUNT, help="the minimum number of rows that a rule covers")
    add("--depth", **COUNT, help="the maximum depth of splits (default: no limit)")
    help = "the fraction of the variance that a split must remove or, with --target, the diversity that needs no split"
    add("--error-threshold", type=float, metavar="X", help=help)
    add("--gauss-components", **COUNT, help="the maximum number of mixture components in a region (default: 2)")
    add("--seed", **COUNT, default=0, help=SHOW_DEFAULT)
    add = command.add_argument_group("the result").add_argument
    add("--labels", **FILE, help="write each row's cluster as CSV, beside the ignored columns, such as an id")
    add("--show-rows", action="store_true", help="let -o FILE.html hold real rows' values")
    flags.add_theory_outputs(command)


@_register_command("study", "find the generator that suits some tables, by the PRELIM paper's experiment")
def _add_study_arguments(command: ArgumentParser) -> None:
    flags.add_labeled_table(command, nargs="+")
    add = command.add_argument
    generators = f"{', '.join(GENERATORS)} (default: all), or with arguments: 'kde(bandwidth=0.3)'"
    add("--generators", nargs="+", metavar="NAME", help=generators)
    white_boxes = f"{', '.join(WHITE_BOXES)} (default: cart), or with arguments: 'prim(alpha=0.1)'"
    add("--white-boxes", nargs="+", metavar="NAME", help=white_boxes)
    add("--black-boxes", nargs="+", choices=("rf", "bt"), help="a random forest (the default), or XGBoost")
    models = (
        "your own estimator, trained anew on each split; repeatable: .skops, a joblib or pickle file, or module:name. "
        "Loading either of the last two runs its code, so you must trust it"
    )
    add("--model", **FILE, **flags.REPEATABLE, help=models)
    add("--trust", **flags.REPEATABLE, metavar="TYPE", help="a type that a .skops file may use")
    add("--sizes", nargs="+", **COUNT, help="the training rows (default: 100 400)")
    add("--splits", dest="n_splits", **COUNT, default=5, help=SHOW_DEFAULT)
    add("--samples", dest="n_samples", **COUNT, help="the maximum number of training rows of a white box")
    add("--class-weight", choices=["balanced"])
    add("--checkpoint", **FILE, help="stores completed runs, so that a second run resumes")
    flags.add_plot(command, "the heat map")
    flags.add_output(command, "write every run as CSV")


@_register_command(
    "synthesize", "generate synthetic rows, labeled by the model, and report their distance to the real ones"
)
def _add_synthesize_arguments(command: ArgumentParser) -> None:
    flags.add_labeled_table(command)
    flags.add_model(command)
    command.add_argument("--generator", default="kde", metavar="NAME", help=SHOW_DEFAULT)
    command.add_argument("--rows", **COUNT, default=10_000, help=SHOW_DEFAULT)
    flags.add_weight(command)
    flags.add_response(command)
    flags.add_output(command)


def check_output_paths(args: Namespace) -> None:
    """Reject output paths, and a standard output, that cannot be written or would overwrite an input."""
    for plot in _collect_paths(args, _PLOT_FLAGS):
        if plot.suffix.lower() not in _IMAGE_EXTENSIONS:
            raise ParameterError(f"{plot}: a plot's extension must be one of {', '.join(_IMAGE_EXTENSIONS)}")

    for flag in _CSV_FLAGS:
        path = getattr(args, flag, None)
        if isinstance(path, Path):  # the -o of a theory is a list, which `OutputOptions` validates
            _check_csv_extension(path)

    sources = _collect_paths(args, [flag for flag in vars(args) if flag not in _OUTPUT_FLAGS])
    inputs = {_get_stream_id(sys.stdin) if str(path) == "-" else _get_file_id(path) for path in sources} - {None}
    for path in _collect_paths(args, _OUTPUT_FLAGS):
        if path.is_dir():
            raise ParameterError(f"{path}: it is a directory")
        if not path.parent.is_dir():
            raise ParameterError(f"{path}: its directory does not exist")
        if _get_file_id(path) in inputs:
            raise ParameterError(f"{path}: it is an input, and would be overwritten")
    if _get_stream_id(sys.stdout) in inputs:
        raise ParameterError("standard output goes to a file that is an input")


def _check_csv_extension(path: Path) -> None:
    """Raise ParameterError if the extension of `path` names another format, so CSV would destroy such a file."""
    if path.suffix.lower() in _NON_CSV_EXTENSIONS or find_format(path) not in (None, TEXT):
        raise ParameterError(f"{path}: the table is written as CSV, so give it the extension .csv")


def _collect_paths(args: Namespace, flags: Iterable[str]) -> list[Path]:
    values: list[object] = []
    for flag in flags:
        value = getattr(args, flag, None)
        values += value if isinstance(value, list) else [value]
    return [value for value in values if isinstance(value, Path)]


def _get_file_id(file: Path | int) -> FileId | None:
    """Return the ID of a regular file, or None for a pipe, a terminal or a nonexistent file."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _get_stream_id(stream: TextIO) -> FileId | None:
    try:
        return _get_file_id(stream.fileno())
    except AttributeError, ValueError:  # it is closed, or it has no file descriptor
        return None
