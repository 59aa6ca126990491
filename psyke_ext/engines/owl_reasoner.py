"""Run a theory on an OWL reasoner or a SPARQL engine."""

import logging
from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from pyoxigraph import Quad, Store

from psyke_ext.errors import EngineError
from psyke_ext.formats.owl.individuals import generate_row_triples, make_row_individual
from psyke_ext.formats.owl.names import OwlNames
from psyke_ext.formats.owl.ontology import build_ontology
from psyke_ext.formats.owl.sparql import to_sparql
from psyke_ext.knowledge_graph.tables import read_graph_rows
from psyke_ext.rdf import pellet
from psyke_ext.rdf.pellet import InferredFacts
from psyke_ext.rdf.terms import RDF
from psyke_ext.rules.encoding import Table, take_rows, to_table
from psyke_ext.rules.rule import NO_RULE
from psyke_ext.rules.theory import Theory, get_fired_labels
from psyke_ext.type_aliases import TableLike
from psyke_ext.validation import Choice, InstanceOf, NumberRange, validate_parameters

BATCH_SIZE_BY_ENGINE = {"pellet": 500, "sparql": 20_000}
_CONSTRAINTS = {
    "theory": InstanceOf(Theory),
    "engine": Choice(BATCH_SIZE_BY_ENGINE),
    "timeout": NumberRange(0.001, 1e6),
}

log = logging.getLogger(__name__)


class OwlReasoner:
    """A theory loaded into an engine for RDF.

    Parameters
    ----------
    theory : Theory
    engine : {"pellet", "sparql"}
        Pellet runs the SWRL rules, on the bundled Java runtime, and takes seconds to start for each batch
        of 500 rows. "sparql" runs `Theory.to_sparql` on pyoxigraph, and suits many rows.
    timeout : float
        The maximum time in seconds for Pellet to process one batch.

    Attributes
    ----------
    theory, engine, timeout
        The constructor's arguments.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> px.OwlReasoner(px.Theory(rules, schema), "sparql").predict([{"age": 40}, {"age": 19}]).tolist()
    ['grant', 'deny']
    """

    def __init__(self, theory: Theory, engine: str = "pellet", *, timeout: float = 300) -> None:
        validate_parameters(_CONSTRAINTS, theory=theory, engine=engine, timeout=timeout)
        self.theory = theory
        self.engine = engine
        self.timeout = timeout
        self._names = OwlNames(theory.schema)

    def predict(self, X: TableLike) -> np.ndarray:
        """Compute the result of `Theory.predict` with the engine.

        Parameters
        ----------
        X : DataFrame, list of dicts, or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            Classes or numbers; None or NaN where a rule defers, or none fires.

        Examples
        --------
        >>> import psyke_ext as px
        >>> adults = px.Rule([px.Interval("age", low=17)], px.Constant(12))
        >>> theory = px.Theory([adults], px.Schema([px.Feature("age")]))
        >>> px.OwlReasoner(theory, "sparql").predict([[40], [9]]).tolist()
        [12.0, nan]
        """
        rule_indices, numbers = self._evaluate_rules(X)
        return numbers if self.theory.schema.classes is None else get_fired_labels(self.theory, rule_indices)

    def apply(self, X: TableLike) -> np.ndarray:
        """Compute the result of `Theory.apply` with the engine.

        Parameters
        ----------
        X : DataFrame, list of dicts, or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            An index in `theory.rules`, or -1 where no rule fires.

        Examples
        --------
        >>> import psyke_ext as px
        >>> adults = px.Rule([px.Interval("age", low=17)], px.Constant(12))
        >>> theory = px.Theory([adults], px.Schema([px.Feature("age")]))
        >>> px.OwlReasoner(theory, "sparql").apply([[40], [9]]).tolist()
        [0, -1]
        """
        rule_indices, _ = self._evaluate_rules(X)
        return rule_indices

    def infer(self, path: str | PathLike[str], of_class: str | None = None) -> pd.Series:
        """Predict each individual in a knowledge graph. An absent property is a missing value.

        Parameters
        ----------
        path : str or path
            A .owl or .rdf (RDF/XML), .ttl, .jsonld or .nt file. A feature that did not come from a graph is found by
            its name.
        of_class : str, optional
            An IRI, a local name or a label. The default is the class from which the theory came, or else the only one
            that has individuals with values.

        Returns
        -------
        Series
            Indexed by IRI.

        Examples
        --------
        >>> import pathlib, tempfile, psyke_ext as px
        >>> adults = px.Rule([px.Interval("age", low=17)], px.Constant(12))
        >>> reasoner = px.OwlReasoner(px.Theory([adults], px.Schema([px.Feature("age")])), "sparql")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "people.ttl")
        ...     _ = path.write_text("@prefix : <urn:people#> . :ann a :Person ; :age 34 .")
        ...     reasoner.infer(path).to_dict()
        {'urn:people#ann': 12.0}
        """
        rows = read_graph_rows(self.theory, path, of_class)
        return pd.Series(self.predict(rows), rows.index, name=self.theory.schema.target)

    def _evaluate_rules(self, X: TableLike) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's rule index and, in regression, its prediction; both of shape (n_rows,)."""
        table = to_table(X)
        batch_size = BATCH_SIZE_BY_ENGINE[self.engine]
        run_engine = self._run_pellet if self.engine == "pellet" else self._run_sparql
        predictions: list[tuple[int, float]] = []
        for start in range(0, len(table), batch_size):
            batch = take_rows(table, slice(start, start + batch_size))
            predictions += decode_predictions(self.theory, self._names, run_engine(batch), len(batch))
            log.info("the reasoner has processed %s of %s rows", f"{len(predictions):,}", f"{len(table):,}")
        rule_indices, numbers = np.array(predictions).T
        return rule_indices.astype(np.intp), numbers

    def _run_pellet(self, table: Table) -> dict[str, InferredFacts]:
        # With ranges, a fraction in an integer column would make the ontology inconsistent.
        rules = build_ontology(self.theory, self._names, declare_ranges=False)
        triples = [*rules, *generate_row_triples(table, self._names, self.theory.features)]
        return pellet.infer_predictions(triples, [self._names.prediction_property.value], self.timeout)

    def _run_sparql(self, table: Table) -> dict[str, InferredFacts]:
        store = Store()
        store.extend(Quad(*triple) for triple in generate_row_triples(table, self._names, self.theory.features))
        constructed: Any = store.query(to_sparql(self.theory, materialized=True))
        facts_by_iri: dict[str, InferredFacts] = {}
        for row, predicate, term in constructed:
            inferred = facts_by_iri.setdefault(row.value, InferredFacts(classes=[], values=[]))
            if predicate == self._names.prediction_property:
                inferred["values"].append(term.value)
            elif predicate == RDF.type:
                inferred["classes"].append(term.value)
        return facts_by_iri


