"""Invalid input gives no solution, and throws an ISO error term."""

import time

import pytest

import psyke_ext as px
from tests.support.prolog_runner import find_failing_goals
from tests.support.theories import make_loan_theory


def make_deal_theory():
    features = [
        px.Feature("size"),
        px.Feature("grade", "categorical", ("SI2", "Very Good", "self-made", "007")),
        px.Feature("doors", "categorical", (2, 4)),
        px.Feature("new", "boolean"),
    ]
    tests = [px.Interval("size", 1), px.OneOf("grade", ["SI2"]), px.OneOf("doors", [2]), px.OneOf("new", [True])]
    rules = [px.Rule(tests, px.Label("Buy")), px.Rule([], px.Label("pass"))]
    return px.Theory(rules, px.Schema(features, "deal", ("Buy", "pass")))


VALID_VALUES = {"size": "2", "grade": "'SI2'", "doors": "2", "new": "true"}
INVALID_VALUES = {
    "size": ["'40'", '"40"', "_", "1 + 1", "nan", "[2]", "'Missing'"],
    "grade": ["si2", '"si2"', "' SI2'", "very_good", "self_made", "7", "_", "text('SI2')", "['SI2']", "'Missing'"],
    "doors": ["'2'", "f(_)"],
    "new": ["yes", "1", "'True'"],
}
UNSEEN_VALUES = {"grade": ["pilot", "text(si2)", "text(7)", "missing"], "doors": ["3", "many"]}


def generate_calls(name, changes, has_library, output="_"):
    """Yield a call of each predicate on the valid row with `changes` applied."""
    row = {**VALID_VALUES, **changes}
    arguments = ", ".join(row.values())
    yield f"{name}({arguments}, {output})"
    yield f"{name}_rule(_, {arguments}, {output})"
    if has_library:
        pairs = f"[{', '.join(f'{feature} = {value}' for feature, value in row.items())}]"
        yield f"{name}_predict({pairs}, {output})"
        if "_" not in changes.values():
            yield f"{name}_possible({pairs}, {output}, _, _)"


def build_throws_goal(call, catcher="error(_, _)"):
    return f"catch(({call}, fail), {catcher}, true)"


def test_invalid_value_throws_in_every_form_and_unseen_category_does_not(prolog):
    invalid = [{feature: value} for feature in INVALID_VALUES for value in INVALID_VALUES[feature]]
    if prolog != "tau":  # its 2.0 is 2
        invalid.append({"doors": "2.0"})
    if prolog != "tuprolog":  # its strings are atoms
        invalid.append({"grade": '"SI2"'})
    unseen = [{feature: value} for feature in UNSEEN_VALUES for value in UNSEEN_VALUES[feature]]
    goals = []
    is_slow = prolog in ("tuprolog", "tau")
    for name, has_library in [("short", False)] if is_slow else [("short", False), ("whole", True)]:
        goals += [build_throws_goal(call) for changes in invalid for call in generate_calls(name, changes, has_library)]
        goals += [build_throws_goal(call) for call in generate_calls(name, {}, has_library, output="buy")]
        goals += [call for changes in unseen for call in generate_calls(name, changes, has_library, output="pass")]
        goals += [*generate_calls(name, {}, has_library, output="'Buy'"), f"\\+ {name}(2, 'SI2', 2, true, refer(_))"]
    texts = [
        make_deal_theory().to_prolog("short", library=False),
        "" if is_slow else make_deal_theory().to_prolog("whole"),
    ]
    assert find_failing_goals(prolog, texts, goals) == []


def test_nonfinite_numbers_throw_and_an_integer_equals_its_float(swipl):
    theory = px.Theory([px.Rule([px.Interval("x", 0)], px.Constant(6))], px.Schema([px.Feature("x")], "y"))
    goals = [build_throws_goal(f"X is {value}, y(X, _)", "error(type_error(number, _), _)") for value in ("inf", "nan")]
    assert find_failing_goals("swipl", [theory.to_prolog()], [*goals, "y(1, 6.0), y_predict([x = 1], 6.0)"]) == []


ROW = "income = 30, age = 22, job = none, 'has home' = false"
ERROR_CASES = [
    (f"loan_predict([agee = 3, {ROW}], _)", "unknown_feature(agee)", "domain_error(known(feature), agee)"),
    ("loan_predict([age = 3], _)", "no_value_for(income)", "existence_error(given(feature), income)"),
    (f"loan_why([age = 3, {ROW}], _, _, _, _)", "two_values_for(age)", "domain_error(given(once), age)"),
    ("loan_possible([age = old], _, _, _)", "wrong_kind(integer, age = old)", "type_error(number, old)"),
    (f"loan_why_not([{ROW}], maybe, _, _)", "unknown_outcome(maybe)", "domain_error(known(outcome), maybe)"),
    (f"loan_change([{ROW}], grant, age, _, _)", "not_a_list(age)", "type_error(list, age)"),
    ("loan_possible_outputs([age - 3], _)", "not_a_list_of_pairs([age - 3])", "type_error(list, [age - 3])"),
]


ERROR_GOALS = [
    build_throws_goal(call, f"error({formal}, context(_, {detail}))") for call, detail, formal in ERROR_CASES
]


def test_each_prolog_throws_iso_error_terms(prolog):
    assert find_failing_goals(prolog, [make_loan_theory().to_prolog()], ERROR_GOALS) == []


def test_error_term_is_the_same_for_every_catcher(engine):
    call = "loan_predict([agee = 3], _)"
    goals = [
        *ERROR_GOALS,
        f"catch(catch({call}, unknown_feature(_), A = bare), error(_, _), A = iso)",
        f"catch((\\+ {call}), B, true)",
        f"catch(findall(_, {call}, _), C, true)",
        f"catch_formal({call}, D)",
    ]
    prolog = px.PrologEngine(make_loan_theory(), engine, clauses="catch_formal(G, E) :- catch(G, error(E, _), true).")
    (solution,) = prolog.query(", ".join(goals))
    formal = "domain_error(known(feature), agee)"
    error = f"error({formal}, context(_, unknown_feature(agee)))"
    assert list(map(str, solution.values())) == ["iso", error, error, formal]


@pytest.mark.parametrize(
    ("goal", "clauses"),
    [
        ("grow(a)", "grow(X) :- grow(f(X)), true."),
        ("sleep(3000)", ""),  # one step, in which tuProlog does not check its clock
    ],
)
def test_timeout_is_enforced_in_tuprolog(goal, clauses):
    prolog = px.PrologEngine(make_loan_theory(), clauses=clauses, timeout=1)
    start = time.monotonic()
    with pytest.raises(px.EngineTimeout):
        prolog.query(goal)
    assert time.monotonic() - start < 2
