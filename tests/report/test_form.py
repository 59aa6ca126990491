"""The form in which a reader tries a case."""

import re
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psyke_ext as px
from psyke_ext.report.redaction import round_feature_range
from tests.support.certified_theories import make_random_certified_theory
from tests.support.tariff_cases import build_tariff_cases
from tests.support.tariff_theories import make_additive_tariff, make_multiplicative_tariff
from tests.support.theories import (
    make_boundary_rows,
    make_price_theory,
    make_random_theory,
    make_visit_theory,
    to_nullable_list,
)

FILL_FORM_SCRIPT = """
const form = document.getElementById("row");
return arguments[0].map((row) => {
  row.forEach((value, at) => { form.elements[at].value = value; });
  form.dispatchEvent(new Event("input"));
  return {...document.getElementById("result").dataset};
});
"""


def format_form_input(feature, value):
    if pd.isna(value):
        return ""
    return repr(value) if feature.is_number else str(feature.codes.get(value, -1))


def make_deferring_theory(seed):
    return replace(make_random_certified_theory(seed), certificate=None)  # its chart would take most of the time


@pytest.mark.parametrize("theory", [*map(make_random_theory, range(25)), *map(make_deferring_theory, range(12))])
def test_the_form_agrees_with_predict(open_page, theory):
    rows = make_boundary_rows(theory, 40)
    cells = [
        [format_form_input(theory.schema[name], row[name]) for name in theory.features]
        for row in rows.to_dict("records")
    ]
    results = open_page(theory.to_html(show_rows=True)).execute_script(FILL_FORM_SCRIPT, cells)
    assert [int(result["rule"] or 0) - 1 for result in results] == theory.apply(rows).tolist()
    for result, prediction in zip(results, to_nullable_list(theory.predict(rows)), strict=True):
        is_deferred = prediction is None and result["rule"] != ""
        assert result["defers"] == str(is_deferred).lower()
        if prediction is None:
            assert result["answer"] == ""
        else:
            assert (
                result["answer"] == str(prediction) if theory.schema.classes else float(result["answer"]) == prediction
            )


def test_the_form_computes_lookups_and_products(open_page):
    for theory, rows in build_tariff_cases(4, make_boundary_rows):
        cells = [
            [format_form_input(theory.schema[name], row[name]) for name in theory.features]
            for row in rows.to_dict("records")
        ]
        results = open_page(theory.to_html(show_rows=True)).execute_script(FILL_FORM_SCRIPT, cells)
        rounding = 1e-12 if any(isinstance(rule.output, px.Product) for rule in theory.rules) else 0
        predictions = [float(result["answer"] or "nan") for result in results]
        assert predictions == pytest.approx(theory.predict(rows).tolist(), rel=rounding, abs=0, nan_ok=True)


@pytest.mark.parametrize(
    ("make", "lines", "calculation"),
    [
        (
            make_additive_tariff,
            ["+ 3 * age", "150 more if smoker is True", "“it's south” 35.5 less", "a missing value 5 more"],
            "200 + 150 (age) + 150 (smoker) − 35.5 (region)",
        ),
        (
            make_multiplicative_tariff,
            [
                "200 for a typical case",
                "3% more for each 1 of age above 40",
                "2% less for each 10000 of income above 50000",
                "30% more if smoker is True",
                "“it's south” 15% less",
                "any other no change",
            ],
            "200 × 1.344 (age) × 0.98 (income) × 1.3 (smoker) × 0.85 (region)",
        ),
    ],
)
def test_a_tariff_is_described_in_english(open_page, make, lines, calculation):
    theory = make()
    page = open_page(theory.to_html(show_rows=True))
    assert set(lines) <= set(page.find_element("id", "rule-2").text.splitlines())
    row = {"age": 50, "income": 60_000, "smoker": True, "region": "it's south"}
    cells = [format_form_input(theory.schema[name], row[name]) for name in theory.features]
    assert f"In this case: {calculation}" in fill_form(page, *cells)


def test_dates_and_numbers_can_be_typed(open_page):
    page = open_page(make_visit_theory().to_html())
    assert [
        r["rule"] for r in page.execute_script(FILL_FORM_SCRIPT, [["2024-01-01", "80", "1"], ["2023-12-31", "80", "1"]])
    ] == ["1", "2"]
    pulse = page.find_element("css selector", "input[type=number]")
    pulse.clear()
    pulse.send_keys("120")
    assert page.find_element("id", "result").text.splitlines()[0] == "visit is True, by rule 1."
    pulse.send_keys("e")
    assert page.find_element("id", "result").text == "Complete or clear pulse."


def fill_form(page, *cells):
    page.execute_script(FILL_FORM_SCRIPT, [cells])
    return page.find_element("id", "result").text.splitlines()


