"""Every entry point that takes rows rejects a spelling variant of a category, which the file readers match."""

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.io.dialect import TableDialect
from psyke_ext.io.tables import read_table
from tests.support.theories import make_loan_theory

ROWS = pd.DataFrame(
    {"income": np.linspace(10, 90, 60), "age": 30, "job": ["none", "clerk", "owner"] * 20, "has home": False}
)


def predict_loan(rows):
    return np.where((rows["job"] != "none") & (rows["income"] > 50), "grant", "deny")


ENTRY_POINTS = {
    "predict": lambda theory, rows: theory.predict(rows),
    "apply": lambda theory, rows: theory.apply(rows),
    "explain": lambda theory, rows: theory.explain(rows.iloc[0]),
    "counterfactual": lambda theory, rows: theory.counterfactual(rows.iloc[0], "grant"),
    "possible": lambda theory, rows: theory.possible({"job": rows["job"][0]}),
    "tested_on": lambda theory, rows: theory.tested_on(rows, predict_loan),
    "refit": lambda theory, rows: theory.refit(predict_loan, rows),
    "to_facts": lambda theory, rows: px.to_facts(rows, theory),
    "PrologEngine": lambda theory, rows: px.PrologEngine(theory, "swi").predict(rows),
    "OwlReasoner": lambda theory, rows: px.OwlReasoner(theory, "sparql").predict(rows),
    "Hybrid": lambda theory, rows: px.Hybrid(predict_loan, theory).predict(rows),
    "Explainer": lambda theory, rows: px.Explainer(predict_loan, ROWS).reasons(rows.iloc[0]),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("variant", ["NONE", " none "])
def test_a_variant_is_an_error(entry_point, variant):
    with pytest.raises(px.DataError, match=f"column 'job' holds {variant!r}.*did you mean 'none'"):
        ENTRY_POINTS[entry_point](make_loan_theory(), ROWS.replace({"none": variant}))


@pytest.mark.parametrize(
    ("category", "variant"),
    [("New York", "new_york"), ("größe", "GRÖSSE"), (7, "7.0"), (2.5, "2.50"), ("02134", "2134")],
)
def test_the_reader_matches_what_python_rejects(tmp_path, category, variant):
    feature = px.Feature("x", "categorical", (category, "other"))
    theory = px.Theory([px.Rule([px.OneOf("x", [category])], px.Constant(1))], px.Schema([feature]))
    with pytest.raises(px.DataError, match="did you mean"):
        theory.predict([{"x": variant}])
    (path := tmp_path / "rows.csv").write_text(f"x\n{variant}\n", "utf-8")
    assert theory.predict(read_table(path, TableDialect(), [], [feature])).tolist() == [1]


def test_declared_spellings_are_distinct_and_an_unseen_category_has_a_prediction(tmp_path):
    feature = px.Feature("x", "categorical", ("Oslo", "oslo", "A", "1.1"))
    rules = [px.Rule([px.OneOf("x", ["Oslo", "A", "1.1"])], px.Constant(1)), px.Rule([], px.Constant(0))]
    rows = pd.DataFrame({"x": ["Oslo", "oslo", "Rome", "A-", "1.10"]})
    assert px.Theory(rules, px.Schema([feature])).predict(rows).tolist() == [1, 0, 0, 0, 0]
    (path := tmp_path / "rows.csv").write_text("x\nOSLO\n")
    with pytest.raises(px.DataError, match="line 2, column 'x': 'OSLO' could be the category 'Oslo' or 'oslo'"):
        read_table(path, TableDialect(), [], [feature])
