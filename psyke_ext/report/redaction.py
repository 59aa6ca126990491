"""The removal of rare values from a theory: which values are common, and conditions and equations restricted to them.

A redacted part gives the same result as the original on every row whose values are all common. A rare category is
treated as one that was never seen, and an extreme number as the nearest common one. An exact extreme is some real
row's value, so a published range is rounded outward.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError
from psyke_ext.evaluation.audits import Audit
from psyke_ext.rules.common_values import (
    MIN_ROW_COUNT,
    CommonValues,
    NumericRange,
    compute_common_range,
    is_small_count,
)
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.encoding import encode_columns
from psyke_ext.rules.equations import Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.premises import Condition, Premise, flatten_conditions
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value

_MIN_STEPS_PER_RANGE = 10  # at least, so that a bound moves by less than a tenth of the range
_SECONDS_PER_HOUR = 3600
_MIN_CALENDAR_UNITS_PER_RANGE = 4  # at least: a range of four years is rounded to years, and a shorter one to months

_ROUND_BOUND_DIGITS = 2  # a bound such as 0, 1 or 850 is a convention, and not some row's value


def round_feature_range(feature: Feature) -> Feature:
    """Return `feature` with its range rounded outward: 1613 to 5140 becomes 1600 to 5200."""
    low, high = feature.low, feature.high
    if low is None or high is None:
        return replace(feature, low=None, high=None)
    if feature.kind in ("date", "datetime"):
        low, high = _round_to_calendar_units(low, high, "D" if feature.kind == "date" else "s")
    elif feature.kind == "time":
        low, high = _round_to_multiples(low, high, Decimal(_SECONDS_PER_HOUR))
    else:
        step = _compute_rounding_step(low, high)
        low, high = _round_to_multiples(low, high, max(step, Decimal(1)) if feature.is_integral else step)
    return replace(feature, low=low, high=high)


def _compute_rounding_step(low: float, high: float) -> Decimal:
    """Return the largest of 1, 2 or 5 times a power of ten that fits `_MIN_STEPS_PER_RANGE` times in the range."""
    extent = _to_decimal(high) - _to_decimal(low) or abs(_to_decimal(high)) or Decimal(1)
    largest = extent / _MIN_STEPS_PER_RANGE
    steps = [Decimal(digit).scaleb(largest.adjusted()) for digit in (1, 2, 5)]
    return max(step for step in steps if step <= largest)


def _round_to_multiples(low: float, high: float, step: Decimal) -> tuple[float, float]:
    rounded_low = math.floor(_to_decimal(low) / step) * step
    rounded_high = math.ceil(_to_decimal(high) / step) * step
    return float(rounded_low), float(rounded_high)


def _to_decimal(number: float) -> Decimal:
    """Convert through `repr`, so that three steps of 0.1 make 0.3."""
    return Decimal(repr(number))


def _round_to_calendar_units(low: float, high: float, count_unit: str) -> tuple[float, float]:
    """Return the first and the last count of the full years, months or days that contain the range."""
    count_type = f"datetime64[{count_unit}]"
    bounds = np.array([math.floor(low), math.ceil(high)]).astype(count_type)
    for unit in ("Y", "M", "D") if count_unit == "s" else ("Y", "M"):
        first, last = bounds.astype(f"datetime64[{unit}]").astype(np.int64)
        if last - first >= _MIN_CALENDAR_UNITS_PER_RANGE:
            break
    start, next_start = np.array([first, last + 1]).astype(f"datetime64[{unit}]").astype(count_type).astype(np.int64)
    return float(start), float(next_start - 1)


class Redactor:
    """The filter that removes from the parts of a rule every value that is not in `common_values`.

    Parameters
    ----------
    schema : Schema
        The schema of the original rules.
    common_values : CommonValues
        It lists the categories of every usable categorical feature. A numeric feature that it lacks keeps all its
        thresholds.
    withheld_features : collection of str
        One-hot columns of rare categories. They are taken to be 0.
    """

    def __init__(self, schema: Schema, common_values: CommonValues, withheld_features: Collection[str]) -> None:
        self._schema = schema
        self._common_values = common_values
        self._withheld_features = withheld_features

    def redact_premises(self, premises: Iterable[Premise]) -> tuple[Premise, ...] | None:
        """Return the redacted conjunction, or None if it holds only for rare values."""
        redacted = []
        for premise in premises:
            result = self._redact_at_least(premise) if isinstance(premise, AtLeast) else self._redact_condition(premise)
            if result is False:
                return None
            if result is not True:
                redacted.append(result)
        return tuple(redacted)

    def _redact_at_least(self, at_least: AtLeast) -> AtLeast | bool:
        results = [self._redact_condition(member) for member in at_least.members]
        conditions = tuple(result for result in results if isinstance(result, Condition))
        count = at_least.count - sum(result is True for result in results)
        return AtLeast(count, conditions) if 0 < count <= len(conditions) else count <= 0

    def _redact_condition(self, condition: Premise) -> Condition | bool:
        """Return the redacted condition, or its truth value if the redaction makes it constant."""
        assert isinstance(condition, Interval | OneOf)
        name = condition.feature
        if name in self._withheld_features:
            return condition.holds_for({name: 0})
        redacted = self._redact_interval(condition) if isinstance(condition, Interval) else self._redact_set(condition)
        if redacted == condition:
            return condition
        if not redacted.is_satisfiable:
            return False
        holds_for_training_rows = redacted.admits_all_values and not self._schema[name].missing
        return redacted.is_tautology or holds_for_training_rows or redacted

    def _redact_set(self, one_of: OneOf) -> OneOf:
        if self._schema[one_of.feature].kind == "boolean":  # both values are implied by the kind
            return one_of
        common = self._common_values.categories[one_of.feature]
        return replace(one_of, values=tuple(value for value in one_of.values if value in common), order=())

    def _redact_interval(self, interval: Interval) -> Interval:
        """Remove each threshold that has fewer than five rows on one side."""
        if interval.feature not in self._common_values.ranges or not interval.thresholds:
            return interval
        common_range = self._common_values.ranges[interval.feature]
        if common_range is None or interval.low >= common_range[1] or interval.high < common_range[0]:
            return replace(interval, low=0, high=0)
        low = interval.low if interval.low >= common_range[0] else -math.inf
        high = interval.high if interval.high < common_range[1] else math.inf
        return replace(interval, low=low, high=high)

    def redact_formula(self, formula: Linear | Product) -> Formula:
        """Return the equation without the coefficients of rare categories."""
        baselines = [self._find_baseline(lookup) for lookup in formula.lookups]
        lookups = tuple(
            self._redact_lookup(lookup, baseline, is_product=isinstance(formula, Product))
            for lookup, baseline in zip(formula.lookups, baselines, strict=True)
            if lookup.feature not in self._withheld_features
        )
        constants = [baseline for baseline in baselines if baseline is not None]
        if isinstance(formula, Linear):
            terms = tuple(term for term in formula.terms if term.feature not in self._withheld_features)
            return replace(formula, intercept=sum(constants, formula.intercept), terms=terms, lookups=lookups)
        factors = tuple(factor for factor in formula.factors if factor.feature not in self._withheld_features)
        constants += [item.factor ** (-item.origin / item.step) for item in formula.factors if item not in factors]
        return replace(formula, base=math.prod(constants, start=formula.base), factors=factors, lookups=lookups)

    def _find_baseline(self, lookup: Lookup) -> float | None:
        """Return the number to move from the lookup into the equation's constant, if any.

        If only rare categories get `lookup.other`, the constant is their prediction. A common category must then
        become the reference level.
        """
        feature = self._schema[lookup.feature]
        if feature.name in self._withheld_features:
            return lookup.value_for(False)
        common = [value for value in feature.categories if value in self._common_values.categories[feature.name]]
        unlisted = set(feature.categories) - dict(lookup.entries).keys()
        return lookup.value_for(common[0]) if common and unlisted and unlisted.isdisjoint(common) else None

    def _redact_lookup(self, lookup: Lookup, baseline: float | None, is_product: bool) -> Lookup:
        def rebase(number: float) -> float:
            if baseline is None:
                return number
            return number / baseline if is_product else number - baseline

        common = self._common_values.categories[lookup.feature]
        entries = {category: rebase(number) for category, number in lookup.entries if category in common}
        other = lookup.other if baseline is None else rebase(baseline)
        is_missing_rare = None not in common and (self._schema[lookup.feature].missing or baseline is not None)
        return Lookup(lookup.feature, entries, other, other if is_missing_rare else rebase(lookup.if_missing))


def redact_bounds(formula: Formula, output_range: NumericRange | None) -> Formula:
    """Return the equation without any bound that may be an extreme row's own value, as `bounds=(0, y.max())` is."""

    def is_public(bound: float) -> bool:
        return is_in_range(bound, output_range) or float(f"{bound:.{_ROUND_BOUND_DIGITS}g}") == bound

    low = formula.low if is_public(formula.low) else -math.inf
    high = formula.high if is_public(formula.high) else math.inf
    return formula.unbounded.clip_to_range(low, high)


