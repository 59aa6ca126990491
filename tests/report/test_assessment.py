"""The report's assessment of the model, of the theory, and of weak rules and groups."""

import re
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from lxml import html
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.model_selection.default_models import BoostedClassifier, BoostedTrees
from psyke_ext.rules.provenance import DEFAULT_MODEL_NAMES, Provenance

X = pd.DataFrame({"debt": np.arange(200.0)})
SCHEMA = px.Schema([px.Feature("debt", missing=True)], "risk", classes=["bad", "good"])


@pytest.fixture(autouse=True)
def disable_charts(monkeypatch):
    monkeypatch.setattr(
        "psyke_ext.report.page.build_charts", lambda *arguments: []
    )  # they are slow, and not tested here


def predict_risk(rows):
    return np.where(rows["debt"] >= 160, "bad", "good")


def build_threshold_theory(*thresholds):
    rules = [px.Rule([px.Interval("debt", low=threshold)], px.Label("bad")) for threshold in thresholds]
    return px.Theory([*rules, px.Rule([], px.Label("good"))], SCHEMA)


def extract_texts(page, path):
    """Return the text of each element at an id, or at a path that starts with one."""
    name, _, rest = path.partition("/")
    elements = html.fromstring(page).xpath(f"//*[@id='{name}']" + (f"//{rest}" if rest else ""))
    return [" ".join(" ".join(element.itertext()).split()) for element in elements]


def test_the_page_opens_with_the_model_its_accuracy_the_rows_the_date_and_the_version():
    y = np.where(X["debt"] >= 150, "bad", "good")
    model = DecisionTreeClassifier().fit(X, predict_risk(X))
    theory = px.CART(model).extract(X[::2])
    page = theory.to_html(X[1::2], y[1::2], model, rows_are="held-out", model_name="v2.joblib", data_name="loans.csv")
    (about,) = extract_texts(page, "about")
    accuracy = accuracy_score(y[1::2], model.predict(X[1::2]))
    for fact in ["v2.joblib", "DecisionTreeClassifier", "loans.csv", "100 training rows", "100 held-out rows"]:
        assert fact in about
    assert f"accuracy is {accuracy:.1%} on the held-out rows. Always answering “good” would be right on 75.0%" in about
    assert str(date.today().year) in about
    assert px.__version__ in about
    assert page.index('id="about"') < page.index('id="verdict"') < page.index('id="rules"')
    assert "Stand-in" not in about
    other = DummyClassifier().fit(X, y)
    assert "made from one of the kind DecisionTreeClassifier" in extract_texts(theory.to_html(X, y, other), "model")[0]


def test_a_saved_theory_records_that_its_model_was_the_default():
    assert set(DEFAULT_MODEL_NAMES) == {BoostedTrees.__name__, BoostedClassifier.__name__}
    theory = replace(build_threshold_theory(159), provenance=Provenance("BoostedTrees", 50))
    assert "says nothing about any model that you use" in extract_texts(theory.to_html(), "model")[0]


@pytest.mark.parametrize(
    ("threshold", "verdict"),
    [
        (159, "follow the model closely"),
        (169, "only roughly. Read them as an outline, and ask the model before you decide a case. They catch 30 of"),
        (185, "do not follow the model well"),  # 87% agreement, but 14 of the 40
        (110, "no better than always answering “good”"),
    ],
)
def test_the_grade_depends_on_the_baseline_and_the_rare_class(threshold, verdict):
    theory = build_threshold_theory(threshold)
    page = theory.to_html(X, predictor=predict_risk, rows_are="held-out")
    assert verdict in extract_texts(page, "verdict")[0]
    assert extract_texts(page, "overall") == [f"{accuracy_score(predict_risk(X), theory.predict(X)):.1%}"]
    assert extract_texts(page, "baseline") == ["80.0%"]
    assert f"{min(40, 199 - threshold)} of 40" in extract_texts(page, "classes/tr")[1]


def test_training_rows_and_few_rows_get_no_good_grade():
    theory = px.CART(predict_risk).extract(X)
    for page in (theory.to_html(X, predictor=predict_risk), theory.to_html()):
        assert extract_texts(page, "verdict/strong") == ["This report does not test the rules."]
        assert "held-out row" not in extract_texts(page, "rules")[0]
        assert all("Untested" in rule and "training row" in rule for rule in extract_texts(page, "rules/ol/li"))
    assert "Too few rows" in extract_texts(theory.to_html(X[::10], predictor=predict_risk), "verdict")[0]


def test_weak_and_untested_rules_have_badges():
    page = build_threshold_theory(500, 196, 170, 140).to_html(X, predictor=predict_risk, rows_are="held-out")
    assert extract_texts(page, "rules/div[@class='title']") == [
        "Rule 1 Untested",
        "Rule 2 Barely tested",
        "Rule 3",
        "Rule 4 Weak",
        "Rule 5",
    ]
    assert (
        extract_texts(page, "cautions/li")[0]
        == "Rule 4 Weak It agrees with the model on 36.7% of its 30 held-out rows."
    )


