"""Constraints on parameters, as data.

A function or an estimator declares a table of constraints, and validates its arguments against it once::

    _CONSTRAINTS = {"depth": IntegerRange(1, 12), "tolerance": NumberRange(0, optional=True)}
    validate_parameters(_CONSTRAINTS, depth=depth, tolerance=tolerance)

Every error then has one form: "depth must be an integer in [1, 12]; got 15".
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Literal, override

from psyke_ext.errors import ParameterError

if TYPE_CHECKING:
    import numpy as np

    from psyke_ext.type_aliases import RandomState

_MAX_VALUE_LENGTH = 60  # characters of a rejected value in a message


@dataclass(frozen=True)
class Constraint(ABC):
    """The valid values of one parameter. With `optional`, None is valid too."""

    optional: bool = field(default=False, kw_only=True)

    @abstractmethod
    def is_satisfied_by(self, value: object) -> bool: ...

    @abstractmethod
    def describe_values(self) -> str:
        """Return a noun phrase such as "an integer in [1, 12]"."""

    def validate(self, name: str, value: object) -> None:
        """Raise ParameterError unless `value` is valid for the parameter or flag `name`."""
        if (self.optional and value is None) or self.is_satisfied_by(value):
            return
        raise ParameterError(f"{name} must be {self.describe_values()}; got {value!r:.{_MAX_VALUE_LENGTH}}")


@dataclass(frozen=True)
class IntegerRange(Constraint):
    """A constraint for `Extractor.parameter_constraints`: an integer in a closed range. Booleans are rejected.

    Parameters
    ----------
    low : int, default=1
    high : int, optional
    optional : bool, default=False
        Whether None is valid too.

    Examples
    --------
    >>> import psyke_ext as px
    >>> px.IntegerRange(1, 12).describe_values()
    'an integer in [1, 12]'
    """

    low: int = 1
    high: int | None = None

    @override
    def is_satisfied_by(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, Integral):
            return False
        return self.low <= int(value) and (self.high is None or int(value) <= self.high)

    @override
    def describe_values(self) -> str:
        return f"an integer >= {self.low:,}" if self.high is None else f"an integer in [{self.low:,}, {self.high:,}]"


@dataclass(frozen=True)
class NumberRange(Constraint):
    """A constraint for `Extractor.parameter_constraints`: a real number in a range. Booleans are rejected.

    Parameters
    ----------
    low : float, default=0
    high : float, default=inf
    closed : {"both", "left", "right", "neither"}, default="both"
        The bounds that are included.
    optional : bool, default=False
        Whether None is valid too.

    Examples
    --------
    >>> import psyke_ext as px
    >>> px.NumberRange(0, 1, closed="right").describe_values()
    'a number in (0, 1]'
    """

    low: float = 0
    high: float = math.inf
    closed: Literal["both", "left", "right", "neither"] = "both"

    @property
    def _includes_low(self) -> bool:
        return self.closed in ("both", "left")

    @property
    def _includes_high(self) -> bool:
        return self.closed in ("both", "right")

    @override
    def is_satisfied_by(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, Real):
            return False
        try:
            number = float(value)
        except OverflowError:
            return False
        is_above_low = number >= self.low if self._includes_low else number > self.low
        is_below_high = number <= self.high if self._includes_high else number < self.high
        return is_above_low and is_below_high

    @override
    def describe_values(self) -> str:
        if self.high < math.inf:
            opening = "[" if self._includes_low else "("
            closing = "]" if self._includes_high else ")"
            return f"a number in {opening}{self.low:g}, {self.high:g}{closing}"
        noun = "a number" if self._includes_high else "a finite number"
        return noun if self.low == -math.inf else f"{noun} {'>=' if self._includes_low else '>'} {self.low:g}"


@dataclass(frozen=True)
class Choice(Constraint):
    """A constraint for `Extractor.parameter_constraints`: one of a fixed set of values.

    Parameters
    ----------
    options : collection
    optional : bool, default=False
        Whether None is valid too.

    Examples
    --------
    >>> import psyke_ext as px
    >>> px.Choice(["mean", "median"]).is_satisfied_by("mode")
    False
    """

    options: Collection[object]

    @override
    def is_satisfied_by(self, value: object) -> bool:
        return any(value is option or (isinstance(value, str | Real) and value == option) for option in self.options)

    @override
    def describe_values(self) -> str:
        return f"one of {', '.join(map(repr, self.options))}"


@dataclass(frozen=True)
class InstanceOf(Constraint):
    """An instance of `expected_type`."""

    expected_type: type

    @override
    def is_satisfied_by(self, value: object) -> bool:
        return isinstance(value, self.expected_type)

    @override
    def describe_values(self) -> str:
        return f"an instance of {self.expected_type.__name__}"


@dataclass(frozen=True)
class AnyOf(Constraint):
    """A value that satisfies at least one of `constraints`."""

    constraints: tuple[Constraint, ...]

    @override
    def is_satisfied_by(self, value: object) -> bool:
        return any(constraint.is_satisfied_by(value) for constraint in self.constraints)

    @override
    def describe_values(self) -> str:
        return " or ".join(constraint.describe_values() for constraint in self.constraints)


type Constraints = Mapping[str, Constraint]

OPEN_UNIT_INTERVAL = NumberRange(0, 1, "neither")
FINITE_NUMBER = NumberRange(-math.inf, math.inf, "neither")


def validate_parameters(constraints: Constraints, /, **arguments: object) -> None:
    """Validate each keyword argument against the constraint of its name."""
    for name, value in arguments.items():
        constraints[name].validate(name, value)


def validate_attributes(constraints: Constraints, instance: object) -> None:
    """Validate each attribute of `instance` that `constraints` names, such as an estimator's parameters."""
    for name, constraint in constraints.items():
        constraint.validate(name, getattr(instance, name))


def create_random_generator(random_state: RandomState) -> np.random.Generator:
    """Validate a `random_state` parameter, and return a numpy generator for it."""
    import numpy as np  # the command's help imports this module, and must not wait for numpy

    # A legacy RandomState cannot spawn generators for threads. Drawing a seed advances it, as in scikit-learn.
    seed = random_state.randint(2**31 - 1, size=4) if isinstance(random_state, np.random.RandomState) else random_state
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        expected = "an integer >= 0, a numpy Generator, a RandomState or None"
        raise ParameterError(f"random_state must be {expected}; got {random_state!r:.{_MAX_VALUE_LENGTH}}") from error
