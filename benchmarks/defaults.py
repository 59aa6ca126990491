"""Every method with its defaults and eight rules: fidelity on held-out rows, rules, conditions and CPU time."""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd
from protocols import (
    DEVELOPMENT_DATASETS,
    compute_geometric_mean,
    get_dataset_name,
    list_data_files,
    load_case,
    measure_cpu_seconds,
    print_table,
)
from threadpoolctl import threadpool_limits

import psyke_ext as px
from psyke_ext.extractors.registry import METHODS, get_extractor_class

MAX_RULES = 8
CONFIGURATIONS = {name: (name, {}) for name in METHODS} | {"distiller, linear": ("distiller", {"output": "linear"})}
REGRESSION_ONLY = ["gridrex", "distiller, linear"]
TIE_TOLERANCE = 0.005


def is_applicable(name, case):
    method, _ = CONFIGURATIONS[name]
    return not get_extractor_class(method).needs_classes if case.is_regression else name not in REGRESSION_ONLY


def measure_method(case, name):
    method, parameters = CONFIGURATIONS[name]
    extractor = get_extractor_class(method)(case.model, max_rules=MAX_RULES, **parameters)
    seconds, theory = measure_cpu_seconds(lambda: extractor.extract(case.train))
    scores = theory.evaluate(case.test, predictor=case.model)
    key = {"task": "numbers" if case.is_regression else "classes", "data": case.name, "method": name}
    sizes = {"rules": scores.n_rules, "conditions": scores.n_conditions, "oracle rows": extractor.oracle_.n_queries}
    return {**key, "fidelity": scores.fidelity, **sizes, "seconds": seconds}


def print_report(results):
    fidelities = results.pivot(index="data", columns="method", values="fidelity")
    print_table(fidelities)
    difference = results["fidelity"] - results["data"].map(fidelities["distiller"])
    results = results.assign(ahead=difference > TIE_TOLERANCE, behind=difference < -TIE_TOLERANCE)
    means = dict.fromkeys(["fidelity", "rules", "conditions", "oracle rows"], "mean")
    summary = {**means, "seconds": compute_geometric_mean, "ahead": "sum", "behind": "sum", "data": "count"}
    print(f"Means over the sets. `ahead` and `behind` count those that differ from Distiller by over {TIE_TOLERANCE}.")
    print_table(results.groupby(["task", "method"]).agg(summary))
    print_table(results.groupby("method").agg(summary))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--other-sets", action="store_true", help="leave out the sets on which methods were developed")
    options = parser.parse_args()
    warnings.simplefilter("ignore", px.PsykeWarning)  # identifier columns, and rare classes
    excluded = DEVELOPMENT_DATASETS if options.other_sets else []
    paths = [path for path in list_data_files(options.data) if get_dataset_name(path) not in excluded]
    rows, warmed_up = [], set()
    for case in map(load_case, paths):
        for name in (name for name in CONFIGURATIONS if is_applicable(name, case)):
            if (name, case.is_regression) not in warmed_up:  # the first call loads compiled code
                measure_method(replace(case, train=case.train[:200]), name)
                warmed_up.add((name, case.is_regression))
            rows.append(measure_method(case, name))
    print_report(pd.DataFrame(rows))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
