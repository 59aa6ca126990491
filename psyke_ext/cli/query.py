"""psyke-ext query: run one Prolog goal on a theory, or start a REPL."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from psyke_ext.cli.flags import MODEL_QUERY_FLAGS, reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice
from psyke_ext.engines.prolog.engine import PrologEngine
from psyke_ext.errors import DataError, PsykeError
from psyke_ext.formats.prolog.syntax import format_prolog_term
from psyke_ext.rules.rendering import describe_statistics_rows
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import IntegerRange

_REPL_BANNER = """End a goal with a full stop, and leave with halt. A Row is a list of Feature = Value. Try:
  {name}_rule_info(Rule, Tests, Output, Support, Fidelity).   % counted on {kind} rows
  {name}_possible([], Output, Rule, Region).   % or with a list of values and constraints
  {name}_why(Row, Output, Rule, Tests, RuledOut).
  {name}_why_not(Row, Wanted, Rule, Reason).
  {name}_change(Row, Wanted, [], Changes, Cost)."""
_MODEL_HINT = "These are about the rules alone. To ask the model, add --model FILE --data DATA."
_MODEL_GOALS_HELP = """To ask the model, give a Row with every column. All but the first need --data:
  {name}_model_predict(Row, Output).
  {name}_model_change(Row, Wanted, [], Changes, Cost).
  {name}_model_rule(Row, [], Output, Tests, Status, Facts).
  {name}_model_reasons(Row, [], Reasons)."""


def run(args: Namespace) -> int:
    IntegerRange(1).validate("--limit", args.limit)
    theory = Theory.load(args.theory)
    clauses = "\n".join(_read_clauses(path) for path in args.consult)
    model_parameters = _build_model_parameters(theory, args)
    engine = PrologEngine(
        theory, args.engine, name=args.name, clauses=clauses, timeout=args.timeout, **model_parameters
    )
    if args.goal is None:
        _run_repl(engine, args.limit, has_model=bool(model_parameters))
        return 0
    return 0 if _run_goal(engine, args.goal, args.limit) else 1


def _build_model_parameters(theory: Theory, args: Namespace) -> dict[str, Any]:
    """Return the engine's keyword arguments for --model and --data."""
    if not args.model:
        reject_flags(args, ["data", "positive", *MODEL_QUERY_FLAGS], "without --model")
        return {}
    from psyke_ext.cli.model_context import ModelContext, build_query_oracle  # imports scikit-learn

    options = InputOptions.from_namespace(args)
    if not args.data:
        reject_flags(args, ["seed", "categorical", "ordered", "numeric"], "without --data")
        return {"predictor": build_query_oracle(theory, options.model.load_model(), options)}
    context = ModelContext(theory, args.data, options)
    return {"predictor": context.oracle, "data": context.real_rows, "random_state": options.seed}


def _run_repl(engine: PrologEngine, limit: int, has_model: bool) -> None:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (gives input() editing and history)
        print_notice(_REPL_BANNER.format(name=engine.name, kind=describe_statistics_rows(engine.theory.certificate)))
        print_notice(_MODEL_GOALS_HELP.format(name=engine.name) if has_model else _MODEL_HINT)
    for goal in _read_goals():
        try:
            _run_goal(engine, goal, limit)
        except PsykeError as error:
            print_notice(f"error: {error}")


def _read_goals() -> Iterator[str]:
    """Yield the goals on standard input. Each ends with a period at the end of a line."""
    goal = ""
    while True:
        prompt = "|  " if goal else "?- "
        try:
            line = input(prompt if sys.stdin.isatty() else "")
        except EOFError:
            break
        except KeyboardInterrupt:  # as in a shell, it discards the current input
            print_notice("")
            goal = ""
            continue
        if line.lstrip().startswith("%"):
            continue
        goal = f"{goal}\n{line}".strip()
        if goal == "halt.":
            return
        if goal.endswith("."):
            yield goal
            goal = ""
    if goal:
        yield goal


def _run_goal(engine: PrologEngine, goal: str, limit: int) -> bool:
    """Print a goal's solutions, and return whether it has any."""
    solutions = engine.query(goal, limit)
    for solution in solutions:
        bindings = [f"{name} = {format_prolog_term(value)}" for name, value in solution.items()]
        print(", ".join(bindings) or "true")
    if not solutions:
        print("false")
    if limit > 1 and len(solutions) == limit:
        print_notice(f"Stopped at {limit} solutions; --limit allows more.")
    return bool(solutions)


def _read_clauses(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise DataError(f"{path}: cannot be read as UTF-8: {error}") from error
