"""Write and read a theory's provenance in PROV-O (https://www.w3.org/TR/prov-o/).

    the-rules          wasGeneratedBy  the-extraction     used  the-model, training-rows
    held-out-fidelity  wasGeneratedBy  held-out-test      used  the-rules, the-model, held-out-rows
    the-certificate    wasGeneratedBy  the-certification  used  the-rules, the-model, calibration-rows

Each PROV term is declared with its PROV-O type, so that the ontology is OWL 2 DL whether or not PROV-O is imported.
Metrics are annotations, which reasoners ignore. Activities have no timestamps, so that the output is deterministic.
"""

from typing import Any

from pyoxigraph import Literal, NamedNode

from psyke_ext.errors import TheoryError
from psyke_ext.formats.owl.names import OwlNames
from psyke_ext.json_parsing import parse_json
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.terms import (
    OWL,
    PX,
    RDF,
    RDFS,
    GraphBuilder,
    PredicateObject,
    RdfNamespace,
    make_double,
    make_json_literal,
    make_literal,
    parse_literal,
)
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.common_values import CommonValues
from psyke_ext.rules.provenance import HeldOut, Provenance
from psyke_ext.rules.response import Response
from psyke_ext.rules.theory import Theory

PROV = RdfNamespace("http://www.w3.org/ns/prov#")
_SOFTWARE_AGENT = NamedNode("urn:psyke-ext:software")


def write_provenance(graph: GraphBuilder, theory: Theory, names: OwlNames, root: NamedNode) -> None:
    """Add the provenance of `theory`, if it has any. Call this before `declare_annotations`."""
    if theory.provenance is None and theory.certificate is None:
        return
    provenance = theory.provenance or Provenance()
    writer = _ProvenanceWriter(graph, theory, names)
    graph.add_statements(root, (PX.provenance, writer.rules_entity))
    writer.write_extraction(provenance)
    if provenance.held_out:
        writer.write_held_out_test(provenance.held_out)
    if theory.certificate:
        writer.write_certification(theory.certificate)


