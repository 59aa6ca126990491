"""The unresolved options that select which output of a predictor to explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from psyke_ext.errors import ParameterError
from psyke_ext.rules.response import Response
from psyke_ext.rules.values import Value, normalize_label
from psyke_ext.validation import Choice

type ClassScore = Literal["probability", "decision"]

_MAX_DISPLAYED_LABELS = 20


@dataclass(frozen=True)
class Request:
    """The options that `Oracle` documents. They resolve to a `Response` after the first prediction."""

    cutoff: float | None = None
    positive: Any = None
    response: ClassScore | None = None
    output: str | int | None = None

    def __post_init__(self) -> None:
        Choice(("probability", "decision", None)).validate("response", self.response)
        if isinstance(self.output, bool) or not isinstance(self.output, str | Integral | None):
            raise ParameterError(f"output must be the name or the position of one output; got {self.output!r:.60}")
        Response(self.response or "predict", cutoff=self.cutoff)  # checks the cutoff

    @property
    def needs_scores(self) -> bool:
        """Whether the predictions are derived from a score, in place of the predictor's own."""
        return self.cutoff is not None or self.response is not None

    @property
    def numeric_response(self) -> Response:
        """The response that these options give for a predictor of numbers."""
        return Response(positive=self.positive, cutoff=self.cutoff)


def resolve_positive_class(positive: Any, classes: Sequence[Value]) -> Value:
    """Return the class that `positive` names, by default the second of two. The string "1" matches the label 1."""
    if positive is None:
        if len(classes) != 2:
            raise ParameterError(
                f"positive= is required unless there are two classes; got {format_label_list(classes)}"
            )
        return classes[1]
    requested_label = normalize_label(positive)
    matches = [label for label in classes if label == requested_label]
    matches += [label for label in classes if is_equal_as_text(label, requested_label)]
    if not matches:
        is_unnamed = all(isinstance(label, bool) for label in classes)
        hint = "; a function can name them by returning a frame with a column for each" if is_unnamed else ""
        raise ParameterError(f"positive is {requested_label!r}, but the classes are {format_label_list(classes)}{hint}")
    return matches[0]


def format_label_list(names: Sequence[Any]) -> str:
    """Format class or output names for an error message."""
    text = ", ".join(repr(normalize_label(name)) for name in names[:_MAX_DISPLAYED_LABELS])
    return text if len(names) <= _MAX_DISPLAYED_LABELS else f"{text} and {len(names) - _MAX_DISPLAYED_LABELS:,} more"


def is_equal_as_text(label: Value, requested_label: Value) -> bool:
    """Return whether one value is the other as a string, as it is when it comes from the command line."""
    if isinstance(label, str):
        return label == str(requested_label)
    if isinstance(label, bool) and str(requested_label).lower() == str(label).lower():
        return True
    try:
        return float(requested_label) == label
    except ValueError:
        return False
