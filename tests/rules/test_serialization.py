import json
from pathlib import Path

import pytest
from hypothesis import given

import psyke_ext as px
from psyke_ext.rules.response import Response
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.serialization import FORMAT_VERSION
from tests.support.certified_theories import attach_certificate, make_credit_theory, make_probability_theory
from tests.support.theories import THEORY_STRATEGY, make_loan_theory, make_price_theory, make_visit_theory
from tests.support.versioned_theories import (
    make_local_theory,
    make_premium_theory,
    make_shift_theory,
    make_shirt_theory,
    make_train_theory,
)

SAVED = Path(__file__).parents[1] / "saved"


@given(THEORY_STRATEGY)
def test_json_round_trip(theory):
    assert px.Theory.from_json(theory.to_json()) == theory


@pytest.mark.parametrize(
    ("name", "theory"),
    [
        ("loan-v1.json", make_loan_theory()),
        ("price-v1.json", make_price_theory()),
        ("loan-v1.owl", make_loan_theory()),
        ("price-v1.ttl", make_price_theory()),
        ("visit-v1.json", make_visit_theory()),
        ("visit-v1.ttl", make_visit_theory()),
        ("credit-v2.json", make_credit_theory()),
        ("credit-v2.owl", make_credit_theory()),
        ("chance-v2.json", make_probability_theory()),
        ("chance-v2.ttl", make_probability_theory()),
        ("shift-v2.json", make_shift_theory()),
        ("shift-v2.ttl", make_shift_theory()),
        ("shirt-v2.json", make_shirt_theory()),
        ("shirt-v2.ttl", make_shirt_theory()),
        ("local-v3.json", make_local_theory()),
        ("local-v3.ttl", make_local_theory()),
        ("train-v4.json", make_train_theory()),
        ("train-v4.ttl", make_train_theory()),
        ("price-v4.ttl", make_price_theory()),
        ("premium-v5.json", make_premium_theory()),
        ("premium-v5.ttl", make_premium_theory()),
    ],
)
def test_files_of_every_format_version_load_completely(name, theory):
    loaded = px.Theory.load(SAVED / name)
    assert (loaded, loaded.method) == (theory, theory.method)
    assert [rule.figures for rule in loaded.rules] == [rule.figures for rule in theory.rules]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda document: document.update(version=99), "version 99"),
        (lambda document: document.pop("format"), "not a theory"),
        (lambda document: document["rules"][1].pop("output"), "rule 2 lacks the entry 'output'"),
        (lambda document: document["rules"][1]["conditions"][0].update(low="high"), "rule 2 is malformed"),
        (lambda document: document["rules"][0]["conditions"][0].update(type="circle"), "unknown type 'circle'"),
        (lambda document: document["rules"][0]["conditions"][0].update(missing="false"), "true or false"),
        (
            lambda document: document["rules"][1]["conditions"][0].update(high=10),
            "rule 2 .* low must not exceed high; got .*'income'",
        ),
    ],
)
def test_a_malformed_file_is_rejected_with_the_error_location(corrupt, message, tmp_path):
    document = json.loads(make_loan_theory().to_json())
    corrupt(document)
    (tmp_path / "t.json").write_text(json.dumps(document))
    with pytest.raises(px.TheoryError, match=f"t.json: .*{message}"):
        px.Theory.load(tmp_path / "t.json")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda document: document["certificate"].update(fidelity=0.999),
            "the certificate .* at most the observed 0.98; got 0.999",
        ),
        (lambda document: document["certificate"].update(confidence=95), r"the certificate .* in \(0, 1\)"),
        (lambda document: document["certificate"].update(n_answered=2000), "the certificate .* n_answered <= n_rows"),
        (lambda document: document["certificate"].update(candidates=[[1]]), "the certificate is malformed"),
        (lambda document: document["certificate"].pop("n_rows"), "the certificate is malformed: .*n_rows"),
        (lambda document: document["rules"][0]["risk"].update(observed=40), r"rule 1 .* in \[0, 1\]"),
        (lambda document: document["rules"][0]["risk"].update(n_rows=0), "rule 1 .* n_rows must be > 0"),
        (lambda document: document["rules"][0]["risk"].update(probability="high"), "rule 1 is malformed"),
        (lambda document: document["rules"][1]["output"].update(value="good"), "rule 2 is malformed"),
        (lambda document: document["schema"]["response"].update(cutoff=15), r"the schema .* in \[0, 1\]"),
        (lambda document: document["schema"]["response"].update(score="odds"), "the schema is malformed"),
    ],
)
def test_a_malformed_certificate_risk_or_response_is_rejected_with_the_error_location(corrupt, message):
    document = json.loads(make_credit_theory().to_json())
    corrupt(document)
    with pytest.raises(px.TheoryError, match=message):
        px.Theory.from_json(json.dumps(document))


