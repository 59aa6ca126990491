"""The rows that a counterfactual may propose, their costs, and the cheapest row of a box.

A change never proposes a missing value, an unseen category or an invalid one-hot assignment, but it may keep one that
the original row has. A *box* is a set of such rows, and a *point* is one of them.

An equation's inputs are *decision variables*. Cost and output are linear in each, so the optimum moves them to their
bounds in order of output per unit cost, as in the fractional knapsack problem. That is exact for continuous variables
only. A missing value, a one-hot group, an integer or an undecided lookup splits the box, as in branch and bound. A
product is solved on its logarithm. The exported Prolog library implements the same algorithm.
"""

import itertools
import math
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from psyke_ext.reasoning.link_functions import PRODUCT_RELATIVE_ERROR
from psyke_ext.reasoning.rows import Row, evaluate_output
from psyke_ext.reasoning.statements import DesiredOutcome
from psyke_ext.rules.change_costs import (
    ChangeScale,
    DecisionVariable,
    build_change_scales,
    get_domain_bounds,
    list_decision_variables,
)
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.equations import MAX_EXPONENT, Product
from psyke_ext.rules.m_of_n import expand_to_dnf
from psyke_ext.rules.one_hot import OneHotAssignment, OneHotDomain, build_one_hot_domains
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, Premise, RowValues
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.theory import Theory

CATEGORY_COST = 1.0  # of changing a category, and of filling a missing value

_MAX_FRACTIONAL_MAGNITUDE = 2**52  # every float64 above this is an integer
_GRID_REFINEMENTS = (1, 1e3, 1e6)
_MAX_GRID_STEPS = 1e15  # float64 represents integers up to this exactly
_RELATIVE_EPSILON = 1e-7  # exceeds the rounding error of an equation
_RELATIVE_TOLERANCE = 1e-9  # exceeds the effect of summation order
_INFEASIBLE_COST = 1000  # an additional cost that only sorts a box last
_COST_STEPS_PER_UNIT = 1024  # additional costs are floored to this grid, so that Prolog breaks ties identically


class InfeasibleBoxError(Exception):
    """Raised when a box contains no row that a change may propose."""


@dataclass(frozen=True)
class NeighborhoodBox:
    """Conditions by feature, and the remaining assignments by one-hot group index, cheapest first."""

    conditions: Mapping[str, Condition]
    assignments: Mapping[int, Sequence[OneHotAssignment]]

    def replace_assignments(self, group: int, assignments: Sequence[OneHotAssignment]) -> NeighborhoodBox:
        return replace(self, assignments={**self.assignments, group: assignments})


