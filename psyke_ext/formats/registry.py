"""The registry of file formats for theories.

`Theory.save`, `Theory.load`, the command's `-o` and the contract test all read `FORMATS`, so a new format is one entry
there. The command's help lists them, so this module must stay fast to import: writers are imported lazily.
"""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from psyke_ext.errors import ParameterError
from psyke_ext.rdf.media_types import RDF_EXTENSIONS

if TYPE_CHECKING:
    from psyke_ext.rules.theory import Theory

_OWL_XML_EXTENSION = ".owx"  # read like .owl, and never written


@dataclass(frozen=True)
class ExportOptions:
    """The options of all writers. Each writer reads only those that apply to its format."""

    name: str | None = None  # of the Prolog predicate
    base: str | None = None  # the IRI prefix of the terms in OWL and SPARQL
    rules: str = "swrl"  # how OWL states the rules: "swrl" or "classes"
    graph: Path | None = None  # the graph into which OWL is merged, using `mapping` and `of_class`
    mapping: Path | None = None
    of_class: str | None = None
    library: bool = True  # whether Prolog includes the reasoning library
    module: bool = False  # whether Prolog is a module
    table: str = "rows"  # the table that SQL reads, and from which it copies the `keys` columns
    dialect: str = "sqlite"
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class TheoryFormat:
    """A file format for theories.

    Attributes
    ----------
    name : str
    extensions : tuple of str
        In lower case, each with its dot.
    description : str
        A few words, for help and error messages.
    write : callable
        Returns the file content, as text or bytes, for a theory and `ExportOptions`.
    read : callable, optional
        Parses a theory from the file's bytes. None for an export-only format.
    """

    name: str
    extensions: tuple[str, ...]
    description: str
    write: Callable[[Theory, ExportOptions], str | bytes]
    read: Callable[[bytes], Theory] | None = None


def _import_theory_class() -> type[Theory]:
    from psyke_ext.rules.theory import Theory  # imports pandas

    return Theory


def _build_owl_format(syntax: str, description: str) -> TheoryFormat:
    return TheoryFormat(
        name=f"owl-{syntax}",
        extensions=tuple(extension for extension in RDF_EXTENSIONS if RDF_EXTENSIONS[extension] == syntax),
        description=description,
        write=lambda theory, options: theory.to_owl(
            options.base, syntax, options.rules, graph=options.graph, mapping=options.mapping, of_class=options.of_class
        ),
        read=lambda content: _import_theory_class().from_owl(content, syntax),
    )


def _write_prolog(theory: Theory, options: ExportOptions) -> str:
    return theory.to_prolog(options.name, library=options.library, module=options.module)


def _write_sql(theory: Theory, options: ExportOptions) -> str:
    return theory.to_sql(options.table, options.dialect, keys=options.keys)


def _write_workbook(theory: Theory, options: ExportOptions) -> bytes:
    from psyke_ext.formats.workbook.writer import to_workbook

    return to_workbook(theory)


def _write_pmml(theory: Theory, options: ExportOptions) -> str:
    from psyke_ext.formats.pmml import to_pmml

    return to_pmml(theory)


def _write_text(theory: Theory, options: ExportOptions) -> str:
    from psyke_ext.formats.text.writer import to_text

    return to_text(theory)


def _read_text(content: bytes) -> Theory:
    from psyke_ext.formats.text.reader import from_text

    return from_text(content)


TEXT = TheoryFormat("text", (".txt",), "the rules as text", _write_text, _read_text)

JSON = TheoryFormat(
    name="json",
    extensions=(".json",),
    description="JSON",
    write=lambda theory, options: theory.to_json(),
    read=lambda content: _import_theory_class().from_json(content),
)

PROLOG = TheoryFormat("prolog", (".pl",), "Prolog", _write_prolog)
SQL = TheoryFormat("sql", (".sql",), "an SQL query", _write_sql)

FORMATS = (
    JSON,
    PROLOG,
    _build_owl_format("xml", "OWL in RDF/XML"),
    _build_owl_format("turtle", "OWL in Turtle"),
    _build_owl_format("json-ld", "OWL in JSON-LD"),
    _build_owl_format("nt", "OWL in N-Triples"),
    TheoryFormat("sparql", (".rq",), "a SPARQL query", lambda theory, options: theory.to_sparql(options.base)),
    SQL,
    TheoryFormat("xlsx", (".xlsx",), "a workbook with formulas", _write_workbook),
    TheoryFormat("pmml", (".pmml",), "PMML", _write_pmml),
    TheoryFormat("html", (".html",), "a report", lambda theory, options: theory.to_html()),
    TEXT,
)


def find_format(path: str | PathLike[str]) -> TheoryFormat | None:
    """Return the format for the extension of `path`, ignoring case; None if there is none."""
    extension = Path(path).suffix.lower()
    for theory_format in FORMATS:
        if extension in theory_format.extensions:
            return theory_format
    return None


def get_output_format(path: str | PathLike[str]) -> TheoryFormat:
    """Return the format in which to write `path`. Raise ParameterError if its extension names no writable format."""
    if Path(path).suffix.lower() == _OWL_XML_EXTENSION:
        raise ParameterError(f"{path}: OWL/XML is read but not written; write .owl or .ttl, which Protégé opens too")
    theory_format = find_format(path)
    if theory_format is None:
        raise ParameterError(f"{path}: the extension must be one of {describe_formats()}")
    return theory_format


def describe_formats() -> str:
    """Describe all formats in one line: ".json (JSON), .pl (Prolog), .owl or .rdf (OWL in RDF/XML), ..."."""
    parts = []
    for entry in FORMATS:
        writable_extensions = [extension for extension in entry.extensions if extension != _OWL_XML_EXTENSION]
        parts.append(f"{' or '.join(writable_extensions)} ({entry.description})")
    return ", ".join(parts)
