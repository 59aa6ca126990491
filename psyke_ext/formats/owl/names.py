"""The IRIs of a theory's features, outcomes and helper classes. They are part of the saved format.

A name generated from a feature's has no hyphen, and an outcome's has an underscore, so helper names never collide with
either. A term from a knowledge graph keeps its IRI, and a SWRL rule accesses such a feature of the row ?x as follows:

| Feature             | Atoms                                                  |
| ------------------- | ------------------------------------------------------ |
| age                 | age(?x, ?age)                                          |
| owner.age           | owner(?x, ?owner), age(?owner, ?ownerAge)              |
| is a Student        | Student(?x), or else Not-isAStudent(?x)                |
| hasAtom some Carbon | hasAtom(?x, ?hasAtom), Carbon(?hasAtom), or else Not-… |
| count of hasAtom    | countOfHasAtom(?x, ?countOfHasAtom)                    |

Under the open-world assumption, a reasoner infers neither negations nor counts. So the Not- classes, counts and
extremes are generated terms, which must be asserted for each row.
"""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, override

from pyoxigraph import Literal, NamedNode, Variable

from psyke_ext.errors import ParameterError
from psyke_ext.rdf.dates import get_comparable_date_type, has_non_numeric_literals
from psyke_ext.rdf.swrl import SwrlAtom
from psyke_ext.rdf.terms import (
    INTEGER_DATATYPES,
    ROW_VARIABLE,
    SWRL,
    XSD,
    decode_term,
    get_local_name,
    make_double,
    make_literal,
)
from psyke_ext.rules.conditions import OneOf
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, deduplicate_names, split_ascii_words

TRUE_LITERAL = Literal(True)

_HELPER_CLASS = re.compile(r"FailsRule\d|Rule\d+-")
# The replacements of a label's symbols in its class name. Longer symbols come first.
_COMPARISON_NAMES = {"<=": "at most", ">=": "at least", "≤": "at most", "≥": "at least", "<": "under", ">": "over"}
_SYMBOL_NAMES = {"+": "plus", "-": "minus", "%": "percent", "*": "star", "#": "sharp", "!": "not", ".": "point"}


@dataclass(frozen=True)
class FeatureAccess:
    """The access path of a feature that is the value of a property.

    Attributes
    ----------
    predicate : NamedNode
    via : NamedNode or None
        The property that links the row to the individual which has `predicate`.
    subject : Variable
        The variable for that individual; without `via`, it is the row.
    date_type : NamedNode or None
        Set if the values are dates, and not their numeric encoding.
    is_precomputed : bool
        Whether `predicate` is generated, for a number that is computed from the graph and then asserted.
    """

    predicate: NamedNode
    via: NamedNode | None = None
    subject: Variable = ROW_VARIABLE
    date_type: NamedNode | None = None
    is_precomputed: bool = False

    @property
    def link_atoms(self) -> list[SwrlAtom]:
        """The atom, if any, that links the row to `subject`."""
        return [SwrlAtom(SWRL.IndividualPropertyAtom, self.via, (ROW_VARIABLE, self.subject))] if self.via else []

    def build_value_atoms(self, value: Any, of_individuals: bool = False) -> list[SwrlAtom]:
        """Return the atoms that give the feature `value`: a literal, an individual or a variable."""
        return [*self.link_atoms, make_property_atom(self.predicate, self.subject, value, of_individuals)]


@dataclass(frozen=True, kw_only=True)
class BooleanAccess(FeatureAccess):
    """A feature that is true if `subject` is in the class `predicate` or, with `term`, has that value of it."""

    term: NamedNode | Literal | None
    negated_class: NamedNode  # the class of the rows for which it is false

    @override
    def build_value_atoms(self, value: Any, of_individuals: bool = False) -> list[SwrlAtom]:
        if value != TRUE_LITERAL:
            return [SwrlAtom(SWRL.ClassAtom, self.negated_class, (ROW_VARIABLE,))]
        if self.term is None:
            return [*self.link_atoms, SwrlAtom(SWRL.ClassAtom, self.predicate, (self.subject,))]
        return super().build_value_atoms(self.term)


def make_property_atom(predicate: NamedNode, subject: Any, value: Any, of_individuals: bool = False) -> SwrlAtom:
    """Return `predicate(subject, value)`. With `of_individuals`, a variable ranges over individuals."""
    is_individual = of_individuals or isinstance(value, NamedNode)
    return SwrlAtom(
        SWRL.IndividualPropertyAtom if is_individual else SWRL.DatavaluedPropertyAtom, predicate, (subject, value)
    )


