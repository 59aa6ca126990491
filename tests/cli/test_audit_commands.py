import csv
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.cli.statements import parse_condition_flag
from psyke_ext.io.dialect import TableDialect
from psyke_ext.model_selection.default_models import train_boosted_trees
from psyke_ext.model_selection.trials import HoldoutSplit
from tests.support.theories import make_loan_theory, make_price_theory, make_visit_theory


@pytest.fixture
def sales(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "price": (rng.random(300) * 2000).round(2),
            "town": rng.choice(["Oslo", "Bern", None], 300),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 365, 300), "D"),
        }
    )
    table["sold"] = np.where(
        (table["day"] > "2024-06-30") & ((table["price"] < 900) | table["town"].isna()), "yes", "no"
    )
    table.to_csv("sales.csv", index=False)
    return table


def test_messy_files_give_the_same_theory_and_predictions_as_the_clean_file(run, sales):
    messy = sales.rename(columns={"sold": " sold ", "price": "price "})
    text = messy.to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y", na_rep="?", lineterminator="\r\n")
    Path("messy.csv").write_bytes(f"\ufeffSales in 2024\r\n\r\n{text}".encode())
    messy.to_csv("messy.tsv.gz", sep="\t", index=False, date_format="%m/%d/%Y", na_rep="NULL")
    messy.to_excel("messy.xlsx", index=False, startrow=2)
    messy.to_parquet("messy.parquet")
    results = set()
    for name in ("sales.csv", "messy.csv", "messy.tsv.gz", "messy.xlsx", "messy.parquet"):
        flags = "--target sold" if name == "sales.csv" else "--target SOLD --categorical Town"
        assert run(f"extract {name} {flags} --method cart -o t.json")[0] == 0
        results.add((Path("t.json").read_text(), run(f"predict t.json {name}")))
    assert len(results) == 1
    assert "day > 2024-0" in str(px.Theory.load("t.json"))


def test_a_trailing_blank_record_is_skipped_by_extract_and_predicted_with_a_warning(run, sales):
    Path("padded.csv").write_text(Path("sales.csv").read_text() + ",,,\n")
    run("extract sales.csv --target sold --method cart -o t.json")
    run("extract padded.csv --target sold --method cart -o padded.json")
    assert Path("padded.json").read_text() == Path("t.json").read_text()
    _, out, err = run("predict t.json padded.csv")
    assert len(out.splitlines()) == 1 + len(sales) + 1
    assert "line 302 has no value that the rules use" in err


def test_predict_writes_one_header_for_several_chunks(run, sales, monkeypatch):
    run("extract sales.csv --target sold --method cart -o t.json")
    expected = run("predict t.json sales.csv --show-rule")
    monkeypatch.setattr("psyke_ext.io.tables.CHUNK_CELLS", 100)
    assert run("predict t.json sales.csv --show-rule") == expected


def test_report_from_a_table_and_from_a_saved_theory(run, sales):
    _, out, _ = run("report sales.csv --target sold --group TOWN -o t.json")
    page = Path("report.html").read_text()
    assert "<b>sales.csv, with 300 rows</b>" in page
    assert "<b>75 held-out rows</b>" in page
    assert "No model was given, so the command trained one" in page
    assert "the model’s mean" in page
    assert '<th scope="row">(missing)' in page
    assert "predictor: yes" in out
    assert run("report t.json sales.csv --target sold --group town -o again.html")[0] == 0
    assert "<b>300 given rows</b>" in Path("again.html").read_text()
    assert run("report t.json sales.csv --target sold --rows-are training --show-rows -o again.html")[0] == 0
    assert "<b>300 training rows</b>" in Path("again.html").read_text()
    assert "It shows values of real rows" in Path("again.html").read_text()
    assert "--show-rows does not apply without -o FILE.html" in run("extract sales.csv --target sold --show-rows")[2]
    assert run("report t.json -o bare.html")[0] == run("export t.json -o export.html")[0] == 0
    assert Path("bare.html").read_text() == Path("export.html").read_text() == px.Theory.load("t.json").to_html()


def test_compare_scores_on_rows_that_the_commands_model_was_not_trained_on(run, sales):
    with (
        mock.patch("psyke_ext.cli.training_data.train_boosted_trees", wraps=train_boosted_trees) as training,
        mock.patch.object(HoldoutSplit, "from_datasets", wraps=HoldoutSplit.from_datasets) as split,
    ):
        run("compare sales.csv --target sold --methods cart")
    training_index = training.call_args.args[0].index
    test_index = split.call_args.args[1].table.index
    assert len(test_index) > 0
    assert training_index.intersection(test_index).empty


