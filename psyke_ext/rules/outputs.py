"""The outputs that do not depend on the row: a class, a number, and deferral to the model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, override

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.encoding import Columns
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.output_base import TASK_MISMATCH_MESSAGE, Output, OutputVisitor
from psyke_ext.rules.premises import RowValues
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Term, to_finite_float  # noqa: F401  (old pickles name `Term` here)
from psyke_ext.rules.values import Value, normalize_label, set_fields


@dataclass(frozen=True)
class Label(Output):
    """A class as the output of a rule.

    Parameters
    ----------
    value : str, int, float or bool
        One of the schema's classes.
    shares : sequence of float, optional
        For each of the schema's classes, the fraction of the rule's rows for which the predictor returns it.

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.Rule([px.Interval("age", low=25)], px.Label("grant", shares=(0.1, 0.9))))
    if age > 25 then 'grant'
    """

    tag = "label"

    value: Value
    shares: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        set_fields(self, value=normalize_label(self.value), shares=tuple(map(to_finite_float, self.shares)))

    @property
    @override
    def canonical(self) -> Label:
        return Label(self.value)

    @override
    def value_for(self, values: RowValues) -> Value:
        return self.value

    @override
    def predict_encoded(self, columns: Columns, n_rows: int, schema: Schema) -> np.ndarray:
        return np.full(n_rows, schema.class_codes[self.value])

    @override
    def get_class_distribution(self, classes: Sequence[Value]) -> tuple[float, ...]:
        return self.shares or tuple(float(label == self.value) for label in classes)

    @property
    @override
    def class_distribution(self) -> tuple[float, ...]:
        return self.shares

    @override
    def replace_class_distribution(self, distribution: Sequence[float]) -> Label:
        return Label(self.value, tuple(distribution))

    @override
    def check_schema(self, schema: Schema) -> None:
        if schema.classes is None:
            raise TheoryError(TASK_MISMATCH_MESSAGE)
        if self.value not in schema.classes:
            raise TheoryError(f"there is no class {self.value!r}")
        if len(self.shares) not in (0, len(schema.classes)):
            raise TheoryError(
                f"shares must have one value for each of {len(schema.classes)} classes; got {self.shares}"
            )

    @override
    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @override
    def accept[Result](self, visitor: OutputVisitor[Result]) -> Result:
        return visitor.visit_label(self)

    @override
    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Constant(Output):
    """One number as the output of a rule.

    Parameters
    ----------
    value : float

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.Rule([px.Interval("rooms", high=2)], px.Constant(750)))
    if rooms <= 2 then 750
    """

    tag = "constant"

    value: float

    def __post_init__(self) -> None:
        set_fields(self, value=to_finite_float(self.value))

    @override
    def value_for(self, values: RowValues) -> float:
        return self.value

    def compute_values(self, columns: Columns, n_rows: int) -> np.ndarray:
        """Return the value for each encoded row, in shape (n_rows,)."""
        return np.full(n_rows, self.value)

    @override
    def predict_encoded(self, columns: Columns, n_rows: int, schema: Schema) -> np.ndarray:
        return self.compute_values(columns, n_rows)

    @override
    def clip_to_range(self, low: float, high: float) -> Constant:
        return Constant(min(max(self.value, low), high))

    @override
    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @override
    def accept[Result](self, visitor: OutputVisitor[Result]) -> Result:
        return visitor.visit_constant(self)

    @override
    def __str__(self) -> str:
        return format_number(self.value)


@dataclass(frozen=True)
class Defer(Output):
    """The output of a rule that defers its rows to the model. `predict` gives None or NaN for them.

    Unlike a row that no rule matches, a deferred row is deliberately left unpredicted, and no later rule is tried on
    it.

    Examples
    --------
    >>> import psyke_ext as px
    >>> rules = [px.Rule([px.Interval("age", 15, 20)], px.Defer()), px.Rule([], px.Constant(12))]
    >>> theory = px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
    >>> print(theory.rules[0])
    if 15 < age <= 20 then ask the model
    >>> theory.predict([[18], [40]]).tolist()
    [nan, 12.0]
    """

    tag = "defer"
    defers = True

    @override
    def value_for(self, values: RowValues) -> None:
        return None

    @override
    def predict_encoded(self, columns: Columns, n_rows: int, schema: Schema) -> np.ndarray:
        return np.full(n_rows, np.nan)

    @override
    def check_schema(self, schema: Schema) -> None:
        """Accept both classification and regression schemas."""

    @override
    def to_dict(self) -> dict[str, Any]:
        return {}

    @override
    def accept[Result](self, visitor: OutputVisitor[Result]) -> Result:
        return visitor.visit_defer(self)

    @override
    def __str__(self) -> str:
        return "ask the model"


OUTPUT_KINDS: tuple[type[Output], ...] = (Label, Constant, Linear, Product, Defer)
