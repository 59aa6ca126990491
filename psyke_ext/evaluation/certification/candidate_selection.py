"""Selection of the rule list with the highest coverage whose fidelity the calibration rows confirm.

On i.i.d. rows, the error count among the covered rows is binomial, so one list has an exact test (Clopper and Pearson).
Testing many lists is valid only in an order that is fixed in advance: if each is tested only after its predecessors
have passed, the first false one decides, and it passes with probability at most 1 - confidence. This is the fixed
sequence of Learn then Test (Angelopoulos et al., 2021). The order is therefore computed on the *search sample*: it
starts at the list with the highest power, and continues by increasing coverage.

The exact test counts one row of each sampling unit, so large and small units have equal weight. However, new rows come
mostly from the large units, and ties that were classified as copies may be natural. `PerRowCheck` therefore counts
every row. It can only reject lists, so it does not reduce the confidence of the exact test.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import beta, binom, norm

from psyke_ext.data.sample import Sample
from psyke_ext.evaluation.certification.calibration import CalibrationRows
from psyke_ext.extractors.distiller.selective import compute_coverage_and_errors
from psyke_ext.rules.certificate import Candidate, Certificate
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.rule import Rule, sum_by_group

_NORMAL_QUINTILES = norm.ppf([0.1, 0.3, 0.5, 0.7, 0.9])  # midpoints; the number of covered rows is random too
_SAMPLE_SIZE_MULTIPLIERS = np.geomspace(1, 100, 33)  # of the minimum size; larger estimates are unreliable
_TARGET_POWER = 0.85

_MAX_DEFERRAL_STEPS = 64  # a longer theory defers several rules per step

_ESTIMATE_PRIOR_ROWS = 100  # in calibration rows; the search sample is larger, but it chose the rules


@dataclass(frozen=True)
class BinomialTest:
    """An exact test that a theory's fidelity is at least `fidelity`, at the level `confidence`."""

    fidelity: float
    confidence: float

    @property
    def max_error_rate(self) -> float:
        return 1 - self.fidelity

    def is_passed(self, n_errors: int, n_covered: int) -> bool:
        """Return whether the error count rejects every fidelity below the target."""
        return bool(binom.cdf(n_errors, n_covered, self.max_error_rate) <= 1 - self.confidence)

    def compute_max_errors(self, n_covered: ArrayLike) -> np.ndarray:
        """Return the maximum passing error count for each `n_covered`, or -1 if there are too few rows to pass."""
        n_errors = binom.ppf(1 - self.confidence, n_covered, self.max_error_rate)
        is_too_many = binom.cdf(n_errors, n_covered, self.max_error_rate) > 1 - self.confidence
        return (n_errors - is_too_many).astype(int)

    def compute_certifiable_error_rate(self, coverage: float, n_rows: int) -> float:
        """Return the true error rate at which a theory with this `coverage` of `n_rows` rows has a power of 0.5.

        If it covers too few rows to pass, only a higher coverage can succeed, and the result is `max_error_rate`.
        """
        n_covered = int(coverage * n_rows)
        max_errors = int(self.compute_max_errors(n_covered))
        return self.max_error_rate if max_errors < 0 else float(beta.median(max_errors + 1, n_covered - max_errors))

    def compute_power(self, coverage: float, error_rate: float, n_rows: ArrayLike) -> np.ndarray:
        """Return the power for each of `n_rows`, for a theory with this true `coverage` and `error_rate`."""
        means = coverage * np.asarray(n_rows)[..., None]
        n_covered = np.maximum(np.rint(means + _NORMAL_QUINTILES * np.sqrt(means * (1 - coverage))), 0)
        return binom.cdf(self.compute_max_errors(n_covered), n_covered, error_rate).mean(axis=-1)

    def estimate_sample_size(self, coverage: float, error_rate: float) -> int | None:
        """Estimate the minimum row count that reaches the target power, or None if no plausible count does."""
        if not coverage or error_rate >= self.max_error_rate:
            return None
        min_size = math.log(1 - self.confidence) / math.log(self.fidelity) / coverage  # even with no error at all
        sizes = np.ceil(min_size * _SAMPLE_SIZE_MULTIPLIERS)
        sufficient_sizes = sizes[self.compute_power(coverage, error_rate, sizes) >= _TARGET_POWER]
        return int(sufficient_sizes[0]) if len(sufficient_sizes) else None


@dataclass(frozen=True)
class PerRowCheck:
    """A predicate on a list of rules. `calibration_sample` holds all of `rows`, labeled by the predictor."""

    test: BinomialTest
    tolerance: float | None
    rows: CalibrationRows
    calibration_sample: Sample
    search_sample: Sample

    def __call__(self, rules: Sequence[Rule]) -> bool:
        if not self.rows.has_dependent_rows:
            return True
        return self._test_calibration_rows(rules) and self._test_search_rows(rules)

    def _test_calibration_rows(self, rules: Sequence[Rule]) -> bool:
        """Test all calibration rows; with groups, at their effective number, as Korn and Graubard (1998) do."""
        is_covered, is_error = compute_coverage_and_errors(rules, self.calibration_sample, self.tolerance)
        n_covered = int(is_covered.sum())
        n_errors = int(is_error.sum())
        if self.rows.groups is None:
            return self.test.is_passed(n_errors, n_covered)
        effective_size = self.rows.groups.take(is_covered).compute_effective_size()
        return self.test.is_passed(math.ceil(effective_size * n_errors / n_covered), int(effective_size))

    def _test_search_rows(self, rules: Sequence[Rule]) -> bool:
        """Check the observed rate, since a very frequent row may lie wholly on this side of the split."""
        is_covered, is_error = compute_coverage_and_errors(rules, self.search_sample, self.tolerance)
        return bool(is_error.sum() <= self.test.max_error_rate * is_covered.sum())


