"""Pickles that a release has written still load."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import psyke_ext as px
from tests.support import theories
from tests.support.tables import make_uniform_table, predict_corner, predict_slope

SAVED = Path(__file__).parent / "saved"


def load_pickle(name):
    return pickle.loads((SAVED / name).read_bytes())


@pytest.mark.parametrize("name", ["loan", "price", "visit"])
def test_a_theory_pickled_by_a_release_loads_completely(name):
    theory = load_pickle("theories-0.1.0.pickle")[name]
    expected = getattr(theories, f"make_{name}_theory")()
    assert theory == expected
    assert str(theory) == str(expected)
    assert theory.to_json() == expected.to_json()
    assert theory.to_prolog() == expected.to_prolog()
    assert theory.to_owl() == expected.to_owl()
    assert theory.to_html() == expected.to_html()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_extractors_pickled_by_a_release_predict_as_they_did_and_fit_again(monkeypatch):
    # The pickle names its predictors by their former module and names.
    monkeypatch.setitem(sys.modules, "tests.tables", SimpleNamespace(corner=predict_corner, slope=predict_slope))
    X = make_uniform_table(n_rows=60).to_numpy()
    for name, (extractor, expected) in load_pickle("extractors-0.1.0.pickle").items():
        assert extractor.predict(X).tolist() == expected, name
        assert extractor.score(X) > 0.5, name
        assert extractor.fit(X).score(X) > 0.5, name


def test_theories_pickled_at_format_5_equal_their_json_files():
    for file_name, theory in load_pickle("theories-format-5.pickle").items():
        expected = px.Theory.load(SAVED / file_name)
        assert theory == expected, file_name
        assert str(theory) == str(expected)
        assert theory.to_json() == expected.to_json()
        assert theory.to_prolog() == expected.to_prolog()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators_pickled_at_format_5_predict_as_they_did():
    X = np.random.default_rng(0).random((60, 3))
    for name, (estimator, expected) in load_pickle("estimators-format-5.pickle").items():
        assert estimator.predict(X).tolist() == expected, name
        assert clone(estimator).get_params(deep=False).keys() == estimator.get_params(deep=False).keys(), name


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_generators_white_boxes_and_transformers_pickled_at_format_5_still_work():
    X = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["a", "b", "c"])
    components = load_pickle("components-format-5.pickle")
    for name, (generator, expected) in components["generators"].items():
        if expected is not None:  # the others need an oracle or unlabeled rows
            assert np.allclose(generator.sample(5), expected), name
    for name, (transformer, expected) in components["transformers"].items():
        assert np.allclose(transformer.transform(X), expected), name
    for name, white_box in components["white_boxes"].items():
        assert "a" in white_box.learn(X, X["a"] > 0.5).features, name
