"""RDF terms, parsing, serialization and inference, with no knowledge of `Theory`."""
