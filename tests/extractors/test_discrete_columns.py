"""The methods that generate rows, on discrete columns."""

import datetime
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px

METHODS = [
    (px.ITER, {"min_examples": 30}),
    (px.GridEx, {"min_examples": 200}),
    (px.TREPAN, {"min_examples": 400}),
    (px.REAL, {"n_samples": 400}),
    (px.PRELIM, {"n_samples": 400, "white_box": "ripper"}),
]
STEPS = np.arange(120)
TIMES = {
    "duration": (pd.to_timedelta(STEPS, unit="h"), pd.Timedelta(hours=60), r"2[.\d]* days"),
    "time of day": ([datetime.time(8 + step // 12, step % 12 * 5) for step in STEPS], datetime.time(13), r"1[23]:\d\d"),
    "period": (pd.period_range("2010-01", periods=120, freq="M"), pd.Period("2015-01", freq="M"), "2014-12|2015-01"),
}


@pytest.mark.parametrize(("method", "parameters"), METHODS)
def test_pipeline_that_one_hot_encodes_a_column_of_numbers(method, parameters):
    X = pd.DataFrame({"contract": np.resize([1, 2, 3, 10], 120), "noise": np.random.default_rng(0).random(120)})
    y = X["contract"].isin([2, 10])
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="error"), ["contract"]))
    model = make_pipeline(encoder, DecisionTreeClassifier()).fit(X, y)
    extractor = method(model, **parameters).fit(X)
    assert extractor.oracle_.n_queries > len(X)
    assert extractor.predict(X).tolist() == y.tolist()


@pytest.mark.parametrize(("method", "parameters"), METHODS)
@pytest.mark.parametrize("kind", TIMES)
def test_durations_times_of_day_and_periods(method, parameters, kind):
    values, limit, printed = TIMES[kind]
    X = pd.DataFrame({"when": values})

    def is_late(rows):
        assert rows.dtypes.equals(X.dtypes)
        return rows["when"] >= limit

    extractor = method(is_late, **parameters).fit(X)
    assert extractor.oracle_.n_queries > len(X)
    assert extractor.score(X) >= 0.97
    assert re.search(printed, str(extractor.theory_.rules[0].conditions[0]))
