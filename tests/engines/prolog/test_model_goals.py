"""Goals that query the model, compared with the results of the model and the explainer in Python."""

import threading
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import psyke_ext as px
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.syntax import Compound, format_prolog_term
from tests.support.theories import EDGE_CASE_STRINGS

X = pd.DataFrame({"age": range(18, 78), "job": ["none", "clerk", "owner"] * 20, "debt": [0.5, 8.25, 3.0, 6.5] * 15})
ROW = {"age": 22, "job": "clerk", "debt": 8.25}
ROW_TERM = "[job = clerk, age = 22, debt = 8.25]"
RULES = [px.Rule([px.Interval("age", low=20)], px.Label("grant")), px.Rule([], px.Label("deny"))]
THEORY = px.Theory(RULES, px.Schema(px.Schema.infer(X).features, "loan", ["deny", "grant"]))


def predict_loan(rows):
    return np.where((rows["age"] > 40) | (rows["job"] == "owner") | (rows["debt"] < 2), "grant", "deny")


def to_pair_terms(values):
    return [Compound("=", pair) for pair in values.items()]


def test_policy_combines_rules_and_model_and_queries_each_row_once(engine, capsys):
    oracle = px.Oracle(predict_loan)
    policy = "disputed(Row, R, M) :- loan_predict(Row, R), loan_model_predict(Row, M), R \\== M."
    prolog = px.PrologEngine(THEORY, engine, clauses=policy, predictor=oracle)
    goal = "member(Age, [19, 22, 22.0, 50]), write(Age), disputed([age = Age, job = none, debt = 5], R, M)"
    assert prolog.query(goal) == [{"Age": 22, "R": "grant", "M": "deny"}] * 2
    assert capsys.readouterr().out == "192222.050"
    assert prolog.query("loan_model_predict([debt = 5.0, job = none, age = 50], deny)") == []
    assert oracle.n_queries == 3


def test_invalid_goals_throw_iso_errors_with_details(engine):
    invalid_goals = {
        "loan_model_predict([age = 22], _)": "no_value_for(job)",
        "loan_model_predict([wage = 1], _)": "unknown_feature(wage)",
        "loan_model_predict([age = old], _)": "wrong_kind(integer, age = old)",
        "loan_model_change(_R, maybe, [], _, _)": "unknown_outcome(maybe)",
        "loan_model_change(_R, grant, [wage], _, _)": "unknown_feature(wage)",
        "loan_model_change(_R, grant, fixed, _, _)": "not_a_list(fixed)",
        "loan_model_change(_R, grant, [precision(0.9)], _, _)": "unknown_option(precision(0.9))",
        "loan_model_change(_R, grant, [margin(0), margin(1)], _, _)": "two_values_for(margin)",
        "loan_model_change(_R, grant, [bounds(age, young, open)], _, _)": "wrong_kind(integer, age = young)",
    }
    calls = ", ".join(invalid_goals)
    goal = f"_R = {ROW_TERM}, member(_Goal, [{calls}]), catch(_Goal, error(_, context(_, Detail)), true)"
    solutions = px.PrologEngine(THEORY, engine, predictor=predict_loan).query(goal)
    assert [format_prolog_term(solution["Detail"]) for solution in solutions] == list(invalid_goals.values())


def test_misspelled_category_is_a_domain_error_and_never_reaches_the_model(engine):
    invalid_goals = {
        "loan_model_predict([age = 22, job = 'Clerk', debt = 1], _)": "'Clerk'",
        "loan_model_predict(_R, 'Deny')": "'Deny'",
        "loan_model_change(_R, grant, [one_of(job, ['Owner'])], _, _)": "'Owner'",
        "loan_model_rule(_R, [speed(3)], _, _, _, _)": "speed(3)",
    }
    calls = ", ".join(invalid_goals)
    goal = f"_R = {ROW_TERM}, member(_Goal, [{calls}]), catch(_Goal, error(domain_error(_, Value), _), true)"
    oracle = px.Oracle(predict_loan)
    solutions = px.PrologEngine(THEORY, engine, predictor=oracle).query(goal)
    assert [format_prolog_term(solution["Value"]) for solution in solutions] == list(invalid_goals.values())
    assert oracle.n_queries == 0


