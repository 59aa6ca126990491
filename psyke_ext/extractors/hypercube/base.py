"""The unified hypercube model (section 3 of the hypercube paper): partition, approximate, create rules."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from psyke_ext.data.sample import Body, Sample
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.base import Extractor, postprocess_rules
from psyke_ext.extractors.fitting.approximations import (
    Approximation,
    TargetScale,
    build_constant_approximation,
    check_link_and_bounds,
)
from psyke_ext.extractors.fitting.equations import EquationApproximation
from psyke_ext.extractors.fitting.postprocessing import get_default_class_code
from psyke_ext.extractors.fitting.pruning import optimize_thresholds, prune_at_full_resolution, prune_bodies
from psyke_ext.extractors.hypercube.similarity import EquationMeasure, SimilarityMeasure, build_constant_measure
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.validation import Choice, Constraints, IntegerRange, NumberRange

MAX_GENERATED_VALUES = 50_000_000
_MAX_PRUNING_ROWS = 20_000


@dataclass
class CubePartition:
    """The input space as cubes, which are disjoint unless they are ordered.

    Attributes
    ----------
    bodies : list of tuples of conditions
        The cubes.
    statistics : array of shape (n_cubes, ...)
        Those of each cube's rows, by which they are put in order. Ordered cubes may have None.
    features : list of str
        Those that the cubes may be bounded on, the most important first.
    generated : Sample, optional
        New rows on which the rules' outputs should be fitted too.
    is_ordered : bool
        Whether a row belongs to the first cube that holds it. Nested cubes then come with the innermost first.
    """

    bodies: list[Body]
    statistics: np.ndarray | None
    features: list[str]
    generated: Sample | None = None
    is_ordered: bool = False


class HypercubeExtractor(Extractor):
    """A method that partitions the input space into cubes, and writes a rule for each."""

    parameter_constraints: ClassVar[Constraints] = {
        "threshold": NumberRange(optional=True),
        "min_examples": IntegerRange(),
        "complete": Choice((True, False)),
    }
    takes_weights = True
    _accepts_any_threshold_gain: ClassVar[bool] = False  # whether off-grid thresholds move for any gain

    threshold: float | None
    min_examples: int
    complete: bool
    output: str

    @abstractmethod
    def _build_partition(self, job: ExtractionJob, measure: SimilarityMeasure) -> CubePartition:
        """Partition the input space into cubes of similar outputs."""

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)
        if self.default_class is not None and not self.complete:
            raise ParameterError(
                f"default_class must be None with complete=False, which has no default rule; got {self.default_class!r}"
            )

    def _build_measure(self, sample: Sample) -> SimilarityMeasure:
        """Build the similarity measure, which determines the kind of output that a cube gets."""

        return build_constant_measure(build_constant_approximation(sample, median=self.output == "median"))

    def _build_approximation(self, sample: Sample) -> Approximation:
        if sample.schema.classes is None:
            return self._build_measure(sample).approximation
        return build_constant_approximation(sample)

    @override
    def _postprocess_rules(self, rules: Sequence[Rule], job: ExtractionJob) -> list[Rule]:
        max_rules = self._get_rule_limit()
        return postprocess_rules(
            rules, job, max_rules, self.min_support, self.default_class, build_approximation=self._build_approximation
        )

    def _get_rule_limit(self) -> int | None:
        """Return `max_rules` or its default. An explicit `threshold` removes the default limit."""
        if self.max_rules is None and self.threshold is None:
            return DEFAULT_MAX_RULES
        return self.max_rules

    @override
    def learn_rules(self, job: ExtractionJob) -> list[Rule]:
        job = job.resample_by_weight()  # cubes count their rows
        measure = self._build_measure(job.search)
        partition = self._build_partition(job, measure)
        if self.complete:
            bodies = self._order_and_prune_cubes(partition, job, measure)
        else:
            bodies = self._select_most_populated_cubes(partition, job.search)
        return job.fit_rules(bodies, partition.generated, measure.approximation)

    def _order_and_prune_cubes(
        self, partition: CubePartition, job: ExtractionJob, measure: SimilarityMeasure
    ) -> list[Body]:
        """Order the cubes as a list that ends in a default rule, and prune it."""
        bodies = partition.bodies
        if not partition.is_ordered and partition.statistics is not None:
            default_class_code = get_default_class_code(self.default_class, job.search.schema)
            bodies = [
                bodies[index] for index in measure.compute_rule_order(bodies, partition.statistics, default_class_code)
            ]
        sample = job.search if partition.generated is None else job.search.concatenate(partition.generated)
        sample = sample.subsample_rows(max(_MAX_PRUNING_ROWS, len(job.search)), job.rng)
        bodies = prune_bodies(bodies, sample, measure.approximation, self._get_rule_limit(), partition.features)
        if self._allows_off_grid_thresholds(measure):
            bodies = optimize_thresholds(bodies, sample, measure.approximation, self._accepts_any_threshold_gain)
            bodies = prune_bodies(bodies, sample, measure.approximation, None, partition.features)
        return prune_at_full_resolution(bodies, sample, measure.approximation)

    def _allows_off_grid_thresholds(self, measure: SimilarityMeasure) -> bool:
        """Return whether the pruned rules' thresholds may move away from the cubes' faces."""
        return False

    def _select_most_populated_cubes(self, partition: CubePartition, sample: Sample) -> list[Body]:
        """Return the cubes unchanged or, if there are too many, those with the most rows."""
        cube_of_row = sample.find_first_match(partition.bodies)
        sizes = np.bincount(cube_of_row[cube_of_row >= 0], minlength=len(partition.bodies))
        most_populated = np.argsort(-sizes)[: self._get_rule_limit()]
        return [partition.bodies[index] for index in sorted(most_populated)]


class LinearOutputExtractor(HypercubeExtractor):
    """A method whose cubes get equations with `output="linear"`, and otherwise a class or a constant."""

    parameter_constraints: ClassVar[Constraints] = {
        "output": Choice(("mean", "median", "linear")),
        "max_terms": IntegerRange(),
    }

    max_terms: int
    link: str | None
    bounds: tuple[float | None, float | None] | None

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)

        check_link_and_bounds(self.link, self.bounds)

    @override
    def _build_measure(self, sample: Sample) -> SimilarityMeasure:
        scale = TargetScale.from_sample(sample, self.link, self.bounds)
        if self.output != "linear":
            return build_constant_measure(build_constant_approximation(sample, self.output == "median", scale))
        if sample.schema.classes is not None:
            raise ParameterError("output='linear' requires a regressor; got a predictor that gives classes")
        return EquationMeasure(EquationApproximation(sample, self.max_terms, scale))


def compute_augmentation_counts(job: ExtractionJob, sizes: np.ndarray, min_examples: int) -> np.ndarray:
    """Count the rows to generate for each region to reach `min_examples`, within the oracle's budget.

    `sizes`, of shape (n_regions,), counts the rows that each has.
    """
    requested_counts = np.maximum(min_examples - sizes, 0).astype(np.intp)
    total = int(requested_counts.sum())
    n_within_budget = job.oracle.affordable(total)
    if n_within_budget * len(job.real.schema.features) > MAX_GENERATED_VALUES:
        raise ParameterError(
            f"min_examples={min_examples:,} requires {total:,} queries for {len(sizes):,} regions, "
            f"which exceeds the limit of {MAX_GENERATED_VALUES:,} generated values"
        )
    return requested_counts if n_within_budget == total else requested_counts * n_within_budget // total
