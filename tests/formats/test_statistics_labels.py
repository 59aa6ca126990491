"""Every display of a rule's statistics names the rows that they were computed on."""

import io
import re
import textwrap
import zipfile
from dataclasses import replace

import pytest

import psyke_ext as px
from psyke_ext.formats.registry import FORMATS, ExportOptions
from psyke_ext.rules.provenance import Provenance
from tests.support.certified_theories import make_credit_rows, make_credit_theory
from tests.support.theories import make_loan_theory
from tests.support.versioned_theories import make_local_theory

SUPPORT = 731  # occurs nowhere else in a file
SPLIT_CASES = [(make_loan_theory, "training"), (make_local_theory, "training and held-out")]
HUMAN_READABLE_FORMATS = [entry for entry in FORMATS if entry.name != "json"]


def set_marker_support(theory):
    """Set every support to `SUPPORT`, and drop the provenance and risks, whose text could match the label."""
    rules = [replace(rule, support=SUPPORT, risk=None) for rule in theory.rules]
    return replace(theory, rules=rules, provenance=None)


def to_text(content):
    if isinstance(content, str):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        return "\n".join(book.read(name).decode() for name in book.namelist())


@pytest.mark.parametrize("entry", HUMAN_READABLE_FORMATS, ids=lambda entry: entry.name)
@pytest.mark.parametrize(("make_theory", "split_name"), SPLIT_CASES)
def test_a_format_that_shows_statistics_names_their_rows(entry, make_theory, split_name):
    text = to_text(entry.write(set_marker_support(make_theory()), ExportOptions()))
    shows_statistics = re.search(rf"\b{SUPPORT}\b", text) is not None
    assert shows_statistics or entry.name in ("sparql", "html")
    if shows_statistics:
        # The report uses a different label.
        assert ("training" if entry.name == "html" else f"{split_name} rows") in text.lower()


@pytest.mark.parametrize(("make_theory", "split_name"), SPLIT_CASES)
def test_code_labels_each_rule_and_text_labels_the_heading(make_theory, split_name):
    theory = set_marker_support(make_theory())
    for code in (theory.to_prolog(), theory.to_prolog(library=False), theory.to_sql()):
        assert code.count(f"support {SUPPORT} {split_name} rows") == len(theory.rules)
    assert str(theory).splitlines()[0].endswith(f"Rule statistics are from {split_name} rows.")
    assert f"Rule statistics are from {split_name} rows." in theory._repr_html_()


def test_fidelity_without_support_is_labeled_and_unscored_rules_are_not():
    unscored = px.Theory([px.Rule([], px.Constant(1))], px.Schema([px.Feature("age")]))
    assert "rows" not in str(unscored)
    scored = replace(unscored, rules=[replace(unscored.rules[0], fidelity=0.5)])
    assert "fidelity 0.500" not in scored.to_prolog()  # an R² is not shown
    classes = px.Theory([px.Rule([], px.Label("a"), fidelity=0.5)], px.Schema([px.Feature("x")], classes=["a", "b"]))
    assert "fidelity 0.500 on training rows" in classes.to_prolog()


def test_an_explanation_names_the_rows():
    theory = replace(make_credit_theory(), provenance=Provenance("Forest", 1000))
    assert re.search(r"\(support \d+ training rows", str(theory.explain(make_credit_rows().iloc[0])))


@pytest.mark.parametrize("make_theory", [make_loan_theory, make_local_theory])
@pytest.mark.parametrize("width", [62, 72, 80, 92, 102])
def test_a_text_loads_after_an_editor_has_wrapped_its_heading(make_theory, width, tmp_path):
    path = tmp_path / "rules.txt"
    make_theory().save(path)
    heading, rest = path.read_text("utf-8").split("\n", 1)
    path.write_text(f"{textwrap.fill(heading, width)}\n{rest}", "utf-8")
    assert px.Theory.load(path) == make_theory()
