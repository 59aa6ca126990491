"""Cut-offs, probabilities, weights and certificates on the command line."""

import io
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import psyke_ext as px

INPUTS = ["debt", "age"]
DATA = "loans.csv --target loan --model m.joblib"
CART = f"extract {DATA} --method cart --max-rules 4"


def make_applicants(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 2)).round(3), columns=INPUTS)
    risk = 2 * table["debt"] - table["age"] + rng.logistic(size=n_rows)
    return table.assign(loan=np.where(risk > 2, "bad", "good"), copies=rng.integers(0, 4, n_rows))


LOANS = make_applicants(400, seed=0)
NEW = make_applicants(600, seed=1)
MODEL = LogisticRegression().fit(LOANS[INPUTS], LOANS["loan"])
RISKS = MODEL.predict_proba(NEW[INPUTS])[:, 0]


@pytest.fixture(autouse=True)
def files(run):
    LOANS.to_csv("loans.csv", index=False)
    NEW[INPUTS[::-1]].to_csv("new.csv", index=False)
    joblib.dump(MODEL, "m.joblib")


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def save_deferring_theory(output, schema):
    """Save rules that predict up to a debt of 0, defer up to 1, and match no row above that."""
    rules = [px.Rule([px.Interval("debt", high=0)], output), px.Rule([px.Interval("debt", high=1)], px.Defer())]
    px.Theory(rules, px.Schema([px.Feature(name) for name in INPUTS], "loan", **schema)).save("t.json")


def test_a_cutoff_decision_is_explained_and_scored(run):
    status, out, _ = run(f"{CART} --cutoff 0.15 --positive bad --default-class good -o t.json")
    assert status == 0
    assert "P(bad) >= 0.15" in out
    assert px.Theory.load("t.json").rules[-1].output.plain == "good"
    predictions = parse_csv(run("predict t.json new.csv")[1])["loan"]
    assert np.mean((predictions == "bad") == (RISKS >= 0.15)) > 0.85 > np.mean((predictions == "bad") == (RISKS >= 0.5))
    out = run("explain t.json --given debt=-3 --given age=0 --want bad --model m.joblib")[1]
    change = px.Theory.load("t.json").counterfactual({"debt": -3, "age": 0}, "bad")
    is_bad = MODEL.predict_proba(change.row[INPUTS])[0, 0] >= 0.15
    assert ("The model itself gives" in out) == is_bad


def test_a_probability_is_explained_for_the_default_model(run):
    run("extract loans.csv --target loan --weight copies --method cart --response probability --positive bad -o t.json")
    assert px.Theory.load("t.json").schema.names == tuple(INPUTS)
    assert np.corrcoef(parse_csv(run("predict t.json new.csv")[1])["P(bad)"], RISKS)[0, 1] > 0.8
    assert run("check t.json --then 0..1")[0] == 0
    status, _, err = run(f"report t.json {DATA} --weight copies")
    assert (status, "warning" in err) == (0, False)
    assert "observed" in Path("report.html").read_text()


def test_synthesized_rows_are_labeled_with_the_response(run):
    rows = parse_csv(run(f"synthesize {DATA} --weight copies --response probability --positive bad --rows 20")[1])
    assert rows["P(bad)"].to_numpy() == pytest.approx(MODEL.predict_proba(rows[INPUTS])[:, 0])


def test_a_weight_column_equals_repeated_rows(run):
    LOANS.loc[LOANS.index.repeat(LOANS["copies"])].to_csv("repeated.csv", index=False)
    run(f"{CART} --holdout 0 --weight COPIES -o weighted.json")
    run(f"{CART.replace('loans', 'repeated')} --holdout 0 -o repeated.json")
    assert px.Theory.load("weighted.json").rules == px.Theory.load("repeated.json").rules


def test_a_cutoff_applies_to_one_of_several_outputs(run):
    joblib.dump(LinearRegression().fit(LOANS[INPUTS], LOANS[INPUTS]), "two.joblib")
    LOANS.assign(years=LOANS["age"]).to_csv("two.csv", index=False)
    flags = "--target years --model two.joblib --model-output 1 --cutoff 0.5 --default-class true"
    assert run(f"extract two.csv {flags} --method cart -o t.json")[0] == 0
    theory = px.Theory.load("t.json")
    assert (theory.features, theory.rules[-1].output.plain) == (("age",), True)


def test_compare_takes_a_response_weights_and_a_default_class(run):
    status, _, _ = run(f"compare {DATA} --methods cart --cutoff 0.9 --weight copies --default-class good -o c.csv")
    assert status == 0
    assert pd.read_csv("c.csv")["fidelity"].item() > 0.8


def test_certified_rules_and_the_model_together_predict_every_row(run):
    flags = "--cutoff 0.15 --positive bad --fidelity 0.97 --max-rules 4"
    status, out, err = run(f"certify {DATA} --calibration new.csv {flags} -o t.json --plot c.svg")
    theory = px.Theory.load("t.json")
    assert (status, theory.certificate.n_rows, theory.certificate.fidelity) == (0, 600, 0.97)
    assert str(theory) in out
    assert "warning" not in err
    assert "<svg" in Path("c.svg").read_text()
    predictions = parse_csv(run("predict t.json new.csv --model m.joblib")[1])
    is_deferred = pd.isna(theory.predict(NEW))
    assert is_deferred.any()
    assert predictions["answered_by"].tolist() == np.where(is_deferred, "model", "rules").tolist()
    is_error = (predictions["loan"] == "bad") != (RISKS >= 0.15)
    assert (is_error.sum(), is_error[is_deferred].sum()) == (theory.certificate.n_wrong, 0)


