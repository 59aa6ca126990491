"""The report's overall assessment: the model, the evaluation rows, the metrics per class and in total, and a grade.

The grade's thresholds are conventions, so the page states them. A theory that defers is evaluated on the rows that it
covers, as its certificate is. A scenario is evaluated by coverage and density, and not by agreement.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from psyke_ext.evaluation.audits import Audit, ScoreEstimate
from psyke_ext.evaluation.held_out import is_scored_on_training_rows
from psyke_ext.evaluation.metrics import (
    ClassMetrics,
    Metrics,
    compare_predictions,
    compute_mean_interval,
    compute_proportion_interval,
)
from psyke_ext.evaluation.scores import Scores
from psyke_ext.extractors.provenance import FUNCTION_MODEL_NAME, get_model_type_name
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.provenance import DEFAULT_MODEL_NAMES
from psyke_ext.rules.scenarios import is_scenario
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import Predictor

DEFAULT_ROWS_DESCRIPTION = "the rows given"

type Grade = Literal["good", "fair", "poor", "unknown"]
MIN_GRADED_ROWS = 30  # to grade a theory
MIN_SUBSET_ROWS = 10  # to grade a rule, a class or a group
WEAK_AGREEMENT = 0.8
WEAK_ERROR_RATIO = 1.5  # of a subset's mean error to the overall one
_NEGLIGIBLE_ERROR = 0.01  # of the variance; among nearly exact rules, the least exact is not weak

_GRADES_ASCENDING: tuple[Grade, ...] = ("poor", "fair", "good")

_CLUSTERING_METHODS = ("ExACT", "CREAM")


class EvaluationSplit(NamedTuple):
    """The relation of the report's rows to the training of the rules.

    Attributes
    ----------
    adjective : str
        It qualifies every statistic, as in "12 held-out rows".
    description : str
        The explanation of the adjective, which the page shows once.
    is_test : bool
        Whether statistics on these rows estimate the performance on new rows.
    """

    adjective: str
    description: str
    is_test: bool = True

    @property
    def rows_label(self) -> str:
        return f"{self.adjective} rows"


_TRAINING_SPLIT = EvaluationSplit(
    "training", "The rules were made on these very rows, so the figures flatter them.", is_test=False
)
_HELD_OUT_SPLIT = EvaluationSplit(
    "held-out", "They had no part in making the rules, so they show how the rules do on new cases."
)
_CALIBRATION_SPLIT = EvaluationSplit(
    "calibration",
    "They were held out from making the rules, but decided which of them may answer. So the figures flatter the rules "
    "a little, which the certificate allows for.",
)
_UNSPECIFIED_SPLIT = EvaluationSplit(
    "given",
    "They are taken to be held-out rows, which had no part in making the rules, but the report cannot check that. Any "
    "training rows among them flatter the rules.",
)
_SPLITS_BY_NAME = {split.adjective: split for split in (_TRAINING_SPLIT, _HELD_OUT_SPLIT, _CALIBRATION_SPLIT)}


def identify_split(audit: Audit | None, rows_are: str) -> EvaluationSplit:
    """Return the split that `rows_are` names. Rows that reproduce every rule's statistics are training rows."""
    if audit is None:
        return _TRAINING_SPLIT
    if rows_are in _SPLITS_BY_NAME:
        return _SPLITS_BY_NAME[rows_are]
    if _are_training_rows(audit):
        return _TRAINING_SPLIT
    if rows_are == DEFAULT_ROWS_DESCRIPTION:
        return _UNSPECIFIED_SPLIT
    description = f"They are described as “{rows_are}”. {_UNSPECIFIED_SPLIT.description}"
    return _UNSPECIFIED_SPLIT._replace(description=description)


def _are_training_rows(audit: Audit) -> bool:
    has_statistics = any(rule.support is not None for rule in audit.theory.rules)
    return has_statistics and is_scored_on_training_rows(audit.scores, audit.theory)


class MajorityBaseline(NamedTuple):
    """The most common class of a reference, and its fraction: the score of always predicting it."""

    label: Any
    fraction: float


class ClassStatistics(NamedTuple):
    """The statistics of one class of the audit's reference. A fraction of no rows is NaN.

    Attributes
    ----------
    label : class
    n_rows, n_not_deferred, n_true_positives : int
        Its rows, those of them that are not deferred, and those for which the rules predict this class.
    fraction : float
        Of all rows.
    recall : float
        Among its rows that are not deferred.
    precision : float
        NaN also if the rules predict the class for too few rows.
    is_suppressed : bool
        Whether the page must not show these statistics. They still count in the grade.
    """

    label: Any
    n_rows: int
    n_not_deferred: int
    n_true_positives: int
    fraction: float
    recall: float
    precision: float
    is_suppressed: bool = False


def _compute_baseline(metrics: Metrics) -> MajorityBaseline | None:
    """Return None for a numeric output, whose R² is already relative to a baseline."""
    if not isinstance(metrics, ClassMetrics):
        return None
    totals = metrics.per_class["rows"]
    return MajorityBaseline(totals.idxmax(), float(totals.max() / totals.sum()))


