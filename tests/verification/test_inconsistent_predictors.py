"""Checks of predictors that are noisy or depend on their batch."""

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px

X = pd.DataFrame({"debt": np.arange(100.0), "age": np.tile([20, 30, 40, 50], 25)})


def build_explainer(predictor):
    with pytest.warns(px.PsykeWarning):
        return px.Explainer(px.Oracle(predictor, max_queries=3000), X)


def test_a_batch_statistic_does_not_refute():
    explainer = build_explainer(lambda rows: rows["debt"] > rows["debt"].mean())
    assert explainer.check(ignores="debt").verdict == "unknown"
    verdict = explainer.check(px.Interval("debt", low=80), then=False)
    assert verdict.verdict == "unknown"


def test_noise_does_not_refute_but_a_real_effect_does():
    rng = np.random.default_rng(0)
    explainer = build_explainer(lambda rows: rows["debt"].to_numpy() + rng.normal(size=len(rows)))
    verdict = explainer.check(never_falls="age")
    assert verdict.verdict == "unknown"
    assert verdict.search_summary.unconfirmed_count > 0
    debts = explainer.check(ignores="debt", tolerance=10).counterexample["debt"]
    assert debts.max() - debts.min() > 10


def test_batch_dependence_outside_the_real_rows_does_not_refute():
    def predict(rows):
        return (rows["debt"] > 1000) & (rows["age"] > rows["age"].min())

    explainer = px.Explainer(px.Oracle(predict, task="classification", max_queries=2000), X)
    verdict = explainer.check(px.Interval("debt", low=1000), then=False)
    assert verdict.verdict == "unknown"
    assert verdict.search_summary.unconfirmed_count > 0
