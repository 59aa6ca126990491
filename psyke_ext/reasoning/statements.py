"""The desired outcome, statement and verdict that queries on a theory and queries on a model share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal, override

import numpy as np
import pandas as pd

from psyke_ext.errors import ParameterError, TheoryError
from psyke_ext.reasoning.link_functions import PRODUCT_RELATIVE_ERROR
from psyke_ext.reasoning.rows import DEFERRAL_TEXT, DEFERRED
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.display import TextResult
from psyke_ext.rules.equations import Product
from psyke_ext.rules.m_of_n import Conjunction
from psyke_ext.rules.one_hot import build_enforced_one_hot_domains
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.premises import Condition, Premise
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema, compute_class_ranks
from psyke_ext.rules.values import Value, format_name, normalize_label
from psyke_ext.type_aliases import ClassLabel
from psyke_ext.validation import NumberRange

type OutcomeLike = ClassLabel | Sequence[float | None] | Defer | type[Defer]  # a class, a number or (low, high)
type PremisesLike = Premise | Iterable[Premise | Conjunction]
type StatementKind = Literal["then", "ignores", "never_falls", "never_rises"]
type VerdictStatus = Literal["proved", "refuted", "unknown"]

VERDICT_HEADINGS = {"proved": "Proved", "refuted": "Refuted", "unknown": "Not proved"}
UNSEEN_ONLY_NOTE = "It takes a category or a gap that training never showed; without those, it holds."

_DIRECTIONS = {"never_falls": 1, "never_rises": -1}


@dataclass(frozen=True)
class DesiredOutcome:
    """A class, a closed range of numbers, or a deferral.

    Attributes
    ----------
    target : str
        The name of the output.
    label : class or None
    low, high : float
        The range, if there is no label.
    defers : bool
        Whether the outcome is a deferral. A deferral satisfies no other outcome.
    class_code : int or None
        The position of `label` in the schema's classes.
    """

    target: str
    label: Value | None = None
    low: float = -math.inf
    high: float = math.inf
    defers: bool = False
    class_code: int | None = field(default=None, repr=False, compare=False)
    _output_text: str = field(default="", repr=False, compare=False)

    @classmethod
    def from_schema(cls, schema: Schema, wanted: OutcomeLike) -> DesiredOutcome:
        """Parse a class of `schema`, a number, `(low, high)` with None for an open bound, or `Defer()`."""
        unconstrained = cls(schema.target, _output_text=schema.output_text)
        if isinstance(wanted, Defer) or wanted is Defer:
            return replace(unconstrained, defers=True)
        if schema.classes is not None:
            class_code = _parse_class_code(schema.classes, wanted)
            return replace(unconstrained, label=schema.classes[class_code], class_code=class_code)
        low, high = _parse_range(wanted)
        return replace(unconstrained, low=low, high=high)

    def widen_range(self, tolerance: float) -> DesiredOutcome:
        """Return a copy with each bound moved outward by `tolerance`."""
        return replace(self, low=self.low - tolerance, high=self.high + tolerance)

    def allow_rounding_error(self, output: Output) -> DesiredOutcome:
        """Widen an exact target by the rounding error of a product, which cannot attain every float."""
        if isinstance(output, Product) and self.low == self.high:
            return self.widen_range(abs(self.low) * PRODUCT_RELATIVE_ERROR)
        return self

    def invert_clipping(self, output: Output) -> DesiredOutcome:
        """Return the range that the equation of `output` must reach before it is clipped to its bounds.

        For example, any negative sum gives a probability of at most 0.1, or of exactly 0.
        """
        min_output, max_output = output.bounds
        low = -math.inf if self.low <= min_output else self.low
        high = math.inf if self.high >= max_output else self.high
        return replace(self, low=low, high=high)

    def is_satisfied_by(self, prediction: Any) -> bool:
        """Return whether a class, a number or `DEFERRED` is this outcome. None, for no prediction, never is."""
        if self.defers:
            return prediction is DEFERRED
        if prediction is None or prediction is DEFERRED:
            return False
        if self.label is not None:
            return bool(prediction == self.label)
        return bool(self.low <= prediction <= self.high)

    def match_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return a mask of the encoded `outputs`, which are class codes or numbers, that satisfy this outcome."""
        if self.class_code is not None:
            return outputs == self.class_code
        return (self.low <= outputs) & (outputs <= self.high)

    def is_attainable_by(self, output: Output) -> bool:
        """Return whether `output` satisfies this outcome, or depends on the row and may satisfy it."""
        if self.defers or output.defers:
            return self.defers and output.defers
        if output.is_fixed:
            return self.is_satisfied_by(output.plain)
        if isinstance(output, Product) and self.high <= 0:
            return False
        min_output, max_output = output.bounds
        return self.low <= max_output and min_output <= self.high

    @override
    def __str__(self) -> str:
        if self.defers:
            return DEFERRAL_TEXT
        name = self._output_text or format_name(self.target)
        if self.label is not None:
            return f"{name} = {self.label!r}"
        low = format_number(self.low)
        high = format_number(self.high)
        if low == high:
            return f"{name} = {low}"
        if self.high == math.inf:
            return f"{name} >= {low}"
        if self.low == -math.inf:
            return f"{name} <= {high}"
        return f"{low} <= {name} <= {high}"


