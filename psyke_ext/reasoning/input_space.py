"""The space of all possible rows, the region in which each rule fires, and representative rows of a box.

Inside a box on which one rule fires, the output increases with a sum of per-feature *contributions*. Proofs and diffs
therefore need only the rows that maximize that sum, which are found one feature at a time. Output bounds do not affect
these rows, but they do affect the maximum difference of two outputs: see `output_differences`.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from psyke_ext.reasoning.box_search import BitTest, BoxConjunction, BoxSearch, MOfN, OneHotAssignments, SearchRegion
from psyke_ext.reasoning.link_functions import AdditiveTerms
from psyke_ext.reasoning.rows import Row, evaluate_output
from psyke_ext.rules.boxes import Box, BoxSpace
from psyke_ext.rules.change_costs import compute_extent, get_domain_bounds, round_to_resolution
from psyke_ext.rules.conditions import Interval
from psyke_ext.rules.decimals import find_shortest_decimal
from psyke_ext.rules.encoding import SpellingIndex
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.one_hot import OneHotAssignment, OneHotDomain, build_enforced_one_hot_domains
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, Premise, RowValues, flatten_conditions, select_atomic_conditions
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Lookup

# Distances from a typical value, in multiples of the feature's range. Typical rows are tried before extreme ones.
SEARCH_RADII = (0, 0.5, 10, 1e6, math.inf)
_MAX_MAGNITUDE = 1e150  # so that no equation overflows
_MARGINS_PER_RANGE = 10  # an interval outside the range is entered by up to a tenth of the range
_SLACKS_PER_RADIUS = 20  # rounding may shorten a distance by 1/20 of the radius

_EMPTY_REGION = SearchRegion(0)
_MAX_LISTED_RULES = 8


class FeatureContribution(NamedTuple):
    """A feature's term in a sum: a number's slope and missing-value term, or a category's signed lookups."""

    slope: float = 0.0
    if_missing: float = 0.0
    lookups: tuple[tuple[int, Lookup], ...] = ()

    def evaluate_value(self, value: Any) -> float:
        """Return the contribution of a category or of a non-missing number."""
        if self.lookups:
            return sum(sign * lookup.value_for(value) for sign, lookup in self.lookups)
        return self.slope * value if self.slope else 0.0


_ZERO_CONTRIBUTION = FeatureContribution()


class FeatureRange(NamedTuple):
    """The closed interval from `low` to `high` of a numeric feature."""

    feature: Feature
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class VariableDomain:
    """The values of one feature or one-hot group: a numeric range, discrete values, or both."""

    value_range: FeatureRange | None
    discrete_values: Sequence[Row]

    @property
    def vertices(self) -> list[Row]:
        """The endpoints of the range, and the discrete values."""
        if self.value_range is None:
            return list(self.discrete_values)
        name = self.value_range.feature.name
        return [{name: self.value_range.low}, {name: self.value_range.high}, *self.discrete_values]


