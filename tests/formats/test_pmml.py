import os

import numpy as np
import pytest
from lxml import etree

import psyke_ext as px
from psyke_ext.cli.main import main
from psyke_ext.formats.pmml import PMML_NAMESPACE, to_pmml
from tests.support.certified_theories import (
    make_credit_rows,
    make_credit_theory,
    make_probability_rows,
    make_probability_theory,
    make_random_certified_theory,
)
from tests.support.jpmml import assert_valid_pmml, score_documents, to_pmml_records
from tests.support.tariff_cases import build_tariff_cases
from tests.support.theories import make_boundary_rows, make_loan_theory, make_random_theory, to_nullable_list
from tests.support.time_theories import make_random_time_theory, make_time_rows

N_SEEDS = int(os.environ.get("PMML_SEEDS", 25))
LOAN_ROW = {"income": 30, "age": 30, "job": "clerk", "has home": True}
INVALID_ROWS = [LOAN_ROW | {"income": "much"}, LOAN_ROW | {"has home": "perhaps"}]


def generate_special_theories():
    age = px.Feature("age")
    yield px.Theory([px.Rule([], px.Defer())], px.Schema([age], "loan", ["deny"]))
    yield px.Theory([px.Rule([], px.Constant(3))], px.Schema([age]))
    repeated_terms = px.Linear(1, [px.Term("age", 2, fill=3), px.Term("age", 5, fill=7)], high=9)
    yield px.Theory([px.Rule([], repeated_terms)], px.Schema([age], "age"))
    names = ["rule", "rule_or_zero", "filled(rule)"]
    equation = px.Linear(1, [px.Term(name, 2) for name in names])
    yield px.Theory([px.Rule([px.Interval("rule", low=0)], equation)], px.Schema(map(px.Feature, names), "rule"))
    kinds = px.Feature("kind", "categorical", ["a", "b", "é", "x\ty", "x\ry", 2])
    sets = [["a", "é"], ["x\ty", "b"], [2]]
    rules = [px.Rule([px.OneOf("kind", values)], px.Label(2**40 + index)) for index, values in enumerate(sets)]
    yield px.Theory(rules, px.Schema([kinds], "code", [2**40 + index for index in range(3)], "int64"))
    features = [px.Feature(f"x{index}") for index in range(10)]
    half = px.AtLeast(5, [px.Interval(feature.name, low=1, missing=True) for feature in features])
    yield px.Theory([px.Rule([half], px.Constant(1))], px.Schema(features))


def build_agreement_cases():
    theories = [
        *map(make_random_theory, range(N_SEEDS)),
        *map(make_random_certified_theory, range(N_SEEDS, 2 * N_SEEDS)),
    ]
    cases = [(theory, make_boundary_rows(theory, 40)) for theory in [*theories, *generate_special_theories()]]
    cases += [(theory, make_time_rows(theory, 80)) for theory in map(make_random_time_theory, range(8))]
    cases += build_tariff_cases(N_SEEDS, make_boundary_rows)
    return [*cases, (make_credit_theory(), make_credit_rows()), (make_probability_theory(), make_probability_rows())]


def test_documents_are_valid_and_jpmml_agrees_with_predict():
    cases = build_agreement_cases()
    jobs = [(to_pmml(theory), to_pmml_records(theory, X)) for theory, X in cases]
    for text, _ in jobs:
        assert_valid_pmml(text)
    *results, (_, invalid_row_errors) = score_documents([*jobs, (to_pmml(make_loan_theory()), INVALID_ROWS)])
    assert all(invalid_row_errors)
    for (theory, X), (columns, errors) in zip(cases, results, strict=True):
        assert not any(errors), theory
        predictions, rules = columns.values()
        assert rules == [None if fired < 0 else fired + 1 for fired in theory.apply(X)], theory
        if all(rule.output.is_fixed for rule in theory.rules):
            assert predictions == to_nullable_list(theory.predict(X)), theory
        else:
            np.testing.assert_allclose(np.array(predictions, dtype=float), theory.predict(X), rtol=1e-12, atol=1e-12)


def test_schema_rejects_an_invalid_document():
    with pytest.raises(etree.DocumentInvalid):
        assert_valid_pmml(to_pmml(make_loan_theory()).replace("greaterThan", "above"))


def test_command_writes_a_single_tree_for_fixed_outputs(tmp_path):
    make_loan_theory().save(tmp_path / "t.json")
    assert main(["export", str(tmp_path / "t.json"), "-o", str(tmp_path / "t.pmml")]) == 0
    assert etree.parse(tmp_path / "t.pmml").getroot()[-1].tag == f"{{{PMML_NAMESPACE}}}TreeModel"


def test_header_states_the_response_certificate_and_deferrals():
    header = " ".join(etree.fromstring(to_pmml(make_credit_theory()).encode())[0].itertext())
    for expected in ("decided by P(bad) >= 0.15", str(make_credit_theory().certificate), "Rule 2 gives no answer"):
        assert expected in header


@pytest.mark.parametrize(
    ("feature", "condition", "message"),
    [
        (px.Feature("k", "categorical", ["a\0"]), px.OneOf("k", ["a\0"]), "XML has no character"),
        (px.Feature("k", "categorical", [2, "2"]), px.OneOf("k", [2]), "gives 'k' one type"),
        (px.Feature("k", "period", unit="ms"), px.Interval("k", 5), "periods of 'k' must be a second or longer"),
    ],
)
def test_unrepresentable_values_are_rejected(feature, condition, message, tmp_path):
    theory = px.Theory([px.Rule([condition], px.Constant(1))], px.Schema([feature]))
    with pytest.raises(px.TheoryError, match=message):
        theory.save(tmp_path / "t.pmml")
    assert not list(tmp_path.iterdir())
