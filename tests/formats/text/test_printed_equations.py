"""Lookups and products in the printed rules."""

import re

import numpy as np
import pytest

import psyke_ext as px
from psyke_ext.formats.text.writer import to_text
from tests.formats.text.test_printed_rules import load_edited, load_text
from tests.support.tariff_cases import build_edge_case_tariff, build_tariff_rows
from tests.support.tariff_theories import (
    TARIFF_SCHEMA,
    make_additive_tariff,
    make_multiplicative_tariff,
    make_random_tariff,
)

NORTH = px.Lookup("region", {"north": 2}, other=1)


def parse_conclusion(conclusion):
    """Return the output of a saved rule whose conclusion is replaced by `conclusion`."""
    theory = px.Theory([px.Rule([], px.Constant(77))], TARIFF_SCHEMA)
    return load_edited(theory, "77", conclusion).rules[0].output


def test_generated_theories_round_trip():
    for theory in [build_edge_case_tariff()[0], *map(make_random_tariff, range(80))]:
        assert load_text(to_text(theory)) == theory


@pytest.mark.parametrize("make_theory", [make_additive_tariff, make_multiplicative_tariff])
def test_rules_without_record_predict_the_same_with_any_line_breaks(make_theory):
    theory = make_theory()
    X = build_tariff_rows()[:6]
    wrapped = re.sub(r"(?<=[{,]) ?(?=')|(?=})| (?=[*+] )", "\n    ", str(theory))
    for text in (str(theory), wrapped):
        np.testing.assert_array_equal(load_text(text).predict(X), theory.predict(X))


def test_a_table_can_be_edited():
    theory = make_additive_tariff()
    for new, entries in [("'north': 25,", {"north": 25}), ("east: -3\n", {"east": -3}), ("", {})]:
        (lookup,) = load_edited(theory, "'north': 20,", new).rules[0].output.lookups
        assert lookup == px.Lookup("region", entries | {"it's south": -35.5}, if_missing=5)


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("5 * 1.03^age", px.Product(5, [px.Factor("age", 1.03)])),
        ("1.03 ** (age-40)", px.Product(1, [px.Factor("age", 1.03, 40)])),
        ("5 × 2 ^ (age/10) × by region {north: 2}", px.Product(5, [px.Factor("age", 2, 0, 10)], lookups=[NORTH])),
        ("5 * 2 ^ ((age + 3) / 10) (at most 9)", px.Product(5, [px.Factor("age", 2, -3, 10)], high=9)),
        ("5 * 2 ^ ((age / 10) - 4)", px.Product(5, [px.Factor("age", 2, 40, 10)])),
        ("by region {‘north’: 2, Other: 1,} * 2 ^ age", px.Product(1, [px.Factor("age", 2)], lookups=[NORTH])),
        ("by region {'north': 2, other: 1}", px.Linear(0, lookups=[NORTH])),
        ("5 - by smoker {true: 2}", px.Linear(5, lookups=[px.Lookup("smoker", {True: -2})])),
        ("by smoker {\nTrue: 2  # a surcharge\n} + 5", px.Linear(5, lookups=[px.Lookup("smoker", {True: 2})])),
    ],
)
def test_equation_syntax_variants(text, output):
    assert parse_conclusion(text) == output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5 + by region {nort: 2}", "no category 'nort'; did you mean 'north'"),
        ("5 + by regon {north: 2}", "no feature 'regon'; did you mean 'region'"),
        ("5 + by region {north: 2, 'north': 3}", "has 'north' twice"),
        ("5 + by region {north: 2} + by region {east: 3}", "two lookups for one feature"),
        ("5 + by region {north 2}", "expected an entry such as 'north': 20 or '}'"),
        ("5 + by region {north: 2", "'}'"),
        ("5 + by region {north: 30%}", "found '%}'"),
        ("5 + by age {40: 2}", "only categories can have a table"),
        ("5 + 3 * smoker", "give it a table, as in: by smoker {True: NUMBER}"),
        ("5 * by region {north: 0}", "must be > 0"),
        ("-5 * 2 ^ age", "must be > 0"),
        ("5 * 2 ^ (age / 0)", "must be > 0"),
        ("5 * 2 ^ age - 40", "an exponent needs parentheses"),
        ("5 + 3 * by region {north: 2}", "a sum or a product"),
        ("5 * 2 ^ (age - 40) / 10", "a power is written as"),
        ("5 * 2 ^ (age - 40) where a missing age counts as 30", "write 40 here"),
    ],
)
def test_errors_name_their_line_and_cause(text, message):
    with pytest.raises(px.TheoryError, match=rf"line 2: .*{re.escape(message)}"):
        parse_conclusion(text)
