"""DuckDB scores a million rows with the exported SQL, beside `predict`.

Both use one thread, and each time is the minimum CPU time of five runs, in seconds.

The rows are in a DuckDB table already, as they are in a frame for `predict`. DuckDB's time covers parsing, planning,
and storing both the output and the rule's number in a new table. The last column counts the rows on which either
differs from Python's.
"""

import time
import timeit

import duckdb
import numpy as np
import pandas as pd
from protocols import print_table
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor

import psyke_ext as px

N_ROWS = 1_000_000
N_TRAINING_ROWS = 5000


def make_rows():
    """Return rows of five numbers, of which one is missing in a tenth of the rows, and a category."""
    numbers, y = make_friedman1(N_ROWS, 5, random_state=0)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(numbers, columns=list("abcde"))
    X["d"] = X["d"].mask(rng.random(N_ROWS) < 0.1)
    X["region"] = pd.Categorical(rng.choice(["north", "east", "south", "west"], N_ROWS))
    return X, y + 6 * X["region"].isin(["north", "west"]).to_numpy()


def measure_min_seconds(action):
    return min(timeit.repeat(action, timer=time.process_time, number=1, repeat=5))


def measure_query(theory, X, database):
    query = theory.to_sql(dialect="duckdb", keys="id")
    metrics = {
        "rules": len(theory.rules),
        "predict": measure_min_seconds(lambda: theory.predict(X)),
        "DuckDB": measure_min_seconds(lambda: database.execute(f"CREATE OR REPLACE TABLE scored AS {query}")),
    }
    scored = database.execute("SELECT * FROM scored ORDER BY id").df()
    differs = (scored[theory.schema.target] != theory.predict(X)) | (scored["rule"] != theory.apply(X) + 1)
    return metrics | {"rows that differ": int(differs.sum())}


if __name__ == "__main__":
    X, y = make_rows()
    training = X[:N_TRAINING_ROWS]
    model = HistGradientBoostingRegressor(random_state=0).fit(training, y[:N_TRAINING_ROWS])
    theories = {
        "classes": px.extract(model, training, cutoff=17, max_rules=8, random_state=0),
        "constants": px.extract(model, training, max_rules=30, random_state=0),
        "equations": px.Distiller(model, max_rules=8, output="linear", random_state=0).extract(training),
    }
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("frame", X.assign(id=np.arange(N_ROWS)))
        database.execute("CREATE TABLE rows AS SELECT * FROM frame")
        results = {name: measure_query(theory, X, database) for name, theory in theories.items()}
    print_table(pd.DataFrame.from_dict(results, orient="index"))
