"""The Iris protocol and the speed jobs, with PSyKE 1.0.4 and psyke-ext in one process, on the same oracles."""

import argparse
import signal
import time
import warnings

import numpy as np
import pandas as pd
from peers import PeerTimeout, raise_timeout
from protocols import print_table
from psyke import Extractor
from psyke.extraction.hypercubic import FeatureRanker, Grid
from psyke.extraction.hypercubic.strategy import AdaptiveStrategy, FixedStrategy
from psyke.utils import Target
from sklearn.base import is_classifier
from sklearn.datasets import load_diabetes, load_iris, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import psyke_ext as px


def time_extraction(extract, model, timeout):
    """Time `extract`, which returns the number of rules and a predict function, and the model's part of that time.

    Return the statistics and that function, which is None if the run exceeded `timeout` CPU seconds.
    """
    oracle_usage = {"oracle s": 0.0, "calls": 0}
    predict = model.predict

    def predict_timed(X):
        start = time.thread_time()
        try:
            return predict(X)
        finally:
            oracle_usage["oracle s"] += time.thread_time() - start
            oracle_usage["calls"] += 1

    model.predict = predict_timed
    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    start = time.thread_time()
    try:
        n_rules, predict_rules = extract()
    except PeerTimeout:
        n_rules, predict_rules = np.nan, None
    finally:
        total = time.thread_time() - start
        signal.setitimer(signal.ITIMER_PROF, 0)
        del model.predict
    return {
        "total s": total,
        "own s": total - oracle_usage["oracle s"],
        "calls": oracle_usage["calls"],
        "rules": n_rules,
    }, predict_rules


def measure_agreement(model, predict_rules, test):
    expected, predictions = model.predict(test), pd.Series(list(predict_rules(test)), dtype=object)
    if is_classifier(model):
        fidelity = np.mean(predictions == expected)
    else:  # to PSyKE's advantage, an uncovered row counts as the mean
        fidelity = r2_score(expected, predictions.astype(float).fillna(expected.mean()))
    return {"fidelity": fidelity, "answered": predictions.notna().mean()}


def measure_extraction(extract, model, test, timeout):
    result, predict_rules = time_extraction(extract, model, timeout)
    return result if predict_rules is None else result | measure_agreement(model, predict_rules, test)


def extract_with_psyke_ext(extractor, X):
    theory = extractor.extract(X)
    return len(theory.rules), theory.predict


def extract_with_psyke(extractor, X, y):
    theory = extractor.extract(X.assign(target=y))
    return len(list(theory.clauses)), extractor.predict


def build_iris_jobs(seed):
    iris = load_iris(as_frame=True)
    X, y = iris.data.set_axis(["SL", "SW", "PL", "PW"], axis=1), iris.target_names[iris.target].astype(object)
    train, test, labels, _ = train_test_split(X, y, test_size=0.5, random_state=seed)
    model = KNeighborsClassifier(9).fit(train, labels)
    iter_parameters = {"min_update": 0.07, "n_points": 1, "min_examples": 75, "threshold": 0.1, "max_iterations": 600}
    grid_parameters = {"threshold": 0.1, "min_examples": 1}

    def make_psyke_grid():
        strategy = AdaptiveStrategy(FeatureRanker(train.columns).fit(model, train).rankings(), [(0.85, 8)])
        return Extractor.gridex(model, Grid(1, strategy), output=Target.CLASSIFICATION, seed=seed, **grid_parameters)

    pairs = {
        "Iris, CART": (px.CART(model, max_leaves=3), lambda: Extractor.cart(model, max_depth=3, max_leaves=3)),
        "Iris, ITER": (px.ITER(model, **iter_parameters), lambda: Extractor.iter(model, seed=seed, **iter_parameters)),
        "Iris, GridEx": (
            px.GridEx(model, depth=1, strategy=px.Adaptive([(0.85, 8)]), **grid_parameters),
            make_psyke_grid,
        ),
    }
    return [(name, model, train, labels, test, *pair) for name, pair in pairs.items()]


def build_regression_jobs(seed):
    jobs = []
    grid_parameters = {"threshold": 0.1, "min_examples": 250}
    for name, n_features in (("GridREx", 5), ("GridEx", 5), ("GridEx", 10)):
        X, y = make_friedman1(3000, n_features, random_state=seed)
        X = pd.DataFrame(X, columns=[f"X{index}" for index in range(n_features)])
        model = HistGradientBoostingRegressor(random_state=0).fit(X[:1000], y[:1000])
        extractor = getattr(px, name)(model, depth=1, strategy=px.Fixed(2), **grid_parameters)

        def make_peer(name=name, model=model):
            return getattr(Extractor, name.lower())(model, Grid(1, FixedStrategy(2)), **grid_parameters)

        jobs.append((f"Friedman x {n_features}, {name}", model, X[:1000], y[:1000], X[1000:], extractor, make_peer))
    train, test, y, _ = train_test_split(*load_diabetes(return_X_y=True, as_frame=True), random_state=seed)
    forest = RandomForestRegressor(random_state=0).fit(train, y)
    iter_parameters = {"min_update": 0.1, "n_points": 1, "min_examples": 250, "threshold": 20, "max_iterations": 600}
    pair = px.ITER(forest, **iter_parameters), lambda: Extractor.iter(forest, **iter_parameters)
    return [*jobs, ("Diabetes, ITER", forest, train, y, test, *pair)]


def run_job(job, seed, timeout):
    name, model, train, y, test, extractor, make_peer = job
    extractor.set_params(random_state=seed)
    tools = {
        "psyke-ext": lambda: extract_with_psyke_ext(extractor, train),
        "PSyKE": lambda: extract_with_psyke(make_peer(), train, y),
    }
    return [
        {"job": name, "tool": tool, **measure_extraction(extract, model, test, timeout)}
        for tool, extract in tools.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds after which a run is stopped")
    timeout = parser.parse_args().limit
    warnings.filterwarnings("ignore", module="psyke\\.|sklearn")
    for job in build_iris_jobs(0):  # warm-up
        run_job(job, 0, timeout)
    rows = [row for seed in range(20) for job in build_iris_jobs(seed) for row in run_job(job, seed, timeout)]
    summary = {"fidelity": ["median", "min", "max"], "rules": ["median", "max"], "answered": "min"}
    print_table(pd.DataFrame(rows).groupby(["job", "tool"]).agg(summary))
    rows += [row for seed in range(3) for job in build_regression_jobs(seed) for row in run_job(job, seed, timeout)]
    medians = pd.DataFrame(rows).groupby(["job", "tool"]).median()
    print_table(medians)
    times = medians[["total s", "own s"]]
    print("PSyKE's time over ours (a lower bound where PSyKE was stopped, and so has no fidelity):")
    print_table(times.xs("PSyKE", level="tool") / times.xs("psyke-ext", level="tool"))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