def test_compare(run, sales):
    status, out, _ = run("compare sales.csv --target sold --max-rules 4 --methods cart REAL -o t.csv --plot t.png")
    table = pd.read_csv("t.csv", index_col="method")
    assert (status, set(table.index), table["fidelity"].min() > 0.9) == (0, {"CART", "REAL"}, True)
    assert "Scores on 75 held-out rows" in out
    assert Path("t.png").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("loan.json --when 'income > 60' --when 'AGE >= 26' --then grant", 0, "whenever income > 60 and age > 25"),
        ("loan.json --when 'income > 60' --when 'age >= 25' --then grant", 1, "age = 25"),
        ("loan.json --when '50.5 < income <= 90' --when \"job in {'clerk', 'owner'}\" --then GRANT", 0, "Proved"),
        ("loan.json --when 'income >= 50.5' --when 'job != none' --then grant", 1, "income = 50.5"),
        ("loan.json --when 'income is missing' --when 'has home = no' --then deny", 0, "Proved"),
        ("loan.json --when 'income is not missing' --when 'job is not missing' --then deny", 1, "Refuted"),
        ("loan.json --ignores job", 1, "With job = 'none'"),
        ("loan.json --never-falls age", 0, "about the theory"),
        ("loan.json --never-falls age --order grant deny", 1, "Refuted"),
        ("price.json --when '20 < size < 30' --when 'city = Oslo' --then 1..4", 0, "1 <= price <= 4"),
        ("visit.json --when 'day > 31.12.2023' --when 'cough = true' --then true", 0, "day > 2023-12-31"),
        ("loan.json --when 'job = pilot' --then deny", 2, "no category 'pilot'"),
        ("loan.json --when 'wage > 3' --then deny", 2, "no feature named 'wage'"),
        ("loan.json --when 'age > 9' --when 'age < 9' --then deny", 2, "no row meets"),
        ("loan.json --when old --then deny", 2, "not a condition"),
    ],
)
def test_check(run, arguments, status, text):
    make_price_theory().save("price.json")
    make_visit_theory().save("visit.json")
    result = run(f"check {arguments}")
    assert result[0] == status
    assert text in result[1] + result[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pay = <=50K", px.OneOf("pay", ["<=50K"])),
        ("pay != R and D", px.OneOf("pay", ["R and D"], negated=True)),
        ("pay in <=50K, 0<=X<200", px.OneOf("pay", ["<=50K", "0<=X<200"])),
        ("pay not in {'a, b', <=50K}", px.OneOf("pay", ["a, b", "<=50K"], negated=True)),
        ("pay = it's", px.OneOf("pay", ["it's"])),
        ("x=True = yes", px.OneOf("x=True", [True])),
        ("Age in years>30", px.Interval("age in years", 30)),
    ],
)
def test_a_condition_needs_no_quotes_or_braces(text, expected):
    pay = px.Feature("pay", "categorical", ("<=50K", "0<=X<200", "R and D", "a, b", "it's"))
    schema = px.Schema([pay, px.Feature("x=True", "boolean"), px.Feature("age in years")])
    assert parse_condition_flag(schema, text, TableDialect()) == [expected]


def test_diff_counts_rows_and_escapes_formulas(run):
    schema = px.Schema([px.Feature("=1+1"), px.Feature("other")], "@y", ("a", "b"))
    for name, threshold in (("old.json", 2), ("new.json", 5)):
        px.Theory(
            [
                px.Rule([px.Interval("=1+1", threshold), px.Interval("other", 0)], px.Label("a")),
                px.Rule([], px.Label("b")),
            ],
            schema,
        ).save(name)
    px.Theory([px.Rule([px.Interval("=1+1", 2)], px.Label("a")), px.Rule([], px.Label("b"))], schema).save("wide.json")
    Path("rows.csv").write_text("=1+1,other\n1,1\n3,1\n4,1\n9,1\n")
    status, out, _ = run("diff old.json new.json rows.csv")
    assert (status, "if 2 < =1+1 <= 5 and other > 0\n   @y goes from 'a' to 'b'  [2 rows, 50.0%]" in out) == (1, True)
    run("diff old.json wide.json -o d.csv --by rules")
    assert Path("d.csv").read_text().startswith("conditions,before,after,first_rule,second_rule")
    assert "does not apply without -o" in run("diff old.json wide.json --by rules")[2]
    run("diff old.json wide.json -o d.csv")
    assert list(csv.reader(Path("d.csv").read_text().splitlines()))[1][0].startswith("'=1+1 > 2")
    make_loan_theory().disjoint().save("same.owl")
    assert run("diff loan.json same.owl")[:2] == (0, "The theories agree on every possible row.\n")
