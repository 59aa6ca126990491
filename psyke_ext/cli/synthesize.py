"""psyke-ext synthesize: generate synthetic rows from a table, labeled by the model."""

from argparse import Namespace

import pandas as pd

from psyke_ext.cli.extractor_parameters import parse_parameter_value
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice, write_text
from psyke_ext.cli.parallel import configure_workers
from psyke_ext.cli.training_data import read_training_inputs
from psyke_ext.extractors.synthesis import synthesize
from psyke_ext.io.writers import format_csv


def run(args: Namespace) -> None:
    inputs = read_training_inputs(args.data, InputOptions.from_namespace(args))
    with configure_workers(args.jobs, args.scheduler):
        X, y, closeness = synthesize(
            inputs.oracle,
            inputs.X,
            inputs.y,
            generator=parse_parameter_value(args.generator),
            n_samples=args.rows,
            sample_weight=inputs.weights,
            schema=inputs.schema,
            random_state=args.seed,
        )
    response = inputs.oracle.explained()
    if response is not None and response.is_score:
        y = y.rename(response.score_text)
    table = pd.concat([X, y], axis=1)
    write_text(args.output, [format_csv(table)])
    print_notice(closeness)
