"""Error rates of `px.certify` and `px.discover` on tables whose rows repeat, come in groups, or tie naturally.

The control declares the same rows independent, with `groups=False`.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from protocols import print_table
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits

import psyke_ext as px

FIDELITY = 0.95
N_FEATURES = 4
N_POPULATION_UNITS = 40_000
MAX_QUERIES = 10_000  # beyond the table's own rows


class GroupedRows(NamedTuple):
    X: np.ndarray
    groups: np.ndarray | None = None


def generate_independent_rows(n_units: int, rng: np.random.Generator) -> GroupedRows:
    return GroupedRows(rng.uniform(-1, 1, (n_units, N_FEATURES)))


def generate_repeated_rows(n_units: int, rng: np.random.Generator) -> GroupedRows:
    """Repeat each row ten times, as a join does, or resample with replacement, as oversampling does."""
    is_join = rng.random() < 0.5
    rows = np.arange(n_units).repeat(10) if is_join else rng.integers(n_units, size=10 * n_units)
    return GroupedRows(generate_independent_rows(n_units, rng).X[rows])


def generate_grouped_rows(n_units: int, rng: np.random.Generator) -> GroupedRows:
    """Scatter 1 to 20 rows closely around each group's center. The size grows with the first feature."""
    centers = generate_independent_rows(n_units, rng).X
    groups = np.arange(n_units).repeat(1 + rng.binomial(19, (centers[:, 0] + 1) / 2))
    return GroupedRows(centers[groups] + rng.normal(0, 0.01, (len(groups), N_FEATURES)), groups)


def generate_tied_rows(n_units: int, rng: np.random.Generator) -> GroupedRows:
    """Draw independent rows with four levels in each column, so that most rows equal another."""
    return GroupedRows(rng.choice([-0.75, -0.25, 0.25, 0.75], (n_units, N_FEATURES), p=[0.4, 0.3, 0.2, 0.1]))


# The generator of each table, and that of the new rows on which the true fidelity is measured.
GENERATORS = {
    "repeated": (generate_repeated_rows, generate_independent_rows),
    "grouped": (generate_grouped_rows, generate_grouped_rows),
    "natural ties": (generate_tied_rows, generate_tied_rows),
}


def make_curved_classifier(rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    slopes, amplitudes = rng.normal(size=(2, N_FEATURES)) * [1, 0.7, 0.4, 0.2]
    return lambda X: X @ slopes + np.sin(3 * X) @ amplitudes / 4 > 0


def run_certification(kind: str, seed: int, is_control: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    model = make_curved_classifier(rng)
    generate_table, generate_population = GENERATORS[kind]
    X, groups = generate_table(rng.choice([60, 300, 600, 1200]), rng)
    oracle = px.Oracle(model, max_queries=len(X) + MAX_QUERIES)
    options = {"calibration": 0.5, "fidelity": FIDELITY, "n_jobs": 1, "random_state": seed}
    theory = px.certify(oracle, X, groups=False if is_control else groups, **options)

    population = generate_population(N_POPULATION_UNITS, rng).X
    predictions = theory.predict(population)
    is_covered = pd.notna(predictions)
    is_false = is_covered.any() and np.mean(predictions[is_covered] == model(population[is_covered])) < FIDELITY
    return {"certified": is_covered.any(), "false": is_false, "coverage": is_covered.mean()}


def run_discovery_on_noise(kind: str, seed: int, is_control: bool) -> dict[str, float]:
    """Discover on 100 units whose outcomes are random, each with three rows or, for a frozen model, one."""
    rng = np.random.default_rng(seed)
    units = np.arange(100).repeat(1 if kind == "frozen model" else 3)
    X = generate_independent_rows(100, rng).X[units]
    y = (rng.random(100) < 0.3)[units]
    model = ExtraTreesClassifier(5, random_state=seed)
    if kind == "grouped":
        X += rng.normal(0, 0.01, X.shape)
    if kind == "frozen model":
        model = FrozenEstimator(model.fit(X, y))
    groups = units if kind == "grouped" else None
    discovery = px.discover(model, X, y, groups=False if is_control else groups, n_samples=1000, random_state=seed)
    lift = np.nan if discovery.best is None else discovery.trajectory["lift"][discovery.best]
    return {"significant": discovery.is_significant, "lift": lift}


def summarize_runs(run: Callable[..., dict[str, float]], kind: str, n_runs: int, is_control: bool) -> dict:
    means = pd.DataFrame([run(kind, seed, is_control) for seed in range(n_runs)]).mean()
    return {"rows": kind, "control": is_control, "runs": n_runs, **means}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--control-runs", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore", px.PsykeWarning)  # empty certificates and insignificant boxes are expected
    experiments = {run_certification: list(GENERATORS), run_discovery_on_noise: ["repeated", "grouped", "frozen model"]}
    with threadpool_limits(1):
        for run, kinds in experiments.items():
            summaries = [summarize_runs(run, kind, options.runs, is_control=False) for kind in kinds]
            summaries += [summarize_runs(run, kind, options.control_runs, True) for kind in ("repeated", "grouped")]
            print_table(pd.DataFrame(summaries).set_index("rows"))


if __name__ == "__main__":
    main()
