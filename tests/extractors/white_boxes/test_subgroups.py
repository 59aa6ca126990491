"""Several boxes, low values and cutoffs, the printed lift, and arguments that do not apply."""

import inspect
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import psyke_ext as px
from psyke_ext.extractors.white_boxes.registry import WHITE_BOXES
from psyke_ext.generators.registry import GENERATORS
from tests.support.tables import make_uniform_table

X = make_uniform_table("abcdef")
FIRST = (X["a"] > 0.6) & (X["b"] < 0.45)
SECOND = (X["c"] < 0.35) & (X["d"] < 0.4)
FLIPS = np.random.default_rng(1).random(len(X)) < 0.05
SEARCHES = pytest.mark.parametrize(("name", "parameters"), [("prim", {"alpha": 0.05}), ("bi", {"max_features": 4})])


def predict_height(rows):
    return 5 + 4.5 * (rows["a"] > 0.7) - 4.5 * (rows["b"] < 0.3)


def get_feature_sets(theory):
    return [set(rule.features) for rule in theory.rules[:-1]]


@SEARCHES
def test_two_planted_boxes_are_found_with_their_own_features(name, parameters):
    y = (FIRST | SECOND) ^ FLIPS
    forest = RandomForestClassifier(30, random_state=0).fit(X, y)
    white_box = px.make_white_box(name, **parameters)
    several, one, default = (
        px.PRELIM(forest, white_box=white_box, n_samples=3000, max_rules=n).extract(X, y) for n in (5, 2, None)
    )
    assert get_feature_sets(several) == [{"a", "b"}, {"c", "d"}]
    assert (len(one.rules), one.rules) == (2, default.rules)


@SEARCHES
def test_further_boxes_of_low_numbers_and_none_in_noise(name, parameters):
    noise = np.random.default_rng(2).normal(size=len(X))
    white_box = px.make_white_box(name, positive="low", **parameters)
    assert get_feature_sets(white_box.learn(X, noise - 5 * (FIRST | SECOND), max_rules=6)) == [{"a", "b"}, {"c", "d"}]
    assert len(white_box.learn(X, noise, max_rules=6).rules) == 2


@SEARCHES
@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ({"positive": "low"}, (X["b"] < 0.3) & (X["a"] <= 0.7)),
        ({"cutoff": 9.5}, predict_height(X) >= 9.5),
        ({"cutoff": 5, "positive": "low"}, predict_height(X) < 5),
    ],
)
def test_low_values_and_cutoffs(name, parameters, outcome, expected):
    white_box = px.make_white_box(name, **parameters, **outcome)
    y = predict_height(X) if "cutoff" in outcome else 0.5 - expected

    def predictor(rows):
        return predict_height(rows) if "cutoff" in outcome else 0.5 - (predict_height(rows) < 5)

    for theory in (white_box.learn(X, y), px.PRELIM(predictor, white_box=white_box, n_samples=500).extract(X, y)):
        assert np.mean((theory.apply(X) == 0) == expected) > 0.96
        assert theory.evaluate(X, y).performance > 0.8


def test_rare_subgroup_prints_its_lift(tmp_path):
    y = pd.Series(np.random.default_rng(3).random(len(X)) < np.where(FIRST, 0.35, 0.02), name="fails")
    alone = px.make_white_box("bi", max_features=2).learn(X, y)
    for theory in (alone, px.PRELIM(LogisticRegression(), white_box="bi", n_samples=500).extract(X, y)):
        lift = y[theory.apply(X) == 0].mean() / y.mean()
        assert str(theory).count("lift") == 1
        assert f"lift {lift:.1f} over the base rate {y.mean():.2f}]" in str(theory)
    alone.save(tmp_path / "rules.json")
    assert str(px.Theory.load(tmp_path / "rules.json")) == str(alone)


@pytest.mark.parametrize("name", [*WHITE_BOXES, *GENERATORS])
def test_every_parameter_rejects_invalid_values(name):
    kind, make = ("white_box", px.make_white_box) if name in WHITE_BOXES else ("generator", px.make_generator)
    parameters = [*inspect.signature(type(make(name))).parameters, "color"]
    for parameter, value in product(parameters, ["banana", True, float("nan"), -1]):
        if (parameter, value) == ("cutoff", -1):
            continue
        with pytest.raises(px.ParameterError, match=parameter):
            px.PRELIM(predict_height, n_samples=0, max_rules=1, **{kind: make(name, **{parameter: value})}).extract(X)
        with pytest.raises(px.ParameterError, match=parameter):
            _run_component(make(name, **{parameter: value}))


def _run_component(component):
    return component.learn(X, predict_height(X), max_rules=1) if hasattr(component, "learn_rules") else component.fit(X)


class CustomWhiteBox:
    def learn(self, X, y):
        return px.make_white_box("cart").learn(X, y)


@pytest.mark.parametrize(
    ("predictor", "options", "message"),
    [
        (predict_height, {"white_box": px.make_white_box("bi", positive="banana")}, "'high' or 'low'; got 'banana'"),
        (LogisticRegression(), {"white_box": px.make_white_box("bi", cutoff=0.5)}, "requires a numeric target"),
        (
            px.Oracle(predict_height, cutoff=2),
            {"white_box": px.make_white_box("bi", cutoff=3)},
            "only one of the oracle and white_box",
        ),
        (predict_height, {"generator": "smote", "unlabelled": X}, "mutually exclusive"),
        (predict_height, {"generator": px.make_generator("kdeb", radius=1, n_neighbors=3)}, "mutually exclusive"),
        (predict_height, {"generator": px.make_generator("vva", share=0)}, r"share must be a number in \(0, 1\]"),
        (predict_height, {"n_samples": ""}, "n_samples must be"),
        (predict_height, {"probabilities": True}, "requires a classifier"),
        (LinearRegression(), {"class_weight": "balanced"}, "class_weight must be None for regression"),
        (LogisticRegression(), {"white_box": CustomWhiteBox(), "probabilities": True}, "third-party white_box"),
        (
            lambda rows: rows["a"] > 0.5,
            {"white_box": CustomWhiteBox(), "class_weight": "balanced"},
            "third-party white_box",
        ),
    ],
)
def test_arguments_that_do_not_apply(predictor, options, message):
    with pytest.raises(px.ParameterError, match=message):
        px.PRELIM(predictor, **options).extract(X, FIRST)


def test_inapplicable_probabilities_argument_warns():
    with pytest.warns(px.PsykeWarning, match="probabilities does not apply"):
        px.PRELIM(LogisticRegression(), generator=None, probabilities=True).extract(
            X, predict_height(X) > np.median(predict_height(X))
        )
