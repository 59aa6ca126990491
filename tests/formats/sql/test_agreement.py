"""The query gives the predictions of `predict` in each database."""

import datetime
import math
import os
import random
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.formats.sql.dialects import format_sqlite_number
from tests.support import certified_theories, versioned_theories
from tests.support.databases import DuckDB, assert_matches_predictions
from tests.support.tariff_cases import build_tariff_cases
from tests.support.theories import EDGE_CASE_NAMES, EDGE_CASE_STRINGS, make_boundary_rows, make_random_theory

N_THEORIES = int(os.environ.get("SQL_THEORIES", 25))
SQL_EDGE_CASE_STRINGS = [
    *EDGE_CASE_STRINGS,
    "a\\",
    "\\'; SELECT 1; --",
    "*/ x",
    "a\r\nb",
    "$1",
    ":x",
    "?",
    "a ",
    "{0}",
    "NULL",
    "${env:HOME}",
]


def make_threshold_theory(feature, thresholds):
    """Return a theory whose fired rule identifies the pair of thresholds between which a value lies."""
    rules = [px.Rule([px.Interval.on(feature, high=high)], px.Constant(index)) for index, high in enumerate(thresholds)]
    rules.append(px.Rule([px.Interval.on(feature, low=thresholds[-1])], px.Constant(-1)))
    return px.Theory(rules, px.Schema([feature]))


def assert_stored_as(database, sql_type, stored, theory, logical_values):
    (name,) = theory.features
    database.populate_table({name: (sql_type, stored)})
    assert_matches_predictions(theory, pd.DataFrame({name: logical_values}), *database.query_predictions(theory))


@pytest.mark.parametrize("make_theory", [make_random_theory, certified_theories.make_random_certified_theory])
def test_generated_theories_on_boundary_values(database, make_theory):
    for seed in range(N_THEORIES):
        theory = make_theory(seed + (0 if make_theory is make_random_theory else N_THEORIES))
        database.assert_agrees(theory, make_boundary_rows(theory, 30, seed))


def test_lookups_and_products(database):
    for theory, X in build_tariff_cases(N_THEORIES, make_boundary_rows):
        database.assert_agrees(theory, X)


@pytest.mark.parametrize(
    "output",
    [
        px.Product(5, [px.Factor("x", 40, origin=-3, step=0.001), px.Factor("z", 1.0001, step=1e6)]),
        px.Linear(5, [px.Term("x", 4000), px.Term("z", 1e-9)], low=0, high=9),
    ],
    ids=["product", "sum"],
)
def test_no_input_overflows_or_underflows(database, output):
    theory = px.Theory([px.Rule([], output)], px.Schema([px.Feature("x"), px.Feature("z")]))
    extremes = [sign * size for size in (5e-324, 1e-199, 1e200, 1.7976931348623157e308) for sign in (1, -1)]
    X = pd.DataFrame({"x": extremes + [-3] * len(extremes), "z": [0] * len(extremes) + extremes})
    with np.errstate(over="ignore"):
        database.assert_agrees(theory, X)


def test_deferrals_and_bounds_give_the_expected_predictions(database):
    database.load_rows(certified_theories.make_credit_theory(), certified_theories.make_credit_rows())
    assert database.query_predictions(certified_theories.make_credit_theory()) == (
        certified_theories.CREDIT_PREDICTIONS,
        [1, 2, 2, 3, 3],
    )
    database.load_rows(certified_theories.make_probability_theory(), certified_theories.make_probability_rows())
    assert (
        database.query_predictions(certified_theories.make_probability_theory())[0]
        == certified_theories.PROBABILITY_PREDICTIONS
    )


def test_thresholds_of_any_length_and_size_are_exact(database):
    rng = random.Random(0)
    random_thresholds = [
        float(f"{rng.uniform(-1, 1) * 10 ** rng.randint(-25, 25):.{rng.randint(1, 17)}g}") for _ in range(60)
    ]
    thresholds = sorted(
        {*random_thresholds, 0.002877, 4.147952602428155, 4.48e-259, 1e300, math.nextafter(18, 0), -5e-324}
    )
    theory = make_threshold_theory(px.Feature("x"), thresholds)
    values = [
        value
        for threshold in thresholds
        for value in (math.nextafter(threshold, -math.inf), threshold, math.nextafter(threshold, math.inf))
    ]
    database.assert_agrees(theory, pd.DataFrame({"x": values}))


