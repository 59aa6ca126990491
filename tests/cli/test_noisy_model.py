"""`explain --model` with a model whose predictions are random."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier


def test_a_random_prediction_is_reported_as_not_repeatable(run):
    table = pd.DataFrame({"age": range(20, 60), "loan": ["grant", "deny"] * 20})
    table.to_csv("rows.csv", index=False)
    model = DummyClassifier(strategy="uniform", random_state=np.random.RandomState(0)).fit(
        table[["age"]], table["loan"]
    )
    Path("model.pkl").write_bytes(pickle.dumps(model))

    status, output, messages = run(
        "explain rows.csv --target loan --model model.pkl --row 3 --want grant --max-queries 3000"
    )
    assert status == 1
    assert re.search(r"not repeatable: of 64 queries of this row, \d\d gave another class", output)
    assert "No change was found" in output and "has confirmed" not in output
    assert "random or depends on the other rows" in messages
