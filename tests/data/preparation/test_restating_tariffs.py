"""Restating lookups and products on prepared columns in the original features."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer

import psyke_ext as px


def make_clients(seed, towns=("north", "south", "east", None)):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, 200),
            "debt": np.where(rng.random(200) < 0.15, np.nan, rng.normal(0, 3, 200)),
            "income": rng.lognormal(10, 0.5, 200),
            "town": rng.choice(towns, 200),
            "owner": rng.random(200) < 0.5,
        }
    )


def prepare_columns(X):
    return pd.DataFrame(
        {
            "youth": (50 - X["age"]) / 12,
            "debt": X["debt"].fillna(2) / 3,
            "band": np.where(X["income"] > 25_000, "high", "low"),
            "rich": (X["income"] > 40_000) * 1.0,
            "log income": np.log(X["income"]),
            "area": X["town"].replace({"north": "cold", "east": "cold"}),
            "is east": (X["town"] == "east") * 1.0,
            "tenant": ~X["owner"].astype(bool),
        }
    )


TRANSFORMER = FunctionTransformer(prepare_columns)
LOOKUPS = [px.Lookup("area", {"cold": 1.5}, other=0.7, if_missing=3), px.Lookup("tenant", {True: 1.2}, other=1)]
BAND = px.Lookup("band", {"high": 2}, other=1)
FACTORS = [px.Factor("youth", 1.3, 0.5, 2), px.Factor("debt", 0.9, origin=-1), px.Factor("is east", 1.1)]


def build_prepared_theory(output):
    return px.Theory([px.Rule([], output)], px.Schema.infer(prepare_columns(make_clients(0))))


@pytest.mark.parametrize(
    ("output", "n_rules"),
    [
        (px.Linear(5, [px.Term("youth", 2), px.Term("is east", 4)], low=6, lookups=LOOKUPS), 1),
        (px.Linear(5, [px.Term("debt", 2)], lookups=[BAND, *LOOKUPS]), 2),
        (px.Linear(5, lookups=[BAND]), 2),
        (px.Product(100, FACTORS, high=200, lookups=LOOKUPS), 1),
        (px.Product(100, [*FACTORS, px.Factor("rich", 3)], low=90, lookups=[BAND]), 3),
        (px.Product(100, high=150, lookups=[BAND]), 2),
    ],
)
def test_restated_equation_predicts_the_same_on_new_rows(output, n_rules):
    theory = build_prepared_theory(output)
    restated = px.restate(theory, TRANSFORMER, make_clients(0))
    new_rows = make_clients(1, ("north", "south", "east", "abroad", None))
    np.testing.assert_allclose(restated.predict(new_rows), theory.predict(prepare_columns(new_rows)), rtol=1e-12)
    assert len(restated.rules) == n_rules


def test_declared_category_absent_from_rows_gets_a_lookup_entry():
    theory = build_prepared_theory(px.Linear(0, lookups=LOOKUPS))
    schema = px.Schema([px.Feature("town", "categorical", ["east", "north", "south"])])
    restated = px.restate(theory, TRANSFORMER, make_clients(0, ("north", "south")), schema=schema)
    np.testing.assert_allclose(
        restated.predict(make_clients(1)), theory.predict(prepare_columns(make_clients(1))), rtol=1e-12
    )


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (px.Factor("log income", 2), "'log income', which is neither linear in 'income'"),
        (px.Factor("rich", 2, step=1e-3), "the factor for 'rich' has an exponent above"),
    ],
)
def test_factor_that_cannot_be_restated_is_rejected(factor, message):
    with pytest.raises(px.TheoryError, match=message):
        px.restate(build_prepared_theory(px.Product(1, [factor])), TRANSFORMER, make_clients(0))
