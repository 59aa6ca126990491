"""What holds for every registered method and format. Each joins by being listed in its registry."""

import inspect
import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import psyke_ext as px
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from psyke_ext.formats.registry import FORMATS
from psyke_ext.rules.premises import flatten_conditions
from tests.support.engine_assertions import (
    FORMAT_CHECKS,
    assert_all_formats_agree,
    assert_engines_agree,
    assert_pellet_agrees,
)
from tests.support.tables import (
    StubClassifier,
    make_graded_table,
    make_mixed_table,
    make_uniform_table,
    predict_corner,
    predict_slope,
)
from tests.support.theories import make_boundary_rows

pytestmark = pytest.mark.filterwarnings("ignore:classes have no equations")


VARIANTS = {name: partial(px.PRELIM, white_box=name, n_samples=2000) for name in ("irep", "ripper", "prim", "bi")}
EVERY_METHOD = {name: get_extractor_class(name) for name in METHODS} | VARIANTS


@pytest.fixture(params=EVERY_METHOD)
def method(request):
    return EVERY_METHOD[request.param]


@pytest.fixture(params=METHODS)
def fast_method(request):
    """Return a registered method with few generated rows, for tests that do not depend on PRELIM's white box."""
    method = get_extractor_class(request.param)
    return partial(method, n_samples=1000) if "n_samples" in inspect.signature(method).parameters else method


def supports_regression(method):
    """Return whether `method` fits a numeric slope. A subgroup takes numbers, but its one rule cannot."""
    return method not in VARIANTS.values() and not method.needs_classes


def select_predictor(method, predictor):
    """Return `predictor`, or `predict_corner` if it is `predict_slope` and `method` needs classes."""
    return predict_corner if predictor is predict_slope and not supports_regression(method) else predictor


def compute_fidelity(theory, predictor, X):
    return theory.evaluate(X, predictor=predictor).fidelity


def build_augmenting_extractor(method, predictor, **parameters):
    """Build an extractor that generates rows, if the method can."""
    extractor = method(predictor, **parameters)
    augments_cells = {"complete", "min_examples"} <= extractor.get_params(deep=False).keys() or method is px.HEx
    return extractor.set_params(min_examples=30) if augments_cells else extractor


@pytest.mark.parametrize("predictor", [predict_corner, predict_slope])
def test_theory_is_faithful_and_complete_and_ignores_noise_features(method, predictor):
    theory = method(predictor := select_predictor(method, predictor)).extract(make_uniform_table(n_rows=1500))
    assert compute_fidelity(theory, predictor, make_uniform_table(seed=1)) > 0.9
    assert theory.features == ("a", "b")
    assert theory.apply((make_uniform_table(seed=2) - 0.5) * 1e6).min() >= 0
    assert len(theory.simplify().rules) == len(theory.rules) <= 8


@pytest.mark.parametrize("predictor", [predict_corner, predict_slope])
def test_support_and_fidelity_describe_the_training_rows(method, predictor):
    X, predictor = make_uniform_table(), select_predictor(method, predictor)
    theory = build_augmenting_extractor(method, predictor).extract(X)
    measured = theory.evaluate(X, predictor=predictor).per_rule
    assert [rule.support for rule in theory.rules] == measured["rows"].tolist()
    assert [rule.fidelity for rule in theory.rules] == pytest.approx(measured["fidelity"].tolist())
    assert measured["rows"].min() > 0


def test_awkward_column_names(method, swipl):
    X = make_uniform_table(["petal length (cm)", "Petal length, cm", "x=True", "größe", 3])
    theory = method(select_predictor(method, predict_slope)).extract(X)
    assert theory.schema.names == ("petal length (cm)", "Petal length, cm", "x=True", "größe", "3")
    assert "petal length (cm)" in str(theory)
    assert "Petal length, cm" in str(theory)
    assert_engines_agree(theory, X[:8])


