"""Reasoning about dates, durations, times of day and periods, in the user's own types."""

import datetime

import pandas as pd
import pytest

import psyke_ext as px

WAIT = px.Feature("t", "duration", low=0, high=120, unit="minutes")
CLOCK = px.Feature("t", "time")
MONTH = px.Feature("t", "period", unit="M")
MARCH = pd.Period("2024-03", "M")
NOON = pd.Timestamp("2024-03-01 12:00", tz="Europe/Rome")


def make_threshold_theory(feature, threshold):
    rules = [px.Rule([px.Interval("t", low=threshold)], px.Label("late")), px.Rule([], px.Label("early"))]
    return px.Theory(rules, px.Schema([feature], "y", ("early", "late")))


@pytest.mark.parametrize(
    ("feature", "threshold", "early", "late", "text"),
    [
        (WAIT, 90, pd.Timedelta(minutes=30), pd.Timedelta(minutes=91), "90 minutes"),
        (CLOCK, 9 * 3600, datetime.time(8, 30), datetime.time(9, 0, 1), "09:00:00"),
        (MONTH, MARCH.ordinal, MARCH - 2, MARCH + 1, "2024-03"),
        (px.Feature("t", "datetime"), NOON.timestamp(), NOON, NOON + pd.Timedelta(seconds=1), "2024-03-01 11:00:00"),
    ],
)
def test_every_query_uses_the_display_units(feature, threshold, early, late, text):
    theory = make_threshold_theory(feature, threshold)
    row = pd.DataFrame({"t": [early]})
    assert f"needs t > {text}, but t is" in str(theory.explain(row))
    assert f"if t <= {text}" in str(theory.possible())

    change = theory.counterfactual(row, "late")
    assert change.row["t"].tolist() == [late]
    assert change.row["t"].dtype == row["t"].dtype
    assert change.holds_for(theory)
    assert f"to {text} to get" in str(theory.counterfactual({"t": late}, "early"))

    assert theory.check(px.Interval("t", low=threshold), "late").statement == f"whenever t > {text}, y = 'late'"
    assert theory.predict(theory.check(never_rises="t").counterexample).tolist() == ["early", "late"]

    difference = theory.diff(make_threshold_theory(feature, threshold + 5), pd.DataFrame({"t": [early, late]}))
    assert difference.share == 0.5
    assert f"if {text} < t" in str(difference)


def test_a_duration_is_not_rounded_back_across_its_threshold():
    theory = make_threshold_theory(px.Feature("t", "duration", low=0, high=9, unit="microseconds"), 2.7)
    assert theory.counterfactual({"t": pd.Timedelta(0)}, "late").changes == {"t": pd.Timedelta(microseconds=3)}
    assert theory.counterfactual({"t": pd.Timedelta(days=1)}, "early").changes == {"t": pd.Timedelta(microseconds=2)}


def test_no_time_of_day_lies_past_its_last_second():
    theory = make_threshold_theory(CLOCK, 24 * 3600 - 1)
    assert theory.counterfactual({"t": datetime.time(23)}, "late") is None
    assert theory.check(then="early")


@pytest.mark.parametrize(
    ("other", "message"),
    [(px.Feature("t", "duration", unit="hours"), "'minutes' in one theory and in 'hours'"), (CLOCK, "duration.*time")],
)
def test_diff_rejects_different_time_units(other, message):
    with pytest.raises(px.TheoryError, match=message):
        make_threshold_theory(WAIT, 2).diff(make_threshold_theory(other, 2))
