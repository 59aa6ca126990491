"""A theory's metadata: its response, its rules' risks, and its certificate."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import psyke_ext as px
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.response import Response
from psyke_ext.rules.risk import Risk
from tests.support.certified_theories import make_credit_theory, make_probability_theory


@pytest.mark.parametrize(
    ("response", "subject", "output"),
    [
        (None, "credit", "credit"),
        (Response("probability", "bad", 0.15), "credit, decided by P(bad) >= 0.15", "credit"),
        (Response("probability", np.int64(1)), "P(1)", "P(1)"),
        (Response("decision", "bad"), "score(bad)", "score(bad)"),
        (Response(output=1), "credit, the model's output 1", "credit"),
    ],
)
def test_a_theory_prints_and_saves_what_it_explains(response, subject, output):
    classes = ("bad", "good") if response and response.cutoff else None
    rule_output = px.Label("bad") if classes else px.Constant(0.5)
    theory = px.Theory([px.Rule([], rule_output)], px.Schema(target="credit", classes=classes, response=response))
    assert str(theory).startswith(f"1 rule for {subject};")
    assert str(theory).endswith(f"always {output} = {rule_output}")
    assert px.Theory.from_json(theory.to_json()).schema.response == response


def test_only_a_probability_itself_has_bounds():
    assert Response("probability").bounds == (0, 1)
    assert Response("probability", cutoff=0.5).bounds == Response("decision").bounds == (-math.inf, math.inf)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"score": "odds"}, "score must be"),
        ({"score": "probability", "cutoff": 15}, r"in \[0, 1\]; got 15"),
        ({"score": "decision", "cutoff": "0.5"}, "must be a finite number"),
        ({"score": "decision", "cutoff": math.nan}, "must be a finite number"),
    ],
)
def test_an_invalid_response_is_rejected(fields, message):
    with pytest.raises(px.ParameterError, match=message):
        Response(**fields)


@pytest.mark.parametrize(("n_bad", "n_rows"), [(0, 12), (1, 1), (7, 20), (400, 1000)])
def test_an_observed_rate_has_wilsons_interval(n_bad, n_rows):
    expected = stats.binomtest(n_bad, n_rows).proportion_ci(method="wilson")
    assert Risk("bad", observed=n_bad / n_rows, n_rows=n_rows).interval == pytest.approx(expected, abs=1e-12)


def test_risks_are_displayed_until_the_statistics_are_dropped():
    theory = make_credit_theory()
    assert "[P(bad): the model's mean 0.41, observed 0.40 (95%: 0.33 to 0.47)]" in str(theory)
    assert "[P(bad): the model's mean 0.16]" in str(theory)
    table = theory.to_frame()
    assert table["model_probability"].tolist() == [0.41, 0.16, 0.05]
    assert table["observed_rate"].isna().tolist() == table["observed_low"].isna().tolist() == [False, True, False]
    assert theory.rules[0].drop_statistics().risk is None
    assert "observed_rate" not in make_probability_theory().to_frame()


def test_a_certificate_distinguishes_the_guarantee_from_the_estimate():
    theory = make_credit_theory()
    certificate = theory.certificate
    assert (certificate.fidelity, certificate.observed_fidelity, certificate.coverage) == (0.95, 0.98, 0.7)
    for text in (str(theory), theory._repr_html_()):
        assert "90% confidence: the rules agree with the model on at least 95% of the rows that they answer" in text
        assert "70.0% of 1,000 calibration rows, and agree on 98.0%" in text
    assert "with the model within 0.5 on" in str(replace(certificate, tolerance=0.5))
    assert certificate.to_frame().iloc[2].tolist() == [1, 0.91, 1000, False]


def test_a_certificate_renders_its_guarantee_and_its_candidates_as_html():
    certificate = make_credit_theory().certificate
    html = certificate._repr_html_()
    assert str(certificate) in html
    assert (html.count("<tr>"), ">0.910</td>" in html) == (len(certificate.candidates), True)
    assert "<table" not in replace(certificate, candidates=())._repr_html_()


@pytest.mark.parametrize(("n_more_rows", "advice"), [(1200, "About 1,200 more"), (None, "unlikely to help")])
def test_an_empty_certificate_gives_advice(n_more_rows, advice):
    certificate = Certificate(0.99, 0.95, 40, 0, 0, n_more_rows=n_more_rows)
    assert (certificate.coverage, certificate.observed_fidelity) == (0, None)
    assert str(certificate).startswith("Nothing is certified")
    assert advice in str(certificate)


@pytest.mark.parametrize(
    "edit",
    [
        lambda rules: rules[1:],
        lambda rules: [rules[1], rules[0], rules[2]],
        lambda rules: [rules[0], replace(rules[1], output=px.Label("good")), rules[2]],
        lambda rules: [replace(rules[0], conditions=[px.Interval("debt", low=60.5, missing=True)]), *rules[1:]],
    ],
    ids=["a dropped rule", "another order", "a label for a deferral", "another condition"],
)
def test_other_rules_lose_the_certificate(edit):
    theory = make_credit_theory()
    with pytest.warns(px.PsykeWarning, match="certificate is dropped"):
        edited = replace(theory, rules=edit(theory.rules))
    assert edited.certificate is None


def test_reordered_conditions_and_dropped_statistics_keep_the_certificate():
    theory = make_credit_theory()
    rules = [px.Rule(rule.conditions[::-1], rule.output.canonical) for rule in theory.rules]
    assert replace(theory, rules=rules).certificate == theory.certificate
