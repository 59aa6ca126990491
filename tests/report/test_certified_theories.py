"""What the report shows of responses, certificates, deferring rules, classes, risks and weights."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy import stats
from sklearn.metrics import precision_score, recall_score

import psyke_ext as px
from psyke_ext.plotting.figures import create_offscreen_axes
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.response import Response
from tests.report.test_form import FILL_FORM_SCRIPT
from tests.report.test_page import INJECTION_STRINGS
from tests.support.certified_theories import attach_certificate, make_credit_theory, make_probability_theory
from tests.support.tables import StubClassifier

# Its `predict` never returns "bad". At a cutoff of 0.15, a debt of 50 or more is "bad".
RISK_MODEL = StubClassifier(lambda X: 0.003 * X["debt"])


def make_applicants(n_rows=200):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.uniform(0, 100, n_rows), "job": rng.choice(["clerk", "none"], n_rows)})
    return X, np.where(rng.random(n_rows) < X["debt"] / 200, "bad", "good")


def find_texts(page, selector):
    return [element.text for element in page.find_elements("css selector", selector)]


def test_a_certified_decision_is_scored_on_covered_rows(open_page):
    X, y = make_applicants()
    probability = RISK_MODEL.predict_proba(X)[:, 1]
    decisions = np.where(probability >= 0.15, "bad", "good")
    is_deferred = (X["debt"].between(30.5, 60.5) & (X["job"] == "none")).to_numpy()
    predictions = np.select([is_deferred, X["debt"] > 60.5], ["none", "bad"], "good")
    page = open_page(make_credit_theory().to_html(X, y, RISK_MODEL, group="job"))

    assert find_texts(page, "#response b") == [
        "a decision at a cut-off: whether the model’s probability of “bad” is at least 0.15"
    ]
    assert "90% confidence: the rules agree with the model on at least 95%" in find_texts(page, "#certificate")[0]
    assert find_texts(page, "#overall") == [f"{np.mean((predictions == decisions)[~is_deferred]):.1%}"]
    assert find_texts(page, "#deferred") == [f"{is_deferred.mean():.1%}"]

    for label, line in zip(["good", "bad"], find_texts(page, "#classes tr")[1:], strict=True):
        is_expected, is_predicted = decisions == label, predictions == label
        covered_recall = recall_score(is_expected[~is_deferred], is_predicted[~is_deferred])
        assert line.startswith(label)
        assert f"{is_expected.mean():.1%} {(is_expected & is_deferred).sum()} of {is_expected.sum()} " in line
        recall_text = (
            f"{(is_expected & is_predicted).sum()} of {(is_expected & ~is_deferred).sum()} ({covered_recall:.1%})"
        )
        assert line.endswith(f"{recall_text} {precision_score(is_expected, is_predicted):.1%}")

    deferring = find_texts(page, ".rules > li")[1]
    low, high = stats.binomtest((y[is_deferred] == "bad").sum(), is_deferred.sum()).proportion_ci(method="wilson")
    assert "then\nask the model" in deferring
    assert "agreement" not in deferring
    assert f"the model’s mean {probability[is_deferred].mean():.1%}" in deferring
    assert f"observed {np.mean(y[is_deferred] == 'bad'):.1%}\n95% interval {low:.1%} to {high:.1%}" in deferring
    assert find_texts(page, "#groups th")[1:4] == ["Rows", "Left to the model", "Agreement with the model"]
    assert "left to the model" in find_texts(page, ".bar-chart")[0]


@pytest.mark.filterwarnings("ignore:The certificate does not hold")  # it is synthetic
def test_a_probability_is_compared_within_the_certified_tolerance(open_page):
    X, y = make_applicants()
    theory = attach_certificate(make_probability_theory(), tolerance=0.1)
    errors = np.abs(theory.predict(X) - RISK_MODEL.predict_proba(X)[:, 1])
    page = open_page(theory.to_html(X, y, RISK_MODEL))
    assert find_texts(page, "h1") == ["3 rules for P(bad)"]
    assert find_texts(page, "#close") == [f"{np.mean(errors[~np.isnan(errors)] <= 0.1):.1%}"]
    assert find_texts(page, "#classes") == []

    page.execute_script(FILL_FORM_SCRIPT, [["96", "1"]])
    assert find_texts(page, "#result strong") == ["P(bad) is 1, by rule 1."]
    assert "Without that limit it would be 1.25." in find_texts(page, "#result li")
    page.execute_script(FILL_FORM_SCRIPT, [["96", "0"]])
    assert find_texts(page, "#result strong") == ["Ask the model: rule 2 gives no answer here."]


def test_without_rows_the_page_has_training_statistics_and_escapes_text(open_page):
    theory = make_credit_theory()
    response = Response("probability", INJECTION_STRINGS[0], 0.15, INJECTION_STRINGS[3])
    page = open_page(px.Theory(theory.rules, replace(theory.schema, response=response)).to_html())
    assert find_texts(page, "#deferred") == ["30.0%"]
    assert "the model’s mean 41.0%\nobserved 40.0%" in find_texts(page, ".risk")[0]
    assert f"“{INJECTION_STRINGS[0]}” in its output “{INJECTION_STRINGS[3]}”" in find_texts(page, "#response")[0]
    assert page.execute_script("return window.hit") is None


@pytest.mark.parametrize("source", [make_credit_theory, make_probability_theory])
def test_a_theory_that_defers_everywhere_has_no_score(source):
    X, y = make_applicants(40)
    rules = [px.Rule([], px.Defer())]
    certificate = Certificate(0.99, 0.95, 40, 0, 0, n_more_rows=300, candidates=[(0, 0, False)])
    certificate = certificate.bind_to_rules(rules, source().schema.response)
    html = px.Theory(rules, source().schema, certificate=certificate).to_html(X, y, group="job")
    assert '<strong id="deferred">100.0%' in html
    assert "About 300 more calibration rows" in html
    assert 'id="overall"' not in html
    assert not re.search(r"\bnan\b", re.sub(r'"data:.*?"', "", html))


def test_an_integer_weight_gives_the_statistics_of_repeated_rows(monkeypatch):
    monkeypatch.setattr("psyke_ext.report.page.build_charts", lambda *arguments: [])  # they are slow, and not compared
    X, y = make_applicants(60)
    weights = np.arange(60) % 4
    repeated = np.repeat(np.arange(60), weights)

    def extract_statistics(html):
        return html[: html.index("</ol>")].replace(", by their weights", "")

    weighted = make_credit_theory().to_html(X, y, RISK_MODEL, "job", sample_weight=weights)
    assert "90 given rows</b>, by their weights" in weighted
    assert extract_statistics(weighted) == extract_statistics(
        make_credit_theory().to_html(X.iloc[repeated], y[repeated], RISK_MODEL, "job")
    )
    with pytest.raises(px.ParameterError, match="sample_weight requires X"):
        make_credit_theory().to_html(sample_weight=weights)


@pytest.mark.parametrize("output", [px.Label("bad"), px.Constant(0.3)], ids=["classes", "numbers"])
def test_a_plot_hatches_what_is_deferred_and_not_what_no_rule_matches(output):
    schema = (make_credit_theory() if isinstance(output, px.Label) else make_probability_theory()).schema
    rules = [px.Rule([px.Interval("debt", low=70)], output), px.Rule([px.Interval("debt", low=35)], px.Defer())]
    model_ax, ax = px.Theory(rules, schema).plot(
        make_applicants()[0], RISK_MODEL, ["debt"], create_offscreen_axes((9, 4), 2)
    )
    assert "ask the model" in [text.get_text() for text in ax.get_legend().texts]
    assert len(np.unique(model_ax.collections[0].get_array()[0], axis=0)) > 1  # `predict` would give one color

    ax.collections[1].remove()  # the points
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]

    def count_colors(low, high):
        (left, y), (right, _) = ax.transData.transform([(low, 0.8), (high, 0.8)]).astype(int)
        return len(np.unique(pixels[y, left:right], axis=0))

    assert (count_colors(5, 30), count_colors(75, 95)) == (1, 1)
    assert count_colors(40, 65) > 1
