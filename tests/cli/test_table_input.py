"""The commands on rows that resemble annotations, on cells with units, and on outputs with a wrong extension."""

from pathlib import Path

import pandas as pd
import pytest

import psyke_ext as px


@pytest.fixture
def _staff_theory(run):
    rules = [px.Rule([px.Interval("staff", 15)], px.Label("large")), px.Rule([], px.Label("small"))]
    px.Theory(rules, px.Schema([px.Feature("staff")], "size", ("large", "small"))).save("staff.json")


@pytest.mark.usefixtures("_staff_theory")
@pytest.mark.parametrize(("last_row", "expected"), [("Total,30", "large"), (",", "small"), ("#1 Auto,10", "small")])
def test_three_rows_get_three_predictions(run, last_row, expected):
    Path("firms.csv").write_text(f"firm,staff\nAcme,10\nBolt,20\n{last_row}\n")
    status, output, _ = run("predict staff.json firms.csv")
    assert (status, output.split()) == (0, ["size", "small", "large", expected])
    assert len(run("explain staff.json firms.csv")[1].splitlines()) == 4


@pytest.mark.usefixtures("_staff_theory")
def test_a_short_row_is_an_error_with_its_line(run):
    Path("firms.csv").write_text("firm,staff,town\nAcme,10,Oslo\nBolt,20,Bern\n#1 Auto,10\n")
    status, output, messages = run("predict staff.json firms.csv")
    assert (status, output) == (2, "")
    assert "line 4 has 2 cell(s)" in messages


@pytest.mark.parametrize("name", ["other.json", "book.xlsx", "rows.parquet", "model.pkl", "rows.csv.gz"])
def test_csv_is_not_written_over_another_format(run, name):
    Path("rows.csv").write_text("income,age,job,has home\n60,30,clerk,true\n")
    Path(name).write_text("content")
    status, _, messages = run(f"predict loan.json rows.csv -o {name}")
    assert (status, Path(name).read_text()) == (2, "content")
    assert "the table is written as CSV" in messages


def test_a_theory_is_not_written_over_a_table(run):
    Path("data.csv").write_text("x\n1\n")
    assert run("export loan.json -o data.csv")[0] == 2
    assert Path("data.csv").read_text() == "x\n1\n"


@pytest.mark.parametrize(
    ("condition", "expected_kind"),
    [
        (None, "integer"),
        ('rows["term"] > 40', "integer"),
        ('rows["term"].str.startswith("60")', "categorical"),
    ],
)
def test_a_column_with_units_has_the_kind_that_the_model_takes(run, condition, expected_kind):
    loans = pd.DataFrame({"term": ["36 months", "60 months"] * 20, "late": ["no", "yes"] * 20})
    loans.to_csv("loans.csv", index=False)
    module = f"term_model_{expected_kind}"
    Path(f"{module}.py").write_text(f"def predict(rows):\n    return ({condition}).map({{True: 'yes', False: 'no'}})\n")
    model_flag = f"--model {module}:predict" if condition else ""
    assert run(f"extract loans.csv --target late --method cart {model_flag} -o late.json")[0] == 0
    assert px.Theory.load("late.json").schema["term"].kind == expected_kind
    assert run("predict late.json loans.csv")[1].split()[1:] == loans["late"].tolist()


def test_a_spelling_variant_in_the_held_out_rows_is_a_category(run):
    towns = ["Oslo", "Bern"] * 20
    for seed in range(4):
        rows = pd.DataFrame({"town": ["oslo", "OSLO", "bern", "BERN", *towns]})
        rows.assign(north=rows["town"].str.lower() == "oslo").to_csv("towns.csv", index=False)
        status, _, messages = run(f"extract towns.csv --target north --method cart --holdout 0.5 --seed {seed}")
        assert status == 0, messages


def test_class_labels_with_a_unit_stay_text_for_a_function(run):
    pd.DataFrame({"amount": range(40), "term": ["36 months"] * 20 + ["60 months"] * 20}).to_csv("t.csv", index=False)
    Path("term_labels.py").write_text(
        "def predict(rows):\n    return ['36 months' if amount < 20 else '60 months' for amount in rows['amount']]\n"
    )
    assert run("extract t.csv --target term --model term_labels:predict --method cart -o term.json")[0] == 0
    assert px.Theory.load("term.json").schema.classes == ("36 months", "60 months")
