"""What a report may publish: no category, extreme or statistic of fewer than five rows, unless `show_rows` is set.

The report's statistics measure the complete theory. Its rule cards, its form and its downloads are made from the
*published* theory, which lacks the rules of fewer than five rows and every value that is not common.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psyke_ext.evaluation.audits import Audit
from psyke_ext.report.redaction import (
    Redactor,
    collect_common_values,
    find_rare_indicators,
    get_recorded_values,
    is_handwritten,
    is_in_range,
    redact_bounds,
    round_feature_range,
)
from psyke_ext.rules.certificate import Certificate, compute_fingerprint
from psyke_ext.rules.common_values import CommonValues, is_small_count, restrict_feature
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.features import Feature, OneHotGroup
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Premise
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, deduplicate_names

WITHHELD = "(withheld)"


def select_suppressed[Key](row_counts: Mapping[Key, int], withheld: Collection[Key] = ()) -> set[Key]:
    """Return the cells of a table whose statistics must be withheld, given that its totals are published.

    These are the cells of one to four rows and those in `withheld`. If they have fewer than five rows together,
    subtracting the other cells from the totals would recover them, so the smallest other cell is suppressed too.
    """
    suppressed = {key for key, row_count in row_counts.items() if is_small_count(row_count) or key in withheld}
    remaining = [key for key, row_count in row_counts.items() if row_count and key not in suppressed]
    if remaining and is_small_count(sum(row_counts[key] for key in suppressed)):
        suppressed.add(min(remaining, key=row_counts.__getitem__))
    return suppressed


class Disclosure:
    """The publishable form of a theory, and the tests that the report's sections apply to single values.

    Parameters
    ----------
    theory : Theory
    audit : Audit or None
        The report's rows. They show which values are common if the theory does not record that.
    show_rows : bool
        Whether to withhold nothing.

    Attributes
    ----------
    published : Theory
    rules : dict of int to Rule
        The published rules, by their index in `theory`. A withheld rule has no entry.
    withheld_features : set of str
        The one-hot columns of rare categories, whose names are those categories.
    """

    def __init__(self, theory: Theory, audit: Audit | None, show_rows: bool) -> None:
        self.theory = theory
        self.show_rows = show_rows
        self.published = theory
        self.rules = dict(enumerate(theory.rules))
        self.withheld_features: set[str] = set()
        if show_rows:
            return
        self._common_values = collect_common_values(theory, audit)
        self.withheld_features = find_rare_indicators(theory.schema, self._common_values)
        self._redactor = Redactor(theory.schema, self._common_values, self.withheld_features)
        schema = self._build_schema()
        rules = self._remove_small_statistics(self._redact_rules())
        self.published = self._build_theory(list(rules.values()), schema)
        self.rules = dict(zip(rules, self.published.rules, strict=False))

    @property
    def fingerprint(self) -> str:
        """The published rules' fingerprint. The complete theory's could confirm guesses of withheld values."""
        return compute_fingerprint(self.published.rules, self.published.schema.response)

    @property
    def changes_rules(self) -> bool:
        """Whether the published rules can predict differently from the complete theory."""
        return self.fingerprint != compute_fingerprint(self.theory.rules, self.theory.schema.response)

    @property
    def withheld_rule_indices(self) -> list[int]:
        return [index for index in range(len(self.theory.rules)) if index not in self.rules]

    @property
    def withheld_category_count(self) -> int:
        """The number of categories and classes that the published schema lacks."""
        count = _count_categories(self.theory.schema) - _count_categories(self.published.schema)
        return count + len(self.withheld_features)

    @property
    def has_unverified_values(self) -> bool:
        """Whether neither the theory nor any rows tell which values of some feature in the rules are common."""
        recorded = get_recorded_values(self.theory)
        recorded_features = {*recorded.categories, *recorded.ranges}
        return not is_handwritten(self.theory) and not recorded_features.issuperset(self.theory.features)

    def is_redacted(self, index: int) -> bool:
        """Return whether the rule at `index` is published with other conditions or another output."""
        original_fingerprint = compute_fingerprint([self.theory.rules[index]], None)
        return index in self.rules and compute_fingerprint([self.rules[index]], None) != original_fingerprint

    def is_public_value(self, name: str, value: Any) -> bool:
        """Return whether a feature's value, as `reasoning.rows` represents it, may be shown."""
        if self.show_rows or value is None:
            return True
        feature = self.theory.schema[name]
        if name in self.withheld_features or feature.ignored:
            return False
        if not feature.is_number:
            return feature.kind == "boolean" or value in self._common_values.categories[name]
        published = self.published.schema[name]
        if published.low is None or published.high is None:
            return feature.low is None and feature.high is None  # then the value derives from thresholds alone
        return published.low <= value <= published.high

    def is_public_output(self, output: Any) -> bool:
        """Return whether one prediction may be shown: a common class, or a number that is not an extreme."""
        if self.show_rows:
            return True
        if self.theory.schema.classes is None:
            return is_in_range(output, self._common_values.output_range)
        return output in self._common_values.classes

    def format_class(self, label: Any) -> str:
        """Return a class label as text, or a placeholder if it is rare."""
        return str(label) if self.is_public_output(label) else WITHHELD

    def redact_premises(self, premises: Sequence[Premise]) -> tuple[Premise, ...] | None:
        """Return a conjunction without its rare values, or None if it holds only for those."""
        return tuple(premises) if self.show_rows else self._redactor.redact_premises(premises)

    def is_small(self, row_count: float | None) -> bool:
        """Return whether a statistic of `row_count` rows must be withheld."""
        return not self.show_rows and is_small_count(row_count)

    def select_suppressed[Key](self, row_counts: Mapping[Key, int]) -> set[Key]:
        """Return the cells of a table whose statistics must be withheld."""
        return set() if self.show_rows else select_suppressed(row_counts)

    def select_suppressed_rules(self, row_counts: Sequence[int]) -> set[int]:
        """Return the indices of the rules whose statistics must be withheld, given each rule's number of rows."""
        return set() if self.show_rows else _select_suppressed_rules(self.theory, row_counts, self.rules)

    def _redact_rules(self) -> dict[int, Rule]:
        rules = {}
        for index, rule in enumerate(self.theory.rules):
            conditions = self._redactor.redact_premises(rule.conditions)
            output = self._redact_output(rule)
            if conditions is None or output is None:
                continue
            risk = rule.risk if rule.risk and self._is_public_event(rule.risk.label) else None
            rules[index] = replace(rule, conditions=conditions, output=output, risk=risk, figures=None)
            if rule.conditions and not conditions:  # the later rules fire only on rare values
                break
        return rules

    def _is_public_event(self, label: Value) -> bool:
        return self.theory.schema.classes is None or self.is_public_output(label)

    def _redact_output(self, rule: Rule) -> Output | None:
        """Return the output to publish, or None if the rule must be withheld."""
        output = rule.output
        if is_small_count(rule.support):
            return None
        if isinstance(output, Label):
            return self._redact_label(output)
        output_range = self._common_values.output_range
        if isinstance(output, Linear | Product):
            if rule.support == 0:  # fitted to generated rows, which can surround an extreme one
                return None
            if not is_handwritten(self.theory):
                return redact_bounds(self._redactor.redact_formula(output), output_range)
            entries = [(lookup.feature, category) for lookup in output.lookups for category, _ in lookup.entries]
            is_public = all(self.is_public_value(*entry) for entry in entries)
            has_public_inputs = self.withheld_features.isdisjoint(output.inputs)
            return output if is_public and has_public_inputs else self._redactor.redact_formula(output)
        if isinstance(output, Constant) and not rule.support and output_range and not is_handwritten(self.theory):
            return output if is_in_range(output.value, output_range) else None
        return output

    def _redact_label(self, label: Label) -> Label | None:
        if not self.is_public_output(label.value):
            return None
        pairs = zip(self.theory.schema.classes or (), label.shares, strict=False)
        distribution = [fraction for value, fraction in pairs if self.is_public_output(value)]
        if len(distribution) == len(label.shares):
            return label
        total = sum(distribution)
        return label.replace_class_distribution([fraction / total for fraction in distribution] if total else ())

    def _remove_small_statistics(self, rules: dict[int, Rule]) -> dict[int, Rule]:
        supports = [rule.support or 0 for rule in self.theory.rules]
        suppressed = _select_suppressed_rules(self.theory, supports, rules)
        return {
            index: replace(rule.drop_statistics(), output=rule.output.canonical) if index in suppressed else rule
            for index, rule in rules.items()
        }

    def _build_schema(self) -> Schema:
        schema = self.theory.schema
        placeholders = iter(deduplicate_names(["withheld"] * len(self.withheld_features), reserved_names=schema.names))
        features = [
            Feature(next(placeholders), "text")
            if feature.name in self.withheld_features
            else self._redact_feature(feature)
            for feature in schema.features
        ]
        groups = []
        for group in schema.one_hot_groups:
            names = tuple(name for name in group.features if name not in self.withheld_features)
            if len(names) > 1:
                groups.append(OneHotGroup(names, group.complete and names == group.features))
        schema = replace(schema, features=tuple(features), one_hot_groups=tuple(groups))
        if schema.classes is None:
            return schema
        classes = tuple(label for label in schema.classes if self.is_public_output(label))
        if classes == schema.classes:
            return schema
        origin = schema.origin
        if origin:
            origin = replace(origin, terms=tuple(term for term in origin.terms if term[0] in classes))
        # The width of a string type would reveal the length of the longest label.
        label_dtype = "object" if np.dtype(schema.label_dtype).kind == "U" or not classes else schema.label_dtype
        return replace(schema, classes=classes or (WITHHELD,), origin=origin, label_dtype=label_dtype)

    def _redact_feature(self, feature: Feature) -> Feature:
        restricted = restrict_feature(feature, self._common_values.categories.get(feature.name, ()))
        if feature.is_indicator and feature.is_number:
            return replace(restricted, low=0, high=1)
        common_range = self._common_values.ranges.get(feature.name)
        if common_range is None or not np.isfinite(common_range).all():
            return restricted
        return round_feature_range(replace(restricted, low=common_range[0], high=common_range[1]))

    def _build_theory(self, rules: list[Rule], schema: Schema) -> Theory:
        """Build the published theory. A certificate or a held-out fidelity is retained only for unchanged rules."""
        published = Theory(tuple(rules) or (Rule((), Defer()),), schema, self.theory.method)
        certificate = _redact_certificate(self.theory.certificate)
        if certificate and certificate.fingerprint != compute_fingerprint(published.rules, schema.response):
            certificate = None
        return replace(published, certificate=certificate, provenance=self._redact_provenance(schema))

    def _redact_provenance(self, schema: Schema) -> Provenance | None:
        provenance = self.theory.provenance
        if provenance is None:
            return None
        if provenance.held_out and is_small_count(provenance.held_out.n_rows):
            provenance = replace(provenance, held_out=None)
        if provenance.common_values is None:
            return provenance
        features = [schema[name] for name in schema.usable]
        common_values = CommonValues(
            {item.name: self._common_values.categories[item.name] for item in features if not item.is_number},
            {item.name: (item.low, item.high) for item in features if item.low is not None and item.high is not None},
            schema.classes or (),
        )
        return replace(provenance, common_values=common_values)


def _select_suppressed_rules(theory: Theory, row_counts: Sequence[int], published: Mapping[int, Rule]) -> set[int]:
    """Suppress the predicting and the deferring rules as two tables, since the report gives a total for each."""
    withheld = set(range(len(theory.rules))) - published.keys()
    suppressed = set()
    for defers in (False, True):
        cells = {index: row_counts[index] for index, rule in enumerate(theory.rules) if rule.output.defers == defers}
        suppressed |= select_suppressed(cells, withheld)
    return suppressed


def _redact_certificate(certificate: Certificate | None) -> Certificate | None:
    if certificate is None or has_small_counts(certificate):
        return None
    candidates = tuple(item for item in certificate.candidates if not is_small_count(item.n_answered))
    return replace(certificate, candidates=candidates)


def has_small_counts(certificate: Certificate) -> bool:
    """Return whether the certificate states an agreement on one to four real rows."""
    return is_small_count(certificate.local.n_real if certificate.local else certificate.n_answered)


def _count_categories(schema: Schema) -> int:
    categories = [feature.categories for feature in schema.features if feature.kind == "categorical"]
    return sum(map(len, categories)) + len(set(schema.classes or ()) - {WITHHELD})