def is_in_range(number: float, bounds: NumericRange | None) -> bool:
    """Return whether `bounds` is a range that contains `number`."""
    return bounds is not None and bounds[0] <= number <= bounds[1]


def is_handwritten(theory: Theory) -> bool:
    """Return whether nothing ties the rules to training rows, so that their values are their author's choice."""
    return theory.provenance is None and not theory.method and all(rule.support is None for rule in theory.rules)


def get_recorded_values(theory: Theory) -> CommonValues:
    return (theory.provenance and theory.provenance.common_values) or CommonValues()


def find_rare_indicators(schema: Schema, common_values: CommonValues) -> set[str]:
    """Return the columns of one-hot groups that fewer than five rows are known to have set."""
    rare = set()
    for name in (name for group in schema.one_hot_groups for name in group.features):
        if schema[name].is_number:
            is_common = is_in_range(1, common_values.ranges.get(name, (0, 1)))
        else:
            is_common = True in common_values.categories[name]
        if not is_common:
            rare.add(name)
    return rare


def collect_common_values(theory: Theory, audit: Audit | None) -> CommonValues:
    """Return the values that are known to be common.

    A feature's values come from the theory's record of its training rows, so that the published rules do not depend on
    the report's rows. Without a record they come from the report's rows, and from what the rules' supports imply.
    """
    schema = theory.schema
    recorded = get_recorded_values(theory)
    categories = dict(recorded.categories)
    ranges = dict(recorded.ranges)
    unrecorded = [name for name in schema.usable if name not in (ranges if schema[name].is_number else categories)]
    columns = _encode_columns(schema, audit, unrecorded)
    measured = CommonValues.from_columns(schema, columns, audit.scored_rows.counts) if audit else CommonValues()
    for name in unrecorded:
        feature = schema[name]
        if not feature.is_number:
            implied = _infer_common_categories(theory, feature, columns.get(name))
            categories[name] = (*measured.categories.get(name, ()), *implied)
        elif name in measured.ranges:
            ranges[name] = _merge_ranges([measured.ranges[name], *_infer_common_ranges(theory, name)])
        elif limits := _infer_range_limits(theory, name):
            ranges[name] = _merge_ranges([limits, *_infer_common_ranges(theory, name)])
    outputs = _list_outputs(audit)
    counts = audit.scored_rows.counts if audit else None
    if schema.classes is not None:
        return CommonValues(categories, ranges, _collect_common_classes(theory, outputs, counts))
    output_ranges = [compute_common_range(values.astype(float), counts) for values in outputs[:1]]
    return CommonValues(categories, ranges, output_range=_merge_ranges([recorded.output_range, *output_ranges]))


