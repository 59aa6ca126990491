"""Distiller on little data, the time of its search, and how that grows with the queries."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from protocols import compute_geometric_mean, load_case, measure_cpu_seconds, print_table
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

import psyke_ext as px

N_SPLITS = 4


def measure_small_data(directory):
    for path in sorted(directory.glob("prelim/*.csv*")):
        table = pd.read_csv(path).sample(frac=1, random_state=0)
        X, y = table.iloc[:, :-1], table.iloc[:, -1]
        for size in (100, 400):
            for split, start in enumerate(np.linspace(0, len(X) - size, N_SPLITS).astype(int)):
                train = np.arange(start, start + size)
                test = np.setdiff1d(np.arange(len(X)), train)[:10_000]
                rows = X.iloc[train], y.iloc[train]
                forest = RandomForestClassifier(random_state=split).fit(*rows)
                models = {
                    "tree": DecisionTreeClassifier(max_leaf_nodes=8, random_state=split).fit(*rows),
                    "Distiller": px.Distiller(forest, aim="accuracy", n_jobs=1, random_state=split).fit(*rows),
                    "forest": forest,
                }
                yield {"N": size, **{n: np.mean(m.predict(X.iloc[test]) == y.iloc[test]) for n, m in models.items()}}


class TimedDistiller(px.Distiller):
    """A Distiller that records its sample, and the time of the search on that sample."""

    def _search_rule_lists(self, sample, *arguments):
        start = time.process_time()
        rules = list(super()._search_rule_lists(sample, *arguments))
        self.seconds, self.sample = time.process_time() - start, sample
        return iter(rules)


def measure_speed(directory):
    for name in ("ring", "jm1", "anuran"):
        case = load_case(next(directory.glob(f"prelim/{name}.csv*")))
        runs = [
            TimedDistiller(case.model, n_samples=25_000 - len(case.train), n_jobs=1).fit(case.train) for _ in range(3)
        ]
        search, sample = min(run.seconds for run in runs), runs[0].sample
        X = np.column_stack(list(sample.columns.values()))
        tree, _ = measure_cpu_seconds(lambda: DecisionTreeClassifier(max_leaf_nodes=8).fit(X, sample.outputs), 3)
        small_seconds, large_seconds = (
            measure_cpu_seconds(lambda: px.Distiller(case.model, n_samples=n, n_jobs=1).fit(case.train))[0]
            for n in (20_000, 200_000)
        )
        yield {
            "set": name,
            "search s": search,
            "tree s": tree,
            "ratio": search / tree,
            "10 x queries": large_seconds / small_seconds,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=("speed", "small"))
    options = parser.parse_args()
    with threadpool_limits(1):
        if options.only != "small":
            print_table(times := pd.DataFrame(measure_speed(options.data)).set_index("set"))
            print(f"Search over tree, geometric mean: {compute_geometric_mean(times['ratio']):.2f}\n", flush=True)
        if options.only != "speed":
            means = pd.DataFrame(measure_small_data(options.data)).groupby("N").mean()
            print_table(
                means.assign(gap_closed=(means["Distiller"] - means["tree"]) / (means["forest"] - means["tree"]))
            )
