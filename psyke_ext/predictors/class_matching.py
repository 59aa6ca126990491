"""Statistical tests that match a model's class numbers to labels.

Classes and labels are both given by index. A *matching* is a list with the label index of each class. The functions
return one only if it beats each alternative significantly, so a model that is unrelated to the labels gets None.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError
from psyke_ext.predictors.request import format_label_list
from psyke_ext.rules.values import Value, normalize_label, sort_values

SIGNIFICANCE_LEVEL = 0.005  # of each one-sided test
MAX_MATCHED_CLASSES = 50  # the tests are quadratic in the class count


def match_by_ranking(scores: np.ndarray, label_indices: np.ndarray) -> list[int] | None:
    """Match each column of `scores`, of shape (n_rows, n_classes), to the label whose rows it ranks highest.

    Ranks do not depend on a threshold, so this finds a rare class that the model never predicts, or over-predicts.
    """
    class_count = scores.shape[1]
    if len(np.unique(label_indices)) < class_count:
        return None
    mean_ranks = pd.DataFrame(scores).rank().groupby(label_indices).mean().to_numpy().T
    matching = _solve_assignment(mean_ranks)
    for first, second in combinations(range(class_count), 2):
        rows = np.isin(label_indices, (matching[first], matching[second]))
        contrasts = scores[rows, first] - scores[rows, second]
        if not _is_ranked_higher(contrasts, label_indices[rows] == matching[first]):
            return None
    return matching


def match_by_agreement(class_indices: np.ndarray, label_indices: np.ndarray, class_count: int) -> list[int] | None:
    """Match each predicted class to the label that it coincides with. This also works if one label never occurs."""
    confusion = np.zeros((class_count, class_count), dtype=np.intp)
    np.add.at(confusion, (class_indices, label_indices), 1)
    matching = _solve_assignment(confusion)
    matched = confusion[:, matching]
    for first, second in combinations(range(class_count), 2):
        win_count = matched[first, first] + matched[second, second]
        if not _is_significant_majority(win_count, matched[first, second] + matched[second, first]):
            return None
    return matching


def select_closest_column(errors: np.ndarray) -> int | None:
    """Return the column of `errors`, of shape (n_rows, n_classes), that is lower than each other in most rows."""
    best = int(errors.mean(axis=0).argmin())
    differences = np.delete(errors, best, axis=1) - errors[:, [best]]
    counts = zip((differences > 0).sum(axis=0), (differences < 0).sum(axis=0), strict=True)
    return best if all(_is_significant_majority(*pair) for pair in counts) else None


def is_miscoded(predictions: np.ndarray, y: np.ndarray) -> bool:
    """Return whether some one-to-one renaming of `predictions` agrees with `y` significantly more often."""
    class_indices, classes = pd.factorize(predictions)
    label_indices, labels = pd.factorize(y)
    confusion = np.zeros((len(classes), max(len(classes), len(labels))), dtype=np.intp)
    np.add.at(confusion, (class_indices, label_indices), 1)
    agrees_renamed = np.array(_solve_assignment(confusion))[class_indices] == label_indices
    agrees = predictions == y
    return _is_significant_majority((agrees_renamed & ~agrees).sum(), (agrees & ~agrees_renamed).sum())


def check_class_numbers(classes: Sequence[Value], predictions: np.ndarray, y: Any) -> None:
    """Raise DataError if `y` numbers the `classes` differently, such as 1, 2 for 0, 1.

    The two then share a number that means different things. A class that is merely new in `y` is accepted.
    """
    values = np.asarray(y)
    if values.shape != predictions.shape or not are_class_numbers(classes):
        return
    is_compared = ~(pd.isna(values) | pd.isna(predictions))
    labels = {normalize_label(label) for label in pd.unique(values[is_compared])}
    if len(labels) > len(classes) or labels <= set(classes) or labels.isdisjoint(classes):
        return
    if are_class_numbers(list(labels)) and is_miscoded(predictions[is_compared], values[is_compared]):
        raise DataError(
            f"y holds {format_label_list(sort_values(labels))}, but the predicted classes are "
            f"{format_label_list(classes)} and agree with y better when renumbered; "
            "pass y as the model was trained on it, or a predictor that returns y's labels"
        )


def are_class_numbers(values: Sequence[Any]) -> bool:
    """Return whether there are some `values`, and all are integral numbers or booleans."""
    return len(values) > 0 and all(isinstance(value, int | float) and value % 1 == 0 for value in values)


def _solve_assignment(gains: np.ndarray) -> list[int]:
    from scipy.optimize import linear_sum_assignment  # scoring imports this module, and rarely needs scipy

    return linear_sum_assignment(gains, maximize=True)[1].tolist()


def _is_significant_majority(win_count: int, loss_count: int) -> bool:
    """Apply a one-sided sign test."""
    from scipy.special import bdtr

    return bool(win_count > 0 and bdtr(loss_count, win_count + loss_count, 0.5) <= SIGNIFICANCE_LEVEL)


def _is_ranked_higher(values: np.ndarray, is_member: np.ndarray) -> bool:
    """Test whether the rows in `is_member` have higher `values` than the others.

    Fisher's exact test is valid for any class size and with ties. It is applied at the threshold that would separate
    the rows perfectly, which suits a strong model, and at the median, which suits a weak model of a rare class.
    """
    from scipy.stats import hypergeom

    ranks = pd.Series(values).rank().to_numpy()
    if ranks[is_member].mean() <= ranks[~is_member].mean():
        return False
    member_count = int(is_member.sum())
    thresholds = (np.sort(values)[-member_count], np.median(values))
    splits = [split for threshold in thresholds for split in (values >= threshold, values > threshold)]
    p_values = [hypergeom.sf(is_member[split].sum() - 1, len(values), member_count, split.sum()) for split in splits]
    return bool(min(p_values) <= SIGNIFICANCE_LEVEL)
