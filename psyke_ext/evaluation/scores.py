"""`Theory.evaluate`: the fidelity, performance and size of a theory, overall and by rule.

It warns if the rows contradict the certificate, as after retraining or drift, and if the rules have a low recall for
one of the predictor's classes, which a high fidelity hides if the class is rare.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, override

import numpy as np
import pandas as pd

from psyke_ext.errors import warn_caller
from psyke_ext.evaluation.metrics import ClassMetrics, Metrics, NumberMetrics, PredictionComparison, compute_sample_size
from psyke_ext.evaluation.scored_rows import ScoredRows
from psyke_ext.rules.decimals import format_approximate, format_number
from psyke_ext.rules.display import TableResult
from psyke_ext.rules.figures import format_relative_error
from psyke_ext.rules.rendering import build_risk_columns, format_count
from psyke_ext.rules.risk import Risk, compute_wilson_interval
from psyke_ext.rules.rule import Rule, group_row_indices
from psyke_ext.rules.scenarios import is_scenario
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value
from psyke_ext.type_aliases import ColumnLike, Predictor, TableLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_VIOLATION_SIGNIFICANCE = 0.001

_NAME_WIDTH = 34
_MAX_DISPLAYED_CLASSES = 10


def describe_certificate_violation(rows: ScoredRows) -> str | None:
    """Return a warning message if the fidelity on the covered rows is significantly below the certified one."""
    certificate = rows.theory.certificate
    is_weighted = (rows.weights != 1).any()  # weighted rows represent another population than the certificate's
    if certificate is None or not certificate.confirmed or rows.model_predictions is None or is_weighted:
        return None
    is_correct = rows.take(rows.is_covered).matches_model
    if not len(is_correct) or is_correct.mean() >= certificate.fidelity:
        return None
    from scipy.stats import binom  # slow to import, and rarely needed

    if binom.cdf(int(is_correct.sum()), len(is_correct), certificate.fidelity) > _VIOLATION_SIGNIFICANCE:
        return None
    return (
        f"The certificate does not hold here: the rules agree with the model on only {is_correct.mean():.1%} of the "
        f"{len(is_correct):,} rows that they answer. Either this is another model, or the rows are from another source."
    )


def _warn_low_recall(rows: ScoredRows, model_predictions: np.ndarray) -> None:
    """Warn about classes with a low recall. A deferred row counts as recalled, since the model predicts it."""
    from psyke_ext.extractors.fitting import recall  # not needed for scores without a predictor

    if is_scenario(rows.theory):  # a scenario covers only the rows inside its boxes
        return
    labels = model_predictions.astype(object)
    is_recalled = rows.is_deferred | (rows.theory_predictions.astype(object) == labels)
    recalls = {}
    counts = {}
    for label in rows.theory.schema.classes or ():
        class_rows = np.flatnonzero(labels == label)
        n_rows = int(rows.counts[class_rows].sum())
        if n_rows < recall.MIN_RECALL_ROWS:
            continue
        class_recall = rows.compute_mean(is_recalled, class_rows)
        _, upper_bound = compute_wilson_interval(class_recall, n_rows)  # allows for sampling error
        if upper_bound < recall.LOW_RECALL_THRESHOLD:
            recalls[label] = class_recall
            counts[label] = n_rows
    if not rows.theory.defers:
        recall.warn_if_recall_low(recalls, counts, "the scored rows")
    elif recalls:
        worst = min(recalls, key=recalls.__getitem__)
        warn_caller(
            f"on the scored rows, the rules find or defer only {recalls[worst]:.0%} of the {counts[worst]:,} rows to "
            f"which the model gives {worst!r}; a certificate applies to all classes together, so increase fidelity"
        )


def _build_rule_table(rows: ScoredRows, comparisons: Mapping[str, PredictionComparison]) -> pd.DataFrame:
    """Return `Scores.per_rule`. `comparisons` is keyed by score name. A deferring rule has no score."""
    rules = rows.theory.rules
    rule_rows = group_row_indices(rows.rule_indices, len(rules))
    table = rows.theory.to_frame()[["conditions", "output", "n_conditions"]].copy()
    table["rows"] = [rows.counts[indices].sum() for indices in rule_rows]
    table["coverage"] = np.array([rows.weights[indices].sum() for indices in rule_rows]) / rows.weights.sum()

    row_metrics = {}
    for name, comparison in comparisons.items():
        row_metrics[name] = comparison.agreement
        row_metrics |= {f"{name}_{kind}": errors for kind, errors in comparison.errors.items()}
    is_within_tolerance = rows.is_within_tolerance
    if is_within_tolerance is not None:
        row_metrics["within_tolerance"] = is_within_tolerance
    defers = np.array([rule.output.defers for rule in rules])

    def average_by_rule(values: np.ndarray) -> np.ndarray:
        return np.where(defers, np.nan, [rows.compute_mean(values, indices) for indices in rule_rows])

    columns = {name: average_by_rule(values) for name, values in row_metrics.items()}
    risks = compute_rule_risks(rows)
    if any(risks):
        columns |= build_risk_columns(risks)
    for name, comparison in comparisons.items():
        columns |= {f"{name}_{kind}": average_by_rule(errors) for kind, errors in comparison.relative_errors.items()}
    return table.assign(**columns)


def compute_rule_risks(rows: ScoredRows) -> list[Risk | None]:
    """Return each rule's mean predicted probability and observed rate of a class, or None if neither is available."""
    theory = rows.theory
    is_frequency = rows.has_frequency_weights
    risks = []
    for rule, indices in zip(theory.rules, group_row_indices(rows.rule_indices, len(theory.rules)), strict=True):
        label = _get_risk_class(theory.schema, rule)
        risk = None if label is None or not len(indices) else _compute_risk(rows.take(indices), label, is_frequency)
        risks.append(risk)
    return risks


