"""`px.discover` against the EMA Workbench's PRIM. A second run resumes from the saved results.

    python benchmarks/scenarios.py DATA_DIRECTORY [--only density|time|shuffled]

It needs `pip install ema_workbench==2.5.3`.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from ema_workbench.analysis import prim
from protocols import (
    DEVELOPMENT_DATASETS,
    MAX_ROWS,
    RESULTS_DIRECTORY,
    compute_geometric_mean,
    measure_cpu_seconds,
    print_table,
)
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

import psyke_ext as px

N_ROWS = 400
N_GENERATED = 10_000
SEEDS = range(3)
COVERAGES = np.arange(1, 10) / 10
N_SHUFFLES = 200
WORKBENCH_THRESHOLD = 0.8  # it has no default; a lower final density only ends the trajectory in a box of all rows


class TimedForest(RandomForestClassifier):
    """A forest that accumulates the time spent in all its instances."""

    seconds = 0.0

    def fit(self, X, y):
        return self._time_call(super().fit, X, y)

    def predict_proba(self, X):
        return self._time_call(super().predict_proba, X)

    def _time_call(self, method, *arguments):
        start = time.process_time()
        result = method(*arguments)
        TimedForest.seconds += time.process_time() - start
        return result


def load_split(path, seed):
    table = pd.read_csv(path)
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))]
    train, test = table[:N_ROWS], table[N_ROWS : N_ROWS + MAX_ROWS]
    return train.iloc[:, :-1], train.iloc[:, -1].to_numpy(), test.iloc[:, :-1], test.iloc[:, -1].to_numpy()


def find_workbench_boxes(X, y):
    """Return the bounds of each box on the first trajectory, on the features that it restricts."""
    search = prim.Prim(X.astype(float), y, threshold=WORKBENCH_THRESHOLD)
    box = search._paste(search._peel(prim.PrimBox(search, search.box_init, search.yi)))
    lows = [limits.iloc[0].where(limits.iloc[0] > search.box_init.iloc[0], -np.inf) for limits in box.box_lims]
    highs = [limits.iloc[1].where(limits.iloc[1] < search.box_init.iloc[1], np.inf) for limits in box.box_lims]
    return list(zip(lows, highs, strict=True))


def compute_density_gain(members, y):
    """Return the mean, over the coverages, of the highest density of a box that reaches it, less the base rate."""
    members = np.array([np.ones(len(y), dtype=bool), *members])
    covered_case_counts = members @ y
    coverages = covered_case_counts / y.sum()
    densities = covered_case_counts / np.maximum(members.sum(axis=1), 1)
    return np.mean([densities[coverages >= coverage].max() for coverage in COVERAGES]) - y.mean()


def compute_box_masks(discovery, X):
    return [discovery.box(k).apply(X) == 0 for k in discovery.trajectory.index]


def measure_densities(path):
    for seed in SEEDS:
        X, y, X_test, y_test = load_split(path, seed)
        boxes = find_workbench_boxes(X, y)
        members = [((X_test >= low) & (X_test <= high)).all(axis=1).to_numpy() for low, high in boxes]
        discovery = px.discover(RandomForestClassifier(random_state=seed), X, y, positive=1, random_state=seed)
        ours = compute_box_masks(discovery, X_test)
        best = discovery.trajectory.iloc[discovery.best]
        true_density = y_test[ours[discovery.best]].mean()
        yield {
            "ours": compute_density_gain(ours, y_test),
            "Workbench": compute_density_gain(members, y_test),
            "it stalls": float(len(boxes) == 1),
            "our features": discovery.trajectory["n_features"].max(),
            "its features": max((np.isfinite(low) | np.isfinite(high)).sum() for low, high in boxes),
            "density bias": best["density"] - true_density,
            "in interval": float(best["density_low"] <= true_density <= best["density_high"]),
        }


def measure_times(path):
    """Time `discover`, with its eight searches but without the forest, against one search of the Workbench."""
    X, y, _, _ = load_split(path, 0)
    generated = px.make_generator("local").fit(X).sample(N_GENERATED)
    probabilities = RandomForestClassifier(random_state=0).fit(X, y).predict_proba(generated)[:, 1]
    labels = (np.random.default_rng(0).random(N_GENERATED) < probabilities).astype(int)
    peer_seconds, _ = measure_cpu_seconds(lambda: find_workbench_boxes(generated, labels))
    TimedForest.seconds = 0.0
    seconds, _ = measure_cpu_seconds(lambda: px.discover(TimedForest(random_state=0), X, y, positive=1))
    yield {"ours": seconds - TimedForest.seconds, "Workbench": peer_seconds}


def load_or_measure(name, measure, paths):
    results_path = RESULTS_DIRECTORY / f"scenarios-{name}.json"
    rows = pd.read_json(results_path).to_dict("records") if results_path.exists() else []
    for path in paths:
        case = f"prelim/{path.name.partition('.')[0]}"
        if case not in {row["set"] for row in rows}:
            rows += [{"set": case, **row} for row in measure(path)]
            pd.DataFrame(rows).to_json(results_path, orient="records")
    table = pd.DataFrame(rows).groupby("set").mean()
    return table.assign(ratio=table["ours"] / table["Workbench"], development=table.index.isin(DEVELOPMENT_DATASETS))


def print_densities(paths):
    table = load_or_measure("density", measure_densities, paths)
    print_table(table)
    means = table.assign(ahead=table["ratio"] > 1).drop(columns="ratio")
    parts = {"other": ~table["development"], "development": table["development"]}
    parts["never stalls"] = table["it stalls"] == 0
    means = pd.DataFrame({"all": means.mean(), **{name: means[sets].mean() for name, sets in parts.items()}}).T
    print_table(means.assign(ratio=means["ours"] / means["Workbench"]))


def print_times(paths):
    table = load_or_measure("time", measure_times, paths)
    print_table(table)
    ratios = table["ratio"]
    print(f"Time over the Workbench's: {compute_geometric_mean(ratios):.3f}, at most {ratios.max():.3f}\n")


def print_permutation_test(paths):
    n_significant = 0
    for run in range(N_SHUFFLES):
        X, y, _, _ = load_split(paths[run % len(paths)], run)
        shuffled = np.random.default_rng(run).permutation(y)
        model = RandomForestClassifier(20, random_state=run)
        n_significant += px.discover(model, X, shuffled, positive=1, n_samples=2000, random_state=run).is_significant
    print(f"With shuffled labels, some box is significant in {n_significant} of {N_SHUFFLES} runs.\n")


if __name__ == "__main__":
    parts = {"density": print_densities, "time": print_times, "shuffled": print_permutation_test}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")  # the peer emits many, and shuffled labels cause them on purpose
    files = sorted(options.data.glob("prelim/*.csv*"))
    px.discover(RandomForestClassifier(5), *load_split(files[0], 0)[:2], n_samples=100)  # compiles the search
    with threadpool_limits(1):
        for part in [options.only] if options.only else parts:
            parts[part](files)
