"""The peak memory of a whole process that runs `px.extract` on 10,000 rows of 20 or 200 features."""

import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import psyke_ext as px


def measure_peak_megabytes(n_features):
    X = np.random.default_rng(0).normal(size=(10_000, n_features))
    px.extract(lambda rows: rows[:, 0] * rows[:, 1] + rows[:, 2] > 0, X)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in kilobytes


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        processes.submit(measure_peak_megabytes, 20).result()  # compiles the search, which takes memory of its own
        narrow, wide = processes.map(measure_peak_megabytes, (20, 200))
    print(f"20 features: {narrow:.0f} MB. 200 features: {wide:.0f} MB, {wide / narrow:.2f} times as much.")