class InputSpace:
    """The possible rows: integer features have integer values, and one-hot groups have valid assignments.

    Parameters
    ----------
    schema : Schema
    premises : iterable of Premise
        Every premise that will be queried. Their thresholds partition the space.
    seen_only : bool
        Whether to exclude the categories and missing values that the training data lacks.
    groups : sequence of OneHotDomain, optional
        By default the schema's one-hot groups.
    """

    def __init__(
        self, schema: Schema, premises: Iterable[Premise], seen_only: bool, groups: Sequence[OneHotDomain] | None = None
    ) -> None:
        self.schema = schema
        self.seen_only = seen_only
        self.boxes = BoxSpace(schema, map(self.normalize_condition, flatten_conditions(premises)), seen_only)
        self.groups = build_enforced_one_hot_domains(schema, schema.names) if groups is None else groups
        self._other_bits = [self.boxes.full_box & ~self.get_feature_bits(group.names) for group in self.groups]
        self._assignment_cache: dict[tuple[int, Box], list[OneHotAssignment]] = {}
        self._domain_cache: dict[tuple[str, Box, float], VariableDomain] = {}
        self._number_cache: dict[tuple[str, Box, int, float], float] = {}
        self.search = BoxSearch(self.boxes, [self._encode_assignments(group) for group in self.groups])

    def normalize_condition(self, condition: Condition) -> Condition:
        """Round the bounds of an integer feature's condition, so that `3.2 < age <= 3.7` becomes empty."""
        feature = self.schema[condition.feature]
        if not feature.is_integral:
            return condition
        interval = cast(Interval, condition)
        low = _round_integer_bound(feature, interval.low)
        high = _round_integer_bound(feature, interval.high)
        return interval if (low, high) == (interval.low, interval.high) else replace(interval, low=low, high=high)

    def get_feature_bits(self, names: Iterable[str]) -> Box:
        """Return the bit mask of the features in `names`. Setting these bits removes their conditions."""
        return sum(self.boxes.fields[name].mask for name in names if name in self.boxes.fields)

    def get_dependency_bits(self, inputs: Collection[str]) -> Box:
        """Return the bit mask of `inputs` and of their one-hot groups."""
        grouped = [name for group in self.groups if not set(group.names).isdisjoint(inputs) for name in group.names]
        return self.get_feature_bits({*inputs, *grouped})

    def encode_body(self, premises: Sequence[Premise]) -> BoxConjunction:
        """Encode a conjunction of premises that were passed to the constructor."""
        box = self.boxes.build_box(map(self.normalize_condition, select_atomic_conditions(premises)))
        return BoxConjunction(box, tuple(self.encode_m_of_n(premise) for premise in premises if not premise.is_atomic))

    def encode_m_of_n(self, premise: Premise) -> MOfN:
        """Encode an `AtLeast` premise as bit masks."""
        tests = []
        for condition in premise.members:
            mask = self.boxes.fields[condition.feature].mask
            passing = self.encode_body([condition]).box & mask
            tests.append(BitTest(passing, mask & ~passing))
        return MOfN(cast(AtLeast, premise).count, tuple(tests))

    def _encode_assignments(self, group: OneHotDomain) -> OneHotAssignments:
        bits = self.get_feature_bits(group.names)
        fields = [self.boxes.fields[name] for name in group.names if name in self.boxes.fields]
        boxes = []
        for assignment in group.assignments:
            atoms = sum(field.get_atom(assignment[field.feature.name]) for field in fields)
            boxes.append((self.boxes.full_box & ~bits) | atoms)
        return OneHotAssignments(bits, boxes)

    def _get_assignments(self, index: int, box: Box) -> list[OneHotAssignment]:
        """Return the assignments of one-hot group `index` that `box` allows."""
        group_box = box | self._other_bits[index]
        key = (index, group_box)
        if key not in self._assignment_cache:
            conditions = self.boxes.to_conditions(group_box)
            self._assignment_cache[key] = self.groups[index].find_satisfying_assignments(conditions)
        return self._assignment_cache[key]

    def is_possible(self, box: Box) -> bool:
        """Return whether a non-empty box allows an assignment of every one-hot group."""
        return all(self._get_assignments(index, box) for index in range(len(self.groups)))

    def build_typical_row(self, box: Box, names: Iterable[str]) -> Row:
        """Return the values of `names` in a typical row of a possible box."""
        return next(self.iter_maximizing_rows(box, {}, names))

    def iter_maximizing_rows(
        self, box: Box, contributions: Mapping[str, FeatureContribution], names: Iterable[str]
    ) -> Iterator[Row]:
        """Yield, for each search radius, the row of a possible box that maximizes the sum of `contributions`.

        Rows have only the features in `names`. The first row is typical, and the last is the global maximum.
        """
        names = list(names)
        one_hot_values: Row = {}
        for index, group in enumerate(self.groups):
            if not set(group.names).isdisjoint(names):
                one_hot_values.update(_select_max_assignment(self._get_assignments(index, box), contributions))
        for radius in SEARCH_RADII:
            row = {}
            for name in names:
                if name in one_hot_values:
                    row[name] = one_hot_values[name]
                else:
                    contribution = contributions.get(name, _ZERO_CONTRIBUTION)
                    row[name] = self._select_value(self.schema[name], box, contribution, radius)
            yield row

    def build_domains(
        self, box: Box, names: Sequence[str], inputs: Collection[str], radius: float
    ) -> list[VariableDomain]:
        """Return the domains of `names` in a possible box within `radius`. Non-inputs get one typical value."""
        domains = []
        grouped: set[str] = set()
        for index, group in enumerate(self.groups):
            if not set(group.names).isdisjoint(names):
                grouped.update(group.names)
                domains.append(VariableDomain(None, list(map(dict, self._get_assignments(index, box)))))
        for name in names:
            if name not in grouped:
                domains.append(self._get_domain(name, box, radius if name in inputs else 0))
        return domains

    def _get_domain(self, name: str, box: Box, radius: float) -> VariableDomain:
        key = (name, self._get_atoms(name, box), radius)
        if key not in self._domain_cache:
            self._domain_cache[key] = self._build_domain(self.schema[name], box, radius)
        return self._domain_cache[key]

    def _build_domain(self, feature: Feature, box: Box, radius: float) -> VariableDomain:
        typical = self._select_value(feature, box, _ZERO_CONTRIBUTION, radius=0)
        if radius and not feature.is_number:
            return VariableDomain(None, [{feature.name: category} for category in self._iter_categories(feature, box)])
        if not radius or typical is None:
            return VariableDomain(None, [{feature.name: typical}])
        interval = self._get_interval(feature, box)
        low, high = (_select_number(feature, interval, direction, radius) for direction in (-1, 1))
        return VariableDomain(FeatureRange(feature, low, high), [{feature.name: None}] if interval.missing else [])

    def _get_atoms(self, name: str, box: Box) -> Box:
        field = self.boxes.fields.get(name)
        return 0 if field is None else box & field.mask

    def _get_condition(self, name: str, box: Box) -> Condition | None:
        field = self.boxes.fields.get(name)
        return self.boxes.to_condition(field, box) if field is not None and field.mask & ~box else None

    def _get_interval(self, feature: Feature, box: Box) -> Interval:
        """Return the condition of `box` on a numeric feature, or the feature's full domain."""
        field = self.boxes.fields.get(feature.name)
        if field is None:
            return Interval(feature.name, missing=feature.missing or not self.seen_only)
        return cast(Interval, self.boxes.to_condition(field, box))

    def _iter_categories(self, feature: Feature, box: Box) -> Iterator[Any]:
        """Yield the known categories, the missing value and an unseen category, if `box` allows them."""
        options: list[Any] = list(feature.categories)
        if feature.missing or not self.seen_only:
            options.append(None)
        if not feature.categories or (feature.kind != "boolean" and not self.seen_only):
            options.append(_make_unseen_category(feature))
        condition = self._get_condition(feature.name, box)
        return (value for value in options if condition is None or condition.holds_for({feature.name: value}))

    def _select_value(self, feature: Feature, box: Box, contribution: FeatureContribution, radius: float) -> Any:
        if not feature.is_number:
            categories = self._iter_categories(feature, box)
            return max(categories, key=contribution.evaluate_value) if radius else next(categories)
        interval = self._get_interval(feature, box)
        if not interval.admits_values:
            return None
        direction = (contribution.slope > 0) - (contribution.slope < 0)
        key = (feature.name, self._get_atoms(feature.name, box), direction, radius)
        if key not in self._number_cache:
            self._number_cache[key] = _select_number(feature, interval, direction, radius)
        number = self._number_cache[key]
        prefers_missing = interval.missing and contribution.if_missing > contribution.slope * number
        return None if radius and prefers_missing else number


