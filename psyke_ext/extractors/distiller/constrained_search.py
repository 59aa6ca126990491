"""The rule list search under `start_from`, `keep`, `steps` and monotonicity constraints. Importing this loads numba.

Pinned rules remove their rows from the search. The list for the other rows starts from the previous rules, if any.
Removing a previous rule, moving one and adding a new rule each have their own penalty.

A list is non-decreasing in a feature if each rule that tests the feature has only a lower bound and the highest output
of all rules from it on, or only an upper bound and the lowest. A row whose value increases then enters a rule of the
first kind, or leaves one of the second, and by induction from the default rule neither lowers its output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import override

import numpy as np

from psyke_ext.data.binning import FIRST_BIN, MISSING_BIN, Bins
from psyke_ext.data.sample import Body, Sample
from psyke_ext.errors import ParameterError, TheoryError
from psyke_ext.extractors.distiller.constraints import (
    MAX_RULES,
    SearchConstraints,
    enforce_monotonicity,
    find_monotonicity_violation,
)
from psyke_ext.extractors.distiller.optimizer import N_BINS, RuleListOptimizer, refine_thresholds, upweight_real_rows
from psyke_ext.extractors.distiller.rule_list import RuleList, RuleListProblem
from psyke_ext.extractors.distiller.search import refine_rule_list, search_rule_list
from psyke_ext.extractors.fitting.approximations import Approximation, ConstantApproximation
from psyke_ext.extractors.fitting.equations import EquationApproximation
from psyke_ext.extractors.fitting.postprocessing import (
    fit_rule_outputs,
    group_rows_by_rule,
    score_rules,
    simplify_and_score_rules,
)
from psyke_ext.kernels.box_search import FREE_SLOT, LOWER_BOUND_FLAG, UPPER_BOUND_FLAG
from psyke_ext.rules.conditions import Interval
from psyke_ext.rules.equations import Product
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, flatten_conditions, select_atomic_conditions
from psyke_ext.rules.rule import NO_RULE, Rule
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value

_MOVE_PENALTY_FRACTION = 0.5  # of the penalty for removing a previous rule
_BOUND_SIGNS = {LOWER_BOUND_FLAG: 1, UPPER_BOUND_FLAG: -1}

type BoxKey = frozenset[tuple[int, bytes]]
_WARM_START_ROUNDS = ((2, 5), (2, 5))


@dataclass(frozen=True)
class ChangePenalty:
    """The penalties for removing a rule, adding one and changing an output, as fractions of the loss.

    A change to a rule's conditions is one removal and one addition.
    """

    removal: float = 0.0
    addition: float = 0.0
    output_change: float = 0.0


class ConstrainedRuleList(RuleList):
    """A rule list that starts as the previous rules, as far as the limits allow, and the default rule.

    Attributes
    ----------
    previous_rules : dict
        The previous rules by the keys of their boxes, in their previous order.
    """

    def __init__(
        self,
        problem: RuleListProblem,
        constraints: SearchConstraints,
        change_penalty: ChangePenalty,
        size: int,
        classes: Sequence[Value],
    ) -> None:
        bins = problem.bins
        self.directions = np.array([constraints.directions.get(feature.name, 0) for feature in bins.features])
        self.ranks = np.array([constraints.class_ranks[label] for label in classes] if constraints.class_ranks else [])
        self.previous_rules: dict[BoxKey, Rule] = {}
        self._removal_penalty = self._addition_penalty = 0.0  # for each row of the problem
        super().__init__(problem)
        for rule in constraints.previous_rules:
            if rule.conditions:
                self._append_previous_rule(rule, constraints)
        self.refit_outputs()
        while len(self) > size:
            self.remove_rule(
                min(
                    range(len(self) - 1),
                    key=lambda rule: self._compute_net_gain(rule, *self.compute_gains(rule), penalty=0),
                )
            )
            self.refit_outputs()
        mean_loss = self.compute_loss() / len(problem.values)
        self._removal_penalty = change_penalty.removal * mean_loss
        self._addition_penalty = change_penalty.addition * mean_loss

    # Change penalties

    def _append_previous_rule(self, previous: Rule, constraints: SearchConstraints) -> None:
        """Insert the representable part of a rule before the default. If that is all of it, record the rule."""
        bins = self.problem.bins
        positions = {feature.name: position for position, feature in enumerate(bins.features)}
        usable = [
            condition
            for condition in select_atomic_conditions(previous.conditions)
            if condition.feature in positions
            and _is_searchable_condition(bins, positions[condition.feature], condition)
        ][: self.problem.n_slots]
        if not usable or len(self) >= MAX_RULES:
            return
        rule = len(self) - 1
        self.insert_rule(rule, FREE_SLOT, False, self.outputs[rule])
        for slot, condition in enumerate(usable):
            self.features[rule, slot] = positions[condition.feature]
            self.allowed[rule, slot] = _compute_passing_bins(bins, positions[condition.feature], condition)
        self.update_coverage(rule)
        is_complete = len(usable) == len(previous.conditions) and all(map(constraints.is_step_aligned, usable))
        if is_complete and all(
            _is_exactly_binned(bins, positions[condition.feature], condition) for condition in usable
        ):
            self.previous_rules.setdefault(self.get_box_key(rule), previous)

    def get_box_key(self, rule: int) -> BoxKey:
        sizes = self.problem.bins.sizes
        tests = zip(self.features[rule].tolist(), self.allowed[rule], strict=True)
        return frozenset(
            (feature, allowed[: sizes[feature]].tobytes()) for feature, allowed in tests if feature != FREE_SLOT
        )

    @override
    def compute_cost(self, penalty: float) -> float:
        indices = {key: index for index, key in enumerate(self.previous_rules)}
        present = [indices[key] for key in map(self.get_box_key, range(len(self) - 1)) if key in indices]
        n_moved = sum(later < earlier for earlier, later in pairwise(present))
        n_removed = len(indices) - len(set(present))
        n_added = len(self) - 1 - len(present)
        change_cost = (
            self._removal_penalty * (n_removed + _MOVE_PENALTY_FRACTION * n_moved) + self._addition_penalty * n_added
        )
        return super().compute_cost(penalty) + change_cost * len(self.problem.values)

    @override
    def improve_rule(self, rule: int, penalty: float) -> bool:
        rows, gains = self.compute_gains(rule)
        removal_cost = self._removal_penalty * len(self.problem.values)
        addition_cost = self._addition_penalty * len(self.problem.values)
        if self.get_box_key(rule) not in self.previous_rules:
            return self.optimize_box(rule, rows, gains, penalty) > penalty + addition_cost
        old_features = self.features[rule].copy()
        old_allowed = self.allowed[rule].copy()
        current_gain = self._compute_net_gain(rule, rows, gains, penalty) + removal_cost
        optimized_gain = self.optimize_box(rule, rows, gains, penalty) - addition_cost
        if optimized_gain <= current_gain:
            self.features[rule] = old_features
            self.allowed[rule] = old_allowed
        return max(current_gain, optimized_gain) > penalty

    # Monotonicity

    @override
    def get_allowed_bounds(self, rule: int) -> np.ndarray:
        """Return the bounds that the rule's output allows, and remove any test with another bound from its box."""
        bound_flags = super().get_allowed_bounds(rule)
        if not self.directions.any():
            return bound_flags
        ranks = self._get_output_ranks()
        is_highest = not self.problem.has_equations and ranks[rule] >= ranks[rule:].max()
        is_lowest = not self.problem.has_equations and ranks[rule] <= ranks[rule:].min()
        bound_flags[self.directions > 0] = LOWER_BOUND_FLAG * is_highest + UPPER_BOUND_FLAG * is_lowest
        bound_flags[self.directions < 0] = UPPER_BOUND_FLAG * is_highest + LOWER_BOUND_FLAG * is_lowest
        for slot, feature in enumerate(self.features[rule].tolist()):
            if feature != FREE_SLOT and self._get_bound_flags(rule, slot) & ~int(bound_flags[feature]):
                self.features[rule, slot] = FREE_SLOT
        return bound_flags

    @override
    def refit_outputs(self, only: int = FREE_SLOT) -> None:
        """Refit the outputs, and raise or lower each as far as its rule's bounds require."""
        super().refit_outputs(only)
        if only != FREE_SLOT or not self.directions.any():
            return
        for rule in reversed(range(len(self) - 1)):
            required_extremes = self._get_required_extremes(rule)
            if len(required_extremes) == 1 and not self.problem.has_equations:
                most_extreme = rule + int((required_extremes.pop() * self._get_output_ranks()[rule:]).argmax())
                self.outputs[rule] = self.outputs[most_extreme]
            elif required_extremes:
                self.get_allowed_bounds(rule)
                self.update_coverage(rule)

    def _get_required_extremes(self, rule: int) -> set[int]:
        """Return a set with 1 if a bound requires the rule to have the highest output, and -1 for the lowest."""
        required_extremes = set()
        for slot, feature in enumerate(self.features[rule].tolist()):
            if feature != FREE_SLOT and self.directions[feature]:
                bound_flags = self._get_bound_flags(rule, slot)
                required_extremes |= {
                    sign * int(self.directions[feature]) for flag, sign in _BOUND_SIGNS.items() if bound_flags & flag
                }
        return required_extremes

    def _get_bound_flags(self, rule: int, slot: int) -> int:
        """Return the flags of the bounds that a test of a monotonic feature has."""
        feature = self.features[rule, slot]
        passes = self.allowed[rule, slot, FIRST_BIN : self.problem.bins.sizes[feature]]
        if not self.directions[feature] or not passes.any():
            return 0
        return LOWER_BOUND_FLAG * (not passes[0]) + UPPER_BOUND_FLAG * (not passes[-1])

    def _get_output_ranks(self) -> np.ndarray:
        """Return the rank of each rule's output. A numeric output stores its negated intercept."""
        return self.ranks[self.outputs[:, 0].astype(np.intp)] if self.problem.has_classes else -self.outputs[:, 0]


