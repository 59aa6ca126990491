"""From rule bodies to fitted, simplified and scored rules, and the enforcement of `default_class` and `min_support`.

With a new default class, the rows of the old default rule need new rules. Such a row fails every rule for the new
default class, so negating one test from each of those rules gives a box that contains it. With `default_class="good"`,

    if age > 25 and debt <= 9 then good             if age <= 25 then bad
    otherwise bad                         becomes   if debt > 9 then bad
                                                    otherwise good

Under `min_support` the smallest rule is dropped first. Its rows fall through to later rules, which may then suffice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.data.weights import is_integer_valued
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import ParameterError, warn_caller
from psyke_ext.extractors.fitting.approximations import Approximation, MajorityApproximation, compute_mean_and_std
from psyke_ext.extractors.fitting.pruning import select_best_rules
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.figures import compute_error_statistics
from psyke_ext.rules.m_of_n import normalize_premises
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.premises import Premise
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.rule import NO_RULE, Rule, group_row_indices, sum_by_group
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.simplification import simplify_rules
from psyke_ext.rules.values import normalize_label
from psyke_ext.type_aliases import ClassLabel

type Bodies = Sequence[tuple[Premise, ...]]

_R2_DIGITS = 9  # the last ones depend on the processor, and would make saved theories differ

_BOXES_PER_RULE = 4  # candidate boxes for each rule that may be kept


def assemble_rules(
    bodies: Bodies, approximation: Approximation, real: Sample, extra: Sample | None = None
) -> list[Rule]:
    """Fit, simplify and score an ordered list of bodies. Each resulting rule fires on some real row.

    Parameters
    ----------
    bodies : sequence of tuples of conditions
        An empty tuple at the end is the default rule.
    approximation : Approximation
        Gives each region its output, from the real and the extra rows in it.
    real : Sample
        The user's rows. Support and fidelity count these alone.
    extra : Sample, optional
        Generated rows.
    """
    sample = real if extra is None else real.concatenate(extra.mark_generated())
    # Simplifying can move rows between rules, whose outputs then change and may let more be merged.
    while True:
        bodies, fired = _drop_bodies_without_real_rows(bodies, sample)
        groups = group_row_indices(fired, len(bodies))
        rules = [Rule(body, approximation.fit_output(sample, rows)) for body, rows in zip(bodies, groups, strict=True)]
        bodies = [rule.conditions for rule in simplify_rules(rules, real.schema, seen_only=True)]
        if len(bodies) == len(rules) and np.array_equal(sample.find_first_match(bodies), fired):
            break
    rules = [replace(rule, conditions=body) for rule, body in zip(rules, bodies, strict=True)]
    return _attach_statistics(rules, real, group_row_indices(fired[sample.is_real], len(rules)))


def _drop_bodies_without_real_rows(bodies: Bodies, sample: Sample) -> tuple[Bodies, np.ndarray]:
    """Return the bodies that fire on a real row, and the index of the one that fires on each row of `sample`."""
    while True:
        fired = sample.find_first_match(bodies)
        supports = sum_by_group(fired[sample.is_real], len(bodies))
        if supports.all():
            return bodies, fired
        retained = [body for body, support in zip(bodies, supports, strict=True) if support]
        has_default = not bodies[-1]
        bodies = [*retained[:-1], ()] if has_default else retained


def fit_rule_outputs(bodies: Bodies, approximation: Approximation, sample: Sample) -> list[Rule]:
    """Fit an output to each body that fires on some row, and drop the others."""
    groups = group_row_indices(sample.find_first_match(bodies), len(bodies))
    return [
        Rule(body, approximation.fit_output(sample, rows))
        for body, rows in zip(bodies, groups, strict=True)
        if len(rows)
    ]


def simplify_and_score_rules(rules: Sequence[Rule], sample: Sample, real: Sample) -> list[Rule]:
    """Simplify the rules without changing their predictions, and then apply `score_rules`."""
    return score_rules(simplify_rules(rules, real.schema, seen_only=True) or rules, sample, real)


def score_rules(rules: Sequence[Rule], sample: Sample, real: Sample) -> list[Rule]:
    """Return the rules with class distributions from `sample` and statistics from `real`."""
    real_groups = group_rows_by_rule(rules, real)
    if sample.schema.classes is not None:
        rules = [
            replace(rule, output=_attach_class_distribution(rule.output, sample, sample_rows, real, real_rows))
            for rule, sample_rows, real_rows in zip(rules, group_rows_by_rule(rules, sample), real_groups, strict=True)
        ]
    return _attach_statistics(rules, real, real_groups)


def compute_fidelity(rules: Sequence[Rule], sample: Sample) -> float:
    """Compute the accuracy or the R² of a rule list that covers every row."""
    groups = group_rows_by_rule(rules, sample)
    scored_rules = _attach_statistics(rules, sample, groups)
    weights = [sample.frequencies[rows].sum() for rows in groups]
    return round(float(np.average([rule.fidelity or 0 for rule in scored_rules], weights=weights)), 12)


def group_rows_by_rule(rules: Sequence[Rule], sample: Sample) -> list[np.ndarray]:
    return group_row_indices(sample.find_first_match([rule.conditions for rule in rules]), len(rules))


def _attach_class_distribution(
    label: Output, sample: Sample, rows: np.ndarray, real: Sample, real_rows: np.ndarray
) -> Output:
    """Return the label with the class distribution of its rows.

    If that favors another class, the real rows' distribution is used. So only a rule whose fidelity shows it, such as a
    subgroup of a rare class, concludes a minority class.
    """
    if label.defers:
        return label
    distribution = _compute_class_distribution(sample, rows)
    if distribution and distribution[sample.schema.class_codes[label.plain]] < max(distribution):
        distribution = _compute_class_distribution(real, real_rows)
    return label.replace_class_distribution(distribution)


def _compute_class_distribution(sample: Sample, rows: np.ndarray) -> list[float]:
    if not len(rows):
        return []
    masses = MajorityApproximation(sample).compute_class_weights(sample, rows)
    return (masses / masses.sum()).tolist()


def _attach_statistics(rules: Sequence[Rule], real: Sample, groups: Sequence[np.ndarray]) -> list[Rule]:
    """Clip the rules' outputs and attach their statistics. `groups` has the rows of `real` on which each fires."""
    varies = np.ptp(real.outputs) > 0  # the deviation of equal numbers can be rounding noise
    variance = compute_mean_and_std(real.outputs, real.weights)[1] ** 2 if varies else 0.0
    are_counts = real.weights is not None and is_integer_valued(real.weights)
    is_positive = bool(real.outputs.min() > 0)
    scored_rules = []
    for rule, rows in zip(rules, groups, strict=True):
        output = clip_to_response_bounds(rule.output, real.schema)
        fidelity = None
        statistics = None
        if len(rows) and not output.defers:
            predictions = real.evaluate_output(output, rows)
            fidelity = _compute_rule_fidelity(predictions, real, rows, variance)
            if real.schema.classes is None:
                statistics = compute_error_statistics(
                    predictions, real.outputs[rows], real.get_weights(rows), is_positive
                )
        support = int(real.frequencies[rows].sum()) if are_counts else len(rows)
        scored_rules.append(replace(rule, output=output, support=support, fidelity=fidelity, figures=statistics))
    return scored_rules


