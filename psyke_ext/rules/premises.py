"""The interface of the tests in a rule's body.

A *premise* is anything that a row passes or fails. A *condition* is a premise on one feature: an `Interval` or a
`OneOf`. The only other premise is the M-of-N, `AtLeast`, whose *members* are conditions.

A premise tests rows, prints, compares and serializes itself. Code that depends on the kind of premise, such as an
export, subclasses `PremiseVisitor`, so that the type checker reports every visitor that lacks a new kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.encoding import Columns
from psyke_ext.rules.schema import Schema

if TYPE_CHECKING:
    from psyke_ext.rules.conditions import Interval, OneOf
    from psyke_ext.rules.m_of_n import AtLeast

type RowValues = Mapping[str, Any]  # one row: numbers, categories, or None where missing


class Premise(ABC):
    """A test that a row passes or fails. Premises are immutable, and equal if their fields are."""

    tag: ClassVar[str]  # identifies the class in a serialized theory
    is_atomic: ClassVar[bool]  # whether it tests a single feature

    @property
    @abstractmethod
    def members(self) -> tuple[Condition, ...]:
        """Its component conditions. A condition is its own only member."""

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that it tests."""
        return tuple(dict.fromkeys(member.feature for member in self.members))

    @abstractmethod
    def holds(self, columns: Columns, schema: Schema) -> np.ndarray:
        """Return whether each encoded row passes, as booleans of shape (n_rows,)."""

    @abstractmethod
    def holds_for(self, values: RowValues) -> bool:
        """Return whether one row passes. `values` maps names to numbers, categories, or None if missing."""

    def split_sides(self) -> tuple[Self, ...]:
        """Return an equivalent conjunction with no two-sided interval."""
        return (self,)

    @abstractmethod
    def list_disjuncts(self) -> list[tuple[Condition, ...]]:
        """Return the premise in disjunctive normal form, with disjoint clauses."""

    @abstractmethod
    def check_schema(self, schema: Schema) -> None:
        """Raise TheoryError unless the premise matches the kinds and the categories of the schema's features."""

    def apply_display_units(self, schema: Schema) -> Self:
        """Return an equal premise that prints times in their units, and ordered categories as a comparison."""
        return self

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_dict`."""
        return cls(**fields)

    @abstractmethod
    def accept[Result](self, visitor: PremiseVisitor[Result]) -> Result:
        """Call the visitor's method for this kind of premise."""

    @abstractmethod
    def __invert__(self) -> Premise:
        """Return the premise that holds exactly where this one fails, including on missing values."""


class Condition(Premise):
    """A premise on one feature."""

    is_atomic = True

    feature: str
    missing: bool  # whether a missing value passes

    @property
    @override
    def members(self) -> tuple[Self]:
        return (self,)

    @property
    @override
    def features(self) -> tuple[str, ...]:
        return (self.feature,)

    @property
    @abstractmethod
    def admits_values(self) -> bool:
        """Whether any non-missing value passes."""

    @property
    @abstractmethod
    def admits_all_values(self) -> bool:
        """Whether every non-missing value passes."""

    @property
    def is_satisfiable(self) -> bool:
        """Whether any value passes, including a missing one."""
        return self.admits_values or self.missing

    @property
    def is_tautology(self) -> bool:
        """Whether every value passes, including a missing one."""
        return self.admits_all_values and self.missing

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The finite numbers that it compares the feature with."""
        return ()

    @override
    def list_disjuncts(self) -> list[tuple[Condition, ...]]:
        return [(self,)]

    @abstractmethod
    def replace_missing(self, missing: bool) -> Self:
        """Return the same test of non-missing values, which a missing value passes if `missing`."""

    @abstractmethod
    def complement(self) -> Self:
        """Return the negation as one condition. For a two-sided interval, use `split_sides` or `~` instead."""

    def intersect(self, other: Condition) -> Self:
        """Return the conjunction with `other`, which tests the same feature, as one condition."""
        if other.feature != self.feature:
            raise TheoryError(f"one condition cannot test both {self.feature!r} and {other.feature!r}")
        if type(other) is not type(self):
            raise TheoryError(f"feature {self.feature!r} is tested both as a number and as a category")
        return self._intersect(other)

    @abstractmethod
    def _intersect(self, other: Self) -> Self: ...


class PremiseVisitor[Result](ABC):
    """A callable that converts each kind of premise to a result, such as a Prolog goal."""

    def __call__(self, premise: Premise) -> Result:
        return premise.accept(self)

    @abstractmethod
    def visit_interval(self, interval: Interval) -> Result: ...

    @abstractmethod
    def visit_one_of(self, one_of: OneOf) -> Result: ...

    @abstractmethod
    def visit_at_least(self, at_least: AtLeast) -> Result: ...


def conjoin_conditions(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """Return an equivalent conjunction with one condition for each feature."""
    merged: dict[str, Condition] = {}
    for condition in conditions:
        earlier = merged.get(condition.feature)
        merged[condition.feature] = condition if earlier is None else earlier.intersect(condition)
    return tuple(merged.values())


def flatten_conditions(premises: Iterable[Premise]) -> list[Condition]:
    """Return all conditions, including the members of each M-of-N."""
    return [member for premise in premises for member in premise.members]


def select_atomic_conditions(premises: Iterable[Premise]) -> list[Condition]:
    """Return the conditions outside any M-of-N. Their hypercube contains all rows that pass."""
    return flatten_conditions(premise for premise in premises if premise.is_atomic)
