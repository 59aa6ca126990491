"""The cost of changing a number, and the values that a change proposes, for Python's and Prolog's counterfactuals.

A change that crosses a threshold proposes a short decimal next to it: for `income > 50.5` that is 51, and not
50.500000001. A *decision variable* is an input through which a change can move an equation's result.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import pandas as pd

from psyke_ext.rules.conditions import Interval
from psyke_ext.rules.decimals import round_within_tolerance
from psyke_ext.rules.features import Feature
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import flatten_conditions
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema

LAST_SECOND_OF_DAY = 86_399
_UNBOUNDED_MAGNITUDE = 1e100  # replaces a bound that the schema does not give
_GRID_DIGITS = 2  # the grid is two decimal digits finer than the range's leading digit
_MIDPOINT_PRECISION = 20  # the midpoint is rounded to within the range divided by this


class ThresholdNeighbors(NamedTuple):
    """The values that a change proposes on either side of a threshold."""

    below: float
    above: float


class DecisionVariable(NamedTuple):
    """An input of an equation, and the sum of its coefficients."""

    name: str
    coefficient: float


@dataclass(frozen=True)
class ChangeScale:
    """The cost and the allowed values of a change to one number.

    Attributes
    ----------
    weight : float
        The cost of one unit: the reciprocal of the range.
    midpoint : float
        A short decimal near the middle of the range. A change to a missing value is measured from it.
    low, high : float
        The bounds of a decision variable.
    step_numerator, step_denominator : float
        Proposed values are multiples of their quotient, which is from 0.1% to 1% of the range. Both are integers,
        since 3 / 10 is more exact in floating point than 3 * 0.1.
    threshold_neighbors : mapping
        For each threshold of the rules, the nearest such value on either side.
    """

    weight: float
    midpoint: float
    low: float
    high: float
    step_numerator: float
    step_denominator: float
    threshold_neighbors: Mapping[float, ThresholdNeighbors]

    def get_value_range(self, interval: Interval) -> tuple[float, float]:
        """Return the minimum and the maximum value that a change may propose inside `interval`.

        A bound that is not a threshold of the rules is infinite, or is an integer at which the search has branched.
        """
        neighbors = self.threshold_neighbors
        low = neighbors[interval.low].above if interval.low in neighbors else interval.low + 1
        high = neighbors[interval.high].below if interval.high in neighbors else interval.high
        return low, high


def build_change_scales(rules: Sequence[Rule], schema: Schema) -> dict[str, ChangeScale]:
    """Return the scale of each number that the rules use, in column order."""
    thresholds: dict[str, set[float]] = {term.feature: set() for rule in rules for term in rule.output.input_terms}
    for rule in rules:
        for condition in flatten_conditions(rule.conditions):
            if schema[condition.feature].is_number:
                thresholds.setdefault(condition.feature, set()).update(condition.thresholds)
    return {
        name: build_change_scale(schema[name], sorted(thresholds[name])) for name in schema.names if name in thresholds
    }


def build_change_scale(feature: Feature, thresholds: list[float]) -> ChangeScale:
    """Return the scale of one number. `thresholds` must be in ascending order."""
    bounds = [bound for bound in (feature.low, feature.high) if bound is not None]
    # Where the schema gives no range, it is estimated from the thresholds.
    reference_values = bounds if len(bounds) == 2 else [*bounds, *thresholds] or [0.0]
    extent = max(compute_extent(reference_values), 1 / _UNBOUNDED_MAGNITUDE)
    n_decimals = _GRID_DIGITS - math.floor(math.log10(extent))

    midpoint = round_within_tolerance(
        min(reference_values) / 2 + max(reference_values) / 2, extent / _MIDPOINT_PRECISION
    )
    low = -_UNBOUNDED_MAGNITUDE if feature.low is None else feature.low
    high = _UNBOUNDED_MAGNITUDE if feature.high is None else feature.high
    if feature.is_integral:
        midpoint = float(round(midpoint))
        low = float(math.floor(low))
        high = float(math.ceil(high))
        neighbors = {
            threshold: ThresholdNeighbors(float(math.floor(threshold)), _compute_next_grid_value(threshold, 0))
            for threshold in thresholds
        }
    else:
        midpoint = round_to_resolution(feature, midpoint, 1)
        neighbors = {
            threshold: _compute_threshold_neighbors(feature, threshold, n_decimals, [*thresholds, *bounds])
            for threshold in thresholds
        }

    step_numerator = float(10 ** max(-n_decimals, 0))
    step_denominator = float(10 ** max(n_decimals, 0))
    return ChangeScale(1 / extent, midpoint, low, high, step_numerator, step_denominator, neighbors)


def compute_extent(reference_values: Sequence[float]) -> float:
    """Return the range of `reference_values` or, if they are all equal, their magnitude. It is never zero."""
    return max(reference_values) - min(reference_values) or abs(reference_values[0]) or 1.0


def _compute_threshold_neighbors(
    feature: Feature, threshold: float, n_decimals: int, reference_values: list[float]
) -> ThresholdNeighbors:
    larger_values = [value for value in reference_values if value > threshold]  # a step must skip no region
    above = min([_compute_next_grid_value(threshold, n_decimals), *larger_values])
    return ThresholdNeighbors(round_to_resolution(feature, threshold, -1), round_to_resolution(feature, above, 1))


def _compute_next_grid_value(threshold: float, n_decimals: int) -> float:
    """Return the smallest number above `threshold` that has `n_decimals` decimals, or else the next double."""
    grid = Decimal(1).scaleb(-n_decimals)
    n_steps = math.floor(Decimal(repr(threshold)) / grid) + 1
    return max(float(n_steps * grid), math.nextafter(threshold, math.inf))


def round_to_resolution(feature: Feature, number: float, direction: int) -> float:
    """Round a duration to an integer of microseconds in `direction` (1 or -1). Return other numbers unchanged.

    Durations are returned to the user in microseconds, and rounding them only then could cross a threshold.
    """
    if feature.kind != "duration":
        return number
    per_unit = pd.Timedelta(f"1 {feature.unit}") / pd.Timedelta(microseconds=1)
    microseconds = round(number * per_unit)
    if direction * (microseconds / per_unit - number) < 0:
        microseconds += direction
    return microseconds / per_unit


def get_domain_bounds(feature: Feature) -> tuple[float, float]:
    """Return the minimum and the maximum possible value. Only a time of day has finite bounds."""
    return (0.0, float(LAST_SECOND_OF_DAY)) if feature.kind == "time" else (-math.inf, math.inf)


def list_decision_variables(output: Output, scales: Mapping[str, ChangeScale]) -> list[DecisionVariable]:
    """Return the numeric inputs of an equation, or of a product's logarithm, by descending effect per cost."""
    coefficients: dict[str, float] = {}
    for term in output.input_terms:
        coefficients[term.feature] = coefficients.get(term.feature, 0.0) + term.coefficient
    variables = [DecisionVariable(name, coefficient) for name, coefficient in coefficients.items() if coefficient]
    return sorted(variables, key=lambda variable: -abs(variable.coefficient) / scales[variable.name].weight)
