"""The page of a scenario evaluates it by coverage and density, and does not penalize uncovered rows."""

import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import psyke_ext as px
from tests.support.tables import make_uniform_table


def predict_cost(rows):
    return 1000 * rows["a"].to_numpy()


def build_scenario(target="cost >= 800"):
    schema = px.Schema(px.Schema.infer(make_uniform_table()).features, target, classes=[False, True])
    return px.Theory([px.Rule([px.Interval("a", low=0.6)], px.Label(True))], schema, "discover")


def extract_tile_text(page, name):
    return re.search(f'id="{name}">([^<]*)<', page)[1]


@pytest.mark.parametrize("source", ["numbers", "truth values", "zeros and ones", "function", "regressor"])
def test_a_scenario_shows_density_and_coverage_and_no_grade(source):
    X = make_uniform_table()
    is_case = predict_cost(X) >= 800
    arguments = {
        "numbers": {"y": predict_cost(X)},
        "truth values": {"y": is_case},
        "zeros and ones": {"y": is_case.astype(int)},
        "function": {"predictor": predict_cost},
        "regressor": {"predictor": LinearRegression().fit(X, predict_cost(X))},
    }
    page = build_scenario().to_html(X, group="b", **arguments[source])
    assert extract_tile_text(page, "density") == f"{is_case[X['a'] > 0.6].mean():.1%}"
    assert extract_tile_text(page, "base-rate") == f"{is_case.mean():.1%}"
    assert extract_tile_text(page, "coverage").startswith("100")
    assert "no answer by design" in page
    assert re.findall("rows that get “(.*)”", page) == ["True"]
    assert not re.search("do not follow|>Weak<|Often missed|rules imitate|is weak if", page)


def test_a_low_side_target_selects_values_below_the_cutoff():
    X = make_uniform_table()
    assert (
        extract_tile_text(build_scenario("cost < 700").to_html(X, predict_cost(X)), "base-rate")
        == f"{np.mean(predict_cost(X) < 700):.1%}"
    )


def test_a_scenario_without_rows_has_no_statistics():
    assert "does not measure that" in build_scenario().to_html()


def test_a_scenario_with_a_default_rule_is_graded_as_a_theory():
    theory = replace(build_scenario(), rules=(*build_scenario().rules, px.Rule([], px.Label(False))))
    page = theory.to_html(make_uniform_table(), predictor=predict_cost)
    assert 'id="overall"' in page
    assert "by design" not in page