def compute_contributions(*signed_outputs: tuple[int, Output | None]) -> dict[str, FeatureContribution]:
    """Return each feature's contribution to a signed sum of outputs. A product contributes its logarithm."""
    contributions: dict[str, FeatureContribution] = {}
    for sign, output in signed_outputs:
        terms, lookups = AdditiveTerms() if output is None else AdditiveTerms.from_output(output)
        for term in terms:
            slope = sign * term.coefficient
            total = contributions.get(term.feature, _ZERO_CONTRIBUTION)
            contributions[term.feature] = FeatureContribution(total.slope + slope, total.if_missing + slope * term.fill)
        for lookup in lookups:
            total = contributions.get(lookup.feature, _ZERO_CONTRIBUTION)
            contributions[lookup.feature] = FeatureContribution(lookups=(*total.lookups, (sign, lookup)))
    return contributions


def _round_integer_bound(feature: Feature, bound: float) -> float:
    """Return the integer bound equivalent to `bound`; infinite if all the feature's values lie on one side."""
    lowest, highest = get_domain_bounds(feature)
    if bound >= highest:
        return math.inf
    if bound < lowest or bound == -math.inf:
        return -math.inf
    return math.floor(bound)


def _select_max_assignment(
    assignments: Sequence[OneHotAssignment], contributions: Mapping[str, FeatureContribution]
) -> OneHotAssignment:
    """Return the first assignment with the maximum sum of contributions."""

    def sum_contributions(row: OneHotAssignment) -> float:
        return sum(term.evaluate_value(row[name]) for name, term in contributions.items() if name in row)

    return max(assignments, key=sum_contributions)


