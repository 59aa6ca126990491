"""The report's charts, as the numbers and text that charts.html renders.

They are HTML and not images, so that the browser wraps long names and finds a font for every script.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from psyke_ext.evaluation.audits import Audit
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.report.prediction_maps import PredictionMaps, build_prediction_maps
from psyke_ext.report.rule_cards import describe_reference
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.scenarios import is_scenario

_MAX_BARS = 20


class RuleBar(NamedTuple):
    """The rows of one rule. `agreement` is the fraction of them that it predicts correctly, or NaN."""

    number: int
    n_rows: int
    agreement: float
    defers: bool

    @property
    def text(self) -> str:
        rows = format_count(self.n_rows, "row")
        if self.defers:
            return f"{rows}, left to the model"
        return rows if math.isnan(self.agreement) else f"{rows}, {self.agreement:.1%} agree"

    @property
    def error_rate(self) -> float:
        return 0 if math.isnan(self.agreement) else 1 - self.agreement


@dataclass
class RuleBarChart:
    """A bar for each of the largest rules. `alt` is the text for screen readers."""

    kind: ClassVar[str] = "bars"
    title: ClassVar[str] = "How much each rule decides"

    caption: str
    alt: str
    bars: list[RuleBar]


def build_charts(disclosure: Disclosure, audit: Audit | None, rows_label: str) -> list[PredictionMaps | RuleBarChart]:
    """Build the charts that are not empty. They show individual rows only with `show_rows`."""
    if audit is None:
        chart = _build_bar_chart(_build_training_bars(disclosure), "the training rows", "the model")
        return [chart] if chart else []
    # A scenario has a single output, so its map would be uniform.
    maps = None if is_scenario(audit.theory) else build_prediction_maps(audit, rows_label, disclosure)
    bars = _build_audit_bars(audit, is_scored=audit.reference is not None)
    suppressed = disclosure.select_suppressed_rules([bar.n_rows for bar in bars])
    bars = [bar for index, bar in enumerate(bars) if index not in suppressed]
    chart = _build_bar_chart(bars, rows_label, describe_reference(audit))
    return [item for item in (maps, chart) if item]


def _build_training_bars(disclosure: Disclosure) -> list[RuleBar]:
    bars = []
    for index, rule in disclosure.rules.items():
        if rule.support is not None:
            has_agreement = disclosure.theory.schema.classes is not None and not rule.output.defers
            agreement = rule.fidelity if has_agreement and rule.fidelity is not None else math.nan
            bars.append(RuleBar(index + 1, rule.support, agreement, rule.output.defers))
    return bars


def _build_audit_bars(audit: Audit, is_scored: bool) -> list[RuleBar]:
    """Build the bars from the audit's rows. Only a classification score is a fraction that a bar can show."""
    bars = []
    for number, (rule, rows) in enumerate(zip(audit.theory.rules, audit.rule_rows, strict=True), start=1):
        has_agreement = is_scored and audit.theory.schema.classes is not None and not rule.output.defers
        agreement = audit.compute_score(rows) if has_agreement else math.nan
        bars.append(RuleBar(number, audit.count_rows(rows), agreement, rule.output.defers))
    return bars


def _build_bar_chart(bars: list[RuleBar], rows_label: str, reference: str) -> RuleBarChart | None:
    """Return None if there is nothing to compare."""
    if len(bars) < 2 or not any(bar.n_rows for bar in bars):
        return None
    largest = sorted(bars, key=lambda bar: -bar.n_rows)[:_MAX_BARS]
    caption = f"From {rows_label}. The longer a bar, the more rows its rule decides."
    alt = f"Rule {largest[0].number} decides the most: {largest[0].text}."
    if any(not math.isnan(bar.agreement) for bar in largest):
        caption += f" The percentage is the rule’s agreement with {reference}; a striped end is where they disagree."
    worst = max(bars, key=lambda bar: bar.n_rows * bar.error_rate)
    if worst.error_rate:
        alt += f" Rule {worst.number} has the most disagreements: {worst.text}."
    if len(largest) < len(bars):
        caption += f" These are the {len(largest)} largest of {len(bars):,} rules."
    return RuleBarChart(caption, alt, sorted(largest))