def _is_searchable_condition(bins: Bins, position: int, condition: Condition) -> bool:
    """Return whether the search can produce this test. Ordered categories must form a contiguous range."""
    feature = bins.features[position]
    if feature.is_number != isinstance(condition, Interval):
        return False
    if not feature.ordered:
        return True
    passing = np.flatnonzero(_compute_passing_bins(bins, position, condition)[FIRST_BIN:])
    return bool((np.diff(passing) == 1).all())


def _compute_passing_bins(bins: Bins, position: int, condition: Condition) -> np.ndarray:
    feature = bins.features[position]
    table = bins.tables[position]
    allowed = np.zeros(bins.width, dtype=bool)
    if feature.is_number:
        for index, value in enumerate([*table.tolist(), np.finfo(float).max], FIRST_BIN):
            allowed[index] = condition.holds_for({feature.name: value})
    else:
        for value, code in feature.codes.items():
            allowed[table[code]] = condition.holds_for({feature.name: value})
    allowed[MISSING_BIN] = condition.missing
    return allowed


def _is_exactly_binned(bins: Bins, position: int, condition: Condition) -> bool:
    """Return whether the bins can state the condition exactly."""
    feature = bins.features[position]
    if feature.is_number:
        return set(condition.thresholds).issubset(bins.tables[position].tolist())
    return set(getattr(condition, "values", ())).issubset(feature.codes)


