"""psyke-ext diff: list the pairs of rules on which two theories disagree, with their row counts."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import write_table
from psyke_ext.cli.row_loading import is_graph_path, read_rows
from psyke_ext.reasoning.comparison import merge_schemas
from psyke_ext.rules.theory import Theory


def run(args: Namespace) -> int:
    if not args.output:
        reject_flags(args, ["by"], "without -o")
    first = Theory.load(args.theory)
    second = Theory.load(args.other)
    rows = _read_shared_rows(args.data, first, second, InputOptions.from_namespace(args)) if args.data else None
    difference = first.diff(second, rows, args.tolerance)
    print(difference.text(args.limit))
    if args.output:
        write_table(args.output, difference.to_frame(args.by))
    return 1 if difference else 0


def _read_shared_rows(path: Path, first: Theory, second: Theory, options: InputOptions) -> pd.DataFrame:
    """Return the rows at `path`, with the features of both theories."""
    schema = merge_schemas(first, second)
    if not is_graph_path(path):
        return read_rows(path, schema, options)
    table = read_rows(path, first, options).combine_first(read_rows(path, second, options))
    return table.reindex(columns=list(schema.names))
