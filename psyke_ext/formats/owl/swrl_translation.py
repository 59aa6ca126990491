"""Translate a theory into SWRL implications.

SWRL has no negation, disjunction or rule order, so they are encoded:

- A missing value is asserted as a class, Missing-age.
- A set of categories is an individual that lists them.
- A premise with several disjuncts gets a class, and an implication for each disjunct.
- A row that fails any test of rule i is in the class FailsRule{i}, which each later overlapping rule requires.

So "if age > 25 then 'grant', otherwise 'deny'" becomes:

    Row(?x), age(?x, ?age), greaterThan(?age, 25)      ->  Rule1(?x), Loan_grant(?x)
    Row(?x), age(?x, ?age), lessThanOrEqual(?age, 25)  ->  FailsRule1(?x)
    Missing-age(?x)                                    ->  FailsRule1(?x)
    Row(?x), FailsRule1(?x)                            ->  Rule2(?x), Loan_deny(?x)

The third is written as a subclass axiom, and an implication with no body as facts. That leaves about one SWRL rule for
each rule and one for each threshold or set. A rule that defers concludes the class Ask-the-model.

A sum without lookups is computed in the implication that fires its rule; any other equation has its own implication.
A lookup is a property with an implication for each entry, so the sizes of lookups add and do not multiply:

    Rule1(?x), region(?x, "north")                              ->  region-in-rule-1(?x, 20)
    Rule1(?x), region(?x, ?region), notEqual(?region, "north")  ->  Unlisted-region-in-rule-1(?x)
    Unlisted-region-in-rule-1(?x)                               ->  region-in-rule-1(?x, 0)
    Rule1(?x), Missing-region(?x)                               ->  region-in-rule-1(?x, 5)
    Rule1(?x), region-in-rule-1(?x, ?n), add(?a, 200, ?n)       ->  predicted-premium(?x, ?a)

A power for each factor of a product could overflow. So the firing rule sums their logarithms, as `predict` does, in the
property exponent-of-factors. Three implications, which all rules share, clip that sum and exponentiate it.

SWRL has no minimum or maximum, so a bounded equation stores its result, and up to three implications clip it:

    equation-of-rule-1(?x, ?a), lessThanOrEqual(?a, 0)                      ->  predicted-risk(?x, 0)
    equation-of-rule-1(?x, ?a), greaterThan(?a, 0), lessThanOrEqual(?a, 1)  ->  predicted-risk(?x, ?a)
    equation-of-rule-1(?x, ?a), greaterThan(?a, 1)                          ->  predicted-risk(?x, 1)
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple, override

from pyoxigraph import Literal, NamedNode, Variable

from psyke_ext.formats.owl.names import BooleanAccess, FeatureAccess, OwlNames, TargetProperty, make_property_atom
from psyke_ext.rdf.dates import encode_date, is_date, make_date_literal
from psyke_ext.rdf.swrl import Implication, SwrlAtom, make_builtin_atom, make_class_atom, make_row_property_atom
from psyke_ext.rdf.terms import SWRLB, XSD, make_double
from psyke_ext.rules.boxes import build_box_space, has_overlap
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import get_previous_float
from psyke_ext.rules.equations import MAX_EXPONENT, Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, Premise, PremiseVisitor, select_atomic_conditions
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.terms import Factor, Lookup, Term
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, format_name

RESULT_VARIABLE = Variable("_answer")  # the result of an equation
EXPONENT_VARIABLE = Variable("_exponent")  # the logarithm of a product's numeric factors
POWER_VARIABLE = Variable("_power")  # the product of those factors

type Operand = Variable | Literal

_RULE_BLOCK_SIZE = 10  # rules per PastRule class, which keeps the bodies of a long theory short

type AtomConjunction = list[SwrlAtom]  # one disjunct of a premise


def build_range_atoms(value: Variable, low: float = -math.inf, high: float = math.inf) -> list[SwrlAtom]:
    """Return the atoms for `low < value <= high`."""
    atoms = []
    if math.isfinite(low):
        atoms.append(make_builtin_atom(SWRLB.greaterThan, value, make_double(low)))
    if math.isfinite(high):
        atoms.append(make_builtin_atom(SWRLB.lessThanOrEqual, value, make_double(high)))
    return atoms


def build_interval_atoms(value: Variable, interval: Interval) -> list[SwrlAtom]:
    """Return the atoms for `interval` with its printed endpoints, such as `value >= 18`."""
    lower, upper = interval.endpoints
    atoms = []
    if lower:
        comparison = SWRLB.greaterThanOrEqual if lower.closed else SWRLB.greaterThan
        atoms.append(make_builtin_atom(comparison, value, make_double(lower.number)))
    if upper:
        comparison = SWRLB.lessThanOrEqual if upper.closed else SWRLB.lessThan
        atoms.append(make_builtin_atom(comparison, value, make_double(upper.number)))
    return atoms


def build_date_interval_atoms(value: Variable, interval: Interval, date_type: NamedNode) -> list[SwrlAtom]:
    """Return the atoms that restrict a date to `interval`.

    A theory truncates fractional seconds, so an instant is compared with the next integer second.
    """
    is_instant = date_type in (XSD.dateTime, XSD.dateTimeStamp)
    above, below = (
        (SWRLB.greaterThanOrEqual, SWRLB.lessThan) if is_instant else (SWRLB.greaterThan, SWRLB.lessThanOrEqual)
    )
    shift = 1 if is_instant else 0
    bounds = ((above, interval.low), (below, interval.high))
    return [
        make_builtin_atom(test, value, make_date_literal(bound + shift, date_type))
        for test, bound in bounds
        if math.isfinite(bound)
    ]


def parse_interval_bounds(comparisons: Iterable[SwrlAtom]) -> tuple[float, float]:
    """Return the `low` and `high` for which `comparisons` mean `low < value <= high`."""
    low = -math.inf
    high = math.inf
    for atom in comparisons:
        if atom.predicate in (SWRLB.greaterThan, SWRLB.greaterThanOrEqual):
            low = max(
                low, _parse_threshold(atom.arguments[1], use_predecessor=atom.predicate == SWRLB.greaterThanOrEqual)
            )
        elif atom.predicate in (SWRLB.lessThan, SWRLB.lessThanOrEqual):
            high = min(high, _parse_threshold(atom.arguments[1], use_predecessor=atom.predicate == SWRLB.lessThan))
    return low, high


def _parse_threshold(term: Literal, use_predecessor: bool) -> float:
    if is_date(term):
        return encode_date(term) - 1 if use_predecessor else encode_date(term)
    return get_previous_float(float(term.value)) if use_predecessor else float(term.value)


class SwrlConclusion(NamedTuple):
    """The atoms that an output adds to the implication that fires its rule."""

    computation: list[SwrlAtom]  # appended to the body
    head: list[SwrlAtom]


class SwrlEquationWriter:
    """A writer that adds the implications of equations to a translation. `number` is a rule's number."""

    def __init__(self, translation: SwrlTranslation) -> None:
        self.translation = translation
        self.names = translation.names
        self._imputed_properties: dict[tuple[str, float], NamedNode] = {}

    def translate_linear(self, linear: Linear, number: int) -> SwrlConclusion:
        computation = []
        summands: list[Operand] = []
        for position, term in enumerate(linear.terms, 1):
            value = Variable(f"_input{position}")
            summand = Variable(f"_term{position}")
            computation.append(make_row_property_atom(self._add_imputed_property(term), value))
            computation.append(make_builtin_atom(SWRLB.multiply, summand, make_double(term.coefficient), value))
            summands.append(summand)
        for lookup in self._build_lookup_atoms(linear, number):
            computation.append(lookup)
            summands.append(lookup.arguments[1])
        summands = summands or [make_double(0)]  # swrlb:add needs at least two numbers
        computation.append(make_builtin_atom(SWRLB.add, RESULT_VARIABLE, make_double(linear.intercept), *summands))
        if not linear.lookups:
            return SwrlConclusion(computation, self._build_result_head(linear, number))
        self._add_equation_implication(linear, number, computation)
        return SwrlConclusion([], [])

    def translate_product(self, product: Product, number: int) -> SwrlConclusion:
        multipliers = [make_row_property_atom(self._add_power_property(), POWER_VARIABLE)] if product.factors else []
        multipliers += self._build_lookup_atoms(product, number)
        operands = [atom.arguments[1] for atom in multipliers] or [make_double(1)]
        multiplication = make_builtin_atom(SWRLB.multiply, RESULT_VARIABLE, make_double(product.base), *operands)
        self._add_equation_implication(product, number, [*multipliers, multiplication])
        return self._translate_exponent(product) if product.factors else SwrlConclusion([], [])

    def _add_equation_implication(self, formula: Formula, number: int, computation: list[SwrlAtom]) -> None:
        body = [make_class_atom(self.names.get_rule_class(number)), *computation]
        self.translation.add_implication(format_equation_name(number), body, self._build_result_head(formula, number))

    # Numbers

    def _add_imputed_property(self, term: Term) -> NamedNode:
        """Return a property with the value of the term's feature, or `term.fill` where that is missing."""
        name = term.feature
        if (name, term.fill) in self._imputed_properties:
            return self._imputed_properties[name, term.fill]
        names = self.names
        imputed_property = names.make_term(f"{names.identifiers[name]}-or-{len(self._imputed_properties) + 1}")
        self._imputed_properties[name, term.fill] = imputed_property
        self.translation.helper_labels[imputed_property] = f"{name}, or else {term.fill!r}"
        value = names.variables[name]
        has_value = names.get_numeric_access(name).build_value_atoms(value)
        is_missing = [make_class_atom(names.get_missing_class(name))]
        head = [make_row_property_atom(imputed_property, value)]
        self.translation.add_implication(f"the value of {name}", has_value, head)
        head = [make_row_property_atom(imputed_property, make_double(term.fill))]
        self.translation.add_implication(f"the stand-in for {name}", is_missing, head)
        return imputed_property

    def _translate_exponent(self, product: Product) -> SwrlConclusion:
        computation = []
        summands = []
        for position, (factor, term) in enumerate(zip(product.factors, product.input_terms, strict=True), 1):
            value = Variable(f"_input{position}")
            distance = Variable(f"_distance{position}")
            steps = Variable(f"_steps{position}")
            summand = Variable(f"_term{position}")
            computation += [
                make_row_property_atom(self._add_imputed_property(term), value),
                make_builtin_atom(SWRLB.subtract, distance, value, make_double(factor.origin)),
                make_builtin_atom(SWRLB.divide, steps, distance, make_double(factor.step)),
                make_rate_atom(summand, factor, steps),
            ]
            summands.append(summand)
        computation.append(make_builtin_atom(SWRLB.add, EXPONENT_VARIABLE, make_double(0), *summands))
        return SwrlConclusion(computation, [make_row_property_atom(self.names.exponent_property, EXPONENT_VARIABLE)])

    def _add_power_property(self) -> NamedNode:
        """Return the property for a product's factors. At most one rule fires on a row, so all share it."""
        names = self.names
        helpers = self.translation.helper_labels
        if names.power_property not in helpers:
            helpers[names.exponent_property] = "the logarithm of the numeric factors"
            helpers[names.power_property] = "the numeric factors, multiplied"
            for case, comparisons, exponent in _iter_clipping_cases(EXPONENT_VARIABLE, -MAX_EXPONENT, MAX_EXPONENT):
                exponentiation = make_builtin_atom(SWRLB.pow, POWER_VARIABLE, make_double(math.e), exponent)
                has_exponent = make_row_property_atom(names.exponent_property, EXPONENT_VARIABLE)
                body = [has_exponent, *comparisons, exponentiation]
                self.translation.add_implication(
                    f"the exponent {case}", body, [make_row_property_atom(names.power_property, POWER_VARIABLE)]
                )
        return names.power_property

    # Categories

    def _build_lookup_atoms(self, formula: Formula, number: int) -> list[SwrlAtom]:
        """Return for each lookup the atom that binds its result to a variable."""
        return [
            make_row_property_atom(self._add_lookup_property(lookup, number), Variable(f"_lookup{position}"))
            for position, lookup in enumerate(formula.lookups, 1)
        ]

    def _add_lookup_property(self, lookup: Lookup, number: int) -> NamedNode:
        names = self.names
        translation = self.translation
        name = lookup.feature
        lookup_property = names.get_lookup_property(name, number)
        unlisted = names.get_unlisted_class(name, number)
        label = f"the table of {format_name(name)} in rule {number}"
        translation.helper_labels[lookup_property] = label
        translation.helper_labels[unlisted] = f"not listed in {label}"

        def add_entry(description: str, body: list[SwrlAtom], result: float) -> None:
            head = [make_row_property_atom(lookup_property, make_double(result))]
            translation.add_implication(f"{description} in {label}", body, head)

        has_fired = make_class_atom(names.get_rule_class(number))
        for category, entry in lookup.entries:
            has_category = names.accesses[name].build_value_atoms(names.get_category_terms(name)[category])
            add_entry(repr(category), [has_fired, *has_category], entry)
        for disjunct in translation.build_exclusion_disjuncts(name, [category for category, _ in lookup.entries]):
            translation.add_implication(f"not listed in {label}", [has_fired, *disjunct], [make_class_atom(unlisted)])
        add_entry("any other value", [make_class_atom(unlisted)], lookup.other)
        add_entry("a missing value", [has_fired, make_class_atom(names.get_missing_class(name))], lookup.if_missing)
        return lookup_property

    # Outputs

    def _build_result_head(self, formula: Formula, number: int) -> list[SwrlAtom]:
        """Return the head for an equation's result, and add the implications that clip a bounded one."""
        if not formula.is_bounded:
            return self._build_prediction_atoms(RESULT_VARIABLE)
        equation = self.names.get_equation_property(number)
        self.translation.helper_labels[equation] = f"the equation of rule {number}, without its bounds"
        for case, comparisons, prediction in _iter_clipping_cases(RESULT_VARIABLE, formula.low, formula.high):
            self.translation.add_implication(
                f"rule {number} {case}",
                [make_row_property_atom(equation, RESULT_VARIABLE), *comparisons],
                self._build_prediction_atoms(prediction),
            )
        return [make_row_property_atom(equation, RESULT_VARIABLE)]

    def _build_prediction_atoms(self, prediction: Operand) -> list[SwrlAtom]:
        return [
            make_row_property_atom(self.names.prediction_property, prediction),
            *self.translation.build_target_atoms(prediction),
        ]


