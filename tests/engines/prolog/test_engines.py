import re
import subprocess

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.syntax import Compound, format_prolog_term
from tests.support.prolog_runner import build_prediction_goal
from tests.support.theories import (
    assert_same_predictions,
    make_boundary_rows,
    make_loan_theory,
    make_price_theory,
    make_random_theory,
)


def generate_check_goals(theory, name, n_rows):
    """Yield goals that hold if the public predicate gives Python's prediction once, or fails where there is none."""
    X = make_boundary_rows(theory, n_rows)
    for row, prediction, fired in zip(
        X.itertuples(index=False), theory.predict(X).tolist(), theory.apply(X), strict=True
    ):
        call = f"{name}({''.join(('missing' if pd.isna(v) else syntax.format_category(v)) + ', ' for v in row)}A)"
        yield build_prediction_goal(theory, call, prediction, fired)


def build_self_checking_program(seeds, n_rows, make_theory=make_random_theory):
    """Concatenate random theories; `mismatch(Seed)` holds if one of them differs from Python."""
    theories = {seed: make_theory(seed) for seed in seeds}
    texts = [theory.to_prolog(f"t{seed}") for seed, theory in theories.items()]
    tests = [
        f"mismatch({s}) :- \\+ ({goal}).\n"
        for s, theory in theories.items()
        for goal in generate_check_goals(theory, f"t{s}", n_rows)
    ]
    return "".join(texts + tests)


@pytest.mark.parametrize("seed", range(40))
def test_engines_agree_with_python_on_random_theories(engine, seed):
    theory = make_random_theory(seed)
    X = make_boundary_rows(theory, 500 if engine == "swi" else 25)
    assert_same_predictions(theory, px.PrologEngine(theory, engine).predict(X), theory.predict(X))


def test_swi_loads_the_text_without_a_warning_in_any_locale(swipl, tmp_path):
    (tmp_path / "all.pl").write_text(build_self_checking_program(range(100), 30), "utf-8")
    command = ["env", "LC_ALL=C", swipl, "-q", "-g", "findall(S, mismatch(S), L), print(L)", "-t", "halt", "all.pl"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[]", "")


def test_gnu_prolog_loads_the_text_without_a_warning(gprolog, tmp_path):
    seeds = [seed for seed in range(80) if make_random_theory(seed).to_prolog().isascii()]
    (tmp_path / "all.pl").write_text(build_self_checking_program(seeds, 10), "utf-8")
    goal = "findall(S, mismatch(S), L), write(mismatch(L)), nl, halt"
    command = [gprolog, "--consult-file", "all.pl", "--query-goal", goal]
    process = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "mismatch([])" in process.stdout
    assert not re.search("warning|error", process.stdout + process.stderr)


def test_tuprolog_agrees_with_default_flags():
    from tuprolog.solve.prolog import prolog_solver
    from tuprolog.theory.parsing import parse_theory

    for seed in range(6):
        warnings = []
        solver = prolog_solver(static_kb=parse_theory(build_self_checking_program([seed], 8)), warning=warnings.append)
        assert solver.solve_once("mismatch(_)").is_no
        assert not warnings


def test_a_bound_output_is_checked_against_the_first_match_only(engine):
    prolog = px.PrologEngine(make_loan_theory(), engine)
    assert prolog.query("?- loan(80, 22, none, true, _, Verdict).") == [{"Verdict": "deny"}]
    assert prolog.query("loan(80, 22, none, true, _, grant)") == []
    assert prolog.query("loan(missing, 40, pilot, true, _, grant)") == [{}]
    with pytest.raises(px.EngineError, match="(?i)instantiat"):
        prolog.query("loan(_, 22, clerk, true, _, Verdict)")


def test_terms_round_trip(engine):
    goal = "X = f('it\\'s \"é😀\"\\n', [1, 2.5, [], true], a = -1, _), _Hidden = 1, price(10, 'Oslo', P), var(U)"
    expected = Compound("f", ('it\'s "é😀"\n', [1, 2.5, [], "true"], Compound("=", ("a", -1)), None))
    prolog = px.PrologEngine(make_price_theory(), engine)
    assert prolog.query(goal) == [{"X": expected, "P": -1.0}]
    assert prolog.query(f"X = {format_prolog_term(expected)}") == [{"X": expected}]


def test_user_clauses_solution_limit_and_stdout(engine, capsys):
    clauses = "count(0).\ncount(N) :- count(M), N is M + 1.\nlost(N) :- A = 1, 2 > 1, N = A."
    prolog = px.PrologEngine(make_loan_theory(), engine, name="credit", clauses=clauses)
    assert prolog.query("count(N)", limit=3) == [{"N": 0}, {"N": 1}, {"N": 2}]
    assert prolog.query("lost(N), credit(60, 30, clerk, false, _, V), write(V)") == [{"N": 1, "V": "grant"}]
    assert capsys.readouterr().out == "grant"


@pytest.mark.parametrize("goal", ["repeat, fail", "repeat"])
def test_nonterminating_goal_times_out(engine, goal):
    with pytest.raises(px.EngineTimeout, match="0.5 s"):
        px.PrologEngine(make_loan_theory(), engine, timeout=0.5).query(goal)


@pytest.mark.parametrize(
    ("goal", "clauses", "message"),
    [
        ("loan(1, V)", "", "loan"),
        ("loan(", "", "(?i)syntax|unexpected|expected"),
        ("true. fail", "", "(?i)more than one goal|unexpected"),
        ("true", "broken(:- .", "(?i)syntax|operand"),
        ("halt", "", "halted"),
        ("throw(trouble)", "", "trouble"),
    ],
)
def test_errors_name_their_cause(engine, goal, clauses, message):
    with pytest.raises(px.EngineError, match=message):
        px.PrologEngine(make_loan_theory(), engine, clauses=clauses).query(goal)


def test_missing_swipl_raises_with_install_hint(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(px.EngineError, match="not installed.*tuprolog"):
        px.PrologEngine(make_loan_theory(), "swi")


@pytest.mark.parametrize("name", ["Iris", "a b", "x), halt, y(", "length"])
def test_invalid_predicate_name_is_rejected(name):
    with pytest.raises(px.ParameterError):
        make_loan_theory().to_prolog(name)


def test_table_wider_than_max_arity(swipl):
    schema = px.Schema([px.Feature(f"x{index}") for index in range(1500)])
    theory = px.Theory([px.Rule([px.Interval("x1499", 0)], px.Constant(1)), px.Rule([], px.Constant(2))], schema)
    assert px.PrologEngine(theory, "swi").predict([[1] * 1500, [0] * 1500]).tolist() == [1, 2]
