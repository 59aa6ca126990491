import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    StandardScaler,
)

import psyke_ext as px
from tests.support.engine_assertions import assert_engines_agree
from tests.support.tables import make_uniform_table, predict_corner, predict_slope
from tests.support.theories import make_boundary_rows


def make_customers(seed=0, n_rows=600):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, n_rows),
            "age": rng.integers(18, 80, n_rows),
            "debt": np.where(rng.random(n_rows) < 0.15, np.nan, rng.normal(0, 3, n_rows)),
            "town": rng.choice(["north", "south", "east", None], n_rows),
            "owner": rng.random(n_rows) < 0.5,
        }
    )
    score = X["income"] / 2e4 + X["age"].between(34, 48) + X["debt"].fillna(4) / 3 + (X["town"] == "east") + X["owner"]
    return X, score


def fit_model(prepared, y):
    return (HistGradientBoostingClassifier if y.dtype == bool else HistGradientBoostingRegressor)(max_iter=20).fit(
        prepared, y
    )


@pytest.mark.parametrize("method", [px.CART, px.TREPAN, px.GridREx])
@pytest.mark.parametrize(
    "options",
    [
        {"scale": "standard"},
        {"scale": "minmax"},
        {"discretize": "width"},
        {"discretize": "frequency"},
        {"discretize": "supervised"},
    ],
    ids=str,
)
def test_restated_theory_predicts_the_same_on_every_row(method, options):
    X, score = make_customers()
    y = score if method is px.GridREx else score > 2.5
    transformer = px.prepare(X, y, **options)
    prepared = transformer.transform(X)
    theory = method(fit_model(prepared, y)).extract(prepared)
    restated = px.restate(theory, transformer, X)
    assert len(restated.features) > 1
    assert restated.schema.names == tuple(X)
    new_rows = make_customers(seed=1)[0].assign(income=lambda rows: rows["income"] * 3 - 2e4)
    new_rows.loc[::7, "town"] = "never seen"
    for rows in (X, new_rows):
        assert restated.predict(rows) == pytest.approx(theory.predict(transformer.transform(rows)), abs=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "transformer",
    [
        StandardScaler(),
        PowerTransformer(),
        FunctionTransformer(np.negative),
        KBinsDiscretizer(6, strategy="uniform"),
        KBinsDiscretizer(6, strategy="uniform", encode="ordinal"),
    ],
    ids=str,
)
def test_thresholds_are_exact_to_the_last_bit(transformer, dtype):
    X = make_uniform_table().to_numpy(dtype)

    def transform_to_dense(rows):
        result = transformer.transform(rows)
        return result.toarray() if hasattr(result, "toarray") else result

    transformer.fit(X)
    theory = px.make_white_box("cart").learn(transform_to_dense(X), predict_corner(X))
    restated = px.restate(theory, transformer, X)
    rows = make_boundary_rows(restated, 400).dropna().to_numpy(dtype)
    rows = np.vstack([rows, np.nextafter(rows, np.array(9, dtype)), np.nextafter(rows, np.array(-9, dtype))])
    assert len(set(restated.predict(rows))) == 2
    assert np.array_equal(restated.predict(rows), theory.predict(transform_to_dense(rows)))


def test_rounded_thresholds_split_the_rows_identically(swipl):
    X, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    theory = px.CART(pipeline[-1], max_leaves=3).extract(pipeline[:-1].transform(X))
    restated = px.restate(theory, pipeline[:-1], X, exact=False)
    assert np.array_equal(restated.predict(X), theory.predict(pipeline[:-1].transform(X)))
    assert all(
        len(str(bound)) <= 4
        for rule in restated.rules
        for condition in rule.conditions
        for bound in (condition.low, condition.high)
    )
    assert sum(rule.support for rule in restated.rules) == 150
    assert_engines_agree(restated, X[::20])


def test_imputed_values_and_encoded_codes():
    X = make_customers()[0].assign(town=lambda rows: rows["town"].fillna("west"), code=np.arange(600) % 4 * 10)
    transformer = make_column_transformer(
        (SimpleImputer(strategy="constant", fill_value=50), ["debt"]),
        (OrdinalEncoder(), ["town"]),
        (OneHotEncoder(), ["code"]),
    ).fit(X)
    y = (X["debt"].isna() & (X["code"] != 10)) | (X["town"] == "north")
    restated = px.restate(px.make_white_box("cart").learn(transformer.transform(X), y), transformer, X)
    assert np.array_equal(restated.predict(X), y)
    assert "'north'" in str(restated)
    assert "missing" in str(restated)


@pytest.mark.parametrize(
    ("transformer", "message"), [(PCA(), "made from both"), (FunctionTransformer(np.tanh), "neither linear")]
)
def test_unsupported_transformer_is_rejected(transformer, message):
    theory = px.GridREx(predict_slope).extract(transformer.fit_transform(X := make_uniform_table().to_numpy()))
    with pytest.raises(px.TheoryError, match=message):
        px.restate(theory, transformer, X)


def test_each_discretization_has_its_defining_property():
    X = pd.DataFrame({"x": np.arange(1, 101) ** 2.0})

    def count_rows_per_bin(strategy):
        bins = px.prepare(X, X["x"] // 3700, discretize=strategy, one_hot=False, n_bins=4).transform(X)
        return bins["x"].value_counts().sort_index().tolist()

    assert count_rows_per_bin("frequency") == [25] * 4
    assert count_rows_per_bin("width") == np.histogram(X["x"], 4)[0].tolist()
    assert count_rows_per_bin("supervised") == (X["x"] // 3700).value_counts().sort_index().tolist()