class Neighborhood:
    """The rows that can be reached from `start` without changing a feature in `fixed`.

    `start` has the features that the rules use and, of their one-hot groups, any other columns that the input row has.
    """

    def __init__(self, theory: Theory, start: RowValues, fixed: Collection[str]) -> None:
        self.schema = theory.schema
        self.origin = start
        self.fixed = fixed
        self.scales = build_change_scales(theory.rules, theory.schema)
        groups = build_one_hot_domains(theory.schema, theory.features)
        self.group_indices = {name: index for index, group in enumerate(groups) for name in group.names}
        self.full_box = NeighborhoodBox(
            {}, {index: self._list_allowed_assignments(group) for index, group in enumerate(groups)}
        )

    def _list_allowed_assignments(self, group: OneHotDomain) -> list[OneHotAssignment]:
        """Return the row's current assignment, and then the others that preserve the fixed columns."""
        available = group.select_columns(self.origin)
        current = {name: self.origin[name] for name in available.names}
        fixed_names = [name for name in group.names if name in self.fixed]
        if not set(fixed_names) <= set(current):  # any change might alter a fixed column that the row omits
            return [current]
        others = [assignment for assignment in available.assignments if assignment != current]
        return [current, *(other for other in others if all(other[name] == current[name] for name in fixed_names))]

    def intersect_tests(self, tests: Sequence[Premise], box: NeighborhoodBox) -> list[NeighborhoodBox]:
        """Return the disjoint subboxes in which all `tests` pass."""
        subboxes = [box]
        for test in tests:
            subboxes = [narrowed for subbox in subboxes for narrowed in self._narrow_box(test, subbox)]
        return subboxes

    def subtract_tests(self, tests: Sequence[Premise], box: NeighborhoodBox) -> Iterator[NeighborhoodBox]:
        """Yield the disjoint subboxes in which some test fails, partitioned by the first failing test."""
        subboxes = [box]
        for test in tests:
            for subbox in subboxes:
                yield from self._narrow_box(~test, subbox)
            subboxes = [narrowed for subbox in subboxes for narrowed in self._narrow_box(test, subbox)]

    def split_box(self, test: Condition, box: NeighborhoodBox) -> list[NeighborhoodBox]:
        """Return the subboxes in which `test` passes, and those in which it fails."""
        return [*self._narrow_box(test, box), *self._narrow_box(test.complement(), box)]

    def _narrow_box(self, test: Premise, box: NeighborhoodBox) -> list[NeighborhoodBox]:
        if not test.is_atomic:
            return [subbox for body in expand_to_dnf([test]) for subbox in self.intersect_tests(body, box)]
        (condition,) = test.members
        name = condition.feature
        if name in self.group_indices:
            group = self.group_indices[name]
            assignments = [assignment for assignment in box.assignments[group] if condition.holds_for(assignment)]
            return [box.replace_assignments(group, assignments)] if assignments else []
        if name in box.conditions:
            condition = box.conditions[name].intersect(condition)
        can_change_to_pass = condition.admits_values and name not in self.fixed
        if can_change_to_pass or condition.holds_for(self.origin):
            return [NeighborhoodBox({**box.conditions, name: condition}, box.assignments)]
        return []

    def find_nearest_point(self, box: NeighborhoodBox) -> Row:
        """Return the cheapest point of `box`. Raise InfeasibleBoxError if it has none."""
        point = dict(self.origin)
        for name, condition in box.conditions.items():
            if condition.holds_for(self.origin):
                continue
            if self.schema[name].is_number:
                point[name] = self._find_nearest_number(cast(Interval, condition))
            else:
                point[name] = self._get_first_category(name, box)
        for assignments in box.assignments.values():
            point.update(assignments[0])
        return point

    def _find_nearest_number(self, interval: Interval) -> float:
        name = interval.feature
        scale = self.scales[name]
        minimum, maximum = scale.get_value_range(interval)
        lowest, highest = get_domain_bounds(self.schema[name])
        if max(minimum, lowest) > min(maximum, highest):
            raise InfeasibleBoxError
        origin = scale.midpoint if self.origin[name] is None else self.origin[name]
        return min(max(origin, minimum), maximum)

    def _get_first_category(self, name: str, box: NeighborhoodBox) -> Any:
        categories = self.list_categories(name, box)
        if not categories:
            raise InfeasibleBoxError
        return categories[0]

    def list_categories(self, name: str, box: NeighborhoodBox) -> list[Any]:
        """Return the categories that `box` allows a change to propose for a feature in no one-hot group."""
        if name in self.fixed:
            return []
        condition = box.conditions.get(name)
        known = self.schema[name].categories
        return [category for category in known if condition is None or condition.holds_for({name: category})]

    def compute_cost(self, point: RowValues) -> float:
        """Sum the costs of the changed features. A one-hot group counts as one category."""
        total = 0.0
        changed_groups = set()
        for name, new in point.items():
            if new == self.origin[name]:
                continue
            if name not in self.group_indices:
                total += self._compute_feature_cost(name, new)
            elif self.group_indices[name] not in changed_groups:
                changed_groups.add(self.group_indices[name])
                total += CATEGORY_COST
        return total

    def _compute_feature_cost(self, name: str, new: Any) -> float:
        if name not in self.scales:
            return CATEGORY_COST
        scale = self.scales[name]
        old = self.origin[name]
        if old is None:
            return CATEGORY_COST + scale.weight * abs(new - scale.midpoint)
        return scale.weight * abs(new - old)


