"""Threads that share an explainer get the results of serial calls."""

import copy
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.random((400, 3)), columns=["a", "b", "c"])
THREAD_COUNT = 4
METHODS = {
    "rule": lambda explainer, index: explainer.rule(X.iloc[index]).to_json(),
    "counterfactuals": lambda explainer, index: repr(explainer.counterfactuals(X.iloc[index])),
    "reasons": lambda explainer, index: [reason.effect for reason in explainer.reasons(X.iloc[index])],
    "check": lambda explainer, index: str(explainer.check(px.Interval("a", low=index / 10), then=True)),
}


def predict_slowly(rows):
    time.sleep(0.002)  # lets the other threads run
    return rows["a"] + rows["b"] ** 2 > 0.8


def call_in_threads(function):
    barrier = threading.Barrier(THREAD_COUNT)

    def wait_and_call(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return list(executor.map(wait_and_call, range(THREAD_COUNT)))


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_concurrent_first_calls_give_the_serial_results(method):
    serial, shared = px.Explainer(predict_slowly, X), px.Explainer(predict_slowly, X)
    expected = [method(serial, index) for index in range(THREAD_COUNT)]
    assert call_in_threads(lambda index: method(shared, index)) == expected
    assert shared.oracle.n_queries == serial.oracle.n_queries


@pytest.mark.filterwarnings("ignore:max_queries")
def test_threads_respect_a_shared_budget():
    explainer = px.Explainer(px.Oracle(predict_slowly, max_queries=1000), X)
    call_in_threads(lambda index: explainer.reasons(X.iloc[index]))
    assert explainer.oracle.n_queries <= 1000


def test_a_failed_first_call_leaves_the_seed_unchanged():
    failures = [RuntimeError("the service is down")]

    def fail_once_on_generated_rows(rows):
        if len(rows) > len(X) and failures:
            raise failures.pop()
        return predict_slowly(rows)

    explainer = px.Explainer(fail_once_on_generated_rows, X)
    with pytest.raises(px.OracleError, match="the service is down"):
        explainer.rule(X.iloc[0])
    assert explainer.rule(X.iloc[0]).certificate == px.Explainer(predict_slowly, X).rule(X.iloc[0]).certificate


def test_an_explainer_can_be_pickled_and_copied():
    explainer = px.Explainer(predict_slowly, X)
    expected = explainer.rule(X.iloc[0])
    for duplicate in (pickle.loads(pickle.dumps(explainer)), copy.deepcopy(explainer)):
        assert duplicate.rule(X.iloc[0]) == expected
