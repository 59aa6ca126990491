import numpy as np
import pandas as pd
import pytest
from matplotlib.font_manager import fontManager

import psyke_ext as px
from psyke_ext.plotting.figures import create_offscreen_axes, render_figure
from tests.report.test_charts import build_correlated_problem, build_multiclass_problem
from tests.support.certified_theories import make_credit_theory
from tests.support.tables import make_mixed_table, make_uniform_table, predict_corner, predict_slope


def test_regions_show_the_predictor_beside_the_rules_at_their_exact_borders():
    X = make_uniform_table()
    theory = px.CART(predict_corner).extract(X)
    left, right = theory.plot(X, predict_corner, ax=create_offscreen_axes((9, 4), 2))
    assert (left.get_title(), right.get_title(), {right.get_xlabel(), right.get_ylabel()}) == (
        "Predictor",
        "Theory",
        {"a", "b"},
    )
    assert np.mean(left.collections[0].get_array() == right.collections[0].get_array()) > 0.98
    thresholds = {condition.feature: condition.low for condition in theory.rules[0].conditions}
    assert {segment[0, 0] for segment in right.collections[2].get_segments()} == {thresholds[right.get_xlabel()]}
    for text in right.texts[:2]:
        row = X[:1].assign(**dict(zip((right.get_xlabel(), right.get_ylabel()), text.get_position(), strict=True)))
        assert text.get_text() == str(theory.apply(row)[0] + 1)


@pytest.mark.parametrize("features", [["text", "count"], ["word", "flag"], ["day", "single"], ["small"], None])
def test_any_kind_of_feature_can_be_an_axis(features):
    X = make_mixed_table().assign(day=pd.date_range("2024-01-01", periods=500))

    def model(rows):
        assert rows.dtypes.equals(X.dtypes)
        return (rows["single"] + (rows["text"] == "red")).to_numpy(float)

    left, _ = px.CART(model).extract(X).plot(X, model, features, create_offscreen_axes((9, 4), 2))
    assert left.get_xlabel() == (features or ["single"])[0]
    assert render_figure(left.figure, ".png").startswith(b"\x89PNG")


def test_bars_and_fronts_draw_the_scores():
    X = make_uniform_table()
    theory = px.CART(predict_slope).extract(X)
    assert [bar.get_width() for bar in theory.plot_rules(create_offscreen_axes((5, 4))).patches] == [
        r.support for r in theory.rules
    ]
    scores = theory.evaluate(X[:200], predictor=predict_slope)
    assert [text.get_text() for text in scores.plot(create_offscreen_axes((5, 4))).texts] == [
        f"{v:.4g}" for v in scores.per_rule["fidelity_mae"]
    ]
    front = px.tune(px.CART, predict_slope, X).front
    assert tuple(front.plot(create_offscreen_axes((5, 4))).lines[0].get_ydata()) == front.fidelities


def test_a_predictor_is_queried_only_at_observed_codes():
    X = make_uniform_table(["a"]).assign(plan=np.resize([1, 2, 3, 10], 400))
    queried_plans = set()

    def model(rows):
        queried_plans.update(rows["plan"])
        return (rows["plan"] == 10) & (rows["a"] > 0.5)

    px.CART(model).extract(X).plot(X, model, ["plan", "a"], create_offscreen_axes((9, 4), 2))
    assert queried_plans == {1, 2, 3, 10}


def test_the_bar_of_a_deferring_rule_is_hatched():
    ax = make_credit_theory().plot_rules(create_offscreen_axes((6, 3)))
    assert [(bar.get_width(), bool(bar.get_hatch())) for bar in ax.patches] == [(200, False), (300, True), (500, False)]
    assert ax.get_yticklabels()[1].get_text() == "2: ask the model"


def test_a_predictor_panel_is_not_uniform_with_correlated_features():
    theory, X, model = build_correlated_problem()
    left, _ = theory.plot(X, model, ax=create_offscreen_axes((9, 4), 2))
    assert len(np.unique(left.collections[0].get_array().reshape(-1, 4), axis=0)) == 3
    assert [text.get_text() for text in left.texts] == ["other features as in the nearest row"]


def test_each_of_many_classes_has_a_distinct_color_and_mark():
    theory, X, model = build_multiclass_problem(30)
    left, right = theory.plot(X, model, ax=create_offscreen_axes((12, 4), 2))
    legend = right.get_legend()
    marks, names = zip(*(text.get_text().split(": ") for text in legend.texts), strict=True)
    assert len(set(names)) == len({patch.get_facecolor() for patch in legend.get_patches()}) == 30
    assert {text.get_text() for text in left.texts} == set(marks)


def test_a_script_that_the_default_font_lacks_is_drawn_with_another():
    if not any("CJK" in font.name for font in fontManager.ttflist):
        pytest.skip("no font for Chinese is installed")
    X = make_uniform_table(["保险种类", "じどうしゃ"])
    theory = px.CART(lambda rows: np.where(rows["保险种类"] > 0.5, "批准", "拒绝")).extract(X)
    for ax in (theory.plot(X, ax=create_offscreen_axes((5, 4))), theory.plot_rules(create_offscreen_axes((5, 4)))):
        assert render_figure(ax.figure, ".png")  # a missing glyph would warn