@pytest.mark.parametrize(
    "labels",
    [["<=50K", "it's"], ["true", "missing"], ["[]", "-"], [False, True], np.int8([3, -1]), [0.0, 1.0]],
    ids=str,
)
def test_labels_keep_their_values_and_type(method, labels, swipl):
    def predictor(X):
        return np.asarray(labels)[(X["a"] > 0.5).to_numpy(int)]

    X = make_uniform_table()
    theory = method(predictor).extract(X)
    assert theory.predict(X).dtype == predictor(X).dtype
    assert np.mean(theory.predict(X) == predictor(X)) > 0.95
    assert_engines_agree(theory, X[:6])


@pytest.mark.parametrize("predictor", [predict_corner, predict_slope])
def test_scale_does_not_matter(method, predictor):
    def compute_scaled_fidelity(factor):
        def predict_scaled(X):
            return select_predictor(method, predictor)(X / factor)

        return compute_fidelity(
            method(predict_scaled).extract(make_uniform_table() * factor),
            predict_scaled,
            make_uniform_table(seed=1) * factor,
        )

    assert [compute_scaled_fidelity(1e-6), compute_scaled_fidelity(1e12)] == pytest.approx(
        [compute_scaled_fidelity(1)] * 2, abs=0.015
    )


def test_thresholds_and_float32_agree_in_every_engine(method, swipl):
    theory = method(select_predictor(method, predict_slope)).extract(make_uniform_table().astype("float32"))
    rows = make_boundary_rows(theory, 30)
    assert_engines_agree(theory, pd.concat([rows, rows.astype("float32").astype(float)]))
    assert np.array_equal(theory.apply(rows.astype("float32")), theory.apply(rows.astype("float32").astype(float)))


@pytest.mark.parametrize("column", make_mixed_table().columns)
def test_rules_use_every_kind_of_column_and_the_predictor_sees_its_own_types(method, column):
    X = make_mixed_table()
    tests = {
        "text": lambda c: c.isin(["red", "missing"]),
        "level": lambda c: c == "high",
        "flag": lambda c: c,
        "count": lambda c: c.isna() | (c > 4),
        "small": lambda c: c > 100,
        "single": lambda c: c > 0.5,
    }

    def predictor(rows):
        assert rows.dtypes.equals(X.dtypes)
        assert set(rows.columns[rows.isna().any()]) <= {"count", "maybe", "word"}
        assert set(rows["text"]) <= set(X["text"])
        return tests.get(column, pd.isna)(rows[column]).to_numpy(bool)

    theory = build_augmenting_extractor(method, predictor).extract(X)
    # RIPPER's coarse bins can straddle the border, and it then spends rules on the rows of that one bin.
    assert theory.features == (column,) or (method is VARIANTS["ripper"] and column in theory.rules[0].features)
    assert compute_fidelity(theory, predictor, make_mixed_table(seed=1)) > 0.95
    assert ("missing" in str(theory)) or column not in ("count", "maybe", "word")


@pytest.mark.parametrize("has_missing", [False, True])
def test_ordered_categories_are_split_into_ranges(method, has_missing):
    def predictor(X):
        is_exception = (
            (X["grade"] == "low") & (X["a"] > 0.5) & (method is not VARIANTS["prim"])
        )  # one box cannot fit it
        return ((X["grade"] >= "high") | X["grade"].isna() | is_exception).to_numpy()

    X = make_graded_table(800)
    X["grade"] = X["grade"].mask(has_missing & (X.index % 7 == 0))
    theory = build_augmenting_extractor(method, predictor).extract(X[X["grade"] != "top"])
    tests = [test for rule in theory.rules for test in flatten_conditions(rule.conditions) if test.feature == "grade"]
    assert tests
    assert all(test.category_range or not test.values for test in tests), theory
    assert compute_fidelity(theory, predictor, X) > 0.85  # on the grade that no row had, too


def test_pipeline_that_selects_columns_by_name(method, swipl):
    X = make_mixed_table()
    y = pd.Series(X["text"].isin(["red", "blue"]) & X["flag"], name="target")
    columns = make_column_transformer((OneHotEncoder(), ["text", "flag"]), (StandardScaler(), ["single"]))
    model = make_pipeline(columns, LogisticRegression(alpha=0.01))
    theory = build_augmenting_extractor(method, model).extract(X, y)
    assert theory.schema.target == "target"
    assert np.array_equal(theory.predict(X), y)
    assert not hasattr(model[-1], "coef_")
    unseen_rows = X[:8].assign(text=["purple", None] * 4, single=[np.nan, 1e9] * 4)
    assert theory.apply(unseen_rows).min() >= 0
    assert_engines_agree(theory, pd.concat([X[:8], unseen_rows]))