def test_a_rule_that_is_weak_in_training_is_marked_unless_it_has_enough_test_rows():
    theory = build_threshold_theory(500, 196, 170)
    rules = [replace(rule, support=11, fidelity=8 / 11) for rule in theory.rules]
    page = px.Theory(rules, theory.schema).to_html(X, predictor=predict_risk, rows_are="held-out")
    titles = extract_texts(page, "rules/div[@class='title']")
    assert titles == ["Rule 1 Weak Untested", "Rule 2 Weak Barely tested", "Rule 3", "Rule 4"]
    assert "only 72.7% of its training rows" in extract_texts(page, "cautions/li")[0]


def test_a_rule_shows_training_and_held_out_statistics():
    rule = px.Rule([px.Interval("debt", low=140)], px.Label("bad"), support=12, fidelity=1.0)
    page = px.Theory([rule], SCHEMA).to_html(X, predictor=predict_risk, rows_are="held-out")
    assert re.search(
        "59 held-out rows .* agreement 67.8% .* 12 training rows: agreement 100.0%", extract_texts(page, "rule-1")[0]
    )
    assert extract_texts(page, "unmatched") == ["70.5%"]


def test_each_condition_is_on_a_separate_line():
    schema = px.Schema([px.Feature("age", missing=True), px.Feature("debt")], "risk", classes=["bad"])
    conditions = [px.Interval("age", 20, 30, missing=True), px.Interval("debt", low=5)]
    page = px.Theory([px.Rule(conditions, px.Label("bad"))], schema).to_html()
    assert extract_texts(page, "rule-1/div[@class='conditions']/div") == [
        "If age is above 20 and at most 30 (or is missing)",
        "and debt is above 5",
        "then risk is bad",
    ]


def test_a_regression_group_shows_its_r2_and_mean_error():
    def model(rows):
        return rows["debt"] + np.where(rows["debt"] < 100, 1, 20) * np.sin(rows["debt"])

    theory = px.Theory([px.Rule([], px.Linear(0, [px.Term("debt", 1)]))], px.Schema([px.Feature("debt")], "fee"))
    group = np.where(X["debt"] < 100, "low", "high")
    page = theory.to_html(X, predictor=model, group=group)
    table = theory.by_group(X, group, 2 * model(X), model)
    for name, line in zip(["high", "low"], extract_texts(page, "groups/tbody/tr"), strict=True):
        rows = X[group == name]
        error, r2 = mean_absolute_error(model(rows), rows["debt"]), r2_score(model(rows), rows["debt"])
        assert line == f"{name}{' Weak' * (name == 'high')} 100 {error:.4g} {r2:.3f}"
        assert table.loc[name, ["mae_to_model", "r2_to_model"]].tolist() == pytest.approx([error, r2])
        assert table.loc[name, "r2_to_truth"] == pytest.approx(r2_score(2 * model(rows), rows["debt"]))
    assert extract_texts(page, "error") == [f"{mean_absolute_error(model(X), X['debt']):.4g}"]


def test_groups_disclose_no_row_without_show_rows():
    salaries = np.random.default_rng(0).uniform(1e4, 9e4, len(X))
    names = np.where(X["debt"] == 7, "the only one", "many")
    theory = build_threshold_theory(159)
    for group, rare_text in [(salaries, repr(float(salaries.max()))), (names, "the only one")]:
        assert rare_text not in theory.to_html(X, predictor=predict_risk, group=group)
        assert rare_text in theory.to_html(X, predictor=predict_risk, group=group, show_rows=True)
    quartiles = extract_texts(theory.to_html(X, group=salaries), "groups/tbody/tr")
    threshold_text, n_rows = re.fullmatch(r"up to (\d+) (\d+)", quartiles[0]).groups()
    assert (salaries <= int(threshold_text)).sum() == int(n_rows) == 50


def test_an_accuracy_at_a_cutoff_is_labeled():
    model = DummyClassifier().fit(X, predict_risk(X))  # gives "bad" 20%, so it is right on 80% without a cut-off
    oracle = px.Oracle(model, cutoff=0.1, positive="bad")
    page = px.CART(oracle).extract(X).to_html(X, predict_risk(X), predictor=oracle)
    assert extract_texts(page, "accuracy")[0].startswith("At this cut-off, the model’s own accuracy is 20.0% on")


def test_the_page_of_a_clustering_mentions_no_model():
    blobs = pd.DataFrame({"size": np.random.default_rng(0).normal(np.repeat([0, 20], 50))})
    page = html.fromstring(px.CREAM().extract(blobs).to_html(blobs, rows_are="training"))
    (main,) = page.xpath("//main")
    assert "CREAM, which has found 2 clusters" in main.text_content()
    assert not re.search("model|Untested", main.text_content())
