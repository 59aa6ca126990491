from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px
from psyke_ext.kernels.box_search import FREE_SLOT, allow_all_bounds, optimize_box
from psyke_ext.kernels.rule_lists import subsample_gains
from tests.support.tables import make_mixed_table, make_uniform_table, predict_corner, predict_slope


def predict_planted_list(X):
    tests = [
        X["text"].isin(["red", "blue"]) & (X["single"] > 0.6),
        (X["count"].isna() | (X["count"] > 7)).astype(bool) & X["flag"],
        X["small"].between(50, 120) & X["word"].isna(),
    ]
    return np.select(tests, ["first", "second", "third"], "rest")


def test_recovers_planted_list_with_categories_and_missing_values():
    theory = px.extract(predict_planted_list, make_mixed_table(2000))
    assert [(rule.output.value, set(rule.features)) for rule in theory.rules] == [
        ("first", {"text", "single"}),
        ("second", {"count", "flag"}),
        ("third", {"small", "word"}),
        ("rest", set()),
    ]
    assert theory.evaluate(make_mixed_table(3000, seed=1), predictor=predict_planted_list).fidelity > 0.995


def iter_bin_sets(n_bins, is_number):
    """Yield every set of bins that one condition can admit. Bin 0 is the missing value."""
    for allowed in map(np.array, product([False, True], repeat=n_bins)):
        if not is_number or np.diff(allowed[1:], prepend=False, append=False).sum() <= 2:
            yield allowed


def run_box_search(codes, gains, n_slots):
    features, allowed = np.full(n_slots, FREE_SLOT), np.zeros((n_slots, 5), dtype=bool)
    rows = np.arange(len(codes), dtype=np.uint32)
    value = optimize_box(
        codes,
        codes.T.copy(),
        np.full(3, 5),
        np.array([True, True, False]),
        allow_all_bounds(3),
        rows,
        gains,
        features,
        allowed,
        0.0,
        50,
    )
    passes = [allowed[slot][codes[:, feature]] for slot, feature in enumerate(features) if feature != FREE_SLOT]
    assert value == pytest.approx(gains[np.all([np.ones(len(codes)), *passes], axis=0)].sum(), abs=1e-3)
    return value


def compute_brute_force_gain(codes, gains, n_slots):
    return max(
        gains[
            np.all([allowed[codes[:, feature]] for feature, allowed in zip(features, sets, strict=True)], axis=0)
        ].sum()
        for features in combinations(range(3), n_slots)
        for sets in product(*(list(iter_bin_sets(5, feature < 2)) for feature in features))
    )


@pytest.mark.parametrize("seed", range(12))
def test_box_search_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    codes, noise = rng.integers(5, size=(400, 3), dtype=np.uint8), rng.normal(size=400).astype(np.float32)
    assert run_box_search(codes, noise, 1) == pytest.approx(compute_brute_force_gain(codes, noise, 1), abs=1e-3)
    # With two features it is a local search, which is exact where there is a box to find.
    gains = noise + np.where((codes[:, seed % 2] > 1) & (codes[:, 2] != seed % 5), 2, -1).astype(np.float32)
    assert run_box_search(codes, gains, 2) == pytest.approx(compute_brute_force_gain(codes, gains, 2), abs=1e-3)


def test_subsample_gains_preserves_cumulative_sums_and_large_gains():
    gains = np.random.default_rng(0).normal(-1, size=20_000).astype(np.float32)
    gains[7] = 500
    rows, amounts = subsample_gains(np.arange(len(gains), dtype=np.uint32), gains, 200, 0.5)
    assert len(rows) <= 400
    assert amounts[rows == 7] == 500
    errors = np.bincount(rows, amounts, len(gains)).cumsum() - gains.cumsum()
    assert np.abs(errors).max() <= np.abs(gains).sum() / 200


def test_threads_do_not_change_the_result():
    def predict_sinusoid(X):
        return np.sin(9 * X).sum(axis=1)

    assert (
        len(
            {
                px.Distiller(predict_sinusoid, n_jobs=n, n_samples=3000).extract(make_uniform_table()).to_json()
                for n in (1, 2, 3)
            }
        )
        == 1
    )


def test_iris_gets_about_three_rules():
    X, y = load_iris(return_X_y=True, as_frame=True)
    assert len(px.extract(KNeighborsClassifier(9).fit(X, y), X).rules) in (3, 4)


def test_linear_outputs_respect_max_terms():
    theory = px.Distiller(predict_slope, output="linear", max_terms=1).extract(make_uniform_table())
    assert [(t.feature, round(t.coefficient, 1)) for r in theory.rules for t in r.output.terms] == [("a", 3)] * 2
    with pytest.raises(px.ParameterError, match="requires a regressor"):
        px.Distiller(predict_corner, output="linear").extract(make_uniform_table())


def test_min_fidelity_selects_smallest_theory_of_front():
    front = px.Distiller(predict_slope, max_rules=6, n_samples=3000).front(make_uniform_table())
    assert [len(theory.rules) for theory in front.theories] == [2, 3, 4, 5, 6]
    assert front.fidelities[0] < 0.7 < 0.9 < front.fidelities[-1]
    selected = px.Distiller(predict_slope, max_rules=6, n_samples=3000, min_fidelity=0.85).extract(make_uniform_table())
    assert selected == next(t for t, fidelity in zip(front.theories, front.fidelities, strict=True) if fidelity >= 0.85)
    with pytest.raises(px.ParameterError, match="the best held-out fidelity"):
        front.smallest(1)


def test_class_weights_give_a_rare_class_its_rule():
    def predict_rare(X):
        return np.where((X["a"] > 0.9) & (np.sin(1e4 * X["b"]) > 0.5), "rare", "common")

    X = make_uniform_table(n_rows=2000)
    recalls = [
        np.mean(
            px.Distiller(predict_rare, class_weight=weights).extract(X).predict(X)[predict_rare(X) == "rare"] == "rare"
        )
        for weights in (None, "balanced")
    ]
    assert recalls[0] < 0.5 < 0.95 < recalls[1]


def test_accuracy_objective_uses_true_labels():
    X = make_uniform_table()
    y = pd.Series(np.where(X["c"] > 0.5, "in", "beside"))
    assert px.Distiller(predict_corner, aim="accuracy", n_samples=0).extract(X, y).features == ("c",)
    assert px.Distiller(predict_corner, n_samples=0).extract(X, y).features == ("a", "b")


def test_default_class_is_exclusive_to_default_rule_and_max_features_holds():
    X = make_uniform_table()
    theory = px.Distiller(predict_corner, max_rules=3, max_features=1, default_class="in", n_samples=2000).extract(X)
    assert [(rule.n_conditions, rule.output.plain) for rule in theory.rules] == [
        (1, "beside"),
        (1, "beside"),
        (0, "in"),
    ]
    assert np.mean(theory.predict(X) == predict_corner(X)) > 0.99
