"""Copies and groups of rows form sampling units; natural ties do not."""

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.data.dataset import Dataset
from psyke_ext.data.sampling_units import SamplingUnits, split_table


def find_units(X, groups=None):
    data = Dataset.from_table(X)
    return SamplingUnits.from_columns(data.schema, data.columns, len(data), groups)


def make_dependent_columns(rng):
    town = rng.integers(6, size=1000)
    return pd.DataFrame(
        {"town": town.astype(str), "county": (town // 2).astype(str), "rooms": rng.integers(4, size=1000)}
    )


SPARSE_TABLES = {
    "continuous": lambda rng: pd.DataFrame(rng.random((60, 4))),
    "one continuous column": lambda rng: pd.DataFrame(rng.random((60, 1))),
    "continuous and binary": lambda rng: pd.DataFrame({"a": rng.random(60), "b": rng.random(60) < 0.05}),
    "integers": lambda rng: pd.DataFrame(rng.integers(5, size=(60, 4))),
    "missing values": lambda rng: pd.DataFrame(rng.random((60, 3))).mask(rng.random((60, 3)) < 0.1),
}
TIED_TABLES = {
    "categories": lambda rng: pd.DataFrame(rng.choice(list("abcd"), (1000, 3))),
    "one-hot": lambda rng: pd.get_dummies(pd.DataFrame(rng.choice(list("abcd"), (1000, 3)))),
    "binary": lambda rng: pd.DataFrame(rng.random((600, 8)) < 0.5),
    "integers": lambda rng: pd.DataFrame(rng.integers(90, size=(3000, 2))),
    "rounded": lambda rng: pd.DataFrame(rng.normal(size=(2000, 2)).round(1)),
    "one integer column": lambda rng: pd.DataFrame(rng.normal(45, 12, (1000, 1)).round()),
    "dependent columns": make_dependent_columns,
}


@pytest.mark.parametrize("name", SPARSE_TABLES)
@pytest.mark.parametrize("repetition", ["doubled", "bootstrap"])
def test_copies_form_one_unit(name, repetition):
    rng = np.random.default_rng(0)
    rows = np.tile(np.arange(60), 2) if repetition == "doubled" else rng.integers(60, size=400)
    X = SPARSE_TABLES[name](rng).iloc[rows]
    expected = X.groupby(list(X), dropna=False, sort=False).ngroup()
    assert find_units(X).labels.tolist() == expected.tolist()


@pytest.mark.parametrize("name", TIED_TABLES)
def test_natural_ties_are_independent_rows(name):
    X = TIED_TABLES[name](np.random.default_rng(0))
    assert X.duplicated().mean() > 0.1
    assert find_units(X).has_only_singletons


def test_replicated_table_of_categories_has_as_many_units_as_the_original():
    X = TIED_TABLES["categories"](np.random.default_rng(0))
    assert find_units(pd.concat([X] * 3)).sizes.tolist() == [3] * 1000


def test_groups_and_copies_merge_transitively():
    X = pd.DataFrame(np.random.default_rng(0).random((5, 3))).iloc[[0, 1, 1, 2, 3, 4]]
    assert find_units(X, list("aabbcd")).labels.tolist() == [0, 0, 0, 0, 1, 2]
    assert find_units(X, False).has_only_singletons


def test_split_keeps_copies_together_whose_identifiers_differ():
    X = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"]).iloc[np.tile(np.arange(40), 5)]
    X = X.assign(order_id=np.arange(200))
    train, test = split_table(X, px.Schema(), 0.25, np.random.default_rng(0))
    assert (len(train), len(test)) == (150, 50)
    assert set(X["a"].iloc[train]).isdisjoint(X["a"].iloc[test])


@pytest.mark.parametrize(
    ("groups", "message"), [([1, 2], "one label for each of the 3 rows"), ([1, None, 2], "row 2 has one")]
)
def test_invalid_groups_are_rejected(groups, message):
    with pytest.raises(px.PsykeError, match=message):
        find_units(np.eye(3), groups)