def test_saved_rules_are_certified_on_the_rows_that_extract_held_out(run):
    run(f"{CART} -o plain.json")
    status, _, err = run(f"certify {DATA} --theory plain.json --fidelity 0.8 --calibration 0.25 -o t.json")
    assert (status, px.Theory.load("t.json").certificate.n_rows) == (0, 100)
    assert "warning" not in err


def test_the_default_model_is_not_trained_on_the_calibration_rows(run, monkeypatch):
    from psyke_ext.cli import certify
    from psyke_ext.model_selection import default_models

    row_indices = {}
    train = default_models.BoostedTrees.__init__

    def spy_train(self, X, *others):
        row_indices["training"] = set(X.index)
        train(self, X, *others)

    def spy_certify(*arguments, calibration, **options):
        row_indices["calibration"] = set(calibration.index)
        return px.certify(*arguments, calibration=calibration, **options)

    monkeypatch.setattr(default_models.BoostedTrees, "__init__", spy_train)
    monkeypatch.setattr(certify, "certify", spy_certify)
    status, out, err = run("certify loans.csv --target loan --ignore copies --fidelity 0.999 --max-rules 3")
    assert (len(row_indices["calibration"]), len(row_indices["training"] | row_indices["calibration"])) == (100, 400)
    assert len(row_indices["training"]) == 300
    assert (status, "Nothing is certified" in out, "held out" in err) == (1, True, False)


def test_predict_distinguishes_deferred_rows_from_unmatched_ones(run):
    save_deferring_theory(px.Label(1), {"classes": [0, 1], "label_dtype": "int64"})
    Path("rows.csv").write_text("debt,age\n-1,0\n0.5,0\n2,0\n")
    _, out, err = run("predict t.json rows.csv --show-rule")
    assert out == "loan,answered_by,rule\n1,rules,1\n,deferred,2\n,no rule,\n"
    assert "1 deferred" in err


def test_only_uncovered_rows_reach_the_model(run):
    save_deferring_theory(px.Constant(7), {})
    Path("rows.csv").write_text("debt,age\n-1,10\n0.5,20\n2,30\n")
    Path("strict_bank.py").write_text("def f(rows):\n    assert (rows.debt > 0).all()\n    return rows.age / 4\n")
    out = run("predict t.json rows.csv --model strict_bank:f")[1]
    assert out == "loan,answered_by\n7.0,rules\n5.0,model\n7.5,model\n"
    assert "The model gives loan = 5" in run("explain t.json rows.csv --row 2 --model strict_bank:f")[1]
    out = run("explain t.json rows.csv --row 2 --model strict_bank:f --want 7 --fixed debt")[1]
    assert "The model gives loan = 5" in out
    assert "the model may give it where the rules defer" in out


def test_a_blank_row_reaches_a_model_of_text_with_a_warning(run):
    jobs = pd.DataFrame({"job": ["clerk", "owner", np.nan], "town": ["Bari", "Bari", "Pisa"]})
    joblib.dump(make_pipeline(OneHotEncoder(), LinearRegression()).fit(jobs, [1.0, 2.0, 3.0]), "pay.joblib")
    rules = [px.Rule([px.OneOf("job", ["clerk"])], px.Constant(1)), px.Rule([], px.Defer())]
    px.Theory(rules, px.Schema.infer(jobs, "pay")).save("t.json")
    Path("rows.csv").write_text("job,town\n,Pisa\n")
    _, out, err = run("predict t.json rows.csv --model pay.joblib")
    assert parse_csv(out)["pay"].item() == pytest.approx(3)
    assert "line 2 has no value that the rules use" in err


def test_a_deferral_is_a_valid_desired_outcome(run):
    save_deferring_theory(px.Label("good"), {"classes": ["bad", "good"]})
    assert run("check t.json --when 'debt > 0' --when 'debt <= 1' --then defer")[0] == 0
    assert run("check t.json --when 'debt <= 1' --then defer")[0] == 1
    assert run("check t.json --when 'debt <= 1' --then good")[0] == 1
    assert run("check t.json --when 'debt <= 1' --then good --answered-only")[0] == 0
    assert "Change debt" in run("explain t.json --given debt=-1 --want defer")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{CART} --weight loan", "cannot also be the --target"),
        (f"{CART} --weight age", "is an input of the model"),
        ("extract loans.csv --target loan --weight age", "'age' is negative in row 1"),
        (f"{CART} --positive worse", "the classes are 'bad', 'good'"),
        (f"{CART} --default-class worse", "worse"),
        ("extract loans.csv --target loan --model-output 1", "--model-output does not apply without --model"),
        ("report loan.json --cutoff 0", "--cutoff does not apply to a saved theory"),
        ("predict loan.json loans.csv --positive 1", "--positive does not apply without --model"),
        ("study loans.csv --target loan --cutoff 0.1", "unrecognized"),
        (f"compare {DATA} --response probability --class-weight balanced", "--class-weight does not apply to numbers"),
        (f"certify {DATA} --theory loan.json --max-rules 3", "--max-rules does not apply with --theory"),
        (f"certify {DATA} --calibration new.csv --holdout 0.5", "--holdout does not apply with --calibration"),
        (f"certify {DATA} --calibration loans.csv", "other rows than DATA"),
        (f"certify {DATA} --weight copies --calibration 0.5", "--weight does not apply without a --calibration file"),
        (f"certify {DATA} --holdout 0.5", "--calibration is required, because --model"),
        (f"certify {DATA} --calibration 25", "--calibration must be a number in (0, 0.9)"),
        (f"certify {DATA} --calibration new.csv -o new.csv", "it is an input"),
        (f"certify {DATA} --response probability --calibration 0.5", "is required for regression"),
    ],
)
def test_a_flag_that_cannot_apply_is_an_error(run, command, message):
    status, _, err = run(command)
    assert status == 2
    assert message in err
