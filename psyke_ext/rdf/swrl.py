"""SWRL rules as value objects, and their RDF encoding.

An *implication* is one SWRL rule: if all *atoms* of its body hold, so do those of its head. The term distinguishes it
from a theory's `Rule`, which may need several implications.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyoxigraph import BlankNode, Literal, NamedNode, Variable

from psyke_ext.errors import TheoryError
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.terms import (
    OWL,
    RDF,
    RDFS,
    ROW_VARIABLE,
    SWRL,
    VAR,
    XSD,
    GraphBuilder,
    RdfNamespace,
    get_local_name,
    make_double,
)

SWRLA = RdfNamespace("http://swrl.stanford.edu/ontologies/3.3/swrla.owl#")  # Protégé's annotations of rules

# For each kind of atom, the RDF property that leads to its predicate.
_PREDICATE_PROPERTIES = {
    SWRL.ClassAtom: SWRL.classPredicate,
    SWRL.DatavaluedPropertyAtom: SWRL.propertyPredicate,
    SWRL.IndividualPropertyAtom: SWRL.propertyPredicate,
    SWRL.BuiltinAtom: SWRL.builtin,
    SWRL.DataRangeAtom: SWRL.dataRange,
}
# These kinds of atom name no predicate, so each gets its equivalent property.
_IMPLIED_PREDICATES = {SWRL.SameIndividualAtom: OWL.sameAs, SWRL.DifferentIndividualsAtom: OWL.differentFrom}
_ARGUMENT_PROPERTIES = (SWRL.argument1, SWRL.argument2)


class SwrlAtom(NamedTuple):
    """An atom such as Row(?x), age(?x, ?age) or greaterThan(?age, 25).

    In a third-party rule, the predicate may be the blank node of a class expression, a data range or an inverse.
    """

    kind: NamedNode
    predicate: Any
    arguments: tuple[Any, ...]

    @property
    def is_class(self) -> bool:
        return self.kind == SWRL.ClassAtom

    @property
    def is_data_property(self) -> bool:
        return self.kind == SWRL.DatavaluedPropertyAtom

    @property
    def is_object_property(self) -> bool:
        return self.kind == SWRL.IndividualPropertyAtom

    @property
    def is_builtin(self) -> bool:
        return self.kind == SWRL.BuiltinAtom


class Implication(NamedTuple):
    """One SWRL rule. `name` is a label, and need not be unique."""

    name: str
    body: tuple[SwrlAtom, ...]
    head: tuple[SwrlAtom, ...]


def make_class_atom(owl_class: NamedNode) -> SwrlAtom:
    """Return the atom `owl_class(?x)`."""
    return SwrlAtom(SWRL.ClassAtom, owl_class, (ROW_VARIABLE,))


def make_row_property_atom(predicate: NamedNode, value: Any) -> SwrlAtom:
    """Return the atom `predicate(?x, value)`, for an individual, a literal or a variable."""
    kind = SWRL.IndividualPropertyAtom if isinstance(value, NamedNode) else SWRL.DatavaluedPropertyAtom
    return SwrlAtom(kind, predicate, (ROW_VARIABLE, value))


def make_builtin_atom(predicate: NamedNode, *arguments: Any) -> SwrlAtom:
    """Return a comparison, or an arithmetic atom whose result is the first argument."""
    return SwrlAtom(SWRL.BuiltinAtom, predicate, arguments)


def write_implication(graph: GraphBuilder, node: NamedNode, implication: Implication) -> None:
    """Add an implication to a graph, as `node`."""
    body = graph.add_list([_write_atom(graph, atom) for atom in implication.body])
    head = graph.add_list([_write_atom(graph, atom) for atom in implication.head])
    graph.declare_term(node, SWRL.Imp, implication.name)
    graph.add_statements(node, (SWRL.body, body), (SWRL.head, head))


def _write_atom(graph: GraphBuilder, atom: SwrlAtom) -> BlankNode:
    arguments = [_write_argument(graph, argument) for argument in atom.arguments]
    statements = [(RDF.type, atom.kind), (_PREDICATE_PROPERTIES[atom.kind], atom.predicate)]
    if atom.is_builtin:
        statements.append((SWRL.arguments, graph.add_list(arguments)))
    else:
        statements += zip(_ARGUMENT_PROPERTIES, arguments, strict=False)
    return graph.add_blank_node(*statements)


def _write_argument(graph: GraphBuilder, argument: Any) -> Any:
    if not isinstance(argument, Variable):
        return argument
    node = NamedNode(VAR.iri + argument.value)
    graph.declare_term(node, SWRL.Variable)
    return node


@contextmanager
def wrap_rule_errors(name: str) -> Iterator[None]:
    """Convert any error in reading the implication `name` into a TheoryError that names it."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise TheoryError(f"the SWRL rule {name!r} cannot be read: {error}") from error
    except (LookupError, AttributeError, TypeError) as error:
        raise TheoryError(f"the SWRL rule {name!r} cannot be read: it has an unsupported atom") from error