# A change to a previous rule must remove 3% of the error. Chosen on the development sets of benchmarks/retraining.py.
DEFAULT_CHANGE_PENALTY = ChangePenalty(removal=0.02, addition=0.01, output_change=0.01)
_PROHIBITIVE_CHANGE_PENALTY = replace(DEFAULT_CHANGE_PENALTY, removal=2.0, output_change=2.0)  # exceeds any gain


def search_constrained_rule_lists(
    optimizer: RuleListOptimizer, constraints: SearchConstraints, real: Sample, sizes: Sequence[int]
) -> Iterator[list[Rule]]:
    """Yield the best simplified and scored list of each size that exceeds the count of pinned rules."""
    sample = optimizer.sample
    n_pinned = len(constraints.pinned_rules)
    if n_pinned >= max(sizes):
        raise ParameterError(
            f"max_rules must be at least {n_pinned + 1}, for keep and the default rule; got {max(sizes)}"
        )
    unpinned_sample = sample.take(
        np.flatnonzero(
            sample.find_first_match([pinned_rule.conditions for pinned_rule in constraints.pinned_rules]) == NO_RULE
        )
    )
    if not unpinned_sample.is_real.any():
        yield postprocess_constrained_rules(
            fit_rule_outputs([()], optimizer.approximation, unpinned_sample if len(unpinned_sample) else sample),
            constraints,
            sample,
            real,
        )
        return
    effective_sample_size = optimizer.effective_sample_size * unpinned_sample.is_real.sum() / sample.is_real.sum()
    change_penalty = ChangePenalty()
    if constraints.previous_theory is not None:
        has_changed = _has_model_or_data_changed(constraints.previous_theory, real)
        is_unchanged = not has_changed and _satisfies_constraints(
            constraints.previous_theory, constraints, optimizer, max(sizes)
        )
        change_penalty = _PROHIBITIVE_CHANGE_PENALTY if is_unchanged else DEFAULT_CHANGE_PENALTY
    parameters = vars(replace(optimizer, sample=unpinned_sample, effective_sample_size=effective_sample_size))
    search = _ConstrainedOptimizer(**parameters, constraints=constraints, change_penalty=change_penalty)
    for rules in search.search_rule_lists([size - n_pinned for size in sizes if size > n_pinned]):
        yield postprocess_constrained_rules(search.restore_previous_outputs(rules), constraints, sample, real)