def clip_to_response_bounds(output: Output, schema: Schema) -> Output:
    """Clip `output` to the range of the response, such as [0, 1] for a probability."""
    return output if schema.response is None else output.clip_to_range(*schema.response.bounds)


def _compute_rule_fidelity(predictions: np.ndarray, real: Sample, rows: np.ndarray, variance: float) -> float:
    expected = real.outputs[rows]
    weights = real.get_weights(rows)
    if real.schema.classes is not None:
        return float(np.average(predictions == expected, weights=weights))
    if not variance:
        return 1.0
    mean_squared_error = float(np.average((predictions - expected) ** 2, weights=weights))
    return round(1 - mean_squared_error / variance, _R2_DIGITS)


def order_bodies_by_class(bodies: Bodies, classes: np.ndarray, default_class_code: int | None = None) -> list[int]:
    """Order disjoint bodies by class. The default class, or else the one with the most conditions, comes last."""
    n_conditions = [len(body) for body in bodies]
    condition_counts = np.bincount(classes, n_conditions)
    if default_class_code is not None and default_class_code < len(condition_counts):
        condition_counts[default_class_code] = np.inf
    return sorted(
        range(len(bodies)), key=lambda index: (condition_counts[classes[index]], classes[index], n_conditions[index])
    )


def get_default_class_code(default_class: ClassLabel | None, schema: Schema) -> int | None:
    """Validate `default_class`, and return its index in `schema.classes`, or None if it is None."""
    if default_class is None:
        return None
    if schema.classes is None:
        raise ParameterError(f"default_class must be None for a numeric target; got {default_class!r}")
    if not np.isscalar(default_class) or normalize_label(default_class) not in schema.class_codes:
        raise ParameterError(f"default_class must be one of the classes {schema.classes}; got {default_class!r}")
    return schema.class_codes[normalize_label(default_class)]