def _parse_class_code(classes: Sequence[Value], value: object) -> int:
    """Return the position of the class that equals `value`, as True equals 1."""
    label = normalize_label(value)
    if label not in classes:
        raise ParameterError(f"there is no class {value!r}; choose from {', '.join(map(repr, classes))}")
    return classes.index(label)


def _parse_range(value: Any) -> tuple[float, float]:
    error = ParameterError(f"outcome must be a number or a range (low, high), with None if open; got {value!r}")
    bounds = list(value) if isinstance(value, list | tuple) else [value, value]
    if value is None or len(bounds) != 2 or not all(bound is None or isinstance(bound, Real) for bound in bounds):
        raise error
    low = -math.inf if bounds[0] is None else float(bounds[0])
    high = math.inf if bounds[1] is None else float(bounds[1])
    is_nonempty = low <= high and low < math.inf and high > -math.inf
    if not is_nonempty:
        raise error
    return low, high


@dataclass(frozen=True, eq=False)
class Statement:
    """A property of the output on the rows that satisfy some premises. Build it with `from_arguments`.

    Attributes
    ----------
    schema : Schema
    premises : tuple of Interval, OneOf or AtLeast
        As written, in the features' own units. Both rows of a pair must meet them.
    kind : {"then", "ignores", "never_falls", "never_rises"}
    wanted : DesiredOutcome or None
        For "then", the required outcome, before the tolerance widens it.
    feature : str or None
        For the other kinds, which are about pairs of rows, the feature that changes.
    ranks : dict
        For a claim that a class never falls or never rises, the rank of each class, in ascending order.
    tolerance : float
    seen_only, answered_only : bool
    """

    schema: Schema
    premises: tuple[Premise, ...]
    kind: StatementKind
    wanted: DesiredOutcome | None = None
    feature: str | None = None
    ranks: Mapping[Value, int] = field(default_factory=dict)
    tolerance: float = 0.0
    seen_only: bool = False
    answered_only: bool = False

    @classmethod
    def from_arguments(
        cls,
        schema: Schema,
        when: PremisesLike = (),
        then: OutcomeLike | None = None,
        *,
        ignores: str | None = None,
        never_falls: str | None = None,
        never_rises: str | None = None,
        order: Sequence[ClassLabel] | None = None,
        tolerance: float = 0.0,
        seen_only: bool = False,
        answered_only: bool = False,
    ) -> Statement:
        """Parse the arguments of `Theory.check`. Raise ParameterError if they do not match `schema`."""
        claims: dict[StatementKind, Any] = {
            "then": then,
            "ignores": ignores,
            "never_falls": never_falls,
            "never_rises": never_rises,
        }
        kinds = [kind for kind, claim in claims.items() if claim is not None]
        if len(kinds) != 1:
            raise ParameterError(f"exactly one of then, ignores, never_falls and never_rises is required; got {kinds}")
        (kind,) = kinds
        NumberRange(0).validate("tolerance", tolerance)
        premises = _parse_premises(schema, when)
        statement = cls(schema, premises, kind, tolerance=tolerance, seen_only=seen_only, answered_only=answered_only)

        if then is not None:
            outcome = DesiredOutcome.from_schema(schema, then)
            if answered_only and outcome.defers:
                raise ParameterError("answered_only=True excludes deferred rows, so then must not be Defer()")
            return replace(statement, wanted=outcome)
        if isinstance(claims[kind], list | set | dict):
            raise ParameterError(f"{kind} must be the name of one feature; got {claims[kind]!r:.60}")
        feature = schema[claims[kind]]
        if kind == "ignores":
            return replace(statement, feature=feature.name)
        if not feature.is_orderable:
            hint = "; give its categories an order first" if feature.kind == "categorical" else ""
            raise ParameterError(f"{kind} must name an ordered feature; {feature.name!r} is {feature.kind}{hint}")
        return replace(statement, feature=feature.name, ranks=compute_class_ranks(schema, order))

    @property
    def varied_features(self) -> tuple[str, ...]:
        """The columns in which the rows of a pair may differ: the feature, or all of its one-hot group.

        There are none for "then", and none for a feature that the schema ignores.
        """
        if self.feature is None:
            return ()
        groups = build_enforced_one_hot_domains(self.schema, [self.feature])
        if groups:
            return groups[0].names
        return () if self.schema[self.feature].ignored else (self.feature,)

    @property
    def direction(self) -> int:
        """The required monotonic direction: 1 for "never_falls", -1 for "never_rises", and otherwise 0."""
        return _DIRECTIONS.get(self.kind, 0)

    @property
    def comparability_condition(self) -> Condition:
        """The condition that the feature's value is ordered, which excludes missing values and unseen categories."""
        feature = self.schema[str(self.feature)]
        return OneOf.between(feature) if feature.ordered else Interval(feature.name)

    @property
    def asserts_deferral(self) -> bool:
        """Whether the statement is that the rules defer. All other statements are about predictions."""
        return self.wanted is not None and self.wanted.defers

    def is_refuted_by(self, prediction: Any) -> bool:
        """Return whether a row with `prediction` refutes a "then" statement."""
        assert self.wanted is not None
        return not self.wanted.widen_range(self.tolerance).is_satisfied_by(prediction)

    def is_refuted_by_change(self, before: Any, after: Any) -> bool:
        """Return whether a pair's predictions refute the statement. With a direction, the feature increased.

        None means no prediction. A pair in which only one row has a prediction refutes the statement.
        """
        if before is None or after is None:
            return before is not after
        if self.ranks:
            return self.direction * (self.ranks[before] - self.ranks[after]) > 0
        if self.schema.classes is not None:
            return bool(before != after)
        change = self.direction * (before - after) if self.direction else abs(before - after)
        return bool(change > self.tolerance)

    @override
    def __str__(self) -> str:
        claim = self._format_claim()
        if self.premises:
            parts = [f"whenever {' and '.join(map(str, self.premises))}", claim]
        elif self.asserts_deferral:
            parts = [f"on every row, {claim}"]
        else:
            parts = [f"always {claim}" if self.kind == "then" else claim]
        return ", ".join([*parts, *self.format_qualifiers()])

    def format_qualifiers(self) -> list[str]:
        """Return a phrase for each of `tolerance`, `seen_only` and `answered_only` that is set."""
        qualifiers = []
        if self.tolerance:
            qualifiers.append(f"to within {self.tolerance:g}")
        if self.seen_only:
            qualifiers.append("for the categories and gaps that training has shown")
        if self.answered_only:
            qualifiers.append("on the rows that the rules answer")
        return qualifiers

    def _format_claim(self) -> str:
        if self.feature is None:
            return "the rules defer to the model" if self.asserts_deferral else str(self.wanted)
        output = self.schema.output_text
        feature = format_name(self.feature)
        if self.kind == "ignores":
            if len(self.varied_features) > 1:
                feature = f"the category in {', '.join(map(format_name, self.varied_features))}"
            return f"{feature} never changes {output}"
        verb = "falls" if self.direction > 0 else "rises"
        text = f"{output} never {verb} as {feature} rises"
        return f"{text} (where {' < '.join(map(repr, self.ranks))})" if self.ranks else text


