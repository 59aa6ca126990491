"""The splits on which psyke_methods.py runs both tools. Both get the same table, prepared as PSyKE needs it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from protocols import BenchmarkCase
from sklearn.datasets import load_iris, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler

# After Iris and Friedman: of the sets that hold only numbers, as PSyKE needs, the four with the fewest columns.
# The power plant is in two directories, and counts once.
DATASET_NAMES = ["iris", "friedman", "prelim/occupancy", "prelim/electricity", "regression/ccpp", "regression/airfoil"]
MAX_ROWS = 500  # to train on, and again to test on, so that PSyKE finishes
_JITTER = 0.01


@dataclass
class SplitCase(BenchmarkCase):
    """A case whose features run from 0 to 1. `y` and `test_y` are classes as text, or standardized numbers."""

    seed: int
    y: Any
    test_y: Any

    def get_cluster_labels(self, y):
        """Return the labels that a clustering should find: the classes, or else the terciles of the target."""
        if not self.is_regression:
            return y
        terciles = np.digitize(y, np.quantile(self.y, [1 / 3, 2 / 3]))
        return np.array(["low", "middle", "high"], dtype=object)[terciles]

    def replicate_rows(self, n_copies):
        """Return the case with `n_copies` of each training row, jittered so that they differ."""
        train = pd.concat([self.train] * n_copies, ignore_index=True)
        noise = np.random.default_rng(self.seed).normal(0, _JITTER, train.shape)
        return replace(self, train=train + noise, y=np.tile(self.y, n_copies))


def _load_rows(name, directory, seed):
    if name == "iris":
        return load_iris(return_X_y=True, as_frame=True)
    if name == "friedman":
        X, y = make_friedman1(1000, 5, random_state=seed)
        return pd.DataFrame(X).add_prefix("x"), pd.Series(y)
    table = pd.read_csv(next(directory.glob(f"{name}.csv*")))
    return table.iloc[:, :-1], table.iloc[:, -1]


def load_split(name, directory, seed):
    """Split the rows into two halves of at most `MAX_ROWS`, and fit the oracle on the first."""
    X, y = _load_rows(name, directory, seed)
    is_regression = name.startswith(("friedman", "regression/"))
    y = ((y - y.mean()) / y.std()).to_numpy() if is_regression else y.map("class_{}".format).to_numpy(dtype=object)
    n_rows = min(len(X) // 2, MAX_ROWS)
    train, test, y, test_y = train_test_split(X, y, train_size=n_rows, test_size=n_rows, random_state=seed)

    scaler = MinMaxScaler().fit(train)
    names = [f"X{index}" for index in range(X.shape[1])]
    train, test = (pd.DataFrame(scaler.transform(part), columns=names) for part in (train, test))

    booster = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    model = KNeighborsClassifier(9) if name == "iris" else booster(random_state=0)
    return SplitCase(name, is_regression, model.fit(train, y), train, test, seed, y, test_y)
