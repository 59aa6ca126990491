"""Durations, times of day and periods in the page, its form, plots and groups."""

import datetime

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.plotting.figures import create_offscreen_axes

N_ROWS = 48
X = pd.DataFrame(
    {
        "wait": pd.to_timedelta(np.arange(N_ROWS) * 3, unit="min"),
        "clock": [datetime.time(minutes // 60, minutes % 60) for minutes in range(0, 30 * N_ROWS, 30)],
        "quarter": pd.period_range("2015Q1", periods=N_ROWS, freq="Q"),
    }
)
SCHEMA = px.Schema(
    [
        px.Feature("wait", "duration", low=0, high=141, unit="minutes"),
        px.Feature("clock", "time"),
        px.Feature("quarter", "period", unit="Q"),
    ],
    "fee",
)
END_OF_2019 = pd.Period("2019Q4").ordinal
THEORY = px.Theory(
    [
        px.Rule([px.Interval("wait", low=90)], px.Constant(1)),
        px.Rule([px.Interval("clock", low=17 * 3600)], px.Constant(2)),
        px.Rule([px.Interval("quarter", END_OF_2019, END_OF_2019 + 4)], px.Constant(3)),
        px.Rule([], px.Constant(4)),
    ],
    SCHEMA,
)


def test_the_page_and_its_form_use_each_unit(browser, tmp_path):
    (tmp_path / "page.html").write_text(THEORY.to_html(show_rows=True), "utf-8")
    browser.get((tmp_path / "page.html").as_uri())
    text = browser.find_element("tag name", "body").text
    assert "wait is above 90 minutes" in text
    assert "clock is after 17:00:00" in text
    assert "quarter is after 2019Q4 and not after 2020Q4" in text
    assert "In minutes. Usual range: about 0 minutes to 150 minutes" in text
    fill_form_script = """
    const [wait, clock, quarter] = document.getElementById("row").elements;
    wait.value = arguments[0];
    clock.value = arguments[1];
    quarter.value = [...quarter.options].find((option) => option.text === arguments[2]).value;
    wait.dispatchEvent(new Event("input", {bubbles: true}));
    return document.getElementById("result").dataset.rule;
    """
    rows = [
        ("90.5", "17:00:00", "2019Q4 or earlier"),
        ("90", "17:00:01", "2019Q4 or earlier"),
        ("90", "17:00:00", "2020Q1 to 2020Q4"),
        ("90", "17:00:00", "2019Q4 or earlier"),
        ("90", "17:00:00", "2021Q1 or later"),
    ]
    assert [browser.execute_script(fill_form_script, *row) for row in rows] == ["1", "2", "3", "4", "4"]


@pytest.mark.parametrize(
    ("name", "count", "tick"),
    [("wait", 0.1 + 0.2, "0.3\nminutes"), ("clock", 3600, "01:00:00"), ("quarter", END_OF_2019, "2019Q4")],
)
def test_an_axis_has_ticks_in_its_unit(name, count, tick):
    def model(rows):
        assert rows.dtypes.equals(X.dtypes)
        return THEORY.predict(rows)

    _, right = THEORY.plot(X, model, [name], create_offscreen_axes((9, 4), 2))
    assert right.xaxis.get_major_formatter()(count) == tick


@pytest.mark.parametrize(
    ("name", "first_quartile"),
    [("wait", "0 days to 0 days 00:33:00"), ("clock", "00:00:00 to 05:30:00"), ("quarter", "2015Q1 to 2017Q4")],
)
def test_groups_are_quartiles(name, first_quartile):
    with_missing_row = X.reindex(range(N_ROWS + 1))
    groups = THEORY.by_group(with_missing_row, name)
    assert groups["rows"].tolist() == [12, 12, 12, 12, 1]
    assert (groups.index[0], groups.index[-1]) == (first_quartile, "(missing)")
