"""Every source of a theory with a numeric cutoff, against every consumer that compares it with a model or with y."""

import html
import pickle
import re
import zipfile
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import psyke_ext as px
from psyke_ext.cli.main import main

SAVED = Path(__file__).parent.parent / "saved"


def make_rows(seed, row_count=300):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"load": rng.integers(0, 50, row_count), "rain": rng.integers(0, 50, row_count)})


def compute_cost(rows):
    return 20.0 * rows["load"].to_numpy()


X, X_NEW = make_rows(0), make_rows(1)
COST = pd.Series(compute_cost(X), name="cost")
MODEL = DecisionTreeRegressor(random_state=0).fit(X, COST)
SEARCH = {"n_samples": 500, "max_features": 1}


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def extract_by_command(directory, command, *flags):
    with chdir(directory):
        assert run_command(command, "rows.csv", "--target=cost", "--model=model.pkl", *flags, "-o", "made.json") == 0
        return px.Theory.load("made.json")


def extract_subgroup(**options):
    return px.PRELIM(MODEL, white_box=px.make_white_box("bi", **options), n_samples=500).extract(X, COST)


# Each source has its theory, and the comparison that gives True.
SOURCES = {
    "discover high": (lambda _: px.discover(MODEL, X, COST, cutoff=700, **SEARCH).box(), ">= 700"),
    "discover low": (lambda _: px.discover(MODEL, X, COST, positive="low", cutoff=285, **SEARCH).cover(), "< 285"),
    "discover without y": (lambda _: px.discover(MODEL, X, positive="low", cutoff=285, **SEARCH).box(), "< 285"),
    "discover with oracle": (lambda _: px.discover(px.Oracle(MODEL, cutoff=700), X, **SEARCH).box(), ">= 700"),
    "discover command": (
        lambda directory: extract_by_command(
            directory, "discover", "--positive=low", "--cutoff=285", "--samples=500", "--no-resamples"
        ),
        "< 285",
    ),
    "saved by 0.1.0": (lambda _: px.Theory.load(SAVED / "scenario-0.1.0.json"), "< 285"),
    "subgroup low": (lambda _: extract_subgroup(positive="low", cutoff=285), ">= 285"),
    "subgroup without model": (lambda _: px.make_white_box("bi", cutoff=700).learn(X, COST), ">= 700"),
    "subgroup command": (
        lambda directory: extract_by_command(
            directory, "extract", "--method=prelim", "--white-box=bi", "--positive=low", "--cutoff=285"
        ),
        ">= 285",
    ),
    "tree": (lambda _: px.CART(px.Oracle(MODEL, cutoff=700)).extract(X, COST), ">= 700"),
    "tree low": (lambda _: px.CART(px.Oracle(MODEL, cutoff=285, positive="low")).extract(X, COST), "< 285"),
}


class Case(NamedTuple):
    theory: px.Theory
    comparison: str

    def decide(self, rows):
        operator, cutoff = self.comparison.split()
        return (compute_cost(rows) >= float(cutoff)) == (operator == ">=")

    def compute_agreement(self, rows):
        return np.mean((self.theory.apply(rows) >= 0) & (self.theory.predict(rows) == self.decide(rows)))

    @property
    def label(self):
        return self.theory.rules[0].output.plain

    @property
    def row_index(self):
        """A row that is far from the cutoff, and that the first rule covers."""
        covered = X[self.theory.apply(X) == 0]
        return int((covered["load"] - 25).abs().idxmax())


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("cutoffs")
    X.assign(cost=COST).to_csv(path / "rows.csv", index=False)
    (path / "model.pkl").write_bytes(pickle.dumps(MODEL))
    return path


@cache
def build_case(source, directory):
    build_theory, comparison = SOURCES[source]
    return Case(build_theory(directory), comparison)


# The commands start from a saved file, so one source of each stored response is enough for them.
with_each_response = pytest.mark.parametrize(
    "case", ["discover high", "discover command", "subgroup low"], indirect=True
)


@pytest.fixture(params=SOURCES)
def case(request, directory):
    return build_case(request.param, directory)


@pytest.fixture
def run(case, directory, monkeypatch, capsys):
    """Return a function that runs a command beside theory.json, rows.csv and model.pkl, and returns its output."""
    monkeypatch.chdir(directory)
    case.theory.save("theory.json")

    def run_and_capture(command, expected_status=0):
        capsys.readouterr()
        status = run_command(*command.split())
        output, messages = capsys.readouterr()
        assert status == expected_status, output + messages
        return output

    return run_and_capture