def format_equation_name(number: int) -> str:
    """Return the name of the implication that computes a rule's equation after the rule has fired."""
    return f"the equation of rule {number}"


def make_rate_atom(summand: Variable, factor: Factor, steps: Variable) -> SwrlAtom:
    """Return the atom that computes the contribution of `factor` to the exponent."""
    return make_builtin_atom(SWRLB.multiply, summand, make_double(factor.rate), steps)


def _iter_clipping_cases(value: Variable, low: float, high: float) -> Iterator[tuple[str, list[SwrlAtom], Operand]]:
    """Yield the name, the comparisons and the result of each case of clipping `value`."""
    yield "within its bounds", build_range_atoms(value, low, high), value
    if math.isfinite(low):
        yield "at its lower bound", build_range_atoms(value, high=low), make_double(low)
    if math.isfinite(high):
        yield "at its upper bound", build_range_atoms(value, low=high), make_double(high)


class SwrlTranslation:
    """The SWRL form of a theory.

    Attributes
    ----------
    implications : list of Implication
        Several may have one body.
    helper_labels : dict
        A label for each class, property and set that the implications need besides the schema's.
    """

    def __init__(self, theory: Theory, names: OwlNames) -> None:
        self.names = names
        self.target = TargetProperty(theory)
        self.implications: list[Implication] = []
        self.helper_labels: dict[NamedNode, str] = {}
        self.equation_writer = SwrlEquationWriter(self)
        self._category_sets: dict[OneOf, NamedNode] = {}
        self._add_rules(theory)

    def add_implication(self, name: str, body: Sequence[SwrlAtom], head: Sequence[SwrlAtom]) -> None:
        distinct_atoms = tuple(dict.fromkeys(body))
        self.implications.append(Implication(name, distinct_atoms, tuple(head)))

    # Order

    def _add_rules(self, theory: Theory) -> None:
        names = self.names
        space = build_box_space(theory.rules, theory.schema)
        boxes = [space.build_box(select_atomic_conditions(rule.conditions)) for rule in theory.rules]
        failure_numbers: set[int] = set()
        last_block_end = 0
        for number, (rule, box) in enumerate(zip(theory.rules, boxes, strict=True), 1):
            intersecting = set(space.select_intersecting(box, boxes[: number - 1]))
            overlapping = (
                [earlier for earlier in range(1, number) if boxes[earlier - 1] in intersecting] if intersecting else []
            )
            block_end = (
                (number - 1) // _RULE_BLOCK_SIZE * _RULE_BLOCK_SIZE if len(overlapping) > _RULE_BLOCK_SIZE else 0
            )
            overlapping = [earlier for earlier in overlapping if earlier > block_end]
            guard_classes = [names.get_fallthrough_class(block_end), *map(names.get_failure_class, overlapping)]
            self._add_firing_implication(number, rule, list(map(make_class_atom, guard_classes)))
            failure_numbers.update(overlapping)
            last_block_end = max(last_block_end, block_end)

        for number in sorted(failure_numbers.union(range(1, last_block_end + 1))):
            self._add_failure_implications(number, theory.rules[number - 1])
        for last in range(_RULE_BLOCK_SIZE, last_block_end + 1, _RULE_BLOCK_SIZE):
            self.helper_labels[names.get_fallthrough_class(last)] = f"past rule {last}"
            failures = [
                make_class_atom(names.get_failure_class(number))
                for number in range(last - _RULE_BLOCK_SIZE + 1, last + 1)
            ]
            self.add_implication(
                f"past rule {last}",
                [make_class_atom(names.get_fallthrough_class(last - _RULE_BLOCK_SIZE)), *failures],
                [make_class_atom(names.get_fallthrough_class(last))],
            )

    def _add_firing_implication(self, number: int, rule: Rule, guard: list[SwrlAtom]) -> None:
        body = list(guard)
        for position, premise in enumerate(rule.conditions, 1):
            body += self._build_premise_atoms(premise, number, position)
        conclusion = _SwrlConclusionBuilder(self, number)(rule.output)
        has_fired = make_class_atom(self.names.get_rule_class(number))
        self.add_implication(f"rule {number}", [*body, *conclusion.computation], [has_fired, *conclusion.head])

    def _add_failure_implications(self, number: int, rule: Rule) -> None:
        failure_class = self.names.get_failure_class(number)
        self.helper_labels[failure_class] = f"fails rule {number}"
        for position, test in enumerate(rule.tests, 1):
            for disjunct in SwrlDisjunctBuilder(self, number, f"FailsRule{number}-of-{position}")(~test):
                self.add_implication(
                    f"a failure of rule {number}", self._restrict_to_rows(disjunct), [make_class_atom(failure_class)]
                )

    def _restrict_to_rows(self, disjunct: AtomConjunction) -> AtomConjunction:
        """Prepend the row class, since other individuals may have the same properties. A generated class implies it."""
        is_generated_class = (
            len(disjunct) == 1 and disjunct[0].is_class and self.names.is_generated(disjunct[0].predicate)
        )
        return disjunct if is_generated_class else [make_class_atom(self.names.row_class), *disjunct]

    # Premises

    def _build_premise_atoms(self, premise: Premise, number: int, position: int) -> list[SwrlAtom]:
        """Return the atoms of a condition with one disjunct, or else the atom of a new helper class."""
        if not premise.is_atomic:
            return [self.add_helper_class(premise, number, f"Rule{number}-of-{position}")]
        class_name = f"Rule{number}-{self.names.identifiers[premise.features[0]]}"
        disjuncts = SwrlDisjunctBuilder(self, number, class_name)(premise)
        return disjuncts[0] if len(disjuncts) == 1 else [self.add_helper_class(premise, number, class_name)]

    def add_helper_class(self, premise: Premise, number: int, class_name: str) -> SwrlAtom:
        """Add a class for the rows that satisfy a premise of rule `number`, and return its atom."""
        owl_class = self.names.make_term(class_name)
        self.helper_labels[owl_class] = str(premise)
        for disjunct in SwrlDisjunctBuilder(self, number, class_name)(premise):
            self.add_implication(
                f"a test of rule {number}", self._restrict_to_rows(disjunct), [make_class_atom(owl_class)]
            )
        return make_class_atom(owl_class)

    def build_interval_disjuncts(self, interval: Interval) -> list[AtomConjunction]:
        """Return the disjuncts for a non-missing value in `interval`."""
        access = self.names.accesses[interval.feature]
        value = self.names.variables[interval.feature]
        if access.date_type:
            tests = build_date_interval_atoms(value, interval, access.date_type)
        else:
            tests = build_interval_atoms(value, interval)
        return [[*access.build_value_atoms(value), *tests]]

    def build_membership_disjuncts(self, one_of: OneOf) -> list[AtomConjunction]:
        """Return the disjuncts for the schema's categories that satisfy `one_of`."""
        names = self.names
        name = one_of.feature
        access = names.accesses[name]
        terms = names.get_admitted_terms(one_of)
        if len(terms) < 2 or isinstance(access, BooleanAccess):
            return [access.build_value_atoms(term) for term in terms]
        of_individuals = names.has_individuals(name)
        membership_property = names.get_membership_property(of_individuals)
        admitted = OneOf(name, tuple(value for value, term in names.get_category_terms(name).items() if term in terms))
        if admitted not in self._category_sets:
            node = self._category_sets[admitted] = names.make_term(
                f"{names.identifiers[name]}-set-{len(self._category_sets) + 1}"
            )
            self.helper_labels[node] = str(admitted)
            self.helper_labels[membership_property] = "lists"
            self.add_implication(
                f"the set {admitted}", [], [make_property_atom(membership_property, node, term) for term in terms]
            )
        value = names.variables[name]
        is_listed = make_property_atom(membership_property, self._category_sets[admitted], value, of_individuals)
        return [[*access.build_value_atoms(value, of_individuals), is_listed]]

    def build_exclusion_disjuncts(self, name: str, listed: Sequence[Value]) -> list[AtomConjunction]:
        """Return the disjuncts for a non-missing value of feature `name` that is not in `listed`."""
        names = self.names
        access = names.accesses[name]
        terms = names.get_category_terms(name)
        if not (isinstance(access, BooleanAccess) or names.is_enumerated(name)):
            value = names.variables[name]
            inequalities = [make_builtin_atom(SWRLB.notEqual, value, terms[category]) for category in listed]
            return [[*access.build_value_atoms(value), *inequalities]]
        unlisted = tuple(category for category in terms if category not in listed)
        disjuncts = self.build_membership_disjuncts(OneOf(name, unlisted)) if unlisted else []
        if not isinstance(access, BooleanAccess):
            disjuncts.append([make_class_atom(names.get_other_class(name))])
        return disjuncts

    # Outputs

    def build_target_atoms(self, term: Any) -> list[SwrlAtom]:
        """Return the atom that gives the graph's target property the value `term`, if there is such a property."""
        return [make_row_property_atom(self.target.predicate, term)] if self.target.predicate else []


