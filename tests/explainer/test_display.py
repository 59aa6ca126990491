"""The display of an explainer and of its results in a console and in a notebook."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

import psyke_ext as px

X = pd.DataFrame({"<b>income": range(100), "savings": range(990, -10, -10)})
ROW = {"<b>income": 40, "savings": 600}
ROWS = pd.DataFrame([ROW, ROW | {"savings": 700}], index=["ann", "bob"])


def predict_loan(rows):
    return np.where((rows["<b>income"] >= 50) | (rows["savings"] >= 800), "grant", "deny")


@pytest.fixture(scope="module")
def explainer():
    return px.Explainer(predict_loan, X)


def count_table_rows(html):
    return html.partition("<tbody>")[2].count("<tr>")


@pytest.mark.parametrize(
    ("method", "rows", "row_count", "expected_text"),
    [
        ("counterfactuals", ROW, 2, "savings from 600 to 800"),
        ("counterfactuals", ROWS, 4, "savings from 700 to 800"),
        ("counterfactual", ROWS, 2, "<th>bob</th>"),
        ("reasons", ROW, 2, "savings = 600 is too low"),
        ("rule", ROWS, 2, "<th>coverage</th>"),
    ],
)
def test_results_display_as_escaped_html_tables(explainer, method, rows, row_count, expected_text):
    results = getattr(explainer, method)(rows)
    html = results._repr_html_()
    assert count_table_rows(html) == row_count
    assert expected_text in html
    assert "&lt;b&gt;income" in html and "<b>" not in html
    assert pickle.loads(pickle.dumps(results))._repr_html_() == html


def test_results_without_records_display_their_text(explainer):
    cases = {
        "No change was found": explainer.counterfactuals(ROW, fixed=list(ROW)),
        "No change is needed": explainer.counterfactuals(ROW, "deny"),
        "already": explainer.reasons(ROW, wanted="deny"),
        "The model has confirmed it.": explainer.counterfactual(ROW),
        "Refuted": explainer.check(ignores="savings"),
    }
    for expected_text, result in cases.items():
        assert expected_text in result._repr_html_()
        assert "<table" not in result._repr_html_()


def test_long_table_is_truncated_in_html(explainer, monkeypatch):
    monkeypatch.setattr("psyke_ext.explainer.batch_search._MAX_HTML_RECORDS", 3)
    html = explainer.counterfactuals(ROWS)._repr_html_()
    assert count_table_rows(html) == 3
    assert "The first 3 lines are shown" in html


def test_explainer_repr_is_one_line(explainer):
    assert repr(explainer) == "Explainer(predict_loan, 100 rows, 2 features)"
    pipeline = make_pipeline(StandardScaler(), PolynomialFeatures(), MinMaxScaler(), LogisticRegression())
    pipeline.fit(X, predict_loan(X))
    assert "\n" in repr(pipeline)
    with_cutoff = px.Explainer(pipeline, X, cutoff=0.7, positive="grant")
    assert repr(with_cutoff) == "Explainer(Pipeline, P(grant) >= 0.7, 100 rows, 2 features)"