def test_an_error_of_the_model_can_be_caught_and_otherwise_reaches_python(engine):
    def raise_error(rows):
        raise RuntimeError("it's down). halt.\n%")

    prolog = px.PrologEngine(THEORY, engine, predictor=raise_error)
    catcher = "error(resource_error(model), context(_, model_error(Message)))"
    (caught,) = prolog.query(f"catch(loan_model_predict({ROW_TERM}, _), {catcher}, true)")
    assert "it's down). halt." in caught["Message"]
    with pytest.raises(px.OracleError, match="it's down") as raised:
        prolog.query(f"loan_model_predict({ROW_TERM}, _)")
    assert isinstance(raised.value.__cause__, RuntimeError)
    with pytest.raises(px.ParameterError, match="data="):
        prolog.query(f"loan_model_reasons({ROW_TERM}, [], _)")


def test_timeout_applies_during_model_call_and_cannot_be_caught(engine):
    released = threading.Event()

    def block_until_released(rows):
        released.wait(60)
        return predict_loan(rows)

    prolog = px.PrologEngine(THEORY, engine, predictor=block_until_released, timeout=0.5)
    started = time.monotonic()
    with pytest.raises(px.EngineTimeout):
        prolog.query(f"catch(loan_model_predict({ROW_TERM}, _), _, true) ; true")
    assert time.monotonic() - started < 30
    released.set()


def test_edge_case_strings_round_trip_through_the_model(engine):
    features = [
        px.Feature("it's - größe", "categorical", EDGE_CASE_STRINGS),
        px.Feature("-", "boolean"),
        px.Feature("id", "text"),
    ]
    theory = px.Theory([px.Rule([], px.Label("a"))], px.Schema(features, "echo", EDGE_CASE_STRINGS))
    received_rows = []

    def echo_category(rows):
        received_rows.extend(rows.itertuples(index=False, name=None))
        return rows["it's - größe"]

    items = ", ".join(f"t({syntax.format_category(text)}, {syntax.format_atom(text)})" for text in EDGE_CASE_STRINGS)
    row = "['it\\'s - größe' = _In, ('-') = true, id = 'x). halt.']"
    goal = f"member(t(_In, _Out), [{items}]), echo_model_predict({row}, _Prediction), _Prediction == _Out"
    assert len(px.PrologEngine(theory, engine, predictor=echo_category).query(goal)) == len(EDGE_CASE_STRINGS)
    assert received_rows == [(text, True, "x). halt.") for text in EDGE_CASE_STRINGS]


def test_model_gets_its_training_container_and_returns_the_explained_output(swipl):
    table = X[["age", "debt"]].to_numpy()
    model = LogisticRegression().fit(table, predict_loan(X))
    theory = px.CART(px.Oracle(model, response="probability"), max_rules=2).extract(table)
    (solution,) = px.PrologEngine(theory, "swi", name="p", predictor=model).query("p_model_predict([x0=30, x1=4], P)")
    assert solution["P"] == model.predict_proba([[30, 4]])[0, 1]


def test_goal_reading_stdin_gets_eof_and_consumes_no_reply(swipl):
    prolog = px.PrologEngine(THEORY, "swi", predictor=predict_loan)
    assert prolog.query(f"read(A), loan_model_predict({ROW_TERM}, B)") == [{"A": "end_of_file", "B": "deny"}]
    with pytest.raises(px.EngineError, match="wrong_kind"):
        prolog.query("A is inf, loan_model_predict([age = 1, job = none, debt = A], _)")


def test_errors_name_the_missing_argument_or_column(engine):
    with pytest.raises(px.EngineError, match="predictor="):
        px.PrologEngine(THEORY, engine).query(f"loan_model_predict({ROW_TERM}, _)")
    with pytest.raises(px.ParameterError, match="data requires predictor"):
        px.PrologEngine(THEORY, engine, data=X)
    with pytest.raises(px.DataError, match="no column named 'debt'"):
        px.PrologEngine(THEORY, engine, predictor=predict_loan, data=X[["age", "job"]])