def test_sqlite_reads_every_number_exactly(sqlite):
    rng = random.Random(0)
    short = [round(rng.random(), 6) for _ in range(8000)]
    long = [rng.uniform(-1, 1) * 10.0 ** rng.randint(-320, 308) for _ in range(1000)]
    for value in [*short, *long, 0.002877, 5e-324, 1.7976931348623157e308, 2.0**63, -(2.0**62), 1e22, 1e23]:
        assert sqlite.run_query(f"SELECT {format_sqlite_number(value)}")[1] == [(value,)]
    assert sum(format_sqlite_number(value) != repr(value) for value in short) < 0.005 * len(short)


def test_float32_columns_are_widened_and_the_threshold_is_not_narrowed(database):
    singles = np.array([0.1, 0.7, 2.45, 16777216], np.float32)
    singles = np.concatenate([singles, np.nextafter(singles, np.float32(0)), np.nextafter(singles, np.float32(1e9))])
    theory = make_threshold_theory(px.Feature("x"), [0.1, 0.7, 2.45, 16777215.5])
    assert_stored_as(database, "REAL", singles.tolist(), theory, singles)


def test_integers_are_compared_and_multiplied_as_doubles(database):
    rules = [
        px.Rule([px.Interval("x", high=2.0**53)], px.Linear(1, [px.Term("x", 2**40)])),
        px.Rule([], px.Constant(0)),
    ]
    values = [3, 2**53, 2**53 + 1, 2**53 + 2]
    assert_stored_as(database, "BIGINT", values, px.Theory(rules, px.Schema([px.Feature("x", "integer")])), values)


def test_large_integer_codes_stay_distinct(database):
    codes = [2**60, 2**60 + 1]
    schema = px.Schema([px.Feature("x", "categorical", codes)])
    theory = px.Theory([px.Rule([px.OneOf("x", codes[:1])], px.Constant(1))], schema)
    assert_stored_as(database, "BIGINT", codes, theory, codes)


def test_underflowing_product_raises_no_error(database):
    theory = px.Theory([px.Rule([], px.Linear(2, [px.Term("x", 1e-7)]))], px.Schema([px.Feature("x")]))
    database.assert_agrees(theory, pd.DataFrame({"x": [5e-324, -1e-320, 1e-199, None]}))


def test_booleans_may_be_stored_as_integers_or_strings(database):
    rules = [px.Rule([px.OneOf("true", [value])], px.Label(value)) for value in (True, False)]
    theory = px.Theory(rules, px.Schema([px.Feature("true", "boolean")], "false", (False, True), "bool"))
    logical_values = [True, False, None]
    for sql_type, stored in [("BOOLEAN", logical_values), ("INTEGER", [1, 0, None]), ("TEXT", ["True", "false", None])]:
        assert_stored_as(database, sql_type, stored, theory, logical_values)


def test_sqlite_nonnumeric_text_is_missing(sqlite):
    theory = make_threshold_theory(px.Feature("x"), [0, 9])
    assert_stored_as(sqlite, "TEXT", ["10", "9.0", "-1e3", "", "NaN"], theory, [10, 9, -1000, None, None])


def make_echo_theory(texts):
    rules = [px.Rule([px.OneOf("x", [text])], px.Label(text)) for text in texts]
    return px.Theory(rules, px.Schema([px.Feature("x", "categorical", texts)], "y", texts))


def test_categories_and_labels_stay_text(database):
    database.assert_agrees(
        make_echo_theory(SQL_EDGE_CASE_STRINGS), pd.DataFrame({"x": [*SQL_EDGE_CASE_STRINGS, "unseen", None]})
    )
    escape_modes = {
        "postgres": "SET standard_conforming_strings = off",
        "mysql": "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'",
    }
    if database.dialect in escape_modes:
        database.run_query(escape_modes[database.dialect])
        assert database.query_predictions(make_echo_theory(SQL_EDGE_CASE_STRINGS))[0] == [
            *SQL_EDGE_CASE_STRINGS,
            None,
            None,
        ]


