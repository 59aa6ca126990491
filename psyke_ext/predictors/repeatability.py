"""Detect a nondeterministic predictor, which no rules can reproduce."""

import numpy as np
import pandas as pd

from psyke_ext.errors import warn_caller
from psyke_ext.rules.encoding import Table, take_rows

_MAX_CELLS = 50_000  # of a table that is searched for equal rows; it keeps the search to milliseconds
_SAMPLE_ROW_COUNT = 32  # detects, 19 times in 20, a predictor that flips one prediction in twenty

# Floating-point sums vary with the batch size. A difference counts only if it exceeds both a fraction of the
# predictions' standard deviation and a fraction of their magnitude, which is about 100 units of single precision.
_STD_TOLERANCE = 1e-2
_MAGNITUDE_TOLERANCE = 1e-5


class RepeatabilityCheck:
    """A sample of the first table that a predictor labeled, stored with its predictions to be queried again.

    The constructor compares the predictions for duplicate rows within that table. It warns at most once.

    Parameters
    ----------
    table : DataFrame or array of shape (n_rows, n_features)
    predictions : ndarray of shape (n_rows,)
    batch_size : int
        The maximum number of rows in one call.

    Attributes
    ----------
    rows : DataFrame or array
        Evenly spaced and in reverse order, which exposes a predictor that depends on the row position.
    has_warned : bool
    """

    def __init__(self, table: Table, predictions: np.ndarray, batch_size: int) -> None:
        sample_size = min(len(table), _SAMPLE_ROW_COUNT, batch_size)
        self._row_indices = np.linspace(len(table) - 1, 0, sample_size).astype(np.intp)
        self.rows = take_rows(table, self._row_indices)
        self._predictions = predictions[self._row_indices]
        self._tolerance = estimate_rounding_noise(predictions)
        self.has_warned = False
        originals, repeats = _find_duplicate_rows(table)
        self._warn_if_different(originals, predictions[originals], predictions[repeats])

    def compare_predictions(self, new_predictions: np.ndarray) -> None:
        """Warn if `new_predictions` for `rows` differ from the stored ones."""
        self._warn_if_different(self._row_indices, self._predictions, new_predictions)

    def _warn_if_different(self, row_indices: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        if first.dtype.kind == second.dtype.kind == "f":
            differs = np.abs(first.astype(np.float64) - second) > self._tolerance
        else:
            differs = first.astype(object) != second.astype(object)
        if self.has_warned or not differs.any():
            return
        self.has_warned = True
        example_index = differs.argmax()
        warn_caller(
            f"the predictor is not deterministic: row {row_indices[example_index] + 1} got "
            f"{first.item(example_index)!r} and {second.item(example_index)!r}. Rules cannot reproduce predictions "
            "that are random, or that depend on the other rows or on their order"
        )


def estimate_rounding_noise(predictions: np.ndarray) -> float:
    """Return the largest difference between two predictions for one row that is attributed to rounding."""
    if predictions.dtype.kind != "f":
        return 0.0
    magnitude = float(np.abs(predictions).max())
    # Divided by their magnitude, the predictions can be squared without overflow.
    std = magnitude * float(np.std(predictions.astype(np.float64) / magnitude)) if magnitude else 0.0
    return max(_STD_TOLERANCE * std, _MAGNITUDE_TOLERANCE * magnitude)


def _find_duplicate_rows(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of duplicate rows near the top of `table`: the first occurrences, and their repeats."""
    head = pd.DataFrame(take_rows(table, slice(_MAX_CELLS // table.shape[1])))
    row_indices = np.arange(len(head))
    try:
        hashes = pd.util.hash_pandas_object(head, index=False).to_numpy()
    except TypeError, ValueError, NotImplementedError:  # cells such as lists have no hash
        hashes = row_indices
    _, first_indices, groups = np.unique(hashes, return_index=True, return_inverse=True)
    originals = first_indices[groups]
    is_repeat = originals != row_indices
    return originals[is_repeat], row_indices[is_repeat]
