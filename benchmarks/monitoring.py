"""`Theory.monitor`: its false alarms on unchanged rows, and how often it finds some real changes.

Each set's model is fitted on the training rows. The test rows are the source: the rows for extraction, those held out
or for calibration, and the new batches are all drawn from them with replacement, so "unchanged" is exactly true.
A second run resumes from the saved results.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from protocols import RESULTS_DIRECTORY, list_data_files, load_case, print_table
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import psyke_ext as px

DATASET_NAMES = "electricity htru ring turbine adult telco_churn dry_beans abalone california wine_white"
TRAINING_SIZES = (200, 2000)
BATCH_SIZES = (100, 1000)
HELD_OUT_ROWS = 1000
SHIFT = 0.5  # of a feature's standard deviation
CHANGES = ["unchanged", "shifted", "selected", "retrained", "feature lost"]


def extract_theories(case, rng, n_rows):
    """Yield pairs of a name and a theory, extracted from a new sample of rows."""
    train = sample_rows(case.test, n_rows, rng)
    held_out = sample_rows(case.test, HELD_OUT_ROWS, rng)
    seed = int(rng.integers(2**31))
    distilled = px.Distiller(case.model, n_samples=2000, n_jobs=1, random_state=seed).extract(train)
    yield "Distiller, training", distilled
    yield "Distiller, held-out", distilled.tested_on(held_out, case.model)
    yield "CART of 32, training", px.CART(case.model, max_rules=32).extract(train)
    tolerance = 0.5 * case.model.predict(train).std() if case.is_regression else None
    options = {"calibration": held_out, "fidelity": 0.9, "tolerance": tolerance, "random_state": seed}
    certified = px.certify(case.model, train, theory=distilled, **options)
    if certified.certificate.confirmed:
        yield "certified", certified


def sample_rows(table, n_rows, rng, probabilities=None):
    return table.iloc[rng.choice(len(table), n_rows, p=probabilities)].reset_index(drop=True)


class DriftSimulator:
    """The test rows and the models' predictions, unchanged and after each change."""

    def __init__(self, case, y):
        rows = case.test.reset_index(drop=True)
        predictions = case.model.predict(rows)
        numbers = rows.select_dtypes("number")
        codes = pd.Series(predictions if case.is_regression else pd.factorize(predictions, sort=True)[0])
        feature = numbers.corrwith(codes).abs().idxmax()
        shifted = rows.assign(**{feature: rows[feature] + SHIFT * rows[feature].std()})
        probabilities = np.where(rows[feature] > rows[feature].median(), 2.0, 1.0)
        # "retrained" learns the same task from other rows. "feature lost" learns it with one feature permuted.
        retrained = clone(case.model).fit(rows, y.loc[case.test.index])
        corrupted = case.train.assign(**{feature: np.random.default_rng(0).permutation(case.train[feature])})
        degraded_model = clone(case.model).fit(corrupted, y.loc[case.train.index])
        self.states = {
            "unchanged": (rows, predictions, None),
            "shifted": (shifted, case.model.predict(shifted), None),
            "selected": (rows, predictions, probabilities / probabilities.sum()),
            "retrained": (rows, retrained.predict(rows), None),
            "feature lost": (rows, degraded_model.predict(rows), None),
        }

    def sample_batch(self, change, n_rows, rng):
        """Return new rows, and a predictor that looks up their stored predictions."""
        rows, predictions, probabilities = self.states[change]
        indices = rng.choice(len(rows), n_rows, p=probabilities)
        return rows.iloc[indices], lambda part: predictions[part.index]


def run_simulations(path, n_draws, n_unchanged):
    case = load_case(path)
    source = DriftSimulator(case, pd.read_csv(path).iloc[:, -1])
    rng = np.random.default_rng(0)
    for n_training in TRAINING_SIZES * n_draws:
        for kind, theory in extract_theories(case, rng, n_training):
            for n_new in BATCH_SIZES:
                for change in ["unchanged"] * (n_unchanged - 1) + CHANGES:
                    table = theory.monitor(*source.sample_batch(change, n_new, rng)).to_frame()
                    alarms = " ".join(table.index[table["changed"]].get_level_values("measure").unique())
                    configuration = {"set": case.name, "theory": kind, "training": n_training, "new": n_new}
                    yield configuration | {"change": change, "alarm": bool(alarms), "by": alarms}


def load_or_run_simulations(path, n_draws, n_unchanged):
    results_path = (
        RESULTS_DIRECTORY / f"monitoring-{path.parent.name}-{path.name.partition('.')[0]}-{n_draws}-{n_unchanged}.csv"
    )
    if not results_path.exists():
        RESULTS_DIRECTORY.mkdir(exist_ok=True)
        pd.DataFrame(run_simulations(path, n_draws, n_unchanged)).to_csv(results_path, index=False)
    return pd.read_csv(results_path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with prelim/, mixed/ and regression/")
    parser.add_argument("--sets", nargs="+", default=DATASET_NAMES.split())
    parser.add_argument("--draws", type=int, default=1, help="theories of each kind and size, for each set")
    parser.add_argument("--unchanged", type=int, default=8, help="unchanged batches of each size, for each theory")
    options = parser.parse_args()
    warnings.simplefilter("ignore", px.PsykeWarning)  # rows drawn with replacement repeat each other
    paths = [path for path in list_data_files(options.data) if path.name.partition(".")[0] in options.sets]
    with threadpool_limits(1):
        results = pd.concat([load_or_run_simulations(path, options.draws, options.unchanged) for path in paths])

    print("The share of runs with an alarm")
    print_table(results.pivot_table("alarm", ["theory", "new"], "change")[CHANGES])
    print_table(results.pivot_table("alarm", ["training", "new"], "change")[CHANGES])
    print_table(results.pivot_table("alarm", "set", "change")[CHANGES])
    unchanged = results[results["change"] == "unchanged"]
    print(f"False alarms: {unchanged['alarm'].sum()} in {len(unchanged):,} runs")
    print(unchanged[unchanged["alarm"]].value_counts("by").to_string())


if __name__ == "__main__":
    main()