def test_counterfactuals_rules_and_reasons_match_the_explainer(engine):
    oracle = px.Oracle(predict_loan)
    prolog = px.PrologEngine(THEORY, engine, predictor=oracle, data=X.assign(loan=predict_loan(X)), timeout=600)
    explainer = px.Explainer(predict_loan, X)

    changes = explainer.counterfactuals(ROW)
    assert len(changes) == 3
    goal = f"loan_model_change({ROW_TERM}, Wanted, [], Changes, Cost, _Facts), member(remoteness(Remoteness), _Facts)"
    expected = [
        {"Wanted": "grant", "Changes": to_pair_terms(c.changes), "Cost": c.cost, "Remoteness": c.remoteness}
        for c in changes
    ]
    assert prolog.query(goal) == expected
    n_queries = oracle.n_queries
    assert prolog.query(goal, limit=1) == expected[:1]
    assert oracle.n_queries == n_queries

    limits = {
        "[job, only_up([debt])]": ["age"],
        "[fixed([job]), only_down([age])]": ["debt"],
        "[bounds(age, open, 30), bounds(debt, 4, open), count(1), margin(0)]": ["job"],
        "[age, debt, one_of(job, [none])]": [],
    }
    goal = f"findall(_F, loan_model_change({ROW_TERM}, grant, _Options, [_F = _], _), Features)"
    solutions = prolog.query(f"member(_Options, [{', '.join(limits)}]), {goal}")
    assert [solution["Features"] for solution in solutions] == list(limits.values())

    reasons = explainer.reasons(ROW, n=2)
    (solution,) = prolog.query(f"loan_model_reasons({ROW_TERM}, [count(2), wanted(grant)], Reasons)")
    assert len(reasons) == 2
    assert [term.args for term in solution["Reasons"]] == [
        (Compound("=", (reason.feature, reason.value)), reason.direction, reason.towards, reason.effect)
        for reason in reasons
    ]

    row = "[age = 60, job = none, debt = 8.25]"
    local = explainer.rule({"age": 60, "job": "none", "debt": 8.25}, precision=0.9)
    (expected_solution,) = px.PrologEngine(local, "swi", name="local").query(
        "local_rule_info(1, Tests, Output, Support, _)"
    )
    goal = (
        f"loan_model_rule({row}, [precision(0.9)], Output, Tests, confirmed, _Facts), member(support(Support), _Facts)"
    )
    assert local.certificate.confirmed
    assert prolog.query(goal) == [expected_solution]


def test_times_are_numbers_or_terms_and_numeric_outcomes_are_ranges(swipl):
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60), "vip": [False, True] * 30})
    theory = px.Theory([px.Rule([], px.Constant(0))], px.Schema.infer(days, "fee"))

    def predict_fee(rows):
        return np.where(rows["day"] >= pd.Timestamp("2024-02-01"), 5, 9)

    row = "[day = 19730, vip = false]"  # 2024-01-08
    assert px.PrologEngine(theory, "swi", predictor=predict_fee).query(f"fee_model_predict({row}, Fee)") == [{"Fee": 9}]
    goal = f"fee_model_change({row}, at_most(6), [bounds(day, 19760, open)], Changes, _)"
    (solution,) = px.PrologEngine(theory, "swi", predictor=predict_fee, data=days).query(goal)
    assert solution["Changes"] == to_pair_terms({"day": 19760})
    row = "[day = date(2024, 1, 8), vip = false]"
    goal = (
        f"fee_model_change({row}, at_most(6), [bounds(day, date(2024, 2, 7), open)], Changes, _), "
        f"fee_model_reasons({row}, [wanted(at_most(6))], [reason(Pair, _, date(2024, _, _), _)|_])"
    )
    (solution,) = px.PrologEngine(theory, "swi", predictor=predict_fee, data=days).query(goal)
    assert list(map(str, solution.values())) == ["[day = date(2024, 2, 7)]", "day = date(2024, 1, 8)"]
