"""Random and fixed theories, boundary rows, and a slow reference that shares no code with the library."""

import math
import random
from decimal import MAX_EMAX, MIN_EMIN, Decimal, localcontext

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import psyke_ext as px
from psyke_ext.rules.premises import flatten_conditions

EDGE_CASE_NAMES = [
    "petal length (cm)",
    "x=True",
    "größe",
    "3",
    "Age",
    "age",
    "a.b",
    "a b",
    "_",
    "it's",
    "a\nb",
    "名前",
    "Answer",
]
EDGE_CASE_STRINGS = [
    "<=50K",
    "it's",
    "true",
    "missing",
    "[]",
    "-",
    "mod",
    "a\\b",
    "x\ny",
    "é😀",
    "",
    " ",
    "A",
    "a",
    "%",
    '"',
    "<&>",
]
EDGE_CASE_THRESHOLDS = [
    0.0,
    1.0,
    -1.5,
    2.45,
    0.1,
    0.30000000000000004,
    1e-7,
    -1e-7,
    1e22,
    123456789.125,
    2.0**53,
    5e-300,
]


def make_random_theory(seed, max_rules=6, candidate_thresholds=EDGE_CASE_THRESHOLDS):
    rng = random.Random(seed)
    features = [_make_random_feature(rng, name) for name in rng.sample(EDGE_CASE_NAMES, rng.randint(1, 4))]
    classes = rng.choice([None, None, tuple(rng.sample(EDGE_CASE_STRINGS, 3)), (False, True), (-1, 0, 7), (0.5, 1.0)])
    dtype = "object" if classes is None or isinstance(classes[0], str) else str(np.array(classes).dtype)
    schema = px.Schema(features, rng.choice([*EDGE_CASE_NAMES, "length"]), classes, dtype)
    thresholds = {feature.name: rng.sample(candidate_thresholds, 3) for feature in features}
    outputs = [_make_random_output(rng, schema) for _ in range(3)]

    def make_conditions(tested_features):
        return [_make_random_condition(rng, feature, thresholds[feature.name]) for feature in tested_features]

    rules = [
        px.Rule(make_conditions(rng.sample(features, rng.randint(1, len(features)))), rng.choice(outputs))
        for _ in range(rng.randint(1, max_rules))
    ]
    rules = [add_random_m_of_n(rng, rule, make_conditions(rng.choices(features, k=3))) for rule in rules]
    if rng.random() < 0.7:
        rules.append(px.Rule((), rng.choice(outputs), support=12, fidelity=0.75))
    return px.Theory(rules, schema)


def add_random_m_of_n(rng, rule, conditions):
    members = [
        member for member in conditions if (not member.admits_all_values if member.missing else member.admits_values)
    ]
    if not members or rng.random() < 0.8:
        return rule
    return px.Rule([*rule.conditions[1:], px.AtLeast(rng.randint(1, len(members)), members)], rule.output)


THEORY_STRATEGY = st.integers(0, 10**9).map(make_random_theory)


def _make_random_feature(rng, name):
    kind = rng.choice(["numeric", "numeric", "integer", "boolean", "categorical", "categorical"])
    categories = rng.sample(rng.choice([EDGE_CASE_STRINGS, [-1, 2, 3, 0.5]]), 3) if kind == "categorical" else ()
    return px.Feature(name, kind, tuple(categories), missing=rng.random() < 0.5)


def _make_random_condition(rng, feature, thresholds):
    missing = rng.random() < 0.3
    if not feature.is_number:
        return px.OneOf(feature.name, rng.sample(feature.categories, rng.randint(0, 2)), rng.random() < 0.4, missing)
    low, high = sorted(rng.sample([-math.inf, *thresholds, math.inf], 2))
    return px.Interval(feature.name, low, high if rng.random() < 0.9 else low, missing)


def _make_random_output(rng, schema):
    if schema.classes is not None:
        return px.Label(rng.choice(schema.classes))
    numbers = [feature.name for feature in schema.features if feature.is_number]
    if not numbers or rng.random() < 0.5:
        return px.Constant(rng.choice(EDGE_CASE_THRESHOLDS))
    return px.Linear(
        rng.choice([-2.5, 0, 7]), [px.Term(name, rng.choice([3, -0.017, 1e-7]), -1.25) for name in numbers]
    )


def list_boundary_values(theory, feature):
    """Return each threshold and its adjacent doubles, or each category and an unseen one; and the missing value."""
    if not feature.is_number:
        return [*feature.categories, None, *(["never seen"] if feature.kind == "categorical" else [])]
    conditions = flatten_conditions(premise for rule in theory.rules for premise in rule.conditions)
    intervals = [condition for condition in conditions if condition.feature == feature.name]
    bounds = {bound for interval in intervals for bound in (interval.low, interval.high) if math.isfinite(bound)}
    values = [math.nan, -0.0]
    for bound in sorted(bounds or {1.0}):
        values += [math.nextafter(bound, -math.inf), bound, math.nextafter(bound, math.inf)]
    return values