def find_field_notes(page):
    return [note.text for note in page.find_elements("css selector", "#row .form-warning")]


def test_reasons_have_one_condition_per_line(open_page):
    page = open_page(make_visit_theory().to_html())
    lines = fill_form(page, "2024-01-01", "80", "1")
    start = lines.index("Rule 1 fits because:")
    assert lines[start + 1] == "at least 2 of these:"
    assert [(line.split()[:2], line.split("this case: ")[1]) for line in lines[start + 2 :]] == [
        (["Yes:", "day"], "2024-01-01)"),
        (["No:", "pulse"], "80)"),
        (["Yes:", "cough"], "True)"),
    ]
    assert "Rule 1 does not fit. It would if:" in fill_form(page, "2023-01-01", "80", "1")


def test_values_unlike_the_training_rows_get_a_warning_in_the_field_and_the_result(open_page):
    page = open_page(make_price_theory().to_html(show_rows=True))
    assert "the rules, not the model" in page.find_element("tag name", "body").text
    above = "This is above the usual range (about 0 to 300), so the answer may be far off."
    cases = [
        (("0", "300"), ["", ""]),
        (("0", "300.5"), ["", above]),
        (("0", "-1"), ["", above.replace("above", "below")]),
        (("-1", "50"), ["Few or no training rows had this value, so the answer may be wrong.", ""]),
        (("", "50"), ["No training row had a gap here.", ""]),
        (("0", ""), ["", "Left blank, so the equation used 80 in its place."]),
        (("1", ""), ["", ""]),  # Rome's rule has no equation
    ]
    for (city, size), (city_note, size_note) in cases:
        lines = fill_form(page, size, city)
        assert find_field_notes(page) == [size_note, city_note]
        expected = [f"{name}: {note}" for name, note in [("size", size_note), ("city", city_note)] if note]
        assert [line for line in lines if line.startswith(("size:", "city:"))] == expected


def test_an_unseen_missing_value_warns_and_numbers_are_rounded(open_page):
    schema = px.Schema([px.Feature("size", low=12.3456, high=287.654)], "price")
    html = px.Theory([px.Rule([], px.Linear(0, [px.Term("size", 0.37, 80)]))], schema).to_html()
    page = open_page(html)
    fill_form(page, "")
    assert find_field_notes(page) == [
        "Left blank, so the equation used 80 in its place. No training row had a gap here."
    ]
    assert fill_form(page, "33.333")[0] == "price is 12.33, by rule 1."
    assert fill_form(page, "33333")[0] == "price is 12,333, by rule 1."
    assert not re.search(r"12\.34|287\.6", html)


@pytest.mark.parametrize(
    ("kind", "exact", "expected"),
    [
        ("numeric", (1613, 5140), (1600, 5200)),
        ("numeric", (0.1234, 0.2871), (0.12, 0.29)),
        ("numeric", (1234.567, 1234.567), (1200, 1300)),
        ("integer", (0, 1), (0, 1)),
        ("date", ("1961-03-17", "2004-08-02"), ("1961-01-01", "2004-12-31")),
        ("date", ("2024-01-17", "2024-02-02"), ("2024-01-01", "2024-02-29")),
        ("datetime", ("2024-01-17 08:12:13", "2024-01-19 09:00:01"), ("2024-01-17 00:00:00", "2024-01-19 23:59:59")),
        ("time", ("08:12:13", "17:00:01"), ("08:00:00", "18:00:00")),
    ],
)
def test_a_range_is_rounded_outwards(kind, exact, expected):
    scale = px.Feature("x", kind).time_scale
    if scale:
        exact, expected = (tuple(scale.encode_column("x", list(bounds))) for bounds in (exact, expected))
    feature = round_feature_range(px.Feature("x", kind, low=exact[0], high=exact[1]))
    assert (feature.low, feature.high) == expected


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2, unique=True).map(sorted))
def test_a_rounded_range_contains_the_exact_one(bounds):
    feature = round_feature_range(px.Feature("x", low=bounds[0], high=bounds[1]))
    assert feature.low <= bounds[0] <= bounds[1] <= feature.high


def test_the_result_repeats_the_warning_of_its_rule_and_links_to_it(open_page):
    page = open_page(make_price_theory().to_html(show_rows=True))
    page.execute_script("""
    document.getElementById("rule-1").dataset.caution = "";
    document.getElementById("rule-2").dataset.caution = "No <b>row</b> tested it.";
    """)
    assert fill_form(page, "50", "1")[1] == "Take care with rule 2. No <b>row</b> tested it."
    assert fill_form(page, "50", "0")[1] == "Rule 1 fits because:"
    page.find_element("id", "field-1").send_keys("1")
    page.find_element("css selector", "#result a").click()  # straight from the field, which then sends "change"
    assert page.current_url.endswith("#rule-1")
