"""Equation fitting: with categories, on a log scale, within bounds, and on enough rows."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import psyke_ext as px
from psyke_ext.extractors.fitting.equations import ColumnGroup, eliminate_columns_backward, select_column_groups
from psyke_ext.kernels.rule_lists import solve_least_squares

Distiller = partial(px.Distiller, output="linear", n_samples=2000)
parametrize_methods = pytest.mark.parametrize("method", [Distiller, px.GridREx], ids=["Distiller", "GridREx"])
AMOUNTS = {"north": 0, "east": 40, "south": -25, "west": 90}


def make_customers(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 81, n_rows),
            "smoker": rng.random(n_rows) < 0.6,
            "region": rng.choice(list(AMOUNTS), n_rows, p=[0.4, 0.2, 0.2, 0.2]),
            "color": rng.choice(["red", "green", "blue"], n_rows),
        }
    )


def predict_additive(X):
    return 200.0 + 3 * X["age"] + 150 * X["smoker"] + X["region"].map(AMOUNTS).astype(float).fillna(7)


def predict_multiplicative(X):
    return 200 * 1.02 ** (X["age"] - 50) * np.where(X["smoker"], 1.3, 1) * np.where(X["region"] == "west", 0.8, 1)


def compute_max_relative_error(theory, model, X):
    return np.abs(theory.predict(X) / model(X) - 1).max()


@parametrize_methods
def test_additive_tariff_is_one_equation(method):
    (rule,) = method(predict_additive).extract(make_customers()).rules
    lookups = [px.Lookup("smoker", {True: 150}), px.Lookup("region", {"east": 40, "south": -25, "west": 90})]
    assert rule.output == px.Linear(200, [px.Term("age", 3, rule.output.terms[0].fill)], low=0, lookups=lookups)


@parametrize_methods
def test_multiplicative_tariff_is_a_base_and_its_factors(method):
    (rule,) = method(predict_multiplicative, link="log").extract(make_customers()).rules
    assert str(rule.output) == (
        "200 * 1.02 ^ (age - 50) * by smoker {True: 1.3, other: 1} * by region {'west': 0.8, other: 1}"
    )


@parametrize_methods
@pytest.mark.parametrize("link", [None, "log"])
def test_one_interaction_takes_few_rules(method, link):
    def model(X):
        if link:
            return predict_multiplicative(X) * np.where(X["smoker"], 1.01 ** X["age"], 1)
        return predict_additive(X) + 2 * X["age"] * X["smoker"]

    theory = method(model, link=link).extract(make_customers())
    assert len(theory.rules) <= 3
    assert compute_max_relative_error(theory, model, make_customers(seed=1)) < 0.005


@parametrize_methods
def test_many_categories_make_one_table(method):
    def model(X):
        return predict_additive(X) + 10 * np.sin(X["zone"].str[1:].astype(int)) + 2 * X["age"] * X["smoker"]

    X = make_customers(1500).assign(zone=[f"z{number % 40}" for number in range(1500)])
    theory = method(model).extract(X)
    assert len(theory.rules) <= 3
    assert compute_max_relative_error(theory, model, X) < 0.005


@parametrize_methods
def test_missing_category_has_its_own_lookup_entry(method):
    X = make_customers()
    X.loc[::9, "region"] = None
    (rule,) = method(predict_additive).extract(X).rules
    assert rule.output.lookups[-1].if_missing == 7


def test_insignificant_category_is_excluded():
    def model(X):
        return 100 + X["age"] + 30 * np.sin(X["age"]) + 0.5 * (X["color"] == "red")

    assert Distiller(model, max_rules=1).extract(make_customers()).rules[0].output.inputs == ("age",)


@parametrize_methods
def test_max_terms_counts_a_table_as_one_feature(method):
    theory = method(predict_additive, max_terms=2, max_rules=1).extract(make_customers())
    assert theory.rules[0].output.inputs == ("age", "smoker")


def predict_growth(X):
    return np.exp(4 * X["a"] + 2 * X["b"])


SQUARE = pd.DataFrame(np.random.default_rng(0).random((500, 2)), columns=["a", "b"])


@parametrize_methods
def test_equation_keeps_the_models_sign_unless_bounds_say_otherwise(method):
    def predict_with(model=predict_growth, **parameters):
        return method(model, max_rules=3, **parameters).extract(SQUARE).predict(SQUARE)

    assert predict_with(bounds=(None, None)).min() < 0
    assert predict_with().min() == 0
    assert predict_with(lambda X: -predict_growth(X)).max() == 0
    assert predict_with(lambda X: predict_growth(X) - 50).min() < -50
    assert (predict_with(bounds=(1, 100)).min(), predict_with(bounds=(1, 100)).max()) == (1, 100)
    assert predict_with(link="log", bounds=(None, 100)).max() == 100


def test_constants_follow_the_link_and_the_bounds():
    def compute_relative_error(**parameters):
        theory = px.Distiller(predict_growth, max_rules=4, n_samples=1000, **parameters).extract(SQUARE)
        return np.mean(np.abs(theory.predict(SQUARE) / predict_growth(SQUARE) - 1))

    assert compute_relative_error(link="log") < 0.7 * compute_relative_error()
    assert px.Distiller(predict_growth, bounds=(None, 60), n_samples=0).extract(SQUARE).predict(SQUARE).max() == 60


@parametrize_methods
@pytest.mark.parametrize("bounds", [None, (0.01, None)])
def test_log_link_rejects_negative_predictions(method, bounds):
    with pytest.raises(px.ParameterError, match="the model gives none"):
        method(lambda X: -predict_growth(X), link="log", bounds=bounds).extract(SQUARE)


@parametrize_methods
def test_log_link_requires_lower_bound_for_zero_predictions(method):
    def model(X):
        return np.where(X["a"] < 0.3, 0, predict_growth(X))

    with pytest.raises(px.ParameterError, match=r"zero or less on 1\d\d of the 500 rows; set a lower bound"):
        method(model, link="log").extract(SQUARE)
    assert method(model, link="log", bounds=(0.5, None)).extract(SQUARE).predict(SQUARE).min() == 0.5
    with pytest.warns(px.PsykeWarning, match="zero or less on 1 of the 500 rows"):
        method(lambda X: np.where(X["a"] == SQUARE["a"][0], 0, predict_growth(X)), link="log").extract(SQUARE)


@parametrize_methods
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"link": "logit"}, "link"),
        ({"bounds": 0}, "a pair"),
        ({"bounds": (5, 1)}, "low < high"),
        ({"bounds": (math.nan, None)}, "low < high"),
        ({"bounds": (None, -1), "link": "log"}, "upper bound"),
    ],
)
def test_invalid_link_or_bounds_is_rejected(method, parameters, message):
    with pytest.raises(px.ParameterError, match=message):
        method(predict_growth, **parameters).extract(SQUARE)


@pytest.mark.parametrize("method", [px.Distiller, px.GridREx])
def test_classes_have_no_link(method):
    with pytest.raises(px.ParameterError, match="require a regressor"):
        method(lambda X: X["a"] > 0.5, link="log").extract(SQUARE)


@parametrize_methods
def test_equation_has_fewer_coefficients_than_real_rows(method):
    X = pd.DataFrame(np.random.default_rng(1).random((25, 4)), columns=list("abcd"))
    theory = method(lambda rows: predict_growth(rows) * np.sin(9 * rows["c"]) + rows["d"]).extract(X)
    assert all(len(rule.output.inputs) < rule.support for rule in theory.rules)


def test_search_uses_rule_budget_within_min_support():
    theory = Distiller(predict_growth, max_rules=4, min_support=100).extract(SQUARE)
    assert len(theory.rules) >= 3
    assert min(rule.support for rule in theory.rules) >= 100


@pytest.mark.parametrize(("model", "link"), [(predict_additive, None), (predict_multiplicative, "log")])
def test_refitting_and_retraining_keep_the_form(model, link):
    X = make_customers()
    old = Distiller(model, link=link).extract(X)

    def predict_scaled(rows):
        return 1.5 * model(rows)

    for theory in (old.refit(predict_scaled, X), Distiller(predict_scaled, link=link, start_from=old).extract(X)):
        assert type(theory.rules[0].output) is type(old.rules[0].output)
        assert compute_max_relative_error(theory, predict_scaled, X) < 0.001


def test_compiled_least_squares_equal_scikit_learns():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 4)), rng.normal(size=50)
    points = np.column_stack([np.ones(50), X, y])
    (output,) = solve_least_squares((points.T @ points)[None], 1e-12, 3)
    reference = LinearRegression().fit(X, y)
    assert output == pytest.approx([-reference.intercept_, *-reference.coef_, 1])


def test_selection_finds_the_planted_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6))
    points = np.column_stack([np.ones(400), X, X[:, 0] + X[:, 3] + 0.1 * rng.normal(size=400)])
    gram = points.T @ points
    selected = select_column_groups(
        gram, [ColumnGroup([1], 0.05), ColumnGroup([2], 0.05), ColumnGroup([3, 4, 5], 0.05)], 3, 9
    )
    assert sorted(selected) == [1, 3, 4, 5]
    assert sorted(eliminate_columns_backward(gram, selected, np.full(8, 0.05), 9)) == [1, 4]


@pytest.mark.parametrize("link", [None, "log"])
def test_equation_is_monotonic_when_the_model_is_not(link):
    theory = Distiller(predict_multiplicative, link=link, never_rises="age").extract(make_customers())
    assert theory.check(never_rises="age")
    assert "smoker" in theory.features


def test_gridrex_finds_a_step_that_is_not_on_its_grid():
    def model(X):
        return predict_additive(X) + 80 * X["smoker"] * (X["age"] > 61)

    assert (
        compute_max_relative_error(px.GridREx(model).extract(make_customers()), model, make_customers(seed=1)) < 0.005
    )
