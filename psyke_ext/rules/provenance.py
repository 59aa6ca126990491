"""A theory's provenance: the kind of model, the training row count, and the held-out fidelity."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, override

from psyke_ext.errors import TheoryError
from psyke_ext.rules.certificate import compute_fingerprint
from psyke_ext.rules.common_values import CommonValues
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.values import set_fields

DEFAULT_MODEL_NAMES = ("BoostedTrees", "BoostedClassifier")  # what the command trains if it is given no model


@dataclass(frozen=True)
class HeldOut:
    """A theory's fidelity on rows that were not used to extract or select its rules.

    Attributes
    ----------
    fidelity : float
        Accuracy or R² against the model, as in `Scores`: an uncovered row counts as an error.
    n_rows : int
    coverage : float
        The fraction of the rows that the rules cover.
    is_weighted : bool
        Whether the rows had weights other than counts.
    fingerprint : str
        A digest of the scored rules and response. A theory with a different digest loses the score.
    """

    fidelity: float
    n_rows: int
    coverage: float = 1.0
    is_weighted: bool = False
    fingerprint: str = ""

    def __post_init__(self) -> None:
        set_fields(self, fidelity=float(self.fidelity), coverage=float(self.coverage))
        if not (-math.inf < self.fidelity <= 1 and 0 <= self.coverage <= 1):
            raise TheoryError(
                f"the held-out fidelity must be finite and at most 1, and coverage in [0, 1]; got {self!r}"
            )
        _check_row_count(self.n_rows)

    @override
    def __str__(self) -> str:
        rows = "weighted held-out" if self.is_weighted else "held-out"
        coverage_text = f", of which the rules answer {self.coverage:.1%}" if self.coverage < 1 else ""
        return f"Fidelity {self.fidelity:.3f} on {_format_row_count(self.n_rows, rows)}{coverage_text}."


@dataclass(frozen=True)
class Provenance:
    """The source of a theory. It contains no path, address or timestamp, so serialization is reproducible.

    Attributes
    ----------
    model : str
        The name of the model's class, or "function". It is empty if that is not known.
    n_rows : int or None
        The number of training rows. A row with an integer weight counts that many times.
    held_out : HeldOut or None
        Its `fidelity`, `n_rows` and `coverage` are set by `Theory.tested_on`, and by `psyke-ext extract`.
    common_values : CommonValues or None
        The categories and ranges that at least five training rows support, which a report may show. Equality ignores
        it.
    """

    model: str = ""
    n_rows: int | None = None
    held_out: HeldOut | None = None
    common_values: CommonValues | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.model, str):
            raise TheoryError(f"model must be a string; got {self.model!r:.60}")
        if self.n_rows is not None:
            _check_row_count(self.n_rows)

    def drop_stale_score(self, rules: Sequence[Rule], response: Response | None) -> Provenance:
        """Return the provenance without `held_out`, unless `rules` and `response` are those that were scored."""
        if self.held_out and self.held_out.fingerprint != compute_fingerprint(rules, response):
            return replace(self, held_out=None)
        return self

    def bind_to_rules(self, rules: Sequence[Rule], response: Response | None) -> Provenance:
        """Return the provenance with the fingerprint of `rules`, which must be equivalent to the scored ones."""
        if self.held_out is None:
            return self
        return replace(self, held_out=replace(self.held_out, fingerprint=compute_fingerprint(rules, response)))

    def to_dict(self) -> dict[str, Any]:
        """Return the non-empty fields as JSON values."""
        fields = {
            "model": self.model,
            "n_rows": self.n_rows,
            "held_out": self.held_out and asdict(self.held_out),
            "common_values": self.common_values and self.common_values.to_dict(),
        }
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Provenance:
        """Invert `to_dict`."""
        held_out = HeldOut(**fields["held_out"]) if "held_out" in fields else None
        common_values = CommonValues.from_dict(fields["common_values"]) if "common_values" in fields else None
        return cls(fields.get("model", ""), fields.get("n_rows"), held_out, common_values)

    @override
    def __str__(self) -> str:
        rows = f" on {_format_row_count(self.n_rows, 'training')}" if self.n_rows else ""
        source = f"Explains {self.model or 'a model'}{rows}."
        return f"{source} {self.held_out or 'No held-out fidelity is recorded.'}"

    __repr__ = __str__


def _check_row_count(n_rows: Any) -> None:
    if type(n_rows) is not int or n_rows < 1:
        raise TheoryError(f"n_rows must be an integer >= 1; got {n_rows!r:.60}")


def _format_row_count(n_rows: int, adjective: str) -> str:
    return f"{n_rows:,} {adjective} {'row' if n_rows == 1 else 'rows'}"
