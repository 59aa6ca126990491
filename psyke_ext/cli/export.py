"""psyke-ext export: convert a saved theory to another format, or a table's rows to facts or individuals."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from psyke_ext.cli.flags import PROLOG_FLAGS, reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import OutputOptions, write_file, write_theory
from psyke_ext.cli.row_loading import is_graph_path, read_rows
from psyke_ext.errors import ParameterError
from psyke_ext.formats.prolog.facts import to_facts
from psyke_ext.formats.registry import FORMATS, PROLOG, ExportOptions, get_output_format
from psyke_ext.rdf.media_types import RDF_EXTENSIONS
from psyke_ext.rules.theory import Theory


def run(args: Namespace) -> None:
    outputs = OutputOptions.from_namespace(args, prints_prolog=not args.output)
    theory = Theory.load(args.theory)
    if args.disjoint:
        theory = theory.disjoint()
    if args.data:
        _write_rows(theory, outputs, args)
    elif args.output:
        write_theory(theory, outputs)
    else:
        print(PROLOG.write(outputs.align_theory(theory), outputs.export), end="")


def _write_rows(theory: Theory, outputs: OutputOptions, args: Namespace) -> None:
    reject_flags(args, [*PROLOG_FLAGS, "graph"], "to --rows")
    can_hold_rows = [is_graph_path(path) or get_output_format(path) is PROLOG for path in args.output]
    graph_extensions = [extension for entry in FORMATS for extension in entry.extensions if extension in RDF_EXTENSIONS]
    if not args.output or not all(can_hold_rows):
        raise ParameterError(f"--rows needs -o with one of {', '.join([*PROLOG.extensions, *graph_extensions])}")
    options = InputOptions.from_namespace(args)
    rows = read_rows(args.data, theory.schema, options, extra=theory.schema.features, keep_blank_rows=True)
    for path in args.output:
        write_file(path, _serialize_rows(rows, theory, path, outputs.export))


def _serialize_rows(rows: pd.DataFrame, theory: Theory, path: Path, export: ExportOptions) -> str:
    if not is_graph_path(path):
        return to_facts(rows, theory, export.name)
    from psyke_ext.formats.owl.individuals import to_individuals

    return to_individuals(rows, theory, export.base, RDF_EXTENSIONS[path.suffix.lower()])