def _get_risk_class(schema: Schema, rule: Rule) -> Value | None:
    """Return the positive class, or the second of two classes, or else the class of `rule`."""
    response = schema.response
    if schema.classes is None:
        return None if response is None else response.positive
    if response is not None and response.positive in schema.class_codes:
        return response.positive
    if len(schema.classes) == 2:
        return schema.classes[1]
    return None if rule.output.defers else rule.output.plain


def _compute_risk(rows: ScoredRows, label: Value, is_frequency: bool) -> Risk | None:
    probabilities = rows.probabilities.get(label)
    probability = None if probabilities is None else _compute_mean_probability(rows, probabilities)
    is_observed = rows.is_positive
    if is_observed is None and rows.y_true is not None:
        is_observed = rows.y_true.astype(object) == label
    if is_observed is None:
        return None if probability is None else Risk(label, probability)
    observed_rate = _compute_mean_probability(rows, is_observed)
    return Risk(label, probability, observed_rate, compute_sample_size(rows.weights, is_frequency))


def _compute_mean_probability(rows: ScoredRows, values: np.ndarray) -> float:
    return float(np.clip(rows.compute_mean(values), 0, 1))  # a model's probabilities can exceed 1 by a rounding error


def _format_scores(scores: Scores) -> str:
    """Return a line for each metric. If rows are deferred, headings state the rows to which the metrics apply."""
    all_rows = format_count(scores.n_rows, "weighted row" if scores.is_weighted else "row")
    coverage = _format_line("coverage", f"{scores.coverage:.1%} of {all_rows}")
    rule_count = format_count(scores.n_rules, "rule")
    size = _format_line("size", f"{rule_count}, {format_count(scores.n_conditions, 'condition')}")
    if not scores.deferred:
        return "\n".join([*_format_agreement_lines(scores), *_format_class_lines(scores), coverage, size])

    lines = [coverage, _format_line("deferred to the model", f"{scores.deferred:.1%}"), size]
    covered_scores = scores.answered
    if covered_scores is not None and _format_agreement_lines(covered_scores):
        lines.append(f"On the {format_count(covered_scores.n_rows, 'answered row')} only:")
        lines += [*_format_agreement_lines(covered_scores), *_format_class_lines(covered_scores)]
        lines.append(f"On all {all_rows}, with each deferred row as a wrong answer:")
        lines += _format_agreement_lines(scores)
    return "\n".join(lines)


