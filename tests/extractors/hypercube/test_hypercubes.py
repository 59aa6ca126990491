import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_friedman1
from sklearn.feature_selection import f_classif, f_regression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px
from psyke_ext.data.dataset import Dataset
from psyke_ext.extractors.fitting.approximations import ConstantApproximation
from psyke_ext.extractors.fitting.relevance import compute_relevances
from psyke_ext.extractors.hypercube.iter import CubeGrowth
from psyke_ext.extractors.hypercube.lattice import Lattice
from psyke_ext.extractors.job import ExtractionJob

SQUARE = np.random.default_rng(0).random((2000, 2))


def create_job(predictor, X):
    return ExtractionJob.from_dataset(px.Oracle(predictor), Dataset.from_table(X), np.random.default_rng(0))


def fail_if_queried(X):
    raise AssertionError("the predictor was queried")


@pytest.mark.parametrize(
    ("method", "parameters", "min_fidelity"),
    [
        (px.CART, {"max_leaves": 3}, 0.95),
        (px.ITER, {"min_update": 0.07, "n_points": 1, "min_examples": 75, "threshold": 0.1}, 0.94),
        (px.GridEx, {"depth": 1, "strategy": px.Adaptive([(0.85, 8)]), "threshold": 0.1, "min_examples": 1}, 0.94),
    ],
)
def test_iris_experiment_of_the_paper(method, parameters, min_fidelity):
    scores = []
    for seed in range(20):
        train, test, y, _ = train_test_split(*load_iris(return_X_y=True), test_size=0.5, random_state=seed)
        model = KNeighborsClassifier(9).fit(train, y)
        scores.append(method(model, random_state=seed, **parameters).extract(train).evaluate(test, predictor=model))
    assert np.median([score.fidelity for score in scores]) >= min_fidelity
    assert np.median([score.n_rules for score in scores]) <= 4
    assert min(score.coverage for score in scores) == 1


def test_relevance_is_the_f_score_over_the_largest():
    X, y = load_iris(return_X_y=True)
    for outputs, reference in ((y, f_classif), (y + X[:, 0], f_regression)):
        relevances = compute_relevances(create_job(lambda _, outputs=outputs: outputs, np.c_[X, np.ones(150)]).search)
        expected = reference(X, outputs)[0]
        assert [relevances[f"x{index}"] for index in range(5)] == pytest.approx([*expected / expected.max(), 0])


@pytest.mark.parametrize(("output", "average"), [("mean", np.mean), ("median", np.median)])
def test_each_cell_gets_the_average_of_its_rows(output, average):
    def predictor(X):
        return np.exp(4 * X[:, 0]) + 30 * X[:, 1]

    theory = px.GridEx(predictor, depth=1, strategy=px.Fixed(2), threshold=0, output=output).extract(SQUARE)
    for sides in itertools.product((False, True), repeat=2):
        cell = SQUARE[(sides == (SQUARE > 0.5)).all(axis=1)]
        assert theory.predict(cell) == pytest.approx(average(predictor(cell)), abs=0.03 * predictor(cell).std())


@pytest.mark.parametrize(("threshold", "n_rules"), [(0.01, 4), (0.2, 2), (20, 1)])
def test_neighbors_merge_when_their_means_are_within_the_threshold(threshold, n_rules):
    def predict_steps(X):
        return 10 * (X[:, 0] > 0.5) + 0.1 * (X[:, 1] > 0.5)

    assert (
        len(px.GridEx(predict_steps, depth=1, strategy=px.Fixed(2), threshold=threshold).extract(SQUARE).rules)
        == n_rules
    )


def test_gridrex_recovers_and_merges_piecewise_linear_function():
    def predict_piecewise_linear(X):
        return np.where(X[:, 0] > 0.5, 1 + 2 * X[:, 0] - 3 * X[:, 1], 4 * X[:, 1])

    theory = px.GridREx(predict_piecewise_linear, depth=1, strategy=px.Fixed(4), threshold=1e-6).extract(SQUARE)
    assert {str(rule.output) for rule in theory.rules} == {"1 + 2 * x0 - 3 * x1", "0 + 4 * x1"}
    assert len(theory.rules) == 2


def test_gridrex_selects_max_terms_among_many_features():
    X = np.random.default_rng(0).random((1000, 40))
    theory = px.GridREx(lambda X: 9 * X[:, 37] - 5 * X[:, 21] + X[:, 2], max_terms=2, max_rules=1).extract(X)
    assert theory.features == ("x21", "x37")


def test_gridrex_warns_for_a_classifier():
    with pytest.warns(px.PsykeWarning, match="no equations"):
        px.GridREx(lambda X: X[:, 0] > 0.5).extract(SQUARE)


def test_each_level_has_its_own_strategy_and_splits_only_diverse_cubes():
    grid = px.GridEx(lambda X: X[:, 0] > 5 / 6, depth=2, strategy=[px.Fixed(2), px.Fixed(3)], threshold=0.01)
    first, _ = grid.extract(SQUARE).rules
    (condition,) = first.conditions
    assert min(abs(condition.low - 5 / 6), abs(condition.high - 5 / 6)) < 0.011


@pytest.mark.parametrize("method", [px.GridEx, px.GridREx])
@pytest.mark.parametrize("depth", [1, 3])
def test_one_oracle_call_augments_a_level(method, depth):
    batches = []

    def predictor(X):
        batches.append(X)
        return np.sin(9 * X).sum(axis=1)

    method(predictor, depth=depth, strategy=px.Fixed(2), threshold=0, min_examples=100).extract(SQUARE[:200])
    assert len(batches) == depth + 1
    first_level = np.concatenate(batches[:2])
    assert np.bincount((first_level > 0.5) @ [1, 2]).tolist() == [100] * 4


