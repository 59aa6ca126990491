"""psyke-ext discover, and the plots of a discovery."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.model_selection.default_models import make_random_forest
from psyke_ext.plotting.figures import create_offscreen_axes, render_figure

FAST_FLAGS = "--generator none --no-resamples"


def make_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"$x^$": rng.random(400), "rain": rng.random(400), "site": rng.choice(["a", "$b_$", "c"], 400)})
    X["day"] = pd.date_range("2023-01-01", periods=400)
    X.loc[::8, "$x^$"] = np.nan
    return X


def is_failure(X):
    return ~(X["$x^$"] <= 0.4) & (X["site"] != "c") & (X["day"] > "2023-04-01")


@pytest.fixture
def costs(run):
    X = make_table()
    X = X.assign(cost=np.where(is_failure(X) | (X["rain"] > 0.85), 100, 900) + X.index / 10)
    X.to_csv("costs.csv", index=False)
    return X


@pytest.fixture(scope="module")
def discovery():
    return px.discover(DecisionTreeClassifier(), make_table(), is_failure(make_table()), generator=None)


def test_discover_writes_the_boxes_the_trajectory_and_the_plots(run, costs):
    files = "-o box.json -o box.html --trajectory all.csv --plot a.svg --plot-box b.svg --plot-pairs c.svg"
    status, out, _ = run(
        f"discover costs.csv --target cost --positive low --cutoff 500 --max-boxes 2 {FAST_FLAGS} {files}"
    )
    theory = px.Theory.load("box.json")
    assert (status, theory.schema.target, len(theory.rules)) == (0, "cost < 500", 2)
    assert np.mean((theory.apply(costs) >= 0) == (costs["cost"] < 500)) > 0.95
    assert "Scenario 2" in out
    assert pd.read_csv("all.csv")["box"][0] == 0
    assert "no answer by design" in Path("box.html").read_text()
    assert "base rate" in Path("a.svg").read_text()
    assert all(">$x^$<" in Path(name).read_text() for name in ("b.svg", "c.svg"))


def test_other_commands_compare_numbers_with_a_saved_boxs_cutoff(run, costs):
    run(f"discover costs.csv --target cost --positive low --cutoff 500 {FAST_FLAGS} -o box.json")
    assert run("report box.json costs.csv --target cost -o box.html")[0] == 0
    assert f'id="base-rate">{np.mean(costs["cost"] < 500):.1%}' in Path("box.html").read_text()
    hybrid = px.Hybrid(lambda rows: np.where(rows["rain"] > 0.85, 100.5, 900), px.Theory.load("box.json"))
    outside = costs[hybrid.theory.apply(costs) < 0]
    assert hybrid.predict(outside).tolist() == (outside["rain"] > 0.85).tolist()


def test_a_selected_box_of_a_saved_model(run):
    X = make_table()[["rain"]]
    X.assign(state=np.where(X["rain"] > 0.7, "high", "ok")).to_csv("rain.csv", index=False)
    joblib.dump(DecisionTreeClassifier(random_state=0).fit(X, np.where(X["rain"] > 0.7, "high", "ok")), "tree.joblib")
    command = "discover rain.csv --target state --positive high --model tree.joblib --samples 300"
    status, out, err = run(f"{command} --box -1 -o box.json --trajectory all.csv")
    assert (status, "warning" in err) == (0, False)
    assert px.Theory.load("box.json").rules[0].support == pd.read_csv("all.csv")["support"].iloc[-1]
    assert "coverage  found  bound" in out


def test_random_labels_give_status_1_and_no_theory(run):
    make_table().assign(y=np.random.default_rng(1).integers(0, 2, 400)).to_csv("noise.csv", index=False)
    status, _, err = run(f"discover noise.csv --target y --positive 1 {FAST_FLAGS} -o box.json --trajectory all.csv")
    assert (status, Path("box.json").exists(), Path("all.csv").exists()) == (1, False, True)
    assert "Did not write box.json" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--target"),
        ("--target cost --positive banana", "'high' or 'low'"),
        ("--target site", "with more than 2 classes, positive must be"),
        ("--target cost --samples 5", "--samples does not apply"),
        ("--target cost --box 99", "must be an integer in"),
        ("--target cost --plot-box box.gif", "extension"),
        ("--target cost --trajectory costs.csv", "it is an input"),
    ],
)
def test_invalid_flags_are_reported(run, costs, flags, message):
    status, _, err = run(f"discover costs.csv {FAST_FLAGS} {flags}")
    assert status == 2
    assert message in err


def test_the_default_forest_learns_from_categories_dates_and_missing_values():
    X = make_table()
    forest = make_random_forest(px.Schema.infer(X), seed=0).fit(X[::2], is_failure(X)[::2])
    assert forest.score(X[1::2], is_failure(X)[1::2]) > 0.8


def test_the_trade_off_shows_every_box(discovery):
    ax = discovery.plot(create_offscreen_axes((7, 4)))
    points = {tuple(point) for collection in ax.collections[:-2] for point in collection.get_offsets().tolist()}
    assert points == set(zip(discovery.trajectory["coverage"], discovery.trajectory["density"], strict=True))


def test_the_range_plot_shows_each_bounds_density_gain(discovery):
    text = render_figure(discovery.plot_box(ax=create_offscreen_axes((8, 4)), resample=True).figure, ".svg").decode()
    for _, bound in discovery.bounds().iterrows():
        assert f"density {round(100 * bound['density_gain']):+d}," in text
        assert f"found in {bound['found']:.0%}" in text


def test_the_highlighted_rows_in_the_drawn_box_equal_its_support(discovery):
    panels = discovery.plot_pairs(ax=Figure().subplots(1, 3))
    for ax in panels:
        highlighted = np.concatenate([line.get_xydata() for line in ax.lines if line.get_alpha() > 0.5])
        assert (
            sum(patch.get_bbox().count_contains(highlighted) for patch in ax.patches)
            == discovery.box().rules[0].support
        )
    with pytest.raises(px.ParameterError, match="ax must have 3 axes"):
        discovery.plot_pairs(ax=panels[0])
