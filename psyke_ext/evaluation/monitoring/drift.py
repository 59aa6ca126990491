"""`Theory.monitor`: tests for drift in fidelity, in the rules' coverage, and in the feature values.

Each statistic is compared with its least biased recorded value. Novel values are out of range, of an unseen category,
or newly missing. Some occur by chance: of n + 1 exchangeable rows, each is equally likely to be the minimum or the
maximum, so a new row falls outside the range of n training rows with probability 2 / (n + 1).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from psyke_ext.errors import OracleError
from psyke_ext.evaluation.monitoring.hypothesis_tests import (
    MIN_ROWS_FOR_R2,
    AccuracyTest,
    Proportion,
    R2Test,
    RecordedFidelity,
    RecordedVariance,
    compute_difference_p_value,
    compute_increase_p_value,
    count_thresholds,
    estimate_optimism,
)
from psyke_ext.evaluation.monitoring.result import (
    CertificateStatus,
    DriftFinding,
    DriftTestFamily,
    Monitoring,
    apply_bonferroni_correction,
)
from psyke_ext.evaluation.scored_rows import ScoredRows
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.encoding import (
    MISSING_CODE,
    Table,
    encode_columns,
    get_column,
    is_polars,
    locate_columns,
    take_rows,
    to_table,
)
from psyke_ext.rules.features import Feature
from psyke_ext.rules.provenance import HeldOut
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.rule import sum_by_group
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import normalize_category
from psyke_ext.type_aliases import ColumnLike, Predictor, TableLike
from psyke_ext.validation import OPEN_UNIT_INTERVAL

_CALIBRATION_OPTIMISM = 1.0  # the calibration rows determine one choice: the selected candidate

_OUTSIDE_RANGE = "outside range"
_MAX_DISPLAYED_CATEGORIES = 3


def _get_held_out(theory: Theory) -> HeldOut | None:
    return theory.provenance.held_out if theory.provenance else None


def _get_real_certificate(theory: Theory) -> Certificate | None:
    """Return the certificate if it was confirmed on real rows, and otherwise None."""
    certificate = theory.certificate
    if certificate is None or not certificate.confirmed:
        return None
    return None if certificate.local and certificate.local.confirmed_on != "real" else certificate


def _is_missing_weights(rows: ScoredRows) -> bool:
    """Return whether the recorded fidelity is weighted and `rows` are not, which makes the two incomparable."""
    held_out = _get_held_out(rows.theory)
    return held_out is not None and held_out.is_weighted and rows.has_frequency_weights


def _check_fidelities(rows: ScoredRows) -> list[DriftFinding]:
    """Test the overall, per-rule and certified fidelities. `rows` must have model predictions."""
    held_out = _get_held_out(rows.theory)
    if held_out and not held_out.is_weighted:
        rows = _use_frequency_weights(rows)
    findings = [_check_overall_fidelity(rows), *_check_rule_fidelities(rows)]
    if _is_missing_weights(rows):
        findings = [replace(finding, p_value=math.nan) for finding in findings]
    certificate = _get_real_certificate(rows.theory)
    if certificate and rows.is_covered.any():
        findings.append(_check_certified_bound(_use_frequency_weights(rows), certificate))
    return findings


def _use_frequency_weights(rows: ScoredRows) -> ScoredRows:
    """Return `rows` with non-integer weights replaced by ones."""
    return replace(rows, weights=rows.counts.astype(float))


def _check_overall_fidelity(rows: ScoredRows) -> DriftFinding:
    theory = rows.theory
    held_out = _get_held_out(theory)
    certificate = _get_real_certificate(theory)
    fidelity_test = _build_fidelity_test(rows)
    mask = rows.is_covered
    measure = "fidelity"
    if held_out and theory.schema.classes is None:
        mask = np.ones(len(mask), dtype=bool)  # a recorded R² includes the loss on uncovered rows
        record: RecordedFidelity | None = RecordedFidelity(held_out.fidelity, held_out.n_rows, "held-out")
    elif held_out and held_out.coverage:
        n_covered = max(round(held_out.n_rows * held_out.coverage), 1)
        record = RecordedFidelity(held_out.fidelity / held_out.coverage, n_covered, "held-out")
    elif certificate:
        fidelity_test = AccuracyTest(rows.matches_model, rows.counts.astype(float), rows.counts)
        measure = "fidelity" if certificate.tolerance is None else "within tolerance"
        observed = certificate.observed_fidelity or 0.0
        record = RecordedFidelity(observed, certificate.n_answered, "calibration", _CALIBRATION_OPTIMISM)
    else:
        record = _compute_training_fidelity(rows)
    subject = "all rows" if mask.all() else "answered rows"
    return _build_fidelity_finding(DriftTestFamily.FIDELITY, measure, subject, fidelity_test, mask, record)


def _compute_training_fidelity(rows: ScoredRows) -> RecordedFidelity | None:
    """Return the mean training fidelity of the non-deferring rules, or None if any lacks statistics."""
    theory = rows.theory
    rules = {index: rule for index, rule in enumerate(theory.rules) if not rule.output.defers and rule.support != 0}
    if not rules or any(rule.support is None or rule.fidelity is None for rule in rules.values()):
        return None
    supports = np.array([rule.support for rule in rules.values()])
    fidelities = np.array([rule.fidelity for rule in rules.values()])
    # Supports ignore non-integer weights, so each rule's mean weight is estimated from the new rows.
    relative_weights = rows.weights / rows.counts
    mean_weights = [
        relative_weights[rows.rule_indices == i].mean() if i in rows.rule_indices else relative_weights.mean()
        for i in rules
    ]
    fidelity = float(np.average(fidelities, weights=supports * mean_weights))
    return RecordedFidelity(fidelity, int(supports.sum()), "training", estimate_optimism(theory.rules, theory.schema))


def _check_rule_fidelities(rows: ScoredRows) -> list[DriftFinding]:
    theory = rows.theory
    fidelity_test = _build_fidelity_test(rows)
    total_optimism = estimate_optimism(theory.rules, theory.schema)
    total_support = sum(rule.support or 0 for rule in theory.rules)
    findings = []
    for index, rule in enumerate(theory.rules):
        if rule.output.defers:
            continue
        record = None
        if rule.support and rule.fidelity is not None:
            # The other rules add optimism too, by removing rows that this rule would mispredict.
            optimism = estimate_optimism([rule], theory.schema) + total_optimism * rule.support / total_support
            record = RecordedFidelity(rule.fidelity, rule.support, "training", min(optimism, total_optimism))
        mask = rows.rule_indices == index
        family = DriftTestFamily.RULE_FIDELITY
        findings.append(_build_fidelity_finding(family, "fidelity", f"rule {index + 1}", fidelity_test, mask, record))
    return findings


def _build_fidelity_finding(
    family: DriftTestFamily,
    measure: str,
    subject: str,
    fidelity_test: AccuracyTest | R2Test,
    mask: np.ndarray,
    record: RecordedFidelity | None,
) -> DriftFinding:
    fidelity, low, high, p_value = fidelity_test.measure_fidelity(mask, record)
    n_rows = int(fidelity_test.counts[mask].sum())
    finding = DriftFinding(family, measure, subject, fidelity, low, high, n_rows, p_value=p_value)
    if record is None:
        return finding
    return replace(finding, recorded=record.fidelity, recorded_on=record.source, recorded_rows=record.n_rows)


def _check_certified_bound(rows: ScoredRows, certificate: Certificate) -> DriftFinding:
    """Test against the certified fidelity. It is a constant, so only the new rows have sampling error."""
    is_covered = rows.is_covered
    new = Proportion.from_indicators(rows.matches_model[is_covered], rows.counts[is_covered])
    n_rows = int(new.n_rows)
    return DriftFinding(
        DriftTestFamily.CERTIFICATE,
        "certified bound",
        "answered rows",
        new.value,
        *new.interval,
        n_rows,
        recorded=certificate.fidelity,
        recorded_on="calibration",
        recorded_rows=certificate.n_answered,
        p_value=float(binom.cdf(round(new.value * n_rows), n_rows, certificate.fidelity)),
    )


def _build_fidelity_test(rows: ScoredRows) -> AccuracyTest | R2Test:
    assert rows.model_predictions is not None
    comparison = rows.compare_with(rows.model_predictions)
    if rows.theory.schema.classes is not None:
        return AccuracyTest(comparison.agreement.astype(bool), rows.weights, rows.counts)
    min_variance = _estimate_recorded_variance(rows)
    return R2Test(comparison.errors["mse"], rows.model_predictions, rows.weights, rows.counts, min_variance)


def _estimate_recorded_variance(rows: ScoredRows) -> RecordedVariance:
    """Estimate the variance of the rules' outputs from their supports, using an equation's mean on the new rows."""
    outputs = []
    supports = []
    for index, rule in enumerate(rows.theory.rules):
        if rule.output.defers or not rule.support:
            continue
        mask = rows.rule_indices == index
        output = rule.output.plain if rule.output.is_fixed else rows.compute_mean(rows.theory_predictions, mask)
        if not math.isnan(output):
            outputs.append(output)
            supports.append(rule.support)
    if len(set(outputs)) < 2 or not rows.has_frequency_weights:
        return RecordedVariance()
    total_support = sum(rule.support or 0 for rule in rows.theory.rules)
    squared_deviations = (np.array(outputs) - np.average(outputs, weights=supports)) ** 2
    variance = float(np.average(squared_deviations, weights=supports))
    relative_spread = math.sqrt(np.average((squared_deviations / variance - 1) ** 2, weights=supports))
    return RecordedVariance(variance * sum(supports) / total_support, relative_spread)


def _count_training_rows(theory: Theory) -> int | None:
    """Return the number of rows behind the supports and ranges, or None if it is not recorded."""
    supports = [rule.support for rule in theory.rules]
    total = sum(support or 0 for support in supports)
    if theory.provenance and theory.provenance.n_rows:
        return max(theory.provenance.n_rows, total)
    counts_every_row = None not in supports and not theory.rules[-1].conditions
    return total if counts_every_row and total else None


def _check_rule_coverages(rows: ScoredRows) -> list[DriftFinding]:
    """Test each rule's coverage. Like supports, the counts use integer weights and ignore other weights."""
    theory = rows.theory
    n_rows = int(rows.counts.sum())
    n_training = _count_training_rows(theory)
    n_thresholds = count_thresholds(theory.rules)
    counts = sum_by_group(rows.rule_indices, len(theory.rules), rows.counts)
    findings = []
    for number, (rule, count) in enumerate(zip(theory.rules, counts, strict=True), 1):
        new = Proportion(count / n_rows, n_rows)
        finding = DriftFinding(DriftTestFamily.COVERAGE, "share", f"rule {number}", new.value, *new.interval, n_rows)
        if n_training and rule.support is not None:
            recorded = Proportion(rule.support / n_training, n_training)
            # A fitted threshold tends to lie just beside a training row, which it takes from some other rule.
            slack_rows = count_thresholds([rule]) + n_thresholds * recorded.value
            finding = _compare_proportions(finding, new, recorded, "training", slack_rows)
        findings.append(finding)
    if theory.defers or theory.rules[-1].conditions:
        findings.append(_check_overall_coverage(rows))
    return findings


