"""Durations, times of day and periods, in files and typed on the command line."""

import datetime
from pathlib import Path

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.io.dialect import TableDialect
from psyke_ext.io.tables import read_table

ROWS = pd.DataFrame(
    {
        "wait": pd.to_timedelta(["90min", "3h", "3h", "3h", None]),
        "start": [datetime.time(17, 30), datetime.time(17, 30), datetime.time(9), datetime.time(17, 30), None],
        "month": pd.PeriodIndex(["2024-07", "2024-07", "2024-07", "2024-06", "2024-07"], freq="M"),
    }
)
EXPECTED_LINES = ["late", "no", "yes", "no", "no", "no"]


@pytest.fixture(autouse=True)
def theory(run):
    features = [
        px.Feature("wait", "duration", unit="hours"),
        px.Feature("start", "time"),
        px.Feature("month", "period", unit="M"),
    ]
    after_june = px.Interval("month", pd.Period("2024-06").ordinal)
    late = px.Rule([px.Interval("wait", 2), px.Interval("start", 12 * 3600), after_june], px.Label("yes"))
    px.Theory([late, px.Rule([], px.Label("no"))], px.Schema(features, "late", ("no", "yes"))).save("t.json")


def test_predict(run):
    ROWS.to_csv("rows.csv", index=False)
    ROWS.to_parquet("rows.parquet")
    Path("typed.csv").write_text(
        "wait;start;month\n1,5 hours;5:30 PM;Jul 2024\n180 min;5:30pm;31.07.2024\n3h;9:00;2024-07\n"
        "03:00:00;17:30;01.06.2024\n-;;2024-07\n"
    )
    for name in ("rows.csv", "rows.parquet", "typed.csv"):
        assert run(f"predict t.json {name}") == (0, "\n".join(EXPECTED_LINES) + "\n", "")


def test_parquet_keeps_the_types(run):
    ROWS.to_parquet("rows.parquet")
    schema = px.Schema.infer(read_table(Path("rows.parquet"), TableDialect(), []))
    assert [feature.kind for feature in schema.features] == ["duration", "time", "period"]


def test_a_duration_without_a_unit_is_an_error_with_its_line(run):
    Path("rows.csv").write_text("wait,start,month\n3h,9:00,2024-07\n3,9:00,2024-07\n")
    assert "line 3, column 'wait' must hold durations" in run("predict t.json rows.csv")[2]


def test_check(run):
    when = "--when '12:00 < start <= 6pm' --when 'month >= 2024-07' --when 'wait > 120 min'"
    status, out, _ = run(f"check t.json {when} --then yes")
    assert status == 0
    assert all(bound in out for bound in ("18:00:00", "2024-06", "wait > 2 hours"))