class SwrlDisjunctBuilder(PremiseVisitor[list[AtomConjunction]]):
    """A visitor that builds the disjuncts of a premise. Its members' class names start with `class_prefix`."""

    def __init__(self, translation: SwrlTranslation, number: int, class_prefix: str) -> None:
        self.translation = translation
        self.names = translation.names
        self.rule_number = number
        self.class_prefix = class_prefix

    @override
    def visit_interval(self, interval: Interval) -> list[AtomConjunction]:
        disjuncts = self.translation.build_interval_disjuncts(interval) if interval.admits_values else []
        return disjuncts + self._build_missing_disjuncts(interval)

    @override
    def visit_one_of(self, one_of: OneOf) -> list[AtomConjunction]:
        if one_of.negated:
            disjuncts = self.translation.build_exclusion_disjuncts(one_of.feature, one_of.values)
        else:
            disjuncts = self.translation.build_membership_disjuncts(one_of)
        return disjuncts + self._build_missing_disjuncts(one_of)

    @override
    def visit_at_least(self, at_least: AtLeast) -> list[AtomConjunction]:
        members = [
            self.translation.add_helper_class(member, self.rule_number, f"{self.class_prefix}-{position}")
            for position, member in enumerate(at_least.conditions, 1)
        ]
        return [list(subset) for subset in combinations(members, at_least.count)]

    def _build_missing_disjuncts(self, condition: Condition) -> list[AtomConjunction]:
        return [[make_class_atom(self.names.get_missing_class(condition.feature))]] if condition.missing else []


