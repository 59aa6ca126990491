"""Claims: statements and rules in the vectorized form that evaluates cases against the model's outputs.

Cases have shape (n_cases, n_rows, n_features), and their outputs shape (n_cases, n_rows), where n_rows is 1 or 2. In a
pair for "never_falls" or "never_rises", the feature increases from the first row to the second.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any, override

import numpy as np

from psyke_ext.errors import ParameterError, TheoryError
from psyke_ext.explainer.feature_space import is_different
from psyke_ext.reasoning.statements import Statement
from psyke_ext.rules.certificate import compute_fingerprint
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant, Defer
from psyke_ext.rules.premises import Condition, Premise, flatten_conditions
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import InstanceOf, IntegerRange
from psyke_ext.verification.domain import InputDomain, VariableColumns

type PremiseTuple = tuple[Premise, ...]


@dataclass(frozen=True, eq=False)
class Claim:
    """A statement about the rows of a *region*: those that meet its premises, and none of the `excluded` bodies.

    Attributes
    ----------
    domain : InputDomain
    statement : Statement
    excluded : tuple of tuple of Premise
        For a rule of a theory, the conditions of the earlier rules.
    equation : Output, optional
        For a rule whose output depends on the row, that output. It replaces the statement's `wanted`.
    description : str
        For a rule, the text of the claim.
    rule_number : int, optional
        For a rule of a theory with several, its printed number.
    theory_fingerprint : str, optional
        With `rule_number`, the digest of all the theory's rules.
    """

    domain: InputDomain
    statement: Statement
    excluded: tuple[PremiseTuple, ...] = ()
    equation: Output | None = None
    description: str = ""
    rule_number: int | None = None
    theory_fingerprint: str | None = None

    @classmethod
    def from_rule(
        cls, domain: InputDomain, rules: tuple[Rule, ...], index: int, tolerance: float, seen_only: bool
    ) -> Claim:
        """Build the claim that the model gives the output of `rules[index]` wherever that rule fires."""
        schema = domain.schema
        rule = rules[index]
        if rule.output.defers:
            raise ParameterError(f"rule {index + 1} defers to the model, so there is nothing to check")
        excluded = tuple(earlier.conditions for earlier in rules[:index])
        absent = [name for tested in rules[: index + 1] for name in tested.features if name not in schema.positions]
        if absent:
            raise ParameterError(f"the rules test {absent[0]!r}, which is not a column of X")
        try:
            replace(rule, output=rule.output.canonical).check_schema(schema)
            for body in excluded:
                Rule(body, Defer()).check_schema(schema)
        except TheoryError as error:
            raise ParameterError(f"rule {index + 1} does not match the schema of the model and X: {error}") from None

        equation = None if rule.output.is_fixed else rule.output
        then = 0 if equation else rule.output.plain
        statement = Statement.from_arguments(schema, rule.conditions, then, tolerance=tolerance, seen_only=seen_only)
        conditions = [*map(str, statement.premises), *(["no earlier rule fires"] if excluded else [])]
        prefix = f"whenever {' and '.join(conditions)}, " if conditions else "always "
        parts = [f"{prefix}{schema.output_text} = {rule.output}"]
        parts += statement.format_qualifiers()
        if len(rules) == 1:
            return cls(domain, statement, excluded, equation, ", ".join(parts))
        description = f"rule {index + 1}, that {', '.join(parts)}"
        return cls(domain, statement, excluded, equation, description, index + 1, compute_fingerprint(rules, None))

    @override
    def __str__(self) -> str:
        return self.description or str(self.statement)

    @property
    def schema(self) -> Schema:
        return self.domain.schema

    @property
    def n_rows(self) -> int:
        """The number of rows in one case."""
        return 1 if self.statement.feature is None else 2

    @property
    def varied_columns(self) -> VariableColumns:
        """The columns in which the rows of a pair differ."""
        return () if self.statement.feature is None else self.domain.get_variable(self.statement.feature)

    @property
    def increasing_column(self) -> int | None:
        """The column that must increase from the first row of a pair to the second, if any."""
        return self.schema.positions[str(self.statement.feature)] if self.statement.direction else None

    @cached_property
    def premises(self) -> PremiseTuple:
        """The premises that each row must satisfy. Monotonicity excludes missing values, which have no order."""
        comparability = () if self.increasing_column is None else (self.statement.comparability_condition,)
        return (*self.statement.premises, *comparability)

    @cached_property
    def conditions(self) -> list[Condition]:
        """All atomic conditions that define the region."""
        return flatten_conditions([*self.premises, *(premise for body in self.excluded for premise in body)])

    def evaluate_body(self, body: PremiseTuple, points: np.ndarray) -> np.ndarray:
        """Return whether each point, in shape (..., n_features), satisfies all premises of `body`."""
        passes = np.ones(points.shape[:-1], dtype=bool)
        for premise in body:
            passes &= self.domain.evaluate_premise(premise, points)
        return passes

    def compute_region_mask(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point, in shape (..., n_features), is in the region."""
        inside = self.evaluate_body(self.premises, points)
        for body in self.excluded:
            inside &= ~self.evaluate_body(body, points)
        return inside

    def is_applicable(self, cases: np.ndarray) -> np.ndarray:
        """Return whether each case is in the scope of the claim, whatever the model's outputs."""
        in_region = np.asarray(self.compute_region_mask(cases).all(axis=1))
        if self.increasing_column is not None:
            return in_region & (cases[:, 0, self.increasing_column] < cases[:, 1, self.increasing_column])
        if self.varied_columns:
            first, second = cases[:, 0, self.varied_columns], cases[:, 1, self.varied_columns]
            return in_region & is_different(first, second).any(axis=1)
        return in_region

    def check_has_rows(self) -> None:
        """Raise a ParameterError if no possible row is in the region, since any statement would then hold."""
        if self.compute_region_mask(self.domain.points).any():
            return
        # In a theory whose earlier rules all defer, the region is empty if the rules always defer.
        rules = [*(Rule(body, Defer()) for body in self.excluded), Rule((), Constant(0))]
        theory = Theory(tuple(rules), replace(self.schema, classes=None, response=None))
        if theory.check(self.statement.premises, Defer(), seen_only=self.statement.seen_only).holds:
            raise ParameterError("the earlier rules match all the rows of this rule, so there is nothing to prove")

    @cached_property
    def violating_classes(self) -> list[tuple[int, ...]]:
        """For a classifier, the outputs of a case that refute the claim."""
        classes = self.schema.classes or ()
        codes = range(len(classes))
        if self.n_rows == 1:
            return [(code,) for code in codes if self.statement.is_refuted_by(classes[code])]
        changes = permutations(codes, 2)
        return [(old, new) for old, new in changes if self.statement.is_refuted_by_change(classes[old], classes[new])]

    def is_refuted_by(self, cases: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return whether each applicable case refutes the claim."""
        if self.schema.classes is None:
            return self.compute_violation(cases, outputs) > 0
        violating = set(self.violating_classes)
        is_violating = np.array([tuple(codes) in violating for codes in outputs.astype(int).tolist()], dtype=bool)
        # A class that no real row has is not the stated one. It has no rank, so it cannot violate monotonicity.
        has_new_class = (outputs >= len(self.schema.classes)).any(axis=1)
        if self.n_rows == 1:
            return is_violating | has_new_class
        return is_violating | (has_new_class & (outputs[:, 0] != outputs[:, 1]) & (self.increasing_column is None))

    def compute_violation(self, cases: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the amount by which each numeric case exceeds the tolerance; at most 0 where the claim holds."""
        statement = self.statement
        if self.n_rows == 2:
            decrease = outputs[:, 0] - outputs[:, 1]
            return (statement.direction * decrease if statement.direction else np.abs(decrease)) - statement.tolerance
        if self.equation is not None:
            return np.abs(outputs[:, 0] - self.evaluate_equation(cases[:, 0])) - statement.tolerance
        assert statement.wanted is not None
        tolerated = statement.wanted.widen_range(statement.tolerance)
        return np.maximum(tolerated.low - outputs[:, 0], outputs[:, 0] - tolerated.high)

    def evaluate_equation(self, points: np.ndarray) -> np.ndarray:
        """Return the rule's predictions for points of shape (n_points, n_features)."""
        assert self.equation is not None
        columns = self.domain.extract_columns(self.equation.inputs, points)
        return self.equation.predict_encoded(columns, len(points), self.schema)


def resolve_checked_rules(
    schema: Schema, when: object, claims: Mapping[str, Any], theory: Theory | None, rule: int | None
) -> tuple[Rule, ...] | None:
    """Return the rules to check, or None for a statement. `claims` has `then` and its alternatives, by name."""
    InstanceOf(Theory, optional=True).validate("theory", theory)
    if isinstance(rule, Rule):
        raise ParameterError("rule must be the number of a rule in theory; pass a Rule as the first argument")
    IntegerRange(optional=True).validate("rule", rule)
    specified = [name for name, claim in claims.items() if claim is not None]
    has_conditions = not (isinstance(when, list | tuple) and not when)

    if isinstance(when, Rule | Theory):
        if theory is not None:
            raise ParameterError("theory must be None if the first argument is a Rule or a Theory")
        rules = when
    elif theory is not None and (rule is not None or not (specified or has_conditions)):
        if has_conditions:
            raise ParameterError("when must be empty if rule is given, because a rule has its own conditions")
        rules = theory
    elif rule is not None:
        raise ParameterError(f"rule={rule} requires theory")
    else:
        return None

    if specified:
        raise ParameterError(f"{specified[0]} must be None when checking rules, because a rule is a statement")
    if isinstance(rules, Rule):
        return (rules,)
    response = rules.schema.response
    if not (response and schema.response is None and response.is_decided_by(schema.classes)):
        _check_same_response(response, schema.response)
    return rules.rules


def get_certified_tolerance(when: object, theory: Theory | None) -> float:
    """Return the tolerance of the checked theory's certificate, or 0 if it has none."""
    checked_theory = when if isinstance(when, Theory) else theory
    if checked_theory is None or checked_theory.certificate is None:
        return 0.0
    return checked_theory.certificate.tolerance or 0.0


def _check_same_response(theory_response: Response | None, model_response: Response | None) -> None:
    """Raise ParameterError if the responses differ. A theory that records no response matches any."""
    if theory_response is None or str(theory_response) == str(model_response or Response()):
        return
    raise ParameterError(
        f"the theory explains {theory_response}, but the explainer {model_response or Response()}; "
        "make the explainer from Oracle.for_schema(model, theory.schema)"
    )
