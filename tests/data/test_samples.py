import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.data.dataset import Dataset
from psyke_ext.data.splitting import split_rows


@pytest.mark.parametrize("seed", range(20))
def test_stratified_split_preserves_class_proportions(seed):
    classes = np.repeat(["common", "rare", "lone"], [387, 12, 1])
    train, test = split_rows(400, 100, np.random.default_rng(seed), classes)
    assert sorted([*train, *test]) == list(range(400))
    assert pd.Series(classes[test]).value_counts().to_dict() == {"common": 97, "rare": 3}


def test_is_real_follows_rows_through_concatenate_and_take():
    real = Dataset.from_table([[1], [2]]).to_sample(np.array([0.5, 1.5]))
    generated = real.take(np.array([0, 0, 1])).mark_generated()
    mixed = generated.concatenate(real).take(np.array([4, 0, 3, 2]))
    assert mixed.is_real.tolist() == [True, False, True, False]
    assert mixed.outputs.tolist() == [1.5, 0.5, 0.5, 1.5]


@pytest.mark.parametrize(
    ("values", "are_levels"),
    [
        ([1, 2, 3, 10], True),
        ([0.5, 1.0, 2.5], True),
        (list(range(1010, 9000, 170)), True),
        ([age for age in range(18, 70) if age != 44], False),
        (list(np.linspace(0, 1, 40)), False),
    ],
    ids=["codes", "doses", "postcodes", "ages", "measurements"],
)
def test_discrete_numeric_column_is_queried_only_at_observed_values(values, are_levels):
    X = pd.DataFrame({"x": values * 8})
    queried_values = set()

    def predictor(rows):
        queried_values.update(rows["x"])
        return rows["x"] > values[1]

    px.synthesize(predictor, X, generator="unif", n_samples=500)
    assert (queried_values == set(values)) == are_levels


def test_declared_range_is_sampled_beyond_observed_values():
    X = pd.DataFrame({"x": [1, 2, 3, 10] * 8})
    schema = px.Schema.infer(X, ranges={"x": (0, 20)})
    rows, _, _ = px.synthesize(lambda rows: rows["x"] > 2, X, generator="norm", n_samples=500, schema=schema)
    assert 6 in set(rows["x"])