def test_missing_numbers(method, swipl):
    def predictor(X):
        numbers = X["a"].fillna(3).to_numpy() + X["b"].to_numpy()
        return numbers if supports_regression(method) else X["a"].fillna(3).to_numpy() > 0.8

    X = make_uniform_table()
    X.loc[::4, "a"] = np.nan
    theory = build_augmenting_extractor(method, predictor).extract(X)
    assert compute_fidelity(theory, predictor, X) > 0.9
    assert "missing" in str(theory)
    assert_engines_agree(theory, X[:10])


@pytest.mark.parametrize(
    "convert_days",
    [lambda days: days, lambda days: days.date, lambda days: (days + pd.Timedelta("7h")).tz_localize("Asia/Tokyo")],
    ids=["timestamps", "dates", "zoned times"],
)
def test_rules_show_dates(method, convert_days, swipl):
    X = make_uniform_table().assign(day=convert_days(pd.date_range("2023-01-01", periods=400)))

    def predictor(rows):
        assert (rows["day"].dtype, type(rows["day"].iloc[0])) == (X["day"].dtype, type(X["day"].iloc[0]))
        return (rows["day"] > X["day"][250]).to_numpy()

    theory = build_augmenting_extractor(method, predictor).extract(X)
    assert re.search(r"day (<=|>) 2023-(08|09)-\d\d", str(theory))
    assert compute_fidelity(theory, predictor, X) > 0.95
    assert_engines_agree(theory, X[245:255])


STEPS = np.random.default_rng(0).permutation(120)
HOURS = pd.Timestamp("2024-03-01") + pd.to_timedelta(5 * STEPS, "h")
# Each column increases with STEPS, and is paired with the pattern of its printed thresholds.
TIMES = {
    "duration": (pd.to_timedelta(2 * STEPS, "min"), r"[\d.]+ (hours|minutes)"),
    "time of day": (pd.to_datetime(600 * STEPS, unit="s").time, r"\d\d:\d\d:\d\d"),
    "period": (pd.PeriodIndex.from_ordinals(600 + STEPS, freq="M"), r"202\d-\d\d"),
    "arrow timestamp": (pd.array(HOURS, "timestamp[ns][pyarrow]"), r"2024-03-\d\d \d\d:"),
}


@pytest.mark.parametrize("kind", TIMES)
def test_rules_show_times_in_their_own_units(fast_method, kind):
    values, threshold = TIMES[kind]
    X = make_uniform_table(["a"], len(STEPS)).assign(when=values)

    def predictor(rows):
        assert (rows["when"].dtype, type(rows["when"].iloc[0])) == (X["when"].dtype, type(X["when"].iloc[0]))
        return (rows["when"] > X["when"].sort_values().iloc[70]).to_numpy(bool)

    theory = build_augmenting_extractor(fast_method, predictor).extract(X)
    assert re.search(f"when (<=|>) {threshold}", str(theory))
    assert compute_fidelity(theory, predictor, X) > 0.9


def test_arrow_columns_stay_arrow(fast_method):
    columns = {
        "text": pyarrow.array(np.where(STEPS % 2, "odd", "even")),
        "count": pyarrow.array(STEPS % 40, pyarrow.int32(), mask=STEPS % 10 == 0),
        "number": pyarrow.array(STEPS % 13 / 7),
        "flag": pyarrow.array(STEPS % 3 == 0),
        "level": pyarrow.array(np.where(STEPS % 7, "low", "high")).dictionary_encode(),
        "day": pyarrow.array(HOURS.date),
        "clock": pyarrow.array(HOURS.time),
        "wait": pyarrow.array(pd.to_timedelta(STEPS % 11, "min")),
        "zoned": pyarrow.array(HOURS.tz_localize("Asia/Tokyo")),
    }
    X = pyarrow.table(columns).to_pandas(types_mapper=pd.ArrowDtype)

    def predictor(rows):
        assert rows.dtypes.equals(X.dtypes)
        return (rows["text"] == "odd").to_numpy(bool)

    theory = build_augmenting_extractor(fast_method, predictor).extract(X)
    assert theory.schema.usable == tuple(columns)
    assert np.array_equal(theory.predict(X), predictor(X))


