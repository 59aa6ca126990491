"""Two Dask workers against one on a slow oracle, and the memory of `psyke-ext predict` on ten times the rows."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from protocols import print_table
from sklearn.datasets import make_classification
from sklearn.svm import SVC

import psyke_ext as px

COMMAND = [sys.executable, "-c", "from psyke_ext.cli.main import main; raise SystemExit(main())"]
N_ROWS = 300_000


class SimulatedRemoteModel:
    """A model with the latency of a remote service: 0.1 ms per row."""

    def predict(self, X):
        time.sleep(len(X) / 10_000)
        return X[:, 0] > 0


def time_labeling(model, X, n_workers):
    """Return the wall-clock seconds, including the transfer of the model. One worker runs in this process."""
    options = {"n_workers": n_workers, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster), joblib.parallel_config("dask"):
        px.Oracle(SimulatedRemoteModel()).predict(X[:100])  # the workers import the library
        start = time.perf_counter()
        px.Oracle(model, batch_size=len(X) // 10).predict(X)
        return time.perf_counter() - start


def measure_peak_megabytes(*arguments):
    """Run the command through a small launcher, since a process inherits its parent's peak memory."""
    launcher = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    launcher += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    return float(subprocess.check_output([sys.executable, "-c", launcher, *COMMAND, *map(os.fspath, arguments)]))


def measure_memory(directory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((N_ROWS, 8)).round(5)).add_prefix("x").assign(town=rng.choice(list("abcd"), N_ROWS))
    theory_path = directory / "t.json"
    px.CART(lambda X: (X["x0"] + X["x1"] > 1) ^ (X["town"] == "a")).extract(table[:5000]).save(theory_path)
    for suffix, write in (("csv", pd.DataFrame.to_csv), ("parquet", pd.DataFrame.to_parquet)):
        peaks = []
        for times in (1, 10):
            write(pd.concat([table] * times), path := directory / f"rows.{suffix}", index=False)
            peaks.append(measure_peak_megabytes("predict", theory_path, path, "-o", directory / "out.csv"))
        yield {"file": suffix, f"{N_ROWS:,} rows MB": peaks[0], "ten times MB": peaks[1], "ratio": peaks[1] / peaks[0]}


if __name__ == "__main__":
    X, y = make_classification(100_000, 20, flip_y=0.2, random_state=0)
    models = {"SVM": SVC().fit(X[:8000], y[:8000]), "waiting": SimulatedRemoteModel()}
    times = pd.DataFrame({n: {name: time_labeling(model, X, n) for name, model in models.items()} for n in (1, 2)})
    print_table(times.assign(speed_up=times[1] / times[2]))
    with TemporaryDirectory() as directory:
        print_table(pd.DataFrame(measure_memory(Path(directory))).set_index("file"))