def _check_overall_coverage(rows: ScoredRows) -> DriftFinding:
    theory = rows.theory
    new = Proportion.from_indicators(rows.is_covered, rows.counts)
    n_rows = int(rows.counts.sum())
    finding = DriftFinding(DriftTestFamily.COVERAGE, "share", "answered rows", new.value, *new.interval, n_rows)
    held_out = _get_held_out(theory)
    if held_out and not held_out.is_weighted:
        return _compare_proportions(finding, new, Proportion(held_out.coverage, held_out.n_rows), "held-out")
    certificate = theory.certificate
    if certificate and certificate.confirmed and not certificate.local:
        return _compare_proportions(finding, new, Proportion(certificate.coverage, certificate.n_rows), "calibration")
    return finding


def _compare_proportions(
    finding: DriftFinding, new: Proportion, recorded: Proportion, source: str, slack_rows: float = 0
) -> DriftFinding:
    p_value = compute_difference_p_value(recorded, new, slack_rows)
    n_rows = int(recorded.n_rows)
    return replace(finding, recorded=recorded.value, recorded_on=source, recorded_rows=n_rows, p_value=p_value)


@dataclass(frozen=True)
class _NovelValues:
    """One kind of novel value in one column.

    Attributes
    ----------
    is_new : array of shape (n_rows,)
    max_expected_count : int
        The maximum number of n + 1 exchangeable rows that can be novel in this way relative to the other n.
    """

    measure: str
    feature: str
    is_new: np.ndarray
    max_expected_count: int
    detail: str = ""

    def to_finding(self, counts: np.ndarray, n_training: int | None) -> DriftFinding:
        """Test the rate of novel values. Without `n_training`, the expected rate is unknown and no test is run."""
        new = Proportion.from_indicators(self.is_new, counts)
        n_rows = int(new.n_rows)
        finding = DriftFinding(
            DriftTestFamily.VALUES, self.measure, self.feature, new.value, *new.interval, n_rows, detail=self.detail
        )
        if not n_training:
            return finding
        # With no recorded successes, Fisher's test expects one novel row; each recorded success adds one.
        p_value = compute_increase_p_value(Proportion(0, n_training).add_successes(self.max_expected_count - 1), new)
        rate = min(self.max_expected_count / (n_training + 1), 1.0)
        return replace(finding, recorded=rate, recorded_on="training", recorded_rows=n_training, p_value=p_value)


