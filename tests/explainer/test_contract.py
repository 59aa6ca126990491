"""The contract of every `Explainer` method on edge-case input."""

import datetime

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

import psyke_ext as px
from tests.support.engine_assertions import assert_all_formats_agree
from tests.support.tables import make_mixed_table, make_uniform_table, predict_corner


def assert_all_explanations_hold(predictor, X, feature, row=None):
    """Check each method for a binary `predictor` that depends on `feature`, and return the local rule."""
    explainer = px.Explainer(predictor, X)
    row = X[3:4] if row is None else row
    (prediction,) = np.asarray(predictor(X[3:4])).tolist()

    change = explainer.counterfactual(row)
    (new_prediction,) = np.asarray(predictor(change.row)).tolist()
    assert new_prediction == change.output != prediction
    assert type(change.output) is type(prediction)
    assert list(change.changes) == [feature]

    assert [reason.feature for reason in explainer.reasons(row)] == [feature]

    theory = explainer.rule(row)
    assert theory.predict(X[3:4]).tolist() == [prediction]
    assert feature in theory.features

    verdict = explainer.check(ignores=feature)
    assert verdict.verdict == "refuted"
    assert len(set(explainer.predict(verdict.counterexample).tolist())) == 2
    return theory


def test_special_names_and_labels_export_to_every_format(tmp_path, swipl):
    X = make_uniform_table(["petal length (cm)", "x=True", "größe", 3])
    theory = assert_all_explanations_hold(lambda rows: np.where(rows[3] > 0.5, "<=50K", "it's"), X, "3")
    assert_all_formats_agree(theory, X[:6], tmp_path)


@pytest.mark.parametrize("labels", [[False, True], np.int8([3, -1]), ["true", "[]"]], ids=str)
def test_labels_keep_their_values(labels):
    assert_all_explanations_hold(
        lambda rows: np.asarray(labels)[(rows["a"] > 0.5).to_numpy(int)], make_uniform_table(), "a"
    )


@pytest.mark.parametrize("scale", [1e-6, 1e12])
def test_results_are_scale_invariant(scale):
    X = make_uniform_table() * scale
    assert_all_explanations_hold(lambda rows: rows["a"] > 0.5 * scale, X, "a")
    change = px.Explainer(lambda rows: predict_corner(rows / scale), X).counterfactual(np.full(3, 0.2 * scale))
    assert change.cost == pytest.approx(0.45, abs=0.06)


COLUMN_PREDICATES = {
    "text": lambda column: column.isin(["red", "missing"]),
    "level": lambda column: column == "high",
    "flag": lambda column: column,
    "count": lambda column: column.isna() | (column > 4),
    "maybe": lambda column: column.fillna(False),
    "word": lambda column: column.fillna("x") == "x",
    "small": lambda column: column > 100,
    "single": lambda column: column > 0.5,
}


@pytest.mark.parametrize("column", COLUMN_PREDICATES)
def test_predictor_receives_original_dtypes(column):
    X = make_mixed_table()

    def predictor(rows):
        assert rows.dtypes.equals(X.dtypes)
        assert set(rows.columns[rows.isna().any()]) <= {"count", "maybe", "word"}
        assert set(rows["level"]) <= set(X["level"])
        return COLUMN_PREDICATES[column](rows[column]).to_numpy(bool)

    # A Series has lost the types of the columns, and here their order too.
    assert_all_explanations_hold(predictor, X, column, row=X.iloc[3][::-1])


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2023-01-01", periods=400).date,
        pd.date_range("2023-01-01 07:00", periods=400, freq="5h", tz="Asia/Tokyo"),
        [datetime.time(minute // 60, minute % 60) for minute in range(0, 1200, 3)],
        pd.timedelta_range("1h", periods=400, freq="90min"),
        pd.period_range("2000-01", periods=400, freq="M"),
        pd.array(pd.date_range("2023-01-01", periods=400), dtype=pd.ArrowDtype(pyarrow.timestamp("s"))),
    ],
    ids=["dates", "zoned", "times of day", "durations", "periods", "arrow"],
)
def test_temporal_columns(times):
    X = make_uniform_table().assign(when=times)
    assert_all_explanations_hold(lambda rows: (rows["when"] > X["when"][250]).to_numpy(bool), X, "when")


def test_predictor_receives_an_array_for_array_input():
    def predictor(rows):
        assert isinstance(rows, np.ndarray)
        return rows[:, 1] > 0.5

    X = make_uniform_table().to_numpy()
    assert_all_explanations_hold(predictor, X, "x1", row=X[3].tolist())


def test_predictor_receives_a_polars_frame_for_polars_input():
    X = polars.from_pandas(make_uniform_table().assign(job=["clerk", "owner"] * 200))
    assert_all_explanations_hold(lambda rows: rows.select(polars.col("job") == "clerk").to_numpy().ravel(), X, "job")


@pytest.mark.parametrize(
    "X", [make_uniform_table("a"), make_uniform_table().assign(b=1.0, c=np.nan)], ids=["one", "constant and empty"]
)
@pytest.mark.filterwarnings("ignore::psyke_ext.PsykeWarning")
def test_degenerate_columns(X):
    assert_all_explanations_hold(lambda rows: rows["a"] > 0.5, X, "a")


@pytest.mark.parametrize(
    ("X", "predictor", "message"),
    [
        (make_uniform_table()[:0], predict_corner, "empty"),
        (make_uniform_table().assign(a=np.inf), predict_corner, "infinite"),
        (make_uniform_table(), lambda rows: 1 / 0, "ZeroDivisionError"),
        (make_uniform_table(), lambda rows: np.full(len(rows), np.nan), "NaN"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(X, predictor, message):
    with pytest.raises(px.PsykeError, match=message):
        px.Explainer(predictor, X)
