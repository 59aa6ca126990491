"""The tree readers: categorical nodes, narrow dtypes, column names, allow-lists and the comparison with the model."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import psyke_ext as px
from psyke_ext.verification.trees import ensembles, scikit_learn
from psyke_ext.verification.trees import lightgbm as lightgbm_reader
from psyke_ext.verification.trees import xgboost as xgboost_reader
from psyke_ext.verification.trees.tree_model import compute_model_fingerprint

RNG = np.random.default_rng(0)
X = pd.DataFrame({"branch": RNG.integers(0, 12, 600), "debt": RNG.integers(0, 100, 600)})
IS_DENIED = (X["debt"] > 60) & (X["branch"] != 7)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(categorical_features=["branch"], random_state=0),
        ExtraTreeClassifier(categorical_features=["branch"], max_features=None, random_state=0),
        make_pipeline(
            make_column_transformer(("passthrough", ["branch", "debt"])),
            RandomForestClassifier(5, categorical_features=[0], max_features=None, random_state=0),
        ),
    ],
)
def test_a_category_outside_the_given_rows_refutes(model):
    model.fit(X, IS_DENIED)
    explainer = px.Explainer(model, X[X["branch"] != 7])
    high_debt = px.Interval("debt", low=95)
    verdict = explainer.check([high_debt, px.Interval("branch", 5, 8)], then=True)
    assert verdict.counterexample["branch"].tolist() == [7]
    assert model.predict(verdict.counterexample).tolist() == [False]
    assert explainer.check(px.Interval("debt", high=40), then=False).verdict == "proved"


def fit_narrow_model(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.integers(18, 70, 300), "debt": rng.uniform(1, 60, 300)})
    table.loc[:2, ["age", "debt"]] = [[20, 90], [22, 95], [24, 99]]
    table = table.astype({"age": "int16", "debt": "float32"})
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier(random_state=0))
    return model.fit(table, table["debt"] > 80), table


def find_last_negative_debt(model, age):
    """Bisect over float32 for the largest debt that is predicted False at an `age`, whose dtype is kept."""
    low, high = np.float32(0), np.float32(100)
    while np.nextafter(low, high) < high:
        middle = (low + high) / 2
        is_positive = model.predict(pd.DataFrame({"age": np.array([age]), "debt": np.array([middle])}))[0]
        low, high = (low, middle) if is_positive else (middle, high)
    return float(low)


def test_narrow_dtypes_are_exact_with_and_without_a_missing_integer():
    threshold_orders = set()
    for seed in range(5):
        model, table = fit_narrow_model(seed)
        explainer = px.Explainer(model, table)
        assert explainer.check(px.Interval("age", low=40), then=False).verdict == "refuted"
        native, promoted = (find_last_negative_debt(model, age) for age in (np.int16(50), np.nan))
        threshold_orders.add(np.sign(promoted - native))
        below, above = px.Interval("debt", high=native), px.Interval("debt", low=native)
        assert explainer.check([below, px.Interval("age", low=40)], then=False).verdict == "proved"
        assert explainer.check([above, px.Interval("age", low=40)], then=True).verdict == "proved"
        assert explainer.check(below, then=False).verdict == ("refuted" if promoted < native else "proved")
        assert explainer.check(above, then=True).verdict == ("refuted" if promoted > native else "proved")
    assert len(threshold_orders) > 1


def test_a_polars_frame_is_proved_in_the_precision_that_the_pipeline_uses_for_it():
    for seed in range(3):
        model, table = fit_narrow_model(seed)
        explainer = px.Explainer(model, pl.from_pandas(table))
        last_debt = find_last_negative_debt(model, np.float64(50))  # the scaler converts polars frames to float64
        assert explainer.check(px.Interval("debt", high=last_debt), then=False).verdict == "proved"
        assert explainer.check(px.Interval("debt", low=last_debt), then=True).verdict == "proved"


def test_dart_weights_are_read():
    model = XGBRegressor(n_estimators=6, max_depth=2, rate_drop=0.5, one_drop=1, n_jobs=1).fit(X, X["debt"])
    grid = pd.MultiIndex.from_product([range(12), range(100)], names=X.columns).to_frame(index=False)
    maximum = float(model.predict(grid).max())
    explainer = px.Explainer(model, X[X["debt"] < 20])
    assert explainer.check(then=(None, maximum + 0.01), seen_only=True).verdict == "proved"
    assert explainer.check(then=(None, maximum - 0.01), seen_only=True).verdict == "refuted"


@pytest.mark.parametrize("is_booster", [False, True])
def test_lightgbm_columns_are_matched_by_name(is_booster):
    table = X.set_axis(["branch number", "open debt"], axis=1)
    model = lightgbm.LGBMClassifier(n_estimators=5, num_leaves=2, learning_rate=0.5, n_jobs=1, verbose=-1)
    model.fit(table, table["open debt"] > 60)
    explainer = px.Explainer(model.booster_ if is_booster else model, table.iloc[:, ::-1])
    assert explainer.check(ignores="open debt").verdict == "refuted"
    assert explainer.check(ignores="branch number").verdict == "proved"


def check_true_statement(model):
    explainer = px.Explainer(px.Oracle(model.fit(X, IS_DENIED.astype(int)), max_queries=3000), X)
    return explainer.check(then=(-9, 9))


@pytest.mark.parametrize(
    ("module", "allow_list", "entry", "model"),
    [
        (scikit_learn, "_SPLIT_KINDS", 1, DecisionTreeRegressor(categorical_features=["branch"])),
        (scikit_learn, "_NODE_FIELDS", "split_kind", DecisionTreeRegressor()),
        (scikit_learn, "_HISTOGRAM_FIELDS", "bitset_idx", HistGradientBoostingRegressor(max_iter=2)),
        (xgboost_reader, "_FOREST_KEYS", "weight_drop", XGBRegressor(n_estimators=2, rate_drop=0.5, n_jobs=1)),
        (lightgbm_reader, "_NODE_KEYS", "missing_type", lightgbm.LGBMRegressor(n_estimators=2, n_jobs=1, verbose=-1)),
    ],
)
def test_a_field_outside_the_allow_list_gives_unknown(monkeypatch, module, allow_list, entry, model):
    assert check_true_statement(model).verdict == "proved"
    monkeypatch.setattr(module, allow_list, [item for item in getattr(module, allow_list) if item != entry])
    verdict = check_true_statement(model)
    assert verdict.verdict == "unknown"
    assert "do not support" in verdict.evidence and repr(entry) in verdict.evidence


def test_a_parameter_outside_the_allow_list_gives_unknown(monkeypatch):
    monkeypatch.setattr(ensembles, "_TREE_PARAMETERS", "random_state")
    assert check_true_statement(DecisionTreeRegressor(random_state=0)).verdict == "proved"
    assert "parameter 'max_depth'" in check_true_statement(DecisionTreeRegressor(max_depth=2)).evidence
    model = lightgbm.LGBMRegressor(n_estimators=2, n_jobs=1, verbose=-1, pred_early_stop=True)
    assert "parameter 'pred_early_stop'" in check_true_statement(model).evidence


def test_a_classifier_with_a_regression_objective_is_not_proved():
    model = XGBClassifier(n_estimators=2, objective="reg:squarederror", n_jobs=1).fit(X, IS_DENIED)
    verdict = px.Explainer(px.Oracle(model, max_queries=2000), X).check(px.Interval("debt", high=40), then=0)
    assert verdict.verdict == "unknown" and "regression objective" in verdict.evidence


def test_a_threshold_that_is_misread_by_one_float_step_is_detected(monkeypatch):
    read_tree = scikit_learn._read_tree

    def misread_tree(structure, values):
        tree = read_tree(structure, values)
        splits = [split and split._replace(threshold=split.threshold - 1e-6) for split in tree.splits]
        return tree._replace(splits=splits)

    monkeypatch.setattr(scikit_learn, "_read_tree", misread_tree)
    table = X + 0.25
    model = DecisionTreeClassifier().fit(table, IS_DENIED)
    verdict = px.Explainer(px.Oracle(model, max_queries=3000), table).check(px.Interval("debt", high=40), then=False)
    assert "do not give the model's own answers" in verdict.evidence


def test_endpoints_that_overflow_in_the_pipeline_do_not_prevent_a_proof():
    table = X * 1e-12
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(table, IS_DENIED)
    assert px.Explainer(model, table).check(px.Interval("debt", high=40e-12), then=False).verdict == "proved"


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_column_transformer((StandardScaler(), ["debt"])), RandomForestRegressor(3, random_state=0)),
        DecisionTreeRegressor(categorical_features=["branch"]),
        HistGradientBoostingRegressor(max_iter=3, categorical_features=["branch"]),
        XGBRegressor(n_estimators=3, n_jobs=1),
        lightgbm.LGBMRegressor(n_estimators=3, n_jobs=1, verbose=-1),
    ],
)
def test_a_fingerprint_survives_prediction_and_pickling_but_not_refitting(model):
    fingerprint = compute_model_fingerprint(px.Oracle(model.fit(X, X["debt"])))
    assert fingerprint is not None
    model.predict(X)
    assert compute_model_fingerprint(px.Oracle(model)) == fingerprint
    assert compute_model_fingerprint(px.Oracle(pickle.loads(pickle.dumps(model)))) == fingerprint
    assert compute_model_fingerprint(px.Oracle(model.fit(X, -X["debt"]))) != fingerprint
