"""The result of `Theory.diff`: disagreeing pairs of rules, disjoint regions, and their rendering.

`comparison` finds the pairs. The regions can be very numerous, so they are enumerated on first access.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, override

import numpy as np
import pandas as pd

from psyke_ext.errors import TheoryError
from psyke_ext.reasoning.comparison import OutputComparator, RuleDisagreement, TheoryComparison, describe_response
from psyke_ext.reasoning.input_space import InputSpace, RegionDescription, format_rule_numbers
from psyke_ext.rules.boxes import Box, compute_firing_boxes, normalize_boxes
from psyke_ext.rules.display import TableResult
from psyke_ext.rules.encoding import to_table
from psyke_ext.rules.m_of_n import check_box_count, expand_to_dnf
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, Premise
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.rule import NO_RULE, Rule, find_first_match
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import TableLike
from psyke_ext.validation import Choice, InstanceOf, NumberRange

MAX_REGIONS = 200_000

type _OutputPair = tuple[Output | None, Output | None]

MAX_DISPLAYED_PAIRS = 20  # pairs of rules in the text
_MAX_HTML_PAIRS = 100
_LINE_WIDTH = 100
_ORDINALS = ("first", "second")


@dataclass(frozen=True)
class DiffRegion:
    """A region in which two theories disagree.

    Attributes
    ----------
    conditions : tuple of Interval or OneOf
    before, after : Label, Constant, Linear, Product, Defer or None
        The outputs of the first and the second theory. None stands for no rule.
    rows : int or None
        The number of rows of `X` in the region on which the predictions differ.
    share : float or None
        `rows` as a fraction of all rows of `X`.

    Examples
    --------
    >>> import psyke_ext as px
    >>> def fares(oldest_child):
    ...     rules = [px.Rule([px.Interval("age", high=oldest_child)], px.Constant(6)), px.Rule([], px.Constant(12))]
    ...     return px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
    >>> old, new = fares(17), fares(25)
    >>> (change,) = old.diff(new).regions
    >>> print(*change.conditions, change.before, change.after, sep=" | ")
    17 < age <= 25 | 12 | 6
    """

    conditions: tuple[Condition, ...]
    before: Output | None
    after: Output | None
    rows: int | None = None
    share: float | None = None


def compute_diff_regions(comparison: TheoryComparison) -> tuple[DiffRegion, ...]:
    """Return the regions by descending row count, then by size. Raise TheoryError above MAX_REGIONS."""
    space = comparison.space
    regions = []
    for (before, after), boxes in _compute_overlaps(space, comparison.first.rules, comparison.second.rules).items():
        comparator = OutputComparator(space, before, after, comparison.tolerance)
        for box in normalize_boxes(space.boxes, list(filter(comparator.has_difference_in_box, boxes)), MAX_REGIONS):
            if space.is_possible(box):
                regions.append(DiffRegion(space.boxes.to_conditions(box), before, after))
    if comparison.n_rows is not None:
        regions = _add_row_counts(regions, comparison, comparison.n_rows)
    return tuple(sorted(regions, key=lambda region: (-(region.rows or 0), len(region.conditions))))


def _compute_overlaps(space: InputSpace, first: Sequence[Rule], second: Sequence[Rule]) -> dict[_OutputPair, list[Box]]:
    """Map each pair of unequal outputs to disjoint boxes on which the theories give them."""
    first_outputs = dict(_iter_disjoint_boxes(space, first))
    second_outputs = dict(_iter_disjoint_boxes(space, second))
    overlaps: dict[_OutputPair, list[Box]] = {}
    n_boxes = 0
    for first_box, before in first_outputs.items():
        for second_box in space.boxes.select_intersecting(first_box, second_outputs):
            after = second_outputs[second_box]
            if before != after and space.is_possible(first_box & second_box):
                overlaps.setdefault((before, after), []).append(first_box & second_box)
                n_boxes += 1
        check_box_count(n_boxes, MAX_REGIONS)
    return overlaps


def _iter_disjoint_boxes(space: InputSpace, rules: Sequence[Rule]) -> Iterator[tuple[Box, Output | None]]:
    """Yield a partition of the possible rows into boxes, each with its output."""
    bodies: list[tuple[Condition, ...]] = []
    outputs: list[Output | None] = []
    for rule in rules:
        for body in expand_to_dnf(rule.conditions):
            bodies.append(tuple(map(space.normalize_condition, body)))
            outputs.append(rule.output.canonical)
        check_box_count(len(bodies), MAX_REGIONS)
    bodies.append(())  # covers the rows that no rule matches
    outputs.append(None)
    for output, boxes in zip(outputs, compute_firing_boxes(space.boxes, bodies), strict=True):
        yield from ((box, output) for box in boxes if space.is_possible(box))


def _add_row_counts(regions: list[DiffRegion], comparison: TheoryComparison, n_rows: int) -> list[DiffRegion]:
    """Return `regions` with their counts of differing rows."""
    bodies = [region.conditions for region in regions]
    matched = find_first_match(bodies, comparison.schema, comparison.differing_rows, comparison.n_differing)
    counts = np.bincount(matched[matched != NO_RULE], minlength=len(bodies)).tolist()
    return [replace(region, rows=count, share=count / n_rows) for region, count in zip(regions, counts, strict=True)]


@dataclass(frozen=True, eq=False)
class RulePair:
    """One rule of each theory, such that both fire on some row and their predictions differ.

    Attributes
    ----------
    rules : (int or None, int or None)
        The index of each in its theory's `rules`; None where no rule matches. The text numbers rules from 1.
    before, after : Label, Constant, Linear, Product, Defer or None
        The outputs of the first and the second theory.
    rows : int or None
        The number of rows of `X` on which both fire and the predictions differ.
    share : float or None
        `rows` as a fraction of all rows of `X`.
    conditions : tuple of Interval, OneOf or AtLeast
        The conditions that hold wherever both fire.
    unless : (tuple of int, tuple of int)
        For each theory, the earlier rules that match some of the rows that meet `conditions`. Both fire on the rest.

    Examples
    --------
    >>> import psyke_ext as px
    >>> def fares(oldest_child):
    ...     rules = [px.Rule([px.Interval("age", high=oldest_child)], px.Constant(6)), px.Rule([], px.Constant(12))]
    ...     return px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
    >>> old, new = fares(17), fares(25)
    >>> (pair,) = old.diff(new).pairs
    >>> print(pair.rules, *pair.conditions, pair.before, pair.after, sep=" | ")
    (1, 0) | 17 < age <= 25 | 12 | 6
    """

    rules: tuple[int | None, int | None]
    before: Output | None
    after: Output | None
    rows: int | None
    share: float | None
    _needs_unseen: bool = field(repr=False)
    _comparison: TheoryComparison = field(repr=False)

    @classmethod
    def _from_disagreement(cls, comparison: TheoryComparison, disagreement: RuleDisagreement) -> RulePair:
        rules, before, after, rows, needs_unseen = disagreement
        if comparison.n_rows is None:
            return cls(rules, before, after, None, None, needs_unseen, comparison)
        return cls(rules, before, after, rows, rows / comparison.n_rows, needs_unseen, comparison)

    @property
    def conditions(self) -> tuple[Premise, ...]:
        """The conditions that hold wherever both rules fire."""
        return self._exact_description.premises

    @property
    def unless(self) -> tuple[tuple[int, ...], ...]:
        """For each theory, the earlier rules that match some of the rows that meet `conditions`."""
        return self._exact_description.unless

    @cached_property
    def _exact_description(self) -> RegionDescription:
        return self._comparison.describe_overlap(self.rules, seen_only=False)

    @cached_property
    def _displayed_description(self) -> RegionDescription:
        """A shorter description without unseen categories and missing values, unless a row of `X` has one."""
        if self._needs_unseen:
            return self._exact_description
        return self._comparison.describe_overlap(self.rules, seen_only=True)


@dataclass(frozen=True, eq=False, repr=False)
class Difference(TableResult):
    """The result of `Theory.diff`. It is true if the theories disagree on any possible row.

    Attributes
    ----------
    pairs : tuple of RulePair
        Sorted by descending count of rows of `X`, and then by the rules' training support.
    regions : tuple of DiffRegion
        The same rows as boxes that do not overlap. They are listed on first use, which raises a TheoryError if there
        are too many.
    schema : Schema
        The features of both theories.
    n_rows : int or None
        The number of rows of `X`.
    share : float or None
        The fraction of them on which the theories disagree.
    explained : (str, str)
        What each theory explains, such as "the prediction" or "P(bad) >= 0.15". The text warns if the two differ.

    Examples
    --------
    >>> import psyke_ext as px
    >>> def fares(oldest_child):
    ...     rules = [px.Rule([px.Interval("age", high=oldest_child)], px.Constant(6)), px.Rule([], px.Constant(12))]
    ...     return px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
    >>> old, new = fares(17), fares(25)
    >>> difference = old.diff(new, [[9], [20], [40], [70]])
    >>> bool(difference), difference.share
    (True, 0.25)
    """

    pairs: tuple[RulePair, ...]
    schema: Schema
    n_rows: int | None
    explained: tuple[str, str]
    _comparison: TheoryComparison

    @property
    def share(self) -> float | None:
        """The fraction of the rows of `X` on which the theories disagree."""
        return None if self.n_rows is None else _count_rows(self.pairs) / self.n_rows

    @cached_property
    def regions(self) -> tuple[DiffRegion, ...]:
        """The rows on which the theories disagree, as boxes that do not overlap."""
        try:
            return compute_diff_regions(self._comparison) if self.pairs else ()
        except TheoryError as error:
            raise TheoryError(f"there are too many regions to list; use the pairs of rules instead: {error}") from None

    def __bool__(self) -> bool:
        return bool(self.pairs)

    def to_frame(self, by: Literal["rules", "regions"] | None = None) -> pd.DataFrame:
        """Return the difference as a table.

        Parameters
        ----------
        by : {"rules", "regions"}, optional
            Whether a row is a pair of rules or a region. By default it is a region, unless those are too many to list.

        Returns
        -------
        DataFrame
            Numbered from 1, with the conditions and both outputs as text; and the rows and their share, if rows were
            given. A pair also has the numbers of its rules, from 1, in `first_rule` and `second_rule`.

        Examples
        --------
        >>> import psyke_ext as px
        >>> def fares(oldest_child):
        ...     rules = [px.Rule([px.Interval("age", high=oldest_child)], px.Constant(6)), px.Rule([], px.Constant(12))]
        ...     return px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
        >>> old, new = fares(17), fares(25)
        >>> old.diff(new).to_frame().to_dict("records")
        [{'conditions': '17 < age <= 25', 'before': '12', 'after': '6'}]
        """
        Choice(("rules", "regions"), optional=True).validate("by", by)
        if by == "rules":
            return self._build_pair_frame(self.pairs)
        try:
            return self._build_frame(self.regions, [_format_premises(region.conditions) for region in self.regions])
        except TheoryError:
            if by == "regions":
                raise
            return self._build_pair_frame(self.pairs)

    def _build_pair_frame(self, pairs: Sequence[RulePair]) -> pd.DataFrame:
        descriptions = [
            ", ".join([_format_premises(pair.conditions), *_format_exceptions(pair.unless, in_full=True)])
            for pair in pairs
        ]
        table = self._build_frame(pairs, descriptions)
        for position, ordinal in enumerate(_ORDINALS):
            indices = pd.array([pair.rules[position] for pair in pairs], dtype="Int64")
            table[f"{ordinal}_rule"] = indices + 1
        return table

    def _build_frame(self, changes: Sequence[DiffRegion | RulePair], descriptions: Sequence[str]) -> pd.DataFrame:
        records = [
            (description, _format_output(change.before), _format_output(change.after), change.rows, change.share)
            for change, description in zip(changes, descriptions, strict=True)
        ]
        numbers = pd.RangeIndex(1, len(records) + 1)
        table = pd.DataFrame(records, index=numbers, columns=["conditions", "before", "after", "rows", "share"])
        return table if self.n_rows else table.drop(columns=["rows", "share"])

    def text(self, limit: int = MAX_DISPLAYED_PAIRS) -> str:
        """Return the difference as text, omitting unseen categories and missing values.

        Parameters
        ----------
        limit : int
            The maximum number of pairs of rules to show.

        Returns
        -------
        str

        Examples
        --------
        >>> import psyke_ext as px
        >>> def fares(oldest_child):
        ...     rules = [px.Rule([px.Interval("age", high=oldest_child)], px.Constant(6)), px.Rule([], px.Constant(12))]
        ...     return px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
        >>> old, new = fares(17), fares(25)
        >>> print(old.diff(new).text(limit=0))
        The theories disagree in 1 pair of rules.
        Not shown: 1 pair of rules.
        """
        relevant = [pair for pair in self.pairs if pair.rows or not pair._needs_unseen]
        displayed = relevant[:limit]
        hidden = relevant[limit:]
        lines = [self._format_summary(), *self._format_caveats()]
        if self.schema.classes and len(self.pairs) > 1:
            lines += self._format_class_transitions()
        lines += [self._format_pair(number, pair) for number, pair in enumerate(displayed, 1)]
        if hidden and self.n_rows:
            hidden_rows = format_count(_count_rows(hidden), "row")
            lines.append(f"Not shown: {_format_pair_count(len(hidden))}, with {hidden_rows}.")
        elif hidden:
            advice = " Give rows to see which matter most." if displayed else ""
            lines.append(f"Not shown: {_format_pair_count(len(hidden))}.{advice}")
        is_abridged = any(pair._displayed_description != pair._exact_description for pair in displayed)
        if is_abridged or len(relevant) < len(self.pairs):
            lines.append(_format_unseen_note(len(self.pairs) - len(relevant)))
        return "\n".join(lines)

    def _format_summary(self) -> str:
        if not self.pairs:
            return "The theories agree on every possible row."
        rows = f", with {self.share:.1%} of the {format_count(self.n_rows, 'row')}" if self.n_rows else ""
        return f"The theories disagree in {_format_pair_count(len(self.pairs))}{rows}."

    def _format_caveats(self) -> list[str]:
        first, second = self.explained
        caveats = []
        if first != second:
            caveats.append(f"They explain different things: the first {first}, and the second {second}.")
        if self._comparison.first.defers and self._comparison.second.defers:
            caveats.append("A row that both defer counts as agreement, though their models may differ on it.")
        return caveats

    def _format_class_transitions(self) -> list[str]:
        counts = Counter[str]()
        for pair in self.pairs:
            if pair.rows:
                counts[f"{_format_output(pair.before)} to {_format_output(pair.after)}"] += pair.rows
        most_common = counts.most_common(MAX_DISPLAYED_PAIRS)
        return [f"{change}: {format_count(n_rows, 'row')}" for change, n_rows in most_common]

    def _format_pair(self, number: int, pair: RulePair) -> str:
        first, second = ("no rule" if index is None else format_rule_numbers([index]) for index in pair.rules)
        heading = f"{number}. {first.capitalize()} of the first theory, and {second} of the second:"
        premises, unless = pair._displayed_description
        condition_text = _format_premises(premises)
        if len(condition_text) > _LINE_WIDTH:
            condition_text = _format_premises(premises, separator="\n   and ")
        if premises:
            condition_text = f"if {condition_text}"
        change = f"{self.schema.output_text} {_format_output_change(pair.before, pair.after)}"
        rows = "" if pair.rows is None else f"  [{format_count(pair.rows, 'row')}, {pair.share:.1%}]"
        return "\n   ".join([heading, condition_text, *_format_exceptions(unless), change + rows])

    @override
    def __str__(self) -> str:
        return self.text()

    @override
    def _format_caption(self) -> str:
        return "\n".join([self._format_summary(), *self._format_caveats()])

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        return self._build_pair_frame(self.pairs[:_MAX_HTML_PAIRS])


def _count_rows(pairs: Iterable[RulePair]) -> int:
    return sum(pair.rows or 0 for pair in pairs)


def _format_pair_count(n_pairs: int) -> str:
    return f"{format_count(n_pairs, 'pair')} of rules"


def _format_premises(premises: Sequence[Premise], separator: str = " and ") -> str:
    return separator.join(map(str, premises)) or "everywhere"


def _format_exceptions(unless: Sequence[Sequence[int]], in_full: bool = False) -> list[str]:
    """Return a text such as "unless rule 1 or 3 of the first theory holds" for each theory with exceptions."""
    return [
        f"unless {format_rule_numbers(rules, in_full)} of the {ordinal} theory holds"
        for ordinal, rules in zip(_ORDINALS, unless, strict=True)
        if rules
    ]


def _format_output(output: Output | None) -> str:
    return "no answer" if output is None else str(output)


def _format_output_change(before: Output | None, after: Output | None) -> str:
    """Format both outputs. Two long equations get one line each, without their common terms."""
    single_line = f"goes from {_format_output(before)} to {_format_output(after)}"
    is_same_kind = type(before) is type(after)
    if len(single_line) <= _LINE_WIDTH or before is None or after is None or before.is_fixed or not is_same_kind:
        return single_line
    old, new = before.format_parts(), after.format_parts()
    # The first part stays, so that no equation is left empty or starts with an operator.
    shared = set(old[1:]) & set(new[1:])
    first, second = (" ".join(part for part in parts if part not in shared) for parts in (old, new))
    lines = [f"goes from {first}", f"    to {second}"]
    if shared:
        lines.append(f"    not showing {format_count(len(shared), 'part')} that both equations have")
    return "\n   ".join(lines)


def _format_unseen_note(n_omitted_pairs: int) -> str:
    note = "Categories and gaps that were never seen are left out above"
    if not n_omitted_pairs:
        return f"{note}."
    verb = "is" if n_omitted_pairs == 1 else "are"
    return f"{note}; so {verb} {_format_pair_count(n_omitted_pairs)} with nothing else."


def diff_theories(theory: Theory, other: Theory, X: TableLike | None = None, tolerance: float = 0.0) -> Difference:
    """Implement `Theory.diff`, which documents the parameters."""
    InstanceOf(Theory).validate("other", other)
    NumberRange(0).validate("tolerance", tolerance)
    comparison = TheoryComparison(theory, other, tolerance, None if X is None else to_table(X))
    disagreements = comparison.find_disagreements()
    pairs = tuple(RulePair._from_disagreement(comparison, disagreement) for disagreement in disagreements)
    explained = (describe_response(theory), describe_response(other))
    return Difference(pairs, comparison.schema, comparison.n_rows, explained, comparison)
