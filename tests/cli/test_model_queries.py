"""`explain`, `check` and `query` with --model, compared with the model and the explainer in Python."""

import io
from pathlib import Path

import joblib
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px

X = pd.DataFrame({"income": range(30, 90), "debt": [9, 5, 1, 7] * 15})
Y = pd.Series(["grant" if income >= 40 or debt < 2 else "deny" for income, debt in X.to_numpy()], name="loan")
MODEL = DecisionTreeClassifier(random_state=0).fit(X, Y)
EXPLAIN = "explain people.csv --model m.joblib --target loan"


@pytest.fixture(autouse=True)
def files(run):
    X.assign(loan=Y).to_csv("people.csv", index=False)
    X.head(3).to_csv("new.csv", index=False)
    X.head(1).to_csv("one.csv", index=False)
    joblib.dump(MODEL, "m.joblib")
    rules = [px.Rule([px.Interval("income", low=39)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    px.Theory(rules, px.Schema(px.Schema.infer(X).features, "loan", ["deny", "grant"])).save("t.json")


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def test_one_row_gets_the_explainers_results_with_or_without_a_theory(run):
    explainer = px.Explainer(MODEL, X, px.Schema(target="loan"), random_state=4)
    row = X.iloc[[0]]
    status, out, _ = run(f"{EXPLAIN} --row 1 --changes 2 --seed 4 --save-rule rule.json")
    assert status == 0
    assert out.startswith("The model gives loan = 'deny'.\n")
    local_rule = explainer.rule(row)
    for result in (
        explainer.reasons(row),
        *explainer.counterfactuals(row, n=2),
        local_rule.rules[0],
        local_rule.certificate,
    ):
        assert str(result) in out
    assert px.Theory.load("rule.json").rules == local_rule.rules

    given = "--given income=30 --given debt=9 --real-rows people.csv"
    out_with_theory = run(f"explain t.json {given} --model m.joblib --changes 2 --seed 4")[1]
    assert out_with_theory.replace("The theory agrees, by rule 2.\n", "") == out


@pytest.mark.parametrize(
    ("constraints", "status", "text"),
    [
        ("--fixed INCOME", 0, "Change debt from 9 to"),
        ("--only-up debt --bounds income=50..", 0, "Change income from 30 to 50 "),
        ("--only-down income --bounds debt=5..9", 1, "No change was found within --only-down, --bounds"),
    ],
)
def test_a_counterfactual_satisfies_the_constraints(run, constraints, status, text):
    result = run(f"{EXPLAIN} --row 1 --want grant --reasons 0 --no-local-rule {constraints}")
    assert result[0] == status
    assert text in result[1]


def test_a_table_keeps_row_numbers_and_its_changes_are_accepted_by_the_model(run):
    Path("new.csv").write_text("debt,income\n9,30\n,\n1,32\n")
    status, _, err = run(
        "explain t.json new.csv --real-rows people.csv --model m.joblib --want grant --local-rule -o o.csv"
    )
    table = pd.read_csv("o.csv").set_index("row")
    assert status == 0
    assert "1 blank row" in err
    assert table["loan"].fillna("").to_dict() == {1: "deny", 2: "", 3: "grant"}  # the rules deny the last
    assert table.loc[3, "change"] == "none needed"
    assert table.loc[1, "reason_1"].startswith(("income", "debt"))
    assert table.loc[1, "confirmed_on"] in ("real", "generated", "not confirmed")
    name, _, _, _, new = table.loc[1, "change"].split()
    assert MODEL.predict(X.head(1).assign(**{name: int(new)})).tolist() == ["grant"]


def test_formulas_in_a_table_are_escaped_and_a_cutoff_is_applied(run):
    joblib.dump(DecisionTreeClassifier(max_depth=1).fit(X, Y.map({"deny": "=1+1", "grant": "@x"})), "f.joblib")
    command = "explain new.csv --real-rows people.csv --model f.joblib --changes 0 --reasons 0"
    assert parse_csv(run(command)[1])["output"].tolist() == ["'=1+1"] * 3
    assert parse_csv(run(f"{command} --cutoff 0.1 --positive @x")[1])["output"].tolist() == ["'@x"] * 3


def test_a_booster_with_numbered_classes_keeps_its_probabilities_and_gets_the_targets_labels(run):
    xgboost = pytest.importorskip("xgboost")
    booster = xgboost.XGBClassifier(n_estimators=3, learning_rate=1, min_child_weight=0).fit(X, Y == "grant")
    booster.save_model("x.json")
    out = run("explain people.csv --model x.json --target loan --row 1 --changes 0 --no-local-rule")[1]
    assert out.startswith("The model gives loan = 'deny'.")
    reasons = px.Explainer(booster, X).reasons(X.head(1))
    assert reasons
    assert all(f"{reason} (effect {reason.effect:.2g})" in out for reason in reasons)


def test_without_real_rows_the_model_verifies_the_theorys_counterfactual(run):
    status, out, _ = run("explain t.json --given income=30 --given debt=9 --want grant --model m.joblib")
    assert status == 0
    assert "The model itself gives that outcome" in out
    assert "--real-rows" in out.splitlines()[-1]


def test_each_verdict_on_the_model_has_its_own_status(run):
    Path("opaque_bank.py").write_text("def f(rows):\n    return rows.income >= 40\n")
    assert run("check t.json people.csv --model m.joblib --rule 1")[0] == 0
    status, out, _ = run("check t.json people.csv --model m.joblib --ignores debt")
    assert (status, run("check t.json --ignores debt")[0]) == (1, 0)
    assert "about the model" in out
    assert run("check people.csv --model opaque_bank:f --target loan --when 'income > 50' --then true")[0] == 3


def test_a_goal_queries_the_model(run, swipl):
    query = "query t.json --engine swi --model m.joblib"
    assert run(f"{query} 'loan_model_predict([income = 30, debt = 1], A)'")[1] == "A = grant\n"
    change = "'loan_model_change([income = 30, debt = 9], grant, [debt, bounds(income, 50, open)], C, _)'"
    assert run(f"{query} --data people.csv {change}")[1] == "C = [income = 50]\n"
    assert "--data" in run(f"{query} {change}")[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain people.csv --row 1", "add --model FILE"),
        ("explain t.json --given income=3 --given debt=1 --model m.joblib --reasons 2", "add --real-rows FILE"),
        ("explain t.json --given income=3 --real-rows people.csv --model m.joblib", "add --given for 'debt'"),
        ("explain t.json people.csv --model m.joblib --cutoff 0.2", "--cutoff does not apply with a theory"),
        ("explain one.csv --model m.joblib", "give more with --real-rows"),
        (f"{EXPLAIN} --bounds income=5", "must give a range"),
        (f"{EXPLAIN} --changes 0 --only-up debt", "--only-up does not apply with --changes 0"),
        (f"{EXPLAIN} --save-rule rule.json", "choose a --row"),
        (f"{EXPLAIN} --row 1 --save-rule people.csv", "would be overwritten"),
        ("check t.json --model m.joblib --ignores debt", "needs real rows"),
        ("check t.json people.csv --ignores debt", "DATA is for --model"),
        ("check people.csv --model m.joblib --rule 1", "without a theory"),
        ("query t.json true --data people.csv", "--data does not apply without --model"),
    ],
)
def test_invalid_flags_are_reported(run, command, message):
    status, out, err = run(command)
    assert (status, out) == (2, "")
    assert message in err


def test_a_cutoff_is_printed_with_the_prediction(run):
    out = run(f"{EXPLAIN} --row 1 --cutoff 0.3 --positive deny --changes 0 --reasons 0 --no-local-rule")[1]
    assert out == "The model gives loan = 'deny', decided by P(deny) >= 0.3.\n"


@pytest.mark.parametrize("subject", ["t.json", "people.csv --model m.joblib --target loan"])
def test_a_check_writes_its_counterexample_and_drops_no_statement(run, subject):
    assert run(f"check {subject} --ignores income -o found.csv")[0] == 1
    predictor = MODEL if "model" in subject else px.Theory.load("t.json")
    assert sorted(predictor.predict(pd.read_csv("found.csv")[list(X)])) == ["deny", "grant"]
    status, _, err = run(f"check {subject} --ignores income --ignores debt")
    assert (status, "--ignores is given twice" in err) == (2, True)
    assert "a --when of its own" in run(f"check {subject} --when 'debt = 1 and income = 30' --then deny")[2]


def test_an_empty_text_column_reaches_the_encoder_as_text(run):
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["job"]), remainder="passthrough")
    model = make_pipeline(encoder, DecisionTreeClassifier()).fit(X.assign(job=["a", "b"] * 30), Y)
    joblib.dump(model, "jobs.joblib")
    X.assign(job=None).to_csv("jobs.csv", index=False)
    assert "Change income from 30 to 40" in run("explain jobs.csv --model jobs.joblib --row 1 --no-local-rule")[1]
