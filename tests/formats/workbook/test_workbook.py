import datetime
import io
import math
import os
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.formula import Tokenizer

import psyke_ext as px
from psyke_ext.cli.main import main
from psyke_ext.formats.workbook.writer import to_workbook
from psyke_ext.rules.decimals import get_previous_float
from psyke_ext.rules.premises import flatten_conditions
from tests.support.certified_theories import (
    make_credit_rows,
    make_credit_theory,
    make_probability_rows,
    make_probability_theory,
    make_random_certified_theory,
)
from tests.support.libreoffice import paste_rows, read_rules_sheet, recalculate_workbooks
from tests.support.tariff_cases import build_tariff_cases
from tests.support.tariff_theories import make_multiplicative_tariff
from tests.support.theories import (
    make_boundary_rows,
    make_loan_theory,
    make_random_theory,
    make_visit_theory,
    to_nullable_list,
)
from tests.support.time_theories import make_random_time_theory, make_time_rows

N_SEEDS = int(os.environ.get("WORKBOOK_SEEDS", 3))  # each workbook costs LibreOffice a fifth of a second
LOAN_HEADER = ["income", "age", "job", "has home"]
EDGE_CASE_TEXTS = ["=1+1", "a", "A", "a*", "a?", "~", "a ", "#N/A", 'say "hi"', "x" * 300, "<r>x</r>", "1e3", "@", ""]
ERROR = "#N/A"


def make_spreadsheet_rows(theory, n_rows):
    """Return boundary rows in which a threshold's neighbors differ from it in the 14th digit instead of the 17th."""
    X = make_boundary_rows(theory, n_rows)
    rng = random.Random(0)
    conditions = [condition for rule in theory.rules for condition in flatten_conditions(rule.conditions)]
    for feature in theory.schema.features:
        if feature.is_number:
            thresholds = [threshold for c in conditions if c.feature == feature.name for threshold in c.thresholds] or [
                1.0
            ]
            near = [
                threshold + step * (abs(threshold) * 1e-14 or 1e-290) for threshold in thresholds for step in (-1, 0, 1)
            ]
            X[feature.name] = rng.choices([math.nan, *(float(f"{value:.15g}") for value in near)], k=n_rows)
    return X


def make_edge_case_text_case():
    """Use each text as a category and a label. Some would match others as wildcards, or if case were ignored."""
    categories = [text for text in EDGE_CASE_TEXTS if text != ERROR]
    rules = [px.Rule([px.OneOf("=A1", [text])], px.Label(text)) for text in categories]
    theory = px.Theory(rules, px.Schema([px.Feature("=A1", "categorical", categories)], "=B1", categories))
    return theory, pd.DataFrame({"=A1": [*categories, "ab", "*", None, 1001]}, dtype=object)


def make_closed_bounds_case():
    rules = [px.Rule([px.Interval("age", get_previous_float(18), get_previous_float(65.1))], px.Label(True))]
    theory = px.Theory([*rules, px.Rule([], px.Label(False))], px.Schema([px.Feature("age")], "works", [False, True]))
    return theory, pd.DataFrame({"age": [17.999999999999, 18, 65.099999999999, 65.1]})


def make_large_case():
    """Return more rules, conditions, terms and categories than one formula can hold."""
    names = [f"x{index}" for index in range(270)]
    kinds = px.Feature("kind", "categorical", [f"k{index}" for index in range(1000)])
    equation = px.Linear(1, [px.Term(name, -1 / (index + 3), 1 / 3) for index, name in enumerate(names)])
    rules = [px.Rule([px.Interval(name, 1 / 3, 7 / 3) for name in names], equation)]
    rules.append(px.Rule([px.OneOf("kind", kinds.categories[1:])], px.Constant(-1)))
    rules += [
        px.Rule([px.Interval("x0", high=index)], px.Constant(index) if index % 2 else px.Defer())
        for index in range(150)
    ]
    X = pd.DataFrame(1.0, index=range(6), columns=names).assign(x0=[1, 1, 3, 70, 149, 150], x269=[1, 3, 1, 1, 1, 1])
    X = X.assign(kind=["k0", "k999", "k0", "k0", "k0", "k0"])
    return px.Theory(rules, px.Schema([*map(px.Feature, names), kinds])), X


