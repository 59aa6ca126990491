import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.extractors.registry import METHODS
from tests.support.tables import make_uniform_table, predict_corner, predict_slope


class CountingPredictor:
    def __init__(self, function):
        self.function, self.row_count = function, 0

    def predict(self, X):
        self.row_count += len(X)
        return self.function(X)


def test_tuning_finds_the_best_parameters():
    space = {"depth": [1], "strategy": [px.Fixed(2), px.Adaptive([(0.0, 1), (0.99, 16)])]}
    result = px.tune(
        px.GridREx, lambda X: np.sin(12 * X["a"]), make_uniform_table(["a"], 800), max_rules=16, space=space
    )
    assert result.parameters["strategy"] == space["strategy"][1]
    assert result.theory == result.front.theories[-1]
    assert result.front.fidelities[-1] == result.trials["fidelity"].max() > 0.95
    sizes = [len(theory.rules) for theory in result.front.theories]
    assert len(sizes) > 3
    assert (np.diff(sizes) > 0).all()
    assert (np.diff(result.front.fidelities) > 0).all()
    assert sum(rule.support for rule in result.theory.rules) == 600


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore:classes have no equations")
def test_every_method_has_a_space_of_valid_candidates(method):
    oracle = px.Oracle(predict_corner, max_queries=8000)
    result = px.tune(method, oracle, make_uniform_table(), max_rules=3)
    assert len(result.trials) > 5
    assert set(result.trials["problem"]) == {""}
    assert result.trials["rules"].max() <= 3
    assert result.front.fidelities[-1] > 0.9
    assert oracle.n_queries <= 8000


def test_fixed_parameters_apply_to_the_default_space():
    def predict_exponential(X):
        return np.exp(4 * X["a"] + X["b"])

    result = px.tune(
        px.GridREx, predict_exponential, make_uniform_table(), max_rules=2, fixed={"link": "log", "depth": 1}
    )
    candidates = pd.DataFrame(result.trials["parameters"].tolist())
    assert set(candidates["link"]) == {"log"}
    assert set(candidates["depth"]) == {1}
    assert candidates["strategy"].dropna().map(repr).nunique() > 3
    assert not candidates.map(repr).duplicated().any()
    assert len(result.theory.rules) == 1
    assert result.theory.predict(make_uniform_table()) == pytest.approx(
        predict_exponential(make_uniform_table()), rel=0.01
    )


def test_candidates_share_cached_predictions():
    model = CountingPredictor(predict_corner)
    result = px.tune(
        px.PRELIM, model, make_uniform_table(), space={"white_box": ["cart", "dt", "irep"], "n_samples": [500]}
    )
    assert len(result.trials) == 9
    assert "The best of 9 candidates" in result._repr_html_()
    assert "<th>fidelity</th>" in result._repr_html_()
    assert model.row_count == 400 + 500


def test_result_is_independent_of_n_jobs():
    def predict_sine(X):
        return np.sin(12 * X["a"]) + X["b"]

    assert (
        px.tune("gridrex", predict_sine, make_uniform_table(), n_jobs=2).theory
        == px.tune("gridrex", predict_sine, make_uniform_table()).theory
    )


def test_first_candidate_runs_despite_a_zero_timeout():
    assert px.tune(px.ITER, predict_slope, make_uniform_table(), max_seconds=0).trials["parameters"].tolist() == [
        {"max_rules": 8}
    ]


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("forest", {}, "method must be one of"),
        (px.CART(predict_slope), {}, "must be a class"),
        (px.CART, {"space": {"depth": [1]}}, "cannot hold 'depth'"),
        (px.CART, {"space": {"max_depth": 1}}, "lists of values"),
        (px.CART, {"fixed": {"link": "log"}}, "fixed cannot hold 'link'"),
        (px.CART, {"fixed": ["max_depth"]}, "fixed must map"),
        (px.CART, {"fixed": {"max_depth": 1}, "space": {"max_depth": [2]}}, "both in space and in fixed"),
        (px.TREPAN, {}, "must be a classifier"),
    ],
)
def test_invalid_parameters_are_rejected(method, options, message):
    with pytest.raises(px.ParameterError, match=message):
        px.tune(method, predict_slope, make_uniform_table(), **options)


@pytest.mark.parametrize(
    ("predictor", "task_specific"),
    [(predict_corner, {"DiViNE", "REAL", "TREPAN"}), (predict_slope, {"GridREx", "Distiller, linear"})],
)
def test_compare_runs_all_applicable_methods(predictor, task_specific):
    model, X = CountingPredictor(predictor), make_uniform_table()
    result = px.compare(model, X, predictor(X), max_rules=4)
    table = result.table
    common = {"Distiller", "CART", "GridEx", "HEx", "GInGER", "ITER", "CReEPy", "COSMiK", "PRELIM"}
    assert set(table.index) == set(result.theories) == common | task_specific
    assert table["fidelity"].is_monotonic_decreasing
    assert table["fidelity"].equals(table["accuracy"])
    assert table["rules"].to_dict() == {name: len(theory.rules) for name, theory in result.theories.items()}
    assert table["rules"].max() <= 4
    assert table["oracle_rows"].sum() + 100 == model.row_count


def test_failure_or_timeout_is_reported_in_the_table():
    released = threading.Event()

    class BlockingExtractor(px.CART):
        def learn_rules(self, job):
            released.wait()
            raise RuntimeError

    methods = {"stuck": BlockingExtractor, "wrong": partial(px.GridEx, depth=0), "fine": px.CART}
    result = px.compare(predict_corner, make_uniform_table(), methods=methods, max_seconds=3)
    released.set()
    assert list(result.theories) == ["fine"]
    assert result.table.loc["stuck", "problem"] == "ran out of time"
    assert "depth must be" in str(result)