def apply_default_class(
    rules: Sequence[Rule], default_class: ClassLabel | None, max_rules: int | None, sample: Sample, real: Sample
) -> list[Rule]:
    """Return scored rules that end in `otherwise default_class`, and predict as `rules` do if the size allows.

    Parameters
    ----------
    rules : sequence of Rule
        Scored rules. They are returned unchanged if they end so already, or if `default_class` is None.
    default_class : label or None
    max_rules : int or None
        By default there may be as many as there are, or 8.
    sample : Sample
        The rows that new rules must cover, and by which rules are ranked if there are too many.
    real : Sample
        The rows on which support and fidelity are counted.
    """
    code = get_default_class_code(default_class, sample.schema)
    if code is None:
        return list(rules)
    default = Rule((), Label((sample.schema.classes or ())[code]))
    if _is_same_default_rule(rules[-1], default):
        return list(rules)

    max_rules = max_rules or max(len(rules), DEFAULT_MAX_RULES)
    explicit = [rule for rule in rules if rule.conditions]
    new_rules = [] if rules[-1].conditions else _cover_remaining_rows(explicit, default, sample, max_rules)
    changed = _simplify_preserving_default([*explicit, *new_rules, default], sample.schema)
    if len(changed) > max_rules:
        changed = _simplify_preserving_default(select_best_rules(changed, max_rules, sample), sample.schema)
    *others, last = score_rules(changed, sample, real)
    return [*(rule for rule in others if rule.support), last]


def _is_same_default_rule(rule: Rule, default: Rule) -> bool:
    return not rule.conditions and rule.output.canonical == default.output


def _simplify_preserving_default(rules: list[Rule], schema: Schema) -> list[Rule]:
    """Simplify the rules, unless that removes their default rule, as it does if no row can reach it."""
    simplified_rules = simplify_rules(rules, schema, seen_only=True)
    return simplified_rules if _is_same_default_rule(simplified_rules[-1], rules[-1]) else rules


def _cover_remaining_rows(explicit: list[Rule], default: Rule, sample: Sample, max_rules: int) -> list[Rule]:
    """Build rules for the rows that match none of `explicit` and that the default would mispredict, largest first."""
    avoided = [rule for rule in explicit if rule.output.canonical == default.output] or explicit
    is_uncovered = sample.find_first_match([rule.conditions for rule in explicit]) < 0
    majority = MajorityApproximation(sample)
    rules = []
    for _ in range(_BOXES_PER_RULE * max_rules):
        if not is_uncovered.any():
            break
        body = _find_disjoint_box(avoided, sample.take(np.flatnonzero(is_uncovered))) or _build_non_missing_body(sample)
        is_inside = is_uncovered & (sample.find_first_match([body]) == 0)
        if not body or not is_inside.any():
            break
        output = majority.fit_output(sample, np.flatnonzero(is_inside))
        if output.canonical != default.output:
            rules.append(Rule(body, output))
        is_uncovered &= ~is_inside
    return rules


def _find_disjoint_box(rules: list[Rule], sample: Sample) -> tuple[Premise, ...]:
    """Find a box that is disjoint from `rules` and covers much of `sample`, no row of which may match a rule."""
    body: tuple[Premise, ...] = ()
    weights = sample.row_weights  # of the rows that are still inside
    for rule in rules:
        negations = [~test for test in rule.tests]
        retained = [weights * negation.holds(sample.columns, sample.schema) for negation in negations]
        # Of those that keep as many rows, one that the box has already costs no further condition.
        scores = [
            (retained[index].sum(), -len(normalize_premises((*body, negation))))
            for index, negation in enumerate(negations)
        ]
        best = scores.index(max(scores))
        body = normalize_premises((*body, negations[best]))
        weights = retained[best]
    return body