class _ProvenanceWriter:
    """A writer of the PROV entities and activities of one theory."""

    def __init__(self, graph: GraphBuilder, theory: Theory, names: OwlNames) -> None:
        self.graph = graph
        self.theory = theory
        self.names = names
        self.rules_entity = self._add_entity("the-rules", f"the rules for {theory.schema.target}")
        self.model_entity = self._add_entity("the-model", "the model that the rules explain")
        self._add_individual(_SOFTWARE_AGENT, PROV.SoftwareAgent, "psyke-ext")

    def write_extraction(self, provenance: Provenance) -> None:
        schema = self.theory.schema
        response = str(schema.response or Response())
        self.graph.add_statements(
            self.model_entity, (PX.targetName, Literal(schema.target)), (PX.response, Literal(response))
        )
        if provenance.model:
            self.graph.add_statements(self.model_entity, (PX.modelKind, Literal(provenance.model)))
        rows = [self._add_rows_entity("training-rows", provenance.n_rows)] if provenance.n_rows else []
        if rows and provenance.common_values:
            self.graph.add_statements(rows[0], (PX.commonValues, make_json_literal(provenance.common_values.to_dict())))
        extraction = self._add_activity("the-extraction", generated=self.rules_entity, used=[self.model_entity, *rows])
        if self.theory.method:
            self.graph.add_statements(extraction, (PX.method, Literal(self.theory.method)))
        self._add_relation(self.rules_entity, PROV.wasDerivedFrom, self.model_entity)

    def write_held_out_test(self, held_out: HeldOut) -> None:
        metric = self._add_entity(
            "held-out-fidelity",
            "held-out fidelity",
            (RDFS.comment, Literal(str(held_out))),
            (PX.fidelity, make_double(held_out.fidelity)),
            (PX.metric, Literal("R2" if self.theory.schema.classes is None else "accuracy")),
            (PX.coverage, make_double(held_out.coverage)),
            (PX.fingerprint, Literal(held_out.fingerprint)),
        )
        rows = self._add_rows_entity("held-out-rows", held_out.n_rows)
        if held_out.is_weighted:
            self.graph.add_statements(rows, (PX.weighted, make_literal(True)))
        self._add_activity("held-out-test", generated=metric, used=[self.rules_entity, self.model_entity, rows])
        self._add_relation(metric, PROV.wasDerivedFrom, rows)
        self.graph.add_statements(self.rules_entity, (PX.heldOut, metric))

    def write_certification(self, certificate: Certificate) -> None:
        node = self._add_entity(
            "the-certificate", "the certificate", (PX.confirmed, make_literal(certificate.confirmed))
        )
        if certificate.confirmed:  # otherwise its fidelity is only the requested one
            self.graph.add_statements(
                node,
                (PX.fidelityAtLeast, make_double(certificate.fidelity)),
                (PX.confidence, make_double(certificate.confidence)),
                (PX.coverage, make_double(certificate.coverage)),
            )
        if certificate.tolerance is not None:
            self.graph.add_statements(node, (PX.tolerance, make_double(certificate.tolerance)))
        rows = self._add_rows_entity("calibration-rows", certificate.n_rows)
        if certificate.local and certificate.local.confirmed_on == "generated":
            self.graph.add_statements(rows, (PX.generated, make_literal(True)))
        self._add_activity("the-certification", generated=node, used=[self.rules_entity, self.model_entity, rows])

    def _add_rows_entity(self, name: str, n_rows: int) -> NamedNode:
        return self._add_entity(name, name.replace("-rows", " rows"), (PX.rowCount, make_literal(n_rows)))

    def _add_entity(self, name: str, label: str, *statements: PredicateObject) -> NamedNode:
        node = self._add_individual(self.names.make_term(name), PROV.Entity, label)
        self.graph.add_statements(node, *statements)
        return node

    def _add_activity(self, name: str, generated: NamedNode, used: list[NamedNode]) -> NamedNode:
        node = self._add_individual(self.names.make_term(name), PROV.Activity, None)
        self._add_relation(generated, PROV.wasGeneratedBy, node)
        self._add_relation(node, PROV.wasAssociatedWith, _SOFTWARE_AGENT)
        for entity in used:
            self._add_relation(node, PROV.used, entity)
        return node

    def _add_individual(self, node: NamedNode, prov_class: NamedNode, label: str | None) -> NamedNode:
        self.graph.declare_term(prov_class, OWL.Class)
        self.graph.declare_term(node, OWL.NamedIndividual, label)
        self.graph.add_statements(node, (RDF.type, prov_class))
        return node

    def _add_relation(self, subject: NamedNode, relation: NamedNode, other: NamedNode) -> None:
        self.graph.declare_term(relation, OWL.ObjectProperty)
        self.graph.add_statements(subject, (relation, other))


def read_provenance(graph: RdfGraph, root: Any) -> Provenance | None:
    """Return the `Provenance` that `write_provenance` wrote, if any. The certificate is read separately."""
    rules = graph.get_object(root, PX.provenance)
    if rules is None:
        return None
    used = graph.get_objects(graph.get_object(rules, PROV.wasGeneratedBy), PROV.used)
    metric = graph.get_object(rules, PX.heldOut)
    try:
        held_out = None if metric is None else _read_held_out(graph, metric)
        record = _read_annotation(graph, used, PX.commonValues)
        common_values = None if record is None else CommonValues.from_dict(parse_json(record))
        row_count = _read_annotation(graph, used, PX.rowCount)
        provenance = Provenance(_read_annotation(graph, used, PX.modelKind, ""), row_count, held_out, common_values)
    except (LookupError, AttributeError, TypeError, ValueError, OverflowError) as error:
        raise TheoryError(f"the provenance is malformed: {error}") from error
    return None if provenance == Provenance() else provenance


def _read_held_out(graph: RdfGraph, metric: Any) -> HeldOut:
    rows = graph.get_objects(metric, PROV.wasDerivedFrom)
    return HeldOut(
        fidelity=_read_annotation(graph, [metric], PX.fidelity),
        n_rows=_read_annotation(graph, rows, PX.rowCount),
        coverage=_read_annotation(graph, [metric], PX.coverage),
        is_weighted=_read_annotation(graph, rows, PX.weighted, False),
        fingerprint=_read_annotation(graph, [metric], PX.fingerprint, ""),
    )


def _read_annotation(graph: RdfGraph, subjects: list[Any], annotation: NamedNode, default: Any = None) -> Any:
    """Return the value of `annotation` on the first of `subjects` that has it."""
    terms = [term for subject in subjects for term in graph.get_objects(subject, annotation)]
    return parse_literal(terms[0]) if terms else default
