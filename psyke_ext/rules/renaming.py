"""Rename the features, categories and classes of rules."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import override

from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import Output, OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Premise, PremiseVisitor
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.values import Value


@dataclass(frozen=True)
class RuleRenamer(PremiseVisitor[Premise], OutputVisitor[Output]):  # type: ignore[misc]
    """A mapping from old names to new ones. A name that is not mapped is unchanged.

    Attributes
    ----------
    features : mapping of str to str
    categories : mapping of str to mapping
        For a feature's old name, the new name of each category.
    labels : mapping
    """

    features: Mapping[str, str]
    categories: Mapping[str, Mapping[Value, Value]]
    labels: Mapping[Value, Value]

    def rename_rule(self, rule: Rule) -> Rule:
        """Return `rule` with the new names, keeping its statistics."""
        conditions = tuple(condition.accept(self) for condition in rule.conditions)
        risk = replace(rule.risk, label=self.rename_label(rule.risk.label)) if rule.risk else None
        return replace(rule, conditions=conditions, output=rule.output.accept(self), risk=risk)

    def rename_feature(self, name: str) -> str:
        return self.features.get(name, name)

    def rename_label(self, label: Value) -> Value:
        return self.labels.get(label, label)

    @override
    def visit_interval(self, interval: Interval) -> Interval:
        return replace(interval, feature=self.rename_feature(interval.feature))

    @override
    def visit_one_of(self, one_of: OneOf) -> OneOf:
        categories = self.categories.get(one_of.feature, {})
        values = tuple(categories.get(value, value) for value in one_of.values)
        order = tuple(categories.get(value, value) for value in one_of.order)
        return replace(one_of, feature=self.rename_feature(one_of.feature), values=values, order=order)

    @override
    def visit_at_least(self, at_least: AtLeast) -> AtLeast:
        members = tuple(member.accept(self) for member in at_least.conditions)
        return AtLeast(at_least.count, members)  # type: ignore[arg-type]

    @override
    def visit_label(self, label: Label) -> Label:
        return replace(label, value=self.rename_label(label.value))

    @override
    def visit_constant(self, constant: Constant) -> Constant:
        return constant

    @override
    def visit_linear(self, linear: Linear) -> Linear:
        terms = tuple(replace(term, feature=self.rename_feature(term.feature)) for term in linear.terms)
        return replace(linear, terms=terms, lookups=tuple(map(self._rename_lookup, linear.lookups)))

    @override
    def visit_product(self, product: Product) -> Product:
        factors = tuple(replace(factor, feature=self.rename_feature(factor.feature)) for factor in product.factors)
        return replace(product, factors=factors, lookups=tuple(map(self._rename_lookup, product.lookups)))

    def _rename_lookup(self, lookup: Lookup) -> Lookup:
        categories = self.categories.get(lookup.feature, {})
        entries = [(categories.get(category, category), number) for category, number in lookup.entries]
        return Lookup(self.rename_feature(lookup.feature), entries, lookup.other, lookup.if_missing)

    @override
    def visit_defer(self, defer: Defer) -> Defer:
        return defer