def _find_novel_values(schema: Schema, table: Table) -> list[_NovelValues]:
    """Find the novel values of every usable feature, since the model may depend on those that no rule uses."""
    column_indices = locate_columns(schema, table)
    novelties = []
    for name, values in encode_columns(schema, table, schema.usable).items():
        feature = schema[name]
        if feature.is_number and (feature.low is not None or feature.high is not None):
            novelties.append(_find_out_of_range_values(feature, values))
        if feature.kind == "categorical" and feature.categories:
            cells = np.asarray(get_column(table, column_indices[name]))
            novelties.append(_find_unseen_categories(feature, values, cells))
        if not feature.missing:
            is_missing = np.isnan(values) if feature.is_number else values == MISSING_CODE
            novelties.append(_NovelValues("new gaps", name, is_missing, max_expected_count=1))
    return novelties


def _find_out_of_range_values(feature: Feature, values: np.ndarray) -> _NovelValues:
    format_value = feature.time_scale.text if feature.time_scale else format_approximate
    is_outside = np.zeros(len(values), dtype=bool)
    details = []
    if feature.low is not None and (values < feature.low).any():
        is_outside |= values < feature.low
        details.append(f"down to {format_value(np.nanmin(values))}, from {format_value(feature.low)}")
    if feature.high is not None and (values > feature.high).any():
        is_outside |= values > feature.high
        details.append(f"up to {format_value(np.nanmax(values))}, from {format_value(feature.high)}")
    return _NovelValues(_OUTSIDE_RANGE, feature.name, is_outside, max_expected_count=2, detail="; ".join(details))


