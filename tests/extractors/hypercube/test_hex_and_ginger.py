"""What HEx and GInGER do beyond the contract of all methods."""

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.data.sample import Sample
from psyke_ext.extractors.fitting.approximations import ConstantApproximation
from psyke_ext.extractors.hypercube.ginger import GeneticAlgorithm, _GridFitness
from psyke_ext.extractors.hypercube.lattice import Lattice
from tests.support.tables import make_uniform_table, predict_corner, predict_slope

SQUARES = pd.DataFrame([(a, b) for a in range(1, 17) for b in range(1, 17)], columns=["a", "b"])


def predict_terrain(rows):
    """Return "water" on a quarter of the squares, except for a sixteenth of that quarter."""
    in_lake = (rows["a"] <= 8) & (rows["b"] <= 8)
    on_island = rows["a"].between(3, 4) & rows["b"].between(5, 6)
    return np.where(in_lake & ~on_island, "water", "land")


def test_hex_puts_an_exception_before_the_rule_around_it():
    theory = px.HEx(predict_terrain, strategy=px.Fixed(2), threshold=0).extract(SQUARES)
    assert [(rule.output.plain, rule.support) for rule in theory.rules] == [("land", 4), ("water", 60), ("land", 192)]
    assert np.array_equal(theory.predict(SQUARES), predict_terrain(SQUARES))


@pytest.mark.parametrize(("threshold", "n_rules"), [(1.3, 2), (1.4, 1)])
def test_hex_gives_a_rule_only_for_enough_gain(threshold, n_rules):
    """Each half has an error of 1.8 under the overall mean, and of 1 under its own: a gain of 0.6 times 1.33."""

    def predictor(rows):
        return 3.6 * (rows["a"] > 8) + 2.0 * (rows["b"] % 2)

    schema = px.Schema.infer(SQUARES, ignore=["b"])
    extractor = px.HEx(predictor, depth=1, strategy=px.Fixed(2), threshold=threshold, schema=schema)
    assert len(extractor.extract(SQUARES).rules) == n_rules


def test_hex_makes_one_oracle_call_per_level():
    calls = []

    def predictor(rows):
        calls.append(len(rows))
        return predict_slope(rows)

    px.HEx(predictor, depth=2, min_examples=100).extract(make_uniform_table())
    assert len(calls) == 3
    calls.clear()
    px.HEx(predictor, depth=2, min_examples=100, max_rules=1).extract(make_uniform_table())
    assert calls == [400]


@pytest.mark.parametrize("method", [px.HEx, px.GInGER])
def test_equations_follow_a_tariff(method):
    def predict_premium(rows):
        return np.where(rows["a"] > 0.37, 80 * np.exp(rows["b"]), 20 * np.exp(2 * rows["c"]))

    theory = method(predict_premium, output="linear", link="log", bounds=(0, 500), max_rules=2).extract(
        make_uniform_table()
    )
    assert len(theory.rules) == 2
    assert all(isinstance(rule.output, px.Product) and rule.output.bounds[1] == 500 for rule in theory.rules)
    assert theory.predict(make_uniform_table()) == pytest.approx(predict_premium(make_uniform_table()), rel=0.01)
    with pytest.raises(px.ParameterError, match="gives classes"):
        method(predict_corner, output="linear").extract(make_uniform_table())


def test_ginger_finds_uneven_thresholds_of_skewed_column_without_new_rows():
    def predict_band(rows):
        return np.array(["low", "mid", "high", "top"])[np.searchsorted([0.4, 1.1, 9], rows["a"])]

    X = make_uniform_table().assign(a=np.random.default_rng(0).lognormal(0, 2, 400))
    extractor = px.GInGER(predict_band).fit(X)
    assert extractor.oracle_.n_queries == len(X)
    assert len(extractor.theory_.rules) == 4
    assert extractor.score(X) > 0.98


def test_ginger_respects_features_and_max_slices():
    theory = px.GInGER(predict_slope, features=["a"], sigmas=[0.2], max_slices=2).extract(make_uniform_table())
    assert theory.features == ("a",)
    assert len(theory.rules) == 3


def test_ginger_merges_within_the_threshold():
    counts = [
        len(px.GInGER(predict_slope, features=["a"], threshold=value).extract(make_uniform_table()).rules)
        for value in (0, 10)
    ]
    assert counts == [4, 1]


def test_grids_cost_is_that_of_its_cells_counted_one_by_one():
    rng = np.random.default_rng(0)
    X = make_uniform_table(["a", "b"], 200).round(1)
    outputs = predict_slope(X)
    X.loc[::5, "a"] = np.nan
    sample = Sample(px.Schema.infer(X), {name: X[name].to_numpy() for name in X}, outputs)
    lattice = Lattice(sample, {"a": 100, "b": 100}, by_frequency=True)
    approximation = ConstantApproximation(sample)
    fitness = _GridFitness(sample, lattice, approximation, rng)
    population = rng.uniform(-0.4, 1.4, (30, 2, 3))

    expected = []
    for genes in population:
        slices = map(np.digitize, lattice.encode_positions(sample).T, fitness.decode_bounds(genes), strict=True)
        cells = pd.Series(outputs).groupby(list(slices))
        loss = ((outputs - cells.transform("mean")) ** 2).sum()
        expected.append(loss + cells.ngroups * approximation.compute_penalty(loss, len(X)))
    assert fitness.compute_costs(population) == pytest.approx(expected)


def test_genetic_algorithm_beats_random_search():
    def compute_costs(population):
        return np.abs(population - np.array([[0.1, 0.3, 0.8], [0.2, 0.5, 0.9]])).sum(axis=(-2, -1))

    rng = np.random.default_rng(0)
    fittest = GeneticAlgorithm(0.5, np.array([0.1, 0.1]), 0.5, 3, rng).find_fittest(compute_costs, 50, 3, 50)
    assert compute_costs(fittest) < compute_costs(np.sort(rng.random((2500, 2, 3)))).min() / 4


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"features": "a"}, "list of column names"),
        ({"features": []}, "list of column names"),
        ({"features": ["a", ["b"]]}, "columns that rules may use"),
        ({"features": ["z"]}, "may use; got 'z'"),
        ({"features": ["a", "a"]}, "'a' twice"),
        ({"sigmas": [1, 1, 1]}, "a number for each of features"),
        ({"features": ["a"], "sigmas": [1, [1]]}, "a number for each of features"),
        ({"features": ["a"], "sigmas": [0]}, "each of sigmas must be a finite number > 0"),
        ({"max_slices": 100}, "cells; got max_slices=100"),
        ({"n_pop": 1}, "n_pop"),
        ({"n_pop": 10**7}, "n_pop must be"),
        ({"tournsize": 10**9}, "tournsize must be"),
        ({"indpb": 2}, "indpb"),
        ({"output": "cubic"}, "output"),
    ],
)
def test_ginger_rejects_invalid_parameters_before_any_query(parameters, message):
    oracle = px.Oracle(predict_slope)
    with pytest.raises(px.ParameterError, match=message):
        px.GInGER(oracle, **parameters).extract(make_uniform_table())
    assert oracle.n_queries == 0