def _build_non_missing_body(sample: Sample) -> tuple[Premise, ...]:
    """Build a body for a one-class list: that a feature is present, if possible one with no missing values."""
    if not sample.features:
        return ()
    feature = min(sample.features, key=lambda feature: feature.missing)
    return (Interval(feature.name) if feature.is_number else OneOf(feature.name, feature.categories),)


def get_support_weights(real: Sample) -> np.ndarray:
    """Return each row's count toward support, of shape (n_rows,): its weight if all are integers, and otherwise 1."""
    return real.weights if real.weights is not None and is_integer_valued(real.weights) else np.ones(len(real))


def check_min_support(min_support: int | None, real: Sample) -> None:
    n_rows = int(get_support_weights(real).sum())
    if min_support is not None and n_rows < min_support:
        raise ParameterError(
            f"min_support must be at most the {format_count(n_rows, 'row')} of the training set; got {min_support:,}"
        )


def warn_if_support_low(rules: Sequence[Rule], min_support: int | None, reason: str) -> None:
    """Warn of the scored rules under `min_support`. `reason` says why they are kept."""
    descriptions = [
        f"rule {number} ({format_count(rule.support, 'row')})"
        for number, rule in enumerate(rules, 1)
        if rule.support is not None and rule.support < (min_support or 0)
    ]
    if descriptions:
        message = f"min_support={min_support} is not met by {', '.join(descriptions)}, since {reason}"
        warn_caller(message)


@dataclass(frozen=True)
class MinSupportFilter:
    """A filter that drops rules until each has `min_support`.

    Attributes
    ----------
    min_support : int
    real : Sample
        The rows that are counted, and on which new outputs are fitted.
    approximation : Approximation, optional
        Gives a new output to each rule that gains rows. Without it, all keep theirs.
    n_pinned : int
        The number of leading rules that are never changed.
    keeps_default : bool
        Whether the default rule must keep its output.
    """

    min_support: int
    real: Sample
    approximation: Approximation | None = None
    n_pinned: int = 0
    keeps_default: bool = False

    def filter_rules(self, input_rules: Sequence[Rule]) -> list[Rule]:
        """Return the retained rules. If any were dropped, their statistics are stale."""
        rules = list(input_rules)
        counts = get_support_weights(self.real)
        groups = group_rows_by_rule(rules, self.real)
        initial_sizes = [len(rows) for rows in groups]
        while (index := self._find_rule_to_drop(rules, [counts[rows].sum() for rows in groups])) is not None:
            dropped = rules.pop(index)
            released_rows = groups.pop(index)
            del initial_sizes[index]
            if not dropped.conditions:
                index -= 1
                rules[index] = replace(rules[index], conditions=())
            fallback_rules = self.real.take(released_rows).find_first_match([rule.conditions for rule in rules[index:]])
            for fallback_rule in np.unique(fallback_rules[fallback_rules != NO_RULE]):
                groups[index + fallback_rule] = np.concatenate(
                    [groups[index + fallback_rule], released_rows[fallback_rules == fallback_rule]]
                )
        return [
            rule if len(rows) == initial_size else self._refit_output(rule, rows)
            for rule, rows, initial_size in zip(rules, groups, initial_sizes, strict=True)
        ]

    def _find_rule_to_drop(self, rules: Sequence[Rule], supports: Sequence[float]) -> int | None:
        """Return the index of the next rule to drop, or None if dropping cannot improve the list."""
        unpinned = range(self.n_pinned, len(rules))
        smallest = min(unpinned, key=supports.__getitem__)
        if supports[smallest] >= self.min_support:
            return None
        is_default = not rules[smallest].conditions
        if len(unpinned) > 1:
            return smallest - 1 if is_default and self.keeps_default else smallest
        if is_default:
            return None  # pinned rules have taken its rows
        raise ParameterError(
            f"no rule fires on min_support={self.min_support} rows, and there is no default rule to take them; "
            "decrease min_support, or allow a default rule"
        )

    def _refit_output(self, rule: Rule, rows: np.ndarray) -> Rule:
        if self.approximation is None or rule.output.defers or (self.keeps_default and not rule.conditions):
            return rule
        return replace(rule, output=self.approximation.fit_output(self.real, np.sort(rows)))