def read_implications(graph: RdfGraph) -> list[Implication]:
    """Return the enabled SWRL rules of `graph`, in file order."""
    variables = {
        node: _make_variable(node, position) for position, node in enumerate(graph.find_instances(SWRL.Variable))
    }
    implications = []
    for number, node in enumerate(graph.find_instances(SWRL.Imp), 1):
        if _is_disabled(graph, node):
            continue
        name = _get_rule_name(graph, node, number)
        with wrap_rule_errors(name):
            body = _read_atoms(graph, graph.get_object(node, SWRL.body), variables)
            head = _read_atoms(graph, graph.get_object(node, SWRL.head), variables)
        implications.append(Implication(name, body, head))
    return implications


def _is_disabled(graph: RdfGraph, node: Any) -> bool:
    return any(flag.value.strip().lower() in ("false", "0") for flag in graph.get_objects(node, SWRLA.isRuleEnabled))


def _get_rule_name(graph: RdfGraph, node: Any, number: int) -> str:
    label = graph.get_object(node, RDFS.label)
    if label is not None and label.value:
        return label.value
    return f"number {number}" if isinstance(node, BlankNode) else get_local_name(node)


def _make_variable(node: Any, position: int) -> Variable:
    """Return the variable for `node`. A third-party IRI that is no identifier is replaced by `position`."""
    name = node.value.removeprefix(VAR.iri)
    return Variable(name if name.isascii() and name.isidentifier() else f"_{position}")


def _read_atoms(graph: RdfGraph, list_node: Any, variables: dict[Any, Variable]) -> tuple[SwrlAtom, ...]:
    return tuple(_read_atom(graph, node, variables) for node in graph.iter_list(list_node))


def _read_atom(graph: RdfGraph, node: Any, variables: dict[Any, Variable]) -> SwrlAtom:
    kind = _get_atom_kind(graph.get_objects(node, RDF.type))
    predicate = _IMPLIED_PREDICATES.get(kind) or graph.get_object(node, _PREDICATE_PROPERTIES[kind])
    if not isinstance(predicate, NamedNode | BlankNode):
        raise ValueError("it has an atom with no class, property or built-in")
    if kind == SWRL.BuiltinAtom:
        terms = list(graph.iter_list(graph.get_object(node, SWRL.arguments)))
    else:
        terms = [term for link in _ARGUMENT_PROPERTIES for term in graph.get_objects(node, link)]
    arguments = tuple(variables[term] if term in variables else _canonicalize_double(term) for term in terms)
    return SwrlAtom(kind, predicate, arguments)


def _get_atom_kind(types: list[Any]) -> NamedNode:
    if not types:
        raise ValueError("it has an atom with no type")
    for atom_type in types:
        if atom_type in _PREDICATE_PROPERTIES or atom_type in _IMPLIED_PREDICATES:
            return atom_type
    raise ValueError(f"it has an atom of the unsupported type {get_local_name(types[0])}")


def _canonicalize_double(term: Any) -> Any:
    """Give a double its canonical form: atoms are compared as text, and an editor may write 50.5 as 5.05E1."""
    if isinstance(term, Literal) and term.datatype == XSD.double:
        return make_double(float(term.value))
    return term
