"""The size of an ontology, and Pellet's time on it.

    python benchmarks/ontologies.py DATA

The theories are `px.extract`'s eight rules for mixed/adult, with several seeds. Time includes Java's.
"""

import os
import sys
from pathlib import Path

import pandas as pd
from protocols import load_case, print_table

import psyke_ext as px
from psyke_ext.engines.owl_reasoner import decode_predictions
from psyke_ext.formats.owl.individuals import generate_row_triples
from psyke_ext.formats.owl.names import OwlNames
from psyke_ext.formats.owl.ontology import build_ontology
from psyke_ext.rdf import pellet
from psyke_ext.rdf.terms import SWRL

N_SEEDS = 5
N_ROWS = 500


def measure_reasoner(theory, names, triples, rows):
    """Return the number of SWRL rules, and Pellet's CPU seconds."""
    start = sum(os.times()[:4])
    inferred = pellet.infer_predictions(
        [*triples, *generate_row_triples(rows, names, theory.features)], [], timeout=600
    )
    seconds = sum(os.times()[:4]) - start
    assert [fired for fired, _ in decode_predictions(theory, names, inferred, len(rows))] == theory.apply(rows).tolist()
    return sum(value == SWRL.Imp for _, _, value in triples), seconds


def main(directory):
    case = load_case(Path(directory, "mixed", "adult.csv.gz"))
    rows = case.test[:N_ROWS]
    records = {}
    for seed in range(N_SEEDS):
        theory = px.extract(case.model, case.train, random_state=seed)
        names = OwlNames(theory.schema)
        n_rules, seconds = measure_reasoner(theory, names, build_ontology(theory, names, declare_ranges=False), rows)
        records[seed] = {
            "conditions": sum(rule.n_conditions for rule in theory.rules),
            "SWRL rules": n_rules,
            "seconds": seconds,
        }
    print_table(pd.DataFrame(records).T)


if __name__ == "__main__":
    main(*sys.argv[1:])
