"""Comparison of two theories: their merged schema, and the pairs of rules that fire together and disagree."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.reasoning.box_search import SearchRegion
from psyke_ext.reasoning.input_space import (
    FiringRegion,
    InputSpace,
    RegionDescription,
    build_firing_regions,
    describe_intersection,
)
from psyke_ext.reasoning.output_differences import FeatureBlock, OutputDifferenceSearch, UndecidedError
from psyke_ext.rules.boxes import Box
from psyke_ext.rules.encoding import MISSING_CODE, Columns, Table, read_numeric_columns
from psyke_ext.rules.features import Feature
from psyke_ext.rules.one_hot import OneHotDomain, build_enforced_one_hot_domains
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import NO_RULE
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory


def merge_schemas(first: Theory, second: Theory) -> Schema:
    """Return a schema with the features and classes of both theories. Features in no rule are ignored."""
    if (first.schema.classes is None) != (second.schema.classes is None):
        raise TheoryError("cannot compare a theory that predicts classes with one that predicts numbers")
    used = {*first.features, *second.features}
    features = []
    for name in dict.fromkeys((*first.schema.names, *second.schema.names)):
        features.append(_reconcile_feature(name, first, second) if name in used else Feature(name, "text"))
    classes = tuple({**first.schema.class_codes, **second.schema.class_codes})
    response = first.schema.response if describe_response(first) == describe_response(second) else None
    return Schema(tuple(features), first.schema.target, classes or None, response=response)


def describe_response(theory: Theory) -> str:
    """Return a text such as "P(bad) >= 0.15". Theories with equal texts explain the same response."""
    return str(theory.schema.response or Response())


def _reconcile_feature(name: str, first: Theory, second: Theory) -> Feature:
    versions = [theory.schema[name] for theory in (first, second) if name in theory.schema.usable]
    if len(versions) == 1:
        return versions[0]
    first_feature, second_feature = versions
    if first_feature.is_number == second_feature.is_number and first_feature.time_scale == second_feature.time_scale:
        return _merge_features(first_feature, second_feature)
    if name not in second.features:
        return first_feature
    if name not in first.features:
        return second_feature
    if first_feature.kind == second_feature.kind:
        raise TheoryError(
            f"{name!r} is in {first_feature.unit!r} in one theory and in {second_feature.unit!r} in the other; "
            "extract both with the same unit in the schema"
        )
    raise TheoryError(f"{name!r} is {first_feature.kind} in one theory and {second_feature.kind} in the other")


def _merge_features(first: Feature, second: Feature) -> Feature:
    """Return a feature whose domain is the union of both domains."""
    kind = first.kind
    if second.kind != kind:
        kind = "numeric" if first.is_number else "categorical"
    categories = tuple(dict.fromkeys((*first.categories, *second.categories)))
    bounds = [bound for bound in (first.low, first.high, second.low, second.high) if bound is not None]
    low = min(bounds, default=None)
    high = max(bounds, default=None)
    orders = {feature.categories for feature in (first, second) if feature.ordered}
    ordered = len(orders) == 1 and set(*orders) == set(categories)  # one order, which ranks every category
    if ordered:
        categories = orders.pop()
    return Feature(
        first.name, kind, categories, low, high, first.missing or second.missing, unit=first.unit, ordered=ordered
    )


def merge_one_hot_groups(first: Theory, second: Theory, schema: Schema, columns: Columns | None) -> list[OneHotDomain]:
    """Return the one-hot groups of usable features that are consistent with both theories and with `columns`."""
    groups = []
    for group in _iter_compatible_groups(first.schema, second.schema):
        used = group.select_columns(schema.usable)
        features = tuple(schema[name] for name in used.names)
        shared = OneHotDomain(features, used.complete)
        has_binary_kinds = all(feature.kind in ("boolean", "integer") for feature in features)
        is_consistent = bool(features) and has_binary_kinds and not shared.has_missing_values
        if is_consistent and (columns is None or _is_valid_one_hot(shared, columns)):
            groups.append(shared)
    return groups


def _iter_compatible_groups(first: Schema, second: Schema) -> Iterator[OneHotDomain]:
    """Yield the groups that only one schema has, and the common columns of overlapping groups."""
    first_groups = build_enforced_one_hot_domains(first, first.names)
    second_groups = build_enforced_one_hot_domains(second, second.names)
    for group in first_groups:
        overlapping = build_enforced_one_hot_domains(second, group.names)
        if not overlapping:
            yield group
        for other in overlapping:
            common = group.select_columns(other.names)
            yield OneHotDomain(common.features, common.complete and other.select_columns(group.names).complete)
    for group in second_groups:
        if not build_enforced_one_hot_domains(first, group.names):
            yield group


def _is_valid_one_hot(group: OneHotDomain, columns: Columns) -> bool:
    """Return whether every encoded row is a valid assignment. False and True have the codes 0 and 1."""
    values = np.column_stack([columns[name] for name in group.names])  # shape (n_rows, n_columns)
    allowed_sums = [1] if group.complete else [0, 1]
    return bool(np.isin(values, [0, 1]).all() and np.isin(values.sum(axis=1), allowed_sums).all())


type RuleIndices = tuple[int | None, int | None]  # None stands for no rule


class RuleDisagreement(NamedTuple):
    """Two rules, their outputs, and the number of table rows on which they disagree.

    `needs_unseen` is True if one of those rows has a category or missing value that the training data lacks or, if
    there are no such rows, if every disagreement requires such a value.
    """

    rules: RuleIndices
    before: Output | None
    after: Output | None
    row_count: int
    needs_unseen: bool


class OutputComparator:
    """A test of where two unequal outputs differ by more than a tolerance."""

    def __init__(self, space: InputSpace, first: Output | None, second: Output | None, tolerance: float) -> None:
        self.space = space
        self._difference_searches: list[OutputDifferenceSearch] = []
        self._is_different = True  # used when both outputs are constant
        if first is None or second is None or first.defers or second.defers or space.schema.classes is not None:
            return
        self._inputs = sorted({*first.inputs, *second.inputs})
        if self._inputs:
            self._difference_searches = [
                OutputDifferenceSearch(space, first, second, tolerance),
                OutputDifferenceSearch(space, second, first, tolerance),
            ]
            self._relevant_bits = space.get_dependency_bits(self._inputs)
            self._cache: dict[Box, bool] = {}
        else:
            self._is_different = abs(first.value_for({}) - second.value_for({})) > tolerance

    def has_difference_in_box(self, box: Box) -> bool:
        """Return whether the outputs differ somewhere in a possible box."""
        if not self._difference_searches:
            return self._is_different
        key = box & self._relevant_bits
        if key not in self._cache:
            blocks = [FeatureBlock(box, self._inputs)]
            try:
                self._cache[key] = any(search.exceeds_tolerance(blocks) for search in self._difference_searches)
            except UndecidedError:  # the relaxation differs, and a false positive is the safer error
                self._cache[key] = True
        return self._cache[key]

    def has_difference_in_region(self, region: SearchRegion) -> bool:
        """Return whether the outputs differ on some possible row of `region`."""
        if not self._difference_searches:
            return self._is_different and self.space.search.find_box(region) is not None
        boxes = self.space.search.iter_candidate_boxes(region, self._may_differ_in_box, self._relevant_bits)
        return any(map(self.has_difference_in_box, boxes))

    def _may_differ_in_box(self, box: Box) -> bool:
        blocks = [FeatureBlock(box, self._inputs)]
        return any(search.may_exceed_tolerance(blocks) for search in self._difference_searches)


class TheoryComparison:
    """Two theories in one input space, and their predictions on an optional table.

    Attributes
    ----------
    schema : Schema
        The features of both.
    space : InputSpace
        All possible rows.
    n_rows : int or None
        The length of the table.
    differing_rows : Columns
        The `n_differing` rows of the table on which the predictions differ.
    """

    def __init__(self, first: Theory, second: Theory, tolerance: float, table: Table | None) -> None:
        self.first = first
        self.second = second
        self.tolerance = tolerance
        self.schema = merge_schemas(first, second)
        self.n_rows = None if table is None else len(table)
        self.differing_rows: Columns = {}
        self._fired_rules: list[RuleIndices] = []  # on each differing row
        columns = None
        if table is not None:
            columns = read_numeric_columns(self.schema, table, self.schema.usable)
            self._compare_rows(table, columns)
        self.n_differing = len(self._fired_rules)

        premises = [premise for rule in (*first.rules, *second.rules) for premise in rule.conditions]
        groups = merge_one_hot_groups(first, second, self.schema, columns)
        self.space = InputSpace(self.schema, premises, seen_only=False, groups=groups)
        seen_space = InputSpace(self.schema, premises, seen_only=True, groups=groups)
        self._all_regions = [build_firing_regions(self.space, theory.rules) for theory in (first, second)]
        self._seen_regions = [build_firing_regions(seen_space, theory.rules) for theory in (first, second)]

    def _compare_rows(self, table: Table, columns: Columns) -> None:
        first_fired = self.first.apply(table)
        second_fired = self.second.apply(table)
        if self.schema.classes:
            before = _get_class_codes(self.first, first_fired, self.schema)
            after = _get_class_codes(self.second, second_fired, self.schema)
            agrees = before == after
        else:
            before = self.first.predict(table)
            after = self.second.predict(table)
            agrees = np.isclose(before, after, rtol=0, atol=self.tolerance, equal_nan=True)
        # Neither comparison distinguishes a deferred row from one that no rule matches.
        agrees &= _is_deferred(self.first, first_fired) == _is_deferred(self.second, second_fired)
        self.differing_rows = {name: values[~agrees] for name, values in columns.items()}
        self._fired_rules = list(
            zip(_to_rule_indices(first_fired[~agrees]), _to_rule_indices(second_fired[~agrees]), strict=True)
        )

    def _has_unseen(self) -> np.ndarray:
        """Return a mask of the differing rows with a category or missing value that both theories' data lacks."""
        has_unseen = np.zeros(self.n_differing, dtype=bool)
        for name, values in self.differing_rows.items():
            feature = self.schema[name]
            if not feature.missing:
                has_unseen |= np.isnan(values) if feature.is_number else values == MISSING_CODE
            if not feature.is_number:
                has_unseen |= values >= len(feature.categories)
        return has_unseen

    def find_disagreements(self) -> list[RuleDisagreement]:
        """Return all disagreements, sorted by row count, then by `needs_unseen`, then by support."""
        counts = Counter(self._fired_rules)
        with_unseen = {self._fired_rules[row] for row in np.flatnonzero(self._has_unseen())}
        needs_unseen = {rules: rules in with_unseen for rules in counts}  # a differing row is already a witness
        for first, second in self._iter_overlapping_regions():
            rules = (first.rule_index, second.rule_index)
            if rules in counts:
                continue
            if self._has_disagreement(*self._get_firing_regions(rules, seen_only=True)):
                needs_unseen[rules] = False
            elif self._has_disagreement(first, second):
                needs_unseen[rules] = True

        disagreements = []
        for rules, has_unseen in needs_unseen.items():
            first, second = self._get_firing_regions(rules, seen_only=False)
            disagreements.append(RuleDisagreement(rules, first.output, second.output, counts[rules], has_unseen))
        return sorted(disagreements, key=self._compute_sort_key)

    def _iter_overlapping_regions(self) -> Iterator[tuple[FiringRegion, FiringRegion]]:
        """Yield the pairs of regions whose boxes intersect and whose outputs are unequal."""
        first_regions, second_regions = (
            [region for region in regions if region.witness_box is not None] for regions in self._all_regions
        )
        by_box: dict[Box, list[FiringRegion]] = {}
        for second in second_regions:
            by_box.setdefault(second.region.box, []).append(second)
        for first in first_regions:
            for box in self.space.boxes.select_intersecting(first.region.box, by_box):
                yield from ((first, second) for second in by_box[box] if first.output != second.output)

    def _has_disagreement(self, first: FiringRegion, second: FiringRegion) -> bool:
        if first.witness_box is None or second.witness_box is None:
            return False
        comparator = OutputComparator(first.space, first.output, second.output, self.tolerance)
        return comparator.has_difference_in_region(first.region.intersect(second.region))

    def _get_firing_regions(self, rules: RuleIndices, seen_only: bool) -> tuple[FiringRegion, FiringRegion]:
        first_regions, second_regions = self._seen_regions if seen_only else self._all_regions
        first, second = (-1 if index is None else index for index in rules)  # the rows of no rule come last
        return first_regions[first], second_regions[second]

    def _compute_sort_key(self, disagreement: RuleDisagreement) -> tuple[float, ...]:
        first, second = disagreement.rules
        # The smaller support approximately bounds the training rows that both rules cover.
        support = min(_get_support(self.first, first), _get_support(self.second, second))
        positions = (math.inf if index is None else index for index in disagreement.rules)
        return -disagreement.row_count, disagreement.needs_unseen, -support, *positions

    def describe_overlap(self, rules: RuleIndices, seen_only: bool) -> RegionDescription:
        """Describe where both `rules` fire. With `seen_only`, exclude values that the training data lacks."""
        return describe_intersection(*self._get_firing_regions(rules, seen_only))


def _get_class_codes(theory: Theory, fired: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the code in `schema` of each row's predicted class, or -1 where there is none."""
    codes = np.array([schema.class_codes.get(rule.output.plain, -1) for rule in theory.rules])
    return np.where(fired == NO_RULE, -1, codes[fired])


def _is_deferred(theory: Theory, fired: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose fired rule defers."""
    return np.isin(fired, [index for index, rule in enumerate(theory.rules) if rule.output.defers])


def _to_rule_indices(fired: np.ndarray) -> list[int | None]:
    return [None if index == NO_RULE else index for index in fired.tolist()]


def _get_support(theory: Theory, index: int | None) -> int:
    return 0 if index is None else theory.rules[index].support or 0