def test_an_edit_of_a_certified_file_applies_and_drops_the_certificate():
    with pytest.warns(px.PsykeWarning, match="certificate is dropped"):
        edited = px.Theory.from_json(make_credit_theory().to_json().replace("60.5", "70"))
    assert (edited.rules[0].conditions[0].low, edited.certificate) == (70, None)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rule: rule["output"].update(value="deny"), "concludes 'deny', but its class shares favour 'grant'"),
        (lambda rule: rule["output"].update(shares=[0.7, 0.8]), "has the class shares .* must add up to 1"),
        (lambda rule: rule["output"].update(shares=[-0.5, 1.5]), "has the class shares .* must not be negative"),
        (lambda rule: rule.update(fidelity=7), "has a fidelity of 7"),
        (lambda rule: rule.update(fidelity=-0.5), "has a fidelity of -0.5"),
        (lambda rule: rule.update(support=-3), "has a support of -3"),
    ],
)
def test_inconsistent_statistics_issue_one_warning_that_names_the_rule(edit, message):
    document = json.loads(make_loan_theory().to_json())
    edit(document["rules"][1])
    with pytest.warns(px.PsykeWarning, match=f"^rule 2 {message}") as caught:
        px.Theory.from_json(json.dumps(document))
    assert len(caught) == 1


def test_unusual_but_possible_statistics_issue_no_warning():
    rare_class = px.Rule([], px.Label("grant", (0.7, 0.3)), fidelity=0.3)
    worse_than_the_mean = px.Rule([], px.Constant(1), fidelity=-2)
    for theory in (px.Theory([rare_class], make_loan_theory().schema), px.Theory([worse_than_the_mean], px.Schema())):
        assert px.Theory.from_json(theory.to_json()) == theory


def make_one_rule_theory(output, risk=None, **schema):
    return px.Theory([px.Rule([], output, risk=risk)], px.Schema(**schema))


@pytest.mark.parametrize(
    "theory",
    [
        make_visit_theory(),
        make_one_rule_theory(px.Linear(1)),
        make_shift_theory(),
        make_shirt_theory(),
        make_one_rule_theory(px.Defer()),
        make_one_rule_theory(px.Linear(1, low=0)),
        make_one_rule_theory(px.Label("a"), Risk("a", 0.6), classes=["a", "b"]),
        make_one_rule_theory(px.Constant(1), response=Response("decision")),
        attach_certificate(px.Theory(make_loan_theory().rules[:-1], make_loan_theory().schema)),
        make_local_theory(),
        make_train_theory(),
    ],
)
def test_a_theory_is_saved_in_the_current_version(theory):
    assert json.loads(theory.to_json())["version"] == FORMAT_VERSION
    assert px.Theory.from_json(theory.to_json()) == theory


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    make_loan_theory().save(tmp_path / "t.json")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="t.json"):
        make_price_theory().save(tmp_path / "t.json")
    assert px.Theory.load(tmp_path / "t.json") == make_loan_theory()
    assert [path.name for path in tmp_path.iterdir()] == ["t.json"]


@pytest.mark.parametrize("extension", [".sql", ".xlsx", ".pmml", ".owx"])
def test_json_saved_under_the_extension_of_a_later_format_loads(extension, tmp_path):
    path = tmp_path / f"loan{extension}"
    path.write_bytes((SAVED / "loan-v1.json").read_bytes())
    assert px.Theory.load(path) == make_loan_theory()
