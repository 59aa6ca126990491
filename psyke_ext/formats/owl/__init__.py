"""Theories and tables as OWL, SWRL and SPARQL.

ontology.py builds a theory's ontology, with rules from swrl_translation.py or class_definitions.py. sparql.py builds a
query, and individuals.py serializes a table's rows. reader.py reads a theory back, and passes other tools' rules to
`third_party`. All take their IRIs from names.py, and use pyoxigraph's RDF terms.
"""