def test_cutoff_is_printed_and_exported(case, tmp_path):
    expected = f"the prediction {case.comparison}"
    assert expected in str(case.theory).partition("\n")[0]
    assert re.search(f"then (cost|output) {case.comparison} = ", str(case.theory))
    for extension in ("pl", "sql", "ttl", "rq", "pmml"):
        path = tmp_path / f"theory.{extension}"
        case.theory.save(path)
        assert expected in html.unescape(path.read_text()), extension
    case.theory.save(tmp_path / "theory.xlsx")
    with zipfile.ZipFile(tmp_path / "theory.xlsx") as workbook:
        assert any(html.escape(expected).encode() in workbook.read(name) for name in workbook.namelist())


def test_cutoff_survives_round_trips(case, tmp_path):
    for extension in ("json", "ttl", "txt"):
        case.theory.save(tmp_path / f"theory.{extension}")
        assert px.Theory.load(tmp_path / f"theory.{extension}") == case.theory
    (tmp_path / "bare.txt").write_text(str(case.theory))
    unannotated = px.Theory.load(tmp_path / "bare.txt")
    assert unannotated.schema.target == case.theory.schema.target
    assert unannotated.evaluate(X_NEW, compute_cost(X_NEW)).against_truth.score == pytest.approx(
        case.compute_agreement(X_NEW)
    )


def test_scores_apply_cutoff(case):
    theory = case.theory
    expected = pytest.approx(case.compute_agreement(X_NEW))
    for y in (compute_cost(X_NEW), case.decide(X_NEW), case.decide(X_NEW).astype(int)):
        assert theory.evaluate(X_NEW, y).against_truth.score == expected
    low_oracle = px.Oracle(MODEL, cutoff=theory.schema.response.cutoff, positive="low")
    for predictor in (compute_cost, low_oracle):
        assert theory.evaluate(X_NEW, predictor=predictor).fidelity == expected
    assert theory.tested_on(X_NEW, MODEL).provenance.held_out.fidelity == expected
    assert theory.evaluate(X_NEW, predictor=MODEL).per_rule["fidelity"].iloc[0] > 0.9
    assert not theory.monitor(X_NEW, MODEL).changed


def test_refit_and_stability_apply_cutoff(case):
    refitted = case.theory.refit(MODEL, X_NEW, compute_cost(X_NEW))
    assert str(refitted.schema.response) == f"the prediction {case.comparison}"
    assert (refitted.rules[0].output.plain, refitted.rules[0].fidelity) == (case.label, 1)
    assert not len(case.theory.diff(refitted).pairs)
    assert case.theory.stability(X, MODEL, n_resamples=1).to_frame()["same_answer"].iloc[0] > 0.9


def test_certificate_and_hybrid_apply_cutoff(case):
    certified = px.certify(MODEL, X, calibration=X_NEW, theory=case.theory, fidelity=0.8)
    assert certified.certificate.coverage > 0.2
    assert (px.Hybrid(MODEL, certified).fit(X).predict(X_NEW) == case.decide(X_NEW)).mean() > 0.95


@with_each_response
def test_report_command_shows_cutoff(case, run):
    run("report theory.json rows.csv --target cost --model model.pkl -o page.html")
    text = html.unescape(re.sub("<[^>]+>", "", Path("page.html").read_text()))
    assert re.search(f"(cost|output) {case.comparison} is", text)
    assert not re.search(f"{case.comparison} {case.comparison}|(cost|output) is\\s+(True|False)", text)
    operator, cutoff = case.comparison.split()
    assert f"prediction is {'below' if operator == '<' else 'at least'} {cutoff}" in text


@with_each_response
def test_explain_command_applies_cutoff(case, run):
    output = run(f"explain theory.json rows.csv --row {case.row_index + 1} --model model.pkl --no-local-rule")
    assert f"= {case.label}, decided by the prediction {case.comparison}." in output


