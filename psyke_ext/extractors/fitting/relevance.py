"""Feature relevance: by univariate F-score, as in the papers, or by importance in a small tree."""

import numpy as np

from psyke_ext.data.binning import count_classes_by_group
from psyke_ext.data.sample import Sample
from psyke_ext.extractors.fitting.tree import DecisionTree
from psyke_ext.rules.features import Feature

_IMPORTANCE_ROWS = 5000
_IMPORTANCE_LEAVES = 16
_MIN_IMPORTANCE = 0.01
_MIN_UNEXPLAINED_VARIANCE = 1e-12  # keeps the score of a perfect feature finite

type _ExplainedVariance = tuple[float, int]  # the explained fraction of the variance, and its degrees of freedom


def compute_relevances(sample: Sample) -> dict[str, float]:
    """Compute each feature's univariate F-score, divided by the largest. The most relevant comes first."""
    explain_variance = _fit_numeric_target if sample.schema.classes is None else _fit_class_target
    scores = {}
    for feature in sample.features:
        explained, degrees_of_freedom = explain_variance(feature, sample.columns[feature.name], sample.outputs)
        unexplained = max(1 - explained, _MIN_UNEXPLAINED_VARIANCE)
        scores[feature.name] = (
            explained / unexplained * (len(sample) - degrees_of_freedom - 1) / max(degrees_of_freedom, 1)
        )
    largest = max(scores.values(), default=0) or 1
    return {name: float(scores[name] / largest) for name in _sort_by_descending_score(scores)}


def select_important_features(sample: Sample, limit: int, rng: np.random.Generator) -> list[str]:
    """Select the most important features of a small tree, which detects nonlinear effects and skips duplicates."""
    importances = DecisionTree(sample.subsample_rows(_IMPORTANCE_ROWS, rng), _IMPORTANCE_LEAVES).compute_importances()
    if len(sample) > _IMPORTANCE_ROWS and not any(importances.values()):  # a rare class was not drawn
        importances = DecisionTree(sample, _IMPORTANCE_LEAVES).compute_importances()
    names = [name for name in _sort_by_descending_score(importances) if importances[name] >= _MIN_IMPORTANCE]
    return names[:limit]


def _sort_by_descending_score(scores: dict[str, float]) -> list[str]:
    return sorted(scores, key=lambda name: -scores[name])


def _fit_numeric_target(feature: Feature, values: np.ndarray, outputs: np.ndarray) -> _ExplainedVariance:
    """Fit a line for a numeric feature, and an analysis of variance for a categorical one."""
    if feature.is_number:
        correlation = float(_standardize_values(_impute_mean(values)) @ _standardize_values(outputs))
        return correlation**2, 1
    categories, groups = np.unique(values, return_inverse=True)
    return _compute_between_group_variance(outputs, groups), len(categories) - 1


def _fit_class_target(feature: Feature, values: np.ndarray, labels: np.ndarray) -> _ExplainedVariance:
    """Analyze the variance of a numeric feature between classes, or of the classes between categories."""
    if feature.is_number:
        n_classes = int(np.count_nonzero(np.bincount(labels)))
        return _compute_between_group_variance(_impute_mean(values), labels), n_classes - 1
    categories, groups = np.unique(values, return_inverse=True)
    counts = count_classes_by_group(groups, len(categories), labels, labels.max() + 1)
    return _compute_between_group_gini(counts), len(categories) - 1


def _impute_mean(values: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    mean = 0 if is_missing.all() else values[~is_missing].mean()
    return np.where(is_missing, mean, values)


def _standardize_values(values: np.ndarray) -> np.ndarray:
    """Scale to a mean of 0 and a sum of squares of 1."""
    shifted = values - values[0]  # makes a constant column exactly zero
    centered = shifted - shifted.sum() / len(values)
    return centered / (np.sqrt(centered @ centered) or 1)


def _compute_between_group_variance(values: np.ndarray, groups: np.ndarray) -> float:
    """Compute the fraction of the variance that lies between the groups."""
    sums = np.bincount(groups, _standardize_values(values))
    sizes = np.maximum(np.bincount(groups), 1)
    return float((sums**2 / sizes).sum())


def _compute_between_group_gini(counts: np.ndarray) -> float:
    """Compute the between-group fraction of Gini impurity. `counts` is of shape (n_groups, n_classes)."""
    n_rows = counts.sum()
    # The rows that one gets right by guessing classes in proportion: overall, and within each group.
    n_correct_overall = (counts.sum(axis=0) ** 2).sum() / n_rows
    n_correct_by_group = ((counts**2).sum(axis=1) / counts.sum(axis=1)).sum()
    if n_correct_overall >= n_rows:  # there is only one class
        return 0.0
    return max(float((n_correct_by_group - n_correct_overall) / (n_rows - n_correct_overall)), 0.0)
