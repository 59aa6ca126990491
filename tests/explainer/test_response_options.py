"""`cutoff`, `positive`, `response` and `output` as arguments of Explainer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px

# P(bad) is 0.03 without arrears and 0.08 with them.
X = pd.DataFrame({"arrears": np.repeat([0, 1], 100), "age": np.tile(np.arange(20, 70), 4)})
y = np.repeat(["bad", "good", "bad", "good"], [3, 97, 8, 92])
MODEL = DecisionTreeClassifier(max_depth=1).fit(X.assign(age=0), y)
ROW = {"arrears": 1, "age": 40}


@pytest.mark.parametrize(("cutoff", "positive"), [(0.05, "bad"), (0.95, None)])
def test_a_cutoff_is_explained_with_effects_in_the_models_own_probability(cutoff, positive):
    explainer = px.Explainer(MODEL, X, cutoff=cutoff, positive=positive)
    assert explainer.predict(ROW).tolist() == ["bad"]
    assert explainer.counterfactual(ROW).changes == {"arrears": 0}
    (reason,) = explainer.reasons(ROW)
    assert (reason.feature, reason.effect) == ("arrears", pytest.approx(0.08 - 0.03))


def test_a_probability_is_explained_as_a_number():
    explainer = px.Explainer(MODEL, X, response="probability", positive="bad")
    assert explainer.predict(ROW) == pytest.approx([0.08])
    assert explainer.reasons(ROW, wanted=(None, 0.05))[0].effect == pytest.approx(0.08 - 0.03)


def test_output_selects_one_of_several_outputs():
    explainer = px.Explainer(lambda rows: pd.DataFrame({"fee": rows["age"] * 2.5, "rate": 0.5}), X, output="fee")
    assert explainer.predict(ROW).tolist() == [100]


def test_options_override_an_oracles_and_share_its_budget():
    oracle = px.Oracle(MODEL, cutoff=0.5, positive="bad", max_queries=5000)
    explainer = px.Explainer(oracle, X, cutoff=0.05)
    assert explainer.predict(ROW).tolist() == ["bad"]
    assert oracle.n_queries == explainer.oracle.n_queries > len(X)


@pytest.mark.parametrize("options", [{"cutoff": 1.5}, {"cutoff": 0.2, "positive": "ugly"}, {"response": "odds"}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(px.ParameterError, match="|".join(options)):
        px.Explainer(MODEL, X, **options)
