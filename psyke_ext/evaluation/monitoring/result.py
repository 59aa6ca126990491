"""The result of `Theory.monitor`, and the multiple-testing correction of its findings."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum
from typing import Literal, override

import pandas as pd

from psyke_ext.rules.display import TableResult
from psyke_ext.rules.rendering import format_count

type CertificateStatus = Literal["stands", "broken", "unknown"]

_MAX_DISPLAYED_INSIGNIFICANT_VALUES = 5
_MAX_DISPLAYED_CHANGES = 4
_STATUS_MESSAGES = {
    "stands": "The certificate stands: these rows do not contradict it.",
    "broken": "The certificate is broken: the rules agree with the model less often than it guarantees.",
    "unknown": "Whether the certificate stands is unknown: that takes the model, and answered rows that are like the "
    "calibration rows or that show its bound anew.",
}


class DriftTestFamily(Enum):
    """A group of tests that share a part of the significance level."""

    FIDELITY = "fidelity"
    CERTIFICATE = "certificate"
    RULE_FIDELITY = "rule fidelity"
    COVERAGE = "share"
    VALUES = "values"


# Each family's part of the significance level is divided among its tests, so many columns cost other families no power.
_FAMILY_WEIGHTS = {
    DriftTestFamily.FIDELITY: 3,
    DriftTestFamily.CERTIFICATE: 1,
    DriftTestFamily.RULE_FIDELITY: 1,
    DriftTestFamily.COVERAGE: 3,
    DriftTestFamily.VALUES: 2,
}


@dataclass(frozen=True)
class DriftFinding:
    """One statistic of the new rows, with its recorded value. `Monitoring.to_frame` describes the fields."""

    family: DriftTestFamily
    measure: str
    subject: str
    now: float
    low: float
    high: float
    rows: int
    recorded: float = math.nan
    recorded_on: str = ""
    recorded_rows: int | None = None
    p_value: float = math.nan
    changed: bool = False
    detail: str = ""

    @property
    def is_tested(self) -> bool:
        return not math.isnan(self.p_value)


def apply_bonferroni_correction(findings: Sequence[DriftFinding], significance: float) -> list[DriftFinding]:
    """Return the findings with weighted Bonferroni-adjusted p-values, and with `changed` set."""
    n_tests = Counter(finding.family for finding in findings if finding.is_tested)
    total_weight = sum(_FAMILY_WEIGHTS[family] for family in n_tests)

    def adjust_finding(finding: DriftFinding) -> DriftFinding:
        level_fraction = _FAMILY_WEIGHTS[finding.family] / total_weight / n_tests[finding.family]
        p_value = min(finding.p_value / level_fraction, 1.0)
        return replace(finding, p_value=p_value, changed=p_value <= significance)

    return [adjust_finding(finding) if finding.is_tested else finding for finding in findings]


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring(TableResult):
    """The result of `Theory.monitor`.

    Attributes
    ----------
    changed : bool
        Whether any statistic differs significantly from its recorded value.
    certificate : {"stands", "broken", "unknown"} or None
        None if the theory has no certificate for real rows.
    n_rows : int
        The number of new rows. Integer weights count as frequencies.
    significance : float
        The maximum family-wise false alarm rate.
    notes : tuple of str
        What could not be tested, and why.
    """

    _findings: tuple[DriftFinding, ...]
    certificate: CertificateStatus | None
    n_rows: int
    significance: float
    notes: tuple[str, ...]

    @property
    def changed(self) -> bool:
        return any(finding.changed for finding in self._findings)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each statistic.

        Returns
        -------
        DataFrame
            Indexed by `measure` and `subject`, such as ("share", "rule 2"). `now` is the statistic on the new `rows`,
            and `low` to `high` its 95% interval. `recorded` is from `recorded_rows` rows of the kind `recorded_on`:
            "training", "held-out" or "calibration". For new values it is the rate expected by chance. `p_value`
            is adjusted for all tests, and is NaN if there was no test. `changed` is the verdict.
        """
        table = pd.DataFrame([asdict(finding) for finding in self._findings]).drop(columns="family")
        return table.astype({"recorded_rows": "Int64"}).set_index(["measure", "subject"])

    @override
    def __str__(self) -> str:
        fidelities = self._filter_findings(
            DriftTestFamily.FIDELITY, DriftTestFamily.CERTIFICATE, DriftTestFamily.RULE_FIDELITY
        )
        parts = [
            self._format_verdict(),
            _format_finding_table("Fidelity", fidelities, "recorded"),
            _format_finding_table("Share of rows", self._filter_findings(DriftTestFamily.COVERAGE), "recorded"),
            self._format_novel_values(),
            "\n".join(self._list_notes()),
        ]
        return "\n\n".join(part for part in parts if part)

    @override
    def _format_caption(self) -> str:
        return "\n".join([self._format_verdict(), *self._list_notes()])

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        """Return the findings that the text shows, with the changed ones first."""
        novelties, _ = self._select_displayed_novelties()
        findings = [finding for finding in self._findings if finding.family is not DriftTestFamily.VALUES] + novelties
        findings.sort(key=lambda finding: not finding.changed)
        index = pd.MultiIndex.from_tuples([(finding.measure, finding.subject) for finding in findings])
        cells = [_format_finding_cells(finding)[1:] for finding in findings]
        return pd.DataFrame(cells, index, ["now", "95% interval", "recorded", "from", "note"])

    def _list_notes(self) -> list[str]:
        return [_STATUS_MESSAGES[self.certificate], *self.notes] if self.certificate else list(self.notes)

    def _filter_findings(self, *families: DriftTestFamily) -> list[DriftFinding]:
        return [finding for family in families for finding in self._findings if finding.family is family]

    def _format_verdict(self) -> str:
        rows = format_count(self.n_rows, "new row")
        n_tests = sum(finding.is_tested for finding in self._findings)
        if not n_tests:
            return f"Nothing could be tested on {rows}: there is no recorded figure to compare them with."
        basis = f"{rows} ({format_count(n_tests, 'test')}, with a {100 * self.significance:g}% risk of any false alarm)"
        changes = [f"{finding.subject} ({finding.measure})" for finding in self._findings if finding.changed]
        if not changes:
            return f"No change is found in {basis}."
        displayed = ", ".join(changes[:_MAX_DISPLAYED_CHANGES])
        suffix = f" and {len(changes) - _MAX_DISPLAYED_CHANGES} more" if len(changes) > _MAX_DISPLAYED_CHANGES else ""
        return f"A change is found in {basis}:\n{displayed}{suffix}."

    def _select_displayed_novelties(self) -> tuple[list[DriftFinding], int]:
        """Return the novel values to display, and the number omitted. Wide tables have many insignificant ones."""
        observed = [finding for finding in self._filter_findings(DriftTestFamily.VALUES) if finding.now]
        observed.sort(key=lambda finding: -finding.now)
        insignificant = [finding for finding in observed if finding.is_tested and not finding.changed]
        omitted = insignificant[_MAX_DISPLAYED_INSIGNIFICANT_VALUES:]
        return [finding for finding in observed if finding not in omitted], len(omitted)

    def _format_novel_values(self) -> str:
        displayed, n_omitted = self._select_displayed_novelties()
        if not displayed:
            return "No value is outside a known range, of a new category, or newly missing."
        table = _format_finding_table("New values", displayed, "by chance")
        return f"{table}\nAnd {n_omitted} more that chance explains." if n_omitted else table


def _format_finding_table(title: str, findings: Sequence[DriftFinding], recorded_heading: str) -> str:
    if not findings:
        return ""
    lines = [[title, "now", "95% interval", recorded_heading, "from", ""], *map(_format_finding_cells, findings)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def _format_finding_cells(finding: DriftFinding) -> list[str]:
    has_implicit_measure = finding.measure in ("fidelity", "share")
    name = finding.subject if has_implicit_measure else f"{finding.subject}: {finding.measure}"
    digits = 4 if finding.family is DriftTestFamily.VALUES else 3

    def format_value(value: float) -> str:
        return "-" if math.isnan(value) else f"{value:.{digits}f}"

    interval = "-" if math.isnan(finding.low) else f"{format_value(finding.low)} to {format_value(finding.high)}"
    source = format_count(finding.recorded_rows, f"{finding.recorded_on} row") if finding.recorded_rows else "-"
    notes = ["CHANGED" if finding.changed else "", finding.detail]
    if finding.recorded_rows and not finding.is_tested:
        notes.append("not tested")
    note = " ".join(filter(None, notes))
    return [name, format_value(finding.now), interval, format_value(finding.recorded), source, note]
