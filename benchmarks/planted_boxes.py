"""How often two planted boxes are found, each with its own features alone.

python benchmarks/planted_boxes.py [N_RUNS [FIRST_SEED]]
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import psyke_ext as px

N_ROWS = 400
N_FEATURES = 10
N_RUNS = 100
FIRST_SEED = 1000  # the methods were developed on lower seeds
LABEL_NOISE_RATES = (0.0, 0.05)

type Finder = Callable[[RandomForestClassifier, pd.DataFrame, pd.Series, int], px.Theory]


def generate_planted_boxes(seed: int, noise_rate: float = 0.0) -> tuple[pd.DataFrame, pd.Series, list[set[str]]]:
    """Return uniform rows, whether each lies in one of two boxes, and the two features of each box.

    A box takes the lowest or the highest 30% to 45% of each of its features. `noise_rate` of the labels are flipped.
    """
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((N_ROWS, N_FEATURES)), columns=[f"x{index}" for index in range(N_FEATURES)])
    pairs = rng.permutation(X.columns)[:4].reshape(2, 2).tolist()
    is_inside = np.zeros(N_ROWS, dtype=bool)
    for pair in pairs:
        distances_from_end = np.abs(X[pair].to_numpy() - rng.integers(2, size=2))
        is_inside |= (distances_from_end < rng.uniform(0.3, 0.45, size=2)).all(axis=1)
    is_flipped = rng.permutation(N_ROWS) < noise_rate * N_ROWS
    return X, pd.Series(is_inside ^ is_flipped, name="fails"), [set(pair) for pair in pairs]


def find_with_prelim(
    white_box: str, forest: RandomForestClassifier, X: pd.DataFrame, y: pd.Series, seed: int
) -> px.Theory:
    return px.PRELIM(forest, white_box=white_box, max_rules=4, random_state=seed).extract(X, y)


def find_with_discover(forest: RandomForestClassifier, X: pd.DataFrame, y: pd.Series, seed: int) -> px.Theory:
    return px.discover(forest, X, y, random_state=seed).cover()


FINDERS: dict[str, Finder] = {
    "discover": find_with_discover,
    "PRELIM with prim": partial(find_with_prelim, "prim"),
    "PRELIM with bi": partial(find_with_prelim, "bi"),
}


def is_exact_recovery(theory: px.Theory, feature_sets: list[set[str]]) -> bool:
    """Return whether the theory has one box on each set of features, and no other box."""
    recovered_sets = [sorted(rule.features) for rule in theory.rules if rule.conditions]
    return sorted(recovered_sets) == sorted(map(sorted, feature_sets))


def main(n_runs: int = N_RUNS, first_seed: int = FIRST_SEED) -> None:
    runs = []
    for noise_rate in LABEL_NOISE_RATES:
        for seed in range(first_seed, first_seed + n_runs):
            X, y, feature_sets = generate_planted_boxes(seed, noise_rate)
            forest = RandomForestClassifier(random_state=seed).fit(X, y)
            for name, finder in FINDERS.items():
                is_found = is_exact_recovery(finder(forest, X, y, seed), feature_sets)
                runs.append({"method": name, "flipped": noise_rate, "found": is_found})
    print(f"The share of {n_runs} runs that give both boxes and no other, each with its own features alone:")
    print(pd.DataFrame(runs).pivot_table("found", index="method", columns="flipped"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
