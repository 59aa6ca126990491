"""Local rules against Anchors: precision and coverage on unseen rows, and the time for one row.

    python benchmarks/local_rules.py DATA_DIRECTORY [--anchors-seconds 90] [--only prelim/gt ...]

It needs `anchor-exp`. Anchors stops on a set when it has spent `--anchors-seconds` on it, and is compared on the
rows that it has finished. Its results are cached, so a later run with more seconds resumes from them.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from anchors import run_anchors
from protocols import (
    DEVELOPMENT_DATASETS,
    BenchmarkCase,
    compute_geometric_mean,
    list_data_files,
    load_case,
    measure_cpu_seconds,
    print_table,
)

import psyke_ext as px

N_ROWS = 50
PRECISION = 0.95
DEVELOPMENT_SETS = [*DEVELOPMENT_DATASETS, "prelim/cc"]
_SMOOTHING = 0.001  # added to both coverages of a ratio, since either may be zero


def run_explainer(case: BenchmarkCase) -> tuple[pd.DataFrame, float]:
    """Return a record for each of the first test rows, and the seconds of the setup that they share."""

    def build_warm_explainer() -> px.Explainer:
        explainer = px.Explainer(case.model, case.train)
        explainer.rule(case.train[:1])
        return explainer

    shared_seconds, explainer = measure_cpu_seconds(build_warm_explainer)
    predictions = case.model.predict(case.test)
    records = []
    for index in range(N_ROWS):
        row = case.test.iloc[[index]]
        seconds, theory = measure_cpu_seconds(lambda: explainer.rule(row, precision=PRECISION))
        covered = theory.apply(case.test) == 0
        assert covered[index]
        covered[index] = False
        records.append(
            {
                "seconds": seconds,
                "covered": covered.sum(),
                "agreeing": (predictions[covered] == predictions[index]).sum(),
                "features": len(theory.features),
                "confirmed": theory.certificate.confirmed,
                "on_real": theory.certificate.local.confirmed_on == "real",
            }
        )
    return pd.DataFrame(records), shared_seconds


def compute_pooled_precision(results: pd.DataFrame) -> float:
    n_covered = results["covered"].sum()
    return results["agreeing"].sum() / n_covered if n_covered else np.nan


def compute_metrics(case: BenchmarkCase, anchors_seconds: float) -> dict[str, float]:
    ours, shared_seconds = run_explainer(case)
    anchors = run_anchors(case, N_ROWS, PRECISION, anchors_seconds)
    completed = anchors.dropna()
    n_others = len(case.test) - 1
    coverages = ours["covered"] / n_others
    confirmed_coverages = coverages.where(ours["confirmed"], 0)  # a rule that is not confirmed covers nothing
    anchors_coverage = completed["covered"].mean() / n_others
    return {
        "confirmed": ours["confirmed"].mean(),
        "on real": ours["on_real"].mean(),
        "precision": compute_pooled_precision(ours[ours["confirmed"]]),
        "unconfirmed": compute_pooled_precision(ours[~ours["confirmed"]]),
        "coverage": confirmed_coverages.mean(),
        "features": ours["features"].mean(),
        "ms": 1000 * ours["seconds"].mean(),
        "shared s": shared_seconds,
        "A rows": len(completed),
        "A stopped": len(anchors) - len(completed),
        "A precision": compute_pooled_precision(completed),
        "A coverage": anchors_coverage,
        "A features": completed["features"].mean(),
        "A ms": 1000 * anchors["seconds"].mean(),
        "coverage ratio": (confirmed_coverages[completed.index].mean() + _SMOOTHING) / (anchors_coverage + _SMOOTHING),
        "with unconfirmed": (coverages[completed.index].mean() + _SMOOTHING) / (anchors_coverage + _SMOOTHING),
        "time ratio": ours["seconds"][anchors.index].mean() / anchors["seconds"].mean(),
    }


def print_summary(title: str, table: pd.DataFrame) -> None:
    print(f"{title}. Columns that start with A are Anchors'; ratios are on the rows that it was run on.")
    print_table(table)
    print(f"Confirmed: {table['confirmed'].mean():.1%}. Their least pooled precision: {table['precision'].min():.3f}")
    for name in ("coverage ratio", "with unconfirmed", "time ratio"):
        print(f"Geometric mean, {name}: {compute_geometric_mean(table[name].dropna()):.3f}")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--anchors-seconds", type=float, default=90)
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    records = {}
    for path in list_data_files(options.directory):
        name = f"{path.parent.name}/{path.name.partition('.')[0]}"
        if path.parent.name in ("mixed", "prelim") and name in (options.only or [name]):
            records[name] = compute_metrics(load_case(path), options.anchors_seconds)
    table = pd.DataFrame(records).T
    is_development = table.index.isin(DEVELOPMENT_SETS)
    for title, part in (("Other sets", table[~is_development]), ("Development sets", table[is_development])):
        if len(part):
            print_summary(title, part)


if __name__ == "__main__":
    main()