def _parse_premises(schema: Schema, when: PremisesLike) -> tuple[Premise, ...]:
    """Return the premises in `when`, validated against `schema` and in the features' display units."""
    premises: list[Premise] = []
    for item in when if isinstance(when, Iterable) else [when]:
        if isinstance(item, Conjunction):
            premises += item
        elif isinstance(item, Premise):
            premises.append(item)
        else:
            raise ParameterError(f"when must contain conditions, such as Interval('age', low=30); got {item!r:.60}")
    try:
        for premise in premises:  # validate each as a rule; Defer() is a valid output for every schema
            Rule((premise,), Defer()).check_schema(schema)
    except TheoryError as error:
        raise ParameterError(f"when does not match the schema: {error}") from None
    return tuple(premise.apply_display_units(schema) for premise in premises)


@dataclass(frozen=True, eq=False, repr=False)
class BaseVerdict(TextResult):
    """The result of checking a statement against a theory or a model. It is true if the statement is proved."""

    statement: str
    verdict: VerdictStatus
    counterexample: pd.DataFrame | None = None
    evidence: str = ""

    @property
    def holds(self) -> bool:
        """Whether the statement is proved."""
        return self.verdict == "proved"

    def __bool__(self) -> bool:
        return self.holds

    @override
    def __str__(self) -> str:
        heading = f"{VERDICT_HEADINGS[self.verdict]}: {self.statement}."
        return f"{heading}\n{self.evidence}" if self.evidence else heading
