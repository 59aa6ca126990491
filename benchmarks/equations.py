"""Rules with equations against Cubist's, the log link against none, and generated tariffs.

    python benchmarks/equations.py DATA_DIRECTORY

It needs `pip install cubist`.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cubist import Cubist
from protocols import (
    DEVELOPMENT_DATASETS,
    BenchmarkCase,
    compute_geometric_mean,
    load_case,
    measure_cpu_seconds,
    print_table,
)
from sklearn.metrics import r2_score
from threadpoolctl import threadpool_limits

import psyke_ext as px

N_RULES = 8
SEEDS = range(3)
N_TARIFFS = 20
METHODS = {"Distiller": partial(px.Distiller, output="linear"), "GridREx": px.GridREx}


def count_terms(theory: px.Theory) -> int:
    """Count the coefficients in the theory's equations, without the intercepts. Each lookup entry counts."""
    outputs = [rule.output for rule in theory.rules]
    return sum(
        len(output.input_terms) + sum(len(table.entries) for table in output.input_lookups) for output in outputs
    )


def compare_with_cubist(case: BenchmarkCase) -> dict[str, float]:
    expected = case.model.predict(case.test)

    def fit_cubist() -> Cubist:
        return Cubist(n_rules=N_RULES, n_committees=1, random_state=0).fit(case.train, case.model.predict(case.train))

    peer_seconds, peer = measure_cpu_seconds(fit_cubist, repeats=3)
    coefficients = peer.coeffs_.drop(columns=["(Intercept)", "committee", "rule"])
    runs = []
    for seed in SEEDS:
        distiller = px.Distiller(case.model, output="linear", max_rules=N_RULES, n_jobs=1, random_state=seed)
        seconds, theory = measure_cpu_seconds(lambda: distiller.extract(case.train))
        runs.append(
            {"error": 1 - r2_score(expected, theory.predict(case.test)), "terms": count_terms(theory), "s": seconds}
        )
    peer_metrics = {
        "Cubist error": 1 - r2_score(expected, peer.predict(case.test)),
        "Cubist terms": int((coefficients.fillna(0) != 0).to_numpy().sum()),
        "Cubist s": peer_seconds,
    }
    return {**pd.DataFrame(runs).mean(), **peer_metrics}


def measure_relative_error(case: BenchmarkCase, link: str | None) -> float:
    expected = case.model.predict(case.test)
    errors = []
    for seed in SEEDS:
        theory = px.Distiller(case.model, output="linear", link=link, n_jobs=1, random_state=seed).extract(case.train)
        errors.append(np.mean(np.abs(theory.predict(case.test) / expected - 1)))
    return float(np.mean(errors))


class RandomTariff:
    """A random tariff of two numbers, three categorical features and one interaction."""

    def __init__(self, seed: int, link: str | None) -> None:
        rng = np.random.default_rng(seed)
        self.link = link
        self.n_regions = int(rng.choice([4, 8, 25]))
        self.regions = rng.uniform(-0.3, 0.3, self.n_regions)
        self.plans = rng.uniform(-0.2, 0.2, 3)
        self.age, self.bmi, self.smoker, self.interaction = rng.uniform(0.1, 0.6, 4)
        self.kind = seed % 4

    def generate_rows(self, n_rows: int, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        columns = {
            "age": rng.integers(18, 81, n_rows),
            "bmi": rng.normal(27, 4, n_rows).round(1),
            "height": rng.normal(170, 9, n_rows),
            "smoker": rng.random(n_rows) < 0.25,
            "plan": rng.choice(["a", "b", "c"], n_rows),
            "region": [f"r{code}" for code in rng.integers(self.n_regions, size=n_rows)],
        }
        return pd.DataFrame(columns)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        age = (X["age"] - 18) / 60
        smoker = X["smoker"].astype(float)
        interactions = [smoker * age, smoker * (X["plan"] == "a"), smoker * (X["age"] > 60), age * (X["plan"] == "b")]
        effect = self.age * age + self.bmi * (X["bmi"] - 27) / 20 + self.smoker * smoker
        effect += self.regions[X["region"].str[1:].astype(int)] + self.plans[X["plan"].map("abc".index)]
        effect += self.interaction * interactions[self.kind]
        return np.asarray(300 * np.exp(effect) if self.link else 300 * (1.5 + effect))


def measure_on_tariffs(method: str, link: str | None) -> dict[str, float]:
    sizes = []
    worst_errors = []
    for seed in range(N_TARIFFS):
        tariff = RandomTariff(seed, link)
        theory = METHODS[method](tariff.predict, link=link).extract(tariff.generate_rows(2000, seed))
        unseen = tariff.generate_rows(5000, N_TARIFFS + seed)
        sizes.append(len(theory.rules))
        worst_errors.append(np.abs(theory.predict(unseen) / tariff.predict(unseen) - 1).max())
    is_met = (np.array(sizes) <= 3) & (np.array(worst_errors) <= 0.005)
    return {"3 rules, 0.5%": is_met.mean(), "most rules": max(sizes), "worst error, %": 100 * max(worst_errors)}


def load_complete_case(path: Path) -> BenchmarkCase:
    """Load a case without free text and incomplete rows, as Cubist's protocol requires."""
    table = pd.read_csv(path).drop(columns="name", errors="ignore").dropna()
    return load_case(path, table)


def main(directory: Path) -> None:
    cases = [load_complete_case(path) for path in sorted(directory.glob("regression/*.csv*"))]
    px.Distiller(cases[0].model, output="linear").extract(cases[0].train)  # compiles the search
    table = pd.DataFrame({case.name: compare_with_cubist(case) for case in cases}).T
    print_table(table)
    ratios = {name: table[name] / table[f"Cubist {name}"] for name in ("error", "terms", "s")}
    parts = {
        "other": ~table.index.isin(DEVELOPMENT_DATASETS),
        "development": table.index.isin(DEVELOPMENT_DATASETS),
        "all": slice(None),
    }
    print_table(
        pd.DataFrame({part: pd.DataFrame(ratios)[rows].apply(compute_geometric_mean) for part, rows in parts.items()}).T
    )

    errors = pd.DataFrame(
        {link: {c.name: measure_relative_error(c, link) for c in cases} for link in ("identity", "log")}
    )
    print_table(errors.assign(ratio=errors["log"] / errors["identity"]))
    configurations = [(method, link) for method in METHODS for link in (None, "log")]
    print_table(
        pd.DataFrame({(method, link or "none"): measure_on_tariffs(method, link) for method, link in configurations}).T
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
