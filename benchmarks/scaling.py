"""Time and memory from 100,000 to 1,000,000 rows, and the speed of predict against scikit-learn's tree."""

import tracemalloc

import numpy as np
import pandas as pd
from protocols import measure_cpu_seconds, print_table
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

import psyke_ext as px
from psyke_ext.extractors.registry import METHODS, get_extractor_class


def measure_peak_bytes(action):
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_extraction(X, model):
    rows = {}
    for name in METHODS:
        method = get_extractor_class(name)
        extract = method((lambda rows: model.predict(rows) > 14) if method.needs_classes else model).extract
        extract(X[:1000])
        small, large = (measure_cpu_seconds(lambda n=n, f=extract: f(X[:n]), 2)[0] for n in (100_000, len(X)))
        memory = 1 + measure_peak_bytes(lambda f=extract: f(X)) / X.nbytes
        rows[name] = {"100,000 s": small, "1,000,000 s": large, "ratio": large / small, "peak / table": memory}
    return pd.DataFrame(rows).T


def measure_prediction(X, model):
    rows = {}
    for container, table in (("array", X), ("DataFrame", pd.DataFrame(X).add_prefix("x"))):
        tree = DecisionTreeRegressor(max_leaf_nodes=8).fit(table[:20_000], model.predict(X[:20_000]))
        theory = px.CART(tree).extract(table[:20_000])
        theory_seconds, tree_seconds = (
            measure_cpu_seconds(lambda p=p, t=table: p.predict(t), 5)[0] for p in (theory, tree)
        )
        rows[container] = {
            "rules": len(theory.rules),
            "theory s": theory_seconds,
            "tree s": tree_seconds,
            "ratio": theory_seconds / tree_seconds,
        }
    return pd.DataFrame(rows).T


class QuadraticModel:
    """A fast nonlinear model, so that the extractors dominate the measured times."""

    def __init__(self, X, y):
        self.ridge = Ridge().fit(self.expand_features(X), y)

    def expand_features(self, X):
        return np.column_stack([X[:, :5], X[:, :3] ** 2, X[:, 0] * X[:, 1]])

    def predict(self, X):
        return self.ridge.predict(self.expand_features(X))


if __name__ == "__main__":
    X, y = make_friedman1(1_000_000, 20, random_state=0)
    with threadpool_limits(1):
        print_table(measure_extraction(X, oracle := QuadraticModel(X[:5000], y[:5000])))
        print_table(measure_prediction(X, oracle))