def _encode_columns(schema: Schema, audit: Audit | None, names: list[str]) -> dict[str, np.ndarray]:
    """Encode the audit's columns, or none if one is absent, as can happen with an older theory."""
    if audit is None:
        return {}
    try:
        return encode_columns(schema, audit.table, names)
    except DataError:
        return {}


def _list_outputs(audit: Audit | None) -> list[np.ndarray]:
    """Return the predictor's outputs, the true outputs and the theory's, as far as they are known, in that order."""
    if audit is None:
        return []
    rows = audit.scored_rows
    return [values for values in (rows.model_predictions, rows.y_true, rows.theory_predictions) if values is not None]


def _collect_common_classes(theory: Theory, outputs: list[np.ndarray], counts: np.ndarray | None) -> tuple[Value, ...]:
    schema = theory.schema
    classes = [*get_recorded_values(theory).classes]
    if len(schema.classes or ()) <= 2:  # two labels define the task, and the rarer one is implied by the other
        classes += schema.classes or ()
    if schema.response and schema.response.positive_label is not None:
        classes.append(schema.response.positive_label)
    names_its_classes = is_handwritten(theory)
    for rule in theory.rules:
        if isinstance(rule.output, Label) and (names_its_classes or (rule.support or 0) >= MIN_ROW_COUNT):
            classes.append(rule.output.value)
    for labels in outputs:
        totals = pd.Series(counts).groupby(labels, sort=False).sum()
        classes += totals.index[totals >= MIN_ROW_COUNT].tolist()
    return tuple(dict.fromkeys(classes))


