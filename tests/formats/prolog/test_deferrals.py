"""Deferring rules, bounded equations and a theory's metadata in each Prolog."""

import re
import subprocess

import pytest

import psyke_ext as px
from psyke_ext.formats.prolog.syntax import Compound
from tests.engines.prolog.test_engines import build_self_checking_program
from tests.support.certified_theories import (
    CREDIT_PREDICTIONS,
    PROBABILITY_PREDICTIONS,
    make_credit_rows,
    make_credit_theory,
    make_probability_rows,
    make_probability_theory,
    make_random_certified_theory,
)
from tests.support.theories import (
    assert_same_predictions,
    make_boundary_rows,
    make_loan_theory,
    make_price_theory,
    to_nullable_list,
)

DEFERRAL = Compound("ask", ("model",))


def test_predict_is_missing_where_the_rules_defer(engine):
    assert (
        to_nullable_list(px.PrologEngine(make_credit_theory(), engine).predict(make_credit_rows()))
        == CREDIT_PREDICTIONS
    )
    assert (
        to_nullable_list(px.PrologEngine(make_probability_theory(), engine).predict(make_probability_rows()))
        == PROBABILITY_PREDICTIONS
    )
    for seed in range(8 if engine == "swi" else 2):
        theory = make_random_certified_theory(seed)
        X = make_boundary_rows(theory, 200 if engine == "swi" else 15)
        assert_same_predictions(theory, px.PrologEngine(theory, engine).predict(X), theory.predict(X))


def test_swi_agrees_on_random_theories_without_a_warning(swipl, tmp_path):
    (tmp_path / "all.pl").write_text(build_self_checking_program(range(60), 20, make_random_certified_theory), "utf-8")
    command = [swipl, "-q", "-g", "findall(S, mismatch(S), L), print(L)", "-t", "halt", "all.pl"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[]", "")


def test_gnu_prolog_agrees_on_random_theories_without_a_warning(gprolog, tmp_path):
    seeds = [seed for seed in range(50) if make_random_certified_theory(seed).to_prolog().isascii()]
    (tmp_path / "all.pl").write_text(build_self_checking_program(seeds, 10, make_random_certified_theory), "utf-8")
    command = [
        gprolog,
        "--consult-file",
        "all.pl",
        "--query-goal",
        "findall(S, mismatch(S), L), write(mismatch(L)), halt",
    ]
    process = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "mismatch([])" in process.stdout
    assert not re.search("warning|error", process.stdout + process.stderr)


def test_tuprolog_keeps_the_bounds_with_its_default_flags_and_no_library():
    from tuprolog.solve.prolog import prolog_solver
    from tuprolog.theory.parsing import parse_theory

    solver = prolog_solver(static_kb=parse_theory(make_probability_theory().to_prolog(reasoning=False)))
    assert solver.solve_once("credit(0, none, A), A == 0").is_yes
    assert solver.solve_once("credit(99, none, A), A == 1").is_yes
    assert solver.solve_once("credit(32, none, A), A =:= 0.25").is_yes


def test_label_never_equals_a_deferral(engine):
    schema = px.Schema([px.Feature("x")], "y", ("ask(model)", "ask the model"))
    theory = px.Theory([px.Rule([px.Interval("x", 0)], px.Label("ask(model)")), px.Rule([], px.Defer())], schema)
    prolog = px.PrologEngine(theory, engine)
    assert prolog.query("y(1, A), y(0, B), A \\= B") == [{"A": "ask(model)", "B": DEFERRAL}]
    assert prolog.predict([[1], [0]]).tolist() == ["ask(model)", None]


def test_partial_rows_show_deferrals_and_bounds(engine):
    (solution,) = px.PrologEngine(make_probability_theory(), engine).query(
        "credit_possible_outputs([], All), credit_possible([job = clerk], ask(model), Rule, Region)"
    )
    assert str(solution["All"]) == "[within(0, 1, equation(-0.25, [0.015625 * or_else(debt, 48)])), ask(model), 0.125]"
    assert (solution["Rule"], str(solution["Region"])) == (2, "[debt > 50.5]")


def test_the_response_risks_and_certificate_can_be_queried(engine):
    prolog = px.PrologEngine(make_credit_theory(), engine)
    response = {solution["K"]: solution["V"] for solution in prolog.query("credit_response(K, V)")}
    assert response == {"score": "probability", "positive": "bad", "cutoff": 0.15}
    certificate = {solution["K"]: solution["V"] for solution in prolog.query("credit_certificate(K, V)")}
    counts = {"n_rows": 1000, "n_answered": 700, "n_wrong": 14}
    assert certificate == {"fidelity": 0.95, "confidence": 0.9, "coverage": 0.7, **counts}
    first, second, _ = prolog.query("credit_risk(_, bad, Mean, Observed, Low, High)")
    assert list(first.values()) == pytest.approx([0.41, 0.4, 0.3346, 0.4692], abs=1e-4)  # Wilson's, for 80 of 200
    assert list(second.values()) == [0.16, "unknown", "unknown", "unknown"]


def test_comments_state_the_response_and_certificate():
    text = make_credit_theory().to_prolog(reasoning=False)
    assert text.startswith("% 3 rules for credit, decided by P(bad) >= 0.15, extracted by certify.")
    assert "% Certified with 90% confidence" in text
    assert (
        "% on training rows, P(bad): the model's mean 0.41, observed 0.40 (95%: 0.33 to 0.47)\ncredit_rule(1," in text
    )
    assert "P(bad) (the answer)" in make_probability_theory().to_prolog()


def test_export_omits_code_for_unused_traits():
    for theory in (make_loan_theory(), make_price_theory()):
        assert not re.search(
            r"ask\(|defer|bound(s|ed)|_risk|_response|_certificate|%%\s", theory.to_prolog().replace("%" * 100, "")
        )
