"""The interface of a rule's output. `outputs.py` and `equations.py` implement it.

An output predicts, prints, compares and serializes itself. Code that depends on the kind of output, such as an export,
subclasses `OutputVisitor`, so that the type checker reports every visitor that lacks a new kind.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.encoding import Columns
from psyke_ext.rules.premises import RowValues
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Lookup, Term
from psyke_ext.rules.values import Value

if TYPE_CHECKING:
    from psyke_ext.rules.equations import Linear, Product
    from psyke_ext.rules.outputs import Constant, Defer, Label

TASK_MISMATCH_MESSAGE = "its output must be a Label if, and only if, the schema has classes"


class Output(ABC):
    """The conclusion of a rule. Outputs are immutable, and equal if their fields are."""

    tag: ClassVar[str]  # identifies the class in a serialized theory
    is_fixed: ClassVar[bool] = True  # whether it gives every row the same prediction
    defers: ClassVar[bool] = False  # whether it makes no prediction, and defers the row to the model

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the features that the prediction is computed from."""
        numbers = tuple(term.feature for term in self.input_terms)
        return numbers + tuple(lookup.feature for lookup in self.input_lookups)

    @property
    def input_terms(self) -> tuple[Term, ...]:
        """The numeric terms of its equation, if it is one. For a `Product`, those of its logarithm."""
        return ()

    def apply_category_order(self, schema: Schema) -> Self:
        """Return an equal output whose lookups print ordered categories in ascending order."""
        return self

    @property
    def input_lookups(self) -> tuple[Lookup, ...]:
        """The lookups of its equation, if it is one."""
        return ()

    @property
    def canonical(self) -> Output:
        """The output without its statistics. Two rules predict alike if and only if these are equal."""
        return self

    @property
    def plain(self) -> Any:
        """Its class or number; None if it defers; or the output itself if it depends on the row."""
        return self.value_for({}) if self.is_fixed else self

    @abstractmethod
    def value_for(self, values: RowValues) -> Any:
        """Return the class or number for one row. `values` maps the `inputs` to numbers, categories or None."""

    @abstractmethod
    def predict_encoded(self, columns: Columns, n_rows: int, schema: Schema) -> np.ndarray:
        """Return predictions of shape (n_rows,) for encoded rows: numbers, indices in `schema.classes`, or NaN."""

    def get_class_distribution(self, classes: Sequence[Value]) -> tuple[float, ...]:
        """Return the proportion of each class among the rule's rows, or NaN if the output is not a class."""
        return (math.nan,) * len(classes)

    @property
    def class_distribution(self) -> tuple[float, ...]:
        """The recorded class distribution, if any."""
        return ()

    def replace_class_distribution(self, distribution: Sequence[float]) -> Output:
        """Return the output with `distribution`. An output that is not a class is returned unchanged."""
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        """The range to which an equation is clipped. It is infinite for any other output."""
        return -math.inf, math.inf

    @property
    def unbounded(self) -> Output:
        """The output without its `bounds`."""
        return self

    def clip_to_range(self, low: float, high: float) -> Output:
        """Return the output clipped to [low, high]. A non-numeric output is returned unchanged."""
        return self

    def check_schema(self, schema: Schema) -> None:
        """Raise TheoryError unless the output matches the schema's target and features."""
        if schema.classes is not None:
            raise TheoryError(TASK_MISMATCH_MESSAGE)

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_dict`."""
        return cls(**fields)

    @abstractmethod
    def accept[Result](self, visitor: OutputVisitor[Result]) -> Result:
        """Call the visitor's method for this kind of output."""

    def format_parts(self) -> list[str]:
        """Return the output's text, split where a line may break."""
        return [str(self)]


class OutputVisitor[Result](ABC):
    """A callable that converts each kind of output to a result, such as a Prolog term."""

    def __call__(self, output: Output) -> Result:
        return output.accept(self)

    @abstractmethod
    def visit_label(self, label: Label) -> Result: ...

    @abstractmethod
    def visit_constant(self, constant: Constant) -> Result: ...

    @abstractmethod
    def visit_linear(self, linear: Linear) -> Result: ...

    @abstractmethod
    def visit_product(self, product: Product) -> Result: ...

    @abstractmethod
    def visit_defer(self, defer: Defer) -> Result: ...
