"""Theories with lookups and products, and rows on which every export must agree with them."""

import pandas as pd

import psyke_ext as px
from tests.support.tariff_theories import make_additive_tariff, make_multiplicative_tariff, make_random_tariff
from tests.support.theories import EDGE_CASE_STRINGS


def build_edge_case_tariff():
    """Build a theory with edge-case strings as categories, and sums that are wrong as integers or decimals."""
    texts = [*EDGE_CASE_STRINGS, "other", "a\rb", " a ", "x: 1, y}"]
    features = [px.Feature("kind", "categorical", texts), px.Feature("by", "boolean"), px.Feature("x")]
    kinds = px.Lookup("kind", {text: index + 0.1 for index, text in enumerate(texts)}, other=0.2, if_missing=0.7)
    large = px.Lookup("by", {True: 2_000_000_000}, other=3)
    outputs = [
        px.Linear(0.1, lookups=[kinds, px.Lookup("by", {}, other=2, if_missing=1)]),
        px.Linear(2_000_000_000, lookups=[large]),
        px.Product(2_000_000_000, lookups=[large, px.Lookup("kind", {}, other=3)]),
        px.Product(7),
    ]
    rules = [px.Rule([px.Interval("x", high=index)], output) for index, output in enumerate(outputs)]
    rows = [[text, None, 0.0] for text in [*texts, "never seen", None]]
    rows += [["a", flag, x] for flag in (True, False) for x in (0.0, 1.0, 2.0, 3.0)]
    X = pd.DataFrame(rows, columns=["kind", "by", "x"], dtype=object).astype({"x": float})
    return px.Theory(rules, px.Schema(features)), X


def build_ordinal_tariff():
    """Build a theory that both compares and looks up an ordered category. An unseen one gets `other`."""
    grade = px.Feature("grade", "categorical", ["low", "mid", "high"], missing=True, ordered=True)
    grades = px.Lookup("grade", {"low": 2, "high": 3}, other=5, if_missing=7)
    rules = [px.Rule([px.OneOf("grade", ["mid", "high"])], px.Linear(1, lookups=[grades]))]
    rules.append(px.Rule([], px.Product(10, lookups=[grades])))
    return px.Theory(rules, px.Schema([grade])), pd.DataFrame({"grade": [*grade.categories, "never seen", None]})


def build_tariff_rows():
    """Build rows, of which the last two reach both limits of a product's exponent."""
    columns = {
        "age": [30, None, 61, 80, 45, 50, -1e6, 1e6],
        "income": [0, 80_000, 50_000, 1e5, 12_345.5, 2e5, 0, 0],
        "smoker": [True, False, True, False, None, True, False, True],
        "region": ["north", "east", None, "it's south", "never seen", None, "north", "east"],
    }
    return pd.DataFrame(columns)


def build_tariff_cases(n_seeds, make_rows):
    """Build (theory, rows) pairs. `make_rows` generates the rows for a random theory."""
    cases = [(make_additive_tariff(), build_tariff_rows()), (make_multiplicative_tariff(), build_tariff_rows())]
    cases += [build_edge_case_tariff(), build_ordinal_tariff()]
    return cases + [(theory, make_rows(theory, 30)) for theory in map(make_random_tariff, range(n_seeds))]
