"""`px.discover`: boxes against planted boxes and brute force, and metrics against new rows."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.data.binning import Bins
from psyke_ext.data.dataset import Dataset
from psyke_ext.discovery.cross_fitting import compute_adjusted_p_values
from psyke_ext.discovery.frontier import FrontierSearch

FOREST = RandomForestClassifier(15, random_state=0)


def make_uniform_rows(n_rows=400, seed=0, names="abcdef"):
    return pd.DataFrame(np.random.default_rng(seed).random((n_rows, len(names))), columns=list(names))


def sample_corner_labels(X, seed=0):
    probabilities = np.where((X["a"] > 0.6) & (X["b"] < 0.5), 0.8, 0.1)
    return pd.Series(np.random.default_rng(seed).random(len(X)) < probabilities, name="fails")


def discover(model, X, y=None, **options):
    return px.discover(model, X, y, **{"n_samples": 2000, **options})


@pytest.fixture(scope="module")
def discovery():
    return discover(FOREST, make_uniform_rows(), sample_corner_labels(make_uniform_rows()), positive=True)


def test_best_box_is_the_planted_box(discovery):
    (rule,) = discovery.box().rules
    thresholds = {condition.feature: condition.thresholds[0] for condition in rule.conditions}
    assert thresholds == pytest.approx({"a": 0.6, "b": 0.5}, abs=0.05)
    assert discovery.is_significant
    assert discovery.box() == discovery.box(discovery.best)


def test_intervals_cover_the_metrics_on_new_rows(discovery):
    X = make_uniform_rows(50_000, seed=1)
    y = sample_corner_labels(X, seed=1).to_numpy()
    is_covered = []
    for k, record in discovery.trajectory.iterrows():
        is_inside = discovery.box(k).apply(X) == 0
        density = y[is_inside].mean()
        expected = {"coverage": y[is_inside].sum() / y.sum(), "density": density, "lift": density / y.mean()}
        expected["wracc"] = is_inside.mean() * (density - y.mean())
        is_covered += [record[f"{name}_low"] <= value <= record[f"{name}_high"] for name, value in expected.items()]
        assert record["lift"] == pytest.approx(record["density"] / discovery.base_rate)
        assert record["support"] == (discovery.box(k).apply(make_uniform_rows()) == 0).sum() >= 20
        assert record["n_features"] == len(discovery.box(k).features) <= 4
    assert np.mean(is_covered) > 0.85


def test_bounds_report_density_gain_and_resample_frequency(discovery):
    bounds = discovery.bounds().set_index("feature")
    # Without the bound on a, the density would be 0.4 * 0.8 + 0.6 * 0.1; without that on b, 0.5 * 0.8 + 0.5 * 0.1.
    assert bounds["density_gain"].to_dict() == pytest.approx({"a": 0.42, "b": 0.35}, abs=0.1)
    assert bounds["found"].min() >= 0.8
    assert discovery.bounds(-1)["found"].min() < 0.8


def test_text_states_that_metrics_are_held_out(discovery):
    record = discovery.trajectory.iloc[discovery.best]
    assert "cross-fitted on held-out rows" in str(discovery)
    assert f"lift {record['lift']:.2f} ({record['lift_low']:.2f} to {record['lift_high']:.2f})" in str(discovery)
    assert "missing" not in str(discovery)


def test_model_that_memorizes_shuffled_labels_gives_no_scenario():
    X = make_uniform_rows(150, names="abc")
    n_significant = 0
    densities = []
    for seed in range(12):
        y = np.random.default_rng(seed).permutation(150) < 45
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = discover(KNeighborsClassifier(1).fit(X, y), X, y, n_samples=300, random_state=seed)
        assert result.is_significant != any("than chance would" in str(warning.message) for warning in caught)
        n_significant += result.is_significant
        densities.append(result.trajectory["density"][result.best])
    assert n_significant <= 2
    assert np.mean(densities) == pytest.approx(0.3, abs=0.06)


def test_p_value_is_fishers_for_one_box_and_adjusted_for_several():
    rng = np.random.default_rng(0)
    is_case = np.arange(60) < 20
    box = (np.arange(60) < 10) | (np.arange(60) >= 50)
    exact = stats.fisher_exact([[10, 10], [10, 30]], alternative="greater").pvalue
    assert compute_adjusted_p_values(box[None], is_case, rng)[0] == pytest.approx(exact, abs=0.015)
    assert compute_adjusted_p_values(np.array([box, *(rng.random((9, 60)) < 0.3)]), is_case, rng)[0] > 3 * exact


@pytest.mark.parametrize("seed", range(4))
def test_search_nearly_reaches_the_wracc_of_brute_force(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(5, size=(1500, 3)), columns=list("abc"))
    peak = rng.integers(5, size=3)
    probabilities = np.exp(-((X.to_numpy() - peak) ** 2 @ rng.uniform(0.05, 0.4, 3)))
    sides = [[X[name].between(low, high).to_numpy() for low in range(5) for high in range(low, 5)] for name in X]
    pairs = (pair for features in itertools.combinations(sides, 2) for pair in itertools.product(*features))
    best = max((probabilities - probabilities.mean())[first & second].sum() for first, second in pairs)
    frontier = FrontierSearch(Bins(Dataset.from_table(X).to_sample(probabilities)), probabilities, np.ones(1500), 2, 20)
    assert max(box.case_weight - probabilities.mean() * box.size for box in frontier.find_boxes()) > 0.99 * best


def test_two_planted_boxes_are_found_with_their_own_features():
    X = make_uniform_rows(names="abcdefghij")
    y = ((X["a"] > 0.6) & (X["b"] > 0.6)) | ((X["c"] < 0.35) & (X["d"] < 0.4))
    result = discover(FOREST, X, y)
    assert sorted(rule.features for rule in result.cover().rules) == [("a", "b"), ("c", "d")]
    assert result.scenarios()[1].n_rows == 400 - result.trajectory["support"][result.best]
    assert len(result.cover(max_boxes=1).rules) == 1


@pytest.mark.parametrize("model", [RandomForestRegressor(15, random_state=0), FOREST], ids=["regressor", "classifier"])
@pytest.mark.parametrize(
    ("options", "outcome", "side"),
    [({"positive": "low", "cutoff": 30}, "cost < 30", "high"), ({"cutoff": 80}, "cost >= 80", "low")],
)
def test_cutoff_selects_low_or_high_values(model, options, outcome, side):
    X = make_uniform_rows(200, names="abc")
    result = discover(model, X, (100 * X["a"]).rename("cost"), **options)
    (condition,) = result.box().rules[0].conditions
    assert result.outcome == outcome
    assert getattr(condition, side) == pytest.approx(options["cutoff"] / 100, abs=0.03)


@pytest.mark.parametrize("positive", ["low", "high"])
def test_without_a_cutoff_a_quarter_is_low_or_high(positive):
    result = discover(lambda rows: rows["a"] ** 2, make_uniform_rows(200, names="ab"), positive=positive)
    assert result.base_rate == 0.25
    assert (result.box().apply([{"a": 0.01, "b": 0.5}])[0] == 0) == (positive == "low")
    assert "by the model's answers" in str(result)


def test_limits_categories_and_missing_values():
    X = make_uniform_rows(300, names="ab").assign(job=np.resize(["clerk", "none", "owner"], 300))
    X.loc[::4, "b"] = np.nan

    def model(rows):
        return np.where((rows["job"] == "none") & ~(rows["b"] > 0.5), "it's bad", "fine")

    assert str(discover(model, X, positive="it's bad").box().rules[0]).endswith("and job = 'none' then \"it's bad\"")
    limited = discover(model, X, positive="it's bad", max_features=1, min_support=90).trajectory
    assert (limited["n_features"].max(), limited["support"].min() >= 90) == (1, True)


def test_same_seed_gives_the_same_result_and_a_fitted_model_is_not_changed():
    X, y = make_uniform_rows(120), sample_corner_labels(make_uniform_rows(120))
    model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, y)
    thresholds = model.tree_.threshold.copy()
    first, second = (discover(model, X, y, n_samples=300).trajectory for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert np.array_equal(model.tree_.threshold, thresholds)


def test_function_with_true_outcomes_warns():
    with pytest.warns(px.PsykeWarning, match="capped by those of a search on the real rows alone"):
        discover(
            lambda rows: rows["a"] > 0.6, make_uniform_rows(), sample_corner_labels(make_uniform_rows()), n_samples=200
        )


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.arange(100) / 7, {"positive": "banana"}, "must be 'high' or 'low' for a numeric target; got 'banana'"),
        (np.resize(["a", "b"], 100), {"positive": "low"}, "positive must be one of 'a', 'b'; got 'low'"),
        (np.resize(["a", "b"], 100), {"cutoff": 3}, "cutoff applies to numbers"),
        (np.resize(["a", "b", "c"], 100), {}, "with more than 2 classes, positive must be"),
        (np.arange(100) < 4, {}, "holds on 4 of the 100 rows"),
        (np.arange(100) / 7, {"cutoff": 1000}, "holds on 0 of the 100 rows"),
        (np.arange(100) < 40, {"min_support": 100}, r"min_support must be an integer in \[1, 99\]; got 100"),
        (np.arange(100) < 40, {"max_features": 0}, "max_features"),
        (np.arange(100) < 40, {"generator": "cmm"}, "labels|outputs|predictor"),
        (np.where(np.arange(100) < 4, np.nan, 1), {}, "missing"),
        (None, {}, "not fitted"),
    ],
)
def test_invalid_arguments_are_rejected(y, options, message):
    with pytest.raises(px.PsykeError, match=message):
        discover(FOREST, make_uniform_rows(100), y, **options)


def test_box_index_out_of_range_is_rejected(discovery):
    with pytest.raises(px.ParameterError, match=r"k must be an integer in \[.*\]; got 500"):
        discovery.box(500)


def test_cover_without_boxes_raises_and_warnings_name_the_calling_file():
    X = pd.DataFrame({"flat": 1.0, "name": [f"run {number}" for number in range(100)]})
    with pytest.warns(px.PsykeWarning) as caught:
        result = px.discover(lambda rows: rows["name"].str.endswith(("1", "2")), X, n_samples=100)
    assert "identifier" in str(caught[0].message)
    assert {warning.filename for warning in caught} == {__file__}
    with pytest.raises(px.DataError, match=r"than chance would$"):
        result.cover()


def test_subsequent_box_must_exceed_the_overall_base_rate():
    X = make_uniform_rows(800, names="ab")
    probabilities = np.select([X["a"] > 0.5, X["b"] > 0.6], [1, 0.3], 0)
    result = discover(FOREST, X, np.random.default_rng(0).random(800) < probabilities, n_samples=500)
    assert result.rest().is_significant
    assert len(result.scenarios()) == 1