class BoxSolution(NamedTuple):
    """The cheapest point of a box or, if the box was split into `subboxes`, a lower bound on theirs.

    Every solution in `subboxes` costs at least `min_additional_cost` more than `point`.
    """

    point: Row
    subboxes: Sequence[NeighborhoodBox] | None = None
    min_additional_cost: float = 0.0


def find_cheapest_point(
    neighborhood: Neighborhood, box: NeighborhoodBox, output: Output, desired_outcome: DesiredOutcome
) -> BoxSolution:
    """Return the cheapest point of `box` with the desired outcome. Raise InfeasibleBoxError if there is none."""
    point = neighborhood.find_nearest_point(box)
    if desired_outcome.is_satisfied_by(evaluate_output(output, point)):
        return BoxSolution(point)
    # A clipped output is constant beyond its bounds, which would hide the residual.
    solver = _EquationSolver(neighborhood, box, output.unbounded, desired_outcome.invert_clipping(output))
    return solver.solve_from_point(point)


class _EquationSolver:
    """A solver that brings an unbounded equation into the desired range inside one box."""

    def __init__(
        self, neighborhood: Neighborhood, box: NeighborhoodBox, output: Output, desired_outcome: DesiredOutcome
    ) -> None:
        self.neighborhood = neighborhood
        self.box = box
        self.output = output
        self.desired_outcome = desired_outcome
        all_variables = list_decision_variables(output, neighborhood.scales)
        self.variables = [variable for variable in all_variables if self._is_mutable(variable.name)]
        self.variable_groups = self._get_undecided_groups(variable.name for variable in all_variables)

    def _get_undecided_groups(self, names: Iterable[str]) -> list[int]:
        """Return the one-hot groups of `names` that have more than one remaining assignment."""
        group_indices = self.neighborhood.group_indices
        groups = dict.fromkeys(group_indices[name] for name in names if name in group_indices)
        return [group for group in groups if len(self.box.assignments[group]) > 1]

    def _get_alternative_categories(self, lookup: Lookup, point: Row) -> list[Any]:
        """Return the allowed categories that change the value of `lookup`, excluding one-hot groups."""
        if lookup.feature in self.neighborhood.group_indices:
            return []
        current_value = lookup.value_for(point[lookup.feature])
        categories = self.neighborhood.list_categories(lookup.feature, self.box)
        return [category for category in categories if lookup.value_for(category) != current_value]

    def _get_interval(self, name: str) -> Interval:
        return cast(Interval, self.box.conditions.get(name, Interval(name, missing=True)))

    def _is_mutable(self, name: str) -> bool:
        if name in self.neighborhood.fixed or name in self.neighborhood.group_indices:
            return False
        return self._get_interval(name).admits_values

    def _is_solved(self, point: Row) -> bool:
        return self.desired_outcome.is_satisfied_by(self.output.value_for(point))

    def _split_box(self, point: Row, test: Condition) -> BoxSolution:
        return BoxSolution(point, self.neighborhood.split_box(test, self.box))

    def solve_from_point(self, point: Row) -> BoxSolution:
        """Solve from the nearest `point` of the box, at which the output is out of range."""
        for variable in self.variables:
            if point[variable.name] is None:
                only_missing = Interval(variable.name, 0, 0, missing=True)
                return self._split_box(point, only_missing)

        is_too_low = self.output.value_for(point) < self.desired_outcome.low
        target = self.desired_outcome.low if is_too_low else self.desired_outcome.high
        split = self._split_by_category(point, target)
        if split is None:
            return self._solve_greedily(point, target)
        if not self._may_reach_target(point, target):
            raise InfeasibleBoxError
        return split

    def _split_by_category(self, point: Row, target: float) -> BoxSolution | None:
        """Split the box on the first group or lookup that can change the prediction. Return None if none can."""
        if self.variable_groups:
            return self._split_by_assignment(point, self.variable_groups[0])
        for lookup in self.output.input_lookups:
            if groups := self._get_undecided_groups([lookup.feature]):
                return self._split_by_assignment(point, groups[0])
            if others := self._get_alternative_categories(lookup, point):
                subboxes = self.neighborhood.split_box(OneOf(lookup.feature, tuple(others)), self.box)
                return BoxSolution(point, subboxes, self._compute_min_additional_cost(point, target))
        return None

    def _split_by_assignment(self, point: Row, group: int) -> BoxSolution:
        subboxes = [self.box.replace_assignments(group, [assignment]) for assignment in self.box.assignments[group]]
        return BoxSolution(point, subboxes)

    def _compute_link_distance(self, start: float, end: float) -> float:
        """Return `end - start` on the link scale, on which the variables are additive."""
        return math.log(end) - math.log(start) if isinstance(self.output, Product) else end - start

    def _compute_residual(self, point: Row, prediction: float, target: float) -> float:
        """Return what the variables must add on the link scale to move `prediction` to `target`."""
        if not isinstance(self.output, Product):
            return target - prediction
        # A clipped exponent must first return to its limit, and has no effect in the other direction.
        exponent = self.output._compute_exponent(point)
        excess = exponent - min(max(exponent, -MAX_EXPONENT), MAX_EXPONENT)
        if excess * (target - prediction) > 0:
            raise InfeasibleBoxError
        return self._compute_link_distance(prediction, target) - excess

    def _solve_greedily(self, point: Row, target: float) -> BoxSolution:
        for variable in self.variables:
            value = point[variable.name]
            prediction = self.output.value_for(point)
            residual = self._compute_residual(point, prediction, target)
            direction = 1 if (target - prediction) * variable.coefficient > 0 else -1
            bound = self._get_variable_bound(variable, direction)
            if bound is None or direction * (bound - value) <= 0:
                continue
            required_value = value + residual / variable.coefficient
            if direction * (bound - required_value) > 0:
                return self._solve_for_variable(point, variable, required_value, direction, bound)
            point = {**point, variable.name: bound}
            if self._is_solved(point):
                return BoxSolution(point)
        raise InfeasibleBoxError

    def _get_variable_bound(self, variable: DecisionVariable, direction: int) -> float | None:
        """Return the bound of the variable's interval in `direction` or, if that is open, of its range."""
        scale = self.neighborhood.scales[variable.name]
        minimum, maximum = scale.get_value_range(self._get_interval(variable.name))
        if minimum > maximum:
            return None
        if direction > 0:
            return maximum if math.isfinite(maximum) else scale.high
        return minimum if math.isfinite(minimum) else scale.low

    def _solve_for_variable(
        self, point: Row, variable: DecisionVariable, required_value: float, direction: int, bound: float
    ) -> BoxSolution:
        name = variable.name
        is_integer = self.neighborhood.schema[name].is_integral and point[name].is_integer()
        if is_integer and abs(required_value) < _MAX_FRACTIONAL_MAGNITUDE:
            # Rounding down and covering the remainder with another variable may cost less than rounding up.
            threshold = math.floor(required_value) if direction > 0 else math.ceil(required_value) - 1
            return self._split_box({**point, name: required_value}, Interval(name, high=threshold))
        candidates = list(_iter_rounded_values_beyond(required_value, direction, self.neighborhood.scales[name]))
        if isinstance(self.output, Product):  # the center of the tolerance range around an exact target
            candidates.append(required_value + direction * PRODUCT_RELATIVE_ERROR / abs(variable.coefficient))
        for new in candidates:
            moved = {**point, name: new}
            if direction * (new - bound) <= 0 and self._is_solved(moved):
                return BoxSolution(moved)
        raise InfeasibleBoxError

    def _may_reach_target(self, point: Row, target: float) -> bool:
        """Return whether the maximum gains of all variables, groups and lookups together reach `target`.

        This bound avoids enumerating the assignments of all groups in an infeasible box.
        """
        prediction = self.output.value_for(point)
        sign = 1 if prediction < target else -1
        gain = sum(self._compute_variable_gain(variable, point, sign) for variable in self.variables)
        gain += self._compute_group_gain(point, sign)
        gain += sum(self._compute_lookup_gain(lookup, point, sign) for lookup in self.output.input_lookups)
        slack = _RELATIVE_TOLERANCE * (gain + self._get_error_scale(prediction))
        return bool(sign * self._compute_link_distance(prediction, target) <= gain + slack)

    def _compute_min_additional_cost(self, point: Row, target: float) -> float:
        """Return a lower bound on the cost from `point`, using the best lookups first and then the variables.

        Without it, the search would enumerate every combination of too few categories first.
        """
        prediction = self.output.value_for(point)
        sign = 1 if prediction < target else -1
        residual = sign * self._compute_link_distance(prediction, target)
        slack = _RELATIVE_TOLERANCE * (residual + self._get_error_scale(prediction))
        residual -= slack + self._compute_group_gain(point, sign)
        unchanged_gains = []
        for lookup in self.output.input_lookups:
            gain = self._compute_lookup_gain(lookup, point, sign)
            if point[lookup.feature] == self.neighborhood.origin[lookup.feature]:
                unchanged_gains.append(gain)
            else:  # the cost of the point already includes this change
                residual -= gain
        residuals = itertools.accumulate(sorted(unchanged_gains, reverse=True), operator.sub, initial=residual)
        relaxed_costs = (self._compute_relaxed_cost(point, sign, remainder) for remainder in residuals)
        minimum = min(n_changes + cost for n_changes, cost in enumerate(relaxed_costs))
        return math.floor(min(minimum, _INFEASIBLE_COST) * _COST_STEPS_PER_UNIT) / _COST_STEPS_PER_UNIT

    def _compute_relaxed_cost(self, point: Row, sign: int, residual: float) -> float:
        """Return the cost of covering `residual` with the variables alone, without integrality or rounding."""
        cost = 0.0
        for variable in self.variables:
            used_gain = max(0.0, min(residual, self._compute_variable_gain(variable, point, sign)))
            cost += used_gain * self.neighborhood.scales[variable.name].weight / abs(variable.coefficient)
            residual -= used_gain
        return cost if residual <= 0 else _INFEASIBLE_COST

    def _get_error_scale(self, prediction: float) -> float:
        """Return the magnitude on the link scale to which rounding error is relative."""
        return 1 if isinstance(self.output, Product) else abs(prediction)

    def _compute_variable_gain(self, variable: DecisionVariable, point: Row, sign: int) -> float:
        """Return the maximum change of the prediction that `variable` can make in the direction `sign`."""
        bound = self._get_variable_bound(variable, 1 if sign * variable.coefficient > 0 else -1)
        return 0.0 if bound is None else max(0.0, sign * variable.coefficient * (bound - point[variable.name]))

    def _compute_lookup_gain(self, lookup: Lookup, point: Row, sign: int) -> float:
        current_value = lookup.value_for(point[lookup.feature])
        numbers = [current_value, *map(lookup.value_for, self._get_alternative_categories(lookup, point))]
        return max(sign * self._compute_link_distance(current_value, number) for number in numbers)

    def _compute_group_gain(self, point: Row, sign: int) -> float:
        prediction = self.output.value_for(point)
        gain = 0.0
        for group in self._get_undecided_groups(self.output.inputs):
            predictions = [self.output.value_for({**point, **assignment}) for assignment in self.box.assignments[group]]
            gain += max(sign * self._compute_link_distance(prediction, other) for other in predictions)
        return gain


def _iter_rounded_values_beyond(required_value: float, direction: int, scale: ChangeScale) -> Iterator[float]:
    """Yield round numbers just beyond `required_value` on ever finer grids, then it, then it plus epsilon."""
    for refinement in _GRID_REFINEMENTS:
        if abs(required_value * scale.step_denominator * refinement) >= scale.step_numerator * _MAX_GRID_STEPS:
            continue
        n_steps = math.ceil(direction * required_value * scale.step_denominator * refinement / scale.step_numerator)
        for extra_steps in (0, 1):
            yield direction * (n_steps + extra_steps) * scale.step_numerator / (scale.step_denominator * refinement)
    yield required_value
    yield required_value + direction * abs(required_value) * _RELATIVE_EPSILON