def test_pipeline_that_one_hot_encodes_integers(method):
    X = make_uniform_table(["a"], 200).assign(plan=np.resize([1, 2, 3, 10], 200))
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression(alpha=0.01)).fit(X, (X["plan"] >= 3) & (X["a"] > 0.3))
    assert (
        compute_fidelity(build_augmenting_extractor(method, model).extract(X), model, X) > 0.9
    )  # the encoder raises if it is queried on 4 to 9


def test_theory_records_one_hot_groups(fast_method):
    X = pd.get_dummies(make_uniform_table(["a"], 200).assign(size=np.resize(["s", "m", "l"], 200)))

    def predictor(rows):
        return (rows["size_m"] & (rows["a"] > 0.3)).to_numpy()

    theory = build_augmenting_extractor(fast_method, predictor).extract(X)
    assert [group.features for group in theory.schema.one_hot_groups] == [("size_l", "size_m", "size_s")]
    assert compute_fidelity(theory, predictor, X) > 0.9


def test_every_format_has_a_check():
    assert {entry.name for entry in FORMATS} == set(FORMAT_CHECKS)


def test_every_format_holds_the_theory(fast_method, tmp_path, swipl):
    needs_classes = fast_method(predict_corner).needs_classes

    def predictor(rows):
        numbers = (rows["single"] + rows["text"].isin(["red", "missing"])).to_numpy(float)
        return numbers > 1.3 if needs_classes else numbers

    X = make_mixed_table(150)[["single", "text", "count"]]
    theory = fast_method(predictor, max_rules=3).extract(X)
    assert_all_formats_agree(theory, X[:10], tmp_path)


@pytest.mark.parametrize("link", [None, "log"])
@pytest.mark.parametrize("method", [partial(px.Distiller, output="linear", n_samples=1000), px.GridREx])
def test_every_format_and_engine_holds_a_tariff(method, link, tmp_path, swipl):
    def predict_premium(rows):
        size = rows["Größe (cm)"].to_numpy(float)
        return 50 * np.exp(2 * size) * np.where(rows["x=True"] == "red", 1.5, 1) * np.where(rows["x=True"].isna(), 2, 1)

    X = make_awkward_applicants(300, seed=0)
    theory = method(predict_premium, link=link, max_rules=2, min_support=30).extract(X)
    assert any(rule.output.input_lookups for rule in theory.rules)
    assert compute_fidelity(theory, predict_premium, X) > 0.95
    unseen_rows = X[:3].assign(**{"Größe (cm)": [-50, 50, np.nan], "x=True": ["red", None, "purple"]})
    rows = pd.concat([X[:8], unseen_rows], ignore_index=True)
    assert theory.predict(rows).min() >= 0
    assert_all_formats_agree(theory, rows, tmp_path)
    assert_engines_agree(theory, rows)


def make_awkward_applicants(n_rows, seed):
    columns = {"single": "Größe (cm)", "text": "x=True", "count": "order"}
    return make_mixed_table(n_rows, seed)[list(columns)].rename(columns=columns)


def predict_awkward_probability(rows):
    """Return a probability that reaches 0 and 1, and for one category oscillates too fast for any rule."""
    size = rows["Größe (cm)"].to_numpy(float)
    smooth_probability = np.clip(1.2 * size - 0.1 + 0.5 * rows["order"].isna().to_numpy(), 0, 1)
    return np.where(rows["x=True"] == "missing", size * 997 % 1, smooth_probability)