class _SwrlConclusionBuilder(OutputVisitor[SwrlConclusion]):
    """A visitor that builds the atoms for the output of rule `number`."""

    def __init__(self, translation: SwrlTranslation, number: int) -> None:
        self.translation = translation
        self.names = translation.names
        self.rule_number = number

    @override
    def visit_label(self, label: Label) -> SwrlConclusion:
        return self._build_fixed_conclusion(make_class_atom(self.names.outcome_classes[label.value]), label.value)

    @override
    def visit_constant(self, constant: Constant) -> SwrlConclusion:
        return self._build_fixed_conclusion(
            make_row_property_atom(self.names.prediction_property, make_double(constant.value)), constant.value
        )

    def _build_fixed_conclusion(self, outcome: SwrlAtom, prediction: Any) -> SwrlConclusion:
        return SwrlConclusion(
            [], [outcome, *self.translation.build_target_atoms(self.translation.target.encode_output(prediction))]
        )

    @override
    def visit_defer(self, defer: Defer) -> SwrlConclusion:
        return SwrlConclusion([], [make_class_atom(self.names.deferred_class)])

    @override
    def visit_linear(self, linear: Linear) -> SwrlConclusion:
        return self.translation.equation_writer.translate_linear(linear, self.rule_number)

    @override
    def visit_product(self, product: Product) -> SwrlConclusion:
        return self.translation.equation_writer.translate_product(product, self.rule_number)


