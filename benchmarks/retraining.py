"""How many rules `start_from` keeps when the model is retrained, and what that costs in error and time.

    python benchmarks/retraining.py DATA [SET ...]

The old model and theory use the first 75% of the training rows, and the new ones the last 75%. `kept` is the fraction
of the old rules, except the default, with unchanged conditions. Error is against the new model, on the test rows.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from protocols import (
    DEVELOPMENT_DATASETS,
    compute_geometric_mean,
    list_data_files,
    load_case,
    measure_cpu_seconds,
    print_table,
)
from sklearn.base import clone

import psyke_ext as px

SAMPLE_FRACTION = 0.75
SMOOTHING = 0.001  # added to both errors of a ratio, as for fidelity


def compute_retained_fraction(old, new):
    bodies = {frozenset(rule.conditions) for rule in new.rules}
    return np.mean([frozenset(rule.conditions) in bodies for rule in old.rules[:-1]])


def compute_metrics(path):
    case = load_case(path)
    y = pd.read_csv(path).iloc[:, -1]
    n_rows = int(SAMPLE_FRACTION * len(case.train))
    first, last = case.train[:n_rows], case.train[-n_rows:]
    old_model, new_model = (clone(case.model).fit(rows, y[rows.index]) for rows in (first, last))
    expected = new_model.predict(case.test)

    def compute_error(theory):
        return np.mean(theory.predict(case.test) != expected) + SMOOTHING

    old = px.Distiller(old_model, n_jobs=1).extract(first)
    repeated = px.Distiller(old_model, n_jobs=1, start_from=old, random_state=1).extract(first)
    fresh_seconds, fresh = measure_cpu_seconds(lambda: px.Distiller(new_model, n_jobs=1).extract(last))
    seconds, revised = measure_cpu_seconds(lambda: px.Distiller(new_model, n_jobs=1, start_from=old).extract(last))
    return {
        "kept": compute_retained_fraction(old, revised),
        "kept when fresh": compute_retained_fraction(old, fresh),
        "same model, no change": not repeated.changes_from(old),
        "error/fresh": compute_error(revised) / compute_error(fresh),
        "old error/fresh": compute_error(old) / compute_error(fresh),
        "time/fresh": seconds / fresh_seconds,
    }


def main(directory, *selected_sets):
    warnings.simplefilter("ignore", px.PsykeWarning)
    records = {}
    for path in list_data_files(Path(directory)):
        name = f"{path.parent.name}/{path.name.partition('.')[0]}"
        if path.parent.name != "regression" and (not selected_sets or name in selected_sets):
            records[name] = compute_metrics(path)
    table = pd.DataFrame(records).T.astype(float)
    print_table(table)
    is_development = table.index.isin(DEVELOPMENT_DATASETS)
    means = {}
    for title, part in {"other sets": table[~is_development], "development sets": table[is_development]}.items():
        if len(part):
            means[f"{len(part)} {title}"] = {
                name: compute_geometric_mean(part[name]) if "/" in name else part[name].mean() for name in part
            }
    print_table(pd.DataFrame(means))


if __name__ == "__main__":
    main(*sys.argv[1:])
