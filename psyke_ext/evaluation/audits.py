"""Scores of a theory by rule, by group and by error region.

The theory is compared with a *reference*: the predictor's predictions or, without a predictor, the true outputs. A *row
score* is a row's contribution to the score. For classes it is 1 or 0, with the accuracy as its mean; for numbers the
mean is R².
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd

from psyke_ext.data.sample import Sample
from psyke_ext.data.weights import is_integer_valued, select_search_rows
from psyke_ext.errors import DataError
from psyke_ext.evaluation.metrics import (
    NumberMetrics,
    compare_predictions,
    compute_mean_interval,
    compute_proportion_interval,
)
from psyke_ext.evaluation.scored_rows import RowSelector, ScoredRows
from psyke_ext.evaluation.scores import Scores, compute_rule_risks, compute_scores, describe_certificate_violation
from psyke_ext.rules.common_values import MIN_ROW_COUNT, is_small_count
from psyke_ext.rules.decimals import format_number, select_threshold
from psyke_ext.rules.encoding import Table, encode_columns, get_column, get_column_names, to_table
from psyke_ext.rules.premises import Condition, flatten_conditions
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import group_row_indices
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, Predictor, TableLike

MAX_GROUPS = 50
_MAX_UNBINNED_VALUES = 10  # up to this many distinct numbers or times, each is a group
_TEMPORAL_INFERRED_DTYPES = {"date", "datetime", "time", "timedelta", "period"}  # results of pandas' infer_dtype

_ALL_ROWS = slice(None)
_MIN_ERROR_COUNT = 3  # fewer errors do not define a region
_ERROR_EPSILON = 1e-12


def assign_groups(cells: pd.Series, weights: np.ndarray, anonymous: bool = False) -> pd.Categorical:
    """Return the group of each row, from its cell in `get_group_column` and its positive weight.

    Numbers or times with many distinct values are binned by quartile, and the rarest of many categories are pooled. If
    `anonymous`, every group has at least five rows, including the pooled one, and no name reveals an extreme value.
    """
    cells = cells.reset_index(drop=True)
    is_ordered = cells.dtype.kind in "fiumM" or pd.api.types.infer_dtype(cells) in _TEMPORAL_INFERRED_DTYPES
    if is_ordered and cells.nunique() > _MAX_UNBINNED_VALUES:
        names = _label_quartiles(cells, weights, anonymous)
    else:
        names = cells.astype(object).map(_format_group_value, na_action="ignore")
    names = names.astype(object).mask(cells.isna(), "(missing)")
    totals = pd.Series(weights).groupby(names, sort=False).sum()
    most_frequent = totals.sort_values(ascending=False, kind="stable").index
    if anonymous:
        counts = (totals if is_integer_valued(weights) else names.value_counts())[most_frequent]
        retained = counts[counts >= MIN_ROW_COUNT].iloc[:MAX_GROUPS]
        if len(retained) and is_small_count(counts.sum() - retained.sum()):
            retained = retained.drop(retained.iloc[::-1].idxmin())
        most_frequent = retained.index
    most_frequent = most_frequent[:MAX_GROUPS]
    names = names.where(names.isin(most_frequent), "(other)")
    sort_key = cells if is_ordered else names
    sorted_names = names[sort_key.sort_values(kind="stable").index]
    return pd.Categorical(names, list(dict.fromkeys(sorted_names)))


def get_group_column(table: Table, group: Any) -> pd.Series:
    """Return the group value of each row. `group` is a column name or the values themselves."""
    if isinstance(group, str):
        names = get_column_names(table)
        if group not in names:
            raise DataError(f"group must name a column of X; X has no column named {group!r}")
        group = get_column(table, names.index(group))
    if np.shape(group) != (len(table),):
        raise DataError(f"group must be a column name or have the shape ({len(table)},); got shape {np.shape(group)}")
    cells = pd.Series(group).reset_index(drop=True)
    if isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.kind == "O":
        return cells.astype(object)  # so that pandas can infer that they are times of day
    return cells


def _label_quartiles(cells: pd.Series, weights: np.ndarray, anonymous: bool) -> pd.Series:
    """Return the range of each cell's quartile, as text."""
    ranks = cells.rank()
    is_present = ranks.notna().to_numpy()
    edges = _compute_quartile_edges(ranks[is_present].to_numpy(float), weights[is_present])
    quartiles = pd.cut(ranks, edges, labels=False, include_lowest=True, duplicates="drop")
    if anonymous:
        quartiles = _merge_small_quartiles(quartiles, weights)
    parts = dict(list(cells.groupby(quartiles)))
    format_ranges = _format_ranges_by_thresholds if anonymous else _format_ranges_by_extremes
    return quartiles.map(dict(zip(parts, format_ranges(list(parts.values())), strict=True)))


