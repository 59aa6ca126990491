"""The query agrees with `predict` however a column stores its values."""

import itertools
import math

import pandas as pd
import pytest

import psyke_ext as px
from tests.formats.sql.test_agreement import assert_stored_as, make_echo_theory, make_threshold_theory


def build_boolean_theory():
    rules = [px.Rule([px.OneOf("x", [value])], px.Constant(int(value))) for value in (True, False)]
    return px.Theory(rules, px.Schema([px.Feature("x", "boolean")]))


@pytest.mark.parametrize("sql_type", ["SMALLINT", "BIGINT", "DECIMAL(3, 2)", "DOUBLE PRECISION"])
def test_booleans_in_any_numeric_type(database, sql_type):
    missing = math.nan if sql_type == "DOUBLE PRECISION" and database.has_nan else None
    assert_stored_as(database, sql_type, [1, 0, missing], build_boolean_theory(), [True, False, None])


def test_trailing_spaces_and_accents_are_significant(database):
    categories = ["a", "a ", " a", "á", "", " ", "ss", "ß"]
    database.assert_agrees(make_echo_theory(categories), pd.DataFrame({"x": [*categories, None]}))


@pytest.mark.parametrize("categories", [["a", "bc"], ["a ", "bc"]])
def test_postgres_char_columns_match_with_or_without_padding(postgres, categories):
    assert_stored_as(postgres, "CHAR(2)", ["a", "bc", None], make_echo_theory(categories), [*categories, None])


@pytest.mark.parametrize("sql_type", ["TEXT CHARACTER SET latin1", "VARCHAR(9) CHARACTER SET utf16", "VARBINARY(9)"])
def test_mysql_text_in_any_character_set(mysql, sql_type):
    cities = ["Zürich", "Zurich", "zürich"]
    assert_stored_as(mysql, sql_type, cities, make_echo_theory(cities), cities)


def test_mysql_literals_do_not_depend_on_the_connection(mysql):
    cities = ["Zürich", "Bern"]
    mysql.populate_table({"x": ("TEXT", cities)})
    mysql.run_query("SET character_set_client = latin1, character_set_connection = latin1")
    assert mysql.query_predictions(make_echo_theory(cities)) == (cities, [1, 2])


def test_mysql_enums_and_bits_are_read_by_value(mysql):
    assert_stored_as(mysql, "ENUM('20', '10')", ["10", "20"], make_echo_theory([10, 20]), [10, 20])
    assert_stored_as(mysql, "ENUM('0', '1')", ["1", "0"], build_boolean_theory(), [True, False])
    assert_stored_as(mysql, "BIT(1)", [1, 0, None], build_boolean_theory(), [True, False, None])
    assert_stored_as(mysql, "BIT(1)", [1, 0, None], make_threshold_theory(px.Feature("x"), [0.5]), [1, 0, None])


def test_mysql_nonnumeric_text_is_missing(mysql):
    texts = ["10", "0", "-1e3", ".5", "", "NaN"]
    assert_stored_as(
        mysql, "TEXT", texts, make_threshold_theory(px.Feature("x"), [0, 9]), [10, 0, -1000, 0.5, None, None]
    )


@pytest.mark.parametrize("kind", ["date", "datetime"])
def test_dates_far_from_1970(database, kind):
    days = ["1899-12-31", "1900-01-01", "1955-06-01", "1955-06-02", "1969-12-31", "2150-01-01", "2300-01-01"]
    theory = make_threshold_theory(px.Feature("x", kind), days[:-1])
    for sql_type, zone in itertools.product(["DATE", "TIMESTAMP"], ["Asia/Tokyo", "America/New_York"]):
        database.set_time_zone(zone)
        assert_stored_as(database, sql_type, [*days, None], theory, [*days, None])


@pytest.mark.parametrize("kind", ["date", "datetime"])
def test_sqlite_reads_each_iso_8601_format(sqlite, kind):
    clocks = ["00", "23", "00:30", "23:30", "00:30:15", "23:59:59.9996", "00:30:15.5"]
    offsets = ["", "Z", "+01", "-01", "+0100", "-0330", "+05:30", " +0100", " -03:30"]
    texts = ["2024", "2024-03", "2024-03-01", "20240301", "2024/03/01"]
    for separator, clock, offset in itertools.product("T ", clocks, offsets):
        texts += [f"2024-03-01{separator}{clock}{offset}", f"20240301{separator}{clock.replace(':', '')}{offset}"]
    feature = px.Feature("x", kind)
    counts = set(feature.time_scale.encode_column("x", texts))
    # With a threshold on each value and one just below it, any misread value changes the rule.
    theory = make_threshold_theory(feature, sorted(counts | {count - 1 for count in counts}))
    assert_stored_as(sqlite, "TEXT", [*texts, None], theory, [*texts, None])


def test_sqlite_invalid_date_text_is_missing(sqlite):
    texts = ["", "now", "n/a", "31/01/2024", "2024-13-01", "2024-01-01 25:00", "2024-01-01 10:00 CET"]
    assert_stored_as(sqlite, "TEXT", texts, make_threshold_theory(px.Feature("x", "date"), [0]), [None] * len(texts))


def test_sqlite_reads_a_time_of_day_as_written(sqlite):
    texts = ["9:30", "9:30:01", "09:30+01:00", "09:30:01+0100", "09:30:00.9Z", "10:00", None]
    assert_stored_as(
        sqlite, "TEXT", texts, make_threshold_theory(px.Feature("x", "time"), [34_199, 34_200, 34_201]), texts
    )


def test_a_key_does_not_shadow_the_input_of_an_equation(database):
    theory = px.Theory([px.Rule([], px.Linear(1, [px.Term("x", 2)]))], px.Schema([px.Feature("x")], "rule"))
    database.populate_table({"x": ("BIGINT", [2**62])})
    assert database.run_query(theory.to_sql(dialect=database.dialect, keys="x"))[1] == [(2**62, 2.0**63, 1)]
