"""The asserted classes of a graph and their members. No reasoner runs."""

from pyoxigraph import Literal, NamedNode

from psyke_ext.errors import DataError
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.terms import OWL, PREFIXES, RDF, RDFS, Resource, compute_natural_sort_key, get_local_name

MAX_DISPLAYED_NAMES = 20  # in an error message
_STANDARD_NAMESPACES = tuple(PREFIXES.values())


def is_user_term(node: object) -> bool:
    """Return whether `node` is an IRI outside the standard vocabularies and this library's annotations."""
    return isinstance(node, NamedNode) and not node.value.startswith(_STANDARD_NAMESPACES)


def has_name(graph: RdfGraph, node: NamedNode, text: str) -> bool:
    """Return whether `text` is the IRI, the local name or a label of `node`, ignoring case."""
    labels = [label.value for label in graph.get_objects(node, RDFS.label)]
    folded_text = text.strip().casefold()
    return any(name.casefold() == folded_text for name in (node.value, get_local_name(node), *labels))


class ClassHierarchy:
    """The user's classes in a graph.

    Attributes
    ----------
    classes_by_individual : dict
        For each individual, its asserted classes and their superclasses.
    """

    def __init__(self, graph: RdfGraph) -> None:
        self.graph = graph
        self._ancestor_cache: dict[NamedNode, set[NamedNode]] = {}
        self.classes_by_individual: dict[Resource, set[NamedNode]] = {}
        for subject in graph.subject_index:
            for asserted in filter(is_user_term, graph.get_objects(subject, RDF.type)):
                self.classes_by_individual.setdefault(subject, set()).update(self.get_ancestors(asserted))

    def get_ancestors(self, owl_class: NamedNode) -> set[NamedNode]:
        """Return `owl_class` and all its named superclasses."""
        if owl_class not in self._ancestor_cache:
            ancestors = {owl_class}
            pending = [owl_class]
            while pending:
                parents = set(filter(is_user_term, self.graph.get_objects(pending.pop(), RDFS.subClassOf)))
                pending += parents - ancestors
                ancestors |= parents
            self._ancestor_cache[owl_class] = ancestors
        return self._ancestor_cache[owl_class]

    def find_descendants(self, owl_class: NamedNode) -> set[NamedNode]:
        """Return all named subclasses of `owl_class`."""
        subclasses = filter(is_user_term, self.graph.find_subjects(RDFS.subClassOf))
        return {other for other in subclasses if other != owl_class and owl_class in self.get_ancestors(other)}

    def find_subtree(self, owl_class: NamedNode) -> set[NamedNode]:
        """Return `owl_class` and all its named subclasses."""
        return self.find_descendants(owl_class) | {owl_class}

    def find_equivalents(self, owl_class: NamedNode) -> set[NamedNode]:
        """Return `owl_class` and the named classes that a chain of `owl:equivalentClass` links to it."""
        pairs = [set(pair) for pair in self.graph.find_pairs(OWL.equivalentClass)]
        equivalents = {owl_class}
        while new := set().union(*(pair for pair in pairs if pair & equivalents)) - equivalents:
            equivalents |= new
        return set(filter(is_user_term, equivalents))

    def find_class(self, text: str) -> NamedNode | None:
        """Return the class named `text`, or None unless there is exactly one."""
        all_classes = set().union(
            *self.classes_by_individual.values(), filter(is_user_term, self.graph.find_instances(OWL.Class))
        )
        matches = [owl_class for owl_class in all_classes if has_name(self.graph, owl_class, text)]
        return matches[0] if len(matches) == 1 else None

    def list_members(self, owl_class: NamedNode) -> list[Resource]:
        """Return the members of `owl_class` in the natural order of their IRIs, independently of the file's syntax."""
        is_top_class = owl_class == OWL.Thing
        members = [
            individual
            for individual, classes in self.classes_by_individual.items()
            if is_top_class or owl_class in classes
        ]
        return sorted(members, key=lambda individual: compute_natural_sort_key(individual.value))

    def select_row_class(self, text: str | None) -> NamedNode:
        """Return the class named `text` or, by default, the top class of all individuals with literal values."""
        all_classes = sorted(set().union(*self.classes_by_individual.values()), key=str)
        if not all_classes:
            raise DataError("the graph has no individuals of any class")
        if text in (OWL.Thing.value, "owl:Thing"):
            return OWL.Thing
        if text is None:
            candidates = self._find_top_common_classes()
            requirement = "of_class (--class) must name the class to read"
        else:
            candidates = [owl_class for owl_class in all_classes if has_name(self.graph, owl_class, text)]
            requirement = f"of_class (--class) must name one class with individuals; got {text!r}"
        if len(candidates) != 1:
            class_names = ", ".join(map(get_local_name, all_classes[:MAX_DISPLAYED_NAMES]))
            raise DataError(f"{requirement}; the graph has {class_names}")
        return candidates[0]

    def _find_top_common_classes(self) -> list[NamedNode]:
        class_sets = [
            classes for individual, classes in self.classes_by_individual.items() if self._has_literal(individual)
        ]
        common_classes = set.intersection(*class_sets) if class_sets else set()
        return [owl_class for owl_class in common_classes if self.get_ancestors(owl_class) == {owl_class}]

    def _has_literal(self, individual: Resource) -> bool:
        for predicate, values in self.graph.subject_index[individual].items():
            if is_user_term(predicate) and any(isinstance(value, Literal) for value in values):
                return True
        return False

    def find_most_specific_class(self, individual: Resource, top: NamedNode) -> NamedNode | None:
        """Return the most specific subclass of `top` that contains `individual`, if any."""
        classes = self.classes_by_individual.get(individual, ())
        subclasses = {other for other in classes if other != top and top in self.get_ancestors(other)}
        most_specific = set(subclasses)
        for owl_class in subclasses:
            most_specific -= self.get_ancestors(owl_class) - {owl_class}
        if len(most_specific) > 1:
            first, second, *_ = sorted(most_specific, key=str)
            raise DataError(f"{individual} belongs to both {get_local_name(first)} and {get_local_name(second)}")
        return most_specific.pop() if most_specific else None
