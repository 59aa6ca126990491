"""`Response`, the predictor output that a theory explains, if that is not the output of `predict`."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, override

import numpy as np

from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.values import Value, format_name, normalize_label, set_fields
from psyke_ext.validation import FINITE_NUMBER, Choice, NumberRange

type ScoreKind = Literal["predict", "probability", "decision"]


@dataclass(frozen=True)
class Response:
    """The queried output of a predictor. An `Oracle` derives it from its options, and a schema records it.

    Attributes
    ----------
    score : {"predict", "probability", "decision"}
        What is read from the predictor: its prediction, its probability of `positive`, or its `decision_function`.
    positive : label, optional
        The class of interest. With a cutoff on a number it may be "high" or "low": the side on which the decision is
        True.
    cutoff : float, optional
        Turns the score into the decision `score >= cutoff` or, for the side "low", `score < cutoff`.
    output : str or int, optional
        The name or the position of one of several outputs.
    """

    score: ScoreKind = "predict"
    positive: Value | None = None
    cutoff: float | None = None
    output: str | int | None = None

    def __post_init__(self) -> None:
        Choice(("predict", "probability", "decision")).validate("score", self.score)
        if self.cutoff is not None:
            FINITE_NUMBER.validate("cutoff", self.cutoff)
            if self.score == "probability":
                NumberRange(0, 1).validate("a cutoff on a probability", self.cutoff)
        set_fields(
            self,
            positive=None if self.positive is None else normalize_label(self.positive),
            cutoff=None if self.cutoff is None else float(self.cutoff),
            output=None if self.output is None else normalize_label(self.output),
        )

    @property
    def is_score(self) -> bool:
        """Whether the predictions are a class's probability or decision score itself, as a number."""
        return self.score != "predict" and self.cutoff is None

    @property
    def is_numeric_cutoff(self) -> bool:
        """Whether the predictions are booleans that compare a predicted number with `cutoff`."""
        return self.score == "predict" and self.cutoff is not None

    @property
    def side(self) -> str | None:
        """The side of a numeric cutoff that `positive` names, "high" or "low"; None if it names a class."""
        return str(self.positive) if self.is_numeric_cutoff and self.positive in ("high", "low") else None

    @property
    def positive_label(self) -> Value | None:
        """The class of interest. Under a cutoff it is True, unless `positive` names a class."""
        return True if self.side or (self.positive is None and self.cutoff is not None) else self.positive

    @property
    def comparison_text(self) -> str:
        """The operator and the cutoff, such as ">= 0.15"; empty without a cutoff."""
        if self.cutoff is None:
            return ""
        return f"{'<' if self.side == 'low' else '>='} {format_number(self.cutoff)}"

    def format_target(self, target: str) -> str:
        """Return `target` with the comparison of a numeric cutoff, such as "mpg >= 25", unless it ends with it."""
        suffix = f" {self.comparison_text}" if self.is_numeric_cutoff else ""
        return target.removesuffix(suffix) + suffix

    def apply_cutoff(self, numbers: np.ndarray) -> np.ndarray:
        """Return the decision for each of `numbers`, as booleans."""
        assert self.cutoff is not None
        return numbers < self.cutoff if self.side == "low" else numbers >= self.cutoff

    def are_decisions(self, labels: Collection[Value]) -> bool:
        """Return whether `labels` are already decisions: booleans, or 0 and 1 unless `cutoff` separates those."""
        if not labels or not set(labels) <= {False, True}:
            return False
        separates_labels = self.cutoff is not None and 0 < self.cutoff <= 1
        return not separates_labels or all(isinstance(label, bool) for label in labels)

    def is_decided_by(self, classes: Collection[Value] | None) -> bool:
        """Return whether a classifier with `classes` predicts this side of the cutoff itself, so none is applied."""
        return self.side is not None and self.are_decisions(classes or ())

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the response's values."""
        is_probability = self.is_score and self.score == "probability"
        return (0.0, 1.0) if is_probability else (-math.inf, math.inf)

    @property
    def score_text(self) -> str:
        """The score's name, such as "P(bad)" or "score(bad)"."""
        event = "" if self.positive is None else format_name(str(self.positive))
        if self.score == "predict":
            return "the prediction"
        function = "P" if self.score == "probability" else "score"
        return f"{function}({event or 'positive'})"

    @override
    def __str__(self) -> str:
        """Return a text such as "P(bad) >= 0.15"."""
        text = self.score_text
        if self.output is not None:
            text = f"output {self.output!r}" if self.score == "predict" else f"{text} of output {self.output!r}"
        return text if self.cutoff is None else f"{text} {self.comparison_text}"
