"""Partial queries with constraints, compared with an exhaustive search of the rows that satisfy them."""

import itertools
import math
import operator
import random

import pytest

import psyke_ext as px
from psyke_ext.formats.prolog.syntax import Compound
from tests.support.discrete_theories import list_one_hot_rows, make_one_hot_theory
from tests.support.prolog_runner import find_failing_goals
from tests.support.theories import find_matching_rules, make_loan_theory

COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "=<": operator.le}
VALUES = {
    "income": [None, 0, 20, 20.25, 35, 50.5, 55, 60, 70],
    "age": [18, 24, 25, 26, 27, 40],
    "job": ["clerk", "none", "owner"],
    "has home": ["false", "true"],
}


def is_satisfied(test, row):
    """Evaluate a constraint, or a test of a region, given as a term."""
    functor, (first, *others) = test.functor, test.args
    if functor == "at_least":
        return sum(is_satisfied(member, row) for member in others[0]) >= first
    if functor == "or_missing":
        return row[first.args[0]] is None or is_satisfied(first, row)
    if row[first] is None or functor in ("is_missing", "not_missing"):
        return (row[first] is None) == (functor == "is_missing")
    if functor in COMPARISONS:
        return COMPARISONS[functor](row[first], others[0])
    return (row[first] in others[0]) == (functor == "one_of")


def sample_constraint(rng, allow_nested=True):
    income = Compound(rng.choice(list(COMPARISONS)), ("income", rng.choice([20, 50.5, 60])))
    choices = [
        income,
        Compound("or_missing", (income,)),
        Compound(rng.choice(["is_missing", "not_missing"]), ("income",)),
        Compound(rng.choice(list(COMPARISONS)), ("age", rng.choice([25, 25.5, 26]))),
        Compound(rng.choice(["one_of", "none_of"]), ("job", rng.sample(VALUES["job"], rng.randint(1, 2)))),
        Compound("one_of", ("has home", [rng.choice(VALUES["has home"])])),
    ]
    if allow_nested:
        choices.append(Compound("one_of", ("age", rng.sample(VALUES["age"], 2))))
        choices.append(Compound("at_least", (2, [sample_constraint(rng, False) for _ in range(3)])))
    return rng.choice(choices)


def query_regions(theory, engine, cases):
    """Return the (rule, region) pairs for each list of constraints."""
    clauses = "".join(f"known({constraints}).\n" for constraints in cases)
    prolog = px.PrologEngine(theory, engine, name="t", clauses=clauses)
    solutions = prolog.query("known(_K), findall([_R, _T], t_possible(_K, _, _R, _T), Regions)")
    return [solution["Regions"] for solution in solutions]


def assert_regions_partition(regions, rows, fired):
    """Assert that each row is in exactly one region, which belongs to its rule, and that no region is empty."""
    reached = set()
    for row, rule in zip(rows, fired, strict=True):
        (region_index,) = [
            index for index, (_, tests) in enumerate(regions) if all(is_satisfied(test, row) for test in tests)
        ]
        assert regions[region_index][0] == rule + 1
        reached.add(region_index)
    assert len(reached) == len(regions)


def test_regions_partition_the_rows_that_satisfy_the_constraints(engine):
    theory, rng = make_loan_theory(), random.Random(0)
    rows = [dict(zip(VALUES, values, strict=True)) for values in itertools.product(*VALUES.values())]
    fired = [find_matching_rules(theory, {**row, "has home": row["has home"] == "true"})[0] for row in rows]
    cases = [[sample_constraint(rng) for _ in range(rng.randint(1, 3))] for _ in range(200 if engine == "swi" else 2)]
    for constraints, regions in zip(cases, query_regions(theory, engine, cases), strict=True):
        matching = [index for index, row in enumerate(rows) if all(is_satisfied(test, row) for test in constraints)]
        assert_regions_partition(regions, [rows[index] for index in matching], [fired[index] for index in matching])


def test_a_constraint_on_a_one_hot_column_binds_the_others(swipl):
    for seed in range(6):
        theory = make_one_hot_theory(seed)
        names = [name for group in theory.schema.one_hot_groups for name in group.features]
        tests = [
            Compound(">", (n, 0)) if theory.schema[n].is_number else Compound("one_of", (n, ["true"])) for n in names
        ]
        for name, regions in zip(names, query_regions(theory, "swi", [[test] for test in tests]), strict=True):
            by_value = {region.rule + 1 for region in theory.possible({name: find_active_value(name)}).regions}
            assert {rule for rule, _ in regions} == by_value


def find_active_value(name):
    return next(row[name] for row in list_one_hot_rows() if row[name])


@pytest.mark.parametrize("prolog", ["swipl", "gprolog", "tau"], indirect=True)
def test_constraint_values_become_possible_and_bounds_are_exact(prolog):
    features = [px.Feature("x"), px.Feature("n", "integer"), px.Feature("job", "categorical", ("a", "b"))]
    features.append(px.Feature("unused"))
    bodies = [
        [px.Interval("x", math.nextafter(18, 0))],
        [px.Interval("n", 30, 30.5)],
        [px.OneOf("job", ["a", "b"])],
        [],
    ]
    rules = [px.Rule(body, px.Constant(number)) for number, body in enumerate(bodies, 1)]
    outputs = {
        "x >= 18": [1],
        "x < 18, n > 30, job = _": [3],
        "x =< 18, n > 30, unused < 0": [1, 3],
        "is_missing(x), n = 1, one_of(job, [b, pilot])": [3, 4],
        "x = 1, n = 1, job \\= a, one_of(job, [a, missing])": [],
        "x = 20, x < 19": [],
    }
    goals = [f"y_possible_outputs([{constraints_text}], {expected})" for constraints_text, expected in outputs.items()]
    assert find_failing_goals(prolog, [px.Theory(rules, px.Schema(features, "y")).to_prolog()], goals) == []


@pytest.mark.parametrize("prolog", ["swipl", "gprolog"], indirect=True)
def test_invalid_constraint_throws_an_error(prolog):
    invalid_constraints = [
        *("agee > 3", "agee = _", "_ = 3", "_", "age > _", "age > '3'", "age > missing", "3 < age", "age =:= 3"),
        *("job > 3", "one_of(job, clerk)", "one_of(job, ['Clerk'])", "none_of(age, [3])", "one_of(note, [a])"),
        *("age = _, age = 3", "at_least(two, [])", "at_least(1, [age - 3])", "at_least(1, [age = 3])", "age = 3|_"),
    ]
    goals = [
        f"catch((loan_possible([{constraint}], _, _, _), fail), error(_, _), true)"
        for constraint in invalid_constraints
    ]
    assert find_failing_goals(prolog, [make_loan_theory().to_prolog()], goals) == []