@with_each_response
def test_check_command_applies_cutoff(case, run):
    check = "check theory.json rows.csv --model model.pkl"
    is_low = case.comparison.startswith("<")
    assert "Proved" in run(f"{check} --when load<=5 --then {is_low}")
    assert "Refuted" in run(f"{check} --when load<=40 --then {is_low}", expected_status=1)
    is_low_positive = is_low == case.label  # the class of interest ranks higher
    assert "Proved" in run(f"{check} --never-{'rises' if is_low_positive else 'falls'} load")
    assert "Refuted" in run(f"{check} --never-{'falls' if is_low_positive else 'rises'} load", expected_status=1)
    assert "Proved" in run(f"{check} --rule 1")


@pytest.mark.parametrize("flags", ["--model model.pkl", "--model model.pkl --target cost", "--target cost"])
@with_each_response
def test_refit_command_applies_cutoff(case, run, flags):
    run(f"refit theory.json rows.csv {flags} -o refitted.json")
    refitted = px.Theory.load("refitted.json")
    assert str(refitted.schema.response) == f"the prediction {case.comparison}"
    assert refitted.rules[0].output.plain == case.label
    assert refitted.rules[0].fidelity > 0.9


@with_each_response
def test_other_commands_apply_cutoff(case, run):
    run("stability theory.json rows.csv --model model.pkl --resamples 1 -o stability.csv")
    assert pd.read_csv("stability.csv")["same_answer"][0] > 0.9
    run("monitor theory.json rows.csv --model model.pkl")
    run(
        "certify rows.csv --target cost --model model.pkl --theory theory.json --calibration .6 --fidelity .8 -o c.json"
    )
    run("predict c.json rows.csv --model model.pkl -o predictions.csv")
    assert (pd.read_csv("predictions.csv").iloc[:, 0] == case.decide(X)).mean() > 0.95


@with_each_response
def test_prolog_queries_apply_cutoff(case, swipl):
    engine = px.PrologEngine(case.theory, "swi", name="box", predictor=MODEL, data=X)
    (solution,) = engine.query("box_model_predict([load = 2, rain = 2], Output)")
    assert str(solution["Output"]).lower() == str(case.comparison.startswith("<")).lower()


@pytest.fixture
def low_box(directory):
    return build_case("discover low", directory).theory