@pytest.mark.parametrize(
    "options",
    [{"cutoff": 0.3}, {"response": "probability", "output": "linear", "tolerance": 0.1}],
    ids=["a decision", "a probability"],
)
def test_every_format_and_engine_holds_a_certified_theory(options, tmp_path, swipl):
    model = StubClassifier(predict_awkward_probability, ("ask the model", "it's <=50K"))
    X = make_awkward_applicants(400, seed=0)
    theory = px.certify(
        model, X, calibration=make_awkward_applicants(400, seed=1), fidelity=0.9, max_rules=4, **options
    )
    assert theory.certificate.coverage > 0.5

    unseen_rows = X[:4].assign(**{"Größe (cm)": [-1e9, 1e9, np.nan, 0.5], "x=True": ["red", "red", None, "purple"]})
    rows = pd.concat([X[:12], unseen_rows], ignore_index=True)
    predictions = theory.predict(rows)
    assert 0 < pd.isna(predictions).sum() < len(rows)
    if theory.schema.classes is None:
        assert (np.nanmin(predictions), np.nanmax(predictions)) == (0, 1)
    assert_all_formats_agree(theory, rows, tmp_path)
    assert_engines_agree(theory, rows)
    assert_pellet_agrees([(theory, rows)])


@pytest.mark.parametrize("outcome", ["a class", "cost >= 500", "cost < 500"])
def test_every_format_and_engine_holds_a_scenario(outcome, tmp_path, swipl):
    X = make_awkward_applicants(400, seed=0).assign(day=pd.date_range("2023-01-01", periods=400))
    is_case = ((X["order"].isna() | (X["order"] > 2)) & (X["x=True"] != "red") & (X["day"] > "2023-05-01")).to_numpy(
        bool
    )
    y, parameters = pd.Series(np.where(is_case, "it's <=50K", "fine"), name="the class"), {}
    if outcome != "a class":
        is_high = outcome == "cost >= 500"
        y = pd.Series(np.where(is_case == is_high, 700.5, 0.0), name="cost")
        parameters = {"cutoff": 500, "positive": "high" if is_high else "low"}
    theory = px.discover(LogisticRegression(), X, y, generator=None, **parameters).box()
    assert set(theory.features) == {"order", "x=True", "day"}
    assert theory.schema.target == outcome or outcome == "a class"

    unseen_rows = X[-3:].assign(**{"x=True": ["red", None, "purple"], "day": pd.to_datetime([None, "2030", "2030"])})
    rows = pd.concat([X[115:127], unseen_rows], ignore_index=True)
    assert 0 < pd.isna(theory.predict(rows)).sum() < len(rows)
    assert theory.evaluate(X, y).performance == pytest.approx(np.mean(is_case & (theory.apply(X) == 0)))
    if outcome != "cost < 500":  # it differs from the other side in its name alone
        assert_engines_agree(theory, rows)
    if outcome == "cost >= 500":
        assert_all_formats_agree(theory, rows, tmp_path)
        assert_pellet_agrees([(theory, rows)])


@pytest.mark.parametrize("clustering", [px.ExACT, px.CREAM])
def test_every_format_and_engine_holds_a_clustering(clustering, tmp_path, swipl):
    X = make_awkward_applicants(200, seed=0)
    X["Größe (cm)"] += 10 * (X["x=True"] == "red") + 100 * X["order"].isna()
    theory = clustering().extract(X)
    assert theory.schema.classes == tuple(range(len(theory.rules)))
    assert len(theory.rules) > 2
    assert [rule.support for rule in theory.rules] == np.bincount(theory.apply(X)).tolist()

    unseen_rows = X[:3].assign(**{"Größe (cm)": [-1e9, 1e9, np.nan], "x=True": ["red", None, "purple"]})
    rows = pd.concat([X[:10], unseen_rows], ignore_index=True)
    assert theory.apply(rows).min() >= 0
    row = X.iloc[0]
    other = (theory.predict(X)[0] + 1) % len(theory.rules)
    assert theory.predict(theory.counterfactual(row, other).row).tolist() == [other]
    assert_engines_agree(theory, rows)
    if clustering is px.CREAM:  # the theories of both are of one kind
        assert_all_formats_agree(theory, rows, tmp_path)