def _format_line(name: str, value: object) -> str:
    return f"{name + ':':<{_NAME_WIDTH - 1}} {value}"


def _format_agreement_lines(scores: Scores) -> list[str]:
    lines = []
    if scores.against_predictor is not None:
        lines.append(_format_line("fidelity (against the predictor)", scores.against_predictor))
        lines += _format_relative_errors(scores.against_predictor)
    if scores.tolerance is not None and scores.within_tolerance is not None:
        name = f"within {format_number(scores.tolerance)} of the predictor"
        lines.append(_format_line(name, f"{scores.within_tolerance:.1%}"))
    if scores.against_truth is not None:
        lines.append(_format_line("performance (against the truth)", scores.against_truth))
        lines += _format_relative_errors(scores.against_truth)
    return lines


def _format_relative_errors(metrics: Metrics) -> list[str]:
    """Return a continuation line with the relative error and the deviances, if any applies."""
    if not isinstance(metrics, NumberMetrics):
        return []
    parts = (
        [] if metrics.relative_error is None else [f"relative error {format_relative_error(metrics.relative_error)}"]
    )
    deviances = {"Poisson": metrics.poisson_deviance, "gamma": metrics.gamma_deviance}
    parts += [f"{name} deviance {format_approximate(value)}" for name, value in deviances.items() if value is not None]
    return [" " * _NAME_WIDTH + ", ".join(parts)] if parts else []


def _format_class_lines(scores: Scores) -> list[str]:
    """Return the recall and precision against the predictor, limited to the classes with the lowest recall."""
    if not isinstance(scores.against_predictor, ClassMetrics):
        return []
    table = scores.against_predictor.per_class
    displayed = table if len(table) <= _MAX_DISPLAYED_CLASSES else table.nsmallest(_MAX_DISPLAYED_CLASSES, "recall")
    total = table["rows"].sum()
    lines = ["by class, against the predictor:"]
    for label, metrics in zip(displayed.index.tolist(), displayed.to_dict("records"), strict=True):
        lines.append(_format_line(f"  {label!r}", _format_class_metrics(metrics, total)))
    if len(displayed) < len(table):
        lines.append(f"  and {len(table) - len(displayed):,} more, with no lower recall")
    return lines


def _format_class_metrics(metrics: dict, total: float) -> str:
    if not metrics["rows"]:
        return "only the rules give it"
    fraction = metrics["rows"] / total
    return f"recall {metrics['recall']:.3f}, precision {metrics['precision']:.3f}, {fraction:.1%} of the rows"


