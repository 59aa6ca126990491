"""Synthetic tables, and predictors for them."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

GRADES = ("poor", "low", "mid", "high", "top")


def make_uniform_table(columns=("a", "b", "c"), n_rows=400, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((n_rows, len(columns))), columns=list(columns))


def predict_corner(X):
    values = np.asarray(X, dtype=float)
    return np.where((values[:, 0] > 0.5) & (values[:, 1] > 0.35), "in", "beside")


def predict_slope(X):
    values = np.asarray(X, dtype=float)
    return 3 * values[:, 0] + 2 * (values[:, 1] > 0.5)


def make_graded_table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    grades = pd.Categorical(rng.choice(GRADES, n_rows), GRADES, ordered=True)
    return pd.DataFrame({"grade": grades, "a": rng.random(n_rows)})


def make_mixed_table(n_rows=500, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "text": pd.Series(rng.choice(["red", "green", "blue", "missing"], n_rows), dtype=object),
            "level": pd.Categorical(rng.choice(["low", "high"], n_rows), ["low", "high", "unused"], ordered=True),
            "flag": rng.random(n_rows) < 0.5,
            "count": pd.array(np.where(rng.random(n_rows) < 0.2, None, rng.integers(0, 10, n_rows)), dtype="Int64"),
            "maybe": pd.array(rng.choice([True, False, None], n_rows), dtype="boolean"),
            "word": pd.array(rng.choice(["x", "y", None], n_rows), dtype="string"),
            "small": rng.integers(0, 200, n_rows).astype("uint8"),
            "single": rng.random(n_rows).astype("float32"),
        }
    )


class StubClassifier(ClassifierMixin, BaseEstimator):
    """A fitted classifier, whose probability of the second of its two classes is `chance(X)`."""

    def __init__(self, chance, classes=("good", "bad")):
        self.chance = chance
        self.classes = classes

    @property
    def classes_(self):
        return np.array(self.classes)

    def __sklearn_is_fitted__(self):
        return True

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        second = np.asarray(self.chance(X), dtype=float)
        return np.column_stack([1 - second, second])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
