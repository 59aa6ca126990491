"""RDF syntaxes and file extensions. This module imports nothing, so it is cheap to load."""

MEDIA_TYPES = {
    "xml": "application/rdf+xml",
    "turtle": "text/turtle",
    "json-ld": "application/ld+json",
    "nt": "application/n-triples",
}
RDF_EXTENSIONS = {".owl": "xml", ".rdf": "xml", ".owx": "xml", ".ttl": "turtle", ".jsonld": "json-ld", ".nt": "nt"}
