"""Theories whose equations have lookups or are products: fixed, random, and on a grid that a test can enumerate."""

import itertools
import math
import random
from dataclasses import replace

import psyke_ext as px
from tests.support.theories import make_random_theory

TARIFF_THRESHOLDS = [0.0, 1.0, -1.5, 2.45, 0.1, 40.0, -1e-7, 1e6]  # the last reaches the limit of a product's exponent

TARIFF_SCHEMA = px.Schema(
    [
        px.Feature("age", "integer", low=18, high=80, missing=True),
        px.Feature("income", low=0, high=200_000),
        px.Feature("smoker", "boolean"),
        px.Feature("region", "categorical", ["east", "north", "it's south"], missing=True),
    ],
    "premium",
)


def make_additive_tariff():
    region = px.Lookup("region", {"north": 20, "it's south": -35.5}, if_missing=5)
    senior_output = px.Linear(-100, [px.Term("age", 9, fill=70)], low=0, lookups=[region])
    default_output = px.Linear(200, [px.Term("age", 3, fill=40)], lookups=[px.Lookup("smoker", {True: 150}), region])
    return px.Theory([px.Rule([px.Interval("age", low=60)], senior_output), px.Rule([], default_output)], TARIFF_SCHEMA)


def make_multiplicative_tariff():
    region = px.Lookup("region", {"north": 1.1, "it's south": 0.85}, other=1, if_missing=1.05)
    age = px.Factor("age", 1.03, origin=40)
    income = px.Factor("income", 0.98, origin=50_000, step=10_000)
    senior_output = px.Product(300, [age], high=900, lookups=[region])
    default_output = px.Product(200, [age, income], lookups=[px.Lookup("smoker", {True: 1.3}, other=1), region])
    return px.Theory([px.Rule([px.Interval("age", low=60)], senior_output), px.Rule([], default_output)], TARIFF_SCHEMA)


def make_random_tariff(seed, kinds=(px.Linear, px.Product), max_rules=4, candidate_thresholds=TARIFF_THRESHOLDS):
    """Return a theory with `make_random_theory`'s names and conditions, and outputs of `kinds` or constants."""
    rng = random.Random(seed)
    theory = make_random_theory(seed, max_rules, candidate_thresholds)
    schema = replace(theory.schema, classes=None, label_dtype="object")
    return px.Theory(
        [px.Rule(rule.conditions, _make_random_output(rng, schema, kinds)) for rule in theory.rules], schema
    )


def _make_random_output(rng, schema, kinds):
    if rng.random() < 0.15:
        return px.Constant(rng.choice([0, 2.5, 70]))
    used_features = [feature for feature in schema.features if rng.random() < 0.8]
    numbers = [feature.name for feature in used_features if feature.is_number]
    categorical = [feature for feature in used_features if not feature.is_number]
    low, high = rng.choice([(-math.inf, math.inf), (-math.inf, math.inf), (2, math.inf), (-math.inf, 9), (1, 8)])
    if rng.choice(kinds) is px.Linear:
        terms = [px.Term(name, rng.choice([3, -0.017, 0.5]), -1.25) for name in numbers]
        lookups = [_make_random_lookup(rng, feature, [0, 0, 4, -1.5, 0.1]) for feature in categorical]
        return px.Linear(rng.choice([-2.5, 0, 7]), terms, low, high, lookups)
    factors = [
        px.Factor(name, rng.choice([1.03, 0.5, 2]), rng.choice([0, 2, -1.25]), rng.choice([1, 10, 0.5]))
        for name in numbers
    ]
    lookups = [_make_random_lookup(rng, feature, [1, 1, 1.3, 0.85, 4]) for feature in categorical]
    return px.Product(rng.choice([0.25, 5, 200]), factors, low, high, lookups)


def _make_random_lookup(rng, feature, numbers):
    entries = {category: rng.choice(numbers) for category in rng.sample(feature.categories, rng.randint(1, 2))}
    return px.Lookup(feature.name, entries, rng.choice(numbers), rng.choice([None, *numbers]))


GRID_SIZE_COLUMNS = ("size_s", "size_l")
GRID_VALUES = {"a": range(4), "b": range(3), "smoker": (False, True), "zone": ("n", "s", "e")}
GRID_FEATURES = [
    px.Feature("a", "integer", low=0, high=3),
    px.Feature("b", "integer", low=0, high=2),
    px.Feature("smoker", "boolean"),
    px.Feature("zone", "categorical", GRID_VALUES["zone"], missing=True),
    *(px.Feature(name, "boolean") for name in GRID_SIZE_COLUMNS),
]
GRID_SCHEMA = px.Schema(GRID_FEATURES, "y", one_hot_groups=[GRID_SIZE_COLUMNS])
GRID_BOUNDS = [px.Interval("a", -1, 3), px.Interval("b", -1, 2)]


