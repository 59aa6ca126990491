"""The report's card for each rule: its statistics, and whether it is weak or untested."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psyke_ext.evaluation.audits import Audit, ScoreEstimate
from psyke_ext.report.assessment import (
    MIN_SUBSET_ROWS,
    R2,
    WEAK_AGREEMENT,
    EvaluationSplit,
    Grade,
    compute_mean_error,
    is_clustering,
    is_weak,
)
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.rules.common_values import MIN_ROW_COUNT
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.rendering import drop_unreachable_bounds, format_count
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.scenarios import is_scenario
from psyke_ext.rules.theory import Theory


class RuleBadge(NamedTuple):
    """A badge, and the sentence that explains it. `score` orders weak rules, the lowest first."""

    grade: Grade
    title: str
    reason: str
    score: float = 0

    @property
    def sentence(self) -> str:
        return self.reason[0].upper() + self.reason[1:]


class RuleTestStatistics(NamedTuple):
    """The statistics of a rule on the audit's rows. One that is unknown or does not apply is NaN."""

    n_rows: int
    fraction: float
    estimate: ScoreEstimate
    mean_error: float


@dataclass(frozen=True)
class RuleCard:
    """A rule as shown, numbered from 1 as in the complete theory.

    Attributes
    ----------
    rule : Rule or None
        None if it is withheld. The range in its `figures` discloses two rows, to be shown only with `show_rows`.
    risk : Risk or None
        From the audit's rows if there are any, and else from training.
    is_suppressed : bool
        Whether its statistics on the audit's rows are withheld.
    is_redacted : bool
        Whether rare values were removed from it.
    """

    number: int
    rule: Rule | None
    badges: list[RuleBadge]
    statistics: RuleTestStatistics | None = None
    risk: Risk | None = None
    is_suppressed: bool = False
    is_redacted: bool = False

    @property
    def weakness_rank(self) -> tuple[bool, bool, float]:
        """The sort key: weak rules from the largest error down, then the others from the fewest test rows up."""
        if self.grade != "poor":
            return True, self.rule is None, self.statistics.n_rows if self.statistics else 1
        return False, False, self.badges[0].score

    @property
    def warning_text(self) -> str:
        """The titles and reasons of all its badges."""
        return " ".join(f"{badge.title}: {badge.reason}" for badge in self.badges)

    @property
    def grade(self) -> str:
        return self.badges[0].grade if self.badges else ""


def build_rule_cards(disclosure: Disclosure, audit: Audit | None, split: EvaluationSplit) -> list[RuleCard]:
    """Return a card for each rule of the complete theory, without the bounds that no training row can reach."""
    theory = disclosure.theory
    imitates_model = not is_scenario(theory) and not is_clustering(theory)  # other rules have nothing to agree with
    simplified = drop_unreachable_bounds(list(disclosure.rules.values()), theory.schema)
    published = dict(zip(disclosure.rules, simplified, strict=True))
    row_counts = [audit.count_rows(rows) for rows in audit.rule_rows] if audit else []
    suppressed = disclosure.select_suppressed_rules(row_counts) if audit else set()
    cards = []
    for index, original in enumerate(theory.rules):
        rule = published.get(index)
        if rule is None:
            cards.append(RuleCard(index + 1, None, badges=[_build_withheld_badge(original)]))
            continue
        statistics = None if audit is None else _compute_test_statistics(audit, audit.rule_rows[index], rule)
        is_suppressed = index in suppressed
        if rule.support is not None:
            rule = replace(rule, figures=original.figures)
        badges = _build_badges(theory, rule, audit, statistics, split, disclosure, is_suppressed)
        risk = rule.risk if audit is None else audit.risks[index]
        if risk and theory.schema.classes and not disclosure.is_public_output(risk.label):
            risk = None
        card = RuleCard(
            index + 1,
            rule,
            badges=badges if imitates_model and not rule.output.defers else [],
            statistics=None if is_suppressed else statistics,
            risk=None if is_suppressed else risk,
            is_suppressed=is_suppressed,
            is_redacted=disclosure.is_redacted(index),
        )
        cards.append(card)
    return cards


def _build_withheld_badge(rule: Rule) -> RuleBadge:
    if rule.support is not None and rule.support < MIN_ROW_COUNT:
        return RuleBadge("unknown", "Withheld", f"it decides fewer than {MIN_ROW_COUNT} training rows.")
    reason = f"it depends on values that are not known to occur in {MIN_ROW_COUNT} rows."
    return RuleBadge("unknown", "Withheld", reason)


