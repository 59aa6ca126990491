"""Write a command's theories, tables and plots to files, and its notices to standard error."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from psyke_ext.cli.flags import PROLOG_FLAGS, REPORT_FLAGS, SQL_FLAGS, reject_flags
from psyke_ext.formats.prolog.names import resolve_predicate_name
from psyke_ext.formats.registry import PROLOG, SQL, ExportOptions, get_output_format
from psyke_ext.io.writers import FileContent, format_csv, write_atomically
from psyke_ext.rdf.media_types import RDF_EXTENSIONS
from psyke_ext.rules.theory import Theory


def print_notice(text: object) -> None:
    """Print a message that is not part of the result to standard error."""
    print(text, file=sys.stderr)


def write_file(path: Path, content: FileContent) -> None:
    write_atomically(path, content)
    print_notice(f"Wrote {path}.")


def is_html_path(path: Path) -> bool:
    return get_output_format(path).name == "html"


@dataclass(frozen=True)
class OutputOptions:
    """The files to write a theory to, and the parameters of their formats."""

    paths: tuple[Path, ...]
    export: ExportOptions

    @classmethod
    def from_namespace(cls, args: Namespace, prints_prolog: bool = False) -> Self:
        """Parse and validate the flags before any long computation. `prints_prolog` replaces -o FILE.pl."""
        resolve_predicate_name(args.name, "")
        if args.base is not None:
            from psyke_ext.formats.owl.names import normalize_namespace

            normalize_namespace(args.base)
        formats = [PROLOG] if prints_prolog else [get_output_format(path) for path in args.output]
        if args.graph is None:
            reject_flags(args, ["mapping"], "without --graph")
        if not formats:
            reject_flags(args, ["graph"], "without -o")
        if PROLOG not in formats:
            reject_flags(args, PROLOG_FLAGS, "without -o FILE.pl")
        if not any(map(is_html_path, args.output)):
            reject_flags(args, REPORT_FLAGS, "without -o FILE.html")
        export = _build_export_options(args)
        if SQL in formats:
            _validate_sql_options(export, target=getattr(args, "target", None) or "")  # a theory is not loaded yet
        else:
            reject_flags(args, SQL_FLAGS, "without -o FILE.sql")
        return cls(tuple(args.output), export)

    def align_theory(self, theory: Theory) -> Theory:
        """Return `theory` in the terms of the --graph, if there is one."""
        export = self.export
        return theory.in_terms_of(export.graph, export.mapping, export.of_class) if export.graph else theory


def _build_export_options(args: Namespace) -> ExportOptions:
    export = ExportOptions(
        args.name, args.base, args.owl_rules, library=not args.no_library, module=args.module, keys=tuple(args.key)
    )
    if args.table is not None:
        export = replace(export, table=args.table)
    if args.dialect is not None:
        export = replace(export, dialect=args.dialect)
    if args.graph is None:
        return export
    return replace(export, graph=args.graph, mapping=args.mapping, of_class=args.of_class)


def _validate_sql_options(export: ExportOptions, target: str) -> None:
    from psyke_ext.formats.sql.dialects import get_dialect
    from psyke_ext.formats.sql.writer import parse_table_name, validate_key_columns

    parse_table_name(export.table)
    validate_key_columns(export.keys, target, get_dialect(export.dialect))


def write_theory(theory: Theory, outputs: OutputOptions, render_report: Callable[[], str] | None = None) -> None:
    """Write each output file. `render_report` replaces the HTML format's writer, which has only the theory."""
    get_aligned_theory = cache(partial(outputs.align_theory, theory))  # reads the graph at most once
    contents: dict[Path, FileContent] = {}  # all are serialized first, so that a failure writes no file
    for path in outputs.paths:
        if render_report and is_html_path(path):
            contents[path] = render_report()
        elif path.suffix.lower() in RDF_EXTENSIONS:  # merging an ontology into the graph aligns it
            contents[path] = get_output_format(path).write(theory, outputs.export)
        else:
            contents[path] = get_output_format(path).write(get_aligned_theory(), outputs.export)
    for path, content in contents.items():
        write_file(path, content)


def write_text(path: Path | None, parts: Iterable[str]) -> None:
    """Write `parts` to `path`, or to standard output if it is None."""
    if path:
        write_atomically(path, parts)
    else:
        sys.stdout.writelines(parts)


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_file(path, format_csv(table))


def write_plot(path: Path, figure_size: tuple[float, float], draw: Callable[[Any], Any]) -> None:
    """Call `draw` with the axes of a figure of `figure_size` inches, and write the figure."""
    from psyke_ext.plotting.figures import create_offscreen_axes, render_figure

    axes = create_offscreen_axes(figure_size)
    draw(axes)
    write_file(path, render_figure(axes.figure, path.suffix))
