"""Alignment of a theory's rules with those of an earlier theory, so that a review can skip unchanged rules."""

from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, NamedTuple, override

import pandas as pd

from psyke_ext.rules.display import TextResult
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import InstanceOf

type ChangeType = Literal["kept", "moved", "changed", "added", "dropped"]
_CHANGE_TYPES: tuple[ChangeType, ...] = ("kept", "moved", "changed", "added", "dropped")
_MIN_SIMILARITY = 0.3  # below this, a rule counts as added and not as changed


class RevisionStep(NamedTuple):
    """The change type of one rule. `old` and `new` are indices into the two theories' rules, or None."""

    fate: ChangeType
    old: int | None
    new: int | None


@dataclass(frozen=True, repr=False)
class Revision(TextResult):
    """The result of `Theory.changes_from`. It is true if anything has changed.

    Attributes
    ----------
    old, new : Theory
    steps : tuple of (fate, old, new)
        One for each new rule, in order, and then for each dropped one.
    kept, moved, changed, added, dropped : list of Rule
        The new rules, and for `dropped` the old ones.
    """

    old: Theory
    new: Theory
    steps: tuple[RevisionStep, ...]

    def _select_rules(self, change_type: ChangeType) -> list[Rule]:
        return [self._get_rule(step) for step in self.steps if step.fate == change_type]

    def _get_rule(self, step: RevisionStep) -> Rule:
        return self.old.rules[step.old or 0] if step.new is None else self.new.rules[step.new]

    kept = property(lambda self: self._select_rules("kept"))
    moved = property(lambda self: self._select_rules("moved"))
    changed = property(lambda self: self._select_rules("changed"))
    added = property(lambda self: self._select_rules("added"))
    dropped = property(lambda self: self._select_rules("dropped"))

    def __bool__(self) -> bool:
        return any(step.fate != "kept" for step in self.steps)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each step, with the rules' printed numbers and texts."""
        records = []
        for change_type, old, new in self.steps:
            record: dict[str, object] = {"fate": change_type, "old": None, "new": None, "was": None, "is": None}
            if old is not None:
                record |= {"old": old + 1, "was": str(self.old.rules[old])}
            if new is not None:
                record |= {"new": new + 1, "is": str(self.new.rules[new])}
            records.append(record)
        return pd.DataFrame(records).astype({"old": "Int64", "new": "Int64"})

    @override
    def __str__(self) -> str:
        counts = Counter(step.fate for step in self.steps)
        summary = ", ".join(f"{counts[name]} {name}" for name in _CHANGE_TYPES if counts[name])
        return "\n".join([f"Rules against the earlier theory: {summary}.", *map(self._format_step, self.steps)])

    def _format_step(self, step: RevisionStep) -> str:
        change_type, old, new = step
        if old is None:
            return f"{(new or 0) + 1}. added: {self._get_rule(step)}"
        if new is None:
            return f"Dropped rule {old + 1}: {self._get_rule(step)}"
        if change_type == "changed":
            return f"{new + 1}. changed: {self._get_rule(step)}\n   was rule {old + 1}: {self.old.rules[old]}"
        return f"{new + 1}. {change_type}" + ("" if old == new else f", was rule {old + 1}")


def compute_revision(theory: Theory, old: Theory) -> Revision:
    """Implement `Theory.changes_from`, which documents the parameters."""
    InstanceOf(Theory).validate("old", old)
    old_keys = [_get_rule_key(rule) for rule in old.rules]
    new_keys = [_get_rule_key(rule) for rule in theory.rules]
    steps: dict[int, RevisionStep] = {}
    for start, new_start, length in SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_matching_blocks():
        for offset in range(length):
            steps[new_start + offset] = RevisionStep("kept", start + offset, new_start + offset)

    unmatched = set(range(len(old.rules))) - {step.old for step in steps.values()}
    pairs = [(before, after) for before in sorted(unmatched) for after in range(len(new_keys)) if after not in steps]
    similarities = {
        (before, after): _compute_similarity(old.rules[before], theory.rules[after]) for before, after in pairs
    }
    for before, after in sorted(pairs, key=similarities.__getitem__, reverse=True):
        if similarities[before, after] >= _MIN_SIMILARITY and before in unmatched and after not in steps:
            steps[after] = RevisionStep("moved" if old_keys[before] == new_keys[after] else "changed", before, after)
            unmatched.remove(before)

    in_order = [steps.get(index, RevisionStep("added", None, index)) for index in range(len(theory.rules))]
    return Revision(old, theory, (*in_order, *(RevisionStep("dropped", index, None) for index in sorted(unmatched))))


def _get_rule_key(rule: Rule) -> tuple[object, ...]:
    return frozenset(rule.conditions), rule.output.canonical


def _compute_similarity(old: Rule, new: Rule) -> float:
    """Return the Jaccard index of the rules' features and conditions, or 2 for identical rules."""
    is_same_output = old.output.canonical == new.output.canonical
    if set(old.conditions) == set(new.conditions):
        return 1.0 + is_same_output
    is_other_class = isinstance(old.output, Label) and not is_same_output
    before = {*old.features, *old.conditions}
    after = {*new.features, *new.conditions}
    return 0.0 if is_other_class else len(before & after) / len(before | after)