@dataclass(kw_only=True)
class _ConstrainedOptimizer(RuleListOptimizer):
    constraints: SearchConstraints
    change_penalty: ChangePenalty

    @override
    def _build_bins(self, sample: Sample) -> Bins:
        return Bins(sample, N_BINS, self.constraints.get_allowed_thresholds)

    @override
    def _search_rule_list(self, problem: RuleListProblem, previous_list: RuleList | None, size: int) -> RuleList:
        start = ConstrainedRuleList(
            problem, self.constraints, self.change_penalty, size, self.sample.schema.classes or ()
        )
        if self.constraints.previous_theory is None:
            return super()._search_rule_list(problem, previous_list or start, size)
        return search_rule_list(refine_rule_list(start, self.rng), size, self.rng, self.n_threads, _WARM_START_ROUNDS)

    @override
    def _build_bodies(self, rules: RuleList, sample: Sample) -> list[Body]:
        """Return the bodies. A previous rule keeps its exact conditions."""
        assert isinstance(rules, ConstrainedRuleList)
        bodies = refine_thresholds(rules, sample, is_fixed=self.constraints.is_threshold_fixed)
        previous_rules = [rules.previous_rules.get(rules.get_box_key(rule)) for rule in range(len(rules))]
        return [
            body if previous is None else tuple(flatten_conditions(previous.conditions))
            for body, previous in zip(bodies, previous_rules, strict=True)
        ]

    def restore_previous_outputs(self, rules: list[Rule]) -> list[Rule]:
        """Restore each previous rule's output, unless the new output saves more than the change penalty."""
        sample = upweight_real_rows(self.sample)
        old_outputs = {frozenset(rule.conditions): rule.output.canonical for rule in self.constraints.previous_rules}
        groups = group_rows_by_rule(rules, sample)
        losses = [self._compute_loss(rule.output, sample, rows) for rule, rows in zip(rules, groups, strict=True)]
        allowance = self.change_penalty.output_change * sum(losses)
        retained = []
        for rule, rows, loss in zip(rules, groups, losses, strict=True):
            previous = old_outputs.get(frozenset(rule.conditions))
            if (
                previous is not None
                and self._is_valid_output(previous, rule)
                and self._compute_loss(previous, sample, rows) - loss <= allowance
            ):
                rule = replace(rule, output=self._apply_bounds(previous))
            retained.append(rule)
        return retained

    def _apply_bounds(self, output: Output) -> Output:
        """Clip a previous equation to the current `bounds`."""
        if not isinstance(self.approximation, ConstantApproximation):
            return output
        return output.unbounded.clip_to_range(self.approximation.scale.low, self.approximation.scale.high)

    def _is_valid_output(self, output: Output, rule: Rule) -> bool:
        if output.defers or self.default_class_code is not None:
            return False
        try:
            replace(rule, output=output).check_schema(self.sample.schema)
        except TheoryError:
            return False
        return _matches_output_family(output, self.approximation)

    def _compute_loss(self, output: Output, sample: Sample, rows: np.ndarray) -> float:
        predictions = sample.evaluate_output(output, rows)
        if not isinstance(self.approximation, ConstantApproximation):
            return float(sample.row_weights[rows] @ (predictions != sample.outputs[rows]))
        targets = self.approximation.scale.transform_outputs
        return float(sample.row_weights[rows] @ (targets(predictions) - targets(sample.outputs[rows])) ** 2)


