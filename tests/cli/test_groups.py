"""`certify` and `discover` on files whose rows repeat or come in groups."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import psyke_ext as px

FEATURES = ["debt", "income"]
CERTIFY = "certify orders.csv --target risk --fidelity 0.7 --max-rules 2 --max-queries 2000 -o t.json"


def make_orders(customers, seed):
    """Return three orders for each customer number."""
    table = pd.DataFrame(np.random.default_rng(seed).random((3 * len(customers), 2)), columns=FEATURES)
    return table.assign(customer=np.repeat(customers, 3), risk=np.where(table["debt"] > 0.5, "bad", "good"))


def count_calibration_rows():
    return px.Theory.load("t.json").certificate.n_rows


def test_duplicates_count_once_unless_rows_are_declared_independent(run):
    pd.concat([make_orders(range(40), 0).drop(columns="customer")] * 4).to_csv("orders.csv", index=False)
    status, out, _ = run(CERTIFY)
    assert (status, count_calibration_rows()) == (0, 30)
    assert "Of these 120, 30 are new and independent." in out
    assert (run(f"{CERTIFY} --independent-rows")[0], count_calibration_rows()) == (0, 120)


@pytest.mark.parametrize("model", ["default", "named inputs", "unnamed inputs"])
def test_groups_count_once_and_are_not_a_feature(run, model):
    make_orders(range(120), 0).to_csv("orders.csv", index=False)
    make_orders(range(100, 160), 1).drop(columns="risk").to_csv("new.csv", index=False)
    training = make_orders(range(50), 2)
    X = training[FEATURES] if model == "named inputs" else training[FEATURES].to_numpy()
    joblib.dump(LogisticRegression().fit(X, training["risk"]), "m.joblib")
    command = f"{CERTIFY} --groups Customer" + ("" if model == "default" else " --model m.joblib")

    status, _, err = run(f"{command} --calibration 0.5")
    assert (status, count_calibration_rows()) == (0, 60), err
    assert list(px.Theory.load("t.json").schema.names) == FEATURES
    status, _, err = run(f"{command} --calibration new.csv")
    assert (status, count_calibration_rows()) == (0, 40), err


def test_discover_counts_each_group_once(run):
    make_orders(range(8), 0).iloc[np.arange(24).repeat(5)].to_csv("orders.csv", index=False)
    command = "discover orders.csv --target risk --generator none --no-resamples"
    status, _, err = run(f"{command} --groups customer")
    assert (status, "counting the copies of a row or a group once" in err) == (2, True)
    assert run(f"{command} --independent-rows")[0] == 0
