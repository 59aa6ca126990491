"""A theory of 30 rules in each engine, in wall time, loading included."""

import time

import numpy as np
import pandas as pd
from protocols import print_table
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor

import psyke_ext as px

ROW_COUNT_BY_ENGINE = {"pellet": 1000, "sparql": 10_000, "swi": 100_000, "tuprolog": 1000}

if __name__ == "__main__":
    X, y = make_friedman1(100_000, 5, random_state=0)
    theory = px.CART(HistGradientBoostingRegressor(random_state=0), max_leaves=30).extract(X[:5000], y[:5000])
    results = {}
    for name, n_rows in ROW_COUNT_BY_ENGINE.items():
        start = time.perf_counter()
        engine_class = px.OwlReasoner if name in ("pellet", "sparql") else px.PrologEngine
        predictions = engine_class(theory, name).predict(X[:n_rows])
        seconds = time.perf_counter() - start
        agreement = np.mean(predictions == theory.predict(X[:n_rows]))
        results[name] = {"rules": len(theory.rules), "rows": n_rows, "seconds": seconds, "as Python": agreement}
    table = pd.DataFrame(results).T
    print_table(table.assign(**{"over Pellet's time": table["seconds"] / table.loc["pellet", "seconds"]}))
