"""Distiller's constraints: its size limits, previous and pinned rules, threshold steps, and monotonicity.

The search respects monotonicity, but outputs are then refitted on all rows and rounded, so `enforce_monotonicity`
restores it. `constrained_search` proves that its conditions are sufficient.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.optimize import isotonic_regression

from psyke_ext.data.sample import Sample
from psyke_ext.errors import DataError, ParameterError, TheoryError, warn_caller
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant
from psyke_ext.rules.premises import Condition, flatten_conditions
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema, compute_class_ranks
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value
from psyke_ext.validation import AnyOf, Choice, Constraints, IntegerRange, NumberRange

MAX_RULES = 63  # a row's covering rules are the bits of one word, and one is kept for a candidate rule
MAX_FEATURES = 16


SEARCH_PARAMETER_CONSTRAINTS: Constraints = {
    "max_rules": IntegerRange(1, MAX_RULES, optional=True),
    "max_features": IntegerRange(1, MAX_FEATURES),
    "output": Choice(("constant", "linear")),
    "n_jobs": AnyOf((IntegerRange(), Choice((-1,))), optional=True),
    "min_support": IntegerRange(optional=True),
}

_MAX_PREVIOUS_THRESHOLDS = 100  # per feature; together with the search's bin edges they must fit in a byte

_SIGNIFICANT_DIGITS = 6
_MIN_TREND_Z_SCORE = 3  # standard errors of a correlation


def resolve_thread_count(n_jobs: int | None) -> int:
    return cpu_count() if n_jobs == -1 else n_jobs or 1


@dataclass(frozen=True)
class SearchConstraints:
    """Distiller's constraint parameters, validated against a schema.

    Attributes
    ----------
    previous_theory : Theory, optional
    pinned_rules : tuple of Rule
    steps : dict
        For some features, the number of which their thresholds must be multiples.
    directions : dict
        For some features, 1 if the output must be non-decreasing in them, and -1 if non-increasing.
    class_ranks : dict
        With directions, each class's rank from the lowest up.
    reweights_errors : bool
        Whether the objective differs from unweighted fidelity, and so perhaps from that of the previous rules.
    """

    previous_theory: Theory | None = None
    pinned_rules: tuple[Rule, ...] = ()
    steps: Mapping[str, float] = field(default_factory=dict)
    directions: Mapping[str, int] = field(default_factory=dict)
    class_ranks: Mapping[Value, int] = field(default_factory=dict)
    reweights_errors: bool = False

    @classmethod
    def from_parameters(
        cls, schema: Schema, start_from: Any, keep: Any, steps: Any, never_falls: Any, never_rises: Any, order: Any
    ) -> SearchConstraints:
        increasing_features = _validate_numeric_features(schema, "never_falls", never_falls, allow_ordered=True)
        decreasing_features = _validate_numeric_features(schema, "never_rises", never_rises, allow_ordered=True)
        if both := set(increasing_features) & set(decreasing_features):
            raise ParameterError(
                f"never_falls and never_rises must be disjoint; got {both.pop()!r} in both. Ignore that column instead"
            )
        directions = dict.fromkeys(increasing_features, 1) | dict.fromkeys(decreasing_features, -1)
        if order is not None and not directions:
            raise ParameterError(
                f"order requires never_falls or never_rises, and neither is given; got order={order!r:.60}"
            )
        ranks = compute_class_ranks(schema, order) if directions else {}
        return cls(
            _validate_start_theory(schema, start_from),
            _validate_pinned_rules(schema, keep),
            _validate_steps(schema, steps),
            directions,
            ranks,
        )

    def __bool__(self) -> bool:
        return bool(self.previous_theory or self.pinned_rules or self.steps or self.directions)

    def build_relaxations(self) -> dict[str, SearchConstraints]:
        """Map the name of each constraint to the constraints without it."""
        relaxations = {}
        if self.previous_theory:
            relaxations["start_from"] = replace(self, previous_theory=None)
        if self.pinned_rules:
            relaxations["keep"] = replace(self, pinned_rules=())
        for name in self.steps:
            relaxations[f"steps of {name}"] = replace(self, steps=_drop_key(self.steps, name))
        for name, direction in self.directions.items():
            statement = f"never {'falls' if direction > 0 else 'rises'} with {name}"
            if self.class_ranks:
                statement += f" ({' < '.join(map(repr, self.class_ranks))})"
            relaxations[statement] = replace(self, directions=_drop_key(self.directions, name))
        return relaxations

    @property
    def previous_rules(self) -> list[Rule]:
        """The rules of the previous theory that are not pinned."""
        pinned = {frozenset(pinned_rule.conditions) for pinned_rule in self.pinned_rules}
        return [
            rule
            for rule in (self.previous_theory.rules if self.previous_theory else ())
            if frozenset(rule.conditions) not in pinned
        ]

    def get_previous_thresholds(self, name: str) -> list[float]:
        conditions = flatten_conditions(premise for rule in self.previous_rules for premise in rule.conditions)
        return sorted(
            {threshold for condition in conditions if condition.feature == name for threshold in condition.thresholds}
        )

    def get_allowed_thresholds(self, feature: Feature, thresholds: np.ndarray) -> np.ndarray:
        """Return `thresholds` and the previous rules' thresholds, rounded to the feature's step."""
        thresholds = np.union1d(thresholds, self.get_previous_thresholds(feature.name)[:_MAX_PREVIOUS_THRESHOLDS])
        if feature.name not in self.steps:
            return thresholds
        step = self.steps[feature.name]
        return np.unique([_multiply_decimal(round(threshold / step), step) for threshold in thresholds.tolist()])

    def is_step_aligned(self, condition: Condition) -> bool:
        step = self.steps.get(condition.feature)
        return step is None or all(
            threshold == _multiply_decimal(round(threshold / step), step) for threshold in condition.thresholds
        )

    def is_threshold_fixed(self, side: Condition) -> bool:
        """Return whether a threshold must not be refined: it is on a step, or a previous rule has it."""
        return side.feature in self.steps or side.thresholds[0] in self.get_previous_thresholds(side.feature)


def _multiply_decimal(count: int, step: float) -> float:
    """Multiply in decimal arithmetic, since 3 * 0.1 != 0.3 in binary."""
    return float(count * Decimal(repr(step)))


def _drop_key(mapping: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {other: value for other, value in mapping.items() if other != name}


def _validate_numeric_features(schema: Schema, parameter: str, names: object, allow_ordered: bool = False) -> list[str]:
    if names is None:
        return []
    validated = []
    for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
        try:
            feature = schema[str(name)]
        except DataError as error:
            raise ParameterError(f"{parameter}: {error}") from None
        if not (feature.is_orderable if allow_ordered else feature.is_number) or feature.ignored:
            kind = "ignored" if feature.ignored else feature.kind
            message = f"{parameter} must name usable numeric or time features, but {name!r} is {kind}"
            hint = "; give its categories an order first" if allow_ordered and kind == "categorical" else ""
            raise ParameterError(message + hint)
        validated.append(feature.name)
    return validated


def _validate_steps(schema: Schema, steps: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(steps, Mapping | None):
        raise ParameterError(f"steps must be a dict such as {{'age': 5}}; got {steps!r:.60}")
    validated = {}
    for name, step in zip(_validate_numeric_features(schema, "steps", steps), (steps or {}).values(), strict=True):
        scale = schema[name].time_scale
        unit = f" (it holds {scale.meaning})" if scale else ""
        NumberRange(closed="neither").validate(f"the step of {name!r}{unit}", step)
        validated[name] = float(step)
    return validated


def _validate_pinned_rules(schema: Schema, keep: Any) -> tuple[Rule, ...]:
    if isinstance(keep, Theory):
        keep = [rule for rule in keep.rules if rule.conditions]
    pinned_rules = list(keep) if isinstance(keep, list | tuple) else [] if keep is None else [keep]
    for number, pinned_rule in enumerate(pinned_rules, 1):
        if not isinstance(pinned_rule, Rule):
            raise ParameterError(f"keep must hold rules, such as theory.rules[0]; got {pinned_rule!r:.60}")
        if not pinned_rule.conditions:
            raise ParameterError(
                f"rule {number} of keep must have conditions; use default_class to set the default rule"
            )
        try:
            replace(pinned_rule, output=pinned_rule.output.canonical).check_schema(schema)
        except TheoryError as error:
            raise ParameterError(f"rule {number} of keep does not match the schema: {error}") from None
    return tuple(
        dict.fromkeys(
            Rule(pinned_rule.conditions, pinned_rule.output.canonical).apply_display_units(schema)
            for pinned_rule in pinned_rules
        )
    )


def _validate_start_theory(schema: Schema, theory: object) -> Theory | None:
    if theory is None:
        return None
    if not isinstance(theory, Theory):
        raise ParameterError(f"start_from must be a Theory, such as Theory.load(path) returns; got {theory!r:.60}")
    if (theory.schema.classes is None) != (schema.classes is None):
        raise ParameterError("start_from must have the predictor's task, but one gives classes and the other numbers")
    if theory.features and not set(theory.features) & set(schema.usable):
        raise ParameterError(f"start_from tests none of these columns; it has {', '.join(map(repr, theory.features))}")
    return theory


def enforce_monotonicity(rules: Sequence[Rule], constraints: SearchConstraints, schema: Schema) -> list[Rule]:
    """Raise or lower the output of each unpinned rule as far as the monotonicity constraints require."""
    if not constraints.directions:
        return list(rules)

    def get_rank(output: Output) -> float:
        return constraints.class_ranks[output.plain] if constraints.class_ranks else output.plain

    later_rules: list[Rule] = []
    for rule in reversed(rules):
        output = _clip_to_pinned_outputs(_make_equation_monotonic(rule.output, constraints, schema), constraints)
        required_extremes = _get_required_extremes(rule, constraints)
        if required_extremes:
            candidates = [output, *(other.output for other in later_rules)]
            output = max(candidates, key=get_rank) if 1 in required_extremes else min(candidates, key=get_rank)
        if len(required_extremes) == 2:  # it must be both the highest and the lowest
            later_rules = [replace(other, output=output) for other in later_rules]
        later_rules.insert(0, replace(rule, output=output))
    return later_rules


def _get_required_extremes(rule: Rule, constraints: SearchConstraints) -> set[int]:
    """Return a set with 1 if a bound requires the highest output from this rule on, and -1 for the lowest."""
    required_extremes = set()
    for condition in flatten_conditions(rule.conditions):
        if condition.feature in constraints.directions:
            lower, upper = _get_condition_bounds(condition)
            direction = constraints.directions[condition.feature]
            required_extremes |= {
                extreme for extreme, bound in ((direction, lower), (-direction, upper)) if bound is not None
            }
    return required_extremes


def _get_condition_bounds(condition: Condition) -> tuple[object, object]:
    """Return the lower and upper bound, or None for an open one. A non-contiguous set of categories has both."""
    if isinstance(condition, Interval):
        return condition.endpoints
    assert isinstance(condition, OneOf)
    passes = [condition.holds_for({condition.feature: category}) for category in condition.order]
    steps = set(pairwise(passes))
    return ((False, True) in steps) or None, ((True, False) in steps) or None


def _make_equation_monotonic(output: Output, constraints: SearchConstraints, schema: Schema) -> Output:
    """Remove the terms that violate a direction, and make the lookups monotonic."""
    if not isinstance(output, Linear | Product):
        return output
    lookups = tuple(_make_lookup_monotonic(lookup, constraints, schema) for lookup in output.lookups)
    violating_terms = [
        term for term in output.input_terms if term.coefficient * constraints.directions.get(term.feature, 0) < 0
    ]
    names = {term.feature for term in violating_terms}
    if isinstance(output, Product):  # its base is already that of typical values
        factors = tuple(factor for factor in output.factors if factor.feature not in names)
        return replace(output, factors=factors, lookups=lookups)
    if violating_terms:
        intercept = output.intercept + sum(term.coefficient * term.fill for term in violating_terms)  # a typical value
        terms = tuple(term for term in output.terms if term.feature not in names)
        output = replace(output, intercept=_round_to_significant_digits(intercept), terms=terms)
    return replace(output, lookups=lookups)


def _make_lookup_monotonic(lookup: Lookup, constraints: SearchConstraints, schema: Schema) -> Lookup:
    """Return the isotonic regression of the lookup, if its feature has a direction."""
    if lookup.feature not in constraints.directions:
        return lookup
    categories = schema[lookup.feature].categories
    numbers = [lookup.value_for(category) for category in categories]
    fitted = isotonic_regression(numbers, increasing=constraints.directions[lookup.feature] > 0).x
    entries = zip(categories, map(_round_to_significant_digits, fitted), strict=True)
    listed = {category: number for category, number in entries if number != lookup.other}
    return Lookup(lookup.feature, listed, lookup.other, lookup.if_missing)


def _round_to_significant_digits(number: float) -> float:
    return float(f"{number:.{_SIGNIFICANT_DIGITS}g}")


def _clip_to_pinned_outputs(output: Output, constraints: SearchConstraints) -> Output:
    """Clip a number to below each pinned output that must be the highest, and above each that must be the lowest."""
    numbers = [pinned_rule for pinned_rule in constraints.pinned_rules if isinstance(pinned_rule.output, Constant)]
    high = min(
        (
            pinned_rule.output.plain
            for pinned_rule in numbers
            if _get_required_extremes(pinned_rule, constraints) == {1}
        ),
        default=math.inf,
    )
    low = max(
        (
            pinned_rule.output.plain
            for pinned_rule in numbers
            if _get_required_extremes(pinned_rule, constraints) == {-1}
        ),
        default=-math.inf,
    )
    return output.clip_to_range(low, high) if numbers and low < high else output


def warn_if_class_order_reversed(constraints: SearchConstraints, real: Sample) -> None:
    """Warn if the data contradict the sorted class order. It puts 'bad' below 'good', which is wrong for a risk."""
    if not constraints.class_ranks:
        return
    row_ranks = np.array([constraints.class_ranks[label] for label in real.schema.class_codes])[real.outputs]
    for name, direction in constraints.directions.items():
        values = pd.Series(real.columns[name])
        if real.schema[name].ordered:
            values = values.mask(values == MISSING_CODE)
        if values.nunique() < 2 or len(set(row_ranks[values.notna()])) < 2:
            continue
        if direction * values.corr(pd.Series(row_ranks)) * math.sqrt(values.count()) < -_MIN_TREND_Z_SCORE:
            ranking = " < ".join(map(repr, constraints.class_ranks))
            message = f"with the classes sorted as {ranking}, the model mostly goes the other way as {name!r} increases"
            warn_caller(f"{message}; pass order to reverse or to confirm that")


def find_monotonicity_violation(rules: Sequence[Rule], constraints: SearchConstraints, schema: Schema) -> str | None:
    """Return a feature whose direction `Theory.check` does not prove, if any."""
    for name, direction in constraints.directions.items():
        statement: dict[str, Any] = {"never_falls" if direction > 0 else "never_rises": name}
        order = sorted(constraints.class_ranks, key=constraints.class_ranks.__getitem__) or None
        if not Theory(tuple(rules), schema).check(**statement, order=order, answered_only=True):
            return name
    return None
