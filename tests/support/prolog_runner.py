"""Run an exported program in each Prolog as a user would: with default flags, and without `PrologEngine`."""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from psyke_ext.formats.prolog import syntax

# Prints the number of each goal that fails or throws.
_REPORT_CLAUSES = """
report :- goal(N, G), \\+ catch(G, _, fail), write(failing(N)), nl, fail.
report :- write(finished), nl.
"""


def find_failing_goals(prolog, texts, goals):
    """Load `texts`, which must raise no warning, and return the goals that do not succeed."""
    clauses = [f"goal({number}, ({goal})).\n" for number, goal in enumerate(goals)]
    if prolog == "swipl":
        clauses.insert(0, ":- style_check(-singleton).\n")
    program = "".join([*texts, *clauses, _REPORT_CLAUSES])
    if prolog != "swipl":  # the others have no such directive, and read UTF-8 by default
        program = program.replace(syntax.UTF8_DIRECTIVE, "")
    output = _run_tuprolog(program) if prolog == "tuprolog" else _run_process(prolog, program)
    assert "finished" in output, output[-2000:]
    return [goals[int(number)] for number in re.findall(r"failing\((\d+)\)", output)]


def _run_process(prolog, program):
    commands = {
        "swipl": ["swipl", "-q", "-g", "report", "-t", "halt", "all.pl"],
        "gprolog": ["gprolog", "--consult-file", "all.pl", "--query-goal", "report, halt"],
        "tau": ["node", Path(__file__).with_name("tau.js"), "all.pl", "report."],
    }
    with TemporaryDirectory() as directory:
        Path(directory, "all.pl").write_text(program, "utf-8")
        process = subprocess.run(commands[prolog], cwd=directory, input="", capture_output=True, encoding="utf-8")
    diagnostics = [line for line in process.stdout.splitlines() if re.search("warning|error", line)]
    assert [line for line in diagnostics if "for goal/2" not in line] == []
    assert process.stderr == ""
    return process.stdout


def _run_tuprolog(program):
    import psyke_ext.engines.prolog.tuprolog  # noqa: F401  (starts Java as the library does)

    # isort: split
    from tuprolog.solve.prolog import prolog_solver
    from tuprolog.theory.parsing import parse_theory

    warnings = []
    solver = prolog_solver(static_kb=parse_theory(program), warning=warnings.append)
    solution = solver.solve_once("findall(failing(N), (goal(N, G), \\+ catch(G, _, fail)), Failing)")
    assert warnings == []
    return f"{solution['Failing']} finished"


def build_prediction_goal(theory, call, prediction, fired):
    """Build a goal that holds if `call` binds A to `prediction` exactly once, or fails where no rule fires."""
    if pd.isna(prediction):
        return f"findall(A, {call}, L), L == {'[]' if fired < 0 else '[ask(model)]'}"
    if theory.schema.classes is not None:
        return f"findall(A, {call}, L), L == [{syntax.format_constant(prediction)}]"
    tolerance = syntax.format_numeric_literal(1e-9 * abs(prediction) + 1e-12)
    return f"findall(A, {call}, [B]), abs(B - ({syntax.format_numeric_literal(prediction)})) =< {tolerance}"


def build_agreement_goals(theory, name, X):
    """Build goals that hold if the program agrees with `predict` on the facts of `to_facts(X, theory, name)`."""
    columns = "".join(f"V{index}, " for index in range(len(theory.schema.names)))
    outcomes = zip(theory.predict(X).tolist(), theory.apply(X), strict=True)
    return [
        build_prediction_goal(theory, f"({name}_data({number}, {columns[:-2]}), {name}({columns}A))", prediction, fired)
        for number, (prediction, fired) in enumerate(outcomes, 1)
    ]
