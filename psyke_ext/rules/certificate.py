"""A statistical guarantee of a theory's fidelity on the rows that it covers."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, override

import pandas as pd

from psyke_ext.errors import TheoryError
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.display import format_html
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.values import set_fields

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Candidate(NamedTuple):
    """The calibration counts of one theory that `certify` tested."""

    n_answered: int
    n_wrong: int
    passed: bool


@dataclass(frozen=True)
class LocalEvidence:
    """The counts of the held-out rows that a local rule covers.

    Attributes
    ----------
    confirmed_on : {"real", "generated"} or None
        The rows to which the guarantee applies, or None if there is none. A rule that passes on real rows has passed on
        generated rows too.
    n_real, n_real_wrong : int
        The number of real rows, and of those on which the model's prediction differs.
    n_generated, n_generated_wrong : int
    """

    confirmed_on: str | None
    n_real: int
    n_real_wrong: int
    n_generated: int
    n_generated_wrong: int

    def __post_init__(self) -> None:
        if self.confirmed_on not in ("real", "generated", None):
            raise TheoryError(f"confirmed_on must be 'real', 'generated' or None; got {self.confirmed_on!r}")
        if not (0 <= self.n_real_wrong <= self.n_real and 0 <= self.n_generated_wrong <= self.n_generated):
            raise TheoryError(f"each count of wrong rows must be in [0, its row count]; got {self!r}")

    @property
    def precision(self) -> float | None:
        """The fraction of rows with the same prediction: real rows if it is confirmed on those, else generated."""
        if self.confirmed_on == "real" or not self.n_generated:
            return 1 - self.n_real_wrong / self.n_real if self.n_real else None
        return 1 - self.n_generated_wrong / self.n_generated

    @override
    def __str__(self) -> str:
        real = f"{self.n_real - self.n_real_wrong:,} of {self.n_real:,} real"
        generated = f"{self.n_generated - self.n_generated_wrong:,} of {self.n_generated:,} generated"
        if self.n_generated and not self.n_real:
            return f"It does on {generated} rows that did not choose the rule. It covers no such real row."
        if self.confirmed_on == "generated":
            return f"It does on {generated} rows that did not choose the rule, and on {real} ones: too few for a test."
        return f"It does on {real} and {generated} rows that did not choose the rule."


@dataclass(frozen=True)
class Certificate:
    """The guarantee that, with `confidence`, the rules agree with the model on `fidelity` of the covered rows.

    It applies to new rows from the same distribution as the calibration rows. It holds for the covered rows together,
    not for each rule or class, and says nothing about the model's accuracy.

    A rule from `Explainer.rule` has one too. Its `fidelity` is the requested precision, `confirmed` says whether
    the test passed, and the calibration rows are those that `local.confirmed_on` names.

    Attributes
    ----------
    fidelity : float
        The lower bound.
    confidence : float
    n_rows : int
        The number of calibration rows.
    n_answered, n_wrong : int
        The number of those that the rules cover, and of the covered rows on which they differ from the model.
    tolerance : float or None
        For regression, the maximum difference that counts as agreement.
    n_more_rows : int or None
        If nothing could be certified: an estimate of the additional calibration rows needed, or None if more would not
        help.
    candidates : tuple of Candidate
        Every theory that was tested, from the lowest coverage up. `to_frame` and `plot` show them.
    fingerprint : str
        A digest of the tested rules and response. A theory with a different digest loses the certificate.
    local : LocalEvidence or None
        For a local rule, the rows that tested it: `n_real` and `n_generated`, of which `n_real_wrong` and
        `n_generated_wrong` got another prediction. `confirmed_on` is "real", "generated", or None if unconfirmed.
    """

    fidelity: float
    confidence: float
    n_rows: int
    n_answered: int
    n_wrong: int
    tolerance: float | None = None
    n_more_rows: int | None = None
    candidates: tuple[Candidate, ...] = ()
    fingerprint: str = ""
    local: LocalEvidence | None = None

    def __post_init__(self) -> None:
        set_fields(self, candidates=tuple(Candidate(*candidate) for candidate in self.candidates))
        if self.local is not None and not isinstance(self.local, LocalEvidence):
            set_fields(self, local=LocalEvidence(**self.local))
        if self.local and self.confirmed != (self.local.confirmed_on is not None):
            raise TheoryError(f"n_answered={self.n_answered} contradicts confirmed_on={self.local.confirmed_on!r}")
        if not (0 < self.fidelity < 1 and 0 < self.confidence < 1):
            raise TheoryError(f"fidelity and confidence must be in (0, 1); got {self.fidelity} and {self.confidence}")
        if not (0 <= self.n_wrong <= self.n_answered <= self.n_rows and self.n_rows > 0):
            counts = f"{self.n_wrong}, {self.n_answered} and {self.n_rows}"
            raise TheoryError(f"0 <= n_wrong <= n_answered <= n_rows and n_rows > 0 must hold; got {counts}")
        if self.n_wrong > (1 - self.fidelity) * self.n_answered:
            raise TheoryError(f"fidelity must be at most the observed {self.observed_fidelity}; got {self.fidelity}")

    @property
    def confirmed(self) -> bool:
        """Whether anything is guaranteed. If not, `n_answered` is 0."""
        return self.n_answered > 0

    @property
    def coverage(self) -> float:
        """The fraction of the calibration rows that the rules cover."""
        return self.n_answered / self.n_rows

    @property
    def observed_fidelity(self) -> float | None:
        """The agreement on the covered calibration rows, if there are any. It is an estimate, not the guarantee."""
        return 1 - self.n_wrong / self.n_answered if self.n_answered else None

    def bind_to_rules(self, rules: Sequence[Rule], response: Response | None = None) -> Certificate:
        """Return the certificate with the fingerprint of `rules`, which must be equivalent to the tested ones."""
        return replace(self, fingerprint=compute_fingerprint(rules, response))

    def to_frame(self) -> pd.DataFrame:
        """Return the coverage and the fidelity of each candidate.

        Returns
        -------
        DataFrame
            One row for each tested theory, with its `coverage` of the calibration rows, its `fidelity` on those
            that it covers, their count `rows`, and whether it `passed` the test.
        """
        counts = pd.DataFrame(list(self.candidates), columns=list(Candidate._fields))
        return pd.DataFrame(
            {
                "coverage": counts["n_answered"] / self.n_rows,
                "fidelity": 1 - counts["n_wrong"] / counts["n_answered"],
                "rows": counts["n_answered"],
                "passed": counts["passed"],
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, which the constructor accepts as keywords."""
        fields = asdict(self)
        if self.local is None:
            del fields["local"]
        return fields

    @override
    def __str__(self) -> str:
        within = "" if self.tolerance is None else f" within {format_number(self.tolerance)}"
        if self.local:
            return f"{self._format_local_guarantee(within)}\n{self.local}"
        guarantee = f"agree with the model{within} on at least {_format_exact_percent(self.fidelity)}"
        confidence = f"{_format_exact_percent(self.confidence)} confidence"
        if self.n_answered:
            return (
                f"Certified with {confidence}: the rules {guarantee} of the rows that they answer.\n"
                f"They answer {self.coverage:.1%} of {self.n_rows:,} calibration rows, "
                f"and agree on {self.observed_fidelity:.1%} of those."
            )
        if self.n_more_rows is None:
            advice = "More rows are unlikely to help: ask for a lower fidelity, or allow more rules."
        else:
            advice = f"About {self.n_more_rows:,} more calibration rows should do."
        return (
            f"Nothing is certified: {self.n_rows:,} calibration rows do not show with {confidence} that any rules "
            f"{guarantee}.\nSo every row is deferred. {advice}"
        )

    def _format_local_guarantee(self, within: str) -> str:
        assert self.local is not None
        rows = "generated rows" if self.local.confirmed_on == "generated" else "rows"
        fidelity = _format_exact_percent(self.fidelity)
        confidence = _format_exact_percent(self.confidence)
        guarantee = f"the model gives this answer{within} on at least {fidelity} of the {rows} covered"
        if self.confirmed:
            return f"Confirmed with {confidence} confidence: {guarantee}."
        return f"Not confirmed: it is not shown with {confidence} confidence that {guarantee}."

    def _repr_html_(self) -> str:
        """Return the guarantee, and the table of candidates if any were tested."""
        return format_html(str(self), self.to_frame() if self.candidates else None)

    def plot(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037  (`inspect.signature` evaluates these)
        """Plot each candidate's coverage against its calibration fidelity, and mark the selected one.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Axes
        """
        from psyke_ext.plotting.theories import plot_certificate  # deferred, since it needs matplotlib

        return plot_certificate(self, ax)


def compute_fingerprint(rules: Sequence[Rule], response: Response | None) -> str:
    """Return a digest of `response`, and of each rule's output and conditions, whose order is ignored."""
    parts: list[Any] = [asdict(response)] if response else []
    for rule in rules:
        conditions = sorted(json.dumps(condition.to_dict()) for condition in rule.conditions)
        parts.append([conditions, rule.output.tag, rule.output.canonical.to_dict()])
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _format_exact_percent(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"
