"""Two-sample tests between recorded and new statistics. Both samples have sampling error.

Training statistics are biased. Each choice in fitting (a feature, a threshold, an output, a coefficient) gains some
training likelihood by chance. The *optimism* of some rules estimates that gain in nats, as in Akaike's criterion. It is
not a proven bound: benchmarks/monitoring.py measures the remaining false alarm rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import hypergeom
from scipy.stats import t as student

from psyke_ext.data.weights import compute_effective_sample_size
from psyke_ext.rules.premises import flatten_conditions
from psyke_ext.rules.risk import compute_wilson_interval
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema

_MAX_EXACT_TEST_ROWS = 1e7  # the exact test is slower with more rows, which would add negligible power

_MAX_ERROR_RATE = 1 - 1e-12

MIN_ROWS_FOR_R2 = 30  # fewer rows cannot estimate the variance of the squared errors
_R2_EPSILON = 1e-6  # of a recorded R²


class Proportion(NamedTuple):
    """A proportion with its effective sample size."""

    value: float
    n_rows: float

    @classmethod
    def from_indicators(cls, indicators: np.ndarray, weights: np.ndarray, is_frequency: bool = True) -> Proportion:
        """Compute the weighted mean of `indicators`. Both arrays have the shape (n_rows,), with n_rows >= 1."""
        value = float(np.average(indicators, weights=weights))
        if is_frequency:
            return cls(value, float(weights.sum()))
        n_rows = compute_effective_sample_size(weights)
        # If the successes have large weights, the proportion is less precise than Kish's formula suggests.
        variance = float(((weights / weights.sum() * (indicators - value)) ** 2).sum())
        if indicators.any() and not indicators.all() and variance:
            n_rows = min(n_rows, value * (1 - value) / variance)
        return cls(value, max(n_rows, 1.0))

    @property
    def interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.value, self.n_rows)

    @property
    def complement(self) -> Proportion:
        return Proportion(1 - self.value, self.n_rows)

    def add_successes(self, n_rows: float) -> Proportion:
        """Return the proportion with `n_rows` of its failures counted as successes."""
        return Proportion(min(self.value + n_rows / self.n_rows, 1.0), self.n_rows)


def compute_increase_p_value(recorded: Proportion, new: Proportion) -> float:
    """Return the one-sided p-value of Fisher's exact test."""
    recorded_successes, recorded_rows = _to_counts(recorded)
    new_successes, new_rows = _to_counts(new)
    if not new_successes:
        return 1.0
    total_successes = recorded_successes + new_successes
    return float(hypergeom.sf(new_successes - 1, recorded_rows + new_rows, total_successes, new_rows))


def compute_difference_p_value(recorded: Proportion, new: Proportion, slack_rows: float = 0) -> float:
    """Return the two-sided p-value, allowing the recorded proportion a bias of up to `slack_rows` rows."""
    increase_p_value = compute_increase_p_value(recorded.add_successes(slack_rows), new)
    decrease_p_value = compute_increase_p_value(recorded.complement.add_successes(slack_rows), new.complement)
    return min(2 * increase_p_value, 2 * decrease_p_value, 1.0)


def _to_counts(proportion: Proportion) -> tuple[int, int]:
    n_rows = math.ceil(min(proportion.n_rows, _MAX_EXACT_TEST_ROWS))
    return round(proportion.value * n_rows), n_rows


def count_thresholds(rules: Sequence[Rule]) -> int:
    """Count the distinct one-sided conditions in `rules`."""
    conditions = (condition for rule in rules for condition in flatten_conditions(rule.conditions))
    return len({side for condition in conditions for side in condition.split_sides()})


def estimate_optimism(rules: Sequence[Rule], schema: Schema) -> float:
    """Return one nat per output, plus an amount per threshold or term that grows with the number of features."""
    n_choices = count_thresholds(rules) + sum(len(rule.output.inputs) for rule in rules)
    return len(rules) + n_choices * (1 + math.log(len(schema.usable) or 1) / 2)


def correct_error_rate(errors: Proportion, optimism: float) -> Proportion:
    """Return the highest true error rate that is consistent with the recorded one under this `optimism`.

    For example, with an optimism of 20 on 1,000 rows, a recorded 10% may really be 17%, and a recorded 0% may be 2%.
    """

    def compute_excess_divergence(rate: float) -> float:
        divergence = rel_entr(errors.value, rate) + rel_entr(1 - errors.value, 1 - rate)
        return errors.n_rows * divergence - optimism

    if not optimism:
        return errors
    if errors.value >= _MAX_ERROR_RATE or compute_excess_divergence(_MAX_ERROR_RATE) <= 0:
        return Proportion(1.0, errors.n_rows)
    return Proportion(brentq(compute_excess_divergence, errors.value, _MAX_ERROR_RATE), errors.n_rows)


def correct_loss(loss: float, relative_spread: float, n_rows: float, optimism: float) -> float:
    """Correct a loss of 1 - R² for `optimism`. `relative_spread` is its coefficient of variation across rows."""
    per_row = optimism / n_rows
    return loss * (1 + relative_spread * math.sqrt(2 * per_row)) + per_row


