"""Shorten an ordered list of rules without changing any prediction.

Every step relies on one exact test, `_is_box_redundant`: would later rules give the rows of a box the same output? If
so, a rule can lose those rows, and be dropped; or gain them, and lose a condition or merge with another rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from psyke_ext.rules.boxes import Box, BoxSpace
from psyke_ext.rules.conditions import OneOf
from psyke_ext.rules.features import Feature
from psyke_ext.rules.figures import Figures, pool_error_statistics
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, Premise
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import deduplicate_names

_NO_OUTPUT = -1


@dataclass
class _BoxRule:
    """A rule as a box. `output_id` identifies its output, and `source_index` is its index in the input list."""

    box: Box
    output_id: int
    source_index: int


class _MOfNEncoder:
    """An encoding of each M-of-N as a free boolean feature. What holds for any flag holds for the real one."""

    def __init__(self, rules: Sequence[Rule], schema: Schema) -> None:
        self.flag_conditions: dict[Premise, Condition] = {}
        self.premises_by_flag: dict[str, Premise] = {}
        for premise in (premise for rule in rules for premise in rule.conditions):
            if not premise.is_atomic and premise not in self.flag_conditions:
                reserved_names = [*schema.names, *self.premises_by_flag]
                (name,) = deduplicate_names([str(len(self.flag_conditions))], reserved_names)
                self.premises_by_flag[name] = premise
                self.flag_conditions[premise] = OneOf(name, (True,))
                self.flag_conditions[~premise] = OneOf(name, (False,))
        flags = [Feature(name, "boolean") for name in self.premises_by_flag]
        self.schema = Schema((*schema.features, *flags)) if flags else schema

    def encode_premises(self, premises: Sequence[Premise]) -> list[Condition]:
        """Replace each M-of-N by a test of its flag."""
        return [premise.members[0] if premise.is_atomic else self.flag_conditions[premise] for premise in premises]

    def decode_conditions(self, conditions: Sequence[Condition]) -> tuple[Premise, ...]:
        """Invert `encode_premises`."""
        premises: list[Premise] = []
        for condition in conditions:
            name = condition.feature
            if name not in self.premises_by_flag:
                premises.append(condition)
                continue
            admits_true = condition.holds_for({name: True})
            admits_false = condition.holds_for({name: False})
            if admits_true != admits_false:
                premises.append(self.premises_by_flag[name] if admits_true else ~self.premises_by_flag[name])
        return tuple(premises)


def simplify_rules(rules: Sequence[Rule], schema: Schema, seen_only: bool = False) -> list[Rule]:
    """Remove unreachable and redundant rules and conditions, and merge rules, until a fixed point is reached.

    Rows can move between rules with the same output, so those rules lose their statistics, unless only one remains.
    See `BoxSpace` for `seen_only`.
    """
    encoder = _MOfNEncoder(rules, schema)
    bodies = [encoder.encode_premises(rule.conditions) for rule in rules]
    space = BoxSpace(encoder.schema, (condition for body in bodies for condition in body), seen_only)
    output_ids: dict[Output, int] = {}
    original = []
    for source_index, (rule, body) in enumerate(zip(rules, bodies, strict=True)):
        output_id = output_ids.setdefault(rule.output.canonical, len(output_ids))
        original.append(_BoxRule(space.build_box(body), output_id, source_index))

    simplified = _simplify_box_rules(space, original)
    simplified_rules = []
    for entry in simplified:
        rule = _update_statistics(entry, original, simplified, rules)
        simplified_rules.append(replace(rule, conditions=encoder.decode_conditions(space.to_conditions(entry.box))))
    return simplified_rules


def _simplify_box_rules(space: BoxSpace, box_rules: list[_BoxRule]) -> list[_BoxRule]:
    entries = [replace(entry) for entry in box_rules if not space.is_empty(entry.box)]
    entries.append(_BoxRule(space.full_box, _NO_OUTPUT, source_index=-1))  # uncovered rows must stay uncovered
    while True:
        dropped_rules = _drop_rules(space, entries)
        dropped_conditions = _drop_conditions(space, entries)
        # Merging is the most expensive step, so it runs only when the others change nothing.
        if not dropped_rules and not dropped_conditions and not _merge_rules(space, entries):
            return entries[:-1]


def _update_statistics(
    entry: _BoxRule, original: list[_BoxRule], simplified: list[_BoxRule], rules: Sequence[Rule]
) -> Rule:
    """Return the source rule of `entry`, with the statistics that are still valid."""
    old_siblings = [other for other in original if other.output_id == entry.output_id]
    new_siblings = [other for other in simplified if other.output_id == entry.output_id]
    if len(old_siblings) == 1 or old_siblings == new_siblings:
        return rules[entry.source_index]
    if len(new_siblings) == 1:
        return _pool_rules([rules[other.source_index] for other in old_siblings])
    return rules[entry.source_index].drop_statistics()


def _pool_rules(rules: list[Rule]) -> Rule:
    """Return one rule with the pooled statistics of `rules`, which have the same output."""
    output = rules[0].output.canonical
    support = sum(rule.support or 0 for rule in rules)
    if not support or any(rule.support is None for rule in rules):
        return Rule((), output)
    risk = _pool_risks(rules)
    if any(rule.fidelity is None for rule in rules):
        return Rule((), output, support if output.defers else None, risk=risk)

    def compute_mean(values: Sequence[float]) -> float:
        return sum((rule.support or 0) / support * value for rule, value in zip(rules, values, strict=True))

    distributions = [rule.output.class_distribution for rule in rules]
    if all(distributions):
        output = output.replace_class_distribution(
            [compute_mean(class_fractions) for class_fractions in zip(*distributions, strict=True)]
        )
    return Rule(
        (), output, support, compute_mean([rule.fidelity or 0 for rule in rules]), risk, _pool_rule_errors(rules)
    )


def _pool_rule_errors(rules: list[Rule]) -> Figures | None:
    supported_rules = [rule for rule in rules if rule.support]
    parts = [rule.figures for rule in supported_rules if rule.figures]
    if len(parts) < len(supported_rules):
        return None
    return pool_error_statistics(parts, [rule.support or 0 for rule in supported_rules])


def _pool_risks(rules: list[Rule]) -> Risk | None:
    """Return the pooled risk of `rules`, which have a support. A statistic that any of them lacks is omitted."""
    supported_rules = [rule for rule in rules if rule.support]
    risks = [rule.risk for rule in supported_rules if rule.risk]
    if len(risks) < len(supported_rules) or len({risk.label for risk in risks}) > 1:
        return None
    supports = [rule.support or 0 for rule in supported_rules]
    probability = _average_proportions([risk.probability for risk in risks], supports)
    # With weights, `n_rows` is an effective sample size, which is not additive.
    counts_rows = [risk.n_rows for risk in risks] == supports
    observed = _average_proportions([risk.observed for risk in risks], supports) if counts_rows else None
    if observed is None:
        return None if probability is None else Risk(risks[0].label, probability)
    return Risk(risks[0].label, probability, observed, sum(supports))


def _average_proportions(proportions: Sequence[float | None], supports: Sequence[int]) -> float | None:
    if None in proportions:
        return None
    return sum((proportion or 0) * support for proportion, support in zip(proportions, supports, strict=True)) / sum(
        supports
    )


def _is_box_redundant(space: BoxSpace, entries: list[_BoxRule], index: int, box: Box) -> bool:
    """Return whether later rules give rule `index`'s output to every row of `box` that no earlier rule matches."""
    output_id = entries[index].output_id
    # Rows in these boxes are matched by an earlier rule, or by a later one with the same output.
    resolved_boxes = space.select_intersecting(box, [entry.box for entry in entries[:index]])
    for entry in entries[index + 1 :]:
        intersection = box & entry.box
        if space.is_empty(intersection):
            continue
        if entry.output_id != output_id and not space.is_covered(intersection, resolved_boxes):
            return False
        if intersection == box:
            break
        if entry.output_id == output_id:
            resolved_boxes.append(entry.box)
    return True