def _list_class_statistics(audit: Audit, disclosure: Disclosure) -> list[ClassStatistics]:
    """Return the statistics of each class that occurs in the reference or in the theory's predictions."""
    metrics = audit.scores.against_predictor or audit.scores.against_truth
    if not isinstance(metrics, ClassMetrics):
        return []
    reference = pd.Series(audit.reference, dtype=object)
    predictions = pd.Series(audit.scored_rows.theory_predictions, dtype=object)
    statistics = [
        _compute_class_statistics(audit, label, (reference == label).to_numpy(), (predictions == label).to_numpy())
        for label in metrics.per_class.index
    ]
    suppressed = disclosure.select_suppressed({entry.label: entry.n_rows for entry in statistics})
    suppressed |= disclosure.select_suppressed({entry.label: entry.n_not_deferred for entry in statistics})
    predicted_counts = {entry.label: audit.count_rows((predictions == entry.label).to_numpy()) for entry in statistics}
    without_precision = disclosure.select_suppressed(predicted_counts)
    return [
        entry._replace(
            precision=math.nan if entry.label in without_precision else entry.precision,
            is_suppressed=entry.label in suppressed,
        )
        for entry in statistics
        if disclosure.is_public_output(entry.label)
    ]


def _compute_class_statistics(
    audit: Audit, label: Any, is_reference_class: np.ndarray, is_predicted_class: np.ndarray
) -> ClassStatistics:
    is_evaluated = is_reference_class & ~audit.scored_rows.is_deferred
    return ClassStatistics(
        label=label,
        n_rows=audit.count_rows(is_reference_class),
        n_not_deferred=audit.count_rows(is_evaluated),
        n_true_positives=audit.count_rows(is_reference_class & is_predicted_class),
        fraction=audit.compute_weight_fraction(is_reference_class),
        recall=audit.compute_score(is_evaluated),
        precision=audit.compute_score(is_predicted_class),
    )


class GradeThresholds(NamedTuple):
    """A score is good from `good` up, and poor below `poor`."""

    good: float
    poor: float

    def grade_score(self, score: float) -> Grade:
        if score < self.poor:
            return "poor"
        return "good" if score >= self.good else "fair"


AGREEMENT = GradeThresholds(good=0.95, poor=0.75)
RECALL = GradeThresholds(good=0.8, poor=0.5)
R2 = GradeThresholds(good=0.9, poor=0.6)


@dataclass(frozen=True)
class TheoryAssessment:
    """The metrics of the rules against the audit's reference.

    Attributes
    ----------
    scores : Scores
        Of the rows that are evaluated.
    metrics : ClassMetrics or NumberMetrics
    low, high : float
        The 95% interval of the agreement or the R².
    baseline_error : float
        For numbers, the mean error of always predicting the reference's mean.
    classes : list of ClassStatistics
    """

    scores: Scores
    metrics: Metrics
    low: float
    high: float
    baseline_error: float
    classes: list[ClassStatistics]

    @property
    def baseline(self) -> MajorityBaseline | None:
        return _compute_baseline(self.metrics)

    @property
    def beats_baseline(self) -> bool:
        """Whether the rules beat the majority class, or are perfect, as on a reference with one class."""
        return self.baseline is None or self.metrics.score > self.baseline.fraction or self.metrics.score == 1

    @property
    def worst_class(self) -> ClassStatistics | None:
        """The class with the lowest recall, of those that have enough rows."""
        evaluated = [entry for entry in self.classes if entry.n_not_deferred >= MIN_SUBSET_ROWS]
        return min(evaluated, key=lambda entry: entry.recall, default=None)

    def compute_grade(self, split: EvaluationSplit) -> Grade:
        """Grade the rules. Training rows can only show that they are poor, and too few rows show nothing."""
        grade = self._grade_metrics()
        if self.scores.n_rows < MIN_GRADED_ROWS or (not split.is_test and grade != "poor"):
            return "unknown"
        return grade

    def _grade_metrics(self) -> Grade:
        if not isinstance(self.metrics, ClassMetrics):
            return R2.grade_score(self.metrics.score)
        if not self.beats_baseline:
            return "poor"
        grades = [AGREEMENT.grade_score(self.metrics.score)]
        if self.worst_class:
            grades.append(RECALL.grade_score(self.worst_class.recall))
        return min(grades, key=_GRADES_ASCENDING.index)


def assess_theory(audit: Audit | None, disclosure: Disclosure) -> TheoryAssessment | None:
    """Return None if there is no reference, or if the rules cover no rows or too few to publish."""
    if audit is None or audit.reference is None or disclosure.is_small(audit.count_rows(audit.covered_rows)):
        return None
    scores = audit.scores.answered if audit.theory.defers else audit.scores
    if scores is None:
        return None
    metrics = scores.against_predictor or scores.against_truth
    assert metrics is not None
    rows = audit.covered_rows if audit.theory.defers else np.arange(len(audit.reference))
    evaluated = audit.scored_rows.take(rows)
    reference = audit.reference[rows]
    row_scores = evaluated.compare_with(reference).agreement
    if isinstance(metrics, ClassMetrics):
        low, high = compute_proportion_interval(row_scores, evaluated.weights, evaluated.has_frequency_weights)
        return TheoryAssessment(scores, metrics, low, high, math.nan, _list_class_statistics(audit, disclosure))
    low, high = compute_mean_interval(row_scores, evaluated.weights, evaluated.has_frequency_weights)
    baseline_error = evaluated.compute_mean(np.abs(reference - evaluated.compute_mean(reference)))
    return TheoryAssessment(scores, metrics, low, high, baseline_error, [])