class LegacyOwlNames(OwlNames):
    """The names of format versions 1 to 3, in which every feature was a property and every time a number."""

    @override
    def _build_access(self, feature: Feature) -> FeatureAccess:
        return FeatureAccess(self.properties[feature.name])

    @override
    def _format_labels(self) -> list[str]:
        return [str(label) for label in self.schema.classes or ()]


class LegacySwrlTranslation(SwrlTranslation):
    """The SWRL of format versions 1 to 3. It is never saved: the reader compares old files with it.

    Each category of a set had its own implication. If any two rules overlapped, a row that failed a test of rule i was
    in the class PastRule{i}, which rule i + 1 required.
    """

    @override
    def _add_rules(self, theory: Theory) -> None:
        names = self.names
        order_matters = has_overlap(theory.rules, theory.schema)
        for number, rule in enumerate(theory.rules, 1):
            guard = make_class_atom(names.get_fallthrough_class(number - 1) if order_matters else names.row_class)
            self._add_firing_implication(number, rule, [guard])
            if not order_matters or number == len(theory.rules):
                continue
            head = [make_class_atom(names.get_fallthrough_class(number))]
            for position, test in enumerate(rule.tests, 1):
                for disjunct in SwrlDisjunctBuilder(self, number, f"PastRule{number}-of-{position}")(~test):
                    self.add_implication(f"past rule {number}", [guard, *disjunct], head)

    @override
    def _restrict_to_rows(self, disjunct: AtomConjunction) -> AtomConjunction:
        return disjunct

    @override
    def build_interval_disjuncts(self, interval: Interval) -> list[AtomConjunction]:
        value = self.names.variables[interval.feature]
        value_atoms = self.names.accesses[interval.feature].build_value_atoms(value)
        return [[*value_atoms, *build_range_atoms(value, interval.low, interval.high)]]

    @override
    def build_membership_disjuncts(self, one_of: OneOf) -> list[AtomConjunction]:
        access = self.names.accesses[one_of.feature]
        return [access.build_value_atoms(term) for term in self.names.get_admitted_terms(one_of)]