def _can_generalize(space: BoxSpace, entries: list[_BoxRule], index: int, generalized_box: Box) -> bool:
    return all(
        _is_box_redundant(space, entries, index, gained)
        for gained in space.subtract(generalized_box, entries[index].box)
    )


def _drop_rules(space: BoxSpace, entries: list[_BoxRule]) -> bool:
    previous_count = len(entries)
    for index in reversed(range(previous_count - 1)):
        if _is_box_redundant(space, entries, index, entries[index].box):
            del entries[index]
    return len(entries) < previous_count


def _drop_conditions(space: BoxSpace, entries: list[_BoxRule]) -> bool:
    changed = False
    # From the end, so that the last rule of a complete theory becomes its default.
    for index in reversed(range(len(entries) - 1)):
        for field in space.fields.values():
            for generalized_box in space.list_generalizations(entries[index].box, field):
                if _can_generalize(space, entries, index, generalized_box):
                    entries[index].box = generalized_box
                    changed = True
                    break
    return changed


def _merge_rules(space: BoxSpace, entries: list[_BoxRule]) -> bool:
    previous_count = len(entries)
    first = 0
    while first < len(entries) - 1:
        later = range(first + 1, len(entries))
        siblings = (second for second in later if entries[second].output_id == entries[first].output_id)
        if not any(_merge_pair(space, entries, first, second) for second in siblings):
            first += 1
    return len(entries) < previous_count


def _merge_pair(space: BoxSpace, entries: list[_BoxRule], first: int, second: int) -> bool:
    """Replace two rules by their hull, at the index of either, if that changes no prediction."""
    hull = space.compute_hull(entries[first].box | entries[second].box)
    # More rules precede the later index, so a hull that fails there fails at both.
    if not _can_generalize(space, entries, second, hull):
        return False
    if _replace_pair(space, entries, hull, retained_index=second, dropped_index=first):
        return True
    if not _can_generalize(space, entries, first, hull):
        return False
    return _replace_pair(space, entries, hull, retained_index=first, dropped_index=second)


def _replace_pair(space: BoxSpace, entries: list[_BoxRule], hull: Box, retained_index: int, dropped_index: int) -> bool:
    """Generalize one rule to `hull` and drop the other, if the other is then redundant."""
    candidate = list(entries)
    candidate[retained_index] = replace(entries[retained_index], box=hull)
    if not _is_box_redundant(space, candidate, dropped_index, candidate[dropped_index].box):
        return False
    del candidate[dropped_index]
    entries[:] = candidate
    return True