def _list_supported_conditions(theory: Theory, name: str) -> list[Premise]:
    """Return the conditions on a feature that at least five training rows pass with a non-missing value."""
    rules = [rule for rule in theory.rules if (rule.support or 0) >= MIN_ROW_COUNT]
    conditions = [item for rule in rules for item in rule.conditions if isinstance(item, Interval | OneOf)]
    return [item for item in conditions if item.feature == name and not (item.missing and theory.schema[name].missing)]


def _infer_common_categories(theory: Theory, feature: Feature, column: np.ndarray | None) -> list[Value | None]:
    """Return the categories that the rules prove to be common or, in a handwritten theory, that its author named."""
    if not is_handwritten(theory):
        conditions = _list_supported_conditions(theory, feature.name)
        admitted = [
            [value for value in feature.categories if item.holds_for({feature.name: value})] for item in conditions
        ]
        return [values[0] for values in admitted if len(values) == 1]
    named: list[Value] = list(feature.categories) if feature.kind == "boolean" else []
    for rule in theory.rules:
        for condition in flatten_conditions(rule.conditions):
            if isinstance(condition, OneOf) and condition.feature == feature.name:
                named += condition.values
        for lookup in rule.output.input_lookups:
            if lookup.feature == feature.name:
                named += dict(lookup.entries)
    if column is not None:
        named = [value for value in named if not is_small_count(int(np.sum(column == feature.codes[value])))]
    return [*named, None]


def _infer_common_ranges(theory: Theory, name: str) -> list[NumericRange]:
    """Return ranges that lie within a feature's common range: five rows above `t` put its upper bound above `t`."""
    if is_handwritten(theory):
        conditions = flatten_conditions(premise for rule in theory.rules for premise in rule.conditions)
        thresholds = [threshold for item in conditions if item.feature == name for threshold in item.thresholds]
        return [(threshold, math.nextafter(threshold, math.inf)) for threshold in thresholds]
    intervals = [item for item in _list_supported_conditions(theory, name) if isinstance(item, Interval)]
    return [(item.high, math.nextafter(item.low, math.inf)) for item in intervals if item.thresholds]


def _infer_range_limits(theory: Theory, name: str) -> NumericRange | None:
    """Return a range that excludes each threshold that, by the supports, appears to separate one to four rows.

    Such a threshold is the only condition of a small rule, or belongs to a rule that only a few rows get past.
    """
    rare_sides: list[Interval] = []
    for index, rule in enumerate(theory.rules):
        sides = [side for side in rule.tests if isinstance(side, Interval) and side.feature == name]
        later_supports = [later.support for later in theory.rules[index + 1 :]]
        if is_small_count(rule.support) and len(rule.tests) == 1:
            rare_sides += sides
        elif None not in later_supports and is_small_count(sum(support or 0 for support in later_supports)):
            rare_sides += [side.complement() for side in sides]
    intervals = [side for side in rare_sides if side.thresholds]
    lows = [math.nextafter(side.high, math.inf) for side in intervals if math.isfinite(side.high)]
    highs = [side.low for side in intervals if math.isfinite(side.low)]
    return (max(lows, default=-math.inf), min(highs, default=math.inf)) if intervals else None


def _merge_ranges(ranges: list[NumericRange | None]) -> NumericRange | None:
    """Return the lowest lower bound and the highest upper bound, or None if they cross."""
    low = min((bounds[0] for bounds in ranges if bounds), default=math.inf)
    high = max((bounds[1] for bounds in ranges if bounds), default=-math.inf)
    return (low, high) if low <= high else None