def _find_unseen_categories(feature: Feature, codes: np.ndarray, cells: np.ndarray) -> _NovelValues:
    is_new = codes == len(feature.categories)
    most_frequent = pd.Series(cells[is_new], dtype=object).value_counts().index
    detail = ", ".join(f"{normalize_category(value)!r:.40}" for value in most_frequent[:_MAX_DISPLAYED_CATEGORIES])
    if len(most_frequent) > _MAX_DISPLAYED_CATEGORIES:
        detail += f" and {len(most_frequent) - _MAX_DISPLAYED_CATEGORIES:,} more"
    # The categories' counts are not recorded, so each may have been seen only once.
    return _NovelValues("new categories", feature.name, is_new, len(feature.categories) + 1, detail)


def monitor(
    theory: Theory,
    X: TableLike,
    model: Predictor | None = None,
    *,
    sample_weight: ColumnLike | None = None,
    significance: float = 0.05,
) -> Monitoring:
    """Implement `Theory.monitor`, which documents the parameters."""
    OPEN_UNIT_INTERVAL.validate("significance", significance)
    table = to_table(X)
    rows = ScoredRows.from_table(theory, table, sample_weight=sample_weight)
    table = rows.select_rows(table)
    novelties = _find_novel_values(theory.schema, table)
    n_training = _count_training_rows(theory)
    findings = _check_rule_coverages(rows)
    findings += [novelty.to_finding(rows.counts, n_training) for novelty in novelties]

    notes = []
    if model is None:
        notes.append("No model is given, so fidelity is not tested.")
    else:
        polars_schema = getattr(X, "schema", None) if is_polars(X) else None
        labeled_rows, failure_notes = _add_model_predictions(rows, table, model, novelties, polars_schema)
        findings = [*_check_fidelities(labeled_rows), *findings]
        notes += [*failure_notes, *_build_fidelity_notes(labeled_rows, findings)]
    if n_training is None or any(rule.support is None for rule in theory.rules):
        notes.append("What has no recorded figure is shown, but not tested.")

    findings = apply_bonferroni_correction(findings, significance)
    status = _determine_certificate_status(theory, findings)
    return Monitoring(tuple(findings), status, int(rows.counts.sum()), float(significance), tuple(notes))