class OwlNames:
    """The RDF terms for a schema.

    Attributes
    ----------
    base : str
        The namespace of the generated IRIs.
    identifiers, variables, properties : dict
        For each feature's name: its ASCII identifier, its variable in rules and queries, and its property.
        A derived feature has a generated property.
    accesses : dict
        For each feature's name, its `FeatureAccess`.
    row_class : NamedNode
        The class of the individuals to which the rules apply.
    outcome_classes : dict
        The OWL class for each label. It is empty for regression.
    prediction_property : NamedNode
        The property that holds the prediction in regression.
    exponent_property, power_property : NamedNode
        The properties that hold the logarithm of a product's numeric factors, and their product.
    deferred_class : NamedNode
        The class of the rows that a rule defers to the model, in both classification and regression.
    """

    def __init__(self, schema: Schema, base: str | None = None) -> None:
        target = _make_identifier(schema.target)
        self.schema = schema
        self.base = normalize_namespace(f"urn:psyke-ext:{target}#" if base is None else base)

        identifiers = deduplicate_names(map(_make_identifier, schema.names))
        variable_names = deduplicate_names(identifiers, reserved_names=[ROW_VARIABLE.value])
        self.identifiers = dict(zip(schema.names, identifiers, strict=True))
        self.variables = dict(zip(schema.names, map(Variable, variable_names), strict=True))
        self.properties = {feature.name: self._make_property(feature) for feature in schema.features}
        vias = {
            feature.name: feature.origin.via for feature in schema.features if feature.origin and feature.origin.via
        }
        link_names = (_make_identifier(get_local_name(NamedNode(via))) for via in vias.values())
        self._subject_variables = dict(
            zip(vias, map(Variable, deduplicate_names(link_names, [ROW_VARIABLE.value, *variable_names])), strict=True)
        )
        self.accesses = {feature.name: self._build_access(feature) for feature in schema.features}

        self.row_class = NamedNode(schema.origin.iri) if schema.origin else self.make_term("Row")
        self.outcome_classes = self._build_outcome_classes(target)
        self.prediction_property = self.make_term(f"predicted-{target}")
        self.exponent_property = self.make_term("exponent-of-factors")
        self.power_property = self.make_term("product-of-factors")
        self.deferred_class = self._make_deferred_class()
        self._category_term_cache: dict[str, dict[Value, NamedNode | Literal]] = {}

    def _make_property(self, feature: Feature) -> NamedNode:
        if feature.origin is None or feature.origin.is_derived:
            return self.make_term(self.identifiers[feature.name])
        return NamedNode(feature.origin.iri)

    def _build_access(self, feature: Feature) -> FeatureAccess:
        origin = feature.origin
        if origin is None:
            return FeatureAccess(self.properties[feature.name])
        predicate = NamedNode(origin.iri)
        via = NamedNode(origin.via) if origin.via else None
        subject = self._subject_variables.get(feature.name, ROW_VARIABLE)
        if origin.measure in ("member", "has"):
            term = next(iter(_get_origin_terms(feature).values()), None)
            negated_class = self.make_term(f"Not-{self.identifiers[feature.name]}")
            return BooleanAccess(predicate, via, subject, term=term, negated_class=negated_class)
        date_type = get_comparable_date_type(feature)
        if origin.measure != "value" or (has_non_numeric_literals(feature) and date_type is None):
            return self._build_precomputed_access(feature.name)
        return FeatureAccess(predicate, via, subject, date_type)

    def _build_precomputed_access(self, name: str) -> FeatureAccess:
        suffix = "-number" if has_non_numeric_literals(self.schema[name]) else ""
        return FeatureAccess(self.make_term(self.identifiers[name] + suffix), is_precomputed=True)

    def get_numeric_access(self, name: str) -> FeatureAccess:
        """Return the access to a feature as a number, which equations need for years and facets for all dates."""
        return self._build_precomputed_access(name) if self.accesses[name].date_type else self.accesses[name]

    def _build_outcome_classes(self, target: str) -> dict[Value, NamedNode]:
        labels = self.schema.classes or ()
        origin = self.schema.origin
        graph_terms = origin.terms if origin and not origin.target_property else ()
        terms_by_value = {label: NamedNode(iri) for label, iri, _ in graph_terms}
        class_names = deduplicate_names(_format_outcome_name(target, text) for text in self._format_labels())
        return {
            label: terms_by_value.get(label, self.make_term(name))
            for label, name in zip(labels, class_names, strict=True)
        }

    def _format_labels(self) -> list[str]:
        """Return each label with its comparisons spelled out, and its other symbols too if it is ambiguous."""
        texts = [_replace_symbols(str(label), _COMPARISON_NAMES) for label in self.schema.classes or ()]
        word_counts = Counter(tuple(split_ascii_words(text)) for text in texts)
        return [
            text if word_counts[tuple(split_ascii_words(text))] == 1 else _replace_symbols(text, _SYMBOL_NAMES)
            for text in texts
        ]

    def _make_deferred_class(self) -> NamedNode:
        """Return a class distinct from the graph's terms. Its hyphens distinguish it from other generated names."""
        categories = [term for feature in self.schema.features for term in _get_origin_terms(feature).values()]
        in_use = [self.row_class, *self.outcome_classes.values(), *self.properties.values(), *categories]
        (iri,) = deduplicate_names(
            [self.make_term("Ask-the-model").value], reserved_names=[term.value for term in in_use]
        )
        return NamedNode(iri)

    def make_term(self, name: str) -> NamedNode:
        """Return the term `name` in the namespace `base`."""
        return NamedNode(self.base + name)

    def is_generated(self, node: Any) -> bool:
        """Return whether `node` is in the namespace `base`, and so not the user's."""
        return isinstance(node, NamedNode) and node.value.startswith(self.base)

    def is_helper_class(self, node: Any) -> bool:
        """Return whether `node` is a class that represents a premise or a rule's failure in SWRL."""
        return self.is_generated(node) and _HELPER_CLASS.match(node.value.removeprefix(self.base)) is not None

    def get_rule_class(self, number: int) -> NamedNode:
        """Return the class of the rows on which rule `number` fires. Rules are numbered from 1."""
        return self.make_term(f"Rule{number}")

    def get_failure_class(self, number: int) -> NamedNode:
        """Return the class of the rows that fail some test of rule `number`."""
        return self.make_term(f"FailsRule{number}")

    def get_fallthrough_class(self, number: int) -> NamedNode:
        """Return the class of the rows on which no rule up to `number` fires."""
        return self.make_term(f"PastRule{number}") if number else self.row_class

    def get_equation_property(self, number: int) -> NamedNode:
        """Return the property for the result of a rule's equation before clipping."""
        return self.make_term(f"equation-of-rule-{number}")

    def get_lookup_property(self, name: str, number: int) -> NamedNode:
        """Return the property for the result of a rule's lookup on feature `name`."""
        return self.make_term(f"{self.identifiers[name]}-in-rule-{number}")

    def get_unlisted_class(self, name: str, number: int) -> NamedNode:
        """Return the class of a rule's rows whose value of feature `name` has no entry in its lookup."""
        return self.make_term(f"Unlisted-{self.identifiers[name]}-in-rule-{number}")

    def get_missing_class(self, name: str) -> NamedNode:
        """Return the class of the rows in which feature `name` is missing."""
        return self.make_term(f"Missing-{self.identifiers[name]}")

    def get_other_class(self, name: str) -> NamedNode:
        """Return the class of the rows with an unseen category of feature `name`."""
        return self.make_term(f"Other-{self.identifiers[name]}")

    def get_membership_property(self, of_individuals: bool) -> NamedNode:
        """Return the property that links a set of categories to its members."""
        return self.make_term("lists-individual" if of_individuals else "lists-value")

    @property
    def placeholder_class(self) -> NamedNode:
        """The class of the placeholder individuals that a table's rows link to."""
        return self.make_term("Stand-in")

    def is_enumerated(self, name: str) -> bool:
        """Return whether "any other value" must be enumerated, because SWRL cannot infer that two values differ.

        That holds for individuals, since two IRIs may denote the same one, and for language-tagged strings.
        """
        origin = self.schema[name].origin
        if origin is None or origin.measure != "value":
            return False
        return any(term_type == "iri" or term_type.startswith("@") for _, _, term_type in origin.terms)

    def has_individuals(self, name: str) -> bool:
        """Return whether a feature's categories are individuals, and not literals."""
        return any(isinstance(term, NamedNode) for term in self.get_category_terms(name).values())

    def get_category_terms(self, name: str) -> dict[Value, NamedNode | Literal]:
        """Return the term for each category of feature `name`."""
        if name not in self._category_term_cache:
            self._category_term_cache[name] = _build_category_terms(self.schema[name])
        return self._category_term_cache[name]

    def get_listed_terms(self, one_of: OneOf) -> list[NamedNode | Literal]:
        """Return the terms of the categories that `one_of` lists, whether or not it is negated."""
        terms = self.get_category_terms(one_of.feature)
        return [terms[value] for value in one_of.values]

    def get_admitted_terms(self, one_of: OneOf) -> list[NamedNode | Literal]:
        """Return the terms of the schema's categories that satisfy `one_of`."""
        terms = self.get_category_terms(one_of.feature)
        return [term for value, term in terms.items() if one_of.holds_for({one_of.feature: value})]


