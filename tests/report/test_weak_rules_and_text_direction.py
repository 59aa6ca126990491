"""The order of the weak rules, the text when every rule defers, and right-to-left names in equations."""

import re

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.support.loan_review import extract_section, extract_text

TABLE = pd.DataFrame({"x": np.arange(400.0)})
BODIES = [[px.Interval("x", high=high)] for high in (99, 199, 299)] + [[]]

# The left edge of the first occurrence of each text in the element that a selector matches.
MEASURE_LEFT_EDGES = """
const [selector, texts] = arguments;
const node = [...document.querySelectorAll(selector)].map((element) => element.firstChild)
  .find((node) => texts.every((text) => node?.data?.includes(text)));
return texts.map((text) => {
  const range = new Range();
  range.setStart(node, node.data.indexOf(text));
  range.setEnd(node, node.data.indexOf(text) + text.length);
  return range.getBoundingClientRect().left;
});
"""


def list_weak_rules(page):
    return re.findall(r'Rule (\d)</a>\s*<span class="mark poor"', extract_section(page, "weakest"))


def test_weak_classification_rules_are_listed_from_the_lowest_agreement():
    def predict(rows):
        error_percent = np.array([30, 0, 90, 60])[(rows["x"] // 100).astype(int)]
        return np.where(rows["x"] % 100 < error_percent, "b", "a")

    theory = px.Theory([px.Rule(body, px.Label("a")) for body in BODIES], px.Schema([px.Feature("x")], "y", ("a", "b")))
    assert list_weak_rules(theory.to_html(TABLE, predictor=predict)) == ["3", "4", "1"]


def test_weak_regression_rules_are_listed_from_the_largest_error():
    rules = [px.Rule(body, px.Constant(value)) for body, value in zip(BODIES, (300, 150, 1000, -200), strict=True)]
    page = px.Theory(rules, px.Schema([px.Feature("x")])).to_html(TABLE, predictor=lambda rows: rows["x"])
    assert list_weak_rules(page) == ["3", "4", "1"]


@pytest.mark.filterwarnings("ignore:.*certif:psyke_ext.PsykeWarning")
def test_no_rule_is_called_sound_when_nothing_is_certified():
    def predict(rows):
        return np.where(rows["x"] % 2 < 1, "a", "b")

    theory = px.certify(predict, TABLE, calibration=TABLE + 400, theory=px.CART(predict, max_rules=2).extract(TABLE))
    assert not theory.certificate.confirmed
    text = extract_text(extract_section(theory.to_html(TABLE, predictor=predict, rows_are="held-out"), "weakest"))
    assert "Nothing is certified, so no rule gives an answer" in text
    assert "No rule is weak" not in text


def test_right_to_left_names_do_not_reorder_an_equation(open_page):
    age, income = "גיל", "دخل"
    output = px.Linear(7, [px.Term(age, 22), px.Term(income, -333)])
    browser = open_page(px.Theory([px.Rule([], output)], px.Schema([px.Feature(age), px.Feature(income)])).to_html())
    edges = browser.execute_script(MEASURE_LEFT_EDGES, "#result li", ["22", age, "333", income])
    assert edges == sorted(edges)