def _make_unseen_category(feature: Feature) -> str:
    unseen = "another value"
    while SpellingIndex(feature).find_categories(unseen):
        unseen += "'"
    return unseen


def _select_number(feature: Feature, interval: Interval, slope: float, radius: float) -> float:
    """Return a round, typical number in `interval`, moved up to `radius` ranges in the direction of `slope`."""
    min_value, max_value = _compute_closed_bounds(feature, interval)
    range_bounds = [bound for bound in (feature.low, feature.high) if bound is not None]
    reference_values = range_bounds or list(interval.thresholds) or [0.0]
    extent = compute_extent(reference_values)

    # Typical values lie in the interval's overlap with the range or, if that is narrow, in its margin nearest to it.
    margin = extent / _MARGINS_PER_RANGE
    low = max(min_value, min(min(reference_values), max_value - margin))
    high = min(max_value, max(max(reference_values), min_value + margin))
    quarter = (high - low) / 4
    value = find_shortest_decimal(low + quarter, high - quarter, low / 2 + high / 2)

    if slope and radius:
        bound = min(max_value, value + radius * extent) if slope > 0 else max(min_value, value - radius * extent)
        inner_bound = bound - (bound - value) / _SLACKS_PER_RADIUS
        low, high = sorted((inner_bound, bound))
        value = bound if math.isinf(radius) else find_shortest_decimal(low, high, bound)
    value = float(round(value)) if feature.is_integral else round_to_resolution(feature, value, 1)
    return min(max(value, min_value), max_value)


def _compute_closed_bounds(feature: Feature, interval: Interval) -> tuple[float, float]:
    """Return the finite minimum and maximum value of `feature` in `interval`."""
    lowest, highest = get_domain_bounds(feature)
    min_value = max(math.nextafter(interval.low, math.inf), lowest)
    max_value = min(interval.high, highest)
    if feature.is_integral and math.isfinite(interval.low):
        min_value = float(math.ceil(min_value))
    # An interval that lies entirely beyond _MAX_MAGNITUDE keeps its nearer bound.
    min_value = min(max(min_value, -_MAX_MAGNITUDE), max_value)
    max_value = max(min(max_value, _MAX_MAGNITUDE), min_value)
    return round_to_resolution(feature, min_value, 1), round_to_resolution(feature, max_value, -1)