def normalize_namespace(base: str) -> str:
    """Return the IRI `base`, with "#" appended unless it ends in "#" or "/"."""
    try:
        return NamedNode(base if base.endswith(("#", "/")) else f"{base}#").value
    except (ValueError, AttributeError) as error:
        raise ParameterError(f"base must be an IRI such as https://example.org/model; got {base!r}") from error


def get_feature_datatype(feature: Feature) -> NamedNode:
    """Return the range of a feature's property. Categories are strings unless all are integers."""
    if feature.is_number:
        return XSD.integer if feature.is_integral else XSD.double
    if feature.kind == "boolean":
        return XSD.boolean
    category_types = {type(value) for value in feature.categories}
    return XSD.integer if category_types == {int} else XSD.string


def describe_time_unit(feature: Feature) -> str | None:
    """Return the unit and epoch of a time feature's numbers, or None for any other feature."""
    return feature.time_scale.meaning if feature.time_scale else None


def _get_origin_terms(feature: Feature) -> dict[Value, NamedNode | Literal]:
    graph_terms = feature.origin.terms if feature.origin else ()
    return {value: decode_term(text, term_type) for value, text, term_type in graph_terms}


def _build_category_terms(feature: Feature) -> dict[Value, NamedNode | Literal]:
    terms_by_value = _get_origin_terms(feature) if feature.origin and feature.origin.measure == "value" else {}
    is_text = get_feature_datatype(feature) == XSD.string
    texts = deduplicate_names(map(str, feature.categories))  # 1 and "1" are two categories
    return {
        value: terms_by_value.get(value, make_literal(text if is_text else value))
        for value, text in zip(feature.categories, texts, strict=True)
    }