def _merge_small_quartiles(quartiles: pd.Series, weights: np.ndarray) -> pd.Series:
    """Merge each quartile of fewer than five rows into a neighbor, since its threshold would reveal its values."""
    row_counts = pd.Series(weights if is_integer_valued(weights) else np.ones(len(weights)))
    while len(totals := row_counts.groupby(quartiles).sum()) > 1 and totals.min() < MIN_ROW_COUNT:
        index = int(totals.argmin())
        quartiles = quartiles.replace(totals.index[index], totals.index[index - 1 if index else 1])
    return quartiles


def _format_ranges_by_extremes(parts: list[pd.Series]) -> list[str]:
    """Return labels such as "18 to 29"."""
    return [f"{_format_group_value(part.min())} to {_format_group_value(part.max())}" for part in parts]


def _format_ranges_by_thresholds(parts: list[pd.Series]) -> list[str]:
    """Return labels such as "up to 29", "above 29, up to 40" and "above 40"."""
    thresholds = [_format_threshold(lower, upper) for lower, upper in pairwise(parts)]
    if not thresholds:
        return ["any value"]
    inner = [f"above {low}, up to {high}" for low, high in pairwise(thresholds)]
    return [f"up to {thresholds[0]}", *inner, f"above {thresholds[-1]}"]


def _format_threshold(lower: pd.Series, upper: pd.Series) -> str:
    if lower.dtype.kind not in "fiu":
        return _format_group_value(lower.max())
    is_integral = is_integer_valued(lower.to_numpy(float))
    return format_number(select_threshold(float(lower.max()), float(upper.min()), is_integral))