@pytest.mark.parametrize("method", [px.GridEx, px.ITER])
def test_features_that_do_not_matter_are_left_out(method):
    X = make_friedman1(2000, 6, random_state=0)[0]
    parameters = (
        {"depth": 1, "strategy": px.Fixed(2), "threshold": 0.001} if method is px.GridEx else {"max_features": 6}
    )
    assert method(lambda X: X[:, 3] + X[:, 4] ** 2, **parameters).extract(X).features == ("x3", "x4")


def test_incomplete_grid_does_not_cover_empty_cells():
    X = SQUARE[(SQUARE < 0.5).any(axis=1)]
    parameters = {"depth": 1, "strategy": px.Fixed(2), "threshold": 0}
    rows = np.array([[0.9, 0.9], [0.1, 0.1], [-5, 0.9]])
    partial = px.GridEx(lambda X: X[:, 0] > 0.5, complete=False, **parameters).extract(X)
    assert partial.predict(rows).tolist() == [None, False, False]
    scores = partial.evaluate(rows, [True, False, False])
    assert scores.coverage == scores.performance == pytest.approx(2 / 3)
    assert px.GridEx(lambda X: X[:, 0] > 0.5, **parameters).extract(X).predict(rows).tolist() == [True, False, False]


def test_iter_cubes_stay_disjoint_and_come_to_cover_every_row():
    job = create_job(lambda X: np.sin(5 * X).sum(axis=1), SQUARE)
    lattice = Lattice(job.search, {"x0": 10, "x1": 10})
    growth = CubeGrowth(job, lattice, ConstantApproximation(job.search))
    while growth.is_open.any() or growth.add_seed_cubes(2):
        growth.expand_cubes(0.3, 30)
    cover_counts = np.zeros(lattice.shape, dtype=int)
    for low, high in growth.bounds:
        cover_counts[low[0] : high[0], low[1] : high[1]] += 1
    assert (cover_counts == 1).all()
    assert 4 < len(growth.bounds) < 60


def test_iter_respects_fill_gaps_and_max_iterations():
    separated_rows = SQUARE[abs(SQUARE[:, 0] - 0.5) > 0.2]

    def compute_coverage(**parameters):
        extractor = px.ITER(lambda X: abs(X[:, 0] - 0.5) + X[:, 1] / 3, complete=False, **parameters)
        return extractor.set_params(threshold=0.05).extract(separated_rows).evaluate(separated_rows).coverage

    assert compute_coverage(max_iterations=1) < compute_coverage(max_iterations=1, n_points=10) < 1
    assert compute_coverage(fill_gaps=False) < 0.6
    assert compute_coverage() == 1


def test_class_that_only_generated_rows_show_is_ignored():
    X = pd.DataFrame({"a": [0.0, 0.1, 0.9, 1.0] * 5})
    grid = px.GridEx(lambda X: np.select([X["a"] < 0.2, X["a"] < 0.8], ["low", "odd"], "high"), min_examples=50)
    assert grid.extract(X).predict(X[:4]).tolist() == ["low", "low", "high", "high"]


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (px.GridEx(fail_if_queried, strategy=px.Fixed(2)), "splits 30 features .* Adaptive"),
        (px.GridEx(fail_if_queried, depth=50), r"depth must be an integer in \[1, 12\]; got 50"),
        (px.GridEx(fail_if_queried, depth=2, strategy=[px.Fixed(1)]), "list of 2"),
        (px.GridREx(fail_if_queried, threshold=-1), "threshold"),
        (px.ITER(fail_if_queried, min_update=0), "min_update"),
        (px.ITER(fail_if_queried, n_points=10**6), "n_points must be"),
        (px.CART(fail_if_queried, max_leaves=10**6), "max_leaves or max_rules must be at most 1,000"),
        (px.GridEx(lambda X: X.sum(axis=1), min_examples=10**8), "min_examples=100,000,000 requires"),
        (px.GridEx(lambda X: X[:, :6].sum(axis=1), depth=1, strategy=px.Adaptive([(0.3, 9)])), "2,500 cells"),
    ],
)
def test_parameter_that_exceeds_a_limit_is_rejected(extractor, message):
    with pytest.raises(px.ParameterError, match=message):
        extractor.extract(np.random.default_rng(0).random((3000, 30)))


def test_iter_rounds_min_update_to_an_integer_slab_count():
    def extract_thresholds(min_update):
        theory = px.ITER(lambda X: X[:, 0], min_update=min_update, threshold=0.01).extract(SQUARE)
        return sorted(
            {threshold for rule in theory.rules for condition in rule.conditions for threshold in condition.thresholds}
        )

    assert extract_thresholds(0.3) == pytest.approx([1 / 3, 2 / 3], abs=1 / 24)
    assert extract_thresholds(0.7) == []


def test_iter_uses_four_features_by_default():
    X = np.random.default_rng(0).random((2000, 5))

    def predict_first_high(rows):
        return np.c_[rows > 0.5, np.ones(len(rows))].argmax(axis=1)

    assert len(px.ITER(predict_first_high, min_update=0.5).extract(X).features) == 4
    assert len(px.ITER(predict_first_high, min_update=0.5, max_features=5).extract(X).features) == 5