def decode_predictions(
    theory: Theory, names: OwlNames, facts_by_iri: dict[str, InferredFacts], row_count: int
) -> Iterator[tuple[int, float]]:
    """Yield each row's rule index and its numeric prediction, or else NaN.

    Raise EngineError unless at most one rule fired, and the engine inferred exactly that rule's conclusion.
    """
    index_by_iri = {names.get_rule_class(index + 1).value: index for index in range(len(theory.rules))}
    label_by_iri = {node.value: label for label, node in names.outcome_classes.items()}
    is_regression = theory.schema.classes is None
    for row in range(row_count):
        inferred = facts_by_iri.get(make_row_individual(names, row).value, InferredFacts(classes=[], values=[]))
        rule_indices = [index_by_iri[iri] for iri in inferred["classes"] if iri in index_by_iri]
        labels = [label_by_iri[iri] for iri in inferred["classes"] if iri in label_by_iri]
        numbers = inferred["values"]
        outputs = [theory.rules[index].output for index in rule_indices]
        expected = [output.plain for output in outputs if not output.defers]
        has_expected_output = len(numbers) == len(expected) if is_regression else labels == expected
        is_deferred = names.deferred_class.value in inferred["classes"]
        must_be_deferred = any(output.defers for output in outputs)
        if len(rule_indices) > 1 or not has_expected_output or is_deferred != must_be_deferred:
            raise EngineError(f"the engine drew conflicting conclusions about row {row + 1}: {inferred}")
        yield (rule_indices[0] if rule_indices else NO_RULE), (float(numbers[0]) if numbers else np.nan)
