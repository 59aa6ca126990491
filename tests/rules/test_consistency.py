"""Warnings about a response, a risk or a certificate that contradicts the rules after a manual edit."""

import json
import warnings

import pytest
from scipy.stats import binom

import psyke_ext as px
from psyke_ext.rules.risk import compute_binomial_cdf
from tests.support.certified_theories import attach_certificate, make_credit_theory, make_probability_theory
from tests.support.theories import make_loan_theory

UNCERTIFIED = px.Theory(make_credit_theory().rules, make_credit_theory().schema)


def edit_json(theory, path, value):
    document = json.loads(theory.to_json())
    node = document
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    return json.dumps(document)


@pytest.mark.parametrize(
    ("theory", "path", "value", "message"),
    [
        (
            make_probability_theory(),
            ("rules", 2, "output", "value"),
            12.5,
            r"rule 3 concludes 12.5, but P\(bad\) lies within 0",
        ),
        (
            make_probability_theory(),
            ("rules", 0, "output", "high"),
            2,
            "rule 1 has an equation that can leave its range",
        ),
        (make_probability_theory(), ("rules", 1, "fidelity"), 0.9, "rule 2 has a fidelity, but it defers"),
        (make_probability_theory(), ("schema", "response", "cutoff"), 0.2, "but the rules give numbers"),
        (UNCERTIFIED, ("schema", "response", "cutoff"), None, "but the rules give classes"),
        (UNCERTIFIED, ("schema", "response", "positive"), "poor", "speaks of 'poor'"),
        (make_credit_theory(), ("rules", 0, "risk", "label"), "poor", "rule 1 has a risk of 'poor'"),
        (make_credit_theory(), ("certificate", "fidelity"), 0.975, "14 wrong of 700 answered rows do not show"),
        (make_credit_theory(), ("certificate", "tolerance"), 0.1, "has a tolerance"),
        (attach_certificate(make_probability_theory(), 0.1), ("certificate", "tolerance"), None, "has no tolerance"),
        (attach_certificate(make_loan_theory()), ("certificate", "n_rows"), 900, "the rules answer every row"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inconsistent_edit_warns(theory, path, value, message):
    with pytest.warns(px.PsykeWarning, match=message):
        px.Theory.from_json(edit_json(theory, path, value))


def test_consistent_theories_load_without_warnings():
    with warnings.catch_warnings(action="error"):
        for theory in (make_probability_theory(), make_credit_theory()):
            px.Theory.from_json(theory.to_json())


@pytest.mark.parametrize(
    "counts", [(0, 0), (0, 59), (14, 700), (35, 700), (49_700, 1_000_000), (15 * 10**7, 3 * 10**9)]
)
def test_the_binomial_cdf_equals_that_of_scipy_stats(counts):
    assert compute_binomial_cdf(*counts, 0.05) == pytest.approx(binom.cdf(*counts, 0.05), rel=1e-7)