def test_comparison_is_case_sensitive_under_any_collation(database):
    sql_types = {"sqlite": "TEXT COLLATE NOCASE", "duckdb": "TEXT COLLATE NOCASE", "spark": "STRING COLLATE UTF8_LCASE"}
    sql_type = sql_types.get(database.dialect, "TEXT")  # MySQL's default collation ignores case
    if database.dialect == "postgres":
        database.run_query(
            "CREATE COLLATION pg_temp.nocase (provider=icu, locale='und-u-ks-level2', deterministic=false)"
        )
        sql_type = "TEXT COLLATE pg_temp.nocase"
    assert_stored_as(database, sql_type, ["a", "A"], make_echo_theory(["a", "A"]), ["a", "A"])


def test_an_enum_need_not_list_every_category(database):
    sql_type = {"sqlite": "TEXT", "spark": "TEXT", "postgres": "pg_temp.letter"}.get(database.dialect, "ENUM('b')")
    if database.dialect == "postgres":
        database.run_query("CREATE TYPE pg_temp.letter AS ENUM ('b')")
    assert_stored_as(database, sql_type, ["b"], make_echo_theory(["a", "b"]), ["b"])


def test_text_and_numbers_in_one_column(database):
    database.populate_table({"x": ("TEXT", ["1", "many", "2"])})
    one = 1 if database.dialect == "sqlite" else "1"
    assert database.query_predictions(make_echo_theory([1, "many"])) == ([one, "many", None], [1, 2, None])


def test_edge_case_column_names(database):
    names = [
        *EDGE_CASE_NAMES,
        "order",
        "rule",
        "inputs",
        "fired",
        "t",
        'a"b',
        "a\\",
        "x -- y",
        "{0}",
        "the_column",
        "é" * 40,
    ]
    names += [" a", "a`b"]
    rules = [px.Rule([px.Interval(name, low=0)], px.Linear(0, [px.Term(name, 2)])) for name in names]
    theory = px.Theory(rules, px.Schema(list(map(px.Feature, names)), "rule"))
    database.assert_agrees(theory, pd.DataFrame(np.diag(np.arange(1.0, len(names) + 1)), columns=names))
    assert database.run_query(theory.to_sql(dialect=database.dialect))[0] == ["rule", "rule_1"]


@pytest.mark.parametrize("table", ["inputs", "fired", "t", "my 'table'; --"])
def test_edge_case_table_names(database, table):
    database.populate_table({"x": ("TEXT", ["a"])}, table)
    assert database.query_predictions(make_echo_theory(["a"]), table) == (["a"], [1])


def test_an_absent_column_is_an_error_that_names_it(database):
    database.populate_table({"y": ("TEXT", ["x"])})
    with pytest.raises(Exception, match=r't\.x|"x"|`x`'):
        database.query_predictions(make_echo_theory(["x"]))


def test_key_that_is_a_feature_is_returned_unchanged(database):
    database.populate_table({"x": ("BIGINT", [2**60 + 1])})
    query = make_threshold_theory(px.Feature("x"), [0]).to_sql(dialect=database.dialect, keys=["x", "row_index"])
    database.create_view("scored", query)
    assert database.run_query("SELECT * FROM scored") == (
        ["x", "row_index", "output", "rule"],
        [(2**60 + 1, 0, -1.0, 2)],
    )


def test_a_default_rule_may_come_first(database):
    theory = px.Theory([px.Rule([], px.Constant(0.1)), px.Rule([], px.Constant(2))], px.Schema())
    database.populate_table({"x": ("INTEGER", [1, 2])})
    assert database.run_query(theory.to_sql(dialect=database.dialect))[1] == [(0.1, 1)] * 2


def test_every_kind_of_time(database):
    theory = versioned_theories.make_shift_theory()
    database.load_rows(theory, versioned_theories.make_shift_rows())
    assert database.query_predictions(theory)[1] == [fired + 1 for fired in versioned_theories.SHIFT_RULES_FIRED]