def compute_mean_error(audit: Audit, rows: np.ndarray) -> float:
    """Return the mean absolute error on the covered `rows` of a numeric output, or NaN without a reference."""
    return math.nan if audit.reference is None else audit.compute_subset_metrics(rows, audit.reference).mae


def is_weak(audit: Audit, score: float, subset_error: float) -> bool:
    """Return whether a rule or a group is weak, given its `Audit.compute_score` and its mean error."""
    if audit.theory.schema.classes is not None:
        return score < WEAK_AGREEMENT
    is_outlier = subset_error >= WEAK_ERROR_RATIO * compute_mean_error(audit, audit.covered_rows)
    return score < R2.poor or (is_outlier and score < 1 - _NEGLIGIBLE_ERROR)


@dataclass(frozen=True)
class ModelSummary:
    """The model that the page compares the rules with or, if none is given, the one that they were made from.

    Attributes
    ----------
    name : str or None
        The user's name for it, such as its file name.
    type_name : str
        Its class. It is empty if that is not known.
    original_type_name : str
        The class of the model that the rules were made from, if that is another.
    metrics : ClassMetrics, NumberMetrics or None
        Against `y`.
    baseline : MajorityBaseline or None
    """

    name: str | None
    type_name: str
    original_type_name: str = ""
    metrics: Metrics | None = None
    baseline: MajorityBaseline | None = None

    @property
    def is_default_model(self) -> bool:
        return self.type_name in DEFAULT_MODEL_NAMES

    @property
    def was_default_model(self) -> bool:
        return self.original_type_name in DEFAULT_MODEL_NAMES

    @property
    def type_description(self) -> str:
        if self.type_name == FUNCTION_MODEL_NAME:
            return "a Python function"
        return f"of the kind {self.type_name}" if self.type_name else "of a kind that is not recorded"


def is_clustering(theory: Theory) -> bool:
    """Return whether the rules define clusters, and so imitate no model."""
    return theory.method in _CLUSTERING_METHODS


def summarize_model(theory: Theory, predictor: Predictor | None, audit: Audit | None, name: str | None) -> ModelSummary:
    """Summarize the model from the theory's provenance and from the audit."""
    recorded = theory.provenance.model if theory.provenance else ""
    if audit is None or audit.scored_rows.model_predictions is None:
        return ModelSummary(name, recorded)
    type_name = get_model_type_name(predictor)
    # A function may wrap any model.
    is_different = recorded not in ("", FUNCTION_MODEL_NAME, type_name) and type_name != FUNCTION_MODEL_NAME
    are_default_models = recorded in DEFAULT_MODEL_NAMES and type_name in DEFAULT_MODEL_NAMES
    original_type_name = recorded if is_different and not are_default_models else ""
    rows = audit.scored_rows
    if rows.y_true is None:
        return ModelSummary(name, type_name, original_type_name)
    metrics = compare_predictions(theory.schema, audit.scored_rows.model_predictions, rows.y_true, rows.weights).metrics
    return ModelSummary(name, type_name, original_type_name, metrics, _compute_baseline(metrics))


class ScenarioStatistics(NamedTuple):
    """The statistics of all the boxes of a scenario together. A fraction of too few rows to publish is None.

    `source` names the outcomes that define a case.
    """

    source: str
    base_rate: float
    coverage: ScoreEstimate | None
    density: ScoreEstimate | None


def compute_scenario_statistics(audit: Audit | None, disclosure: Disclosure) -> ScenarioStatistics | None:
    """Evaluate against `y`, or else the model. Return None without both, or if the theory is not a scenario."""
    if audit is None or audit.reference is None or not is_scenario(audit.theory):
        return None
    rows = audit.scored_rows
    outcomes = audit.reference if rows.y_true is None else rows.y_true
    label = audit.theory.rules[0].output
    assert isinstance(label, Label)
    is_case = np.asarray(outcomes, dtype=object) == label.value

    def estimate_fraction(row_scores: np.ndarray, mask: np.ndarray) -> ScoreEstimate | None:
        if not mask.any() or disclosure.is_small(audit.count_rows(mask)):
            return None
        low, high = compute_proportion_interval(
            row_scores[mask].astype(float), rows.weights[mask], rows.has_frequency_weights
        )
        return ScoreEstimate(rows.compute_mean(row_scores, mask), low, high)

    source = "the model" if rows.y_true is None else "the true values"
    coverage = estimate_fraction(rows.is_covered, mask=is_case)
    density = estimate_fraction(is_case, mask=rows.is_covered)
    return ScenarioStatistics(source, rows.compute_mean(is_case), coverage, density)