@dataclass(frozen=True, eq=False, repr=False)
class Scores(TableResult):
    """The result of `Theory.evaluate`. No row is dropped: a deferred or unmatched row counts as an error.

    Attributes
    ----------
    against_predictor, against_truth : ClassMetrics, NumberMetrics or None
    n_rows, n_rules, n_conditions : int
        Integer weights count as frequencies.
    coverage : float
        The fraction of the rows that a rule predicts.
    per_rule : DataFrame
        Each rule's conditions, rows, coverage, fidelity and performance; for regression also its MAE and MSE and,
        where they apply, its relative error and deviances, in columns such as `fidelity_relative_error`. For the
        class in `risk_of`, it has the `model_probability` and the `observed_rate`, whose 95% interval runs from
        `observed_low` to `observed_high`.
    deferred : float
        The fraction of the rows that the rules defer to the model.
    answered : Scores or None
        If the theory defers: the scores on the covered rows, to which a certificate applies. None if no rule defers,
        or if no row is covered.
    tolerance, within_tolerance : float or None
        The certificate's tolerance for numbers, and the fraction of the predictions within it of the predictor's.
    is_weighted : bool
        Whether the rows had non-integer weights.

    Examples
    --------
    >>> import psyke_ext as px
    >>> theory = px.CART(lambda rows: rows[:, 0] > 2).extract([[1], [2], [3], [4]])
    >>> theory.evaluate([[0], [9]], y=[False, True]).per_rule["rows"].tolist()
    [1, 1]
    """

    against_predictor: Metrics | None
    against_truth: Metrics | None
    n_rows: int
    coverage: float
    n_rules: int
    n_conditions: int
    per_rule: pd.DataFrame
    deferred: float = 0.0
    answered: Scores | None = None
    tolerance: float | None = None
    within_tolerance: float | None = None
    is_weighted: bool = False

    @property
    def fidelity(self) -> float | None:
        """Accuracy or R² against the predictor."""
        return None if self.against_predictor is None else self.against_predictor.score

    @property
    def performance(self) -> float | None:
        """Accuracy or R² against the true outputs."""
        return None if self.against_truth is None else self.against_truth.score

    @override
    def __str__(self) -> str:
        return _format_scores(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw each rule's rows and fidelity or, with no predictor, its performance, and return the matplotlib axes.

        For regression, the mean absolute error replaces the score.
        """
        from psyke_ext.plotting.theories import plot_rule_table  # loads matplotlib

        score = next((name for name in ("fidelity", "performance") if name in self.per_rule), None)
        if f"{score}_mae" in self.per_rule:
            return plot_rule_table(self.per_rule, "rows", f"{score}_mae", ax, is_error=True)
        return plot_rule_table(self.per_rule, "rows", score, ax)

    @override
    def _format_caption(self) -> str:
        return str(self)

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        # A rule's R² is its contribution to the total, and is misleading in isolation.
        r2_columns = [name for name in ("fidelity", "performance") if f"{name}_mae" in self.per_rule]
        return self.per_rule.drop(columns=["n_conditions", *r2_columns])


def evaluate(
    theory: Theory,
    X: TableLike,
    y: ColumnLike | None = None,
    predictor: Predictor | None = None,
    sample_weight: ColumnLike | None = None,
) -> Scores:
    """Implement `Theory.evaluate`, which documents the parameters."""
    rows = ScoredRows.from_table(theory, X, y, predictor, sample_weight)
    if rows.model_predictions is not None and theory.schema.classes is not None:
        _warn_low_recall(rows, rows.model_predictions)
    violation = describe_certificate_violation(rows)
    if violation:
        warn_caller(violation)
    return compute_scores(rows)


def compute_scores(rows: ScoredRows) -> Scores:
    """Return the result of `evaluate`, without its warnings."""
    scores = _score_all_rows(rows)
    is_covered = rows.is_covered
    if rows.theory.defers and is_covered.any():
        return replace(scores, answered=_score_all_rows(rows.take(is_covered)))
    return scores


def _score_all_rows(rows: ScoredRows) -> Scores:
    references = {"fidelity": rows.model_predictions, "performance": rows.y_true}
    comparisons = {name: rows.compare_with(values) for name, values in references.items() if values is not None}
    metrics = {name: comparison.metrics for name, comparison in comparisons.items()}
    theory = rows.theory
    is_within_tolerance = rows.is_within_tolerance
    return Scores(
        against_predictor=metrics.get("fidelity"),
        against_truth=metrics.get("performance"),
        n_rows=int(rows.counts.sum()),
        coverage=rows.compute_mean(rows.is_covered),
        n_rules=len(theory.rules),
        n_conditions=sum(rule.n_conditions for rule in theory.rules),
        per_rule=_build_rule_table(rows, comparisons),
        deferred=rows.compute_mean(rows.is_deferred),
        tolerance=theory.certificate.tolerance if theory.certificate else None,
        within_tolerance=None if is_within_tolerance is None else rows.compute_mean(is_within_tolerance),
        is_weighted=not rows.has_frequency_weights,
    )
