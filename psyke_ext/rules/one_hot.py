"""One-hot groups: the values that their columns can take together, and their detection in a table.

An *assignment* gives each column of a group a value. `size_m` and `size_l`, with the first category dropped, have three
assignments: both off, only `size_m` on, and only `size_l` on. A row is *feasible* if each of its groups has a valid
assignment.

A proof excludes rows in which two columns of a group are true, so detection needs evidence that is unlikely by chance.
Either adjacent columns have exactly one true value in every row, whatever their names; or columns share a name prefix,
and are never true together although independent columns often would be.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psyke_ext.rules.features import Feature, OneHotGroup
from psyke_ext.rules.m_of_n import expand_to_dnf
from psyke_ext.rules.premises import Condition, RowValues
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema

_MIN_ROW_COUNT = 16  # two independent fair coins are opposite in this many rows once in 65,000 tables
_MIN_EXPECTED_COOCCURRENCES = 4.0  # independent columns then have no co-occurrence in 2% of tables
_SEPARATOR = re.compile(r"[\W_]+")

type OneHotAssignment = RowValues
type IndicatorColumns = Mapping[str, np.ndarray]  # in column order; booleans of shape (n_rows,)


@dataclass(frozen=True)
class OneHotDomain:
    """Some or all of the columns of a one-hot group. If `complete`, one of them is always on."""

    features: tuple[Feature, ...]
    complete: bool

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def has_missing_values(self) -> bool:
        """Whether training had missing values, so that the assignments do not cover all real rows."""
        return any(feature.missing for feature in self.features)

    @cached_property
    def zero_assignment(self) -> OneHotAssignment:
        return {feature.name: _encode_indicator(feature, is_on=False) for feature in self.features}

    @cached_property
    def assignments(self) -> tuple[OneHotAssignment, ...]:
        """All off, if that is possible; then each column on in turn."""
        one_on = [
            {**self.zero_assignment, feature.name: _encode_indicator(feature, is_on=True)} for feature in self.features
        ]
        return tuple(one_on) if self.complete else (self.zero_assignment, *one_on)

    def select_columns(self, names: Collection[str]) -> OneHotDomain:
        """Return the domain of the columns in `names`. It is incomplete if any column is omitted."""
        retained = tuple(feature for feature in self.features if feature.name in names)
        return OneHotDomain(retained, self.complete and len(retained) == len(self.features))

    def find_satisfying_assignments(self, conditions: Iterable[Condition]) -> list[OneHotAssignment]:
        """Return the assignments that satisfy all of the `conditions` on these columns."""
        relevant = [condition for condition in conditions if condition.feature in self.zero_assignment]
        return [
            assignment
            for assignment in self.assignments
            if all(condition.holds_for(assignment) for condition in relevant)
        ]


def _encode_indicator(feature: Feature, is_on: bool) -> bool | float:
    return float(is_on) if feature.is_number else is_on


def build_one_hot_domains(schema: Schema, feature_names: Collection[str]) -> list[OneHotDomain]:
    """Return the schema's one-hot groups that have a column in `feature_names`."""
    groups = [group for group in schema.one_hot_groups if not set(group.features).isdisjoint(feature_names)]
    return [OneHotDomain(tuple(schema[name] for name in group.features), group.complete) for group in groups]


def build_enforced_one_hot_domains(schema: Schema, feature_names: Collection[str]) -> list[OneHotDomain]:
    """Return the `build_one_hot_domains` that have no missing values, and so constrain every row."""
    return [group for group in build_one_hot_domains(schema, feature_names) if not group.has_missing_values]


def is_one_hot_satisfiable(conditions: Sequence[Condition], groups: Iterable[OneHotDomain]) -> bool:
    """Return whether each group has an assignment that satisfies `conditions`."""
    return all(group.find_satisfying_assignments(conditions) for group in groups)


def violates_one_hot_groups(rule: Rule, schema: Schema) -> bool:
    """Return whether no assignment of a one-hot group satisfies `rule`, as when two columns must be on."""
    groups = build_enforced_one_hot_domains(schema, rule.features)
    if not groups:
        return False
    indicator_names = {name for group in groups for name in group.names}
    relevant = [premise for premise in rule.conditions if indicator_names.intersection(premise.features)]
    return not any(is_one_hot_satisfiable(body, groups) for body in expand_to_dnf(relevant))


def find_one_hot_groups(indicators: IndicatorColumns) -> list[OneHotGroup]:
    """Detect the one-hot groups among boolean columns, in column order."""
    groups = list(_find_adjacent_groups(indicators))
    grouped = {name for group in groups for name in group.features}
    others = {name: values for name, values in indicators.items() if name not in grouped}
    groups += _find_prefix_groups(others)
    indices = {name: index for index, name in enumerate(indicators)}
    return sorted(groups, key=lambda group: indices[group.features[0]])


def _find_adjacent_groups(indicators: IndicatorColumns) -> Iterator[OneHotGroup]:
    """Yield runs of adjacent columns with exactly one true value in every row."""
    names = list(indicators)
    n_rows = len(indicators[names[0]]) if names else 0
    if n_rows < _MIN_ROW_COUNT:
        return
    # Such a run has n_rows true values in all, so the cumulative sums show where it would have to end.
    totals = np.cumsum([0, *(np.count_nonzero(indicators[name]) for name in names)])
    start = 0
    while start < len(names):
        end = int(np.searchsorted(totals, totals[start] + n_rows))
        run = names[start:end]
        has_expected_total = end < len(totals) and totals[end] == totals[start] + n_rows
        if has_expected_total and len(run) > 1 and _are_mutually_exclusive(indicators, run):
            yield OneHotGroup(tuple(run))
            start = end
        else:
            start += 1


def _find_prefix_groups(indicators: IndicatorColumns) -> Iterator[OneHotGroup]:
    """Yield groups of columns with a common name prefix. The shortest wins: `size_` before `size_extra_`."""
    by_prefix: dict[str, list[str]] = {}
    for name in indicators:
        for separator in _SEPARATOR.finditer(name):
            by_prefix.setdefault(name[: separator.end()], []).append(name)
    grouped: set[str] = set()
    for prefix in sorted(by_prefix, key=len):
        names = by_prefix[prefix]
        if len(names) < 2 or grouped.intersection(names) or not _are_mutually_exclusive(indicators, names):
            continue
        counts = np.array([np.count_nonzero(indicators[name]) for name in names], dtype=np.float64)
        n_rows = len(indicators[names[0]])
        is_complete = counts.sum() == n_rows
        expected_cooccurrences = (
            (counts.sum() ** 2 - np.sum(counts**2)) / 2 / n_rows
        )  # summed over all pairs of columns
        if is_complete or expected_cooccurrences >= _MIN_EXPECTED_COOCCURRENCES:
            grouped.update(names)
            yield OneHotGroup(tuple(names), is_complete)


def _are_mutually_exclusive(indicators: IndicatorColumns, names: list[str]) -> bool:
    any_true = indicators[names[0]].copy()
    for name in names[1:]:
        if (any_true & indicators[name]).any():
            return False
        any_true |= indicators[name]
    return True
