"""Distiller's search with deferring as one more output: from a job to rule lists of low to high coverage.

A certificate counts each row as correct or not; a number is correct within a tolerance. So the search treats numbers
like classes: it gives each rule the candidate output that makes the fewest errors on its rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.distiller.constraints import SEARCH_PARAMETER_CONSTRAINTS, resolve_thread_count
from psyke_ext.extractors.fitting.approximations import TargetScale, check_link_and_bounds
from psyke_ext.extractors.fitting.equations import MAX_CANDIDATES, EquationApproximation
from psyke_ext.extractors.fitting.postprocessing import (
    MinSupportFilter,
    check_min_support,
    clip_to_response_bounds,
    get_default_class_code,
    group_rows_by_rule,
    simplify_and_score_rules,
)
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.generators.base import MAX_CELLS
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.rules.decimals import round_within_tolerance
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant, Label
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel
from psyke_ext.validation import validate_attributes

_N_CONSTANTS = 64
_ROUNDING_FRACTION = 0.1  # of the tolerance; the maximum rounding error of a constant

# A rule that errs on one row in a hundred has few errors to learn its bounds from. So this search queries more rows
# than Distiller does, and gives the real ones less weight.
_N_GENERATED_ROWS = 40_000
_REAL_ROW_WEIGHT = 0.3  # of all real rows, relative to all generated ones


def build_constant_candidates(sample: Sample, tolerance: float | None) -> list[Output]:
    """Return the classes or, with a tolerance, rounded numbers at evenly spaced quantiles of the outputs."""
    if tolerance is None:
        return [Label(label) for label in sample.schema.class_codes]
    middles = (np.arange(_N_CONSTANTS) + 0.5) / _N_CONSTANTS
    quantiles = np.quantile(sample.outputs, middles, method="nearest")
    return build_candidate_outputs(
        (Constant(round_within_tolerance(value, _ROUNDING_FRACTION * tolerance)) for value in quantiles), sample.schema
    )


def build_candidate_outputs(outputs: Iterable[Output], schema: Schema) -> list[Output]:
    """Return the distinct outputs, clipped to the bounds of the schema's response."""
    return list(dict.fromkeys(clip_to_response_bounds(output, schema) for output in outputs))