@pytest.mark.parametrize("kind", ["booleans", "zeros and ones", "function", "numbered classes", "oracle"])
def test_scenario_accepts_other_predictors(low_box, kind):
    predictor = {
        "booleans": DecisionTreeClassifier().fit(X, COST < 285),
        "zeros and ones": DecisionTreeClassifier().fit(X, (COST < 285).astype(int)),
        "function": lambda rows: compute_cost(rows) < 285,
        "numbered classes": DecisionTreeClassifier().fit(X, COST.astype(int) // 100 * 100),
        "oracle": px.Oracle(MODEL, cutoff=285),
    }[kind]
    expected = np.mean(compute_cost(X_NEW) < 285)
    assert low_box.evaluate(X_NEW, predictor=predictor).fidelity == pytest.approx(expected)
    assert replace(low_box, provenance=None).tested_on(X_NEW, predictor).provenance.held_out.fidelity > 0.2
    assert low_box.refit(predictor, X_NEW).schema.response == low_box.schema.response
    assert low_box.stability(X, predictor, n_resamples=1).to_frame()["found"].iloc[0] == 1
    assert px.certify(predictor, X, calibration=X_NEW, theory=low_box, fidelity=0.8).certificate.coverage > 0.2
    explainer = px.Explainer(px.Oracle.for_schema(predictor, low_box.schema), X)
    assert explainer.check(theory=low_box, time_limit=5).verdict != "refuted"


def test_mapping_to_a_graph_keeps_cutoff(low_box, tmp_path):
    path = tmp_path / "rows.ttl"
    path.write_text("@prefix : <https://example.org/> . :a a :Run ; :demand 2 ; :rain 1 .")
    assert low_box.in_terms_of(path, {"load": "demand"}).schema.response == low_box.schema.response


def test_box_of_low_density_keeps_its_outcome():
    def compute_spiky_cost(rows):
        return np.where((rows["load"] > 30) & (rows["rain"] % 3 == 0), 900.5, 100.5)

    box = px.discover(compute_spiky_cost, X, cutoff=500, **SEARCH).box()
    (rule,) = box.refit(compute_spiky_cost, X_NEW).rules
    assert rule.output.plain is True
    assert rule.fidelity < 0.5
    assert box.stability(X, compute_spiky_cost, n_resamples=2).to_frame()["found"].iloc[0] == 1


def test_scores_reject_y_with_shifted_class_numbers():
    y = (X["load"] // 17).to_numpy()
    theory = px.make_white_box("cart").learn(X, y)
    with pytest.raises(px.DataError, match="y holds 1, 2, 3"):
        theory.evaluate(X, y + 1)


def test_cutoff_between_zero_and_one_applies_to_zeros_and_ones():
    y = (X["load"] >= 15).astype(int)
    model = DecisionTreeClassifier().fit(X, y)
    box = px.discover(model, X, y, positive="low", cutoff=1, **SEARCH).box()
    assert str(box.rules[0]) == "if load <= 14 then True"
    scores = box.evaluate(X, y, model)
    assert scores.against_truth.score == scores.fidelity == pytest.approx(np.mean(y == 0))


@pytest.mark.parametrize("target", ["cost", "total cost = x", "a # b", "then", "two\nlines"])
def test_text_round_trip_preserves_special_characters_in_target(directory, tmp_path, target):
    theory = build_case("tree low", directory).theory
    theory = replace(theory, schema=replace(theory.schema, target=target))
    theory.save(tmp_path / "theory.txt")
    assert px.Theory.load(tmp_path / "theory.txt") == theory


def test_released_text_without_comparison_in_rules_loads():
    theory = px.Theory.load(SAVED / "cutoff-0.1.0.txt")
    assert "then total cost >= 700 = " in str(theory)
    assert sum(rule.support for rule in theory.rules) == len(X)


def test_edited_operator_in_heading_is_rejected(directory, tmp_path):
    path = tmp_path / "theory.txt"
    build_case("tree", directory).theory.save(path)
    path.write_text(path.read_text().replace("prediction >= 700", "prediction < 700", 1))
    with pytest.raises(px.TheoryError, match="the heading cannot change that"):
        px.Theory.load(path)


@pytest.mark.parametrize("extension", ["json", "ttl", "txt", "pickle"])
def test_released_scenario_keeps_its_certificate_and_fidelity(extension):
    path = SAVED / f"scenario-certified-0.1.0.{extension}"
    theory = pickle.loads(path.read_bytes()) if extension == "pickle" else px.Theory.load(path)
    assert str(theory.schema.response) == "the prediction < 285"
    copy = replace(theory)  # checks the fingerprints again
    assert copy.certificate is not None
    assert copy.provenance.held_out is not None
    assert copy.rules[0].support == np.sum(COST < 285)


class TestWithoutY:
    """The model's probabilities exceed the base rate at a much lower load than that at which it predicts 1."""

    y = (np.random.default_rng(2).random(len(X)) < (X["load"] / 60) ** 2).astype(int)
    model = LogisticRegression().fit(X, y)

    @pytest.mark.parametrize("positive", [0, 1])
    def test_search_follows_predictions(self, positive):
        discovery = px.discover(self.model, X, positive=positive, n_samples=1000)
        expected = px.discover(lambda rows: self.model.predict(rows), X, positive=positive, n_samples=1000)
        pd.testing.assert_frame_equal(discovery.trajectory, expected.trajectory)

    @pytest.mark.parametrize("positive", ["high", "low"])
    def test_cutoff_on_probability_is_stored(self, positive):
        oracle = px.Oracle(self.model, response="probability")
        box = px.discover(oracle, X, positive=positive, cutoff=0.2, **SEARCH).box()
        assert str(box.schema.response) == "P(1) >= 0.2"
        assert box.evaluate(X_NEW, predictor=self.model).per_rule["fidelity"].iloc[0] > 0.85

    def test_cutoff_of_oracle_is_stored(self):
        discovery = px.discover(px.Oracle(self.model, cutoff=0.2), X, **SEARCH)
        assert discovery.outcome == "output = 1 (decided by P(1) >= 0.2)"
        assert discovery.box().evaluate(X_NEW, predictor=self.model).per_rule["fidelity"].iloc[0] > 0.85

    def test_cutoff_on_two_classes_is_rejected(self):
        with pytest.raises(px.ParameterError, match=r"Oracle\(model, cutoff=0.2\)"):
            px.discover(self.model, X, cutoff=0.2)

    def test_output_is_stored(self):
        model = LinearRegression().fit(X, np.column_stack([X["rain"], COST]))
        box = px.discover(px.Oracle(model, output=1), X, positive="low", cutoff=310, **SEARCH).box()
        assert box.evaluate(X_NEW, predictor=model).per_rule["fidelity"].iloc[0] == 1
