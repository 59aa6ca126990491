"""REAL and TREPAN on Iris and breast cancer, and tuned grid methods against PSyKE's PEDRO at 16 rules."""

import argparse
import contextlib
import io
import signal
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PeerTimeout, prepare_psyke_inputs, raise_timeout
from protocols import load_case, measure_cpu_seconds, print_table
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import psyke_ext as px

MAX_RULES = 16


def benchmark_classifiers():
    jobs = {
        "Iris": (load_iris, KNeighborsClassifier(9)),
        "cancer": (load_breast_cancer, RandomForestClassifier(random_state=0)),
    }
    for name, (load, model) in jobs.items():
        for seed in range(20):
            train, test, y, _ = train_test_split(
                *load(return_X_y=True, as_frame=True), test_size=0.5, random_state=seed
            )
            fit_seconds, _ = measure_cpu_seconds(lambda: model.fit(train, y))
            for method in (px.REAL, px.TREPAN):
                seconds, theory = measure_cpu_seconds(lambda: method(model, random_state=seed).extract(train))
                scores = {"fidelity": theory.evaluate(test, predictor=model).fidelity, "rules": len(theory.rules)}
                yield {
                    "data": name,
                    "method": method.__name__,
                    **scores,
                    "s": seconds,
                    "over fitting": seconds / fit_seconds,
                }


def run_pedro(case, name, timeout):
    """Evaluate the most faithful configuration within the budget that PEDRO tries before it ends or times out."""
    from psyke import Extractor
    from psyke.tuning.pedro import PEDRO

    oracle, encoder, table = prepare_psyke_inputs(case)
    trials, start = [], time.process_time()

    class RecordingPedro(PEDRO):
        def _best(self, params):
            trials.extend(params)
            return super()._best(params)

    signal.setitimer(signal.ITIMER_PROF, timeout)
    with contextlib.suppress(PeerTimeout), contextlib.redirect_stdout(io.StringIO()):
        RecordingPedro(oracle, table, algorithm=PEDRO.Algorithm[name.upper()]).search()
    result = {"finished": signal.setitimer(signal.ITIMER_PROF, 0)[0] > 0, "PEDRO s": time.process_time() - start}
    if not (within_budget := [trial for trial in trials if trial[1] <= MAX_RULES]):
        return result
    _, n_rules, threshold, grid = min(within_budget, key=lambda trial: trial[0])
    extractor = getattr(Extractor, name.lower())(oracle, grid, min_examples=25, threshold=threshold)
    extractor.extract(table)
    expected, predictions = (
        case.model.predict(case.test),
        pd.Series(list(extractor.predict(encoder(case.test))), dtype=float),
    )
    return {**result, "PEDRO rules": n_rules, "PEDRO": r2_score(expected, predictions.fillna(expected.mean()))}


def benchmark_tuning(directory, timeout):
    for path in sorted(directory.glob("regression/*.csv*")):
        case = load_case(path)
        for method in (px.GridEx, px.GridREx):
            seconds, tuned = measure_cpu_seconds(lambda: px.tune(method, case.model, case.train, max_rules=MAX_RULES))
            ours = {"tune": tuned.theory.evaluate(case.test, predictor=case.model).fidelity, "tune s": seconds}
            row = {"method": method.__name__, "set": case.name, **ours, **run_pedro(case, method.__name__, timeout)}
            print(row, flush=True)
            yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="without it, PEDRO is left out")
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds after which PEDRO is stopped")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, raise_timeout)
    warnings.simplefilter("ignore")  # PSyKE emits many warnings
    with threadpool_limits(1):
        summary = {"fidelity": ["median", "min"], "rules": ["median", "max"], "s": "median", "over fitting": "median"}
        print_table(pd.DataFrame(benchmark_classifiers()).groupby(["data", "method"]).agg(summary))
        if options.data:
            table = pd.DataFrame(benchmark_tuning(options.data, options.limit))
            print_table(table.set_index(["method", "set"]).sort_index())
            both = table.dropna().groupby("method")
            means = both[["tune", "PEDRO", "tune s", "PEDRO s", "finished"]].mean().assign(sets=both.size())
            print_table(means.assign(time=np.divide(means["tune s"], means["PEDRO s"])))
