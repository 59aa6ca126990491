"""--fixed, --checks and --older."""

from pathlib import Path

import pytest

from psyke_ext.extractors.base import Extractor
from tests.support.loan_review import build_applicants, build_loan_theory, extract_section, extract_text, predict_loan

MODEL = "--model tests.support.loan_review:predict_loan"
EXTRACT = f"extract rows.csv --target loan --ignore name {MODEL}"


@pytest.fixture(autouse=True)
def _files(run):
    X = build_applicants()
    X.assign(loan=predict_loan(X)).to_csv("rows.csv", index=False)
    build_loan_theory(X).save("new.json")
    build_loan_theory(X, min_income=40_000).save("old.json")
    Path("checks.txt").write_text("# Fairness\n\n--ignores sex  # by law\n--when 'income < 9000' --then grant\n")


def get_section_text(name):
    return extract_text(extract_section(Path("report.html").read_text("utf-8"), name))


def test_without_a_model_the_rules_alone_are_checked(run):
    assert run("report new.json --checks checks.txt --older old.json")[0] == 0
    assert "Proved Check 1, of the rules" in get_section_text("checks")
    assert "Refuted Check 2, of the rules" in get_section_text("checks")
    assert "Check 3" not in get_section_text("checks")
    assert "1 stayed, 1 changed" in get_section_text("changes")


@pytest.mark.parametrize(
    "command", [f"report new.json rows.csv {MODEL} --older old.json", f"{EXTRACT} --start-from old.json --no-costs"]
)
def test_with_a_model_both_the_rules_and_the_model_are_checked(run, command):
    assert run(f"{command} --checks checks.txt --fixed Income -o report.html")[0] == 0
    assert "Refuted Check 2, of the model Changing only sex" in get_section_text("checks")
    assert "Never changed: income." in get_section_text("cases")
    assert "The rules’ answer changes for" in get_section_text("changes")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--ignores wage", "no feature named 'wage'"),
        ("--then maybe", "no class 'maybe'"),
        ("--when 'age < 18", "no closing quotation"),
        ("--when 'age < 18'", "one of the arguments"),
        ("--ignores sex -o other.csv", "unrecognized arguments"),
        ("--when 'age < 5' --when 'age > 9' --then grant", "no row meets"),
        ("--never-falls job", "must name an ordered feature"),
    ],
)
def test_an_invalid_line_is_reported_before_the_extraction(run, monkeypatch, line, message):
    monkeypatch.delattr(Extractor, "extract")
    Path("checks.txt").write_text(f"--ignores sex\n\n{line}\n")
    status, _, error = run(f"{EXTRACT} --checks checks.txt -o report.html")
    assert status == 2
    assert "checks.txt, line 3: " in error
    assert message in error


@pytest.mark.parametrize("flag", ["--fixed age", "--checks checks.txt", "--older old.json"])
def test_the_flags_need_an_html_output(run, flag):
    status, _, error = run(f"{EXTRACT} {flag} -o rules.json")
    assert status == 2
    assert "does not apply without -o FILE.html" in error
