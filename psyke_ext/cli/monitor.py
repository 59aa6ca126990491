"""psyke-ext monitor: test a saved theory for drift on new rows."""

from argparse import Namespace

from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import write_table
from psyke_ext.cli.theory_inputs import read_theory_inputs
from psyke_ext.rules.theory import Theory


def run(args: Namespace) -> int:
    theory = Theory.load(args.theory)
    X, weights, oracle = read_theory_inputs(args.data, theory, InputOptions.from_namespace(args))
    result = theory.monitor(X, oracle, sample_weight=weights, significance=args.significance)
    if args.output:
        write_table(args.output, result.to_frame().reset_index())
    print(result)
    return 1 if result.changed else 0
