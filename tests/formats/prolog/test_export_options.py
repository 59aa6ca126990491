"""The rules-only form, modules, rows as facts and times as terms."""

import datetime
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.support.certified_theories import make_credit_theory, make_probability_theory, make_random_certified_theory
from tests.support.prolog_runner import build_agreement_goals, find_failing_goals
from tests.support.theories import (
    make_boundary_rows,
    make_loan_theory,
    make_price_theory,
    make_random_theory,
    make_visit_theory,
)


def make_shift_theory():
    features = [px.Feature("day", "date", missing=True), px.Feature("start", "datetime"), px.Feature("end", "time")]
    spring = px.Interval("day", 19782, 19874)  # after 2024-02-29, up to 2024-05-31
    late = px.AtLeast(1, [px.Interval("start", 1709294400), px.Interval("end", 63000)])  # 2024-03-01 12:00, 17:30
    winter = px.Interval("day", high=19782, missing=True)
    rules = [px.Rule([spring, late], px.Constant(2)), px.Rule([winter], px.Constant(3))]
    return px.Theory([*rules, px.Rule([], px.Constant(1))], px.Schema(features, "shift"))


def make_shift_rows(n_rows):
    rng = np.random.default_rng(0)
    days = [None, "1899-12-31", "1900-03-01", "2000-02-29", "2024-02-29", "2024-03-01", "2024-05-31", "2024-06-01"]
    starts = ["1969-12-31 23:59:59", "2024-03-01 12:00:00", "2024-03-01 12:00:01"]
    ends = [datetime.time(0), datetime.time(17, 30), datetime.time(17, 30, 1)]
    columns = {"day": days, "start": starts, "end": ends}
    return pd.DataFrame({name: rng.choice(np.array(cells, dtype=object), n_rows) for name, cells in columns.items()})


def test_rules_only_form_agrees_with_predict(prolog):
    n_theories, n_rows = {"swipl": (100, 15), "gprolog": (50, 8), "tuprolog": (10, 4), "tau": (25, 4)}[prolog]
    theories = [(make_random_theory if seed % 3 else make_random_certified_theory)(seed) for seed in range(n_theories)]
    cases = [(theory, make_boundary_rows(theory, n_rows)) for theory in theories]
    cases.append((make_shift_theory(), make_shift_rows(3 * n_rows)))
    texts, goals = [], []
    for number, (theory, X) in enumerate(cases):
        texts += [theory.to_prolog(f"t{number}", library=False), px.to_facts(X, theory, f"t{number}")]
        goals += build_agreement_goals(theory, f"t{number}", X)
    assert find_failing_goals(prolog, texts, goals) == []


def test_two_rules_fit_in_25_lines():
    candidates = [make_random_theory(seed, max_rules=2) for seed in range(300)]
    wide = px.Schema([px.Feature(f"a long name {number}") for number in range(200)], "y")
    equation = px.Linear(1, [px.Term(name, 2, 0) for name in wide.names[:40]])
    candidates += [make_visit_theory(), px.Theory([px.Rule([px.Interval(wide.names[0], 0)], equation)] * 2, wide)]
    candidates += [px.Theory(theory.rules[:2], theory.schema) for theory in (make_shift_theory(), make_credit_theory())]
    line_counts = [len(theory.to_prolog(library=False).splitlines()) for theory in candidates if len(theory.rules) == 2]
    assert len(line_counts) > 100
    assert max(line_counts) <= 25


@pytest.mark.parametrize("prolog", ["tau"], indirect=True)
def test_the_library_needs_no_module_of_tau_prolog(prolog):
    row = "[income = 30, age = 22, job = none, 'has home' = false]"
    goals = [
        f"loan_why({row}, deny, 1, [one_of(job, [none]), age =< 25], [])",
        f"loan_why_not({row}, grant, 2, fails([income > 50.5]))",
        f"loan_change({row}, grant, [], [income = 51, age = 26], _)",
        "loan_possible_outputs([age >= 26, income > 60], [grant])",
        "credit_change([debt = 20, job = none], at_least(0.25), [job], [debt = D], _), D =:= 32",
    ]
    assert (
        find_failing_goals(prolog, [make_loan_theory().to_prolog(), make_probability_theory().to_prolog()], goals) == []
    )


def test_time_terms_in_a_query_give_time_terms_in_its_solution(prolog):
    row = "[day = date(2024, 3, 1), start = date(2024, 3, 1), end = time(9, 0, 0.5)]"
    goals = [
        "shift(date(2024, 3, 1), datetime(2024, 3, 1, 12, 0, 1), 0, 2), shift(19783, 1709294400, time(0, 0, 0), 1)",
        f"shift_why_not({row}, 2, 1, fails([at_least(1, [start > datetime(2024, 3, 1, 12, 0, 0), end > T])])), "
        "T == time(17, 30, 0)",
        f"shift_change({row}, 2, [start], [end = time(17, 30, 1)], _)",
        "shift_change([day = 19783, start = 0, end = 0], 2, [start], [end = 63001], _)",
        "shift_possible([day >= date(2024, 3, 1), end = time(18, 0, 0)], 1, _, [day > date(2024, 5, 31)])",
    ]
    invalid_dates = [
        "date(2023, 2, 29)",
        "date(2024, 13, 1)",
        "date(1, 3, 2024)",
        "date(24, 3, 1)",
        "'2024-03-01'",
        "20240301",
    ]
    calls = [f"shift({term}, 0, 0, _)" for term in [*invalid_dates, "2024-3-1", "time(1, 2, 3)"]]
    calls += ["shift(0, 1709294400000, 0, _)", "shift(0, 0, time(24, 0, 0), _)"]
    goals += [f"catch(({call}, fail), error(domain_error(valid(_), _), _), true)" for call in calls]
    assert find_failing_goals(prolog, [make_shift_theory().to_prolog()], goals) == []