class RecordedFidelity(NamedTuple):
    """A recorded fidelity, with the `estimate_optimism` of the rows on which it was measured."""

    fidelity: float
    n_rows: int
    source: str
    optimism: float = 0.0


class FidelityTestResult(NamedTuple):
    """A fidelity with its 95% interval, and the p-value of its decrease. Unavailable values are NaN."""

    fidelity: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan


@dataclass(frozen=True)
class AccuracyTest:
    """A test of fidelity as accuracy against the model. Arrays have the shape (n_rows,)."""

    is_correct: np.ndarray
    weights: np.ndarray
    counts: np.ndarray

    def measure_fidelity(self, mask: np.ndarray, record: RecordedFidelity | None) -> FidelityTestResult:
        """Measure the fidelity on the rows in `mask`, and test it against `record`."""
        if not mask.any():
            return FidelityTestResult()
        is_frequency = np.array_equal(self.weights, self.counts)
        new = Proportion.from_indicators(self.is_correct[mask], self.weights[mask], is_frequency)
        if record is None:
            return FidelityTestResult(new.value, *new.interval)
        # The recorded rows are assumed to lose as much precision to their weights as the new ones.
        efficiency = new.n_rows / self.counts[mask].sum()
        errors = Proportion(min(max(1 - record.fidelity, 0.0), 1.0), record.n_rows * efficiency)
        p_value = compute_increase_p_value(correct_error_rate(errors, record.optimism), new.complement)
        return FidelityTestResult(new.value, *new.interval, p_value)


class RecordedVariance(NamedTuple):
    """The variance of the rules' training predictions, and the relative standard deviation of a row's contribution."""

    value: float = 0.0
    relative_spread: float = 0.0


@dataclass(frozen=True)
class R2Test:
    """A test of fidelity as R²: one minus the *loss*, the mean squared error over the variance of the model's outputs.

    Attributes
    ----------
    squared_errors, model_predictions, weights, counts : array of shape (n_rows,)
    min_variance : RecordedVariance
        A lower bound on the denominator in the test. New rows that by chance lack a rare, extreme group have a lower
        variance, and so a low R² although the errors are unchanged.
    """

    squared_errors: np.ndarray
    model_predictions: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    min_variance: RecordedVariance

    def measure_fidelity(self, mask: np.ndarray, record: RecordedFidelity | None) -> FidelityTestResult:
        """Measure the fidelity on the rows in `mask`, and test it against `record`."""
        if not mask.any():
            return FidelityTestResult()
        variance = self._variance or self.min_variance.value
        if not variance:  # a constant model has no R², so only a match counts
            is_match = np.sqrt(self.squared_errors) <= _R2_EPSILON * np.abs(self.model_predictions)
            return AccuracyTest(is_match, self.weights, self.counts).measure_fidelity(mask, record)
        loss, standard_error = self._compute_loss(mask, variance)
        n_rows = int(self.counts[mask].sum())
        if n_rows < MIN_ROWS_FOR_R2:
            return FidelityTestResult(1 - loss)
        margin = float(student.ppf(0.975, n_rows - 1)) * standard_error
        p_value = math.nan if record is None else self._compute_decrease_p_value(mask, record)
        return FidelityTestResult(1 - loss, 1 - loss - margin, min(1 - loss + margin, 1.0), p_value)

    def _compute_decrease_p_value(self, mask: np.ndarray, record: RecordedFidelity) -> float:
        """Run a one-sided t-test. Under the null hypothesis, the recorded and the new rows have equal variance."""
        loss, standard_error = self._compute_loss(mask, max(self._variance, self.min_variance.value))
        if loss <= _R2_EPSILON:
            return 1.0
        n_rows = int(self.counts[mask].sum())
        spread = standard_error * math.sqrt(n_rows)
        recorded_loss = 1 - record.fidelity
        excess = loss - correct_loss(recorded_loss, spread / loss, record.n_rows, record.optimism) - _R2_EPSILON
        recorded_spread = spread
        if self._variance < self.min_variance.value:  # the absent extreme rows made the record less precise
            recorded_spread = math.hypot(spread, recorded_loss * self.min_variance.relative_spread)
        combined_error = math.hypot(standard_error, recorded_spread / math.sqrt(record.n_rows))
        if not combined_error:
            return float(excess <= 0)
        return float(student.sf(excess / combined_error, max(min(n_rows, record.n_rows) - 1, 1)))

    def _compute_loss(self, mask: np.ndarray, variance: float) -> tuple[float, float]:
        """Return the loss and its delta-method standard error. A row affects both the error and the variance."""
        losses = self.squared_errors / variance
        loss = float(np.average(losses[mask], weights=self.weights[mask]))
        error_terms = mask * (losses - loss) / self._compute_mean(mask)
        variance_terms = loss * (self._squared_deviations - self._variance) / variance
        influences = (error_terms - variance_terms) * self.weights / self.weights.sum()
        return loss, math.sqrt((influences**2 / self.counts).sum())

    @cached_property
    def _squared_deviations(self) -> np.ndarray:
        return (self.model_predictions - self._compute_mean(self.model_predictions)) ** 2

    @cached_property
    def _variance(self) -> float:
        return self._compute_mean(self._squared_deviations) if np.ptp(self.model_predictions) else 0.0

    def _compute_mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))