def _matches_output_family(output: Output, approximation: Approximation) -> bool:
    """Return whether the search can produce an output of this form."""
    if not isinstance(approximation, ConstantApproximation) or output.defers:
        return True
    scale = approximation.scale
    if output.is_fixed:
        return output.clip_to_range(scale.low, scale.high) == output
    return isinstance(approximation, EquationApproximation) and isinstance(output, Product) == scale.is_log


def _has_model_or_data_changed(previous: Theory, real: Sample) -> bool:
    """Return whether the model or the rows may differ from those on which Distiller found the previous rules."""
    if previous.method != "Distiller":
        return True
    try:
        Theory(previous.rules, real.schema)
    except TheoryError:
        return True
    statistics = [(rule.support, rule.fidelity) for rule in score_rules(previous.rules, real, real)]
    return statistics != [(rule.support, rule.fidelity) for rule in previous.rules]


def _satisfies_constraints(
    previous: Theory, constraints: SearchConstraints, optimizer: RuleListOptimizer, size: int
) -> bool:
    """Return whether the previous rules meet all current constraints. If not, the others must adapt too."""
    rules = previous.rules
    pinned_rules = tuple(
        Rule(rule.conditions, rule.output.canonical) for rule in rules[: len(constraints.pinned_rules)]
    )
    has_equations = any(not (rule.output.is_fixed or rule.output.defers) for rule in rules)
    classes = optimizer.sample.schema.classes or ()
    return (
        not constraints.reweights_errors
        and len(rules) <= size
        and pinned_rules == constraints.pinned_rules
        and all(len(rule.features) <= optimizer.max_features for rule in constraints.previous_rules)
        and all(
            constraints.is_step_aligned(test)
            for rule in constraints.previous_rules
            for test in flatten_conditions(rule.conditions)
        )
        and has_equations == isinstance(optimizer.approximation, EquationApproximation)
        and all(_matches_output_family(rule.output, optimizer.approximation) for rule in constraints.previous_rules)
        and (
            optimizer.default_class_code is None
            or _is_default_only_class(classes[optimizer.default_class_code], constraints.previous_rules)
        )
        and set(constraints.directions).issubset(previous.schema.usable)
        and (not constraints.class_ranks or set(constraints.class_ranks) == set(previous.schema.classes or ()))
        and find_monotonicity_violation(rules, constraints, previous.schema) is None
    )


def _is_default_only_class(label: Value, rules: list[Rule]) -> bool:
    return [rule.output.plain == label for rule in rules] == [not rule.conditions for rule in rules]


def postprocess_constrained_rules(
    rules: list[Rule], constraints: SearchConstraints, sample: Sample, real: Sample
) -> list[Rule]:
    """Prepend the pinned rules and score the list. Simplify it, if that preserves every constraint."""
    scored_rules = score_rules(
        [*constraints.pinned_rules, *enforce_monotonicity(rules, constraints, real.schema)], sample, real
    )
    if name := find_monotonicity_violation(scored_rules, constraints, real.schema):
        raise ParameterError(f"the rules in keep conflict with the monotonicity constraint on {name!r}")
    simplified_rules = simplify_and_score_rules(scored_rules, sample, real)
    old_bodies = {frozenset(rule.conditions) for rule in constraints.previous_rules}
    surviving = [
        [rule.conditions for rule in version if frozenset(rule.conditions) in old_bodies]
        for version in (scored_rules, simplified_rules)
    ]
    n_pinned = len(constraints.pinned_rules)
    has_pinned_rules = [rule.conditions for rule in simplified_rules[:n_pinned]] == [
        pinned_rule.conditions for pinned_rule in constraints.pinned_rules
    ]
    preserves_constraints = (
        has_pinned_rules
        and surviving[0] == surviving[1]
        and not find_monotonicity_violation(simplified_rules, constraints, real.schema)
    )
    return simplified_rules if preserves_constraints else scored_rules