def compute_error_mask(
    output: Output, sample: Sample, tolerance: float | None, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return whether `output` differs from the predictor on each of `rows`. Deferring is never an error."""
    expected = sample.outputs[rows]
    predictions = sample.evaluate_output(output, rows)
    return np.abs(predictions - expected) > (tolerance or 0)  # classes are integers here, and NaN compares false


def compute_coverage_and_errors(
    rules: Sequence[Rule], sample: Sample, tolerance: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the rows that are not deferred and of those that are mispredicted, of shape (n_rows,)."""
    is_covered = np.zeros(len(sample), dtype=bool)
    is_error = np.zeros(len(sample), dtype=bool)
    for rule, rows in zip(rules, group_rows_by_rule(rules, sample), strict=True):
        is_covered[rows] = not rule.output.defers
        is_error[rows] = compute_error_mask(rule.output, sample, tolerance, rows)
    return is_covered, is_error


@dataclass(frozen=True)
class SelectiveSearch:
    """The parameters of the search, as Distiller documents them."""

    max_rules: int | None = DEFAULT_MAX_RULES
    max_features: int = 3
    output: str = "constant"
    default_class: ClassLabel | None = None
    n_jobs: int | None = None
    min_support: int | None = None
    link: str | None = None
    bounds: tuple[float | None, float | None] | None = None

    def __post_init__(self) -> None:
        validate_attributes(SEARCH_PARAMETER_CONSTRAINTS, self)
        check_link_and_bounds(self.link, self.bounds)

    @property
    def rule_limit(self) -> int:
        return self.max_rules or DEFAULT_MAX_RULES

    def build_sample(self, job: ExtractionJob) -> Sample:
        """Build the real rows and, unless they are enough, generated ones like them."""
        from psyke_ext.extractors.distiller.optimizer import upweight_real_rows  # loads numba

        if self.output == "linear" and job.real.schema.classes is not None:
            raise ParameterError("output='linear' requires a regressor; got a predictor that gives classes")
        get_default_class_code(self.default_class, job.real.schema)  # raises for an invalid class
        check_min_support(self.min_support, job.real)
        n_new = job.oracle.affordable(min(_N_GENERATED_ROWS, MAX_CELLS // len(job.real.schema.features)))
        if len(job.search) >= _N_GENERATED_ROWS or not n_new:
            return job.search
        generator = resolve_generator("local").fit_source(job.build_generator_source(), job.rng)
        return upweight_real_rows(job.search.concatenate(job.label_rows(generator.sample(n_new))), _REAL_ROW_WEIGHT)

    def search_rule_lists(
        self,
        job: ExtractionJob,
        sample: Sample,
        tolerance: float | None,
        max_error: float,
        provable_error: Callable[[float], float],
    ) -> Iterator[list[Rule]]:
        """Yield simplified and scored lists, as `CoverageSearch.search_rule_lists` describes them."""
        from psyke_ext.extractors.distiller.coverage_search import CoverageSearch  # loads numba

        scale = TargetScale.from_sample(sample, self.link, self.bounds)
        candidate_outputs = build_constant_candidates(sample, tolerance)
        if self.bounds is not None:
            candidate_outputs = build_candidate_outputs(
                (constant.clip_to_range(scale.low, scale.high) for constant in candidate_outputs), sample.schema
            )
        if self.output == "linear":
            candidate_outputs = build_candidate_outputs(
                [*candidate_outputs, *self._fit_candidate_equations(job, sample, scale)], sample.schema
            )
        coverage_search = CoverageSearch(
            sample,
            candidate_outputs,
            tolerance,
            self.rule_limit,
            self.max_features,
            resolve_thread_count(self.n_jobs),
            job.rng,
        )
        default_class_code = get_default_class_code(self.default_class, sample.schema)
        coverage_search.problem.default_class = default_class_code
        for rules in coverage_search.search_rule_lists(max_error, provable_error):
            used = _drop_rules_without_real_rows(rules, sample, keeps_default=default_class_code is not None)
            simplified_rules = simplify_and_score_rules(used, sample, job.real)
            if self.min_support is not None:
                support_filter = MinSupportFilter(
                    self.min_support, job.real, keeps_default=default_class_code is not None
                )
                simplified_rules = support_filter.filter_rules(simplified_rules)
            last = simplified_rules[-1].output
            # Otherwise another rule has widened into the default.
            if default_class_code is None or last.defers or last.canonical == candidate_outputs[default_class_code]:
                yield simplified_rules

    def _fit_candidate_equations(self, job: ExtractionJob, sample: Sample, scale: TargetScale) -> list[Output]:
        """Fit equations for large and small regions: the outputs of Distiller's lists of a few sizes."""
        from psyke_ext.extractors.distiller.optimizer import RuleListOptimizer  # loads numba

        equation = EquationApproximation(sample, MAX_CANDIDATES, scale)
        n_threads = resolve_thread_count(self.n_jobs)
        optimizer = RuleListOptimizer(sample, equation, len(job.search), self.max_features, n_threads, job.rng)
        sizes = sorted({1, (self.rule_limit + 1) // 2, self.rule_limit})
        return [rule.output for rules in optimizer.search_rule_lists(sizes) for rule in rules]


def _drop_rules_without_real_rows(rules: list[Rule], sample: Sample, keeps_default: bool) -> list[Rule]:
    """Drop the rules that only generated rows reach. The last remaining rule becomes the default."""
    fired = set(sample.find_first_match([rule.conditions for rule in rules])[sample.is_real].tolist())
    if keeps_default:
        fired.add(len(rules) - 1)
    *earlier, last = (rule for index, rule in enumerate(rules) if index in fired)
    return [*earlier, replace(last, conditions=())]