class FiringRegion:
    """The possible rows that one rule is the first to match, or that none matches.

    Attributes
    ----------
    rule_index : int or None
        The rule's index. For the rows that no rule matches it is None, and so is the output.
    output : Output or None
    premises : tuple of Premise
        The premises that all these rows satisfy.
    """

    def __init__(
        self,
        space: InputSpace,
        rule_index: int | None,
        output: Output | None,
        premises: tuple[Premise, ...],
        bodies: Sequence[BoxConjunction],
    ) -> None:
        self.space = space
        self.rule_index = rule_index
        self.output = output
        self.premises = premises
        self._bodies = bodies  # of all the rules

    @property
    def defers(self) -> bool:
        return self.output is not None and self.output.defers

    @property
    def has_equation(self) -> bool:
        """Whether the output depends on the row."""
        return self.output is not None and bool(self.output.inputs)

    @property
    def earlier_bodies(self) -> Sequence[BoxConjunction]:
        return self._bodies[: self.rule_index]

    @cached_property
    def full_region(self) -> SearchRegion:
        """The region, with all earlier rules excluded."""
        body = self.space.encode_body(self.premises)
        return SearchRegion(body.box, body.m_of_ns, self.earlier_bodies)

    @cached_property
    def region(self) -> SearchRegion:
        """The region after propagation, which drops the earlier rules that cannot overlap it."""
        return self.space.search.propagate_constraints(self.full_region) or _EMPTY_REGION

    @cached_property
    def witness_box(self) -> Box | None:
        """A box inside the region, or None if the region is empty."""
        return None if self.region is _EMPTY_REGION else self.space.search.find_box(self.region)

    def predict_row(self, row: RowValues) -> Any:
        return None if self.output is None else evaluate_output(self.output, row)


def build_firing_regions(space: InputSpace, rules: Sequence[Rule], when: Iterable[Premise] = ()) -> list[FiringRegion]:
    """Return a region for each rule and a final one for unmatched rows, all restricted to `when`."""
    when = tuple(when)
    bodies = [space.encode_body(rule.conditions) for rule in rules]
    rule_regions = [
        FiringRegion(space, index, rule.output.canonical, (*when, *rule.conditions), bodies)
        for index, rule in enumerate(rules)
    ]
    return [*rule_regions, FiringRegion(space, None, None, when, bodies)]


class RegionDescription(NamedTuple):
    """The rows that satisfy `premises` and none of the earlier rules in `unless`, listed for each theory."""

    premises: tuple[Premise, ...]
    unless: tuple[tuple[int, ...], ...]


def describe_intersection(*firing_regions: FiringRegion) -> RegionDescription:
    """Describe the non-empty intersection of firing regions from different theories exactly.

    An earlier rule that only narrows one feature's range appears in the premises, and not in `unless`.
    """
    space = firing_regions[0].space
    region = SearchRegion(space.boxes.full_box)
    for firing_region in firing_regions:
        region = region.intersect(firing_region.full_region)
    search = BoxSearch(space.boxes)  # with the one-hot groups, every column of a group would get a condition
    propagated = search.propagate_constraints(region) or region
    box = space.boxes.compute_hull(propagated.box)

    premises = (premise for firing_region in firing_regions for premise in firing_region.premises)
    compound_premises = dict.fromkeys(premise for premise in premises if not premise.is_atomic)
    m_of_ns: dict[Premise, MOfN] = {premise: space.encode_m_of_n(premise) for premise in compound_premises}
    undecided = {premise: m_of_n for premise, m_of_n in m_of_ns.items() if m_of_n.restrict_to_box(box).min_count > 0}

    def overlaps_region(body: BoxConjunction) -> bool:
        return space.search.find_box(SearchRegion(box & body.box, (*undecided.values(), *body.m_of_ns))) is not None

    unless = [
        tuple(index for index, body in enumerate(firing_region.earlier_bodies) if overlaps_region(body))
        for firing_region in firing_regions
    ]
    return RegionDescription((*space.boxes.to_conditions(box), *undecided), tuple(unless))


def format_rule_numbers(indices: Sequence[int], in_full: bool = False) -> str:
    """Return a text such as "rule 1, 3 or 4" for indices 0, 2 and 3, or a count if there are many."""
    if len(indices) > _MAX_LISTED_RULES and not in_full:
        return f"one of {len(indices):,} earlier rules"
    *others, last = (str(index + 1) for index in indices)
    return f"rule {', '.join(others)} or {last}" if others else f"rule {last}"
