"""The query's comments and identifiers, argument errors, and the command's SQL flags."""

import pytest

import psyke_ext as px
from psyke_ext.cli.main import main
from tests.formats.sql.test_agreement import SQL_EDGE_CASE_STRINGS, make_echo_theory
from tests.support.certified_theories import make_credit_theory
from tests.support.theories import make_loan_theory


def extract_comments(query):
    return " ".join(line[3:] for line in query.splitlines() if line.startswith("-- "))


def test_comments_state_the_response_and_certificate():
    theory = make_credit_theory()
    query = theory.to_sql()
    assert "credit, decided by P(bad) >= 0.15" in extract_comments(query)
    assert str(theory.certificate).replace("\n", " ") in extract_comments(query)
    assert "THEN 2  -- ask the model  [support 300 training rows]" in query
    assert "not tested" not in query


@pytest.mark.parametrize(
    ("dialect", "names", "renamed"),
    [("duckdb", ["Age", "age"], "age_1"), ("sqlite", ["x", ""], "column_1"), ("postgres", ["x" * 63, "x" * 64], None)],
)
def test_invalid_column_name_is_replaced_and_documented(dialect, names, renamed):
    renamed = renamed or "x" * 50 + "_1"
    theory = px.Theory([px.Rule([px.Interval(names[1], 0)], px.Constant(1))], px.Schema(list(map(px.Feature, names))))
    query = theory.to_sql(dialect=dialect)
    assert f't."{renamed}"' in query
    assert f"must call it {renamed!r}" in extract_comments(query)


def test_a_dot_separates_the_schema_unless_it_is_quoted():
    assert 'FROM "sales"."rows" t' in make_loan_theory().to_sql("sales.rows")
    assert 'FROM "rows.csv" t' in make_loan_theory().to_sql('"rows.csv"', "DuckDB")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dialect": "postgress"}, "dialect must be one of .*postgres.*; got 'postgress'"),
        ({"dialect": "prql"}, "dialect must be one of .*; got 'prql'"),
        ({"table": ""}, "table must be a name"),
        ({"table": "a..b"}, "table must be a name"),
        ({"table": '"a'}, "table must be a name"),
        ({"table": None}, "table must be a table name; got a NoneType"),
        ({"keys": "LOAN"}, "keys must differ .*; got 'LOAN'"),
        ({"keys": ["id", "id"]}, "keys must differ .*; got 'id'"),
        ({"keys": 3}, "keys must be column names; got 3"),
    ],
)
def test_errors_name_the_invalid_argument(arguments, message):
    with pytest.raises(px.ParameterError, match=message):
        make_loan_theory().to_sql(**arguments)


def test_values_that_sql_cannot_represent_are_rejected():
    with pytest.raises(px.TheoryError, match="NUL"):
        make_echo_theory(["a\0b"]).to_sql()
    with pytest.raises(px.TheoryError, match="'x' has 1 as both a string and a non-string"):
        make_echo_theory([1, "1"]).to_sql(dialect="duckdb")


def test_a_saved_query_keeps_line_breaks_in_labels(tmp_path):
    make_echo_theory(SQL_EDGE_CASE_STRINGS).save(tmp_path / "rules.sql")
    assert (tmp_path / "rules.sql").read_bytes().decode() == make_echo_theory(SQL_EDGE_CASE_STRINGS).to_sql()


def test_command_forwards_its_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_loan_theory().save("t.json")
    flags = ["--table", "bank.people", "--dialect", "postgres", "--key", "id", "--key", "day"]
    assert main(["export", "t.json", "-o", "t.sql", *flags]) == 0
    assert (tmp_path / "t.sql").read_text() == make_loan_theory().to_sql("bank.people", "postgres", keys=["id", "day"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dialect", "duckdb", "-o", "t.pl"], "--dialect does not apply without -o FILE.sql"),
        (["--dialect", "duck", "-o", "t.sql"], "; got 'duck'"),
        (["--table", "", "-o", "t.sql"], "table must be a name"),
        (["--key", "y", "-o", "t.sql"], "from the output 'y'; got 'y'"),
    ],
)
def test_command_validates_flags_before_reading_data(flags, message, capsys):
    assert main(["extract", "absent.csv", "--target", "y", *flags]) == 2
    assert message in capsys.readouterr().err
