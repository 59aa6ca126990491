"""The report's tables of groups, and its publishable regions of high error.

Each table is narrow, so that none loses a column on a phone or on paper.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from psyke_ext.evaluation.audits import Audit, ErrorRegion, ScoreEstimate
from psyke_ext.report.assessment import MIN_SUBSET_ROWS, is_weak
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.rules.common_values import MIN_ROW_COUNT
from psyke_ext.rules.premises import flatten_conditions


class GroupStatistics(NamedTuple):
    """The statistics of the rules in one group. One that is unknown or does not apply is NaN.

    Attributes
    ----------
    name : str
    n_rows : int
    deferred : float
    agreement : ScoreEstimate
        With the model, for classes.
    within_tolerance : float
    accuracy : float
        Against the true classes.
    mean_error, r2 : float
        For numbers, against the audit's reference. The R² uses the group's variance.
    is_weak, is_small : bool
    """

    name: str
    n_rows: int
    deferred: float
    agreement: ScoreEstimate
    within_tolerance: float
    accuracy: float
    mean_error: float
    r2: float
    is_weak: bool
    is_small: bool


class GroupOutputTable(NamedTuple):
    """A class's fraction, or the mean if `label` is None: for each group, by the model and by the rules."""

    label: Any
    rows: list[tuple[str, float, float]]


class GroupsSection(NamedTuple):
    name: str
    rows: list[GroupStatistics]
    output_tables: list[GroupOutputTable]


def build_groups_section(audit: Audit, group: Any, disclosure: Disclosure) -> GroupsSection:
    """Build the section from the statistics of `Theory.by_group`."""
    anonymous = not disclosure.show_rows
    table = audit.build_group_table(group, anonymous)
    covered_counts = {
        name: audit.count_rows(rows[audit.scored_rows.is_covered[rows]])
        for name, rows in audit.split_by_group(group, anonymous).items()
    }
    # The rules' statistics in a group use only the rows that they cover, which can be few in a large group.
    columns = [name for name in table if name not in ("rows", "deferred") and not name.startswith("predictor: ")]
    table.loc[list(disclosure.select_suppressed(covered_counts)), columns] = math.nan
    classes = audit.theory.schema.classes
    statistics = [_compute_group_statistics(audit, str(name), record) for name, record in table.iterrows()]
    if classes is None:
        output_tables = [GroupOutputTable(None, _list_group_outputs(table, "mean"))]
    else:
        labels = filter(disclosure.is_public_output, classes)
        output_tables = [GroupOutputTable(label, _list_group_outputs(table, label)) for label in labels]
    return GroupsSection(str(table.index.name), statistics, output_tables)


def _compute_group_statistics(audit: Audit, name: str, record: pd.Series) -> GroupStatistics:
    def get_statistic(column: str) -> float:
        return record.get(column, record.get(f"answered_{column}", math.nan))

    reference = "truth" if audit.scored_rows.model_predictions is None else "model"
    pooled_score = get_statistic("performance" if reference == "truth" else "fidelity")
    mean_error = get_statistic(f"mae_to_{reference}")
    has_classes = audit.theory.schema.classes is not None
    unknown = ScoreEstimate(math.nan, math.nan, math.nan)
    return GroupStatistics(
        name=name,
        n_rows=int(record["rows"]),
        deferred=get_statistic("deferred"),
        agreement=ScoreEstimate(get_statistic("fidelity"), get_statistic("low"), get_statistic("high"))
        if has_classes
        else unknown,
        within_tolerance=get_statistic("within_tolerance"),
        accuracy=get_statistic("performance") if has_classes else math.nan,
        mean_error=mean_error,
        r2=get_statistic(f"r2_to_{reference}"),
        is_weak=is_weak(audit, pooled_score, mean_error),
        is_small=record["rows"] < MIN_SUBSET_ROWS,
    )


def _list_group_outputs(table: pd.DataFrame, label: Any) -> list[tuple[str, float, float]]:
    outputs = table.reindex(columns=[f"predictor: {label}", f"theory: {label}"])
    return [(str(name), by_model, by_rules) for name, by_model, by_rules in outputs.itertuples()]


class PublishedErrorRegion(NamedTuple):
    """A region of high error, and whether rare values were removed from its conditions."""

    region: ErrorRegion
    is_redacted: bool


def list_error_regions(audit: Audit | None, disclosure: Disclosure) -> list[PublishedErrorRegion]:
    """Return the regions of at least five rows whose statistics, subtracted from their rule's, disclose no fewer."""
    if audit is None:
        return []
    row_counts = [audit.count_rows(rows) for rows in audit.rule_rows]
    suppressed = disclosure.select_suppressed_rules(row_counts)
    published = []
    for region in audit.find_error_regions():
        conditions = disclosure.redact_premises(region.conditions)
        leaves_few_rows = disclosure.is_small(row_counts[region.rule] - region.n_rows)
        if region.n_rows < MIN_ROW_COUNT or region.rule in suppressed or leaves_few_rows or conditions is None:
            continue
        redacted = replace(region, conditions=tuple(flatten_conditions(conditions)))
        published.append(PublishedErrorRegion(redacted, is_redacted=conditions != region.conditions))
    return published