def _add_model_predictions(
    rows: ScoredRows, table: Table, model: Any, novelties: Sequence[_NovelValues], polars_schema: Any
) -> tuple[ScoredRows, list[str]]:
    """Return `rows` with model predictions, and notes. If the model fails on novel values, exclude those rows."""
    from psyke_ext.oracle import Oracle  # loads scikit-learn

    oracle = Oracle.for_schema(model, rows.theory.schema)
    oracle.polars_schema = polars_schema

    def score_rows(subset: Table, weights: np.ndarray) -> ScoredRows:
        predictions = oracle.predict(subset)
        return ScoredRows.from_table(rows.theory, subset, sample_weight=weights, model_predictions=predictions)

    try:
        return score_rows(table, rows.weights), []
    except OracleError as error:
        is_novel = np.zeros(len(table), dtype=bool)
        for novelty in novelties:
            if novelty.measure != _OUTSIDE_RANGE:
                is_novel |= novelty.is_new
        if not is_novel.any() or is_novel.all():
            raise
        retained_rows = np.flatnonzero(~is_novel)
        excluded_count = format_count(int(rows.counts[is_novel].sum()), "row")
        reason = str(error).splitlines()[0]
        note = f"Fidelity leaves out {excluded_count} with a new gap or category, since the model fails there: {reason}"
        return score_rows(take_rows(table, retained_rows), rows.weights[retained_rows]), [note]


def _build_fidelity_notes(rows: ScoredRows, findings: Sequence[DriftFinding]) -> list[str]:
    (overall,) = (finding for finding in findings if finding.family is DriftTestFamily.FIDELITY)
    notes = []
    if _is_missing_weights(rows):
        notes.append("The recorded fidelity is weighted and these rows are not, so it is not tested; give weights.")
    elif rows.theory.schema.classes is None and 0 < overall.rows < MIN_ROWS_FOR_R2 and not overall.is_tested:
        notes.append(f"An R² is tested only on {MIN_ROWS_FOR_R2} rows or more.")
    fidelities = [finding for finding in findings if finding.measure == "fidelity" and finding.is_tested]
    if any(finding.recorded_on == "training" for finding in fidelities):
        notes.append("A fidelity on training rows is optimistic, so only a larger fall from it counts as a change.")
    if overall.recorded_on in ("", "training"):
        notes.append("For a sharp test, record a held-out fidelity with Theory.tested_on.")
    return notes


def _determine_certificate_status(theory: Theory, findings: Sequence[DriftFinding]) -> CertificateStatus | None:
    if _get_real_certificate(theory) is None:
        return None
    bound_finding = next((finding for finding in findings if finding.family is DriftTestFamily.CERTIFICATE), None)
    if bound_finding is None:
        return "unknown"
    if bound_finding.changed:
        return "broken"
    # After any change the calibration no longer applies, so the new rows alone must confirm the bound.
    is_reconfirmed = bound_finding.low >= bound_finding.recorded
    return "unknown" if any(finding.changed for finding in findings) and not is_reconfirmed else "stands"