@pytest.mark.parametrize("kind", ["date", "datetime"])
@pytest.mark.parametrize("zone", ["", "+05:30"])
def test_timestamps_are_floored_in_utc_in_any_session_time_zone(database, kind, zone):
    if zone and database.dialect == "mariadb":
        pytest.skip("MariaDB reads a TIMESTAMP in the session's time zone")
    database.set_time_zone("America/New_York")
    days = ["1969-12-30", "1969-12-31", "1970-01-01", "2024-02-28", "2024-02-29"]
    if zone and database.dialect == "mysql":
        days = ["1970-01-02", "2024-02-28", "2024-02-29"]  # a TIMESTAMP starts in 1970
    clocks = ["00:00:00", "00:00:00.999999", "00:00:01", "05:29:59.9996", "05:30:00.5", "05:30:01", "23:59:59.999999"]
    texts = [*(f"{day} {clock}{zone}" for day in days for clock in clocks), None]
    theory = make_threshold_theory(px.Feature("x", kind), [-1e22, "1969-12-31", -0.5, "2024-02-28", 1e22])
    assert_stored_as(database, "TIMESTAMPTZ" if zone else "TIMESTAMP", texts, theory, texts)


def test_duckdb_queries_a_data_frame_directly():
    instants = ["1969-12-31 23:59:59.999999999", "1970-01-01 00:00:00.999999999", "1970-01-01 00:00:01", None]
    X = pd.DataFrame(
        {
            "row_index": range(4),
            "Age": np.array([0.1, 0.7, np.nan, 1], np.float32),
            "age": pd.array([1, None, 3, 4], "Int8"),
            "seen": pd.to_datetime(instants, format="ISO8601"),
            "wait": pd.to_timedelta(["1h", "2h", None, "25h"]),
            "job": pd.Categorical(["a", "A", None, "a"]),
        }
    )
    schema = px.Schema(
        [
            *map(px.Feature, ["Age", "age"]),
            px.Feature("seen", "datetime"),
            px.Feature("wait", "duration", unit="hours"),
            px.Feature("job", "categorical", ["a", "A", "b"]),
        ]
    )
    conditions = [px.Interval("Age", 0.1, 0.7), px.Interval("age", 2), px.Interval("seen", -1, 0)]
    with closing(DuckDB()) as database:
        database.connection.register("rows", X)
        for condition in [*conditions, px.Interval("wait", 1), px.OneOf("job", ["a", "b"])]:
            theory = px.Theory([px.Rule([condition], px.Constant(1))], schema)
            assert_matches_predictions(theory, X, *database.query_predictions(theory))


def test_times_of_day_drop_their_fraction(database):
    times = [datetime.time(*parts) for parts in [(0,), (17,), (17, 0, 0, 999_999), (17, 0, 1), (23, 59, 59, 999_999)]]
    theory = make_threshold_theory(px.Feature("x", "time"), [-1, 0, 17 * 3600 + 0.5, 86_399])
    database.assert_agrees(theory, pd.DataFrame({"x": [*times, None]}))


@pytest.mark.parametrize("unit", ["days", "minutes", "microseconds"])
def test_durations_are_exact_to_the_microsecond(database, unit):
    thresholds = [-1.1, 0.1, 0.7, 400]
    waits = [
        pd.Timedelta(f"{threshold} {unit}").round("us") + pd.Timedelta(step, "us")
        for threshold in thresholds
        for step in (-1, 0, 1)
    ]
    database.assert_agrees(
        make_threshold_theory(px.Feature("x", "duration", unit=unit), thresholds), pd.DataFrame({"x": [*waits, None]})
    )


@pytest.mark.parametrize("unit", ["M", "Q-MAR", "Y", "W", "D", "h"])
def test_periods(database, unit):
    periods = pd.period_range("1969-11-30", periods=14, freq=unit)
    theory = make_threshold_theory(px.Feature("x", "period", unit=unit), [-1e22, periods[1], periods[11], 1e22])
    database.assert_agrees(theory, pd.DataFrame({"x": [*periods, None]}))
