"""Compound premises: the M-of-N, and the conjunction that `&` returns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.encoding import Columns
from psyke_ext.rules.premises import (
    Condition,
    Premise,
    PremiseVisitor,
    RowValues,
    conjoin_conditions,
    select_atomic_conditions,
)
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import set_fields

MAX_MEMBERS = 10  # exact queries enumerate the disjuncts, of which there are then up to 252
MAX_BOX_COUNT = 10_000
_CANDIDATES_PER_BOX = 10  # most combinations of disjuncts are unsatisfiable, so more are tried than retained


@dataclass(frozen=True)
class AtLeast(Premise):
    """An M-of-N: at least `count` of the conditions hold.

    Parameters
    ----------
    count : int
        From 1 to the number of conditions.
    conditions : sequence of Interval or OneOf
        At most 10; an M-of-N cannot be nested. A two-sided interval is stored as its two sides, with `count` one
        higher.

    Examples
    --------
    >>> import psyke_ext as px
    >>> signs = [px.Interval("pulse", low=100), px.Interval("fever", low=38), px.OneOf("cough", [True])]
    >>> print(px.AtLeast(2, signs))
    at least 2 of [pulse > 100; fever > 38; cough = True]
    >>> px.AtLeast(2, signs).holds_for({"pulse": 110, "fever": 37, "cough": True})
    True
    """

    tag = "at_least"
    is_atomic = False

    count: int
    conditions: tuple[Condition, ...]

    def __post_init__(self) -> None:
        members = tuple(self.conditions)
        if not all(isinstance(member, Condition) for member in members):
            raise TheoryError("the conditions of an M-of-N must be Interval or OneOf; it cannot be nested")
        if not isinstance(self.count, int | np.integer) or not 1 <= self.count <= len(members):
            raise TheoryError(f"the count of an M-of-N must be an integer in [1, {len(members)}]; got {self.count!r}")
        if any(member.is_tautology or not member.is_satisfiable for member in members):
            raise TheoryError("M-of-N cannot count a condition that always or never holds")
        sides = tuple(side for member in members for side in _split_countable_sides(member))
        if len(sides) > MAX_MEMBERS:
            raise TheoryError(f"an M-of-N must have at most {MAX_MEMBERS} conditions; got {len(sides)}")
        split_count = len(sides) - len(members)
        set_fields(self, count=int(self.count) + split_count, conditions=sides)

    @property
    @override
    def members(self) -> tuple[Condition, ...]:
        return self.conditions

    @override
    def holds(self, columns: Columns, schema: Schema) -> np.ndarray:
        n_passed = np.sum([member.holds(columns, schema) for member in self.conditions], axis=0)
        return n_passed >= self.count

    @override
    def holds_for(self, values: RowValues) -> bool:
        n_passed = sum(member.holds_for(values) for member in self.conditions)
        return n_passed >= self.count

    @override
    def list_disjuncts(self) -> list[tuple[Condition, ...]]:
        return list(_iterate_disjuncts(self.count, self.conditions))

    @override
    def check_schema(self, schema: Schema) -> None:
        for member in self.conditions:
            member.check_schema(schema)

    @override
    def apply_display_units(self, schema: Schema) -> AtLeast:
        return AtLeast(self.count, tuple(member.apply_display_units(schema) for member in self.conditions))

    @override
    def to_dict(self) -> dict[str, Any]:
        tagged = [{"type": member.tag, **member.to_dict()} for member in self.conditions]
        return {"count": self.count, "conditions": tagged}

    @override
    def accept[Result](self, visitor: PremiseVisitor[Result]) -> Result:
        return visitor.visit_at_least(self)

    @override
    def __invert__(self) -> AtLeast:
        # Fewer than M of N hold if and only if at least N - M + 1 fail.
        n_failing = len(self.conditions) - self.count + 1
        return AtLeast(n_failing, tuple(member.complement() for member in self.conditions))

    def __and__(self, other: Premise | Conjunction) -> Premise | Conjunction:
        return conjoin_pair(self, other)

    @override
    def __str__(self) -> str:
        member_list = "; ".join(map(str, self.conditions))
        return f"at least {self.count} of [{member_list}]"


def _split_countable_sides(condition: Condition) -> tuple[Condition, ...]:
    """Split a two-sided interval into sides of which two hold where it does, and exactly one holds elsewhere.

    Every number passes one side of `30 < age <= 60`, and a number inside passes both. A missing value must also pass at
    least one, so the first side always admits it.
    """
    first, *others = condition.split_sides()
    return (first.replace_missing(True), *others) if others else (first,)


def _iterate_disjuncts(count: int, conditions: Sequence[Condition]) -> Iterator[tuple[Condition, ...]]:
    """Yield disjoint conjunctions in which at least `count` conditions hold, by branching on the first."""
    if count == 0:
        yield ()
    elif count <= len(conditions):
        first, *rest = conditions
        for disjunct in _iterate_disjuncts(count - 1, rest):
            yield (first, *disjunct)
        for disjunct in _iterate_disjuncts(count, rest):
            yield (first.complement(), *disjunct)


class Conjunction(tuple[Premise, ...]):
    """Premises that must all hold, as `&` returns them. It is accepted wherever a sequence of premises is."""

    def __and__(self, other: Premise | Conjunction) -> Premise | Conjunction:
        return conjoin_pair(self, other)

    def __invert__(self) -> AtLeast:
        if not all(premise.is_atomic for premise in self):
            raise TheoryError(f"the negation of '{self}' would nest one M-of-N in another")
        sides = [side for condition in select_atomic_conditions(self) for side in condition.split_sides()]
        return AtLeast(1, tuple(side.complement() for side in sides))

    @override
    def __str__(self) -> str:
        return " and ".join(map(str, self))


def conjoin_pair(first: Premise | Conjunction, second: Premise | Conjunction) -> Premise | Conjunction:
    """Return `first & second`: one condition if they test the same feature, and otherwise a conjunction."""
    premises = normalize_premises([first, second])
    return premises[0] if len(premises) == 1 else Conjunction(premises)


def normalize_premises(premises: Iterable[Premise | Conjunction]) -> tuple[Premise, ...]:
    """Return an equivalent conjunction with one condition for each feature, then each distinct M-of-N."""
    flattened: list[Premise] = []
    for item in premises:
        if isinstance(item, Premise):
            flattened.append(item)
        elif isinstance(item, Conjunction):
            flattened.extend(item)
        else:
            raise TheoryError(f"expected an Interval, a OneOf or an AtLeast, but got {item!r:.60}")
    m_of_ns = dict.fromkeys(premise for premise in flattened if not premise.is_atomic)
    return (*conjoin_conditions(select_atomic_conditions(flattened)), *m_of_ns)


def expand_to_dnf(premises: Iterable[Premise]) -> list[tuple[Condition, ...]]:
    """Return the conjunction of `premises` in disjunctive normal form, with disjoint clauses."""
    bodies: list[tuple[Condition, ...]] = [()]
    for premise in premises:
        disjuncts = premise.list_disjuncts()
        check_box_count(len(bodies) * len(disjuncts) // _CANDIDATES_PER_BOX)
        candidates = (conjoin_conditions((*body, *disjunct)) for body in bodies for disjunct in disjuncts)
        bodies = [body for body in candidates if all(condition.is_satisfiable for condition in body)]
        check_box_count(len(bodies))
    return bodies


def check_box_count(box_count: int, max_box_count: int = MAX_BOX_COUNT) -> None:
    """Raise TheoryError before the hypercubes of an exact computation exhaust the memory."""
    if box_count > max_box_count:
        raise TheoryError(f"this needs more than {max_box_count:,} hypercubes; extract fewer rules, with max_rules")