def test_decision_at_a_cutoff(fast_method):
    X = make_uniform_table()
    model = StubClassifier(
        lambda rows: np.where(predict_corner(rows) == "in", 0.15, 0.1)
    )  # its own `predict` never says "bad"
    theory = build_augmenting_extractor(fast_method, px.Oracle(model, cutoff=0.15, positive="bad")).extract(X)
    decided = np.where(predict_corner(X) == "in", "bad", "good")
    assert "decided by P(bad) >= 0.15" in str(theory)
    assert compute_fidelity(theory, model, X) == pytest.approx(np.mean(theory.predict(X) == decided))
    assert compute_fidelity(theory, model, X) > 0.9
    means = pd.Series(model.predict_proba(X)[:, 1]).groupby(theory.apply(X)).mean()
    assert [rule.risk.probability for rule in theory.rules] == pytest.approx(means.tolist(), abs=1e-3)


def test_probability_stays_within_0_and_1(fast_method):
    X = make_uniform_table()
    model = StubClassifier(lambda rows: np.clip(1.2 * rows["a"] - 0.1, 0, 1))
    extractor = build_augmenting_extractor(fast_method, px.Oracle(model, response="probability"))
    if extractor.needs_classes:
        with pytest.raises(px.ParameterError, match="class"):
            extractor.extract(X)
        return
    if isinstance(extractor, px.Distiller):
        extractor.set_params(output="linear")
    theory = extractor.extract(X)
    extrapolated_predictions = theory.predict((X - 0.5) * 1e6)
    assert "P(bad) = " in str(theory)
    assert 0 <= extrapolated_predictions.min() < extrapolated_predictions.max() <= 1
    assert compute_fidelity(theory, model, X) > 0.9


def test_integer_weight_equals_row_repetition(fast_method):
    X = make_uniform_table(n_rows=150)
    weights = np.arange(len(X)) % 4
    copies = X.loc[X.index.repeat(weights)]
    extractor = fast_method(predict_corner)
    theory = extractor.extract(X, sample_weight=weights)
    measured = theory.evaluate(copies, predictor=predict_corner).per_rule
    assert [rule.support for rule in theory.rules] == measured["rows"].tolist()
    assert [rule.fidelity for rule in theory.rules] == pytest.approx(measured["fidelity"].tolist())
    if "generator" not in extractor.get_params(deep=False):  # a generator's rows are random
        assert theory == extractor.extract(copies)


def test_rules_follow_the_heavy_rows(fast_method):
    def predictor(rows):
        return np.where(rows["c"] > 0.7, rows["a"] > 0.5, rows["b"] > 0.5)

    X = make_uniform_table()
    is_heavy = (X["c"] > 0.7).to_numpy()
    weights = np.where(is_heavy, 1.5, 0.001)
    theory = fast_method(predictor, max_rules=2).extract(X, sample_weight=weights)
    agrees = theory.predict(X) == predictor(X)
    assert agrees[is_heavy].mean() > 0.85
    scores = theory.evaluate(X, predictor=predictor, sample_weight=weights)
    assert scores.fidelity == pytest.approx(np.average(agrees, weights=weights))


def test_predictor_receives_polars_frame(method):
    X = polars.from_pandas(make_mixed_table())

    def predictor(rows):
        assert rows.schema == X.schema
        return (rows["text"].is_in(["red", "blue"]) & (rows["count"].fill_null(9) > 4)).to_numpy()

    assert compute_fidelity(build_augmenting_extractor(method, predictor).extract(X), predictor, X) > 0.95


def test_pellet_agrees():
    """Check every method's theories in one run, since Pellet's startup dominates its running time."""

    def predictor(X):
        return (X["single"] + X["count"].fillna(12) / 10 + X["text"].isin(["red", "missing"])).to_numpy(float)

    X, cases = make_mixed_table(), []
    for method in EVERY_METHOD.values():
        for task_predictor in (lambda rows: predictor(rows) > 1.5, predictor)[: 1 + supports_regression(method)]:
            theory = method(task_predictor, max_rules=4).extract(X)
            cases += [(theory, X[:10]), (theory, make_boundary_rows(theory, 15))]
    assert_pellet_agrees(cases)


