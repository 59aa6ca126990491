"""Rules for the decision that is made: the response in every method, risks, the default class, and recall."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import psyke_ext as px
from psyke_ext.data.dataset import Dataset
from psyke_ext.extractors.fitting.postprocessing import apply_default_class
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from tests.support.tables import make_mixed_table, make_uniform_table, predict_corner, predict_slope

X = make_uniform_table()
Y = pd.Series(np.where(np.random.default_rng(5).random(400) < X["a"] ** 3, "bad", "good"), name="credit")
MODEL = LogisticRegression(alpha=0.01).fit(X, Y)
RISK = MODEL.predict_proba(X)[:, 0]

pytestmark = pytest.mark.filterwarnings("ignore:classes have no equations")


def build_fast_extractor(name, predictor, **parameters):
    extractor = get_extractor_class(name)(predictor, **parameters)
    return extractor.set_params(n_samples=1000) if hasattr(extractor, "n_samples") else extractor


def get_rule_masks(theory):
    fired = theory.apply(X)
    return [(rule, fired == index) for index, rule in enumerate(theory.rules)]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_explains_a_cutoff_and_records_risks(name):
    theory = build_fast_extractor(name, px.Oracle(MODEL, cutoff=0.15, positive="bad"), max_rules=3).extract(X, Y)
    assert str(theory.schema.response) == "P(bad) >= 0.15"
    assert np.mean((theory.predict(X) == "bad") == (RISK >= 0.15)) > 0.9
    for rule, rows in get_rule_masks(theory):
        assert rule.risk.probability == pytest.approx(RISK[rows].mean())
        assert rule.risk.observed == pytest.approx((Y[rows] == "bad").mean())
        assert rule.risk.n_rows == rows.sum()


@pytest.mark.parametrize("generator", ["kde", None])
@pytest.mark.filterwarnings("ignore:.* does not apply with generator=None")
def test_soft_labels_and_real_rows_follow_the_cutoff(generator):
    oracle = px.Oracle(MODEL, cutoff=0.15, positive="bad")
    theory = px.PRELIM(oracle, generator=generator, probabilities=True, n_samples=1000).extract(X, Y)
    assert np.mean((theory.predict(X) == "bad") == (RISK >= 0.15)) > 0.93


@pytest.mark.parametrize(("name", "parameters"), [("gridrex", {}), ("distiller", {"output": "linear"}), ("prelim", {})])
def test_probability_stays_within_bounds_and_is_scored_so(name, parameters):
    oracle = px.Oracle(MODEL, response="probability", positive="bad")
    theory = build_fast_extractor(name, oracle, max_rules=2, **parameters).extract(X, Y)
    extrapolated_predictions = theory.predict(pd.concat([X * 50, X * -50]))
    assert 0 <= extrapolated_predictions.min() <= extrapolated_predictions.max() <= 1
    for rule, rows in get_rule_masks(theory):
        error = np.mean((theory.predict(X) - RISK)[rows] ** 2)
        assert rule.fidelity == pytest.approx(1 - error / RISK.var())
        assert rule.risk.observed == pytest.approx((Y[rows] == "bad").mean())


def test_subgroup_is_of_the_oracles_positive_class():
    theory = px.PRELIM(px.Oracle(MODEL, positive="bad"), white_box="bi", generator=None).extract(X)
    assert [rule.output.value for rule in theory.rules] == ["bad", "good"]


def test_target_is_named_after_what_is_explained():
    assert px.CART(px.Oracle(MODEL, response="probability", positive="bad")).extract(X).schema.target == "P(bad)"
    both = pd.DataFrame({"first": X["a"], "second": predict_slope(X)})
    for output in ("second", 1):
        assert px.CART(px.Oracle(LinearRegression(), output=output)).extract(X, both).schema.target == "second"


def test_plain_theory_has_no_risks_even_with_the_schema_of_another():
    schema = px.CART(px.Oracle(MODEL, cutoff=0.3)).extract(X).schema
    theory = px.CART(MODEL, schema=schema).extract(X, Y)
    assert theory.schema.response is None
    assert not any(rule.risk for rule in theory.rules)


def test_risks_count_integer_weights_as_rows():
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    rows = np.repeat(np.arange(len(X)), weights)
    cart = px.CART(px.Oracle(MODEL, positive="bad"))
    assert cart.extract(X, Y, weights) == cart.extract(X.iloc[rows], Y.iloc[rows])


@pytest.mark.parametrize(("budget", "has_probability"), [(500, False), (1300, True)])
def test_risks_respect_the_query_budget(budget, has_probability):
    oracle = px.Oracle(MODEL, max_queries=budget)
    theory = px.extract(oracle, X, Y, cutoff=0.15, positive="bad", max_rules=2)
    assert oracle.n_queries == budget
    assert (theory.rules[0].risk.probability is not None) == has_probability
    assert theory.rules[0].risk.observed is not None


def test_labels_of_another_kind_give_no_observed_rate():
    with pytest.warns(px.PsykeWarning, match="no rule gets an observed rate"):
        theory = px.CART(px.Oracle(MODEL, positive="bad")).extract(X, Y == "bad")
    assert theory.rules[0].risk.observed is None


def predict_three_classes(rows):
    return np.where(rows["c"] > 0.7, "top", predict_corner(rows))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("default", ["in", "beside"])
def test_default_rule_takes_the_chosen_class(name, default):
    theory = build_fast_extractor(name, predict_three_classes, max_rules=5, default_class=default).extract(X)
    *others, last = theory.rules
    assert (last.conditions, last.output.value) == ((), default)
    assert len(theory.rules) <= 5
    assert all(rule.conditions for rule in others)
    assert np.mean(theory.predict(X) == predict_three_classes(X)) > 0.85
    assert [rule.support for rule in theory.rules] == [rows.sum() for _, rows in get_rule_masks(theory)]


@pytest.mark.parametrize("name", ["cart", "trepan"])
def test_changing_default_class_preserves_predictions_within_max_rules(name):
    def predictor(rows):
        signs = [rows["flag"], rows["text"] == "red", rows["count"].fillna(9) > 4]
        return np.sum(signs, axis=0).astype(int)

    table = make_mixed_table()
    theory = build_fast_extractor(name, predictor).extract(table)
    sample = Dataset.from_table(table).to_sample(theory.predict(table))
    for default in sample.schema.classes:
        changed = px.Theory(apply_default_class(theory.rules, default, 50, sample, sample), sample.schema)
        assert changed.rules[-1].output.value == default
        assert np.array_equal(changed.predict(table), theory.predict(table))


@pytest.mark.filterwarnings("ignore:on the training rows")
@pytest.mark.parametrize("max_rules", [1, 2])
@pytest.mark.parametrize("default", ["in", "beside"])
def test_tight_limit_holds(max_rules, default):
    theory = px.TREPAN(
        predict_corner, max_rules=max_rules, max_members=1, min_examples=0, default_class=default
    ).extract(X)
    assert len(theory.rules) == max_rules
    assert theory.rules[-1].output.value == default


def test_default_class_need_not_occur():
    safe = X[RISK < 0.2]
    theory = px.CART(MODEL, default_class="bad").extract(safe)
    assert [(rule.output.value, rule.support) for rule in theory.rules] == [("good", len(safe)), ("bad", 0)]


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (px.CART(predict_corner, default_class="out"), "must be one of the classes"),
        (px.CART(predict_corner, default_class=["in"]), "must be one of the classes"),
        (px.CART(predict_slope, default_class=1), "must be None for a numeric target"),
        (px.GridEx(predict_corner, default_class="in", complete=False), "must be None with complete=False"),
    ],
)
def test_invalid_default_class_is_rejected(extractor, message):
    with pytest.raises(px.ParameterError, match=message):
        extractor.extract(X)


def predict_corners(rows):
    """Return True in eight small regions, of which one rule can cover only one."""
    return (np.abs(rows - 0.5) > 0.25).all(axis=1)


def test_low_recall_of_monitored_class_warns():
    extractor = px.CART(px.Oracle(predict_corners, positive=True), max_rules=2)
    recall = extractor.fit(X).predict(X)[predict_corners(X)].mean()  # `fit` is silent
    with pytest.warns(px.PsykeWarning, match=f"only {recall:.0%} of the {predict_corners(X).sum()} rows .* gives True"):
        extractor.extract(X)
    with pytest.warns(px.PsykeWarning, match="gives True"):
        px.CART(predict_corners, max_rules=2, default_class=False).extract(X)
    px.CART(predict_corners, max_rules=2).extract(X)  # no class is monitored


def test_extract_warns_of_low_rare_class_recall_and_class_weight_fixes_it():
    def predict_band(rows):
        return (rows["a"] - rows["b"]).abs() < 0.07

    with pytest.warns(px.PsykeWarning, match="class_weight"):
        px.extract(predict_band, X, max_rules=2)
    assert px.extract(predict_band, X, max_rules=2, class_weight="balanced").predict(X)[predict_band(X)].mean() > 0.5