def make_boundary_rows(theory, n_rows, seed=0):
    rng = random.Random(seed)
    columns = {}
    for feature in theory.schema.features:
        values = list_boundary_values(theory, feature)
        values *= n_rows // len(values) + 1
        columns[feature.name] = pd.Series(rng.sample(values, n_rows), dtype=float if feature.is_number else object)
    return pd.DataFrame(columns)


def satisfies_condition(condition, row):
    if isinstance(condition, px.AtLeast):
        return sum(satisfies_condition(member, row) for member in condition.conditions) >= condition.count
    value = row[condition.feature]
    if pd.isna(value):
        return condition.missing
    if isinstance(condition, px.Interval):
        return condition.low < value <= condition.high
    return (value in condition.values) != condition.negated


def find_matching_rules(theory, row):
    return [
        index
        for index, rule in enumerate(theory.rules)
        if all(satisfies_condition(condition, row) for condition in rule.conditions)
    ]


def compute_reference_prediction(theory, row):
    for index in find_matching_rules(theory, row):
        output = theory.rules[index].output
        if isinstance(output, px.Defer):
            return None
        if isinstance(output, px.Product):
            return _compute_reference_product(output, row)
        if not isinstance(output, px.Linear):
            return output.value
        total = output.intercept
        for term in output.terms:
            total += term.coefficient * (term.fill if pd.isna(row[term.feature]) else row[term.feature])
        for lookup in output.lookups:
            total += _evaluate_lookup(lookup, row)
        return min(max(total, output.low), output.high)
    return None


def _evaluate_lookup(lookup, row):
    value = row[lookup.feature]
    return lookup.if_missing if pd.isna(value) else dict(lookup.entries).get(value, lookup.other)


def _compute_reference_product(product, row):
    """Evaluate the powers as they are printed, in decimal arithmetic, which does not overflow."""
    growth = Decimal(1)
    with localcontext(Emax=MAX_EMAX, Emin=MIN_EMIN):
        for factor in product.factors:
            if not pd.isna(row[factor.feature]):
                step_count = (Decimal(row[factor.feature]) - Decimal(factor.origin)) / Decimal(factor.step)
                growth *= Decimal(factor.factor) ** step_count
        growth = min(max(growth, Decimal(-300).exp()), Decimal(300).exp())
    total = math.prod([product.base, float(growth), *(_evaluate_lookup(lookup, row) for lookup in product.lookups)])
    return min(max(total, product.low), product.high)


def to_nullable_list(predictions):
    return [None if pd.isna(prediction) else prediction for prediction in predictions.tolist()]


def assert_same_predictions(theory, actual, expected):
    assert actual.dtype == expected.dtype
    if any(isinstance(rule.output, px.Linear | px.Product) for rule in theory.rules):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)
    else:
        assert to_nullable_list(actual) == to_nullable_list(expected)


def make_loan_theory():
    features = [
        px.Feature("income", "numeric", low=0, high=200, missing=True),
        px.Feature("age", "integer", low=18, high=90),
        px.Feature("job", "categorical", ("clerk", "none", "owner")),
        px.Feature("has home", "boolean"),
        px.Feature("note", "text"),
    ]
    rules = [
        px.Rule([px.OneOf("job", ["none"]), px.Interval("age", high=25)], px.Label("deny", (0.9, 0.1)), 10, 0.9),
        px.Rule([px.Interval("income", low=50.5)], px.Label("grant", (0.2, 0.8)), 40, 0.8),
        px.Rule([px.Interval("income", 20, missing=True), px.OneOf("has home", [True])], px.Label("grant"), 20, 1.0),
        px.Rule([], px.Label("deny", (0.7, 0.3)), 30, 0.7),
    ]
    return px.Theory(rules, px.Schema(features, "loan", ("deny", "grant")), "CART")


def make_visit_theory():
    features = [px.Feature("day", "date", low=19000, high=20000), px.Feature("pulse"), px.Feature("cough", "boolean")]
    signs = [px.Interval("day", low=19722), px.Interval("pulse", low=99.5, missing=True), px.OneOf("cough", [True])]
    rules = [px.Rule([px.AtLeast(2, signs)], px.Label(True)), px.Rule([], px.Label(False))]
    return px.Theory(rules, px.Schema(features, "visit", (False, True), "bool"), "TREPAN")


def make_price_theory():
    features = [px.Feature("size", low=10, high=300, missing=True), px.Feature("city", "categorical", ("Oslo", "Rome"))]
    equation = px.Linear(-3.5, [px.Term("size", 0.25, 80)])
    rules = [px.Rule([px.OneOf("city", ["Rome"], negated=True)], equation, 7, 0.5), px.Rule([], px.Constant(12.5))]
    return px.Theory(rules, px.Schema(features, "price"), "GridREx")