def _compute_quartile_edges(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `np.quantile` at 0, 1/4, 1/2, 3/4 and 1, as if each value were repeated by its weight."""
    order = np.argsort(values)
    counts = weights if is_integer_valued(weights) else weights / weights.mean()
    cumulative_counts = np.cumsum(counts[order])
    ranks = np.linspace(0, cumulative_counts[-1] - 1, 5)
    neighbors = np.searchsorted(cumulative_counts[:-1], [np.floor(ranks), np.ceil(ranks)], side="right")
    below, above = values[order][neighbors]
    edges = below + (ranks % 1) * (above - below)
    edges[-1] = values.max()  # fractional weights could otherwise exclude the maximum
    return edges


def _format_group_value(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return format_number(float(value))
    return str(value).removesuffix(" 00:00:00")


class ScoreEstimate(NamedTuple):
    """A score with its 95% interval. A value is NaN if there are too few rows to estimate it."""

    value: float
    low: float
    high: float


@dataclass
class ErrorRegion:
    """A subgroup of one rule's rows with a high error.

    Attributes
    ----------
    rule : int
        The rule's index.
    conditions : tuple of Interval or OneOf
        The conditions that separate the region from the rule's other rows.
    n_rows : int
    fidelity : float
    error_fraction : float
        The region's fraction of the theory's total error, excluding deferred rows.
    typical_output : class or float
        The reference's most common class among the misclassified rows, or its mean.
    mean_error : float
        For numbers, the mean absolute error; NaN for classes.
    """

    rule: int
    conditions: tuple[Condition, ...]
    n_rows: int
    fidelity: float
    error_fraction: float
    typical_output: Any
    mean_error: float


class _TaskStatistics(ABC):
    """The statistics that differ between classification and regression. Arrays have the shape (n_rows,)."""

    @abstractmethod
    def compute_interval(self, row_scores: np.ndarray, weights: np.ndarray, is_frequency: bool) -> tuple[float, float]:
        """Return the 95% interval of the mean of at least one row score."""

    @abstractmethod
    def summarize_predictions(self, predictions: np.ndarray, weights: np.ndarray) -> dict[Any, float]:
        """Return the summary statistics of a group's predictions, by name."""

    @abstractmethod
    def compute_typical_output(self, reference: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> Any:
        """Return the typical reference value in an error region."""


class _ClassificationStatistics(_TaskStatistics):
    def __init__(self, classes: tuple[Any, ...]) -> None:
        self.classes = classes

    @override
    def compute_interval(self, row_scores: np.ndarray, weights: np.ndarray, is_frequency: bool) -> tuple[float, float]:
        return compute_proportion_interval(row_scores, weights, is_frequency)

    @override
    def summarize_predictions(self, predictions: np.ndarray, weights: np.ndarray) -> dict[Any, float]:
        totals = pd.Series(weights).groupby(predictions, sort=False).sum().to_dict()
        return {label: totals.get(label, 0) / weights.sum() for label in self.classes}

    @override
    def compute_typical_output(self, reference: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> Any:
        is_misclassified = errors > 0
        totals = pd.Series(weights[is_misclassified]).groupby(reference[is_misclassified], sort=False).sum()
        return totals.index.tolist()[totals.argmax()]


class _RegressionStatistics(_TaskStatistics):
    @override
    def compute_interval(self, row_scores: np.ndarray, weights: np.ndarray, is_frequency: bool) -> tuple[float, float]:
        return compute_mean_interval(row_scores, weights, is_frequency)

    @override
    def summarize_predictions(self, predictions: np.ndarray, weights: np.ndarray) -> dict[Any, float]:
        is_covered = ~np.isnan(predictions)
        mean = np.average(predictions[is_covered], weights=weights[is_covered]) if is_covered.any() else np.nan
        return {"mean": mean}

    @override
    def compute_typical_output(self, reference: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> Any:
        return np.average(reference, weights=weights)


class Audit:
    """The predictions of a theory and the reference on some rows. Rows of weight zero are dropped.

    Attributes
    ----------
    scored_rows : ScoredRows
    predictions : dict of str to array of shape (n_rows,)
        Those of the "theory", and of the "predictor" if there is one.
    reference, row_scores : array of shape (n_rows,) or None
        None with neither a predictor nor `y`.
    truth_row_scores : array of shape (n_rows,) or None
        The row scores against `y`.
    rule_rows : list of arrays
        For each rule, the indices of the rows on which it fires.
    covered_rows : array
        The indices of the rows with a prediction. A certificate applies to `estimate_score(covered_rows)`.
    coverage, deferred : float
        The fractions of the rows that the rules predict, and that they defer to the model.
    certificate_violation : str or None
        A warning message, if the rows contradict the theory's certificate.
    """

    def __init__(
        self,
        theory: Theory,
        X: TableLike,
        y: ColumnLike | None = None,
        predictor: Predictor | None = None,
        sample_weight: ColumnLike | None = None,
    ) -> None:
        rows = ScoredRows.from_table(theory, X, y, predictor, sample_weight)
        self.scored_rows = rows
        self.certificate_violation = describe_certificate_violation(rows)
        self._full_table = to_table(X)
        self._has_frequency_weights = rows.has_frequency_weights
        classes = theory.schema.classes
        self._statistics = _RegressionStatistics() if classes is None else _ClassificationStatistics(classes)
        self.theory = theory
        self.table = rows.select_rows(self._full_table)
        self.n_rows = self.count_rows()

        self.rule_rows = group_row_indices(rows.rule_indices, len(theory.rules))
        self.covered_rows = np.flatnonzero(rows.is_covered)
        self.coverage = rows.compute_mean(rows.is_covered)
        self.deferred = rows.compute_mean(rows.is_deferred)

        self.predictions = {"theory": rows.theory_predictions}
        self.truth_row_scores = None if rows.y_true is None else rows.compare_with(rows.y_true).agreement
        self.reference = rows.y_true
        self.row_scores = self.truth_row_scores
        if rows.model_predictions is not None:
            self.predictions["predictor"] = rows.model_predictions
            self.reference = rows.model_predictions
            self.row_scores = rows.compare_with(rows.model_predictions).agreement

    @cached_property
    def scores(self) -> Scores:
        return compute_scores(self.scored_rows)

    @cached_property
    def risks(self) -> list[Risk | None]:
        """The mean predicted probability and the observed rate of each rule on these rows, where available."""
        return compute_rule_risks(self.scored_rows)

    def count_rows(self, rows: RowSelector = _ALL_ROWS) -> int:
        """Return the number of rows that `rows` represent, counting integer weights as frequencies."""
        return int(self.scored_rows.counts[rows].sum())

    def compute_weight_fraction(self, rows: RowSelector) -> float:
        weights = self.scored_rows.weights
        return float(weights[rows].sum() / weights.sum())

    def compute_score(self, rows: RowSelector = _ALL_ROWS) -> float:
        """Return the mean row score of `rows`, or NaN if there is none."""
        return math.nan if self.row_scores is None else self.scored_rows.compute_mean(self.row_scores, rows)

    def compute_performance(self, rows: RowSelector = _ALL_ROWS) -> float:
        """Return the mean row score of `rows` against `y`, or NaN if there is none."""
        return math.nan if self.truth_row_scores is None else self.scored_rows.compute_mean(self.truth_row_scores, rows)

    def estimate_score(self, rows: RowSelector = _ALL_ROWS) -> ScoreEstimate:
        """Return `compute_score` with its interval: Wilson's for classes, and a bootstrap interval for numbers."""
        weights = self.scored_rows.weights[rows]
        if self.row_scores is None or not len(weights):
            return ScoreEstimate(math.nan, math.nan, math.nan)
        low, high = self._statistics.compute_interval(self.row_scores[rows], weights, self._has_frequency_weights)
        return ScoreEstimate(self.compute_score(rows), float(low), float(high))

    def compute_subset_metrics(self, rows: RowSelector, reference: np.ndarray) -> NumberMetrics:
        """Return the errors and the R² within some covered rows. R² is NaN if `reference` is constant there."""
        expected = reference[rows]
        if not len(expected):
            return NumberMetrics(math.nan, math.nan, math.nan)
        predictions = self.scored_rows.theory_predictions[rows]
        metrics = compare_predictions(self.theory.schema, predictions, expected, self.scored_rows.weights[rows]).metrics
        assert isinstance(metrics, NumberMetrics)
        return metrics if np.ptp(expected) else replace(metrics, r2=math.nan)

    def build_group_table(self, group: str | ColumnLike, anonymous: bool = False) -> pd.DataFrame:
        """Return the table of `Theory.by_group`. If `anonymous`, no group name identifies a single row."""
        groups = self.split_by_group(group, anonymous)
        records = [self._build_group_record(rows) for rows in groups.values()]
        name = group if isinstance(group, str) else getattr(group, "name", None)
        return pd.DataFrame(records, pd.Index(list(groups), name=name or "group"))

    def split_by_group(self, group: str | ColumnLike, anonymous: bool = False) -> dict[str, np.ndarray]:
        """Return the row indices of each group, by its name in the table of `build_group_table`."""
        cells = get_group_column(self._full_table, group).iloc[self.scored_rows.row_indices]
        groups = assign_groups(cells, self.scored_rows.weights, anonymous)
        return dict(zip(groups.categories, group_row_indices(groups.codes, len(groups.categories)), strict=True))

    def _build_group_record(self, rows: np.ndarray) -> dict[str, Any]:
        record: dict[str, Any] = {"rows": self.count_rows(rows)}
        if self.theory.defers:
            record["deferred"] = self.scored_rows.compute_mean(self.scored_rows.is_deferred, rows)
        scored_rows = np.intersect1d(rows, self.covered_rows) if self.theory.defers else rows
        record |= self._compute_group_scores(scored_rows, prefix="answered_" if self.theory.defers else "")
        for source, predictions in self.predictions.items():
            summary = self._statistics.summarize_predictions(predictions[rows], self.scored_rows.weights[rows])
            record |= {f"{source}: {name}": statistic for name, statistic in summary.items()}
        return record | self._compute_group_errors(scored_rows)

    def _compute_group_errors(self, rows: np.ndarray) -> dict[str, float]:
        if self.theory.schema.classes is not None:
            return {}
        errors: dict[str, float] = {}
        for name, reference in (("model", self.scored_rows.model_predictions), ("truth", self.scored_rows.y_true)):
            if reference is not None:
                metrics = self.compute_subset_metrics(rows, reference)
                errors |= {f"mae_to_{name}": metrics.mae, f"r2_to_{name}": metrics.r2}
        return errors

    def _compute_group_scores(self, rows: np.ndarray, prefix: str) -> dict[str, float]:
        scores = {}
        if "predictor" in self.predictions:
            scores[f"{prefix}fidelity"], scores["low"], scores["high"] = self.estimate_score(rows)
        is_within_tolerance = self.scored_rows.is_within_tolerance
        if is_within_tolerance is not None:
            scores[f"{prefix}within_tolerance"] = self.scored_rows.compute_mean(is_within_tolerance, rows)
        if self.truth_row_scores is not None:
            scores[f"{prefix}performance"] = self.compute_performance(rows)
        return scores

    def find_error_regions(self, max_regions: int = 5) -> list[ErrorRegion]:
        """Find the two-feature box with the highest error in each rule, in descending order of error."""
        if self.row_scores is None or self.reference is None:
            return []
        errors = np.where(self.scored_rows.is_deferred, 0.0, 1 - self.row_scores)
        schema = replace(self.theory.schema, classes=None, label_dtype="object", response=None)
        sample = Sample(schema, encode_columns(schema, self.table, schema.usable), errors)
        weighted_errors = errors * self.scored_rows.weights
        rule_errors = np.array([weighted_errors[rows].sum() for rows in self.rule_rows])
        rules_by_error = np.argsort(-rule_errors, kind="stable").tolist()
        regions = []
        for rule in rules_by_error[: 2 * max_regions]:  # a rule's error may be spread out
            rows = self.rule_rows[rule]
            if self.count_rows(rows[errors[rows] > _ERROR_EPSILON]) >= _MIN_ERROR_COUNT:
                regions.append(self._find_error_region(rule, sample, self.reference))
        return sorted(regions, key=lambda region: -region.error_fraction)[:max_regions]

    def _find_error_region(self, rule: int, sample: Sample, reference: np.ndarray) -> ErrorRegion:
        """Find the subgroup of high error among one rule's rows. The outputs of `sample` are the row errors."""
        from psyke_ext.extractors.white_boxes.subgroups import BI  # loads numba

        rows = self.rule_rows[rule]
        search_sample = sample.take(self._resample_by_weight(rows))
        subgroup, *_ = BI(max_features=2).learn_rules(search_sample, 2, np.random.default_rng(0))
        region_rows = rows[sample.take(rows).find_first_match([subgroup.conditions]) == 0]
        schema = self.theory.schema
        conditions = sorted(
            flatten_conditions(subgroup.conditions), key=lambda condition: schema.positions[condition.feature]
        )
        errors = sample.outputs
        weights = self.scored_rows.weights
        return ErrorRegion(
            rule=rule,
            conditions=tuple(condition.apply_display_units(schema) for condition in conditions),
            n_rows=self.count_rows(region_rows),
            fidelity=self.compute_score(region_rows),
            error_fraction=(errors * weights)[region_rows].sum() / (errors * weights).sum(),
            typical_output=self._statistics.compute_typical_output(
                reference[region_rows], errors[region_rows], weights[region_rows]
            ),
            mean_error=self.compute_subset_metrics(region_rows, reference).mae if schema.classes is None else math.nan,
        )

    def _resample_by_weight(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices in `rows`, each repeated approximately in proportion to its weight."""
        weights = self.scored_rows.weights[rows]
        if np.ptp(weights) == 0 and self.count_rows(rows) == len(rows):
            return rows
        search_rows = select_search_rows(weights, len(rows), supports_weights=False, rng=np.random.default_rng(0))
        return rows[search_rows.indices]


def evaluate_by_group(
    theory: Theory,
    X: TableLike,
    group: str | ColumnLike,
    y: ColumnLike | None = None,
    predictor: Predictor | None = None,
    sample_weight: ColumnLike | None = None,
) -> pd.DataFrame:
    """Implement `Theory.by_group`, which documents the parameters."""
    return Audit(theory, X, y, predictor, sample_weight).build_group_table(group)