def generate_deferring_variants(rules: Sequence[Rule], sample: Sample, tolerance: float | None) -> Iterator[list[Rule]]:
    """Yield `rules`, and then variants that defer more of them, highest error rate first. Bodies and order stay."""
    _, is_error = compute_coverage_and_errors(rules, sample, tolerance)
    rule_indices = sample.find_first_match([rule.conditions for rule in rules])
    weights = sample.frequencies / sample.frequencies.mean()
    n_rows = sum_by_group(rule_indices, len(rules), weights)
    n_errors = sum_by_group(rule_indices, len(rules), weights * is_error)
    # Laplace's rule of succession, so that a rule with two correct rows does not get an error rate of 0.
    error_rates = (n_errors + 1) / (n_rows + 2)

    variant = list(rules)
    yield list(variant)
    indices_by_error = [index for index in np.argsort(-error_rates, kind="stable") if not rules[index].output.defers]
    for batch in np.array_split(indices_by_error, min(len(indices_by_error), _MAX_DEFERRAL_STEPS) or 1):
        for index in batch:
            variant[index] = replace(rules[index], output=Defer(), fidelity=None)
        yield list(variant)


@dataclass(frozen=True)
class CandidateEstimate:
    """A rule list with its coverage and its error rate on the search sample."""

    rules: Sequence[Rule]
    coverage: float
    error_rate: float


def estimate_candidates(
    rule_lists: Iterable[Sequence[Rule]], sample: Sample, tolerance: float | None
) -> list[CandidateEstimate]:
    """Return the Pareto front of coverage and error rate, by ascending coverage, excluding zero coverage."""
    weights = sample.frequencies
    estimates = []
    for rules in rule_lists:
        is_covered, is_error = compute_coverage_and_errors(rules, sample, tolerance)
        covered_weight = weights[is_covered].sum()
        if covered_weight:
            error_rate = weights[is_error].sum() / covered_weight
            estimates.append(CandidateEstimate(rules, covered_weight / weights.sum(), error_rate))
    pareto_front: list[CandidateEstimate] = []
    for estimate in sorted(
        estimates, key=lambda estimate: (-estimate.coverage, estimate.error_rate, len(estimate.rules))
    ):
        if not pareto_front or estimate.error_rate < pareto_front[-1].error_rate:
            pareto_front.append(estimate)
    return pareto_front[::-1]


def select_certified_rules(
    estimates: Sequence[CandidateEstimate],
    calibration: Sample,
    test: BinomialTest,
    tolerance: float | None,
    passes_per_row_check: Callable[[Sequence[Rule]], bool],
) -> tuple[Sequence[Rule], Certificate]:
    """Return the rules to keep, and their certificate. If no list passes, one rule defers every row.

    `calibration` holds independent rows. A list must also pass `passes_per_row_check` on the dependent ones.
    """
    n_rows = len(calibration)
    start = _find_highest_power_index(estimates, test, n_rows)
    candidates = []
    selected_index = None
    for index, estimate in enumerate(estimates):
        is_covered, is_error = compute_coverage_and_errors(estimate.rules, calibration, tolerance)
        n_covered = int(is_covered.sum())
        n_errors = int(is_error.sum())
        is_next_in_sequence = index == start or selected_index == index - 1
        passed = is_next_in_sequence and test.is_passed(n_errors, n_covered) and passes_per_row_check(estimate.rules)
        candidates.append(Candidate(n_covered, n_errors, passed))
        if passed:
            selected_index = index

    if selected_index is None:
        rules: Sequence[Rule] = [Rule((), Defer())]
        counts = Candidate(0, 0, passed=False)
        n_more_rows = _estimate_additional_rows(estimates, candidates, test, n_rows)
    else:
        rules = estimates[selected_index].rules
        counts = candidates[selected_index]
        n_more_rows = None
    certificate = Certificate(
        fidelity=test.fidelity,
        confidence=test.confidence,
        n_rows=n_rows,
        n_answered=counts.n_answered,
        n_wrong=counts.n_wrong,
        tolerance=tolerance,
        n_more_rows=n_more_rows,
        candidates=tuple(candidates),
    )
    return rules, certificate


def _find_highest_power_index(estimates: Sequence[CandidateEstimate], test: BinomialTest, n_rows: int) -> int:
    """Return the index of the first list with the highest power."""
    powers = [test.compute_power(estimate.coverage, estimate.error_rate, n_rows) for estimate in estimates]
    return int(np.argmax(powers)) if powers else 0


def _estimate_additional_rows(
    estimates: Sequence[CandidateEstimate], candidates: Sequence[Candidate], test: BinomialTest, n_rows: int
) -> int | None:
    """Estimate the number of additional calibration rows with which a list would pass, or None."""
    sample_sizes = []
    for estimate, counts in zip(estimates, candidates, strict=True):
        prior_count = _ESTIMATE_PRIOR_ROWS * estimate.coverage
        error_rate = (counts.n_wrong + prior_count * estimate.error_rate) / (counts.n_answered + prior_count)
        sample_sizes.append(test.estimate_sample_size(estimate.coverage, error_rate))
    min_size = min((size for size in sample_sizes if size is not None), default=None)
    if min_size is None:
        return None
    # If the present rows should have sufficed, the sample was unfavorable, and a few more rows would not offset it.
    n_more = max(min_size - n_rows, math.ceil(n_rows / 2))
    step = 10 ** max(len(str(n_more)) - 2, 0)  # round up to two significant digits
    return step * math.ceil(n_more / step)
