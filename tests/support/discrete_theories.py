"""Random theories on discrete and one-hot columns, small enough for an exhaustive reference to enumerate every row."""

import itertools
import math
import random

import psyke_ext as px
from psyke_ext.rules.features import OneHotGroup
from tests.support.theories import add_random_m_of_n

UNBOUNDED_RANGE = (-math.inf, math.inf)
DISCRETE_VALUES = {"a": range(9), "b": range(9), "colour": ("red", "-", "missing"), "flag": (False, True)}
DISCRETE_FEATURES = [
    px.Feature("a", "integer", low=0, high=8, missing=True),
    px.Feature("b", "integer", low=0, high=8),
    px.Feature("colour", "categorical", DISCRETE_VALUES["colour"], missing=True),
    px.Feature("flag", "boolean"),
]


def make_discrete_theory(seed, classes="any"):
    rng = random.Random(seed)
    classes = rng.choice([None, ("x", "y", "z")]) if classes == "any" else classes

    def make_condition(feature):
        missing = rng.random() < 0.3
        if feature.is_number:
            return px.Interval(feature.name, *sorted(rng.sample([-math.inf, *range(8), math.inf], 2)), missing)
        return px.OneOf(feature.name, rng.sample(feature.categories, 1), rng.random() < 0.5, missing)

    def make_output():
        if classes:
            return px.Label(rng.choice(classes))
        terms = [px.Term(name, rng.choice([-3, -1, 0.5, 2]), 2) for name in rng.sample("ab", rng.randint(0, 2))]
        return px.Linear(rng.randint(0, 5), terms) if terms else px.Constant(rng.randint(0, 9))

    bodies = [
        list(map(make_condition, rng.sample(DISCRETE_FEATURES, rng.randint(1, 3)))) for _ in range(rng.randint(1, 6))
    ]
    rules = [px.Rule(body, make_output()) for body in bodies + [[]] * (rng.random() < 0.8)]
    rules = [
        add_random_m_of_n(rng, rule, list(map(make_condition, rng.choices(DISCRETE_FEATURES, k=3))))
        if rule.conditions
        else rule
        for rule in rules
    ]
    return px.Theory(rules, px.Schema(DISCRETE_FEATURES, "y", classes))


def make_discrete_row(rng, unseen=True):
    special_values = {"a": [None], "colour": [None, "other"] if unseen else [None]}
    return {name: rng.choice([*values, *special_values.get(name, [])]) for name, values in DISCRETE_VALUES.items()}


def sample_desired_outcome(theory, rng):
    if theory.schema.classes:
        return rng.choice(theory.schema.classes)
    low = rng.randint(-10, 15)
    return rng.choice([(low, low), (low, low + 1.5), (low, math.inf), (-math.inf, low)])


def add_bounds_and_deferrals(theory, seed, defer_probability=0.25):
    """Return `theory` with some rules deferring, and with most equations clipped to one or two bounds."""
    rng = random.Random(seed)
    rules = []
    for rule in theory.rules:
        low = rng.randint(-6, 6)
        bounds = rng.choice([(low, low + rng.randint(1, 9))] * 3 + [(low, math.inf), (-math.inf, low), UNBOUNDED_RANGE])
        output = rule.output if rule.output.is_fixed else rule.output.clip_to_range(*bounds)
        rules.append(px.Rule(rule.conditions, px.Defer() if rng.random() < defer_probability else output))
    return px.Theory(rules, theory.schema)


# A complete group of booleans, and a group of integers whose first category was dropped. No rule tests size_l.
SIZE_COLUMNS = ("size_s", "size_m", "size_l")
CITY_COLUMNS = ("city_b", "city_c")
ONE_HOT_GROUPS = (SIZE_COLUMNS, CITY_COLUMNS)
ONE_HOT_FEATURES = [
    px.Feature("age", "integer", low=0, high=4),
    *(px.Feature(name, "boolean") for name in SIZE_COLUMNS),
    *(px.Feature(name, "integer", low=0, high=1) for name in CITY_COLUMNS),
]


def list_one_hot_rows(ages=range(5)):
    return [
        {
            "age": age,
            **{name: name == size for name in SIZE_COLUMNS},
            **{name: int(name == city) for name in CITY_COLUMNS},
        }
        for age, size, city in itertools.product(ages, SIZE_COLUMNS, (None, *CITY_COLUMNS))
    ]


def make_one_hot_condition(rng):
    name = rng.choice(["age", "size_s", "size_m", *CITY_COLUMNS])
    if name in SIZE_COLUMNS:
        return px.OneOf(name, [rng.random() < 0.5])
    threshold = rng.randint(0, 3) if name == "age" else rng.choice([0, 0.5])
    return px.Interval(name, **{rng.choice(["low", "high"]): threshold})


def make_one_hot_theory(seed, classes="any"):
    rng = random.Random(seed)
    classes = rng.choice([None, ("x", "y", "z")]) if classes == "any" else classes

    def make_output():
        if classes:
            return px.Label(rng.choice(classes))
        inputs = rng.sample(["age", *CITY_COLUMNS], rng.randint(0, 3))
        terms = [px.Term(name, rng.choice([-3, -1, 2, 5])) for name in inputs]
        return px.Linear(rng.randint(0, 5), terms) if terms else px.Constant(rng.randint(0, 9))

    def make_conditions(count):
        return [make_one_hot_condition(rng) for _ in range(count)]

    rules = [px.Rule(make_conditions(rng.randint(1, 3)), make_output()) for _ in range(rng.randint(1, 5))]
    rules = [add_random_m_of_n(rng, rule, make_conditions(3)) for rule in rules]
    schema = px.Schema(
        ONE_HOT_FEATURES, "y", classes, one_hot_groups=[SIZE_COLUMNS, OneHotGroup(CITY_COLUMNS, complete=False)]
    )
    return px.Theory([*rules, px.Rule([], make_output())], schema)


def compute_one_hot_cost(row, other):
    changed_category_count = sum(any(row[name] != other[name] for name in group) for group in ONE_HOT_GROUPS)
    return abs(row["age"] - other["age"]) / 4 + changed_category_count