def make_grid_rows(zones=GRID_VALUES["zone"], smokers=GRID_VALUES["smoker"]):
    values = {**GRID_VALUES, "zone": zones, "smoker": smokers}
    return [
        {**dict(zip(values, cells, strict=True)), **{name: name == size for name in GRID_SIZE_COLUMNS}}
        for *cells, size in itertools.product(*values.values(), GRID_SIZE_COLUMNS)
    ]


def compute_grid_cost(row, other):
    changed_category_count = sum(row[name] != other[name] for name in ("smoker", "zone", "size_s"))
    return abs(row["a"] - other["a"]) / 3 + abs(row["b"] - other["b"]) / 2 + changed_category_count


def make_grid_tariff(seed, kinds=(px.Linear, px.Product)):
    rng = random.Random(seed)
    rules = [
        px.Rule([_make_grid_condition(rng) for _ in range(rng.randint(1, 2))], _make_grid_output(rng, kinds))
        for _ in range(rng.randint(0, 2))
    ]
    return px.Theory([*rules, px.Rule([], _make_grid_output(rng, kinds))], GRID_SCHEMA)


def generate_grid_queries(seed, query_count):
    """Yield a tariff, a row, a desired range and the fixed features."""
    rng = random.Random(seed)
    theory = make_grid_tariff(seed)
    for row in rng.sample(make_grid_rows(zones=(*GRID_VALUES["zone"], None, "unseen")), query_count):
        bound = rng.uniform(-1, 16)
        desired_outcome = rng.choice([(bound, math.inf), (-math.inf, bound), (bound, bound + 1)])
        yield theory, row, desired_outcome, rng.sample(list(GRID_VALUES), rng.randint(0, 2))


def make_wide_tariff():
    """Return a tariff with too many category combinations to enumerate, and the row with its lowest output."""
    features = [px.Feature(f"c{number}", "categorical", list("abcdefghijklmnopqrst")) for number in range(5)]
    factors = {category: 1 + index / 40 for index, category in enumerate(features[0].categories)}
    product = px.Product(
        100, [px.Factor("x", 1.02)], lookups=[px.Lookup(feature.name, factors, 1) for feature in features]
    )
    schema = px.Schema([px.Feature("x", low=0, high=10), *features], "y")
    return px.Theory([px.Rule([], product)], schema), dict.fromkeys(schema.names, "a") | {"x": 0}


def _make_grid_condition(rng):
    name = rng.choice([*GRID_VALUES, "size_s"])
    if name in ("a", "b"):
        return px.Interval(name, **{rng.choice(["low", "high"]): rng.randint(0, 1)})
    return px.OneOf(name, [rng.choice(GRID_SCHEMA[name].categories)], negated=rng.random() < 0.3)


def _make_grid_output(rng, kinds):
    if rng.random() < 0.15:
        return px.Constant(rng.choice([0, 4, 9]))
    numbers = rng.sample(["a", "b"], rng.randint(0, 2))
    lookup_names = rng.sample(["smoker", "zone", *GRID_SIZE_COLUMNS], rng.randint(0, 3))
    low, high = rng.choice([(-math.inf, math.inf), (-math.inf, math.inf), (3, math.inf), (-math.inf, 9), (2, 8)])
    if rng.choice(kinds) is px.Linear:
        terms = [px.Term(name, rng.choice([-2, 0.5, 1, 3])) for name in numbers]
        return px.Linear(
            rng.randint(0, 6), terms, low, high, [_make_grid_lookup(rng, name, [0, -2, 1, 4]) for name in lookup_names]
        )
    factors = [px.Factor(name, rng.choice([0.6, 1.1, 1.7]), rng.choice([0, 1]), rng.choice([1, 2])) for name in numbers]
    lookups = [_make_grid_lookup(rng, name, [1, 0.7, 1.3, 2]) for name in lookup_names]
    return px.Product(rng.choice([2, 5]), factors, low, high, lookups)


def _make_grid_lookup(rng, name, numbers):
    entries = {
        category: rng.choice(numbers) for category in rng.sample(GRID_SCHEMA[name].categories, rng.randint(1, 2))
    }
    return px.Lookup(name, entries, rng.choice(numbers), rng.choice([None, *numbers]))
