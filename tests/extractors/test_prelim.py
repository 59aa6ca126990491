import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.generators.registry import GENERATORS
from tests.support.engine_assertions import assert_engines_agree
from tests.support.tables import make_mixed_table, make_uniform_table, predict_corner


def test_new_rows_beat_the_baseline_on_little_data():
    X, y = load_breast_cancer(return_X_y=True)
    margins = []
    for seed in range(6):
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [60])
        forest = RandomForestClassifier(50, random_state=0).fit(X[train], y[train])
        scores = [
            px.PRELIM(forest, generator=name, n_samples=5000).fit(X[train], y[train]).score(X[test], y[test])
            for name in ("kde", None)
        ]
        margins.append(scores[0] - scores[1])
    assert np.mean(margins) > 0.005


@pytest.mark.parametrize("name", GENERATORS)
def test_every_generator_works_on_a_mixed_table(name, swipl):
    def predictor(rows):
        assert rows.dtypes.equals(X.dtypes)
        return (rows["flag"] & (rows["small"] > 80)).to_numpy()

    X, oracle = make_mixed_table(100), px.Oracle(predictor, max_queries=3000)
    options = {"unlabelled": make_mixed_table(seed=1).iloc[:, ::-1]} if name == "ssl" else {"generator": name}
    theory = px.PRELIM(oracle, max_rules=3, **options).extract(X, predictor(X))
    assert theory.evaluate(X, predictor=predictor).fidelity > 0.95
    assert_engines_agree(theory, X[:4])


def test_real_rows_keep_their_true_labels():
    X = make_uniform_table()
    assert px.PRELIM(predict_corner, n_samples=0).extract(X, np.where(X["c"] > 0.5, "in", "beside")).features == ("c",)
    assert px.PRELIM(predict_corner, n_samples=0).extract(X).features == ("a", "b")
    with pytest.raises(px.DataError, match="y must hold the predictor's classes"):
        px.PRELIM(predict_corner).extract(X, np.zeros(len(X)))


@pytest.mark.parametrize("white_box", ["cart", "ripper", "bi"])
def test_probabilities_as_targets(white_box):
    X = make_uniform_table()
    model = LogisticRegression(alpha=3).fit(X, X["a"] > 0.5)
    soft, hard = (
        px.PRELIM(model, white_box=white_box, probabilities=flag, n_samples=3000, max_rules=2).extract(X)
        for flag in (True, False)
    )
    inside = soft.apply(X) == 0
    assert soft.rules[0].output.shares == pytest.approx(model.predict_proba(X[inside]).mean(axis=0), abs=0.03)
    assert max(hard.rules[0].output.shares) > 0.9 > max(soft.rules[0].output.shares)


def test_class_weights_reach_an_unfitted_black_box():
    X = make_uniform_table(n_rows=1000)
    y = (X["a"] > 0.7) & (np.random.default_rng(1).random(1000) < 0.25)
    unweighted, weighted = (
        px.PRELIM(LogisticRegression(), class_weight=w, n_samples=3000).extract(X, y) for w in (None, "balanced")
    )
    assert unweighted.evaluate(X, y).against_truth.balanced_accuracy < 0.6
    assert weighted.evaluate(X, y).against_truth.balanced_accuracy > 0.8


def test_new_rows_do_not_enlarge_a_tuned_tree():
    X = make_uniform_table(n_rows=60)
    model = RandomForestClassifier(20, random_state=0).fit(X, X["a"] > 0.5)
    assert len(px.PRELIM(model, white_box="dtcv", n_samples=5000).extract(X, X["a"] > 0.5).rules) == 2


class CustomWhiteBox:
    def learn(self, X, y):
        return px.CART(DecisionTreeClassifier(), max_leaves=3).extract(X, y)


@pytest.mark.parametrize(
    "white_box", [CustomWhiteBox(), DecisionTreeClassifier(max_depth=2), px.make_white_box("irep")]
)
@pytest.mark.parametrize("generator", [KernelDensity(bandwidth=0.05), GaussianMixture(2, random_state=0)])
def test_third_party_generator_and_white_box(generator, white_box):
    extractor = px.PRELIM(predict_corner, generator=generator, white_box=white_box, n_samples=2000).fit(
        make_uniform_table()
    )
    assert extractor.score(make_uniform_table(seed=1)) > 0.97
    assert extractor.oracle_.n_queries == 2400


def test_synthetic_rows_can_replace_real_rows():
    X = make_uniform_table().assign(name=[f"person {index}" for index in range(400)])
    schema = px.Schema([px.Feature("name", "text")])

    def predictor(rows):
        return predict_corner(rows[["a", "b"]])

    shared = px.synthesize(predictor, X, n_samples=900, schema=schema)
    assert (list(shared.X), shared.y.tolist()) == (["a", "b", "c"], predictor(shared.X).tolist())
    assert shared.closeness.copies == 0 < shared.closeness.nearest < shared.closeness.median
    assert "no formal privacy guarantee" in str(shared.closeness)
    assert px.synthesize(predictor, X, generator="dummy", schema=schema).closeness.copies == 1
    extractor = px.PRELIM(predictor, use_real=False, n_samples=900, schema=schema).fit(X)
    assert sum(rule.support for rule in extractor.theory_.rules) == 900
    assert extractor.closeness_.median == pytest.approx(shared.closeness.median, rel=0.2)
