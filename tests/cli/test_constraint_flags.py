"""The constraint and warm start flags of `extract`."""

import pandas as pd
import pytest

import psyke_ext as px

EXTRACT = "extract t.csv --target loan --set n_samples=500"


@pytest.fixture(autouse=True)
def table(run):
    X = pd.DataFrame(
        [(age, income) for age in range(18, 70, 2) for income in range(0, 100, 7)], columns=["age", "income"]
    )
    X.assign(loan=((X["age"] > 27) & X["income"].between(33, 88)).map({True: "grant", False: "deny"})).to_csv(
        "t.csv", index=False
    )


def test_every_flag_reaches_the_search(run):
    run(f"{EXTRACT} -o old.json")
    old = px.Theory.load("old.json")
    number = next(number for number, rule in enumerate(old.rules, 1) if rule.conditions)
    status, out, _ = run(f"{EXTRACT} --start-from old.json --keep-rule {number} --no-costs")
    assert (status, "1. kept" in out, "costs" in out) == (0, True, False)

    out = run(f"{EXTRACT} --step AGE=5 --never-falls income --order deny grant -o new.json")[1]
    new = px.Theory.load("new.json")
    assert new.check(never_falls="income")
    assert not old.check(never_falls="income")
    assert {
        threshold % 5
        for rule in new.rules
        for condition in rule.tests
        if condition.feature == "age"
        for threshold in condition.thresholds
    } == {0}
    assert all(f"\n{name}:" in out for name in ("steps of age", "never falls with income ('deny' < 'grant')", "all"))

    run(f"{EXTRACT} --keep new.json --no-costs -o pinned.json")
    assert px.Theory.load("pinned.json").rules[0].conditions == new.rules[0].conditions


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--step age=five", "must give a number"),
        ("--keep-rule 1", "without --start-from"),
        ("--method cart --never-falls age", "use --method distiller"),
    ],
)
def test_invalid_flags_are_reported(run, flags, message):
    status, _, err = run(f"extract t.csv --target loan {flags}")
    assert (status, message in err) == (2, True)