def build_agreement_cases():
    theories = [
        *map(make_random_theory, range(N_SEEDS)),
        *map(make_random_certified_theory, range(N_SEEDS, 2 * N_SEEDS)),
    ]
    cases = [(theory, make_spreadsheet_rows(theory, 30)) for theory in theories]
    cases += [(theory, make_time_rows(theory, 60)) for theory in map(make_random_time_theory, range(N_SEEDS // 2))]
    cases += [(make_credit_theory(), make_credit_rows()), (make_probability_theory(), make_probability_rows())]
    cases += build_tariff_cases(N_SEEDS, make_spreadsheet_rows)
    constant_theory = px.Theory([px.Rule([], px.Constant(3))], px.Schema([px.Feature("age")]))
    return [
        *cases,
        (constant_theory, pd.DataFrame({"age": [1]})),
        make_edge_case_text_case(),
        make_closed_bounds_case(),
        make_large_case(),
    ]


def build_workbook_with_rows(theory, X):
    """Paste the columns in reverse order, after one that is not in the schema."""
    table = X[X.columns[::-1]].astype(object)
    rows = [[number, *row] for number, row in enumerate(table.to_numpy().tolist())]
    return paste_rows(to_workbook(theory, len(X)), ["id", *table.columns], rows)


def build_invalid_input_workbooks():
    loan = to_workbook(make_loan_theory(), 9)
    rows = [["60", 30, "clerk", True], [60, 30, "clerk", "yes"], [60, 30, "clerk", 2], [60, ERROR, "clerk", True]]
    rows += [[], [10, 20, "None", 0], [None, 40, "clerk", 1], [30, 40, "clerk", 1]]
    codes = px.Schema([px.Feature("children", "categorical", ["1", "2", "3+"])])
    digit_theory = px.Theory([px.Rule([px.OneOf("children", ["2"])], px.Constant(5))], codes)
    days = [["soon", 100, True], [7, 100, True], [datetime.datetime(2023, 12, 31, 23, 59), 100, False]]
    cells = paste_rows(loan, LOAN_HEADER, [*rows, rows[-1]])
    for cell in cells["Answers"][11][2:8]:  # the helper cells of the last row
        cell.value = None
    return {
        "cells": cells,
        "no column": paste_rows(loan, ["Income", *LOAN_HEADER[1:]], rows[-1:]),
        "two columns": paste_rows(loan, [*LOAN_HEADER, "age"], rows[-1:] * 10),
        "days": paste_rows(to_workbook(make_visit_theory(), 3), ["day", "pulse", "cough"], days),
        "digits": paste_rows(to_workbook(digit_theory, 2), ["children"], [[2], [3]]),
    }


def assert_agrees(theory, X, results):
    predictions, rules, notes = map(list, zip(*results, strict=True))
    fired = theory.apply(X)
    assert rules == [None if index < 0 else index + 1 for index in fired], theory
    if theory.schema.classes:
        assert predictions == [None if label == "" else label for label in to_nullable_list(theory.predict(X))], theory
    else:
        np.testing.assert_allclose(np.array(predictions, dtype=float), theory.predict(X), rtol=1e-9, atol=1e-12)
    for index, note in zip(fired, notes, strict=True):
        assert ("no rule matches" in str(note)) == (index < 0)
        assert ("ask the model" in str(note)) == (index >= 0 and theory.rules[index].output.defers)


def test_libreoffice_agrees_with_predict_and_reports_invalid_input(tmp_path, soffice):
    """One test, so that LibreOffice starts once."""
    cases = build_agreement_cases()
    invalid_workbooks = build_invalid_input_workbooks()
    recalculated = recalculate_workbooks(
        [*(build_workbook_with_rows(*case) for case in cases), *invalid_workbooks.values()], tmp_path
    )
    for (theory, X), (instruction, results) in zip(cases, recalculated, strict=False):
        assert instruction.startswith("Paste")
        assert_agrees(theory, X, results)

    sheets = dict(zip(invalid_workbooks, recalculated[len(cases) :], strict=True))
    assert sheets["cells"][1] == [
        (ERROR, ERROR, "income must be a number"),
        (ERROR, ERROR, "has home must be TRUE or FALSE"),
        (ERROR, ERROR, "has home must be TRUE or FALSE"),
        (ERROR, ERROR, "age must be a number"),
        (None, None, None),
        ("deny", 4, "(unknown category in job)"),
        ("grant", 3, "(no value in income)"),
        ("grant", 3, None),
        (ERROR, ERROR, "copy and paste the formulas; do not drag"),
    ]
    assert sheets["no column"][1][0] == (ERROR, ERROR, "exactly one column must be headed income")
    assert sheets["two columns"][1][0] == (ERROR, ERROR, "exactly one column must be headed age")
    assert sheets["two columns"][0].startswith("SOME ROWS HAVE NO FORMULAS")
    assert sheets["days"][1] == [*[(ERROR, ERROR, "day must be a date")] * 2, (False, 2, None)]
    assert sheets["digits"][1] == [(5, 1, None), (None, None, "no rule matches (unknown category in children)")]


def test_lookups_are_numeric_tables_on_a_separate_sheet():
    book = openpyxl.load_workbook(io.BytesIO(to_workbook(make_multiplicative_tariff(), 1)))
    rows = list(book["Tables"].iter_rows(values_only=True))
    start = rows.index(("region", "factor in rule 1", "factor in rule 2"))
    factors = {"east": 1, "north": 1.1, "it's south": 0.85, "(any other)": 1, "(missing)": 1.05}
    assert rows[start + 1 : start + 6] == [(name, factor, factor) for name, factor in factors.items()]
    assert ("True", 1.3, None) in rows
    expected = "300\n* 1.03 ^ (age - 40)\n* the factor for region (sheet Tables)\n(at most 900)"
    assert any(str(cell.value).startswith(expected) for row in book["Rules"] for cell in row)
    assert "Tables" not in openpyxl.load_workbook(io.BytesIO(to_workbook(make_loan_theory(), 1)))


def test_formulas_stay_within_excels_limits():
    theory, _ = make_large_case()
    sheet = openpyxl.load_workbook(io.BytesIO(to_workbook(theory, 1)))["Answers"]
    for formula in (cell.value for cell in sheet[3] if cell.value):
        assert len(formula) <= 8192
        n_arguments = []  # of each function that is open
        for token in Tokenizer(formula).items:
            if token.type in ("FUNC", "ARRAY") and token.subtype == "OPEN":
                n_arguments.append(1 if token.type == "FUNC" else -math.inf)
                assert len(n_arguments) <= 64
            elif token.type in ("FUNC", "ARRAY"):
                assert n_arguments.pop() <= 255
            elif token.type == "SEP":
                n_arguments[-1] += 1


def test_the_command_writes_a_decision_table(tmp_path):
    make_loan_theory().save(tmp_path / "t.json")
    assert main(["export", str(tmp_path / "t.json"), "-o", str(tmp_path / "t.xlsx")]) == 0
    assert (tmp_path / "t.xlsx").read_bytes() == to_workbook(make_loan_theory())
    assert read_rules_sheet((tmp_path / "t.xlsx").read_bytes())[-5:] == [
        ["rule", *LOAN_HEADER, "loan", "training rows", "fidelity on them"],
        [1, "–", "≤ 25", "'none'", "–", "deny", 10, 0.9],
        [2, "> 50.5", "–", "–", "–", "grant", 40, 0.8],
        [3, "> 20, or missing", "–", "–", "True", "grant", 20, 1],
        [4, "–", "–", "–", "–", "deny", 30, 0.7],
    ]


def test_table_states_the_response_and_certificate():
    text = " ".join(str(row[0]) for row in read_rules_sheet(to_workbook(make_credit_theory(), 1)))
    assert "decided by P(bad) >= 0.15" in text
    assert str(make_credit_theory().certificate).replace("\n", " ") in text


def test_labels_stay_text_in_the_table():
    theory, _ = make_edge_case_text_case()
    rows = read_rules_sheet(to_workbook(theory, 1))[-len(theory.rules) :]
    assert tuple(row[2] for row in rows) == theory.schema.classes


def test_label_too_long_for_a_cell_is_rejected(tmp_path):
    label = "x" * 40_000
    theory = px.Theory([px.Rule([], px.Label(label))], px.Schema(classes=[label]))
    with pytest.raises(px.TheoryError, match="32,767 characters"):
        theory.save(tmp_path / "t.xlsx")