def _make_identifier(name: str) -> str:
    """Return an ASCII identifier: `petal length (cm)` becomes petalLengthCm, and `2nd floor` v2ndFloor."""
    first, *others = split_ascii_words(name) or ["value"]
    camel_case = first[0].lower() + first[1:] + "".join(map(_capitalize_word, others))
    return camel_case if camel_case[0].isalpha() else f"v{camel_case}"


def _replace_symbols(text: str, replacements: dict[str, str]) -> str:
    for symbol, word in replacements.items():
        text = text.replace(symbol, f" {word} ")
    return text


def _format_outcome_name(target: str, label: str) -> str:
    """Return a class name such as Species_setosa."""
    label_name = "_".join(split_ascii_words(label)) or "class"
    return f"{_capitalize_word(target)}_{label_name}"


def _capitalize_word(word: str) -> str:
    return word[:1].upper() + word[1:]


class TargetProperty:
    """The source graph's property for the target, which rules conclude in addition to the generated terms.

    Attributes
    ----------
    predicate : NamedNode or None
        None if the graph has no such property, or if it cannot represent every output.
    incompatibility_reason : str
        The explanation in the latter case.
    """

    def __init__(self, theory: Theory) -> None:
        schema = theory.schema
        self.predicate: NamedNode | None = None
        self.incompatibility_reason = ""
        is_score = schema.response is not None and schema.response.is_score  # a probability is not the target
        if schema.origin is None or not schema.origin.target_property or is_score:
            return
        self._is_regression = schema.classes is None
        self._terms = {label: decode_term(text, term_type) for label, text, term_type in schema.origin.terms}
        self._range = NamedNode(schema.origin.datatypes[0]) if schema.origin.datatypes else None

        predicate = NamedNode(schema.origin.target_property)
        for output in (rule.output for rule in theory.rules if not rule.output.defers):
            is_representable = self._make_term(output.plain) if output.is_fixed else self._range in (None, XSD.double)
            if not is_representable:
                description = f"the output {output}" if output.is_fixed else "the doubles that equations give"
                self.incompatibility_reason = f"the property {get_local_name(predicate)} cannot hold {description}"
                return
        self.predicate = predicate

    def encode_output(self, value: Any) -> NamedNode | Literal | None:
        """Return a label or a number as a value of `predicate`, or None without one."""
        return self._make_term(value) if self.predicate else None

    @property
    def has_individuals(self) -> bool:
        return self.predicate is not None and any(isinstance(term, NamedNode) for term in self._terms.values())

    def _make_term(self, value: Any) -> NamedNode | Literal | None:
        if self._is_regression:
            return self._make_number_literal(float(value))
        if value in self._terms:
            return self._terms[value]
        # A graph often states only the positive cases, so a label may not occur in it.
        literal = make_literal(value)
        datatypes = {getattr(term, "datatype", None) for term in self._terms.values()} or {
            self._range or literal.datatype
        }
        return literal if datatypes == {literal.datatype} else None

    def _make_number_literal(self, number: float) -> Literal | None:
        """Return `number` in the declared range, or None: any other value would make the graph inconsistent."""
        if self._range is None or self._range == XSD.double:
            return make_double(number)
        if self._range.value in INTEGER_DATATYPES:
            return Literal(str(int(number)), datatype=self._range) if number.is_integer() else None
        return Literal(f"{Decimal(repr(number)):f}", datatype=self._range)
