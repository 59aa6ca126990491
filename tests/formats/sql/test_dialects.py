"""Every dialect's query parses and keeps its constants, and what a dialect cannot express is an error."""

import random
import re

import pytest
import sqlglot
from sqlglot import exp

import psyke_ext as px
from psyke_ext.formats.sql.dialects import get_dialect
from tests.formats.sql.test_agreement import SQL_EDGE_CASE_STRINGS, make_echo_theory, make_threshold_theory
from tests.support.certified_theories import make_probability_theory
from tests.support.theories import make_loan_theory, make_visit_theory
from tests.support.versioned_theories import make_shift_theory

UNTESTED_DIALECTS = ["tsql", "fabric", "oracle", "bigquery", "snowflake", "redshift", "trino", "athena", "databricks"]


@pytest.mark.parametrize("dialect", [*UNTESTED_DIALECTS, "clickhouse", "spark", "hive", "presto"])
def test_queries_parse(dialect):
    theories = [
        make_visit_theory(),
        make_probability_theory(),
        make_loan_theory(),
        make_threshold_theory(px.Feature("x", "datetime"), [-1]),
    ]
    if dialect not in ("oracle", "hive", "spark", "databricks"):
        theories.append(make_shift_theory())
    for theory in theories:
        query = theory.to_sql("sales.rows", dialect)
        assert sqlglot.parse_one(query, read=dialect).named_selects == [theory.schema.target, "rule"]
        assert (f"not tested in {dialect}" in query) == (dialect not in ("clickhouse", "spark"))


@pytest.mark.parametrize("dialect", [*UNTESTED_DIALECTS, "clickhouse"])
def test_labels_and_keys_are_escaped(dialect):
    labels = [label for label in SQL_EDGE_CASE_STRINGS if (label or dialect != "oracle") and "${" not in label]
    key = "a`c]d" if dialect == "oracle" else 'a"b`c]d'
    (parsed,) = sqlglot.parse(make_echo_theory(labels).to_sql(dialect=dialect, keys=key), read=dialect)
    assert parsed.named_selects == [key, "y", "rule"]
    assert [branch.args["true"].name for branch in parsed.selects[1].find(exp.Case).args["ifs"]] == labels


@pytest.mark.parametrize(
    ("dialect", "theory", "message"),
    [
        ("oracle", make_shift_theory(), "the time feature 'start': the database has no type for a time of day"),
        ("hive", make_shift_theory(), "the time feature 'start'"),
        ("spark", make_shift_theory(), "the time feature 'start'"),
        ("oracle", make_echo_theory(["", "a"]), "the category or class '': .* NULL"),
        (
            "oracle",
            make_threshold_theory(px.Feature('a"b'), [0]),
            "the identifier 'a\"b': '\"' is not allowed at index 1",
        ),
        ("mysql", make_threshold_theory(px.Feature("a "), [0]), "the identifier 'a ': ' ' is not allowed at index 1"),
        ("mysql", make_threshold_theory(px.Feature("a😀"), [0]), "the identifier 'a😀'"),
        ("mysql", make_threshold_theory(px.Feature("a" * 65), [0]), "the identifier .* at index 64"),
        ("spark", make_threshold_theory(px.Feature("${a}"), [0]), "the identifier"),
        ("tsql", make_threshold_theory(px.Feature("x"), [5e-324]), "the number 5e-324"),
        ("teradata", make_echo_theory(["a", "A"]), "the categorical feature 'x'"),
    ],
)
def test_inexact_queries_are_rejected(dialect, theory, message):
    with pytest.raises(px.TheoryError, match=f"dialect='{dialect}' cannot express {message}"):
        theory.to_sql(dialect=dialect)


def test_an_unused_feature_is_not_rejected():
    schema = px.Schema([px.Feature("x"), px.Feature("start", "time")])
    theory = px.Theory([px.Rule([px.Interval("x", 0)], px.Constant(1))], schema)
    assert "start" not in theory.to_sql(dialect="oracle")


@pytest.mark.parametrize(
    ("dialect", "column", "comparison"),
    [
        ("tsql", "NVARCHAR(MAX)) + N'|'", "= N'a ' + N'|' THEN 2"),
        ("redshift", "VARCHAR(MAX)) || '|'", "= ('a ' || '|') THEN 2"),
    ],
)
def test_both_operands_have_a_terminator_where_trailing_spaces_are_ignored(dialect, column, comparison):
    query = make_echo_theory(["a", "a "]).to_sql(dialect=dialect)
    assert column in query
    assert comparison in query
    assert "|" not in query[query.rindex("SELECT") :]


def test_a_tsql_label_has_no_line_continuation():
    assert "THEN N'a\\' + N'\nb'" in make_echo_theory(["a\\\nb"]).to_sql(dialect="tsql")


def test_oracle_dates_do_not_depend_on_the_session_format():
    query = make_threshold_theory(px.Feature("x", "date"), ["2024-01-31"]).to_sql(dialect="oracle")
    assert "\"x\" <= DATE '2024-01-31'" in query
    assert "TRUNC(" in query


@pytest.mark.parametrize("dialect", ["oracle", "snowflake", "redshift"])
def test_doubles_are_parsed_from_text_where_literals_are_decimals(dialect):
    rng = random.Random(0)
    for value in [0.1, -99.5, 1e22, 5e-324, *(rng.random() * 10.0 ** rng.randint(-300, 0) for _ in range(100))]:
        (text,) = re.findall("'(.*)'", get_dialect(dialect).format_number(value))
        assert float(text) == value
        assert dialect != "oracle" or "." not in text