def test_columns_are_matched_by_name(method):
    X = make_uniform_table()
    theory = method(predict_corner).extract(X)
    assert np.array_equal(theory.predict(X[["c", "b", "a"]].assign(more="text")), theory.predict(X))
    with pytest.raises(px.DataError, match="no column named 'b'"):
        theory.predict(X.drop(columns="b"))


def test_arrays_stay_arrays(method):
    def predictor(X):
        assert (type(X), X.dtype) == (np.ndarray, np.float32)
        return predict_corner(X)

    assert build_augmenting_extractor(method, predictor).extract(make_uniform_table().to_numpy("float32")).features == (
        "x0",
        "x1",
    )


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    "X",
    [
        make_uniform_table(["a"]),
        make_uniform_table().assign(b=7.0, c=np.nan),
        make_uniform_table().assign(b=lambda X: X["a"]),
        make_uniform_table(n_rows=1),
    ],
    ids=["one feature", "constant and empty", "duplicated", "one row"],
)
def test_degenerate_columns(method, X, task):
    oracle = px.Oracle(lambda rows: (rows["a"] > 0.5).astype(int), task if supports_regression(method) else None)
    assert compute_fidelity(build_augmenting_extractor(method, oracle).extract(X), oracle, X) > 0.85


@pytest.mark.parametrize("prediction", ["yes", 0.1])
def test_constant_predictor(method, prediction):
    oracle = px.Oracle(lambda X: np.full(len(X), prediction), None if supports_regression(method) else "classification")
    theory = method(oracle).extract(make_uniform_table())
    assert [(rule.conditions, rule.output.value, rule.fidelity) for rule in theory.rules] == [((), prediction, 1)]


def test_one_percent_positives(method):
    def predict_rare(X):
        return (X["a"] > 2.33).to_numpy()

    X = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 3)), columns=list("abc"))
    scores = method(predict_rare).extract(X).evaluate(X, predictor=predict_rare)
    assert scores.against_predictor.per_class.loc[True, "f1"] > 0.5


def test_identifiers_and_free_text_are_left_out_but_passed_on(method):
    X = make_uniform_table().assign(customer_id=range(400), remark=[f"note {index}" for index in range(400)])

    def predictor(rows):
        assert rows["remark"].str.startswith("note").all()
        return (rows["customer_id"] > 300) | (rows["a"] > 0.5)

    with pytest.warns(px.PsykeWarning) as caught:
        theory = build_augmenting_extractor(method, predictor).extract(X)
    assert [name for name in X for w in caught if repr(name) in str(w.message)] == ["customer_id", "remark"]
    assert not {"customer_id", "remark"} & set(theory.features)


def test_given_schema_is_followed(method):
    X = make_uniform_table().assign(c=np.arange(400) % 3)
    schema = px.Schema.infer(X, "verdict", categorical=["c"], ignore=["b"])
    theory = method(lambda X: (X["c"] == 1) | (X["b"] > 0.9), schema=schema).extract(X)
    assert "b" not in theory.features
    assert theory.schema.target == "verdict"
    assert {type(c) for rule in theory.rules for c in flatten_conditions(rule.conditions) if c.feature == "c"} == {
        px.OneOf
    }


@pytest.mark.parametrize("max_rules", [1, 2, 4])
@pytest.mark.parametrize("predictor", [lambda X: np.sin(9 * X).sum(axis=1), lambda X: (X * 4).astype(int).sum(axis=1)])
def test_size_limit_holds(method, predictor, max_rules):
    oracle = predictor if supports_regression(method) else lambda X: predictor(X).round().astype(int)
    assert len(method(oracle, max_rules=max_rules).extract(make_uniform_table()).rules) <= max_rules


@pytest.mark.parametrize("budget", [150, 400, 700])
@pytest.mark.filterwarnings("ignore:max_queries allows")
def test_query_budget_holds(method, budget):
    oracle = px.Oracle(predict_corner, max_queries=budget)
    assert (
        compute_fidelity(
            build_augmenting_extractor(method, oracle).extract(make_uniform_table()),
            predict_corner,
            make_uniform_table(),
        )
        > 0.8
    )
    assert oracle.n_queries <= budget


