from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.data.binning import Bins, compute_bin_thresholds
from psyke_ext.data.dataset import Dataset
from psyke_ext.data.sample import Sample
from psyke_ext.extractors.white_boxes.subgroups import find_best_peel
from tests.support.tables import make_mixed_table, make_uniform_table


def predict_two_boxes(X):
    return ((X["a"] > 0.7) & (X["b"] <= 0.5)) | ((X["c"] > 0.6) & (X["d"] > 0.6))


@pytest.mark.parametrize("name", ["cart", "dtcv", "dt", "irep", "ripper"])
def test_planted_concept_is_recovered(name):
    X, test = make_uniform_table("abcde", 3000).round(1), make_uniform_table("abcde", 3000, seed=1).round(1)
    theory = px.make_white_box(name).learn(X, predict_two_boxes(X))
    assert np.mean(theory.predict(test) == predict_two_boxes(test)) > 0.98
    assert "e" not in theory.features


def test_description_length_stops_ripper_on_noise():
    X, noise = make_uniform_table("abcde", 3000), np.random.default_rng(5).random(3000) < 0.1
    assert len(px.make_white_box("ripper").learn(X, predict_two_boxes(X) ^ noise, max_rules=30).rules) <= 4
    assert len(px.make_white_box("ripper").learn(X, noise, max_rules=30).rules) == 1


def test_optimization_passes_improve_a_short_list():
    X, test = make_uniform_table("ab", 4000), make_uniform_table("ab", 4000, seed=1)
    unoptimized, optimized = (
        px.make_white_box("ripper", n_passes=n).learn(X, X["a"] > X["b"], max_rules=3) for n in (0, 2)
    )
    assert (
        optimized.evaluate(test, test["a"] > test["b"]).performance
        > unoptimized.evaluate(test, test["a"] > test["b"]).performance
    )


@pytest.mark.parametrize("name", ["prim", "bi"])
@pytest.mark.parametrize("kind", [bool, float])
def test_planted_subgroup_with_categories_and_missing_values(name, kind):
    def predict_inside(X):
        return (X["text"].isin(["red", "blue"]) & (X["count"].isna() | (X["count"] > 4))).to_numpy(bool)

    X, task = make_mixed_table(3000), "regression" if kind is float else None
    theory = px.make_white_box(name).learn(X, predict_inside(X).astype(kind), task=task)
    assert np.array_equal(theory.apply(make_mixed_table(seed=1)) == 0, predict_inside(make_mixed_table(seed=1)))


@pytest.mark.parametrize("name", ["irep", "ripper", "prim", "bi"])
def test_several_classes(name):
    X = make_uniform_table("ab", 2000)
    y = np.select([X["a"] > 0.8, X["b"] > 0.7], ["right", "top"], "rest")
    assert px.make_white_box(name).learn(X, y).evaluate(X, y).performance > 0.95
    assert len(px.make_white_box(name).learn(X, y, max_rules=2).rules) == 2


@pytest.mark.parametrize("seed", range(15))
def test_best_interval_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 12, (60, 3)), rng.random(60) < 0.4
    bounds = list(combinations_with_replacement(range(12), 2))
    best = max((y - y.mean())[(low <= x) & (x <= high)].sum() for x in X.T for low, high in bounds)
    theory = px.make_white_box("bi", max_features=1).learn(X, y)
    assert (y - y.mean())[theory.apply(X) == 0].sum() == pytest.approx(best)


@pytest.mark.parametrize("seed", range(15))
def test_peel_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    X, gains, rows = rng.random((3, 100)).round(2), rng.normal(size=100), np.sort(rng.permutation(100)[:80])
    options = [rows[x[rows] > np.sort(x[rows])[7]] for x in (*X, *-X)]
    sample = Sample(px.Schema.infer(X.T), {f"x{index}": x for index, x in enumerate(X)}, gains)
    peel = find_best_peel(bins := Bins(sample), np.column_stack([gains, np.ones(100)]), rows, 0.1)
    assert np.array_equal(bins.filter_rows([peel], rows), max(options, key=lambda retained: gains[retained].sum()))


def test_thresholds_are_rounded_and_isolate_a_frequent_value():
    values = np.random.default_rng(0).normal(size=9000)
    values[:3000] = 0.123
    thresholds = compute_bin_thresholds(values, 32, is_integer=False)
    assert max(len(str(abs(threshold))) for threshold in thresholds.tolist()) <= 5
    assert np.bincount(np.searchsorted(thresholds, values)).max() < 3200


def test_class_weights_find_a_rare_class():
    X = make_uniform_table("ab", 4000)
    y = pd.Series((X["a"] > 0.8) & (np.random.default_rng(1).random(4000) < 0.3))
    for name in ("cart", "ripper"):
        theory = px.make_white_box(name).learn(X, y, max_rules=2, class_weight="balanced")
        assert theory.evaluate(X, y).against_truth.balanced_accuracy > 0.9


@pytest.mark.parametrize(("name", "parameters"), [("prim", {"alpha": 0.1}), ("bi", {"max_features": 2}), ("cart", {})])
@pytest.mark.parametrize("kind", [bool, float])
def test_row_of_weight_three_counts_as_three_rows(name, parameters, kind):
    X = make_uniform_table("ab", 300).round(1)
    y = X["a"] + X["b"] / 2 + np.random.default_rng(1).normal(0, 0.2, 300)
    sample = Dataset.from_table(X).to_sample((y > 0.8 if kind is bool else y).to_numpy())
    counts = np.where(X["a"] > 0.5, 3, 1)
    weighted = replace(sample, weights=counts.astype(float))
    repeated = sample.take(np.repeat(np.arange(300), counts))
    learner = px.make_white_box(name, **parameters)
    from_weights, from_copies = (
        learner.learn_rules(rows, 2, np.random.default_rng(0)) for rows in (weighted, repeated)
    )
    assert [rule.conditions for rule in from_weights] == [rule.conditions for rule in from_copies]
    # The WRAcc of a number is in standard deviations, which must be weighted too.
    assert learner.score_rules(from_copies, weighted) == pytest.approx(learner.score_rules(from_copies, repeated))


@pytest.mark.parametrize("name", ["irep", "ripper"])
def test_row_weights_decide_which_class_a_region_gets(name):
    X = make_uniform_table("ab", 2000)
    y = ((X["a"] > 0.8) & (np.random.default_rng(1).random(2000) < 0.3)).to_numpy()
    sample = replace(Dataset.from_table(X).to_sample(y), weights=np.where(y, 10.0, 1.0))
    first, _ = px.make_white_box(name).learn_rules(sample, 2, np.random.default_rng(0))
    assert first.output.value is True
    assert np.mean((sample.find_first_match([first.conditions]) == 0) == (X["a"] > 0.8)) > 0.95