def _compute_test_statistics(audit: Audit, rows: np.ndarray, rule: Rule) -> RuleTestStatistics:
    mean_error = math.nan
    if rule.output.defers:
        estimate = ScoreEstimate(math.nan, math.nan, math.nan)
    elif audit.theory.schema.classes is not None:
        estimate = audit.estimate_score(rows)
    else:
        estimate = ScoreEstimate(audit.compute_score(rows), math.nan, math.nan)
        mean_error = compute_mean_error(audit, rows)
    return RuleTestStatistics(audit.count_rows(rows), audit.compute_weight_fraction(rows), estimate, mean_error)


def _build_badges(
    theory: Theory,
    rule: Rule,
    audit: Audit | None,
    statistics: RuleTestStatistics | None,
    split: EvaluationSplit,
    disclosure: Disclosure,
    is_suppressed: bool,
) -> list[RuleBadge]:
    if audit is None or statistics is None or audit.reference is None:
        badges = [
            _build_training_weakness_badge(theory, rule),
            RuleBadge("unknown", "Untested", "this report has no rows that test it."),
        ]
    else:
        weakness = None if disclosure.is_small(statistics.n_rows) else _build_weakness_badge(audit, statistics, split)
        if weakness and is_suppressed:
            weakness = weakness._replace(
                reason=f"its errors on the {split.rows_label} exceed the limit for a weak rule."
            )
        # A few test rows cannot outweigh a low training fidelity.
        if weakness is None and statistics.n_rows < MIN_SUBSET_ROWS:
            weakness = _build_training_weakness_badge(theory, rule)
        badges = [weakness, _build_untested_badge(statistics, split, is_suppressed)]
    return [badge for badge in badges if badge]


def _build_training_weakness_badge(theory: Theory, rule: Rule) -> RuleBadge | None:
    if rule.fidelity is None:
        return None
    if theory.schema.classes is None:
        is_weak = rule.fidelity < R2.poor
        score = -rule.figures.mean_error if rule.figures else rule.fidelity
        return RuleBadge("poor", "Weak", "its errors are large even on its training rows.", score) if is_weak else None
    reason = f"it agrees with the model on only {rule.fidelity:.1%} of its training rows."
    return RuleBadge("poor", "Weak", reason, rule.fidelity) if rule.fidelity < WEAK_AGREEMENT else None


def _build_weakness_badge(audit: Audit, statistics: RuleTestStatistics, split: EvaluationSplit) -> RuleBadge | None:
    if not is_weak(audit, statistics.estimate.value, statistics.mean_error):
        return None
    rows = f"its {format_count(statistics.n_rows, f'{split.adjective} row')}"
    if audit.theory.schema.classes is not None:
        agreement = statistics.estimate.value
        reason = f"it agrees with {describe_reference(audit)} on {agreement:.1%} of {rows}."
        return RuleBadge("poor", "Weak", reason, agreement)
    error = format_approximate(statistics.mean_error)
    overall_error = format_approximate(compute_mean_error(audit, audit.covered_rows))
    reason = f"on {rows} it is off by {error} on average, and the rules as a whole by {overall_error}."
    return RuleBadge("poor", "Weak", reason, -statistics.mean_error)


def _build_untested_badge(
    statistics: RuleTestStatistics, split: EvaluationSplit, is_suppressed: bool
) -> RuleBadge | None:
    if not split.is_test:
        return RuleBadge("unknown", "Untested", "its figures come from training rows alone.")
    if not statistics.n_rows:
        return RuleBadge("unknown", "Untested", f"it decides none of the {split.rows_label}.")
    if statistics.n_rows < MIN_SUBSET_ROWS:
        rows = "only " + format_count(statistics.n_rows, f"{split.adjective} row")
        if is_suppressed:
            rows = f"fewer than {MIN_SUBSET_ROWS} {split.rows_label}"
        return RuleBadge("unknown", "Barely tested", f"it decides {rows}, too few to be sure of it.")
    return None


def describe_reference(audit: Audit | None) -> str:
    """Return the name of what the page compares the rules with."""
    has_only_truth = audit is not None and audit.scored_rows.model_predictions is None and audit.reference is not None
    return "the true values" if has_only_truth else "the model"