@pytest.mark.parametrize(
    ("X", "predictor", "error", "message"),
    [
        (make_uniform_table()[:0], predict_corner, px.DataError, "empty"),
        (make_uniform_table(["a", "b", "a"]), predict_corner, px.DataError, "'a' occurs more than once"),
        (make_uniform_table().assign(c=np.inf), predict_corner, px.DataError, "'c' holds an infinite value"),
        (make_uniform_table(), lambda X: 1 / 0, px.OracleError, "ZeroDivisionError"),
        (make_uniform_table(), lambda X: X["a"].where(X["a"] > 0.1), px.OracleError, "NaN"),
        (make_uniform_table(), lambda X: X[["a", "b"]], px.OracleError, "shape"),
        (make_uniform_table(), LogisticRegression(), px.ParameterError, "not fitted"),
        (make_uniform_table(), "model.joblib", px.ParameterError, "predict"),
    ],
)
def test_invalid_input_is_rejected(method, X, predictor, error, message):
    with pytest.raises(error, match=message):
        method(predictor).extract(X)


def test_same_seed_gives_the_same_theory(method):
    extract = partial(build_augmenting_extractor, method, select_predictor(method, predict_slope), random_state=5)
    assert extract().extract(make_uniform_table()) == extract().extract(make_uniform_table())


@pytest.mark.parametrize("kind", [XGBClassifier, XGBRegressor])
def test_xgboost(method, kind):
    X, y = load_iris(return_X_y=True, as_frame=True)
    kind = kind if supports_regression(method) else XGBClassifier
    model = kind(n_estimators=10).fit(X, y if supports_regression(method) else y == 2)
    theory = build_augmenting_extractor(method, model).extract(X)
    assert (theory.schema.classes is None) == (kind is XGBRegressor)
    assert compute_fidelity(theory, model, X) > 0.9


def test_is_a_scikit_learn_estimator(method):
    X, y = load_iris(return_X_y=True, as_frame=True)
    y = y == 2 if method in VARIANTS.values() else y
    model = LogisticRegression(max_iter=1000).fit(X, y)
    assert clone(method(model)).predictor is model
    assert is_classifier(method(model))
    search = GridSearchCV(
        method(model), {"max_rules": [1, 4]}, cv=StratifiedKFold(2, shuffle=True, random_state=0)
    ).fit(X, y)
    assert search.best_params_ == {"max_rules": 4}
    fitted = pickle.loads(pickle.dumps(search.best_estimator_))
    assert fitted.score(X) == np.mean(fitted.theory_.predict(X) == model.predict(X))
    assert np.array_equal(fitted.classes_[fitted.predict_proba(X).argmax(axis=1)], fitted.predict(X))
    assert make_pipeline(StandardScaler(), method(LogisticRegression())).fit(X, y).score(X, y) > 0.85


def predict_rare_and_common(rows):
    """Predict a rare class on about 16 rows in 400, and two common classes."""
    return np.where((rows["a"] > 0.8) & (rows["b"] > 0.8), "rare", np.where(rows["a"] > 0.5, "high", "low"))


def test_every_rule_has_min_support(method):
    X = make_uniform_table()
    cases = [(predict_rare_and_common, {}), (predict_rare_and_common, {"default_class": "rare"})]
    if supports_regression(method):
        cases.append((lambda rows: np.exp(4 * rows["a"] + 2 * rows["b"]), {}))
    if "n_samples" in inspect.signature(method).parameters:
        method = partial(method, n_samples=1000)
    for predictor, parameters in cases:
        theory = method(predictor, min_support=60, **parameters).fit(X).theory_
        supports = np.bincount(theory.apply(X), minlength=len(theory.rules))
        assert supports.min() >= 60
        assert supports.tolist() == [rule.support for rule in theory.rules]
        if parameters:
            assert theory.rules[-1].output.plain == "rare"
        else:
            assert len(theory.rules) > 1
    with pytest.raises(px.ParameterError, match=r"min_support must be at most the 400 rows .*; got 401"):
        method(predict_corner, min_support=401).extract(X)
