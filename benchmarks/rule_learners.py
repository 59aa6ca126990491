"""IREP and RIPPER against wittgenstein on 10,000 rows, and the generators against labeling with a forest."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import wittgenstein
from protocols import compute_geometric_mean, measure_cpu_seconds, print_table
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

import psyke_ext as px
from psyke_ext.generators.registry import GENERATORS

N_ROWS = 10_000


def time_learners(path):
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    if len(table) < 1.25 * N_ROWS:
        return
    X, y = table.iloc[:, :-1].astype(float), table.iloc[:, -1]
    for name in ("IREP", "RIPPER"):
        px.make_white_box(name).learn(X[:500], y[:500])
        seconds, theory = measure_cpu_seconds(
            lambda n=name: px.make_white_box(n).learn(X[:N_ROWS], y[:N_ROWS], max_rules=8)
        )
        peer = getattr(wittgenstein, name)(max_rules=8, random_state=0)
        peer_seconds, _ = measure_cpu_seconds(lambda p=peer: p.fit(X[:N_ROWS], y[:N_ROWS], pos_class=1))
        accuracy, peer_accuracy = (
            np.mean(np.asarray(m.predict(X[N_ROWS:][:5000])) == y[N_ROWS:][:5000]) for m in (theory, peer)
        )
        yield {
            "data": path.name,
            "learner": name,
            "speed-up": peer_seconds / seconds,
            "ours": accuracy,
            "wittgenstein": peer_accuracy,
        }


def time_generators():
    X, y = make_classification(100_400, 20, n_informative=8, random_state=0)
    forest, results = RandomForestClassifier(random_state=0).fit(X[:400], y[:400]), {}
    for name in GENERATORS:
        generator = px.make_generator(name, **({"unlabelled": X[400:]} if name == "ssl" else {}))
        fit_seconds, _ = measure_cpu_seconds(lambda g=generator: g.fit(X[:400], y[:400], predictor=forest))
        sample_seconds, rows = measure_cpu_seconds(lambda g=generator: g.sample(100_000), 3)
        label_seconds, _ = measure_cpu_seconds(lambda r=rows: forest.predict(r))
        results[name] = {
            "rows": len(rows),
            "fit / label": fit_seconds / label_seconds,
            "sample / label": sample_seconds / label_seconds,
        }
    return pd.DataFrame(results).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    warnings.filterwarnings("ignore", module="wittgenstein")
    with threadpool_limits(1):
        paths = sorted(parser.parse_args().data.glob("prelim/*.csv*"))
        results = pd.DataFrame([row for path in paths for row in time_learners(path)])
        print_table(results.set_index(["learner", "data"]).sort_index())
        print_table(
            results.groupby("learner").agg(
                {"speed-up": [compute_geometric_mean, "min"], "ours": "mean", "wittgenstein": "mean"}
            )
        )
        print_table(time_generators())
