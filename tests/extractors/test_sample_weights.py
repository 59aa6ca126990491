"""`sample_weight` in extractors, white boxes and generators."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px
from psyke_ext.data.weights import resample_row_indices
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from psyke_ext.generators.registry import GENERATORS
from tests.support.tables import make_mixed_table, make_uniform_table, predict_corner, predict_slope

WITHOUT_GENERATOR = {
    "cart": partial(px.CART, min_examples=7),
    "gridex": partial(px.GridEx, min_examples=6, output="median"),
    "iter": partial(px.ITER, min_update=0.2),
    "distiller": partial(px.Distiller, generator=None, max_rules=3),
    "prelim": partial(px.PRELIM, generator=None, white_box="prim"),
    "rerx": partial(px.PRELIM, generator="rerx"),
}
NON_PROPORTIONAL_GENERATORS = ("unif", "ssl", "vva", "adasyn")


def draw_integer_weights(n_rows):
    return np.random.default_rng(1).integers(0, 5, n_rows)


def repeat_rows(X, weights):
    return X.iloc[np.repeat(np.arange(len(X)), weights)]


def predict_mixed_score(X):
    return 3 * X["single"].to_numpy(float) + (X["text"] == "red").to_numpy() + X["count"].fillna(2).to_numpy(float) / 5


def predict_mixed_class(X):
    return np.where(predict_mixed_score(X) > 3, "high", "low")


def build_fast_extractor(name):
    extractor = get_extractor_class(name)(predict_corner, max_rules=2)
    return extractor.set_params(n_samples=1000) if hasattr(extractor, "n_samples") else extractor


@pytest.mark.parametrize(
    ("method", "predictor"),
    [
        *(
            (method, predictor)
            for method in WITHOUT_GENERATOR.values()
            for predictor in (predict_mixed_class, predict_mixed_score)
        ),
        (px.GridREx, predict_mixed_score),
        (partial(px.REAL, generator=None), predict_mixed_class),
        (partial(px.TREPAN, min_examples=0), predict_mixed_class),
    ],
)
def test_integer_weight_equals_row_repetition(method, predictor):
    X = make_mixed_table(150)
    weights = draw_integer_weights(len(X))
    weighted = method(predictor).extract(X, sample_weight=weights)
    assert weighted.to_json() == method(predictor).extract(repeat_rows(X, weights)).to_json()
    assert sum(rule.support for rule in weighted.rules) == weights.sum()


@pytest.mark.parametrize("name", ["cart", "dt", "dtcv", "irep", "ripper", "prim", "bi"])
def test_white_box_treats_integer_weight_as_row_repetition(name):
    X = make_uniform_table(n_rows=120)
    weights = draw_integer_weights(len(X))
    rows = repeat_rows(X, weights)
    learn = partial(px.make_white_box(name).learn, class_weight="balanced")
    assert learn(X, predict_corner(X), sample_weight=weights) == learn(rows, predict_corner(rows))


def test_table_of_counts_keeps_its_categories_and_costs_one_query_a_row():
    X = pd.DataFrame({"town": list("abcdefghijkl")})
    extractor = px.CART(lambda rows: rows["town"] < "d", min_examples=3_000_000)
    extractor.fit(X, sample_weight=np.full(12, 1_000_000))
    assert {rule.output.value: rule.support for rule in extractor.theory_.rules} == {True: 3_000_000, False: 9_000_000}
    assert extractor.oracle_.n_queries == 12


def test_predictor_never_sees_a_row_of_weight_zero():
    def predict_checked(rows):
        assert rows["a"].max() < 2
        return predict_corner(rows)

    X = make_uniform_table(n_rows=50)
    X.loc[0, "a"] = 99
    assert px.GridEx(predict_checked, min_examples=5).extract(X, sample_weight=X["a"] < 2).schema["a"].high < 1


def predict_two_regimes(X):
    """Predict from `b` where `a` is low, which is a fifth of the rows, and from `c` elsewhere."""
    return np.where(X["a"] < 0.2, X["b"] > 0.5, X["c"] > 0.5)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "gridrex"])
def test_rules_follow_the_heavy_rows_at_any_scale(name):
    X = make_uniform_table()
    weights = np.where(X["a"] < 0.2, 70.5, 1)
    extractor = build_fast_extractor(name).set_params(predictor=predict_two_regimes)
    theory = extractor.extract(X, sample_weight=weights / weights.sum())
    agreement = np.average(theory.predict(X) == predict_two_regimes(X), weights=weights)
    assert agreement > 0.8  # rules for the light rows would reach about 0.55
    assert extractor.extract(X, sample_weight=weights * 1e9 / 7).rules[0].conditions == theory.rules[0].conditions

    fired = theory.apply(X)
    for index, rule in enumerate(theory.rules):
        is_fired = fired == index
        assert rule.support == is_fired.sum()
        assert rule.fidelity == pytest.approx(
            np.average(predict_two_regimes(X)[is_fired] == rule.output.value, weights=weights[is_fired])
        )


def test_equal_fractional_weights_change_nothing():
    X = make_uniform_table()
    assert px.GridREx(predict_slope).extract(X, sample_weight=np.full(400, 1 / 400)) == px.GridREx(
        predict_slope
    ).extract(X)


@pytest.mark.parametrize(
    ("name", "heavy"), [("dummy", 9), *((name, 9.5) for name in GENERATORS if name not in NON_PROPORTIONAL_GENERATORS)]
)
def test_generator_draws_in_proportion_to_weight(name, heavy):
    X = make_uniform_table(n_rows=100)
    X["a"] += np.repeat([0, 20], 50)
    weights = np.repeat([1, heavy], 50)
    generator = px.make_generator(name, **({"max_components": 2} if name.startswith("gmm") else {}))
    rows = generator.fit(X, X["a"] > 10, sample_weight=weights).sample(1000)
    assert (rows["a"] > 10).mean() == pytest.approx(0.9, abs=0.06)


def test_new_rows_are_no_copies_of_heavy_ones():
    X = make_uniform_table(n_rows=60)
    weights = np.where(X["a"] > 0.5, 180, 20)
    rows, _, closeness = px.synthesize(predict_corner, X, generator="local", n_samples=500, sample_weight=weights)
    assert closeness.copies < 0.02
    assert closeness.real_median > 0
    assert (rows["a"] > 0.5).mean() > 0.7


def test_resampling_is_right_to_within_one_draw():
    weights = np.random.default_rng(0).exponential(size=50)
    drawn = np.bincount(resample_row_indices(weights, 300, np.random.default_rng(0)), minlength=50)
    assert np.abs(drawn - 300 * weights / weights.sum()).max() < 1


@pytest.mark.parametrize("weights", [[1, 1, 6], [0.125, 0.125, 0.75]])
def test_method_without_weight_support_gets_repeated_rows(weights):
    class Mean(px.Extractor):
        def learn_rules(self, job):
            return [px.Rule([], px.Constant(job.predictions.mean()))]

    (rule,) = Mean(lambda rows: rows[:, 0] + 0.5).extract([[0], [0], [8]], sample_weight=weights).rules
    assert rule.output.value == 6.5


@pytest.mark.parametrize("model", [LogisticRegression(tol=1e-8), KNeighborsClassifier()])
def test_unfitted_predictor_is_fitted_with_the_weights(model):
    X = make_uniform_table(n_rows=100)
    weights = draw_integer_weights(len(X))
    rows = repeat_rows(X, weights)
    method = px.PRELIM(model, generator=None, class_weight="balanced")
    weighted = method.fit(X, predict_corner(X), weights).oracle_.predict_proba(X)
    assert weighted == pytest.approx(method.fit(rows, predict_corner(rows)).oracle_.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "each of the 3 rows"),
        ([1, -1, 1], "got -1 at index 1"),
        ([1, 1, np.nan], "got nan at index 2"),
        ([np.inf, 1, 1], "got inf at index 0"),
        ([0, 0, 0], "zero for all rows"),
        (["a", "b", "c"], "must hold a number"),
    ],
)
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(px.DataError, match=message):
        px.extract(predict_corner, make_uniform_table(n_rows=3), sample_weight=weights)