def test_date_conversion_matches_python(swipl):
    counts = [*range(-683_000, 2_932_000, 1777), *range(19_350, 20_100)]
    dates = [datetime.date(1970, 1, 1) + datetime.timedelta(count) for count in counts]
    terms = [f"date({date.year}, {date.month}, {date.day})" for date in dates]
    goals = [
        f"visit__count(date, {term}, {count}), visit__time_term(day, {count}, T), T == {term}"
        for count, term in zip(counts, terms, strict=True)
    ]
    assert find_failing_goals("swipl", [make_visit_theory().to_prolog()], goals) == []


def find_defined_predicates(text):
    return set(re.findall(r"^([a-z]\w*)\(", text, re.MULTILINE))


def test_public_predicates_are_documented_and_user_predicates_do_not_collide(engine):
    page = (Path(__file__).parents[3] / "docs/formats/prolog.md").read_text("utf-8")
    documented = {"t", *(f"t_{suffix}" for suffix in re.findall(r"`NAME_(\w+)", page))}
    for theory in (make_loan_theory(), make_shift_theory(), make_credit_theory(), make_probability_theory()):
        assert {
            name for name in find_defined_predicates(theory.to_prolog("t")) if not name.startswith("t__")
        } <= documented
    clauses = "loan_kind(car, secured).\nloan_value(car, 2024, 9000)."
    goal = "loan_kind(L, K), loan_value(L, _, V), loan_possible_outputs([income = 60, age = 30], Os)"
    solutions = px.PrologEngine(make_loan_theory(), engine, clauses=clauses).query(goal)
    assert solutions == [{"L": "car", "K": "secured", "V": 9000, "Os": ["grant"]}]


def test_module_exports_only_the_public_predicates(swipl, tmp_path):
    (tmp_path / "credit.pl").write_text(make_credit_theory().to_prolog(module=True), "utf-8")
    (tmp_path / "error.pl").write_text(make_price_theory().to_prolog("error", library=False, module=True), "utf-8")
    (tmp_path / "odd.pl").write_text(make_visit_theory().to_prolog("odd", module=True).replace("TREPAN", "é"), "utf-8")
    (tmp_path / "main.pl").write_text(
        ":- use_module(credit).\n:- use_module('./error').\n:- use_module(odd).\n"
        "credit__member(mine, mine).\ninvalid_query :- credit_predict([dept = 1], _).\n"
        "main :- module_property(credit, exports(Es)), findall(N, member(N/_, Es), Ns), print(Ns), nl,\n"
        "    credit(70, none, bad), error(10, 'Oslo', -1), odd(date(2024, 1, 1), 100, false, true),\n"
        "    catch(invalid_query, E, true), E = error(Formal, _), print(Formal).\n"
    )
    process = subprocess.run([swipl, "-q", "-g", "main", "-t", "halt", "main.pl"], cwd=tmp_path, capture_output=True)
    assert process.stderr == b""
    exports, error = process.stdout.decode().splitlines()
    suffixes = "rule predict why why_not change possible possible_outputs rule_info feature inputs outcomes"
    expected = {"credit", *(f"credit_{suffix}" for suffix in f"{suffixes} response risk certificate".split())}
    assert set(exports.strip("[]").split(",")) == expected
    assert error == "domain_error(known(feature),dept)"


def test_facts_keep_text_and_give_rows_by_name(engine):
    X = pd.DataFrame({"job": ["Clérk", "pilot", "missing"], "age": 22, "income": [60, None, 1e-7], "has home": True})
    facts = px.to_facts(X.assign(note=["'). halt. %", "é", None]), make_loan_theory())
    prolog = px.PrologEngine(make_loan_theory(), engine, clauses=facts)
    solutions = prolog.query("loan_row(N, _Row), loan_predict(_Row, Loan), loan_data(N, _, _, Job, _, Note)")
    assert [(row["Loan"], str(row["Job"]), row["Note"]) for row in solutions] == [
        ("grant", "text('Clérk')", "'). halt. %"),
        ("grant", "pilot", "é"),
        ("deny", "text(missing)", "missing"),
    ]


def test_facts_without_a_theory_keep_identifiers_and_times():
    X = pd.DataFrame({"id": [f"R{n}" for n in range(300)], "at": pd.date_range("2024-01-01", periods=300, freq="h")})
    assert px.to_facts(X).endswith("rows_data(300, 'R299', datetime(2024, 1, 13, 11, 0, 0)).\n")


def test_facts_of_a_table_wider_than_max_arity(swipl):
    facts = px.to_facts(np.arange(2200).reshape(2, 1100))
    assert find_failing_goals("swipl", [facts], ["rows_row(2, Row), last(Row, x1099 = 2199)"]) == []
