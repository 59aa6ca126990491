import numpy as np
import pandas as pd
import polars as pl
import pytest

import psyke_ext as px
from psyke_ext.data.dataset import Dataset
from psyke_ext.model_selection.trials import build_holdout_split

X = pd.DataFrame({"a": np.linspace(0, 1, 200)})


def predict_rare_class(rows):
    """Return True for 8 of the 200 rows."""
    return rows["a"] > 0.962


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("y", "budget", "cache", "n_queries"),
    [(predict_rare_class(X), 50, None, 50), (None, None, None, 200), (None, 200, {}, 200)],
    ids=["by y", "by the predictor", "within a budget"],
)
def test_split_is_stratified_for_a_rare_class(seed, y, budget, cache, n_queries):
    oracle, split = build_holdout_split(
        px.Oracle(predict_rare_class, max_queries=budget), Dataset.from_table(X, y), 0.25, seed, cache
    )
    assert (predict_rare_class(split.test).sum(), len(split.test), oracle.n_queries) == (2, 50, n_queries)
    assert split.test_predictions.tolist() == predict_rare_class(split.test).tolist()


@pytest.mark.parametrize(
    ("predictor", "y"),
    [
        (px.Oracle(predict_rare_class, max_queries=1000), None),
        (lambda rows: rows["a"], None),
        (lambda rows: rows["a"], X["a"]),
        (px.Oracle(lambda rows: rows["a"], "regression"), predict_rare_class(X).astype(int)),
    ],
    ids=["classes under a budget", "numbers", "numbers with y", "a regressor of 0 and 1"],
)
def test_other_splits_are_unstratified(predictor, y):
    _, split = build_holdout_split(predictor, Dataset.from_table(X, y), 0.25, 3)
    expected_rows = np.sort(np.random.default_rng(3).permutation(200)[:50])
    assert split.test["a"].tolist() == X["a"][expected_rows].tolist()


def test_tuning_queries_a_polars_table_once_and_keeps_the_class_scores():
    n_rows = []

    def predict_scores(rows):
        n_rows.append(rows.height)
        return rows.select(low=1 - pl.col("a"), high=pl.col("a")).to_pandas()

    oracle = px.Oracle(predict_scores, max_queries=200)
    tuning = px.tune(px.CART, oracle, pl.from_pandas(X), max_rules=3)
    assert sum(n_rows) == oracle.n_queries == 200
    assert set(tuning.trials["problem"]) == {""}
    assert tuning.theory.schema.classes == ("low", "high")
