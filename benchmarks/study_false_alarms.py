"""The false positive rate and the power of a study's significance test.

Each simulated study has new data, and uses the study's splits and test. A rule is a threshold on one feature, learned
from the training rows. The baseline and three candidates each get a separate feature. Under the null hypothesis these
are equally informative; with `--advantage`, the first candidate's is better.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats

from psyke_ext.model_selection.study_results import SIGNIFICANCE_LEVEL, estimate_mean
from psyke_ext.model_selection.study_setup import StudyProtocol, select_split_rows

N_CANDIDATES = 3
CASES = [
    (1, 200, 100, 25),
    (1, 500, 400, 10),
    (1, 1000, 100, 5),
    (1, 10_000, 100, 10),
    (3, 500, 100, 5),
    (6, 500, 100, 3),
]


def find_best_threshold(values, y):
    order = np.argsort(values)
    return values[order][np.cumsum(1 - 2 * y[order]).argmax()]


def estimate_accuracy(values, y, train, test):
    """Return the accuracy, and its standard error from ten batches of the test rows."""
    predictions = values[test] > find_best_threshold(values[train], y[train])
    is_correct = predictions == y[test]
    return is_correct.mean(), is_correct.reshape(10, -1).mean(axis=1).std(ddof=1) / np.sqrt(10)


def simulate_differences(rng, n_sets, n_rows, size, n_splits, advantage):
    """Return each candidate's differences from the baseline."""
    differences = [[] for _ in range(N_CANDIDATES)]
    for data in range(n_sets):
        y = rng.integers(2, size=n_rows)
        X = rng.normal(size=(n_rows, 1 + N_CANDIDATES)) + np.outer(y, [1, 1 + advantage, 1, 1])
        for split in range(n_splits):
            train, test = select_split_rows(n_rows, size, split, StudyProtocol(n_splits, None, 1, None, 0))
            (baseline, baseline_se), *candidates = [estimate_accuracy(values, y, train, test) for values in X.T]
            configuration = {"data": data, "n_rows": size, "n_test_rows": len(test)}
            for runs, (score, se) in zip(differences, candidates, strict=True):
                runs.append({**configuration, "value": score - baseline, "se": se + baseline_se})
    return [pd.DataFrame(runs) for runs in differences]


def run_significance_tests(differences):
    """Return whether each test rejects. Holm's method does if the smallest p-value passes Bonferroni's level."""
    p_values = {
        "naive": [stats.ttest_1samp(runs["value"], 0).pvalue for runs in differences],
        "study": [estimate_mean(runs).compute_p_value() for runs in differences],
    }
    return {name: min(values) < SIGNIFICANCE_LEVEL / N_CANDIDATES for name, values in p_values.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--advantage", type=float, default=0, help="0.4 is about 7 points of accuracy")
    options = parser.parse_args()
    print("data sets, rows, training rows, splits: share of studies with a significant lead")
    for case in CASES:
        rng = np.random.default_rng(0)
        rejections = pd.DataFrame(
            [
                run_significance_tests(simulate_differences(rng, *case, options.advantage))
                for _ in range(options.repeats)
            ]
        )
        print(case, rejections.mean().round(3).to_dict(), flush=True)
