"""Extractors as scikit-learn estimators, and in environments with no writable cache."""

import pickle

import numpy as np
import polars as pl
import pytest
from numba.core import config
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import psyke_ext as px
from psyke_ext.kernels.compilation import compile_kernel
from tests.support.tables import make_uniform_table, predict_corner, predict_slope

EXPECTED_FAILURES = {
    "check_supervised_y_2d": "y may be a frame of one column, whose name becomes the target's, with no warning"
}


@pytest.mark.filterwarnings("ignore")  # the checks provoke warnings of all kinds
@pytest.mark.parametrize("model", [DecisionTreeClassifier(random_state=0), DecisionTreeRegressor(random_state=0)])
def test_scikit_learns_own_checks_pass(model):
    results = check_estimator(px.CART(model), on_fail=None)
    assert len(results) > 40
    assert {result["check_name"] for result in results if result["status"] == "failed"} == set(EXPECTED_FAILURES)


def test_grid_search_over_the_predictor_does_not_mutate_it():
    X = make_uniform_table()
    model = DecisionTreeClassifier(max_depth=5, random_state=0).fit(X, predict_corner(X))
    before = pickle.dumps(model)
    search = GridSearchCV(px.CART(model), {"predictor__max_depth": [1, 2]}, cv=2).fit(X, predict_corner(X))
    assert pickle.dumps(model) == before
    assert search.best_params_ == {"predictor__max_depth": 2}
    assert search.best_estimator_.oracle_.predictor.get_depth() == 2


def test_only_a_classifier_has_probabilities():
    assert hasattr(px.CART(predict_corner).fit(make_uniform_table()), "predict_proba")
    assert not hasattr(px.CART(predict_slope).fit(make_uniform_table()), "predict_proba")


def test_refit_removes_stale_attributes_and_failed_fit_preserves_them():
    extractor = px.Distiller(predict_corner, max_rules=2, n_samples=0, min_fidelity=0.5).fit(make_uniform_table())
    theory = extractor.theory_
    with pytest.raises(px.ParameterError, match="requires y"):
        extractor.set_params(aim="accuracy").fit(make_uniform_table())
    assert extractor.theory_ is theory
    assert hasattr(extractor, "front_")
    extractor.set_params(aim="fidelity", min_fidelity=None).fit(make_uniform_table().to_numpy())
    assert not hasattr(extractor, "feature_names_in_")
    assert not hasattr(extractor, "front_")


def test_numpy_random_state_is_accepted():
    first, second = (
        px.Distiller(predict_slope, n_samples=300, random_state=np.random.RandomState(0)).extract(make_uniform_table())
        for _ in range(2)
    )
    assert first == second


def test_synthesize_passes_polars_frames_to_the_predictor():
    X = pl.from_pandas(make_uniform_table())
    rows, predictions, _ = px.synthesize(lambda rows: rows.select(pl.col("a") > 0.5).to_series(), X, n_samples=50)
    assert predictions.tolist() == (rows["a"] > 0.5).tolist()


def test_nondeterministic_predictor_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(px.PsykeWarning, match="not deterministic"):
        px.CART(lambda rows: rng.integers(2, size=len(rows))).extract(make_uniform_table())


def test_kernel_runs_where_no_cache_can_be_written(monkeypatch, tmp_path):
    # Root may write anywhere, so the cache directories are blocked by files of the same names.
    (tmp_path / "__pycache__").touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "__pycache__"))
    monkeypatch.setattr(config, "CACHE_DIR", "")
    source = tmp_path / "kernel.py"
    source.write_text("def double(x):\n    return 2 * x\n")
    names = {"__name__": "kernel"}
    exec(compile(source.read_text(), source, "exec"), names)
    kernel = compile_kernel(names["double"])
    assert kernel(21) == 42
    assert kernel.stats.cache_path is None
