import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import psyke_ext as px

STEPS = np.arange(60)
MINUTES = pd.Series(pd.to_timedelta(STEPS * 2, unit="min"))
DAYS = pd.Series(pd.to_datetime("2024-01-01") + pd.to_timedelta(STEPS, unit="D"))
CLOCK = pd.Series([datetime.time(8, minute) for minute in STEPS])
MONTHS = pd.Series(pd.period_range("2020-01", periods=60, freq="M"))
# A column, its kind, and how the threshold after its 21st value prints.
TIMES = {
    "arrow date": (DAYS.astype(pd.ArrowDtype(pa.date32())), "date", "2024-01-21"),
    "arrow timestamp": (DAYS.astype("timestamp[ns][pyarrow]"), "date", "2024-01-21"),
    "arrow with zone": (DAYS.dt.tz_localize("UTC").astype("timestamp[us, tz=UTC][pyarrow]"), "date", "2024-01-21"),
    "duration": (MINUTES, "duration", "41 minutes"),
    "arrow duration": (MINUTES.astype("duration[s][pyarrow]"), "duration", "41 minutes"),
    "timedelta objects": (MINUTES.astype(object), "duration", "41 minutes"),
    "time of day": (CLOCK, "time", "08:20:30"),
    "arrow time": (CLOCK.astype(pd.ArrowDtype(pa.time64("us"))), "time", "08:20:30"),
    "month": (MONTHS, "period", "2021-09"),
    "period objects": (MONTHS.astype(object), "period", "2021-09"),
}


@pytest.mark.parametrize(("column", "kind", "threshold"), TIMES.values(), ids=TIMES)
def test_times_of_every_type_are_features_in_their_own_units(column, kind, threshold):
    X = pd.DataFrame({"when": column.mask(STEPS == 50)})

    def is_early(rows):
        assert rows["when"].dtype == X["when"].dtype
        return np.array([not pd.isna(cell) and cell <= column[20] for cell in rows["when"]])

    theory = px.CART(is_early).extract(X)
    assert theory.schema["when"].kind == kind
    assert str(theory.rules[0]) == f"if (when > {threshold} or missing) then False"
    assert theory.predict(X).tolist() == is_early(X).tolist()
    assert px.Theory.from_json(theory.to_json()) == theory
    # The printed threshold parses to the threshold itself.
    assert theory.predict([{"when": threshold}]).tolist() == [True]
    rows, predictions, _ = px.synthesize(is_early, X, n_samples=50)
    assert 0 < predictions.sum() < 50
    assert rows["when"].dropna().between(column.min(), column.max()).all()


@pytest.mark.parametrize(
    ("feature", "cell", "message"),
    [
        (px.Feature("when", "duration", unit="hours"), 3, "must hold durations, but holds numbers"),
        (px.Feature("when", "duration", unit="hours"), "3", "such as '3 hours', but holds '3'"),
        (px.Feature("when", "time"), "25:00", "such as 17:30:00, but holds '25:00'"),
        (px.Feature("when", "period", unit="M"), pd.Period("2024", "Y"), "such as 2024-12, but holds Period"),
    ],
)
def test_an_invalid_time_is_an_error(feature, cell, message):
    theory = px.Theory([px.Rule([px.Interval("when", low=1)], px.Constant(1))], px.Schema([feature]))
    with pytest.raises(px.DataError, match=message):
        theory.predict([{"when": cell}])


def infer_groups(X):
    return [(group.features, group.complete) for group in px.Schema.infer(X).one_hot_groups]


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_one_hot_groups_are_detected(dtype):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.choice(["l", "s", "x_l"], 200), "hue": rng.choice(["b", "g", "r"], 200)})
    sizes, hues = ("size_l", "size_s", "size_x_l"), ("hue_b", "hue_g", "hue_r")
    dummies = pd.get_dummies(X, dtype=dtype)
    assert infer_groups(dummies) == [(sizes, True), (hues, True)]
    assert infer_groups(dummies.iloc[:, [0, 3, 1, 4, 2, 5]]) == [(sizes, True), (hues, True)]
    assert infer_groups(dummies.to_numpy()) == [(("x0", "x1", "x2"), True), (("x3", "x4", "x5"), True)]
    assert infer_groups(pd.get_dummies(X, dtype=dtype, drop_first=True)) == [(sizes[1:], False), (hues[1:], False)]


def test_rare_flags_that_are_disjoint_by_chance_are_not_a_group():
    rows = np.arange(200)
    assert infer_groups(pd.DataFrame({"has_boat": rows < 5, "has_horse": rows > 190, "has_car": rows % 2 == 0})) == []
    assert infer_groups(pd.DataFrame({"has_boat": rows < 5, "has_horse": rows > 190})) == []


def test_a_declared_group_must_name_indicators():
    X = pd.DataFrame({"a": [True, False], "b": [0.5, 1.5]})
    with pytest.raises(px.DataError, match="one-hot group names 'b'"):
        px.CART(lambda rows: rows["a"], schema=px.Schema(one_hot_groups=[["a", "b"]])).extract(X)
