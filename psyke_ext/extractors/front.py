"""The trade-off between fidelity and size."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, override

import pandas as pd

from psyke_ext.errors import ParameterError
from psyke_ext.rules.display import TextResult
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import NumberRange

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type AxesLike = Axes  # evaluated lazily, so that importing this module does not load matplotlib


@dataclass(frozen=True, eq=False, repr=False)
class Front(TextResult):
    """Theories from the smallest up, with their fidelities on held-out rows.

    Attributes
    ----------
    theories : tuple of Theory
    fidelities : tuple of float
    score_name : str
        The name of that metric. A clustering has no fidelity, and is scored as `tune` says.
    """

    theories: tuple[Theory, ...]
    fidelities: tuple[float, ...]
    score_name: str = "fidelity"

    @classmethod
    def from_candidates(cls, candidates: Iterable[tuple[Theory, float]], score_name: str = "fidelity") -> Front:
        """Select the Pareto front: each theory whose fidelity exceeds that of every smaller one."""
        theories: list[Theory] = []
        fidelities: list[float] = []
        for theory, fidelity in sorted(candidates, key=_get_sort_key):
            if not fidelities or fidelity > fidelities[-1]:
                theories.append(theory)
                fidelities.append(fidelity)
        return cls(tuple(theories), tuple(fidelities), score_name)

    def smallest(self, fidelity: float) -> Theory:
        """Return the theory with the fewest rules that reaches `fidelity`."""
        NumberRange(0, 1).validate("fidelity", fidelity)
        for theory, score in zip(self.theories, self.fidelities, strict=True):
            if score >= fidelity:
                return theory
        best = max(self.fidelities)
        raise ParameterError(
            f"fidelity must be at most {best:.3f}, the best held-out {self.score_name} within max_rules; got {fidelity}"
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each theory, with its rule count, condition count and fidelity."""
        return pd.DataFrame(
            {
                "rules": [len(theory.rules) for theory in self.theories],
                "conditions": [_count_conditions(theory) for theory in self.theories],
                self.score_name: self.fidelities,
            }
        )

    def plot(self, ax: AxesLike | None = None) -> AxesLike:
        """Plot fidelity against size on `ax` or on new matplotlib axes, and return the axes."""
        from psyke_ext.plotting.comparisons import plot_front  # loads matplotlib

        table = self.to_frame().rename(columns={self.score_name: "fidelity"})
        return plot_front(table, ax, f"{self.score_name} on held-out rows")

    @override
    def __str__(self) -> str:
        table = self.to_frame().rename(columns={self.score_name: f"held-out {self.score_name}"})
        return table.to_string(index=False, float_format="{:.3f}".format)


def _get_sort_key(candidate: tuple[Theory, float]) -> tuple[int, float, int]:
    theory, fidelity = candidate
    return len(theory.rules), -fidelity, _count_conditions(theory)


def _count_conditions(theory: Theory) -> int:
    return sum(rule.n_conditions for rule in theory.rules)
